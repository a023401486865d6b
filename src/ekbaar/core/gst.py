"""Facts of GST that need no database: the states, a GSTIN's check character, and what an invoice can print."""

from string import ascii_uppercase, digits
from typing import NamedTuple

from ekbaar.core.errors import Invalid


class State(NamedTuple):
    name: str
    pin_prefixes: tuple[int, ...]  # the first two digits of its PIN codes


STATES = {
    "01": State("Jammu and Kashmir", (18, 19)),
    "02": State("Himachal Pradesh", (17,)),
    "03": State("Punjab", (14, 15, 16)),
    "04": State("Chandigarh", (16, 14)),
    "05": State("Uttarakhand", (24, 25, 26)),
    "06": State("Haryana", (12, 13)),
    "07": State("Delhi", (11,)),
    "08": State("Rajasthan", (30, 31, 32, 33, 34)),
    "09": State("Uttar Pradesh", (20, 21, 22, 23, 24, 25, 26, 27, 28)),
    "10": State("Bihar", (80, 81, 82, 83, 84, 85)),
    "11": State("Sikkim", (73,)),
    "12": State("Arunachal Pradesh", (79, 78)),
    "13": State("Nagaland", (79,)),
    "14": State("Manipur", (79,)),
    "15": State("Mizoram", (79,)),
    "16": State("Tripura", (79,)),
    "17": State("Meghalaya", (79, 78)),
    "18": State("Assam", (78,)),
    "19": State("West Bengal", (70, 71, 72, 73, 74)),
    "20": State("Jharkhand", (83, 81, 82)),
    "21": State("Odisha", (75, 76, 77)),
    "22": State("Chhattisgarh", (49,)),
    "23": State("Madhya Pradesh", (45, 46, 47, 48)),
    "24": State("Gujarat", (38, 36, 37, 39)),
    "25": State("Daman and Diu", (39, 36)),
    "26": State("Dadra and Nagar Haveli and Daman and Diu", (39, 36)),
    "27": State("Maharashtra", (40, 41, 42, 43, 44)),
    "28": State("Andhra Pradesh, before 2014", (50, 51, 52, 53)),
    "29": State("Karnataka", (56, 57, 58, 59)),
    "30": State("Goa", (40,)),
    "31": State("Lakshadweep", (68,)),
    "32": State("Kerala", (68, 67, 69)),
    "33": State("Tamil Nadu", (60, 61, 62, 63, 64)),
    "34": State("Puducherry", (60, 53, 67)),
    "35": State("Andaman and Nicobar Islands", (74,)),
    "36": State("Telangana", (50, 51, 52, 53)),
    "37": State("Andhra Pradesh", (52, 50, 51, 53)),
    "38": State("Ladakh", (19, 18)),
    "97": State("Other Territory", tuple(range(99, 10, -1))),
}
# Codes that the portals no longer take, and what took their place.
WITHDRAWN_STATES = {"25": "26", "28": "37"}

# Registrations are in English letters. The e-invoice portal refuses a double quote and a backslash.
_VISIBLE = r"!#-\[\]-~\u00c0-\u00ff\u2013\u2014\u2018\u2019"
PRINTABLE_IN_WORDS = "English letters, digits and signs, with no double quote or backslash"
PIN_CODE = "[1-9][0-9]{5}"

_ALPHABET = digits + ascii_uppercase


def printable(most: int) -> str:
    """The pattern of a name or an address on an invoice."""
    return f"[{_VISIBLE}][ {_VISIBLE}]{{1,{most - 2}}}[{_VISIBLE}]"


def current_state_sql(column: str) -> str:
    successors = " ".join(f"WHEN '{old}' THEN '{new}'" for old, new in WITHDRAWN_STATES.items())
    return f"CASE {column} {successors} ELSE {column} END"


def require_current_state(field: str, code: str | None) -> None:
    if successor := WITHDRAWN_STATES.get(code or ""):
        raise Invalid(field, f"{code} is no longer a state's code. {STATES[successor].name} is {successor}")


def is_pin_in_state(pin: str, code: str) -> bool:
    """The e-invoice portal checks this more closely, against the post office's own list."""
    return int(pin[:2]) in STATES[code].pin_prefixes


def check_character(first_fourteen: str) -> str:
    products = [
        _ALPHABET.index(character) * (1 + index % 2) for index, character in enumerate(first_fourteen)
    ]
    return _ALPHABET[-sum(sum(divmod(product, 36)) for product in products) % 36]

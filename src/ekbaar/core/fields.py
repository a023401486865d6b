"""The types of request fields, each with its limits. Patterns end in `(?!\\n)$`, since `$` alone
lets a final newline through."""

from datetime import date, datetime
from typing import Annotated

from msgspec import Meta, Struct

from ekbaar.core.money import MAX_AMOUNT_PAISE

# Each pattern's description, keyed by the pattern as msgspec quotes it in an error.
PATTERN_DESCRIPTIONS: dict[str, str] = {}


class Request(Struct, kw_only=True, forbid_unknown_fields=True):
    """A misspelt field is refused, because ignoring it would quietly change what was asked for."""


def matching(pattern: str, description: str) -> Meta:
    whole = f"^(?:{pattern})(?!\\n)$"
    PATTERN_DESCRIPTIONS[repr(whole)] = description
    return Meta(pattern=whole, description=description)


_PLAIN = r"[^\x00-\x1f\x7f]"
_PAISE = "Whole paise: ₹1 is 100."

Paise = Annotated[int, Meta(gt=0, le=MAX_AMOUNT_PAISE, description=_PAISE)]
PaiseOrZero = Annotated[int, Meta(ge=0, le=MAX_AMOUNT_PAISE, description=_PAISE)]
Name = Annotated[str, matching(rf"(?=.*\S){_PLAIN}{{1,200}}", "One line of up to 200 characters.")]
Note = Annotated[str, matching(r"[^\x00]{1,1000}", "Up to 1,000 characters.")]
OurId = Annotated[str, matching(r"[A-Za-z0-9_-]{1,64}", "An id that Ekbaar gave out.")]
# It becomes part of an account's name and of URLs, so its alphabet is narrow.
SELLER_ID = matching(
    r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", "Your id for the seller: up to 64 of A-Z a-z 0-9 _ . -"
)
SellerId = Annotated[str, SELLER_ID]
Days = Annotated[int, Meta(ge=0, le=365)]
_MetadataValue = (
    Annotated[str, Meta(max_length=500)]
    | Annotated[int, Meta(gt=-(2**53), lt=2**53)]
    | Annotated[float, Meta(gt=-1e15, lt=1e15)]
    | bool
)
Metadata = Annotated[
    dict[Annotated[str, Meta(min_length=1, max_length=40)], _MetadataValue],
    Meta(
        max_length=50,
        description="Your own: up to 50 keys of 40 characters, each with a short text or a number.",
    ),
]
WebUrl = Annotated[str, matching(r"https?://[A-Za-z0-9\[][!-~]{0,2000}", "An http or https URL.")]
ReturnUrl = Annotated[
    str,
    matching(
        r"https?://[A-Za-z0-9\[][!-~]{0,2000}|(?!https?:)[a-z][a-z0-9+.-]{0,60}:/[!-~]{0,2000}",
        "An http or https URL, or one with a scheme from the `return_url_schemes` setting.",
    ),
]
STATE_CODES = "0[1-9]|[12][0-9]|3[0-8]|97"
StateCode = Annotated[
    str, matching(STATE_CODES, 'A state\'s two-digit GST code, such as "29" for Karnataka.')
]
AccountNumber = Annotated[str, matching(r" *([A-Za-z0-9] *){6,35}", "6 to 35 digits or letters, as text.")]
Ifsc = Annotated[
    str, matching(r" *[A-Za-z]{4}0[A-Za-z0-9]{6} *", "Four letters, a zero, and six more characters.")
]
Utr = Annotated[str, matching(r"[A-Za-z0-9]{6,35}", "The bank's reference for the transfer.")]
Instant = Annotated[datetime, Meta(tz=True)]
MONTH_PATTERN = "20[0-9]{2}-(?:0[1-9]|1[0-2])"
Month = Annotated[str, matching(MONTH_PATTERN, "A month, such as 2027-03.")]


def parse_month(month: Month) -> date:
    """Its first day."""
    return date.fromisoformat(f"{month}-01")


def normalize_identifier(identifier: str) -> str:
    """For an account number, IFSC, PAN or GSTIN, which people type with spaces and in either case."""
    return identifier.replace(" ", "").upper()


def mask_identifier(identifier: str) -> str:
    return "XXXXXX" + identifier[-4:]

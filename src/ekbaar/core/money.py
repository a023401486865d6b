"""Money is a whole number of paise. No float ever holds it."""

import re
from collections.abc import Sequence
from decimal import Decimal

import msgspec
from babel.numbers import format_currency

# Neither aggregator takes or refunds less than one rupee.
MIN_TRANSFER_PAISE = 100
# Ten crore rupees: far above any cart, and small enough that no sum of carts nears a BIGINT's limit.
MAX_AMOUNT_PAISE = 10_00_00_000_00

# For the government's files, where a `Decimal` of rupees is a JSON number.
RUPEES_ENCODER = msgspec.json.Encoder(decimal_format="number")

_RUPEES = re.compile(r"([0-9]{1,15})(?:\.([0-9]{1,2})0*)?")


def paise_from_rupees(rupees: Decimal | int | str) -> int:
    """Read `159.20` as 15920. A fraction of a paisa is refused, never rounded."""
    match = None if isinstance(rupees, float) else _RUPEES.fullmatch(str(rupees))
    if match is None:
        raise ValueError(f"{rupees!r} is not an amount of rupees with at most two decimals")
    whole, fraction = match.groups(default="")
    return int(whole) * 100 + int(fraction.ljust(2, "0"))


def rupees_from_paise(paise: int) -> Decimal:
    return Decimal(paise).scaleb(-2)


def format_paise(paise: int) -> str:
    """As people in India write it: ₹1,23,456.00."""
    return format_currency(rupees_from_paise(paise), "INR", locale="en_IN")


def share(paise: int, part: int, whole: int) -> int:
    """`paise * part / whole`, with half a paisa going up. (Python's `round` goes to even.)"""
    return (2 * paise * part + whole) // (2 * whole)


def split(paise: int, weights: Sequence[int]) -> list[int]:
    """Divide in proportion to the weights, into shares that add up to exactly `paise`.

    The paise left over by rounding down go to the largest remainders, so each share is within one paisa of
    its true proportion, and none is above its weight while `paise` is within the weights' sum.
    """
    whole = sum(weights) or 1  # Nothing can be split among weights of nothing.
    shares = [paise * weight // whole for weight in weights]
    by_remainder = sorted(range(len(weights)), key=lambda i: -(paise * weights[i] % whole))
    for i in by_remainder[: paise - sum(shares)]:
        shares[i] += 1
    return shares

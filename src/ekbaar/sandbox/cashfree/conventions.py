"""The rules that all of Cashfree's calls share: bodies, rupees and ids."""

from typing import TypeVar

from msgspec import Raw

from ekbaar.core.money import MIN_TRANSFER_PAISE, paise_from_rupees
from ekbaar.sandbox.cashfree.errors import not_found, refused
from ekbaar.sandbox.store import Table
from ekbaar.sandbox.wire import BadField, Request, decode

T = TypeVar("T")


def body_of(request: Request, shape: type[T]) -> T:
    if not request.headers.get("Content-Type", "").startswith("application/json"):
        raise refused(400, "request_invalid", "the body must be sent as application/json")
    return decode(request.body, shape)


def paise_of(rupees: Raw, field: str) -> int:
    """Read from the number's own digits, so that a string, or a float's stray decimals, is refused."""
    try:
        paise = paise_from_rupees(bytes(rupees).decode())
    except ValueError:
        raise BadField(field, "should be a number of rupees with at most two decimals") from None
    if paise < MIN_TRANSFER_PAISE:
        raise BadField(field, "should be at least 1.00")
    return paise


def find(table: Table[T], request: Request, thing: str) -> T:
    """The record that the path names as `{thing}`."""
    record = table.get(request.params[thing])
    if record is None:
        raise not_found(thing)
    return record

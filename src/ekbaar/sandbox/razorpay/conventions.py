"""The rules that all of Razorpay's calls share: keys, bodies, ids, amounts, notes and paging."""

import re
from base64 import b64encode
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Annotated, Protocol, TypeVar

from msgspec import Meta, Struct, field

from ekbaar.sandbox.interfaces import Account
from ekbaar.sandbox.razorpay.errors import for_field, for_status, invalid
from ekbaar.sandbox.razorpay.state import Notes
from ekbaar.sandbox.store import Table
from ekbaar.sandbox.wire import Json, Reply, Request, decode, respond

_ID = re.compile(r"[a-z]+_[A-Za-z0-9]{14}")


class _Dated(Protocol):
    @property
    def created_at(self) -> int: ...


T = TypeVar("T")
Dated = TypeVar("Dated", bound=_Dated)

Amount = Annotated[int, Meta(lt=10**15)]
Receipt = Annotated[str, Meta(max_length=40)]


class Fields(Struct, forbid_unknown_fields=True):
    """Razorpay refuses any field that it did not ask for."""


class WithNotes(Fields, kw_only=True):
    notes: (
        Annotated[dict[str, Annotated[str, Meta(max_length=256)] | int | bool], Meta(max_length=15)]
        | Annotated[list[str], Meta(max_length=0)]
        | None
    ) = None

    @property
    def notes_given(self) -> Notes:
        return self.notes if isinstance(self.notes, dict) else {}


class Paging(Fields):
    count: Annotated[int, Meta(ge=1, le=100)] = 10
    skip: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    since: int = field(name="from", default=0)
    until: int = field(name="to", default=2**63)

    def page(self, newest_first: Iterable[Dated], entity: Callable[[Dated], Json]) -> Json:
        in_range = (each for each in newest_first if self.since <= each.created_at <= self.until)
        return collection([entity(each) for each in islice(in_range, self.skip, self.skip + self.count)])


def basic_auth(account: Account) -> str:
    return "Basic " + b64encode(f"{account.key_id}:{account.key_secret}".encode()).decode()


def answer(authorization: str | None, handler: Callable[[Request], Json | Reply], request: Request) -> Reply:
    """`authorization` is None for a page that asks for no key."""
    if authorization is not None and request.headers.get("Authorization") != authorization:
        return for_status(401)
    return respond(partial(handler, request), for_field)


def collection(items: list[Json]) -> Json:
    return {"entity": "collection", "count": len(items), "items": items}


def body_of(request: Request, shape: type[T]) -> T:
    if request.body and not request.headers.get("Content-Type", "").startswith("application/json"):
        raise invalid("The body must be sent as application/json.")
    return decode(request.body, shape)


def find(table: Table[T], object_id: str) -> T:
    if not _ID.fullmatch(object_id):
        raise invalid(f"{object_id} is not a valid id")
    record = table.get(object_id)
    if record is None:
        raise invalid("The id provided does not exist")
    return record

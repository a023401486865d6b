"""What every handler is written with: the request class, the access that it `needs`, and common parameters."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import date
from functools import cached_property
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated, Any, Protocol, TypeVar, cast

from litestar import Request, Response
from litestar.params import HeaderParameter, QueryParameter
from multidict import CIMultiDict

from ekbaar.app.api.signatures import signature_of
from ekbaar.app.services import Services
from ekbaar.core.bodies import parse_body
from ekbaar.core.errors import Invalid, NotFound
from ekbaar.core.paging import Page, parse_cursor
from ekbaar.infra.access.keys import ApiKey, Scope
from ekbaar.infra.access.operators import Operator, Role
from ekbaar.infra.db.pool import Connection

T = TypeVar("T")

ANY_FILE = "application/octet-stream"
Cursor = Annotated[str | None, QueryParameter(description="The `next_cursor` of the page before.")]
Limit = Annotated[int, QueryParameter(ge=1, le=1000)]
DEFAULT_LIMIT = 100
FirstDay = Annotated[date | None, QueryParameter(name="from", description="A day in IST.")]
LastDay = Annotated[date | None, QueryParameter(name="to", description="A day in IST, included.")]
OptionalLimit = Annotated[int | None, QueryParameter(ge=1, le=1000, description="Without it, all of them.")]
IdempotencyKey = Annotated[
    str,
    HeaderParameter(
        name="Idempotency-Key",
        pattern=r"^[ -~]{1,255}$",
        description="Up to 255 ASCII characters, new for each thing that you mean to do. Kept for 30 days.",
    ),
]


def needs(scope: Scope | None, role: Role | None = None) -> dict[str, object]:
    """A handler's `opt`, which `guard` enforces: an application key with this scope, or an operator with this role."""
    return {"scope": scope, "role": role}


# For buyers' browsers and aggregators. They add what they like to a URL or body, so unknown input is ignored.
PUBLIC = needs(None)
# The only calls that a seller's key may make. `guard` checks a `seller_id` in the path. For any other object or list,
# the handler must use `own` or `seller_filter`.
READ_OWN = needs(Scope.READ) | {"for_sellers": True}


class _OfSeller(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def seller_id(self) -> str | None: ...


Owned = TypeVar("Owned", bound=_OfSeller)


class ApiRequest(Request[None, ApiKey, Any]):
    @property
    def services(self) -> Services:
        return cast(Services, self.scope["state"]["services"])

    @property
    def sandbox_bank_url(self) -> str | None:
        return cast(str | None, self.scope["state"].get("sandbox_bank_url"))

    def reading(self) -> AbstractAsyncContextManager[Connection]:
        """A connection from the `reads` pool, so that lists and ledger reads never delay a payment."""
        return self.services.reads.connection()

    def seller_filter(self, seller_id: str | None) -> str | None:
        """The seller whose objects a list is to show. To a seller's key, no other exists."""
        if self.auth.seller_id and seller_id and seller_id != self.auth.seller_id:
            raise NotFound("seller", seller_id)
        return self.auth.seller_id or seller_id

    def own(self, kind: str, found: Owned) -> Owned:
        if self.auth.seller_id not in (None, found.seller_id):
            raise NotFound(kind, found.id)
        return found

    async def operator(self) -> Operator:
        return await self.services.operators.get(self.auth.operator_id)

    async def role(self) -> Role:
        """Which reports and documents it may read."""
        if self.auth.operator_id:
            return (await self.operator()).role
        return Role.ADMIN if Scope.ADMIN in self.auth.scopes else Role.SUPPORT

    @asynccontextmanager
    async def body_on_disk(self) -> AsyncIterator[Path]:
        """As a temporary file, so that a large upload is never held in memory."""
        with NamedTemporaryFile() as file:
            async for chunk in self.stream():
                file.write(chunk)
            file.flush()
            yield Path(file.name)

    @cached_property
    def headers(self) -> CIMultiDict[str]:  # type: ignore[override]
        """Litestar's would copy them twice more."""
        return CIMultiDict(
            [(name.decode("latin-1"), value.decode("latin-1")) for name, value in self.scope["headers"]]
        )

    async def body(self) -> bytes:
        whole = cast(bytearray | None, self.scope.get("whole_body"))
        if whole and len(whole) <= (self.route_handler.resolve_request_max_body_size() or 0):
            return bytes(whole)
        return await super().body()

    async def json(self) -> Any:
        """The handler's `data`, parsed strictly. Litestar's own parsing would accept "100" and 100.0 for 100."""
        if not (body := await self.body()):
            raise Invalid("body", "is required")
        return parse_body(body, signature_of(self.route_handler).body)


def page_of(items: Sequence[T], cursor: str | None, limit: int | None) -> Page[T]:
    """Paginate a list that is short enough to load whole."""
    start = parse_cursor(cursor) or 0
    end = start + (limit or len(items))
    return Page(list(items[start:end]), str(end) if items[end:] else None)


def created(content: T, *, is_replay: bool) -> Response[T]:
    return Response(content, headers={"Idempotent-Replayed": "true"} if is_replay else None)

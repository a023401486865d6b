"""The ids that every log line of one request, or of one piece of background work, carries.

They are context variables. A new asyncio task inherits them, so one that serves many callers must start with none.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

_IDS: ContextVar[Mapping[str, str]] = ContextVar("ids", default=MappingProxyType({}))
_REQUEST_ID: ContextVar[str | None] = ContextVar("request_id", default=None)


def begin_trace(**ids: str) -> None:
    _IDS.set(ids)
    _REQUEST_ID.set(ids.get("request_id"))


def trace(**ids: str) -> None:
    """Add ids to the current task's later log lines."""
    _IDS.set({**_IDS.get(), **ids})


def current_request_id() -> str | None:
    """None in background work."""
    return _REQUEST_ID.get()


def trace_checkout(checkout_id: str, request_id: str | None) -> None:
    """Background work logs under the id of the request that began the payment. A request keeps its own."""
    ids = {**_IDS.get(), "request_id": _REQUEST_ID.get() or request_id, "checkout_id": checkout_id}
    _IDS.set({name: value for name, value in ids.items() if value})


def traced_ids() -> Mapping[str, str]:
    return _IDS.get()


@contextmanager
def trace_scope() -> Iterator[None]:
    """Ids that are added inside are dropped at the end, for a task that goes on to other work."""
    token = _IDS.set(_IDS.get())
    try:
        yield
    finally:
        _IDS.reset(token)

"""The ids that every log line of one request, or of one piece of background work, carries.

They belong to a task. One that it starts gets a copy, so a task that serves many callers must start with none.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

_IDS: ContextVar[Mapping[str, str]] = ContextVar("ids", default=MappingProxyType({}))
_OWN_REQUEST: ContextVar[str | None] = ContextVar("own_request", default=None)


def begin_trace(**ids: str) -> None:
    _IDS.set(ids)
    _OWN_REQUEST.set(ids.get("request_id"))


def trace(**ids: str) -> None:
    """From here on."""
    _IDS.set({**_IDS.get(), **ids})


def current_request_id() -> str | None:
    """Of the request that this task is serving, if it is serving one."""
    return _OWN_REQUEST.get()


def trace_checkout(checkout_id: str, request_id: str | None) -> None:
    """Background work goes on under the id of the request that began the payment. A request keeps its own."""
    ids = {**_IDS.get(), "request_id": _OWN_REQUEST.get() or request_id, "checkout_id": checkout_id}
    _IDS.set({name: value for name, value in ids.items() if value})


def traced_ids() -> Mapping[str, str]:
    return _IDS.get()


@contextmanager
def trace_scope() -> Iterator[None]:
    """What is traced inside is forgotten after, for a task that goes on to other things."""
    token = _IDS.set(_IDS.get())
    try:
        yield
    finally:
        _IDS.reset(token)

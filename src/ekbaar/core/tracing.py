"""The ids that every log line of one request, or of one piece of background work, carries.

They belong to a task. One that it starts gets a copy, so a task that serves many callers must start with none.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

_IDS: ContextVar[Mapping[str, str]] = ContextVar("ids", default=MappingProxyType({}))


def begin_trace(**ids: str) -> None:
    _IDS.set(ids)


def trace(**ids: str) -> None:
    """From here on."""
    _IDS.set({**_IDS.get(), **ids})


def traced_ids() -> Mapping[str, str]:
    return _IDS.get()


@contextmanager
def aside() -> Iterator[None]:
    """What is traced inside is forgotten after, for a task that goes on to other things."""
    token = _IDS.set(_IDS.get())
    try:
        yield
    finally:
        _IDS.reset(token)

"""Lets lower layers wait for `backoffice.recovery.witness`, which records commit markers outside the database."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from ekbaar.infra.db.pool import Database

_WITNESSES: dict[Database, Callable[[], Awaitable[None]]] = {}


@contextmanager
def registered_witness(witness: Callable[[], Awaitable[None]], *databases: Database) -> Iterator[None]:
    _WITNESSES.update(dict.fromkeys(databases, witness))
    try:
        yield
    finally:
        for each in set(databases):
            del _WITNESSES[each]


async def await_witness(database: Database) -> bool:
    """Once this returns, a restore that loses an earlier commit will be detected. False if there is no witness.

    Hold no connection while waiting.
    """
    if witness := _WITNESSES.get(database):
        await witness()
    return witness is not None

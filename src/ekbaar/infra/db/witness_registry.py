"""Asking for what has been committed so far to be remembered outside the database. `recovery.witness` does it."""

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
    """Afterwards, no restore can take back an earlier commit unnoticed. False if this process has no witness.

    Hold no connection while you wait.
    """
    if witness := _WITNESSES.get(database):
        await witness()
    return witness is not None

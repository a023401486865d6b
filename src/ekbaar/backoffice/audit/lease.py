"""The lease by which one audit runs at a time, and what an audit saves under it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Literal, TypeVar

import msgspec

from ekbaar.core.errors import Unavailable
from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.rows import as_json
from ekbaar.infra.jobs.definitions import LEASE

T = TypeVar("T")

Column = Literal["checkpoint", "unfinished_full", "unfinished_incremental"]

_POLL_SECONDS = 0.5
# No lease is written to end so late. Otherwise one forged row could keep every audit waiting.
_TAKE = """
    UPDATE audit_state SET lease = lease + 1, leased_until = $2
    WHERE (leased_until > $1 AND leased_until < $3) IS NOT TRUE RETURNING lease
"""


class LeaseLost(Unavailable):
    """An audit stalled, and another has taken its place. Only an audit meets this, and the other one carries on."""

    code = "audit_lease_lost"
    message = "This audit stalled, and another has taken its place."


@dataclass(frozen=True, slots=True)
class Lease:
    database: Database
    runtime: Runtime
    number: int

    async def load(self, column: Column, record: type[T]) -> T | None:
        saved = await self.database.fetchval(f"SELECT {column} FROM audit_state")
        return None if saved is None else msgspec.json.decode(saved, type=record)

    async def save(self, connection: Connection, values: Mapping[Column, object]) -> None:
        """Also renews the lease."""
        columns = ", ".join(f"{column} = ${number}" for number, column in enumerate(values, start=3))
        if not await connection.fetch(
            f"UPDATE audit_state SET leased_until = $2, {columns} WHERE lease = $1 RETURNING lease",
            self.number,
            self.runtime.now() + LEASE,
            *(None if value is None else as_json(value) for value in values.values()),
        ):
            raise LeaseLost


@asynccontextmanager
async def hold_lease(
    database: Database, runtime: Runtime, while_waiting: Callable[[], Awaitable[None]]
) -> AsyncIterator[Lease]:
    while True:
        now = runtime.now()
        if (number := await database.fetchval(_TAKE, now, now + LEASE, now + 2 * LEASE)) is not None:
            break
        await while_waiting()
        await asyncio.sleep(_POLL_SECONDS)
    try:
        yield Lease(database, runtime, number)
    finally:
        with suppress(Unavailable):  # It then ends by itself.
            await database.execute("UPDATE audit_state SET leased_until = NULL WHERE lease = $1", number)

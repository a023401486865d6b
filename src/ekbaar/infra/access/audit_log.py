"""The audit log (the table `trail`): who changed what, and when.

No Python writes it, so no code path can leave it out. The trigger `in_trail` does, on each table that a migration has
passed to `keep_trail_of` (`05_access.sql`). It reads the actor that `set_actor` has set.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import Any

from msgspec import Struct

from ekbaar.core.errors import Unavailable
from ekbaar.core.paging import Page, parse_cursor
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.rows import Table
from ekbaar.infra.db.witness_registry import await_witness

SYSTEM_ACTOR = "Ekbaar"


class TrailEntry(Struct, frozen=True, kw_only=True):
    id: int
    at: datetime
    actor: str  # "SQL" for a change that was not made through Ekbaar
    database_user: str
    subject: str
    subject_id: str
    before: dict[str, Any] | None
    after: dict[str, Any] | None


_TRAIL = Table("trail", TrailEntry)


async def set_actor(connection: Connection, actor: str, now: datetime) -> None:
    """Attribute this transaction's later changes to the actor."""
    statement = "SELECT set_config('ekbaar.actor', $1, true), set_config('ekbaar.now', $2, true)"
    await connection.execute(statement, actor, now.isoformat())


@asynccontextmanager
async def transaction_as(database: Database, actor: str, now: datetime) -> AsyncIterator[Connection]:
    async with database.transaction() as connection:
        await set_actor(connection, actor, now)
        yield connection
    if actor != SYSTEM_ACTOR:
        with suppress(Unavailable):  # The change stands, and the witness's next marker will cover it.
            await await_witness(database)


async def record_operator_action(
    database: Database, actor: str, now: datetime, subject_id: str, action: str
) -> None:
    """Logs a console action that changes no audited table, under the subject `deeds`."""
    async with transaction_as(database, actor, now) as connection:
        await connection.execute("INSERT INTO operator_actions VALUES ($1, $2)", subject_id, action)


async def list_audit_log(
    connection: Connection, subject_id: str | None, cursor: str | None, limit: int
) -> Page[TrailEntry]:
    return await _TRAIL.page(connection, parse_cursor(cursor), limit, subject_id=subject_id)

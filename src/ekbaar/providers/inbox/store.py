"""The SQL of `inbox`, which has every message, and of `inbox_queue`, which names those that wait for a worker."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from msgspec.structs import astuple

from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.providers.inbox.messages import MessageRow, redacted

# When the oldest queued message that no worker has read arrived. One that keeps crashing its workers stops counting.
OLDEST_UNREAD = """
    SELECT unread_since FROM inbox_queue WHERE unread_since IS NOT NULL AND tries < 4 ORDER BY unread_since LIMIT 1
"""

_COLUMNS = ", ".join(MessageRow.__struct_fields__)
_INSERT_GIVEN = f"""
    INSERT INTO inbox ({_COLUMNS}) SELECT * FROM unnest(
        $1::text[], $2::date[], $3::text[], $4::bytea[], $5::text[], $6::text[], $7::timestamptz[],
        $8::timestamptz[], $9::text[], $10::text[], $11::int[], $12::bool[], $13::bytea[]
    ) AS given ({_COLUMNS})
"""
# The unique index covers one week, and a provider's retries may run on into the next.
_INSERT = f"""
    {_INSERT_GIVEN}
    WHERE NOT EXISTS (SELECT FROM inbox WHERE week = (SELECT $14::date) AND digest = given.digest OFFSET 0)
    ON CONFLICT DO NOTHING
"""
_REPEATS = """
    SELECT digest FROM inbox
    WHERE week = ANY(ARRAY[$2::date, $2::date - 7]) AND digest = ANY((SELECT $1::bytea[])::bytea[])
"""
# The row may have been redacted since it was read, which must not be undone.
_UPDATE = f"""
    {_INSERT_GIVEN}
    ON CONFLICT (id, week) DO UPDATE SET
        subject_id = coalesce(excluded.subject_id, inbox.subject_id), outcome = excluded.outcome,
        tries = excluded.tries, is_redacted = inbox.is_redacted OR excluded.is_redacted,
        ciphertext = CASE WHEN excluded.is_redacted THEN excluded.ciphertext ELSE inbox.ciphertext END
"""
# A repeat was not stored, so it is not found.
_ENQUEUE = """
    INSERT INTO inbox_queue (id, unread_since, due_at)
    SELECT id, received_at, received_at FROM inbox WHERE id = ANY($1) AND outcome IS NULL ON CONFLICT DO NOTHING
"""
_RESCHEDULE = """
    WITH finished AS (DELETE FROM inbox_queue WHERE id = ANY($1))
    UPDATE inbox_queue SET unread_since = NULL, due_at = ($3::timestamptz[])[array_position($2::text[], id)]
    WHERE id = ANY($2)
"""
_RETRY = """
    INSERT INTO inbox_queue (id, tries, due_at) SELECT id, tries, $2 FROM inbox WHERE id = $1
    ON CONFLICT (id) DO UPDATE SET due_at = excluded.due_at
"""
_BACKLOG = """
    SELECT true FROM inbox_queue WHERE unread_since <= $1 AND due_at <= $1 ORDER BY unread_since OFFSET $2 LIMIT 1
"""


async def save(connection: Connection, rows: list[MessageRow]) -> None:
    """Insert the messages that have just arrived, unless they are repeats, and update those that a worker has tried."""
    # In order of digest, so that two processes storing the same messages cannot deadlock.
    if fresh := sorted((each for each in rows if not each.tries), key=lambda each: each.digest):
        last_week = max(each.week for each in fresh) - timedelta(weeks=1)
        await connection.execute(_INSERT, *_as_arrays(fresh), last_week)
    await _update(connection, [each for each in rows if each.tries])


async def are_repeats(database: Database, rows: list[MessageRow]) -> list[bool]:
    stored = await database.fetch(_REPEATS, [each.digest for each in rows], max(each.week for each in rows))
    digests = {digest for (digest,) in stored}
    return [each.digest in digests for each in rows]


async def enqueue(connection: Connection, ids: list[str]) -> None:
    if ids:
        await connection.execute(_ENQUEUE, ids)


async def reschedule(connection: Connection, due: dict[str, datetime | None]) -> None:
    """A message with no time leaves the queue."""
    if due:
        waiting = {message_id: due_at for message_id, due_at in due.items() if due_at}
        await connection.execute(
            _RESCHEDULE, list(due.keys() - waiting), list(waiting), list(waiting.values())
        )


async def retry(database: Database, message_id: str, now: datetime) -> None:
    await database.execute(_RETRY, message_id, now)


async def load(database: Database, ids: Collection[str]) -> list[MessageRow]:
    rows = await database.fetch(f"SELECT {_COLUMNS} FROM inbox WHERE id = ANY($1)", list(ids))
    return [MessageRow(**row) for row in rows]


async def due_at(database: Database, message_id: str) -> datetime | None:
    due: datetime | None = await database.fetchval("SELECT due_at FROM inbox_queue WHERE id = $1", message_id)
    return due


async def has_unread(database: Database, *, at_least: int, due_by: datetime) -> bool:
    return bool(await database.fetchval(_BACKLOG, due_by, at_least - 1))


async def redact_messages_about(connection: Connection, vault: Vault, checkout_ids: list[str]) -> None:
    """For an erasure, which must hold these checkouts' locks, so that no other message is applied to them meanwhile."""
    query = f"SELECT {_COLUMNS} FROM inbox WHERE subject_id = ANY($1) AND NOT is_redacted"
    rows = await connection.fetch(query, checkout_ids)
    await _update(connection, [redacted(vault, MessageRow(**row)) for row in rows])


async def _update(connection: Connection, rows: list[MessageRow]) -> None:
    if rows:
        await connection.execute(_UPDATE, *_as_arrays(sorted(rows, key=lambda each: each.id)))


def _as_arrays(rows: Sequence[MessageRow]) -> list[tuple[object, ...]]:
    return list(zip(*map(astuple, rows), strict=True))

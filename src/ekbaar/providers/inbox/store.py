"""The SQL of `inbox`, which has every message, and of `inbox_queue`, which names those that wait for a worker.

A message that was applied to a checkout is in that checkout's shard. Any other is at home, as the queue is.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import astuple

from ekbaar.core.runtime import first_id_at
from ekbaar.core.vault import Vault
from ekbaar.infra.cases.queue import with_open_cases
from ekbaar.infra.db import partitions
from ekbaar.infra.db.pool import Connection, Database, Source, await_standby
from ekbaar.infra.db.shards.queries import HOME, by_shard
from ekbaar.infra.db.shards.router import ShardRouter
from ekbaar.providers.inbox.messages import MessageRow, redacted

# When the oldest queued message that no worker has read arrived. One that keeps crashing its workers stops counting.
OLDEST_UNREAD = """
    SELECT unread_since FROM inbox_queue WHERE unread_since IS NOT NULL AND tries < 4 ORDER BY unread_since LIMIT 1
"""
# The same, with those that wait for shard $1 to come back.
OLDEST_UNREAD_BY_SHARD = f"""
    SELECT least(({OLDEST_UNREAD}), (
        SELECT received_at FROM stalled_messages WHERE shard = $1 ORDER BY received_at LIMIT 1
    ))
"""

_COLUMNS = ", ".join(MessageRow.__struct_fields__)
_INSERT_GIVEN = f"""
    INSERT INTO shard.inbox ({_COLUMNS}) SELECT * FROM unnest(
        $1::text[], $2::date[], $3::text[], $4::bytea[], $5::text[], $6::text[], $7::timestamptz[],
        $8::timestamptz[], $9::text[], $10::text[], $11::int[], $12::bool[], $13::bytea[]
    ) AS given ({_COLUMNS})
"""
_INSERT = f"{_INSERT_GIVEN} ON CONFLICT DO NOTHING"
# The unique index covers one week, and a provider's retries may run on into the next.
_INSERT_UNCHECKED = HOME.sql(f"""
    {_INSERT_GIVEN}
    WHERE NOT EXISTS (SELECT FROM shard.inbox WHERE week = (SELECT $14::date) AND digest = given.digest OFFSET 0)
    ON CONFLICT DO NOTHING
""")
_REPEATS = """
    SELECT digest FROM shard.inbox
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
    SELECT id, received_at, received_at FROM shard.inbox WHERE id = ANY($1) AND outcome IS NULL ON CONFLICT DO NOTHING
"""
_RESCHEDULE = """
    WITH finished AS (DELETE FROM inbox_queue WHERE id = ANY($1))
    UPDATE inbox_queue SET unread_since = NULL, due_at = ($3::timestamptz[])[array_position($2::text[], id)]
    WHERE id = ANY($2)
"""
_STALL = """
    WITH uncounted AS (UPDATE inbox_queue SET tries = tries - 1 WHERE id = ANY($1))
    INSERT INTO stalled_messages SELECT * FROM unnest($1::text[], $2::smallint[], $3::timestamptz[])
    ON CONFLICT DO NOTHING
"""
_RETRY = """
    INSERT INTO inbox_queue (id, tries, due_at) SELECT id, tries, $2 FROM shard.inbox WHERE id = $1
    ON CONFLICT (id) DO UPDATE SET due_at = excluded.due_at RETURNING true
"""
# Another shard's `inbox` has no partitions to drop. Its ids sort by age, and each subject is a checkout.
_OLDEST = "SELECT id, subject_id FROM shard.inbox WHERE id > $1 AND id < $2 ORDER BY id LIMIT 5000"
_DELETE = "DELETE FROM shard.inbox WHERE id = ANY($1)"
_BACKLOG = """
    SELECT true FROM inbox_queue WHERE unread_since <= $1 AND due_at <= $1 ORDER BY unread_since OFFSET $2 LIMIT 1
"""


class Stall(NamedTuple):
    message_id: str
    shard: int
    received_at: datetime


async def save(shard: Source, rows: list[MessageRow]) -> None:
    """Insert the messages that were applied as they arrived, and update those that a worker has tried."""
    if fresh := [each for each in rows if not each.tries]:
        await shard.execute(_INSERT, *_as_arrays(_by_digest(fresh)))
    await _update(shard, [each for each in rows if each.tries])


async def save_arrivals(connection: Connection, rows: list[MessageRow]) -> None:
    """Those that were not applied, unless they are repeats. One with no outcome is queued."""
    last_week = max(each.week for each in rows) - timedelta(weeks=1)
    await connection.execute(_INSERT_UNCHECKED, *_as_arrays(_by_digest(rows)), last_week)
    if ids := [each.id for each in rows if each.outcome is None]:
        await connection.execute(HOME.sql(_ENQUEUE), ids)


async def find_copies(shards: ShardRouter, rows: list[MessageRow]) -> list[set[int]]:
    """For each, the shards that have stored the same message. A copy in another shard survives a failover."""
    digests, week = [each.digest for each in rows], max(each.week for each in rows)
    found: dict[bytes, set[int]] = defaultdict(set)
    for shard, stored in (await shards.fetch_from_each(_REPEATS, digests, week)).items():
        for (digest,) in stored:
            found[digest].add(shard)
        if shard and stored:
            async with (await shards.pool(shard)).source.connection() as connection:
                await await_standby(connection)
    return [found[each] for each in digests]


async def delete_at_home(connection: Connection, ids: list[str]) -> None:
    if ids:
        await connection.execute(HOME.sql(_DELETE), ids)


async def prune(shards: ShardRouter, before: datetime) -> int:
    """Returns 0 when it is done."""
    pruned = await partitions.prune(shards.home, "inbox", before)
    for shard in shards.available()[1:]:
        after, expired = "", list[str]()
        while not expired and (rows := await shard.fetch(_OLDEST, after, first_id_at("msg", before))):
            kept = set(await with_open_cases(shards.home, [row["subject_id"] for row in rows]))
            after, expired = rows[-1]["id"], [row["id"] for row in rows if row["subject_id"] not in kept]
        if expired:
            await shard.execute(_DELETE, expired)
        pruned += len(expired)
    return pruned


async def reschedule(connection: Connection, due: dict[str, datetime | None]) -> None:
    """A message with no time leaves the queue."""
    if due:
        waiting = {message_id: due_at for message_id, due_at in due.items() if due_at}
        await connection.execute(
            _RESCHEDULE, list(due.keys() - waiting), list(waiting), list(waiting.values())
        )


async def record_stalls(connection: Connection, tried: list[str], stalls: list[Stall]) -> None:
    """A stalled try does not count. It replaces the message's earlier stalls, as any other try ends them."""
    await connection.execute("DELETE FROM stalled_messages WHERE id = ANY($1)", tried)
    if stalls:
        await connection.execute(_STALL, *zip(*stalls, strict=True))


async def retry(database: Database, message_id: str, now: datetime) -> bool:
    """False if home does not have it."""
    return bool(await database.fetchval(HOME.sql(_RETRY), message_id, now))


async def load(shard: Source, ids: Collection[str]) -> list[MessageRow]:
    rows = await shard.fetch(f"SELECT {_COLUMNS} FROM shard.inbox WHERE id = ANY($1)", list(ids))
    return [MessageRow(**row) for row in rows]


async def due_at(database: Database, message_id: str) -> datetime | None:
    due: datetime | None = await database.fetchval("SELECT due_at FROM inbox_queue WHERE id = $1", message_id)
    return due


async def has_unread(database: Database, *, at_least: int, due_by: datetime) -> bool:
    return bool(await database.fetchval(_BACKLOG, due_by, at_least - 1))


async def redact_messages_about(connection: Connection, vault: Vault, checkout_ids: list[str]) -> None:
    """For an erasure, which must hold these checkouts' locks, so that no other message is applied to them meanwhile."""
    query = f"SELECT {_COLUMNS} FROM shard.inbox WHERE subject_id = ANY($1) AND NOT is_redacted"
    for shard, its_ids in await by_shard(connection, checkout_ids):
        rows = await shard.fetch(query, its_ids)
        await _update(shard, [redacted(vault, MessageRow(**row)) for row in rows])


async def _update(shard: Source, rows: list[MessageRow]) -> None:
    if rows:
        await shard.execute(_UPDATE, *_as_arrays(sorted(rows, key=lambda each: each.id)))


def _as_arrays(rows: Sequence[MessageRow]) -> list[tuple[object, ...]]:
    return list(zip(*map(astuple, rows), strict=True))


def _by_digest(rows: list[MessageRow]) -> list[MessageRow]:
    """So that two processes storing the same messages cannot deadlock."""
    return sorted(rows, key=lambda each: each.digest)

"""Deleting old idempotency keys and file previews, a bounded batch at a time."""

from datetime import UTC, datetime, timedelta

from ekbaar.core.runtime import Runtime, first_id_at
from ekbaar.infra.cases.queue import with_open_cases
from ekbaar.infra.db.pool import Source
from ekbaar.infra.db.shards.router import ShardRouter
from ekbaar.infra.jobs.definitions import PeriodicTask

# What the API promises. A shop's retries are over in hours.
_KEYS_KEPT = timedelta(days=30)
# Short, since a file that was previewed and never imported may list buyers.
_PREVIEWS_KEPT = timedelta(days=1)
# A tenth of a second's work, so that no lock is held for long.
_AT_ONCE = 5000

# The keys from after $1 and through $2. An unfinished refund keeps its key: the shop may still be retrying, and would
# otherwise create a second refund.
_EXPIRED = """
    shard.idempotency_keys AS used WHERE created_at > $1 AND created_at <= $2
    AND (SELECT status IN ('PENDING', 'FAILED') FROM shard.refunds WHERE id = used.object_id) IS NOT TRUE
"""
_NEXT_KEYS = f"""
    SELECT max(created_at), array_agg(checkout_id) FROM (
        SELECT * FROM {_EXPIRED} ORDER BY created_at FETCH FIRST ($3::int) ROWS WITH TIES
    ) AS next
"""
_PRUNE_KEYS = f"DELETE FROM {_EXPIRED} AND checkout_id <> ALL($3) RETURNING true"
_PRUNE_AT_HOME = """
    WITH claims AS (
        DELETE FROM key_claims WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM key_claims WHERE created_at < $1
            ORDER BY created_at LIMIT $3 FOR UPDATE SKIP LOCKED
        )) RETURNING true
    ), files AS (
        DELETE FROM previews WHERE id = ANY(ARRAY(
            SELECT id FROM previews WHERE id < $2 ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED  -- each may be 25 MB
        )) RETURNING true
    )
    SELECT (SELECT count(*) FROM claims) + (SELECT count(*) FROM files)
"""


def pruning_task(shards: ShardRouter, runtime: Runtime) -> PeriodicTask:
    async def prune() -> int:
        now = runtime.now()
        keys = [await _prune_keys(shards.home, each, now - _KEYS_KEPT) for each in shards.available()]
        preview_id = first_id_at("upl", now - _PREVIEWS_KEPT)
        return sum(keys) + int(
            await shards.home.fetchval(_PRUNE_AT_HOME, now - _KEYS_KEPT, preview_id, _AT_ONCE)
        )

    return PeriodicTask("prune keys and previews", prune, interval_seconds=60)


async def _prune_keys(home: Source, shard: Source, before: datetime) -> int:
    """The first batch that has any to delete. A checkout with an open case keeps its keys."""
    after = datetime.min.replace(tzinfo=UTC)
    while True:
        ((through, checkout_ids),) = await shard.fetch(_NEXT_KEYS, after, before, _AT_ONCE)
        if through is None:
            return 0
        kept = await with_open_cases(home, checkout_ids)
        if deleted := await shard.fetch(_PRUNE_KEYS, after, through, kept):
            return len(deleted)
        after = through

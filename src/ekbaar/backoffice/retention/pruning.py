"""Deleting old idempotency keys and file previews, a bounded batch at a time."""

from datetime import UTC, datetime, timedelta

from ekbaar.core.runtime import Runtime, first_id_at
from ekbaar.infra.cases.queue import with_open_cases
from ekbaar.infra.db.pool import Source
from ekbaar.infra.db.shards.router import ShardPool, ShardRouter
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
_OLD_CLAIMS = "key_claims WHERE shard = $1 AND created_at > $2 AND created_at <= $3"
_NEXT_CLAIMS = f"""
    SELECT max(created_at), array_agg(key) FROM (
        SELECT * FROM {_OLD_CLAIMS} ORDER BY created_at FETCH FIRST ($4::int) ROWS WITH TIES
    ) AS next
"""
_KEYS_IN_USE = "SELECT ARRAY(SELECT key FROM shard.idempotency_keys WHERE key = ANY($1))"
_PRUNE_CLAIMS = f"DELETE FROM {_OLD_CLAIMS} AND key <> ALL($4) RETURNING true"
_PRUNE_PREVIEW = """
    DELETE FROM previews WHERE id = ANY(ARRAY(
        SELECT id FROM previews WHERE id < $1 ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED  -- each may be 25 MB
    )) RETURNING true
"""


def pruning_task(shards: ShardRouter, runtime: Runtime) -> PeriodicTask:
    async def prune() -> int:
        now = runtime.now()
        pruned = len(await shards.home.fetch(_PRUNE_PREVIEW, first_id_at("upl", now - _PREVIEWS_KEPT)))
        for shard in shards.available():
            pruned += await _prune_keys(shards.home, shard, now - _KEYS_KEPT)
            pruned += await _prune_claims(shards.home, shard, now - _KEYS_KEPT)
        return pruned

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


async def _prune_claims(home: Source, shard: ShardPool, before: datetime) -> int:
    """The same for the shard's claims at home. One stays for as long as the shard keeps its key."""
    number, after = shard.shard.number, datetime.min.replace(tzinfo=UTC)
    while True:
        ((through, keys),) = await home.fetch(_NEXT_CLAIMS, number, after, before, _AT_ONCE)
        if through is None:
            return 0
        kept = await shard.fetchval(_KEYS_IN_USE, keys)
        if deleted := await home.fetch(_PRUNE_CLAIMS, number, after, through, kept):
            return len(deleted)
        after = through

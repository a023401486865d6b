"""Deleting old idempotency keys and file previews, a bounded batch at a time."""

from datetime import timedelta

from ekbaar.core.runtime import Runtime, first_id_at
from ekbaar.infra.db.pool import Database
from ekbaar.infra.jobs.definitions import PeriodicTask

# What the API promises. A shop's retries are over in hours.
_KEYS_KEPT = timedelta(days=30)
# Short, since a file that was previewed and never imported may list buyers.
_PREVIEWS_KEPT = timedelta(days=1)
# A tenth of a second's work, so that no lock is held for long.
_AT_ONCE = 5000

# An aggregate, since with `closed_at IS NULL` as a filter the planner may scan the index of all open cases.
_HAS_NO_OPEN_CASE = (
    "(SELECT bool_or(closed_at IS NULL) FROM cases WHERE checkout_id = used.checkout_id) IS NOT TRUE"
)
# An unfinished refund keeps its key: the shop may still be retrying, and would otherwise create a second refund.
_PRUNE = f"""
    WITH keys AS (
        DELETE FROM idempotency_keys WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM idempotency_keys AS used
            WHERE created_at < $1 AND {_HAS_NO_OPEN_CASE}
                AND (SELECT status IN ('PENDING', 'FAILED') FROM refunds WHERE id = used.object_id) IS NOT TRUE
            ORDER BY created_at LIMIT $3 FOR UPDATE SKIP LOCKED
        )) RETURNING true
    ), files AS (
        DELETE FROM previews WHERE id = ANY(ARRAY(
            SELECT id FROM previews WHERE id < $2 ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED  -- each may be 25 MB
        )) RETURNING true
    )
    SELECT (SELECT count(*) FROM keys) + (SELECT count(*) FROM files)
"""


def pruning_task(database: Database, runtime: Runtime) -> PeriodicTask:
    async def prune() -> int:
        now = runtime.now()
        preview_id = first_id_at("upl", now - _PREVIEWS_KEPT)
        return int(await database.fetchval(_PRUNE, now - _KEYS_KEPT, preview_id, _AT_ONCE))

    return PeriodicTask("prune keys and previews", prune, interval_seconds=60)

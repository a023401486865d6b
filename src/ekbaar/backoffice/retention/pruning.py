"""Deleting old idempotency keys, webhooks and file previews, a bounded batch at a time."""

from datetime import timedelta

from ekbaar.core.runtime import Runtime, first_id_at
from ekbaar.infra.db.pool import Database
from ekbaar.infra.jobs.definitions import PeriodicTask

# What the API promises. A shop's retries are over in hours.
_KEYS_KEPT = timedelta(days=30)
# For support to trace a payment by. A duplicate that arrives after this is too old to be trusted.
_WEBHOOKS_KEPT = timedelta(days=90)
# Short, since a file that was previewed and never imported may list buyers.
_PREVIEWS_KEPT = timedelta(days=1)
# A tenth of a second's work, so that no lock is held for long.
_AT_ONCE = 5000


def _has_no_open_case(checkout_id: str) -> str:
    # An aggregate, since with `closed_at IS NULL` as a filter the planner may scan the index of all open cases.
    return f"(SELECT bool_or(closed_at IS NULL) FROM cases WHERE checkout_id = {checkout_id}) IS NOT TRUE"


# An unfinished refund keeps its key: the shop may still be retrying, and would otherwise create a second refund.
_PRUNE = f"""
    WITH keys AS (
        DELETE FROM idempotency_keys WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM idempotency_keys AS used
            WHERE created_at < $1 AND {_has_no_open_case("used.checkout_id")}
                AND (SELECT status IN ('PENDING', 'FAILED') FROM refunds WHERE id = used.object_id) IS NOT TRUE
            ORDER BY created_at LIMIT $4 FOR UPDATE SKIP LOCKED
        )) RETURNING true
    ), webhooks AS (
        DELETE FROM inbox WHERE id = ANY(ARRAY(
            SELECT id FROM inbox
            WHERE id < $2 AND due_at IS NULL AND {_has_no_open_case("inbox.subject_id")}
                AND NOT EXISTS (
                    SELECT FROM cases WHERE subject = ANY(ARRAY[inbox.id, inbox.subject_id]) AND closed_at IS NULL
                    OFFSET 0  -- forces an index lookup for each message, not a join
                )
            ORDER BY id LIMIT $4 FOR UPDATE SKIP LOCKED
        )) RETURNING true
    ), files AS (
        DELETE FROM previews WHERE id = ANY(ARRAY(
            SELECT id FROM previews WHERE id < $3 ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED  -- each may be 25 MB
        )) RETURNING true
    )
    SELECT (SELECT count(*) FROM keys) + (SELECT count(*) FROM webhooks) + (SELECT count(*) FROM files)
"""


def pruning_task(database: Database, runtime: Runtime) -> PeriodicTask:
    async def prune() -> int:
        now = runtime.now()
        webhook_id = first_id_at("msg", now - _WEBHOOKS_KEPT)
        preview_id = first_id_at("upl", now - _PREVIEWS_KEPT)
        return int(await database.fetchval(_PRUNE, now - _KEYS_KEPT, webhook_id, preview_id, _AT_ONCE))

    return PeriodicTask("prune keys, webhooks and previews", prune, interval_seconds=60)

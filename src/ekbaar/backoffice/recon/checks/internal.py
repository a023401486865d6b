"""Checks of our own data: captures without journals, unacknowledged orders, and unexplained suspense."""

from datetime import datetime, timedelta

from asyncpg import Record

from ekbaar.backoffice.recon.checks.findings import ReconCaseType, ReconFinding, Summarizer, query_findings
from ekbaar.backoffice.recon.matching_settlements.lines import QUIET
from ekbaar.core.money import format_paise
from ekbaar.core.runtime import first_id_at
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.shards.queries import each_shard, fetch_by_id
from ekbaar.infra.events.cursors import select_deliveries
from ekbaar.ledger import accounts
from ekbaar.ledger.balances import read_balances

# Webhooks are retried within seconds, so an order service that has not acknowledged by then is failing.
_ACKNOWLEDGED_WITHIN = timedelta(minutes=15)
# A run checks the payments begun since a day before the last run. `ekbaar audit` checks all of them.
_LOOKBACK = timedelta(days=1)

_SUMMARIZERS: dict[ReconCaseType, Summarizer] = {
    ReconCaseType.JOURNAL_MISSING: lambda each: (
        f"{each.ours['payment_id']} is {each.ours['status']} and has no journal. Run `ekbaar audit`."
    ),
    ReconCaseType.UNACKNOWLEDGED: lambda each: (
        f"{each.ours['payment_id']} is paid, and {each.theirs['subscriber']} has not acknowledged it. "
        "Mend the order service, which we keep telling, or refund the buyer."
    ),
}

# The journal keys of the next captures after the id $1, as one text, which is only passed on. A capture whose journal
# its shard has yet to drain is left out.
_CAPTURES = """
    SELECT max(id), string_agg(CASE status WHEN 'SUCCEEDED' THEN 'capture:' ELSE 'surplus:' END || id, ' ') FILTER (
        WHERE checkout_id NOT IN (SELECT unnest(checkout_ids) FROM shard.pending_effects)
    ) FROM (
        SELECT id, checkout_id, status FROM shard.payments WHERE charge_id IS NOT NULL AND amount_paise > 0 AND {}
    ) AS captured
"""
_NEXT_CAPTURES = _CAPTURES.format("id > $1 ORDER BY id LIMIT 100000")
_LISTED_CAPTURES = _CAPTURES.format("id = ANY($1)")
_WITHOUT_JOURNALS = """
    SELECT split_part(wanted, ':', 2) FROM string_to_table($1, ' ') AS wanted WHERE (
        SELECT (SELECT id FROM journals WHERE id = journal_id AND posted_at = journal_keys.posted_at AND key = wanted)
        FROM journal_keys WHERE key = wanted
    ) IS NULL
"""
_PAYMENTS = "SELECT id, provider, checkout_id, amount_paise, status FROM shard.payments WHERE id = ANY($1)"
_JOURNAL_MISSING = """
    SELECT 'journal_missing' AS kind, id AS subject, provider AS group_key, checkout_id, amount_paise,
           0 AS suspense_paise, json_build_object('payment_id', id, 'status', status) AS ours, '{}' AS theirs
    FROM unnest($1::text[], $2::text[], $3::text[], $4::bigint[], $5::text[])
        AS payment (id, provider, checkout_id, amount_paise, status)
"""

_WAITING = select_deliveries(only_waiting=True, where="type = 'payment.succeeded' AND created_at < $1")
_SAME_EVENT = select_deliveries(
    only_waiting=False, where="position = silent.position AND created_at = silent.created_at", limit=1
)
# Each order service must acknowledge a paid order. If the event went to none, any subscriber's acknowledgement will do.
# An event sent to nobody has no delivery, so a shop that reads events by pull or Kafka gets no case.
_WITH_UNACKNOWLEDGED = f"""
    WITH silent AS MATERIALIZED (
        SELECT DISTINCT ON (event_id, CASE WHEN is_order_service THEN subscribers.id END)
               waiting.*, name, is_order_service, checkout_id
        FROM subscribers JOIN delivery_cursors AS cursor ON subscriber_id = id,
        LATERAL ({_WAITING}) AS waiting,
        LATERAL (
            SELECT checkout_id FROM events WHERE id = event_id AND created_at = waiting.created_at LIMIT 1
        ) AS event
        WHERE delivered_at IS NULL
        ORDER BY event_id, CASE WHEN is_order_service THEN subscribers.id END, subscribers.id
    ), unacknowledged AS MATERIALIZED (
        SELECT * FROM silent WHERE is_order_service OR NOT EXISTS (
            SELECT FROM subscribers AS other JOIN delivery_cursors AS cursor ON subscriber_id = other.id,
            LATERAL ({_SAME_EVENT}) AS sent
            WHERE other.is_order_service OR delivered_at IS NOT NULL OFFSET 0
        )
    )
"""
# The payment of each checkout, unless all of it has been refunded, with what has not.
_STILL_PAID = """
    SELECT checkout_id, id, (amount_paise - refunded_paise)::bigint FROM shard.payments AS payment, LATERAL (
        SELECT coalesce(sum(amount_paise), 0) AS refunded_paise, count(*) AS refunds,
               coalesce(sum(store_credit_paise), 0) AS credited_paise FROM shard.refunds
        WHERE checkout_id = payment.checkout_id AND payment_id = payment.id AND status <> 'CANCELLED'
    ) AS refunded
    WHERE checkout_id = ANY($1) AND status = 'SUCCEEDED' AND (
        refunds = 0 OR refunded_paise < amount_paise
        OR credited_paise < (SELECT store_credit_paise FROM shard.checkouts WHERE id = payment.checkout_id)
    )
"""
_UNACKNOWLEDGED = f"""
    {_WITH_UNACKNOWLEDGED}
    SELECT 'order_unacknowledged' AS kind, payment_id || ':' || subscriber_id AS subject, subscriber_id AS group_key,
           checkout_id, amount_paise, 0 AS suspense_paise,
           json_build_object('payment_id', payment_id, 'event_id', event_id) AS ours,
           json_build_object('subscriber', name, 'error', last_error) AS theirs
    FROM unacknowledged
    JOIN unnest($2::text[], $3::text[], $4::bigint[]) AS paid (checkout_id, payment_id, amount_paise)
        USING (checkout_id)
"""

# Besides reconciliation, only a refund made outside Ekbaar puts money in suspense.
_EXPLAINED = f"""
    SELECT (
        SELECT coalesce(sum(suspense_paise), 0) FROM findings
        WHERE suspense_paise <> 0 AND (SELECT closed_at FROM cases WHERE id = case_id) IS NULL
    ) - (
        SELECT coalesce(sum(amount_paise), 0) FROM breaks WHERE verdict IN {QUIET}
    ) + (
        SELECT coalesce(sum(amount_paise), 0) FROM cases WHERE resolution IS NULL AND kind = 'refund_unassigned'
    )
"""


async def check(connection: Connection, now: datetime) -> list[ReconFinding]:
    last_run_at = await connection.fetchval("SELECT max(finished_at) FROM recon_runs")
    first_id = first_id_at("pmt", last_run_at - _LOOKBACK) if last_run_at else ""
    return [*await _missing_journals(connection, first_id), *await _unacknowledged(connection, now)]


async def _missing_journals(connection: Connection, first_id: str) -> list[ReconFinding]:
    known = await connection.fetchval(
        "SELECT ARRAY(SELECT subject FROM findings WHERE kind = 'journal_missing')"
    )
    payments: list[Record] = []
    for shard in await each_shard(connection):
        ((_, keys),) = await shard.fetch(_LISTED_CAPTURES, known)
        after, missing = first_id, [each for (each,) in await connection.fetch(_WITHOUT_JOURNALS, keys)]
        while after is not None:
            ((after, keys),) = await shard.fetch(_NEXT_CAPTURES, after)
            missing += [each for (each,) in await connection.fetch(_WITHOUT_JOURNALS, keys)]
        payments += await shard.fetch(_PAYMENTS, missing)
    if not payments:
        return []
    return await query_findings(connection, _SUMMARIZERS, _JOURNAL_MISSING, *zip(*payments, strict=True))


async def _unacknowledged(connection: Connection, now: datetime) -> list[ReconFinding]:
    before = now - _ACKNOWLEDGED_WITHIN
    rows = await connection.fetch(
        f"{_WITH_UNACKNOWLEDGED} SELECT DISTINCT checkout_id FROM unacknowledged", before
    )
    if not (paid := await fetch_by_id(connection, _STILL_PAID, (each for (each,) in rows))):
        return []
    return await query_findings(connection, _SUMMARIZERS, _UNACKNOWLEDGED, before, *zip(*paid, strict=True))


async def check_suspense(connection: Connection) -> list[ReconFinding]:
    """Run after the other checks. Closing a case moves no money, and later data may explain what was written off."""
    (suspense,) = await read_balances(connection, [accounts.SUSPENSE])
    explained_paise = int(await connection.fetchval(_EXPLAINED))
    if not (left_paise := suspense.balance_paise - explained_paise):
        return []
    return [
        ReconFinding(
            kind=ReconCaseType.SUSPENSE,
            subject=f"suspense:{left_paise}",
            summary=f"Suspense has a {'debit' if left_paise > 0 else 'credit'} of {format_paise(abs(left_paise))} that "
            "no open case accounts for. A case was closed with no adjustment, or was adjusted and then explained.",
            amount_paise=abs(left_paise),
            ours={"balance_paise": suspense.balance_paise, "in_open_cases_paise": explained_paise},
        )
    ]

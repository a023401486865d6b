"""Differences between an aggregator's settlements and our books."""

import json
from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from functools import partial
from typing import Any

from asyncpg import Record

from ekbaar.backoffice.recon.checks.findings import ReconCaseType, ReconFinding, Summarizer, query_findings
from ekbaar.backoffice.recon.matching_settlements.lines import QUIET
from ekbaar.backoffice.recon.provider_bills import MAX_FEE_PERCENT
from ekbaar.core.money import format_paise
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.shards.queries import fetch_all
from ekbaar.ledger import accounts
from ekbaar.ledger.balances import read_balances
from ekbaar.providers.interface.settlements import BatchesUnlisted

# By then an aggregator has settled everything that it collected before the opening day.
_OPENING_WORKING_DAYS = 10


def _describe_line(finding: ReconFinding) -> str:
    line = finding.theirs
    what = f"{line['kind'].replace('_', ' ')} {line['event_id']}, {format_paise(abs(line['amount_paise']))}"
    return f"{line['provider']}'s batch {line['batch_id']} has {what}"


def _describe_item(ours: Mapping[str, Any]) -> str:
    what = f"{ours['kind'].replace('_', ' ')} of {format_paise(abs(ours['amount_paise']))}"
    return f"the {what} ({ours['id']}, {ours['day']})"


def _beside_dispute(finding: ReconFinding) -> str:
    ours = finding.ours
    if finding.theirs:
        what = (
            f"{_describe_line(finding)}, so a dispute and the refund that we took for its payment are both debited. "
            "It is in suspense."
        )
    else:
        what = (
            f"{ours['provider']} has debited both a dispute and {ours['id']}, the refund of "
            f"{format_paise(ours['amount_paise'])} that we took for its payment."
        )
    return (
        f"{what} If the refund was one of its own, assign it from the dispute's page. If not, claim it back."
    )


def _not_settled(finding: ReconFinding, *, is_fetched: bool) -> str:
    ours = finding.ours
    advice = "Its settlements are not fetched: import its report, or ask them."
    if is_fetched:
        advice = "Ask them for it."
    if ours["kind"] == "payment":
        advice += " Sellers' money from such a payment is withheld until it settles or two people free it."
    return f"No batch from {ours['provider']} has {_describe_item(ours)}, and it is past due. {advice}"


_SUMMARIZERS: dict[ReconCaseType, Summarizer] = {
    ReconCaseType.LINE_UNKNOWN: lambda each: (
        f"{_describe_line(each)}, which belongs to no order of ours. It is in suspense."
    ),
    ReconCaseType.LINE_UNCONFIRMED: lambda each: (
        f"{_describe_line(each)}, which neither our books nor its own API show. It is in suspense."
    ),
    ReconCaseType.LINE_DUPLICATE: lambda each: (
        f"{_describe_line(each)}, which was settled before. It is in suspense: expect the aggregator to correct it."
    ),
    ReconCaseType.LINE_BESIDE_DISPUTE: _beside_dispute,
    ReconCaseType.LINE_AMOUNT: lambda each: (
        f"{_describe_line(each)}, where we have {format_paise(abs(each.ours['amount_paise']))}. "
        "The difference is in suspense."
    ),
    ReconCaseType.LINE_NET: lambda each: (
        f"{_describe_line(each)}, which after its fee and GST is {format_paise(each.ours['net_paise'])}. "
        f"The batch counts it as {format_paise(each.theirs['net_paise'])}. The difference is in suspense. "
        "Was part of it split to a vendor?"
    ),
    ReconCaseType.LINE_UNREADABLE: lambda each: (
        f"{each.theirs['provider']} gave a row, {each.theirs['event_id']}, with batch {each.theirs['batch_id']} that "
        f"cannot be read: {each.theirs['note'].rstrip('.')}. The rest is booked. Import the report for that day."
    ),
    ReconCaseType.LINE_ADJUSTMENT: lambda each: (
        f"{_describe_line(each)}. It is in suspense until somebody says what it is for."
    ),
}

_BREAKS = f"""
    SELECT CASE verdict
               WHEN 'amount_differs' THEN 'settlement_amount_differs' WHEN 'adjustment' THEN 'settlement_adjustment'
               ELSE 'settlement_line_' || verdict
           END AS kind,
           'stl_' || line_id AS subject, batches.id AS group_key, checkout_id,
           amount_paise - ours_paise AS amount_paise, ours_paise - amount_paise AS suspense_paise,
           json_build_object('amount_paise', ours_paise) AS ours,
           (
               SELECT json_build_object(
                   'provider', batches.provider, 'batch_id', batches.id, 'kind', kind, 'event_id', event_id,
                   'order_id', handle, 'amount_paise', amount_paise, 'fee_paise', fee_paise, 'gst_paise', gst_paise,
                   'day', occurred_on, 'note', note, 'file', source_file_id, 'row', nullif(row, 0)
               ) FROM settlement_lines WHERE id = line_id
           ) AS theirs
    FROM breaks JOIN batches ON number = batch WHERE verdict NOT IN {QUIET}
"""

_NET_MISMATCHES = """
    SELECT 'settlement_net_differs' AS kind, 'stl_' || line.id AS subject, batches.id AS group_key, NULL AS checkout_id,
           line.unexplained_paise AS amount_paise, -line.unexplained_paise AS suspense_paise,
           json_build_object('net_paise', amount_paise - line.fee_paise - line.gst_paise) AS ours,
           json_build_object(
               'provider', provider, 'batch_id', batches.id, 'kind', kind, 'event_id', event_id, 'order_id', handle,
               'amount_paise', amount_paise, 'fee_paise', line.fee_paise, 'gst_paise', line.gst_paise,
               'net_paise', amount_paise - line.fee_paise - line.gst_paise + line.unexplained_paise,
               'day', occurred_on, 'file', source_file_id, 'row', nullif(row, 0)
           ) AS theirs
    FROM settlement_lines AS line JOIN batches ON number = batch
    WHERE line.unexplained_paise <> 0 AND NOT (is_reversed OR is_history)
"""


# A refund that turns out to have paid a dispute is reversed, and the two journals leave nothing to settle, unless the
# aggregator has debited both the refund and the dispute.
_REVERSED_REFUNDS = "SELECT ARRAY(SELECT cause_id FROM receivables WHERE kind = 'refund_reversal')"
_PAID_DISPUTES = (
    "SELECT id FROM shard.refunds WHERE id = ANY($1) AND source = 'dispute' AND status <> 'CANCELLED'"
)
_OVERDUE = """
    SELECT CASE WHEN kind = 'refund_reversal' AND cause_id = ANY($4) THEN 'settlement_line_beside_dispute'
           ELSE 'not_settled' END AS kind,
           cause_id || ':' || journal_id AS subject, provider || ':' || day AS group_key,
           checkout_id, amount_paise, 0 AS suspense_paise, '{}' AS theirs,
           json_build_object(
               'provider', provider, 'kind', kind, 'id', cause_id, 'provider_id', reference,
               'amount_paise', amount_paise, 'day', day
           ) AS ours
    FROM (
        SELECT *, sum(amount_paise) OVER (PARTITION BY cause_id) AS standing_paise,
               sum(amount_paise) OVER (PARTITION BY checkout_id, kind = 'payment', abs(amount_paise)) AS sales_paise
        FROM receivables WHERE provider = $1 AND reopened_from IS NULL AND (day <= $2 OR kind <> 'payment')
    ) AS ours WHERE day <= $2 AND day <> ALL($3::date[]) AND standing_paise <> 0 AND sales_paise <> 0
"""

# The grace period for a day that cannot be fetched. Much longer, and a return window could end first.
_FETCH_GRACE = timedelta(days=2)

_BATCHES = """
    SELECT provider, id, stated_paise, net_paise, lines, fee_mismatch_lines, overpaid_paise,
           fee_mismatch_example, restatement
    FROM batches WHERE NOT (is_reversed OR is_history)
      AND (stated_paise <> net_paise OR fee_mismatch_lines > 0 OR restatement IS NOT NULL)
"""


async def check(connection: Connection, settings: Settings, today: date) -> list[ReconFinding]:
    findings = await query_findings(connection, _SUMMARIZERS, _BREAKS) + await query_findings(
        connection, _SUMMARIZERS, _NET_MISMATCHES
    )
    rows = await fetch_all(connection, _PAID_DISPUTES, await connection.fetchval(_REVERSED_REFUNDS))
    paid_disputes = [refund_id for (refund_id,) in rows]
    for provider in settings.providers:
        cutoff = await last_overdue_day(connection, settings, provider, today)
        excused = await _due_on_missed_days(connection, settings, provider, today)
        is_fetched = settings.providers[provider].pull_settlements and await connection.fetchval(
            "SELECT through >= $2::date - 1 FROM settlement_pulls WHERE provider = $1", provider, today
        )
        not_settled = partial(_not_settled, is_fetched=bool(is_fetched))
        summarizers = _SUMMARIZERS | {ReconCaseType.NOT_SETTLED: not_settled}
        findings += await query_findings(
            connection, summarizers, _OVERDUE, provider, cutoff, excused, paid_disputes
        )
    for batch in await connection.fetch(_BATCHES):
        findings += _check_batch(batch)
    return findings + await _check_aggregators(connection, settings, today)


async def last_overdue_day(connection: Connection, settings: Settings, provider: str, today: date) -> date:
    """Whatever was booked on or before this day should have been settled. Anything later is not yet due."""
    terms, yesterday = settings.providers[provider], today - timedelta(days=1)
    (latest,) = await connection.fetch(
        """
        SELECT (SELECT through FROM settlement_pulls WHERE provider = $1),
               (SELECT max(settled_on) FROM batches WHERE provider = $1)
        """,
        provider,
    )
    pulled_through, last_batch_day = (day or date.min for day in latest)
    # Days that we failed to fetch count only after the grace period, since the fault may be ours.
    covered_through = max(pulled_through, last_batch_day, yesterday - _FETCH_GRACE)
    known_through = min(covered_through, yesterday) if terms.pull_settlements else yesterday
    cutoff = settings.bank_holidays.last_day_due_by(known_through, terms.settlement_days)
    # An aggregator makes no batch while refunds and its fees outweigh the payments.
    is_owed = await connection.fetchval(
        f"""
        SELECT sum(amount_paise - greatest(amount_paise, 0) * {MAX_FEE_PERCENT} / 100) > 0
        FROM receivables WHERE provider = $1 AND day <= $2 AND reopened_from IS NULL
        """,
        provider,
        cutoff,
    )
    if is_owed:
        return cutoff
    return (
        min(cutoff, settings.bank_holidays.last_day_due_by(last_batch_day, terms.settlement_days))
        if latest[1]
        else date.min
    )


def _missed_days(through: date, fetched: list[date]) -> list[date]:
    """The days that could not be fetched, though a later one could."""
    span = (max(fetched, default=through) - through).days
    return sorted({through + timedelta(days=number) for number in range(1, span)} - set(fetched))


async def _due_on_missed_days(
    connection: Connection, settings: Settings, provider: str, today: date
) -> list[date]:
    """The days whose payments and refunds are due in batches that we failed to fetch, within the grace period."""
    terms = settings.providers[provider]
    pulled = await connection.fetchrow(
        "SELECT through, fetched FROM settlement_pulls WHERE provider = $1", provider
    )
    days = []
    for missed in _missed_days(*pulled) if pulled and terms.pull_settlements else ():
        if missed < today - _FETCH_GRACE:
            continue
        before, last = (
            settings.bank_holidays.last_day_due_by(day, terms.settlement_days)
            for day in (missed - timedelta(days=1), missed)
        )
        days += [last - timedelta(days=number) for number in range((last - before).days)]
    return days


def _check_batch(batch: Record) -> Iterator[ReconFinding]:
    name = f"{batch['provider']}'s batch {batch['id']}"
    stated_paise, net_paise = batch["stated_paise"], batch["net_paise"]
    if stated_paise not in (None, net_paise):
        yield ReconFinding(
            kind=ReconCaseType.BATCH_SUM,
            subject=batch["id"],
            summary=f"{name} is for {format_paise(stated_paise)}, and its lines come to "
            f"{format_paise(net_paise)}. The difference is in suspense.",
            amount_paise=abs(stated_paise - net_paise),
            suspense_paise=net_paise - stated_paise,
            ours={"lines": batch["lines"], "sum_paise": net_paise},
            theirs={"amount_paise": stated_paise},
        )
    if lines := batch["fee_mismatch_lines"]:
        overpaid_paise, example = batch["overpaid_paise"], json.loads(batch["fee_mismatch_example"])
        fault = "not as the rate card says" if example.pop("is_priced", True) else "far above the usual"
        yield ReconFinding(
            kind=ReconCaseType.FEE,
            subject=batch["id"],
            summary=f"In {name}, the fee on {lines:,} of the payments is {fault}: "
            f"{format_paise(abs(overpaid_paise))} too {'much' if overpaid_paise >= 0 else 'little'} in all. "
            "It is booked as charged.",
            amount_paise=abs(overpaid_paise),
            ours={"fee_paise": example.pop("agreed_fee_paise")},
            theirs=example,
        )
    if batch["restatement"]:
        example = json.loads(batch["restatement"])
        yield ReconFinding(
            kind=ReconCaseType.RESTATED,
            subject=batch["id"],
            summary=f"A later copy of {name} gives another amount, fee, GST or net for {example['event_id']}. "
            "The first figures are the ones booked.",
            ours={
                "amount_fee_gst_paise": example.pop("was_paise"),
                "net_paise": example.pop("was_net_paise", None),
            },
            theirs={"amount_fee_gst_paise": example.pop("now_paise"), **example},
        )


def _what_is_missing(through: date, fetched: list[date], error: str) -> str:
    if error.startswith(BatchesUnlisted.REASON):
        return (
            "gives no list of batches that we can read. Their lines are booked, but a failure could be missed"
        )
    if missed := _missed_days(through, fetched):
        others = f", nor of {len(missed) - 1} more up to {missed[-1]}" if missed[1:] else ""
        return f"has not given its settlements of {missed[0]}{others}. Later days are booked"
    return f"has not given its settlements since {through}"


async def _check_aggregators(connection: Connection, settings: Settings, today: date) -> list[ReconFinding]:
    pulled = [name for name, each in settings.providers.items() if each.pull_settlements]
    findings = [
        ReconFinding(
            kind=ReconCaseType.NOT_FETCHED,
            subject=provider,
            summary=f"{provider} {_what_is_missing(through, fetched, error)}. We try again each hour, "
            "or you can import its report.",
            theirs={"error": error},
        )
        for provider, through, error, fetched in await connection.fetch(
            "SELECT * FROM settlement_pulls WHERE error IS NOT NULL AND provider = ANY($1)", pulled
        )
    ]
    opening_day = await connection.fetchval("SELECT day FROM opening_day")
    if opening_day and today > settings.bank_holidays.working_days_after(opening_day, _OPENING_WORKING_DAYS):
        findings += [
            ReconFinding(
                kind=ReconCaseType.OPENING_LEFT,
                subject=left.account,
                summary=f"{left.account} should be clear by now, and holds {format_paise(left.balance_paise)}.",
                amount_paise=abs(left.balance_paise),
                ours={"moved_in_on": opening_day},
            )
            for left in await read_balances(
                connection, list(map(accounts.opening_receivable, settings.providers))
            )
            if left.balance_paise
        ]
    return findings

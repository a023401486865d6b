"""Statement lines that we cannot explain, and journals and batches that the statements lack."""

import json
from datetime import date, timedelta
from functools import partial

from asyncpg import Record

from ekbaar.backoffice.recon.checks.findings import ReconCaseType, ReconFinding, Summarizer, query_findings
from ekbaar.backoffice.recon.checks.statements import find_gaps
from ekbaar.backoffice.recon.importing.narrations import describe_amount
from ekbaar.backoffice.recon.provider_bills import find_named_provider
from ekbaar.core.money import format_paise
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger import accounts

KINDS = (
    ReconCaseType.BANK_LINE_UNKNOWN,
    ReconCaseType.NOT_AT_BANK,
    ReconCaseType.BATCH_MISSING,
    ReconCaseType.BATCH_SHORT,
    ReconCaseType.BATCH_EXCESS,
    ReconCaseType.BATCH_REVERSED,
)

# Money sent late in a day reaches the bank on its next working day.
_WORKING_DAYS_TO_ARRIVE = 1
_NEAR_DAYS = 5

# Batches that share a UTR are one credit, so they are checked together.
_REMITTANCES = """
    SELECT provider, min(id) AS id, utr, min(settled_on) AS settled_on, sum(received_paise)::bigint AS received_paise,
           coalesce(sum(coalesce(stated_paise, net_paise)) FILTER (WHERE NOT is_reversed), 0)::bigint AS sent_paise
    FROM batches WHERE NOT is_history GROUP BY provider, utr, CASE WHEN utr IS NULL THEN id END
    HAVING NOT bool_and(is_reversed)
"""

_UNKNOWN_LINES = f"""
    WITH lines AS MATERIALIZED (SELECT * FROM bank_lines WHERE outcome = 'suspense'), lookalikes AS (
        SELECT lines.id, json_agg(
            json_build_object('to', other.id, 'utr', other.utr, 'day', other.day) ORDER BY other.id
        ) AS suggestions
        FROM lines JOIN (
            SELECT id, utr, settled_on AS day, sent_paise - received_paise AS amount_paise, NULL AS account
            FROM ({_REMITTANCES}) AS remittance
            UNION ALL SELECT id, NULL, ist_day(released_at), -amount_paise, paid_from FROM bank_files
                WHERE released_at >= (SELECT min(day) - {_NEAR_DAYS + 1} FROM lines)
            UNION ALL (
                SELECT DISTINCT ON (account, day, amount_paise) cause_id, reference, day, amount_paise, account
                FROM bank_items WHERE cleared_on IS NULL AND kind <> 'opening'
            )
        ) AS other ON other.amount_paise = lines.amount_paise AND abs(other.day - lines.day) <= {_NEAR_DAYS}
                  AND coalesce(other.account, lines.account) = lines.account
        GROUP BY lines.id
    )
    SELECT 'bank_line_unknown' AS kind, 'bln_' || id AS subject, account || ':' || day AS group_key,
           NULL AS checkout_id, amount_paise, -amount_paise AS suspense_paise,
           json_build_object('payout_id', about, 'suggestions', coalesce(suggestions, '[]')) AS ours,
           json_build_object(
               'account', account, 'day', day, 'amount_paise', amount_paise, 'utr', utr, 'narration', narration,
               'file', source_file_id, 'row', row
           ) AS theirs
    FROM lines LEFT JOIN lookalikes USING (id)
"""

_NOT_AT_BANK = """
    SELECT 'journal_not_at_bank' AS kind, cause_id || ':' || journal_id AS subject, account || ':' || day AS group_key,
           NULL AS checkout_id, amount_paise, 0 AS suspense_paise,
           json_build_object('statements_to', $4::date) AS theirs,
           json_build_object(
               'account', account, 'kind', kind, 'id', cause_id, 'utr', reference,
               'amount_paise', amount_paise, 'day', day
           ) AS ours
    FROM bank_items
    WHERE account = $1 AND cleared_on IS NULL AND kind <> 'opening' AND day BETWEEN $2 AND $3 AND day <> ALL($5)
"""

_BATCHES = f"""
    SELECT *, (
        SELECT json_agg(json_build_object('line', 'bln_' || id, 'utr', utr, 'day', day) ORDER BY id) FROM bank_lines
        WHERE outcome = 'suspense' AND amount_paise = sent_paise - received_paise
          AND abs(day - settled_on) <= {_NEAR_DAYS}
    ) AS lookalikes
    FROM ({_REMITTANCES}) AS remittance
    WHERE received_paise <> sent_paise AND provider = $1 AND (settled_on >= $2 OR received_paise <> 0)
"""

# A batch that had already failed when we first saw it was never booked. Its case lasts until another batch comes.
_REVERSED = """
    SELECT provider, id, utr, coalesce(stated_paise, net_paise) AS sent_paise, received_paise, coalesce(lines_owed, 0)
    FROM batches LEFT JOIN (
        SELECT reopened_from, count(*) AS lines_owed FROM receivables WHERE reopened_from IS NOT NULL GROUP BY 1
    ) AS reopened ON reopened_from = number
    WHERE is_reversed AND NOT is_history AND (lines_owed > 0 OR received_paise <> 0 OR (journals = 0 AND settled_on >= (
        SELECT coalesce(max(settled_on) + 1, '-infinity') FROM batches AS other
        WHERE other.provider = batches.provider AND NOT other.is_reversed
    )))
"""


_REPEATED = """
    SELECT file.id, file.name, repeated.* FROM (
        SELECT bank_file_id, count(*) AS payouts, max(repeats) + 1 AS uploads, min(id) AS first,
               sum(amount_paise * (repeats - repeats_returned))::bigint AS paise,
               sum(amount_paise * (repeats - repeats_returned) * (seller_id IS NULL)::int)::bigint AS buyers_paise
        FROM payouts WHERE repeats > repeats_returned GROUP BY bank_file_id
    ) AS repeated JOIN bank_files AS file ON file.id = bank_file_id
"""


def _unknown_line(settings: Settings, finding: ReconFinding) -> str:
    line, suggestions = finding.theirs, finding.ours["suggestions"]
    what = f"A {describe_amount(line['amount_paise'])} in {line['account']} on {line['day']}"
    if (payout_id := finding.ours["payout_id"]) and payout_id.startswith("bfl_"):
        return (
            f"{what} names bank file {payout_id}, whose payouts' results do not account for it. It is in suspense. "
            "Import the bank's response."
        )
    if payout_id:
        return f"{what} names payout {payout_id}, whose journals do not account for it. It is in suspense."
    provider = find_named_provider(settings, line["narration"])
    if provider and line["amount_paise"] < 0 and not suggestions:
        return (
            f"{what} names {provider}, but no batch, and is not plainly for fees that we owe it. It is in suspense. "
            f"If it pays an invoice or buys credits, match it with {accounts.provider_payable(provider)}."
        )
    if not suggestions:
        return f"{what} has no reference that we know. It is in suspense."
    names = " and ".join(each["to"] for each in suggestions)
    return (
        f"{what} has the amount and about the date of {names}, but its UTR, {line['utr'] or 'which is missing'}, is "
        "not the same. An amount and a date prove nothing, so it is in suspense. Ask the sender, then match it by hand."
    )


def _not_at_bank(finding: ReconFinding) -> str:
    item = finding.ours
    return (
        f"The ledger has a {describe_amount(item['amount_paise'])} in {item['account']} on {item['day']}, for "
        f"{item['kind'].replace('_', ' ')} {item['id']}. The statements do not."
    )


async def check(connection: Connection, settings: Settings) -> list[ReconFinding]:
    """Nothing is reported missing from the bank on a day for which we have no statement."""
    summarizers: dict[ReconCaseType, Summarizer] = {
        ReconCaseType.BANK_LINE_UNKNOWN: partial(_unknown_line, settings),
        ReconCaseType.NOT_AT_BANK: _not_at_bank,
    }
    findings = [_reversed_batch(each) for each in await connection.fetch(_REVERSED)]
    periods = await connection.fetch(
        "SELECT account, min(first_day), max(last_day) FROM statements GROUP BY account"
    )
    if periods:
        findings += await query_findings(connection, summarizers, _UNKNOWN_LINES)
    for account, first_day, last_day in periods:
        due_through = settings.bank_holidays.last_day_due_by(last_day, _WORKING_DAYS_TO_ARRIVE)
        gap_days = await _days_that_a_gap_may_hide(connection, settings, account)
        findings += await query_findings(
            connection, summarizers, _NOT_AT_BANK, account, first_day, due_through, last_day, gap_days
        )
        for name in (name for name, each in settings.providers.items() if each.bank_account == account):
            findings += await _batches(connection, name, first_day, due_through, gap_days)
    return findings


async def _days_that_a_gap_may_hide(connection: Connection, settings: Settings, account: str) -> list[date]:
    """Money sent on one of these days could be among the lines that a gap in the statements hides."""
    days = []
    for gap in await find_gaps(connection, account):
        since, until = gap.ours["covered_through"], gap.theirs["resumes_on"]
        day = settings.bank_holidays.last_day_due_by(since, _WORKING_DAYS_TO_ARRIVE)
        while (day := day + timedelta(days=1)) <= since or day < until:
            days.append(day)
    return days


async def _batches(
    connection: Connection, provider: str, first_day: date, due_through: date, gap_days: list[date]
) -> list[ReconFinding]:
    findings = []
    for batch in await connection.fetch(_BATCHES, provider, first_day):
        _, batch_id, utr, day, received_paise, sent_paise, similar = batch
        lookalikes = json.loads(similar or "[]")
        if received_paise > sent_paise:
            kind, how = ReconCaseType.BATCH_EXCESS, f"The bank has {format_paise(received_paise)} for it."
        elif (day > due_through or day in gap_days) and not lookalikes:
            continue
        elif received_paise:
            kind, how = ReconCaseType.BATCH_SHORT, f"The bank has only {format_paise(received_paise)} of it."
        else:
            kind, how = ReconCaseType.BATCH_MISSING, "No line of the statements has that UTR."
        if lookalikes:
            how += f" {lookalikes[0]['line']} has the amount and about the date, but another UTR, so it is not matched."
        findings.append(
            ReconFinding(
                kind=kind,
                subject=batch_id,
                summary=f"{provider} sent {format_paise(sent_paise)} on {day}, as batch {batch_id} "
                f"with UTR {utr or 'not given'}. {how}",
                amount_paise=abs(sent_paise - received_paise),
                ours={"provider": provider, "utr": utr, "sent_paise": sent_paise, "day": day},
                theirs={"received_paise": received_paise, "suggestions": lookalikes},
            )
        )
    return findings


def _reversed_batch(batch: Record) -> ReconFinding:
    provider, batch_id, utr, sent_paise, received_paise, lines_owed = batch
    return ReconFinding(
        kind=ReconCaseType.BATCH_REVERSED,
        subject=batch_id,
        summary=f"{provider}'s batch {batch_id}, {format_paise(sent_paise)}, failed or was taken back. "
        "What it settled is owed to us again. Ask when it will be sent.",
        amount_paise=sent_paise,
        ours={"journals_to_settle_again": lines_owed},
        theirs={"utr": utr, "still_at_bank_paise": received_paise},
    )


async def check_repeated_files(connection: Connection) -> list[ReconFinding]:
    return [_repeated_file(each) for each in await connection.fetch(_REPEATED)]


def _repeated_file(file: Record) -> ReconFinding:
    times = "twice" if file["uploads"] == 2 else f"{file['uploads']} times"
    summary = (
        f"The bank has paid bank file {file['id']}, {file['name']}, {times}: it seems to have been uploaded again. "
        f"{format_paise(file['paise'])} too much went out, in {file['payouts']:,} of its payouts."
    )
    if file["paise"] > file["buyers_paise"]:
        summary += " Each seller now owes its part, and later sales recover it."
    if file["buyers_paise"]:
        summary += f" {format_paise(file['buyers_paise'])} went to buyers, and is in suspense."
    return ReconFinding(
        kind=ReconCaseType.FILE_REPEATED,
        # A third upload needs a new case, even if the second's has been closed.
        subject=file["id"] + (f":{file['uploads']}" if file["uploads"] > 2 else ""),
        summary=f"{summary} Ask the bank to recall it.",
        amount_paise=file["paise"],
        suspense_paise=file["buyers_paise"],
        ours={"bank_file_id": file["id"], "first_payout_id": file["first"]},
        theirs={"times_paid": file["uploads"], "payouts": file["payouts"]},
    )

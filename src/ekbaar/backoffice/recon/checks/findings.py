"""Keep reconciliation's cases in step with the differences that its checks find.

A new difference opens a case, and one that has gone closes it. If an operator closes the case, the difference gets no
other while it lasts, so a rerun changes nothing.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct

from ekbaar.core.money import format_paise
from ekbaar.core.runtime import Runtime
from ekbaar.infra.cases import queue
from ekbaar.infra.cases.queue import Case, CaseClosure
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import Table, as_json

# More similar differences than this have one cause, such as a missing file, so they share one case.
GROUP_ABOVE = 50


class ReconCaseType(StrEnum):
    """The kinds of case that reconciliation opens."""

    LINE_UNKNOWN = "settlement_line_unknown"
    LINE_UNCONFIRMED = "settlement_line_unconfirmed"
    LINE_DUPLICATE = "settlement_line_duplicate"
    LINE_BESIDE_DISPUTE = "settlement_line_beside_dispute"
    LINE_AMOUNT = "settlement_amount_differs"
    LINE_NET = "settlement_net_differs"
    LINE_UNREADABLE = "settlement_line_unreadable"
    LINE_ADJUSTMENT = "settlement_adjustment"
    NOT_SETTLED = "not_settled"
    FEE = "fee_differs"
    RESTATED = "settlement_restated"
    NOT_FETCHED = "settlements_not_fetched"
    OPENING_LEFT = "opening_receivable_left"

    BATCH_SUM = "batch_sum_differs"
    BATCH_REVERSED = "batch_reversed"
    BATCH_MISSING = "batch_not_at_bank"
    BATCH_SHORT = "batch_short"
    BATCH_EXCESS = "batch_excess"

    BANK_LINE_UNKNOWN = "bank_line_unknown"
    NOT_AT_BANK = "journal_not_at_bank"
    FILE_REPEATED = "bank_file_paid_twice"
    STATEMENT_GAP = "statement_gap"
    STATEMENT_OVERDUE = "statement_overdue"
    OPENING_BALANCE = "opening_balance_differs"

    JOURNAL_MISSING = "journal_missing"
    UNACKNOWLEDGED = "order_unacknowledged"
    SUSPENSE = "suspense_unexplained"


class ReconFinding(Struct, frozen=True, kw_only=True):
    kind: ReconCaseType
    subject: str
    summary: str
    amount_paise: int | None = None
    suspense_paise: int = 0  # what it has put in suspense. A debit is positive
    checkout_id: str | None = None
    ours: Mapping[str, Any] = {}
    theirs: Mapping[str, Any] = {}


class _StoredFinding(Struct, frozen=True):
    subject: str
    kind: str
    case_id: str
    suspense_paise: int


_FINDINGS = Table("findings", _StoredFinding, key=("subject", "kind"))

Summarizer = Callable[[ReconFinding], str]


async def query_findings(
    connection: Connection, summarizers: Mapping[ReconCaseType, Summarizer], query: str, *arguments: object
) -> list[ReconFinding]:
    """Run a query for differences, group similar ones, and write a summary of each.

    The query gives `kind`, `subject`, `group_key`, `amount_paise`, `suspense_paise`, `checkout_id`, `ours` and
    `theirs`. A difference stays with the case that it has, whether its group grows or shrinks.
    """
    rows = await connection.fetch(
        f"""
        SELECT kind, name, count(*), sum(abs(amount_paise))::bigint, sum(suspense_paise)::bigint,
               min(ARRAY[subject, checkout_id, ours::text, theirs::text])
        FROM (
            SELECT *, CASE
                WHEN (kind, subject) IN (SELECT kind, subject FROM findings) THEN subject
                WHEN (kind, group_key) IN (SELECT kind, subject FROM findings) THEN group_key
                WHEN count(*) OVER (PARTITION BY kind, group_key) > {GROUP_ABOVE} THEN group_key
                ELSE subject
            END AS name
            FROM ({query}) AS found
        ) AS named GROUP BY kind, name ORDER BY kind, name
        """,
        *arguments,
    )
    findings = []
    for kind, name, count, amount_paise, suspense_paise, (first, checkout_id, ours, theirs) in rows:
        finding = ReconFinding(
            kind=ReconCaseType(kind),
            subject=name,
            summary="",
            amount_paise=amount_paise,
            suspense_paise=suspense_paise,
            checkout_id=checkout_id if count == 1 else None,
            ours=msgspec.json.decode(ours),
            theirs=msgspec.json.decode(theirs),
        )
        summary = summarizers[finding.kind](finding)
        if count > 1:
            summary = (
                f"There are {count:,} like this, {format_paise(amount_paise)} in all. The first: {summary}"
            )
        if name != first:  # `match` takes one line, by this name.
            finding = msgspec.structs.replace(finding, ours={**finding.ours, "first": first})
        findings.append(msgspec.structs.replace(finding, summary=summary))
    return findings


async def sync_cases(
    connection: Connection,
    runtime: Runtime,
    kinds: Collection[ReconCaseType],
    findings: Sequence[ReconFinding],
) -> None:
    """Open, revise and close cases. `findings` must be every current difference of these kinds."""
    now, rows = runtime.now(), await _FINDINGS.select(connection, "WHERE kind = ANY($1)", list(kinds))
    earlier = {(each.subject, each.kind): each for each in rows}
    to_store: list[_StoredFinding] = []
    opened: list[Case] = []
    revised: list[Case] = []
    for finding in _merge_same_subject(findings):
        known = earlier.pop((finding.subject, finding.kind), None)
        facts = {
            name: value for name, value in msgspec.structs.asdict(finding).items() if name != "suspense_paise"
        }
        case = Case(id=known.case_id if known else runtime.new_id("case"), opened_at=now, **facts)
        (revised if known else opened).append(case)
        if known is None or known.suspense_paise != finding.suspense_paise:
            to_store.append(_StoredFinding(finding.subject, finding.kind, case.id, finding.suspense_paise))

    closings = [
        CaseClosure(kind=kind, subject=subject, closed_at=now, resolution="Later data explains it.")
        for subject, kind in earlier
    ]
    await queue.record(connection, [*closings, *opened])
    await queue.revise(connection, revised)
    await _FINDINGS.save(connection, to_store)
    await connection.execute(
        """
        DELETE FROM findings
        WHERE (subject, kind) IN (SELECT subject, kind FROM json_populate_recordset(NULL::findings, $1))
        """,
        as_json(list(earlier.values())),
    )


def _merge_same_subject(findings: Sequence[ReconFinding]) -> Iterable[ReconFinding]:
    """A batch's id is its cases' subject, so two providers' batches with one id share a case."""
    merged: dict[tuple[str, str], ReconFinding] = {}
    for finding in findings:
        if first := merged.get(key := (finding.subject, finding.kind)):
            finding = msgspec.structs.replace(
                first,
                summary=f"{first.summary} {finding.summary}",
                amount_paise=first.amount_paise and first.amount_paise + (finding.amount_paise or 0),
                suspense_paise=first.suspense_paise + finding.suspense_paise,
            )
        merged[key] = finding
    return merged.values()

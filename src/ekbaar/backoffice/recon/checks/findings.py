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
    """A settlement line belongs to no order of yours. It is in suspense.

    Find out from the aggregator what it is, and book it with an `adjustment`.
    """
    LINE_UNCONFIRMED = "settlement_line_unconfirmed"
    """A settlement line names an order of yours, and the aggregator's own API does not show it. It is in
    suspense.

    Ask the aggregator which is right.
    """
    LINE_DUPLICATE = "settlement_line_duplicate"
    """A settlement line was settled before. It is in suspense.

    Expect the aggregator to correct it.
    """
    LINE_BESIDE_DISPUTE = "settlement_line_beside_dispute"
    """A dispute, and the refund that was taken for its payment, are both debited. The money is in suspense,
    unless it was first booked as a refund.

    Assign the refund if it was one of its own, or else claim the money back.
    """
    LINE_AMOUNT = "settlement_amount_differs"
    """A settlement line's amount is not the one in your books. The difference is in suspense.

    Ask the aggregator why, and book the difference with an `adjustment`.
    """
    LINE_NET = "settlement_net_differs"
    """A line's net is neither its amount, nor its amount less its fee and GST. The difference is in suspense.

    Check whether part of it was split to a vendor, as by Easy Split.
    """
    LINE_UNREADABLE = "settlement_line_unreadable"
    """A row cannot be read, or has no net or no batch. A `batch_sum_differs` case holds its money in suspense.

    Import a report that has the row whole, which closes the case.
    """
    LINE_ADJUSTMENT = "settlement_adjustment"
    """The aggregator has added or taken something of its own. It is in suspense.

    Find out what it is for, and book it with an `adjustment`.
    """
    NOT_SETTLED = "not_settled"
    """No batch has a payment, refund or chargeback after `settlement_days` working days. Sellers' money from
    such a payment is withheld until it settles, or two people free it.

    Import the aggregator's report if its settlements are not fetched. Otherwise ask it for the money, or write
    that off with an `adjustment`.
    """
    FEE = "fee_differs"
    """Fees in a batch are over a paisa from the rate card, or far above the usual where it has no price. They
    are booked as charged.

    Claim the difference. If the price has really risen, correct the rate card and close the case.
    """
    RESTATED = "settlement_restated"
    """Two sources give different figures for one settlement line. The first are the ones booked.

    Ask the aggregator which is right.
    """
    NOT_FETCHED = "settlements_not_fetched"
    """The aggregator's API is failing, or no row of a day can be read. If only Cashfree's list of batches is
    failing, the lines are still booked.

    The run tries again each hour. You can also import the aggregator's report.
    """
    OPENING_LEFT = "opening_receivable_left"
    """What an aggregator owed when the books began should have been settled by now, and the balance is not
    zero.

    Compare the opening figure with its reports, and correct it with an `adjustment`.
    """

    BATCH_SUM = "batch_sum_differs"
    """A batch is not the sum of its lines. The difference is in suspense.

    Import the aggregator's report for that day, or ask it for the missing lines.
    """
    BATCH_REVERSED = "batch_reversed"
    """A batch failed or was taken back. Its journal is undone, and its lines are owed to you again.

    Ask the aggregator when it will be sent.
    """
    BATCH_MISSING = "batch_not_at_bank"
    """A working day after a batch was sent, the bank statements have none of it.

    If it came under another UTR, ask for a `match`. Otherwise ask the aggregator.
    """
    BATCH_SHORT = "batch_short"
    """A working day after a batch was sent, the bank statements have only part of it.

    If the rest is in suspense, ask for a `match`. Otherwise ask the aggregator.
    """
    BATCH_EXCESS = "batch_excess"
    """The bank statements have more for a batch than the aggregator sent.

    Ask the aggregator or the bank what the rest is.
    """

    BANK_LINE_UNKNOWN = "bank_line_unknown"
    """Nothing explains a line of a bank statement. It is in suspense.

    Ask for a `match` or an `adjustment`, or for a `bank_rule` if the line recurs.
    """
    NOT_AT_BANK = "journal_not_at_bank"
    """A working day after the ledger booked a movement, the bank statements lack it.

    If its line is in suspense, ask for a `match`. If it never happened, book an `adjustment`.
    """
    FILE_REPEATED = "bank_file_paid_twice"
    """A bank file was uploaded again, and was paid again. Its sellers owe the second payment, and a buyer's
    part is in suspense.

    Ask the bank to recall it. See docs/bank-files.md.
    """
    STATEMENT_GAP = "statement_gap"
    """Days are missing between an account's statements.

    Import those days.
    """
    STATEMENT_OVERDUE = "statement_overdue"
    """An account's last statement is over three working days old.

    Import a new one.
    """
    OPENING_BALANCE = "opening_balance_differs"
    """The bank's balance is not the ledger's on the day when the statements begin.

    Import the earlier statements, or book the opening balance.
    """

    JOURNAL_MISSING = "journal_missing"
    """A captured payment has no journal.

    Run `ekbaar audit`.
    """
    UNACKNOWLEDGED = "order_unacknowledged"
    """A paid order that is not refunded was sent to subscribers 15 minutes ago. None has answered 2xx, or one
    with `is_order_service` has not. Reading events by pull or from Kafka opens no such case.

    Mend the order service, which Ekbaar keeps telling, or refund the buyer.
    """
    SUSPENSE = "suspense_unexplained"
    """Suspense holds money that no open case accounts for. A case was closed with no adjustment, or was
    adjusted and then explained by later data.

    Book an `adjustment` that takes the money out of suspense.
    """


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

"""The `where-is` report: search for a reference, and show the money trace of whatever it names."""

from collections.abc import Iterable, Iterator
from contextlib import aclosing
from datetime import datetime

from ekbaar.backoffice.queries import reconciliation
from ekbaar.backoffice.queries.failed_debits import failed_debits
from ekbaar.backoffice.queries.money_trace import MoneyTrace, load_trace
from ekbaar.backoffice.queries.order_summary import summary_for_support
from ekbaar.backoffice.queries.reconciliation import BankLine
from ekbaar.backoffice.queries.search import Hit, normalize_utr, search
from ekbaar.backoffice.recon.matching_bank.lines import bank_line_subject
from ekbaar.backoffice.recon.matching_settlements.batches import Batch
from ekbaar.backoffice.reports.model import Column, Kind, Parts, Report, ReportContext, Row, amounts
from ekbaar.backoffice.reports.parameters import FIND
from ekbaar.backoffice.reports.tie_out import Tie
from ekbaar.core.clock import IST, day_of
from ekbaar.core.errors import NotFound
from ekbaar.ledger import accounts
from ekbaar.ledger.balances import read_balances
from ekbaar.ledger.posted_journals import PostedJournal, find_journals
from ekbaar.payments import store
from ekbaar.payments.order_status import order_status
from ekbaar.payments.records import Charge, Payment, Refund, RefundStatus, SellerOrder
from ekbaar.payouts.records import PAYOUTS, Payout, PayoutStatus

_RECENT_PAYOUTS = 10
_OWED_TO_US = "Owed to us, and to be taken from later sales"

_AGGREGATOR_STEPS = {"capture": "Payment", "surplus": "Surplus payment", "refund_done": "Refund"}
_PAYOUT_STATES = {
    PayoutStatus.PENDING: "On its way",
    PayoutStatus.PAID: "Paid",
    PayoutStatus.FAILED: "Failed, and owed again",
    PayoutStatus.RETURNED: "Returned by the bank, and owed again",
}
_LINE_STATES = {
    None: "On the statement, and not yet matched",
    "suspense": "In suspense: nothing explains it yet",
    "adjusted": "Settled by an adjustment",
    "history": "From before moving in",
    "rule": "Booked by a rule",
    "batch": "A settlement",
    "fees": "Paid for fees that were billed separately",
    "credits": "Paid to a provider in advance",
    "journal": "Matched with the ledger",
}


async def _read(ctx: ReportContext) -> Parts:
    # The argument appears in URLs, file names and the audit log, so it must not be a buyer's phone.
    hits = await search(ctx.connection, ctx.vault, ctx[FIND], references_only=True)

    def ids(*kinds: str) -> list[str]:
        return sorted(hit.id for hit in hits if hit.kind in kinds)

    aggregates = await store.read(ctx.connection, ids("checkout", "payment", "refund", "dispute"))
    aggregates.sort(key=lambda each: each.checkout.id)
    sections = [
        *(_batch(ctx, int(number)) for number in ids("batch")),
        *[_order(ctx, await load_trace(ctx.connection, each)) for each in aggregates],
        *(_payout(ctx, payout_id) for payout_id in ids("payout")),
        *(_seller(ctx, seller_id) for seller_id in ids("seller")),
        *([_transfer(ctx, hits)] if ids("bank_line", "bank_item") else []),
    ]
    if not sections:
        raise NotFound("UTR, order, payment, refund, payout, batch or seller", ctx[FIND])
    for section in sections:
        async with aclosing(section):
            async for part in section:
                yield part


async def _order(ctx: ReportContext, trace: MoneyTrace) -> Parts:
    aggregate, checkout = trace.aggregate, trace.aggregate.checkout
    name = f"Order {checkout.order_id}"
    status = order_status(aggregate, ctx.now)
    summary = summary_for_support(trace, status, failed_debits(aggregate, None, ctx.today))
    yield (
        name,
        day_of(checkout.created_at),
        checkout.amount_paise,
        f"{checkout.status.capitalize()}. {summary}",
        checkout.id,
    )
    for payment in aggregate.all(Payment):
        if payment.charge_id is None:
            state = f"{payment.status.capitalize()} at {payment.provider}: no money has been captured"
            yield "Attempt", day_of(payment.created_at), payment.amount_paise, state, payment.id
    for row in _aggregator_rows(trace):
        yield row
    for refund in aggregate.all(Refund):
        if refund.payout_id or refund.status in (RefundStatus.PENDING, RefundStatus.FAILED):
            is_sent = refund.status is RefundStatus.SUCCEEDED
            state = "Sent by bank transfer" if is_sent else "Still owed to the buyer"
            yield "Refund", day_of(refund.created_at), -refund.amount_paise, state, refund.id

    for transfer in trace.refund_transfers:
        yield _payout_row(transfer)

    held_paise, remainders = 0, aggregate.remainders()
    last_releases = {each.seller_order_id: each for each in trace.releases}
    for order in aggregate.all(SellerOrder):
        if checkout.paid_at is None or order.seller_id is None:
            continue
        step, left = f"Share of {order.seller_id}", remainders[order.id]
        if paise := left.sellers_paise - left.charged_back_paise - order.released_paise:
            held_paise += paise
            yield step, day_of(checkout.paid_at), paise, _why_held(order, ctx.now), order.id
        if not order.released_paise:
            continue
        if (release := last_releases.get(order.id)) is None:
            # Its commission and tax exceeded its price, so all that was released is a debt.
            day = order.release_at and day_of(order.release_at)
            yield step, day, order.released_paise, _OWED_TO_US, order.id
        else:
            state = "Released, and in the payout below" if release.payout else "Released, and payable"
            yield step, day_of(release.released_at), order.released_paise, state, order.id
            if release.payout:
                yield _payout_row(release.payout)
    for row in _taken_back_rows(trace):
        yield row
    yield Tie(f"What is held of {name}, to seller_held", held_paise, -_debits(trace.journals, "seller_held"))


def _taken_back_rows(trace: MoneyTrace) -> Iterator[Row]:
    """What refunds and chargebacks have taken from a seller since the order's money was paid out."""
    payouts = {each.payout.seller_id: each.payout for each in trace.releases if each.payout}
    for seller_id, payout in payouts.items():
        debits = [
            (journal.recorded_at, line.amount_paise)
            for journal in trace.journals
            for line in journal.lines
            if journal.recorded_at > payout.created_at
            and line.account == accounts.seller_payable(seller_id or "")
        ]
        if (paise := sum(paise for _, paise in debits)) > 0:
            state = "Paid out, and no longer the seller's share. It comes out of a later payout"
            yield f"Taken back from {seller_id}", day_of(max(debits)[0]), -paise, state, seller_id


def _aggregator_rows(trace: MoneyTrace) -> Iterator[Row]:
    """Each movement of what an aggregator owes us, and the batch that settled it."""
    utrs = {charge.id: charge.utr for charge in trace.aggregate.all(Charge)}
    batches = {each.journal_id: each for each in trace.settlements}
    for journal in trace.journals:
        step = _AGGREGATOR_STEPS.get(journal.kind, journal.kind.replace("_", " ").capitalize())
        reference, batch = utrs.get(journal.reference or "") or journal.reference, batches.get(journal.id)
        for line in journal.lines:
            family, _, provider = line.account.partition(":")
            if family == "provider_receivable":
                state = f"In batch {batch.id}" if batch else "Not yet settled"
                if not batch and journal.id in trace.written_off:
                    state = "Never settled, and written off"
                yield step, day_of(journal.posted_at), line.amount_paise, f"{state}, at {provider}", reference
                if batch:
                    yield _batch_row(batch, trace.bank_lines[batch.number])


def _why_held(order: SellerOrder, now: datetime) -> str:
    if order.hold_reason:
        return f"On hold: {order.hold_reason}"
    if order.unsettled_case_id:
        return f"Withheld until its payment settles or two people release it. See {order.unsettled_case_id}"
    if order.release_at is None:
        return "Held until it is delivered"
    if order.release_at > now:
        return f"Held until its return window ends, at {order.release_at.astimezone(IST):%Y-%m-%d %H:%M}"
    return "Held for a dispute, or for a refund that is not yet assigned"


async def _seller(ctx: ReportContext, seller_id: str) -> Parts:
    connection, name = ctx.connection, f"Seller {seller_id}"
    held, payable, in_transit = await read_balances(connection, accounts.seller_accounts(seller_id))
    ((pause, status, hold_until, pending_paise),) = await connection.fetch(
        """
        SELECT (SELECT min(reason) FROM payout_pauses WHERE id IN ($1, '*')), min(status), min(hold_until),
               (SELECT coalesce(sum(amount_paise), 0)::bigint FROM payouts WHERE seller_id = $1 AND status = 'PENDING')
        FROM bank_accounts WHERE seller_id = $1 AND is_current
        """,
        seller_id,
    )
    if payable.balance_paise < 0:
        why = _OWED_TO_US
    elif pause:
        why = f"Payable, but paused: {pause}"
    elif status != "VERIFIED":
        why = "Payable, but there is no verified bank account"
    elif hold_until and hold_until > ctx.now:
        why = (
            f"Payable, but the new bank account is on hold until {hold_until.astimezone(IST):%Y-%m-%d %H:%M}"
        )
    else:
        why = "Payable in the next run that the seller's terms allow, except any reserve"
    yield name, ctx.today, held.balance_paise, "Held until delivery and the return window", held.account
    yield name, ctx.today, payable.balance_paise, why, payable.account
    yield name, ctx.today, pending_paise, "On its way", in_transit.account
    recent = f"WHERE seller_id = $1 ORDER BY serial DESC LIMIT {_RECENT_PAYOUTS}"
    for payout in await PAYOUTS.select(connection, recent, seller_id):
        yield _payout_row(payout)
    yield Tie(f"Pending payouts, to {in_transit.account}", pending_paise, in_transit.balance_paise)


async def _payout(ctx: ReportContext, payout_id: str) -> Parts:
    (payout,) = await PAYOUTS.select(ctx.connection, "WHERE id = $1", payout_id)
    yield _payout_row(payout)
    times_paid = (payout.status is PayoutStatus.PAID) + payout.repeats - payout.repeats_returned
    journals = await find_journals(ctx.connection, cause_id=payout_id)
    booked_paise = -_debits((each for each in journals if each.kind != "payout_fee"), "bank")
    yield Tie(f"What {payout_id} paid, to bank", payout.amount_paise * times_paid, booked_paise)


def _payout_row(payout: Payout) -> Row:
    state = _PAYOUT_STATES[payout.status] + (f" ({payout.reason})" if payout.reason else "")
    step = f"Payout to {payout.seller_id or 'a buyer'}"
    return step, day_of(payout.changed_at), payout.amount_paise, state, payout.utr or payout.id


async def _batch(ctx: ReportContext, number: int) -> Parts:
    batch = await reconciliation.BATCHES.get(ctx.connection, number)
    lines = await reconciliation.list_matched_bank_lines(ctx.connection, batch.id)
    yield _batch_row(batch, lines)
    booked_paise = 0
    for line in _matched_with(batch, lines):
        journals = await find_journals(ctx.connection, cause_id=bank_line_subject(line.id))
        booked_paise += _debits(journals, "bank")
    yield Tie(f"What was received for {batch.id}, to bank", batch.received_paise, booked_paise)


def _batch_row(batch: Batch, bank_lines: list[BankLine]) -> Row:
    lines = _matched_with(batch, bank_lines)
    if batch.is_reversed:
        state = "Reversed"
    elif not lines:
        state = "Settled before moving in" if batch.is_history else "Sent, and not yet on a bank statement"
    else:
        state = f"In bank:{min(line.account for line in lines)} since {max(line.day for line in lines)}"
        state += "" if batch.received_paise == batch.sent_paise else ", with another amount"
    return f"Batch {batch.id}", batch.settled_on, batch.sent_paise, state, batch.utr


def _matched_with(batch: Batch, lines: list[BankLine]) -> list[BankLine]:
    return [line for line in lines if (line.about, line.outcome) == (batch.id, "batch")]


async def _transfer(ctx: ReportContext, hits: list[Hit]) -> Parts:
    for line_id in sorted(int(hit.id) for hit in hits if hit.kind == "bank_line"):
        line = await reconciliation.BANK_LINES.get(ctx.connection, line_id)
        step, state = f"Statement of {line.account}", _LINE_STATES[line.state]
        yield step, line.day, line.amount_paise, state, line.about or bank_line_subject(line.id)
    utr = normalize_utr(ctx[FIND])
    for kind, day, paise, account in await ctx.connection.fetch(
        """
        SELECT kind, day, amount_paise, account FROM bank_items
        WHERE reference = $1 AND cleared_on IS NULL ORDER BY journal_id
        """,
        utr,
    ):
        state = f"Booked in bank:{account}, and not yet on its statement"
        yield kind.replace("_", " ").capitalize(), day, paise, state, utr


def _debits(journals: Iterable[PostedJournal], family: str) -> int:
    lines = (line for journal in journals for line in journal.lines)
    return sum(line.amount_paise for line in lines if accounts.family_of(line.account) == family)


WHERE_IS = Report(
    name="where-is",
    title="Where is this money?",
    about="Follows a UTR, an order or a seller through the aggregator, the bank and payouts.",
    parameters=[FIND],
    columns=[
        Column("Step"),
        Column("Date", Kind.DAY),
        *amounts("Amount"),
        Column("Where"),
        Column("Reference"),
    ],
    read=_read,
)

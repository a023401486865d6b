"""The answer to "money was debited, where is it?", for a whole order: for support, and to read to the buyer."""

from collections.abc import Iterator, Sequence
from datetime import date

from ekbaar.backoffice.queries.failed_debits import COMPENSATION_PAISE_PER_DAY, FailedDebit
from ekbaar.backoffice.queries.money_trace import MoneyTrace
from ekbaar.core.money import format_paise
from ekbaar.payments.buyer_messages import buyer_message
from ekbaar.payments.order_status import OrderStatus, Outcome, Receipt
from ekbaar.payments.records import Payment, PaymentStatus, RefundStatus

_REFUNDS = {
    RefundStatus.SUCCEEDED: "{} has gone back to the buyer.",
    RefundStatus.PENDING: "A refund of {} is not yet paid.",
    RefundStatus.FAILED: "A refund of {} has failed, and we still owe it.",
}


def summary_for_support(trace: MoneyTrace, status: OrderStatus, debits: Sequence[FailedDebit]) -> str:
    """Whatever money has moved comes first."""
    sentences = [
        each
        for receipt in status.receipts
        for each in _receipt(trace, receipt, receipt is status.receipts[0])
    ]
    for attempt in (status.payment, *status.debited) if status.outcome is Outcome.DEBITED else status.debited:
        sentences.append(
            f"The buyer seems to be debited, and {_provider(attempt)} has yet to confirm that it is ours."
        )
    sentences += [
        f"{each.provider.capitalize()} took a payment from the buyer and returned it."
        for each in debits
        if each.was_returned
    ]
    if status.requested_paise:
        sentences.append(f"{format_paise(status.requested_paise)} in refunds waits for a checker.")
    if sentences:
        return " ".join(sentences)
    if not status.was_offered and not debits:
        return "The buyer has been given no way to pay, so no debit is expected."
    if any(each.is_undecided for each in debits):
        return "No payment has been reported so far."
    return "No payment for this order has reached us. If the buyer was debited, their bank must reverse it."


def message_for_buyer(status: OrderStatus, debits: Sequence[FailedDebit]) -> str:
    """What the pay page says, and then what their bank owes them for a debit that did not reach us."""
    return " ".join(
        filter(None, [buyer_message(status), *(each for debit in debits for each in _reversal(debit))])
    )


def _receipt(trace: MoneyTrace, receipt: Receipt, is_first: bool) -> Iterator[str]:
    payment = receipt.payment
    if payment.method is None:
        yield "Store credit or a discount covered the whole order, so no debit is expected."
        return
    certain = [each.refund for each in receipt.refunds if not each.is_in_doubt]
    totals = {
        status: sum(each.amount_paise for each in certain if each.status is status) for status in _REFUNDS
    }
    taken_paise = sum(each.taken_paise for each in receipt.disputes)
    received = f"We received {'' if is_first else 'another '}{format_paise(payment.amount_paise)}"
    if totals[RefundStatus.SUCCEEDED] >= payment.amount_paise:
        yield f"{received}, and all of it has gone back to the buyer."
    else:
        yield (
            f"{received}."
            if taken_paise >= payment.amount_paise
            else f"{received}. {_location(trace, payment)}"
        )
        yield from (_REFUNDS[status].format(format_paise(paise)) for status, paise in totals.items() if paise)
    if held_paise := sum(each.refund.amount_paise for each in receipt.refunds if each.is_in_doubt):
        yield f"A refund of {format_paise(held_paise)} is held, since the buyer may be getting that money another way."
    if taken_paise:
        yield f"{_provider(payment)} has taken {format_paise(taken_paise)} back over a dispute."


def _location(trace: MoneyTrace, payment: Payment) -> str:
    if payment.decide_by:
        return "It came after the order had expired, and the shop has yet to accept or decline it."
    if payment.status is PaymentStatus.SURPLUS:
        return "The order cannot use it, so it is the buyer's."
    batch = next((each for each in trace.settlements if each.cause_id == payment.id), None)
    if batch is None and any(
        each.cause_id == payment.id and each.id in trace.written_off for each in trace.journals
    ):
        return f"It paid for the order. {_provider(payment)} never settled it, and we have written that off."
    if batch is None:
        return f"It paid for the order, and is with {_provider(payment)} until they settle it."
    lines = trace.bank_lines[batch.number]
    if not lines:
        return f"It paid for the order, and was settled on {_day(batch.settled_on)}. No statement shows that yet."
    if lines[0].amount_paise > 0 > lines[-1].amount_paise:
        return f"It paid for the order, but its settlement was reversed at our bank on {_day(lines[-1].day)}."
    return f"It paid for the order, and reached our bank on {_day(lines[0].day)}."


def _reversal(debit: FailedDebit) -> Iterator[str]:
    daily = format_paise(COMPENSATION_PAISE_PER_DAY)
    debited = f"If your try on {_day(debit.debited_on)} took money and is never confirmed"
    if debit.due_by is None:
        yield f"{debited}, your bank or wallet will return it."
    elif not debit.days_late:
        yield f"{debited}, your bank must return it by {_day(debit.due_by)}."
        yield f"After that, it owes you {daily} for each day of delay."
    else:
        yield f"{debited}, your bank had to return it by {_day(debit.due_by)}."
        so_far = format_paise(debit.compensation_paise)
        yield f"If it has not, it also owes you {daily} a day, which is {so_far} so far."
    if debit.utr:
        yield f"Give your bank the reference {debit.utr}."


def _provider(payment: Payment | None) -> str:
    return payment.provider.capitalize() if payment else "The aggregator"


def _day(day: date) -> str:
    return f"{day.day} {day:%b %Y}"

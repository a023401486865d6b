"""The answer to "money was debited, where is it?": a summary for support, and a message to read to the buyer."""

from collections.abc import Iterator, Sequence

from ekbaar.app.console.formats import format_day, humanize
from ekbaar.backoffice.queries.failed_debits import COMPENSATION_PAISE_PER_DAY, FailedDebit
from ekbaar.backoffice.queries.money_trace import MoneyTrace
from ekbaar.core.money import format_paise
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.buyer_messages import buyer_message
from ekbaar.payments.records import Payment, PaymentStatus, RefundStatus
from ekbaar.providers.interface.gateway import DisputeState


def summary_for_support(trace: MoneyTrace, payment: Payment, debit: FailedDebit | None) -> str:
    aggregate, provider = trace.aggregate, humanize(payment.provider)
    if debit and not debit.is_undecided:
        return "It never reached us. If the buyer was debited, their bank must reverse it."
    if payment.method is None:
        return "Store credit or a discount covered the whole order, so no debit is expected."
    if not payment.is_captured:
        if aggregate.seems_debited(payment):
            return f"The buyer seems to be debited, and {provider} has yet to confirm that the money is ours."
        if not payment.next_action_issued:
            return "The buyer was given no way to pay this attempt, so no debit is expected."
        return f"{provider} has reported no payment so far."
    if aggregate.refunded_paise(payment) >= payment.amount_paise:
        return "We received it, and all of it has gone back to the buyer."
    taken_paise = sum(each.taken_paise for each in aggregate.disputes_of(payment))
    if taken_paise >= payment.amount_paise:
        return f"We received it, and {provider} has taken all of it back over a dispute."
    parts = [_describe_location(trace, payment)]
    if refunded_paise := aggregate.refunded_paise(payment):
        parts.append(f"{format_paise(refunded_paise)} has gone back to the buyer.")
    if taken_paise:
        parts.append(f"{provider} has taken {format_paise(taken_paise)} back over a dispute.")
    return " ".join(parts)


def _describe_location(trace: MoneyTrace, payment: Payment) -> str:
    provider = humanize(payment.provider)
    if payment.decide_by:
        return "We received it after the order had expired. The shop has yet to accept or decline it."
    if payment.status is PaymentStatus.SURPLUS:
        return "We received it, and the order cannot use it. It is owed to the buyer."
    batch = next((each for each in trace.settlements if each.cause_id == payment.id), None)
    if batch is None:
        return f"It paid for the order, and is with {provider} until they settle it."
    lines = trace.bank_lines[batch.number]
    if not lines:
        return f"It paid for the order, and was settled on {format_day(batch.settled_on)}. No statement shows that yet."
    if lines[0].amount_paise > 0 > lines[-1].amount_paise:
        return f"It paid for the order, but its settlement was reversed at our bank on {format_day(lines[-1].day)}."
    return f"It paid for the order, and reached our bank on {format_day(lines[0].day)}."


def message_for_buyer(
    aggregate: CheckoutAggregate, payment: Payment, debit: FailedDebit | None, earlier: Sequence[FailedDebit]
) -> str:
    if debit and not debit.is_undecided:
        amount = format_paise(payment.amount_paise)
        sentences = [f"Your payment of {amount} on {format_day(debit.debited_on)} did not reach us."]
        if aggregate.successful_payment:
            sentences.append("Your order was paid for by another payment, so do not pay again.")
    else:
        sentences = [buyer_message(aggregate, payment)]
        sentences += _refund_sentences(aggregate, payment)
        sentences += _dispute_sentences(aggregate, payment)
    if debit:
        sentences += _reversal_sentences(debit)
    for other in earlier:
        sentences.append(f"Another try of yours on {format_day(other.debited_on)} did not reach us.")
        sentences += _reversal_sentences(other)
    return " ".join(sentences)


def _refund_sentences(aggregate: CheckoutAggregate, payment: Payment) -> Iterator[str]:
    for refund in aggregate.refunds_of(payment):
        amount, last = format_paise(refund.amount_paise), next(reversed(aggregate.attempts_of(refund)), None)
        if refund.store_credit_paise and refund.status is not RefundStatus.CANCELLED:
            yield f"{format_paise(refund.store_credit_paise)} goes back to you as store credit."
        if refund.status is RefundStatus.PENDING:
            yield f"A refund of {amount} was started on {format_day(refund.created_at)}."
        elif refund.status is RefundStatus.FAILED:
            yield f"A refund of {amount} did not go through. We still owe it to you."
        elif refund.status is RefundStatus.SUCCEEDED and refund.payout_id:
            yield f"We sent {amount} to the bank account that you gave us."
        elif refund.status is RefundStatus.SUCCEEDED and last:
            trace = f", and your bank can trace it by the reference {last.arn}" if last.arn else ""
            yield f"The refund of {amount} was made on {format_day(last.changed_at)}{trace}."


def _dispute_sentences(aggregate: CheckoutAggregate, payment: Payment) -> Iterator[str]:
    for dispute in aggregate.disputes_of(payment):
        amount = format_paise(dispute.amount_paise)
        if dispute.is_undecided:
            yield f"Your bank has raised a dispute over {amount}, which is not decided yet."
        elif dispute.status is DisputeState.LOST and dispute.at_stake_paise:
            yield f"The dispute over {amount} went your way, so that comes back to you through your bank."


def _reversal_sentences(debit: FailedDebit) -> Iterator[str]:
    daily = format_paise(COMPENSATION_PAISE_PER_DAY)
    debited = "If money left your account" + (
        " and the payment is never confirmed" if debit.is_undecided else ""
    )
    if debit.due_by is None:
        yield f"{debited}, your bank or wallet will return it."
    elif not debit.days_late:
        yield f"{debited}, your bank must return it by {format_day(debit.due_by)}."
        yield f"After that, it owes you {daily} for each day of delay."
    else:
        yield f"{debited}, your bank had to return it by {format_day(debit.due_by)}."
        so_far = format_paise(debit.compensation_paise)
        yield f"If it has not, it also owes you {daily} a day, which is {so_far} so far."
    if debit.utr:
        yield f"Give your bank the reference {debit.utr}."

"""When a refund may be sent: once at first, and again only after looking, with the same body and key."""

from collections.abc import Callable
from datetime import datetime, timedelta

from ekbaar.payments.change import Change, Trouble
from ekbaar.payments.records import Payment, Refund, RefundStatus, RefundTry, Wait
from ekbaar.payments.refusals import WrongRefundState
from ekbaar.payments.rules import refund_results, refunds, results, second_payments, trouble
from ekbaar.payments.rules.news import News
from ekbaar.payments.sale import Sale
from ekbaar.providers.errors import NotNow, ProviderError, Rejected
from ekbaar.providers.interface import RefundState
from ekbaar.providers.retries import KEY_MARGIN

# Two digits of a try's number are all that fit in the shortest reference of any aggregator.
_MAX_TRIES = 99
# A pending refund is looked at after as long again as it has waited so far, within these bounds.
_LEAST_BETWEEN_CHECKS = timedelta(seconds=90)
_MOST_BETWEEN_CHECKS = timedelta(days=1)
# Aggregators promise five to seven working days.
_STUCK_AFTER = timedelta(days=14)
_CHECKS_END_AFTER = timedelta(days=60)
# A refund that has not even reached the aggregator in this long needs a person, whatever the reason.
_UNSENT_TOO_LONG = timedelta(days=2)


def must_look_first(sale: Sale, refund: Refund) -> bool:
    return bool(sale.tries_of(refund)) or is_of_order_paid_twice(sale, refund)


def is_of_order_paid_twice(sale: Sale, refund: Refund) -> bool:
    """The aggregator may then have returned either payment by itself."""
    return bool(second_payments.on_order_of(sale, sale.get(Payment, refund.payment_id)))


def plan(
    change: Change,
    refund_id: str,
    lease: datetime,
    look: News | None,
    body_for: Callable[[str, int], str],
    key_lifetime: timedelta,
    returns_second_payments: bool,
) -> RefundTry | None:
    """The try to send now, if any. It is committed before it is sent."""
    sale, refund = change.sale, change.sale.get(Refund, refund_id)
    payment = sale.get(Payment, refund.payment_id)
    if look is not None:
        results.apply(change, payment.attempt_id, look)
    refund, in_flight = sale.get(Refund, refund_id), sale.try_in_flight(refund)
    resend_by = in_flight.sent_at + key_lifetime - KEY_MARGIN if in_flight and in_flight.sent_at else None
    awaited = second_payments.unreturned(sale, payment) if returns_second_payments and not resend_by else []

    if not trouble.still_holds(refund, lease):
        pass
    elif in_flight and in_flight.provider_refund_id:
        _await_result(change, refund, in_flight)
    elif resend_by and change.now >= resend_by:
        change.update(refund, pending_reason=Wait.KEY_EXPIRED, due_at=None)
        _open_stuck(
            change, refund, "is not at the aggregator, and is too old to resend. Retry it or cancel it"
        )
    elif sale.free_paise(payment) < 0:
        change.update(refund, pending_reason=Wait.OVER_CAPTURE, due_at=resend_by)
        _open_stuck(change, refund, "is held, because with disputes and other refunds it exceeds the payment")
    elif any(each.id == payment.id for each in awaited):
        _leave_to_aggregator(change, refund, second_payments.deadline(sale, payment))
    elif awaited:
        _wait_for_second_payment(change, refund, awaited[0])
    else:
        to_send = in_flight or _new_try(change, refund, payment, body_for)
        reason = Wait.RESENDING if to_send.sent_at else Wait.SENDING
        change.update(refund, status=RefundStatus.PENDING, pending_reason=reason)
        return change.update(to_send, sent_at=to_send.sent_at or change.now)
    trouble.note_answer(change, refund)
    return None


def finish_send(change: Change, sent: RefundTry, lease: datetime, reply: News) -> None:
    refund = change.sale.get(Refund, sent.refund_id)
    trouble.note_answer(change, refund)
    results.apply(change, change.sale.get(Payment, refund.payment_id).attempt_id, reply)
    refund = change.sale.get(Refund, sent.refund_id)
    if trouble.still_holds(refund, lease):
        _await_result(change, refund, sent)


def fail_send(change: Change, sent: RefundTry, lease: datetime, error: ProviderError) -> None:
    refund, known = change.sale.get(Refund, sent.refund_id), change.sale.get(RefundTry, sent.reference)
    if not trouble.still_holds(refund, lease):
        return
    if isinstance(error, Rejected) and known.provider_refund_id is None:
        refund_results.turn(change, known, RefundState.FAILED, str(error), may_retry=False)
        return
    if isinstance(error, NotNow) and refund.pending_reason == Wait.SENDING:
        # No send of it has had any effect, so its key's lifetime has yet to start.
        change.update(known, sent_at=None)
    change.update(refund, pending_reason=error.reason)
    _retry_later(change, refund, error)
    if error.reason == Wait.LOW_BALANCE:
        _open_low_balance(change, refund)


def fail_look(change: Change, refund_id: str, lease: datetime, error: ProviderError) -> None:
    refund = change.sale.get(Refund, refund_id)
    if trouble.still_holds(refund, lease):
        _retry_later(change, refund, error)


def hand_back(change: Change, refund_id: str, lease: datetime) -> None:
    """Money is frozen. The refund is first in line when that ends."""
    refund = change.sale.get(Refund, refund_id)
    if trouble.still_holds(refund, lease):
        change.update(refund, due_at=change.now)


def retry(change: Change, refund_id: str) -> None:
    """A person's word that a refund should be sent again, under a new reference. We still look first."""
    refund = change.sale.get(Refund, refund_id)
    if refund.is_left_to_aggregator or refund.pending_reason == Wait.SECOND_PAYMENT:
        raise WrongRefundState(refund, f"{refund.provider} might then return both payments of the order")
    if not refunds.is_at_rest(change.sale, refund):
        if (
            refund.status is RefundStatus.PENDING and refund.errors
        ):  # It may exist, so this only means "look now".
            change.update(refund, errors=1, due_at=change.now)
            return
        raise WrongRefundState(refund, "only one that has failed or stopped can be sent again")
    if len(change.sale.tries_of(refund)) >= _MAX_TRIES:
        raise WrongRefundState(refund, f"it has been tried {_MAX_TRIES} times")
    refunds.abandon_try(change, refund)
    change.update(refund, status=RefundStatus.PENDING, pending_reason=None, due_at=change.now)
    for kind in (Trouble.REFUND_FAILED, Trouble.REFUND_STUCK, Trouble.REFUND_REPEATED):
        change.close_case(kind, refund.id, "The refund was sent again.")


def resume_held(change: Change) -> None:
    for refund in change.sale.all(Refund):
        sale, payment = change.sale, change.sale.get(Payment, refund.payment_id)
        if refund.pending_reason == Wait.OVER_CAPTURE and sale.free_paise(payment) >= 0:
            _resume(change, refund, "There is room for the refund again.")
        elif refund.pending_reason == Wait.SECOND_PAYMENT and not second_payments.unreturned(sale, payment):
            _resume(change, refund, "The order's second payment has gone back.")


def _resume(change: Change, refund: Refund, why: str) -> None:
    change.update(refund, pending_reason=None, due_at=change.now)
    change.close_case(Trouble.REFUND_STUCK, refund.id, why)


def _leave_to_aggregator(change: Change, refund: Refund, deadline: datetime) -> None:
    refunds.abandon_try(change, refund)
    due_at = _next_check(change, refund.created_at)
    refund = change.update(
        refund,
        status=RefundStatus.PENDING,
        is_left_to_aggregator=True,
        pending_reason=Wait.AUTO_REFUND,
        due_at=min(due_at or deadline, deadline) if change.now < deadline else due_at,
    )
    if change.now >= deadline:
        waited = f"{refund.provider} has not returned in {second_payments.RETURNED_WITHIN.days} days"
        ways_out = second_payments.ways_out(change.sale, refund)
        _open_stuck(change, refund, f"is of a second payment on one order, which {waited}. {ways_out}")


def _wait_for_second_payment(change: Change, refund: Refund, second: Payment) -> None:
    deadline = second_payments.deadline(change.sale, second)
    due_at = deadline if change.now < deadline else None
    change.update(refund, status=RefundStatus.PENDING, pending_reason=Wait.SECOND_PAYMENT, due_at=due_at)
    if due_at is None:
        _open_stuck(change, refund, f"will go once {second.id}, a second payment on its order, is returned")


def _new_try(
    change: Change, refund: Refund, payment: Payment, body_for: Callable[[str, int], str]
) -> RefundTry:
    reference, number = refund_results.reference_for(change.sale, refund)
    return change.add(
        RefundTry(
            reference=reference,
            checkout_id=refund.checkout_id,
            refund_id=refund.id,
            number=number,
            provider=refund.provider,
            charge_id=payment.captured_charge_id,
            amount_paise=refund.amount_paise,
            body=body_for(reference, refund.amount_paise),
            changed_at=change.now,
        )
    )


def _await_result(change: Change, refund: Refund, in_flight: RefundTry) -> None:
    since = in_flight.sent_at or in_flight.changed_at
    waited, due_at = change.now - since, _next_check(change, since)
    is_held = refund.pending_reason == Wait.LOW_BALANCE
    change.update(
        refund, pending_reason=refund.pending_reason if is_held else Wait.AT_AGGREGATOR, due_at=due_at
    )
    if is_held:
        _open_low_balance(change, refund)
    elif waited >= _STUCK_AFTER:
        _open_stuck(change, refund, f"has been pending at {refund.provider} for {waited.days} days")


def _next_check(change: Change, since: datetime) -> datetime | None:
    waited = change.now - since
    pause = min(max(waited, _LEAST_BETWEEN_CHECKS), _MOST_BETWEEN_CHECKS)
    return change.now + change.sources.jittered(pause.total_seconds()) if waited < _CHECKS_END_AFTER else None


def _retry_later(change: Change, refund: Refund, error: ProviderError) -> None:
    trouble.retry_later(change, refund, error)
    if (
        isinstance(error, NotNow)
        and refund.pending_reason != Wait.AT_AGGREGATOR
        and change.now - refund.created_at >= _UNSENT_TOO_LONG
    ):
        _open_stuck(change, refund, f"has been put off for days, lately with {error.reason}")


def _open_low_balance(change: Change, refund: Refund) -> None:
    _open_stuck(change, refund, f"waits for a balance at {refund.provider}, which needs topping up")


def _open_stuck(change: Change, refund: Refund, why: str) -> None:
    payment = change.sale.get(Payment, refund.payment_id)
    in_flight = change.sale.try_in_flight(refund)
    change.open_case(
        Trouble.REFUND_STUCK,
        refund.id,
        refund.amount_paise,
        f"Refund {refund.id} {why}.",
        ours={"payment_id": payment.id, "promised_paise": change.sale.promised_paise(payment)},
        theirs={
            "refund_id": in_flight.provider_refund_id if in_flight else None,
            "disputed_paise": change.sale.disputed_paise(payment),
        },
    )

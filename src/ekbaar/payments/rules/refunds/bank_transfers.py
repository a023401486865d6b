"""A refund that is paid by bank transfer.

It starts with the `refund_by_transfer` approval, which calls `refund_by_transfer` in `payouts/service.py`. `payouts`
books and sends the transfer, and calls these rules through `Refunds`.
"""

from ekbaar.payments.change import CaseType, CheckoutChange
from ekbaar.payments.errors import WrongRefundState
from ekbaar.payments.records import Refund, RefundStatus, WaitReason
from ekbaar.payments.rules.refunds import provider_results, requesting, second_payments
from ekbaar.providers.interface.gateway import RefundState


def begin_transfer(change: CheckoutChange, refund: Refund, payout_id: str, already_sent: bool) -> int:
    """Returns the amount to send.

    `already_sent` is for a transfer that was made before a database restore. The restore may also have lost the
    refund's failure, so an idle refund is first marked as failed.
    """
    is_overdue = second_payments.is_overdue(change.aggregate, refund, change.now)
    if is_overdue or (already_sent and requesting.is_idle(change.aggregate, refund)):
        requesting.abandon_attempt(change, refund)
        refund = change.update(refund, status=RefundStatus.FAILED, due_at=None)
    if refund.status is not RefundStatus.FAILED or refund.due_at is not None:
        raise WrongRefundState(refund, "only one that has failed for good can go by bank transfer")
    if change.aggregate.unclaimed_paise(change.aggregate.payment_of(refund)) < 0:
        raise WrongRefundState(refund, "with disputes and other refunds it exceeds the payment")
    change.update(
        refund, status=RefundStatus.PENDING, pending_reason=WaitReason.BANK_TRANSFER, payout_id=payout_id
    )
    for kind in (CaseType.REFUND_FAILED, CaseType.REFUND_STUCK):
        change.close_case(kind, refund.id, f"It is being paid by bank transfer {payout_id}.")
    return refund.amount_paise


def is_owed_by_transfer(change: CheckoutChange, refund: Refund, payout_id: str) -> bool:
    """Whether this is still the one way in which the refund is to be paid."""
    aggregate = change.aggregate
    return (
        (refund.payout_id, refund.status) == (payout_id, RefundStatus.PENDING)
        and all(each.state is RefundState.FAILED for each in aggregate.attempts_of(refund))
        and aggregate.unclaimed_paise(aggregate.payment_of(refund)) >= 0
    )


def end_transfer(change: CheckoutChange, refund: Refund, payout_id: str, paid_ids: list[str]) -> None:
    """A transfer's status has changed. `paid_ids` are all of the refund's transfers that are PAID.

    Any one of them pays the refund, and the payout gate then stops any other that has not been sent.
    """
    aggregate = change.aggregate
    is_cancelled = refund.status is RefundStatus.CANCELLED
    if paid_ids and not is_cancelled:
        if requesting.is_idle(aggregate, refund):
            requesting.abandon_attempt(change, refund)
        by = refund.payout_id if refund.payout_id in paid_ids else paid_ids[0]
        provider_results.succeed(change, change.update(refund, payout_id=by))
    elif refund.payout_id == payout_id and is_cancelled:
        change.update(refund, payout_id=None)
    elif refund.payout_id == payout_id:
        refund = change.update(refund, payout_id=None)
        if any(each.state is RefundState.SUCCEEDED for each in aggregate.attempts_of(refund)):
            provider_results.succeed(change, refund)
        elif aggregate.attempt_in_flight(refund):
            provider_results.await_aggregator(change, refund)
        else:
            provider_results.fail(
                change,
                refund,
                may_retry=False,
                warning=f"Its bank transfer, {payout_id}, was not paid or came back. ",
            )

    live = [each for each in aggregate.attempts_of(refund) if each.state is not RefundState.FAILED]
    owed_paise = 0 if is_cancelled else refund.amount_paise
    sent_paise = len(paid_ids) * refund.amount_paise + sum(each.amount_paise for each in live)
    if paid_ids and sent_paise > owed_paise:
        change.open_case(
            CaseType.REFUND_MISPAID,
            refund.id,
            sent_paise - owed_paise,
            f"More has been sent for {refund.id} than was owed, since a transfer that had failed was paid after "
            "all. What is paid is booked. Ask the buyer for the rest.",
            ours={"status": refund.status, "owed_paise": owed_paise},
            theirs={"payout_ids": paid_ids, "refund_ids": [each.provider_refund_id for each in live]},
        )
    elif sent_paise == owed_paise:
        change.close_case(CaseType.REFUND_MISPAID, refund.id, "No more is paid than was owed.")

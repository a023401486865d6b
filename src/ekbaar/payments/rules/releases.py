"""Release: moving a seller order's money from `seller_held` to `seller_payable`, where a payout run finds it.

`release_due` runs when a return window ends, and after every other rule. It works out how much of each order should
be released, and books the difference. So a refund, a hold, a dispute or an overdue capture that comes after the
release takes the money back, even if that leaves the seller owing.
"""

from collections import Counter
from datetime import datetime, timedelta

from ekbaar.core.errors import Invalid, NotFound
from ekbaar.payments import postings
from ekbaar.payments.change import CaseType, CheckoutChange
from ekbaar.payments.errors import AlreadyDelivered, NotDelivered, NotPaid
from ekbaar.payments.records import Refund, RefundStatus, SellerOrder, Source

# The shop's clock is not ours, and it may give whole seconds.
_CLOCK_SKEW = timedelta(seconds=5)


def deliver(change: CheckoutChange, order: SellerOrder, delivered_at: datetime | None) -> None:
    """Starts the return window. The `delivered_once` trigger on `seller_orders` refuses a second date."""
    paid_at = _require_paid(change, order)
    if order.delivered_at is not None:
        if delivered_at not in (None, order.delivered_at):
            raise AlreadyDelivered(order)
        return
    delivered_at = delivered_at or change.now
    if not paid_at - _CLOCK_SKEW <= delivered_at <= change.now + _CLOCK_SKEW:
        raise Invalid(
            "delivered_at", f"must be between the payment, at {paid_at:%Y-%m-%dT%H:%M:%SZ}, and now"
        )
    days = (
        change.settings.return_window_days if order.return_window_days is None else order.return_window_days
    )
    change.update(order, delivered_at=delivered_at, release_at=delivered_at + timedelta(days=days))


def undeliver(change: CheckoutChange, order: SellerOrder) -> None:
    """For a mistake or an exchange. Whatever was released is taken back, and the next delivery starts a new window."""
    _require_paid(change, order)
    change.update(order, delivered_at=None, release_at=None)


def hold(change: CheckoutChange, order: SellerOrder, reason: str | None) -> None:
    """With no reason, the hold ends."""
    _require_paid(change, order)
    change.update(order, hold_reason=reason)


def set_unsettled_case(
    change: CheckoutChange, order: SellerOrder, old_id: str | None, new_id: str | None
) -> None:
    """A compare-and-set: a change made since `old_id` was read stands."""
    if order.unsettled_case_id == old_id and not order.is_settlement_waived:
        change.update(order, unsettled_case_id=new_id)


def release_early(change: CheckoutChange, order: SellerOrder) -> str | None:
    """Returns the `not_settled` case that withheld it, if one did.

    The `early_release_approved` and `waiver_approved` triggers on `seller_orders` require an approval.
    """
    _require_paid(change, order)
    if order.release_at is None:
        raise NotDelivered(order)
    change.update(
        order,
        hold_reason=None,
        release_at=min(order.release_at, change.now),
        unsettled_case_id=None,
        is_settlement_waived=order.is_settlement_waived or order.unsettled_case_id is not None,
    )
    return order.unsettled_case_id


def release_due(change: CheckoutChange) -> None:
    aggregate = change.aggregate
    orders = [order for order in aggregate.all(SellerOrder) if order.release_at or order.released_paise]
    if not orders or aggregate.successful_payment is None:
        return
    remainders, at_stake = aggregate.remainders(), Counter[str]()
    for dispute in aggregate.disputes_of(aggregate.successful_payment):
        untaken_paise = dispute.at_stake_paise - dispute.taken_paise
        at_stake += aggregate.split_among_orders(dispute, untaken_paise)
    # Until somebody says who bears such a refund, any of the orders might bear all of it.
    unassigned_paise = sum(
        refund.amount_paise
        for refund in aggregate.all(Refund)
        if refund.source is Source.UNASSIGNED and refund.status is not RefundStatus.CANCELLED
    )

    for order in orders:
        left = remainders[order.id]
        owed_paise = left.sellers_paise - left.charged_back_paise
        is_due = order.release_at is not None and order.release_at <= change.now
        is_releasable = is_due and not (order.hold_reason or order.unsettled_case_id)
        kept_paise = min(at_stake[order.id] + unassigned_paise, max(owed_paise, 0))
        wanted_paise = owed_paise - kept_paise if is_releasable else 0
        if order.seller_id and (more_paise := wanted_paise - order.released_paise):
            kind = "release" if more_paise > 0 else "release_undone"
            lines = postings.release(order.seller_id, more_paise)
            change.book(kind, order.id, lines, key=f"{order.id}:{order.releases + 1}")
            released_at = order.released_at if order.released_paise else change.now
            change.update(
                order, released_paise=wanted_paise, released_at=released_at, releases=order.releases + 1
            )


def close_undelivered_cases(change: CheckoutChange) -> None:
    overdue = [order for order in change.aggregate.all(SellerOrder) if order.is_overdue]
    unrefunded = change.aggregate.refundable_by_order() if overdue else {}
    for order in overdue:
        if order.delivered_at or order.id not in unrefunded:
            change.update(order, is_overdue=False)
            resolution = "Delivered." if order.delivered_at else "Refunded."
            change.close_case(CaseType.UNDELIVERED, order.id, resolution)


def flag_undelivered(change: CheckoutChange) -> None:
    for order, overdue_at in _awaiting_delivery(change):
        if overdue_at <= change.now:
            change.update(order, is_overdue=True)
            change.open_case(
                CaseType.UNDELIVERED,
                order.id,
                order.amount_paise,
                f"Seller order {order.id} is paid for, and still not delivered. Mark it delivered or refund it.",
                ours={"seller_id": order.seller_id, "paid_at": change.checkout.paid_at},
                theirs={},
            )


def deadlines(change: CheckoutChange) -> list[datetime]:
    windows = [order.release_at for order in change.aggregate.all(SellerOrder) if order.release_at]
    return [*(end for end in windows if end > change.now), *(at for _, at in _awaiting_delivery(change))]


def _awaiting_delivery(change: CheckoutChange) -> list[tuple[SellerOrder, datetime]]:
    paid_at = change.checkout.paid_at
    if paid_at is None:
        return []
    overdue_at = paid_at + timedelta(days=change.settings.undelivered_after_days)
    unrefunded = change.aggregate.refundable_by_order()
    return [
        (order, overdue_at)
        for order in change.aggregate.all(SellerOrder)
        if order.seller_id and order.id in unrefunded and not (order.delivered_at or order.is_overdue)
    ]


def _require_paid(change: CheckoutChange, order: SellerOrder) -> datetime:
    """Returns when it was paid."""
    if order.kind != "goods":
        raise NotFound("seller order", order.id)
    if change.checkout.paid_at is None:
        raise NotPaid(change.checkout)
    return change.checkout.paid_at

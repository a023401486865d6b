"""The API errors of pay-in."""

from datetime import datetime

from ekbaar.core.errors import Conflict, TooManyRequests, Unavailable
from ekbaar.core.money import format_paise
from ekbaar.payments.records import Checkout, Dispute, Payment, Refund, SellerOrder


class KeyReused(Conflict):
    """The `Idempotency-Key` was used for a different request. Give each new request a key of its own."""

    code = "idempotency_key_reused"

    def __init__(self) -> None:
        super().__init__("Idempotency-Key: already used for a different request.", field="Idempotency-Key")


class RequestInProgress(Conflict):
    code = "request_in_progress"
    message = "The first request is still running. Send this one again shortly."


class OrderIdReused(Conflict):
    """This `order_id` has a checkout with different details. Use that one, which `checkout_id` names, or a new
    `order_id`.
    """

    code = "order_id_reused"

    def __init__(self, checkout: Checkout) -> None:
        super().__init__(
            f"order_id: already has checkout {checkout.id}, with different details.",
            field="order_id",
            checkout_id=checkout.id,
        )


class CheckoutPaid(Conflict):
    """The checkout is paid already, by `payment_id`. Do not ask the buyer to pay again."""

    code = "checkout_paid"

    def __init__(self, success: Payment) -> None:
        super().__init__(f"The checkout is already paid, by {success.id}.", payment_id=success.id)


class CheckoutExpired(Conflict):
    """The checkout was not paid in time. Reopen it if the buyer still wants to pay."""

    code = "checkout_expired"

    def __init__(self, checkout: Checkout) -> None:
        super().__init__(f"Checkout {checkout.id} has expired.", expires_at=checkout.expires_at)


class CheckoutCancelled(Conflict):
    """The checkout was cancelled, and cannot be paid or reopened. Open one for a new order."""

    code = "checkout_cancelled"

    def __init__(self, checkout: Checkout) -> None:
        super().__init__(f"Checkout {checkout.id} was cancelled.")


class LatePaymentWaits(Conflict):
    """The buyer has paid late, by `payment_id`. Accept that payment, or decline it first."""

    code = "late_payment_waits"

    def __init__(self, payment: Payment) -> None:
        super().__init__(
            f"The buyer has paid late, by {payment.id}. Accept that, or decline it first.",
            payment_id=payment.id,
        )


class BuyerErased(Conflict):
    code = "buyer_erased"
    message = (
        "The buyer has been erased, and an aggregator needs their phone. Open a checkout for a new order."
    )


class NotAdmitted(TooManyRequests):
    """The order is in the waiting room, and keeps its place. Show the buyer the wait until `admit_at`."""

    code = "waiting_room"

    def __init__(self, admit_at: datetime, now: datetime) -> None:
        super().__init__(
            "This order is in the waiting room, and keeps its place. Nothing was started.",
            (admit_at - now).total_seconds(),
            admit_at=admit_at,
        )


class WaitingRoomFull(Unavailable):
    """The wait would pass the waiting room's bound, so no checkout was opened. Ask the buyer to come back."""

    code = "waiting_room_full"

    def __init__(self, full_seconds: float) -> None:
        super().__init__("The waiting room is full. No checkout was opened.")
        # A slot frees sooner, but clients that all retried at once would only be refused again.
        self.retry_after_seconds = max(full_seconds, 10)


class WrongTotal(Conflict):
    """The amount that you sent is not the checkout's total. The reply's `amount_paise` is."""

    code = "amount_mismatch"

    def __init__(self, checkout: Checkout) -> None:
        super().__init__(
            f"amount_paise: the checkout's total is {checkout.amount_paise}.",
            field="amount_paise",
            amount_paise=checkout.amount_paise,
        )


class TooMany(Conflict):
    """A checkout has all the attempts or refunds that it can have, or a dispute all its files. `limit` says how
    many.
    """

    code = "limit_reached"

    def __init__(self, what: str, limit: int) -> None:
        super().__init__(f"There can be at most {limit} {what}.", limit=limit)


class NotLate(Conflict):
    """Only a late payment can be accepted or declined. `payment_status` says what this one is."""

    code = "payment_not_late"

    def __init__(self, payment: Payment) -> None:
        super().__init__(f"Payment {payment.id} is not a late one.", payment_status=payment.status)


class RefundBegun(Conflict):
    """The late payment is already being returned to the buyer, so it can no longer be accepted."""

    code = "refund_begun"

    def __init__(self, payment: Payment) -> None:
        super().__init__(f"Payment {payment.id} is already being returned to the buyer.")


class NotRefundable(Conflict):
    """Only the payment that paid the checkout can be refunded. Surplus money is refunded by itself."""

    code = "payment_not_refundable"

    def __init__(self, payment: Payment) -> None:
        hint = " Surplus money is refunded by itself." if payment.is_captured else ""
        super().__init__(f"Payment {payment.id} is {payment.status}.{hint}", payment_status=payment.status)


class RefundMayBeRepeat(Conflict):
    """The same amount was refunded under another key before the database was restored. If you mean a second
    refund, send it again with that `refund_id` as `in_addition_to`.
    """

    code = "refund_may_be_repeat"

    def __init__(self, refund_id: str, amount_paise: int) -> None:
        super().__init__(
            f"{format_paise(amount_paise)} of this payment was refunded as {refund_id}, under another key, before "
            "the database was restored. If you mean a second refund, send this again with that id as "
            "`in_addition_to`.",
            refund_id=refund_id,
        )


class RefundTooLarge(Conflict):
    """The refund is for more than is left. Ask for no more than `refundable_paise`."""

    code = "refund_too_large"

    def __init__(self, subject_id: str, refundable_paise: int) -> None:
        super().__init__(
            f"amount_paise: only {format_paise(refundable_paise)} of {subject_id} is left to refund.",
            field="amount_paise",
            refundable_paise=refundable_paise,
        )


class Disputed(Conflict):
    """Part of the payment is disputed or charged back. Refund no more than `refundable_paise`, or wait for the
    dispute's end.
    """

    code = "payment_disputed"

    def __init__(self, payment: Payment, disputed_paise: int, refundable_paise: int) -> None:
        super().__init__(
            f"{format_paise(disputed_paise)} of {payment.id} is disputed or charged back.",
            disputed_paise=disputed_paise,
            refundable_paise=refundable_paise,
        )


class WrongRefundState(Conflict):
    """The refund cannot be retried, cancelled or assigned as it stands. See `refund_status` and `detail`."""

    code = "wrong_refund_state"

    def __init__(self, refund: Refund, why: str) -> None:
        super().__init__(f"Refund {refund.id} is {refund.status}: {why}.", refund_status=refund.status)


class DisputeNotOpen(Conflict):
    """The dispute has been answered or decided already. See `dispute_status`."""

    code = "dispute_not_open"

    def __init__(self, dispute: Dispute) -> None:
        state = "already answered" if dispute.waiting_answer else dispute.status
        super().__init__(f"Dispute {dispute.id} is {state}.", dispute_status=dispute.status)


class EvidenceInUse(Conflict):
    """The file of evidence has been sent, or is being sent, so it cannot be removed."""

    code = "evidence_in_use"

    def __init__(self, *, is_sent: bool) -> None:
        super().__init__(f"That file {'has been' if is_sent else 'is being'} sent, so it cannot be removed.")


class NotPaid(Conflict):
    """The checkout has not been paid. Wait for its `payment.succeeded` event."""

    code = "checkout_not_paid"

    def __init__(self, checkout: Checkout) -> None:
        super().__init__(f"Checkout {checkout.id} is {checkout.status}.", checkout_status=checkout.status)


class AlreadyDelivered(Conflict):
    """The seller order was marked delivered at another time, which `delivered_at` gives."""

    code = "already_delivered"

    def __init__(self, order: SellerOrder) -> None:
        super().__init__(
            f"delivered_at: {order.id} was delivered at another time.",
            field="delivered_at",
            delivered_at=order.delivered_at,
        )


class NotDelivered(Conflict):
    """The seller order has not been delivered. Mark it delivered first."""

    code = "not_delivered"

    def __init__(self, order: SellerOrder) -> None:
        super().__init__(f"Seller order {order.id} has not been delivered.")

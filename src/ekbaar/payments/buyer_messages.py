"""What a buyer may truthfully be told about a payment."""

from ekbaar.core.money import format_paise
from ekbaar.payments.records import CheckoutStatus, Payment, PaymentStatus, SurplusReason
from ekbaar.payments.sale import Sale

_WHY_SURPLUS = {
    SurplusReason.AMOUNT_MISMATCH: "This payment was not for the amount of your order.",
    SurplusReason.DUPLICATE: "Your order was already paid for, so this payment was not needed.",
    SurplusReason.LATE: "This payment reached us after your order had closed.",
}


def buyer_message(sale: Sale, payment: Payment) -> str:
    refunded_paise = sale.refunded_paise(payment)
    if payment.status is PaymentStatus.SUCCEEDED:
        refunded = f" {format_paise(refunded_paise)} has been refunded." if refunded_paise else ""
        return f"Your payment has been received.{refunded}"
    if payment.decide_by:
        return (
            "Your payment reached us after your order had expired. Please do not pay again: "
            "the shop will either confirm your order or refund you in full."
        )
    if payment.surplus_reason:
        progress = "has been" if refunded_paise >= payment.amount_paise else "is being"
        return f"{_WHY_SURPLUS[payment.surplus_reason]} It {progress} refunded in full."

    is_open = sale.checkout.status is CheckoutStatus.OPEN
    if payment.status is PaymentStatus.FAILED and not sale.seems_debited(payment):
        again = " You can try again." if is_open else ""
        return f"This payment did not go through. If money left your account, it will be returned.{again}"
    if sale.success:
        return "Your order is paid, so do not pay again. If this payment went through too, we will refund it."
    if (
        payment.status is PaymentStatus.PENDING
        and not payment.was_offered
        and not sale.seems_debited(payment)
    ):
        again = " If none has, you can try again." if is_open else ""
        return f"We could not start this payment. If money has left your account, do not pay again.{again}"
    return "We are waiting for your bank to confirm this payment. Please do not pay again."

"""What a buyer can truthfully be told about a payment. The pay page's catalogues translate these messages."""

from collections.abc import Callable, Iterator

from ekbaar.core.money import format_paise
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.records import CheckoutStatus, Payment, PaymentStatus, SurplusReason


def buyer_message(aggregate: CheckoutAggregate, payment: Payment, gettext: Callable[[str], str] = str) -> str:
    """In English, unless `gettext` translates it."""
    return " ".join(_sentences(aggregate, payment, gettext))


def _sentences(aggregate: CheckoutAggregate, payment: Payment, _: Callable[[str], str]) -> Iterator[str]:
    refunded_paise = aggregate.refunded_paise(payment)
    is_open = aggregate.checkout.status is CheckoutStatus.OPEN
    if payment.status is PaymentStatus.SUCCEEDED:
        yield _("Your payment has been received.")
        if refunded_paise:
            yield _("{refunded} has been refunded.").format(refunded=format_paise(refunded_paise))
    elif payment.decide_by:
        yield _(
            "Your payment reached us after your order had expired. Please do not pay again: "
            "the shop will either confirm your order or refund you in full."
        )
    elif payment.surplus_reason:
        yield {
            SurplusReason.AMOUNT_MISMATCH: _("This payment was not for the amount of your order."),
            SurplusReason.DUPLICATE: _("Your order was already paid for, so this payment was not needed."),
            SurplusReason.LATE: _("This payment reached us after your order had closed."),
        }[payment.surplus_reason]
        is_refunded = refunded_paise >= payment.amount_paise
        yield _("It has been refunded in full.") if is_refunded else _("It is being refunded in full.")
    elif payment.status is PaymentStatus.FAILED and not aggregate.seems_debited(payment):
        yield _("This payment did not go through. If money left your account, it will be returned.")
        if is_open:
            yield _("You can try again.")
    elif aggregate.successful_payment:
        yield _(
            "Your order is paid, so do not pay again. If this payment went through too, we will refund it."
        )
    elif (
        payment.status is PaymentStatus.PENDING
        and not payment.next_action_issued
        and not aggregate.seems_debited(payment)
    ):
        yield _("We could not start this payment. If money has left your account, do not pay again.")
        if is_open:
            yield _("If none has, you can try again.")
    else:
        yield _("We are waiting for your bank to confirm this payment. Please do not pay again.")

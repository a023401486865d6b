"""The messages, and whether one is still true of an order when its turn comes."""

from datetime import timedelta

from msgspec import Struct

from ekbaar.core.money import format_paise
from ekbaar.core.notifier_settings import MessageKind
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.languages import TRANSLATIONS, translatable
from ekbaar.payments.order_status import OrderStatus, Outcome, order_status
from ekbaar.payments.records import Payment, PaymentStatus, RefundStatus, Source

# A registered template must match to the letter, so a change here makes every user register it again.
# They say Rs, since ₹ is not in the GSM alphabet and would double the price of an English message.
_TEXTS: dict[MessageKind, str] = {
    "paid": translatable("We have received Rs {amount} for your order {order}. - {shop}"),
    "failed": translatable(
        "Your payment of Rs {amount} for order {order} did not go through. If money left your account, "
        "do not pay again: the order will be confirmed or the money returned. - {shop}"
    ),
    "refund_started": translatable(
        "We have started a refund of Rs {amount} for your order {order}. - {shop}"
    ),
    "refund_paid": translatable(
        "We have refunded Rs {amount} for your order {order}. The reference is {reference}. - {shop}"
    ),
    # Or the buyer would think that the order itself had been refunded.
    "second_refund_started": translatable(
        "We are returning Rs {amount}, which you paid twice for your order {order}. The first payment stands. - {shop}"
    ),
    "second_refund_paid": translatable(
        "We have returned Rs {amount}, which you paid twice for your order {order}. The first payment stands. "
        "The reference is {reference}. - {shop}"
    ),
}
_DLT_VARIABLE = "{#var#}"
_MAX_VARIABLE_LENGTH = 30
# A buyer who is declined sooner is still looking at the screen that says so.
_LEFT_WAITING = timedelta(minutes=2)


class Message(Struct, frozen=True):
    kind: MessageKind
    amount_paise: int
    order_id: str
    reference: str = ""

    @property
    def variables(self) -> dict[str, str]:
        """An id that is too long keeps its end, which is the part that differs."""
        amount = format_paise(self.amount_paise).removeprefix("₹")
        given = {"amount": amount, "order": self.order_id, "reference": self.reference}
        return {name: value[-_MAX_VARIABLE_LENGTH:] for name, value in given.items()}

    def text(self, shop: str, language: str) -> str:
        return TRANSLATIONS[language].gettext(_TEXTS[self.kind]).format(shop=shop, **self.variables)


def dlt_template(kind: MessageKind, shop: str, language: str) -> str:
    variables = dict.fromkeys(("amount", "order", "reference"), _DLT_VARIABLE)
    return TRANSLATIONS[language].gettext(_TEXTS[kind]).format(shop=shop, **variables)


def message_for(
    aggregate: CheckoutAggregate, kind: MessageKind, subject_id: str, transfer_utr: str | None = None
) -> Message | None:
    """`subject_id` is the payment or refund of the event. None if there is no longer any such thing to say."""
    status, order_id = order_status(aggregate), aggregate.checkout.order_id
    if kind == "paid":
        paid = status.payment if status.outcome is Outcome.PAID else None
        return Message(kind, paid.amount_paise, order_id) if paid and paid.amount_paise else None
    if kind == "failed":
        attempt = aggregate.get(Payment, subject_id)
        is_news = _is_last_word(aggregate, status, attempt)
        return Message(kind, attempt.amount_paise, order_id) if is_news else None

    for progress in (each for receipt in status.receipts for each in receipt.refunds):
        refund, last = progress.refund, progress.last_try
        if refund.id != subject_id or not refund.amount_paise:
            continue
        is_second = refund.source is Source.SURPLUS and status.outcome is Outcome.PAID
        if kind == "refund_paid" and refund.status is RefundStatus.SUCCEEDED:
            reference = transfer_utr if refund.payout_id else last and (last.arn or last.provider_refund_id)
            return Message(
                "second_refund_paid" if is_second else kind,
                refund.amount_paise,
                order_id,
                reference or refund.id,
            )
        if kind == "refund_started" and progress.is_under_way:
            return Message("second_refund_started" if is_second else kind, refund.amount_paise, order_id)
    return None


def _is_last_word(aggregate: CheckoutAggregate, status: OrderStatus, attempt: Payment) -> bool:
    """It failed after leaving the buyer waiting, and no other money of theirs has moved or may."""
    is_about_it = (status.outcome is Outcome.FAILED and status.payment is attempt) or (
        status.outcome is Outcome.EXPIRED and attempt is aggregate.all(Payment)[-1]
    )
    return (
        is_about_it
        and attempt.status is PaymentStatus.FAILED
        and attempt.history[-1].at - attempt.created_at >= _LEFT_WAITING
        and not (status.receipts or status.debited or status.unresolved)
    )

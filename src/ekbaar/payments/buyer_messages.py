"""What a buyer can truthfully be told of an order's status. The catalogues in `locales/` translate it."""

from collections.abc import Iterator

from babel.dates import format_date

from ekbaar.core.clock import day_of
from ekbaar.core.methods import Method
from ekbaar.core.money import format_paise
from ekbaar.payments.languages import SOURCE_LANGUAGE, TRANSLATIONS, Translate, translatable
from ekbaar.payments.order_status import OrderStatus, Outcome, Receipt, RefundProgress
from ekbaar.payments.records import RefundStatus, SurplusReason
from ekbaar.providers.interface.gateway import DisputeState

METHOD_NAMES = {
    Method.UPI_INTENT: translatable("UPI app"),
    Method.UPI_QR: translatable("UPI QR code"),
    Method.CARD: translatable("Card"),
    Method.NETBANKING: translatable("Netbanking"),
    Method.WALLET: translatable("Wallet"),
}
_SURPLUS = {
    SurplusReason.AMOUNT_MISMATCH: translatable(
        "We received {amount}, which is not the amount of your order."
    ),
    SurplusReason.DUPLICATE: translatable("We received a second payment of {amount}, which was not needed."),
    SurplusReason.LATE: translatable("We received {amount} after your order had closed."),
}
# An attempt that has failed or expired can still succeed, and the shop may then accept it. So no refund is promised.
_CONFIRMED_OR_RETURNED = translatable(
    "If money has left your account, please do not pay again: your order will be confirmed, or the money returned."
)
_RETURNED = translatable("If money has left your account, it will be returned.")


def buyer_message(status: OrderStatus) -> str:
    return " ".join(filter(None, paragraphs(status)))


def paragraphs(status: OrderStatus, language: str = SOURCE_LANGUAGE) -> list[str]:
    """The first is about the outcome, and may be empty. Each other is about some other money."""
    _ = TRANSLATIONS[language].gettext
    first, others = list(_outcome(status, _)), []
    for receipt in status.receipts:
        if receipt.payment is status.payment:
            first += _gone_back(receipt, _, language)
        else:
            why = _(_SURPLUS[receipt.payment.surplus_reason or SurplusReason.DUPLICATE])
            others.append([why.format(amount=format_paise(receipt.payment.amount_paise))])
            others[-1] += _gone_back(receipt, _, language)
    if status.requested_paise:
        requested = _("A refund of {amount} has been asked for, and is not yet approved.")
        first.append(requested.format(amount=format_paise(status.requested_paise)))
    others.append(list(_other_attempts(status, _)))
    return [" ".join(first), *(" ".join(each) for each in others if each)]


def _outcome(status: OrderStatus, _: Translate) -> Iterator[str]:
    match status.outcome:
        case Outcome.PAID if status.payment and not status.payment.method:
            yield _("Your order is confirmed, and there was nothing to pay.")
        case Outcome.PAID:
            yield _("Your payment has been received.")
        case Outcome.LATE:
            yield _(
                "Your payment reached us after your order had expired. Please do not pay again: "
                "the shop will either confirm your order or refund you in full."
            )
        case Outcome.DEBITED:
            yield _("We are waiting for your bank to confirm this payment. Please do not pay again.")
        case Outcome.STARTING:
            yield _("Your payment is starting.")
        case Outcome.PAYABLE:
            yield _("Your payment has started. If you have already paid, please do not pay again.")
        case Outcome.TIME_UP:
            yield _("The time to pay is over.")
            yield _(_CONFIRMED_OR_RETURNED)
        case Outcome.FAILED | Outcome.NOT_STARTED:
            has_failed = status.outcome is Outcome.FAILED
            yield (
                _("This payment did not go through.") if has_failed else _("We could not start this payment.")
            )
            yield _(_CONFIRMED_OR_RETURNED)
            yield _("If none has, you can try again.")
        case Outcome.EXPIRED | Outcome.CANCELLED:
            is_expired = status.outcome is Outcome.EXPIRED
            yield _("The time to pay is over.") if is_expired else _("This order can no longer be paid.")
            is_in_doubt = bool(status.unresolved or status.debited) or (
                status.was_offered and not status.receipts
            )
            if is_in_doubt:
                yield _(_CONFIRMED_OR_RETURNED if is_expired else _RETURNED)
            if is_in_doubt and is_expired:
                yield _("If none has, you can place a new order.")
            else:
                yield _("To buy these items, place a new order.")
        case Outcome.UNPAID:
            if status.has_declined_try or (status.was_offered and not (status.receipts or status.unresolved)):
                yield _(_CONFIRMED_OR_RETURNED)


def _other_attempts(status: OrderStatus, _: Translate) -> Iterator[str]:
    if status.debited:
        yield _("Your bank has yet to confirm another payment that you made.")
    if status.unresolved:
        names = dict.fromkeys(_(METHOD_NAMES[each.chosen_method]) for each in status.unresolved)
        yield _("We have no result yet for a payment that you began ({method}).").format(
            method=", ".join(names)
        )
    if not (status.debited or status.unresolved):
        if status.outcome is Outcome.PAID and status.has_declined_try:
            yield _("If money left your account for an earlier try, it will be returned.")
    elif status.outcome is Outcome.PAID:
        yield _("If it goes through too, we will refund it.")
    elif status.outcome not in (Outcome.EXPIRED, Outcome.CANCELLED):
        yield _(
            "If you have paid that way, do not pay again. If you pay twice, the second payment is refunded."
        )


def _gone_back(receipt: Receipt, _: Translate, language: str) -> Iterator[str]:
    for each in receipt.refunds:
        if credit_paise := each.refund.store_credit_paise:
            yield _("{amount} goes back to you as store credit.").format(amount=format_paise(credit_paise))
        if each.refund.amount_paise:
            yield from _refund(each, _, language)
    for dispute in receipt.disputes:
        amount = format_paise(dispute.amount_paise)
        if dispute.is_undecided:
            yield _("Your bank has raised a dispute over {amount}, which is not decided yet.").format(
                amount=amount
            )
        elif dispute.status is DisputeState.LOST and dispute.at_stake_paise:
            yield _("The dispute over {amount} went your way, so that comes back through your bank.").format(
                amount=amount
            )


def _refund(progress: RefundProgress, _: Translate, language: str) -> Iterator[str]:
    refund, last = progress.refund, progress.last_try
    at = last.changed_at if last and refund.status is RefundStatus.SUCCEEDED else refund.created_at
    facts = {
        "amount": format_paise(refund.amount_paise),
        "day": format_date(day_of(at), "d MMMM y", locale=f"{language}_IN"),
    }
    if progress.is_in_doubt:
        yield _("A refund of {amount} is on hold, since you may be getting that money another way.").format(
            **facts
        )
    elif refund.status is RefundStatus.FAILED:
        yield _("A refund of {amount} did not go through. We still owe it to you.").format(**facts)
    elif progress.is_under_way:
        yield _("A refund of {amount} was started on {day}.").format(**facts)
    elif refund.status is RefundStatus.PENDING:
        yield _("We owe you {amount}, and are arranging its refund.").format(**facts)
    elif refund.payout_id:
        yield _("We sent {amount} to the bank account that you gave us.").format(**facts)
    else:
        yield _("{amount} was refunded on {day}.").format(**facts)
        if last and last.arn:
            yield _("Your bank can trace it by the reference {reference}.").format(reference=last.arn)

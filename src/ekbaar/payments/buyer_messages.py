"""What a buyer may truthfully be told about a payment."""

from ekbaar.core.languages import Language, Phrase
from ekbaar.core.money import format_paise
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.records import CheckoutStatus, Payment, PaymentStatus, SurplusReason

_RECEIVED = Phrase("Your payment has been received.", "आपका भुगतान मिल गया है।")
_REFUNDED = Phrase("{refunded} has been refunded.", "{refunded} का रिफ़ंड हो चुका है।")
_AWAITS_SHOP = Phrase(
    "Your payment reached us after your order had expired. Please do not pay again: "
    "the shop will either confirm your order or refund you in full.",
    "आपका भुगतान ऑर्डर का समय खत्म होने के बाद मिला। कृपया दोबारा भुगतान न करें: "
    "दुकान या तो आपका ऑर्डर कन्फ़र्म करेगी या पूरे पैसे लौटा देगी।",
)
_WHY_SURPLUS = {
    SurplusReason.AMOUNT_MISMATCH: Phrase(
        "This payment was not for the amount of your order.", "इस भुगतान की रकम आपके ऑर्डर की रकम से अलग थी।"
    ),
    SurplusReason.DUPLICATE: Phrase(
        "Your order was already paid for, so this payment was not needed.",
        "आपके ऑर्डर का भुगतान पहले ही हो चुका था, इसलिए इस भुगतान की ज़रूरत नहीं थी।",
    ),
    SurplusReason.LATE: Phrase(
        "This payment reached us after your order had closed.", "यह भुगतान आपका ऑर्डर बंद होने के बाद मिला।"
    ),
}
_BEING_RETURNED = Phrase("It is being refunded in full.", "इसके पूरे पैसे लौटाए जा रहे हैं।")
_RETURNED = Phrase("It has been refunded in full.", "इसके पूरे पैसे लौटा दिए गए हैं।")
_FAILED = Phrase(
    "This payment did not go through. If money left your account, it will be returned.",
    "यह भुगतान पूरा नहीं हुआ। अगर आपके खाते से पैसे कटे हैं, तो वे वापस आ जाएँगे।",
)
_TRY_AGAIN = Phrase("You can try again.", "आप फिर से कोशिश कर सकते हैं।")
_PAID_OTHERWISE = Phrase(
    "Your order is paid, so do not pay again. If this payment went through too, we will refund it.",
    "आपके ऑर्डर का भुगतान हो चुका है, इसलिए दोबारा भुगतान न करें। अगर इस भुगतान के पैसे भी कटे हैं, तो हम उन्हें लौटा देंगे।",
)
_NOT_STARTED = Phrase(
    "We could not start this payment. If money has left your account, do not pay again.",
    "हम यह भुगतान शुरू नहीं कर पाए। अगर आपके खाते से पैसे कट गए हैं, तो दोबारा भुगतान न करें।",
)
_ELSE_TRY_AGAIN = Phrase("If none has, you can try again.", "अगर नहीं कटे हैं, तो फिर से कोशिश करें।")
_AWAITS_BANK = Phrase(
    "We are waiting for your bank to confirm this payment. Please do not pay again.",
    "हम आपके बैंक से इस भुगतान की पुष्टि का इंतज़ार कर रहे हैं। कृपया दोबारा भुगतान न करें।",
)


def buyer_message(
    aggregate: CheckoutAggregate, payment: Payment, language: Language = Language.ENGLISH
) -> str:
    refunded_paise = aggregate.refunded_paise(payment)
    refunded = format_paise(refunded_paise) if refunded_paise else ""
    return " ".join(
        each.say(language, refunded=refunded) for each in _phrases(aggregate, payment, refunded_paise)
    )


def _phrases(aggregate: CheckoutAggregate, payment: Payment, refunded_paise: int) -> list[Phrase]:
    if payment.status is PaymentStatus.SUCCEEDED:
        return [_RECEIVED, _REFUNDED] if refunded_paise else [_RECEIVED]
    if payment.decide_by:
        return [_AWAITS_SHOP]
    if payment.surplus_reason:
        is_returned = refunded_paise >= payment.amount_paise
        return [_WHY_SURPLUS[payment.surplus_reason], _RETURNED if is_returned else _BEING_RETURNED]

    is_open, seems_debited = (
        aggregate.checkout.status is CheckoutStatus.OPEN,
        aggregate.seems_debited(payment),
    )
    if payment.status is PaymentStatus.FAILED and not seems_debited:
        return [_FAILED, _TRY_AGAIN] if is_open else [_FAILED]
    if aggregate.successful_payment:
        return [_PAID_OTHERWISE]
    if payment.status is PaymentStatus.PENDING and not payment.next_action_issued and not seems_debited:
        return [_NOT_STARTED, _ELSE_TRY_AGAIN] if is_open else [_NOT_STARTED]
    return [_AWAITS_BANK]

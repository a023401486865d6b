"""A checkout's records as the API and events show them."""

from collections import Counter, defaultdict
from datetime import date, datetime
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from ekbaar.core.fields import Metadata
from ekbaar.core.methods import Method
from ekbaar.core.money import MAX_AMOUNT_PAISE
from ekbaar.core.settings import Settings
from ekbaar.payments.aggregate import CheckoutAggregate, Remainder
from ekbaar.payments.buyer_messages import buyer_message
from ekbaar.payments.order_status import order_status
from ekbaar.payments.records import (
    Answer,
    Charge,
    Checkout,
    CheckoutStatus,
    Dispute,
    Origin,
    Payment,
    PaymentStatus,
    Refund,
    RefundStatus,
    SellerOrder,
    Source,
    Step,
    Supply,
    SurplusReason,
)
from ekbaar.payments.requests import BorneBy
from ekbaar.providers.interface.gateway import Card, DisputeState
from ekbaar.tax.deductions import Deduction, Head

Viewable = Checkout | Payment | Refund | Dispute


class Share(Struct, frozen=True):
    seller_order_id: str
    seller_id: str | None
    amount_paise: int
    reference: str | None
    description: str | None
    metadata: Metadata


class RefundView(Struct, frozen=True, kw_only=True):
    id: str
    checkout_id: str
    order_id: str
    payment_id: str
    status: RefundStatus
    amount_paise: int
    store_credit_paise: int  # of that, what the shop gives back as credit
    origin: Origin
    source: Source
    borne_by: BorneBy | None  # None unless its source is the sale
    seller_orders: list[Share]
    reason: str | None
    provider: str
    provider_refund_id: str | None
    arn: str | None
    payout_id: str | None
    pending_reason: str | None
    failure_reason: str | None
    tries: int
    next_try_at: datetime | None
    created_at: datetime


class DisputeView(Struct, frozen=True, kw_only=True):
    id: str
    checkout_id: str
    order_id: str
    payment_id: str
    status: DisputeState
    phase: str
    amount_paise: int
    taken_paise: int
    seller_orders: list[Share]  # what the sellers bear of what was taken
    seller_order_ids: tuple[str, ...]  # those that it has been put on
    reason: str | None
    respond_by: datetime | None
    answer: Answer | None
    provider: str
    provider_dispute_id: str
    refund_id: str | None  # if the aggregator paid it by a refund
    created_at: datetime


class NextAction(Struct, frozen=True):
    type: Literal["upi_intent", "upi_qr", "redirect"]
    uri: str


class PaymentView(Struct, frozen=True, kw_only=True):
    id: str
    checkout_id: str
    order_id: str
    status: PaymentStatus
    method: Method | None
    amount_paise: int
    store_credit_paise: int
    currency: Literal["INR"] = "INR"
    metadata: Metadata  # its checkout's
    seller_orders: list[Share]  # these and the store credit are the cart's, if it paid for that or yet may
    refunded_paise: int
    disputed_paise: int
    refundable_paise: int
    provider: str
    provider_order_id: str | None
    provider_payment_id: str | None
    utr: str | None
    card: Card | None
    pending_reason: str | None
    failure_reason: str | None
    surplus_reason: SurplusReason | None
    decide_by: datetime | None
    replaced_by: str | None
    next_action: NextAction | None
    buyer_message: str
    history: tuple[Step, ...]
    refunds: list[RefundView]
    disputes: list[DisputeView]
    created_at: datetime


class SellerOrderStatus(StrEnum):
    UNPAID = "UNPAID"
    PAID = "PAID"  # and not yet delivered
    DELIVERED = "DELIVERED"
    ON_HOLD = "ON_HOLD"
    RELEASED = "RELEASED"
    REFUNDED = "REFUNDED"  # in full


class SellerOrderView(Struct, frozen=True, kw_only=True):
    id: str
    checkout_id: str
    order_id: str
    status: SellerOrderStatus
    seller_id: str | None
    reference: str | None
    description: str | None
    metadata: Metadata
    supply: Supply
    supplied_on: date | None
    return_window_days: int | None
    amount_paise: int
    discount_paise: int
    taxable_paise: int
    exempt_paise: int
    commission_paise: int
    withheld_paise: dict[Head, int]  # commission and tax, less what refunds have given back
    refunded_paise: int  # asked for, whether or not it has reached the buyer
    refundable_paise: int
    charged_back_paise: int
    delivered_at: datetime | None
    release_at: datetime | None
    hold_reason: str | None
    unsettled_case_id: str | None  # the `not_settled` case for which it is withheld, open or closed
    released_paise: int
    created_at: datetime


class FeeView(Struct, frozen=True, kw_only=True):
    id: str  # to refund it, give this as the `seller_order_id`
    kind: str
    amount_paise: int
    discount_paise: int
    refunded_paise: int
    refundable_paise: int


class BuyerView(Struct, frozen=True):
    id: str


class CheckoutView(Struct, frozen=True, kw_only=True):
    id: str
    order_id: str
    status: CheckoutStatus
    amount_paise: int
    store_credit_paise: int
    currency: Literal["INR"] = "INR"
    metadata: Metadata
    buyer: BuyerView  # without contacts, which would otherwise spread into every event and subscriber
    ship_to_state: str | None
    is_b2b: bool
    seller_orders: list[SellerOrderView]
    fees: list[FeeView]
    payments: list[PaymentView]
    pay_url: str
    client_token: str
    created_at: datetime
    admit_at: datetime | None  # if the waiting room made it wait, it cannot be paid before this
    expires_at: datetime
    paid_at: datetime | None


class CheckoutStatusView(Struct, frozen=True, kw_only=True):
    """All that a buyer's app may know. The payment is the one that succeeded, or else the one that was last used."""

    id: str
    order_id: str
    status: CheckoutStatus
    amount_paise: int
    expires_at: datetime
    payment_status: PaymentStatus | None
    buyer_message: str | None
    next_action: NextAction | None


def view(aggregate: CheckoutAggregate, record: Viewable, settings: Settings) -> Struct:
    match record:
        case Checkout():
            return checkout_view(aggregate, settings)
        case Payment():
            return payment_view(aggregate, record, settings)
        case Refund():
            return refund_view(aggregate, record)
        case Dispute():
            return dispute_view(aggregate, record)


def pay_url(checkout: Checkout, settings: Settings) -> str:
    return f"{settings.public_url}/pay/{checkout.id}/{checkout.pay_token}"


def checkout_status_view(aggregate: CheckoutAggregate, settings: Settings) -> CheckoutStatusView:
    checkout, status = aggregate.checkout, order_status(aggregate)
    payment = status.payment or next(reversed(aggregate.all(Payment)), None)
    return CheckoutStatusView(
        id=checkout.id,
        order_id=checkout.order_id,
        status=checkout.status,
        amount_paise=checkout.amount_paise,
        expires_at=checkout.expires_at,
        payment_status=payment.status if payment else None,
        buyer_message=buyer_message(status) if payment else None,
        next_action=_next_action(aggregate, payment, settings) if payment else None,
    )


def checkout_view(aggregate: CheckoutAggregate, settings: Settings) -> CheckoutView:
    checkout, remainders, refundable = aggregate.checkout, aggregate.remainders(), _refundable(aggregate)
    # Once it has closed, the message is the same whichever attempt the buyer is looking at.
    message = "" if checkout.status is CheckoutStatus.OPEN else buyer_message(order_status(aggregate))
    return CheckoutView(
        id=checkout.id,
        order_id=checkout.order_id,
        status=checkout.status,
        amount_paise=checkout.amount_paise,
        store_credit_paise=checkout.store_credit_paise,
        metadata=checkout.metadata,
        buyer=BuyerView(checkout.buyer_id),
        ship_to_state=checkout.ship_to_state,
        is_b2b=checkout.is_b2b,
        seller_orders=seller_order_views(aggregate),
        fees=[
            FeeView(
                id=fee.id,
                kind=fee.kind,
                amount_paise=fee.amount_paise,
                discount_paise=fee.discount_paise,
                refunded_paise=fee.amount_paise - fee.discount_paise - remainders[fee.id].refundable_paise,
                refundable_paise=refundable.get(fee.id, 0),
            )
            for fee in aggregate.all(SellerOrder)
            if fee.kind != "goods"
        ],
        payments=[payment_view(aggregate, payment, settings, message) for payment in aggregate.all(Payment)],
        pay_url=pay_url(checkout, settings),
        client_token=checkout.pay_token,
        created_at=checkout.created_at,
        admit_at=checkout.admit_at,
        expires_at=checkout.expires_at,
        paid_at=checkout.paid_at,
    )


def seller_order_views(aggregate: CheckoutAggregate) -> list[SellerOrderView]:
    checkout, remainders, refundable = aggregate.checkout, aggregate.remainders(), _refundable(aggregate)
    withheld: dict[str | None, Counter[Head]] = defaultdict(Counter)
    for each in aggregate.all(Deduction):
        for head, paise in each.by_head():
            withheld[each.seller_order_id][head] += paise
    return [
        SellerOrderView(
            id=order.id,
            checkout_id=order.checkout_id,
            order_id=checkout.order_id,
            status=seller_order_status(checkout, order, remainders[order.id]),
            seller_id=order.seller_id,
            reference=order.reference,
            description=order.description,
            metadata=order.metadata,
            supply=order.supply,
            supplied_on=order.supplied_on,
            return_window_days=order.return_window_days,
            amount_paise=order.amount_paise,
            discount_paise=order.discount_paise,
            taxable_paise=order.taxable_paise,
            exempt_paise=order.exempt_paise,
            commission_paise=order.commission_paise,
            withheld_paise=dict(+withheld[order.id]) if order.id in withheld else {},
            refunded_paise=order.amount_paise - order.discount_paise - remainders[order.id].refundable_paise,
            refundable_paise=refundable.get(order.id, 0),
            charged_back_paise=remainders[order.id].charged_back_paise,
            delivered_at=order.delivered_at,
            release_at=order.release_at,
            hold_reason=order.hold_reason,
            unsettled_case_id=order.unsettled_case_id,
            released_paise=order.released_paise,
            created_at=checkout.created_at,
        )
        for order in aggregate.all(SellerOrder)
        if order.kind == "goods"
    ]


def seller_order_status(checkout: Checkout, order: SellerOrder, left: Remainder) -> SellerOrderStatus:
    if checkout.paid_at is None:
        return SellerOrderStatus.UNPAID
    if order.amount_paise and not left.price_paise:
        return SellerOrderStatus.REFUNDED
    if order.hold_reason or order.unsettled_case_id:
        return SellerOrderStatus.ON_HOLD
    if order.released_paise:
        return SellerOrderStatus.RELEASED
    return SellerOrderStatus.DELIVERED if order.delivered_at else SellerOrderStatus.PAID


def payment_view(
    aggregate: CheckoutAggregate, payment: Payment, settings: Settings, message: str = ""
) -> PaymentView:
    """`message` is the order's `buyer_message`, if the caller has it already."""
    charge = _charge_to_show(aggregate, payment)
    is_for_cart = payment.status is PaymentStatus.SUCCEEDED or payment.decide_by is not None
    lines = [each for each in aggregate.all(SellerOrder) if each.kind == "goods"] if is_for_cart else []
    return PaymentView(
        id=payment.id,
        checkout_id=payment.checkout_id,
        order_id=aggregate.checkout.order_id,
        status=payment.status,
        method=payment.method,
        amount_paise=payment.amount_paise,
        store_credit_paise=aggregate.checkout.store_credit_paise if is_for_cart else 0,
        metadata=aggregate.checkout.metadata,
        seller_orders=[_share(each, each.amount_paise - each.discount_paise) for each in lines],
        refunded_paise=aggregate.refunded_paise(payment),
        disputed_paise=aggregate.disputed_paise(payment),
        refundable_paise=aggregate.refundable_paise(payment),
        provider=payment.provider,
        provider_order_id=payment.provider_order_id,
        provider_payment_id=charge.id if charge else None,
        utr=charge.utr if charge else None,
        card=charge.card if charge else None,
        pending_reason=payment.pending_reason,
        failure_reason=payment.failure_reason,
        surplus_reason=payment.surplus_reason,
        decide_by=payment.decide_by,
        replaced_by=payment.replaced_by,
        next_action=_next_action(aggregate, payment, settings),
        buyer_message=message or buyer_message(order_status(aggregate, chosen_id=payment.id)),
        history=payment.history,
        refunds=[refund_view(aggregate, refund) for refund in aggregate.refunds_of(payment)],
        disputes=[dispute_view(aggregate, dispute) for dispute in aggregate.disputes_of(payment)],
        created_at=payment.created_at,
    )


def refund_view(aggregate: CheckoutAggregate, refund: Refund) -> RefundView:
    attempts = aggregate.attempts_of(refund)
    has_failed, shares = refund.status is RefundStatus.FAILED, _shares(aggregate, refund.id)
    is_on_lines = shares or (refund.status is RefundStatus.CANCELLED and aggregate.reversals_of(refund.id))
    return RefundView(
        id=refund.id,
        checkout_id=refund.checkout_id,
        order_id=aggregate.checkout.order_id,
        payment_id=refund.payment_id,
        status=refund.status,
        amount_paise=refund.amount_paise + refund.store_credit_paise,
        store_credit_paise=refund.store_credit_paise,
        origin=refund.origin,
        source=refund.source,
        borne_by=("seller" if is_on_lines else "marketplace") if refund.source is Source.SALE else None,
        seller_orders=shares,
        reason=refund.reason,
        provider=refund.provider,
        provider_refund_id=attempts[-1].provider_refund_id if attempts else None,
        arn=attempts[-1].arn if attempts else None,
        payout_id=refund.payout_id,
        pending_reason=refund.pending_reason,
        failure_reason=attempts[-1].failure_reason if has_failed and attempts else None,
        tries=len(attempts),
        next_try_at=refund.due_at if has_failed else None,
        created_at=refund.created_at,
    )


def dispute_view(aggregate: CheckoutAggregate, dispute: Dispute) -> DisputeView:
    refund = aggregate.refund_paying(dispute)
    return DisputeView(
        id=dispute.id,
        checkout_id=dispute.checkout_id,
        order_id=aggregate.checkout.order_id,
        payment_id=dispute.payment_id,
        status=dispute.status,
        phase=dispute.phase,
        amount_paise=dispute.amount_paise,
        taken_paise=dispute.taken_paise,
        seller_orders=_shares(aggregate, dispute.id),
        seller_order_ids=dispute.seller_order_ids,
        reason=dispute.reason,
        respond_by=dispute.respond_by,
        answer=dispute.answer,
        provider=dispute.provider,
        provider_dispute_id=dispute.provider_dispute_id,
        refund_id=refund.id if refund else None,
        created_at=dispute.created_at,
    )


def _charge_to_show(aggregate: CheckoutAggregate, payment: Payment) -> Charge | None:
    """The captured one, or else the latest."""
    if payment.is_captured:
        return aggregate.find(Charge, (payment.charge_id, payment.provider))
    return next(reversed(aggregate.charges_of(payment)), None)


def _next_action(aggregate: CheckoutAggregate, payment: Payment, settings: Settings) -> NextAction | None:
    if payment.next_action is None or not aggregate.is_payable(payment) or aggregate.seems_debited(payment):
        return None
    if payment.is_hosted:
        return NextAction("redirect", f"{pay_url(aggregate.checkout, settings)}/go/{payment.id}")
    return NextAction("upi_qr" if payment.method is Method.UPI_QR else "upi_intent", payment.next_action.uri)


def _shares(aggregate: CheckoutAggregate, cause_id: str) -> list[Share]:
    totals, discounts = Counter[str](), Counter[str]()
    for each in aggregate.reversals_of(cause_id):
        totals[each.seller_order_id] += each.refunded_paise + each.charged_back_paise
        discounts[each.seller_order_id] += each.discount_paise
    return [
        _share(aggregate.get(SellerOrder, key), paise)
        for key, paise in totals.items()
        if paise or discounts[key]
    ]


def _share(order: SellerOrder, paise: int) -> Share:
    return Share(order.id, order.seller_id, paise, order.reference, order.description, order.metadata)


def _refundable(aggregate: CheckoutAggregate) -> dict[str, int]:
    """By line: the most that a refund may ask for."""
    if (payment := aggregate.successful_payment) is None:
        return {}
    most_paise = (
        aggregate.refundable_paise(payment) if aggregate.disputed_paise(payment) else MAX_AMOUNT_PAISE
    )
    return {key: min(paise, most_paise) for key, paise in aggregate.undisputed_by_order().items()}

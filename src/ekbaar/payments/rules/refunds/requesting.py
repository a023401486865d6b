"""What we owe a buyer, and whose money it is. `refund_sending` and `refund_results` move the money."""

from collections import Counter
from collections.abc import Mapping

from ekbaar.core.errors import Invalid
from ekbaar.core.money import MIN_TRANSFER_PAISE, format_paise, split
from ekbaar.ledger import accounts
from ekbaar.ledger.journals import credit, debit
from ekbaar.payments.change import Change, Trouble
from ekbaar.payments.records import Origin, Payment, PaymentStatus, Refund, RefundStatus, Source, Wait
from ekbaar.payments.refusals import (
    Disputed,
    KeyReused,
    NotRefundable,
    RefundTooLarge,
    TooMany,
    WrongRefundState,
)
from ekbaar.payments.requests import AssignRequest, RefundRequest
from ekbaar.payments.rules import refund_journals, refund_repeats, withholding
from ekbaar.payments.sale import Sale
from ekbaar.providers.interface import RefundState

# Enough to return each order of the largest cart in two parts.
MAX_REFUNDS = 1000


def ask(
    change: Change, payment_id: str, request: RefundRequest, origin: Origin = Origin.SHOP
) -> tuple[str, bool]:
    """The refund's id, and whether this request has been here before."""
    sale, payment = change.sale, change.sale.get(Payment, payment_id)
    if earlier := change.earlier_result():
        return earlier, True
    if payment.status is not PaymentStatus.SUCCEEDED:
        raise NotRefundable(payment)
    if forgotten := refund_repeats.answer_to(change, payment, request):
        _claim(change, forgotten, request, origin)
        return forgotten.id, True
    if request.amount_paise < MIN_TRANSFER_PAISE:
        raise Invalid("amount_paise", f"aggregators refund no less than {format_paise(MIN_TRANSFER_PAISE)}")
    refundable_paise = max(sale.free_paise(payment), 0)
    if request.amount_paise > payment.amount_paise - sale.promised_paise(payment):
        raise RefundTooLarge(payment.id, refundable_paise)
    if request.amount_paise > refundable_paise:
        raise Disputed(payment, sale.disputed_paise(payment), refundable_paise)
    if len(sale.all(Refund)) >= MAX_REFUNDS:
        raise TooMany("refunds on one checkout", MAX_REFUNDS)

    if request.seller_order_id:
        shares = _checked(sale, "seller_order_id", {request.seller_order_id: request.amount_paise})
    elif not (shares := _obvious_shares(sale, request.amount_paise)):
        raise Invalid("seller_order_id", "is needed for a part refund of a cart with several seller orders")
    refund_id = refund_repeats.marked_id(change)
    refund = owe(change, payment, request.amount_paise, origin, Source.SALE, request.reason, refund_id)
    _promise(change, refund, shares)
    change.bind_key(refund.id)
    return refund.id, False


def owe(
    change: Change,
    payment: Payment,
    amount_paise: int,
    origin: Origin,
    source: Source,
    reason: str | None,
    refund_id: str | None = None,
) -> Refund:
    return change.add(
        Refund(
            id=refund_id or change.sources.new_id("ref"),
            checkout_id=payment.checkout_id,
            payment_id=payment.id,
            provider=payment.provider,
            amount_paise=amount_paise,
            origin=origin,
            source=source,
            reason=reason,
            created_at=change.now,
            due_at=change.now,
        )
    )


def owe_for_outsider(
    change: Change, payment: Payment, amount_paise: int, forgotten_id: str | None = None
) -> Refund:
    """For a refund that somebody made at the aggregator, or that we made under `forgotten_id`."""
    reason = refund_repeats.FORGOTTEN if forgotten_id else None
    if payment.status is PaymentStatus.SURPLUS:
        return owe(change, payment, amount_paise, Origin.PROVIDER, Source.SURPLUS, reason, forgotten_id)
    shares = _clear_shares(change.sale, payment, amount_paise)
    source = Source.SALE if shares else Source.UNASSIGNED
    refund = owe(change, payment, amount_paise, Origin.PROVIDER, source, reason, forgotten_id)
    if shares:
        _promise(change, refund, shares)
    else:
        refund_journals.promise_from_suspense(change, refund)
        ask_who_bears(
            change, refund, "before the database was restored" if forgotten_id else "not through Ekbaar"
        )
    return refund


def ask_who_bears(change: Change, refund: Refund, how: str) -> None:
    payment = change.sale.get(Payment, refund.payment_id)
    or_else = ", or which dispute it pays" if change.sale.disputes_of(payment) else ""
    change.open_case(
        Trouble.REFUND_UNASSIGNED,
        refund.id,
        refund.amount_paise,
        f"{format_paise(refund.amount_paise)} was refunded at {payment.provider}, {how}. "
        f"Say which seller bears it{or_else}: POST /v1/refunds/{refund.id}/assign.",
        ours={
            "left_paise": change.sale.refundable_by_order(),
            "disputed_paise": change.sale.disputed_paise(payment),
        },
        theirs={"payment_id": payment.charge_id, "refunded_paise": refund.amount_paise},
    )


def return_surplus(change: Change) -> None:
    """A refund that has never been sent gives way to a dispute or another refund, and what is left is owed anew."""
    for payment in change.sale.all(Payment):
        if payment.status is not PaymentStatus.SURPLUS or payment.decide_by:
            continue
        for refund in change.sale.refunds_of(payment):
            is_unsent = refund.status is RefundStatus.PENDING and not change.sale.tries_of(refund)
            if is_unsent and not refund.payout_id and change.sale.free_paise(payment) < 0:
                cancel(change, refund.id)
        if (free_paise := change.sale.free_paise(payment)) > 0:
            refund_id = refund_repeats.surplus_id(change)
            owe(
                change,
                payment,
                free_paise,
                Origin.AUTOMATIC,
                Source.SURPLUS,
                payment.surplus_reason,
                refund_id,
            )


def assign(change: Change, refund_id: str, request: AssignRequest) -> None:
    refund = change.sale.get(Refund, refund_id)
    if refund.source is not Source.UNASSIGNED or refund.status is RefundStatus.CANCELLED:
        raise WrongRefundState(refund, "it is already settled who bears it")
    _assign(change, refund, shares_in(change.sale, refund, request), request.marketplace_paise)


def shares_in(sale: Sale, refund: Refund, request: AssignRequest) -> Mapping[str, int]:
    """Refuses a request that does not fit the refund."""
    shares = Counter[str]()
    for part in request.seller_orders:
        shares[part.seller_order_id] += part.amount_paise
    if shares.total() + request.marketplace_paise != refund.amount_paise:
        raise Invalid("seller_orders", f"with marketplace_paise, must add up to {refund.amount_paise}")
    if shares and sale.get(Payment, refund.payment_id).status is not PaymentStatus.SUCCEEDED:
        raise Invalid("seller_orders", "cannot bear a refund of surplus money")
    return _checked(sale, "seller_orders", shares)


def cancel(change: Change, refund_id: str) -> None:
    """The only way in which money that was promised to a buyer goes back to a seller."""
    sale, refund = change.sale, change.sale.get(Refund, refund_id)
    if refund.status is RefundStatus.CANCELLED:
        return
    if not is_at_rest(sale, refund):
        raise WrongRefundState(refund, "the aggregator may have it, so it cannot be called back")
    if refund.source is Source.SURPLUS and sale.free_paise(sale.get(Payment, refund.payment_id)) >= 0:
        raise WrongRefundState(refund, "this money is the buyer's own")

    abandon_try(change, refund)
    change.update(refund, status=RefundStatus.CANCELLED, pending_reason=None, due_at=None)
    for kind in (
        Trouble.REFUND_FAILED,
        Trouble.REFUND_STUCK,
        Trouble.REFUND_UNASSIGNED,
        Trouble.REFUND_REPEATED,
    ):
        change.close_case(kind, refund.id, "The refund was cancelled.")
    refund_journals.take_back_promise(change, refund)


def abandon_try(change: Change, refund: Refund) -> None:
    """For a refund at rest. Should the aggregator report this try after all, it is believed."""
    if in_flight := change.sale.try_in_flight(refund):
        change.update(in_flight, state=RefundState.FAILED, failure_reason="abandoned", changed_at=change.now)


def is_at_rest(sale: Sale, refund: Refund) -> bool:
    """Still owed, and nothing that we sent can pay it now."""
    if refund.payout_id is not None:
        return False
    if refund.status is RefundStatus.PENDING:
        in_flight = sale.try_in_flight(refund)
        may_exist = in_flight is not None and bool(in_flight.sent_at or in_flight.provider_refund_id)
        return not may_exist or refund.pending_reason == Wait.KEY_EXPIRED
    return refund.status is RefundStatus.FAILED


def _promise(change: Change, refund: Refund, shares: Mapping[str, int]) -> None:
    lines = [
        *withholding.take_back(change, refund, shares),
        credit(accounts.BUYER_PAYABLE, refund.amount_paise),
    ]
    change.book("refund_asked", refund.id, lines)


def _claim(change: Change, refund: Refund, request: RefundRequest, origin: Origin) -> None:
    """The request tells what the aggregator could not: who asked, why, and which seller bears it."""
    if request.amount_paise != refund.amount_paise:
        raise KeyReused
    if refund.origin is Origin.PROVIDER:
        change.update(refund, origin=origin, reason=request.reason)
    if refund.source is Source.UNASSIGNED and refund.status is not RefundStatus.CANCELLED:
        named = {request.seller_order_id: refund.amount_paise} if request.seller_order_id else None
        if shares := named or _obvious_shares(change.sale, refund.amount_paise):
            _assign(change, refund, _checked(change.sale, "seller_order_id", shares), 0)
    change.bind_key(refund.id)


def _assign(change: Change, refund: Refund, shares: Mapping[str, int], marketplace_paise: int) -> None:
    change.book(
        "refund_assigned",
        refund.id,
        [
            *withholding.take_back(change, refund, shares),
            debit(accounts.REFUND_LOSSES, marketplace_paise),
            credit(accounts.SUSPENSE, refund.amount_paise),
        ],
        key=refund_journals.next_key(change.sale, refund),
    )
    change.update(refund, source=Source.SALE, is_automatic=False)
    change.close_case(Trouble.REFUND_UNASSIGNED, refund.id, "Assigned.")


def _checked(sale: Sale, field: str, shares: Mapping[str, int]) -> Mapping[str, int]:
    remainders = sale.remainders()
    for order_id, paise in shares.items():
        if order_id not in remainders:
            raise Invalid(field, f"{order_id} is not a seller order of this checkout")
        if paise > remainders[order_id].refundable_paise:
            raise RefundTooLarge(order_id, remainders[order_id].refundable_paise)
    return shares


def _obvious_shares(sale: Sale, amount_paise: int) -> Mapping[str, int]:
    """All of what is left, or part of the only seller order that has anything left. Otherwise nothing."""
    rooms = sale.refundable_by_order()
    left_paise = sum(rooms.values())
    if amount_paise == left_paise or (len(rooms) == 1 and amount_paise < left_paise):
        return dict(zip(rooms, split(amount_paise, list(rooms.values())), strict=True))
    return {}


def _clear_shares(sale: Sale, payment: Payment, amount_paise: int) -> Mapping[str, int]:
    """Unclear too if it may be a refund of ours paid by hand, or a chargeback under another name."""
    if sale.disputes_of(payment) or any(
        each.status is RefundStatus.FAILED for each in sale.refunds_of(payment)
    ):
        return {}
    return _obvious_shares(sale, amount_paise)

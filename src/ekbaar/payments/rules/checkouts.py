"""Opening, cancelling, expiring and reopening a checkout."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from ekbaar.core.errors import Invalid
from ekbaar.core.gst import require_current_state
from ekbaar.core.money import MAX_AMOUNT_PAISE, MIN_TRANSFER_PAISE, format_paise, split
from ekbaar.core.runtime import Runtime, shard_of
from ekbaar.core.settings import Settings
from ekbaar.core.vault import Vault
from ekbaar.infra.events.outbox import EventType
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.contacts import Contacts, encrypt_contacts, hash_email, hash_phone
from ekbaar.payments.errors import (
    BuyerErased,
    CheckoutCancelled,
    CheckoutExpired,
    CheckoutPaid,
    LatePaymentWaits,
    OrderIdReused,
)
from ekbaar.payments.records import Charge, Checkout, CheckoutStatus, OrderState, Payment, SellerOrder
from ekbaar.payments.requests import (
    Buyer,
    CheckoutRequest,
    DirectPayRequest,
    fingerprint,
    normalize_phone,
    without_buyer,
)
from ekbaar.payments.rules.lines import draft_line
from ekbaar.sellers.records import Seller

# A buyer who paid in time should not lose the order while we confirm it. This outlasts the quick checks.
_GRACE_FOR_CONFIRMING = timedelta(seconds=60)
# Anything earlier is a placeholder, such as the Unix epoch, and would make a crowd of guests one account.
_OLDEST_ACCOUNT = datetime(1990, 1, 1, tzinfo=UTC)


def draft(
    request: CheckoutRequest,
    sellers: Mapping[str, Seller],
    runtime: Runtime,
    settings: Settings,
    vault: Vault,
    shard: int = 0,
) -> CheckoutAggregate:
    """The checkout that this request opens, unless its order has one already."""
    require_current_state("ship_to_state", request.ship_to_state)
    prices = [order.amount_paise - order.discount_paise for order in request.seller_orders]
    for index, price_paise in enumerate(prices):
        if price_paise < 0:
            raise Invalid(f"seller_orders[{index}].discount_paise", "is more than amount_paise")
    fee_prices = [fee.amount_paise for fee in request.fees]
    total_paise = sum(prices) + sum(fee_prices) - request.discount_paise
    if total_paise < 0:
        raise Invalid("discount_paise", "is more than the cart")
    if request.store_credit_paise > total_paise:
        raise Invalid("store_credit_paise", f"is more than the cart, which comes to {total_paise}")
    if amount_paise := total_paise - request.store_credit_paise:
        _require_payable_total(
            "store_credit_paise" if request.store_credit_paise else "seller_orders", amount_paise
        )
    # A discount goes to the goods first. Whatever is left of it waives our own fees.
    spread = split(min(request.discount_paise, sum(prices)), prices)
    waived = split(request.discount_paise - sum(spread), fee_prices)

    checkout = _checkout(
        request,
        fingerprint(without_buyer(request)),
        amount_paise,
        request.ship_to_state,
        runtime,
        settings,
        vault,
        shard,
    )
    checkout = replace(
        checkout,
        store_credit_paise=request.store_credit_paise,
        metadata=request.metadata,
        is_b2b=request.is_b2b,
    )
    orders = [
        draft_line(order, f"seller_orders[{index}]", checkout, spread[index], sellers, runtime)
        for index, order in enumerate(request.seller_orders)
    ]
    fees = [
        SellerOrder(
            id=runtime.new_id("fee", shard_of(checkout.id)),
            checkout_id=checkout.id,
            kind=fee.kind,
            amount_paise=fee.amount_paise,
            discount_paise=waived_paise,
        )
        for fee, waived_paise in zip(request.fees, waived, strict=True)
    ]
    return CheckoutAggregate.of([checkout, *orders, *fees])


def draft_own_goods(
    request: DirectPayRequest, runtime: Runtime, settings: Settings, vault: Vault, shard: int = 0
) -> CheckoutAggregate:
    _require_payable_total("amount_paise", request.amount_paise)
    # Without the method, so that the buyer can try another for the same order.
    details = fingerprint(request.amount_paise, request.return_url)
    checkout = _checkout(request, details, request.amount_paise, None, runtime, settings, vault, shard)
    order = SellerOrder(
        id=runtime.new_id("sor", shard_of(checkout.id)),
        checkout_id=checkout.id,
        amount_paise=request.amount_paise,
    )
    return CheckoutAggregate.of([checkout, order])


def delay_admission(unsaved: CheckoutAggregate, admit_at: datetime) -> None:
    """Time in the waiting room uses up none of the checkout's lifetime."""
    lifetime = unsaved.checkout.expires_at - unsaved.checkout.created_at
    unsaved.put(replace(unsaved.checkout, admit_at=admit_at, expires_at=admit_at + lifetime))


def require_same_order(
    _: CheckoutChange, stored: Checkout, unsaved: CheckoutAggregate, *, on_any_device: bool = False
) -> None:
    asked = unsaved.checkout
    if stored.fingerprint != asked.fingerprint or not stored.has_buyer_of(asked, on_any_device=on_any_device):
        raise OrderIdReused(stored)


def require_not_paid_or_cancelled(aggregate: CheckoutAggregate) -> None:
    if aggregate.successful_payment:
        raise CheckoutPaid(aggregate.successful_payment)
    if aggregate.checkout.status is CheckoutStatus.CANCELLED:
        raise CheckoutCancelled(aggregate.checkout)


def cancel(change: CheckoutChange, checkout: Checkout) -> None:
    if checkout.status is CheckoutStatus.CANCELLED:
        return
    require_not_paid_or_cancelled(change.aggregate)
    if checkout.status is CheckoutStatus.EXPIRED:
        raise CheckoutExpired(checkout)
    change.update(checkout, status=CheckoutStatus.CANCELLED)


def choose_language(change: CheckoutChange, checkout: Checkout, language: str) -> None:
    change.update(checkout, language=language)


def reopen(change: CheckoutChange, checkout: Checkout) -> None:
    """An earlier attempt may still succeed. It then pays the checkout, and any second payment is refunded."""
    require_not_paid_or_cancelled(change.aggregate)
    if checkout.status is CheckoutStatus.OPEN and change.now < checkout.expires_at:
        return
    if checkout.is_erased:
        raise BuyerErased
    for payment in change.aggregate.all(Payment):
        if payment.decide_by:
            raise LatePaymentWaits(payment)
        if payment.next_action_issued and payment.order_state is OrderState.OPEN:
            change.update(
                payment, order_state=OrderState.CLOSING
            )  # Its link is stale, so it is not offered again.
    lifetime = timedelta(seconds=change.settings.checkout_lifetime_seconds)
    change.update(checkout, status=CheckoutStatus.OPEN, expires_at=change.now + lifetime)


def expire_if_due(change: CheckoutChange, checkout: Checkout) -> None:
    due_at = expiry_of(change.aggregate)
    if due_at is not None and due_at <= change.now:
        change.emit(EventType.CHECKOUT_EXPIRED, change.update(checkout, status=CheckoutStatus.EXPIRED))


def expiry_of(aggregate: CheckoutAggregate) -> datetime | None:
    checkout = aggregate.checkout
    if checkout.status is not CheckoutStatus.OPEN:
        return None
    claims = [charge.claimed_at for charge in aggregate.all(Charge) if charge.claimed_at]
    return max([checkout.expires_at, *(claimed_at + _GRACE_FOR_CONFIRMING for claimed_at in claims)])


def _require_payable_total(field: str, amount_paise: int) -> None:
    if not MIN_TRANSFER_PAISE <= amount_paise <= MAX_AMOUNT_PAISE:
        limits = f"{format_paise(MIN_TRANSFER_PAISE)} to {format_paise(MAX_AMOUNT_PAISE)}"
        raise Invalid(field, f"the total amount_paise must come to {limits}, as aggregators take no less")


def _checkout(
    request: CheckoutRequest | DirectPayRequest,
    details: str,
    amount_paise: int,
    ship_to_state: str | None,
    runtime: Runtime,
    settings: Settings,
    vault: Vault,
    shard: int,
) -> Checkout:
    now, checkout_id = runtime.now(), runtime.new_id("chk", shard)
    contacts = Contacts(normalize_phone(request.buyer.phone, "buyer.phone"), request.buyer.email or "")
    scheme = (request.return_url or "https:").partition(":")[0]
    if scheme not in ("http", "https", *settings.return_url_schemes):
        raise Invalid(
            "return_url", f"must be http or https, unless {scheme} is in the setting return_url_schemes"
        )
    return Checkout(
        id=checkout_id,
        order_id=request.order_id,
        fingerprint=details,
        amount_paise=amount_paise,
        buyer_id=request.buyer.id,
        phone_hash=hash_phone(vault, contacts.phone),
        email_hash=hash_email(vault, contacts.email) if contacts.email else None,
        contacts_ciphertext=encrypt_contacts(vault, checkout_id, contacts),
        device_id=request.buyer.device_id,
        account_created_at=_account_created_at(request.buyer, now),
        language=request.buyer.language or None,
        ship_to_state=ship_to_state,
        return_url=request.return_url,
        pay_token=runtime.new_token(),
        created_at=now,
        expires_at=now + timedelta(seconds=settings.checkout_lifetime_seconds),
    )


def _account_created_at(buyer: Buyer, now: datetime) -> datetime | None:
    if buyer.account_created_at is None:
        return None
    # The day is for a shop that sends IST as if it were UTC. Its buyers should not be turned away for that.
    if not _OLDEST_ACCOUNT <= buyer.account_created_at <= now + timedelta(days=1):
        raise Invalid(
            "buyer.account_created_at", "must be in the past, and after 1990. Leave it out for a guest"
        )
    return buyer.account_created_at.astimezone(UTC)

"""The lines of a cart: who may sell what and where, and the values on which each is taxed."""

from collections.abc import Mapping
from datetime import date

from msgspec.structs import replace

from ekbaar.core.clock import day_of
from ekbaar.core.errors import Invalid, NotFound
from ekbaar.core.money import format_paise, share
from ekbaar.core.runtime import Runtime, shard_of
from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.records import Checkout, SellerOrder, Supply
from ekbaar.payments.requests import SellerOrderRequest
from ekbaar.sellers.records import Seller
from ekbaar.tax.calculator import TaxProfile
from ekbaar.tax.supplies import HIGHEST_GST_BPS, could_be_gst, operator_rate_bps

# A booking can be made a year ahead. Anything further from the order is a mistyped year.
_MAX_DAYS_TO_SUPPLY = 400


def draft_line(
    request: SellerOrderRequest,
    field: str,
    checkout: Checkout,
    spread_discount_paise: int,
    sellers: Mapping[str, Seller],
    runtime: Runtime,
) -> SellerOrder:
    seller = sellers.get(request.seller_id) if request.seller_id else None
    if request.seller_id and seller is None:
        raise Invalid(f"{field}.seller_id", f"there is no seller {request.seller_id}")
    profile = _tax_profile(seller) if seller else None
    taxable_paise, exempt_paise = _values(request, field, profile)
    _require_near_order(f"{field}.supplied_on", request.supplied_on, checkout)
    order = SellerOrder(
        id=runtime.new_id("sor", shard_of(checkout.id)),
        checkout_id=checkout.id,
        amount_paise=request.amount_paise,
        discount_paise=request.discount_paise + spread_discount_paise,
        taxable_paise=taxable_paise,
        exempt_paise=exempt_paise,
        supply=request.supply,
        supplied_on=request.supplied_on,
        reference=request.reference,
        description=request.description,
        metadata=request.metadata,
        return_window_days=request.return_window_days,
    )
    if seller is None:
        if request.commission_paise:
            raise Invalid(f"{field}.commission_paise", "cannot be taken on the marketplace's own goods")
        return order
    _require_allowed(f"{field}.seller_id", seller, request.supply, checkout.ship_to_state)
    commission_paise = request.commission_paise
    if commission_paise is None:
        bps = 0 if request.supply is Supply.SHIPPING else seller.commission_bps
        commission_paise = share(request.amount_paise, bps, 10_000)
    if commission_paise > request.amount_paise:
        raise Invalid(f"{field}.commission_paise", "is more than amount_paise")
    days = request.return_window_days
    return replace(
        order,
        seller_id=seller.id,
        tax_profile=profile,
        commission_paise=commission_paise,
        return_window_days=seller.payout_terms.return_window_days if days is None else days,
    )


def set_date_of_supply(change: CheckoutChange, order: SellerOrder, supplied_on: date | None) -> None:
    """It books nothing. The true-up of the month of payment reads it: see `tax.tcs`."""
    if order.kind != "goods":
        raise NotFound("seller order", order.id)
    _require_near_order("supplied_on", supplied_on, change.checkout)
    change.update(order, supplied_on=supplied_on)


def _require_near_order(field: str, supplied_on: date | None, checkout: Checkout) -> None:
    if supplied_on and abs((supplied_on - day_of(checkout.created_at)).days) > _MAX_DAYS_TO_SUPPLY:
        raise Invalid(field, f"must be within {_MAX_DAYS_TO_SUPPLY} days of the order")


def _tax_profile(seller: Seller) -> TaxProfile:
    return TaxProfile(
        pan_key=seller.pan_key,
        is_pan_operative=seller.is_pan_operative,
        has_threshold=seller.has_tds_threshold,
        state=seller.state,
        gstin_suffix=seller.gstin_suffix,
        is_composition=seller.registration == "composition",
    )


def _require_allowed(field: str, seller: Seller, supply: Supply, place_of_supply: str | None) -> None:
    """Notifications 34, 36 and 37/2023-CT. A small seller of services needs no registration, and may sell anywhere."""
    if seller.registration == "regular" or (seller.registration == "unregistered" and not supply.is_of_goods):
        return
    if seller.registration == "unregistered" and not (seller.enrolment_number and seller.state):
        raise Invalid(
            field,
            f"{seller.id} may sell goods only with a gstin, or with an enrolment_number and a state. "
            "If this line is a service, say so in its supply",
        )
    if seller.state != place_of_supply:
        raise Invalid(field, f"is {seller.registration} under GST, so may sell only in state {seller.state}")


def _values(request: SellerOrderRequest, field: str, seller: TaxProfile | None) -> tuple[int, int]:
    """The taxable and exempt values. TDS is on both, so only the GST, which is the rest of the price, escapes it."""
    price_paise, taxable_paise, exempt_paise = (
        request.amount_paise,
        request.taxable_paise,
        request.exempt_paise,
    )
    if taxable_paise > price_paise:
        raise Invalid(f"{field}.taxable_paise", "is more than amount_paise")
    if taxable_paise + (exempt_paise or 0) > price_paise:
        raise Invalid(f"{field}.exempt_paise", "with taxable_paise, is more than amount_paise")
    is_operator_taxed = seller is not None and request.supply is Supply.OPERATOR_TAXED
    if seller and not (seller.charges_gst or is_operator_taxed):
        # Its price holds no GST, so a shop may well call none of it taxable.
        return price_paise - (exempt_paise or 0), exempt_paise or 0

    if exempt_paise is None:
        exempt_paise = 0 if taxable_paise or is_operator_taxed else price_paise
    gst_paise = price_paise - taxable_paise - exempt_paise
    if is_operator_taxed and exempt_paise < price_paise:
        _require_one_rate(field, taxable_paise, exempt_paise, gst_paise)
    if not could_be_gst(gst_paise, taxable_paise):
        raise Invalid(
            f"{field}.exempt_paise",
            f"with taxable_paise, leaves {format_paise(gst_paise)} of the price to be GST, "
            f"and no rate is above {HIGHEST_GST_BPS // 100}%. Give the value of any exempt goods",
        )
    return taxable_paise, exempt_paise


def _require_one_rate(field: str, taxable_paise: int, exempt_paise: int, gst_paise: int) -> None:
    """We pay this line's GST, so we must know its rate, and how much of it any refund gives back."""
    if exempt_paise:
        raise Invalid(
            f"{field}.exempt_paise", "is all of an operator_taxed line, or none. Give it a line of its own"
        )
    if operator_rate_bps(gst_paise, taxable_paise) is None:
        raise Invalid(
            f"{field}.taxable_paise",
            f"leaves {format_paise(gst_paise)} of the price to be GST, which is not 5%, 12% or 18% of it. "
            "Give each rate a line of its own",
        )

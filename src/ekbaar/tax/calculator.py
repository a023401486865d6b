"""The commission and tax on one sale. Each amount is rounded once, half up, and depends on no other sale.

Whatever needs a seller's running total, such as the TDS threshold, is left to `true_up`.
"""

from datetime import date

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.money import share
from ekbaar.tax.deductions import Deduction, Service
from ekbaar.tax.rates import RateName, Rates, StoredRate
from ekbaar.tax.supplies import operator_rate_bps

_WHOLE_BPS = 10_000
_NOT_REGISTERED = "34/2023-CT: not registered"


class TaxProfile(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A seller as the tax rules see it."""

    pan_key: str | None = None
    is_pan_operative: bool = True
    has_threshold: bool = False  # an individual or a HUF
    state: str | None = None
    gstin_suffix: str | None = None  # None if it is not registered
    is_composition: bool = False

    @property
    def charges_gst(self) -> bool:
        return self.gstin_suffix is not None and not self.is_composition


class DeductionCalculator(Struct, frozen=True):
    """Each method fills in the amounts of a deduction."""

    rates: Rates
    day: date
    home_state: str
    place_of_supply: str

    def on_sale(
        self,
        deduction: Deduction,
        seller: TaxProfile,
        *,
        price_paise: int,
        taxable_paise: int,
        exempt_paise: int,
        commission_paise: int,
        bears_tcs: bool = True,
    ) -> Deduction:
        deduction = replace(deduction, commission_base_paise=price_paise, commission_paise=commission_paise)
        deduction = self.with_gst(deduction, seller.state, commission_paise)
        if bears_tcs:
            deduction = self._with_tcs(deduction, seller, taxable_paise)
        return self.with_tds(deduction, seller, taxable_paise + exempt_paise)

    def with_gst(self, deduction: Deduction, seller_state: str | None, base_paise: int) -> Deduction:
        """On our service to a seller."""
        # A service to an unregistered person whose address we lack is supplied where the supplier is.
        is_home_state, rate = seller_state in (self.home_state, None), self._rate(RateName.GST)
        cgst, sgst, igst = _split_by_place(base_paise, rate, is_within_state=is_home_state)
        return replace(
            deduction,
            gst_base_paise=base_paise,
            gst_rate_id=rate.id,
            cgst_paise=cgst,
            sgst_paise=sgst,
            igst_paise=igst,
        )

    def on_fee(self, deduction: Deduction, amount_paise: int) -> Deduction:
        """The GST inside what a buyer pays us for delivery or convenience."""
        rate = self._rate(RateName.GST)
        is_within_state = self.place_of_supply == self.home_state
        cgst, sgst, igst = inside = _split_by_place(
            amount_paise, rate, is_within_state=is_within_state, whole_bps=_WHOLE_BPS + rate.value
        )
        return replace(
            deduction,
            gst_base_paise=amount_paise - sum(filter(None, inside)),
            gst_rate_id=rate.id,
            cgst_paise=cgst,
            sgst_paise=sgst,
            igst_paise=igst,
        )

    def on_operator_taxed(self, deduction: Deduction, taxable_paise: int, gst_paise: int) -> Deduction:
        """The GST inside the seller's price, which is ours to pay. So our state decides its heads."""
        half_paise = share(gst_paise, 1, 2) if self.place_of_supply == self.home_state else None
        return replace(
            deduction,
            service=Service.OPERATOR_TAXED,
            operator_gst_bps=operator_rate_bps(gst_paise, taxable_paise),
            gst_base_paise=taxable_paise,
            cgst_paise=half_paise,
            sgst_paise=half_paise,
            igst_paise=gst_paise if half_paise is None else None,
        )

    def with_tds(
        self, deduction: Deduction, seller: TaxProfile, base_paise: int, *, is_deferred: bool = False
    ) -> Deduction:
        has_pan = seller.pan_key is not None and seller.is_pan_operative
        rate = self._rate(RateName.TDS if has_pan else RateName.TDS_NO_PAN)
        due_paise = share(base_paise, rate.value, _WHOLE_BPS)
        is_waivable = has_pan and seller.has_threshold
        return replace(
            deduction,
            tds_base_paise=base_paise,
            tds_rate_id=rate.id,
            tds_paise=0 if is_waivable or is_deferred else due_paise,
            tds_due_paise=due_paise,
            is_waivable=is_waivable,
        )

    def _with_tcs(self, deduction: Deduction, seller: TaxProfile, taxable_paise: int) -> Deduction:
        if seller.gstin_suffix is None:  # Nothing is collected, but the sale is still reported.
            return replace(deduction, tcs_base_paise=taxable_paise, tcs_cgst_paise=0, rule=_NOT_REGISTERED)
        is_within_state, rate = seller.state == self.place_of_supply, self._rate(RateName.TCS)
        cgst, sgst, igst = _split_by_place(taxable_paise, rate, is_within_state=is_within_state)
        return replace(
            deduction,
            tcs_base_paise=taxable_paise,
            tcs_rate_id=rate.id,
            tcs_cgst_paise=cgst,
            tcs_sgst_paise=sgst,
            tcs_igst_paise=igst,
        )

    def _rate(self, name: RateName) -> StoredRate:
        return self.rates.on(self.day, name)


def _split_by_place(
    base_paise: int, rate: StoredRate, *, is_within_state: bool, whole_bps: int = _WHOLE_BPS
) -> tuple[int | None, int | None, int | None]:
    """The central, state and integrated tax. The two halves are worked out by themselves, so that they are equal."""
    if is_within_state:
        half_paise = share(base_paise, rate.value, 2 * whole_bps)
        return half_paise, half_paise, None
    return None, None, share(base_paise, rate.value, whole_bps)

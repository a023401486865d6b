"""The commission and tax on one sale. Each amount is rounded once, half up, and depends on no other sale.

Whatever needs a seller's running total, such as the TDS threshold, is left to `true_up`.
"""

from datetime import date

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.money import share
from ekbaar.tax.deductions import DeductionLine, Head
from ekbaar.tax.rates import Rate, RateName, Rates

_WHOLE_BPS = 10_000
_AGREED = "agreed with the seller"  # the rule that commission cites
_GST_HEADS = (Head.CGST, Head.SGST, Head.IGST)
_TCS_HEADS = (Head.TCS_CGST, Head.TCS_SGST, Head.TCS_IGST)


class TaxProfile(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A seller as the tax rules see it."""

    pan_key: str | None = None
    is_pan_operative: bool = True
    has_threshold: bool = False  # an individual or a HUF
    state: str | None = None
    gstin_suffix: str | None = None  # None if it is not registered


class DeductionCalculator(Struct, frozen=True):
    rates: Rates
    day: date
    home_state: str
    place_of_supply: str

    def on_sale(
        self,
        seller: TaxProfile,
        *,
        price_paise: int,
        taxable_paise: int,
        exempt_paise: int,
        commission_paise: int,
    ) -> list[DeductionLine]:
        # A service to an unregistered person whose address we lack is supplied where the supplier is.
        is_home_state, gst = seller.state in (self.home_state, None), self._rate(RateName.GST)
        return [
            DeductionLine(Head.COMMISSION, price_paise, None, _AGREED, commission_paise, commission_paise),
            *_split_by_place(_GST_HEADS, commission_paise, gst, is_within_state=is_home_state),
            *self._tcs(seller, taxable_paise),
            self.tds(seller, taxable_paise + exempt_paise),
        ]

    def on_fee(self, amount_paise: int) -> list[DeductionLine]:
        """The GST inside what a buyer pays us for delivery or convenience."""
        rate = self._rate(RateName.GST)
        is_within_state = self.place_of_supply == self.home_state
        inside = _split_by_place(
            _GST_HEADS, amount_paise, rate, is_within_state=is_within_state, whole_bps=_WHOLE_BPS + rate.value
        )
        base_paise = amount_paise - sum(line.paise for line in inside)
        return [replace(line, base_paise=base_paise) for line in inside]

    def tds(self, seller: TaxProfile, base_paise: int, *, is_deferred: bool = False) -> DeductionLine:
        has_pan = seller.pan_key is not None and seller.is_pan_operative
        rate = self._rate(RateName.TDS if has_pan else RateName.TDS_NO_PAN)
        due_paise = share(base_paise, rate.value, _WHOLE_BPS)
        is_waivable = has_pan and seller.has_threshold
        paise = 0 if is_waivable or is_deferred else due_paise
        return DeductionLine(Head.TDS, base_paise, rate.value, rate.rule, paise, due_paise, is_waivable)

    def _tcs(self, seller: TaxProfile, taxable_paise: int) -> list[DeductionLine]:
        if seller.gstin_suffix is None:  # Nothing is collected, but the sale is still reported.
            return [DeductionLine(Head.TCS_CGST, taxable_paise, 0, "34/2023-CT: not registered", 0, 0)]
        is_within_state, rate = seller.state == self.place_of_supply, self._rate(RateName.TCS)
        return _split_by_place(_TCS_HEADS, taxable_paise, rate, is_within_state=is_within_state)

    def _rate(self, name: RateName) -> Rate:
        return self.rates.on(self.day, name)


def _split_by_place(
    heads: tuple[Head, Head, Head],
    base_paise: int,
    rate: Rate,
    *,
    is_within_state: bool,
    whole_bps: int = _WHOLE_BPS,
) -> list[DeductionLine]:
    """The central and state halves are worked out separately, so that they are equal."""
    due = heads[:2] if is_within_state else heads[2:]
    paise = share(base_paise, rate.value, whole_bps * len(due))
    return [DeductionLine(head, base_paise, rate.value, rate.rule, paise, paise) for head in due]

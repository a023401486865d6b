"""What each aggregator charges. Every price is without GST."""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct, structs

from ekbaar.core.money import MAX_AMOUNT_PAISE, share
from ekbaar.sandbox.scripted_payments import Instrument
from ekbaar.sandbox.store import Store

PENNY_DROP_FEE_PAISE = 200

_GST_PERCENT = 18
# An aggregator's fee on a card payment up to this is exempt from GST.
_MAX_EXEMPT_CARD_PAISE = 2_000_00

_Price = Annotated[int, Meta(ge=0, le=MAX_AMOUNT_PAISE)]
_Bps = Annotated[int, Meta(ge=0, le=5000)]


class Fee(NamedTuple):
    fee_paise: int = 0
    gst_paise: int = 0

    @classmethod
    def with_gst(cls, fee_paise: int) -> "Fee":
        return cls(fee_paise, share(fee_paise, _GST_PERCENT, 100))

    @property
    def total_paise(self) -> int:
        return self.fee_paise + self.gst_paise


class Tariff(Struct, frozen=True):
    payout_paise: int = 200
    penny_drop_paise: int = PENNY_DROP_FEE_PAISE
    gateway_bps: int = 200
    method_bps: dict[Instrument, int] = {}  # in place of `gateway_bps`

    def on_payment(self, amount_paise: int, method: Instrument, extra_paise: int = 0) -> Fee:
        fee_paise = share(amount_paise, self.method_bps.get(method, self.gateway_bps), 10_000) + extra_paise
        is_exempt = method == "card" and amount_paise <= _MAX_EXEMPT_CARD_PAISE
        return Fee(fee_paise) if is_exempt else Fee.with_gst(fee_paise)


class ChangeTariff(Struct, frozen=True, forbid_unknown_fields=True):
    provider: str
    payout_paise: _Price | None = None
    penny_drop_paise: _Price | None = None
    gateway_bps: _Bps | None = None
    method_bps: dict[Instrument, _Bps] | None = None


_STANDARD = Tariff()


class Tariffs:
    def __init__(self, store: Store) -> None:
        self._tariffs = store.table("tariffs", Tariff)

    def __getitem__(self, provider: str) -> Tariff:
        return self._tariffs.get(provider) or _STANDARD

    def change(self, change: ChangeTariff) -> Tariff:
        """Prices that are not named stay as they are."""
        named = {
            name: price for name in Tariff.__struct_fields__ if (price := getattr(change, name)) is not None
        }
        self._tariffs.put(change.provider, structs.replace(self[change.provider], **named))
        return self[change.provider]

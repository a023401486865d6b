"""Rates by the day from which they apply. A change is a new row, so a past day's rate never changes."""

from collections.abc import Sequence
from datetime import date
from enum import StrEnum
from functools import lru_cache
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from ekbaar.core.errors import Conflict, Invalid
from ekbaar.core.fields import Name, Request
from ekbaar.core.money import MAX_AMOUNT_PAISE, format_paise
from ekbaar.infra.db.pool import Connection, Source
from ekbaar.infra.db.rows import Table

# No tax here is near half the price, so a larger figure is a percentage or paise typed in the wrong place.
_MAX_BPS = 5000


class RateName(StrEnum):
    GST = "gst_bps"  # on our commission and fees
    TCS = "tcs_bps"
    TDS = "tds_bps"
    TDS_NO_PAN = "tds_no_pan_bps"
    TDS_THRESHOLD = "tds_threshold_paise"


RATE_TITLES = {
    RateName.GST: "GST on our commission and fees",
    RateName.TCS: "TCS",
    RateName.TDS: "TDS",
    RateName.TDS_NO_PAN: "TDS with no PAN",
    RateName.TDS_THRESHOLD: "the threshold of TDS",
}


class Rate(Struct, frozen=True, kw_only=True):
    name: RateName
    effective_from: date
    value: int
    rule: str

    @property
    def shown(self) -> str:
        return format_paise(self.value) if self.name is RateName.TDS_THRESHOLD else f"{self.value / 100:g}%"


class StoredRate(Rate, frozen=True, kw_only=True):
    id: int  # by which a deduction cites it


RateValue = Annotated[int, Meta(ge=0, le=MAX_AMOUNT_PAISE)]


class RateRequest(Request):
    name: RateName
    effective_from: date  # in IST: today or later
    value: RateValue
    rule: Name  # the provision or notification, which each posting will cite


class RateNeedsApproval(Conflict):
    code = "needs_approval"
    message = "An operator changes a rate with a checker. Ask for a `tax_rate` approval, with these fields."


_RATES = Table("tax_rates", Rate)


class Rates:
    def __init__(self, oldest_first: Sequence[StoredRate]) -> None:
        self._oldest_first = oldest_first

    @property
    def all(self) -> list[Rate]:
        """As the API shows them, with no ids."""
        return [msgspec.convert(msgspec.structs.asdict(rate), Rate) for rate in self._oldest_first]

    def has(self, day: date, name: RateName) -> bool:
        return any(rate.name is name and rate.effective_from <= day for rate in self._oldest_first)

    def on(self, day: date, name: RateName) -> StoredRate:
        for rate in reversed(self._oldest_first):
            if rate.name is name and rate.effective_from <= day:
                return rate
        raise LookupError(f"there is no {name} for {day}")


ALL_RATES = "SELECT json_agg(tax_rates ORDER BY effective_from, id) FROM tax_rates"


@lru_cache(maxsize=1)
def rates_from(all_rates: str) -> Rates:
    return Rates(msgspec.json.decode(all_rates, type=list[StoredRate]))


async def read_rates(source: Source) -> Rates:
    return rates_from(await source.fetchval(ALL_RATES))


async def add_rate(connection: Connection, request: RateRequest, today: date) -> Rate:
    """If an operator does this, the `approved` trigger on `tax_rates` requires an approval."""
    if request.effective_from < today:
        raise Invalid("effective_from", "is in the past, and what has been booked keeps its rate")
    if request.name is not RateName.TDS_THRESHOLD and request.value > _MAX_BPS:
        raise Invalid("value", f"is in hundredths of a percent, and at most {_MAX_BPS}")
    rate = Rate(**msgspec.structs.asdict(request))
    await _RATES.insert(connection, [rate])
    return rate

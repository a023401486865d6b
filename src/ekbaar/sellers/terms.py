"""When and how much a seller is paid. Whatever its own terms leave out comes from the settings."""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict, replace

from ekbaar.core.clock import Weekday
from ekbaar.core.fields import Days, PaiseOrZero, Request
from ekbaar.core.money import format_paise
from ekbaar.core.settings import Settings


class PayoutTermsRequest(Request):
    """A field that is left out stays as it is, and null returns it to the marketplace's default."""

    return_window_days: Days | UnsetType | None = UNSET
    weekdays: Annotated[list[Weekday], Meta(min_length=1, max_length=7)] | UnsetType | None = UNSET
    minimum_paise: PaiseOrZero | UnsetType | None = UNSET
    reserve_bps: Annotated[int, Meta(ge=0, le=10_000)] | UnsetType | None = UNSET
    reserve_days: Days | UnsetType | None = UNSET


class PayoutTerms(Struct, frozen=True, kw_only=True):
    return_window_days: int
    weekdays: list[Weekday]
    minimum_paise: int
    reserve_bps: int
    reserve_days: int

    @property
    def in_words(self) -> dict[str, str]:
        is_daily = len(set(self.weekdays)) == len(Weekday)
        return {
            "Return window": _days(self.return_window_days),
            "Paid": "Daily" if is_daily else "On " + ", ".join(day.title() for day in self.weekdays),
            "Minimum": format_paise(self.minimum_paise),
            "Reserve": f"{self.reserve_bps / 100:g}% for {_days(self.reserve_days)}"
            if self.reserve_bps
            else "None",
        }

    @property
    def summary(self) -> str:
        return " ".join(f"{label}: {words}." for label, words in self.in_words.items())


def _days(count: int) -> str:
    return "1 day" if count == 1 else f"{count} days"


class OwnTerms(Struct, frozen=True, kw_only=True, omit_defaults=True):
    return_window_days: int | None = None
    weekdays: tuple[Weekday, ...] | None = None
    minimum_paise: int | None = None
    reserve_bps: int | None = None
    reserve_days: int | None = None

    def changed_by(self, request: PayoutTermsRequest | UnsetType) -> "OwnTerms":
        if request is UNSET:
            return self
        given = {name: value for name, value in asdict(request).items() if value is not UNSET}
        if given.get("weekdays"):
            given["weekdays"] = tuple(day for day in Weekday if day in given["weekdays"])
        return replace(self, **given)

    def with_defaults(self, settings: Settings) -> PayoutTerms:
        terms: dict[str, Any] = dict(settings.payout_terms, return_window_days=settings.return_window_days)
        terms |= {name: value for name, value in asdict(self).items() if value is not None}
        return PayoutTerms(weekdays=list(terms.pop("weekdays")), **terms)

"""How a batch reaches the merchant's bank, or fails to."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

from msgspec import Struct, structs

from ekbaar.core.money import split
from ekbaar.core.working_days import DEFAULT_CALENDAR
from ekbaar.sandbox.ids import Ids
from ekbaar.sandbox.settlement.batches import Batch, Sale
from ekbaar.sandbox.settlement.differences import Difference

_SPLIT_WEIGHTS = (5, 3, 2)


@dataclass(frozen=True, slots=True)
class Remitter:
    """What differs between aggregators as they settle."""

    provider: str
    name_at_bank: str
    batch_id: Callable[[Ids], str]
    utr: Callable[[Ids], str]
    unknown_sale: Callable[[Ids], Sale]  # one that the merchant never made


class Remittance(Struct, frozen=True):
    """A line that the bank statement will show."""

    day: date
    paise: int
    narration: str
    reverses: str | None = None  # a batch
    releases: str | None = None  # a batch that was pending


def remit(batch: Batch, difference: Difference | None, remitter: Remitter, ids: Ids) -> list[Remittance]:
    def credit(paise: int = batch.amount_paise, day: date = batch.day, utr: str = batch.utr) -> Remittance:
        return Remittance(day, paise, f"NEFT/{utr}/{remitter.name_at_bank}/")

    if difference is None:
        return [credit()]
    later = DEFAULT_CALENDAR.working_days_after(batch.day, difference.working_days or 0)
    match difference.kind:
        case "batch_missing" | "batch_failed":
            return []
        case "batch_pending":
            return [structs.replace(credit(day=later), releases=batch.id)]
        case "batch_late":
            return [credit(day=later)]
        case "batch_short":
            return [credit(max(batch.amount_paise - (difference.amount_paise or 0), 0))]
        case "batch_split":
            return [credit(paise) for paise in split(batch.amount_paise, _SPLIT_WEIGHTS)]
        case "wrong_utr":
            return [credit(utr=remitter.utr(ids))]
        case "batch_reversed":
            narration = f"NEFT/REVERSAL/{batch.utr}/{remitter.name_at_bank}/"
            return [credit(), Remittance(later, -batch.amount_paise, narration, reverses=batch.id)]
        case _:
            return [credit()]

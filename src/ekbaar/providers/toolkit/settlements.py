"""Limits on reading settlements, and lines for the rows that do not add up or cannot be parsed."""

from msgspec.structs import replace

from ekbaar.infra.files.errors import BadValue
from ekbaar.providers.interface.errors import OutcomeUnknown
from ekbaar.providers.interface.settlements import LineKind, SettlementBatch, SettlementLine

MAX_PAGES = 10_000  # a crore of lines a day, at 1,000 a page
_MAX_BATCHES = 100_000  # far more than a report of any period holds


def check_batch_count(count: int, batch_id: str) -> None:
    if count > _MAX_BATCHES:
        raise BadValue(batch_id, f"is past the limit of {_MAX_BATCHES:,} settlements in a file.")


def billed_and_unexplained(
    kind: LineKind, amount_paise: int, charges_paise: int, net_paise: int
) -> tuple[int, int]:
    """Account for any gap between a line's net and its amount less `charges_paise` (fee and GST)."""
    gap_paise = net_paise - (amount_paise - charges_paise)
    is_fee_billed = net_paise == amount_paise
    is_paid_from_credits = kind is LineKind.REFUND and net_paise in (0, -charges_paise)
    return (gap_paise, 0) if is_fee_billed or is_paid_from_credits else (0, gap_paise)


def unreadable_line(batch_id: str, event_id: str | None, problem: Exception | str) -> SettlementLine:
    return SettlementLine(
        batch_id=batch_id,
        kind=LineKind.UNREADABLE,
        event_id=event_id or "unnamed",
        amount_paise=0,
        note=str(problem),
    )


def assign_orphans(
    orphans: list[SettlementLine], batches: list[SettlementBatch], *, any_row_has_batch: bool
) -> list[SettlementLine]:
    """Put unreadable rows that name no batch in the day's first. They have no amounts, so its total is unchanged.

    If no row at all named its batch, the reply has an unknown format.
    """
    if orphans and not (any_row_has_batch and batches):
        raise OutcomeUnknown("unreadable_reply", f"no row can be placed in a settlement: {orphans[0].note}")
    first = min(batches, key=lambda each: (each.is_reversed, each.id), default=None)
    return [replace(each, batch_id=first.id) for each in orphans] if first else []

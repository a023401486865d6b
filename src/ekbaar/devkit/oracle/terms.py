"""Checks each payout against its seller's days, minimum and reserve, or the approval that made it by hand."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta
from fractions import Fraction

from ekbaar.devkit.oracle.observations import CLOCK_SKEW, Cause, Json, Observations, Violation
from ekbaar.devkit.oracle.sales import Sale, day_of, rounded
from ekbaar.devkit.oracle.seller_books import SellerBooks

TERMS = "Each payout kept to its seller's days, minimum and reserve, or to what a checker approved"

_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_SMALL_BALANCE_WAITS = timedelta(days=23)
# Longer than a stall, and the lease after which another worker finishes its run.
_RUN_TAKES = timedelta(hours=5)
_HOLD_RUNS_UP = (
    Cause.KILLS,
    Cause.DOWNTIME,
    Cause.FREEZE,
    Cause.CORRUPTION,
    Cause.RESTORE,
    Cause.WRONG_STATEMENT,
)


def check_terms(books: SellerBooks, payouts: Sequence[Json]) -> Iterator[Violation]:
    """`payouts` are the seller's, oldest first."""
    observed, terms = books.observed, books.seller.terms
    runs = {run["id"]: run for run in observed.payout_runs}
    waiting_since = min(
        (each.item.delivered_at for each in books.sales if each.item.delivered_at), default=observed.at
    )
    waiting_since, paid_paise = min([waiting_since, *(each.charged_at for each in books.seller.fees)]), 0
    revived = {each["reference"] for each in observed.transfers if each["was_revived"]}
    for payout in payouts:
        paise, at = payout["amount_paise"], datetime.fromisoformat(payout["created_at"])
        what = f"{payout['id']}, of {paise} for {books.seller.id}, was booked at {at:%F %T} UTC"
        if run := runs.get(payout["run_id"]):
            has_days = terms.weekdays and not (
                terms.weekdays_until and terms.weekdays_until < at + CLOCK_SKEW
            )
            if has_days and not any(
                _WEEKDAYS[day.weekday()] in terms.weekdays for day in _days(observed, run, at)
            ):
                yield Violation(TERMS, f"{what}, which is none of its days.")
            is_small = paise < terms.minimum_paise and not run["approval_id"]
            if is_small and at + CLOCK_SKEW < waiting_since + _SMALL_BALANCE_WAITS:
                yield Violation(TERMS, f"{what}, and is under its minimum.")
            if terms.reserve_bps and paise > (
                most_paise := _most_beyond_reserve_paise(books, at) - paid_paise
            ):
                yield Violation(TERMS, f"{what}, when its reserve left at most {most_paise}.")
        elif payout["approval_id"]:
            granted_paise = observed.granted_paise.get(payout["approval_id"], 0)
            if granted_paise != paise:
                yield Violation(TERMS, f"{what} by hand, and a checker had approved {granted_paise}.")
        if payout["status"] == "PAID" and revived.isdisjoint((payout["id"], payout["provider_payout_id"])):
            waiting_since, paid_paise = at, paid_paise + paise

    kept_paise = observed.seller_balances[books.seller.id]["reserved_paise"]
    if observed.is_swept and kept_paise != reserve_paise(books):
        yield Violation(TERMS, f"{books.seller.id}'s reserve holds {kept_paise}, for {reserve_paise(books)}.")


def reserve_paise(books: SellerBooks) -> int:
    """At the end of a run that was swept, when no release is near the edge of the reserve's days."""
    terms, at = books.seller.terms, books.observed.at
    released_paise = sum(each.earned_paise for each in books.sales if _is_recent(books, each, at))
    return rounded(released_paise * Fraction(terms.reserve_bps, 10_000))


def most_earned(books: SellerBooks, since: datetime, until: datetime) -> Iterator[tuple[Sale, int]]:
    """Each sale that may have been released by `until`, less the refunds that Ekbaar had agreed to by `since`."""
    for sale in books.sales:
        item = sale.item
        if item.delivered_at and item.delivered_at + books.observed.window_of(item) <= until + CLOCK_SKEW:
            yield sale, sale.lines(sum(at < since for at in item.refunded_at)).total()


def most_given_back_paise(books: SellerBooks) -> int:
    """By true-ups. Those of TDS only ever take more than the sales did."""
    return sum(max(-paise, 0) for taken in books.month_ends.values() for paise in taken.values())


def _most_beyond_reserve_paise(books: SellerBooks, at: datetime) -> int:
    """Holds, disputes, fees and late tax can only make it less."""
    earned = list(most_earned(books, at - _RUN_TAKES, at + _RUN_TAKES))
    recent_paise = sum(paise for sale, paise in earned if _is_recent(books, sale, at + _RUN_TAKES))
    kept_paise = recent_paise * books.seller.terms.reserve_bps // 10_000
    return sum(paise for _, paise in earned) - kept_paise + most_given_back_paise(books)


def _is_recent(books: SellerBooks, sale: Sale, at: datetime) -> bool:
    if sale.item.delivered_at is None:
        return False
    due_at = sale.item.delivered_at + books.observed.window_of(sale.item)
    return at < due_at + timedelta(days=books.seller.terms.reserve_days)


def _days(observed: Observations, run: Json, at: datetime) -> Iterator[date]:
    """The run's own, and those just before it whose runs may not have finished by then."""
    day = date.fromisoformat(run["scheduled_for"]) if run["scheduled_for"] else day_of(_started_at(run))
    finished = {
        date.fromisoformat(each["scheduled_for"])
        for each in observed.payout_runs
        if each["scheduled_for"] and each["status"] == "DONE" and not _may_be_held_up(observed, each, at)
    }
    for _ in _WEEKDAYS:
        yield day
        if (day := day - timedelta(days=1)) in finished:
            return


def _may_be_held_up(observed: Observations, run: Json, at: datetime) -> bool:
    started_at = _started_at(run)
    return (
        bool(run["approval_id"])
        or at < started_at + _RUN_TAKES
        or any(each.cause in _HOLD_RUNS_UP and each.overlaps(started_at, at) for each in observed.injections)
    )


def _started_at(run: Json) -> datetime:
    return datetime.fromisoformat(run["started_at"])

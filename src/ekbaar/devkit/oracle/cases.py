"""Checks that each case, open or closed, is explained by something that was done to the installation."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta
from typing import NamedTuple

from ekbaar.devkit.oracle.observations import CLOCK_SKEW, Cause, Injection, Json, Observations, Violation
from ekbaar.devkit.oracle.sales import day_of
from ekbaar.devkit.oracle.seller_books import SellerBooks
from ekbaar.devkit.oracle.transfers import Transfer

CASES = "Each case is explained by a fault that was injected"

_LINES_OF_A_PENNY_DROP = 2  # the rupee, and its fee
_SMALLEST_LIMIT_PAISE = 25_000_00  # of a day's payout runs
# Long enough for a stall to come between a call and the commit that records it.
_AT_ONCE = timedelta(hours=5)
# Long enough for a stall and a downtime to come between a fault and the work that notices it.
_SOON = timedelta(hours=36)
# For what only a statement or a settlement shows, after a long weekend.
_RECONCILED = timedelta(days=7)
_ANY_TIME = timedelta(days=365)


class _Rule(NamedTuple):
    causes: tuple[Cause, ...]
    within: timedelta  # of the end of its cause


# Nothing in a run undoes these, so their cases may be open at its end. Only Cashfree can return a second payment.
_LASTING = {
    Cause.FILE_UPLOADED_TWICE,
    Cause.NEVER_DELIVERED,
    Cause.PAID_TWICE,
    Cause.TAKEN_BACK,
    Cause.TRANSFER_REVIVED,
}
_FAILING_CALLS = (Cause.OUTAGE, Cause.CALL_LOST)
_RULES = {
    "audit_failed": _Rule((Cause.CORRUPTION,), _SOON),
    "balance_unproved": _Rule((Cause.CORRUPTION,), _SOON),
    "bank_account_dead": _Rule((Cause.TRANSFER_FAILS,), _ANY_TIME),
    "bank_account_doubtful": _Rule((*_FAILING_CALLS, Cause.INTERRUPTION), _AT_ONCE),
    "bank_file_not_released": _Rule((Cause.FILE_HELD, Cause.DOWNTIME), _SOON),
    "bank_file_paid_twice": _Rule((Cause.FILE_UPLOADED_TWICE,), _RECONCILED),
    "bank_line_unknown": _Rule((Cause.WRONG_STATEMENT, Cause.RESPONSE_LATE), _SOON),
    "calls_failing": _Rule(_FAILING_CALLS, _AT_ONCE),
    "database_restored": _Rule((Cause.RESTORE,), _SOON),
    "dispute_needs_answer": _Rule((Cause.DISPUTE,), _RECONCILED),
    "late_payment_in_doubt": _Rule((Cause.RESTORE,), _SOON),
    "money_frozen": _Rule((Cause.FREEZE, Cause.RESTORE), _SOON),
    "not_settled": _Rule((Cause.NEVER_SETTLED, Cause.NOTHING_TO_SETTLE), _RECONCILED),
    "order_unacknowledged": _Rule((Cause.INTERRUPTION, Cause.CALL_LOST, Cause.DOWNTIME), _AT_ONCE),
    "payment_forgotten": _Rule((Cause.RESTORE,), _SOON),
    "payout_contradicted": _Rule((Cause.TRANSFER_REVIVED,), _ANY_TIME),
    "payout_failed": _Rule((Cause.TRANSFER_FAILS,), _ANY_TIME),
    "payout_forgotten": _Rule((Cause.RESTORE,), _SOON),
    "payout_run_large": _Rule((Cause.LARGE_RUN,), _SOON),
    "payout_stuck": _Rule((*_FAILING_CALLS, Cause.INTERRUPTION, Cause.RESPONSE_LATE), _RECONCILED),
    "payouts_stopped": _Rule((Cause.CORRUPTION,), _SOON),
    "refund_failed": _Rule((Cause.REFUND_FAILS,), _RECONCILED),
    "refund_stuck": _Rule((Cause.LOW_BALANCE, Cause.PAID_TWICE, Cause.DOWNTIME), _SOON),
    "refund_unassigned": _Rule((Cause.RESTORE,), _SOON),
    "seller_in_debt": _Rule((Cause.TAKEN_BACK,), _ANY_TIME),
    "settlement_line_unconfirmed": _Rule((*_FAILING_CALLS, Cause.WEBHOOK_MISSED), _AT_ONCE),
    "settlements_not_fetched": _Rule(_FAILING_CALLS, _AT_ONCE),
    "statement_overdue": _Rule((Cause.DOWNTIME,), _SOON),
    "success_after_failure": _Rule((Cause.PAID_AFTER_FAILING,), _SOON),
    "undelivered": _Rule((Cause.NEVER_DELIVERED,), _ANY_TIME),
}


def check_cases(
    observed: Observations, transfers: Sequence[Transfer], sellers: Sequence[SellerBooks]
) -> Iterator[Violation]:
    by_cause = defaultdict[Cause, list[Injection]](list)
    for each in (*observed.injections, *_shown_by_the_records(observed, transfers, sellers)):
        by_cause[each.cause].append(each)
    orders = {order.checkout_id: order for order in observed.orders}
    drops = [case for case in observed.cases if is_penny_drop(case)]
    lost = by_cause[Cause.PENNY_DROP_LOST]
    if len(drops) > len(lost) * _LINES_OF_A_PENNY_DROP and all(each.ended_at for each in lost):
        yield Violation(
            CASES, f"{len(drops)} lines of penny drops are unknown, and {len(lost)} were interrupted."
        )

    # Any case may come and go while real processes are being killed.
    cases = observed.open_cases if by_cause[Cause.KILLS] else observed.cases
    for case in (each for each in cases if not is_penny_drop(each)):
        rule, subjects = _RULES.get(case["kind"], _Rule((), _SOON)), _subjects(observed, case)
        opened_at = datetime.fromisoformat(case["opened_at"])
        what = f"Case {case['kind']} on {case['subject']} was opened at {opened_at:%F %T} UTC"
        causes = {
            each.cause
            for cause in rule.causes
            for each in by_cause[cause]
            if each.overlaps(opened_at - rule.within, opened_at + CLOCK_SKEW)
            and (not each.subjects or not subjects.isdisjoint(each.subjects))
        }
        # A failed payout's case closes when its seller is next paid, which only the sweep makes certain.
        may_stay_open = causes & _LASTING or (case["kind"] == "payout_failed" and not observed.is_swept)
        if not causes:
            detail = f"{what}, and nothing called for it: {case['summary']}"
            yield Violation(CASES, detail, orders.get(case["checkout_id"]))
        elif case["status"] == "open" and not may_stay_open:
            detail = f"{what}, and has outlived its cause: {case['summary']}"
            yield Violation(CASES, detail, orders.get(case["checkout_id"]))


def is_penny_drop(case: Json) -> bool:
    """No provider can be asked about a penny drop whose reply was lost, so only the statement shows its cost."""
    return case["kind"] == "bank_line_unknown" and "validation" in case["theirs"].get("narration", "").lower()


def _subjects(observed: Observations, case: Json) -> set[str]:
    """All that the case names, and the provider of the payment or payout that it is about."""
    named = [case["subject"], *case["ours"].values(), *case["theirs"].values()]
    subjects = {each for each in named if isinstance(each, str)} | set(
        case["subject"].replace(":", "/").split("/")
    )
    if case["kind"].startswith(("bank_account_", "payout_")):
        subjects.add(observed.payout_api)
    if case["kind"] == "order_unacknowledged":
        subjects.add("events")  # the path of the shop's own address
    payments = observed.checkouts.get(case["checkout_id"], {}).get("payments", [])
    for payment in payments:
        if not subjects.isdisjoint(
            each["id"] for each in (payment, *payment["refunds"], *payment["disputes"])
        ):
            subjects |= {payment["id"], payment["provider"]}
            if (
                payment["surplus_reason"] == "duplicate"
            ):  # It may have been paid on another payment's attempt.
                subjects |= {each["id"] for each in payments}
    return subjects


def _shown_by_the_records(
    observed: Observations, transfers: Sequence[Transfer], sellers: Sequence[SellerBooks]
) -> Iterator[Injection]:
    """What the sandbox's and the shop's own records show, with nothing else to note that it was done."""
    owners = {account.number: seller.id for seller in observed.sellers for account in seller.accounts}
    for each in transfers:
        if each.status in ("failed", "rejected", "returned") or each.was_revived:
            yield Injection(Cause.TRANSFER_FAILS, (each.reference,), each.decided_from)
        if each.was_presumed_failed:
            yield Injection(Cause.TRANSFER_REVIVED, (each.reference,), each.decided_from)
        if (each.was_presumed_failed or each.is_repeat) and each.account_number in owners:
            yield Injection(Cause.TAKEN_BACK, (owners[each.account_number],), each.decided_from)
    planned_paise = Counter[date]()
    for run in reversed(observed.payout_runs):
        started_at = datetime.fromisoformat(run["started_at"])
        planned_paise[day_of(started_at)] += run["planned_paise"]
        if planned_paise[day_of(started_at)] > _SMALLEST_LIMIT_PAISE:
            yield Injection(Cause.LARGE_RUN, (run["id"],), started_at)
    for books in sellers:
        times = [fee.charged_at for fee in books.seller.fees]
        if books.late_tds_paise[-1] or any(taken.total() > 0 for taken in books.month_ends.values()):
            times += [each.item.delivered_at for each in books.sales if each.item.delivered_at]
        yield from (Injection(Cause.TAKEN_BACK, (books.seller.id,), at) for at in times)
    for order in observed.orders:
        if not (paid_at := observed.checkouts.get(order.checkout_id, {}).get("paid_at")):
            continue
        at = datetime.fromisoformat(paid_at)
        for item in order.items:
            if not item.is_delivered:
                yield Injection(Cause.NEVER_DELIVERED, (item.id, order.checkout_id), at + timedelta(days=30))
            if item.seller and (item.refunds_paise or order.is_charged_back):
                yield Injection(Cause.TAKEN_BACK, (item.seller.id,), at)

"""A run's report: the faults and paths that it reached, and the invariants that it violated."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct, field

from ekbaar.core.clock import IST
from ekbaar.devkit.oracle.invariants import INVARIANTS
from ekbaar.devkit.oracle.observations import Observations, Order, Violation
from ekbaar.devkit.simulation.fault_rates import Fault, FaultRates
from ekbaar.devkit.simulation.paths import other_paths, rare_paths
from ekbaar.devkit.simulation.shop import Shop
from ekbaar.devkit.simulation.variants import Variant

AUDIT = "The audit passes"
NO_ERRORS = "Every answer is one that the docs allow, and no error is logged"
CHECKED = (*INVARIANTS, AUDIT, NO_ERRORS)

_CRASHES = (
    Fault.CRASH_BEFORE_COMMIT,
    Fault.CRASH_AFTER_COMMIT,
    Fault.CRASH_BEFORE_CALL,
    Fault.CRASH_AFTER_CALL,
)


class Failure(Struct, frozen=True):
    invariant: str = field(name="promise")
    detail: str
    history: list[str] = field(name="story")


class SimulationReport(Struct, frozen=True, kw_only=True):
    seed: int
    variant: Variant
    passed: bool
    checkouts: int
    payments: int
    payouts: int
    trace: str  # of every commit and call, with its time: the same for two runs of one seed
    faults: dict[str, int]
    crashes_by_place: dict[str, int]  # before and after each commit and outside call that was reached
    actions: dict[str, int] = field(name="deeds")
    rare_paths: dict[str, int]  # with those that it did not reach
    paths: dict[str, int]
    failures: list[Failure]


def make_report(
    fault_rates: FaultRates,
    variant: Variant,
    shop: Shop,
    observed: Observations | None,
    violations: Sequence[Violation],
    trace: str,
) -> SimulationReport:
    """`observed` is None if the run could not be finished."""

    def history(order: Order | None) -> list[str]:
        return order_history(order, observed) if order and observed else []

    checkouts = observed.checkouts.values() if observed else ()
    return SimulationReport(
        seed=fault_rates.seed,
        variant=variant,
        passed=not violations,
        checkouts=len(shop.orders),
        payments=sum(len(checkout["payments"]) for checkout in checkouts),
        payouts=len(observed.payouts) if observed else 0,
        trace=trace[:16],
        faults={fault.value: fault_rates.injected[fault] for fault in Fault},
        crashes_by_place={
            f"{fault}: {place}": count
            for (fault, place), count in sorted(fault_rates.places.items())
            if fault in _CRASHES
        },
        actions=dict(sorted((+shop.actions).items())),
        rare_paths=rare_paths(observed, shop.actions) if observed else {},
        paths=other_paths(observed) if observed else {},
        failures=[Failure(each.invariant, each.detail, history(each.order)) for each in violations],
    )


def order_history(order: Order, observed: Observations) -> list[str]:
    """What the buyer and the shop did, then what Ekbaar recorded, then what the aggregator really moved."""
    lines = list(order.log)
    for payment in observed.checkouts.get(order.checkout_id, {}).get("payments", []):
        lines.append(f"Ekbaar has {payment['id']}, for {payment['amount_paise']} at {payment['provider']}:")
        lines += [
            f"  {_time(step['at'])}  {step['status']} by {step['cause']} {step['detail'] or ''}".rstrip()
            for step in payment["history"]
        ]
        lines += [
            f"  {_time(each['created_at'])}  {each['id']} of {each['amount_paise']}, now {each['status']}"
            for each in (*payment["refunds"], *payment["disputes"])
        ]
    return lines + [
        f"{entry['provider']}'s {book} have {entry['amount_paise']} on {entry['reference']}, as {entry['id']}."
        for book, entries in observed.books.items()
        for entry in entries
        if entry["reference"] in order.references
    ]


def _time(text: str) -> str:
    return f"{datetime.fromisoformat(text).astimezone(IST):%d %b %H:%M:%S}"

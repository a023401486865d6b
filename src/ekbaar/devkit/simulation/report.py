"""What a run met, and what the judge made of it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec import Struct

from ekbaar.core.clock import IST
from ekbaar.devkit.oracle.invariants import PROMISES
from ekbaar.devkit.oracle.observations import Breach, Evidence, Json, Order
from ekbaar.devkit.simulation.fault_rates import Fault, Luck
from ekbaar.devkit.simulation.incidents import CLOSING_NOTE
from ekbaar.devkit.simulation.shop import Shop

AUDIT = "The audit passes"
ORDERLY = "Every answer is one that the docs allow, and no error is logged"
CHECKED = (*PROMISES, AUDIT, ORDERLY)

_CRASHES = (
    Fault.CRASH_BEFORE_COMMIT,
    Fault.CRASH_AFTER_COMMIT,
    Fault.CRASH_BEFORE_CALL,
    Fault.CRASH_AFTER_CALL,
)


class Failure(Struct, frozen=True):
    promise: str
    detail: str
    story: list[str]


class Report(Struct, frozen=True, kw_only=True):
    seed: int
    passed: bool
    checkouts: int
    payments: int
    payouts: int
    trace: str  # of every commit and call, with its time: the same for two runs of one seed
    faults: dict[str, int]
    crashes_by_place: dict[str, int]  # before and after each commit and outside call that was reached
    deeds: dict[str, int]
    paths: dict[str, int]
    failures: list[Failure]


def make_report(
    seed: int,
    luck: Luck,
    shop: Shop,
    evidence: Evidence | None,
    closed_cases: Sequence[Json],
    breaches: Sequence[Breach],
    trace: str,
) -> Report:
    """There is no evidence if the run could not be finished."""
    checkouts = evidence.checkouts.values() if evidence else ()
    return Report(
        seed=seed,
        passed=not breaches,
        checkouts=len(shop.orders),
        payments=sum(len(checkout["payments"]) for checkout in checkouts),
        payouts=len(evidence.payouts) if evidence else 0,
        trace=trace[:16],
        faults={fault.value: luck.struck[fault] for fault in Fault},
        crashes_by_place={
            f"{fault}: {place}": count
            for (fault, place), count in sorted(luck.places.items())
            if fault in _CRASHES
        },
        deeds=dict(sorted(shop.deeds.items())),
        paths=dict(sorted(Counter(_paths(evidence, closed_cases) if evidence else ()).items())),
        failures=[
            Failure(
                each.promise,
                each.detail,
                order_history(each.order, evidence) if each.order and evidence else [],
            )
            for each in breaches
        ],
    )


def order_history(order: Order, evidence: Evidence) -> list[str]:
    """What the buyer and the shop did, then what Ekbaar recorded, then what the aggregator really moved."""
    lines = list(order.diary)
    for payment in evidence.checkouts.get(order.checkout_id, {}).get("payments", []):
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
        for book, entries in evidence.books.items()
        for entry in entries
        if entry["reference"] in order.references
    ]


def _paths(evidence: Evidence, closed_cases: Sequence[Json]) -> Iterator[str]:
    for checkout in evidence.checkouts.values():
        for payment in checkout["payments"]:
            before = "CREATED"
            for step in payment["history"]:
                if step["status"] not in (before, "PENDING"):
                    yield f"payment {before} to {step['status']}, by {step['cause']}"
                before = step["status"]
            if payment["surplus_reason"]:
                yield f"surplus money: {payment['surplus_reason']}"
            if payment["replaced_by"]:
                yield "failover to the other aggregator"
            yield from ("refund sent again after failing" for each in payment["refunds"] if each["tries"] > 1)
            yield from (f"dispute {each['status']}" for each in payment["disputes"])
    yield from (f"payout {each['status']}: {each['reason']}" for each in evidence.payouts if each["reason"])
    for case in closed_cases:
        yield f"case {case['kind']}, closed by {'a person' if case['resolution'] == CLOSING_NOTE else 'itself'}"
    yield from (f"case {case['kind']}, left for a person" for case in evidence.open_cases)


def _time(text: str) -> str:
    return f"{datetime.fromisoformat(text).astimezone(IST):%d %b %H:%M:%S}"

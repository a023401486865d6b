"""A circuit breaker for one method at one aggregator. Times are Unix seconds.

It opens when calls fail, or when calls work but buyers' payments do not. While it is open, a few buyers at a
time are admitted as probes, and it closes once enough probes in a row succeed.
"""

from enum import StrEnum
from hashlib import sha256

from msgspec import Struct

_CALLS_KEPT = 50
# Fewer errors than this are noise, however few the calls.
_MIN_ERRORS = 8
_ERROR_SHARE = 0.4
# An aggregator that answers half its calls goes this long without a success once in a million.
_ERRORS_UNTIL_DOWN = 20

_BUYERS_KEPT = 40
_MIN_BUYERS = 20
# On a bad day a third of buyers decline or fail by their own doing, but never four in five.
_COLLAPSED_PAID_SHARE = 0.2
_COLLAPSED_OUTAGE_SHARE = 0.5

_PROBES = 3
_SECONDS_BETWEEN_PROBES = 30


class CallOutcome(StrEnum):
    """How the calls that start an attempt went."""

    WORKED = "worked"
    FAILED = "failed"


class AttemptOutcome(StrEnum):
    """How a buyer's attempt ended."""

    PAID = "paid"
    DECLINED = "declined"  # by the buyer, or for the buyer's PIN or balance
    OUTAGE = "outage"  # by a fault at the bank or the aggregator


class Fault(StrEnum):
    ERRORS = "errors"
    COLLAPSE = "collapse"


class CircuitBreaker(Struct, omit_defaults=True):
    calls: str = ""  # "+" for each that worked and "-" for each that did not, oldest first
    buyers: dict[str, AttemptOutcome] = {}  # the latest of each, so that one buyer's many declines count once
    fault: Fault | None = None  # None while it is closed
    changed_at: float = 0
    next_probes_at: float = 0
    probes_left: int = 0
    probes_passed: int = 0

    @property
    def is_down(self) -> bool:
        """Open, with no recent call working. An open route that is not down is still better than none."""
        return self.fault is not None and _is_all_errors(self.calls[-_ERRORS_UNTIL_DOWN:])

    def admits(self, now: float) -> bool:
        return self.fault is None or self.probes_left > 0 or now >= self.next_probes_at

    def record_admission(self, now: float) -> None:
        if self.fault is not None and now >= self.next_probes_at:
            self.probes_left = _PROBES
            self.next_probes_at = now + _SECONDS_BETWEEN_PROBES
        self.probes_left = max(self.probes_left - 1, 0)

    def undo_admission(self) -> None:
        if self.fault is not None and self.probes_left:
            self.probes_left = min(self.probes_left + 1, _PROBES)

    def record_call(self, *, worked: bool, started_at: float, now: float) -> None:
        self.calls = (self.calls + "-+"[worked])[-_CALLS_KEPT:]
        errors = self.calls.count("-")
        if self.fault is Fault.ERRORS:
            self._record_probe(passed=worked, started_at=started_at, now=now)
        elif errors >= _MIN_ERRORS and errors >= _ERROR_SHARE * len(self.calls):
            self._open(Fault.ERRORS, now)

    def record_outcome(
        self, buyer_id: str, outcome: AttemptOutcome, *, started_at: float, now: float
    ) -> None:
        if self.fault is Fault.COLLAPSE:
            self._record_probe(passed=outcome is AttemptOutcome.PAID, started_at=started_at, now=now)
        # An outage's failures go on arriving after it has ended, and must not open the breaker again.
        elif self.fault is None and started_at >= self.changed_at:
            buyer = sha256(buyer_id.encode()).hexdigest()[:8]
            self.buyers.pop(buyer, None)
            self.buyers[buyer] = outcome
            if len(self.buyers) > _BUYERS_KEPT:
                del self.buyers[next(iter(self.buyers))]
            if _has_collapsed(list(self.buyers.values())):
                self._open(Fault.COLLAPSE, now)

    def _record_probe(self, *, passed: bool, started_at: float, now: float) -> None:
        if started_at < self.changed_at:
            return
        if not passed:
            self.probes_left = self.probes_passed = 0
            return
        self.probes_passed += 1
        if self.probes_passed == _PROBES:
            self.fault, self.changed_at, self.calls = None, now, ""

    def _open(self, fault: Fault, now: float) -> None:
        self.fault, self.changed_at, self.buyers = fault, now, {}
        self.next_probes_at = now + _SECONDS_BETWEEN_PROBES
        self.probes_left = self.probes_passed = 0


def _is_all_errors(calls: str) -> bool:
    return len(calls) >= _MIN_ERRORS and "+" not in calls


def _has_collapsed(outcomes: list[AttemptOutcome]) -> bool:
    return len(outcomes) >= _MIN_BUYERS and (
        outcomes.count(AttemptOutcome.PAID) < _COLLAPSED_PAID_SHARE * len(outcomes)
        or outcomes.count(AttemptOutcome.OUTAGE) >= _COLLAPSED_OUTAGE_SHARE * len(outcomes)
    )

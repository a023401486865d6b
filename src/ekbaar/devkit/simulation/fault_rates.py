"""The faults, and the seeded rate at which each is injected."""

from collections import Counter
from datetime import datetime
from enum import StrEnum
from random import Random

from ekbaar.devkit.oracle.observations import Cause, Injection


class Fault(StrEnum):
    CRASH_BEFORE_COMMIT = "crash before a commit"
    CRASH_AFTER_COMMIT = "crash after a commit"
    CRASH_BEFORE_CALL = "crash before an outside call"
    CRASH_AFTER_CALL = "crash after an outside call"
    STALL = "stall that outlasts a lease"
    COMMIT_UNANSWERED = "commit whose answer is lost"
    REQUEST_LOST = "outside request lost"
    REPLY_LOST = "outside reply lost"
    REQUEST_LATE = "outside request that arrives after its timeout"
    SHOP_REPLY_LOST = "reply to the shop lost"
    WEBHOOK_DROPPED = "webhook dropped"
    WEBHOOK_REPEATED = "webhook repeated"
    WEBHOOK_DELAYED = "webhook overtaken by later ones"
    WEBHOOK_FORGED = "webhook forged"
    OUTAGE = "aggregator outage"
    RATE_LIMIT = "spell of 429s"
    REFUNDS_REFUSED = "spell of failing refunds"
    PAYOUTS_REFUSED = "spell of failing or pending payouts"
    CLOCK_JUMP = "one process's clock jumps"
    DOWNTIME = "every process down for hours"


# Per opportunity: a commit, a call, a webhook, or a burst of buyers.
_RATES = {
    Fault.CRASH_BEFORE_COMMIT: 0.0005,
    Fault.CRASH_AFTER_COMMIT: 0.0005,
    Fault.CRASH_BEFORE_CALL: 0.001,
    Fault.CRASH_AFTER_CALL: 0.001,
    Fault.STALL: 0.0005,
    Fault.COMMIT_UNANSWERED: 0.002,
    Fault.REQUEST_LOST: 0.02,
    Fault.REPLY_LOST: 0.02,
    Fault.REQUEST_LATE: 0.005,
    Fault.SHOP_REPLY_LOST: 0.02,
    Fault.WEBHOOK_DROPPED: 0.06,
    Fault.WEBHOOK_REPEATED: 0.06,
    Fault.WEBHOOK_DELAYED: 0.06,
    Fault.WEBHOOK_FORGED: 0.02,
    Fault.OUTAGE: 0.1,
    Fault.RATE_LIMIT: 0.1,
    Fault.REFUNDS_REFUSED: 0.1,
    Fault.PAYOUTS_REFUSED: 0.1,
    Fault.CLOCK_JUMP: 0.1,
    Fault.DOWNTIME: 0.03,
}
# Each seed makes some faults rare and others common, since a bug may need one fault without another.
_MULTIPLIERS = (0.2, 1, 1, 3)
# A place (a call site or URL) that is seldom reached, such as a payout run's commit, needs a higher rate to be hit.
_RATE_AT_A_NEW_PLACE = 0.02
# These have few opportunities, so a short run would often miss them.
_RATES_UNTIL_MET = dict.fromkeys(
    (
        Fault.OUTAGE,
        Fault.RATE_LIMIT,
        Fault.REFUNDS_REFUSED,
        Fault.PAYOUTS_REFUSED,
        Fault.CLOCK_JUMP,
        Fault.DOWNTIME,
        Fault.WEBHOOK_FORGED,
    ),
    0.15,
)


class FaultRates:
    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.random = self.random_for("faults")
        self._rates = {fault: rate * self.random.choice(_MULTIPLIERS) for fault, rate in _RATES.items()}
        self.are_off = False
        self.injected = Counter[str]()
        self.places = Counter[tuple[Fault, str]]()  # injections at each place that was reached
        self.injections: list[Injection] = []

    def random_for(self, name: str) -> Random:
        """A separate stream for one component, so that a change to another disturbs it little.

        The name is part of the stream's seed: renaming one changes every run.
        """
        return Random(f"{self.seed}:{name}")

    def record(self, cause: Cause, at: datetime, *subjects: str, until: datetime | None = None) -> Injection:
        """For the oracle, which accepts a case only if one of these explains it."""
        self.injections.append(injection := Injection(cause, subjects, at, until))
        return injection

    def should_inject(self, fault: Fault, place: str | None = None) -> bool:
        if self.are_off:
            return False
        rate = self._rates[fault]
        if fault in _RATES_UNTIL_MET and not self.injected[fault]:
            rate = max(rate, _RATES_UNTIL_MET[fault])
        if place:
            rate = max(rate, _RATE_AT_A_NEW_PLACE / (1 + self.places[fault, place]) ** 4)
        is_injected = self.random.random() < rate
        self.injected[fault] += is_injected
        if place:
            self.places[fault, place] += is_injected
        return is_injected

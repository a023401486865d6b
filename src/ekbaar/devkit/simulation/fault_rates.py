"""The faults, and how often the seed has each of them strike."""

from collections import Counter
from enum import StrEnum
from random import Random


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


# Of each chance that it has: a commit, a call, a webhook, or a crowd of buyers.
_ODDS = {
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
# Each seed makes some faults rare and others common, since a bug may need one to strike while another does not.
_EMPHASES = (0.2, 1, 1, 3)
# A place that is seldom reached, such as a payout run's commit, would hardly ever be struck at the usual odds.
_ODDS_AT_A_NEW_PLACE = 0.02


class Luck:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self.random = self.of("faults")
        self._odds = {fault: odds * self.random.choice(_EMPHASES) for fault, odds in _ODDS.items()}
        self.is_calm = False
        self.struck = Counter[str]()
        self.places = Counter[tuple[Fault, str]]()  # every one that was reached, with how often it was struck

    def of(self, name: str) -> Random:
        """Dice of its own for one part, so that changing another part leaves its story much as it was."""
        return Random(f"{self._seed}:{name}")

    def strikes(self, fault: Fault, place: str | None = None) -> bool:
        if self.is_calm:
            return False
        odds = self._odds[fault]
        if place:
            odds = max(odds, _ODDS_AT_A_NEW_PLACE / (1 + self.places[fault, place]) ** 4)
        is_struck = self.random.random() < odds
        self.struck[fault] += is_struck
        if place:
            self.places[fault, place] += is_struck
        return is_struck

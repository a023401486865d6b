"""What a user can tell buyers, banks and aggregators to do, in words that suit every aggregator."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ekbaar.core.errors import Conflict
from ekbaar.core.money import MAX_AMOUNT_PAISE
from ekbaar.sandbox.wire import BadField, MissingField

Paise = Annotated[int, Meta(gt=0, le=MAX_AMOUNT_PAISE)]
Word = Annotated[str, Meta(min_length=1, max_length=100)]

Instrument = Literal["upi", "card", "netbanking", "wallet"]
Outcome = Literal["success", "failure", "authorized", "returned", "dropped", "pending"]
RefundOutcome = Literal["success", "pending", "failure"]
DisputeStatus = Literal["open", "under_review", "lost", "won"]
DisputePhase = Literal["retrieval", "chargeback", "pre_arbitration", "arbitration"]

BANK_DOWN = "bank_down"  # a failure reason that each twin puts in its own words

_NEXT_PHASE: dict[DisputePhase, DisputePhase] = {
    "retrieval": "chargeback",
    "chargeback": "pre_arbitration",
    "pre_arbitration": "arbitration",
    "arbitration": "arbitration",
}


class CannotHappen(Conflict):
    """The real aggregator would never do this to a payment in this state."""

    code = "cannot_happen"


class Cue(Struct, frozen=True, forbid_unknown_fields=True):
    reference: Word
    webhooks: bool = True


class Pay(Cue, frozen=True):
    outcome: Outcome | None = None
    amount_paise: Paise | None = None
    reason: Word | None = None
    method: Instrument | None = None
    again: bool = False
    raw_status: Word | None = None
    save_card: bool = False
    saved_card: Word | None = None  # the id of the one to pay with

    def effect(self) -> Outcome:
        """Behind a status that nobody has heard of, the payment is still open and no money has moved."""
        if self.raw_status is not None:
            return "pending"
        if self.outcome is None:
            raise MissingField("outcome")
        return self.outcome


class DashboardRefund(Cue, frozen=True):
    amount_paise: Paise | None = None

    def amount_within(self, refundable_paise: int) -> int:
        if not refundable_paise:
            raise CannotHappen(f"{self.reference} has been refunded in full.")
        if (self.amount_paise or 0) > refundable_paise:
            raise BadField("amount_paise", f"only {refundable_paise} is left to refund")
        return self.amount_paise or refundable_paise


class SettleRefund(Cue, frozen=True, kw_only=True):
    outcome: Literal["success", "failure"]


class Standing(Struct, frozen=True):
    """Where a dispute stands."""

    amount_paise: int
    phase: DisputePhase
    status: DisputeStatus

    @property
    def is_decided(self) -> bool:
        return self.status in ("lost", "won")

    @property
    def paise_at_stake(self) -> int:
        """A retrieval only asks for papers."""
        return 0 if self.phase == "retrieval" else self.amount_paise


class MoveDispute(Cue, frozen=True, kw_only=True):
    status: DisputeStatus
    amount_paise: Paise | None = None
    phase: DisputePhase | None = None

    def applied_to(self, standing: Standing | None, payment_paise: int) -> Standing:
        if (self.amount_paise or 0) > payment_paise:
            raise BadField("amount_paise", f"the payment was only {payment_paise}")
        standing = standing or Standing(payment_paise, "chargeback", "open")
        # A decided case comes back only by going up a level.
        reopens = standing.is_decided and self.status in ("open", "under_review")
        phase = self.phase or (_NEXT_PHASE[standing.phase] if reopens else standing.phase)
        return Standing(self.amount_paise or standing.amount_paise, phase, self.status)


class Played(Struct, frozen=True):
    """The payment, refund or dispute that a cue acted on, as its aggregator now reports it."""

    id: str
    status: str
    utr: str | None = None

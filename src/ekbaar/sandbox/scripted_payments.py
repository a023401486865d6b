"""Scripted actions on payments: what a control route makes a buyer, bank or aggregator do, at any aggregator."""

from collections.abc import Callable, Sequence
from enum import StrEnum, auto
from typing import Annotated, Literal, Protocol, TypeVar

from msgspec import Meta, Struct

from ekbaar.core.errors import Conflict
from ekbaar.core.money import MAX_AMOUNT_PAISE
from ekbaar.sandbox.wire import BadField, MissingField

Paise = Annotated[int, Meta(gt=0, le=MAX_AMOUNT_PAISE)]
ShortText = Annotated[str, Meta(min_length=1, max_length=100)]

Instrument = Literal["upi", "card", "netbanking", "wallet"]
Outcome = Literal["success", "failure", "authorized", "returned", "dropped", "pending"]
RefundOutcome = Literal["success", "pending", "failure"]
DisputeStatus = Literal["open", "under_review", "lost", "won"]
DisputePhase = Literal["retrieval", "chargeback", "pre_arbitration", "arbitration"]
# Whether a lost dispute is paid by a refund, and if so which of the two the settlement debits.
DisputeRefund = Literal["none", "dispute_debited", "refund_debited", "both_debited"]

_NEXT_PHASE: dict[DisputePhase, DisputePhase] = {
    "retrieval": "chargeback",
    "chargeback": "pre_arbitration",
    "pre_arbitration": "arbitration",
    "arbitration": "arbitration",
}


class Reason(StrEnum):
    """Failure reasons that each fake maps to its aggregator's own codes. Any other is shown as it is given."""

    ACCOUNT_CLOSED = auto()
    ACCOUNT_INVALID = auto()
    BANK_DOWN = auto()
    LOW_BALANCE = auto()
    NAME_DIFFERS = auto()
    NO_IMPS = auto()


class CannotHappen(Conflict):
    """The real aggregator would never do this to a payment in this state."""

    code = "cannot_happen"


class _Named(Protocol):
    @property
    def id(self) -> str: ...


Named = TypeVar("Named", bound=_Named)


def find_by_id(among: Sequence[Named], field: str, wanted_id: str) -> Named:
    found = next((each for each in among if each.id == wanted_id), None)
    if found is None:
        raise BadField(field, f"must be one of: {', '.join(each.id for each in among) or 'there are none'}")
    return found


class ScriptedAction(Struct, frozen=True, forbid_unknown_fields=True):
    reference: ShortText
    webhooks: bool = True


class Pay(ScriptedAction, frozen=True):
    outcome: Outcome | None = None
    amount_paise: Paise | None = None
    reason: ShortText | None = None
    method: Instrument | None = None
    again: bool = False
    raw_status: ShortText | None = None
    save_card: bool = False
    saved_card: ShortText | None = None  # the id of the one to pay with

    def effect(self) -> Outcome:
        """With an unknown `raw_status`, the payment stays open and no money moves."""
        if self.raw_status is not None:
            return "pending"
        if self.outcome is None:
            raise MissingField("outcome")
        return self.outcome


class ActionOnCapture(ScriptedAction, frozen=True):
    payment_id: ShortText | None = None  # the aggregator's, for an order that was paid more than once

    def payment_among(self, captures: Sequence[Named]) -> Named:
        if not captures:
            raise CannotHappen(f"{self.reference} has no captured payment.")
        return find_by_id(captures, "payment_id", self.payment_id) if self.payment_id else captures[0]


class DashboardRefund(ActionOnCapture, frozen=True):
    amount_paise: Paise | None = None

    def amount_within(self, refundable_paise: int) -> int:
        if not refundable_paise:
            raise CannotHappen(f"{self.reference} has been refunded in full.")
        if (self.amount_paise or 0) > refundable_paise:
            raise BadField("amount_paise", f"only {refundable_paise} is left to refund")
        return self.amount_paise or refundable_paise


class SettleRefund(ScriptedAction, frozen=True, kw_only=True):
    outcome: Literal["success", "failure"]

    def refund_among(self, refunds: Sequence[Named], has_failed: Callable[[Named], bool]) -> Named:
        """The latest, of refunds given oldest first."""
        if not refunds:
            raise CannotHappen(f"{self.reference} has no refund.")
        if has_failed(refunds[-1]) and self.outcome == "success":
            raise CannotHappen(f"The latest refund of {self.reference} has failed, which is final.")
        return refunds[-1]


class DisputeStanding(Struct, frozen=True):
    """A dispute's amount, phase and status."""

    amount_paise: int
    phase: DisputePhase
    status: DisputeStatus
    debit_paise: int | None = None  # if the aggregator takes something other than the amount

    @property
    def is_decided(self) -> bool:
        return self.status in ("lost", "won")

    @property
    def paise_at_stake(self) -> int:
        """A retrieval only asks for documents."""
        return 0 if self.phase == "retrieval" else self.debit_paise or self.amount_paise

    def is_payable_from(self, refundable_paise: int) -> bool:
        """Whether a refund could pay it now."""
        return self.status == "lost" and self.amount_paise <= refundable_paise

    def debit_of(self, deducted_paise: int, paid_by_refund: DisputeRefund) -> int:
        """What settlement debits as the dispute itself. A win also returns what a refund was debited for it."""
        return deducted_paise - (self.amount_paise if paid_by_refund == "refund_debited" else 0)


class MoveDispute(ActionOnCapture, frozen=True, kw_only=True):
    status: DisputeStatus
    amount_paise: Paise | None = None
    debit_paise: Paise | None = None
    phase: DisputePhase | None = None
    id: ShortText | None = None
    again: bool = False

    def dispute_among(self, disputes: Sequence[Named]) -> Named | None:
        """Of one payment's disputes, oldest first. None if a new one is to be opened."""
        if self.id and self.again:
            raise BadField("id", "cannot go with `again`, which opens a new dispute")
        if self.id:
            return find_by_id(disputes, "id", self.id)
        return disputes[-1] if disputes and not self.again else None

    def applied_to(self, standing: DisputeStanding | None, payment_paise: int) -> DisputeStanding:
        if (self.amount_paise or 0) > payment_paise:
            raise BadField("amount_paise", f"the payment was only {payment_paise}")
        standing = standing or DisputeStanding(payment_paise, "chargeback", "open")
        # A decided dispute reopens only by escalating to the next phase.
        reopens = standing.is_decided and self.status in ("open", "under_review")
        phase = self.phase or (_NEXT_PHASE[standing.phase] if reopens else standing.phase)
        amount_paise = self.amount_paise or standing.amount_paise
        return DisputeStanding(amount_paise, phase, self.status, self.debit_paise or standing.debit_paise)


class ActionResult(Struct, frozen=True):
    """The payment, refund, dispute or payout that an action changed, as its aggregator shows it afterwards."""

    id: str
    status: str
    utr: str | None = None

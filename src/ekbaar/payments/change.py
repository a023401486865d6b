"""What a rule works on: its own copy of one checkout's records, and the effects that it has decided so far.

A rule that raises halfway therefore leaves nothing behind.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.runtime import shard_of
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Source
from ekbaar.infra.events.ids import event_id
from ekbaar.infra.events.outbox import Event, EventType
from ekbaar.ledger.effects import Effects
from ekbaar.payments.aggregate import CheckoutAggregate, R, Record, key_of
from ekbaar.payments.errors import KeyReused
from ekbaar.payments.records import (
    Cause,
    Checkout,
    Dispute,
    KeyUse,
    Payment,
    PaymentStatus,
    Refund,
    Reversal,
    SellerOrder,
    Step,
)
from ekbaar.payments.transitions import require_transition
from ekbaar.payments.views import Viewable, view
from ekbaar.providers.interface.gateway import OrderUpdate, RefundState
from ekbaar.providers.routing import BreakerSample
from ekbaar.tax.deductions import Deduction
from ekbaar.tax.rates import Rates

Row = TypeVar("Row")
RowWriter = Callable[[Source, list[Row]], Awaitable[object]]


_STABLE_END = 7  # characters of a refund's id


class CaseType(StrEnum):
    """The kinds of case that pay-in opens."""

    SUCCESS_AFTER_FAILURE = "success_after_failure"
    """A failed payment was captured after all.

    There is nothing to do. The case is opened and closed together, to leave a trace.
    """
    UNCONFIRMED_SUCCESS = "unconfirmed_success"
    """A webhook says that a payment was paid, and status checks do not. Or the buyer was debited, and the
    aggregator has neither captured nor returned the money.

    Nothing is booked. Look the payment up on the aggregator's dashboard.
    """
    UNKNOWN_STATUS = "unknown_status"
    """An aggregator used a status that Ekbaar does not know. It counted as no result.

    Look the payment or refund up on the aggregator's dashboard.
    """
    CALLS_FAILING = "calls_failing"
    """An aggregator has refused a look-up, or has failed it for about two hours.

    Look the object up on the aggregator's dashboard.
    """
    BAD_CREDENTIALS = "bad_credentials"
    """An aggregator refuses your key.

    Check its `key_id` and `key_secret` under `providers`.
    """
    LATE_IN_DOUBT = "late_payment_in_doubt"
    """A payment is late, and a restored database may have lost your acceptance of it.

    Accept it if the order was shipped. Otherwise it is refunded after three days.
    """
    UNDELIVERED = "undelivered"
    """A seller order is paid for, and is still not delivered after `undelivered_after_days`.

    Mark it delivered, or refund it.
    """
    REFUND_FAILED = "refund_failed"
    """A refund failed, and Ekbaar has stopped trying. The buyer is still owed.

    Retry the refund, cancel it, or pay it by bank transfer, as the case's summary advises.
    """
    REFUND_STUCK = "refund_stuck"
    """A buyer is owed a refund that is held up, or has waited too long.

    The case's summary says why. You may need to top up your balance at the aggregator, ask it about the refund,
    or retry or cancel the refund.
    """
    REFUND_UNASSIGNED = "refund_unassigned"
    """A refund that was made on the aggregator's dashboard is in suspense.

    Assign it to the seller who bears it, or name the dispute that it pays, with `POST /v1/refunds/{id}/assign`.
    """
    REFUND_MISPAID = "refund_mispaid"
    """The aggregator paid another amount than was owed, or a transfer that had failed was paid as well as
    another.

    What was paid is booked. Ask the buyer for any excess.
    """
    REFUND_REPEATED = "refund_repeated"
    """A refund is for the same amount as one that was made under another key before the database was restored.

    It waits. Retry it if a second refund was meant, and otherwise cancel it.
    """
    RETURNED_TOO_MUCH = "returned_too_much"
    """Refunds and disputes together exceed their payment.

    Contest the dispute if it is still open, or claim the excess back from the aggregator.
    """
    DISPUTE_NEEDS_ANSWER = "dispute_needs_answer"
    """A buyer disputes a payment.

    Accept or contest the dispute before its deadline.
    """


class IdempotencyKey(Struct, frozen=True):
    key: str
    application: str
    fingerprint: str  # of the request that it came with


class ReceivedUpdate(Struct, frozen=True):
    """An aggregator's update on an order, and whether it is known to be current."""

    update: OrderUpdate
    # When we asked, if this answers a status check. It is then current as of that instant, whereas a webhook or a
    # replayed reply may be of any age.
    asked_at: datetime | None = None

    @property
    def is_check(self) -> bool:
        return self.asked_at is not None

    def supersedes(self, known_at: datetime | None) -> bool:
        return self.asked_at is not None and (known_at is None or self.asked_at >= known_at)


def request_id_of(aggregate: CheckoutAggregate, record: Record) -> str | None:
    """The id of the request that started this payment, or this refund's or dispute's payment."""
    if isinstance(record, Refund | Dispute):
        record = aggregate.payment_of(record)
    return aggregate.get(Payment, record.attempt_id).request_id if isinstance(record, Payment) else None


@dataclass(slots=True, kw_only=True)
class CheckoutChange(Effects):
    before: CheckoutAggregate
    aggregate: CheckoutAggregate
    cause: Cause
    settings: Settings
    can_close_orders: frozenset[str]  # the aggregators that can
    rates: Rates
    request_id: str | None = None
    key: IdempotencyKey | None = None
    key_use: KeyUse | None = None

    breaker_samples: list[BreakerSample] = field(default_factory=list)
    other_rows: list[tuple[RowWriter[Any], object]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.checkout_id, self.order_id = self.aggregate.checkout.id, self.aggregate.checkout.order_id

    @property
    def checkout(self) -> Checkout:
        return self.aggregate.checkout

    @property
    def has_effects(self) -> bool:
        """Whether it writes anything that is not the checkout's alone. The tax reports read its deductions."""
        if self.journals or self.events or self.cases or self.other_rows:
            return True
        return self.aggregate.has(Deduction) and self.aggregate.all(Deduction) != self.before.all(Deduction)

    def new_id(self, prefix: str) -> str:
        """For a record of this checkout's, which is in the same shard."""
        return self.runtime.new_id(prefix, shard_of(self.aggregate.checkout.id))

    def jittered(self, pause: timedelta) -> datetime:
        """About this long from now."""
        return self.now + self.runtime.jittered(pause.total_seconds())

    def add(self, record: R) -> R:
        self.aggregate.put(record)
        return record

    def update(self, record: R, **fields: Any) -> R:
        """Changes the record as it now stands, so a caller's older copy of it undoes nothing."""
        current = self.aggregate.find(type(record), key_of(record)) or record
        if "status" in fields and fields["status"] is not cast(Viewable, current).status:
            require_transition(cast(Viewable, current), fields["status"])
        updated = replace(current, **fields)
        return current if updated == current else self.add(updated)

    def transition(
        self, payment: Payment, status: PaymentStatus, detail: str | None, **fields: Any
    ) -> Payment:
        """Change a payment's status, and add that to its history."""
        payment = self.aggregate.get(Payment, payment.id)
        require_transition(payment, status)
        step = Step(status=status, cause=self.cause, detail=detail, at=self.now)
        return self.add(replace(payment, status=status, history=(*payment.history, step), **fields))

    def reverse(self, order_id: str, cause_id: str, **paise: int) -> Reversal:
        number, seller_id = (
            len(self.aggregate.all(Reversal)) + 1,
            self.aggregate.get(SellerOrder, order_id).seller_id,
        )
        return self.add(Reversal(self.checkout.id, number, order_id, cause_id, seller_id=seller_id, **paise))

    def emit(self, event_type: EventType, record: Viewable) -> None:
        record = self.aggregate.get(type(record), record.id)
        self.events.append(
            Event(
                id=_event_id(event_type, self.aggregate, record),
                type=event_type,
                checkout_id=self.aggregate.checkout.id,
                request_id=request_id_of(self.aggregate, record),
                created_at=self.now,
                data=view(self.aggregate, record, self.settings),
            )
        )

    def also_write(self, write: RowWriter[Row], row: Row) -> None:
        """Commit a row of another domain's in this shard. `write` is called once, with all of a batch's rows."""
        self.other_rows.append((write, row))

    def replayed_id(self) -> str | None:
        """If the request is a replay, the id of what it created the first time."""
        if self.key is None or self.key_use is None:
            return None
        if self.key_use.fingerprint != self.key.fingerprint:
            raise KeyReused
        return self.key_use.object_id

    def bind_key(self, object_id: str) -> None:
        if self.key is not None:
            self.key_use = KeyUse(
                key=self.key.key,
                application=self.key.application,
                fingerprint=self.key.fingerprint,
                checkout_id=self.aggregate.checkout.id,
                object_id=object_id,
                created_at=self.now,
            )


def _event_id(event_type: EventType, aggregate: CheckoutAggregate, record: Viewable) -> str:
    """Derived from facts that survive a database restore."""
    match record:
        case Payment() if event_type is EventType.PAYMENT_SUCCEEDED:
            # An order is fulfilled once, even if it is reopened after a restore and another payment pays it. Only the
            # shop's order id survives that, and it has no timestamp.
            return event_id(event_type, None, aggregate.checkout.order_id)
        case Payment():
            return event_id(event_type, record.attempt_id, record.charge_id)
        case Refund() if event_type is EventType.REFUND_STARTED:
            # Its id is new if it is asked for again, except for the end, which comes of its idempotency key.
            payment = aggregate.payment_of(record)
            return event_id(event_type, payment.attempt_id, payment.charge_id, record.id[-_STABLE_END:])
        case Refund():
            # The aggregator keeps each attempt's reference, even if the refund has been given another id.
            attempts = aggregate.attempts_of(record)
            paid = [each for each in attempts if each.state is RefundState.SUCCEEDED]
            reference = (paid or attempts)[-1].reference if attempts else record.id
            return event_id(event_type, reference, record.payout_id)
        case Dispute():
            attempt_id = aggregate.payment_of(record).attempt_id
            return event_id(event_type, attempt_id, record.provider_dispute_id, record.phase)
        case Checkout():
            return event_id(event_type, record.id)

"""One decision about one sale: the records as they will be, with the journals, events and cases that follow.

A rule works on its own copy of the sale, so one that refuses halfway leaves nothing behind.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.cases.queue import Case, CaseClosure
from ekbaar.infra.events.outbox import Event, EventType
from ekbaar.ledger.journals import Journal, Line, net_lines
from ekbaar.payments.aggregate import CheckoutAggregate, R, Record, key_of
from ekbaar.payments.errors import KeyReused
from ekbaar.payments.event_ids import event_id_for
from ekbaar.payments.records import (
    MOVES,
    Cause,
    Dispute,
    KeyUse,
    Payment,
    PaymentStatus,
    Refund,
    Reversal,
    Step,
)
from ekbaar.payments.views import Viewable, view
from ekbaar.providers.routing import BreakerSample
from ekbaar.tax.rates import Rates


class CaseType(StrEnum):
    """The kinds of case that pay-in opens."""

    SUCCESS_AFTER_FAILURE = "success_after_failure"
    UNCONFIRMED_SUCCESS = "unconfirmed_success"
    UNKNOWN_STATUS = "unknown_status"
    CALLS_FAILING = "calls_failing"
    BAD_CREDENTIALS = "bad_credentials"
    UNDELIVERED = "undelivered"
    REFUND_FAILED = "refund_failed"
    REFUND_STUCK = "refund_stuck"
    REFUND_UNASSIGNED = "refund_unassigned"
    REFUND_MISPAID = "refund_mispaid"
    REFUND_REPEATED = "refund_repeated"
    RETURNED_TOO_MUCH = "returned_too_much"
    DISPUTE_NEEDS_ANSWER = "dispute_needs_answer"


@dataclass(frozen=True, slots=True)
class Policy:
    settings: Settings
    order_closing_providers: frozenset[str]  # the aggregators that can close an order


class IdempotencyKey(Struct, frozen=True):
    key: str
    application: str
    fingerprint: str  # of the request that it came with


def request_id_of(aggregate: CheckoutAggregate, record: Record) -> str | None:
    """The id of the request that began the payment which this is, or which it takes money back from."""
    if isinstance(record, Refund | Dispute):
        record = aggregate.get(Payment, record.payment_id)
    return aggregate.get(Payment, record.attempt_id).request_id if isinstance(record, Payment) else None


@dataclass(slots=True, kw_only=True)
class CheckoutChange:
    before: CheckoutAggregate
    aggregate: CheckoutAggregate
    cause: Cause
    now: datetime
    runtime: Runtime
    policy: Policy
    rates: Rates
    request_id: str | None = None
    key: IdempotencyKey | None = None
    key_use: KeyUse | None = None

    journals: list[Journal] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    cases: list[Case | CaseClosure] = field(default_factory=list)
    breaker_samples: list[BreakerSample] = field(default_factory=list)

    def add(self, record: R) -> R:
        self.aggregate.put(record)
        return record

    def update(self, record: R, **fields: Any) -> R:
        """Changes the record as it now stands, so a caller's older copy of it undoes nothing."""
        current = self.aggregate.find(type(record), key_of(record)) or record
        updated = replace(current, **fields)
        return current if updated == current else self.add(updated)

    def transition(
        self, payment: Payment, status: PaymentStatus, detail: str | None, **fields: Any
    ) -> Payment:
        payment = self.aggregate.get(Payment, payment.id)
        if status not in MOVES[payment.status]:
            raise ValueError(f"payment {payment.id} cannot go from {payment.status} to {status}")
        step = Step(status=status, cause=self.cause, detail=detail, at=self.now)
        return self.update(payment, status=status, history=(*payment.history, step), **fields)

    def reverse(self, seller_order_id: str, cause_id: str, **paise: int) -> Reversal:
        return self.add(
            Reversal(
                checkout_id=self.aggregate.checkout.id,
                number=len(self.aggregate.all(Reversal)) + 1,
                seller_order_id=seller_order_id,
                cause_id=cause_id,
                **paise,
            )
        )

    def book(
        self,
        kind: str,
        cause_id: str,
        lines: Iterable[Line],
        *,
        key: str | None = None,
        reference: str | None = None,
    ) -> None:
        """Nothing is booked if nothing moves. `reference` is the id by which the aggregator will settle it."""
        if moves := net_lines(lines):
            self.journals.append(
                Journal(
                    key=f"{kind}:{key or cause_id}",
                    kind=kind,
                    cause_id=cause_id,
                    checkout_id=self.aggregate.checkout.id,
                    reference=reference,
                    occurred_at=self.now,
                    recorded_at=self.now,
                    lines=moves,
                )
            )

    def emit(self, event_type: EventType, record: Viewable) -> None:
        record = self.aggregate.get(type(record), record.id)
        self.events.append(
            Event(
                id=event_id_for(event_type, self.aggregate, record),
                type=event_type,
                checkout_id=self.aggregate.checkout.id,
                request_id=request_id_of(self.aggregate, record),
                created_at=self.now,
                data=view(self.aggregate, record, self.policy.settings),
            )
        )

    def open_case(
        self,
        kind: CaseType,
        subject: str,
        amount_paise: int | None,
        summary: str,
        *,
        ours: Mapping[str, object],
        theirs: Mapping[str, object],
    ) -> None:
        self.cases.append(
            Case(
                id=self.runtime.new_id("case"),
                kind=kind,
                subject=subject,
                checkout_id=self.aggregate.checkout.id,
                amount_paise=amount_paise,
                summary=summary,
                ours={"order_id": self.aggregate.checkout.order_id, **ours},
                theirs=theirs,
                opened_at=self.now,
            )
        )

    def close_case(self, kind: CaseType, subject: str, resolution: str) -> None:
        self.cases.append(CaseClosure(kind=kind, subject=subject, closed_at=self.now, resolution=resolution))

    def replayed_id(self) -> str | None:
        """The id of what this request's idempotency key made, if it has been here before."""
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

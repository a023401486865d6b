"""A checkout with all of its records. It is loaded, locked and saved as one unit."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import Any, TypeVar

from msgspec import Struct

from ekbaar.core.errors import NotFound
from ekbaar.core.money import split
from ekbaar.payments.records import (
    Charge,
    Checkout,
    CheckoutStatus,
    Dispute,
    OrderState,
    Payment,
    PaymentStatus,
    Refund,
    RefundAttempt,
    RefundStatus,
    Reversal,
    SellerOrder,
)
from ekbaar.providers.interface.gateway import ChargeState, RefundState
from ekbaar.tax.deductions import Deduction

Record = Struct
R = TypeVar("R", bound=Record)

# Each kind of record with the fields of its key.
KEYS: dict[type[Record], tuple[str, ...]] = {
    Checkout: ("id",),
    SellerOrder: ("id",),
    Payment: ("id",),
    Charge: ("id", "provider"),
    Refund: ("id",),
    RefundAttempt: ("reference",),
    Dispute: ("id",),
    Reversal: ("checkout_id", "number"),
    Deduction: ("checkout_id", "number"),
}
NAMES: dict[type[Record], str] = {
    Checkout: "checkout",
    SellerOrder: "seller order",
    Payment: "payment",
    Refund: "refund",
    Dispute: "dispute",
}


# A key of one field is that field, and a longer one is a tuple.
_KEY_GETTERS = {kind: attrgetter(*names) for kind, names in KEYS.items()}

_charge_id_of = attrgetter("charge_id")


def key_of(record: Record) -> Any:
    return _KEY_GETTERS[type(record)](record)


class Remainder(Struct, frozen=True):
    """What refunds and chargebacks have left of a seller order."""

    refundable_paise: int  # of what the buyer paid for it
    discount_paise: int
    fees_paise: int  # the commission and every tax
    charged_back_paise: int

    @property
    def price_paise(self) -> int:
        return self.refundable_paise + self.discount_paise

    @property
    def sellers_paise(self) -> int:
        """What the sale still gives the seller, before chargebacks."""
        return self.price_paise - self.fees_paise


_Records = dict[type[Record], dict[object, Record]]
_EMPTY: _Records = {kind: {} for kind in KEYS}


class CheckoutAggregate:
    """Records are immutable and never removed, so a copy shares each kind's dictionary until it writes to it."""

    __slots__ = ("_records", "_unshared", "checkout", "version")

    checkout: Checkout

    def __init__(self, version: str | None = None, records: _Records = _EMPTY) -> None:
        self.version = version  # of the stored checkout that it comes from, or None for a draft
        self._records = records.copy()
        self._unshared: set[type[Record]] = set()

    @staticmethod
    def of(records: Iterable[Record], version: str | None = None) -> "CheckoutAggregate":
        aggregate = CheckoutAggregate(version)
        for record in records:
            aggregate.put(record)
        return aggregate

    def copy(self) -> "CheckoutAggregate":
        copy = CheckoutAggregate(self.version, self._records)
        copy.checkout = self.checkout
        self._unshared.clear()
        return copy

    def put(self, record: Record) -> None:
        kind = type(record)
        if kind not in self._unshared:
            self._records[kind] = self._records[kind].copy()
            self._unshared.add(kind)
        self._records[kind][_KEY_GETTERS[kind](record)] = record
        if type(record) is Checkout:
            self.checkout = record

    def changes_since(self, earlier: "CheckoutAggregate") -> list[Record]:
        return [
            each
            for kind, records in self._records.items()
            if records is not (before := earlier._records[kind])
            for key, each in records.items()
            if before.get(key) is not each
        ]

    def all(self, kind: type[R]) -> list[R]:
        """Oldest first."""
        return [*self._records[kind].values()]  # type: ignore[list-item]

    def keys(self, kind: type[Record]) -> Iterable[Any]:
        return self._records[kind].keys()

    def has(self, kind: type[Record]) -> bool:
        return bool(self._records[kind])

    def find(self, kind: type[R], key: object) -> R | None:
        return self._records[kind].get(key)  # type: ignore[return-value]

    def get(self, kind: type[R], record_id: str) -> R:
        record = self.find(kind, record_id)
        if record is None:
            raise NotFound(NAMES[kind], record_id)
        return record

    # Payments

    @property
    def successful_payment(self) -> Payment | None:
        return next((each for each in self.all(Payment) if each.status is PaymentStatus.SUCCEEDED), None)

    @property
    def has_capture(self) -> bool:
        """Without one there is no money to refund, dispute or release."""
        return any(map(_charge_id_of, self._records[Payment].values()))

    @property
    def last_used(self) -> Payment | None:
        """A buyer who goes back to a method gets its old attempt, so this need not be the newest."""
        return max(
            reversed(self.all(Payment)), key=lambda each: each.resumed_at or each.created_at, default=None
        )

    def final_attempt(self, payment_id: str) -> Payment:
        """The attempt that a request ended on, after any failovers."""
        payment = self.get(Payment, payment_id)
        while payment.replaced_by:
            payment = self.get(Payment, payment.replaced_by)
        return payment

    def charges_of(self, attempt: Payment) -> list[Charge]:
        charges = [each for each in self.all(Charge) if each.attempt_id == attempt.id]
        return sorted(charges, key=lambda charge: charge.first_seen_at)

    def captured_by(self, provider: str, charge_id: str) -> Payment | None:
        return next(
            (p for p in self.all(Payment) if p.provider == provider and p.charge_id == charge_id), None
        )

    def seems_debited(self, attempt: Payment) -> bool:
        """The buyer's money has left their account, though it is not ours yet."""
        return any(
            each.claimed_at or each.state is ChargeState.AUTHORIZED for each in self.charges_of(attempt)
        )

    def is_payable(self, attempt: Payment) -> bool:
        """The buyer has its next action, and we still want them to use it."""
        return (
            self.checkout.status is CheckoutStatus.OPEN
            and attempt.status is PaymentStatus.PENDING
            and attempt.next_action_issued
            and attempt.order_state is OrderState.OPEN
        )

    # Refunds and disputes

    def payment_of(self, record: Refund | Dispute) -> Payment:
        return self.get(Payment, record.payment_id)

    def refunds_of(self, payment: Payment) -> list[Refund]:
        """Except any that pays a dispute, which counts as that dispute."""
        return [each for each in self.all(Refund) if each.payment_id == payment.id and not each.dispute_id]

    def refund_paying(self, dispute: Dispute) -> Refund | None:
        paying = (each for each in self.all(Refund) if each.dispute_id == dispute.id)
        return next((each for each in paying if each.status is not RefundStatus.CANCELLED), None)

    def attempts_of(self, refund: Refund) -> list[RefundAttempt]:
        attempts = [each for each in self.all(RefundAttempt) if each.refund_id == refund.id]
        return sorted(attempts, key=lambda each: each.number)

    def attempt_in_flight(self, refund: Refund) -> RefundAttempt | None:
        return next((each for each in self.attempts_of(refund) if each.state is RefundState.PENDING), None)

    def disputes_of(self, payment: Payment) -> list[Dispute]:
        return [each for each in self.all(Dispute) if each.payment_id == payment.id]

    def promised_paise(self, payment: Payment) -> int:
        """Every refund counts from when it is asked for, and still counts if it fails."""
        return sum(r.amount_paise for r in self.refunds_of(payment) if r.status is not RefundStatus.CANCELLED)

    def refunded_paise(self, payment: Payment) -> int:
        return sum(r.amount_paise for r in self.refunds_of(payment) if r.status is RefundStatus.SUCCEEDED)

    def disputed_paise(self, payment: Payment) -> int:
        """Several may claim the same money, as a retrieval and its chargeback do. Only a debit exceeds the payment."""
        disputes = self.disputes_of(payment)
        at_stake_paise = min(sum(each.at_stake_paise for each in disputes), payment.amount_paise)
        return max(at_stake_paise, sum(each.taken_paise for each in disputes))

    def unclaimed_paise(self, payment: Payment) -> int:
        """Captured, and claimed by no refund or dispute. Negative if together they claim too much."""
        if not payment.is_captured:
            return 0
        return payment.amount_paise - self.promised_paise(payment) - self.disputed_paise(payment)

    @property
    def store_credit_left_paise(self) -> int:
        live = (each for each in self.all(Refund) if each.status is not RefundStatus.CANCELLED)
        return self.checkout.store_credit_paise - sum(each.store_credit_paise for each in live)

    def refundable_paise(self, payment: Payment) -> int:
        """In money and store credit together."""
        if payment.status is not PaymentStatus.SUCCEEDED:
            return 0
        return max(self.unclaimed_paise(payment), 0) + self.store_credit_left_paise

    def reversals_of(self, cause_id: str) -> list[Reversal]:
        return [each for each in self.all(Reversal) if each.cause_id == cause_id]

    def remainders(self) -> dict[str, Remainder]:
        """By seller order."""
        fees: dict[str | None, int] = defaultdict(int)
        for deduction in self.all(Deduction):
            if deduction.kind == "sale":
                fees[deduction.seller_order_id] += deduction.paise
        left = {
            order.id: Remainder(
                order.amount_paise - order.discount_paise, order.discount_paise, fees[order.id], 0
            )
            for order in self.all(SellerOrder)
        }
        for each in self.all(Reversal):
            before = left[each.seller_order_id]
            left[each.seller_order_id] = Remainder(
                before.refundable_paise - each.refunded_paise,
                before.discount_paise - each.discount_paise,
                before.fees_paise - each.fees_paise,
                before.charged_back_paise + each.charged_back_paise,
            )
        return left

    def refundable_by_order(self) -> dict[str, int]:
        """For each seller order that has anything left to return. It is 0 for one that a discount covered."""
        return {key: left.refundable_paise for key, left in self.remainders().items() if left.price_paise}

    def split_among_orders(self, dispute: Dispute, paise: int) -> Counter[str]:
        """By what each order had left when the dispute opened, so that a later refund shifts nothing to others."""
        weights = Counter(
            {order.id: order.amount_paise - order.discount_paise for order in self.all(SellerOrder)}
        )
        earlier = {refund.id for refund in self.all(Refund) if refund.created_at <= dispute.created_at}
        for each in self.all(Reversal):
            weights[each.seller_order_id] -= each.refunded_paise if each.cause_id in earlier else 0
        if dispute.seller_order_ids:
            weights = Counter({order_id: weights[order_id] for order_id in dispute.seller_order_ids})
        if not (dispute.is_on_sellers or dispute.seller_order_ids) or not weights.total():
            return Counter()
        return Counter(dict(zip(weights, split(paise, list(weights.values())), strict=True)))

    def undisputed_by_order(self) -> dict[str, int]:
        """What is left of each seller order, less the disputes that were put on it."""
        left = Counter({key: each.refundable_paise for key, each in self.remainders().items()})
        for dispute in self.all(Dispute):
            if dispute.seller_order_ids:
                left.subtract(self.split_among_orders(dispute, dispute.at_stake_paise))
        return {key: max(paise, 0) for key, paise in left.items()}

"""The status changes that each kind of record may make. `CheckoutChange` refuses any other.

For payments, the database enforces the same transitions with the `allowed_moves` trigger.
"""

from collections.abc import Mapping, Set
from typing import Any

from ekbaar.payments.records import Checkout, Dispute, Payment, Refund
from ekbaar.payments.records import CheckoutStatus as C
from ekbaar.payments.records import PaymentStatus as P
from ekbaar.payments.records import RefundStatus as R
from ekbaar.providers.interface.gateway import DisputeState as D

TRANSITIONS: Mapping[type, Mapping[Any, Set[Any]]] = {
    Checkout: {
        C.OPEN: {C.PAID, C.EXPIRED, C.CANCELLED},
        C.EXPIRED: {C.PAID, C.OPEN},  # the shop accepts a late payment, or reopens it
        C.PAID: set(),
        C.CANCELLED: set(),
    },
    Payment: {
        P.CREATED: {P.PENDING, P.FAILED, P.SUCCEEDED, P.SURPLUS},
        P.PENDING: {P.FAILED, P.SUCCEEDED, P.SURPLUS},
        P.FAILED: {P.SUCCEEDED, P.SURPLUS},  # only after a confirming status check
        P.SURPLUS: {P.SUCCEEDED},  # only if it was late, and the shop accepts it
        P.SUCCEEDED: set(),
    },
    Refund: {
        R.PENDING: {R.SUCCEEDED, R.FAILED, R.CANCELLED},
        R.FAILED: {R.PENDING, R.SUCCEEDED, R.CANCELLED},  # retried, paid after all, or given up
        # It bounced. It is then PENDING if another attempt is in flight, and CANCELLED if it paid a dispute.
        R.SUCCEEDED: {R.FAILED, R.PENDING, R.CANCELLED},
        R.CANCELLED: set(),
    },
    # A dispute takes whatever status the aggregator last gave. Even a decided one can reopen.
    Dispute: {status: set(D) for status in D},
}


def require_transition(record: Checkout | Payment | Refund | Dispute, status: object) -> None:
    if status not in TRANSITIONS[type(record)][record.status]:
        raise ValueError(f"{record.id} cannot go from {record.status} to {status}")

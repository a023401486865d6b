"""When to make the next status check of a payment attempt."""

from bisect import bisect
from datetime import datetime, timedelta

from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.records import OrderState, Payment, PaymentStatus

_DAY = 24 * 60 * 60

# Seconds after we became unsure: a reply was lost, or a webhook needs confirming.
_QUICK = (5, 10, 20, 40)
# Seconds after the attempt began. NPCI allows banks three checks, the first at 90 s, within two hours.
_WHILE_PENDING = (90, 10 * 60, 60 * 60)
# Banks have five days to resolve a UPI payment. After that, reconciliation finds it.
_DAILY = tuple(day * _DAY for day in range(1, 6))
# So that a lost webhook does not turn a good sale into a refund. Jitter can use up half of it.
_BEFORE_EXPIRY = timedelta(seconds=60)


def schedule_next(change: CheckoutChange, attempt: Payment) -> None:
    times = [time for time in _times(change, attempt) if time and time > change.now]
    change.update(attempt, due_at=change.jittered(min(times) - change.now) if times else None)


def check_now(change: CheckoutChange, attempt: Payment) -> None:
    change.update(attempt, due_at=change.now)


def request_full_check(change: CheckoutChange, attempt: Payment, due_at: datetime | None = None) -> None:
    """A full check covers the order's refunds and disputes too."""
    change.update(attempt, due_at=due_at or change.now, wants_full_check=True)


def are_quick_checks_over(change: CheckoutChange, since: datetime) -> bool:
    return change.now >= since + timedelta(seconds=_QUICK[-1])


def _times(change: CheckoutChange, attempt: Payment) -> list[datetime | None]:
    attempt = change.aggregate.get(Payment, attempt.id)
    is_undecided = attempt.status is PaymentStatus.PENDING or change.aggregate.seems_debited(attempt)
    could_be_paid = attempt.next_action_issued and attempt.order_state is not OrderState.CLOSED
    if is_undecided:
        unsure_since = attempt.unsure_since
        return [
            unsure_since and _next_after(change, unsure_since, _QUICK + _DAILY),
            change.checkout.expires_at - _BEFORE_EXPIRY if change.aggregate.is_payable(attempt) else None,
            _next_after(change, attempt.created_at, _WHILE_PENDING + (() if unsure_since else _DAILY)),
        ]
    if attempt.status is PaymentStatus.FAILED and could_be_paid:
        return [_next_after(change, attempt.created_at, _DAILY)]
    return []


def _next_after(change: CheckoutChange, start: datetime, offsets_seconds: tuple[int, ...]) -> datetime | None:
    """The first of these times that is still to come."""
    index = bisect(offsets_seconds, (change.now - start).total_seconds())
    return start + timedelta(seconds=offsets_seconds[index]) if index < len(offsets_seconds) else None

"""Starting a payment attempt, and recording the aggregator's reply.

One request gives the buyer at most one way to pay. A next action is issued only straight from CREATED, so whatever
moves an attempt on first also ensures that it never gets one.
"""

from collections.abc import Collection
from datetime import timedelta

from msgspec import Struct

from ekbaar.core.errors import ApiError
from ekbaar.core.methods import Method
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.errors import CheckoutExpired, KeyReused, NotAdmitted, TooMany, WrongTotal
from ekbaar.payments.records import (
    Cause,
    Checkout,
    CheckoutStatus,
    IssuedAction,
    OrderState,
    Payment,
    PaymentStatus,
    Step,
)
from ekbaar.payments.requests import PayRequest
from ekbaar.payments.rules import call_outcomes, check_schedule
from ekbaar.payments.rules.checkouts import require_not_paid_or_cancelled, require_same_order
from ekbaar.providers.circuit_breaker import AttemptOutcome, CallOutcome
from ekbaar.providers.interface.errors import BadCredentials, ProviderError, Rejected
from ekbaar.providers.interface.gateway import Order

# Far more than a persistent buyer makes, even if every one fails over.
MAX_ATTEMPTS = 100
# Starting a payment takes two calls. After them and this margin, their process is presumed dead.
_CALLS_TO_START = 2
_MARGIN_SECONDS = 5


class Start(Struct, frozen=True):
    payment_id: str
    is_new: bool = False  # it is for this request to call the aggregator
    is_replay: bool = False


def start(
    change: CheckoutChange,
    checkout: Checkout,
    request: PayRequest,
    route: str | ApiError,
    down: Collection[str],
) -> Start:
    """`route` is the aggregator to use, or the error to raise if a new attempt turns out to be needed.

    `down` are the aggregators whose breaker is open for the method. The buyer is not sent back to a page of theirs.
    """
    aggregate = change.aggregate
    # So that a buyer need not wait for a worker after the process that was serving them has died.
    for attempt in aggregate.all(Payment):
        if attempt.due_at and attempt.due_at <= change.now:
            abandon(change, attempt)
    if earlier := change.replayed_id():
        return Start(earlier, is_replay=True)
    if request.amount_paise not in (None, checkout.amount_paise):
        raise WrongTotal(checkout)
    if (paid := aggregate.successful_payment) and paid.method is None:
        change.bind_key(paid.id)  # So that a shop needs no other path for a cart with nothing to pay.
        return Start(paid.id)
    require_not_paid_or_cancelled(aggregate)
    if checkout.status is CheckoutStatus.EXPIRED or change.now >= checkout.expires_at:
        raise CheckoutExpired(checkout)
    if admit_at := checkout.waiting_until(change.now):
        raise NotAdmitted(admit_at, change.now)

    for attempt in reversed(aggregate.all(Payment)):
        is_usable = aggregate.is_payable(attempt) and not (
            attempt.is_hosted and attempt.provider in down and attempt.provider != route
        )
        if attempt.method is request.method and (is_usable or attempt.status is PaymentStatus.CREATED):
            if attempt is not aggregate.last_used:
                change.update(attempt, resumed_at=change.now)
            change.bind_key(attempt.id)
            return Start(attempt.id)
    if len(aggregate.all(Payment)) >= MAX_ATTEMPTS:
        raise TooMany("attempts on one checkout", MAX_ATTEMPTS)
    if isinstance(route, ApiError):
        raise route
    attempt = _create(change, request.method, route)
    change.bind_key(attempt.id)
    return Start(attempt.id, is_new=True)


def start_direct(
    change: CheckoutChange,
    checkout: Checkout,
    draft: CheckoutAggregate,
    request: PayRequest,
    route: str | ApiError,
    down: Collection[str],
) -> Start:
    """For a request that opens the checkout too."""
    if not change.replayed_id():
        require_same_order(change, checkout, draft, on_any_device=True)
    elif not checkout.has_buyer_of(draft.checkout, on_any_device=True):
        raise KeyReused
    return start(change, checkout, request, route, down)


def record_next_action(
    change: CheckoutChange, attempt: Payment, order: Order, next_action: IssuedAction
) -> None:
    attempt = change.update(attempt, provider_order_id=order.id)
    call_outcomes.sample_for_breaker(change, attempt, CallOutcome.WORKED)
    if attempt.status is not PaymentStatus.CREATED:
        return
    if change.checkout.status is not CheckoutStatus.OPEN:
        _mark_unsure(change, attempt, "checkout_closed")
        return
    attempt = change.transition(
        attempt, PaymentStatus.PENDING, "offered", next_action=next_action, pending_reason="awaiting_buyer"
    )
    check_schedule.schedule_next(change, attempt)


def fail_over(
    change: CheckoutChange, attempt: Payment, order: Order | None, error: ProviderError, route: str | ApiError
) -> Payment | None:
    """The aggregator gave no next action. Returns a new attempt at `route`, if there can be one."""
    if order is not None:
        attempt = change.update(attempt, provider_order_id=order.id)
    # A rejection may be about this one order, so it counts once for its buyer and not once for each call.
    outcome = AttemptOutcome.OUTAGE if isinstance(error, Rejected) else CallOutcome.FAILED
    call_outcomes.sample_for_breaker(change, attempt, outcome)
    call_outcomes.flag_bad_credentials(change, attempt.provider, error)
    if isinstance(error, BadCredentials):
        change.update(attempt, errors=1)  # So that its first status check to get an answer closes the case.
    if attempt.status is not PaymentStatus.CREATED:
        return None

    if isinstance(error, Rejected):
        change.transition(attempt, PaymentStatus.FAILED, str(error), failure_reason=error.reason, due_at=None)
    else:
        _mark_unsure(change, attempt, error.reason, str(error))
    if isinstance(route, ApiError) or change.checkout.status is not CheckoutStatus.OPEN:
        return None
    successor = _create(change, attempt.chosen_method, route)
    change.update(attempt, replaced_by=successor.id)
    return successor


def abandon(change: CheckoutChange, attempt: Payment) -> None:
    """If its request has not finished by now, it never gets a next action."""
    if attempt.status is PaymentStatus.CREATED:
        change.transition(attempt, PaymentStatus.PENDING, "interrupted", pending_reason="interrupted")


def close_superseded_orders(change: CheckoutChange) -> None:
    """Once the buyer has a newer way to pay, or needs none, close the older ones where that is possible."""
    issued = [each for each in change.aggregate.all(Payment) if each.next_action_issued]
    is_open = change.checkout.status is CheckoutStatus.OPEN
    for attempt in issued[:-1] if is_open else issued:
        can_close = attempt.provider in change.can_close_orders and attempt.order_state is OrderState.OPEN
        if can_close and not attempt.is_captured:
            change.update(attempt, order_state=OrderState.TO_CLOSE, due_at=change.now)


def _create(change: CheckoutChange, method: Method, provider: str) -> Payment:
    payment_id = change.new_id("pmt")
    timeout_seconds = change.settings.providers[provider].timeout_seconds
    return change.add(
        Payment(
            id=payment_id,
            checkout_id=change.checkout.id,
            attempt_id=payment_id,
            method=method,
            provider=provider,
            request_id=change.request_id,
            amount_paise=change.checkout.amount_paise,
            history=(Step(status=PaymentStatus.CREATED, cause=Cause.REQUEST, at=change.now),),
            created_at=change.now,
            due_at=change.now + timedelta(seconds=_CALLS_TO_START * timeout_seconds + _MARGIN_SECONDS),
        )
    )


def _mark_unsure(change: CheckoutChange, attempt: Payment, reason: str, detail: str | None = None) -> None:
    attempt = change.transition(
        attempt, PaymentStatus.PENDING, detail or reason, pending_reason=reason, unsure_since=change.now
    )
    check_schedule.schedule_next(change, attempt)

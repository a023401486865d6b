"""Taking a payment: commit our reference, call the aggregator, commit its answer."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.methods import Method
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.tracing import trace
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import CheckoutChange, IdempotencyKey
from ekbaar.payments.customers import Customers
from ekbaar.payments.errors import KeyReused, NotAdmitted, RequestInProgress
from ekbaar.payments.records import Cause, Checkout, Payment, PaymentStatus
from ekbaar.payments.requests import DirectPayRequest, PayRequest, fingerprint, without_buyer
from ekbaar.payments.rules import attempts, captures, checkouts
from ekbaar.payments.rules.attempts import Start
from ekbaar.payments.screening import Blocked, Screening
from ekbaar.payments.unit_of_work import CheckoutUnitOfWork, Decided, Rule
from ekbaar.payments.views import PaymentView, pay_url, payment_view
from ekbaar.payments.waiting_room import WaitingRoom
from ekbaar.providers.interface.errors import ProviderError
from ekbaar.providers.interface.gateway import Attempt
from ekbaar.providers.next_actions import get_next_action
from ekbaar.providers.reservations import RouteReservation
from ekbaar.providers.routing import Router

# A double tap waits for the first tap's answer, long enough to outlast one timeout and a failover.
_PAUSES_WHILE_IN_PROGRESS = (0.02, 0.04, 0.08, 0.16, *[0.25] * 32)


class PayResult(Struct, frozen=True):
    payment: PaymentView
    is_replay: bool


class Attempts:
    def __init__(
        self,
        runtime: Runtime,
        settings: Settings,
        unit_of_work: CheckoutUnitOfWork,
        router: Router,
        screening: Screening,
        room: WaitingRoom,
        customers: Customers,
    ) -> None:
        self._runtime = runtime
        self._settings = settings
        self._unit_of_work = unit_of_work
        self._router = router
        self._screening = screening
        self._room = room
        self._customers = customers

    async def pay(self, application: str, key: str, checkout_id: str, request: PayRequest) -> PayResult:
        keyed = IdempotencyKey(key, application, fingerprint("pay", checkout_id, request))
        return await self._pay(
            checkout_id,
            request,
            await self._screening.screen_checkout(checkout_id, request.method),
            lambda rule: self._unit_of_work.change(Checkout, checkout_id, Cause.REQUEST, rule, keyed),
        )

    async def pay_directly(self, application: str, key: str, request: DirectPayRequest) -> PayResult:
        keyed = IdempotencyKey(key, application, fingerprint("pay directly", without_buyer(request)))
        draft = checkouts.draft_own_goods(request, self._runtime, self._settings)
        if admit_at := await self._room.reserve_slot(request.order_id):
            raise NotAdmitted(admit_at, self._runtime.now())

        def for_this_order(rule: Rule[Start], change: CheckoutChange) -> Start:
            if not change.replayed_id():
                checkouts.require_same_order(change, draft, on_any_device=True)
            elif not change.aggregate.checkout.has_buyer_of(draft.checkout, on_any_device=True):
                raise KeyReused
            return rule(change)

        return await self._pay(
            draft.checkout,
            PayRequest(method=request.method),
            await self._screening.screen_draft(draft.checkout, request.method),
            lambda rule: self._unit_of_work.open(draft, partial(for_this_order, rule), keyed),
        )

    async def get(self, payment_id: str) -> PaymentView:
        return self._view(await self._unit_of_work.read(Payment, payment_id), payment_id)

    async def accept_late(self, payment_id: str) -> PaymentView:
        return await self._decide_late(payment_id, captures.accept_late)

    async def decline_late(self, payment_id: str) -> PaymentView:
        return await self._decide_late(payment_id, captures.decline_late)

    async def _pay(
        self,
        checkout: Checkout | str,
        request: PayRequest,
        blocked: Blocked | None,
        run: Callable[[Rule[Start]], Awaitable[Decided[Start]]],
    ) -> PayResult:
        usual = await self._customers.usual_provider(checkout) if request.method is Method.CARD else None
        reservation = RouteReservation(self._router, request.method, usual)
        try:
            # Like having no route, a verdict refuses only a request that turns out to need a new attempt.
            route = blocked.error if blocked else await reservation.reserve_next()
            started = await run(lambda change: attempts.start(change, request, route))
        except Exception as error:
            await reservation.give_back()
            if blocked and error is blocked.error:
                await self._screening.record(blocked)
            raise
        else:
            start = started.result
            if start.is_new:
                aggregate = await self._obtain_handover(started.aggregate, start.payment_id, reservation)
            else:
                await reservation.give_back()
                aggregate = await self._await_first_request(started.aggregate, start.payment_id)
        finally:
            reservation.release()
        return PayResult(self._view(aggregate, aggregate.final_attempt(start.payment_id).id), start.is_replay)

    async def _obtain_handover(
        self, aggregate: CheckoutAggregate, payment_id: str, reservation: RouteReservation
    ) -> CheckoutAggregate:
        """Each aggregator is tried at most once, under a reference of its own."""
        attempt: Payment | None = aggregate.get(Payment, payment_id)
        while attempt is not None:
            trace(payment_id=attempt.id)
            connector, asked = self._router.connectors[attempt.provider], self._ask(aggregate, attempt)
            if attempt.method is Method.CARD:
                asked = replace(
                    asked, customer_id=await self._customers.obtain(aggregate.checkout, connector)
                )
            order = None
            try:
                order = await connector.create_order(asked)
                next_action, upi_refusal = await get_next_action(connector, asked, order)
            except ProviderError as error:
                route = await reservation.reserve_next()
                give_up = partial(
                    attempts.fail_over, payment_id=attempt.id, order=order, error=error, route=route
                )
                given_up = await self._unit_of_work.change(Payment, attempt.id, Cause.REPLY, give_up)
                attempt, aggregate = given_up.result, given_up.aggregate
            else:
                reservation.release()
                if upi_refusal:
                    await self._router.note_upi_disabled(attempt.provider)
                offer = partial(
                    attempts.record_next_action, payment_id=attempt.id, order=order, next_action=next_action
                )
                return (await self._unit_of_work.change(Payment, attempt.id, Cause.REPLY, offer)).aggregate
        await reservation.give_back()
        return aggregate

    async def _await_first_request(self, aggregate: CheckoutAggregate, payment_id: str) -> CheckoutAggregate:
        for pause_seconds in _PAUSES_WHILE_IN_PROGRESS:
            if aggregate.final_attempt(payment_id).status is not PaymentStatus.CREATED:
                return aggregate
            await asyncio.sleep(pause_seconds)
            aggregate = await self._unit_of_work.read(Payment, payment_id)
        raise RequestInProgress

    async def _decide_late(self, payment_id: str, rule: Callable[[CheckoutChange, str], None]) -> PaymentView:
        decided = await self._unit_of_work.change(
            Payment, payment_id, Cause.REQUEST, lambda c: rule(c, payment_id)
        )
        return self._view(decided.aggregate, payment_id)

    def _ask(self, aggregate: CheckoutAggregate, attempt: Payment) -> Attempt:
        checkout = aggregate.checkout
        return Attempt(
            reference=attempt.id,
            shop_order_id=checkout.order_id,
            method=attempt.method,
            hosts_upi=self._router.hosts_upi(attempt.provider),
            amount_paise=attempt.amount_paise,
            buyer_phone=checkout.buyer_phone,
            buyer_email=checkout.buyer_email,
            shop_name=self._settings.shop_name,
            return_url=f"{pay_url(checkout, self._settings)}/back",
            started_at=attempt.created_at,
            expires_at=checkout.expires_at,
        )

    def _view(self, aggregate: CheckoutAggregate, payment_id: str) -> PaymentView:
        return payment_view(aggregate, aggregate.get(Payment, payment_id), self._settings)

"""Taking a payment: commit our reference, call the aggregator, commit its answer."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.methods import Method
from ekbaar.core.settings import Settings
from ekbaar.core.sources import Sources
from ekbaar.core.tracing import trace
from ekbaar.payments.change import Change, IdempotencyKey
from ekbaar.payments.customers import Customers
from ekbaar.payments.desk import Decided, Desk, Rule
from ekbaar.payments.records import Cause, Checkout, Payment, PaymentStatus
from ekbaar.payments.refusals import KeyReused, NotAdmitted, RequestInProgress
from ekbaar.payments.requests import DirectPayRequest, PayRequest, fingerprint, without_buyer
from ekbaar.payments.rules import attempts, captures, checkouts
from ekbaar.payments.rules.attempts import Start
from ekbaar.payments.sale import Sale
from ekbaar.payments.screening import Barred, Screening
from ekbaar.payments.views import PaymentView, pay_url, payment_view
from ekbaar.payments.waiting_room import WaitingRoom
from ekbaar.providers.errors import ProviderError
from ekbaar.providers.handovers import obtain_handover
from ekbaar.providers.interface import Attempt
from ekbaar.providers.routing import Router
from ekbaar.providers.seats import Seat

# A double tap waits for the first tap's answer, long enough to outlast one timeout and a failover.
_PAUSES_WHILE_IN_PROGRESS = (0.02, 0.04, 0.08, 0.16, *[0.25] * 32)


class Paying(Struct, frozen=True):
    payment: PaymentView
    is_replay: bool


class Attempts:
    def __init__(
        self,
        sources: Sources,
        settings: Settings,
        desk: Desk,
        router: Router,
        screening: Screening,
        room: WaitingRoom,
        customers: Customers,
    ) -> None:
        self._sources = sources
        self._settings = settings
        self._desk = desk
        self._router = router
        self._screening = screening
        self._room = room
        self._customers = customers

    async def pay(self, application: str, key: str, checkout_id: str, request: PayRequest) -> Paying:
        keyed = IdempotencyKey(key, application, fingerprint("pay", checkout_id, request))
        return await self._pay(
            checkout_id,
            request,
            await self._screening.of_checkout(checkout_id, request.method),
            lambda rule: self._desk.change(Checkout, checkout_id, Cause.REQUEST, rule, keyed),
        )

    async def pay_directly(self, application: str, key: str, request: DirectPayRequest) -> Paying:
        keyed = IdempotencyKey(key, application, fingerprint("pay directly", without_buyer(request)))
        draft = checkouts.draft_own_goods(request, self._sources, self._settings)
        if turn := await self._room.turn_of(request.order_id):
            raise NotAdmitted(turn, self._sources.now())

        def for_this_order(rule: Rule[Start], change: Change) -> Start:
            if not change.earlier_result():
                checkouts.require_same_order(change, draft, on_any_device=True)
            elif not change.sale.checkout.has_buyer_of(draft.checkout, on_any_device=True):
                raise KeyReused
            return rule(change)

        return await self._pay(
            draft.checkout,
            PayRequest(method=request.method),
            await self._screening.of_draft(draft.checkout, request.method),
            lambda rule: self._desk.open(draft, partial(for_this_order, rule), keyed),
        )

    async def get(self, payment_id: str) -> PaymentView:
        return self._view(await self._desk.read(Payment, payment_id), payment_id)

    async def accept_late(self, payment_id: str) -> PaymentView:
        return await self._decide_late(payment_id, captures.accept_late)

    async def decline_late(self, payment_id: str) -> PaymentView:
        return await self._decide_late(payment_id, captures.decline_late)

    async def _pay(
        self,
        checkout: Checkout | str,
        request: PayRequest,
        barred: Barred | None,
        run: Callable[[Rule[Start]], Awaitable[Decided[Start]]],
    ) -> Paying:
        usual = await self._customers.usual_provider(checkout) if request.method is Method.CARD else None
        seat = Seat(self._router, request.method, usual)
        try:
            # Like having no route, a verdict refuses only a request that turns out to need a new attempt.
            route = barred.refusal if barred else await seat.take_next()
            started = await run(lambda change: attempts.start(change, request, route))
        except Exception as error:
            await seat.give_back()
            if barred and error is barred.refusal:
                await self._screening.record(barred)
            raise
        else:
            start = started.result
            if start.is_new:
                sale = await self._obtain_handover(started.sale, start.payment_id, seat)
            else:
                await seat.give_back()
                sale = await self._await_first_request(started.sale, start.payment_id)
        finally:
            seat.leave()
        return Paying(self._view(sale, sale.last_of_request(start.payment_id).id), start.is_replay)

    async def _obtain_handover(self, sale: Sale, payment_id: str, seat: Seat) -> Sale:
        """Each aggregator is tried at most once, under a reference of its own."""
        attempt: Payment | None = sale.get(Payment, payment_id)
        while attempt is not None:
            trace(payment_id=attempt.id)
            connector, asked = self._router.connectors[attempt.provider], self._ask(sale, attempt)
            if attempt.method is Method.CARD:
                asked = replace(asked, customer_id=await self._customers.obtain(sale.checkout, connector))
            order = None
            try:
                order = await connector.create_order(asked)
                handover, upi_refusal = await obtain_handover(connector, asked, order)
            except ProviderError as error:
                route = await seat.take_next()
                give_up = partial(
                    attempts.give_up, payment_id=attempt.id, order=order, error=error, route=route
                )
                given_up = await self._desk.change(Payment, attempt.id, Cause.REPLY, give_up)
                attempt, sale = given_up.result, given_up.sale
            else:
                seat.leave()
                if upi_refusal:
                    await self._router.note_upi_disabled(attempt.provider)
                offer = partial(attempts.offer, payment_id=attempt.id, order=order, handover=handover)
                return (await self._desk.change(Payment, attempt.id, Cause.REPLY, offer)).sale
        await seat.give_back()
        return sale

    async def _await_first_request(self, sale: Sale, payment_id: str) -> Sale:
        for pause_seconds in _PAUSES_WHILE_IN_PROGRESS:
            if sale.last_of_request(payment_id).status is not PaymentStatus.CREATED:
                return sale
            await asyncio.sleep(pause_seconds)
            sale = await self._desk.read(Payment, payment_id)
        raise RequestInProgress

    async def _decide_late(self, payment_id: str, rule: Callable[[Change, str], None]) -> PaymentView:
        decided = await self._desk.change(Payment, payment_id, Cause.REQUEST, lambda c: rule(c, payment_id))
        return self._view(decided.sale, payment_id)

    def _ask(self, sale: Sale, attempt: Payment) -> Attempt:
        checkout = sale.checkout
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

    def _view(self, sale: Sale, payment_id: str) -> PaymentView:
        return payment_view(sale, sale.get(Payment, payment_id), self._settings)

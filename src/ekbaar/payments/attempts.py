"""Starting a payment: commit our reference, call the aggregator, commit its reply."""

import asyncio
from dataclasses import dataclass
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.methods import Method
from ekbaar.core.paging import Page
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.tracing import trace
from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Connection
from ekbaar.payments import lists
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import IdempotencyKey
from ekbaar.payments.contacts import Contacts, contacts_of, encrypt_next_action
from ekbaar.payments.customers import Customers
from ekbaar.payments.errors import NotAdmitted, RequestInProgress
from ekbaar.payments.records import Cause, Checkout, Payment, PaymentStatus
from ekbaar.payments.requests import DirectPayRequest, PayRequest, fingerprint, without_buyer
from ekbaar.payments.rules import attempts, captures, checkouts
from ekbaar.payments.screening import Screening
from ekbaar.payments.unit_of_work import CheckoutUnitOfWork, Snapshot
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


@dataclass
class Attempts:
    runtime: Runtime
    settings: Settings
    vault: Vault
    unit_of_work: CheckoutUnitOfWork
    router: Router
    screening: Screening
    room: WaitingRoom
    customers: Customers

    async def pay(self, application: str, key: str, checkout_id: str, request: PayRequest) -> PayResult:
        keyed = IdempotencyKey(key, application, fingerprint("pay", checkout_id, request))
        return await self._pay(await self.unit_of_work.snapshot((Checkout, checkout_id), keyed), request)

    async def pay_directly(self, application: str, key: str, request: DirectPayRequest) -> PayResult:
        keyed = IdempotencyKey(key, application, fingerprint("pay directly", without_buyer(request)))
        claims = self.unit_of_work.claims
        draft_in = partial(checkouts.draft_own_goods, request, self.runtime, self.settings, self.vault)
        draft = draft_in(claims.propose(request.order_id))
        if admit_at := await self.room.reserve_slot(request.order_id):
            raise NotAdmitted(admit_at, self.runtime.now())
        draft = await claims.place(draft, draft_in)
        snapshot = await self.unit_of_work.snapshot(draft, keyed)
        return await self._pay(snapshot, PayRequest(method=request.method), draft)

    async def get(self, payment_id: str) -> PaymentView:
        aggregate = await self.unit_of_work.read(Payment, payment_id)
        return payment_view(aggregate, aggregate.get(Payment, payment_id), self.settings)

    async def page(
        self, connection: Connection, filters: lists.Filters, cursor: str | None, limit: int
    ) -> Page[PaymentView]:
        found = await lists.page(connection, Payment, filters, cursor, limit)
        return Page([payment_view(*each, self.settings) for each in found.items], found.next_cursor)

    async def accept_late(self, payment_id: str) -> PaymentView:
        accepted = await self.unit_of_work.apply(Payment, payment_id, Cause.REQUEST, captures.accept_late)
        return payment_view(accepted.aggregate, accepted.record, self.settings)

    async def decline_late(self, payment_id: str) -> PaymentView:
        declined = await self.unit_of_work.apply(Payment, payment_id, Cause.REQUEST, captures.decline_late)
        return payment_view(declined.aggregate, declined.record, self.settings)

    async def down_for(self, aggregate: CheckoutAggregate, method: Method) -> list[str]:
        """The aggregators whose breaker is open for the method, if the checkout has used that method before."""
        if not any(each.method is method for each in aggregate.all(Payment)):
            return []
        return [each.provider for each in await self.router.routes() if each.method is method and each.fault]

    async def _pay(
        self, snapshot: Snapshot, request: PayRequest, draft: CheckoutAggregate | None = None
    ) -> PayResult:
        """`draft` is the checkout that this request opens, unless its order has one."""
        seen, method = snapshot.aggregate, request.method
        contacts = contacts_of(self.vault, seen.checkout)
        blocked = await self.screening.screen(seen, contacts, method, draft.checkout if draft else None)
        usual = await self.customers.usual_provider(seen.checkout) if method is Method.CARD else None
        down = await self.down_for(seen, method)
        reservation = RouteReservation(self.router, method, usual)
        try:
            # Like a lack of routes, a risk verdict refuses only a request that turns out to need a new attempt.
            route = blocked.error if blocked else await reservation.reserve_next()
            if draft is None:
                started = await self.unit_of_work.apply_to_snapshot(
                    snapshot, attempts.start, request, route, down
                )
            else:
                started = await self.unit_of_work.apply_to_snapshot(
                    snapshot, attempts.start_direct, draft, request, route, down
                )
        except Exception as error:
            await reservation.cancel()
            if blocked and error is blocked.error:
                await self.screening.record(blocked)
            raise
        else:
            start = started.result
            if start.is_new:
                aggregate = await self._call_aggregator(
                    started.aggregate, start.payment_id, contacts, reservation
                )
            else:
                await reservation.cancel()
                aggregate = await self._await_first_request(started.aggregate, start.payment_id)
        finally:
            reservation.release()
        final = aggregate.final_attempt(start.payment_id)
        return PayResult(payment_view(aggregate, final, self.settings), start.is_replay)

    async def _call_aggregator(
        self, aggregate: CheckoutAggregate, payment_id: str, contacts: Contacts, reservation: RouteReservation
    ) -> CheckoutAggregate:
        """Create the order and get its next action. Each aggregator is tried at most once, under its own reference."""
        attempt: Payment | None = aggregate.get(Payment, payment_id)
        while attempt is not None:
            trace(payment_id=attempt.id)
            connector, details = (
                self.router.connectors[attempt.provider],
                self._details(aggregate, attempt, contacts),
            )
            if attempt.method is Method.CARD:
                customer_id = await self.customers.get_or_create(aggregate.checkout, connector)
                details = replace(details, customer_id=customer_id)
            order = None
            try:
                order = await connector.create_order(details)
                next_action, upi_rejection = await get_next_action(connector, details, order)
            except ProviderError as error:
                route = await reservation.reserve_next()
                failed = await self.unit_of_work.apply(
                    Payment, attempt.id, Cause.REPLY, attempts.fail_over, order, error, route, held=aggregate
                )
                attempt, aggregate = failed.result, failed.aggregate
            else:
                reservation.release()
                if upi_rejection:
                    await self.router.record_upi_disabled(attempt.provider)
                recorded = await self.unit_of_work.apply(
                    Payment,
                    attempt.id,
                    Cause.REPLY,
                    attempts.record_next_action,
                    order,
                    encrypt_next_action(self.vault, attempt.id, next_action),
                    held=aggregate,
                )
                return recorded.aggregate
        await reservation.cancel()
        return aggregate

    async def _await_first_request(self, aggregate: CheckoutAggregate, payment_id: str) -> CheckoutAggregate:
        for pause_seconds in _PAUSES_WHILE_IN_PROGRESS:
            if aggregate.final_attempt(payment_id).status is not PaymentStatus.CREATED:
                return aggregate
            await asyncio.sleep(pause_seconds)
            aggregate = await self.unit_of_work.read(Payment, payment_id)
        raise RequestInProgress

    def _details(self, aggregate: CheckoutAggregate, attempt: Payment, contacts: Contacts) -> Attempt:
        checkout = aggregate.checkout
        return Attempt(
            reference=attempt.id,
            shop_order_id=checkout.order_id,
            method=attempt.chosen_method,
            hosts_upi=self.router.hosts_upi(attempt.provider),
            amount_paise=attempt.amount_paise,
            buyer_phone=contacts.phone,
            buyer_email=contacts.email,
            shop_name=self.settings.name_for_buyers,
            return_url=f"{pay_url(checkout, self.settings)}/back",
            started_at=attempt.created_at,
            expires_at=checkout.expires_at,
        )

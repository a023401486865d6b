"""Opening, reading, cancelling and reopening checkouts, and their timers."""

from functools import partial
from hmac import compare_digest

from ekbaar.core.errors import NotFound
from ekbaar.core.paging import Page
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.jobs.definitions import Job
from ekbaar.infra.jobs.sharded_queues import ShardedQueue, ShardSchedulers
from ekbaar.payments import lists
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.records import Cause, Checkout
from ekbaar.payments.requests import CheckoutRequest
from ekbaar.payments.rules import captures, checkouts, timers
from ekbaar.payments.unit_of_work import CheckoutUnitOfWork
from ekbaar.payments.views import CheckoutView, checkout_view
from ekbaar.payments.waiting_room import WaitingRoom
from ekbaar.providers.inbox.store import OLDEST_UNREAD_BY_SHARD
from ekbaar.sellers.directory import Sellers

_TIMERS_AT_ONCE = 256

# An unprocessed webhook that arrived in time delays expiry, however long the workers have been down.
_NO_EARLIER_WEBHOOK = "due_at <= coalesce($4, $1)"


def _open(change: CheckoutChange, checkout: Checkout, draft: CheckoutAggregate) -> None:
    checkouts.require_same_order(change, checkout, draft)
    captures.pay_if_nothing_is_due(change, checkout)


class Checkouts:
    def __init__(
        self,
        runtime: Runtime,
        schedulers: ShardSchedulers,
        settings: Settings,
        vault: Vault,
        unit_of_work: CheckoutUnitOfWork,
        sellers: Sellers,
        room: WaitingRoom,
    ) -> None:
        self._runtime = runtime
        self._home = schedulers.router.home
        self._timers = ShardedQueue(schedulers, "shard.checkouts", where=_NO_EARLIER_WEBHOOK)
        self._settings = settings
        self._vault = vault
        self._unit_of_work = unit_of_work
        self._sellers = sellers
        self._room = room

    async def open(self, request: CheckoutRequest) -> CheckoutView:
        sellers = await self._sellers.find(
            {each.seller_id for each in request.seller_orders if each.seller_id}
        )
        claims = self._unit_of_work.claims
        draft_in = partial(checkouts.draft, request, sellers, self._runtime, self._settings, self._vault)
        draft = draft_in(claims.propose(request.order_id))
        admit_at = await self._room.reserve_slot(request.order_id) if draft.checkout.amount_paise else None
        draft = await claims.place(draft, draft_in)
        if admit_at:
            checkouts.delay_admission(draft, admit_at)
        opened = await self._unit_of_work.open(draft, _open, draft)
        return checkout_view(opened.aggregate, self._settings)

    async def get(self, checkout_id: str) -> CheckoutView:
        return checkout_view(await self._unit_of_work.read(Checkout, checkout_id), self._settings)

    async def get_for_buyer(self, checkout_id: str, pay_token: str) -> CheckoutAggregate:
        aggregate = await self._unit_of_work.read(Checkout, checkout_id)
        if not compare_digest(aggregate.checkout.pay_token.encode(), pay_token.encode()):
            raise NotFound("checkout", checkout_id)
        return aggregate

    async def page(
        self, connection: Connection, filters: lists.Filters, cursor: str | None, limit: int
    ) -> Page[CheckoutView]:
        found = await lists.page(connection, Checkout, filters, cursor, limit)
        return Page([checkout_view(each, self._settings) for each, _ in found.items], found.next_cursor)

    async def cancel(self, checkout_id: str) -> CheckoutView:
        cancelled = await self._unit_of_work.apply(Checkout, checkout_id, Cause.REQUEST, checkouts.cancel)
        return checkout_view(cancelled.aggregate, self._settings)

    async def choose_language(self, checkout_id: str, language: str) -> None:
        await self._unit_of_work.apply(
            Checkout, checkout_id, Cause.REQUEST, checkouts.choose_language, language
        )

    async def reopen(self, checkout_id: str) -> CheckoutView:
        reopened = await self._unit_of_work.apply(Checkout, checkout_id, Cause.REQUEST, checkouts.reopen)
        return checkout_view(reopened.aggregate, self._settings)

    def timers(self) -> Job[str]:
        next_due = self._timers.poller.next_due
        return Job("checkout timers", self._claim_timers, self._run_timers, next_due, _TIMERS_AT_ONCE)

    async def _claim_timers(self, at_most: int) -> list[str]:
        if not await self._timers.poller.is_due():
            return []
        oldest_unread = partial(self._home.fetchval, OLDEST_UNREAD_BY_SHARD)
        return [row[0] for row in await self._timers.claim_now(at_most, oldest_unread)]

    async def _run_timers(self, checkout_id: str) -> None:
        await self._unit_of_work.apply(Checkout, checkout_id, Cause.TIMER, timers.run_timers)

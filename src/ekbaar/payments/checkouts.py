"""Opening, reading and cancelling checkouts, and their timers."""

from hmac import compare_digest

from ekbaar.core.errors import NotFound
from ekbaar.core.paging import Page
from ekbaar.core.settings import Settings
from ekbaar.core.sources import Sources
from ekbaar.core.work import LEASE, Job
from ekbaar.infra.db.agenda import Agenda
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.payments import store
from ekbaar.payments.desk import Desk
from ekbaar.payments.records import Cause, Checkout
from ekbaar.payments.requests import CheckoutRequest
from ekbaar.payments.rules import checkouts, standing
from ekbaar.payments.sale import Sale
from ekbaar.payments.views import CheckoutView, checkout_view
from ekbaar.payments.waiting_room import WaitingRoom
from ekbaar.providers.inbox import OLDEST_UNREAD
from ekbaar.sellers.directory import Sellers

_TIMERS_AT_ONCE = 256

# A webhook that came in time holds expiry back until it is read, however long the workers have been away.
_CLAIM = f"""
    UPDATE checkouts SET due_at = $2 WHERE id = ANY(ARRAY(
        SELECT id FROM checkouts
        WHERE due_at <= $1 AND due_at <= coalesce(({OLDEST_UNREAD}), $1)
        ORDER BY due_at LIMIT $3 FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING id
"""


class Checkouts:
    def __init__(
        self,
        database: Database,
        sources: Sources,
        agenda: Agenda,
        settings: Settings,
        desk: Desk,
        sellers: Sellers,
        room: WaitingRoom,
    ) -> None:
        self._database = database
        self._sources = sources
        self._watch = agenda.watch("checkouts")
        self._settings = settings
        self._desk = desk
        self._sellers = sellers
        self._room = room

    async def open(self, request: CheckoutRequest) -> CheckoutView:
        sellers = await self._sellers.find({order.seller_id for order in request.seller_orders})
        draft = checkouts.draft(request, sellers, self._sources, self._settings)
        if turn := await self._room.turn_of(request.order_id):
            checkouts.hold_until(draft, turn)
        opened = await self._desk.open(draft, lambda change: checkouts.require_same_order(change, draft))
        return checkout_view(opened.sale, self._settings)

    async def get(self, checkout_id: str) -> CheckoutView:
        return checkout_view(await self._desk.read(Checkout, checkout_id), self._settings)

    async def for_buyer(self, checkout_id: str, pay_token: str) -> Sale:
        sale = await self._desk.read(Checkout, checkout_id)
        if not compare_digest(sale.checkout.pay_token.encode(), pay_token.encode()):
            raise NotFound("checkout", checkout_id)
        return sale

    async def page(
        self, connection: Connection, order_id: str | None, cursor: str | None, limit: int
    ) -> Page[CheckoutView]:
        sales = await store.page(connection, Checkout, cursor, limit, order_id=order_id)
        return Page([checkout_view(sale, self._settings) for sale, _ in sales.items], sales.next_cursor)

    async def cancel(self, checkout_id: str) -> CheckoutView:
        cancelled = await self._desk.change(Checkout, checkout_id, Cause.REQUEST, checkouts.cancel)
        return checkout_view(cancelled.sale, self._settings)

    def timers(self) -> Job[str]:
        return Job("checkout timers", self._claim, self._pass_time, self._watch.first_due, _TIMERS_AT_ONCE)

    async def _claim(self, at_most: int) -> list[str]:
        if not await self._watch.is_due():
            return []
        now = self._sources.now()
        async with self._database.connection() as connection:
            rows = await connection.fetch(_CLAIM, now, now + LEASE, at_most)
        return [row["id"] for row in rows]

    async def _pass_time(self, checkout_id: str) -> None:
        await self._desk.change(Checkout, checkout_id, Cause.TIMER, standing.pass_time)

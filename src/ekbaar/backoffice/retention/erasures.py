"""Erasing a buyer on request: find all their checkouts, then erase each once it has no need of the buyer's data."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import asdict, replace

from ekbaar.backoffice.retention import buyer_search
from ekbaar.backoffice.retention.buyer_search import BuyerKey, KnownBy
from ekbaar.backoffice.retention.cards import CardEraser
from ekbaar.core.errors import Invalid, NotFound
from ekbaar.core.fields import Name, Request
from ekbaar.core.paging import Page
from ekbaar.core.runtime import Runtime
from ekbaar.core.vault import Vault
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR, transaction_as
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.db.rows import Table
from ekbaar.infra.db.shards.queries import fetch_by_id
from ekbaar.infra.jobs.definitions import PeriodicTask
from ekbaar.payments.draining import Drainer
from ekbaar.payments.records import Checkout
from ekbaar.payments.requests import Email, Phone
from ekbaar.payments.rules.erasure import ERASED, erase_buyer
from ekbaar.payments.saved_cards import SavedCards
from ekbaar.payments.unit_of_work import CheckoutUnitOfWork
from ekbaar.providers.inbox.store import redact_messages_about

# Small, since every checkout in a batch stays locked until the batch commits.
_CHECKOUTS_AT_ONCE = 20
# About as long as a checkout stays open.
_RETRY_AFTER = timedelta(minutes=15)

# Buyer data outside the checkout's own rows: in events, and in dispute evidence (address, signature, messages).
_IN_EVENTS = r"""("buyer":\{"id":|"action":"contest","summary":)"(?:[^"\\]|\\.)*["]"""
_ERASE_EVIDENCE = """
    DELETE FROM shard.dispute_evidence
    WHERE dispute_id = ANY(ARRAY(SELECT id FROM shard.disputes WHERE checkout_id = ANY($1)))
"""
_UNDRAINED = "SELECT true FROM shard.pending_effects WHERE checkout_ids && $1"
_ERASE_IN_EVENTS = rf"""
    UPDATE events SET body = regexp_replace(body::text, $2, '\1"{ERASED}"', 'g')::json
    WHERE checkout_id = ANY($1) AND body::text ~ $2
"""
# An erasure that waits only for cards to be deleted is due as soon as they are.
_IS_DUE = """
    due_at IS NOT NULL AND (due_at <= $1 OR (status = 'ERASING' AND checkout_ids = '{}' AND NOT EXISTS (
        SELECT FROM customers WHERE id = ANY(customer_ids) AND NOT is_cleared
    )))
"""


class ErasureRequest(Request):
    """Give exactly one."""

    buyer_id: Name | None = None
    phone: Phone | None = None
    email: Email | None = None
    order_id: Name | None = None  # that order alone


class ErasureStatus(StrEnum):
    SEARCHING = "SEARCHING"
    ERASING = "ERASING"  # or waiting for a checkout to close, a dispute to be decided, or an aggregator
    DONE = "DONE"
    REFUSED = "REFUSED"  # it matches too many people, and nothing was erased


class _Erasure(Struct, frozen=True, kw_only=True):
    id: str
    known_by: KnownBy
    encrypted_value: str | None
    status: ErasureStatus = ErasureStatus.SEARCHING
    done_through: str = ""  # the last checkout id that this pass has searched or erased
    checkout_ids: list[str] = []
    erased: int = 0
    customer_ids: list[str] = []  # whose saved cards are not yet known to be deleted
    created_at: datetime
    finished_at: datetime | None = None
    due_at: datetime | None


class ErasureView(Struct, frozen=True, kw_only=True):
    id: str
    known_by: KnownBy
    status: ErasureStatus
    checkouts_erased: int
    checkouts_left: int
    detail: str
    created_at: datetime
    finished_at: datetime | None


_ERASURES = Table("erasures", _Erasure)
_DETAILS = {
    ErasureStatus.SEARCHING: "Every checkout is being read. Nothing is erased until that ends.",
    ErasureStatus.ERASING: (
        "A checkout is erased once it has closed, and any dispute on it is decided. Saved cards are deleted once "
        "their aggregator answers."
    ),
    ErasureStatus.DONE: "Every checkout that was found is erased.",
    ErasureStatus.REFUSED: (
        f"Nothing was erased: over {buyer_search.MAX_CONTACTS} people "
        f"or {buyer_search.MAX_CHECKOUTS:,} checkouts share "
        "this, so it is not one buyer's. Ask by something that is."
    ),
}


@dataclass(frozen=True, slots=True)
class ErasureService:
    database: Database
    runtime: Runtime
    vault: Vault
    unit_of_work: CheckoutUnitOfWork
    cards: SavedCards
    drainer: Drainer

    async def create(self, actor: str, request: ErasureRequest) -> ErasureView:
        given = [(KnownBy(name), value) for name, value in asdict(request).items() if value]
        if len(given) != 1:
            raise Invalid("body", f"give exactly one of {', '.join(KnownBy)}")
        now, ((known_by, value),) = self.runtime.now(), given
        erasure = _Erasure(
            id=self.runtime.new_id("ers"),
            known_by=known_by,
            encrypted_value=self.vault.encrypt(value),
            created_at=now,
            due_at=now,
        )
        async with transaction_as(self.database, actor, now) as connection:
            await _ERASURES.insert(connection, [erasure])
        return _view(erasure)

    async def get(self, erasure_id: str) -> ErasureView:
        if erasure := await _ERASURES.first(self.database, "WHERE id = $1", erasure_id):
            return _view(erasure)
        raise NotFound("erasure", erasure_id)

    async def page(self, connection: Connection, cursor: str | None, limit: int) -> Page[ErasureView]:
        found = await _ERASURES.page(connection, cursor, limit)
        return Page([_view(each) for each in found.items], found.next_cursor)

    async def run_until_blocked(self, erasure_id: str) -> ErasureView:
        """Run the periodic tasks here, until this erasure has finished or must wait."""
        while (await self.get(erasure_id)).finished_at is None and (
            await self._run_step() or await self.cards.erase_due()
        ):
            pass
        return await self.get(erasure_id)

    def periodic_task(self) -> PeriodicTask:
        return PeriodicTask("erase buyers", self._run_step, interval_seconds=5)

    async def _run_step(self) -> int:
        """One short transaction. Returns how many erasures it advanced."""
        now = self.runtime.now()
        if not await self.database.fetchval(f"SELECT true FROM erasures WHERE {_IS_DUE} LIMIT 1", now):
            return 0
        await self.drainer.catch_up()
        async with transaction_as(self.database, SYSTEM_ACTOR, now) as connection:
            await advisory_lock(connection, "erase")
            due = await _ERASURES.select(connection, f"WHERE {_IS_DUE} ORDER BY due_at", now)
            advanced = await self._advance(connection, due, now) if due else []
            await _ERASURES.save(connection, advanced)
        return len(advanced)

    async def _advance(self, connection: Connection, due: list[_Erasure], now: datetime) -> list[_Erasure]:
        """Quick steps go first, so that they never wait for a table scan to end."""
        for erasure in due:
            if erasure.status is ErasureStatus.ERASING:
                return [await self._erase_batch(connection, erasure, now)]
            if erasure.known_by in buyer_search.INDEXED:
                found = await buyer_search.find_by_index(connection, self._buyer_key(erasure))
                return [await self._record_matches(connection, erasure, found, None, now)]

        # Requests that arrive during one scan of the checkouts all share the next scan.
        furthest = max(each.done_through for each in due)
        scanning = [(each, self._buyer_key(each)) for each in due if each.done_through == furthest]
        batch = await buyer_search.scan_batch(connection, furthest, [key for _, key in scanning])
        return [
            await self._record_matches(connection, erasure, batch.found[key], batch.through, now)
            for erasure, key in scanning
        ]

    async def _erase_batch(self, connection: Connection, erasure: _Erasure, now: datetime) -> _Erasure:
        ahead = sorted(each for each in erasure.checkout_ids if each > erasure.done_through)
        these, cards = ahead[:_CHECKOUTS_AT_ONCE], CardEraser(self.runtime, self.cards.vaults)
        customer_ids = set(erasure.customer_ids)
        if erasure.known_by is not KnownBy.ORDER_ID:
            customer_ids.update(await cards.mark_buyers_of(connection, these))
        erased = [checkout_id for checkout_id in these if await self._erase_checkout(connection, checkout_id)]
        await fetch_by_id(connection, _ERASE_EVIDENCE, erased)
        await connection.execute(_ERASE_IN_EVENTS, erased, _IN_EVENTS)
        await redact_messages_about(connection, self.vault, erased)
        if erased:  # Until it closed, a checkout could save another card.
            await cards.mark_again(connection, list(customer_ids))
            customer_ids.update(await cards.mark_guests_of(connection, erased))
        left = [each for each in erasure.checkout_ids if each not in erased]
        waiting_ids = (
            sorted(customer_ids) if left else await cards.list_uncleared(connection, sorted(customer_ids))
        )
        erasure = replace(
            erasure, checkout_ids=left, customer_ids=waiting_ids, erased=erasure.erased + len(erased)
        )
        if not left and not waiting_ids:
            return _finished(erasure, ErasureStatus.DONE, now)
        if ahead[_CHECKOUTS_AT_ONCE:]:
            return replace(erasure, done_through=ahead[_CHECKOUTS_AT_ONCE - 1])
        return replace(erasure, done_through="", due_at=now + _RETRY_AFTER)

    async def _erase_checkout(self, connection: Connection, checkout_id: str) -> bool:
        """It is not done while its shard has an event to drain, which may name the buyer. The next pass erases that."""
        is_erased, _ = await self.unit_of_work.apply_within(connection, Checkout, checkout_id, erase_buyer)
        undrained = await fetch_by_id(connection, _UNDRAINED, [checkout_id])
        return is_erased and not undrained

    def _buyer_key(self, erasure: _Erasure) -> BuyerKey:
        return BuyerKey.of(self.vault, erasure.known_by, self.vault.decrypt(erasure.encrypted_value or ""))

    async def _record_matches(
        self, connection: Connection, erasure: _Erasure, found: list[str], through: str | None, now: datetime
    ) -> _Erasure:
        """`through` is None once the search is over."""
        erasure = replace(erasure, checkout_ids=erasure.checkout_ids + found, done_through=through or "")
        if found and await buyer_search.matches_too_many(connection, erasure.checkout_ids):
            return _finished(replace(erasure, checkout_ids=[]), ErasureStatus.REFUSED, now)
        if through:
            return erasure
        if erasure.known_by is KnownBy.BUYER_ID:  # Their orders may all have been erased already, one by one.
            cards, buyer_id = CardEraser(self.runtime, self.cards.vaults), str(self._buyer_key(erasure).value)
            erasure = replace(erasure, customer_ids=await cards.mark_buyer(connection, buyer_id))
        return replace(erasure, status=ErasureStatus.ERASING, encrypted_value=None)


def _finished(erasure: _Erasure, status: ErasureStatus, now: datetime) -> _Erasure:
    return replace(erasure, status=status, encrypted_value=None, finished_at=now, due_at=None)


def _view(erasure: _Erasure) -> ErasureView:
    return ErasureView(
        id=erasure.id,
        known_by=erasure.known_by,
        status=erasure.status,
        checkouts_erased=erasure.erased,
        checkouts_left=len(erasure.checkout_ids),
        detail=_DETAILS[erasure.status],
        created_at=erasure.created_at,
        finished_at=erasure.finished_at,
    )

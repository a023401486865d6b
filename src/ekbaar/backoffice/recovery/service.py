"""Recovery's background work: the heartbeat, the searches of providers' lists, and booking each item that they find.

Every step is idempotent, and each is stored before the next, so any worker may die at any point.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

import msgspec
import structlog
from msgspec.structs import replace

from ekbaar.backoffice.recovery import lost_payments, lost_payouts
from ekbaar.backoffice.recovery.freezes import Freezes
from ekbaar.backoffice.recovery.lost_bank_files import stop_other_providers
from ekbaar.backoffice.recovery.lost_payments import PaymentRecovery, defer_late_refunds
from ekbaar.backoffice.recovery.lost_payouts import PayoutRecovery
from ekbaar.backoffice.recovery.records import RECOVERY_ITEMS, SEARCHES, RecoveryItem, Search, item_id
from ekbaar.backoffice.recovery.witness import Witness
from ekbaar.core.errors import NotFound
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.db.shards.queries import fetch_all
from ekbaar.infra.jobs.definitions import LEASE, Job, PeriodicTask
from ekbaar.infra.jobs.queues import Queue, Scheduler
from ekbaar.ledger.journals import Journal
from ekbaar.payments.records import Cause, Payment
from ekbaar.payments.unit_of_work import CheckoutUnitOfWork
from ekbaar.payouts.service import Payouts
from ekbaar.providers.freeze import SHORT_GAP, FreezeCheck, FreezeState
from ekbaar.providers.interface.errors import ProviderError, RetryableError
from ekbaar.providers.payout_providers import payout_channel
from ekbaar.providers.routing import Router

log = structlog.get_logger()

Row = TypeVar("Row", Search, RecoveryItem)
_TABLES = {Search: SEARCHES.name, RecoveryItem: RECOVERY_ITEMS.name}

# A restore signal stops money at once. This is only how soon the search begins.
_HEARTBEAT_SECONDS = 5
# This many calls fit in one lease, at the usual timeout.
_PAGES_PER_CLAIM = 8
_ITEMS_AT_ONCE = 32
_CHANGES_AT_ONCE = 1000
# Several times as long as a search that finds nothing. A person is waiting, and workers can do the rest.
_CATCH_UP_SECONDS = 45
_CATCH_UP_POLL_SECONDS = 0.25

_SAVE_CURSOR = """
    UPDATE searches SET cursor = $3, errors = 0, error = NULL, due_at = CASE WHEN $3::text IS NOT NULL THEN due_at END
    WHERE id = $1 AND due_at = $2 RETURNING true
"""


class RecoveryService:
    def __init__(
        self,
        database: Database,
        runtime: Runtime,
        scheduler: Scheduler,
        settings: Settings,
        vault: Vault,
        router: Router,
        unit_of_work: CheckoutUnitOfWork,
        payouts: Payouts,
    ) -> None:
        self.freezes = Freezes(database, runtime, settings, Witness(database, runtime, settings.data_dir))
        self.freeze_check = FreezeCheck(database, runtime)
        self._database = database
        self._runtime = runtime
        self._scheduler = scheduler
        self._unit_of_work = unit_of_work
        self._payout_channels = {
            payout_channel(name): PayoutRecovery(database, runtime, vault, payouts, connector)
            for name, connector in payouts.payout_providers.connectors.items()
        }
        self._channels: dict[str, PaymentRecovery | PayoutRecovery] = {
            name: PaymentRecovery(database, runtime, unit_of_work, connector)
            for name, connector in router.connectors.items()
        }
        self._channels |= self._payout_channels

    @asynccontextmanager
    async def running(self, *others: Database, is_dev: bool, is_command: bool) -> AsyncIterator[None]:
        """For as long as the process runs, and from before it does any work. `others` are its other pools."""
        async with self.freezes.witness.running(*others, is_dev=is_dev, is_command=is_command):
            async with self._database.connection() as connection:
                await stop_other_providers(connection, self.freezes.settings)
            yield

    def jobs(self) -> list[Job[Any]]:
        return [
            self._job("recovery searches", Search, "id", self._search, max(len(self._channels), 1)),
            self._job("recovery items", RecoveryItem, "channel", self._recover, _ITEMS_AT_ONCE),
        ]

    def periodic_task(self) -> PeriodicTask:
        return PeriodicTask("heartbeat", self._heartbeat, interval_seconds=_HEARTBEAT_SECONDS)

    async def catch_up(self, *, is_alone: bool = False) -> None:
        """Run any search in this process, alongside the workers, until it ends or takes too long.

        `is_alone` means that no other process has a call in flight or a lease, so none is waited for.
        """
        if await self.freeze_check.read_state() is not FreezeState.SEARCHING:
            return
        await self._heartbeat()
        if is_alone:
            now = self._runtime.now()
            for table in _TABLES.values():
                await self._database.execute(
                    f"UPDATE {table} SET due_at = $1 WHERE due_at < $2", now, now + LEASE
                )
        jobs, loop = self.jobs(), asyncio.get_running_loop()
        deadline = loop.time() + _CATCH_UP_SECONDS
        while await self.freeze_check.read_state() is FreezeState.SEARCHING and loop.time() < deadline:
            claimed = [(job, row) for job in jobs for row in await job.claim(job.concurrency)]
            await asyncio.gather(*(job.handle(row) for job, row in claimed))
            if not claimed:
                await self._heartbeat()
                await asyncio.sleep(_CATCH_UP_POLL_SECONDS)

    async def adopt_payout(
        self, connection: Connection, payout_id: str, seller_id: str | None, refund_id: str | None
    ) -> tuple[str, list[Journal]]:
        await advisory_lock(connection, "payouts")
        ids = [item_id(channel, payout_id) for channel in self._payout_channels]
        if orphan := await RECOVERY_ITEMS.first(
            connection, "WHERE id = ANY($1) AND is_orphan FOR UPDATE", ids
        ):
            return await self._payout_channels[orphan.channel].adopt(connection, orphan, seller_id, refund_id)
        raise NotFound("orphaned payout", payout_id)

    async def _heartbeat(self) -> int:
        if has_begun := await self.freezes.heartbeat():
            log.warning("money frozen")
        ((has_orphans, is_frozen),) = await self._database.fetch(
            "SELECT EXISTS (SELECT FROM recovery_items WHERE is_orphan), "
            "EXISTS (SELECT FROM recoveries WHERE lifted_at IS NULL)"
        )
        now, retried = self._runtime.now(), 0
        if has_orphans:
            retried += await lost_payments.retry_orphans(self._database, now)
            retried += await self._database.execute(lost_payouts.RETRY_ORPHANS, now) != "UPDATE 0"
        return int(has_begun + retried + (is_frozen and await self._review()))

    async def _review(self) -> bool:
        searched = await self.freezes.find_searched()
        if searched and (searched.has_lost or searched.began_at - searched.consistent_at > SHORT_GAP):
            await self._defer_late_refunds()
        return await self.freezes.review(searched)

    async def _defer_late_refunds(self) -> None:
        rows = await fetch_all(
            self._database,
            "SELECT id FROM shard.payments WHERE surplus_reason IS NOT NULL AND decide_by IS NOT NULL",
        )
        for start in range(0, len(rows), _CHANGES_AT_ONCE):
            await asyncio.gather(
                *(
                    self._unit_of_work.apply(Payment, payment_id, Cause.RECONCILIATION, defer_late_refunds)
                    for (payment_id,) in rows[start : start + _CHANGES_AT_ONCE]
                )
            )

    async def _search(self, search: Search) -> None:
        for _ in range(_PAGES_PER_CLAIM):
            cursor = await self._channels[search.id].search(search)
            search = replace(search, cursor=cursor, errors=0)
            is_ours = await self._database.fetchval(_SAVE_CURSOR, search.id, search.due_at, cursor)
            if cursor is None or not is_ours:
                return
        await self._reschedule(search, self._runtime.now(), None)

    async def _recover(self, item: RecoveryItem) -> None:
        await self._channels[item.channel].recover(item)
        await self._database.execute(
            "DELETE FROM recovery_items WHERE id = $1 AND due_at = $2", item.id, item.due_at
        )

    def _job(
        self, name: str, kind: type[Row], channel: str, work: Callable[[Row], Awaitable[None]], at_once: int
    ) -> Job[Row]:
        """Rows of an aggregator that has been removed from the settings are deleted, and not waited for."""
        table, channels = _TABLES[kind], list(self._channels)
        queue = Queue(
            self._database,
            self._scheduler,
            table,
            where=f"{channel} = ANY($4)",
            arguments=[channels],
            returning=f"to_json({table})",
        )

        async def claim(at_most: int) -> list[Row]:
            if not await queue.poller.is_due():
                return []
            delete = f"DELETE FROM {table} WHERE due_at <= $1 AND {channel} <> ALL($2)"
            await self._database.execute(delete, self._runtime.now(), channels)
            return [msgspec.json.decode(row, type=kind) for (row,) in await queue.claim_now(at_most)]

        return Job(name, claim, partial(self._handle, work), queue.poller.next_due, at_once)

    async def _handle(self, work: Callable[[Row], Awaitable[None]], row: Row) -> None:
        try:
            await work(row)
        except ProviderError as error:
            if isinstance(error, RetryableError) and error.retry_after_seconds:
                wait = self._runtime.jittered(error.retry_after_seconds)
            else:
                # Money waits for these calls, so they are retried sooner than others, and for as long as it takes.
                wait = self._runtime.backoff(row.errors + 1, first_seconds=2, max_seconds=60)
            await self._reschedule(row, self._runtime.now() + wait, str(error))
        else:
            if await self.freezes.find_searched():
                await self._review()

    async def _reschedule(self, row: Row, due_at: datetime, error: str | None) -> None:
        statement = f"""
            UPDATE {_TABLES[type(row)]} SET due_at = $3, error = $4, errors = errors + ($4::text IS NOT NULL)::int
            WHERE id = $1 AND due_at = $2
        """
        await self._database.execute(statement, row.id, row.due_at, due_at, error)

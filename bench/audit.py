"""What the nightly audit reads as history grows, and what a payment costs while a full audit runs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from time import perf_counter

from msgspec import Struct

from bench.payments import BUYERS_PER_SERVER, LoadTest, Plan, load_test
from bench.rig import expect, open_rig, progress_note
from ekbaar.backoffice.audit.invariant import AuditResult
from ekbaar.backoffice.audit.run import audit, audit_incrementally
from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import Connection, Database

_GROWTH = 10
# Few, so that a day's trade ends close to its size.
_BUYERS_IN_A_DAY = 200
_SPELLS = 4
_BUFFERS_OF_TRANSACTION = "SELECT sum(pg_stat_get_xact_blocks_fetched(oid))::bigint FROM pg_class"
_BUFFERS_OF_DATABASE = "SELECT blks_hit + blks_read FROM pg_stat_database WHERE datname = current_database()"
_UNSEALED = "SELECT EXISTS (SELECT FROM unsealed) OR EXISTS (SELECT FROM balance_changes)"


class Night(Struct, frozen=True, kw_only=True):
    history: int
    new: int
    buffers: int
    seconds: float


class Figures(Struct, frozen=True, kw_only=True):
    young: Night
    old: Night
    times_the_reads: float
    full_audit_payments_a_second: int
    buffers_a_payment_without_audit: int
    buffers_a_payment_during_audits: list[int]  # in each spell, one after another


class _Counting(Database):
    """Counts the buffers that its own callers read."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.buffers = 0

    def connection(self) -> AbstractAsyncContextManager[Connection]:  # type: ignore[override]
        return self.transaction()

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        async with self._database.transaction() as connection:
            before = await connection.fetchval(_BUFFERS_OF_TRANSACTION)
            yield connection
            self.buffers += await connection.fetchval(_BUFFERS_OF_TRANSACTION) - before


async def measure(day: int, seconds: int) -> Figures:
    async with open_rig() as rig, load_test(rig, Plan(seconds, 0, 1)) as test:
        young, old = await _night(test, day, day), await _night(test, _GROWTH * day, day)
        began = perf_counter()
        _expect_clean(await audit(rig.database))
        audited_a_second = test.buyers.total_paid / (perf_counter() - began)
        async with test.buyers.closed_loop(BUYERS_PER_SERVER):
            await asyncio.sleep(seconds / _SPELLS)
            counting = _Counting(rig.database)
            without = await _buffers_a_payment(test, counting, seconds / _SPELLS)
            progress_note("Auditing in full, again and again, at the peak.")
            auditing = asyncio.create_task(_audit_for_ever(counting))
            during = [await _buffers_a_payment(test, counting, seconds / _SPELLS) for _ in range(_SPELLS)]
            if auditing.done():
                auditing.result()
            auditing.cancel()
    return Figures(
        young=young,
        old=old,
        times_the_reads=round(old.buffers / young.buffers, 2),
        full_audit_payments_a_second=round(audited_a_second),
        buffers_a_payment_without_audit=without,
        buffers_a_payment_during_audits=during,
    )


async def _night(test: LoadTest, history: int, day: int) -> Night:
    progress_note(f"Trading up to {history:,} payments, and then for a day.")
    await _trade_until(test, history)
    _expect_clean(await audit(test.rig.database))
    history = test.buyers.total_paid
    await _trade_until(test, history + day)
    await test.rig.vacuum_and_checkpoint()
    counting, began = _Counting(test.rig.database), perf_counter()
    recheck_days = test.rig.settings.audit_recheck_days
    _expect_clean(await audit_incrementally(counting, recheck_days=recheck_days, runtime=Runtime()))
    return Night(
        history=history,
        new=test.buyers.total_paid - history,
        buffers=counting.buffers,
        seconds=round(perf_counter() - began, 1),
    )


async def _trade_until(test: LoadTest, payments: int) -> None:
    async with test.buyers.closed_loop(_BUYERS_IN_A_DAY):
        while test.buyers.total_paid + _BUYERS_IN_A_DAY < payments:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    while await test.rig.database.fetchval(_UNSEALED):  # noqa: ASYNC110
        await asyncio.sleep(0.1)


async def _buffers_a_payment(test: LoadTest, auditor: _Counting, seconds: float) -> int:
    async def so_far() -> tuple[int, int]:
        buffers = await test.rig.database.fetchval(_BUFFERS_OF_DATABASE)
        return buffers - auditor.buffers, test.buyers.total_paid

    buffers_before, paid_before = await so_far()
    await asyncio.sleep(seconds)
    buffers, paid = await so_far()
    return (buffers - buffers_before) // (paid - paid_before)


async def _audit_for_ever(database: Database) -> None:
    while True:
        _expect_clean(await audit(database))


def _expect_clean(results: list[AuditResult]) -> None:
    expect("The audit's faults", [fault for result in results for fault in result.faults], [])

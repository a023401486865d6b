"""Whole two-seller UPI payments over HTTP: how many, how quickly, at what cost, and when there are too many."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from statistics import mean, median
from time import perf_counter

from msgspec import Struct

from bench import history
from bench.buyers import Buyers, LoadStats, open_shop
from bench.installation import Installation, install
from bench.rig import Rig, expect, open_rig, progress_note
from ekbaar.backoffice.audit.run import audit
from ekbaar.infra.db.shards.queries import fetch_all

PROVIDER_SECONDS = 0.1
_CALLS_TO_PAY = 2  # an order, and then its UPI link

BUYERS_PER_SERVER = 1200
_WARM_UP_SECONDS = 5
_SAMPLES = 10
_MINUTE = 60
_OVERLOAD = 3


@dataclass(frozen=True, slots=True)
class Plan:
    seconds: int
    yardstick_seconds: int
    processes: int
    with_standby: bool = False
    is_rate_limited: bool = False
    shards: int = 1
    on_citus: bool = False


class Sample(Struct, frozen=True, kw_only=True):
    per_second: int
    memory_mb: dict[str, int]
    queue_kb: int  # the indexes of what is due, and the tables that are emptied as they fill


class Peak(Struct, frozen=True, kw_only=True):
    per_second: int
    cpu_ms_a_payment: dict[str, float]
    samples: list[Sample]


class Latency(Struct, frozen=True, kw_only=True):
    per_second: int
    pay_median_ms: int
    pay_p99_ms: int
    webhook_to_event_p99_ms: int
    turned_away: int


class WithStored(Struct, frozen=True, kw_only=True):
    payments: int
    times_empty: float
    per_second: list[int]  # in each of its rounds
    empty_per_second: list[int]
    postgresql_cpu_ms: float
    empty_postgresql_cpu_ms: float


class Figures(Struct, frozen=True, kw_only=True):
    per_second: int
    yardstick_per_second: int
    yardstick_before_and_after: tuple[int, int]
    times_yardstick: float
    bytes_a_payment: int
    bytes_a_payment_once_pruned: int  # without the partitions of webhooks and events
    peak: Peak
    at_half: Latency
    with_stored: WithStored | None


class Overload(Struct, frozen=True, kw_only=True):
    peak_before_and_after: tuple[int, int]
    offered_per_second: int
    per_second: int
    times_peak: float
    shed: dict[str, int]
    refusal_p99_ms: int
    pay_p99_ms: int
    memory_mb: dict[str, int]
    afterwards: Latency


async def measure(plan: Plan, stored: int) -> Figures:
    opening = open_rig(with_standby=plan.with_standby, shards=plan.shards, on_citus=plan.on_citus)
    async with opening as rig, load_test(rig, plan) as test:
        await rig.warm_up()
        before = await rig.yardstick(plan.yardstick_seconds)
        empty_bytes, empty_kept_bytes = await _database_bytes(rig)
        peak = await test.peak(plan.seconds)
        (all_bytes, kept_bytes), paid = await _database_bytes(rig), test.buyers.total_paid
        after = await rig.yardstick(plan.yardstick_seconds)
        yardstick = (before + after) // 2
        progress_note(f"The yardstick made {yardstick:,} a second, and Ekbaar {peak.per_second:,}.")
        at_half = await test.latency(peak.per_second / 2)
        await test.verify()
        return Figures(
            per_second=peak.per_second,
            yardstick_per_second=yardstick,
            yardstick_before_and_after=(before, after),
            times_yardstick=round(peak.per_second / yardstick, 2),
            bytes_a_payment=(all_bytes - empty_bytes) // paid,
            bytes_a_payment_once_pruned=(kept_bytes - empty_kept_bytes) // paid,
            peak=peak,
            at_half=at_half,
            with_stored=await _against_empty(test, stored) if stored else None,
        )


async def _against_empty(full: "LoadTest", stored: int) -> WithStored:
    """The two databases alternate, so that a machine whose speed drifts favours neither."""
    payments = await history.grow(full.rig.database, full.buyers.total_paid, stored)
    await full.rig.vacuum_and_checkpoint()
    seconds = max(min(full.plan.seconds, _MINUTE) // 2, 1)
    async with full.rig.second_database() as rig, load_test(rig, full.plan) as empty:
        first, *fulls, last = [await each.peak(seconds) for each in (empty, full, full, empty)]
    empties = [first, last]
    return WithStored(
        payments=payments,
        times_empty=round(sum(each.per_second for each in fulls) / (first.per_second + last.per_second), 2),
        per_second=[each.per_second for each in fulls],
        empty_per_second=[each.per_second for each in empties],
        postgresql_cpu_ms=round(mean(each.cpu_ms_a_payment["postgresql"] for each in fulls), 2),
        empty_postgresql_cpu_ms=round(mean(each.cpu_ms_a_payment["postgresql"] for each in empties), 2),
    )


async def overload(plan: Plan) -> Overload:
    async with open_rig() as rig, load_test(rig, plan) as test:
        await rig.warm_up()
        peak = (await test.peak(plan.seconds)).per_second
        progress_note(f"{_OVERLOAD} times that many arrive.")
        stats, seconds = await test.measure_under(test.buyers.open_loop(_OVERLOAD * peak))
        memory_mb = test.installation.memory_mb()
        afterwards = await test.latency(peak / 2)
        peak_after = (await test.peak(plan.seconds)).per_second
        await test.verify()
    return Overload(
        peak_before_and_after=(peak, peak_after),
        offered_per_second=round(stats.arrived / seconds),
        per_second=round(stats.paid / seconds),
        times_peak=round(stats.paid / seconds / mean((peak, peak_after)), 2),
        shed=dict(stats.shed),
        refusal_p99_ms=_p99_ms(stats.refusal_seconds),
        pay_p99_ms=_p99_ms(stats.pay_seconds),
        memory_mb=memory_mb,
        afterwards=afterwards,
    )


@dataclass(frozen=True, slots=True)
class LoadTest:
    rig: Rig
    plan: Plan
    installation: Installation
    buyers: Buyers

    async def peak(self, held_seconds: int) -> Peak:
        progress_note("Finding the peak.")
        await self.rig.vacuum_and_checkpoint()
        async with self.buyers.closed_loop(BUYERS_PER_SERVER * self.plan.processes):
            await asyncio.sleep(_WARM_UP_SECONDS)
            paid_before, cpu_before, began = (
                self.buyers.total_paid,
                self.installation.cpu_seconds(),
                perf_counter(),
            )
            samples = [await self._sample(held_seconds / _SAMPLES) for _ in range(_SAMPLES)]
            paid, cpu, seconds = (
                self.buyers.total_paid - paid_before,
                self.installation.cpu_seconds(),
                perf_counter() - began,
            )
        return Peak(
            per_second=round(paid / seconds),
            cpu_ms_a_payment={part: round((cpu[part] - cpu_before[part]) * 1000 / paid, 2) for part in cpu},
            samples=samples,
        )

    async def latency(self, per_second: float) -> Latency:
        progress_note(
            f"{per_second:.0f} arrive each second, and the aggregator takes {PROVIDER_SECONDS} s over each."
        )
        await self.installation.sandbox.call("POST", "/delay", PROVIDER_SECONDS / _CALLS_TO_PAY)
        stats, seconds = await self.measure_under(self.buyers.open_loop(per_second))
        await self.installation.sandbox.call("POST", "/delay", 0)
        return Latency(
            per_second=round(stats.paid / seconds),
            pay_median_ms=round(median(stats.pay_seconds) * 1000),
            pay_p99_ms=_p99_ms(stats.pay_seconds),
            webhook_to_event_p99_ms=_p99_ms(stats.event_seconds),
            turned_away=stats.shed.total(),
        )

    async def measure_under(self, load: AbstractAsyncContextManager[None]) -> tuple[LoadStats, float]:
        """The statistics after a warm-up, and the seconds that they cover."""
        seconds = min(self.plan.seconds, _MINUTE) / 2
        async with load:
            await asyncio.sleep(_WARM_UP_SECONDS)
            self.buyers.take_stats()
            began = perf_counter()
            await asyncio.sleep(seconds)
            return self.buyers.take_stats(), perf_counter() - began

    async def verify(self) -> None:
        progress_note("Auditing.")
        async with self.rig.database.connection() as connection:
            paid = await fetch_all(connection, "SELECT count(*) FROM shard.checkouts WHERE status = 'PAID'")
            expect("Paid checkouts", sum(count for (count,) in paid), self.buyers.total_paid)
            expect("Cases", await connection.fetchval("SELECT count(*) FROM cases"), 0)
        expect("The audit's faults", [each for v in await audit(self.rig.database) for each in v.faults], [])

    async def _sample(self, seconds: float) -> Sample:
        paid_before, began = self.buyers.total_paid, perf_counter()
        await asyncio.sleep(seconds)
        per_second = round((self.buyers.total_paid - paid_before) / (perf_counter() - began))
        async with self.rig.database.connection() as connection:
            queue_bytes = await connection.fetchval(
                """
                SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
                WHERE relname ~ '^(balance|attempt|money)_changes$|^unsealed$'
                    OR relname ~ '^(deliveries|payments)_due$|^inbox_queue$|^unpublished_events$|^delivery_batches$'
                """
            )
        sample = Sample(
            per_second=per_second, memory_mb=self.installation.memory_mb(), queue_kb=queue_bytes // 1000
        )
        progress_note(
            f"  {per_second:,} a second. Queues: {sample.queue_kb:,} kB. Memory in MB: {sample.memory_mb}"
        )
        return sample


@asynccontextmanager
async def load_test(rig: Rig, plan: Plan) -> AsyncIterator[LoadTest]:
    async with (
        install(rig, plan.processes, is_rate_limited=plan.is_rate_limited) as installation,
        open_shop(installation) as buyers,
    ):
        # That leaves payment.authorized and payment.captured, as the manual advises.
        await installation.sandbox.call("POST", "/events-off", ["order.paid"])
        yield LoadTest(rig, plan, installation, buyers)


async def _database_bytes(rig: Rig) -> tuple[int, int]:
    """In all, and without the weekly partitions."""
    ((all_bytes, weekly_bytes),) = await rig.database.fetch(
        """
        SELECT pg_database_size(current_database()), sum(pg_total_relation_size(partition))::bigint
        FROM partitions JOIN partitioned_tables USING (parent) WHERE period = 'week'
        """
    )
    return all_bytes, all_bytes - weekly_bytes


def _p99_ms(seconds: list[float]) -> int:
    return round(sorted(seconds)[len(seconds) * 99 // 100] * 1000) if seconds else 0

"""A rule runs without the checkout's lock, and its result is saved only if nothing has changed the checkout since."""

import asyncio

import asyncpg
import pytest

from ekbaar.infra.db.pool import DatabaseBusy
from ekbaar.infra.db.shards.queries import shard_named_by
from ekbaar.infra.jobs.queues import Queue, Scheduler
from ekbaar.payments import store
from ekbaar.payments.change import IdempotencyKey
from ekbaar.payments.errors import KeyReused
from ekbaar.payments.records import Cause, Checkout, Payment
from ekbaar.payments.rules import checkouts
from tests.market import cart


@pytest.fixture
def unit_of_work(solo):
    return solo.stack.services.attempts.unit_of_work


def count_a_check(change, payment):
    change.update(payment, checks=payment.checks + 1)


@pytest.mark.one_shard
async def test_a_payment_starts_in_one_read_and_three_writes_of_its_checkout(solo, monkeypatch):
    statements, execute = [], asyncpg.Connection._execute

    def record(connection, query, *more, **options):
        if "checkouts" in query and ("json_agg" in query or "INSERT" in query):
            statements.append((query.split()[0], connection.is_in_transaction()))
        return execute(connection, query, *more, **options)

    monkeypatch.setattr(asyncpg.Connection, "_execute", record)
    await solo.try_to_pay(await solo.post("/checkouts", cart()))
    assert statements == [("WITH", False), ("SELECT", False), ("WITH", False), ("WITH", False)]


async def test_no_change_is_lost_whatever_each_rule_started_from(solo, unit_of_work):
    payment_id = (await solo.pay())["id"]
    held = await unit_of_work.read(Payment, payment_id)

    async def within_a_transaction():
        async with solo.database.transaction() as connection:
            await unit_of_work.apply_within(connection, Payment, payment_id, count_a_check)

    async def keep_counting(held):
        for _ in range(10):
            applied = await unit_of_work.apply(Payment, payment_id, Cause.TIMER, count_a_check, held=held)
            held = held and applied.aggregate

    await asyncio.gather(
        *(keep_counting(each) for each in (held, held, None, None)),
        *(within_a_transaction() for _ in range(5)),
    )
    assert (await unit_of_work.read(Payment, payment_id)).get(Payment, payment_id).checks == 45


async def test_a_workers_claim_is_not_undone_by_a_rule_that_read_the_payment_earlier(solo, unit_of_work):
    payment_id = (await solo.pay())["id"]
    held, table = await unit_of_work.read(Payment, payment_id), store.queue_of(Payment)
    queue = Queue(
        shard := await shard_named_by(solo.database, payment_id),
        Scheduler(shard, solo.stack.services.attempts.runtime),
        table.name,
        where=table.where,
        also_run=table.also_run,
    )
    due_at = held.get(Payment, payment_id).due_at
    assert await shard.fetch(queue._claim, due_at, lease := due_at.replace(year=2100), 1)
    applied = await unit_of_work.apply(Payment, payment_id, Cause.TIMER, count_a_check, held=held)
    assert (applied.record.due_at, applied.record.checks) == (lease, 1)


async def test_nothing_of_a_stale_change_is_written_and_the_rest_of_its_batch_is(solo, unit_of_work):
    locked, other = await solo.checkout(), await solo.checkout()
    written = []

    async def write(connection, rows):
        written.extend(rows)

    def cancel_with_a_case(change, checkout):
        checkouts.cancel(change, checkout)
        change.open_case("undelivered", checkout.id, None, "A case.", ours={}, theirs={})
        change.also_write(write, checkout.id)

    async with solo.database.transaction() as connection:
        await connection.execute("UPDATE checkouts SET due_at = due_at WHERE id = $1", locked["id"])
        refused, cancelled = await asyncio.gather(
            *(
                unit_of_work.apply_unless_locked(Checkout, each["id"], Cause.REQUEST, cancel_with_a_case)
                for each in (locked, other)
            ),
            return_exceptions=True,
        )
        repeat = await solo.post("/checkouts", cart(order_id=locked["order_id"]))
    assert (isinstance(refused, DatabaseBusy), cancelled.record.status) == (True, "CANCELLED")
    assert (repeat["id"], (await solo.reload(locked))["status"]) == (locked["id"], "OPEN")
    assert written == [row[0] for row in await solo.sql("SELECT subject FROM cases")] == [other["id"]]


async def test_a_key_that_is_used_on_another_checkout_after_the_snapshot_is_refused(solo, unit_of_work):
    def use_key(change, checkout):
        if not change.replayed_id():
            change.bind_key(checkout.id)

    first, second = [
        await unit_of_work.snapshot(
            (Checkout, (await solo.checkout())["id"]), IdempotencyKey("key", "shop", each)
        )
        for each in ("a" * 32, "b" * 32)
    ]
    await unit_of_work.apply_to_snapshot(first, use_key)
    with pytest.raises(KeyReused):
        await unit_of_work.apply_to_snapshot(second, use_key)

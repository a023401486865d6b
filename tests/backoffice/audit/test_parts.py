"""The audit works a part at a time, and holds nothing for long."""

import asyncio
from datetime import timedelta

import pytest

from ekbaar.backoffice.audit import entry_sums
from ekbaar.backoffice.audit.lease import LeaseLost
from ekbaar.backoffice.audit.run import audit
from ekbaar.backoffice.audit.subjects import SUBJECTS
from ekbaar.backoffice.audit.tasks import INVARIANTS
from ekbaar.core.runtime import Runtime
from tests.backoffice.audit.faults import OneTransaction, faults_in, find_faults
from tests.market import eventually, order


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(entry_sums, "JOURNALS_AT_ONCE", 3)
    sizes = {subject: subject.rows_at_once for subject in SUBJECTS.values()}
    for subject in sizes:
        object.__setattr__(subject, "rows_at_once", 1 if subject.name == "checkouts" else 8)
    yield
    for subject, size in sizes.items():
        object.__setattr__(subject, "rows_at_once", size)


class CutOff(Exception):
    pass


async def test_no_snapshot_lasts_from_the_start_of_an_audit_to_its_end(database):
    async def waiting_for(table):
        query = f"""
            SELECT age(backend_xmin) FROM pg_stat_activity JOIN pg_locks USING (pid)
            WHERE relation = '{table}'::regclass AND NOT granted
        """
        return (await eventually(lambda: database.fetch(query)))[0][0]

    async with database.connection() as first, database.connection() as last:
        await first.execute("BEGIN; LOCK entries")
        running = asyncio.create_task(audit(database))
        await waiting_for("entries")
        await last.execute(
            "DO $$ BEGIN FOR n IN 1..200 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$"
        )
        await last.execute("BEGIN; LOCK guards")
        await first.execute("COMMIT")
        age = await waiting_for("guards")
        await last.execute("COMMIT")
    assert (age < 200, faults_in(await running)) == (True, [])


@pytest.mark.one_shard
async def test_the_parts_show_the_same_faults_as_the_whole(market, small_parts):
    payments = [await market.paid(order("silks", 100_00)) for _ in range(3)]
    await market.reload(await market.refund(payments[1], 10_00))
    await market.wait()
    async with market.database.connection() as connection:
        await connection.execute(
            """
            BEGIN; SET LOCAL session_replication_role = replica;
            DELETE FROM checkouts WHERE id = (SELECT max(id) FROM checkouts);
            UPDATE payments SET checkout_id = '' WHERE id = (SELECT min(id) FROM payments);
            UPDATE refund_attempts SET amount_paise = 1;
            DELETE FROM journals WHERE id = (SELECT max(id) FROM journals);
            UPDATE entries SET amount_paise = 7 WHERE journal_id = (SELECT min(id) FROM journals) AND line = 1
            """
        )
        whole = await find_faults(connection, INVARIANTS)
        in_parts = faults_in(await audit(OneTransaction(connection)))
        await connection.execute("ROLLBACK")
    assert (sorted(in_parts), len(whole) > 10) == (sorted(whole), True)


async def test_payments_between_its_steps_raise_no_alarm_and_it_resumes_where_it_was_cut_off(
    market, small_parts
):
    stages = []

    async def trade(stage, rows):
        if stage not in stages:
            await market.refund(await market.paid(), 10_00)
        stages.append(stage)
        if stages.count("checkouts") == 2 and stage == "checkouts":
            raise CutOff

    await market.paid()
    await market.sql("UPDATE seller_orders SET released_paise = 1")
    with pytest.raises(CutOff):
        await audit(market.database, on_step=trade)
    before = len(stages)
    faults = faults_in(await audit(market.database, resume=True, on_step=trade))
    assert ("trail" in stages[:before], "trail" in stages[before:]) == (True, False)
    assert len(faults) == 3  # Found before the cut: one as released early, and two accounts.
    await market.sql("UPDATE seller_orders SET released_paise = 0")


async def test_one_audit_runs_at_a_time_and_one_that_has_stalled_saves_nothing(database):
    stages, has_waited = [], asyncio.Event()

    async def second_steps(stage, rows):
        stages.append(stage)
        has_waited.set()

    async def start_second(stage, rows):
        if not stages:
            others.append(asyncio.create_task(audit(database, on_step=second_steps)))
            await has_waited.wait()
        assert set(stages) == {"waiting for another audit"}

    others = []
    await audit(database, on_step=start_second)
    assert faults_in(await others[0]) == []

    class Later:
        def now(self):
            return Runtime().now() + timedelta(minutes=2)

    async def stall(stage, rows):
        await audit(database, runtime=Runtime(Later()))

    with pytest.raises(LeaseLost):
        await audit(database, on_step=stall)

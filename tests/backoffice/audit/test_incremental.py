"""The incremental audit, run as the service's role."""

import asyncio
from datetime import date

import asyncpg
import pytest

from ekbaar.backoffice.audit import tasks
from ekbaar.backoffice.audit.run import audit, audit_incrementally
from ekbaar.backoffice.audit.sealing import Sealer
from ekbaar.core.clock import start_of_day
from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import open_database
from ekbaar.infra.db.roles import service_url
from ekbaar.ledger.balances import rebuild_cache
from ekbaar.ledger.journals import Journal, credit, debit, post
from ekbaar.ledger.months import lock_month
from tests.backoffice.audit.faults import OneTransaction, faults_in

# Rows and index entries of the tables that grow with each payment.
ROWS_READ = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE relnamespace = current_schema()::regnamespace
        AND relname ~ '^(journal|entries|checkouts|seller_orders|payments|one_|events|seals|deduct)'
"""


@pytest.fixture(autouse=True)
def least_slice_of_one_row(monkeypatch):
    monkeypatch.setattr(tasks, "_LEAST_SLICES_IN_A_STEP", 10**6)


@pytest.fixture
async def service(database_url):
    async with open_database(service_url(database_url), bulk=True) as service:
        yield service


async def nightly(database, recheck_days=90):
    return faults_in(await audit_incrementally(database, recheck_days=recheck_days, runtime=Runtime()))


async def post_one(connection, key, checkout_id=None, at=None):
    now, lines = at or Runtime().now(), (debit("promotions", 500), credit("commission", 500))
    journal = Journal(
        key=key,
        kind="x",
        cause_id=key,
        checkout_id=checkout_id,
        occurred_at=now,
        recorded_at=now,
        lines=lines,
    )
    await post(connection, [journal])


async def sealed_journals(service, keys):
    async with service.transaction() as connection:
        for key in keys:
            await post_one(connection, key)
    await Sealer(service, Runtime()).seal()


async def as_superuser(database, statement):
    async with database.transaction() as connection:
        await connection.execute(f"SET LOCAL session_replication_role = replica; {statement}")


async def test_closing_balances_come_from_the_entries_and_are_audited(database, service):
    await service.execute("INSERT INTO balance_changes VALUES ('commission', -7)")
    async with service.transaction() as connection:
        for key, day in ("a", date(2025, 4, 1)), ("b", date(2025, 5, 31)), ("c", date(2025, 6, 1)):
            await post_one(connection, key, at=start_of_day(day))
        await lock_month(connection, date(2025, 5, 1), Runtime().now(), [], None)
    await rebuild_cache(service)
    await Sealer(service, Runtime()).seal()
    closing = "SELECT account, amount_paise FROM closing_balances ORDER BY 1"
    assert await service.fetch(closing) == [("commission", -1000), ("promotions", 1000)]
    assert faults_in(await audit(service)) == []

    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        await service.execute("INSERT INTO closing_balances SELECT id, 'rounding', 1 FROM month_locks")
    await as_superuser(database, "UPDATE closing_balances SET amount_paise = amount_paise / 2")
    assert "commission closed" in " ".join(faults_in(await audit(service)))
    await as_superuser(database, "DELETE FROM closing_balances WHERE account = 'commission'")
    assert "sum to 500" in " ".join(faults_in(await audit(service)))


async def test_a_new_payout_with_no_journal_is_found_the_next_night(market, service):
    await market.add_bank_account("silks")
    await sealed_journals(service, ["x", "y", "z"])
    assert await nightly(service) == []
    await market.sql(
        """
        INSERT INTO payouts (
            id, run_id, seller_id, bank_account_id, provider, paid_from, amount_paise, rail, status,
            fee_paise, fee_gst_paise, fee_journals, errors, created_at, changed_at
        )
        SELECT 'xa', (SELECT min(id) FROM payout_runs), seller_id, id, 'razorpay', 'main', 100, 'IMPS', 'PENDING',
               0, 0, 0, 0, now(), now()
        FROM bank_accounts
        """
    )
    assert "payout xa has 0 in seller_payable:silks, not 100" in await nightly(service)
    await as_superuser(market.database, "DELETE FROM payouts")


async def test_it_reads_no_more_with_ten_times_the_history(market, service):
    async def rows_read_after(payments):
        await asyncio.gather(*(market.paid() for _ in range(payments)))
        await market.wait()
        assert faults_in(await audit(service)) == []
        await market.paid()
        await market.wait()
        async with service.transaction() as connection:
            before = await connection.fetchval(ROWS_READ)
            assert await nightly(OneTransaction(connection)) == []
            return await connection.fetchval(ROWS_READ) - before

    young, old = await rows_read_after(4), await rows_read_after(35)
    assert old / young <= 1.2


async def test_an_old_checkout_is_checked_when_it_changes_even_if_that_commits_late(market, service):
    *_, refunded, booked = [await market.paid() for _ in range(9)]
    await market.wait()
    async with market.database.connection() as slow:
        await slow.execute("BEGIN")
        await post_one(slow, "stray", booked["checkout_id"])
        await sealed_journals(service, "a")
        assert await nightly(service) == []
        await slow.execute("COMMIT")
    # An event, but no journal.
    await market.sql(
        "INSERT INTO events (id, type, checkout_id, created_at, key, body) VALUES ('e', 'x', $1, $2, 'k', '{}')",
        refunded["checkout_id"],
        market.now(),
    )
    await market.sql(
        "UPDATE seller_orders SET seller_id = 'wool' WHERE checkout_id = $1", refunded["checkout_id"]
    )
    await market.wait()
    faults = await nightly(service)
    assert {fault.split()[1] for fault in faults} == {refunded["checkout_id"], booked["checkout_id"]}
    market.expected_faults = faults


@pytest.mark.parametrize("journals_a_day", [0, 7])
async def test_a_change_just_behind_the_slice_is_found_in_the_stated_time_and_stays_until_it_is_mended(
    database, service, journals_a_day
):
    await sealed_journals(service, [f"old {number}" for number in range(40)])
    assert [await nightly(service, 5) for _ in range(2)] == [[], []]
    last_checked = "id = (SELECT (checkpoint -> 'slices' ->> 'journals')::bigint FROM audit_state)"
    await as_superuser(database, f"UPDATE journals SET kind = 'y' WHERE {last_checked}")
    counts = []
    for night in range(6):
        await sealed_journals(service, [f"{night} {number}" for number in range(journals_a_day)])
        counts.append(len(await nightly(service, 5)))
    assert (counts[0], counts[4:]) == (0, [1, 1])
    await as_superuser(database, "UPDATE journals SET kind = 'x'")
    assert (await nightly(service, 5), await database.fetch("TABLE failed_checks")) == ([], [])


async def test_a_forged_checkpoint_hides_a_fault_for_one_round_at_most(database, service):
    await sealed_journals(service, "ab")
    await as_superuser(database, "UPDATE journals SET kind = 'y' WHERE key = 'a'")
    far = '{"journals": "9000000000000000000"}'
    forge = f"""UPDATE audit_state SET leased_until = 'infinity', checkpoint = '{{"marks": {far}, "slices": {far}}}'"""
    await service.execute(forge)
    assert [len(await nightly(service)) for _ in range(2)] == [0, 1]
    await service.execute(forge)
    assert len(faults_in(await audit(service))) == 1


async def test_a_wrong_cached_balance_is_found_the_next_night_and_its_proof_cannot_be_forged(
    database, service
):
    await sealed_journals(service, "ab")
    assert await nightly(service) == []
    await service.execute("INSERT INTO balance_changes (account, amount_paise) VALUES ('commission', 1)")
    for statement in (
        "UPDATE entry_sums SET paise = paise + 1",
        "UPDATE entry_sums_progress SET generation = 9",
    ):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await service.execute(statement)
    fault = "commission is cached as -999, and its entries sum to -1000"
    assert await nightly(service) == [fault]

    # The owner can forge it, until the entries have been counted again.
    await database.execute("UPDATE entry_sums SET paise = paise + 1 WHERE account = 'commission'")
    assert [await nightly(service) for _ in range(3)] == [[], [], [fault]]

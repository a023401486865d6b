"""The network silently loses every packet between two hosts, while a refund and a payout are being committed.

The `market` fixture fails a test that logs an error, or whose books do not pass the audit.
"""

import asyncio
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import pytest

from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import DatabaseUnavailable, open_database
from tests.market import HOUR, MINUTE, Market, eventually
from tests.production.network import Network, NetworkedClusters

# Several times the service's own timeouts, and far short of the quarter of an hour for which TCP retries.
PATIENCE_SECONDS = 60

# A deferred trigger runs within the commit. The payout's is the one that records the provider's reply.
# A standby that is promoted finds the table empty, and holds nothing.
HOLD_COMMITS = """
    CREATE UNLOGGED TABLE hold AS SELECT;
    CREATE FUNCTION hold() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql AS $$
    BEGIN
        WHILE EXISTS (SELECT FROM hold) LOOP PERFORM pg_sleep(0.02); END LOOP;
        RETURN NULL;
    END $$;
    CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON refunds INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION hold();
    CREATE CONSTRAINT TRIGGER hold AFTER UPDATE ON payouts INITIALLY DEFERRED
        FOR EACH ROW WHEN (NEW.provider_payout_id IS NOT NULL) EXECUTE FUNCTION hold();
"""
IS_HELD = """
    SELECT EXISTS (
        SELECT FROM pg_stat_activity JOIN pg_locks USING (pid)
        WHERE wait_event = 'PgSleep' AND relation = '{}'::regclass AND mode = 'RowExclusiveLock'
    )
"""


@pytest.fixture
def network():
    with Network("service", "primary", "standby") as network, network.inside("service"):
        yield network


@pytest.fixture
def primary(network):
    with NetworkedClusters(network) as clusters:
        yield clusters.primary()


@pytest.fixture
def standby(primary):
    return primary.clusters.standby(primary, is_synchronous=True)


@pytest.fixture
async def database_url(primary, standby):
    url = primary.clusters.url(primary, standby)
    async with open_database(url, bulk=True) as owner:
        await migrate(owner)
    return url


@pytest.fixture
def short_silence(monkeypatch):
    """The kernel answers for a busy process, so a loaded machine does not set this off."""
    monkeypatch.setattr("ekbaar.infra.db.connections._SILENCE_SECONDS", 3)


async def until_true(server, query):
    async def is_true():
        return await asyncio.to_thread(server.sql, query) == "t"

    await eventually(is_true, PATIENCE_SECONDS)


@dataclass
class Trade:
    market: Market
    paid: dict
    pending: dict
    unpaid: dict

    @classmethod
    async def begin(cls, open_market):
        market = await open_market(only="razorpay", return_window_days=0)
        await market.add_bank_account("silks")
        await market.earn("silks", 100_00)
        paid = await market.paid()
        await market.reload(await market.refund(paid, 1_00))
        return cls(market, paid, await market.pay(), await market.checkout())

    def refund(self):
        return self.market.call(
            "POST", f"/payments/{self.paid['id']}/refunds", {"amount_paise": 2_00}, key="refund"
        )

    def pay(self):
        return self.market.try_to_pay(self.unpaid, key="pay")

    def read(self):
        return self.market.call("GET", f"/payments/{self.paid['id']}")

    @asynccontextmanager
    async def in_mid_commit(self, primary):
        """The block makes the cut. The commits then go on, and every request must end in a 503."""
        await asyncio.to_thread(primary.sql, HOLD_COMMITS)
        await self.market.post("/payout-runs")
        await until_true(primary, IS_HELD.format("payouts"))
        refund = asyncio.create_task(self.refund())
        await until_true(primary, IS_HELD.format("refunds"))
        yield
        await asyncio.to_thread(primary.sql, "SET synchronous_commit = local", "DELETE FROM hold")
        await self.market.control("pay", reference=self.pending["id"], outcome="success")
        async with asyncio.timeout(PATIENCE_SECONDS):
            replies = await asyncio.gather(refund, self.pay(), self.read())
        assert [(each.status, "Retry-After" in each.headers) for each in replies] == [(503, True)] * 3
        assert await self.market.provider_amounts("refunds") == [1_00]

    async def resume(self):
        """The shop sends its requests again with their keys, and nobody restarts anything."""

        async def answered(request):
            async def send():
                return (reply := await request()).status != 503 and reply

            reply = await eventually(send, PATIENCE_SECONDS)
            assert reply.status < 300, reply.body
            return reply.body

        async def has_caught_up():
            with suppress(DatabaseUnavailable):
                await self.market.database.ping()
                await self.market.stack.time.finish_work()
                return True

        await answered(self.refund)
        payment = await answered(self.pay)
        await eventually(has_caught_up, PATIENCE_SECONDS)
        await self.market.finish(payment)

    async def check_that_money_moved_once(self):
        market = self.market
        await market.sql("DROP FUNCTION hold CASCADE")
        for seconds in (5 * MINUTE, HOUR):  # past every lease, and then past every retry
            await market.skip(seconds)
        assert [await market.provider_amounts(book) for book in ("charges", "refunds", "payouts")] == [
            [100_00] * 4,
            [1_00, 2_00],
            [100_00],
        ]
        assert [each["status"] for each in await market.every("/payments")] == ["SUCCEEDED"] * 4
        assert (await market.reload(self.paid))["refunded_paise"] == 3_00
        assert [each["status"] for each in await market.payouts()] == ["PAID"]
        assert await market.case_kinds() == []


async def test_commits_whose_replies_are_lost_between_service_and_primary_count_once(
    open_market, network, primary
):
    trade = await Trade.begin(open_market)
    async with trade.in_mid_commit(primary):
        network.cut("service", "primary")
    await until_true(primary, "SELECT count(*) = 2 FROM refunds")
    network.heal("service", "primary")
    await trade.resume()
    await trade.check_that_money_moved_once()


async def test_nothing_is_acknowledged_while_the_primary_is_cut_off_from_its_standby(
    open_market, network, primary
):
    trade = await Trade.begin(open_market)
    async with trade.in_mid_commit(primary):
        network.cut("primary", "standby")
    network.heal("primary", "standby")
    await trade.resume()
    await trade.check_that_money_moved_once()


@pytest.mark.usefixtures("short_silence")
async def test_a_primary_that_is_cut_off_is_left_for_its_successor_even_once_it_is_back(
    open_market, network, primary, standby
):
    trade = await Trade.begin(open_market)
    async with trade.in_mid_commit(primary):
        network.cut("primary", "standby")
        network.cut("primary", "service")
    await asyncio.to_thread(standby.promote)
    assert standby.sql("SELECT count(*) FROM refunds") == "1"
    await trade.resume()

    # The worst case: it has a refund that its successor never heard of, and is then allowed to commit alone.
    primary.set(synchronous_standby_names="")
    await until_true(primary, "SELECT count(*) = 2 FROM refunds")
    network.heal("primary", "standby")
    network.heal("primary", "service")
    await trade.check_that_money_moved_once()
    async with open_database(trade.market.addresses.database_url) as fresh:
        assert await fresh.fetchval("SELECT inet_server_port()") == standby.port
    assert primary.sql("SELECT count(*) FROM payments") == "3"


@pytest.mark.usefixtures("short_silence")
async def test_work_with_no_time_limit_ends_at_both_ends_of_a_silent_link(network, primary):
    """As a report or a reconciliation does: one waits for a reply, and one is about to send."""
    async with open_database(primary.clusters.url(primary), bulk=True) as bulk:
        may_send = asyncio.Event()

        async def wait_for_a_lock():
            async with bulk.transaction() as connection:
                await connection.execute("SELECT pg_advisory_xact_lock(1)")

        async def hold_the_lock():
            async with bulk.transaction() as connection:
                await connection.execute("SELECT pg_advisory_xact_lock(1)")
                await may_send.wait()

        work = []
        for count, each in enumerate((hold_the_lock, wait_for_a_lock), 1):
            work.append(asyncio.create_task(each()))
            await until_true(primary, f"SELECT count(*) = {count} FROM pg_locks WHERE locktype = 'advisory'")
        network.cut("service", "primary")
        may_send.set()
        async with asyncio.timeout(PATIENCE_SECONDS):
            outcomes = await asyncio.gather(*work, return_exceptions=True)
        assert [type(each) for each in outcomes] == [DatabaseUnavailable] * 2
        await until_true(
            primary, "SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'ekbaar'"
        )

        network.heal("service", "primary")
        await wait_for_a_lock()

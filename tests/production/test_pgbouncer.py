import asyncio
import json
from contextlib import AsyncExitStack

import asyncpg
import pytest

from ekbaar.infra.access.operators import Role
from ekbaar.infra.db.pool import DatabaseUnavailable, open_database
from ekbaar.infra.db.roles import require_restricted_role, service_url
from tests.clusters import Clusters
from tests.market import eventually
from tests.processes.installation import Installation
from tests.production.pgbouncer import PgBouncer
from tests.schema_pool import connected

OURS = "SELECT current_setting('enable_seqscan'), current_setting('synchronous_commit'), current_setting('TimeZone')"
SESSION = """
    SELECT ARRAY(SELECT name || '=' || setting FROM pg_settings WHERE name !~ '^(application_name|plpgsql)' ORDER BY 1),
           (SELECT count(*) FROM pg_prepared_statements WHERE statement NOT LIKE '%pg_prepared_statements%'),
           (SELECT count(*) FROM pg_class WHERE relnamespace = pg_my_temp_schema()),
           (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
           coalesce(current_setting('ekbaar.actor', true), '')
"""


@pytest.fixture(scope="module")
def server():
    with Clusters() as clusters:
        server = clusters.primary()
        server.set(synchronous_commit="off", timezone="America/Lima")
        yield server


@pytest.fixture(scope="module")
def pooler(server):
    return PgBouncer(server.clusters, server)


@pytest.fixture
def installation(tmp_path, pooler):
    with Installation(tmp_path) as installation:
        installation.environment |= {"EKBAAR_DATA_DIR": str(tmp_path), "EKBAAR_DATABASE_URL": pooler.url}
        yield installation


@pytest.fixture
def database_url(installation, pooler):
    assert installation.output("migrate").startswith("Applied")
    return pooler.url


async def state_of(connection):
    settings, *leftovers = await connection.fetchrow(SESSION)
    return {*settings, tuple(leftovers)}


async def sessions_lent(url, count):
    """As other clients find them. Each is held, so that the next client is lent another."""
    async with AsyncExitStack() as clients:
        found = []
        for _ in range(count):
            client = await asyncpg.connect(url, statement_cache_size=0)
            clients.push_async_callback(client.close)
            await client.execute("BEGIN")
            found.append(await state_of(client))
        return found


async def test_the_whole_service_works_through_pgbouncer_and_leaves_nothing_in_its_sessions(
    market, installation, server, pooler
):
    async def run(*command):
        return await asyncio.to_thread(installation.output, *command)

    async def lines_imported(name):
        async with market.session.get(f"{market.addresses.sandbox_url}/control/files/{name}") as file:
            (installation.folder / f"{name}.csv").write_bytes(await file.read())
        return json.loads(await run("recon", "import", f"{name}.csv", "--json"))["added"]

    services = market.stack.services
    await require_restricted_role(services.database, allow_owner=False)
    await market.start_in_may()
    await market.add_bank_account("silks")
    payments = await asyncio.gather(*(market.earn("silks", 100_00) for _ in range(4)))
    assert (await market.reload(await market.refund(payments[0], 10_00)))["status"] == "SUCCEEDED"
    await market.skip(7 * 86400 + 60)
    await run("payouts", "run")
    await market.wait()
    assert await market.provider_amounts("payouts") == [390_00]

    assert all(await asyncio.gather(lines_imported("razorpay"), lines_imported("bank")))
    reconciled, audited = await asyncio.gather(run("recon", "run", "--json"), run("audit", "--json"))
    assert (json.loads(reconciled)["matched"] > 0, json.loads(audited)["passed"]) == (True, True)
    assert payments[0]["id"] in "".join([piece async for piece in services.reports.journal()])
    assert (await services.reports.preview(Role.ADMIN, "cover", {})).ties_out

    sessions = int(server.sql("SELECT count(*) FROM pg_stat_activity WHERE usename = 'ekbaar_service'"))
    assert sessions > 1
    async with connected(service_url(server.url)) as direct:
        untouched = await state_of(direct)
    assert await sessions_lent(service_url(pooler.url), sessions) == [untouched] * sessions


@pytest.mark.parametrize("route", ["server", "pooler"])
async def test_every_statement_has_our_settings_whatever_the_servers_are(route, request):
    async with open_database(request.getfixturevalue(route).url) as database:
        for opening in (database.connection, database.transaction):
            async with opening() as connection:
                assert tuple(await connection.fetchrow(OURS)) == ("off", "on", "UTC")
        async with database.snapshot() as connection:
            assert tuple(await connection.fetchrow(OURS)) == ("on", "on", "UTC")


async def test_a_direct_connection_keeps_its_prepared_statements(server):
    async with open_database(server.url) as database, database.connection() as connection:
        await connection.fetch(OURS)
        assert await connection.fetchval("SELECT true FROM pg_prepared_statements WHERE statement = $1", OURS)


async def test_a_cursor_leaves_no_statement_whose_name_another_process_could_want(pooler):
    async with open_database(pooler.url) as database, database.snapshot() as connection:
        cursor = await connection.cursor("SELECT unnest($1::int[])", [1, 2])
        assert await connection.fetchval("SELECT count(*) FROM pg_prepared_statements") == 0
        assert await cursor.fetch(3) == [(1,), (2,)]
        count = "SELECT count(*) FROM pg_prepared_statements"
        rows = connection.cursor("SELECT generate_series(1, $1::int)", 3, prefetch=2)
        assert [(n, await connection.fetchval(count)) async for (n,) in rows] == [(1, 0), (2, 0), (3, 0)]


async def test_a_statement_that_fails_through_pgbouncer_spoils_no_other(pooler):
    async with open_database(pooler.url) as database, database.connection() as connection:
        with pytest.raises(asyncpg.DivisionByZeroError):
            await connection.fetchval("SELECT 1 / $1", 0)
        assert await connection.fetchval("SELECT 1 / $1", 1) == 1


async def test_nothing_is_read_from_a_server_that_became_a_standby_behind_pgbouncer(server, pooler):
    async def is_serving():
        async with connected(pooler.url) as client:
            return await client.execute("SELECT WHERE pg_is_in_recovery()") == "SELECT 1"

    async with open_database(pooler.url) as database:
        await database.ping()
        server.stop()
        (server.data / "standby.signal").touch()
        server.start()
        try:
            await eventually(is_serving)
            with pytest.raises(DatabaseUnavailable):
                await database.ping()
        finally:
            server.promote()
        await database.ping()

"""A dev stack's data as the first release left it: its demo, two card payments at Cashfree, and an open attempt."""

import gzip
import json
import secrets
import shutil
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from pydantic import SecretStr

from ekbaar.backoffice.audit.chain import ChainHead
from ekbaar.backoffice.audit.run import audit
from ekbaar.core.settings import Settings
from ekbaar.devkit.stack.folder import DevFolder
from ekbaar.devkit.stack.running import running_stack
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
from tests.backoffice.recon.conftest import Finance
from tests.market import DAY, Market
from tests.schema_pool import connected

DATA = Path(__file__).parent / "format_1"
RECORDED_CHAIN_HEAD = ChainHead.parse("38:476f6215323ed78bc30f6bf42a83219d5573d711ad3235ef2319660640f87180")
KEYS = [SecretStr(json.loads((DATA / "dev-state.json").read_text())["encryption_key"])]
# The tables that a migration itself writes to. `guards` holds the schema fingerprints.
BOOKKEEPING = ("migrations", "guards")


@pytest.fixture
async def old_url(cluster):
    name = f"format_1_{secrets.token_hex(6)}"
    async with connected(cluster.url) as connection:
        await connection.execute(f"CREATE DATABASE {name}")
    url = urlsplit(cluster.url)._replace(path=f"/{name}").geturl()
    async with connected(url) as connection:
        await connection.execute(gzip.decompress((DATA / "database.sql.gz").read_bytes()).decode())
    return url


async def every_row(url, columns=None):
    """By table, with the columns that were read."""
    async with connected(url) as connection:
        columns = columns or await connection.fetch(
            """
            SELECT table_name, string_agg(quote_ident(column_name), ', ') FROM information_schema.columns
            WHERE table_schema = 'public' AND table_name <> ALL($1) GROUP BY 1
            """,
            BOOKKEEPING,
        )
        return columns, {
            table: sorted(row[0] for row in await connection.fetch(f"SELECT ROW({names})::text FROM {table}"))
            for table, names in columns
        }


async def test_migrating_keeps_every_value_and_the_hash_chain(old_url):
    columns, before = await every_row(old_url)
    async with open_database(old_url, bulk=True) as database:
        assert await migrate(database, keys=KEYS)
        assert [fault for each in await audit(database, [RECORDED_CHAIN_HEAD]) for fault in each.faults] == []
    assert len(before["journals"]) > 100
    assert (await every_row(old_url, columns))[1] == before


async def test_the_dev_stack_carries_on_where_it_stopped(old_url, session, tmp_path, logs):
    folder = DevFolder(tmp_path)
    shutil.copy(DATA / "dev-state.json", tmp_path)
    folder.sandbox_file.write_bytes(gzip.decompress((DATA / "sandbox.jsonl.gz").read_bytes()))
    async with open_database(old_url, bulk=True) as database:
        await migrate(database, keys=KEYS)
        async with database.connection() as connection:
            stopped_at = await connection.fetchval("SELECT max(created_at) + '1 minute' FROM payments")
        folder.clock().start_behind(datetime.now(UTC) - stopped_at)

        async with running_stack(folder, old_url, Settings(), catching_up=True) as stack:
            market = Market(session, stack.addresses, database, stack)
            known_cases = {each["id"] for each in await market.cases()}
            [checkout] = (await market.get("/checkouts?order_id=still-open"))["items"]
            assert (await market.finish(checkout["payments"][0]))["status"] == "SUCCEEDED"
            [checkout] = (await market.get("/checkouts?order_id=by-card"))["items"]
            refund = await market.refund(checkout["payments"][0], 100_00)
            await market.wait(5 * DAY)
            await Finance(market).morning()

            assert (await market.reload(refund))["status"] == "SUCCEEDED"
            assert [each["summary"] for each in await market.cases() if each["id"] not in known_cases] == []
            customers = await market.sql(
                """
                SELECT buyer_id, provider_customer_id, account_created_at IS NULL FROM customers
                WHERE buyer_id IN ('guest', 'signed-in') ORDER BY 1
                """
            )
            assert [tuple(each) for each in customers] == [
                (name, sha256(name.encode()).hexdigest()[:32], name == "guest")
                for name in ("guest", "signed-in")
            ]

            books, files = await market.balances(), (await market.get("/recon/files?limit=1000"))["items"]
            for file in (each for each in files[::-1] if each["owner"] == "bank:main"):
                await market.approved("withdraw_import", file_id=file["id"])
            assert await market.sql("SELECT FROM bank_lines WHERE account = 'main'") == []
            assert await market.audit_faults() == []
            await Finance(market).morning()
            assert await market.balances() == books
        assert await market.audit_faults() == []
    assert [entry for entry in logs if entry["log_level"] == "error"] == []

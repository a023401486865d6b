"""A dev stack's data as the first release left it: its demo, two card payments at Cashfree, and an open attempt."""

import gzip
import json
import secrets
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from pydantic import SecretStr

from ekbaar.backoffice.audit.chain import ChainHead
from ekbaar.backoffice.audit.run import audit
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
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


async def test_migrating_keeps_the_hash_chain_and_a_clean_audit(old_url):
    async with open_database(old_url, bulk=True) as database:
        assert await migrate(database, keys=KEYS)
        assert [fault for each in await audit(database, [RECORDED_CHAIN_HEAD]) for fault in each.faults] == []


async def test_a_registration_that_had_ended_is_remembered_from_its_sales(old_url):
    async with open_database(old_url, bulk=True) as database:
        await database.execute(
            "SET session_replication_role = replica; UPDATE sellers SET state = '29' WHERE id = 'leh-wool'; "
            "RESET session_replication_role"
        )
        await migrate(database, keys=KEYS)
        former = await database.fetch("SELECT seller_id, state, address FROM former_registrations")
    assert former == [("leh-wool", "38", None)]

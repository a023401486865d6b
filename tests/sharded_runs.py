"""Runs the tests that use a market on several shards: `pytest --shards 3`, and with `--citus` on a Citus cluster.

No order goes to shard 0, so whatever reads only that shard finds nothing, every time. A test's own SQL may still name
`payments`: it then reads every shard's, or changes each shard's. A test that cannot work so is marked `one_shard`.
"""

import re
from zlib import crc32

import pytest

from ekbaar.infra.db.connections import DirectConnection
from ekbaar.infra.db.shards.router import ShardRouter
from ekbaar.infra.db.shards.tables import SPLIT

_TABLE = re.compile(rf"\b(FROM|JOIN|UPDATE|TABLE)\s+({'|'.join(SPLIT)})\b")
_CHANGE = re.compile(rf"\b(UPDATE|DELETE FROM|ALTER TABLE)\s+({'|'.join(SPLIT)})\b|\bFOR UPDATE\b")

_HOME = "SELECT current_schema() WHERE to_regnamespace(current_schema() || '_all') IS NOT NULL"


def pytest_addoption(parser):
    parser.addoption(
        "--shards", type=int, default=1, help="run only the tests of a market, on this many shards"
    )
    parser.addoption("--every-case", action="store_true", help="with --shards: not only each test's first")
    parser.addoption("--citus", action="store_true", help="on a coordinator and two worker nodes")


def pytest_configure(config):
    config.addinivalue_line("markers", "one_shard: left out of a run with --shards")


def pytest_collection_modifyitems(config, items):
    if config.option.shards > 1:
        chosen = {}
        for each in items:
            if {"schemas", "session"} <= set(each.fixturenames) and not each.get_closest_marker("one_shard"):
                chosen.setdefault(each.nodeid if config.option.every_case else each.function, each)
        items[:] = chosen.values()


@pytest.fixture(autouse=True)
def _orders_avoid_home(request, monkeypatch):
    if (shards := request.config.option.shards) == 1:
        return
    monkeypatch.setattr(
        ShardRouter, "shard_for_new_order", lambda _, order_id: 1 + crc32(order_id.encode()) % (shards - 1)
    )
    for name in ("execute", "fetch", "fetchrow", "fetchval"):
        monkeypatch.setattr(DirectConnection, name, _across_shards(getattr(DirectConnection, name), shards))


def _across_shards(real, shards):
    async def run(connection, statement, *arguments, **options):
        if connection.is_service or not _TABLE.search(statement):
            return await real(connection, statement, *arguments, **options)
        home = await connection.fetchval(_HOME)
        if home is None:
            return await real(connection, statement, *arguments, **options)
        if not _CHANGE.search(statement):
            return await real(connection, _TABLE.sub(rf"\1 {home}_all.\2", statement), *arguments, **options)
        results = [
            await real(
                connection, _TABLE.sub(rf"\1 {home}_shard_{number}.\2", statement), *arguments, **options
            )
            for number in range(1, shards)
        ]
        return next((each for each in results if each and each not in ("UPDATE 0", "DELETE 0")), results[0])

    return run


def views_of_all_shards(home, shards):
    schemas = [home, *(f"{home}_shard_{number}" for number in range(1, shards))]
    views = (
        f"CREATE VIEW {home}_all.{table} AS {' UNION ALL '.join(f'TABLE {each}.{table}' for each in schemas)}"
        for table in SPLIT
    )
    return ["SET citus.enable_ddl_propagation = off", f"CREATE SCHEMA {home}_all", *views]

"""A shard's rules are held by the database, and the audit and the doctor know when they are not."""

from unittest.mock import patch

import asyncpg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ekbaar.app.monitoring.shard_checks import check_shards
from ekbaar.core.errors import SetupError
from ekbaar.core.settings import SERVICE_ROLE
from ekbaar.infra.db.shards import citus, guards, schema
from ekbaar.infra.db.shards.probes import PROBES
from ekbaar.infra.db.shards.queries import each_shard, merge_descending
from ekbaar.infra.db.shards.schema import add_shard, change_each_shard
from ekbaar.infra.db.shards.tables import SPLIT
from tests.market import cart
from tests.shards.conftest import orders_go_to, paid_in, undrained


async def alter(market, number, statement):
    async with market.database.transaction() as connection, citus.changing_shards(connection):
        await (await each_shard(connection))[number].execute(statement)


async def test_the_service_cannot_read_only_shard_0_by_mistake(market):
    for table in SPLIT:
        with pytest.raises(TypeError, match=f"only shard 0's {table}"):
            await market.stack.services.reads.fetch(f"SELECT count(*) FROM {table}")
        with pytest.raises(asyncpg.UndefinedTableError):
            await market.stack.services.reads.fetch(f"SELECT count(*) FROM shard.{table}")


async def test_the_doctor_tries_every_trigger_that_refuses_and_finds_one_that_does_not_fire(market):
    triggers = await market.sql(
        "SELECT tgname, relname FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid "
        "WHERE relnamespace = (current_schema() || '_shard_1')::regnamespace AND NOT tgisinternal"
    )
    others = ("no_truncate", "stamped", "tally_begun", "tally_ended")
    assert {tuple(each) for each in triggers if each[0] not in others} == set(PROBES)
    for database in (market.database, market.stack.services.database):
        assert (await check_shards(database, "shards", wanted=3)).result == "ok"

    await alter(market, 2, "ALTER TABLE shard.refunds DISABLE TRIGGER within_capture")
    result = await check_shards(market.stack.services.database, "shards", wanted=3)
    assert "in shard 2, trigger within_capture on refunds does not fire" in result.detail
    assert "in shard 2, trigger within_capture on refunds is disabled" in await market.audit_faults()
    await alter(market, 2, "ALTER TABLE shard.refunds ENABLE TRIGGER within_capture")


async def test_the_audit_compares_each_shard_with_the_books_drained_or_not(market):
    payments = [await paid_in(market, shard) for shard in (0, 1, 2)]
    with undrained(1), patch("ekbaar.backoffice.audit.run.drain"):
        await market.refund(payments[1], 10_00)
        assert "refund_asked" not in await market.journals(payments[1])
        assert await market.audit_faults() == []

    shard, checkout_id = (await each_shard(market.database))[2], payments[2]["checkout_id"]
    await shard.execute("UPDATE shard.seller_orders SET amount_paise = amount_paise + 1")
    assert [each for each in await market.audit_faults() if checkout_id in each]
    await shard.execute("UPDATE shard.seller_orders SET amount_paise = amount_paise - 1")

    await shard.execute("INSERT INTO shard.approval_copies VALUES ($1, 'apr_forged', 'refund')", checkout_id)
    market.expected_faults = [
        f"checkout {checkout_id} was changed under apr_forged, which is no such approval"
    ]


async def test_an_approval_lets_its_own_transaction_change_a_shard_and_no_other(market):
    payment = await paid_in(market, 1)
    line = (await market.lines_of(payment))[0]
    await market.post(f"/seller-orders/{line['id']}/delivered", {})
    await market.approved("release_order", seller_order_id=line["id"])
    assert (await market.lines_of(payment))[0]["status"] == "RELEASED"
    shard = (await each_shard(market.stack.services.database))[1]
    with pytest.raises(asyncpg.CheckViolationError, match="needs a maker and a checker"):
        await shard.execute("UPDATE shard.seller_orders SET release_at = '2000-01-01'")


async def test_a_shard_that_went_back_in_time_is_shut_and_freezes_money_until_it_is_put_right(market, logs):
    services, payment = market.stack.services, await paid_in(market, 1)
    shard = (await each_shard(market.database))[1]
    await shard.execute("UPDATE shard.drains SET count = count - 1")
    await services.drainer.catch_up()
    await services.shards.refresh()

    assert (await market.call("GET", f"/payments/{payment['id']}")).status == 503
    assert (await market.call("POST", "/checkouts", cart())).status == 201
    assert (await services.recovery.freezes.status()).freeze.cause == "shard_diverged"
    assert "diverged" in (await check_shards(services.database, "shards", wanted=3)).detail
    assert [each["event"] for each in logs if each["log_level"] == "error"] == [
        "a shard and home were not restored to the same moment"
    ]
    logs.clear()

    await shard.execute("UPDATE shard.drains SET count = count + 1")
    await services.drainer.drain(1)
    await services.shards.refresh()
    assert (await market.reload(payment))["status"] == "SUCCEEDED"


async def test_a_webhook_that_was_queued_is_stored_once_in_its_shard(open_market, monkeypatch):
    market = await open_market(only="razorpay")
    monkeypatch.setattr("ekbaar.providers.inbox.service._MAX_APPLYING", 0)
    with orders_go_to(market, 2):
        await market.paid()
    counts = [
        await each.fetchval("SELECT count(*) FROM shard.inbox") for each in await each_shard(market.database)
    ]
    assert counts[2]
    assert counts[:2] == [0, 0]


async def test_a_migrations_step_reaches_every_shard_and_a_later_one(market):
    await market.stop()
    async with market.database.migration_transaction() as connection:
        await change_each_shard(connection, "ALTER TABLE refunds ADD note text")
    await add_shard(market.database, SERVICE_ROLE)
    shards = await each_shard(market.database)
    assert [await each.fetchval("SELECT count(note) FROM shard.refunds") for each in shards] == [0] * 4

    await alter(market, 1, "ALTER TABLE shard.refunds DISABLE TRIGGER approved")
    with pytest.raises(SetupError, match="in shard 1, trigger approved on refunds is disabled"):
        async with market.database.migration_transaction() as connection:
            await change_each_shard(connection, "ALTER TABLE refunds DROP note")
    await alter(market, 1, "ALTER TABLE shard.refunds ENABLE TRIGGER approved")


async def test_adding_a_shard_can_be_tried_again_and_never_replaces_one_that_has_checkouts(market):
    await paid_in(market, 2)
    await market.stop()
    with patch.object(guards, "record_fingerprints", side_effect=RuntimeError), pytest.raises(RuntimeError):
        await add_shard(market.database, SERVICE_ROLE)
    assert (await add_shard(market.database, SERVICE_ROLE)).number == 3

    with (
        patch.object(schema, "list_shards", return_value=[0, 1]),
        pytest.raises(SetupError, match="shard_2 has"),
    ):
        await add_shard(market.database, SERVICE_ROLE)


@given(
    st.lists(st.tuples(st.integers(0, 2), st.booleans()), max_size=40), st.integers(1, 5), st.integers(1, 8)
)
def test_merged_pages_give_each_match_once_in_order_though_a_shard_stops_its_scan_early(rows, limit, scan):
    def page_of(shard, cursor):
        keys = [key for key in reversed(range(cursor)) if rows[key][0] == shard]
        matches = [key for key in keys[:scan] if rows[key][1]]
        if matches[limit:]:
            return matches[:limit], matches[limit - 1]
        return matches, keys[scan - 1] if keys[scan:] else None

    found, cursor = [], len(rows)
    while cursor is not None:
        items, cursor = merge_descending([page_of(shard, cursor) for shard in range(3)], limit, int)
        assert len(items) <= limit
        found += items
    assert found == [key for key in reversed(range(len(rows))) if rows[key][1]]

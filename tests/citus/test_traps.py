"""Ways in which Citus gives no error, or the wrong one."""

import asyncio
import json

import asyncpg
import pytest

from bench.citus_cluster import run_sql
from ekbaar.app.monitoring.shard_checks import check_citus_settings, check_shards
from ekbaar.backoffice.queries.search import search
from ekbaar.core.settings import SERVICE_ROLE
from ekbaar.infra.db.pool import open_database
from ekbaar.infra.db.shards.queries import InShard, each_shard
from ekbaar.infra.db.shards.schema import add_shard
from tests.citus.conftest import node_of
from tests.devkit.simulation.chaos import kill_server
from tests.market import BUYER, DAY, eventually, order
from tests.shards.conftest import orders_go_to, paid_in, undrained
from tests.shards.test_guards import alter

ON_THE_NODE_ALONE = (
    "SET citus.enable_ddl_propagation = off",
    "SET citus.enable_manual_changes_to_shards = on",
)


async def placement(market, table):
    query = (
        "SELECT shard_name(logicalrelid, shardid) FROM pg_dist_shard WHERE logicalrelid = $1::text::regclass"
    )
    return await market.database.fetchval(query, f"public_shard_1.{table}")


async def test_a_race_for_a_key_is_retried_though_a_forwarded_insert_loses_its_errors_code(
    market, monkeypatch
):
    """As just after a move. Two checkouts of one shard are saved at once, each by its own runner."""
    services = market.stack.services
    unit_of_work, payments = services.refunds.unit_of_work, [await paid_in(market, 1) for _ in range(2)]
    through_home = InShard((await each_shard(services.database))[1].shard, services.database)

    async def pool(number):
        return through_home

    monkeypatch.setattr(services.shards, "pool", pool)
    monkeypatch.setattr(unit_of_work, "_runner", unit_of_work._runner.__wrapped__)
    for number in range(15):
        replies = await asyncio.gather(
            *(
                market.call(
                    "POST", f"/payments/{each['id']}/refunds", {"amount_paise": 1_00}, key=f"race-{number}"
                )
                for each in payments
            )
        )
        assert sorted(each.status // 100 for each in replies) == [2, 4]
    monkeypatch.undo()


async def test_a_trigger_that_is_in_the_catalogue_and_not_on_the_rows_is_found(market):
    await market.refund(await paid_in(market, 1), 10_00)
    delete, shard = "DELETE FROM shard.reversals", (await each_shard(market.database))[1]
    with pytest.raises(asyncpg.RestrictViolationError):
        await shard.execute(delete)

    async def make_again(events):
        await alter(market, 1, "DROP TRIGGER append_only ON shard.reversals")
        await alter(
            market,
            1,
            f"CREATE TRIGGER append_only BEFORE {events} ON shard.reversals EXECUTE FUNCTION shard.refuse_change()",
        )

    await make_again("UPDATE OR DELETE OR TRUNCATE")
    result = await check_shards(market.database, "shards", wanted=3)
    assert "in shard 1, trigger append_only on reversals does not fire" in result.detail
    await make_again("UPDATE OR DELETE")
    assert (await check_shards(market.database, "shards", wanted=3)).result == "ok"


async def test_the_audit_finds_a_trigger_that_was_turned_off_on_a_node_alone(citus, market):
    node, table = await node_of(citus, market, 1), await placement(market, "refunds")
    await asyncio.to_thread(
        run_sql, node.url, *ON_THE_NODE_ALONE, f"ALTER TABLE {table} DISABLE TRIGGER USER"
    )
    (fault,) = await market.audit_faults()
    assert "does not fire" in fault
    assert "trigger within_capture on public_shard_1.refunds" in fault
    market.expected_faults = [fault]


async def test_a_coordinator_that_dies_as_a_drain_commits_loses_nothing_and_repeats_nothing(citus, market):
    node, table = await node_of(citus, market, 1), await placement(market, "pending_effects")
    with undrained(1):
        payment = await paid_in(market, 1)
        await asyncio.to_thread(
            run_sql,
            node.url,
            *ON_THE_NODE_ALONE,
            "CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS "
            "'BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN NULL; END'",
            f"CREATE CONSTRAINT TRIGGER waits AFTER DELETE ON {table} INITIALLY DEFERRED "
            "FOR EACH ROW EXECUTE FUNCTION wait()",
        )
        holder = await asyncpg.connect(node.url)
        await holder.execute("SELECT pg_advisory_lock(7)")
    await eventually(
        lambda: holder.fetchval("SELECT true FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")
    )
    await kill_server(citus.coordinator, citus.folder_of(citus.coordinator))
    await holder.close()  # The node now finishes what it was told to do: to commit, or only to prepare.
    await asyncio.to_thread(citus.coordinator.start)

    async def journals():
        reply = await market.call("GET", f"/ledger/journals?checkout_id={payment['checkout_id']}")
        return reply.status == 200 and [each["kind"] for each in reply.body["items"]]

    assert (await eventually(journals)).count("capture") == 1
    assert await market.events(payment) == ["payment.succeeded"]


async def test_a_look_up_reads_a_few_of_a_shards_rows_and_not_all(market):
    with orders_go_to(market, 1):
        checkout = await market.checkout()
    shard = (await each_shard(market.database))[1]
    await shard.execute(
        """
        INSERT INTO shard.checkouts (id, order_id, fingerprint, status, amount_paise, buyer_id, pay_token, created_at,
            expires_at)
        SELECT 'chk_' || n, 'old-' || n, '', 'EXPIRED', 100, '', '', now(), now() FROM generate_series(1, 20000) AS n
        """
    )
    await shard.execute("ANALYZE shard.checkouts")
    async with market.database.snapshot_by_key() as connection:
        hits = await search(connection, market.stack.services.vault, checkout["order_id"].lower())
        assert [each.id for each in hits] == [checkout["id"]]
        # On the node's side of this same transaction.
        read = await InShard(shard.shard, connection).fetchval(
            "SELECT pg_stat_get_xact_tuples_returned(tableoid) + pg_stat_get_xact_tuples_fetched(tableoid) "
            "FROM shard.checkouts WHERE id = $1",
            checkout["id"],
        )
    assert 0 < read < 200


async def test_nothing_relies_on_a_nodes_own_sequences_or_on_one_that_it_lacks(citus, open_market):
    """An approval writes to the shard through the coordinator, between two changes that are made directly."""
    market = await open_market(approve_refunds_above_paise=0)
    payment = await paid_in(market, 1)
    with undrained(1):
        first = await market.refund(payment, 1_00)
        second = await market.approved("refund", payment_id=payment["id"], amount_paise=2_00)
        third = await market.refund(payment, 3_00)
    started = await market.every(f"/events?type=refund.started&checkout_id={payment['checkout_id']}")
    assert [each["data"]["id"] for each in started] == [first["id"], second["result_id"], third["id"]]

    node = await node_of(citus, market, 1)
    async with open_database(node.url) as database:
        assert (await check_citus_settings(database, "citus")).result == "ok"
        await database.execute("DROP SEQUENCE standby_waits")
        assert "would not wait for its standby" in (await check_citus_settings(database, "citus")).detail


async def test_adding_a_shard_to_a_database_in_use_fires_no_trigger(market):
    await paid_in(market, 1)
    counts = "SELECT (SELECT count(*) FROM trail), (SELECT sum(paid) FROM attempt_tallies)"
    await market.wait(5)
    before = await market.sql(counts)
    await add_shard(market.database, SERVICE_ROLE)
    await market.wait(5)
    assert await market.sql(counts) == before
    await market.stack.services.shards.refresh()
    await paid_in(market, 3)


async def test_risk_counts_a_buyers_declined_cards_in_every_shard(open_market):
    market = await open_market(risk={"card_declines_per_hour": 2})
    buyer = {**BUYER, "account_created_at": "2024-01-01T00:00:00Z"}
    for shard in (1, 2):
        with orders_go_to(market, shard):
            await market.finish(await market.pay(await market.checkout(buyer=buyer), "card"), "failure")
    assert (await market.try_to_pay(await market.checkout(buyer=buyer), "card")).status in (403, 422, 429)


async def test_a_sale_and_its_refund_are_written_parents_first_when_one_statement_is_sent_as_several(
    open_market,
):
    market = await open_market(taxed=True)
    payment = await paid_in(market, 1, order("silks", 1180_00, taxable_paise=1000_00))
    await market.refund(payment, 1180_00)
    await market.wait(DAY)
    assert await market.seller_balance("silks") == (0, 0, 0, 0)
    assert await market.journals(payment) == ["capture", "fees", "refund_asked", "refund_done"]


async def test_a_webhook_that_names_another_orders_refund_is_a_case_though_the_table_has_a_longer_name(
    open_market,
):
    market = await open_market(only="razorpay")
    first, second = await paid_in(market, 1), await paid_in(market, 1)
    await market.refund(first, 10_00)
    await market.wait(DAY)
    shard = (await each_shard(market.database))[1]
    refund_id = await shard.fetchval("SELECT provider_refund_id FROM shard.refund_attempts")
    event = await market.razorpay_event(second, "refund.processed")
    charge_id = event["payload"]["payment"]["entity"]["id"]
    refund = {
        "id": refund_id,
        "entity": "refund",
        "amount": 10_00,
        "currency": "INR",
        "payment_id": charge_id,
    }
    event["payload"]["refund"] = {
        "entity": {**refund, "status": "processed", "created_at": event["created_at"]}
    }
    await market.webhook("razorpay", json.dumps(event).encode())
    await market.wait()
    (case,) = await market.cases()
    assert "belongs to another order" in case["ours"]["problem"]

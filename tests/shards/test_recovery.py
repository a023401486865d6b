from ekbaar.core.runtime import shard_of
from tests.market import cart
from tests.restorable_market import RestorableMarket
from tests.shards.conftest import orders_go_to


async def test_a_lost_payment_is_found_by_its_id_though_its_order_is_opened_again_in_another_shard(
    session, tmp_path, database_url
):
    async with RestorableMarket(session, tmp_path, database_url).trading() as market:
        backup, body = await market.back_up(), cart()
        with orders_go_to(market, 1):
            payment = await market.finish(await market.pay(await market.post("/checkouts", body)))
        await market.restore(backup)
        await market.recover()
        with orders_go_to(market, 2):
            checkout = await market.post("/checkouts", body)
        await market.recover_and_lift()

        assert (shard_of(payment["id"]), shard_of(checkout["id"])) == (1, 2)
        found = await market.reload(payment)
        assert (found["status"], found["checkout_id"]) == ("SUCCEEDED", checkout["id"])
        refund = await market.refund(payment, 10_00)
        await market.wait(86400)
        assert (await market.reload(refund))["status"] == "SUCCEEDED"
        assert await market.audit_faults() == []

import asyncio
from random import Random

from ekbaar.backoffice.audit.chain import read_head
from ekbaar.backoffice.audit.run import audit
from ekbaar.backoffice.audit.sealing import Sealer
from ekbaar.ledger.balances import rebuild_cache
from ekbaar.ledger.journals import Journal, credit, debit, post
from tests.market import order


async def test_the_audit_raises_no_alarm_under_live_traffic_and_misses_nothing(market):
    services, random, heads = market.stack.services, Random(1), []
    is_over = asyncio.Event()

    async def shop():
        payment = await market.pay(await market.checkout(order("silks", 900_00)))
        await market.control("pay", reference=payment["id"], outcome="success")
        await market.add_seller("restless", commission_bps=random.randrange(1000))

    async def long_run():
        """It commits its ids after later ones have been sealed, or loses them."""
        now, lines = market.now(), (debit("promotions", 1), credit("other_income", 1))
        async with services.bulk.connection() as connection:
            await connection.execute("BEGIN")
            for _ in range(random.randrange(1, 8)):
                key = services.runtime.new_id("run")
                await post(
                    connection,
                    [
                        Journal(
                            key=key, kind="run", cause_id=key, occurred_at=now, recorded_at=now, lines=lines
                        )
                    ],
                )
                await shop()
            await connection.execute(random.choice(["COMMIT", "COMMIT", "ROLLBACK"]))

    async def repeat(step):
        while not is_over.is_set():
            await step()

    async def count(query):
        return (await market.sql(f"SELECT count(*) FROM {query}"))[0][0]

    sealers = [Sealer(services.database, services.runtime).seal for _ in range(2)]
    async with asyncio.TaskGroup() as traffic:
        for step in (shop, shop, long_run, long_run, *sealers):
            traffic.create_task(repeat(step))
        while len(heads) < 15 or await count("journals") < 300:
            heads.append(await read_head(services.database))
            results = await audit(services.bulk, filter(None, heads[-3:]))
            assert [fault for each in results for fault in each.faults] == []
            assert await rebuild_cache(services.bulk) == 0
        is_over.set()
    await market.wait()

    late = "seals AS late JOIN seals AS early USING (subject) WHERE early.number < late.number"
    assert await count(f"{late} AND lower(late.ids) < lower(early.ids)") > 0
    async with market.database.connection() as connection:
        rename = "SET LOCAL session_replication_role = replica; UPDATE journals SET key = reverse(key)"
        await connection.execute(rename)
        counts = [each.fault_count for each in await audit(services.bulk) if each.faults]
        await connection.execute(rename)
    assert counts == [await count("journals")] * 2  # by its key, and by its seal

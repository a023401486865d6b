"""What one database promises, several shards promise too."""

import asyncio
from collections import defaultdict

import pytest

from ekbaar.core.runtime import shard_of
from ekbaar.core.settings import SERVICE_ROLE
from ekbaar.infra.db.shards.queries import fetch_all
from ekbaar.infra.db.shards.schema import add_shard
from tests.market import DAY, cart, order
from tests.schema_pool import SchemaPool
from tests.shards.conftest import orders_go_to, paid_in, undrained


async def test_orders_spread_over_the_shards_and_each_list_pages_through_them_all(market):
    checkouts = [await market.checkout(order("silks", 100_00), order("wool", 50_00)) for _ in range(3)]
    assert {shard_of((await market.checkout())["id"]) for _ in range(40)} >= {1, 2}
    payments = [await paid_in(market, shard, order("wool", 70_00)) for shard in (1, 2, 0, 2, 1, 1, 0)]
    refunds = [await market.refund(each, 10_00) for each in payments]

    def newest_first(resources):
        return [each["id"] for each in reversed(resources)]

    for path, expected in {
        "/payments?limit=2": newest_first(payments),
        "/payments?limit=2&seller_id=wool&status=SUCCEEDED": newest_first(payments),
        "/refunds?limit=3": newest_first(refunds),
        "/refunds?limit=1&seller_id=wool": newest_first(refunds),
        "/checkouts?limit=2&seller_id=wool": [each["checkout_id"] for each in payments[::-1]]
        + newest_first(checkouts),
    }.items():
        assert [each["id"] for each in await market.every(path)] == expected, path
    assert len(await market.every("/seller-orders?limit=2&seller_id=wool&status=UNPAID")) == 3


async def test_an_order_is_one_checkout_whichever_shard_is_proposed(market):
    body, ids = cart(), set()
    for shard in (2, 1, 0):
        with orders_go_to(market, shard):
            ids |= {
                each["id"]
                for each in await asyncio.gather(*(market.post("/checkouts", body) for _ in range(3)))
            }
            changed = {**body, "seller_orders": [order("silks", 1_00)]}
            assert (await market.refused("POST", "/checkouts", changed))["code"] == "order_id_reused"
    assert [shard_of(each) for each in ids] == [2]


async def test_a_key_does_one_thing_across_shards_and_a_refused_request_does_not_use_it(market):
    first, second = await paid_in(market, 1), await paid_in(market, 2)
    path = f"/payments/{first['id']}/refunds"
    await market.refused("POST", path, {"amount_paise": 999_00}, key="k")
    refund = await market.refund(second, 10_00, key="k")
    assert (await market.refund(second, 10_00, key="k"))["id"] == refund["id"]
    assert (await market.refused("POST", path, {"amount_paise": 10_00}, key="k"))[
        "code"
    ] == "idempotency_key_reused"

    payments = [await paid_in(market, shard) for shard in (0, 1, 2)]
    for number in range(5):
        replies = await asyncio.gather(
            *(
                market.call(
                    "POST", f"/payments/{each['id']}/refunds", {"amount_paise": 1_00}, key=f"race-{number}"
                )
                for each in payments
            )
        )
        assert sorted(each.status for each in replies)[1:] == [409, 409]
        assert min(each.status for each in replies) < 300


async def test_a_key_is_claimed_for_as_long_as_its_shard_keeps_it(open_market):
    market = await open_market(undelivered_after_days=365)
    disputed, plain, other = [await paid_in(market, shard) for shard in (1, 1, 2)]
    await market.refund(disputed, 1_00, key="kept")
    await market.refund(plain, 1_00, key="pruned")
    await market.wait()
    await market.control("disputes", reference=disputed["id"], status="open", amount_paise=10_00)
    await market.skip(31 * DAY)
    path = f"/payments/{other['id']}/refunds"
    assert (await market.refused("POST", path, {"amount_paise": 1_00}, key="kept"))["status"] == 409
    await market.refund(other, 1_00, key="pruned")


async def test_a_webhook_is_handled_again_on_request_in_whichever_shard_has_it(market):
    payment = await paid_in(market, 1)
    await market.wait()
    ((message_id, tries), *_) = await fetch_all(market.database, "SELECT id, tries FROM shard.inbox")
    await market.post(f"/inbox/{message_id}/retry")
    await market.wait()
    assert (await market.get(f"/inbox/{message_id}"))["tries"] == tries + 1
    assert await market.events(payment) == ["payment.succeeded"]


async def test_a_dispute_that_another_shard_has_is_not_booked_again(open_market):
    market = await open_market(only="razorpay")
    disputed, other = await paid_in(market, 1), await paid_in(market, 2)
    await market.control("disputes", reference=disputed["id"], status="open")
    await market.wait()
    ((message_id,),) = await fetch_all(
        market.database, "SELECT id FROM shard.inbox WHERE event_type ~ 'dispute'"
    )
    body = (await market.stack.services.inbox.content(message_id)).body
    for name in ("provider_payment_id", "provider_order_id"):
        body = body.replace(disputed[name].encode(), other[name].encode())
    await market.webhook("razorpay", body)
    assert (await market.reload(other))["disputes"] == []
    assert "message_not_handled" in await market.case_kinds()


async def test_one_cursor_gives_every_event_once_and_each_checkouts_in_order(market):
    async def trade():
        checkout = await market.checkout()
        await market.finish(await market.pay(checkout), "failure")
        await market.refund(await market.finish(await market.pay(checkout)), 10_00)

    seen, trading = [], asyncio.gather(*(trade() for _ in range(12)))

    async def read_on():
        page = await market.get("/events?limit=5" + (f"&cursor={seen[-1]['id']}" if seen else ""))
        seen.extend(page["items"])
        return page["items"]

    while not trading.done():
        await read_on()
    await trading
    await market.wait(DAY)
    while await read_on():
        pass
    by_checkout = defaultdict(list)
    for each in seen:
        by_checkout[each["checkout_id"]].append(each["type"])
    assert list(by_checkout.values()) == 12 * [
        ["payment.failed", "payment.succeeded", "refund.started", "refund.succeeded"]
    ]


async def test_whoever_has_seen_a_change_finds_it_in_the_books_without_a_worker(market, monkeypatch):
    payment = await paid_in(market, 1, order("silks", 100_00, commission_paise=0))
    services = market.stack.services
    monkeypatch.setattr(
        services.shards, "reachable", lambda: services.shards.every()[:1]
    )  # for the worker's task
    await market.refund(payment, 30_00)
    assert (await market.seller_balance("silks"))[0] == 70_00


async def test_a_refund_that_the_books_still_lack_stops_a_payout_as_on_one_database(open_market):
    """The run sees a later sale in shard 2, and not the refund in shard 1 that came before it."""
    market = await open_market(return_window_days=0)
    await market.add_bank_account("silks")
    await market.wait(2 * DAY)
    with orders_go_to(market, 1):
        refunded = await market.earn("silks", 1000_00)
    await market.wait()
    with undrained(1):
        await market.refund(refunded, 600_00)
        with orders_go_to(market, 2):
            await market.earn("silks", 200_00)
        await market.wait()
        (payout,) = await market.run_payouts()
        assert (payout["amount_paise"], payout["status"], payout["reason"]) == (
            1200_00,
            "FAILED",
            "no_longer_owed",
        )
    await market.run_payouts()
    await market.wait(DAY)
    assert await market.provider_amounts("payouts") == [600_00]


class TestFromOneShard:
    @pytest.fixture
    def schemas(self, cluster):
        return SchemaPool(cluster.url)

    async def test_orders_and_keys_stay_one_while_shards_are_added_and_no_table_is_rewritten(self, market):
        files = (
            "SELECT relname, relfilenode FROM pg_class WHERE relnamespace = current_schema()::regnamespace"
        )
        old = await market.paid()
        await market.refund(old, 10_00, key="old")
        files_before, bodies, opened = dict(await market.sql(files)), [], defaultdict(set)

        async def open_new_and_old_orders():
            while not adding.done() or not {1, 2} <= {
                shard_of(each) for ids in opened.values() for each in ids
            }:
                bodies.append(cart())
                for body in (*bodies[-3:], bodies[0]):
                    opened[body["order_id"]].add((await market.post("/checkouts", body))["id"])

        async def add_two():
            for _ in range(2):
                await add_shard(market.database, SERVICE_ROLE)

        bodies.append(cart())
        await market.post("/checkouts", bodies[0])
        adding = asyncio.create_task(add_two())
        await asyncio.gather(adding, *(open_new_and_old_orders() for _ in range(3)))

        assert {len(each) for each in opened.values()} == {1}
        stored = await fetch_all(market.database, "SELECT order_id FROM shard.checkouts")
        assert len(stored) == len(set(map(tuple, stored))) == len(bodies) + 1
        assert dict(await market.sql(files)) == files_before
        path = f"/payments/{(await paid_in(market, 2))['id']}/refunds"
        assert (await market.refused("POST", path, {"amount_paise": 10_00}, key="old"))["status"] == 409

    async def test_a_process_that_has_not_heard_of_a_shard_cannot_open_its_order_again(
        self, market, monkeypatch
    ):
        router = market.stack.services.shards
        await add_shard(market.database, SERVICE_ROLE)
        await router.refresh()
        with orders_go_to(market, 1):
            checkout = await market.post("/checkouts", body := cart())
        with monkeypatch.context() as patch:
            patch.setattr(type(router), "is_sharded", False)
            assert (await market.call("POST", "/checkouts", body)).status == 503
        assert (await market.post("/checkouts", body))["id"] == checkout["id"]

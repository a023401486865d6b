"""Two API processes and two workers on one database."""

import asyncio
import json
from dataclasses import replace
from itertools import cycle, islice

import pytest
from msgspec import structs

from tests.market import BUYER, cart, eventually
from tests.processes.installation import Installation

pytestmark = pytest.mark.xdist_group("races")


@pytest.fixture(scope="module")
def two_servers(tmp_path_factory):
    with Installation(tmp_path_factory.mktemp("races")) as installation:
        installation.dev()
        _, second_url = installation.serve()
        installation.start("worker", until='"working"')
        yield installation, second_url
        for private in (
            '"level": "error"',
            BUYER["phone"],
            BUYER["email"],
            installation.data.read_addresses().api_key,
        ):
            assert private not in installation.logs()


@pytest.fixture
async def servers(two_servers, session):
    installation, second_url = two_servers
    async with installation.market(session) as first:
        yield first, replace(first, addresses=structs.replace(first.addresses, api_url=second_url))
        await first.clear_faults()


async def race(servers, times, call):
    return await asyncio.gather(*map(call, islice(cycle(servers), times)))


async def wait_until(market, resource, **facts):
    """The other worker may still be busy when the first has nothing left to do."""

    async def has_them():
        now = await market.reload(resource)
        return now if facts.items() <= now.items() else None

    return await eventually(has_them)


async def test_every_event_and_a_status_reply_at_once_make_one_success(servers):
    market = servers[0]
    payments = await race(servers, 10, lambda server: server.pay())
    events = []
    for payment in payments:
        await market.control("pay", reference=payment["id"], outcome="success", webhooks=False)
        authorized = await market.razorpay_event(
            payment, "payment.authorized", status="authorized", captured=False
        )
        events += [
            authorized,
            *[await market.razorpay_event(payment, each) for each in ("payment.captured", "order.paid")],
        ]

    posts = [server.webhook("razorpay", json.dumps(event).encode()) for event in events for server in servers]
    await market.sql(
        "UPDATE payments SET due_at = created_at WHERE id = ANY($1)", [each["id"] for each in payments]
    )
    assert {reply.status for reply in await asyncio.gather(*posts)} == {200}
    for payment in payments:
        await wait_until(market, payment, status="SUCCEEDED")
        assert (await market.journals(payment), await market.events(payment)) == (
            ["capture", "fees"],
            ["payment.succeeded"],
        )


async def test_two_attempts_that_succeed_at_once_pay_the_checkout_once(servers):
    market = servers[0]
    for _ in range(5):
        checkout = await market.checkout()
        payments = await asyncio.gather(servers[0].pay(checkout), servers[1].pay(checkout, "card"))
        events = []
        for payment in payments:
            await market.control("pay", reference=payment["id"], outcome="success", webhooks=False)
            events.append(json.dumps(await market.razorpay_event(payment)).encode())
        await asyncio.gather(
            *(server.webhook("razorpay", event) for server, event in zip(servers, events, strict=True))
        )

        async def one_is_refunded(checkout=checkout):
            return "refund.succeeded" in await market.events(checkout)

        await eventually(one_is_refunded)
        assert sorted(each["status"] for each in (await market.reload(checkout))["payments"]) == [
            "SUCCEEDED",
            "SURPLUS",
        ]
        assert await market.provider_amounts("refunds", *payments) == [100_00]


async def test_a_key_repeated_twenty_times_over_a_lost_reply_gives_one_way_to_pay(servers):
    market = servers[0]
    checkout = await market.checkout()
    await market.fault("payment", "drop_reply", "razorpay", times=1)
    replies = await race(servers, 20, lambda server: server.try_to_pay(checkout, key=checkout["id"]))
    assert len({(reply.status, reply.body["id"], reply.body["next_action"]["uri"]) for reply in replies}) == 1
    assert sum("Idempotent-Replayed" not in reply.headers for reply in replies) == 1
    assert [bool(each["next_action"]) for each in (await market.reload(checkout))["payments"]] == [
        False,
        True,
    ]


async def test_one_key_sent_to_many_checkouts_at_once_pays_one(servers):
    checkouts = await race(servers, 10, lambda server: server.checkout())
    each = iter(checkouts)
    replies = await race(servers, 10, lambda server: server.try_to_pay(next(each), key=checkouts[0]["id"]))
    assert sorted(reply.body.get("code", "") for reply in replies) == ["", *["idempotency_key_reused"] * 9]


async def test_one_order_opened_twenty_times_at_once_is_one_checkout(servers):
    body = cart()
    assert (
        len({each["id"] for each in await race(servers, 20, lambda server: server.post("/checkouts", body))})
        == 1
    )


async def test_one_signed_event_from_twenty_connections_has_one_effect(servers):
    market = servers[0]
    payment = await market.pay()
    await market.control("pay", reference=payment["id"], outcome="success", webhooks=False)
    event = json.dumps(await market.razorpay_event(payment)).encode()
    assert {
        reply.status for reply in await race(servers, 20, lambda server: server.webhook("razorpay", event))
    } == {200}
    await wait_until(market, payment, status="SUCCEEDED")
    stored = "SELECT FROM inbox WHERE coalesce(subject_id, $1) = $1"  # The copy may still be queued.
    assert len(await market.sql(stored, payment["checkout_id"])) == 1
    assert await market.journals(payment) == ["capture", "fees"]


async def test_of_twenty_refunds_of_sixty_on_a_hundred_exactly_one_is_accepted(servers):
    market = servers[0]
    payment = await wait_until(market, await market.finish(await market.pay()), status="SUCCEEDED")
    path = f"/payments/{payment['id']}/refunds"
    replies = await race(servers, 20, lambda server: server.call("POST", path, {"amount_paise": 60_00}))
    assert sorted(reply.status for reply in replies) == [201, *[409] * 19]
    await wait_until(market, payment, refunded_paise=60_00)
    assert await market.provider_amounts("refunds", payment) == [60_00]


async def test_a_refunds_webhook_beats_the_reply_whichever_worker_has_each(servers):
    market = servers[0]
    payment = await wait_until(market, await market.finish(await market.pay()), status="SUCCEEDED")
    await market.fault("refund", "hold_reply", "razorpay", times=1)
    refund = await servers[1].refund(payment, 10_00)

    async def has_succeeded():
        return (await market.get(f"/refunds/{refund['id']}"))["status"] == "SUCCEEDED"

    await eventually(has_succeeded)
    await market.clear_faults()
    assert len((await market.reload(payment))["refunds"]) == 1
    assert (await market.journals(payment))[2:] == ["refund_asked", "refund_done"]


async def test_a_reader_that_follows_the_feed_under_load_misses_no_event(servers):
    market, followed = servers[0], []
    payments = await race(servers, 60, lambda server: server.pay())
    paying = asyncio.gather(
        *(market.control("pay", reference=each["id"], outcome="success") for each in payments)
    )
    readers = cycle(servers)

    async def has_seen_all():
        followed.extend(
            (await next(readers).get(f"/events?cursor={followed[-1]['id'] if followed else ''}"))["items"]
        )
        return {each["id"] for each in payments} <= {event["data"]["id"] for event in followed}

    await eventually(has_seen_all)
    await paying
    assert len({event["id"] for event in followed}) == len(followed)


async def test_a_429_seen_by_one_process_is_honoured_by_the_other(servers):
    await servers[0].fault("order", "http_429", "razorpay", times=1)
    calls = len(await servers[0].calls("order"))
    assert [(await server.pay())["provider"] for server in servers] == ["cashfree"] * 2
    assert [call["provider"] for call in (await servers[0].calls("order"))[calls:]].count("razorpay") == 1
    await servers[0].wait(60)

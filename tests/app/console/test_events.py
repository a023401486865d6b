"""Finding an event, and seeing what became of it."""

import re

from ekbaar.backoffice.queries import events
from tests.market import HOUR
from tests.operators import Tab


def listed(page):
    return re.findall(r'href="/console/events/evt_\w+">([\w.]+)<', page.html)


async def test_events_are_filtered_by_order_or_seller_newest_first(market):
    tab = await Tab(market).sign_in_as("helper", "support")
    payment = await market.paid(order_id="OD-7001")
    await market.reload(await market.refund(payment, 1_00))
    await market.paid()
    await market.add_bank_account("silks"), await market.add_bank_account("wool")
    for query, types in {
        "order_id=OD-7001": ["refund.succeeded", "refund.started", "payment.succeeded"],
        "order_id=%23od-7001&type=payment.succeeded": ["payment.succeeded"],
        "order_id=OD-7002": [],
        "seller_id=silks": (await market.events_of_seller("silks"))[::-1],
    }.items():
        assert listed(await tab.get(f"/events?{query}")) == types, query


async def test_the_latest_event_comes_first_whatever_it_is_about_and_though_unpublished(market, monkeypatch):
    old = await market.pay()
    await market.reload(await market.refund(await market.paid(), 1_00))
    await market.finish(old, "failure")
    monkeypatch.setattr(events, "PAGE_ROWS", 1)
    async with market.database.connection() as connection:
        await connection.execute("BEGIN")  # so that no worker publishes it
        await connection.execute(
            "INSERT INTO events (created_at, id, type, key, body) VALUES ($1, 'evt_0', 'payout.sent', '', '{}')",
            market.now(),
        )
        pages = [await events.list_events(connection, None, None, None, None)]
        while cursor := pages[-1].next_cursor:
            pages.append(await events.list_events(connection, cursor, None, None, None))
        await connection.execute("ROLLBACK")
    types = [each.type for page in pages for each in page.items]
    assert types == [
        "payout.sent",
        "payment.failed",
        "refund.succeeded",
        "refund.started",
        "payment.succeeded",
    ]


async def test_an_events_page_shows_each_delivery_and_what_became_of_a_replay(market, open_receiver):
    up, down = await open_receiver(), await open_receiver()
    down.status = 503
    shop = await market.post("/subscribers", {"name": "shop", "url": up.url})
    await market.post("/subscribers", {"name": "mailer", "url": down.url})
    await market.post("/subscribers", {"name": "payroll", "url": up.url, "types": ["payout.paid"]})
    await market.paid()
    await market.post("/subscribers", {"name": "newcomer", "url": up.url})
    (event,) = (await market.get("/events"))["items"]
    path = f"/events/{event['id']}"
    helper, boss = (
        await Tab(market).sign_in_as("helper", "support"),
        await Tab(market).sign_in_as("boss", "finance"),
    )

    text = (await helper.get(path)).text
    assert re.search(r"shop Delivered .* mailer Failing HTTP 503.* Next try .* newcomer Not sent", text)
    assert ("payroll" in text, "Replay" in text) == (False, False)
    assert (await boss.get(path)).html.count(">Replay<") == 3

    up.status = 500
    up.answering.clear()
    page = await boss.post(f"{path}/replay", {"subscriber_id": shop["id"]})
    assert (page.url, "shop Replay waiting" in page.text) == (f"/console{path}", True)
    up.answering.set()
    await market.wait()
    assert "shop Replay failing HTTP 500" in (await boss.get(path)).text
    assert "Replay failing HTTP 500" in (await boss.get(f"/subscribers/{shop['id']}")).text
    assert "shop 1 waiting Failing: HTTP 500" in (await helper.get("/")).text

    up.status = 200
    await market.wait(HOUR)
    assert "shop Delivered" in (await boss.get(path)).text
    assert [each["id"] for each in up.acknowledged] == [event["id"]] * 2
    assert up.url not in (await helper.get(f"/subscribers/{shop['id']}")).text

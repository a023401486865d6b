import asyncio
import re
import socket
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from ekbaar.app.api import admission
from ekbaar.payments import order_limiter
from ekbaar.providers import routing
from ekbaar.providers.inbox import service as inbox
from tests.market import cart, eventually


async def open_orders(market, count):
    return await asyncio.gather(*(market.call("POST", "/checkouts", cart()) for _ in range(count)))


def test_the_table_of_admission_limits_names_real_error_codes_and_real_code():
    source = "".join(path.read_text() for path in Path(admission.__file__).parents[2].rglob("*.py"))
    rows = [line.split()[-2:] for line in admission.__doc__.splitlines() if re.search(r"\w  +\w", line)][1:]
    assert len(rows) > 10
    for code, enforcer in rows:
        assert f'code = "{code}"' in source
        assert re.search(rf"(class|def) {enforcer.rpartition('.')[2]}[(:]", source), enforcer


async def test_a_burst_of_new_orders_is_queued_and_not_shed(open_market, monkeypatch):
    monkeypatch.setattr(order_limiter, "_MAX_CONCURRENT", 4)
    assert {reply.status for reply in await open_orders(await open_market(), 40)} == {201}


async def test_a_standing_queue_sheds_only_new_orders_and_then_recovers(open_market, monkeypatch):
    monkeypatch.setattr(order_limiter, "_MAX_CONCURRENT", 2)
    monkeypatch.setattr(order_limiter, "_STANDING_QUEUE_SECONDS", 1)
    market = await open_market()
    checkout, payment = await market.checkout(), await market.pay()
    limiter = market.stack.services.order_limiter

    async def is_overloaded():
        return limiter.is_overloaded()

    async with limiter.slot(), limiter.slot():
        queued = asyncio.create_task(open_orders(market, 2))
        await eventually(is_overloaded)
        refused = await open_orders(market, 30)
        refused.append(await market.call("POST", "/payments", {}))
        assert {(reply.status, reply.body["code"]) for reply in refused} == {(503, "overloaded")}
        assert len({reply.headers["Retry-After"] for reply in refused}) > 1

        assert (await market.pay(checkout))["next_action"]
        assert (await market.finish(payment))["status"] == "SUCCEEDED"
        assert [reply.body["code"] for reply in await queued] == ["overloaded"] * 2
    assert await market.sql("SELECT count(*) FROM checkouts") == [(2,)]
    assert {reply.status for reply in await open_orders(market, 3)} == {201}


async def test_with_too_many_in_progress_webhooks_and_status_reads_are_shed_last(market):
    held, statuses = asyncio.Event(), {}

    async def app(scope, receive, send):
        await (held.wait() if scope["path"] == "/v1/webhooks/held" else send({"status": 200}))

    async def status_of(request):
        async def send(message):
            statuses.setdefault(request, message.get("status"))

        statuses.pop(request, None)
        method, path = request.split()
        await shedder.serve({"method": method, "path": path, "headers": []}, None, send)
        return statuses.get(request)

    shedder, in_progress = admission.LoadShedder(app, market.stack.services), []
    requests = [
        "POST /v1/checkouts",
        "POST /v1/checkouts/x/payments",
        "GET /v1/payments/x",
        "POST /v1/webhooks/x",
    ]
    for count, expected in [
        (1499, [200, 200, 200, 200]),
        (1500, [503, 200, 200, 200]),
        (2000, [503, 503, 200, 200]),
        (2500, [503, 503, 503, 503]),
    ]:
        in_progress += [
            asyncio.create_task(status_of("POST /v1/webhooks/held")) for _ in range(count - len(in_progress))
        ]
        await asyncio.sleep(0)
        assert [await status_of(each) for each in requests] == expected
    held.set()
    await asyncio.gather(*in_progress)
    assert await status_of(requests[0]) == 200


async def test_no_new_order_is_taken_while_webhooks_pile_up_unread(market, monkeypatch):
    monkeypatch.setattr(inbox, "_BACKLOG_SIZE", 1)
    payment = await market.paid()

    async def answers(status):
        return (await market.call("POST", "/checkouts", cart())).status == status

    await market.queue_webhooks_as_unread(market.now() + timedelta(seconds=50))
    async with market.database.transaction() as connection:
        await connection.execute("SELECT FROM inbox_queue FOR UPDATE")  # so that no worker can claim them
        market.stack.services.runtime.clock.move_to(market.now() + timedelta(seconds=55))
        await eventually(lambda: answers(503))
        assert (await market.get(f"/payments/{payment['id']}"))["status"] == "SUCCEEDED"
    await eventually(lambda: answers(201))


async def test_an_aggregator_that_hangs_holds_no_connection_and_starves_no_other(market, monkeypatch):
    monkeypatch.setattr(routing, "_MAX_BUYERS_WAITING", 10)
    await market.fault("order", "hold_reply", "razorpay")
    waiting = [asyncio.create_task(market.pay()) for _ in range(10)]

    async def all_hang():
        return len(await market.calls("order")) == 10

    await eventually(all_hang)  # The pool has four connections.
    payment = await market.pay()
    assert (payment["provider"], len(payment["history"]), any(each.done() for each in waiting)) == (
        "cashfree",
        2,
        False,
    )
    await market.clear_faults()
    assert {each["provider"] for each in await asyncio.gather(*waiting)} == {"razorpay"}
    assert (await market.pay())["provider"] == "razorpay"


@pytest.mark.parametrize("limits", [{}, {"all": 100_000}], ids=["unmetered", "metered"])
async def test_a_burst_leaves_no_more_buyers_waiting_on_an_aggregator_than_a_trickle(
    open_market, monkeypatch, limits
):
    monkeypatch.setattr(routing, "_MAX_BUYERS_WAITING", 10)
    market = await open_market(each_provider={"calls_per_minute": limits})
    checkouts = [await market.checkout() for _ in range(18)]
    await market.pay()
    await market.fault("order", "hold_reply", "razorpay")
    paying = [asyncio.create_task(market.pay(each)) for each in checkouts]

    async def the_rest_are_served():
        return sum(each.done() for each in paying) >= 8

    await eventually(the_rest_are_served)
    assert [each.result()["provider"] for each in paying if each.done()] == ["cashfree"] * 8
    await market.clear_faults()
    await asyncio.gather(*paying)
    assert market.stack.services.router.buyers_waiting.total() == 0


async def test_refused_and_repeated_requests_keep_no_reservation_at_an_aggregator(market):
    payment = await market.paid()
    assert (await market.try_to_pay(await market.checkout_of(payment))).status == 409
    checkout = await market.checkout()
    await market.fault("order", "http_500", "razorpay", times=1)
    await asyncio.gather(*(market.pay(checkout, key="k") for _ in range(3)))
    assert set(market.stack.services.router.buyers_waiting.values()) == {0}


async def test_status_checks_that_hang_at_one_aggregator_delay_none_at_the_other(market):
    stuck = await market.pay()
    await market.fault("order", "http_500", "razorpay", times=1)
    other = await market.pay()
    for payment in (stuck, other):
        await market.control("pay", reference=payment["id"], outcome="success", webhooks=False)
    await market.fault("status", "hold_reply", "razorpay")
    market.stack.services.runtime.clock.move_to(market.now() + timedelta(minutes=2))

    async def one_hangs_and_the_other_is_found():
        is_hanging = any(call["provider"] == "razorpay" for call in await market.calls("status"))
        return is_hanging and (await market.reload(other))["status"] == "SUCCEEDED"

    await eventually(one_hangs_and_the_other_is_found)
    assert (await market.reload(stuck))["status"] == "PENDING"
    await market.clear_faults()


async def test_connections_that_arrive_together_are_accepted_together(market):
    """Under load a loop iteration is slow, so one accept in each would leave webhooks waiting to connect."""
    port = urlsplit(market.addresses.api_url).port
    with ExitStack() as sockets:
        waiting = [sockets.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(60)]
        for each in waiting:
            each.sendall(b"GET /nowhere HTTP/1.1\r\nhost: x\r\n\r\n")
        for _ in range(30):
            await asyncio.sleep(0)
        assert all(each.recv(12, socket.MSG_DONTWAIT) == b"HTTP/1.1 404" for each in waiting)

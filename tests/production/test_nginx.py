import asyncio
import json
import re
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from datetime import timedelta
from urllib.parse import urlsplit

import aiohttp
import pyotp
import pytest
from msgspec import structs

from ekbaar.app.api.app import create_app
from ekbaar.app.console.app import create_console
from ekbaar.devkit.stack.logins import make_login
from ekbaar.infra.access.operators import Role
from tests.free_ports import free_port
from tests.market import BUYER, cart, eventually
from tests.operators import Tab, hash_cheaply
from tests.production.nginx import running_nginx


@pytest.fixture
async def open_proxied_market(open_market):
    """A market whose shop, buyers, operators and aggregators all come through nginx."""
    async with AsyncExitStack() as running:

        async def open_one(other_port=None):
            market = await open_market(only="razorpay")
            ours = urlsplit(market.addresses.api_url).port
            proxy = running.enter_context(running_nginx(ours, other_port or free_port()))
            connector = aiohttp.TCPConnector(ssl=proxy.trust, limit=0)
            session = await running.enter_async_context(aiohttp.ClientSession(connector=connector))
            addresses = structs.replace(market.addresses, api_url=proxy.url)
            return proxy, replace(market, session=session, addresses=addresses)

        yield open_one


@asynccontextmanager
async def connected(proxy):
    reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port, ssl=proxy.trust)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


def head(path, length):
    return f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\nExpect: 100-continue\r\n\r\n".encode()


async def first_answer(proxy, path, length):
    async with connected(proxy) as (reader, writer):
        writer.write(head(path, length))
        return int((await reader.readline()).split()[1])


async def logged(proxy, **wanted):
    async def line():
        return next((each for each in proxy.requests() if wanted.items() <= each.items()), None)

    return await eventually(line, 60)


async def test_a_days_work_passes_over_tls_with_one_server_down_and_logs_no_secret(
    open_proxied_market, monkeypatch
):
    proxy, market = await open_proxied_market()
    payment = await market.paid()
    event = json.dumps(await market.razorpay_event(payment)).encode()
    assert (await market.webhook("razorpay", event)).status == 200

    pay_path = urlsplit((await market.checkout())["pay_url"]).path
    async with market.session.get(f"{proxy.url}{pay_path}?lang=en") as page:
        assert (page.status, page.headers["Strict-Transport-Security"]) == (200, "max-age=31536000")
        assert "100.00" in await page.text()

    hash_cheaply(monkeypatch)
    services, tab = market.stack.services, Tab(market)
    login = await make_login(services, "clerk", Role.SUPPORT)
    code = pyotp.TOTP(login.totp_secret).at(services.real_time.now() + timedelta(seconds=30))
    await tab.post("/sign-in", {"name": "clerk", "password": login.password, "code": code})
    assert "Mysuru Silks" in (await tab.get(f"/payments/{payment['id']}")).text

    invitation, token = await services.logins.invite("test", "clerk"), pay_path.rpartition("/")[2]
    for path in (
        f"/console/join/{invitation}",
        f"/consol/join/{invitation}",
        f"/console/{invitation}",
        f"/%70ay{pay_path[4:]}/nowhere",
        f"/pay/{token}",
        f"/v1/checkouts?order_id={BUYER['phone']}",
    ):
        for _ in range(2):  # so that one of them meets the server that is down
            (await market.session.get(proxy.url + path, headers={"Referer": pay_path})).release()

    reply = await market.call("GET", "/sellers/silks", headers={"X-Request-Id": "the-shops.own_1"})
    assert reply.headers.getall("X-Request-Id") == ["the-shops.own_1"]
    reply = await market.call("GET", "/sellers/wool", headers={"X-Request-Id": "not fit"})
    line = await logged(proxy, request_id=reply.headers["X-Request-Id"])
    assert (line["path"], line["status"], len(line["request_id"])) == ("/v1/sellers/wool", "200", 32)
    assert any(each["upstream_status"].startswith("502, 2") for each in proxy.requests())
    assert [each for each in (invitation, token, BUYER["phone"], "lang=") if each in proxy.logs()] == []


async def test_only_an_idempotent_post_is_retried_when_a_server_dies_with_it(open_proxied_market):
    taken = []

    async def die(reader, writer):
        taken.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        writer.close()

    async with await asyncio.start_server(die, "127.0.0.1", 0) as dying:
        _, market = await open_proxied_market(dying.sockets[0].getsockname()[1])

        async def until_taken(path, body):
            taken.clear()
            for _ in range(20):
                reply = await market.call("POST", path, body, key=path)
                if taken:
                    return reply
            raise AssertionError("nothing went to the second server")

        checkout = (await until_taken("/checkouts", cart())).body
        payment = (await until_taken(f"/checkouts/{checkout['id']}/payments", {"method": "upi_qr"})).body
        await market.finish(payment)
        assert (await until_taken(f"/payments/{payment['id']}/refunds", {"amount_paise": 1_00})).status == 201
        await market.wait()
        assert (await market.provider_amounts("charges"), await market.provider_amounts("refunds")) == (
            [100_00],
            [1_00],
        )

        reply = await until_taken("/payouts/pause", {"reason": "A test"})
        assert (reply.status, reply.body["code"]) == (503, "unreachable")
        assert int(reply.headers["Retry-After"]) > 0


async def test_slow_large_and_frequent_requests_are_stopped_and_honest_ones_are_not(open_proxied_market):
    proxy, market = await open_proxied_market()
    async with connected(proxy) as (reader, slow):
        slow.write(head("/v1/checkouts", 100) + b"{")

        # Each route may take at least what Ekbaar takes, and no more than that or the usual megabyte.
        for route in (*create_app().routes, *create_console().routes):
            if "POST" in route.methods:
                limit = max(route.route_handler_map["POST"][0].resolve_request_max_body_size(), 1_000_000)
                path = re.sub(r"\{.*?\}", "x", route.path)
                answers = [await first_answer(proxy, path, length) for length in (limit, limit + 1)]
                assert answers == [100, 413], path
        reply = await market.call("POST", "/checkouts", data=bytes(1_000_001))
        assert (reply.status, reply.body["code"]) == (413, "body_too_large")
        assert reply.headers["Content-Type"] == "application/problem+json"

        async def ask(path, method="GET"):
            async with market.session.request(method, proxy.url + path) as response:
                assert (response.status == 429) == ("Retry-After" in response.headers)
                return response.status

        async def statuses_of(paths, method="GET"):
            return {await ask(path, method) for path in paths}

        async def until_refused(path, method="GET"):
            for _ in range(100):
                if 429 in await asyncio.gather(*(ask(path, method) for _ in range(20))):
                    return True
            return False

        mine, theirs = [urlsplit((await market.checkout())["pay_url"]).path for _ in range(2)]
        assert await until_refused(f"{mine}/nowhere")
        assert await ask(theirs) == 200
        assert await statuses_of(f"/pay/chk_{number}/token/nowhere" for number in range(300)) == {404}
        assert await statuses_of(["/v1/checkouts"] * 300, "POST") == {401}
        assert await statuses_of(["/v1/webhooks/razorpay"] * 300, "POST") == {400}
        assert await until_refused("/console/sign-in", "POST")
        assert await ask("/console/sign-in") == 200

        async with AsyncExitStack() as uploads:
            for _ in range(20):
                answer, upload = await uploads.enter_async_context(connected(proxy))
                upload.write(head("/v1/recon/files", 1000))
                assert b" 100 " in await answer.readline()
            reply = await market.call("POST", "/recon/files", data=b"one too many")
            assert (reply.status, reply.body["code"]) == (429, "rate_limited")
            assert int(reply.headers["Retry-After"]) > 0

        assert b" 100 " in await reader.readline()
        assert (await logged(proxy, path="/v1/checkouts", status="408"))["upstream"] == ""

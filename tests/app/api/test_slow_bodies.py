"""Requests whose bodies stall, trickle, or come slowly and steadily."""

import asyncio
import json
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from ekbaar.app.api import request_log, slow_bodies
from ekbaar.backoffice.recon.importing.service import Imports
from tests.market import cart, eventually


@pytest.fixture
def begin(market):
    """Sends a request's head and the first byte of its body."""
    address = urlsplit(market.addresses.api_url)

    async def begin(path, length=1000, first=b"{"):
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        connections.callback(writer.close)
        writer.write(
            f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {market.addresses.api_key}\r\n"
            "Content-Type: application/x-www-form-urlencoded\r\n"
            f"Idempotency-Key: k\r\nContent-Length: {length}\r\n\r\n".encode()
            + first
        )
        return reader, writer

    with ExitStack() as connections:
        yield begin


async def status_of(reader):
    return int((await reader.readline()).split()[1])


async def test_1600_stalled_bodies_take_no_room_from_orders(market, begin, monkeypatch):
    monkeypatch.setattr(slow_bodies, "_IDLE_SECONDS", 600)
    stalled = [await begin("/v1/webhooks/razorpay") for _ in range(1600)]
    await market.get("/routes")  # They came before this, so they have all been read.
    assert (await market.paid())["status"] == "SUCCEEDED"
    assert not any(reader.at_eof() for reader, _ in stalled)


async def test_a_stalled_body_is_answered_408_and_its_connection_closed(market, begin, monkeypatch):
    monkeypatch.setattr(slow_bodies, "_IDLE_SECONDS", 0.2)
    checkout = await market.checkout()
    calls = ["/v1/checkouts", "/v1/payments", "/v1/recon/files", f"/v1/checkouts/{checkout['id']}/cancel"]
    pages = [urlsplit(checkout["pay_url"]).path, "/console/sign-in"]
    for path, (reader, _) in [(path, await begin(path)) for path in calls + pages]:
        assert await status_of(reader) == (400 if path.startswith("/console") else 408), path
        body = (await reader.read()).partition(b"\r\n\r\n")[2]
        assert json.loads(body)["code"] == "request_timeout" if path in calls else b"<html" in body
    assert (await market.get(f"/checkouts/{checkout['id']}"))["status"] == checkout["status"]


async def send_paced(writer, reply, parts, seconds):
    for part in parts:
        if (await asyncio.wait([reply], timeout=seconds))[0]:
            break
        writer.write(part)
        await writer.drain()


async def test_a_trickle_is_cut_off_and_a_steady_upload_is_not(market, begin, monkeypatch):
    monkeypatch.setattr(slow_bodies, "_IDLE_SECONDS", 1)
    reader, writer = await begin("/v1/checkouts")
    reply = asyncio.create_task(status_of(reader))
    await send_paced(writer, reply, [b" "] * 100, 0.1)
    assert await reply == 408

    sizes = []

    async def take(_, upload):
        sizes.append(upload.path.stat().st_size)
        return {}

    monkeypatch.setattr(Imports, "import_file", take)
    reader, writer = await begin("/v1/recon/files", 100 * 2**20, b"")
    reply = asyncio.create_task(status_of(reader))
    await send_paced(writer, reply, [b"x" * 2**20] * 100, 0.02)
    assert (await reply, sizes) == (201, [100 * 2**20])


async def test_when_too_many_bodies_are_awaited_the_longest_idle_is_timed_out(market, begin, monkeypatch):
    monkeypatch.setattr(slow_bodies, "_IDLE_SECONDS", 600)
    monkeypatch.setattr(slow_bodies, "_MAX_AWAITED", 3)
    stalled = [await begin("/v1/webhooks/razorpay") for _ in range(3)]
    await market.get("/routes")
    body = json.dumps(cart()).encode()
    reader, writer = await begin("/v1/checkouts", len(body), body[:1])
    assert await status_of(stalled[0][0]) == 408
    writer.write(body[1:])
    assert await status_of(reader) == 201


async def test_a_caller_who_disconnects_in_mid_body_changes_nothing(market, begin):
    def ended():
        (counted,) = request_log._REQUESTS.collect()
        return sum(
            each.value
            for each in counted.samples
            if each.name.endswith("total") and each.labels["status"] == "408"
        )

    before = ended()
    body = json.dumps(cart()).encode()
    for path in ("/v1/checkouts", "/v1/checkouts/", "/v1/recon/files"):
        _, writer = await begin(path, len(body) + 1, body)
        await market.get("/routes")
        writer.close()

    async def all_have_ended():
        return ended() == before + 3

    await eventually(all_have_ended)
    assert await market.sql("SELECT count(*) FROM checkouts") == [(0,)]

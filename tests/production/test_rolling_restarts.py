"""Real servers and workers are stopped under load, and no request fails, even for a client that never retries."""

import asyncio
import json
import os
import re
import subprocess
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from functools import partial

import aiohttp
import pytest
from msgspec import structs

from ekbaar.core.runtime import Runtime
from ekbaar.devkit.stack.folder import Addresses
from ekbaar.devkit.stack.running import new_state
from ekbaar.infra.access.keys import ApiKeys, Scope
from ekbaar.sandbox import Sandbox
from tests.free_ports import free_port
from tests.market import Market, eventually
from tests.processes.installation import Installation, wait_for
from tests.production.monitoring import ROOT, start_monitored
from tests.production.nginx import NGINX, running_nginx

# Unlike the shipped one, it never sends a request twice, so it hides no request that a server drops.
NGINX_CONF = """
    daemon off; master_process off; pid {folder}/nginx.pid; events {{ }}
    http {{
        log_format brief '$status $upstream_status $request';
        access_log {folder}/access.txt brief;
        {temporary}
        upstream ekbaar {{
            server 127.0.0.1:{ports[0]} max_fails=0; server 127.0.0.1:{ports[1]} max_fails=0; keepalive 32;
        }}
        server {{
            listen 127.0.0.1:{port};
            location / {{ proxy_pass http://ekbaar; proxy_http_version 1.1; proxy_set_header Connection ""; }}
        }}
    }}
"""
BUYERS_PER_PROXY = 3


@pytest.fixture
def installation(tmp_path, database_url):
    with Installation(tmp_path) as installation:
        installation.data.path.mkdir()
        installation.environment |= {"EKBAAR_DATABASE_URL": database_url, "EKBAAR_RECONCILE_DAILY": "false"}
        yield installation
        assert all(json.loads(line)["level"] != "error" for line in installation.logs().splitlines())


@asynccontextmanager
async def market_at(port, installation, session, database):
    """A dev stack's folder and its sandbox, with no server or worker of its own to cover for the real ones."""
    url = f"http://127.0.0.1:{port}"
    sandbox = Sandbox(runtime=installation.data.runtime(), webhook_url=f"{url}/v1/webhooks")
    await sandbox.start()
    try:
        installation.data.write_state(
            structs.replace(new_state(), api_port=port, sandbox_port=int(sandbox.url.rpartition(":")[2]))
        )
        _, key = await ApiKeys(database, Runtime()).create("test", "shop", [Scope.ADMIN])
        addresses = Addresses(
            api_url=url,
            api_key=key,
            sandbox_url=sandbox.url,
            database_url=installation.environment["EKBAAR_DATABASE_URL"],
        )
        installation.data.write_addresses(addresses)
        market = Market(session, addresses, database)
        yield market
        assert await market.audit_faults() == []
    finally:
        await sandbox.stop()


@contextmanager
def nginx(folder, port, ports):
    kinds = ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")
    temporary = " ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        NGINX_CONF.format(folder=folder, port=port, ports=ports, temporary=temporary)
    )
    with subprocess.Popen([NGINX, "-e", folder / "errors.txt", "-c", folder / "nginx.conf"]) as process:
        try:
            wait_for((folder / "nginx.pid").exists)
            yield
        finally:
            process.terminate()


@asynccontextmanager
async def through_shipped_nginx(market, ports):
    with running_nginx(*ports) as proxy:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=proxy.trust)) as session:
            yield replace(
                market, session=session, addresses=structs.replace(market.addresses, api_url=proxy.url)
            )
        assert {each["status"] for each in wait_for(proxy.requests)} == {"201"}


async def stop(service):
    service.process.terminate()
    assert await asyncio.to_thread(service.process.wait) == 0
    assert [line["event"] for line in service.lines()][-1] == "stopped"


def until(market, query, *arguments, seconds=30):
    """Well short of a lease."""
    return eventually(lambda: market.sql(query, *arguments), seconds)


async def test_a_rolling_restart_fails_no_request_and_no_payment(
    installation, session, database, open_receiver
):
    port, ports = free_port(), [free_port(), free_port()]
    commands = [command for each in ports for command in (("serve", "--port", str(each)), ("worker",))]
    paid, is_over, is_under_load, receiver = [], asyncio.Event(), asyncio.Event(), await open_receiver()

    async def buy(market):
        while not is_over.is_set():
            payment = await market.pay()
            assert payment["next_action"]
            webhooks = await market.control("pay", reference=payment["id"], outcome="success")
            assert set(webhooks["statuses"]) == {200}
            paid.append(payment)
            await is_under_load.wait()

    async def more_are_paid(enough):
        return len(paid) >= enough

    async def stop_under_load(processes):
        """Buyers then rest, so that a slow machine is not given more to do while the next ones start."""
        is_under_load.set()
        await eventually(partial(more_are_paid, len(paid) + 12), 60)
        await asyncio.gather(*map(stop, processes))
        await eventually(partial(more_are_paid, len(paid) + 12), 60)
        is_under_load.clear()

    async with market_at(port, installation, session, database) as market:
        running = await start_monitored(installation, *commands)
        with nginx(installation.folder, port, ports):
            await market.add_sellers()
            await market.post("/subscribers", {"name": "shop", "url": receiver.url})
            async with through_shipped_nginx(market, ports) as shipped, asyncio.TaskGroup() as load:
                for each in (market, shipped) * BUYERS_PER_PROXY:
                    load.create_task(buy(each))
                await stop_under_load(running[:2])
                await start_monitored(installation, *commands[:2])
                await stop_under_load(running[2:])  # The two that were restarted now carry it all.
                is_under_load.set()
                is_over.set()

            await until(
                market,
                """
                SELECT FROM delivery_cursors WHERE position = $1
                    AND NOT EXISTS (SELECT FROM delivery_batches WHERE due_at IS NOT NULL)
                    AND NOT EXISTS (SELECT FROM deliveries WHERE due_at IS NOT NULL)
                """,
                len(paid),
            )
        assert await market.sql("SELECT status, count(*) FROM payments GROUP BY 1") == [
            ("SUCCEEDED", len(paid))
        ]
        assert sorted(each["data"]["id"] for each in receiver.acknowledged) == sorted(
            each["id"] for each in paid
        )
        assert len(await market.provider_amounts("charges")) == len(paid)
    answers = (installation.folder / "access.txt").read_text().splitlines()
    assert {each[:3] for each in answers} == {"200", "201"}
    assert any(each[4:].startswith("502,") for each in answers)  # Some did find a server gone.
    assert {"Connection refused"} == set(
        re.findall(r"\(\d+: ([^)]*)\)", (installation.folder / "errors.txt").read_text())
    )


async def test_a_stopping_process_is_not_ready_and_finishes_all_it_began_and_the_logs_trace_a_payment(
    installation, session, database, open_receiver
):
    port, receiver = free_port(), await open_receiver()
    receiver.status = 500

    async def health_of(service):
        found = {}
        for probe in ("live", "ready"):
            async with session.get(f"{service.metrics_url}/health/{probe}") as response:
                found[probe] = response.status
        return found

    async def is_stopping(service):
        return await health_of(service) == {"live": 200, "ready": 503}

    async with market_at(port, installation, session, database) as market:
        server, worker = await start_monitored(installation, ("serve", "--port", str(port)), ("worker",))
        assert [await health_of(each) for each in (server, worker)] == [{"live": 200, "ready": 200}] * 2
        await market.add_sellers()
        await market.post("/subscribers", {"name": "shop", "url": receiver.url})
        other, checkout = await market.pay(), await market.checkout()
        await market.fault("order", "http_502", "razorpay", times=1)
        body = {"method": "upi_intent", "amount_paise": checkout["amount_paise"]}
        reply = await market.call(
            "POST", f"/checkouts/{checkout['id']}/payments", body, headers={"X-Request-Id": "shop-7"}
        )
        payment = reply.body
        assert reply.headers["X-Request-Id"] == "shop-7"
        await market.fault("status", "http_502", "cashfree", times=1)
        await market.sql("UPDATE payments SET due_at = now() WHERE id = $1", payment["id"])
        await until(market, "SELECT FROM payments WHERE id = $1 AND errors > 0", payment["id"])
        await asyncio.gather(
            *(market.control("pay", reference=each["id"], outcome="success") for each in (other, payment))
        )
        await until(market, "SELECT FROM deliveries WHERE failures > 0 HAVING count(*) = 2")

        # The worker has a refund at the aggregator, and an audit that cannot finish.
        await market.fault("refund", "hold_reply", "cashfree")
        await market.refund(payment, 10_00)
        await eventually(lambda: market.calls("refund"))
        await until(market, "SELECT FROM audit_runs WHERE finished_at IS NOT NULL")
        async with database.transaction() as connection:
            await connection.execute("LOCK guards")
            await market.sql("UPDATE audit_runs SET due_at = now()")
            await until(market, "SELECT FROM audit_runs WHERE due_at > now() + interval '1 minute'")
            worker.process.terminate()
            await eventually(lambda: is_stopping(worker))
            await until(market, "SELECT FROM audit_runs WHERE due_at <= now()")
        await market.clear_faults()
        assert await asyncio.to_thread(worker.process.wait) == 0
        assert await market.sql("SELECT status FROM refunds") == [("SUCCEEDED",)]

        # The server has a payment at the aggregator, and connections whose requests have yet to come.
        calls = len(await market.calls("order"))
        await market.fault("order", "hold_reply", "razorpay")
        paying = asyncio.create_task(market.pay())

        async def is_held():
            return len(await market.calls("order")) > calls

        await eventually(is_held)
        connections = [await asyncio.open_connection("127.0.0.1", port) for _ in range(5)]
        server.process.terminate()
        await eventually(lambda: _is_refused(port))
        for _, writer in connections:
            writer.write(b"GET /health/ready HTTP/1.1\r\nHost: x\r\n\r\n")
        for reader, writer in connections:
            answer = await reader.read()
            writer.close()
            assert (b" 503 " in answer, b"connection: close" in answer, b"stopping" in answer) == (True,) * 3
        assert await is_stopping(server)
        await market.clear_faults()
        assert (await paying)["next_action"]
        assert await asyncio.to_thread(server.process.wait) == 0

    life = await asyncio.to_thread(_follow, installation, "shop-7")
    assert {(line["request_id"], line["checkout_id"]) for line in life} == {("shop-7", checkout["id"])}
    events = [
        " ".join(str(line[name]) for name in ("event", "route", "provider", "status") if name in line)
        for line in life
    ]
    assert [
        each for each in events if not each.startswith(("request", "delivery")) and "FAILED" not in each
    ] == [
        "payment razorpay CREATED",
        "provider call failed razorpay",
        "payment razorpay PENDING",
        "payment cashfree CREATED",
        "payment cashfree PENDING",
        "provider call failed cashfree",
        "payment cashfree SUCCEEDED",
        "refund SUCCEEDED",
    ]
    assert {each for each in events if each.startswith(("request", "delivery"))} == {
        "request /v1/checkouts/{checkout_id}/payments 201",
        "delivery failed",
    }
    # The shop's and the aggregator's other calls keep their own ids, and are found by the checkout's.
    whole = await asyncio.to_thread(_follow, installation, checkout["id"])
    assert {line["route"] for line in whole if "route" in line and line["request_id"] != "shop-7"} == {
        "/v1/checkouts",
        "/v1/payments/{payment_id}/refunds",
        "/v1/webhooks/{provider}",
    }


async def test_a_server_gives_balancers_notice_and_works_as_usual_meanwhile(installation, session, database):
    port = free_port()
    async with market_at(port, installation, session, database) as market:
        (server,) = await start_monitored(
            installation, ("serve", "--port", str(port), "--notice-seconds", "60")
        )
        server.process.terminate()

        async def is_unready():
            async with session.get(f"{server.url}/health/ready", headers={"Connection": "close"}) as response:
                return response.status == 503

        try:
            await eventually(is_unready)
            await market.add_sellers()
            assert (await market.pay())["next_action"]
        finally:
            server.process.kill()


async def _is_refused(port):
    try:
        (await asyncio.open_connection("127.0.0.1", port))[1].close()
    except ConnectionRefusedError:
        return True


def _follow(installation, given_id):
    """With the manual's own command."""
    (command,) = re.findall(r"```sh\n(grep .*?)```", (ROOT / "docs" / "monitoring.md").read_text(), re.S)
    found = subprocess.check_output(
        ["sh", "-c", command], cwd=installation.folder, env={**os.environ, "ID": given_id}
    )
    return [json.loads(line) for line in found.splitlines()]


def test_a_process_that_cannot_start_says_why_in_json(tmp_path):
    with Installation(tmp_path) as installation:
        result = installation.run("worker")
    (line,) = map(json.loads, (result.stdout + result.stderr).splitlines())
    assert (result.returncode, line["event"], "encryption_keys is missing" in line["error"]) == (
        1,
        "cannot run",
        True,
    )

"""Nothing is sent to a host that nobody configured. strace sees this even of libraries that are written in C."""

import os
import re
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from ekbaar.devkit.stack.client import Client
from ekbaar.devkit.stack.logins import console_link
from tests.market import BUYER, DAY, bearer
from tests.operators import Tab
from tests.processes.installation import EKBAAR, Installation, wait_for

_STRACE = "strace --follow-forks --seccomp-bpf --quiet=all --signal=none --trace=socket,connect --output"
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")


def reached(trace):
    """Each address that was called. A name is looked up by datagram, so any such socket counts too."""
    text = trace.read_text()
    called = re.findall(r'connect\(.*?port=htons\((\d+)\).*?"(.*?)"', text)
    datagrams = re.findall(r"socket\(AF_INET6?, (SOCK_(?!STREAM)[A-Z]+)", text)
    # The C library asks nscd about users. Any other local service might pass a name on, as systemd-resolved does.
    local = set(re.findall(r'sun_path=@?"(.*?)"', text)) - {"/var/run/nscd/socket"}
    return (
        {f"{host}:{port}" for port, host in called} | set(datagrams) | {e for e in local if "userdb" not in e}
    )


def test_strace_sees_a_connection_and_a_datagram_socket(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        code = f"from socket import *; socket().connect({address}); socket(type=SOCK_DGRAM)"
        subprocess.run([*_STRACE.split(), tmp_path / "trace", sys.executable, "-c", code], check=True)
    assert reached(tmp_path / "trace") == {f"127.0.0.1:{address[1]}", "SOCK_DGRAM"}


async def test_a_whole_workload_reaches_only_what_is_configured(tmp_path, session, open_receiver):
    stranger, trace = await open_receiver(), tmp_path / "trace"

    with Installation(tmp_path) as installation:
        environment = (
            installation.environment
            | dict.fromkeys(_PROXIES, stranger.url)
            | {"NO_PROXY": "", "no_proxy": "", "EKBAAR_RETURN_WINDOW_DAYS": "0"}
        )
        command = [*_STRACE.split(), trace, *EKBAAR, "dev", "--port", "0"]
        with subprocess.Popen(command, env=environment, cwd=tmp_path, start_new_session=True) as stack:  # noqa: ASYNC220
            try:
                wait_for(lambda: stack.poll() is not None or installation.data.read_addresses(), 120)
                async with (
                    installation.market(session) as market,
                    redirecting_to(stranger) as shop,
                ):
                    subscriber = f"127.0.0.1:{shop.port}"
                    added = await market.post(
                        "/subscribers", {"name": "shop", "url": f"http://{subscriber}/"}
                    )
                    pay_url = await run_workload(market, added["id"])
                    assert await links_elsewhere(market, pay_url) == []
            finally:
                os.killpg(stack.pid, signal.SIGTERM)

    ours = market.addresses
    configured = {
        urlsplit(url).netloc.rpartition("@")[2] for url in (ours.api_url, ours.sandbox_url, ours.database_url)
    }
    assert reached(trace) == configured | {subscriber}
    assert stranger.requests == []


async def test_an_aggregators_redirect_is_not_followed(open_market, open_receiver):
    stranger = await open_receiver()
    async with redirecting_to(stranger) as aggregator:
        market = await open_market(each_provider={"base_url": f"http://127.0.0.1:{aggregator.port}"})
        assert (await market.pay())["next_action"] is None
    assert stranger.requests == []


def redirecting_to(receiver):
    async def answer(_):
        return web.Response(status=307, headers={"Location": receiver.url})

    return RawTestServer(answer, host="127.0.0.1")


async def run_workload(market, subscriber_id):
    await market.add_bank_account("silks")
    payment = await market.delivered()
    await market.refund(payment, 10_00)
    await market.wait()
    await market.call_ok("DELETE", f"/subscribers/{subscriber_id}")  # or it would be tried all day
    await market.fault("order", "http_502", "razorpay", times=1)
    other = await market.paid(method="card")
    assert other["provider"] == "cashfree"
    await market.control("disputes", reference=other["id"], status="lost")
    await market.wait(DAY)
    await market.run_payouts()
    assert [each["status"] for each in await market.payouts()] == ["PAID"]
    await Client(market.session, market.addresses).import_statement()
    await market.post("/recon/runs", **bearer(await market.operator("clerk", "finance")))
    await market.post("/erasures", {"phone": BUYER["phone"]})
    await market.wait()
    return (await market.checkout())["pay_url"]


async def links_elsewhere(market, pay_url):
    """In what a browser is given. Each page's policy must also forbid it to load from anywhere else."""
    tab, base = Tab(market), market.addresses.api_url
    today = await tab.get(urlsplit(console_link(market.addresses)).path)
    pages = [(each.headers, each.html) for each in (today, await Tab(market).get("/sign-in"))]
    async with market.session.get(pay_url) as reply:
        pages.append((reply.headers, await reply.text()))
    for headers, _ in pages:
        assert "default-src 'none'" in headers["Content-Security-Policy"]
        assert not re.search(
            r"\*|https?:|\.[a-z]+\b", re.sub("'.*?'", "", headers["Content-Security-Policy"])
        )
    stylesheet = await tab.get(re.search(r'rel="stylesheet" href="(.*?)"', today.html)[1])
    texts = [stylesheet.html, *(html for _, html in pages)]
    for viewer in ("", "/swagger", "/redoc", "/elements", "/rapidoc", "/scalar"):
        async with market.session.get(f"{base}/schema{viewer}") as reply:
            if reply.content_type == "text/html":
                texts.append(await reply.text())
    links = [link for text in texts for link in re.findall(r"""(?:https?:|["'(])//[^\s"')]+""", text)]
    return [link for link in links if not link.startswith(("http://127.0.0.1:", "http://www.w3.org/"))]

"""The sandbox's Razorpay, served by `minimal_http`. On its own web server it would take a sixth of the machine."""

import asyncio
import gc
from collections.abc import Callable
from itertools import cycle
from random import Random

import msgspec
import uvloop

from bench.minimal_http import HOST, Client, listen
from ekbaar.app.process import tune_process
from ekbaar.core.runtime import Runtime
from ekbaar.sandbox import Sandbox
from ekbaar.sandbox.interfaces import Account
from ekbaar.sandbox.razorpay.conventions import basic_auth
from ekbaar.sandbox.scripted_payments import Pay
from ekbaar.sandbox.webhooks import Webhook
from ekbaar.sandbox.wire import Request

PROVIDER = "razorpay"
_RETRY_SECONDS = 1


class _Aggregator:
    def __init__(self, account: Account, api_ports: list[int], tasks: asyncio.TaskGroup) -> None:
        self._sandbox = Sandbox(
            runtime=Runtime(random=Random()), webhook_url="", accounts={PROVIDER: account}
        )
        self._fake = self._sandbox.fakes[PROVIDER]
        self._endpoints = {
            f"/{PROVIDER}{each.path}": each for each in self._fake.endpoints if each.method == "POST"
        }
        self._headers = {"Authorization": basic_auth(account), "Content-Type": "application/json"}
        self._servers = cycle([Client(port) for port in api_ports])
        self._tasks = tasks
        self._delay_seconds = 0.0

    def handle(self, path: str, body: bytes, answer: Callable[[int, bytes], None]) -> None:
        if endpoint := self._endpoints.get(path):
            reply = endpoint.answer(
                Request(f"http://{HOST}", path, {}, {}, self._headers, body, {}, {}, None)
            )
            asyncio.get_running_loop().call_later(self._delay_seconds, answer, reply.status, reply.body)
            return
        match path:
            case "/approve":
                for reference in msgspec.json.decode(body):
                    self._approve(reference)
            case "/delay":
                self._delay_seconds = msgspec.json.decode(body)
            case "/events-off":
                self._fake.quirks.change({"events_off": msgspec.json.decode(body)})
            case _:
                answer(404, b"{}")
                return
        answer(200, b"{}")

    def _approve(self, reference: str) -> None:
        self._fake.apply(Pay(reference=reference, outcome="success"))
        self._sandbox.webhooks.commit(withhold=True)
        for webhook in self._sandbox.webhooks.by_reference(reference):
            self._tasks.create_task(self._deliver(webhook))

    async def _deliver(self, webhook: Webhook) -> None:
        server, path, body = next(self._servers), f"/v1/webhooks/{PROVIDER}", webhook.body.encode()
        headers = "".join(
            f"{name}: {value}\r\n" for name, value in self._fake.delivery_policy.headers(webhook, 1).items()
        )
        while (await server.call("POST", path, body, headers))[0] != 200:  # noqa: ASYNC110
            await asyncio.sleep(_RETRY_SECONDS)


def run(account: Account, port: int, api_ports: list[int]) -> None:
    async def serve() -> None:
        async with asyncio.TaskGroup() as tasks:
            server = await listen(_Aggregator(account, api_ports, tasks).handle, port)
            await server.serve_forever()

    tune_process()
    gc.disable()  # It keeps every payment, and a pause to scan them would count against the service.
    uvloop.run(serve())

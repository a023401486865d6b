"""The network between the aggregators and Ekbaar, which drops, repeats, delays and forges webhooks."""

import json
import re
from asyncio import TaskGroup
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from aiohttp import web

from ekbaar.devkit.oracle.observations import Cause
from ekbaar.devkit.simulation.environment import DAY, HOUR, MINUTE, ApiClient, Json, UnexpectedReply
from ekbaar.devkit.simulation.fault_rates import Fault, FaultRates

EVENTS_PATH = "/events"
WEBHOOKS_PATH = "/v1/webhooks"

_PAYMENT_ID = re.compile(r"pmt_[0-9a-z]{28}")
_DELAYS_SECONDS = (3, 20, 5 * MINUTE, HOUR, 3 * DAY)
_RETRY_SECONDS = (2 * MINUTE, 10 * MINUTE, 30 * MINUTE)  # Cashfree's schedule, the shorter one
# Replacements that turn either aggregator's failure webhook into a success.
_FORGERY = (
    (b"failed", b"captured"),
    (b'"captured":false', b'"captured":true'),
    (b"FAILED", b"SUCCESS"),
)


@dataclass(frozen=True, slots=True, order=True)
class Message:
    path: str
    body: bytes
    headers: dict[str, str] = field(compare=False)


@dataclass(slots=True)
class MessageSink:
    """A server that accepts the sandbox's webhooks and Ekbaar's events, and keeps them until they are collected."""

    url: str = ""
    _messages: list[Message] = field(default_factory=list)

    def collect(self) -> list[Message]:
        """Sorted, since those sent together arrive in no fixed order."""
        messages, self._messages = sorted(self._messages), []
        return messages

    async def receive(self, request: web.BaseRequest) -> web.Response:
        headers = {name: value for name, value in request.headers.items() if name.lower().startswith("x-")}
        self._messages.append(Message(request.path, await request.read(), headers))
        return web.Response()


@asynccontextmanager
async def open_sink() -> AsyncIterator[MessageSink]:
    sink = MessageSink()
    runner = web.ServerRunner(web.Server(sink.receive, access_log=None))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        sink.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield sink
    finally:
        await runner.cleanup()


@dataclass(frozen=True, slots=True)
class WebhookForwarder:
    client: ApiClient
    fault_rates: FaultRates
    tasks: TaskGroup
    on_event: Callable[[Json], None]

    def forward(self, message: Message) -> None:
        fault_rates = self.fault_rates
        if message.path == EVENTS_PATH:
            self.on_event(json.loads(message.body))
            return
        forged, is_missed = message.body, True
        for genuine, false in _FORGERY:
            forged = forged.replace(genuine, false)
        if forged != message.body and fault_rates.should_inject(Fault.WEBHOOK_FORGED, message.path):
            self.tasks.create_task(self._deliver(replace(message, body=forged), 0, is_forged=True))
        elif not fault_rates.should_inject(Fault.WEBHOOK_DROPPED):
            is_missed = is_delayed = fault_rates.should_inject(Fault.WEBHOOK_DELAYED)
            self.tasks.create_task(
                self._deliver(message, fault_rates.random.choice(_DELAYS_SECONDS) * is_delayed)
            )
        if is_missed and (payment := _PAYMENT_ID.search(message.body.decode())):
            fault_rates.record(Cause.WEBHOOK_MISSED, self.client.now(), payment[0])
        if fault_rates.should_inject(Fault.WEBHOOK_REPEATED):
            self.tasks.create_task(self._deliver(message, fault_rates.random.choice((0, *_DELAYS_SECONDS))))

    async def _deliver(self, message: Message, delay_seconds: float, *, is_forged: bool = False) -> None:
        for pause_seconds in (delay_seconds, *_RETRY_SECONDS):
            await self.client.wait(pause_seconds)
            reply = await self.client.environment.to_ekbaar(
                "POST", message.path, message.headers, message.body
            )
            if reply is None or reply.status == 503:
                continue
            if not reply.is_ok and not is_forged:
                raise UnexpectedReply(f"A genuine webhook was answered with {reply.body.decode()}")
            return

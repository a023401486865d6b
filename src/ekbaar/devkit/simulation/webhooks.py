"""The post between the aggregators and Ekbaar, which loses, repeats, delays and forges webhooks."""

import json
from asyncio import TaskGroup
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from aiohttp import web

from ekbaar.devkit.simulation.environment import DAY, HOUR, MINUTE, Caller, Json, Unexpected
from ekbaar.devkit.simulation.fault_rates import Fault, Luck

EVENTS_PATH = "/events"
WEBHOOKS_PATH = "/v1/webhooks"

_DELAYS_SECONDS = (3, 20, 5 * MINUTE, HOUR, 3 * DAY)
_RETRY_SECONDS = (2 * MINUTE, 10 * MINUTE, 30 * MINUTE)  # Cashfree's, which gives up the sooner
# What turns either aggregator's word of a failure into word of a success.
_FORGERY = (
    (b"failed", b"captured"),
    (b'"captured":false', b'"captured":true'),
    (b"FAILED", b"SUCCESS"),
)


@dataclass(frozen=True, slots=True, order=True)
class Letter:
    path: str
    body: bytes
    headers: dict[str, str] = field(compare=False)


@dataclass(slots=True)
class Letterbox:
    """A server that takes whatever the sandbox and Ekbaar's workers send, and keeps it until it is collected."""

    url: str = ""
    _letters: list[Letter] = field(default_factory=list)

    def collect(self) -> list[Letter]:
        """Sorted, since those sent together arrive in no fixed order."""
        letters, self._letters = sorted(self._letters), []
        return letters

    async def receive(self, request: web.BaseRequest) -> web.Response:
        headers = {name: value for name, value in request.headers.items() if name.lower().startswith("x-")}
        self._letters.append(Letter(request.path, await request.read(), headers))
        return web.Response()


@asynccontextmanager
async def open_letterbox() -> AsyncIterator[Letterbox]:
    box = Letterbox()
    runner = web.ServerRunner(web.Server(box.receive, access_log=None))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        box.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield box
    finally:
        await runner.cleanup()


@dataclass(frozen=True, slots=True)
class Post:
    caller: Caller
    luck: Luck
    tasks: TaskGroup
    tell_shop: Callable[[Json], None]

    def carry(self, letter: Letter) -> None:
        luck = self.luck
        if letter.path == EVENTS_PATH:
            self.tell_shop(json.loads(letter.body))
            return
        forged = letter.body
        for genuine, false in _FORGERY:
            forged = forged.replace(genuine, false)
        if forged != letter.body and luck.strikes(Fault.WEBHOOK_FORGED, letter.path):
            self.tasks.create_task(self._deliver(replace(letter, body=forged), 0, is_forged=True))
        elif not luck.strikes(Fault.WEBHOOK_DROPPED):
            is_delayed = luck.strikes(Fault.WEBHOOK_DELAYED)
            self.tasks.create_task(self._deliver(letter, luck.random.choice(_DELAYS_SECONDS) * is_delayed))
        if luck.strikes(Fault.WEBHOOK_REPEATED):
            self.tasks.create_task(self._deliver(letter, luck.random.choice((0, *_DELAYS_SECONDS))))

    async def _deliver(self, letter: Letter, delay_seconds: float, *, is_forged: bool = False) -> None:
        for pause_seconds in (delay_seconds, *_RETRY_SECONDS):
            await self.caller.wait(pause_seconds)
            reply = await self.caller.world.to_ekbaar("POST", letter.path, letter.headers, letter.body)
            if reply is None or reply.status == 503:
                continue
            if not reply.is_ok and not is_forged:
                raise Unexpected(f"A genuine webhook was answered with {reply.body.decode()}")
            return

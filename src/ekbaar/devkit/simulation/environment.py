"""What the workload needs from where it runs, which is the simulator's `Cluster` or a test's real processes."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from math import ceil
from typing import Any, Protocol, TypeVar

from ekbaar.devkit.simulation.request_log import RequestLog, SentRequest

T = TypeVar("T")
Json = dict[str, Any]

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR

# (longest wait, tick): a wait is rounded up to a tick, so that tasks wake together, race, and share batches.
_TICKS = ((10, 1), (2 * MINUTE, 10), (HOUR, 2 * MINUTE), (12 * HOUR, HOUR), (float("inf"), 6 * HOUR))
_RETRY_SECONDS = (1, 2, 4, 8, 30, MINUTE, 5 * MINUTE, *[30 * MINUTE] * 100)
# Together, longer than a downtime and two stalls.
_POLL_SECONDS = (2 * MINUTE, 10 * MINUTE, *[HOUR] * 6, *[3 * HOUR] * 12)


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    body: bytes

    @property
    def is_ok(self) -> bool:
        return self.status // 100 == 2

    @property
    def json(self) -> Json:
        content: Json = json.loads(self.body or "{}")
        return content


class Environment(Protocol):
    def now(self) -> datetime: ...

    async def sleep(self, seconds: float) -> None: ...

    async def to_ekbaar(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes
    ) -> Reply | None:
        """None if no answer comes."""

    async def to_sandbox(self, method: str, path: str, body: bytes) -> Reply: ...


class UnexpectedReply(Exception):
    """A reply that the docs do not allow."""

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True, slots=True)
class ApiClient:
    environment: Environment
    api_key: str
    requests: RequestLog = field(default_factory=RequestLog)

    def now(self) -> datetime:
        return self.environment.now()

    async def wait(self, seconds: float) -> None:
        tick, now = next(tick for most, tick in _TICKS if seconds <= most), self.now().timestamp()
        await self.environment.sleep(ceil((now + seconds) / tick) * tick - now)

    async def poll(self, find: Callable[[], Awaitable[T]]) -> T:
        """Try until it finds something. The last result is empty if faults kept that from happening."""
        for pause_seconds in _POLL_SECONDS:
            if found := await find():
                return found
            await self.wait(pause_seconds)
        return await find()

    async def send(
        self, method: str, path: str, body: bytes = b"", key: str = "", *, tolerate: tuple[str, ...] = ()
    ) -> Reply | None:
        """Retries the same request until it is answered. None if it fails with one of `tolerate`."""
        headers = {"authorization": f"Bearer {self.api_key}"} | ({"idempotency-key": key} if key else {})
        async with self.requests.admitted(path):
            for pause_seconds in _RETRY_SECONDS:
                if reply := await self.environment.to_ekbaar(method, f"/v1{path}", headers, body):
                    if reply.is_ok:
                        self.requests.record(SentRequest(method, path, body, key, reply.body))
                        return reply
                    if reply.json["code"] in tolerate:
                        return None
                    if reply.status != 503 and reply.json["code"] != "request_in_progress":
                        raise UnexpectedReply(
                            f"{method} {path} was answered with {reply.body.decode()}", reply.json["code"]
                        )
                await self.wait(pause_seconds)
        raise UnexpectedReply(f"{method} {path} went unanswered for two days.")

    async def api(
        self,
        method: str,
        path: str,
        body: Json | bytes = b"",
        key: str = "",
        *,
        tolerate: tuple[str, ...] = (),
    ) -> Json | None:
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        reply = await self.send(method, path, content, key, tolerate=tolerate)
        return reply.json if reply else None

    async def call_ok(self, method: str, path: str, body: Json | bytes = b"") -> Json:
        return await self.api(method, path, body) or {}

    async def get(self, path: str) -> Json:
        return await self.call_ok("GET", path)

    async def post(self, path: str, body: Json | bytes = b"") -> Json:
        return await self.call_ok("POST", path, body)

    async def list_all(self, path: str) -> list[Json]:
        """Every item of every page. The path must already have a query string."""
        page = await self.get(f"{path}&limit=1000")
        items: list[Json] = page["items"]
        while page["next_cursor"]:
            page = await self.get(f"{path}&limit=1000&cursor={page['next_cursor']}")
            items += page["items"]
        return items

    async def control(self, name: str, method: str = "POST", /, **body: object) -> bool:
        """False if the aggregator would not let it happen."""
        reply = await self.environment.to_sandbox(method, f"/control/{name}", json.dumps(body).encode())
        if not reply.is_ok and reply.status not in (404, 409):
            raise UnexpectedReply(f"The sandbox answered {name} with {reply.body.decode()}")
        return reply.is_ok

    async def read(self, name: str) -> Reply:
        """One of the sandbox's files or lists."""
        return await self.environment.to_sandbox("GET", f"/control/{name}", b"")

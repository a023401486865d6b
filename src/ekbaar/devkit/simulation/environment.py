"""What the actors need of the world. The simulator is one such world, and real processes being killed are another."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from math import ceil
from typing import Any, Protocol

Json = dict[str, Any]

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR

# A wait of up to the first ends on a multiple of the second. So actors wake in crowds, race, and share batches.
_BEATS = ((10, 1), (2 * MINUTE, 10), (HOUR, 2 * MINUTE), (12 * HOUR, HOUR), (float("inf"), 6 * HOUR))
_RETRY_SECONDS = (1, 2, 4, 8, 30, MINUTE, 5 * MINUTE, *[30 * MINUTE] * 100)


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


class World(Protocol):
    def now(self) -> datetime: ...

    async def sleep(self, seconds: float) -> None: ...

    async def to_ekbaar(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes
    ) -> Reply | None:
        """None if no answer comes."""

    async def to_sandbox(self, method: str, path: str, body: bytes) -> Reply: ...


class Unexpected(Exception):
    """An answer that the docs do not allow."""


@dataclass(frozen=True, slots=True)
class Caller:
    world: World
    api_key: str

    async def wait(self, seconds: float) -> None:
        beat, now = next(beat for most, beat in _BEATS if seconds <= most), self.world.now().timestamp()
        await self.world.sleep(ceil((now + seconds) / beat) * beat - now)

    async def api(
        self,
        method: str,
        path: str,
        body: Json | bytes = b"",
        key: str = "",
        *,
        refusals: tuple[str, ...] = (),
    ) -> Json | None:
        """Sends the same request until it is answered. None if it is refused with one of these codes."""
        headers = {"authorization": f"Bearer {self.api_key}"} | ({"idempotency-key": key} if key else {})
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        for pause_seconds in _RETRY_SECONDS:
            if reply := await self.world.to_ekbaar(method, f"/v1{path}", headers, content):
                if reply.is_ok:
                    return reply.json
                if reply.json["code"] in refusals:
                    return None
                if reply.status != 503 and reply.json["code"] != "request_in_progress":
                    raise Unexpected(f"{method} {path} was answered with {reply.body.decode()}")
            await self.wait(pause_seconds)
        raise Unexpected(f"{method} {path} went unanswered for two days.")

    async def must(self, method: str, path: str, body: Json | bytes = b"") -> Json:
        return await self.api(method, path, body) or {}

    async def every(self, path: str) -> list[Json]:
        """All the items of a list. The path has a query."""
        page = await self.must("GET", f"{path}&limit=1000")
        items: list[Json] = page["items"]
        while page["next_cursor"]:
            page = await self.must("GET", f"{path}&limit=1000&cursor={page['next_cursor']}")
            items += page["items"]
        return items

    async def control(self, name: str, method: str = "POST", /, **body: object) -> bool:
        """False if the aggregator would not let it happen."""
        reply = await self.world.to_sandbox(method, f"/control/{name}", json.dumps(body).encode())
        if not reply.is_ok and reply.status not in (404, 409):
            raise Unexpected(f"The sandbox answered {name} with {reply.body.decode()}")
        return reply.is_ok

    async def download(self, name: str) -> bytes:
        return (await self.world.to_sandbox("GET", f"/control/{name}", b"")).body

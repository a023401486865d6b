"""A log of the calls that a check makes, which shows each reply's structure and none of its data."""

import asyncio
import re
import time
from dataclasses import dataclass, field

import aiohttp
from aiohttp.base_protocol import BaseProtocol

from ekbaar.providers.toolkit.fields import MalformedJson
from ekbaar.providers.toolkit.transport import Endpoint, parse_json

_MAX_OUTLINE_LENGTH = 1200
_MAX_DEPTH = 6
# Only these fields are shown with their values, and only if the value is a plain word or two.
_SHOWN_KEY = re.compile(r"(.*_)?(status|type|code|reason|entity|method|mode|phase|event)", re.I)
_PLAIN_VALUE = re.compile(r"[A-Za-z_]{1,40}( [A-Za-z_]{1,20})?")
_PLAIN_KEY = re.compile(r"[A-Za-z_][\w-]{0,40}", re.A)
_PLAIN_SEGMENT = re.compile(r"[a-z_-]{0,24}|[a-z]+[A-Z][a-z]+|v\d")


@dataclass(frozen=True, slots=True)
class RecordedCall:
    method: str
    path: str
    query_names: tuple[str, ...]
    status: int
    reply: object  # its JSON, or None

    def __str__(self) -> str:
        path = "/".join(each if _PLAIN_SEGMENT.fullmatch(each) else ":id" for each in self.path.split("/"))
        query = "?" + "&".join(self.query_names) if self.query_names else ""
        return f"{self.method} {path}{query} -> {self.status} {outline(self.reply)}"


def outline(value: object) -> str:
    whole = _outline(value, "", _MAX_DEPTH)
    return whole if len(whole) <= _MAX_OUTLINE_LENGTH else whole[:_MAX_OUTLINE_LENGTH] + "..."


def _outline(value: object, key: str, depth: int) -> str:
    match value:
        case dict() | list() if depth == 0:
            return "..."
        case dict():
            members = [
                f"{name if _PLAIN_KEY.fullmatch(name) else '?'}: {_outline(each, name, depth - 1)}"
                for name, each in value.items()
            ]
            return "{" + ", ".join(members) + "}"
        case [first, *others]:
            return f"[{_outline(first, key, depth - 1)}{f', and {len(others)} more' if others else ''}]"
        case list():
            return "[]"
        case str():
            return f'"{value}"' if _SHOWN_KEY.fullmatch(key) and _PLAIN_VALUE.fullmatch(value) else "text"
        case bool():
            return str(value).lower()
        case None:
            return "null"
        case _:
            return "number"


def json_of(body: bytes) -> object:
    try:
        return parse_json(body)
    except MalformedJson:
        return None


@dataclass
class CallLog:
    """A middleware for the HTTP client, and a `Limiter` that only honours a provider's request to pause."""

    provider: str
    made: list[RecordedCall] = field(default_factory=list)
    _paused_until: float = 0

    def to(self, path_end: str) -> list[RecordedCall]:
        return [call for call in self.made if call.path.endswith(path_end)]

    async def record(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        response = await send(request)
        body = await response.content.read()
        url = request.url
        self.made.append(
            RecordedCall(request.method, url.path, tuple(url.query), response.status, json_of(body))
        )
        # The connector has yet to read it.
        response.content = aiohttp.StreamReader(BaseProtocol(asyncio.get_running_loop()), limit=len(body) + 1)
        response.content.feed_data(body)
        response.content.feed_eof()
        return response

    async def acquire(self, endpoint: Endpoint) -> None:
        await asyncio.sleep(max(self._paused_until - time.monotonic(), 0))

    async def pause(self, endpoint: Endpoint, seconds: float) -> None:
        self._paused_until = time.monotonic() + seconds

"""A shop's and a buyer's side of a dev stack, over HTTP as anybody else would reach it."""

from dataclasses import dataclass
from secrets import token_hex
from typing import Any

import aiohttp

from ekbaar.dev.folder import Addresses

Json = dict[str, Any]


class Refused(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Client:
    session: aiohttp.ClientSession
    addresses: Addresses

    async def api(self, method: str, path: str, body: Json | None = None, key: str | None = None) -> Json:
        headers = {
            "Authorization": f"Bearer {self.addresses.api_key}",
            "Idempotency-Key": key or token_hex(8),
        }
        return await self._call(method, f"{self.addresses.api_url}/v1{path}", body, headers)

    async def control(self, name: str, method: str = "POST", /, **body: object) -> Json:
        return await self._call(method, f"{self.addresses.sandbox_url}/control/{name}", body or None, {})

    async def wait(self, seconds: float = 0) -> None:
        """Returns once the stack has done all that falls due in that time."""
        await self.control("clock", advance_seconds=seconds)

    async def _call(self, method: str, url: str, body: Json | None, headers: dict[str, str]) -> Json:
        async with self.session.request(method, url, json=body, headers=headers) as response:
            if not response.ok:
                raise Refused(f"{method} {url} answered {response.status}: {await response.text()}")
            reply: Json = await response.json()
        return reply

"""An HTTP client for a dev stack's API and its sandbox's control routes."""

from dataclasses import dataclass
from datetime import date, datetime
from secrets import token_hex
from typing import Any

import aiohttp

from ekbaar.devkit.stack.folder import Addresses

Json = dict[str, Any]


class RequestFailed(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Client:
    session: aiohttp.ClientSession
    addresses: Addresses

    async def api(self, method: str, path: str, body: Json | None = None, key: str | None = None) -> Json:
        headers = self._authorised | {"Idempotency-Key": key or token_hex(8)}
        return await self._call(method, f"{self.addresses.api_url}/v1{path}", json=body, headers=headers)

    async def control(self, name: str, method: str = "POST", /, **body: object) -> Json:
        return await self._call(method, f"{self.addresses.sandbox_url}/control/{name}", json=body or None)

    async def wait(self, seconds: float = 0) -> datetime:
        """Advance the stack's clock, running all that falls due. Returns the new time."""
        return datetime.fromisoformat((await self.control("clock", advance_seconds=seconds))["now"])

    async def statement(self, day: date | None = None) -> bytes:
        """The bank's, for one day or for all."""
        url = f"{self.addresses.sandbox_url}/control/files/bank" + (f"?date={day}" if day else "")
        async with self.session.get(url, raise_for_status=True) as response:
            return await response.read()

    async def import_statement(self, day: date | None = None) -> Json:
        url = f"{self.addresses.api_url}/v1/recon/files?filename=statement-{day or 'to-date'}.csv"
        return await self._call("POST", url, data=await self.statement(day), headers=self._authorised)

    @property
    def _authorised(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.addresses.api_key}"}

    async def _call(self, method: str, url: str, **request: Any) -> Json:
        async with self.session.request(method, url, **request) as response:
            if not response.ok:
                raise RequestFailed(f"{method} {url} answered {response.status}: {await response.text()}")
            reply: Json | None = await response.json(content_type=None)
        return reply or {}

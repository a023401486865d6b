"""Calls to Ekbaar's API."""

from dataclasses import dataclass
from typing import Any

import aiohttp

Json = dict[str, Any]


class ApiError(Exception):
    """A 4xx: nothing was changed. After any other error the call may or may not have worked."""

    def __init__(self, problem: Json) -> None:
        super().__init__(problem["detail"])
        self.code: str = problem["code"]


@dataclass
class Ekbaar:
    session: aiohttp.ClientSession
    url: str
    key: str

    async def call(self, method: str, path: str, body: Json | None = None) -> Json:
        headers = {"Authorization": f"Bearer {self.key}"}
        async with self.session.request(method, f"{self.url}/v1{path}", json=body, headers=headers) as reply:
            if 400 <= reply.status < 500:
                raise ApiError(await reply.json())
            reply.raise_for_status()
            return await reply.json(content_type=None) or {}

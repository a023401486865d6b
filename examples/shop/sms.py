"""The buyer's phone. Ekbaar's notifier writes to it, and on a dev stack the sandbox plays the gateway."""

from dataclasses import dataclass

import aiohttp

from .client import Json


@dataclass
class SandboxSms:
    session: aiohttp.ClientSession
    sandbox_url: str

    async def read(self) -> Json:
        """Whether the gateway `is_down`, and the `items` that it has taken."""
        async with self.session.get(f"{self.sandbox_url}/control/sms", raise_for_status=True) as reply:
            return dict(await reply.json())

    async def switch(self, *, is_down: bool) -> None:
        async with self.session.post(f"{self.sandbox_url}/control/sms", json={"is_down": is_down}) as reply:
            reply.raise_for_status()

"""Submits the console's forms as one of the dev stack's operators, as a browser would."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp

from ekbaar.devkit.stack.folder import Addresses
from ekbaar.devkit.stack.logins import console_link

_HIDDEN_FIELD = re.compile(r'type="hidden" name="(csrf|form_id)" value="(\w+)"')


@dataclass(frozen=True, slots=True)
class ConsoleClient:
    session: aiohttp.ClientSession
    console_url: str

    async def send(self, path: str, fields: dict[str, str]) -> str:
        """Returns the id at the end of the URL that the form redirects to."""
        async with self.session.get(f"{self.console_url}/search") as page:
            hidden = dict(_HIDDEN_FIELD.findall(await page.text()))
        async with self.session.post(self.console_url + path, data=hidden | fields) as reply:
            return reply.url.name


@asynccontextmanager
async def signed_in(addresses: Addresses, name: str) -> AsyncIterator[ConsoleClient]:
    jar = aiohttp.CookieJar(unsafe=True)  # Otherwise it keeps no cookie from a numeric address.
    async with aiohttp.ClientSession(cookie_jar=jar, raise_for_status=True) as session:
        (await session.get(console_link(addresses, name, "/console/search"))).release()
        yield ConsoleClient(session, f"{addresses.api_url}/console")

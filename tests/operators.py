"""Operators at the console, with a browser that does no more than keep cookies and send forms."""

import re
from dataclasses import dataclass
from html import unescape

import aiohttp
from argon2 import PasswordHasher, profiles

from ekbaar.devkit.stack.logins import make_login
from ekbaar.infra.access import logins
from ekbaar.infra.access.operators import Role


def hash_cheaply(monkeypatch):
    monkeypatch.setattr(logins, "_HASHER", PasswordHasher.from_parameters(profiles.CHEAPEST))


@dataclass
class ConsolePage:
    status: int
    url: str
    headers: dict
    html: str

    @property
    def text(self):
        return " ".join(unescape(re.sub(r"<[^>]*>", " ", self.html)).split())

    @property
    def links(self):
        return [unescape(link) for link in re.findall(r'<a [^>]*href="([^"#]+)"', self.html)]

    @property
    def hidden(self):
        return dict(re.findall(r'type="hidden" name="(csrf|form_id)" value="(\w+)"', self.html))


class Tab:
    def __init__(self, market):
        self.market = market
        self.cookies = {}
        self.login = None

    async def sign_in_as(self, name, role):
        """With a session that is made for it. Signing in has tests of its own."""
        services = self.market.stack.services
        self.login = await make_login(services, name, Role(role))
        self.cookies["console"] = await services.sessions.start(name)
        return self

    async def get(self, path, **options):
        return await self._send("GET", path, **options)

    async def post(self, path, fields=(), *, form_page=None, file=None, **options):
        """`form_page` is the page that has the form. Without it, a page is opened first."""
        fields = {**(form_page or await self.get("/search")).hidden, **dict(fields)}
        data = aiohttp.FormData(fields)
        if file:
            data.add_field("file", file[1], filename=file[0], content_type=file[2])
        return await self._send("POST", path, data=data, **options)

    async def search(self, text):
        return await self.post("/search", {"q": text})

    async def _send(self, method, path, headers=None, **options):
        path = path if path.startswith("/console") else f"/console{path}"
        cookie = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        async with self.market.session.request(
            method,
            self.market.addresses.api_url + path,
            headers={"Cookie": cookie, **(headers or {})},
            allow_redirects=False,
            **options,
        ) as reply:
            self.cookies |= {name: morsel.value for name, morsel in reply.cookies.items()}
            if reply.status == 303:
                return await self.get(reply.headers["Location"])
            return ConsolePage(reply.status, path, reply.headers, await reply.text(errors="replace"))

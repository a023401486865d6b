"""An event subscriber that records what it is sent."""

import asyncio
import json
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import RawTestServer


class Receiver:
    def __init__(self):
        self.url = ""
        self.status = 200
        self.answering = asyncio.Event()
        self.answering.set()
        self.requests = []
        self.acknowledged = []

    @classmethod
    @asynccontextmanager
    async def running(cls):
        receiver = cls()
        async with RawTestServer(receiver._receive, host="127.0.0.1") as server:
            receiver.url = f"http://127.0.0.1:{server.port}/events"
            yield receiver
            receiver.answering.set()

    async def _receive(self, request):
        body = await request.read()
        self.requests.append((dict(request.headers), body))
        await self.answering.wait()
        if self.status < 300:
            self.acknowledged.append(json.loads(body))
        return web.Response(status=self.status)

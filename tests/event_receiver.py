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
        self.refused_ids = set()
        self.stalled_ids = set()  # These are answered only once `unstalled` is set.
        self.unstalled = asyncio.Event()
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
            receiver.unstalled.set()

    async def _receive(self, request):
        body = await request.read()
        self.requests.append((dict(request.headers), body))
        await self.answering.wait()
        if (event_id := request.headers.get("webhook-id")) in self.stalled_ids:
            await self.unstalled.wait()
        if event_id in self.refused_ids:
            return web.Response(status=422)
        if self.status < 300:
            self.acknowledged.append(json.loads(body))
        return web.Response(status=self.status)

"""Delivers webhooks as aggregators do: at least once, unordered, and with a limited number of retries."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import aiohttp
from msgspec import Struct, structs

from ekbaar.core.runtime import Runtime
from ekbaar.sandbox.ids import Ids
from ekbaar.sandbox.schedule import Job, Schedule
from ekbaar.sandbox.store import Store

# Razorpay's limit, and the stricter one. Waiting for a free connection is not held against the receiver.
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=5)
_MAX_CONNECTIONS = 128
# Shorter than a server's usual five seconds, so that a connection is not reused just as it is closed.
_KEEPALIVE_SECONDS = 2

# The receiver's HTTP status, or None if it gave none.
Delivery = asyncio.Task[int | None]


class Webhook(Struct, frozen=True):
    provider: str  # or its `payout_channel`
    reference: str
    event_id: str
    body: str
    created_at: datetime


@dataclass(frozen=True, slots=True)
class DeliveryPolicy:
    """How one aggregator signs and retries its webhooks."""

    headers: Callable[[Webhook, int], Mapping[str, str]]  # given the number of the attempt, from 1
    accepted: range
    retry_gaps_seconds: Sequence[int]


def payout_channel(provider: str) -> str:
    """A payout product has a webhook of its own, with its own secret, at this path."""
    return f"{provider}/payouts"


class Webhooks:
    def __init__(self, store: Store, runtime: Runtime, ids: Ids, url: str) -> None:
        self.url = url
        self.delivery_policy: dict[str, DeliveryPolicy] = {}
        self._store = store
        self._runtime = runtime
        self._ids = ids
        self._webhooks = store.table("webhooks", Webhook)
        self._by_reference = self._webhooks.index(lambda webhook: webhook.reference)
        self._schedule = Schedule(store, "deliveries")
        self._emitted: list[str] = []
        self._session: aiohttp.ClientSession | None = None
        self.in_flight: set[Delivery] = set()

    def start(self) -> None:
        connector = aiohttp.TCPConnector(limit=_MAX_CONNECTIONS, keepalive_timeout=_KEEPALIVE_SECONDS)
        self._session = _session(connector)

    async def stop(self) -> None:
        session, self._session = self._session, None
        for delivery in self.in_flight:
            delivery.cancel()
        await asyncio.gather(*self.in_flight, return_exceptions=True)
        self._schedule.resume()
        if session is not None:
            await session.close()

    def emit(self, webhook: Webhook) -> None:
        """Store it. It is sent when the change that it describes commits."""
        key = self._ids.alphanumeric()
        self._webhooks.put(key, webhook)
        self._emitted.append(key)

    def commit(self, *, withhold: bool = False) -> list[Delivery]:
        """Save every change so far, and only then start delivering what was emitted."""
        emitted, self._emitted = self._emitted, []
        jobs = [] if withhold else [Job(self._runtime.now(), key) for key in emitted]
        for job in jobs:
            self._schedule.begin(job)
        self._store.commit()
        return self._launch(jobs)

    def by_reference(self, reference: str) -> list[Webhook]:
        return self._by_reference[reference]

    def next_due(self) -> datetime | None:
        return self._schedule.next_due()

    def retry_due(self) -> None:
        if self._session is not None:
            self._launch(self._schedule.take_due(self._runtime.now()))

    async def replay(self, reference: str, times: int, *, new_event_ids: bool) -> list[int | None]:
        """Send copies all at once, each on its own connection. A copy is never retried."""
        copies = [
            structs.replace(webhook, event_id=self._ids.alphanumeric()) if new_event_ids else webhook
            for webhook in self.by_reference(reference)
            for _ in range(times)
            if webhook.provider in self.delivery_policy
        ]
        self._store.commit()
        async with _session(aiohttp.TCPConnector(limit=_MAX_CONNECTIONS, force_close=True)) as session:
            return await asyncio.gather(*(self._post(session, copy, attempt=1) for copy in copies))

    def _launch(self, jobs: list[Job]) -> list[Delivery]:
        if self._session is None:
            return []
        deliveries = [asyncio.create_task(self._deliver(self._session, job)) for job in jobs]
        for delivery in deliveries:
            self.in_flight.add(delivery)
            delivery.add_done_callback(self.in_flight.discard)
        return deliveries

    async def _deliver(self, session: aiohttp.ClientSession, job: Job) -> int | None:
        webhook = self._webhooks[job.subject]
        policy = self.delivery_policy.get(webhook.provider)
        if policy is None:  # left in the file by an aggregator that this run does not fake
            return None
        status = await self._post(session, webhook, attempt=job.attempts + 1)
        if status in policy.accepted or job.attempts == len(policy.retry_gaps_seconds):
            self._schedule.finish(job)
        else:
            gap = timedelta(seconds=policy.retry_gaps_seconds[job.attempts])
            self._schedule.add(Job(self._runtime.now() + gap, job.subject, job.attempts + 1))
        self._store.commit()
        return status

    async def _post(self, session: aiohttp.ClientSession, webhook: Webhook, attempt: int) -> int | None:
        url = f"{self.url}/{webhook.provider}"
        headers = self.delivery_policy[webhook.provider].headers(webhook, attempt)
        try:
            async with session.post(
                url, data=webhook.body.encode(), headers=headers, allow_redirects=False
            ) as response:
                await response.read()
                return response.status
        except (aiohttp.ClientError, TimeoutError):
            return None


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        timeout=_TIMEOUT,
        headers={"Content-Type": "application/json"},
        cookie_jar=aiohttp.DummyCookieJar(),
    )

"""Sends events to subscribers as Standard Webhooks: at least once, and retried until accepted.

Each subscriber has its own share of the calls in flight, so one that hangs delays nobody else.
"""

from collections import Counter
from functools import lru_cache

import aiohttp
import msgspec
import structlog
from standardwebhooks import Webhook

from ekbaar.core.clock import SystemClock
from ekbaar.core.errors import SetupError
from ekbaar.core.runtime import Runtime
from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Database
from ekbaar.infra.events.delivery_queue import CALLS_IN_ALL, Call, DeliveryQueue, Outcome
from ekbaar.infra.events.outbox import Event
from ekbaar.infra.events.subscribers import MAX_SUBSCRIBERS
from ekbaar.infra.jobs.definitions import Job
from ekbaar.infra.jobs.queues import Scheduler

log = structlog.get_logger()

# The shortest timeout that the Standard Webhooks specification advises.
_TIMEOUT = aiohttp.ClientTimeout(total=15)
# Soon enough to ride out a restart. At most hourly, so that a subscriber catches up soon after it is fixed.
_FIRST_RETRY_SECONDS = 2
_MAX_RETRY_SECONDS = 3600


class WebhookDispatcher:
    def __init__(
        self,
        database: Database,
        runtime: Runtime,
        scheduler: Scheduler,
        vault: Vault,
        session: aiohttp.ClientSession,
    ) -> None:
        self._runtime = runtime
        self._queue = DeliveryQueue(database, runtime, scheduler)
        self._signer_of = lru_cache(MAX_SUBSCRIBERS)(lambda encrypted: Webhook(vault.decrypt(encrypted)))
        self._session = session
        self._in_flight: Counter[str] = Counter()

    def job(self) -> Job[Call]:
        return Job("deliver events", self._claim, self._deliver, self._queue.poller.next_due, CALLS_IN_ALL)

    async def _claim(self, _: int) -> list[Call]:
        calls = await self._queue.claim(self._in_flight)
        self._in_flight.update(call.endpoint.subscriber_id for call in calls)
        return calls

    async def _deliver(self, call: Call) -> None:
        try:
            error = await self._send(call)
        finally:
            self._in_flight[call.endpoint.subscriber_id] -= 1
        retry_at = None
        if error:
            event = msgspec.json.decode(call.body, type=Event)
            log.warning(
                "delivery failed",
                subscriber=call.endpoint.subscriber_id,
                event_id=event.id,
                request_id=event.request_id,
                checkout_id=event.checkout_id,
                error=error,
            )
            retry_at = self._runtime.now() + self._runtime.backoff(
                call.failures + 1, first_seconds=_FIRST_RETRY_SECONDS, max_seconds=_MAX_RETRY_SECONDS
            )
        await self._queue.record(Outcome(call, error, retry_at))

    async def _send(self, call: Call) -> str | None:
        """Returns the error, or None if the subscriber accepted the event."""
        # The receiver compares this with its own clock, so it is the real time even on a dev stack.
        signed_at = SystemClock().now()
        try:
            signer = self._signer_of(call.endpoint.encrypted_secret)
            headers = {
                "content-type": "application/json",
                "webhook-id": call.event_id,
                "webhook-timestamp": str(int(signed_at.timestamp())),
                "webhook-signature": signer.sign(call.event_id, signed_at, call.body),
            }
            async with self._session.post(
                call.endpoint.url, data=call.body, headers=headers, timeout=_TIMEOUT, allow_redirects=False
            ) as response:
                return None if response.status // 100 == 2 else f"HTTP {response.status}"
        except SetupError as error:
            return str(error)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            return type(error).__name__  # Its message would quote the URL, which may hold a token.

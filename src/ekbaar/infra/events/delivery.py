"""Sends events to subscribers as Standard Webhooks: at least once, and retried until accepted.

Each subscriber has its own share of the calls in flight, so one that hangs delays nobody else.
"""

from collections import Counter
from functools import lru_cache

import aiohttp
import msgspec
import structlog
from msgspec import Struct
from standardwebhooks import Webhook

from ekbaar.core.clock import SystemClock
from ekbaar.core.errors import SetupError
from ekbaar.core.runtime import Runtime
from ekbaar.core.vault import Vault
from ekbaar.infra.db.batching import batched_write
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.rows import as_json
from ekbaar.infra.events.outbox import Event
from ekbaar.infra.events.pruning import delete_deliveries
from ekbaar.infra.events.subscribers import MAX_SUBSCRIBERS, SUBSCRIBERS, Delivery, Subscriber
from ekbaar.infra.jobs.definitions import LEASE, Job
from ekbaar.infra.jobs.queues import Scheduler, claim_statement

log = structlog.get_logger()

# In each worker. A subscriber that answers in 100 ms can then receive a thousand events a second.
_CALLS_PER_SUBSCRIBER = 128
_CALLS_IN_ALL = 4 * MAX_SUBSCRIBERS
# The shortest timeout that the Standard Webhooks specification advises.
_TIMEOUT = aiohttp.ClientTimeout(total=15)
# Soon enough to ride out a restart. At most hourly, so that a subscriber catches up soon after it is fixed.
_FIRST_RETRY_SECONDS = 2
_MAX_RETRY_SECONDS = 3600

# The oldest of each subscriber in $4, up to its share in $3.
_CLAIM = claim_statement(
    "deliveries",
    key="ctid",
    per="unnest($4::text[], $3::int[]) AS share (subscriber, calls)",
    where="subscriber_id = share.subscriber",
    limit="share.calls",
    returning="subscriber_id, event_id, (SELECT body FROM events WHERE id = event_id), failures",
)

# The index is by subscriber, so a query for the earliest of all would scan the backlog of one that is down.
_EARLIEST_PER_SUBSCRIBER = """(
    SELECT due_at FROM subscribers, LATERAL (
        SELECT due_at FROM deliveries WHERE subscriber_id = subscribers.id AND due_at IS NOT NULL
        ORDER BY due_at LIMIT 1
    ) AS first
) AS firsts"""


class _Claim(Struct, frozen=True):
    subscriber: Subscriber
    event_id: str
    body: bytes
    failures: int


class WebhookDispatcher:
    def __init__(
        self,
        database: Database,
        runtime: Runtime,
        scheduler: Scheduler,
        vault: Vault,
        session: aiohttp.ClientSession,
    ) -> None:
        self._database = database
        self._runtime = runtime
        self._poller = scheduler.poller(_EARLIEST_PER_SUBSCRIBER)
        self._signer_of = lru_cache(MAX_SUBSCRIBERS)(lambda encrypted: Webhook(vault.decrypt(encrypted)))
        self._session = session
        self._in_flight: Counter[str] = Counter()
        self._record = batched_write(database, _record_outcomes)

    def job(self) -> Job[_Claim]:
        return Job("deliver events", self._claim, self._deliver, self._poller.next_due, _CALLS_IN_ALL)

    async def _claim(self, _: int) -> list[_Claim]:
        if not await self._poller.is_due():
            return []
        now = self._runtime.now()
        async with self._database.connection() as connection:
            subscribers = {each.id: each for each in await SUBSCRIBERS.select(connection, "")}
            share = min(_CALLS_PER_SUBSCRIBER, _CALLS_IN_ALL // max(len(subscribers), 1))
            slots = [max(share - self._in_flight[subscriber_id], 0) for subscriber_id in subscribers]
            rows = await connection.fetch(_CLAIM, now, now + LEASE, slots, list(subscribers)) if slots else []
            # A worker that stalled can record a failure after another has delivered the event and it was pruned.
            if pruned := [row["event_id"] for row in rows if row["body"] is None]:
                await delete_deliveries(connection, list(subscribers), pruned)
        claimed = [
            _Claim(subscribers[subscriber_id], event_id, body.encode(), failures)
            for subscriber_id, event_id, body, failures in rows
            if body is not None
        ]
        self._in_flight.update(each.subscriber.id for each in claimed)
        return claimed

    async def _deliver(self, claim: _Claim) -> None:
        try:
            error = await self._send(claim.subscriber, claim.event_id, claim.body)
        finally:
            self._in_flight[claim.subscriber.id] -= 1
        now = self._runtime.now()
        failures, retry_at = claim.failures, None
        if error:
            event = msgspec.json.decode(claim.body, type=Event)
            log.warning(
                "delivery failed",
                subscriber=claim.subscriber.id,
                event_id=event.id,
                request_id=event.request_id,
                checkout_id=event.checkout_id,
                error=error,
            )
            failures += 1
            retry_at = now + self._runtime.backoff(
                failures, first_seconds=_FIRST_RETRY_SECONDS, max_seconds=_MAX_RETRY_SECONDS
            )
        await self._record(
            Delivery(
                subscriber_id=claim.subscriber.id,
                event_id=claim.event_id,
                due_at=retry_at,
                failures=failures,
                last_error=error,
                delivered_at=None if error else now,
            )
        )

    async def _send(self, subscriber: Subscriber, event_id: str, body: bytes) -> str | None:
        """Returns the error, or None if the subscriber accepted the event."""
        # The receiver compares this with its own clock, so it is the real time even on a dev stack.
        signed_at = SystemClock().now()
        try:
            signer = self._signer_of(subscriber.encrypted_secret)
            headers = {
                "content-type": "application/json",
                "webhook-id": event_id,
                "webhook-timestamp": str(int(signed_at.timestamp())),
                "webhook-signature": signer.sign(event_id, signed_at, body),
            }
            async with self._session.post(
                subscriber.url, data=body, headers=headers, timeout=_TIMEOUT, allow_redirects=False
            ) as response:
                return None if response.status // 100 == 2 else f"HTTP {response.status}"
        except SetupError as error:
            return str(error)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            return type(error).__name__  # Its message would quote the URL, which may hold a token.


async def _record_outcomes(connection: Connection, outcomes: list[Delivery]) -> None:
    await connection.execute(
        """
        INSERT INTO deliveries AS stored
        SELECT DISTINCT ON (subscriber_id, event_id) * FROM json_populate_recordset(NULL::deliveries, $1)
        WHERE subscriber_id = ANY(ARRAY(SELECT id FROM subscribers))
        ON CONFLICT (subscriber_id, event_id) DO UPDATE
        SET due_at = excluded.due_at, failures = excluded.failures, last_error = excluded.last_error,
            delivered_at = coalesce(excluded.delivered_at, stored.delivered_at)
        """,
        as_json(outcomes),
    )

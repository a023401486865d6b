"""Follows the events with a cursor of its own, and queues and sends a notification for those that a buyer is told of.

A notification's id is made of what it tells, so an event that comes again adds nothing.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from typing import Literal

import structlog
from msgspec import Struct
from msgspec.structs import replace

from ekbaar.backoffice.notifier import gateway
from ekbaar.backoffice.notifier.messages import message_for
from ekbaar.core.errors import SetupError
from ekbaar.core.notifier_settings import MessageKind, NotifierSettings
from ekbaar.core.runtime import Runtime
from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.rows import Table, as_json
from ekbaar.infra.events.cursors import select_wanted_events
from ekbaar.infra.events.outbox import EventType
from ekbaar.infra.jobs.definitions import Job, PeriodicTask
from ekbaar.infra.jobs.queues import Queue, Scheduler
from ekbaar.payments.contacts import contacts_of
from ekbaar.payments.records import Checkout, Refund, RefundStatus
from ekbaar.payments.unit_of_work import CheckoutUnitOfWork

log = structlog.get_logger()

_KINDS: dict[EventType, MessageKind] = {
    EventType.PAYMENT_SUCCEEDED: "paid",
    EventType.PAYMENT_FAILED: "failed",
    EventType.REFUND_STARTED: "refund_started",
    EventType.REFUND_SUCCEEDED: "refund_paid",
}
_SENDS_AT_ONCE = 32
_EVENTS_AT_ONCE = 1000
# Later than this, a message would only confuse.
_TOO_OLD = timedelta(days=1)
# So that a refund which is paid at once is one message.
_REFUND_WAIT = timedelta(minutes=1)
_LOOK_AGAIN = timedelta(minutes=10)  # at a refund that the aggregator has yet to take
_OWED = (RefundStatus.PENDING, RefundStatus.FAILED)
_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS = 30, 3600

_START = "INSERT INTO notifier_cursor (position) SELECT position FROM event_counter ON CONFLICT DO NOTHING"
# $1 has the kind for each type of event. A refund that bounces and is paid again has a new reference to tell.
_QUEUE = f"""
    WITH cursor AS (
        SELECT position, ARRAY(SELECT jsonb_object_keys($1)) AS types FROM notifier_cursor FOR UPDATE SKIP LOCKED
    ), next AS MATERIALIZED (
        SELECT event.*, $1 ->> type AS kind
        FROM cursor, LATERAL ({select_wanted_events("position > cursor.position", _EVENTS_AT_ONCE)}) AS event
    ), queued AS (
        INSERT INTO notifications (id, kind, subject_id, created_at, due_at)
        SELECT concat_ws(':', checkout_id, kind, CASE WHEN kind = 'refund_paid' THEN event_id ELSE subject_id END),
               kind, subject_id, created_at, created_at + $3::interval * (kind = 'refund_started')::int
        FROM next, LATERAL (
            SELECT checkout_id, body -> 'data' ->> 'id' AS subject_id FROM events
            WHERE id = event_id AND created_at = next.created_at LIMIT 1
        ) AS event WHERE created_at > $2
        ON CONFLICT DO NOTHING
    )
    UPDATE notifier_cursor SET position = (SELECT max(position) FROM next) WHERE EXISTS (TABLE next)
    RETURNING (SELECT count(*) FROM next)
"""


class Notification(Struct, frozen=True, kw_only=True):
    id: str  # starts with its checkout's, and a colon
    kind: MessageKind
    subject_id: str
    status: Literal["PENDING", "SENT", "FAILED"]
    text: str | None  # as of its last try
    error: str | None
    tries: int
    created_at: datetime
    tried_at: datetime | None
    due_at: datetime | None


_NOTIFICATIONS = Table("notifications", Notification)


async def notifications_of(source: Connection | Database, checkout_id: str) -> list[Notification]:
    return await _NOTIFICATIONS.select(source, "WHERE id > $1 || ':' AND id < $1 || ';'", checkout_id)


def _makes_needless(other: Notification, own: Notification, text: str) -> bool:
    """After an outage, the other may say the same, or have told of what came later."""
    if (other.kind, other.subject_id) == (own.kind, own.subject_id):
        return other.created_at > own.created_at or (other.status == "SENT" and other.text == text)
    return own.kind == "paid" and other.kind.startswith("refund") and other.status == "SENT" and own.tries > 0


class Notifier:
    def __init__(
        self,
        database: Database,
        runtime: Runtime,
        scheduler: Scheduler,
        settings: NotifierSettings,
        shop: str,
        vault: Vault,
        unit_of_work: CheckoutUnitOfWork,
    ) -> None:
        self._database = database
        self._runtime = runtime
        self._settings = settings
        self._shop = shop
        self._vault = vault
        self._unit_of_work = unit_of_work
        self._queue = Queue(database, scheduler, "notifications")
        # Its own, so that a gateway that hangs holds no thread that other work needs.
        self._threads = ThreadPoolExecutor(_SENDS_AT_ONCE, "notifier")

    def work(self) -> list[Job[str] | PeriodicTask]:
        return [
            PeriodicTask("queue notifications", self._queue_new, interval_seconds=1),
            self._queue.job("notify buyers", self._notify, _SENDS_AT_ONCE),
        ]

    async def _queue_new(self) -> int:
        await self._database.execute(_START)
        oldest = self._runtime.now() - _TOO_OLD
        return await self._database.fetchval(_QUEUE, as_json(_KINDS), oldest, _REFUND_WAIT) or 0

    async def _notify(self, notification_id: str) -> None:
        found = await _NOTIFICATIONS.first(
            self._database, "WHERE id = $1 AND status = 'PENDING'", notification_id
        )
        if found is None:
            return
        aggregate = await self._unit_of_work.read(Checkout, found.id.partition(":")[0])
        checkout, refund = aggregate.checkout, aggregate.find(Refund, found.subject_id)
        utr = None
        if refund and refund.payout_id:
            utr = await self._database.fetchval("SELECT utr FROM payouts WHERE id = $1", refund.payout_id)
        message = message_for(aggregate, found.kind, found.subject_id, utr)
        language, phone = (
            gateway.language_for(self._settings, checkout.language),
            contacts_of(self._vault, checkout).phone,
        )
        is_reachable = bool(phone) and (self._settings.foreign_numbers or not phone.startswith("+"))
        is_in_time = self._runtime.now() < found.created_at + _TOO_OLD
        may_yet_start = found.kind == "refund_started" and refund is not None and refund.status in _OWED
        if message is None and may_yet_start and is_reachable and is_in_time:
            await self._save(replace(found, due_at=self._runtime.now() + _LOOK_AGAIN))
            return
        text = message.text(self._shop, language) if message else ""
        others = await notifications_of(self._database, checkout.id)
        if message is None or not is_reachable or any(_makes_needless(each, found, text) for each in others):
            await self._database.execute("DELETE FROM notifications WHERE id = $1", found.id)
            return

        arguments, error = (
            (self._settings, message, self._shop, language, phone),
            "It was not sent within a day.",
        )
        if is_in_time:
            try:
                is_sent = await asyncio.wrap_future(self._threads.submit(gateway.send, *arguments))
                error = "" if is_sent else "The gateway refused it, or did not answer."
            except SetupError as refusal:
                error = str(refusal)
        if error:
            log.warning("notification failed", checkout_id=checkout.id, kind=found.kind, error=error)
        tried = replace(found, text=text, error=error or None, tries=found.tries + 1)
        await self._save(self._scheduled(tried))

    async def _save(self, notification: Notification) -> None:
        async with self._database.connection() as connection:
            await _NOTIFICATIONS.save(connection, [notification])

    def _scheduled(self, tried: Notification) -> Notification:
        now = self._runtime.now()
        retry_at = now + self._runtime.backoff(
            tried.tries, first_seconds=_FIRST_RETRY_SECONDS, max_seconds=_MAX_RETRY_SECONDS
        )
        if tried.error and retry_at < tried.created_at + _TOO_OLD:
            return replace(tried, tried_at=now, due_at=retry_at)
        return replace(tried, status="FAILED" if tried.error else "SENT", tried_at=now, due_at=None)

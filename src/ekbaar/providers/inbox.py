"""The webhook inbox: verify the signature, store the message once, acknowledge it, and process it in a worker."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import sha256

import structlog
from msgspec import Struct

from ekbaar.core.errors import NotFound, Unavailable
from ekbaar.core.runtime import Runtime
from ekbaar.core.tracing import trace
from ekbaar.infra.cases import queue
from ekbaar.infra.cases.queue import Case, CaseClosure
from ekbaar.infra.db.batching import batched_write
from ekbaar.infra.db.connections import AWAIT_STANDBY
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.rows import as_json
from ekbaar.infra.jobs.definitions import Job
from ekbaar.infra.jobs.queues import Queue, Scheduler
from ekbaar.providers.interface.errors import WebhookParseError
from ekbaar.providers.interface.gateway import VerifiedWebhook
from ekbaar.providers.redaction import redact_contacts

log = structlog.get_logger()

# When the oldest unprocessed message arrived. One that keeps crashing its workers stops counting.
OLDEST_UNREAD = (
    "SELECT min(received_at) FROM inbox WHERE due_at IS NOT NULL AND outcome IS NULL AND tries < 4"
)

_CASE_KIND = "message_not_handled"
_MESSAGES_AT_ONCE = 512
# Workers are behind once this many messages have waited this long. A restart at a quiet time stays well short of it.
_BACKLOG_SIZE = 500
_BACKLOG_AGE = timedelta(seconds=1)
# Providers stop retrying within a day. An older signature may be a replay, so it only prompts a status check.
_MAX_SIGNATURE_AGE = timedelta(hours=48)
# A webhook can arrive before the reply that gives us its order's id. These tries span about an hour.
_MAX_TRIES = 14
_FIRST_RETRY_SECONDS = 0.5
_MAX_RETRY_SECONDS = 20 * 60


class _Message(Struct, frozen=True, kw_only=True):
    id: str
    channel: str
    event_id: str | None
    body: bytes
    signed_at: datetime | None
    received_at: datetime
    tries: int = 0


class _Outcome(Struct, frozen=True, kw_only=True):
    id: str
    outcome: str
    subject_id: str | None = None
    due_at: datetime | None = None
    case: Case | CaseClosure | None = None


class MessageView(Struct, frozen=True, kw_only=True):
    id: str
    channel: str
    event_id: str | None
    body: str
    received_at: datetime
    subject_id: str | None
    tries: int
    outcome: str | None
    due_at: datetime | None


class Deferred(Exception):
    """The message cannot be applied yet. Once its retries run out, it opens a case if it `matters`, or is dropped."""

    def __init__(self, problem: str, *, matters: bool = True) -> None:
        super().__init__(problem)
        self.matters = matters


@dataclass(frozen=True, slots=True)
class Channel:
    """One product of one aggregator, which signs with its own secrets."""

    verify: Callable[[Mapping[str, str], bytes], VerifiedWebhook]
    # Given the body, and whether it is recent enough to trust. Returns the id of its subject, if it has one.
    apply: Callable[[bytes, bool], Awaitable[str | None]]


class Inbox:
    def __init__(
        self, database: Database, runtime: Runtime, scheduler: Scheduler, channels: Mapping[str, Channel]
    ) -> None:
        self._database = database
        self._runtime = runtime
        fields = ", ".join(_Message.__struct_fields__)
        self._queue = Queue(database, scheduler, "inbox", also_set=", tries = tries + 1", returning=fields)
        self._channels = channels
        self._store = batched_write(database, _store)
        self._record = batched_write(database, _record)

    async def receive(self, channel: str, headers: Mapping[str, str], body: bytes) -> None:
        if channel not in self._channels:
            raise NotFound("aggregator", channel)
        verified = self._channels[channel].verify(headers, body)
        trace(subject_id=(message_id := self._runtime.new_id("msg")))
        await self._store(
            _Message(
                id=message_id,
                channel=channel,
                event_id=verified.event_id,
                body=redact_contacts(verified.body),
                signed_at=verified.signed_at,
                received_at=self._runtime.now(),
            )
        )

    async def get(self, message_id: str) -> MessageView:
        async with self._database.connection() as connection:
            row = await connection.fetchrow(
                f"SELECT {', '.join(MessageView.__struct_fields__)} FROM inbox WHERE id = $1", message_id
            )
        if row is None:
            raise NotFound("message", message_id)
        return MessageView(**{**row, "body": row["body"].decode(errors="replace")})

    async def retry(self, message_id: str) -> MessageView:
        """For when the cause has been fixed. Handling a message is idempotent."""
        await self._database.execute(
            "UPDATE inbox SET due_at = $2 WHERE id = $1", message_id, self._runtime.now()
        )
        return await self.get(message_id)

    async def is_behind(self) -> bool:
        return bool(
            await self._database.fetchval(_BACKLOG, self._runtime.now() - _BACKLOG_AGE, _BACKLOG_SIZE - 1)
        )

    def job(self) -> Job[_Message]:
        return Job("inbox", self._claim, self._handle, self._queue.poller.next_due, _MESSAGES_AT_ONCE)

    async def _claim(self, at_most: int) -> list[_Message]:
        rows = await self._queue.claim(at_most)
        return sorted((_Message(**row) for row in rows), key=lambda message: message.id)

    async def _handle(self, message: _Message) -> None:
        try:
            outcome = await self._apply(message)
        except WebhookParseError as error:
            outcome = self._give_up(message, str(error))
        except Deferred as error:
            is_dropped = message.tries >= _MAX_TRIES and not error.matters
            outcome = (
                self._done(message, "ignored", None) if is_dropped else self._try_again(message, str(error))
            )
        except Unavailable:
            raise
        except Exception as error:
            log.exception("message not handled", message_id=message.id)
            outcome = self._try_again(message, f"Ekbaar failed with {type(error).__name__}")
        await self._record(outcome)

    async def _apply(self, message: _Message) -> _Outcome:
        if message.channel not in self._channels:
            raise WebhookParseError(f"{message.channel} is no longer in the settings")
        is_recent = (
            message.signed_at is not None and message.received_at - message.signed_at <= _MAX_SIGNATURE_AGE
        )
        subject_id = await self._channels[message.channel].apply(message.body, is_recent)
        outcome = "ignored" if subject_id is None else "applied" if is_recent else "too old: checked"
        return self._done(message, outcome, subject_id)

    def _done(self, message: _Message, outcome: str, subject_id: str | None) -> _Outcome:
        closure = None
        if message.tries > 1:
            closure = CaseClosure(
                kind=_CASE_KIND, subject=message.id, closed_at=self._runtime.now(), resolution="Handled."
            )
        return _Outcome(id=message.id, outcome=outcome, subject_id=subject_id, case=closure)

    def _try_again(self, message: _Message, problem: str) -> _Outcome:
        if message.tries >= _MAX_TRIES:
            return self._give_up(message, problem)
        pause = self._runtime.backoff(
            message.tries, first_seconds=_FIRST_RETRY_SECONDS, max_seconds=_MAX_RETRY_SECONDS
        )
        return _Outcome(id=message.id, outcome=f"waiting: {problem}", due_at=self._runtime.now() + pause)

    def _give_up(self, message: _Message, problem: str) -> _Outcome:
        case = Case(
            id=self._runtime.new_id("case"),
            kind=_CASE_KIND,
            subject=message.id,
            summary=f"A webhook from {message.channel} was not handled. Read it at /v1/inbox/{message.id}.",
            ours={"problem": problem, "tries": message.tries},
            theirs={"event_id": message.event_id},
            opened_at=self._runtime.now(),
        )
        return _Outcome(id=message.id, outcome=f"not handled: {problem}", case=case)


_BACKLOG = "SELECT true FROM inbox WHERE due_at <= $1 AND outcome IS NULL ORDER BY due_at OFFSET $2 LIMIT 1"


async def _store(connection: Connection, messages: list[_Message]) -> None:
    # In order of digest, so that two processes storing the same messages cannot deadlock.
    rows = sorted(
        (
            sha256(m.channel.encode() + m.body).digest(),
            m.id,
            m.channel,
            m.event_id,
            m.body,
            m.signed_at,
            m.received_at,
        )
        for m in messages
    )
    # A repeat writes nothing, and must not be acknowledged before the standby has the first copy.
    await connection.execute(
        f"""
        WITH stored AS (
            INSERT INTO inbox (digest, id, channel, event_id, body, signed_at, received_at, due_at)
            SELECT *, received_at FROM unnest(
                $1::bytea[], $2::text[], $3::text[], $4::text[], $5::bytea[], $6::timestamptz[], $7::timestamptz[]
            ) AS message (digest, id, channel, event_id, body, signed_at, received_at)
            ON CONFLICT (digest) DO NOTHING
        )
        {AWAIT_STANDBY}
        """,
        *zip(*rows, strict=True),
    )


async def _record(connection: Connection, outcomes: list[_Outcome]) -> None:
    # Cases first: after a crash in between, the message is handled again and finds its case there.
    await queue.record(connection, [each.case for each in outcomes if each.case])
    await connection.execute(
        """
        UPDATE inbox SET (outcome, subject_id, due_at) = (
            SELECT outcome, subject_id, due_at FROM jsonb_populate_record(NULL::inbox, $2::jsonb -> inbox.id)
        ) WHERE id = ANY($1)
        """,
        [each.id for each in outcomes],
        as_json({each.id: each for each in outcomes}),
    )

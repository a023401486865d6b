"""Receiving a webhook. It is acknowledged only once it is stored.

Most are applied in the request, by the transaction that stores them. Whatever stops that, the message is stored and
queued instead, and a worker gives it to the same channel until it is applied or becomes a case.
"""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from enum import StrEnum
from functools import partial

import structlog
from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.errors import NotFound, SetupError, Unavailable
from ekbaar.core.runtime import Runtime
from ekbaar.core.tracing import trace
from ekbaar.core.vault import Vault
from ekbaar.infra.cases import queue
from ekbaar.infra.cases.queue import Case, CaseClosure
from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.pool import DatabaseBusy
from ekbaar.infra.db.shards.queries import HOME, InShard, each_shard
from ekbaar.infra.db.shards.router import ShardRouter, ShardUnavailable
from ekbaar.infra.jobs.definitions import Job, PeriodicTask
from ekbaar.infra.jobs.queues import Queue, Scheduler
from ekbaar.providers.inbox import store
from ekbaar.providers.inbox.channels import Channel, Deferred, Message
from ekbaar.providers.inbox.messages import Content, MessageRow, content_of, new_row, redacted
from ekbaar.providers.interface.errors import BadSignature, WebhookParseError
from ekbaar.providers.redaction import redact_contacts

log = structlog.get_logger()

_CASE_KIND = "message_not_handled"
"""A webhook is unreadable, mixes up two orders, or tells of money on an order that is not yours.

Read it at `/v1/inbox/{id}`. Once the cause is mended, `POST /v1/inbox/{id}/retry` handles it again.
"""
# Providers wait five seconds for an answer. This leaves time to queue the message instead.
_APPLY_AT_ONCE_SECONDS = 2
# With this many in hand, a server is short of time. Its buyers come first, and workers take the other messages.
_MAX_APPLYING = 250
_MESSAGES_AT_ONCE = 512
# Workers are behind once this many messages have waited this long. A restart at a quiet time stays well short of it.
_BACKLOG_SIZE = 500
_BACKLOG_AGE = timedelta(seconds=1)
# A webhook can arrive before the reply that gives us its order's id. These tries span about an hour.
_MAX_TRIES = 14
_FIRST_RETRY_SECONDS = 0.5
_MAX_RETRY_SECONDS = 20 * 60
_STALL = timedelta(seconds=30)  # between the tries of a message whose shard is down
# For support to trace a payment by.
_KEPT = timedelta(days=90)


class Signature(StrEnum):
    """The result of verifying a stored webhook again."""

    VALID = "valid"
    NO_MATCHING_SECRET = "no_matching_secret"
    NOT_KEPT = "not_kept"


class MessageView(Struct, frozen=True, kw_only=True):
    id: str
    channel: str
    event_id: str | None
    body: str
    signature: Signature
    received_at: datetime
    subject_id: str | None
    tries: int  # by a worker, so 0 if it was applied as it arrived
    outcome: str | None
    due_at: datetime | None


class _Outcome(Struct, frozen=True):
    """Of a worker's try."""

    message_id: str
    unsaved: MessageRow | None
    due_at: datetime | None = None  # of the next
    case: Case | CaseClosure | None = None
    is_in_another_shard: bool = False
    stalls: Sequence[store.Stall] = ()


class Inbox:
    def __init__(
        self,
        shards: ShardRouter,
        runtime: Runtime,
        scheduler: Scheduler,
        vault: Vault,
        channels: Mapping[str, Channel],
    ) -> None:
        self._shards = shards
        self._database = database = shards.home
        self._runtime = runtime
        self._vault = vault
        self._queue = Queue(
            database, scheduler, "inbox_queue", also_set=", tries = tries + 1", returning="id, tries"
        )
        self._channels = channels
        self._applying = 0
        self._copies = Batcher(partial(store.find_copies, shards))
        self._arrivals = Batcher(self._store_arrivals)
        self._tries = Batcher(self._record_tries)

    async def receive(self, channel: str, headers: Mapping[str, str], body: bytes) -> None:
        if channel not in self._channels:
            raise NotFound("aggregator", channel)
        verified = self._channels[channel].verify(headers, body)
        trace(subject_id=(message_id := self._runtime.new_id("msg")))
        row = new_row(self._vault, message_id, channel, verified, body, self._runtime.now())
        unsaved: MessageRow | None = row  # With no outcome, it is queued.
        if self._applying < _MAX_APPLYING:
            self._applying += 1
            try:
                async with asyncio.timeout(_APPLY_AT_ONCE_SECONDS):
                    # Applied again, an old failure could undo the success that has come since.
                    if not (copies := await self._copies.submit(row)):
                        unsaved = await self._apply(Message(row, verified.body, self._vault))
                    elif 0 not in copies:
                        unsaved = None
            except (Deferred, WebhookParseError, DatabaseBusy, ShardUnavailable, TimeoutError):
                pass
            except Unavailable:
                raise
            except Exception:
                log.exception("message not handled", message_id=message_id)
            finally:
                self._applying -= 1
        if unsaved:
            await self._arrivals.submit(unsaved)

    async def get(self, message_id: str) -> MessageView:
        row = await self._load(message_id)
        content = content_of(self._vault, row)
        return MessageView(
            id=row.id,
            channel=row.channel,
            event_id=row.event_id,
            body=redact_contacts(content.body).decode(errors="replace"),
            signature=self._verify_again(row.channel, content),
            received_at=row.received_at,
            subject_id=row.subject_id,
            tries=row.tries,
            outcome=row.outcome,
            due_at=await store.due_at(self._database, message_id),
        )

    async def content(self, message_id: str) -> Content:
        """With the buyer's contacts."""
        return content_of(self._vault, await self._load(message_id))

    async def retry(self, message_id: str) -> MessageView:
        """For when the cause has been fixed. Handling a message is idempotent."""
        if not await store.retry(self._database, message_id, self._runtime.now()):
            # Another shard has it, and has no queue.
            row = await self._load(message_id)
            row = replace(row, tries=row.tries + 1)
            with suppress(Deferred, WebhookParseError):  # It was applied once, and that stands.
                await self._apply(Message(row, content_of(self._vault, row).body, self._vault))
        return await self.get(message_id)

    async def is_behind(self) -> bool:
        due_by = self._runtime.now() - _BACKLOG_AGE
        return await store.has_unread(self._database, at_least=_BACKLOG_SIZE, due_by=due_by)

    def job(self) -> Job[MessageRow]:
        return Job("inbox", self._claim, self._handle, self._queue.poller.next_due, _MESSAGES_AT_ONCE)

    def periodic_task(self) -> PeriodicTask:
        async def prune() -> int:
            return await store.prune(self._shards, self._runtime.now() - _KEPT)

        return PeriodicTask("prune webhooks", prune, interval_seconds=60)

    async def _apply(self, message: Message) -> MessageRow | None:
        """Returns the row that is left to save, if the channel has not saved it."""
        if message.row.channel not in self._channels:
            raise WebhookParseError(f"{message.row.channel} is no longer in the settings")
        applied = await self._channels[message.row.channel].apply(message)
        if applied is None:
            return self._not_applied(message.row, "ignored")
        if applied.is_saved:
            return None
        return message.applied_to(applied.subject_id, without_contacts=applied.is_about_buyer)

    def _not_applied(self, row: MessageRow, outcome: str) -> MessageRow:
        """An erasure finds messages by their checkout, so one that ends without a subject keeps no contacts."""
        with suppress(SetupError):  # It cannot be decrypted.
            row = row if row.subject_id else redacted(self._vault, row)
        return replace(row, outcome=outcome)

    async def _claim(self, at_most: int) -> list[MessageRow]:
        tries = {row["id"]: row["tries"] for row in await self._queue.claim(at_most)}
        rows = await store.load(InShard(HOME, self._database), tries) if tries else []
        return sorted((replace(row, tries=tries[row.id]) for row in rows), key=lambda row: row.id)

    async def _handle(self, row: MessageRow) -> None:
        try:
            outcome = await self._try(row)
        except WebhookParseError as error:
            outcome = self._give_up(row, str(error))
        except Deferred as error:
            if row.tries >= _MAX_TRIES and not error.matters:
                outcome = self._done(row, self._not_applied(row, "ignored"))
            else:
                outcome = self._try_again(row, str(error))
        except ShardUnavailable:
            outcome = self._stall(row)
        except Unavailable:
            raise
        except Exception as error:
            log.exception("message not handled", message_id=row.id)
            outcome = self._try_again(row, f"Ekbaar failed with {type(error).__name__}")
        await self._tries.submit(outcome)

    async def _try(self, row: MessageRow) -> _Outcome:
        """A shard stores what it applies. The copy that waited at home is then deleted, and never applied again."""
        if not await self._is_in_another_shard(row):
            unsaved = await self._apply(Message(row, content_of(self._vault, row).body, self._vault))
            if unsaved or not await self._is_in_another_shard(row):
                return self._done(row, unsaved)
        return replace(self._done(row, None), is_in_another_shard=True)

    async def _is_in_another_shard(self, row: MessageRow) -> bool:
        return self._shards.is_sharded and bool(await self._copies.submit(row) - {0})

    def _done(self, row: MessageRow, unsaved: MessageRow | None) -> _Outcome:
        closure = None
        if row.tries > 1:
            closure = CaseClosure(
                kind=_CASE_KIND, subject=row.id, closed_at=self._runtime.now(), resolution="Handled."
            )
        return _Outcome(row.id, unsaved, case=closure)

    def _try_again(self, row: MessageRow, problem: str) -> _Outcome:
        if row.tries >= _MAX_TRIES:
            return self._give_up(row, problem)
        pause = self._runtime.backoff(
            row.tries, first_seconds=_FIRST_RETRY_SECONDS, max_seconds=_MAX_RETRY_SECONDS
        )
        return _Outcome(
            row.id, replace(row, outcome=f"waiting: {problem}"), due_at=self._runtime.now() + pause
        )

    def _stall(self, row: MessageRow) -> _Outcome:
        """If the shard has come back this instant, it is not known which it was, so they all wait."""
        shards = self._shards.unavailable() or [each.shard.number for each in self._shards.every()]
        stalls = [store.Stall(row.id, shard, row.received_at) for shard in shards]
        return _Outcome(row.id, None, due_at=self._runtime.now() + _STALL, stalls=stalls)

    def _give_up(self, row: MessageRow, problem: str) -> _Outcome:
        case = Case(
            id=self._runtime.new_id("case"),
            kind=_CASE_KIND,
            subject=row.id,
            summary=f"A webhook from {row.channel} was not handled. Read it at /v1/inbox/{row.id}.",
            ours={"problem": problem, "tries": row.tries},
            theirs={"event_id": row.event_id},
            opened_at=self._runtime.now(),
        )
        return _Outcome(row.id, self._not_applied(row, f"not handled: {problem}"), case=case)

    async def _store_arrivals(self, rows: list[MessageRow]) -> list[None]:
        # A repeat writes nothing, and a transaction's commit still waits until the standby has the first copy.
        async with self._database.transaction() as connection:
            await store.save_arrivals(connection, rows)
        return [None] * len(rows)

    async def _record_tries(self, outcomes: list[_Outcome]) -> list[None]:
        async with self._database.transaction() as connection:
            await queue.record(connection, [each.case for each in outcomes if each.case])
            await store.save(InShard(HOME, connection), [each.unsaved for each in outcomes if each.unsaved])
            await store.delete_at_home(
                connection, [each.message_id for each in outcomes if each.is_in_another_shard]
            )
            await store.reschedule(connection, {each.message_id: each.due_at for each in outcomes})
            if self._shards.is_sharded:
                stalls = [stall for each in outcomes for stall in each.stalls]
                await store.record_stalls(connection, [each.message_id for each in outcomes], stalls)
        return [None] * len(outcomes)

    async def _load(self, message_id: str) -> MessageRow:
        for shard in await each_shard(self._database):
            if rows := await store.load(shard, [message_id]):
                return rows[0]
        raise NotFound("message", message_id)

    def _verify_again(self, channel: str, content: Content) -> Signature:
        if not content.signature_headers:
            return Signature.NOT_KEPT
        with suppress(BadSignature):
            if channel in self._channels:
                self._channels[channel].verify(content.signature_headers, content.body)
                return Signature.VALID
        return Signature.NO_MATCHING_SECRET

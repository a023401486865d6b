"""Webhooks from aggregators: check the signature, store once, answer, and work afterwards."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import partial
from hashlib import sha256

import structlog
from msgspec import Struct

from ekbaar.cases import queue
from ekbaar.cases.queue import Case, Closing
from ekbaar.core.errors import NotFound, Unavailable
from ekbaar.core.sources import Sources
from ekbaar.core.work import LEASE, Job
from ekbaar.db.batching import batched_read, batched_write
from ekbaar.db.pool import Connection, Database
from ekbaar.db.rows import as_json
from ekbaar.payments.change import Change, Trouble
from ekbaar.payments.desk import Desk
from ekbaar.payments.records import Cause, Payment
from ekbaar.payments.rules import checks, results
from ekbaar.payments.rules.news import News
from ekbaar.providers.errors import Unreadable
from ekbaar.providers.interface import ChargeState, Report
from ekbaar.providers.routing import Router

log = structlog.get_logger()

_MESSAGES_AT_ONCE = 512
# Honest retries are over within a day. An older signature may be on a copy that somebody kept.
_BELIEVED_FOR = timedelta(hours=48)
# A webhook can beat the reply that tells us its order's id. These tries span about an hour.
_MAX_TRIES = 14
_FIRST_RETRY_SECONDS = 0.5
_MOST_RETRY_SECONDS = 20 * 60


class _Message(Struct, frozen=True, kw_only=True):
    id: str
    provider: str
    event_id: str | None
    body: bytes
    signed_at: datetime | None
    received_at: datetime
    tries: int = 0


class _Outcome(Struct, frozen=True, kw_only=True):
    id: str
    outcome: str
    checkout_id: str | None = None
    due_at: datetime | None = None
    case: Case | Closing | None = None


class MessageView(Struct, frozen=True, kw_only=True):
    id: str
    provider: str
    event_id: str | None
    body: str
    received_at: datetime
    checkout_id: str | None
    tries: int
    outcome: str | None
    due_at: datetime | None


class _NotYet(Exception):
    """The message may make sense later."""


class Inbox:
    def __init__(self, database: Database, sources: Sources, desk: Desk, router: Router) -> None:
        self._database = database
        self._sources = sources
        self._desk = desk
        self._connectors = router.connectors
        self._store = batched_write(database, _store)
        self._record = batched_write(database, _record)
        self._attempt_for = batched_read(database, _attempts_for)

    async def receive(self, provider: str, headers: Mapping[str, str], body: bytes) -> None:
        if provider not in self._connectors:
            raise NotFound("aggregator", provider)
        envelope = self._connectors[provider].open_webhook(headers, body)
        await self._store(
            _Message(
                id=self._sources.new_id("msg"),
                provider=provider,
                event_id=envelope.event_id,
                body=envelope.body,
                signed_at=envelope.signed_at,
                received_at=self._sources.now(),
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
        """For when the cause has been mended. Handling a message again does no harm."""
        async with self._database.connection() as connection:
            await connection.execute(
                "UPDATE inbox SET due_at = $2 WHERE id = $1", message_id, self._sources.now()
            )
        return await self.get(message_id)

    def job(self) -> Job[_Message]:
        return Job("inbox", self._claim, self._handle, self._next_due, _MESSAGES_AT_ONCE)

    async def _claim(self, at_most: int) -> list[_Message]:
        now = self._sources.now()
        async with self._database.connection() as connection:
            rows = await connection.fetch(_CLAIM, now, now + LEASE, at_most)
        return sorted((_Message(**row) for row in rows), key=lambda message: message.id)

    async def _handle(self, message: _Message) -> None:
        try:
            outcome = await self._apply(message)
        except Unreadable as error:
            outcome = self._give_up(message, str(error))
        except _NotYet as error:
            outcome = self._try_again(message, str(error))
        except Unavailable:
            raise
        except Exception as error:
            log.exception("message not handled", message_id=message.id)
            outcome = self._try_again(message, f"Ekbaar failed with {type(error).__name__}")
        await self._record(outcome)

    async def _apply(self, message: _Message) -> _Outcome:
        if message.provider not in self._connectors:
            raise Unreadable(f"{message.provider} is no longer in the settings")
        report = self._connectors[message.provider].read_webhook(message.body)
        if report is None:
            return self._done(message, "ignored", None)

        attempt_id = await self._attempt_for((message.provider, _handle_of(report)))
        if attempt_id is None:
            if message.tries >= _MAX_TRIES and not _moves_money(report):
                return self._done(message, "ignored", None)  # somebody else's order on the same account
            raise _NotYet("it names no order or payment of ours")
        is_believed = message.signed_at and message.received_at - message.signed_at <= _BELIEVED_FOR
        rule = partial(results.apply_webhook, news=News(report)) if is_believed else _only_ask
        applied = await self._desk.change(Payment, attempt_id, Cause.WEBHOOK, lambda c: rule(c, attempt_id))
        if not applied.result:
            raise _NotYet("it is about a capture that the aggregator has not shown us")
        return self._done(message, "applied" if is_believed else "too old: checked", applied.sale.checkout.id)

    def _done(self, message: _Message, outcome: str, checkout_id: str | None) -> _Outcome:
        closing = Closing(
            kind=Trouble.MESSAGE_NOT_HANDLED,
            subject=message.id,
            closed_at=self._sources.now(),
            resolution="Handled.",
        )
        return _Outcome(
            id=message.id,
            outcome=outcome,
            checkout_id=checkout_id,
            case=closing if message.tries > 1 else None,
        )

    def _try_again(self, message: _Message, problem: str) -> _Outcome:
        if message.tries >= _MAX_TRIES:
            return self._give_up(message, problem)
        pause = self._sources.backoff(
            message.tries, first_seconds=_FIRST_RETRY_SECONDS, most_seconds=_MOST_RETRY_SECONDS
        )
        return _Outcome(id=message.id, outcome=f"waiting: {problem}", due_at=self._sources.now() + pause)

    def _give_up(self, message: _Message, problem: str) -> _Outcome:
        case = Case(
            id=self._sources.new_id("case"),
            kind=Trouble.MESSAGE_NOT_HANDLED,
            subject=message.id,
            summary=f"A webhook from {message.provider} was not handled. Read it at /v1/inbox/{message.id}.",
            ours={"problem": problem, "tries": message.tries},
            theirs={"event_id": message.event_id},
            opened_at=self._sources.now(),
        )
        return _Outcome(id=message.id, outcome=f"not handled: {problem}", case=case)

    async def _next_due(self) -> datetime | None:
        async with self._database.connection() as connection:
            due_at: datetime | None = await connection.fetchval(
                "SELECT min(due_at) FROM inbox WHERE due_at IS NOT NULL"
            )
        return due_at


def _only_ask(change: Change, attempt_id: str) -> bool:
    checks.check_now(change, change.sale.get(Payment, attempt_id), in_full=True)
    return True


def _handle_of(report: Report) -> str:
    """The aggregator's id for the order, or failing that for one of its charges."""
    charge_ids = [each.id for each in report.charges] + [each.charge_id for each in report.refunds]
    return report.order_id or next(iter(charge_ids), "")


def _moves_money(report: Report) -> bool:
    is_captured = any(charge.state is ChargeState.CAPTURED for charge in report.charges)
    return is_captured or bool(report.refunds or report.disputes or report.surprises)


_CLAIM = f"""
    UPDATE inbox SET due_at = $2, tries = tries + 1 WHERE id = ANY(ARRAY(
        SELECT id FROM inbox WHERE due_at <= $1 ORDER BY due_at LIMIT $3 FOR UPDATE SKIP LOCKED
    ))
    RETURNING {", ".join(_Message.__struct_fields__)}
"""


async def _store(connection: Connection, messages: list[_Message]) -> None:
    # In order of digest, so that two processes storing the same messages cannot each wait for the other.
    rows = sorted(
        (
            sha256(m.provider.encode() + m.body).digest(),
            m.id,
            m.provider,
            m.event_id,
            m.body,
            m.signed_at,
            m.received_at,
        )
        for m in messages
    )
    await connection.execute(
        """
        INSERT INTO inbox (digest, id, provider, event_id, body, signed_at, received_at, due_at)
        SELECT *, received_at FROM unnest(
            $1::bytea[], $2::text[], $3::text[], $4::text[], $5::bytea[], $6::timestamptz[], $7::timestamptz[]
        ) AS message (digest, id, provider, event_id, body, signed_at, received_at)
        ON CONFLICT (digest) DO NOTHING
        """,
        *zip(*rows, strict=True),
    )


async def _record(connection: Connection, outcomes: list[_Outcome]) -> None:
    # Cases first: if we die in between, the message is handled again and finds its case there.
    await queue.record(connection, [each.case for each in outcomes if each.case])
    await connection.execute(
        """
        UPDATE inbox SET outcome = handled.outcome, checkout_id = handled.checkout_id, due_at = handled.due_at
        FROM json_populate_recordset(NULL::inbox, $1) AS handled WHERE inbox.id = handled.id
        """,
        as_json(outcomes),
    )


async def _attempts_for(connection: Connection, wanted: list[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """By aggregator and handle. An aggregator may use our own reference as its order's id."""
    rows = await connection.fetch(
        """
        SELECT provider, provider_order_id, attempt_id FROM payments WHERE provider_order_id = ANY($1)
        UNION ALL SELECT provider, id, attempt_id FROM payments WHERE id = ANY($1)
        UNION ALL SELECT provider, id, attempt_id FROM charges WHERE id = ANY($1)
        """,
        [handle for _, handle in wanted],
    )
    return {(provider, handle): attempt_id for provider, handle, attempt_id in rows}

"""A freeze from beginning to end: any doubt begins one, unless a witness ends it.

After a loss, or a real doubt, only two people lift it.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.backoffice.recovery.lost_bank_files import check_before_lifting
from ekbaar.backoffice.recovery.records import (
    RECOVERIES,
    RECOVERY_ITEMS,
    SEARCHES,
    CaseType,
    Recovery,
    RecoveryItem,
    Search,
    note_loss,
)
from ekbaar.backoffice.recovery.witness import Witness
from ekbaar.core.clock import IST
from ekbaar.core.errors import Conflict, Invalid
from ekbaar.core.money import format_paise
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR, transaction_as
from ekbaar.infra.cases import queue
from ekbaar.infra.cases.queue import Case, CaseClosure
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.payouts.id_series import ensure_seed, load_series
from ekbaar.providers.freeze import Alarm, Freeze, read_freeze
from ekbaar.providers.payout_providers import payout_channel

# Our clocks and the aggregators' may differ by this much.
_CLOCK_MARGIN = timedelta(minutes=5)
# An alarm does not say when the other copy began. This is as long as an aggregator repeats a webhook.
_BEFORE_ALARM = timedelta(days=1)
_SIGNS_OF_A_COPY = (Alarm.PAYOUT_UNKNOWN, Alarm.PAYOUT_ID_TAKEN)
# A search that finds nothing ends in seconds, and should leave no case behind.
_CASE_AFTER = timedelta(minutes=10)
# How long a list may lag. For this long a refund is looked for before it is sent.
_LIST_LAG = timedelta(hours=1)
# After a real loss we do not trust the lists at all, until settlements have covered the time that was lost.
_WARY_AFTER_LOSS = timedelta(days=7)
_STRAYS_SHOWN = 100_000  # some tens of megabytes

_BEAT = """
    INSERT INTO pulse (vouched_at, database_oid, is_witnessed)
    SELECT $1, oid, EXISTS (SELECT FROM marks) FROM pg_database WHERE datname = current_database()
    ON CONFLICT (is_only) DO UPDATE SET
        is_witnessed = excluded.is_witnessed,
        vouched_at = excluded.vouched_at, server_started_at = excluded.server_started_at,
        database_oid = excluded.database_oid, written_by = excluded.written_by, written_at = excluded.written_at
"""
_UNHEARD = """
    SELECT id FROM searches WHERE due_at IS NOT NULL AND id = ANY($1)
    UNION SELECT channel FROM leads WHERE due_at IS NOT NULL AND channel = ANY($1)
    ORDER BY 1
"""


class Orphan(Struct, frozen=True, kw_only=True):
    id: str  # the payment's or the payout's
    channel: str
    order_id: str | None
    payee_id: str | None
    amount_paise: int


class RecoveryStatus(Struct, frozen=True, kw_only=True):
    freeze: Freeze | None
    latest: Recovery | None
    unheard: dict[str, str | None]  # each aggregator that has more to tell, with its last error
    strays: list[Orphan]


class CannotLift(Conflict):
    code = "cannot_lift"


@dataclass(frozen=True, slots=True)
class Freezes:
    database: Database
    runtime: Runtime
    settings: Settings
    witness: Witness

    @property
    def channels(self) -> list[str]:
        return [*self.settings.providers, *map(payout_channel, self.settings.payout_apis)]

    async def beat(self) -> bool:
        """Vouch for the database as it is now, or begin a freeze if it is in doubt. True if one began."""
        now = self.runtime.now()
        async with transaction_as(self.database, SYSTEM_ACTOR, now) as connection:
            return await self._take_up_doubts(connection, now)

    async def begin(self, actor: str, since: datetime | None, *, hold: bool = True) -> None:
        now = self.runtime.now()
        if since and since > now:
            raise Invalid("since", "is in the future")
        async with transaction_as(self.database, actor, now) as connection:
            await self._take_up_doubts(connection, now)
            # A worker may have been first. Its freeze may even be over, and is then gone through again.
            recent = await RECOVERIES.select(
                connection, "WHERE wary_until > $1 ORDER BY vouched_at LIMIT 1", now
            )
            await self._begin(
                connection, "by_hand", since or (recent[0].vouched_at if recent else now), hold, now
            )

    async def is_search_over(self) -> Recovery | None:
        """The freeze, if it is still marked as searching though every aggregator has been heard."""
        async with self.database.connection() as connection:
            recovery = await _current(connection)
            if recovery and recovery.is_searching and not await connection.fetch(_UNHEARD, self.channels):
                return recovery
        return None

    async def review(self, searched: Recovery | None) -> bool:
        """Lift the freeze if nothing stands in the way, or else see that people know. True if it has moved on.

        `searched` is as `is_search_over` gave it, if all that must follow a search has been done.
        """
        now = self.runtime.now()
        async with transaction_as(self.database, SYSTEM_ACTOR, now) as connection:
            await advisory_lock(connection, "recovery")
            if (before := await _current(connection)) is None:
                return False
            recovery, unheard = before, await connection.fetch(_UNHEARD, self.channels)
            if searched and searched.began_at == recovery.began_at and not unheard:
                recovery = replace(recovery, is_searching=False)
                await connection.execute(
                    "UPDATE recoveries SET is_searching = false WHERE id = $1", recovery.id
                )
            has_strays = await connection.fetchval(
                "SELECT EXISTS (SELECT FROM leads WHERE is_stray AND NOT is_excused)"
            )
            if not (recovery.is_searching or unheard or recovery.is_held or has_strays):
                await self._lift(connection, recovery, "Nothing is left unexplained.", now)
                return True
            if recovery.has_lost and before.is_searching and not recovery.is_searching:
                await self._open_case(connection, CaseType.RESTORED, recovery, _what_was_lost(recovery))
            is_heard = not (recovery.is_searching or unheard)
            if recovery.is_held or is_heard or now - recovery.began_at >= _CASE_AFTER:
                summary = "Payouts and refunds are frozen. `ekbaar recovery status` says what they wait for."
                await self._open_case(connection, CaseType.FROZEN, recovery, summary)
        return recovery != before

    async def lift_by_hand(self, connection: Connection, last_at_bank: str | None = None) -> str:
        """On two people's word, and the summary that they see. No word covers a payout that may be paid again."""
        await advisory_lock(connection, "recovery")
        freeze, recovery = await read_freeze(connection), await _current(connection)
        if freeze is None:
            raise CannotLift("Nothing is frozen.")
        if recovery is None or freeze.stage == "unnoticed":
            raise CannotLift("No worker has taken the freeze up yet. Start one.")
        unheard = [channel for (channel,) in await connection.fetch(_UNHEARD, self.channels)]
        if payers := [each for each in unheard if each not in self.settings.providers]:
            raise CannotLift(f"{' and '.join(payers)} must first say what has been paid out.")
        if await connection.fetchval("SELECT EXISTS (SELECT FROM leads WHERE is_stray AND clue ? 'payout')"):
            raise CannotLift(
                "A forgotten payout is not yet put down to anybody. Ask for `adopt_payout` first."
            )
        caution = await check_before_lifting(connection, self.settings, last_at_bank)
        recovery = replace(recovery, last_at_bank=last_at_bank if caution else None)
        ((count, paise),) = await connection.fetch(
            "SELECT count(*), coalesce(sum(amount_paise), 0)::bigint FROM leads WHERE is_stray"
        )
        await connection.execute("UPDATE leads SET is_excused = true WHERE is_stray")
        await self._lift(connection, recovery, "Two people lifted the freeze.", self.runtime.now(), unheard)
        return " ".join(
            [
                f"Let payouts and refunds go again, ending freeze {recovery.id} of {_shown(recovery.began_at)}.",
                f"Check that every pause, hold and change of bank account since {_shown(recovery.vouched_at)} "
                "has been made again.",
                *filter(None, [caution]),
                *(
                    [f"Forgotten payments that have no checkout: {count}, of {format_paise(paise)}."]
                    if count
                    else []
                ),
                *(f"{each} has not said what it took and refunded." for each in unheard),
            ]
        )

    async def status(self) -> RecoveryStatus:
        async with self.database.snapshot() as connection:
            latest = await RECOVERIES.select(connection, "ORDER BY id DESC LIMIT 1")
            errors = await connection.fetch(
                f"""
                SELECT id, coalesce(
                    (SELECT error FROM searches WHERE searches.id = unheard.id),
                    (SELECT max(error) FROM leads WHERE channel = unheard.id)
                ) FROM ({_UNHEARD}) AS unheard
                """,
                self.channels,
            )
            strays = await RECOVERY_ITEMS.select(
                connection, "WHERE is_stray ORDER BY id LIMIT $1", _STRAYS_SHOWN
            )
            return RecoveryStatus(
                freeze=await read_freeze(connection),
                latest=latest[0] if latest else None,
                unheard={row[0]: row[1] for row in errors},
                strays=[_stray(each) for each in strays],
            )

    async def _take_up_doubts(self, connection: Connection, now: datetime) -> bool:
        """The doubt ends in the transaction in which the freeze begins, so there is no instant with neither."""
        await advisory_lock(connection, "recovery")
        await self.witness.testify(connection)
        doubts = await connection.fetch("SELECT cause, vouched_at FROM doubts")
        for cause, vouched_at in doubts:
            hold = cause in list(Alarm) or await self.witness.is_doubt_real(connection)
            since = vouched_at - _BEFORE_ALARM * (cause in _SIGNS_OF_A_COPY)
            await self._begin(connection, cause, since, hold, now)
            if cause == Alarm.COMMITS_LOST:
                await note_loss(connection)
            await connection.execute("DELETE FROM alarms WHERE cause = $1", cause)
        await connection.execute(_BEAT, now)
        await ensure_seed(connection, self.runtime)
        return bool(doubts)

    async def _begin(
        self, connection: Connection, cause: str, vouched_at: datetime, hold: bool, now: datetime
    ) -> None:
        """A freeze that is on is widened, and its searches start again."""
        recovery = Recovery(
            id=self.runtime.new_id("rcv"), cause=cause, vouched_at=vouched_at, began_at=now, is_held=hold
        )
        issued = {
            payout_channel(name): (await load_series(connection, self.runtime, name)).issued
            for name in self.settings.payout_apis
        }
        if earlier := await _current(connection):
            recovery = replace(
                earlier,
                cause=cause,
                vouched_at=min(earlier.vouched_at, vouched_at),
                began_at=now,
                is_held=earlier.is_held or hold,
                is_searching=True,
            )
        await RECOVERIES.save(connection, [recovery])

        # A call that left just before the doubt may still be on its way.
        providers = [*self.settings.providers.values(), *self.settings.payout_apis.values()]
        start_at = now + timedelta(seconds=max((each.timeout_seconds for each in providers), default=0))
        unfinished = await SEARCHES.select(connection, "WHERE due_at IS NOT NULL")
        searches = [
            Search(
                id=channel,
                since=min(
                    [
                        recovery.vouched_at - _CLOCK_MARGIN,
                        *(each.since for each in unfinished if each.id == channel),
                    ]
                ),
                until=start_at + _CLOCK_MARGIN,
                payouts=min(
                    [issued.get(channel, 0), *(each.payouts for each in unfinished if each.id == channel)]
                ),
                due_at=start_at,
            )
            for channel in self.channels
        ]
        await SEARCHES.save(connection, searches)

    async def _lift(
        self,
        connection: Connection,
        recovery: Recovery,
        why: str,
        now: datetime,
        unheard: Collection[str] = (),
    ) -> None:
        is_serious = recovery.has_lost or recovery.is_held or bool(unheard)
        wary_until = now + (_WARY_AFTER_LOSS if is_serious else _LIST_LAG)
        await RECOVERIES.save(
            connection, [replace(recovery, is_searching=False, lifted_at=now, wary_until=wary_until)]
        )
        await queue.record(
            connection,
            [CaseClosure(kind=CaseType.FROZEN, subject=recovery.id, closed_at=now, resolution=why)],
        )
        if not recovery.has_lost:
            return
        if recovery.is_searching:
            await self._open_case(connection, CaseType.RESTORED, recovery, _what_was_lost(recovery))
        # Once more, for what the lists did not show yet, and for buyers who still held a forgotten way to pay.
        await connection.execute(
            "UPDATE searches SET cursor = NULL, until = $2, due_at = $2 WHERE id = ANY($1) AND due_at IS NULL",
            list(self.settings.providers),
            now + _LIST_LAG,
        )

    async def _open_case(
        self, connection: Connection, kind: CaseType, recovery: Recovery, summary: str
    ) -> None:
        case = Case(
            id=self.runtime.new_id("case"),
            kind=kind,
            subject=recovery.id,
            summary=summary,
            ours={"cause": recovery.cause, "vouched_at": recovery.vouched_at},
            opened_at=self.runtime.now(),
        )
        await queue.record(connection, [case])


async def _current(connection: Connection) -> Recovery | None:
    found = await RECOVERIES.select(connection, "WHERE lifted_at IS NULL")
    return found[0] if found else None


def _what_was_lost(recovery: Recovery) -> str:
    return (
        f"The database lost what happened after {_shown(recovery.vouched_at)}. Payments, refunds and payouts are "
        "found again. Deliveries, holds, pauses and changes to sellers and bank accounts are not: make them again "
        "before the freeze is lifted."
    )


def _stray(lead: RecoveryItem) -> Orphan:
    return Orphan(
        id=lead.clue.reference or "",
        channel=lead.channel,
        order_id=lead.order_id,
        payee_id=lead.clue.payout.payee_id if lead.clue.payout else None,
        amount_paise=lead.amount_paise or 0,
    )


def _shown(instant: datetime) -> str:
    return f"{instant.astimezone(IST):%Y-%m-%d %H:%M:%S} IST"

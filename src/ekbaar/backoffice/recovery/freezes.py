"""Beginning and lifting a freeze. Any restore signal that no witness clears begins one.

After a loss, or if one cannot be ruled out, the freeze is held: only two operators can lift it.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec import Struct, field
from msgspec.structs import replace

from ekbaar.backoffice.recovery import records
from ekbaar.backoffice.recovery.lost_bank_files import check_before_lifting
from ekbaar.backoffice.recovery.records import RECOVERIES, SEARCHES, Recovery, RecoveryCaseType, Search
from ekbaar.backoffice.recovery.witness import Witness
from ekbaar.core.clock import IST
from ekbaar.core.errors import Conflict, Invalid
from ekbaar.core.money import format_paise
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR, transaction_as
from ekbaar.infra.cases import queue
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.payouts.id_series import ensure_seed, load_series
from ekbaar.providers.freeze import Alarm, Freeze, read_freeze
from ekbaar.providers.payout_providers import payout_channel

# Our clocks and the aggregators' may differ by this much.
_CLOCK_MARGIN = timedelta(minutes=5)
# An alarm does not say when the other copy began. This is as long as an aggregator retries a webhook.
_BEFORE_ALARM = timedelta(days=1)
_SIGNS_OF_A_COPY = (Alarm.PAYOUT_UNKNOWN, Alarm.PAYOUT_ID_TAKEN)
# A search that finds nothing ends in seconds, and should leave no case behind.
_CASE_AFTER = timedelta(minutes=10)
# How long an aggregator's lists may lag. For this long after a freeze, a refund is looked up before it is sent.
_LIST_LAG = timedelta(hours=1)
# After a real loss we do not trust the lists at all, until settlements have covered the time that was lost.
_CHECK_AFTER_LOSS = timedelta(days=7)
_ORPHANS_SHOWN = 100_000  # some tens of megabytes

_HEARTBEAT = """
    INSERT INTO heartbeat (consistent_at, database_oid, is_witnessed)
    SELECT $1, oid, EXISTS (SELECT FROM commit_markers) FROM pg_database WHERE datname = current_database()
    ON CONFLICT (is_only) DO UPDATE SET
        is_witnessed = excluded.is_witnessed,
        consistent_at = excluded.consistent_at, server_started_at = excluded.server_started_at,
        database_oid = excluded.database_oid, written_by = excluded.written_by, written_at = excluded.written_at
"""
_CURRENT = "WHERE lifted_at IS NULL"
_UNFINISHED = """
    SELECT id FROM searches WHERE due_at IS NOT NULL AND id = ANY($1)
    UNION SELECT channel FROM recovery_items WHERE due_at IS NOT NULL AND channel = ANY($1)
    ORDER BY 1
"""
_LAST_ERRORS = f"""
    SELECT id, coalesce(
        (SELECT error FROM searches WHERE searches.id = unfinished.id),
        (SELECT max(error) FROM recovery_items WHERE channel = unfinished.id)
    ) FROM ({_UNFINISHED}) AS unfinished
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
    # The channels that are still being searched, each with its last error.
    unfinished: dict[str, str | None] = field(name="unheard")
    orphans: list[Orphan] = field(name="strays")


class CannotLift(Conflict):
    """Nothing is frozen, or the recovery has steps left. `ekbaar recovery status` says what it waits for."""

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

    async def heartbeat(self) -> bool:
        """Record that the database is consistent now, or begin a freeze if there is a signal. True if one began."""
        now = self.runtime.now()
        async with transaction_as(self.database, SYSTEM_ACTOR, now) as connection:
            return await self._heartbeat(connection, now)

    async def begin(self, actor: str, since: datetime | None, *, hold: bool = True) -> None:
        now = self.runtime.now()
        if since and since > now:
            raise Invalid("since", "is in the future")
        async with transaction_as(self.database, actor, now) as connection:
            await self._heartbeat(connection, now)
            # A worker may have noticed first. If its freeze is already over, that period is searched again.
            recent = await connection.fetchval(
                "SELECT min(consistent_at) FROM recoveries WHERE check_before_send_until > $1", now
            )
            await self._begin(connection, "by_hand", since or recent or now, hold, now)

    async def find_searched(self) -> Recovery | None:
        """The freeze, if it is still marked as searching though every channel has finished."""
        recovery = await RECOVERIES.first(self.database, f"{_CURRENT} AND is_searching")
        return recovery if recovery and not await self.database.fetch(_UNFINISHED, self.channels) else None

    async def review(self, searched: Recovery | None) -> bool:
        """Lift the freeze if nothing blocks it, or else open a case. True if its state has changed.

        `searched` is the result of `find_searched`, once the steps that follow a search are done.
        """
        now = self.runtime.now()
        async with transaction_as(self.database, SYSTEM_ACTOR, now) as connection:
            await advisory_lock(connection, "recovery")
            if (before := await RECOVERIES.first(connection, _CURRENT)) is None:
                return False
            recovery, unfinished = before, await connection.fetch(_UNFINISHED, self.channels)
            if searched and searched.began_at == recovery.began_at and not unfinished:
                recovery = replace(recovery, is_searching=False)
                await connection.execute(f"UPDATE recoveries SET is_searching = false {_CURRENT}")
            has_orphans = await connection.fetchval(
                "SELECT EXISTS (SELECT FROM recovery_items WHERE is_orphan AND NOT is_excused)"
            )
            if not (recovery.is_searching or unfinished or recovery.is_held or has_orphans):
                await self._lift(connection, recovery, "Nothing is left unexplained.")
                return True
            if recovery.has_lost and before.is_searching and not recovery.is_searching:
                await self._open_loss_case(connection, recovery)
            is_search_done = not (recovery.is_searching or unfinished)
            if recovery.is_held or is_search_done or now - recovery.began_at >= _CASE_AFTER:
                summary = "Payouts and refunds are frozen. `ekbaar recovery status` says what they wait for."
                await self._open_case(connection, RecoveryCaseType.FROZEN, recovery, summary)
        return recovery != before

    async def lift_by_hand(self, connection: Connection, last_at_bank: str | None = None) -> str:
        """For the approval `lift_freeze`. Returns its summary. It is refused while a payout could be paid twice."""
        await advisory_lock(connection, "recovery")
        freeze, recovery = await read_freeze(connection), await RECOVERIES.first(connection, _CURRENT)
        if freeze is None:
            raise CannotLift("Nothing is frozen.")
        if recovery is None or freeze.stage == "unnoticed":
            raise CannotLift("No worker has taken the freeze up yet. Start one.")
        unfinished = [channel for (channel,) in await connection.fetch(_UNFINISHED, self.channels)]
        if payout_channels := [each for each in unfinished if each not in self.settings.providers]:
            raise CannotLift(f"{' and '.join(payout_channels)} must first say what has been paid out.")
        if await connection.fetchval(
            "SELECT EXISTS (SELECT FROM recovery_items WHERE is_orphan AND evidence ? 'payout')"
        ):
            raise CannotLift("An orphaned payout has no payee yet. Ask for `adopt_payout` first.")
        caution = await check_before_lifting(connection, self.settings, last_at_bank)
        recovery = replace(recovery, last_at_bank=last_at_bank if caution else None)
        ((count, paise),) = await connection.fetch(
            "SELECT count(*), coalesce(sum(amount_paise), 0)::bigint FROM recovery_items WHERE is_orphan"
        )
        await connection.execute("UPDATE recovery_items SET is_excused = true WHERE is_orphan")
        await self._lift(connection, recovery, "Two people lifted the freeze.", is_early=bool(unfinished))
        sentences = [
            f"Let payouts and refunds go again, ending freeze {recovery.id} of {_in_ist(recovery.began_at)}.",
            f"Check that every pause, hold and change of bank account since {_in_ist(recovery.consistent_at)} "
            "has been made again.",
            caution,
            f"Orphaned payments, which have no checkout: {count}, of {format_paise(paise)}." if count else "",
            *(f"{each} has not said what it took and refunded." for each in unfinished),
        ]
        return " ".join(filter(None, sentences))

    async def status(self) -> RecoveryStatus:
        async with self.database.snapshot() as connection:
            errors = await connection.fetch(_LAST_ERRORS, self.channels)
            orphans = await records.RECOVERY_ITEMS.select(
                connection, "WHERE is_orphan ORDER BY id LIMIT $1", _ORPHANS_SHOWN
            )
            return RecoveryStatus(
                freeze=await read_freeze(connection),
                latest=await RECOVERIES.first(connection, "ORDER BY id DESC LIMIT 1"),
                unfinished={row[0]: row[1] for row in errors},
                orphans=[_orphan(each) for each in orphans],
            )

    async def _heartbeat(self, connection: Connection, now: datetime) -> bool:
        """A signal is cleared in the transaction in which its freeze begins, so there is no instant with neither."""
        await advisory_lock(connection, "recovery")
        await self.witness.check_database(connection)
        signals = await connection.fetch("SELECT cause, consistent_at FROM restore_signals")
        for cause, consistent_at in signals:
            hold = cause in list(Alarm) or await self.witness.may_be_restored(connection)
            since = consistent_at - _BEFORE_ALARM * (cause in _SIGNS_OF_A_COPY)
            await self._begin(connection, cause, since, hold, now)
            if cause == Alarm.COMMITS_LOST:
                await records.record_loss(connection)
            await connection.execute("DELETE FROM outside_signals WHERE cause = $1", cause)
        await connection.execute(_HEARTBEAT, now)
        await ensure_seed(connection, self.runtime)
        return bool(signals)

    async def _begin(
        self, connection: Connection, cause: str, since: datetime, hold: bool, now: datetime
    ) -> None:
        """If there is a freeze already, its period is widened and its searches start again."""
        recovery = Recovery(id=self.runtime.new_id("rcv"), cause=cause, consistent_at=since, began_at=now)
        if earlier := await RECOVERIES.first(connection, _CURRENT):
            since, hold = min(since, earlier.consistent_at), hold or earlier.is_held
            recovery = replace(earlier, cause=cause, consistent_at=since, began_at=now, is_searching=True)
        await RECOVERIES.save(connection, [replace(recovery, is_held=hold)])

        issued = {
            payout_channel(name): (await load_series(connection, self.runtime, name)).issued
            for name in self.settings.payout_apis
        }
        # A call that was made just before the signal may still be in flight.
        providers = [*self.settings.providers.values(), *self.settings.payout_apis.values()]
        start_at = now + timedelta(seconds=max((each.timeout_seconds for each in providers), default=0))
        for channel in self.channels:
            first, last, payouts = since - _CLOCK_MARGIN, start_at + _CLOCK_MARGIN, issued.get(channel, 0)
            if running := await SEARCHES.first(connection, "WHERE id = $1 AND due_at IS NOT NULL", channel):
                first, payouts = min(first, running.since), min(payouts, running.payouts)
            search = Search(id=channel, since=first, until=last, payouts=payouts, due_at=start_at)
            await SEARCHES.save(connection, [search])

    async def _lift(
        self, connection: Connection, recovery: Recovery, why: str, *, is_early: bool = False
    ) -> None:
        """`is_early` means that some gateway's search has not finished."""
        now = self.runtime.now()
        until = now + (_CHECK_AFTER_LOSS if recovery.has_lost or recovery.is_held or is_early else _LIST_LAG)
        lifted = replace(recovery, is_searching=False, lifted_at=now, check_before_send_until=until)
        await RECOVERIES.save(connection, [lifted])
        await queue.close_case(connection, RecoveryCaseType.FROZEN, recovery.id, why, now)
        if not recovery.has_lost:
            return
        if recovery.is_searching:
            await self._open_loss_case(connection, recovery)
        # Search once more, for what the lists did not show yet, and for buyers who still had a lost attempt's link.
        await connection.execute(
            "UPDATE searches SET cursor = NULL, until = $2, due_at = $2 WHERE id = ANY($1) AND due_at IS NULL",
            list(self.settings.providers),
            now + _LIST_LAG,
        )

    async def _open_case(self, connection: Connection, kind: str, recovery: Recovery, summary: str) -> None:
        ours = {"cause": recovery.cause, "vouched_at": recovery.consistent_at}
        await queue.open_case(connection, self.runtime, kind, recovery.id, summary, ours=ours)

    async def _open_loss_case(self, connection: Connection, recovery: Recovery) -> None:
        summary = (
            f"The database lost what happened after {_in_ist(recovery.consistent_at)}. Payments, refunds and payouts "
            "are found again. Deliveries, holds, pauses and changes to sellers and bank accounts are not: make them "
            "again before the freeze is lifted."
        )
        await self._open_case(connection, RecoveryCaseType.RESTORED, recovery, summary)


def _orphan(item: records.RecoveryItem) -> Orphan:
    return Orphan(
        id=item.evidence.reference or "",
        channel=item.channel,
        order_id=item.order_id,
        payee_id=item.evidence.payout.payee_id if item.evidence.payout else None,
        amount_paise=item.amount_paise or 0,
    )


def _in_ist(instant: datetime) -> str:
    return f"{instant.astimezone(IST):%Y-%m-%d %H:%M:%S} IST"

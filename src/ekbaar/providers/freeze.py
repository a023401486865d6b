"""The freeze: no refund or payout is sent while a restore may have lost the record of one that was sent already.

The database computes its restore signals (the view `restore_signals`) on every read, so a freeze holds from the instant
of a restore, before any worker notices. `ekbaar.backoffice.recovery` lifts it: at once, if nothing was lost.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from enum import Enum, StrEnum, auto
from typing import Literal, TypeVar

from msgspec import Struct, field

from ekbaar.core.errors import Conflict
from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.witness_registry import await_witness
from ekbaar.infra.jobs.definitions import Job
from ekbaar.providers.interface.errors import RetryableError

T = TypeVar("T")

# The shortest freeze lasts about this long.
_RETRY_SECONDS = 5
# A failover takes less than this, which is too short for a decision about a payment to be made and then lost.
SHORT_GAP = timedelta(minutes=2)
# Buyers are waiting for some status checks, so recovery may not delay them for longer.
_CHECKS_HELD_FOR = timedelta(minutes=5)


class Freeze(Struct, frozen=True, kw_only=True):
    # unnoticed: no worker has begun recovery. searching: providers are being queried. waiting: for operators.
    stage: Literal["unnoticed", "searching", "waiting"]
    cause: str
    consistent_at: datetime = field(name="vouched_at")  # the database has all that was sent before it
    began_at: datetime  # the same, while it is unnoticed


class Frozen(Conflict):
    code = "money_frozen"
    message = (
        "Payouts and refunds are frozen, since the database may have been restored. "
        "See `ekbaar recovery status`."
    )


class Alarm(StrEnum):
    """Evidence from outside the database that it has lost data."""

    COMMITS_LOST = "commits_lost"
    BANK_FILE_UNCHECKED = "bank_file_unchecked"
    SHARD_DIVERGED = "shard_diverged"
    # From an aggregator: another copy of the database has sent money.
    PAYOUT_UNKNOWN = "payout_unknown"
    PAYOUT_ID_TAKEN = "payout_id_taken"


class FreezeState(Enum):
    OPEN = auto()
    RECENTLY_LIFTED = (
        auto()
    )  # until `check_before_send_until`: a provider's lists can lag, so check before sending
    WAITING = auto()  # the providers have answered, and operators must lift it
    SEARCHING = auto()

    @property
    def is_frozen(self) -> bool:
        return self in (FreezeState.WAITING, FreezeState.SEARCHING)


_FREEZE = """
    SELECT 'unnoticed' AS stage, cause, consistent_at, consistent_at AS began_at FROM restore_signals
    UNION ALL
    SELECT CASE WHEN is_searching THEN 'searching' ELSE 'waiting' END, cause, consistent_at, began_at
    FROM recoveries WHERE lifted_at IS NULL
    LIMIT 1
"""
_STATE = (
    f"SELECT (SELECT stage FROM ({_FREEZE}) AS found), (SELECT max(check_before_send_until) FROM recoveries)"
)


async def read_freeze(connection: Connection) -> Freeze | None:
    """None if money may be sent. Ask the primary: a standby is another server, so it always looks restored."""
    row = await connection.fetchrow(_FREEZE)
    return None if row is None else Freeze(**row)


async def raise_alarm(connection: Connection, alarm: Alarm) -> None:
    """Ignored during a search, which will find whatever was lost, unless a payout id is taken."""
    await connection.execute(
        """
        INSERT INTO outside_signals SELECT $1::text
        WHERE $2 OR NOT EXISTS (
            SELECT FROM restore_signals UNION ALL SELECT FROM recoveries WHERE lifted_at IS NULL AND is_searching
        )
        ON CONFLICT DO NOTHING
        """,
        alarm,
        alarm is Alarm.PAYOUT_ID_TAKEN,
    )


async def require_no_freeze(connection: Connection) -> None:
    if await read_freeze(connection):
        raise Frozen


class FreezeCheck:
    """The check that a worker makes before it sends money. Concurrent callers share one query."""

    def __init__(self, database: Database, runtime: Runtime) -> None:
        self._database = database
        self._runtime = runtime
        self._reader: Batcher[None, FreezeState] = Batcher(self._read)
        self._last = FreezeState.OPEN

    async def read_state(self) -> FreezeState:
        return await self._reader.submit(None)

    async def require_open(self) -> None:
        """Call between committing a send and making it: the commit may have gone to a new primary."""
        await await_witness(self._database)
        await self._raise_if_frozen()

    async def record_send(self) -> None:
        """For a send whose own transaction found no freeze. The witness may detect a restore only at this point."""
        if await await_witness(self._database):
            await self._raise_if_frozen()

    async def _raise_if_frozen(self) -> None:
        if (await self.read_state()).is_frozen:
            raise RetryableError("frozen", "the database may have been restored", _RETRY_SECONDS)

    def paused_while_frozen(self, job: Job[T]) -> Job[T]:
        """Once it has met a freeze, the job claims nothing until that is lifted. This is only an optimisation."""

        async def is_still_frozen() -> bool:
            return self._last.is_frozen and (await self.read_state()).is_frozen

        async def claim(at_most: int) -> Sequence[T]:
            return [] if await is_still_frozen() else await job.claim(at_most)

        async def next_due() -> datetime | None:
            return None if await is_still_frozen() else await job.next_due()

        return replace(job, claim=claim, next_due=next_due)

    def deferred_during_search(self, job: Job[T]) -> Job[T]:
        """For work that must wait until the providers have answered, such as expiring a checkout."""

        async def next_due() -> datetime | None:
            due_at = await job.next_due()
            is_due = due_at is not None and due_at <= self._runtime.now()
            return None if is_due and await self.read_state() is FreezeState.SEARCHING else due_at

        async def claim(at_most: int) -> Sequence[T]:
            due_at = await next_due()
            return await job.claim(at_most) if due_at and due_at <= self._runtime.now() else []

        return replace(job, claim=claim, next_due=next_due)

    def deferred_after_long_gap(self, job: Job[T]) -> Job[T]:
        """For status checks, which could book a payment that we had declined and refunded before the restore."""

        async def handle(item: T) -> None:
            if await self.read_state() is FreezeState.SEARCHING and await self._is_catching_up():
                return  # It is claimed again when its lease ends.
            await job.handle(item)

        return replace(job, handle=handle)

    async def _is_catching_up(self) -> bool:
        async with self._database.connection() as connection:
            freeze, now = await read_freeze(connection), self._runtime.now()
        if freeze is None:
            return False
        began_at = now if freeze.stage == "unnoticed" else freeze.began_at
        return began_at - freeze.consistent_at > SHORT_GAP and now - began_at < _CHECKS_HELD_FOR

    async def _read(self, callers: list[None]) -> list[FreezeState]:
        ((stage, check_before_send_until),) = await self._database.fetch(_STATE)
        if stage == "unnoticed":  # Our witness may know that nothing was lost.
            await await_witness(self._database)
            ((stage, check_before_send_until),) = await self._database.fetch(_STATE)
        if stage:
            self._last = FreezeState.WAITING if stage == "waiting" else FreezeState.SEARCHING
        elif check_before_send_until and self._runtime.now() < check_before_send_until:
            self._last = FreezeState.RECENTLY_LIFTED
        else:
            self._last = FreezeState.OPEN
        return [self._last] * len(callers)

"""Fetching settlements from the aggregators' APIs: each day since the last, and any recent day that has changed."""

import asyncio
from dataclasses import dataclass
from datetime import date, timedelta

import aiohttp
import structlog

from ekbaar.access.trail import ITSELF
from ekbaar.core.clock import day_of
from ekbaar.core.settings import Settings
from ekbaar.core.sources import Sources
from ekbaar.core.work import Progress
from ekbaar.db.pool import Database
from ekbaar.providers.allowance import Allowance
from ekbaar.providers.errors import NotNow, ProviderError
from ekbaar.providers.routing import Router
from ekbaar.providers.settlement_interface import BatchesUnlisted, SettlementBatch, SettlementSource
from ekbaar.providers.settlements import build_settlement_source
from ekbaar.providers.transport import Endpoint
from ekbaar.recon import settlement_intake
from ekbaar.recon.batches import BATCHES, Batch
from ekbaar.recon.originals import Originals
from ekbaar.recon.turns import in_turn

log = structlog.get_logger()

_DAY = timedelta(days=1)
# A batch that a bank returns is known to have failed within this many days.
_DAYS_WATCHED = 7
# Budgets are by the minute, so a longer wait than this is an aggregator telling us to go away.
_LONGEST_WAIT_SECONDS = 65


@dataclass(frozen=True, slots=True)
class _Patient:
    """A day is many pages, and cannot be taken up in the middle, so it waits for its budget."""

    allowance: Allowance

    @property
    def provider(self) -> str:
        return self.allowance.provider

    async def spend(self, endpoint: Endpoint) -> None:
        waited_seconds = 0.0
        while True:
            try:
                return await self.allowance.spend(endpoint)
            except NotNow as error:
                waited_seconds += error.retry_after_seconds
                if waited_seconds > _LONGEST_WAIT_SECONDS:
                    raise
                await asyncio.sleep(error.retry_after_seconds)

    async def pause(self, endpoint: Endpoint, seconds: float) -> None:
        await self.allowance.pause(endpoint, seconds)


class Pulls:
    def __init__(
        self,
        database: Database,
        sources: Sources,
        settings: Settings,
        originals: Originals,
        router: Router,
        session: aiohttp.ClientSession,
    ) -> None:
        self._database = database
        self._sources = sources
        self._originals = originals
        self._apis = {
            name: build_settlement_source(name, each, session, _Patient(router.allowances[name]))
            for name, each in settings.providers.items()
            if each.pull_settlements
        }

    async def pull(self, progress: Progress) -> bool:
        """False if an aggregator could not be heard to the end. What it did give is kept."""
        return all([await self._pull(provider, api, progress) for provider, api in self._apis.items()])

    async def _pull(self, provider: str, api: SettlementSource, progress: Progress) -> bool:
        today = day_of(self._sources.now())
        through = await self._through(provider, today)
        watched = _days(today - _DAYS_WATCHED * _DAY, through)
        error: ProviderError | None = None
        try:
            for day in _days(through + _DAY, today):
                error = await self._fetch(provider, api, day, progress) or error
                through = min(day, today - _DAY)
                await self._note(provider, through, error)
            for day in watched:
                if await self._has_changed(provider, api, day):
                    error = await self._fetch(provider, api, day, progress) or error
        except ProviderError as failure:
            error = failure
        if error:
            log.warning("settlements not fetched", provider=provider, reason=error.reason)
        await self._note(provider, through, error)
        return error is None

    async def _fetch(
        self, provider: str, api: SettlementSource, day: date, progress: Progress
    ) -> ProviderError | None:
        """Returns a failure that has left the day's lines whole."""
        stage, failure = f"Fetching {day} from {provider}", None
        with settlement_intake.open_spool() as spool:
            try:
                async for item in api.fetch(day):
                    spool.add([item])
                    progress(stage, spool.lines, None)
            except BatchesUnlisted as error:
                failure = error
            if spool.batches:
                draft = self._originals.draft(f"{provider}'s API, {day}", provider, ITSELF)
                async with in_turn(self._database) as connection:
                    if await settlement_intake.take_in(connection, provider, spool, draft.id):
                        await self._originals.keep(connection, draft, None)
        return failure

    async def _has_changed(self, provider: str, api: SettlementSource, day: date) -> bool:
        """The list of a day's batches is one call, where its lines may be thousands."""
        if not (listed := await api.list_batches(day)):
            return False
        async with self._database.connection() as connection:
            rows = await BATCHES.select(
                connection, "WHERE provider = $1 AND id = ANY($2)", provider, [batch.id for batch in listed]
            )
        known = {batch.id: batch for batch in rows}
        return any(batch.id not in known or _says_more(batch, known[batch.id]) for batch in listed)

    async def _through(self, provider: str, today: date) -> date:
        """The first time, we begin with our own books, or with the batches on their way when we moved in."""
        async with self._database.transaction() as connection:
            through: date = await connection.fetchval(
                """
                SELECT coalesce(
                    (SELECT through FROM settlement_pulls WHERE provider = $1),
                    least(
                        (SELECT min(day) FROM receivables WHERE provider = $1),
                        (SELECT day - $3::int FROM moving_in), $2
                    ) - 1
                )
                """,
                provider,
                today,
                _DAYS_WATCHED,
            )
        return through

    async def _note(self, provider: str, through: date, error: ProviderError | None) -> None:
        async with self._database.connection() as connection:
            await connection.execute(
                """
                INSERT INTO settlement_pulls AS known VALUES ($1, $2, $3)
                ON CONFLICT (provider) DO UPDATE SET through = greatest(known.through, $2), error = $3
                """,
                provider,
                through,
                str(error) if error else None,
            )


def _says_more(listed: SettlementBatch, known: Batch) -> bool:
    if known.is_reversed:  # It may have been sent again.
        return not (listed.is_reversed or known.lines)
    if listed.amount_paise is None:
        return listed.is_reversed or not known.lines
    return listed.is_reversed or not listed.amount_paise == known.stated_paise == known.net_paise


def _days(first: date, last: date) -> list[date]:
    return [first + number * _DAY for number in range((last - first).days + 1)]

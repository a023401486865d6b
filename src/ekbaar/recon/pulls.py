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
from ekbaar.providers.settlement_interface import SettlementSource
from ekbaar.providers.settlements import build_settlement_source
from ekbaar.providers.transport import Endpoint
from ekbaar.recon import settlement_intake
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
        today, error = day_of(self._sources.now()), None
        through = await self._through(provider, today)
        try:
            for day in _days(today - _DAYS_WATCHED * _DAY, through):
                if await self._has_changed(provider, api, day):
                    await self._fetch(provider, api, day, progress)
            for day in _days(through + _DAY, today):
                await self._fetch(provider, api, day, progress)
                through = min(day, today - _DAY)
                await self._note(provider, through, None)
        except ProviderError as failure:
            log.warning("settlements not fetched", provider=provider, reason=failure.reason)
            error = str(failure)
        await self._note(provider, through, error)
        return error is None

    async def _fetch(self, provider: str, api: SettlementSource, day: date, progress: Progress) -> None:
        stage = f"Fetching {day} from {provider}"
        with settlement_intake.open_spool() as spool:
            async for item in api.fetch(day):
                spool.add([item])
                progress(stage, spool.lines, None)
            if spool.batches:
                draft = self._originals.draft(f"{provider}'s API, {day}", provider, ITSELF)
                async with in_turn(self._database) as connection:
                    if await settlement_intake.take_in(connection, provider, spool, draft.id):
                        await self._originals.keep(connection, draft, None)

    async def _has_changed(self, provider: str, api: SettlementSource, day: date) -> bool:
        """The list of a day's batches is one call, where its lines may be thousands."""
        if not (listed := await api.list_batches(day)):
            return False
        async with self._database.connection() as connection:
            rows = await connection.fetch(
                "SELECT id, is_reversed, stated_paise = net_paise FROM batches WHERE provider = $1 AND id = ANY($2)",
                provider,
                [batch.id for batch in listed],
            )
        whole = {batch_id: is_reversed for batch_id, is_reversed, is_whole in rows if is_whole}
        return any(batch.id not in whole or batch.is_reversed > whole[batch.id] for batch in listed)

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

    async def _note(self, provider: str, through: date, error: str | None) -> None:
        async with self._database.connection() as connection:
            await connection.execute(
                """
                INSERT INTO settlement_pulls AS known VALUES ($1, $2, $3)
                ON CONFLICT (provider) DO UPDATE SET through = greatest(known.through, $2), error = $3
                """,
                provider,
                through,
                error,
            )


def _days(first: date, last: date) -> list[date]:
    return [first + number * _DAY for number in range((last - first).days + 1)]

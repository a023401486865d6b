"""Fetch settlements from the aggregators' APIs: each day not yet fetched, and any recent day that has changed."""

import asyncio
from dataclasses import dataclass
from datetime import date, timedelta

import aiohttp
import structlog

from ekbaar.backoffice.recon.importing import settlement_lines
from ekbaar.backoffice.recon.importing.source_files import SourceFiles
from ekbaar.backoffice.recon.locks import recon_transaction
from ekbaar.backoffice.recon.matching_settlements.batches import BATCHES, Batch
from ekbaar.core.clock import day_of
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR
from ekbaar.infra.db.pool import Database
from ekbaar.infra.jobs.definitions import Progress
from ekbaar.providers.interface.errors import ProviderError, RetryableError
from ekbaar.providers.interface.settlements import BatchesUnlisted, SettlementBatch, SettlementSource
from ekbaar.providers.rate_limiter import ProviderRateLimiter
from ekbaar.providers.registry import build_settlement_source
from ekbaar.providers.routing import Router
from ekbaar.providers.toolkit.transport import Endpoint

log = structlog.get_logger()

_DAY = timedelta(days=1)
# A batch that a bank returns is known to have failed within this many days.
_DAYS_RECHECKED = 7
# Rate limits are per minute, so a longer wait than this means that the aggregator is refusing us.
_MAX_WAIT_SECONDS = 65


@dataclass(frozen=True, slots=True)
class _WaitingRateLimiter:
    """Waits for the rate limit instead of failing, since a day is many pages and cannot be resumed in the middle."""

    rate_limiter: ProviderRateLimiter

    @property
    def provider(self) -> str:
        return self.rate_limiter.provider

    async def acquire(self, endpoint: Endpoint) -> None:
        waited_seconds = 0.0
        while True:
            try:
                return await self.rate_limiter.acquire(endpoint)
            except RetryableError as error:
                waited_seconds += error.retry_after_seconds
                if waited_seconds > _MAX_WAIT_SECONDS:
                    raise
                await asyncio.sleep(error.retry_after_seconds)

    async def pause(self, endpoint: Endpoint, seconds: float) -> None:
        await self.rate_limiter.pause(endpoint, seconds)


@dataclass(slots=True)
class _FetchedDays:
    """The days fetched after they ended: every day up to `through`, and those in `later`."""

    through: date
    later: set[date]

    def __contains__(self, day: date) -> bool:
        return day <= self.through or day in self.later

    def add(self, day: date) -> None:
        self.later.add(day)
        while self.through + _DAY in self.later:
            self.through += _DAY
            self.later.remove(self.through)


class SettlementPuller:
    def __init__(
        self,
        database: Database,
        runtime: Runtime,
        settings: Settings,
        source_files: SourceFiles,
        router: Router,
        session: aiohttp.ClientSession,
    ) -> None:
        self._database = database
        self._runtime = runtime
        self._source_files = source_files
        self._apis = {
            name: build_settlement_source(
                name, each, session, _WaitingRateLimiter(router.rate_limiters[name])
            )
            for name, each in settings.providers.items()
            if each.pull_settlements
        }

    async def pull(self, progress: Progress) -> bool:
        """False if any day could not be fetched. Whatever was fetched is kept."""
        return all([await self._pull(provider, api, progress) for provider, api in self._apis.items()])

    async def _pull(self, provider: str, api: SettlementSource, progress: Progress) -> bool:
        """A day that fails is left for the next run. Only a retryable error stops the days after it."""
        today = day_of(self._runtime.now())
        fetched = await self._load_fetched_days(provider, today)
        due = [day for day in _days(fetched.through + _DAY, today) if day not in fetched]
        recent = [day for day in _days(today - _DAYS_RECHECKED * _DAY, today) if day in fetched]
        errors: list[ProviderError] = []
        for day in (*due, *recent):
            is_due = day not in fetched
            try:
                if is_due or await self._has_changed(provider, api, day):
                    await self._fetch(provider, api, day, progress)
            except BatchesUnlisted as error:
                errors.append(error)
            except RetryableError as error:
                errors.append(error)
                break
            except ProviderError as error:
                if not await self._is_imported(provider, api, day):
                    errors.append(error)
                    continue
            if is_due and day < today:
                fetched.add(day)
                await self._save_progress(provider, fetched, _worst(errors))
        if worst := _worst(errors):
            log.warning("settlements not fetched", provider=provider, reason=worst.reason)
        await self._save_progress(provider, fetched, worst)
        return not errors

    async def _fetch(self, provider: str, api: SettlementSource, day: date, progress: Progress) -> None:
        """Raises `BatchesUnlisted` only once the day's lines are stored."""
        stage, failure = f"Fetching {day} from {provider}", None
        with settlement_lines.open_spool() as spool:
            try:
                async for item in api.fetch(day):
                    spool.add([item])
                    progress(stage, spool.lines, None)
            except BatchesUnlisted as error:
                failure = error
            if spool.batches:
                draft = self._source_files.draft(f"{provider}'s API, {day}", provider, SYSTEM_ACTOR)
                async with recon_transaction(self._database) as connection:
                    if await settlement_lines.load_and_store(connection, provider, spool, draft.id):
                        await self._source_files.store(connection, draft, None)
        if failure:
            raise failure

    async def _has_changed(self, provider: str, api: SettlementSource, day: date) -> bool:
        """Listing a day's batches is one call, where fetching its lines may be thousands."""
        pairs = await self._list_batches(provider, api, day)
        return any(known is None or _needs_fetching(listed, known) for listed, known in pairs)

    async def _is_imported(self, provider: str, api: SettlementSource, day: date) -> bool:
        """Whether an imported report has supplied every batch that is listed for the day, in full."""
        try:
            pairs = await self._list_batches(provider, api, day)
        except ProviderError:
            return False
        return bool(pairs) and all(
            known and (known.net_paise, known.is_reversed) == (listed.amount_paise, listed.is_reversed)
            for listed, known in pairs
        )

    async def _list_batches(
        self, provider: str, api: SettlementSource, day: date
    ) -> list[tuple[SettlementBatch, Batch | None]]:
        """Each of the day's batches as the aggregator lists it, and as we hold it."""
        if not (listed := await api.list_batches(day)):
            return []
        async with self._database.connection() as connection:
            rows = await BATCHES.select(
                connection, "WHERE provider = $1 AND id = ANY($2)", provider, [batch.id for batch in listed]
            )
        known = {batch.id: batch for batch in rows}
        return [(batch, known.get(batch.id)) for batch in listed]

    async def _load_fetched_days(self, provider: str, today: date) -> _FetchedDays:
        """The first pull starts at our oldest receivable, or at the batches in transit on the opening day."""
        async with self._database.transaction() as connection:
            ((through, later),) = await connection.fetch(
                """
                SELECT coalesce(
                    (SELECT through FROM settlement_pulls WHERE provider = $1),
                    least(
                        (SELECT min(day) FROM receivables WHERE provider = $1),
                        (SELECT day - $3::int FROM opening_day), $2
                    ) - 1
                ), (SELECT fetched FROM settlement_pulls WHERE provider = $1)
                """,
                provider,
                today,
                _DAYS_RECHECKED,
            )
        return _FetchedDays(through, set(later or ()))

    async def _save_progress(self, provider: str, fetched: _FetchedDays, error: ProviderError | None) -> None:
        await self._database.execute(
            """
            INSERT INTO settlement_pulls AS known VALUES ($1, $2, $3, $4)
            ON CONFLICT (provider) DO UPDATE SET through = greatest(known.through, $2), error = $3, fetched = $4
            """,
            provider,
            fetched.through,
            str(error) if error else None,
            sorted(fetched.later),
        )


def _worst(errors: list[ProviderError]) -> ProviderError | None:
    """The first error that cost us lines, if any did."""
    return min(errors, key=lambda each: isinstance(each, BatchesUnlisted), default=None)


def _needs_fetching(listed: SettlementBatch, known: Batch) -> bool:
    if known.is_reversed:  # It may have been sent again.
        return not (listed.is_reversed or known.lines)
    if listed.amount_paise is None:
        return listed.is_reversed or not known.lines
    return listed.is_reversed or not listed.amount_paise == known.stated_paise == known.net_paise


def _days(first: date, last: date) -> list[date]:
    return [first + number * _DAY for number in range((last - first).days + 1)]

"""Applies one aggregator's rate limits to its calls. Processes share the buckets, which are stored with its health."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

from ekbaar.core.errors import Unavailable
from ekbaar.providers.health import HealthStore, ProviderHealth
from ekbaar.providers.interface.errors import RetryableError
from ekbaar.providers.rate_limits import BUYERS_ENDPOINTS, RateLimits
from ekbaar.providers.toolkit.transport import Endpoint

# A check can take several calls. If the later ones could not wait a little, a tight limit would be used up by
# first calls alone.
_MAX_WAIT_SECONDS = 3
_MAX_WAITS = 20


class ProviderRateLimiter:
    def __init__(self, provider: str, limits: RateLimits, store: HealthStore) -> None:
        self.provider = provider
        self._store = store
        self.limits = limits

    async def acquire(self, endpoint: Endpoint) -> None:
        if endpoint in BUYERS_ENDPOINTS:
            return  # The router took their tokens when it chose the route.

        def take(health: Mapping[str, ProviderHealth], now: float) -> float:
            state = health[self.provider].buckets
            wait_seconds = self.limits.wait_seconds(state, [endpoint], now)
            if not wait_seconds:
                self.limits.take(state, [endpoint], now)
            return wait_seconds

        waited_seconds = 0.0
        for _ in range(_MAX_WAITS):
            if not (wait_seconds := await self._store.update(take)):
                return
            waited_seconds += wait_seconds
            if waited_seconds > _MAX_WAIT_SECONDS:
                break
            await asyncio.sleep(wait_seconds)
        raise RetryableError("budget_spent", f"no {endpoint} calls are left for now", wait_seconds)

    async def pause(self, endpoint: Endpoint, seconds: float) -> None:
        with suppress(Unavailable):  # The caller has the 429 to report, which matters more.
            await self._store.update(
                lambda health, now: health[self.provider].buckets.pause(endpoint, now + seconds)
            )

    async def available(self, endpoint: Endpoint, at_most: int) -> int:
        """How many rows that need such a call are worth claiming."""
        return await self._store.read(
            lambda health, now: self.limits.available(
                health[self.provider].buckets, endpoint, now, at_most=at_most
            )
        )

    async def ready_at(self, endpoint: Endpoint) -> datetime:
        def ready(health: Mapping[str, ProviderHealth], now: float) -> float:
            return now + self.limits.wait_seconds(health[self.provider].buckets, [endpoint], now)

        return datetime.fromtimestamp(await self._store.read(ready), UTC)

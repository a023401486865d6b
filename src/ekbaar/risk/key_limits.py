"""The rate limit on each API key.

A key's token bucket is a row of `key_buckets`. A process takes tokens from it in batches, so most calls cost no
statement, and each process can be at most one batch ahead of the limit.
"""

from collections import defaultdict
from dataclasses import dataclass

from ekbaar.core.errors import TooManyRequests
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import RiskSettings
from ekbaar.infra.access.keys import ApiKey
from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.pool import Database
from ekbaar.infra.token_bucket import TokenBucket

_BATCHES_IN_BUCKET = 20
_LARGEST_BATCH = 500

# Compare-and-swap, which holds no lock between statements. It also returns the row as it was, for another try.
_SWAP = """
    WITH swapped AS (
        INSERT INTO key_buckets AS bucket VALUES ($1, $3, $4)
        ON CONFLICT (key_id) DO UPDATE SET full_at = $3, as_of = $4 WHERE bucket.full_at = $2
        RETURNING true
    )
    SELECT EXISTS (SELECT FROM swapped), (SELECT ARRAY[full_at, as_of] FROM key_buckets WHERE key_id = $1)
"""


class RateLimited(TooManyRequests):
    """The API key has passed its limit on calls, or the address has passed nginx's. Send the same request again."""

    code = "rate_limited"

    def __init__(self, calls_per_minute: int, wait_seconds: float) -> None:
        super().__init__(f"This API key may make {calls_per_minute} calls a minute.", wait_seconds)


@dataclass(slots=True)
class _LocalState:
    tokens: int = 0  # taken from the bucket, and not used yet
    empty_until: float = 0  # calls are refused until then, without asking the database
    # The row, as this process last saw it.
    full_at: float = 0
    as_of: float = 0


class KeyRateLimiter:
    def __init__(self, database: Database, runtime: Runtime, settings: RiskSettings) -> None:
        self._database = database
        self._runtime = runtime
        self._settings = settings
        self._states = defaultdict[str, _LocalState](_LocalState)  # by key id, so it is bounded
        self._refiller = Batcher(self._acquire_with_refill)

    async def acquire(self, key: ApiKey) -> None:
        state = self._states[key.id]
        if state.tokens:
            state.tokens -= 1
        elif self._limit_of(key):
            if error := self._cached_error(key, state):
                raise error
            await self._refiller.submit(key)

    async def _acquire_with_refill(self, keys: list[ApiKey]) -> list[RateLimited | None]:
        outcomes: list[RateLimited | None] = []
        for key in keys:
            state = self._states[key.id]
            error = None if state.tokens else self._cached_error(key, state) or await self._refill(key, state)
            if error is None:
                state.tokens -= 1
            outcomes.append(error)
        return outcomes

    async def _refill(self, key: ApiKey, state: _LocalState) -> RateLimited | None:
        limit, now = self._limit_of(key), self._runtime.now().timestamp()
        bucket = TokenBucket.per_minute(limit)
        batch = min(max(int(bucket.size // _BATCHES_IN_BUCKET), 1), _LARGEST_BATCH)
        # A swap fails only if another process took a batch, so the loop ends at the latest when the bucket is empty.
        while not bucket.wait_seconds(state.full_at, as_of := max(state.as_of, now), batch):
            full_at = bucket.take(state.full_at, as_of, batch)
            ((is_swapped, stored),) = await self._database.fetch(_SWAP, key.id, state.full_at, full_at, as_of)
            if is_swapped:
                state.tokens += batch
                state.full_at, state.as_of = full_at, as_of
                return None
            state.full_at, state.as_of = stored or (0, 0)
        state.empty_until = now + batch * bucket.refill_seconds
        return RateLimited(limit, batch * bucket.refill_seconds)

    def _cached_error(self, key: ApiKey, state: _LocalState) -> RateLimited | None:
        wait_seconds = state.empty_until - self._runtime.now().timestamp()
        return RateLimited(self._limit_of(key), wait_seconds) if wait_seconds > 0 else None

    def _limit_of(self, key: ApiKey) -> int:
        return self._settings.applications.get(key.application, self._settings.key_calls_per_minute)

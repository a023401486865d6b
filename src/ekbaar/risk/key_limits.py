"""How many calls one API key may make.

Its bucket is in the database, refills steadily, and holds a tenth of a minute's calls. A process takes from it by
the handful, so most calls cost no statement, and each process can be at most one handful ahead of the limit.
"""

from collections import defaultdict
from dataclasses import dataclass

from ekbaar.core.errors import TooManyRequests
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import RiskSettings
from ekbaar.infra.access.keys import ApiKey
from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.pool import Database

_HANDFULS_IN_BUCKET = 20
_LARGEST_HANDFUL = 500

# $3 is how long a handful takes to refill, and $4 the whole bucket. The millisecond is for rounding.
# Time here never goes back, or a process whose clock is behind another's would find the bucket empty.
_TAKE = """
    INSERT INTO key_buckets AS bucket VALUES ($1, $2::float8 + $3::float8, $2)
    ON CONFLICT (key_id) DO UPDATE SET full_at = greatest(bucket.full_at, $2) + $3, as_of = greatest(bucket.as_of, $2)
    WHERE bucket.full_at + $3 <= greatest(bucket.as_of, $2) + $4::float8 + 0.001
    RETURNING true
"""


class RateLimited(TooManyRequests):
    code = "rate_limited"

    def __init__(self, calls_per_minute: int, wait_seconds: float) -> None:
        super().__init__(f"This API key may make {calls_per_minute} calls a minute.", wait_seconds)


@dataclass(slots=True)
class _Hand:
    calls: int = 0
    empty_until: float = 0  # till when the bucket is not worth asking


class KeyRateLimiter:
    def __init__(self, database: Database, runtime: Runtime, settings: RiskSettings) -> None:
        self._database = database
        self._runtime = runtime
        self._settings = settings
        self._hands = defaultdict[str, _Hand](_Hand)  # by key, so no more than were ever made
        self._refiller = Batcher(self._spend_refilling)

    async def acquire(self, key: ApiKey) -> None:
        hand = self._hands[key.id]
        if hand.calls:
            hand.calls -= 1
        elif self._limit_of(key):
            if refusal := self._refusal(key, hand):
                raise refusal
            await self._refiller.submit(key)

    async def _spend_refilling(self, keys: list[ApiKey]) -> list[RateLimited | None]:
        outcomes: list[RateLimited | None] = []
        for key in keys:
            hand = self._hands[key.id]
            refusal = None if hand.calls else self._refusal(key, hand) or await self._refill(key, hand)
            if refusal is None:
                hand.calls -= 1
            outcomes.append(refusal)
        return outcomes

    async def _refill(self, key: ApiKey, hand: _Hand) -> RateLimited | None:
        limit, now = self._limit_of(key), self._runtime.now().timestamp()
        size, gap_seconds = max(limit // 10, 1), 60 / limit
        handful = min(max(size // _HANDFULS_IN_BUCKET, 1), _LARGEST_HANDFUL)
        async with self._database.connection() as connection:
            is_taken = await connection.fetchval(
                _TAKE, key.id, now, handful * gap_seconds, size * gap_seconds
            )
        if is_taken:
            hand.calls += handful
            return None
        hand.empty_until = now + handful * gap_seconds
        return RateLimited(limit, handful * gap_seconds)

    def _refusal(self, key: ApiKey, hand: _Hand) -> RateLimited | None:
        wait_seconds = hand.empty_until - self._runtime.now().timestamp()
        return RateLimited(self._limit_of(key), wait_seconds) if wait_seconds > 0 else None

    def _limit_of(self, key: ApiKey) -> int:
        return self._settings.applications.get(key.application, self._settings.key_calls_per_minute)

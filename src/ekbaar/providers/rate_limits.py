"""How many calls an aggregator may be sent, and who gets them when they are scarce.

Each limit is a token bucket, so a backlog drains at the permitted rate and never in one burst. A call takes a token
from its endpoint's bucket, from `all`, and from `background` unless a buyer is waiting for it. Times are Unix seconds.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from math import floor

from msgspec import Struct

from ekbaar.core.errors import SetupError
from ekbaar.infra.token_bucket import TOLERANCE_SECONDS, TokenBucket
from ekbaar.providers.toolkit.transport import Endpoint

ALL = "all"
BACKGROUND = "background"
LIMIT_NAMES = (*Endpoint, ALL, BACKGROUND)

# For an aggregator that publishes no limit: enough to check an hour's outage in about an hour.
DEFAULT_LIMITS = {BACKGROUND: 1200}
BUYERS_ENDPOINTS = (Endpoint.ORDER, Endpoint.PAYMENT)


class BucketState(Struct):
    """One aggregator's buckets, by the limit's name. It is stored with the aggregator's health."""

    full_at: dict[str, float] = {}
    paused_until: dict[str, float] = {}
    as_of: float = 0  # the latest time that any process has seen

    def pause(self, endpoint: Endpoint, until: float) -> None:
        """After a 429. The limit may be on the whole account, so all background calls pause too."""
        for name in (endpoint, BACKGROUND):
            self.paused_until[name] = max(self.paused_until.get(name, 0), until)


class RateLimits:
    def __init__(self, per_minute: Mapping[str, int]) -> None:
        self._buckets = {
            name: TokenBucket.per_minute(limit, burst_included=True) for name, limit in per_minute.items()
        }
        self._background_buckets = dict(self._buckets)
        if shared := self._buckets.get(ALL):  # Half of it is reserved for buyers.
            self._background_buckets[ALL] = replace(shared, size=max(shared.size / 2, 1))

    def counts(self, calls: Sequence[Endpoint]) -> bool:
        """Whether any limit applies to these calls."""
        return any(name in self._buckets for name in _tokens(*calls))

    def wait_seconds(self, state: BucketState, calls: Sequence[Endpoint], now: float) -> float:
        """How long until all of these calls may be made. Zero means now."""
        buckets, waits = self._buckets_for(calls[0]), [0.0]
        for name, tokens in _tokens(*calls).items():
            waits.append(state.paused_until.get(name, 0) - now)
            if bucket := buckets.get(name):
                waits.append(bucket.wait_seconds(state.full_at.get(name, 0), max(now, state.as_of), tokens))
        return max(waits) if max(waits) > TOLERANCE_SECONDS else 0

    def available(self, state: BucketState, endpoint: Endpoint, now: float, *, at_most: int) -> int:
        """How many such calls may be made at once."""
        if self.wait_seconds(state, [endpoint], now):
            return 0
        counts = [
            floor(bucket.available(state.full_at.get(name, 0), max(now, state.as_of)))
            for name, bucket in self._buckets_for(endpoint).items()
            if name in _tokens(endpoint)
        ]
        return max(min([at_most, *counts]), 1)

    def take(self, state: BucketState, calls: Sequence[Endpoint], now: float, *, times: int = 1) -> None:
        """A negative `times` gives back calls that were not made after all."""
        for name, tokens in _tokens(*calls).items():
            if bucket := self._buckets.get(name):
                state.as_of = max(state.as_of, now)
                state.full_at[name] = bucket.take(state.full_at.get(name, 0), state.as_of, times * tokens)

    def _buckets_for(self, endpoint: Endpoint) -> Mapping[str, TokenBucket]:
        return self._buckets if endpoint in BUYERS_ENDPOINTS else self._background_buckets


def build_rate_limits(
    section: str, published: Mapping[str, int], configured: Mapping[str, int]
) -> RateLimits:
    if unknown := sorted(configured.keys() - set(LIMIT_NAMES)):
        raise SetupError(f"{section}.calls_per_minute has {unknown[0]}. Use: {', '.join(LIMIT_NAMES)}.")
    return RateLimits({**DEFAULT_LIMITS, **published, **configured})


@cache
def _tokens(*calls: Endpoint) -> Mapping[str, int]:
    """What these calls take from each bucket."""
    background = [BACKGROUND for call in calls if call not in BUYERS_ENDPOINTS]
    return Counter([*calls, *background, *[ALL] * len(calls)])

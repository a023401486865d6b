"""How many calls an aggregator may be sent, and who gets them when they are scarce.

Each limit is a bucket that refills steadily and holds a tenth of a minute's calls, so a backlog drains at
the permitted rate and never as a storm. Times are Unix seconds.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import floor

from msgspec import Struct

from ekbaar.core.errors import SetupError
from ekbaar.providers.toolkit.transport import Endpoint

ALL = "all"
BACKGROUND = "background"  # every call that no buyer is waiting for
LIMIT_NAMES = (*Endpoint, ALL, BACKGROUND)

# For an aggregator that publishes no limit: enough to check an hour's outage in about an hour.
DEFAULT_LIMITS = {BACKGROUND: 1200}
BUYERS_ENDPOINTS = (Endpoint.ORDER, Endpoint.PAYMENT)

# Arithmetic on Unix seconds is good to a fraction of a microsecond. A shorter wait than this is that error.
_TOLERANCE_SECONDS = 1e-4


class BucketState(Struct):
    full_at: dict[str, float] = {}  # when each bucket will have refilled
    paused_until: dict[str, float] = {}
    as_of: float = 0  # the latest time seen, or a process whose clock is behind would find every bucket empty

    def pause(self, endpoint: Endpoint, until: float) -> None:
        """The limit that we met may be on the whole account, so background calls all make way."""
        for name in (endpoint, BACKGROUND):
            self.paused_until[name] = max(self.paused_until.get(name, 0), until)


@dataclass(frozen=True, slots=True)
class RateLimits:
    per_minute: Mapping[str, int]

    def counts(self, calls: Sequence[Endpoint]) -> bool:
        return any(name in self.per_minute for name in _buckets(*calls))

    def wait_seconds(self, meter: BucketState, calls: Sequence[Endpoint], now: float) -> float:
        """How long until all of these calls may be made. Zero means now."""
        waits = [0.0]
        for name, count in _buckets(*calls).items():
            waits.append(meter.paused_until.get(name, 0) - now)
            if name in self.per_minute:
                usable = max(self._usable(name, calls), count)
                waits.append((self._used(meter, name, now) + count - usable) * self._gap_seconds(name))
        return max(waits) if max(waits) > _TOLERANCE_SECONDS else 0

    def room(self, meter: BucketState, endpoint: Endpoint, now: float, *, at_most: int) -> int:
        """How many such calls may be made at once."""
        if self.wait_seconds(meter, [endpoint], now):
            return 0
        limited = [name for name in _buckets(endpoint) if name in self.per_minute]
        rooms = [floor(self._usable(name, [endpoint]) - self._used(meter, name, now)) for name in limited]
        return max(min([at_most, *rooms]), 1)

    def take(self, meter: BucketState, calls: Sequence[Endpoint], now: float, *, times: int = 1) -> None:
        """A negative `times` gives back calls that were not made after all."""
        for name, count in _buckets(*calls).items():
            if name in self.per_minute:
                meter.as_of = max(meter.as_of, now)
                start = max(meter.full_at.get(name, 0), meter.as_of)
                meter.full_at[name] = start + times * count * self._gap_seconds(name)

    def _size(self, name: str) -> int:
        return max(self.per_minute[name] // 10, 1)

    def _gap_seconds(self, name: str) -> float:
        """A full bucket and a minute's refill together stay within the limit, however the minute is cut."""
        return 60 / (self.per_minute[name] - self._size(name) + 1)

    def _usable(self, name: str, calls: Sequence[Endpoint]) -> float:
        """Half of the bucket that everybody shares is kept for buyers."""
        is_shared_with_buyers = name == ALL and calls[0] not in BUYERS_ENDPOINTS
        return max(self._size(name) / 2, 1) if is_shared_with_buyers else self._size(name)

    def _used(self, meter: BucketState, name: str, now: float) -> float:
        return max(meter.full_at.get(name, 0) - max(now, meter.as_of), 0) / self._gap_seconds(name)


def build_rate_limits(
    section: str, published: Mapping[str, int], configured: Mapping[str, int]
) -> RateLimits:
    if unknown := sorted(configured.keys() - set(LIMIT_NAMES)):
        raise SetupError(f"{section}.calls_per_minute has {unknown[0]}. Use: {', '.join(LIMIT_NAMES)}.")
    return RateLimits({**DEFAULT_LIMITS, **published, **configured})


@cache
def _buckets(*calls: Endpoint) -> Mapping[str, int]:
    background = [BACKGROUND for call in calls if call not in BUYERS_ENDPOINTS]
    return Counter([*calls, *background, *[ALL] * len(calls)])

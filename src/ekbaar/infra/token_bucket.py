"""The arithmetic of a token bucket, for API keys' and providers' rate limits.

A bucket's whole state is `full_at`, the time at which it will have refilled (the generic cell rate algorithm). Its
user stores that, together with the latest time that any process has seen, and passes the later of that time and its own
as `now`. Otherwise a process whose clock is behind would find the bucket empty. Times are Unix seconds.
"""

from dataclasses import dataclass
from typing import Self

# Arithmetic on Unix seconds is good to a fraction of a microsecond. A shorter wait than this is rounding error.
TOLERANCE_SECONDS = 1e-4


@dataclass(frozen=True, slots=True)
class TokenBucket:
    size: float
    refill_seconds: float  # for one token

    @classmethod
    def per_minute(cls, limit: int, *, burst_included: bool = False) -> Self:
        """It holds a tenth of a minute's tokens.

        With `burst_included` it refills more slowly, so that a full bucket and a minute's refill stay within the limit.
        """
        size = max(limit // 10, 1)
        return cls(size, 60 / (limit - size + 1 if burst_included else limit))

    def available(self, full_at: float, now: float) -> float:
        return self.size - max(full_at - now, 0) / self.refill_seconds

    def wait_seconds(self, full_at: float, now: float, tokens: int) -> float:
        """Zero if they can be taken now. More than the bucket holds can be taken once it is full."""
        seconds = (min(tokens, self.size) - self.available(full_at, now)) * self.refill_seconds
        return seconds if seconds > TOLERANCE_SECONDS else 0

    def take(self, full_at: float, now: float, tokens: int) -> float:
        """The new `full_at`. A negative number gives tokens back."""
        return max(full_at, now) + tokens * self.refill_seconds

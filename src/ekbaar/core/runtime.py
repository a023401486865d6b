"""The clock, randomness, ids and jitter. They are passed in together, so that a simulation can replay any run."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import product
from random import Random, SystemRandom

from ekbaar.core.clock import Clock, SystemClock

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# Enough to spread a burst of retries, and little enough that a daily task stays within its hour.
_MAX_JITTER_SECONDS = 300
_RANDOM_BYTES = 10
# Ten bits at a time: a payment makes several ids, and `base64.b32hexencode` takes twice as long.
_PAIRS = ["".join(pair) for pair in product("0123456789abcdefghijklmnopqrstuv", repeat=2)]

# An id names its shard in its first twelve characters, which are its time and are never replaced by a mark. In shard 0
# the last of them is a base32hex digit. In any other, the last two hold the shard's number, and end in a later letter.
MAX_SHARDS = 128
_SHARD_AT = slice(-18, -16)
_SHARD_CODES = ["".join(pair[::-1]) for pair in product("wxyz", "0123456789abcdefghijklmnopqrstuv")]
_SHARDS = {code: shard for shard, code in enumerate(_SHARD_CODES)}
# The part of the time that those two characters would hold.
_SHARD_MICROSECONDS = 64


@dataclass(slots=True)
class Runtime:
    clock: Clock = field(default_factory=SystemClock)
    random: Random = field(default_factory=SystemRandom)
    _last_id_microseconds: int = 0

    def now(self) -> datetime:
        return self.clock.now()

    def new_id(self, prefix: str, shard: int = 0) -> str:
        """The prefix, then the time, then 80 random bits: ids sort by age and cannot be guessed.

        With a three-letter prefix an id is 32 characters, which leaves room for a suffix in the shortest
        reference field of any aggregator (36).
        """
        step = _SHARD_MICROSECONDS if shard else 1
        microseconds = max((self.clock.now() - _EPOCH) // _MICROSECOND, self._last_id_microseconds + step)
        self._last_id_microseconds = microseconds
        new_id = format_id(prefix, microseconds, self.random.randbytes(_RANDOM_BYTES))
        return new_id[: _SHARD_AT.start] + _SHARD_CODES[shard] + new_id[_SHARD_AT.stop :] if shard else new_id

    def new_token(self) -> str:
        """A secret of 192 random bits, safe in a URL or a header."""
        return self.random.randbytes(24).hex()

    def jittered(self, seconds: float) -> timedelta:
        """That long and up to a tenth more. Never less, since some waits are a provider's rule."""
        return timedelta(seconds=seconds + self.random.uniform(0, min(seconds / 10, _MAX_JITTER_SECONDS)))

    def backoff(self, failures: int, *, first_seconds: float, max_seconds: float) -> timedelta:
        """Exponential backoff with jitter: a wait in the upper half of a range that doubles with each failure."""
        ceiling = min(first_seconds * 2 ** min(failures - 1, 30), max_seconds)
        return timedelta(seconds=self.random.uniform(ceiling / 2, ceiling))


def shard_of(our_id: str) -> int:
    return _SHARDS.get(our_id[_SHARD_AT], 0)


def first_id_at(prefix: str, instant: datetime) -> str:
    """Ids sort by age, so this selects a table's rows by time with no index but its primary key."""
    return format_id(prefix, (instant - _EPOCH) // _MICROSECOND, bytes(_RANDOM_BYTES))


def format_id(prefix: str, number: int, tail: bytes) -> str:
    """Seven bytes of `number` and the ten of `tail`, in lower-case base32hex, which sorts as the bytes do."""
    bits = int.from_bytes(number.to_bytes(7) + tail) << 4
    return f"{prefix}_{''.join([_PAIRS[bits >> shift & 1023] for shift in range(130, -1, -10)])}"

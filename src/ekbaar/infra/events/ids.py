"""Event ids are derived from what happened, so an event that is emitted again after a restore has the same id."""

from base64 import b32hexencode
from hashlib import sha256

# Any id from `Runtime.new_id` starts with a prefix and then its time.
_PREFIX_LENGTH = 4
_TIME_LENGTH = 11
_DIGEST_LENGTH = 17
_NO_TIME = "evt_" + "0" * _TIME_LENGTH


def event_id(event_type: str, dated_by: str | None, *facts: object) -> str:
    """`dated_by` is an id that a restore cannot change. Its time keeps new events together in an index."""
    digest = b32hexencode(sha256(repr((str(event_type), dated_by, *map(str, facts))).encode()).digest()[:15])
    time = (dated_by or _NO_TIME)[_PREFIX_LENGTH:][:_TIME_LENGTH]
    return f"evt_{time}{digest.decode().lower()[:_DIGEST_LENGTH]}"


def next_occurrence(earlier_id: str) -> str:
    """The id for when exactly the same thing happens again."""
    return event_id("again", earlier_id)

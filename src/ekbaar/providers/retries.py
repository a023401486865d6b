"""When to retry, resend or check again in the background."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from ekbaar.core.runtime import Runtime
from ekbaar.providers.interface.errors import BadCredentials, ProviderError, Rejected, RetryableError

# A request that got no answer may still be in flight, or queued at the provider. For this long, "not found" from the
# provider proves nothing. No gateway or queue is known to keep a request nearly so long.
ARRIVES_WITHIN = timedelta(hours=1)
# A resend must arrive before its idempotency key expires, by the aggregator's clock and after a slow call.
_KEY_MARGIN = timedelta(minutes=10)
# Soon enough for a blip, and at most a quarter of an hour behind the end of an outage.
_FIRST_RETRY_SECONDS = 5
_MAX_RETRY_SECONDS = 15 * 60
# About two hours of errors. A shorter outage should not leave a case for every payment that it touched.
_ERRORS_BEFORE_CASE = 18
# About a week of them. After that the case stays open, and reconciliation has long since covered it.
_ERRORS_BEFORE_STOPPING = 900
_REJECTIONS_BEFORE_STOPPING = 60
_DAY_SECONDS = 24 * 60 * 60


@dataclass(frozen=True, slots=True)
class Retry:
    errors: int  # in a row
    due_at: datetime | None
    needs_person: bool = False


@dataclass(frozen=True, slots=True)
class Polling:
    """Status checks back off: each pause is as long as the wait so far, within these bounds."""

    shortest: timedelta
    longest: timedelta
    ends_after: timedelta

    def next_check(self, waited: timedelta, now: datetime, runtime: Runtime) -> datetime | None:
        pause = min(max(waited, self.shortest), self.longest)
        return now + runtime.jittered(pause.total_seconds()) if waited < self.ends_after else None


def resend_deadline(first_sent_at: datetime, idempotency_window: timedelta) -> datetime:
    return first_sent_at + idempotency_window - _KEY_MARGIN


def schedule_retry(error: ProviderError, errors: int, now: datetime, runtime: Runtime) -> Retry:
    """Being told to wait does not count as an error. A rejected look-up is retried only daily."""
    if isinstance(error, RetryableError) and error.retry_after_seconds:
        return Retry(errors, now + runtime.jittered(error.retry_after_seconds))
    errors += 1
    if errors >= (_REJECTIONS_BEFORE_STOPPING if isinstance(error, Rejected) else _ERRORS_BEFORE_STOPPING):
        return Retry(errors, None, needs_person=True)
    if isinstance(error, Rejected):
        return Retry(errors, now + runtime.jittered(_DAY_SECONDS), needs_person=True)
    pause = runtime.backoff(errors, first_seconds=_FIRST_RETRY_SECONDS, max_seconds=_MAX_RETRY_SECONDS)
    # Bad credentials get one case for the provider, not one for each row.
    return Retry(errors, now + pause, errors == _ERRORS_BEFORE_CASE and not isinstance(error, BadCredentials))

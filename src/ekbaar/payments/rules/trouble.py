"""What every kind of background call does when it gets no answer, and how breakers hear of attempts."""

from datetime import datetime, timedelta
from typing import TypeVar

from ekbaar.payments.change import Change, Trouble
from ekbaar.payments.records import Dispute, Payment, Refund
from ekbaar.providers.breakers import Fate
from ekbaar.providers.errors import BadCredentials, NotNow, ProviderError, Rejected
from ekbaar.providers.routing import Sighting

Called = TypeVar("Called", Payment, Refund, Dispute)

# Soon enough for a blip, and at most a quarter of an hour behind the end of an outage.
_FIRST_RETRY_SECONDS = 5
_MOST_RETRY_SECONDS = 15 * 60
# About two hours of errors. A shorter outage should not leave a case for every payment that it touched.
_ERRORS_BEFORE_CASE = 18
# About a week of them. Past that the case stands, and reconciliation has long since had its say.
_ERRORS_BEFORE_STOPPING = 900


def sight(change: Change, attempt: Payment, outcome: bool | Fate) -> None:
    change.sightings.append(
        Sighting(
            provider=attempt.provider,
            method=attempt.method,
            buyer_id=change.sale.checkout.buyer_id,
            started_at=attempt.created_at,
            outcome=outcome,
        )
    )


def retry_later(change: Change, record: Called, error: ProviderError) -> None:
    """A failed call settles nothing. One that was refused outright is not repeated, and needs a person."""
    note_bad_credentials(change, record.provider, error)
    if isinstance(error, NotNow) and error.retry_after_seconds:
        change.update(record, due_at=change.now + change.sources.jittered(error.retry_after_seconds))
        return
    errors = record.errors + 1
    is_refused = isinstance(error, Rejected)
    due_at = None if is_refused or errors >= _ERRORS_BEFORE_STOPPING else change.now + _pause(change, errors)
    change.update(record, errors=errors, due_at=due_at)
    if is_refused or (errors == _ERRORS_BEFORE_CASE and not isinstance(error, BadCredentials)):
        change.open_case(
            Trouble.CALLS_FAILING,
            record.id,
            record.amount_paise,
            f"{record.provider} will not tell us about {record.id}. Look it up on their dashboard.",
            ours={"status": record.status, "errors": errors},
            theirs={"error": str(error)},
        )


def note_answer(change: Change, record: Called) -> None:
    if record.errors:
        change.update(record, errors=0)
        change.close_case(Trouble.CALLS_FAILING, record.id, f"{record.provider} answered.")
        change.close_case(Trouble.BAD_CREDENTIALS, record.provider, f"{record.provider} accepted our key.")


def note_bad_credentials(change: Change, provider: str, error: ProviderError) -> None:
    if isinstance(error, BadCredentials):
        change.open_case(
            Trouble.BAD_CREDENTIALS,
            provider,
            None,
            f"{provider} refuses our key. Check providers.{provider}.key_id and key_secret.",
            ours={},
            theirs={"error": str(error)},
        )


def still_holds(record: Called, lease: datetime) -> bool:
    """A worker plans a row's next turn only if nothing else has planned it since the worker's claim."""
    return record.due_at == lease


def _pause(change: Change, errors: int) -> timedelta:
    return change.sources.backoff(
        errors, first_seconds=_FIRST_RETRY_SECONDS, most_seconds=_MOST_RETRY_SECONDS
    )

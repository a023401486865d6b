"""What every kind of background call does when it gets no answer, and how breakers hear of attempts."""

from datetime import datetime
from typing import TypeVar

from ekbaar.payments.change import Change, Trouble
from ekbaar.payments.records import Dispute, Payment, Refund
from ekbaar.providers.breakers import Call, Fate
from ekbaar.providers.errors import BadCredentials, ProviderError
from ekbaar.providers.retries import retry_after
from ekbaar.providers.routing import Sighting

Called = TypeVar("Called", Payment, Refund, Dispute)


def sight(change: Change, attempt: Payment, outcome: Call | Fate) -> None:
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
    """A failed call settles nothing."""
    note_bad_credentials(change, record.provider, error)
    retry = retry_after(error, record.errors, change.now, change.sources)
    change.update(record, errors=retry.errors, due_at=retry.due_at)
    if retry.needs_person:
        change.open_case(
            Trouble.CALLS_FAILING,
            record.id,
            record.amount_paise,
            f"{record.provider} will not tell us about {record.id}. Look it up on their dashboard.",
            ours={"status": record.status, "errors": retry.errors},
            theirs={"error": str(error)},
        )


def note_answer(change: Change, record: Called) -> None:
    if record.errors:
        change.update(record, errors=0)
        change.close_case(Trouble.CALLS_FAILING, record.id, f"{record.provider} answered.")
        change.close_case(Trouble.BAD_CREDENTIALS, record.provider, f"{record.provider} accepted our key.")


def note_result(change: Change, attempt: Payment) -> None:
    """However it came, it settles what our own questions could not."""
    if attempt.errors:
        change.close_case(Trouble.CALLS_FAILING, attempt.id, "The result has come.")
    if attempt.pending_reason == Trouble.UNKNOWN_STATUS:
        change.close_case(Trouble.UNKNOWN_STATUS, attempt.id, "The result has come.")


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

"""What follows from a call to an aggregator: retries, cases for calls that keep failing, and breaker samples."""

from datetime import datetime

from ekbaar.payments.change import CaseType, CheckoutChange
from ekbaar.payments.records import Dispute, Payment, Refund
from ekbaar.providers.circuit_breaker import AttemptOutcome, CallOutcome
from ekbaar.providers.interface.errors import BadCredentials, ProviderError
from ekbaar.providers.retries import schedule_retry
from ekbaar.providers.routing import BreakerSample

Polled = Payment | Refund | Dispute


def sample_for_breaker(
    change: CheckoutChange, attempt: Payment, outcome: CallOutcome | AttemptOutcome
) -> None:
    change.breaker_samples.append(
        BreakerSample(
            provider=attempt.provider,
            method=attempt.chosen_method,
            buyer_id=change.checkout.buyer_id,
            started_at=attempt.created_at,
            outcome=outcome,
        )
    )


def retry_later(change: CheckoutChange, record: Polled, error: ProviderError) -> None:
    """A failed call changes no status."""
    flag_bad_credentials(change, record.provider, error)
    retry = schedule_retry(error, record.errors, change.now, change.runtime)
    change.update(record, errors=retry.errors, due_at=retry.due_at)
    if retry.needs_person:
        change.open_case(
            CaseType.CALLS_FAILING,
            record.id,
            record.amount_paise,
            f"{record.provider} will not tell us about {record.id}. Look it up on their dashboard.",
            ours={"status": record.status, "errors": retry.errors},
            theirs={"error": str(error)},
        )


def clear_errors(change: CheckoutChange, record: Polled) -> None:
    if record.errors:
        change.update(record, errors=0)
        change.close_case(CaseType.CALLS_FAILING, record.id, f"{record.provider} answered.")
        change.close_case(CaseType.BAD_CREDENTIALS, record.provider, f"{record.provider} accepted our key.")


def close_result_cases(change: CheckoutChange, record: Payment | Refund) -> None:
    """A result has arrived, so failed or unreadable status checks no longer matter."""
    if record.errors:
        change.close_case(CaseType.CALLS_FAILING, record.id, "The result has come.")
    if record.pending_reason == CaseType.UNKNOWN_STATUS:
        change.close_case(CaseType.UNKNOWN_STATUS, record.id, "The result has come.")


def flag_bad_credentials(change: CheckoutChange, provider: str, error: ProviderError) -> None:
    if isinstance(error, BadCredentials):
        change.open_case(
            CaseType.BAD_CREDENTIALS,
            provider,
            None,
            f"{provider} refuses our key. Check providers.{provider}.key_id and key_secret.",
            ours={},
            theirs={"error": str(error)},
        )


def holds_lease(record: Polled, lease: datetime) -> bool:
    """A claim sets `due_at` to the lease's end. If it has changed since, the worker must not reschedule the row."""
    return record.due_at == lease

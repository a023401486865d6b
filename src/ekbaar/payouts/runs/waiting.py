"""What makes a run wait: a freeze, a pause or a lack of funds. Pure functions."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from ekbaar.core.money import format_paise
from ekbaar.payouts.effects import PayoutCaseType, PayoutEffects
from ekbaar.payouts.pauses import ALL_SELLERS, STOPPED_BY_AUDIT, Pause
from ekbaar.payouts.records import Run, RunStatus

# How soon a scheduled or approved run checks again on a pause or an empty account.
_RETRY_AFTER = timedelta(minutes=15)
# Most freezes end within seconds.
_RETRY_FROZEN_AFTER = timedelta(seconds=10)
# The backoff when the provider's balance cannot be fetched. After the last, the run goes ahead.
_FUNDS_BACKOFF = [timedelta(minutes=minutes) for minutes in (1, 2, 4, 8)]

FROZEN_NOTE = "Money is frozen, and a worker finishes the run when that ends. See `ekbaar recovery status`."


def wait_for_freeze(run: Run, now: datetime) -> Run:
    return replace(run, status="FROZEN", note=FROZEN_NOTE, due_at=now + _RETRY_FROZEN_AFTER)


def wait_for_pause(effects: PayoutEffects, run: Run, pause: Pause) -> Run:
    """This opens a case of its own, since the audit's closes when an audit passes, with payouts still stopped."""
    note = paused_note(pause)
    if pause.audit_failed_at and run.planned_paise:
        effects.open_case(PayoutCaseType.STOPPED, ALL_SELLERS, run.planned_paise, note, ours={}, theirs={})
    return _postpone(run, "PAUSED", note, effects.now)


def check_funds(effects: PayoutEffects, run: Run, *, is_answered: bool) -> Run:
    """If the provider never answers, the last balance that it gave this run is used."""
    if not is_answered and run.funds_errors < len(_FUNDS_BACKOFF):
        return replace(
            run,
            status="FUNDS_UNKNOWN",
            note=funds_unknown_note(run),
            funds_errors=run.funds_errors + 1,
            due_at=effects.now + _FUNDS_BACKOFF[run.funds_errors],
        )
    if is_unfunded(run):
        effects.open_case(
            PayoutCaseType.UNFUNDED,
            run.provider,
            run.needed_paise - (run.funds_paise or 0),
            unfunded_note(run),
            ours={"needed_paise": run.needed_paise, "fees_paise": run.fees_paise},
            theirs={"funds_paise": run.funds_paise},
        )
        return _postpone(run, "UNFUNDED", unfunded_note(run), effects.now)
    if run.funds_paise is not None:
        effects.close_case(PayoutCaseType.UNFUNDED, run.provider, "The account has enough.")
    return run


def is_unfunded(run: Run) -> bool:
    return run.funds_paise is not None and run.funds_paise < run.needed_paise


def paused_note(pause: Pause) -> str:
    if pause.audit_failed_at:
        return STOPPED_BY_AUDIT
    return "Payouts are paused for every seller. See `ekbaar payouts resume`."


def unfunded_note(run: Run) -> str:
    return (
        f"The run needs {format_paise(run.needed_paise)}, with about {format_paise(run.fees_paise)} of fees, and "
        f"{run.provider} has {format_paise(run.funds_paise or 0)}. Nobody has been paid. Top up the account."
    )


def funds_unknown_note(run: Run) -> str:
    return f"{run.provider} has not told its balance. A worker asks again for 15 minutes, and the run then goes ahead."


def _postpone(run: Run, status: RunStatus, note: str, now: datetime) -> Run:
    """Only a scheduled or approved run retries. Whoever requested any other sees its status."""
    retries = run.scheduled_for or run.approval_id
    return replace(run, status=status, note=note, due_at=now + _RETRY_AFTER if retries else None)

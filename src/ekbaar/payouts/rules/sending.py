"""Decide whether to send a payout, and record how the call went.

`lease` is the `due_at` that the worker's claim set. Once that has changed, the worker no longer owns the payout.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from ekbaar.infra.events.outbox import EventType
from ekbaar.payouts.gate import Stop
from ekbaar.payouts.records import KEY_EXPIRED, PayoutStatus
from ekbaar.payouts.rules import cases, results, transitions
from ekbaar.payouts.rules.cancelling import fail_and_recheck, may_arrive_until
from ekbaar.payouts.rules.transfer import Transfer
from ekbaar.providers.interface.errors import ProviderError, Rejected, RetryableError
from ekbaar.providers.interface.payouts import PayoutConnector, PayoutFault, PayoutUpdate
from ekbaar.providers.retries import Polling, resend_deadline, schedule_retry

_MAY_ARRIVE = "may_yet_arrive"
_FIRST_SEND = "sending"
# With a payout's tag, this fills the 30 characters of the shortest narration.
_SHOP_NAME_LENGTH = 13
_POLLING = Polling(shortest=timedelta(seconds=30), longest=timedelta(hours=6), ends_after=timedelta(days=100))
# A bank may take three working days over an IMPS.
_STUCK_AFTER = timedelta(days=5)


@dataclass(frozen=True, slots=True)
class Preflight:
    """What a worker learnt from the provider before deciding whether to send."""

    payee_id: str
    is_fee_billed_later: bool | None
    update: PayoutUpdate | None  # None if the payout has never been sent, or the status check did not find it
    asked_at: datetime


@dataclass(frozen=True, slots=True)
class Send:
    body: str
    passed_gate_at: datetime
    sent_before_at: datetime | None  # the last earlier send that may have had an effect


def plan_send(
    transfer: Transfer, lease: datetime, connector: PayoutConnector, preflight: Preflight, shop_name: str
) -> Send | None:
    """Return what to send once this is committed, if anything."""
    payee_ids = {connector.name: preflight.payee_id} | transfer.account.payee_ids
    transfer.account = replace(transfer.account, payee_ids=payee_ids)
    if transfer.payout.is_fee_billed_later is None:
        transfer.update(is_fee_billed_later=preflight.is_fee_billed_later)
    if preflight.update is not None:
        results.apply_update(transfer, preflight.update, asked_at=preflight.asked_at)

    payout, now = transfer.payout, transfer.effects.now
    if payout.due_at != lease:
        return None
    is_too_old = payout.sent_at and now >= resend_deadline(payout.sent_at, connector.idempotency_window)
    if payout.status is not PayoutStatus.PENDING:
        transfer.update(due_at=None, errors=0)
    elif payout.provider_payout_id:
        _schedule_check(transfer, is_at_provider=True)
    elif (stop := transfer.check_gate()) in (None, Stop.PAUSED) and is_too_old:
        _schedule_check(transfer, is_at_provider=False)
    elif stop:
        apply_stop(transfer, stop, preflight.asked_at)
    else:
        narration = f"{payout.tag} {shop_name[:_SHOP_NAME_LENGTH]}"
        body = payout.body or connector.payout_body(
            payout.id, preflight.payee_id, payout.amount_paise, payout.rail, narration
        )
        # The trigger `proved` on `payouts` checks this against the entries. `same_payout` keeps the body fixed.
        reason = "resending" if payout.sent_at else _FIRST_SEND
        transfer.update(body=body, sent_at=payout.sent_at or now, last_sent_at=now, reason=reason)
        if payout.body is None:
            transfer.emit(EventType.PAYOUT_SENT)
        return Send(body, now, payout.last_sent_at or payout.sent_at)
    return None


def apply_stop(transfer: Transfer, stop: Stop, asked_at: datetime) -> None:
    """The gate stopped it, so it waits or fails. If it was ever sent, a check at `asked_at` did not find it."""
    payout, facts = transfer.payout, transfer.facts
    if facts and stop in (Stop.NOT_BOOKED, Stop.NOT_PROVED):
        cases.open_unproved(transfer, facts)
    if stop is Stop.FROZEN:
        transfer.update(due_at=transfer.effects.now)  # It is first in line when the freeze ends.
    elif stop in (Stop.PAUSED, Stop.NOT_BOOKED):
        # Failing an unbooked payout would return money that was never set aside.
        transfer.update(reason=stop.value, due_at=None)
    elif until := may_arrive_until(payout, asked_at):
        transfer.update(reason=_MAY_ARRIVE, errors=0, due_at=until)
    else:
        fail_and_recheck(transfer, stop.value)


def apply_send_reply(transfer: Transfer, lease: datetime, reply: PayoutUpdate) -> None:
    results.apply_update(transfer, reply)
    if transfer.payout.due_at == lease:
        _schedule_check(transfer, is_at_provider=True)
    results.check_missing_fee(transfer, reply)


def apply_send_error(transfer: Transfer, lease: datetime, error: ProviderError, send: Send) -> None:
    if transfer.payout.due_at == lease and isinstance(error, RetryableError | Rejected):
        if isinstance(error, RetryableError) and transfer.payout.reason == _FIRST_SEND:
            # No send has had any effect, so the idempotency key's lifetime has yet to start.
            transfer.update(sent_at=None)
        transfer.update(last_sent_at=send.sent_before_at)
    apply_call_error(transfer, lease, error, was_status_check=False)


def apply_call_error(
    transfer: Transfer, lease: datetime, error: ProviderError, *, was_status_check: bool
) -> None:
    payout, effects = transfer.payout, transfer.effects
    if payout.due_at != lease:
        return
    if transfer.facts and transfer.facts.is_frozen:
        transfer.update(due_at=effects.now)
        return
    if isinstance(error, Rejected) and not was_status_check and payout.provider_payout_id is None:
        if payout.last_sent_at and (until := may_arrive_until(payout, effects.now)):
            transfer.update(reason=_MAY_ARRIVE, errors=0, due_at=until)
        elif payout.status is PayoutStatus.PENDING:
            transitions.mark_failed(transfer, str(error), PayoutFault.OTHER)
        return
    retry = schedule_retry(error, payout.errors, effects.now, effects.runtime)
    transfer.update(errors=retry.errors, due_at=retry.due_at)
    if payout.status is PayoutStatus.PENDING:
        transfer.update(reason=error.reason)
    if retry.needs_person:
        cases.open_stuck(transfer, f"{payout.provider} will not tell us about it", str(error))
    cases.open_if_bad_credentials(effects, payout.provider, error)


def _schedule_check(transfer: Transfer, *, is_at_provider: bool) -> None:
    payout, effects = transfer.payout, transfer.effects
    waited = effects.now - (payout.sent_at or payout.created_at)
    due_at = _POLLING.next_check(waited, effects.now, effects.runtime)
    transfer.update(reason="at_aggregator" if is_at_provider else KEY_EXPIRED, errors=0, due_at=due_at)
    if not is_at_provider:
        cases.open_stuck(transfer, "it is not at the aggregator, and is too old to resend")
    elif waited >= _STUCK_AFTER:
        cases.open_stuck(transfer, f"it has been pending for {waited.days} days")

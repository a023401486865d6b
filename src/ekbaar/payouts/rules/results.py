"""Apply what the provider or the bank says about a payout. Every source goes through `apply_update`."""

from datetime import date, datetime

from ekbaar.core.clock import start_of_day
from ekbaar.payouts.records import PayoutStatus
from ekbaar.payouts.rules import cases, transitions
from ekbaar.payouts.rules.transfer import Transfer
from ekbaar.providers.interface.payouts import PayoutFault, PayoutState, PayoutUpdate

RETURNED_ON_STATEMENT = "returned_on_statement"


def apply_update(
    transfer: Transfer, update: PayoutUpdate, *, asked_at: datetime | None = None, at: datetime | None = None
) -> None:
    """`asked_at` is given for a status check, and `at` for a line of a bank statement."""
    payout = transfer.payout
    our_payee_id = transfer.account.payee_ids.get(payout.provider)
    is_to_another = bool(our_payee_id and update.payee_id) and update.payee_id != our_payee_id
    if is_to_another or update.amount_paise != payout.amount_paise:
        transfer.effects.shows_fork |= payout.provider_payout_id is None
        _record_contradiction(transfer, update, "reports another amount or payee")
        return
    if update.unknown_statuses:
        _record_contradiction(transfer, update, "reports an unknown status")
        return
    transfer.update(provider_payout_id=payout.provider_payout_id or update.id, utr=payout.utr or update.utr)
    if payout.sent_at is None and update.id:  # It was sent, and a restore lost our record of that.
        transfer.update(sent_at=update.created_at or payout.created_at)
    if update.state is PayoutState.PAID:
        if payout.status is PayoutStatus.PENDING:
            transitions.mark_paid(transfer, at)
        elif payout.status is PayoutStatus.FAILED and asked_at and asked_at >= payout.changed_at:
            transitions.revive(transfer)
            what = "has paid it after all. It is booked, and the payee may now owe us"
            _record_contradiction(transfer, update, what)
        if transfer.payout.status is PayoutStatus.PAID and at is None:
            transitions.book_fees(transfer, update)
    elif update.state is PayoutState.FAILED:
        reason = update.failure_reason or "failed"
        if payout.status is PayoutStatus.PENDING:
            transitions.mark_failed(transfer, reason, update.fault)
        elif payout.status is PayoutStatus.PAID:
            transitions.mark_returned(transfer, reason, update.fault, at)
        if at is None:
            transitions.book_fees(transfer, update)


def apply_webhook(transfer: Transfer, update: PayoutUpdate, *, is_trusted: bool) -> None:
    """A failure frees the money to be paid again, so a webhook that reports one only schedules a status check."""
    status = transfer.payout.status
    if is_trusted and update.state is not PayoutState.FAILED and status is not PayoutStatus.FAILED:
        apply_update(transfer, update)
        check_missing_fee(transfer, update)
    elif (status, update.state) != (PayoutStatus.RETURNED, PayoutState.FAILED) or transfer.payout.fee_paise:
        transfer.update(due_at=transfer.effects.now)


def apply_statement(
    transfer: Transfer, debited_on: date | None, utr: str | None, returned_on: date | None
) -> None:
    """For a payout sent by API. `bank_files/rules.py` has the rule for one sent in a file."""

    def apply(state: PayoutState, day: date) -> None:
        payout = transfer.payout
        update = PayoutUpdate(
            id=None,
            reference=payout.id,
            state=state,
            amount_paise=payout.amount_paise,
            utr=utr,
            # A statement seldom says why. Until somebody knows, the account is not tried again.
            fault=PayoutFault.ACCOUNT,
            failure_reason=RETURNED_ON_STATEMENT,
        )
        apply_update(
            transfer, update, at=min(max(start_of_day(day), payout.created_at), transfer.effects.now)
        )

    if debited_on and transfer.payout.status is PayoutStatus.PENDING:
        apply(PayoutState.PAID, debited_on)
    if returned_on and transfer.payout.status is PayoutStatus.PAID:
        apply(PayoutState.FAILED, returned_on)


def check_missing_fee(transfer: Transfer, update: PayoutUpdate) -> None:
    """Schedule a status check if a webhook or a send's reply left out the fee."""
    payout = transfer.payout
    if update.fee_paise is None and payout.status is PayoutStatus.PAID and not payout.fee_journals:
        transfer.update(due_at=transfer.effects.now)


def _record_contradiction(transfer: Transfer, update: PayoutUpdate, what: str) -> None:
    transfer.update(provider_payout_id=transfer.payout.provider_payout_id or update.id)
    cases.open_contradicted(transfer, update, what)

"""What a bank file, the bank's response and its statement each do to one payout. Pure functions."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from ekbaar.infra.events.outbox import EventType
from ekbaar.payouts.bank_files.reading import Result, classify_fault
from ekbaar.payouts.bank_files.records import payout_reference
from ekbaar.payouts.gate import Stop
from ekbaar.payouts.records import AT_BANK, Payout, PayoutStatus
from ekbaar.payouts.rules import results, sending, transitions
from ekbaar.payouts.rules.cancelling import CANCELLED
from ekbaar.payouts.rules.transfer import Transfer
from ekbaar.providers.interface.payouts import PayoutFault, PayoutState, PayoutUpdate

_AWAITING_RELEASE = "awaiting_release"


class Outcome(StrEnum):
    """What one line of a response did."""

    PAID = "paid"
    REJECTED = "rejected"
    RETURNED = "returned"
    WAITING = "waiting"  # no result yet, or no UTR
    KNOWN = "known"
    ANOTHER_UTR = "another_utr"  # it is about a second transfer under the same reference
    IGNORED = "ignored"  # a rejection that may be of a second upload
    HELD_BACK = "held_back"  # a rejection that a debit on the statement contradicts


class StatementLines(Struct, frozen=True, kw_only=True):
    """A payout's statement lines, beyond those that its journals explain."""

    debits: int
    returns: int
    utr: str | None
    narration: str | None  # of the credits
    debited_at: datetime
    credited_at: datetime


def is_unsent(transfer: Transfer) -> bool:
    return transfer.payout.status is PayoutStatus.PENDING and transfer.payout.sent_at is None


def join_draft(transfer: Transfer, file_id: str) -> Payout | None:
    """None if it stays out. If the gate stops it, it waits or fails, just as before a send."""
    transfer.update(due_at=None)
    if not is_unsent(transfer) or transfer.payout.bank_file_id:
        return None
    stop = transfer.check_gate()
    if stop and stop is not Stop.FROZEN:  # A draft goes nowhere, and its release checks the gate again.
        sending.apply_stop(transfer, stop, transfer.effects.now)
        return None
    transfer.update(bank_file_id=file_id, reason=_AWAITING_RELEASE)
    return transfer.payout


def leave_draft(transfer: Transfer) -> None:
    transfer.update(bank_file_id=None)
    fail_if_pending(transfer, CANCELLED)


def fail_if_pending(transfer: Transfer, reason: str) -> None:
    """For a payout in a file that was never released, or that two operators say the bank never took."""
    if transfer.payout.status is PayoutStatus.PENDING:
        transitions.mark_failed(transfer, reason)


def release(transfer: Transfer) -> Transfer | None:
    """None if it is left out. A worker then makes it wait or fails it, so that a release books nothing."""
    if not is_unsent(transfer) or transfer.check_gate():
        due_at = transfer.effects.now if is_unsent(transfer) else None
        transfer.update(bank_file_id=None, due_at=due_at)
        return None
    transfer.update(last_sent_at=transfer.effects.now)  # This fires the trigger `proved` on `payouts`.
    mark_sent(transfer)
    return transfer


def mark_sent(transfer: Transfer) -> None:
    """Nothing tells us whether a released file has reached the bank, so its payouts count as sent."""
    reference = payout_reference(transfer.payout.id)
    transfer.update(provider_payout_id=reference, sent_at=transfer.effects.now, reason=AT_BANK, due_at=None)
    transfer.emit(EventType.PAYOUT_SENT)


def apply_response(
    transfer: Transfer, result: Result, our_ifsc_prefix: str | None, *, is_debited: bool
) -> Outcome:
    """Responses may come in any order, and a file that was uploaded twice has two that can disagree."""
    payout = transfer.payout
    has_left = payout.status in (PayoutStatus.PAID, PayoutStatus.RETURNED)
    # A transfer within one bank has no UTR to wait for.
    is_proved = result.utr is not None or transfer.account.ifsc[:4] == our_ifsc_prefix
    if result.verdict == "pending" or (result.verdict == "paid" and not is_proved):
        return Outcome.WAITING if payout.status is PayoutStatus.PENDING else Outcome.KNOWN
    if result.refuses_a_repeat:
        return Outcome.IGNORED
    if has_left and result.utr and payout.utr and result.utr != payout.utr:
        return Outcome.ANOTHER_UTR

    if result.verdict == "paid":
        if payout.status is PayoutStatus.FAILED and result.utr and payout.utr == result.utr:
            return Outcome.KNOWN  # A later response has said what became of this very transfer.
        transfer.update(utr=result.utr or payout.utr)
        _apply(transfer, PayoutState.PAID)
        return Outcome.KNOWN if has_left else Outcome.PAID

    if payout.status in (PayoutStatus.FAILED, PayoutStatus.RETURNED):
        return Outcome.KNOWN
    if has_left and result.verdict == "rejected" and result.utr is None:
        return Outcome.IGNORED
    if is_debited:
        return Outcome.HELD_BACK
    transfer.update(utr=payout.utr or result.utr)
    if result.verdict == "returned" and result.utr:
        _apply(transfer, PayoutState.PAID)
    _apply(transfer, PayoutState.FAILED, reason=result.reason or result.verdict, fault=result.fault)
    return Outcome.RETURNED if transfer.payout.status is PayoutStatus.RETURNED else Outcome.REJECTED


def apply_statement(transfer: Transfer, lines: StatementLines) -> None:
    """The first debit pays it, and each further one is a repeat. A credit undoes a repeat before the payout."""
    status, debits, returns = transfer.payout.status, lines.debits, lines.returns
    if status is PayoutStatus.FAILED:  # A bank may debit a line that it rejects, and credit it again.
        debits, returns = max(debits - returns, 0), 0
    if status in (PayoutStatus.PENDING, PayoutStatus.FAILED):
        if not debits:
            return
        transfer.update(utr=lines.utr or transfer.payout.utr)
        _apply(transfer, PayoutState.PAID, at=lines.debited_at)
        debits -= 1
    for _ in range(debits):
        transitions.book_repeat(transfer, lines.debited_at)
    for _ in range(returns):
        if transfer.payout.repeats > transfer.payout.repeats_returned:
            transitions.book_repeat_returned(transfer, lines.credited_at)
        else:
            reason, fault = results.RETURNED_ON_STATEMENT, classify_fault(lines.narration)
            _apply(transfer, PayoutState.FAILED, at=lines.credited_at, reason=reason, fault=fault)


def apply_repeats(transfer: Transfer, times: int, at: datetime) -> None:
    """Lines for its whole file have paid it this many more times or, if negative, recalled it."""
    for _ in range(abs(times)):
        (transitions.book_repeat if times > 0 else transitions.book_repeat_returned)(transfer, at)


def _apply(
    transfer: Transfer,
    state: PayoutState,
    *,
    at: datetime | None = None,
    reason: str | None = None,
    fault: PayoutFault | None = None,
) -> None:
    payout = transfer.payout
    update = PayoutUpdate(
        id=None,
        reference=payout.id,
        state=state,
        amount_paise=payout.amount_paise,
        fault=fault,
        failure_reason=reason,
    )
    results.apply_update(transfer, update, asked_at=max(transfer.effects.now, payout.changed_at), at=at)
    transfer.update(due_at=None)  # A bank has no status API.

"""A payout's changes of status, and every journal that it books."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from ekbaar.core.settings import BANK_FILE
from ekbaar.infra.events.outbox import EventType
from ekbaar.ledger import accounts
from ekbaar.ledger.journals import Journal, Line, credit, debit
from ekbaar.ledger.reversals import reversal_of
from ekbaar.payouts.effects import PayoutCaseType, PayoutEffects
from ekbaar.payouts.records import Payout, PayoutStatus
from ekbaar.payouts.rules.transfer import Transfer, payable_account
from ekbaar.providers.interface.payouts import PayoutFault, PayoutUpdate, Rail

# Each allowed transition, its event and the function that makes it. A payout starts PENDING, by `book_in_transit`.
TRANSITIONS = {
    (PayoutStatus.PENDING, PayoutStatus.PAID): EventType.PAYOUT_PAID,  # mark_paid
    (PayoutStatus.PENDING, PayoutStatus.FAILED): EventType.PAYOUT_FAILED,  # mark_failed
    (PayoutStatus.PAID, PayoutStatus.RETURNED): EventType.PAYOUT_RETURNED,  # mark_returned
    (PayoutStatus.FAILED, PayoutStatus.PAID): EventType.PAYOUT_PAID,  # revive
    (PayoutStatus.RETURNED, PayoutStatus.PAID): EventType.PAYOUT_PAID,  # undo_statement
}


def book_in_transit(effects: PayoutEffects, payout: Payout) -> None:
    """Set the money aside, so that no other run or request can spend it.

    Despite its kind, `payout_sent`, the journal is booked before any send. `payout_done` means that the money left.
    """
    effects.book("payout_sent", payout.id, _lines(payout, payable_account(payout), _in_transit(payout)))


def mark_paid(transfer: Transfer, at: datetime | None) -> None:
    """`at` is given for a statement line. That does not show the fee, so the provider is then asked for it."""
    payout, effects = transfer.payout, transfer.effects
    lines = _lines(payout, _in_transit(payout), _bank(payout))
    effects.book("payout_done", payout.id, lines, reference=payout.utr, occurred_at=at)
    _transition(transfer, PayoutStatus.PAID, None, check_again=at is not None)
    effects.close_case(PayoutCaseType.PAYOUT_FAILED, payout.seller_id or payout.id, f"Paid by {payout.id}.")


def mark_failed(transfer: Transfer, reason: str, fault: PayoutFault | None = None) -> None:
    payout = transfer.payout
    lines = _lines(payout, _in_transit(payout), payable_account(payout))
    transfer.effects.book("payout_failed", payout.id, lines)
    _transition(transfer, PayoutStatus.FAILED, reason)
    _apply_fault(transfer, fault)


def mark_returned(transfer: Transfer, reason: str, fault: PayoutFault | None, at: datetime | None) -> None:
    payout = transfer.payout
    lines = _lines(payout, _bank(payout), payable_account(payout))
    transfer.effects.book("payout_returned", payout.id, lines, reference=payout.utr, occurred_at=at)
    _transition(transfer, PayoutStatus.RETURNED, reason, check_again=at is not None)
    _apply_fault(transfer, fault)


def revive(transfer: Transfer) -> None:
    """The provider has paid a payout that we had failed. If the payee has been paid again since, it now owes us."""
    payout, effects = transfer.payout, transfer.effects
    lines = _lines(payout, payable_account(payout), _bank(payout))
    effects.book("payout_revived", payout.id, lines, reference=payout.utr)
    _transition(transfer, PayoutStatus.PAID, None)
    effects.close_case(PayoutCaseType.PAYOUT_FAILED, payout.seller_id or payout.id, f"Paid by {payout.id}.")


def undo_statement(
    transfer: Transfer, journals: Sequence[Journal], debits: int, credits_: int, is_returned: bool
) -> None:
    """Reverse the repeats and the return that a withdrawn statement's lines booked, among the payout's `journals`."""
    payout, effects = transfer.payout, transfer.effects

    def reverse(kind: str, keep: int) -> None:
        of_kind = [journal for journal in journals if journal.kind == kind]
        effects.journals += [reversal_of(journal, effects.now) for journal in of_kind[keep:]]

    repeats = max(payout.repeats - debits, 0)
    repeats_returned = min(max(payout.repeats_returned - (credits_ - is_returned), 0), repeats)
    reverse("payout_repeated", repeats)
    reverse("payout_repeat_returned", repeats_returned)
    transfer.update(repeats=repeats, repeats_returned=repeats_returned)
    if is_returned and payout.status is PayoutStatus.RETURNED:
        reverse("payout_returned", 0)
        # A provider with an API is asked again, since it may know of a true return.
        due_at = None if payout.provider == BANK_FILE else effects.now
        transfer.update(status=PayoutStatus.PAID, reason=None, changed_at=effects.now, due_at=due_at)
        transfer.emit(TRANSITIONS[payout.status, PayoutStatus.PAID])


def book_repeat(transfer: Transfer, at: datetime) -> None:
    """The bank has paid it once more. A seller then owes us that, and later sales recover it."""
    payout, repeats = transfer.payout, transfer.payout.repeats + 1
    lines = _lines(payout, _overpaid(payout), _bank(payout))
    transfer.effects.book("payout_repeated", payout.id, lines, key=_key(payout, repeats), occurred_at=at)
    transfer.update(repeats=repeats)


def book_repeat_returned(transfer: Transfer, at: datetime) -> None:
    payout, returned = transfer.payout, transfer.payout.repeats_returned + 1
    lines, key = _lines(payout, _bank(payout), _overpaid(payout)), _key(payout, returned)
    transfer.effects.book("payout_repeat_returned", payout.id, lines, key=key, occurred_at=at)
    transfer.update(repeats_returned=returned)


def book_fees(transfer: Transfer, update: PayoutUpdate) -> None:
    """Book the difference between the fee that the provider states and what is already booked."""
    payout = transfer.payout
    fee_paise = 0 if update.fee_paise is None else update.fee_paise - payout.fee_paise
    gst_paise = 0 if update.fee_gst_paise is None else update.fee_gst_paise - payout.fee_gst_paise
    if not (fee_paise or gst_paise):
        return
    if payout.is_fee_billed_later is None:
        transfer.update(due_at=transfer.effects.now)  # A worker asks how it is billed, and checks again.
        return
    paid_from = accounts.provider_payable(payout.provider) if payout.is_fee_billed_later else _bank(payout)
    lines = [
        debit(accounts.PROVIDER_FEES, fee_paise),
        debit(accounts.GST_INPUT, gst_paise),
        credit(paid_from, fee_paise + gst_paise),
    ]
    key = _key(payout, payout.fee_journals + 1)
    transfer.effects.book("payout_fee", payout.id, lines, key=key, reference=payout.utr)
    transfer.update(
        fee_paise=payout.fee_paise + fee_paise,
        fee_gst_paise=payout.fee_gst_paise + gst_paise,
        fee_journals=payout.fee_journals + 1,
    )


def _transition(
    transfer: Transfer, status: PayoutStatus, reason: str | None, *, check_again: bool = False
) -> None:
    payout, now = transfer.payout, transfer.effects.now
    if (event_type := TRANSITIONS.get((payout.status, status))) is None:
        raise ValueError(f"payout {payout.id} cannot go from {payout.status} to {status}")
    transfer.update(
        status=status, reason=reason, changed_at=now, errors=0, due_at=now if check_again else None
    )
    transfer.emit(event_type)
    if payout.status is PayoutStatus.PENDING:
        transfer.effects.close_case(PayoutCaseType.PAYOUT_STUCK, payout.id, f"It is {status}.")


def _apply_fault(transfer: Transfer, fault: PayoutFault | None) -> None:
    """The next run makes the seller a new payout, which must not fail in the same way."""
    payout, account, effects = transfer.payout, transfer.account, transfer.effects
    seller_id, paise = payout.seller_id, payout.amount_paise
    if seller_id is None or fault is None:
        return
    ours = {"payout_id": payout.id, "account_number": account.masked_number}
    theirs = {"reason": payout.reason}
    if fault is PayoutFault.RAIL and payout.rail is Rail.IMPS:
        transfer.account = replace(account, takes_imps=False)
    elif fault is PayoutFault.ACCOUNT:
        transfer.account = effects.reject(account, payout.reason)
        if account.is_current:
            summary = f"{seller_id}'s bank account does not take money. Ask the seller for another."
            effects.open_case(
                PayoutCaseType.ACCOUNT_DEAD, seller_id, paise, summary, ours=ours, theirs=theirs
            )
    elif fault is PayoutFault.BALANCE:
        summary = f"{payout.provider} refused a payout for want of funds. Top up the account."
        effects.open_case(PayoutCaseType.UNFUNDED, payout.provider, None, summary, ours=ours, theirs=theirs)
    else:
        summary = f"A payout to {seller_id} failed. The next run will try again."
        effects.open_case(PayoutCaseType.PAYOUT_FAILED, seller_id, paise, summary, ours=ours, theirs=theirs)


def _lines(payout: Payout, debited: str, credited: str) -> list[Line]:
    return [debit(debited, payout.amount_paise), credit(credited, payout.amount_paise)]


def _key(payout: Payout, number: int) -> str:
    """For a kind of journal that a payout can have more than once. Only the second and later keys are numbered."""
    return f"{payout.id}:{number}" if number > 1 else payout.id


def _overpaid(payout: Payout) -> str:
    """A buyer has no balance to carry a debt, so a buyer's overpayment waits in suspense."""
    return accounts.seller_payable(payout.seller_id) if payout.seller_id else accounts.SUSPENSE


def _in_transit(payout: Payout) -> str:
    return accounts.payout_in_transit(payout.seller_id)


def _bank(payout: Payout) -> str:
    return accounts.bank(payout.paid_from)

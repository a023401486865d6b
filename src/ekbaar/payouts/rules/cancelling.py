"""Fail a payout on our own decision, which is safe only if its provider does not hold it and never will."""

from datetime import datetime

from ekbaar.core.clock import IST
from ekbaar.core.errors import Conflict
from ekbaar.core.settings import BANK_FILE
from ekbaar.payouts.records import AT_BANK, KEY_EXPIRED, Payout, PayoutStatus
from ekbaar.payouts.rules import results, transitions
from ekbaar.payouts.rules.transfer import Transfer
from ekbaar.providers.freeze import Frozen
from ekbaar.providers.interface.payouts import PayoutUpdate
from ekbaar.providers.retries import ARRIVES_WITHIN

CANCELLED = "cancelled"


class CannotPay(Conflict):
    """This payout cannot be made or given up. `detail` says what stands in the way."""

    code = "cannot_pay"


class CannotCancel(Conflict):
    """The payout has ended, or its provider or the bank may have it. `detail` says whether to ask again later."""

    code = "cannot_cancel"

    def __init__(self, payout: Payout, why: str) -> None:
        super().__init__(f"{payout.id} cannot be cancelled: {why}.", payout_status=payout.status)


def cancel(transfer: Transfer, asked_at: datetime | None) -> None:
    """`asked_at` is when a status check did not find it, if one was made. A repeat changes nothing."""
    payout, facts = transfer.payout, transfer.facts
    if (payout.status, payout.reason) == (PayoutStatus.FAILED, CANCELLED):
        return
    if payout.status is not PayoutStatus.PENDING:
        raise CannotCancel(payout, f"it is {payout.status}")
    if payout.provider_payout_id or facts is None:
        holder = "the bank may have its file" if payout.provider == BANK_FILE else f"{payout.provider} has it"
        raise CannotCancel(payout, holder)
    if payout.reason == KEY_EXPIRED:
        raise CannotCancel(
            payout,
            f"it is too old for {payout.provider}'s word to prove that it never left. Look for {payout.tag} on the "
            "bank statement, and ask for a `give_up_payout` approval",
        )
    if facts.is_frozen:
        raise Frozen
    if facts.booked_paise != payout.amount_paise:
        raise CannotCancel(payout, "no journal set its money aside. Run `ekbaar audit`")
    if payout.sent_at and asked_at is None:
        raise CannotCancel(payout, "it is being sent")
    if asked_at and (until := may_arrive_until(payout, asked_at)):
        raise CannotCancel(
            payout,
            f"a request for it got no answer, and may yet reach {payout.provider}. Pause payouts so that it "
            f"is not sent again, and ask after {until.astimezone(IST):%H:%M} IST",
        )
    transfer.update(bank_file_id=None)
    fail_and_recheck(transfer, CANCELLED)


def record_found(transfer: Transfer, update: PayoutUpdate, asked_at: datetime) -> Payout:
    """The status check before a cancellation found it. A worker tracks it from here, even during a pause."""
    results.apply_update(transfer, update, asked_at=asked_at)
    transfer.update(due_at=transfer.effects.now)
    return transfer.payout


def give_up(transfer: Transfer) -> None:
    """For a `give_up_payout` approval: two operators have checked on the statement that it never left."""
    payout = transfer.payout
    if payout.provider == BANK_FILE:
        if (payout.status, payout.reason) != (PayoutStatus.PENDING, AT_BANK):
            raise CannotPay(
                f"{payout.id} is {payout.status}. Only one that is released and has no result can be given up."
            )
    elif payout.reason != KEY_EXPIRED or payout.provider_payout_id:
        raise CannotPay(
            f"{payout.id} is {payout.status}. Only one that {payout.provider} does not hold, "
            "and that is too old to resend, can be given up."
        )
    transitions.mark_failed(transfer, "never_left")


def may_arrive_until(payout: Payout, asked_at: datetime) -> datetime | None:
    """Until when a request may still reach the provider. None if "not found" at `asked_at` is final."""
    if payout.sent_at is None:
        return None
    until = (payout.last_sent_at or payout.sent_at) + ARRIVES_WITHIN
    return until if asked_at < until else None


def fail_and_recheck(transfer: Transfer, reason: str) -> None:
    """The provider has not said that it failed, so a payout that was ever sent gets one more status check."""
    transitions.mark_failed(transfer, reason)
    if transfer.payout.sent_at:
        transfer.update(due_at=transfer.effects.now + ARRIVES_WITHIN)

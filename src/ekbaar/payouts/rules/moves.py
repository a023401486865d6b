"""A payout's life, as pure functions. Whatever tells us of it, the result goes through `apply_update`.

A payout is sent under its own id and no other. Once it has been sent, only the aggregator's or the bank's word that
it failed, or that it never arrived, gives the money back to the seller; no timer does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from ekbaar.core.clock import IST
from ekbaar.core.errors import Conflict
from ekbaar.core.money import format_paise
from ekbaar.core.settings import BANK_FILE
from ekbaar.infra.events.outbox import EventType
from ekbaar.ledger import accounts
from ekbaar.ledger.checkpoints import Payable
from ekbaar.ledger.journals import credit, debit
from ekbaar.payouts import gate
from ekbaar.payouts.effects import Effects, PayoutCaseType
from ekbaar.payouts.gate import Facts, Stop
from ekbaar.payouts.records import AccountStatus, BankAccount, Payout, PayoutStatus, payout_view
from ekbaar.providers.freeze import Frozen
from ekbaar.providers.interface.errors import BadCredentials, ProviderError, Rejected, RetryableError
from ekbaar.providers.interface.payouts import PayoutFault, PayoutState, PayoutUpdate, Rail
from ekbaar.providers.retries import KEY_MARGIN, schedule_retry

PAUSED = Stop.PAUSED.value
CANCELLED = "cancelled"
_MAY_ARRIVE = "may_yet_arrive"
_KEY_EXPIRED = "key_expired"
_FIRST_SEND = "sending"
AT_BANK = "at_bank"

_RTGS_FROM_PAISE = 2_00_000_00
# One that is pending is looked at after as long again as it has waited so far, within these bounds.
_LEAST_BETWEEN_CHECKS = timedelta(seconds=30)
_MOST_BETWEEN_CHECKS = timedelta(hours=6)
# A bank may take three working days over an IMPS.
_STUCK_AFTER = timedelta(days=5)
_CHECKS_END_AFTER = timedelta(days=100)
# A request that got no answer may still be queued at the aggregator, or on the way there. For this long, the
# aggregator's word that it holds none proves nothing. No gateway or queue is known to keep a request nearly so long.
_ARRIVES_WITHIN = timedelta(hours=1)


class CannotPay(Conflict):
    code = "cannot_pay"


class CannotCancel(Conflict):
    code = "cannot_cancel"

    def __init__(self, payout: Payout, why: str) -> None:
        super().__init__(f"{payout.id} cannot be cancelled: {why}.", payout_status=payout.status)


@dataclass(slots=True)
class Transfer:
    """A payout and its destination, as a decision leaves them."""

    payout: Payout
    account: BankAccount
    facts: Facts | None  # None once it has ended, or its provider is known to hold it
    effects: Effects

    def update(self, **fields: Any) -> None:
        self.payout = replace(self.payout, **fields)

    @property
    def freed_paise(self) -> int:
        """How much more the payee is owed for this decision."""
        lines = (line for journal in self.effects.journals for line in journal.lines)
        return -sum(line.amount_paise for line in lines if line.account == _owed(self.payout))


def rail_for(amount_paise: int, max_imps_paise: int, *, takes_imps: bool) -> Rail:
    if takes_imps and amount_paise <= max_imps_paise:
        return Rail.IMPS
    return Rail.RTGS if amount_paise >= _RTGS_FROM_PAISE else Rail.NEFT


def book_in_transit(effects: Effects, payout: Payout) -> None:
    """Before any call, so that no other run or request can spend the same money."""
    lines = [debit(_owed(payout), payout.amount_paise), credit(_in_transit(payout), payout.amount_paise)]
    effects.book("payout_sent", payout.id, lines)


def plan(
    transfer: Transfer,
    lease: datetime,
    body_for: Callable[[Payout], str],
    key_lifetime: timedelta,
    asked_at: datetime,
) -> Payout | None:
    """After any look, made at `asked_at`, has been heard. Returns the payout if it is to be sent, once committed."""
    payout, now = transfer.payout, transfer.effects.now
    if payout.due_at != lease:
        return None
    is_too_old = payout.sent_at is not None and now >= payout.sent_at + key_lifetime - KEY_MARGIN
    if payout.status is not PayoutStatus.PENDING:
        transfer.update(due_at=None, errors=0)
    elif payout.provider_payout_id:
        _await_result(transfer, is_at_aggregator=True)
    elif (stop := obstacle_to(transfer)) in (None, Stop.PAUSED) and is_too_old:
        _await_result(transfer, is_at_aggregator=False)
    elif stop:
        _stop(transfer, stop, asked_at)
    else:
        reason = "resending" if payout.sent_at else _FIRST_SEND
        body = payout.body or body_for(payout)
        transfer.update(body=body, sent_at=payout.sent_at or now, last_sent_at=now, reason=reason)
        if payout.body is None:
            _emit(transfer, EventType.PAYOUT_SENT)
        return transfer.payout
    return None


def obstacle_to(transfer: Transfer) -> Stop | None:
    """What the gate says of a pending payout that its provider is not known to hold."""
    assert transfer.facts is not None  # The desk reads them for every such payout.
    return gate.obstacle_to(transfer.payout, transfer.account, transfer.facts)


def hold_back(transfer: Transfer) -> bool:
    """For one that is to wait in a draft file. True if it may not, and so has been set aside or has failed."""
    stop = obstacle_to(transfer)
    if stop is None or stop is Stop.FROZEN:  # A draft goes nowhere, and its release asks the gate again.
        return False
    _stop(transfer, stop, transfer.effects.now)
    return True


def _stop(transfer: Transfer, stop: Stop, asked_at: datetime) -> None:
    """It waits or it fails. If it was ever sent, a look at `asked_at` has not found it."""
    payout, facts = transfer.payout, transfer.facts
    if facts and stop in (Stop.NOT_BOOKED, Stop.NOT_PROVED):
        _open_unproved(transfer, facts)
    if stop is Stop.FROZEN:
        transfer.update(due_at=transfer.effects.now)  # It is first in line when that ends.
    elif stop in (Stop.PAUSED, Stop.NOT_BOOKED):  # Failing the second would give back what was never taken.
        transfer.update(reason=stop.value, due_at=None)
    elif until := _may_arrive_until(payout, asked_at):
        transfer.update(reason=_MAY_ARRIVE, errors=0, due_at=until)
    else:
        _call_off(transfer, stop.value)


def cancel(transfer: Transfer, asked_at: datetime | None) -> None:
    """`asked_at` is when its provider said that it holds none, if it was asked. A repeat changes nothing."""
    payout, facts = transfer.payout, transfer.facts
    if (payout.status, payout.reason) == (PayoutStatus.FAILED, CANCELLED):
        return
    if payout.status is not PayoutStatus.PENDING:
        raise CannotCancel(payout, f"it is {payout.status}")
    if payout.provider_payout_id or facts is None:
        holder = "the bank may have its file" if payout.provider == BANK_FILE else f"{payout.provider} has it"
        raise CannotCancel(payout, holder)
    if payout.reason == _KEY_EXPIRED:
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
    if asked_at and (until := _may_arrive_until(payout, asked_at)):
        raise CannotCancel(
            payout,
            f"a request for it got no answer, and may yet reach {payout.provider}. Pause payouts so that it "
            f"is not sent again, and ask after {until.astimezone(IST):%H:%M} IST",
        )
    transfer.update(bank_file_id=None)
    _call_off(transfer, CANCELLED)


def _may_arrive_until(payout: Payout, asked_at: datetime) -> datetime | None:
    """None if, having not been found at `asked_at`, it never will be."""
    if payout.sent_at is None:
        return None
    until = (payout.last_sent_at or payout.sent_at) + _ARRIVES_WITHIN
    return until if asked_at < until else None


def _call_off(transfer: Transfer, reason: str) -> None:
    """We are the ones to say that it failed, so one that was ever sent is looked for once more."""
    _fail(transfer, reason, None)
    if transfer.payout.sent_at:
        transfer.update(due_at=transfer.effects.now + _ARRIVES_WITHIN)


def send_in_file(transfer: Transfer, reference: str) -> None:
    """From its release, nothing tells us whether a file has reached the bank, so it counts as sent."""
    transfer.update(provider_payout_id=reference, sent_at=transfer.effects.now, reason=AT_BANK, due_at=None)
    _emit(transfer, EventType.PAYOUT_SENT)


def abandon(transfer: Transfer, reason: str) -> None:
    """For one in a file that was never released, or that two people say the bank never took."""
    if transfer.payout.status is PayoutStatus.PENDING:
        _fail(transfer, reason, None)


def finish_send(transfer: Transfer, lease: datetime, reply: PayoutUpdate) -> None:
    apply_update(transfer, reply)
    if transfer.payout.due_at == lease:
        _await_result(transfer, is_at_aggregator=True)
    _ask_for_fee(transfer, reply)


def _ask_for_fee(transfer: Transfer, report: PayoutUpdate) -> None:
    """A status check tells what a message left out."""
    payout = transfer.payout
    if report.fee_paise is None and payout.status is PayoutStatus.PAID and not payout.fee_journals:
        transfer.update(due_at=transfer.effects.now)


def fail_send(
    transfer: Transfer, lease: datetime, error: ProviderError, sent_before_at: datetime | None
) -> None:
    """`sent_before_at` is of the last send before this one that may have had an effect."""
    if transfer.payout.due_at == lease and isinstance(error, RetryableError | Rejected):
        if isinstance(error, RetryableError) and transfer.payout.reason == _FIRST_SEND:
            transfer.update(
                sent_at=None
            )  # No send has had any effect, so its key's lifetime has yet to start.
        transfer.update(last_sent_at=sent_before_at)
    fail_call(transfer, lease, error, was_look=False)


def fail_call(transfer: Transfer, lease: datetime, error: ProviderError, *, was_look: bool) -> None:
    payout, effects = transfer.payout, transfer.effects
    if payout.due_at != lease:
        return
    if transfer.facts and transfer.facts.is_frozen:
        transfer.update(due_at=effects.now)
        return
    if isinstance(error, Rejected) and not was_look and payout.provider_payout_id is None:
        if payout.last_sent_at and (until := _may_arrive_until(payout, effects.now)):
            transfer.update(reason=_MAY_ARRIVE, errors=0, due_at=until)
        elif payout.status is PayoutStatus.PENDING:
            _fail(transfer, str(error), PayoutFault.OTHER)
        return
    retry = schedule_retry(error, payout.errors, effects.now, effects.runtime)
    transfer.update(errors=retry.errors, due_at=retry.due_at)
    if payout.status is PayoutStatus.PENDING:
        transfer.update(reason=error.reason)
    if retry.needs_person:
        _open_stuck(transfer, f"{payout.provider} will not tell us about it", str(error))
    note_bad_credentials(effects, payout.provider, error)


def note_bad_credentials(effects: Effects, provider: str, error: ProviderError) -> None:
    if isinstance(error, BadCredentials):
        summary = f"{provider} refuses our key or our IP address. Check payout_providers.{provider}."
        effects.open_case(
            PayoutCaseType.BAD_CREDENTIALS,
            f"{provider}/payouts",
            None,
            summary,
            ours={},
            theirs={"error": str(error)},
        )


def hear_webhook(transfer: Transfer, report: PayoutUpdate, *, is_believed: bool) -> None:
    """A failure frees the money to be paid again, so we take it only from an answer to our own question."""
    status = transfer.payout.status
    if is_believed and report.state is not PayoutState.FAILED and status is not PayoutStatus.FAILED:
        apply_update(transfer, report)
        _ask_for_fee(transfer, report)
    elif (status, report.state) != (PayoutStatus.RETURNED, PayoutState.FAILED) or transfer.payout.fee_paise:
        transfer.update(due_at=transfer.effects.now)


def apply_update(
    transfer: Transfer, report: PayoutUpdate, *, asked_at: datetime | None = None, at: datetime | None = None
) -> None:
    """`asked_at` is given for a status check, and `at` for a line of a bank statement."""
    payout = transfer.payout
    our_payee_id = transfer.account.payee_ids.get(payout.provider)
    is_to_another = bool(our_payee_id and report.payee_id) and report.payee_id != our_payee_id
    if is_to_another or report.amount_paise != payout.amount_paise:
        transfer.effects.shows_fork |= payout.provider_payout_id is None
        _open_contradicted(transfer, report, "reports another amount or payee")
        return
    if report.unknown_statuses:
        _open_contradicted(transfer, report, "reports an unknown status")
        return
    transfer.update(provider_payout_id=payout.provider_payout_id or report.id, utr=payout.utr or report.utr)
    if payout.sent_at is None and report.id:  # It went, and a restore has undone our record of that.
        transfer.update(sent_at=report.created_at or payout.created_at)

    if report.state is PayoutState.PAID:
        if payout.status is PayoutStatus.PENDING:
            _pay(transfer, at)
        elif payout.status is PayoutStatus.FAILED and asked_at and asked_at >= payout.changed_at:
            _revive(transfer, report)
        if transfer.payout.status is PayoutStatus.PAID and at is None:
            _set_fees(transfer, report)
    elif report.state is PayoutState.FAILED:
        reason = report.failure_reason or "failed"
        if payout.status is PayoutStatus.PENDING:
            _fail(transfer, reason, report.fault)
        elif payout.status is PayoutStatus.PAID:
            _return(transfer, reason, report.fault, at)
        if at is None:
            _set_fees(transfer, report)


def _pay(transfer: Transfer, at: datetime | None) -> None:
    payout, effects = transfer.payout, transfer.effects
    lines = [debit(_in_transit(payout), payout.amount_paise), credit(_bank(payout), payout.amount_paise)]
    effects.book("payout_done", payout.id, lines, utr=payout.utr, occurred_at=at)
    # A statement does not tell what the aggregator charged, so then we still ask.
    _move(transfer, PayoutStatus.PAID, None, EventType.PAYOUT_PAID, ask_again=at is not None)
    effects.close_case(PayoutCaseType.PAYOUT_FAILED, payout.seller_id or payout.id, f"Paid by {payout.id}.")


def _fail(transfer: Transfer, reason: str, fault: PayoutFault | None) -> None:
    payout = transfer.payout
    lines = [debit(_in_transit(payout), payout.amount_paise), credit(_owed(payout), payout.amount_paise)]
    transfer.effects.book("payout_failed", payout.id, lines)
    _move(transfer, PayoutStatus.FAILED, reason, EventType.PAYOUT_FAILED)
    _learn(transfer, fault)


def _return(transfer: Transfer, reason: str, fault: PayoutFault | None, at: datetime | None) -> None:
    payout = transfer.payout
    lines = [debit(_bank(payout), payout.amount_paise), credit(_owed(payout), payout.amount_paise)]
    transfer.effects.book("payout_returned", payout.id, lines, utr=payout.utr, occurred_at=at)
    _move(transfer, PayoutStatus.RETURNED, reason, EventType.PAYOUT_RETURNED, ask_again=at is not None)
    _learn(transfer, fault)


def _revive(transfer: Transfer, report: PayoutUpdate) -> None:
    payout = transfer.payout
    lines = [debit(_owed(payout), payout.amount_paise), credit(_bank(payout), payout.amount_paise)]
    transfer.effects.book("payout_revived", payout.id, lines, utr=payout.utr)
    _move(transfer, PayoutStatus.PAID, None, EventType.PAYOUT_PAID)
    transfer.effects.close_case(
        PayoutCaseType.PAYOUT_FAILED, payout.seller_id or payout.id, f"Paid by {payout.id}."
    )
    _open_contradicted(transfer, report, "has paid it after all. It is booked, and the payee may now owe us")


def book_repeat(transfer: Transfer, at: datetime) -> None:
    """The bank has paid it once more. A seller then owes us that, and later sales recover it."""
    payout = transfer.payout
    lines = [debit(_overpaid(payout), payout.amount_paise), credit(_bank(payout), payout.amount_paise)]
    transfer.effects.book("payout_repeated", payout.id, lines, turn=payout.repeats + 1, occurred_at=at)
    transfer.update(repeats=payout.repeats + 1)


def book_repeat_returned(transfer: Transfer, at: datetime) -> None:
    payout, turn = transfer.payout, transfer.payout.repeats_returned + 1
    lines = [debit(_bank(payout), payout.amount_paise), credit(_overpaid(payout), payout.amount_paise)]
    transfer.effects.book("payout_repeat_returned", payout.id, lines, turn=turn, occurred_at=at)
    transfer.update(repeats_returned=turn)


def _move(
    transfer: Transfer, status: PayoutStatus, reason: str | None, event: EventType, *, ask_again: bool = False
) -> None:
    now, had_waited = transfer.effects.now, transfer.payout.status is PayoutStatus.PENDING
    transfer.update(status=status, reason=reason, changed_at=now, errors=0, due_at=now if ask_again else None)
    _emit(transfer, event)
    if had_waited:
        transfer.effects.close_case(PayoutCaseType.PAYOUT_STUCK, transfer.payout.id, f"It is {status}.")


def _set_fees(transfer: Transfer, report: PayoutUpdate) -> None:
    payout = transfer.payout
    fee_paise = 0 if report.fee_paise is None else report.fee_paise - payout.fee_paise
    gst_paise = 0 if report.fee_gst_paise is None else report.fee_gst_paise - payout.fee_gst_paise
    is_later = payout.is_fee_billed_later
    if (fee_paise or gst_paise) and is_later is None:
        transfer.update(due_at=transfer.effects.now)  # A worker asks how it is billed, and hears this again.
    elif fee_paise or gst_paise:
        lines = [
            debit(accounts.PROVIDER_FEES, fee_paise),
            debit(accounts.GST_INPUT, gst_paise),
            credit(
                accounts.provider_payable(payout.provider) if is_later else _bank(payout),
                fee_paise + gst_paise,
            ),
        ]
        transfer.effects.book("payout_fee", payout.id, lines, utr=payout.utr, turn=payout.fee_journals + 1)
        transfer.update(
            fee_paise=payout.fee_paise + fee_paise,
            fee_gst_paise=payout.fee_gst_paise + gst_paise,
            fee_journals=payout.fee_journals + 1,
        )


def _learn(transfer: Transfer, fault: PayoutFault | None) -> None:
    """The next run pays the seller afresh, so it must not make the same mistake."""
    payout, account = transfer.payout, transfer.account
    if payout.seller_id is None or fault is None:
        return
    facts = {"payout_id": payout.id, "account_number": account.masked_number}
    said = {"reason": payout.reason}
    if fault is PayoutFault.RAIL and payout.rail is Rail.IMPS:
        transfer.account = replace(account, takes_imps=False)
    elif fault is PayoutFault.ACCOUNT:
        transfer.account = replace(account, status=AccountStatus.REJECTED, reason=payout.reason)
        if account.is_current:
            summary = f"{payout.seller_id}'s bank account does not take money. Ask the seller for another."
            transfer.effects.open_case(
                PayoutCaseType.ACCOUNT_DEAD,
                payout.seller_id,
                payout.amount_paise,
                summary,
                ours=facts,
                theirs=said,
            )
    elif fault is PayoutFault.BALANCE:
        summary = f"{payout.provider} refused a payout for want of funds. Top up the account."
        transfer.effects.open_case(
            PayoutCaseType.UNFUNDED, payout.provider, None, summary, ours=facts, theirs=said
        )
    else:
        summary = f"A payout to {payout.seller_id} failed. The next run will try again."
        transfer.effects.open_case(
            PayoutCaseType.PAYOUT_FAILED,
            payout.seller_id,
            payout.amount_paise,
            summary,
            ours=facts,
            theirs=said,
        )


def _await_result(transfer: Transfer, *, is_at_aggregator: bool) -> None:
    payout, effects = transfer.payout, transfer.effects
    waited = effects.now - (payout.sent_at or payout.created_at)
    pause = effects.runtime.jittered(
        min(max(waited, _LEAST_BETWEEN_CHECKS), _MOST_BETWEEN_CHECKS).total_seconds()
    )
    reason = "at_aggregator" if is_at_aggregator else _KEY_EXPIRED
    transfer.update(
        reason=reason, errors=0, due_at=effects.now + pause if waited < _CHECKS_END_AFTER else None
    )
    if not is_at_aggregator:
        _open_stuck(transfer, "it is not at the aggregator, and is too old to resend", None)
    elif waited >= _STUCK_AFTER:
        _open_stuck(transfer, f"it has been pending for {waited.days} days", None)


def give_up(transfer: Transfer) -> None:
    """Two people's word, having seen the statement, that one which the provider does not hold never left."""
    payout = transfer.payout
    if payout.provider == BANK_FILE:
        if (payout.status, payout.reason) != (PayoutStatus.PENDING, AT_BANK):
            raise CannotPay(
                f"{payout.id} is {payout.status}. Only one that is released and has no result can be given up."
            )
    elif payout.reason != _KEY_EXPIRED or payout.provider_payout_id:
        raise CannotPay(
            f"{payout.id} is {payout.status}. Only one that {payout.provider} does not hold, "
            "and that is too old to resend, can be given up."
        )
    _fail(transfer, "never_left", None)


def _open_stuck(transfer: Transfer, why: str, error: str | None) -> None:
    payout = transfer.payout
    transfer.effects.open_case(
        PayoutCaseType.PAYOUT_STUCK,
        payout.id,
        payout.amount_paise,
        f"Payout {payout.id} is {payout.status}: {why}. Look for {payout.tag} on the bank statement.",
        ours={"seller_id": payout.seller_id, "sent_at": payout.sent_at},
        theirs={"payout_id": payout.provider_payout_id, "error": error},
    )


def _open_unproved(transfer: Transfer, facts: Facts) -> None:
    payout = transfer.payout
    if payout.seller_id and facts.booked_paise == payout.amount_paise:
        open_overstated(transfer.effects, payout.seller_id, Payable(facts.shown_paise, facts.proved_paise))
        return
    transfer.effects.open_case(
        PayoutCaseType.UNPROVED,
        payout.id,
        payout.amount_paise,
        f"The ledger's entries do not bear out payout {payout.id}, so it is not sent. Run `ekbaar audit`.",
        ours={"booked_paise": facts.booked_paise, "left_paise": facts.proved_paise},
        theirs={},
    )


def open_overstated(effects: Effects, seller_id: str, payable: Payable) -> None:
    excess_paise = payable.cached_paise - payable.proved_paise
    effects.open_case(
        PayoutCaseType.UNPROVED,
        seller_id,
        excess_paise,
        f"{seller_id}'s payable balance is {format_paise(excess_paise)} more than the ledger's entries add up to. "
        "Nothing beyond the entries is paid. Find out what changed it, then run `ekbaar audit --rebuild-balances`.",
        ours={"cached_paise": payable.cached_paise, "proved_paise": payable.proved_paise},
        theirs={},
    )


def _open_contradicted(transfer: Transfer, report: PayoutUpdate, what: str) -> None:
    payout = transfer.payout
    transfer.update(provider_payout_id=payout.provider_payout_id or report.id)
    transfer.effects.open_case(
        PayoutCaseType.PAYOUT_CONTRADICTED,
        payout.id,
        payout.amount_paise,
        f"Of payout {payout.id}, {payout.provider} {what}.",
        ours={"seller_id": payout.seller_id, "status": payout.status},
        theirs={"state": report.state, "amount_paise": report.amount_paise, "said": report.unknown_statuses},
    )


def _emit(transfer: Transfer, event: EventType) -> None:
    transfer.effects.emit(event, transfer.payout.seller_id, payout_view(transfer.payout))


def _owed(payout: Payout) -> str:
    return accounts.seller_payable(payout.seller_id) if payout.seller_id else accounts.BUYER_PAYABLE


def _overpaid(payout: Payout) -> str:
    """A buyer has no balance to carry a debt, so that waits for a person."""
    return accounts.seller_payable(payout.seller_id) if payout.seller_id else accounts.SUSPENSE


def _in_transit(payout: Payout) -> str:
    return accounts.payout_in_transit(payout.seller_id)


def _bank(payout: Payout) -> str:
    return accounts.bank(payout.paid_from)

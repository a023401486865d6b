"""Journals that operators write: adjustments, and transfers that they have made at the bank.

The trigger `approved` on `journals` refuses these kinds without an approval in the same transaction.
"""

from datetime import date, datetime

from msgspec import UNSET

from ekbaar.backoffice.approvals.escrow_limit import require_own_money
from ekbaar.backoffice.approvals.requests import (
    Adjustment,
    InputCredit,
    TaxDeposit,
    TopUp,
    Withdrawal,
    kind_of,
)
from ekbaar.backoffice.approvals.subjects import add_subjects
from ekbaar.backoffice.own_accounts import sub_accounts
from ekbaar.backoffice.recon import adjusted
from ekbaar.core.clock import day_of, start_of_day
from ekbaar.core.errors import Conflict, Invalid
from ekbaar.core.money import format_paise
from ekbaar.core.settings import Settings
from ekbaar.infra.cases import queue
from ekbaar.infra.db.pool import Connection, advisory_lock
from ekbaar.ledger import accounts
from ekbaar.ledger.approved_journals import note_approval
from ekbaar.ledger.journals import Journal, Line, credit, debit, net_lines, post
from ekbaar.ledger.posted_journals import find_journals
from ekbaar.sellers.directory import lock_sellers
from ekbaar.tax import deposits

_MAX_ROUNDING_PAISE = 10_00  # income tax rounds to ten rupees
_FIRST_DAY = date(2000, 1, 1)
_Action = Adjustment | TopUp | TaxDeposit | InputCredit | Withdrawal


class AlreadyBooked(Conflict):
    """A transfer with this UTR is in the books already. Check the UTR."""

    code = "already_booked"


async def book(
    connection: Connection, settings: Settings, now: datetime, approval_id: str, action: _Action
) -> tuple[str, list[Journal]]:
    kind, utr = (
        kind_of(action),
        None if isinstance(action, InputCredit) else action.utr and action.utr.upper(),
    )
    if isinstance(action, InputCredit):
        kind, cause_id = "adjustment", approval_id
        summary = f"Book {format_paise(action.amount_paise)} of GST as paid with input credit."
        lines = [debit(action.account, action.amount_paise), credit(accounts.GST_INPUT, action.amount_paise)]
    elif isinstance(action, Adjustment):
        await advisory_lock(
            connection, "recon"
        )  # so that nothing else settles or matches the same line meanwhile
        cause_id, lines = approval_id, await _adjustment_lines(connection, settings, action)
        summary = await _settle(connection, approval_id, action.case_id, lines, now)
    else:
        # Its cause is the transfer itself, so that two requests cannot book it twice.
        cause_id = f"{utr}:{action.account}" if isinstance(action, TaxDeposit) else f"{utr}"
        await advisory_lock(connection, f"transfer {utr}")
        if await find_journals(connection, cause_id=cause_id):
            raise AlreadyBooked(f"utr: {utr} is already booked.", field="utr")
        summary, lines = _movement(settings, action)
    journal = Journal(
        key=f"{kind}:{cause_id}",
        kind=kind,
        cause_id=cause_id,
        reference=utr,
        occurred_at=_occurred_at(action.day, now),
        recorded_at=now,
        lines=net_lines(lines),
    )
    await require_own_money(connection, settings, journal)
    await post(connection, [journal])
    await note_approval(connection, [journal])
    if isinstance(action, TaxDeposit | InputCredit):
        summary += await _note_deposit(connection, action, journal)
    sentences = [summary, f"Dated {action.day}." if action.day else "", utr and f"UTR {utr}."]
    return " ".join(filter(None, sentences)), [journal]


async def _settle(
    connection: Connection, approval_id: str, case_id: str | None, lines: list[Line], now: datetime
) -> str:
    """Settle or reopen what an adjustment is about. Returns its summary, which a second such request cannot repeat."""

    if case_id is None and (reversed_id := await adjusted.undo_if_reversed(connection, approval_id, lines)):
        return f"Book this journal, which reverses {reversed_id}."
    if (its_case_id := case_id or await adjusted.find_case_settled_by(connection, lines)) is None:
        return "Book this journal."
    case = await queue.get_case(connection, its_case_id)
    await adjusted.settle_case_items(connection, case.id, approval_id)
    await add_subjects(connection, approval_id, [case.id])
    if case.closed_at and case_id is None:
        return f"Book this journal, which settles the line of {case.id}."
    # The trigger `frees_orders_if_adjusted` on `cases` then queues the release of any withheld orders.
    await queue.close_by_hand(connection, case.id, f"Settled by {approval_id}.", now)
    released = " Orders that it withholds are then released to their sellers." * (case.kind == "not_settled")
    return f"Book this journal, and close {case.id}.{released}"


async def _note_deposit(connection: Connection, action: TaxDeposit | InputCredit, journal: Journal) -> str:
    """Returns what the checker should know of it."""
    deposit = deposits.Deposit(
        id=journal.cause_id,
        account=action.account,
        amount_paise=next(line.amount_paise for line in journal.lines if line.account == action.account),
        day=day_of(journal.occurred_at),
        utr=journal.reference or "",
    )
    given = {name: getattr(action, name, UNSET) for name in deposits.DepositDetails.__struct_fields__}
    await deposits.add_deposit(connection, deposit, deposits.DepositDetails(**given))
    return "".join(
        f" {name.replace('_', ' ').capitalize()}: {value}." for name, value in given.items() if value
    )


async def _adjustment_lines(connection: Connection, settings: Settings, action: Adjustment) -> list[Line]:
    for place, line in enumerate(action.lines):
        if bool(line.debit_paise) == bool(line.credit_paise):
            raise Invalid(f"lines[{place}]", "needs a debit_paise or a credit_paise, and not both")
        if not await _is_adjustable(connection, settings, line.account):
            raise Invalid(f"lines[{place}].account", f"{line.account} is not an account that can be adjusted")
    lines = [Line(line.account, line.debit_paise - line.credit_paise) for line in action.lines]
    if difference := sum(line.amount_paise for line in lines):
        raise Invalid("lines", f"debits and credits differ by {format_paise(abs(difference))}")
    if not net_lines(lines):
        raise Invalid("lines", "move nothing")
    return lines


def _movement(settings: Settings, action: TopUp | TaxDeposit | Withdrawal) -> tuple[str, list[Line]]:
    amount = format_paise(action.amount_paise)
    leaves = credit(_bank(settings, "bank_account", action.bank_account), action.amount_paise)
    match action:
        case TopUp():
            if action.to_bank_account == action.bank_account:
                raise Invalid("to_bank_account", "is the account that the money leaves")
            arrives = debit(_bank(settings, "to_bank_account", action.to_bank_account), action.amount_paise)
            return f"Book a top-up of {action.to_bank_account} with {amount}.", [arrives, leaves]
        case TaxDeposit():
            liability_paise = action.liability_paise or action.amount_paise
            if abs(action.amount_paise - liability_paise) > _MAX_ROUNDING_PAISE:
                raise Invalid("liability_paise", "differs from amount_paise by more than rounding can")
            rounding = debit(accounts.ROUNDING, action.amount_paise - liability_paise)
            lines = [debit(action.account, liability_paise), rounding, leaves]
            return f"Book a tax deposit of {amount}.", lines
        case Withdrawal():
            lines = [debit(accounts.MAIN_BOOKS, action.amount_paise), leaves]
            return f"Book a withdrawal of {amount}.", lines


def _bank(settings: Settings, field: str, name: str) -> str:
    if name not in settings.bank_account_names:
        raise Invalid(field, f"must be one of {', '.join(settings.bank_account_names)}")
    return accounts.bank(name)


def adjustable_accounts(settings: Settings) -> list[str]:
    """Besides each seller's `seller_payable`. Orders and payouts would not see an adjustment of their money."""
    owners = sub_accounts(settings)
    return [
        account
        for family in accounts.CHART
        if family not in accounts.SELLER_FAMILIES
        for account in ([f"{family}:{each}" for each in owners[family]] if family in owners else [family])
    ]


async def _is_adjustable(connection: Connection, settings: Settings, account: str) -> bool:
    family, _, owner = account.partition(":")
    if family == "seller_payable":
        return bool(await lock_sellers(connection, [owner]))
    return account in adjustable_accounts(settings)


def _occurred_at(day: date | None, now: datetime) -> datetime:
    if day is None or day == day_of(now):
        return now
    if not _FIRST_DAY <= day < day_of(now):
        raise Invalid("day", "must be today or earlier, in this century")
    return start_of_day(day)

"""What a checker needs in order to check a request. It is read as the request is opened, so it is never stale."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence

from msgspec import Struct

from ekbaar.backoffice.approvals import requests, subjects
from ekbaar.backoffice.approvals.records import ApprovalView, approvals_concerning
from ekbaar.backoffice.approvals.requests import AnyAction
from ekbaar.backoffice.approvals.subjects import Subject
from ekbaar.backoffice.queries.payments import get_aggregate
from ekbaar.backoffice.queries.queues import read_case_suspense
from ekbaar.core.clock import day_of, previous_month
from ekbaar.core.fields import parse_month
from ekbaar.core.money import format_paise
from ekbaar.infra.cases.queue import get_case
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger import accounts
from ekbaar.ledger.balances import read_balances
from ekbaar.ledger.months import find_covering_lock
from ekbaar.payments.records import Payment, RefundStatus
from ekbaar.tax.deposits import read_positions
from ekbaar.tax.rates import read_rates

_MOST_ACCOUNTS = 100
# Income tax rounds to ten rupees.
_ROUNDING_PAISE = 10_00
# Their balance may lie on either side.
_EITHER_SIDE = (
    accounts.SUSPENSE,
    accounts.ROUNDING,
    accounts.MAIN_BOOKS,
    accounts.STORE_CREDIT,
    "provider_payable",
)


class BalanceChange(Struct, frozen=True):
    account: str
    before_paise: int
    after_paise: int


class Review(Struct, frozen=True, kw_only=True):
    subjects: list[Subject]
    other_requests: list[ApprovalView]
    balances: list[BalanceChange]  # these two are empty once it is decided
    warnings: list[str]


async def review(connection: Connection, approval: ApprovalView, action: AnyAction) -> Review:
    ids = await subjects.subjects_of(connection, approval.id)
    described = await subjects.describe(connection, ids)
    concerning = await approvals_concerning(connection, await subjects.with_whole_orders(connection, ids))
    others = [each for each in concerning if each.id != approval.id]
    if approval.status != "PENDING":
        return Review(subjects=described, other_requests=others, balances=[], warnings=[])
    balances = await _balances(connection, approval)
    warnings = [
        *_of_others(approval, others),
        *_of_cases(approval, described),
        *(_of_balances(balances) if not isinstance(action, requests.Opening) else ()),
        *[each async for each in _of_action(connection, approval, action)],
    ]
    return Review(subjects=described, other_requests=others, balances=balances, warnings=warnings)


async def _balances(connection: Connection, approval: ApprovalView) -> list[BalanceChange]:
    debits = Counter[str]()
    for line in approval.lines:
        debits[line.account] += line.amount_paise
    moved = [account for account, paise in debits.items() if paise][:_MOST_ACCOUNTS]
    return [
        BalanceChange(
            each.account,
            each.balance_paise,
            each.balance_paise + accounts.nature_of(each.account).normal_balance(debits[each.account]),
        )
        for each in await read_balances(connection, moved)
    ]


def _of_others(approval: ApprovalView, others: Sequence[ApprovalView]) -> Iterator[str]:
    for other in others:
        if other.status == "PENDING" and other.kind == approval.kind:
            yield f"{other.maker_id} has another such request waiting: {other.summary} Is it the same one?"
        elif other.status == "APPROVED" and other.lines == approval.lines != [] and other.kind != "refund":
            yield f"The very same was approved for {other.maker_id} on {day_of(other.created_at)}: see {other.id}."


def _of_cases(approval: ApprovalView, described: Sequence[Subject]) -> Iterator[str]:
    booked_paise = sum(line.amount_paise for line in approval.lines if line.amount_paise > 0)
    for case in described:
        if case.kind == "case" and case.amount_paise and abs(case.amount_paise) != booked_paise:
            yield f"It books {format_paise(booked_paise)}, and closes a case of {format_paise(abs(case.amount_paise))}."


def _of_balances(balances: Sequence[BalanceChange]) -> Iterator[str]:
    for each in balances:
        change = f"from {format_paise(each.before_paise)} to {format_paise(each.after_paise)}"
        if accounts.family_of(each.account) not in _EITHER_SIDE and each.after_paise < min(
            each.before_paise, 0
        ):
            yield f"It takes {each.account} below zero: {change}."


async def _of_action(connection: Connection, approval: ApprovalView, action: AnyAction) -> AsyncIterator[str]:
    if (day := getattr(action, "day", None)) and await find_covering_lock(connection, day.replace(day=1)):
        yield f"It is dated {day}, in a locked month, so it will be posted in the first open one."
    match action:
        case requests.OperatorRefund():
            aggregate = await get_aggregate(connection, action.payment_id)
            for refund in aggregate.refunds_of(aggregate.get(Payment, action.payment_id)):
                paise = refund.amount_paise + refund.store_credit_paise
                is_alike = paise == action.amount_paise or refund.created_at >= approval.created_at
                if is_alike and refund.status is not RefundStatus.CANCELLED:
                    yield f"This order has a refund of {format_paise(paise)} already, from {day_of(refund.created_at)}."
        case requests.TaxDeposit() | requests.InputCredit():
            month = (
                parse_month(action.month)
                if action.month
                else previous_month(day or day_of(approval.created_at))
            )
            state = getattr(action, "state", None)
            left_paise = sum(
                each.due_paise - each.deposited_paise
                for each in await read_positions(connection, month)
                if each.account == action.account and (not state or each.state == state)
            )
            if action.amount_paise > left_paise + _ROUNDING_PAISE:
                paid, left = format_paise(action.amount_paise), format_paise(left_paise)
                yield f"It pays {paid}, and {month:%B %Y} has only {left} left to pay."
        case requests.Adjustment():
            # Not by the balance of suspense, in which one case's debit hides another's credit.
            moved_paise = sum(
                line.amount_paise for line in approval.lines if line.account == accounts.SUSPENSE
            )
            if moved_paise and not action.case_id:
                yield "It moves money in suspense, and its maker named no case."
            elif (
                action.case_id
                and moved_paise
                * await read_case_suspense(connection, await get_case(connection, action.case_id))
                > 0
            ):
                yield "It adds to what its case has in suspense. The debit and the credit may be the wrong way round."
        case requests.MatchBankLine():
            query = "SELECT max(received_paise) FROM batches WHERE id = $1"
            if received_paise := await connection.fetchval(query, action.to):
                yield f"{format_paise(received_paise)} has been received for batch {action.to} already."
        case requests.NewTaxRate():
            old = (await read_rates(connection)).on(action.effective_from, action.name)
            if not old.value <= 4 * action.value <= 16 * old.value:
                yield f"That is over four times, or under a quarter of, the present {old.shown}."

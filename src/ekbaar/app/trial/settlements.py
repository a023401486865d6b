"""Checks of what has settled lately. A trial's own payments settle days later, and a later trial finds them."""

import asyncio
from datetime import timedelta
from pathlib import Path

from ekbaar.app.trial.accounts import GatewayAccount
from ekbaar.app.trial.checks import Checks, DoesNotHold, Flow, NotTried, Step, require
from ekbaar.app.trial.refunds import list_transactions
from ekbaar.core.clock import day_of
from ekbaar.core.money import format_paise
from ekbaar.infra.files.errors import BadFile
from ekbaar.providers.interface.gateway import (
    DisputeState,
    DisputeUpdate,
    OrderUpdate,
    RefundState,
    RefundUpdate,
)
from ekbaar.providers.interface.settlements import LineKind, SettlementBatch, SettlementItem, SettlementLine
from ekbaar.providers.settlement_reports import detect_report_provider, read_report

CHECKS = Checks[GatewayAccount]()

# Two working days across any holiday, and time for the user to come back. Each day costs a few calls.
_DAYS = 10
_MAX_ORDERS = 10  # Each costs about five calls.
_COME_BACK = "Run `ekbaar trial --only settlements` three working days after a trial."


def _lines(items: list[SettlementItem]) -> list[SettlementLine]:
    return [each for each in items if isinstance(each, SettlementLine)]


def _settled(gateway: GatewayAccount) -> list[SettlementItem]:
    if gateway.settled is None:
        raise NotTried("The settlements could not be fetched.")
    if not _lines(gateway.settled):
        raise NotTried(f"Nothing has settled in {_DAYS} days. {_COME_BACK}")
    return gateway.settled


@CHECKS.add(Flow.SETTLEMENTS, "Each day's settlements can be fetched")
async def fetch(gateway: GatewayAccount) -> str:
    today = day_of(gateway.runtime.now())
    days = [today - timedelta(days=number) for number in range(_DAYS)]
    gateway.settled = [each for day in days async for each in gateway.settlements.fetch(day)]
    return f"The last {_DAYS} days have {len(_lines(_settled(gateway)))} lines."


@CHECKS.add(Flow.SETTLEMENTS, "Every line is readable, and adds up")
async def lines(gateway: GatewayAccount) -> str:
    found = _lines(_settled(gateway))
    for line in found:
        require(line.kind is not LineKind.UNREADABLE, f"One is unreadable: {line.note}")
        require(
            not line.unexplained_paise, f"A {line.kind} is out by {format_paise(line.unexplained_paise)}."
        )
    return "Fees are billed separately." if any(line.billed_paise for line in found) else "Fees are deducted."


@CHECKS.add(
    Flow.SETTLEMENTS, "Each batch is listed with a UTR, and with a total that is the sum of its lines"
)
async def batches(gateway: GatewayAccount) -> str:
    items = _settled(gateway)
    days = {each.settled_on for each in items if isinstance(each, SettlementBatch)}
    listed = {batch.id: batch for day in days for batch in await gateway.settlements.list_batches(day)}
    for batch_id in {line.batch_id for line in _lines(items)}:
        if (batch := listed.get(batch_id)) is None or batch.amount_paise is None:
            raise DoesNotHold("One is not listed with a total.")
        net_paise = sum(line.net_paise for line in _lines(items) if line.batch_id == batch_id)
        gap_paise = batch.amount_paise - (net_paise - batch.fee_paise - batch.gst_paise)
        require(not gap_paise, f"A total is out by {format_paise(gap_paise)}.")
        require(batch.utr, "One has no UTR.")
    return f"Of {len(listed)}, all agree."


async def _orders_with_returns(gateway: GatewayAccount) -> list[OrderUpdate]:
    try:
        transactions = await list_transactions(gateway, gateway.runtime.now() - timedelta(days=_DAYS))
    except DoesNotHold as gap:
        raise NotTried(str(gap)) from None
    returns = {each.charge_id or each.order_id: each for each in transactions if each.is_return}
    return [
        await gateway.connector.check_order(order.reference or "", order.order_id, in_full=True)
        for each in list(returns.values())[:_MAX_ORDERS]
        if (order := await gateway.connector.get_order_metadata(each))
    ]


def _require_no_adjustment(found: list[SettlementLine], amount_paise: int) -> None:
    is_adjusted = any((line.kind, line.amount_paise) == (LineKind.ADJUSTMENT, amount_paise) for line in found)
    require(not is_adjusted, "It seems to have come as a plain adjustment, which opens a case.")


def _is_of_refund(line: SettlementLine, kind: LineKind, refund: RefundUpdate) -> bool:
    """A line that has no id of its refund is known by its payment and its amount."""
    by_payment = (line.charge_id, abs(line.amount_paise)) == (refund.charge_id, refund.amount_paise)
    return line.kind is kind and (line.refund_id == refund.id if line.refund_id else by_payment)


def _debits_for(dispute: DisputeUpdate, update: OrderUpdate, found: list[SettlementLine]) -> list[int]:
    """As a chargeback, or as the refund that paid it. What was given back is below zero."""
    refunds = [
        each for each in update.refunds if not each.reference and each.amount_paise == dispute.amount_paise
    ]
    return [
        -line.amount_paise
        for line in found
        if (
            line.kind in (LineKind.CHARGEBACK, LineKind.CHARGEBACK_REVERSAL)
            and {line.dispute_id, line.charge_id} & {dispute.id, dispute.charge_id}
        )
        or any(_is_of_refund(line, LineKind.REFUND, refund) for refund in refunds)
    ]


@CHECKS.add(Flow.SETTLEMENTS, "A lost chargeback is debited once, for its own amount, and can be traced")
async def chargeback_line(gateway: GatewayAccount) -> str:
    found, seen = _lines(_settled(gateway)), 0
    for update in await _orders_with_returns(gateway):
        if [each.state for each in update.disputes] != [DisputeState.LOST]:
            continue  # With several on one payment, a line may not say which it is for.
        (dispute,) = update.disputes
        if debits := _debits_for(dispute, update, found):
            seen += 1
            debited = " and ".join(map(format_paise, debits))
            require(
                sum(debits) == dispute.amount_paise,
                f"For {format_paise(dispute.amount_paise)}, it debited {debited}.",
            )
        else:
            _require_no_adjustment(found, -dispute.amount_paise)
    if not seen:
        raise NotTried(f"None has settled in {_DAYS} days. {_COME_BACK}")
    return f"It is so on {seen} of the account's orders."


@CHECKS.add(Flow.SETTLEMENTS, "A refund that bounced is credited back, and can be traced")
async def bounced_refund_line(gateway: GatewayAccount) -> str:
    found = _lines(_settled(gateway))
    for update in await _orders_with_returns(gateway):
        for refund in (each for each in update.refunds if each.state is RefundState.FAILED):
            if any(_is_of_refund(line, LineKind.REFUND_REVERSAL, refund) for line in found):
                return "One was."
            _require_no_adjustment(found, refund.amount_paise)
    raise NotTried(f"None has settled in {_DAYS} days.")


@CHECKS.add(Flow.SETTLEMENTS, "The dashboard's report is recognised, and has the same lines as the API")
async def report_file(gateway: GatewayAccount) -> str:
    if gateway.plugin.report is None:
        raise NotTried("Its connector reads no report.")
    from_api = _lines(_settled(gateway))
    prompt = (
        f"Download {gateway.name}'s settlement recon report for the last {_DAYS} days. Where is the file?"
    )
    if not (typed := await gateway.prompter.enter(Step("report", prompt))):
        raise NotTried("You skipped it.")
    from_file = await asyncio.to_thread(_read, gateway.name, typed)
    shared = {line.batch_id for line in from_api} & {line.batch_id for line in from_file}
    if not shared:
        raise NotTried(f"It is readable, but has no batch of the last {_DAYS} days.")
    ours, theirs = (
        {line.comparable() for line in each if line.batch_id in shared} for each in (from_api, from_file)
    )
    require(
        ours == theirs, f"Lines of these kinds differ: {', '.join({line.kind for line in ours ^ theirs})}."
    )
    return f"Of {len(ours)} lines, all agree."


def _read(provider: str, typed: str) -> list[SettlementLine]:
    path = Path(typed.strip("'\"")).expanduser()  # A terminal quotes a file that is dropped on it.
    if not path.is_file():
        raise NotTried("There is no such file.")
    try:
        require(detect_report_provider(path) == provider, "Its headings are not those that Ekbaar knows.")
        return _lines(list(read_report(provider, path)))
    except BadFile as error:
        raise DoesNotHold(str(error)) from None

"""Checks of refunds, of disputes, and of the account's lists, by which recovery finds both."""

from contextlib import suppress
from datetime import datetime, timedelta
from io import BytesIO
from typing import get_args

import segno

from ekbaar.app.trial.accounts import GatewayAccount, Payment, require_known_statuses
from ekbaar.app.trial.checks import Checks, DoesNotHold, Flow, NotTried, Step, require
from ekbaar.core.money import format_paise
from ekbaar.providers.interface.errors import RetryableError
from ekbaar.providers.interface.gateway import (
    DisputeState,
    DisputeUpdate,
    Evidence,
    EvidenceKind,
    ListedTransaction,
    OrderUpdate,
    RefundState,
    RefundUpdate,
)

CHECKS = Checks[GatewayAccount]()

_REFUND_PAISE = 10_00
_MAX_LIST_PAGES = 50  # A test account has few payments, and each page is a call.
_CLOCK_MARGIN = timedelta(minutes=5)


async def _send(gateway: GatewayAccount, payment: Payment, reference: str) -> RefundUpdate:
    body = gateway.connector.refund_body(reference, _REFUND_PAISE)
    update = await gateway.connector.send_refund(payment.order.id, payment.charge_id, reference, body)
    ours = _with_reference(update, reference)
    require(len(ours) == 1, "The reply does not carry our reference.")
    return ours[0]


async def _listed(gateway: GatewayAccount, payment: Payment, reference: str) -> list[RefundUpdate]:
    update = await gateway.connector.check_refunds(payment.order.id, payment.charge_id)
    return _with_reference(update, reference)


def _with_reference(update: OrderUpdate, reference: str) -> list[RefundUpdate]:
    return [each for each in require_known_statuses(update).refunds if each.reference == reference]


def _first_refund(gateway: GatewayAccount) -> tuple[Payment, str]:
    for reference, payment in gateway.refunds.items():
        return payment, reference
    raise NotTried("It needs a refund.")


async def _await_end(gateway: GatewayAccount, payment: Payment, reference: str) -> RefundUpdate:
    listed = await gateway.poll(
        lambda: _listed(gateway, payment, reference),
        lambda seen: seen and seen[0].state is not RefundState.PENDING,
    )
    require(len(listed) == 1, f"It is listed {len(listed)} times.")
    require(listed[0].state is not RefundState.FAILED, f"It failed, with {listed[0].failure_reason}.")
    return listed[0]


@CHECKS.add(Flow.REFUNDS, "Part of a payment is refunded under our reference, which has an underscore")
async def refund(gateway: GatewayAccount) -> str:
    payment, reference = await gateway.payment_for("refunds"), gateway.runtime.new_id("ref")
    made = await _send(gateway, payment, reference)
    require(
        (made.charge_id, made.amount_paise) == (payment.charge_id, _REFUND_PAISE), "It refunded another sum."
    )
    gateway.refunds[reference] = payment
    return f"It was taken, as {made.state}."


@CHECKS.add(Flow.REFUNDS, "A refund that is sent again is made once")
async def refund_resent(gateway: GatewayAccount) -> str:
    payment, reference = _first_refund(gateway)
    await _send(gateway, payment, reference)
    listed = await gateway.poll(lambda: _listed(gateway, payment, reference))
    require(len(listed) == 1, f"It is listed {len(listed)} times.")
    return "It is listed once."


@CHECKS.add(Flow.REFUNDS, "A refund ends in success, by statuses that Ekbaar knows")
async def refund_ends(gateway: GatewayAccount) -> str:
    if (await _await_end(gateway, *_first_refund(gateway))).state is RefundState.PENDING:
        raise NotTried("It is still pending. It may be waiting for approval on the dashboard.")
    gateway.has_refund_ended = True
    return "It succeeded."


@CHECKS.add(Flow.REFUNDS, "A refund that meets too low a balance waits, and goes through after a top-up")
async def low_balance(gateway: GatewayAccount) -> str:
    payment, reference = await gateway.payment_for("refunds"), gateway.runtime.new_id("ref")
    prompt = (
        f"If you can, bring the test balance at {gateway.name} under {format_paise(_REFUND_PAISE)}. Is it?"
    )
    await gateway.arrange(Step("empty_balance", prompt), "You could not lower the balance.")
    was_refused = False
    try:
        first = await _send(gateway, payment, reference)
    except RetryableError as rejection:
        was_refused, how = True, f"It was refused for now ({rejection.reason})"
    else:
        how = "It was put on hold"
        require(first.state is not RefundState.FAILED, f"It failed, with {first.failure_reason}.")
        if not first.waits_for_funds:
            raise NotTried("The refund was taken, so the balance covered it.")
    await gateway.arrange(Step("top_up", "Now top the balance up. Have you?"), f"{how}, and stays so.")
    if was_refused:
        await _send(gateway, payment, reference)
    require(not (await _await_end(gateway, payment, reference)).waits_for_funds, f"{how}, and still is.")
    return f"{how}, and then went through."


# Disputes


async def _raise_dispute(gateway: GatewayAccount, purpose: str) -> DisputeUpdate:
    payment = await gateway.payment_for(purpose)
    prompt = f"If the dashboard can, raise a chargeback on the payment {payment.charge_id}. Have you?"
    await gateway.arrange(Step("dispute", prompt, payment.attempt.reference), "You could not raise one.")
    update = await gateway.poll(lambda: gateway.check(payment, in_full=True), lambda seen: seen.disputes)
    require(update.disputes, "A full check of its order shows no dispute.")
    gateway.disputes[purpose] = update.disputes[0]
    return update.disputes[0]


def _disputed(gateway: GatewayAccount, purpose: str) -> tuple[Payment, DisputeUpdate]:
    if purpose not in gateway.disputes:
        raise NotTried("It needs a dispute.")
    return gateway.purposes[purpose], gateway.disputes[purpose]


async def _await_state(gateway: GatewayAccount, purpose: str, state: DisputeState) -> DisputeUpdate:
    payment, dispute = _disputed(gateway, purpose)
    update = await gateway.poll(
        lambda: gateway.connector.check_dispute(payment.order.id, dispute.id),
        lambda seen: seen.disputes[0].state is state,
    )
    dispute = require_known_statuses(update).disputes[0]
    require(dispute.state is state, f"It is {dispute.state}.")
    gateway.disputes[purpose] = dispute
    return dispute


def _sample_evidence(kind: EvidenceKind) -> Evidence:
    picture = BytesIO()
    segno.make_qr(f"Ekbaar trial: {kind}").save(picture, kind="png", scale=8)
    return Evidence(kind=kind, filename=f"{kind}.png", content_type="image/png", content=picture.getvalue())


@CHECKS.add(Flow.DISPUTES, "A chargeback is found, and while it is open takes nothing or its own amount")
async def dispute_found(gateway: GatewayAccount) -> str:
    dispute = await _raise_dispute(gateway, "contest")
    taken = f"It takes {format_paise(dispute.taken_paise)} of {format_paise(dispute.amount_paise)}."
    require(dispute.state is DisputeState.OPEN, f"It is {dispute.state}.")
    require(dispute.taken_paise in (0, dispute.amount_paise), taken)
    return taken


@CHECKS.add(Flow.DISPUTES, "It can be contested with every kind of evidence")
async def dispute_contested(gateway: GatewayAccount) -> str:
    _, dispute = _disputed(gateway, "contest")
    evidence = [_sample_evidence(kind) for kind in get_args(EvidenceKind)]
    await gateway.connector.contest_dispute(dispute.id, "A trial of the connector.", evidence)
    await _await_state(gateway, "contest", DisputeState.UNDER_REVIEW)
    return "It is under review."


@CHECKS.add(Flow.DISPUTES, "A chargeback that we accept is lost, and takes its own amount")
async def dispute_accepted(gateway: GatewayAccount) -> str:
    _disputed(gateway, "contest")  # If one could not be raised, neither can another.
    await gateway.connector.accept_dispute((await _raise_dispute(gateway, "accept")).id)
    lost = await _await_state(gateway, "accept", DisputeState.LOST)
    taken = f"It takes {format_paise(lost.taken_paise)} of {format_paise(lost.amount_paise)}."
    require(lost.taken_paise == lost.amount_paise, taken)
    return taken


@CHECKS.add(Flow.DISPUTES, "Any refund that pays a lost chargeback has its amount, and no reference of ours")
async def dispute_refund(gateway: GatewayAccount) -> str:
    payment, dispute = _disputed(gateway, "accept")
    if dispute.state is not DisputeState.LOST:
        raise NotTried("It needs a lost dispute.")
    update = await gateway.poll(lambda: gateway.check(payment, in_full=True), lambda seen: seen.refunds)
    found = [(each.amount_paise, each.reference) for each in update.refunds]
    require(found in ([], [(dispute.amount_paise, None)]), "The payment has refunds of another form.")
    return "It made one such refund." if found else "It made no refund."


# The account's lists


async def list_transactions(gateway: GatewayAccount, since: datetime) -> list[ListedTransaction]:
    until = gateway.runtime.now() + _CLOCK_MARGIN
    transactions: list[ListedTransaction] = []
    cursor = None
    for _ in range(_MAX_LIST_PAGES):
        page = await gateway.connector.list_transactions(since, until, cursor)
        require(page.gap is None, str(page.gap))
        transactions += page.items
        if (cursor := page.cursor) is None:
            return transactions
    raise NotTried(f"The account's lists have over {_MAX_LIST_PAGES} pages.")


async def _await_transaction(
    gateway: GatewayAccount, payment: Payment, refund_reference: str | None
) -> ListedTransaction:
    async def fetch() -> list[ListedTransaction]:
        return [
            each
            for each in await list_transactions(gateway, gateway.began_at - _CLOCK_MARGIN)
            if (each.is_return, each.refund_reference) == (refund_reference is not None, refund_reference)
            and (each.charge_id == payment.charge_id or each.order_id == payment.order.id)
        ]

    found = await gateway.poll(fetch)
    require(found, f"It is not there after {gateway.wait_seconds:g} s. Recovery would miss one so new.")
    return found[0]


@CHECKS.add(Flow.LISTS, "The account's lists show a new payment, and lead back to the shop's order")
async def payment_listed(gateway: GatewayAccount) -> str:
    payment = await gateway.payment_for("refunds")
    metadata = await gateway.connector.get_order_metadata(await _await_transaction(gateway, payment, None))
    if metadata is None:
        raise DoesNotHold("It belongs to no order.")
    attempt = payment.attempt
    kept = metadata.reference, metadata.shop_order_id, metadata.method
    require(
        kept == (attempt.reference, attempt.shop_order_id, attempt.method), f"Its order is filed as {kept}."
    )
    return "It is there."


@CHECKS.add(Flow.LISTS, "They show a new refund, under our reference")
async def refund_listed(gateway: GatewayAccount) -> str:
    await _await_transaction(gateway, *_first_refund(gateway))
    return "It is there."


@CHECKS.add(Flow.LISTS, "The list of disputes takes from, to, count and skip", only_at="razorpay")
async def disputes_paged(gateway: GatewayAccount) -> str:
    with suppress(DoesNotHold):  # A gap in the list follows from the rejection, which is reported below.
        await list_transactions(gateway, gateway.began_at)
    statuses = {call.status for call in gateway.calls.to("/disputes") if call.query_names}
    require(statuses == {200}, "It refuses them, so Ekbaar can see only the account's newest disputes.")
    return "It took them."

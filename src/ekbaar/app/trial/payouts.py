"""Checks of penny drops and payouts."""

import re
import time
from datetime import timedelta

from ekbaar.app.trial.accounts import Payer, require_no_surprises
from ekbaar.app.trial.checks import Checks, DoesNotHold, Flow, NotTried, require
from ekbaar.app.trial.prompts import Step, arrange
from ekbaar.core.money import format_paise
from ekbaar.providers.interface.errors import BadCredentials, Rejected
from ekbaar.providers.interface.payouts import (
    PENNY_DROPS_UNSUPPORTED,
    Destination,
    PayoutFault,
    PayoutState,
    PayoutUpdate,
    PennyDropState,
    Rail,
)
from ekbaar.providers.toolkit.fields import pick

CHECKS = Checks[Payer]()
PENNY_DROP_CHECKS = Checks[Payer]()

_AMOUNT_PAISE = 10_00
# Beyond this, a payout above the balance might be refused for its size.
_MOST_TO_OVERDRAW_PAISE = 10_00_000_00
_ACCOUNT = re.compile(r"([A-Z0-9]{6,35})[\s,]+([A-Z]{4}0[A-Z0-9]{6})")


async def _ask_for_account(payer: Payer, step_name: str, which: str) -> Destination | None:
    words = f"Type the number and the IFSC of a test account {which}, as in: 001234567890 HDFC0000001"
    while typed := await payer.person.enter(Step(step_name, words)):
        if match := _ACCOUNT.fullmatch(typed.upper()):
            payer.private.append(match[1])
            return Destination(name="Trial Seller", account_number=match[1], ifsc=match[2])
        payer.person.show("That is not an account number followed by an IFSC.")
    return None


async def _destination(payer: Payer) -> Destination:
    if not payer.has_asked_for_destination:
        payer.has_asked_for_destination = True
        payer.destination = await _ask_for_account(payer, "good_account", f"that {payer.name} takes as valid")
    if payer.destination is None:
        raise NotTried("You gave no account.")
    return payer.destination


async def _request(payer: Payer, destination: Destination, amount_paise: int) -> tuple[str, str]:
    payee_id = await payer.connector.register(payer.runtime.new_id("ban"), destination)
    reference = payer.runtime.new_id("pyt")
    rail = Rail.IMPS if amount_paise <= payer.connector.max_imps_paise else Rail.NEFT
    return reference, payer.connector.payout_body(reference, payee_id, amount_paise, rail, "Ekbaar trial")


async def _await_change(payer: Payer, reference: str, was: PayoutState) -> PayoutUpdate:
    report = await payer.poll(
        lambda: payer.connector.check_payout(reference, None), lambda seen: seen and seen.state is not was
    )
    if report is None:
        raise DoesNotHold("It is not found by our reference.")
    require_no_surprises(report.unknown_statuses)
    return report


async def _send_to_its_end(payer: Payer, destination: Destination, amount_paise: int) -> PayoutUpdate:
    reference, body = await _request(payer, destination, amount_paise)
    report = await payer.connector.send_payout(reference, body)
    return (
        await _await_change(payer, reference, report.state) if report.state is PayoutState.PENDING else report
    )


def _first(payer: Payer) -> tuple[str, str, PayoutUpdate]:
    if payer.request is None or payer.payout is None:
        raise NotTried("It needs a payout.")
    return *payer.request, payer.payout


def _paid(payer: Payer) -> tuple[str, PayoutUpdate]:
    reference, _, payout = _first(payer)
    if payout.state is not PayoutState.PAID:
        raise NotTried("It needs a payout that was paid.")
    return reference, payout


@PENNY_DROP_CHECKS.add(Flow.PENNY_DROPS, "A penny drop finds a good account valid, within timeout_seconds")
async def penny_drop(payer: Payer) -> str:
    if not payer.connector.supports_penny_drops:
        raise NotTried("With these settings it makes none.")
    connector, destination = payer.connector, await _destination(payer)
    reference = payer.runtime.new_id("ban")
    payee_id = await connector.register(reference, destination) if connector.penny_drop_needs_payee else ""
    began = time.monotonic()
    try:
        report = await connector.send_penny_drop(destination, payee_id)
    except (Rejected, BadCredentials) as refusal:
        if refusal.reason == PENNY_DROPS_UNSUPPORTED:
            raise DoesNotHold(
                f"{refusal.detail}. Name another account or provider under penny_drops."
            ) from None
        if payer.name == "razorpay" and isinstance(refusal, Rejected):
            raise NotTried(f"RazorpayX offers none in test mode ({refusal}).") from None
        raise
    seconds, allowed = time.monotonic() - began, payer.settings.timeout_seconds
    require(seconds < allowed, f"It took {seconds:.1f} s, and timeout_seconds is {allowed:g}. Raise that.")
    if report.state is PennyDropState.PENDING and (drop_id := report.id):
        report = await payer.poll(
            lambda: connector.check_penny_drop(drop_id), lambda seen: seen.state is not PennyDropState.PENDING
        )
    require(
        report.state is PennyDropState.VALID, f"It found {report.state} ({report.reason or 'no reason'})."
    )
    return (
        f"It answered in {seconds:.1f} s, {'with' if report.name_at_bank else 'without'} the holder's name."
    )


@CHECKS.add(Flow.KEYS, "It takes the keys, and finds no payout under a reference that was never used")
async def keys(payer: Payer) -> str:
    require(
        await payer.connector.check_payout(payer.runtime.new_id("pyt"), None) is None, "It names a payout."
    )
    return "It found none."


@CHECKS.add(Flow.PAYOUTS, "It tells the account's balance")
async def balance(payer: Payer) -> str:
    funds_paise = await payer.connector.funds_paise()
    require(funds_paise is not None, "It does not, so a run cannot see a shortage before it pays.")
    return "It does."


@CHECKS.add(Flow.PAYOUTS, "It tells whether this is a current account or RazorpayX Lite", only_at="razorpay")
async def account_type(payer: Payer) -> str:
    await payer.connector.funds_paise()
    number = payer.settings.account_number and payer.settings.account_number.get_secret_value()
    items = pick(payer.calls.to("/banking_balances")[-1].reply, "items")
    types = [
        pick(each, "account_type")
        for each in (items if isinstance(items, list) else [])
        if str(pick(each, "account_number")) == number
    ]
    require(types in (["current_account"], ["razorpayx_lite"]), "It does not. Set account_type.")
    return f"It is {types[0]}."


@CHECKS.add(Flow.PAYOUTS, "A payee that is registered twice is one payee")
async def payee(payer: Payer) -> str:
    destination, reference = await _destination(payer), payer.runtime.new_id("ban")
    ids = {await payer.connector.register(reference, destination) for _ in range(2)}
    require(len(ids) == 1, "It made two.")
    return "It gave the same one."


@CHECKS.add(Flow.PAYOUTS, "A payout is taken, and is found by our reference")
async def payout(payer: Payer) -> str:
    reference, body = await _request(payer, await _destination(payer), _AMOUNT_PAISE)
    sent = await payer.connector.send_payout(reference, body)
    require_no_surprises(sent.unknown_statuses)
    if sent.fault is PayoutFault.BALANCE:
        raise NotTried("The test balance is too low. Add to it on the dashboard.")
    require(sent.state is not PayoutState.FAILED, f"It failed, with {sent.failure_reason}.")
    found = await payer.poll(lambda: payer.connector.check_payout(reference, None), bool)
    require(found and (found.id, found.amount_paise) == (sent.id, _AMOUNT_PAISE), "It is not found.")
    payer.request, payer.payout = (reference, body), found
    return f"It was taken, as {sent.state}."


@CHECKS.add(Flow.PAYOUTS, "A payout that is sent again is made once")
async def payout_resent(payer: Payer) -> str:
    reference, body, first = _first(payer)
    require((await payer.connector.send_payout(reference, body)).id == first.id, "It made another.")
    return "The reply was of the first."


@CHECKS.add(Flow.PAYOUTS, "A payout ends as paid, with a UTR, by statuses that Ekbaar knows")
async def payout_ends(payer: Payer) -> str:
    reference, _, report = _first(payer)
    if report.state is PayoutState.PENDING:
        words = (
            f"If the payout {report.id} is not yet processed, approve or advance it on the dashboard. Is it?"
        )
        await arrange(payer.person, Step("finish_payout", words, reference), "It is still pending.")
        payer.payout = report = await _await_change(payer, reference, PayoutState.PENDING)
    require(
        report.state is PayoutState.PAID, f"It is {report.state} ({report.failure_reason or 'no reason'})."
    )
    require(report.utr, "It has no UTR.")
    return "It was paid."


@CHECKS.add(Flow.PAYOUTS, "A look-up of a paid payout states its fee")
async def payout_fee(payer: Payer) -> str:
    fee_paise = _paid(payer)[1].fee_paise
    if fee_paise is None:
        raise DoesNotHold("It states none, so the fee would show only on the statement.")
    when = "billed later" if await payer.connector.bills_fees_later() else "debited with it"
    return f"It is {format_paise(fee_paise)}, and Ekbaar takes it to be {when}."


@CHECKS.add(Flow.PAYOUTS, "The account's list of payouts shows a new one")
async def payout_listed(payer: Payer) -> str:
    if not payer.connector.lists_payouts:
        raise NotTried("It has no such list. Recovery asks for each payout by its id.")
    reference, now, margin = _first(payer)[0], payer.runtime.now(), timedelta(hours=1)

    async def is_listed() -> bool:
        listing = await payer.connector.list_payouts(now - margin, now + margin, None)
        return listing is not None and any(each.reference == reference for each in listing.items)

    require(await payer.poll(is_listed, bool), f"It is not there after {payer.wait_seconds:g} s.")
    return "It is there."


@CHECKS.add(Flow.PAYOUTS, "A payout that the bank sends back reads as returned")
async def payout_returned(payer: Payer) -> str:
    reference, paid = _paid(payer)
    words = f"If the dashboard can, reverse the payout {paid.id}. Have you?"
    await arrange(payer.person, Step("return_payout", words, reference), "You could not reverse it.")
    report = await _await_change(payer, reference, PayoutState.PAID)
    require(
        report.state is PayoutState.FAILED and report.is_return, f"It is {report.state}, and not returned."
    )
    return f"Its reason is {report.failure_reason}."


@CHECKS.add(Flow.PAYOUTS, "A payout to a dead account fails for a reason that stops further payouts to it")
async def dead_account(payer: Payer) -> str:
    _first(payer)
    if not (dead := await _ask_for_account(payer, "dead_account", f"that {payer.name} takes as invalid")):
        raise NotTried("You gave no account.")
    try:
        report = await _send_to_its_end(payer, dead, _AMOUNT_PAISE)
    except Rejected as refusal:
        raise NotTried(f"It was refused before any bank saw it ({refusal}).") from None
    if report.state is not PayoutState.FAILED:
        raise NotTried(f"The payout is {report.state.lower()}, so that account is not dead here.")
    require(report.fault is PayoutFault.ACCOUNT, f"Its reason, {report.failure_reason}, is not read so.")
    return f"Its reason is {report.failure_reason}."


@CHECKS.add(Flow.PAYOUTS, "A payout above the balance fails for that reason, and is not queued")
async def payout_above_balance(payer: Payer) -> str:
    _first(payer)
    funds_paise = await payer.connector.funds_paise()
    if funds_paise is None or funds_paise >= _MOST_TO_OVERDRAW_PAISE:
        raise NotTried(f"It needs a known balance under {format_paise(_MOST_TO_OVERDRAW_PAISE)}.")
    report = await _send_to_its_end(payer, await _destination(payer), funds_paise + _AMOUNT_PAISE)
    require(
        report.fault is PayoutFault.BALANCE, f"It is {report.state} ({report.failure_reason or 'no reason'})."
    )
    return f"Its reason is {report.failure_reason}."


@CHECKS.add(Flow.PAYOUTS, "A bank takes a payout in the name that its penny drop gave")
async def payee_name(payer: Payer) -> str:
    raise NotTried("Test keys reach no bank. Make one small live payout to an account of your own.")

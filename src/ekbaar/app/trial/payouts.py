"""Checks of penny drops and payouts."""

import re
import time
from datetime import timedelta

from ekbaar.app.trial.accounts import PayoutAccount, require_known_statuses
from ekbaar.app.trial.checks import Checks, DoesNotHold, Flow, NotTried, Step, require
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

CHECKS = Checks[PayoutAccount]()
PENNY_DROP_CHECKS = Checks[PayoutAccount]()

_AMOUNT_PAISE = 10_00
# Beyond this, a payout above the balance might be refused for its size.
_MAX_OVERDRAW_PAISE = 10_00_000_00
_ACCOUNT = re.compile(r"([A-Z0-9]{6,35})[\s,]+([A-Z]{4}0[A-Z0-9]{6})")


async def _ask_for_account(account: PayoutAccount, step_name: str, status: str) -> Destination | None:
    which = f"that {account.name} takes as {status}"
    prompt = f"Type the number and the IFSC of a test account {which}, as in: 001234567890 HDFC0000001"
    while typed := await account.prompter.enter(Step(step_name, prompt)):
        if match := _ACCOUNT.fullmatch(typed.upper()):
            account.private.append(match[1])
            return Destination(name="Trial Seller", account_number=match[1], ifsc=match[2])
        account.prompter.show("That is not an account number followed by an IFSC.")
    return None


async def _destination(account: PayoutAccount) -> Destination:
    if not account.has_asked_for_destination:
        account.has_asked_for_destination = True
        account.destination = await _ask_for_account(account, "good_account", "valid")
    if account.destination is None:
        raise NotTried("You gave no account.")
    return account.destination


async def _request(account: PayoutAccount, destination: Destination, amount_paise: int) -> tuple[str, str]:
    payee_id = await account.connector.register(account.runtime.new_id("ban"), destination)
    reference = account.runtime.new_id("pyt")
    rail = Rail.IMPS if amount_paise <= account.connector.max_imps_paise else Rail.NEFT
    return reference, account.connector.payout_body(reference, payee_id, amount_paise, rail, "Ekbaar trial")


async def _await_change(account: PayoutAccount, reference: str, was: PayoutState) -> PayoutUpdate:
    update = await account.poll(
        lambda: account.connector.check_payout(reference, None), lambda seen: seen and seen.state is not was
    )
    if update is None:
        raise DoesNotHold("It is not found by our reference.")
    return require_known_statuses(update)


async def _send_and_wait(account: PayoutAccount, destination: Destination, amount_paise: int) -> PayoutUpdate:
    reference, body = await _request(account, destination, amount_paise)
    update = await account.connector.send_payout(reference, body)
    if update.state is PayoutState.PENDING:
        return await _await_change(account, reference, update.state)
    return update


def _first(account: PayoutAccount) -> tuple[str, str, PayoutUpdate]:
    if account.request is None or account.payout is None:
        raise NotTried("It needs a payout.")
    return *account.request, account.payout


def _paid(account: PayoutAccount) -> tuple[str, PayoutUpdate]:
    reference, _, payout = _first(account)
    if payout.state is not PayoutState.PAID:
        raise NotTried("It needs a payout that was paid.")
    return reference, payout


@PENNY_DROP_CHECKS.add(Flow.PENNY_DROPS, "A penny drop finds a good account valid, within timeout_seconds")
async def penny_drop(account: PayoutAccount) -> str:
    if not account.connector.supports_penny_drops:
        raise NotTried("With these settings it makes none.")
    connector, destination = account.connector, await _destination(account)
    reference = account.runtime.new_id("ban")
    payee_id = await connector.register(reference, destination) if connector.penny_drop_needs_payee else ""
    began = time.monotonic()
    try:
        update = await connector.send_penny_drop(destination, payee_id)
    except (Rejected, BadCredentials) as rejection:
        if rejection.reason == PENNY_DROPS_UNSUPPORTED:
            raise DoesNotHold(
                f"{rejection.detail}. Name another account or provider under penny_drops."
            ) from None
        if account.name == "razorpay" and isinstance(rejection, Rejected):
            raise NotTried(f"RazorpayX offers none in test mode ({rejection}).") from None
        raise
    seconds, allowed = time.monotonic() - began, account.settings.timeout_seconds
    require(seconds < allowed, f"It took {seconds:.1f} s, and timeout_seconds is {allowed:g}. Raise that.")
    if update.state is PennyDropState.PENDING and (drop_id := update.id):
        update = await account.poll(
            lambda: connector.check_penny_drop(drop_id), lambda seen: seen.state is not PennyDropState.PENDING
        )
    require(
        update.state is PennyDropState.VALID, f"It found {update.state} ({update.reason or 'no reason'})."
    )
    return (
        f"It answered in {seconds:.1f} s, {'with' if update.name_at_bank else 'without'} the holder's name."
    )


@CHECKS.add(Flow.KEYS, "It takes the keys, and finds no payout under a reference that was never used")
async def keys(account: PayoutAccount) -> str:
    update = await account.connector.check_payout(account.runtime.new_id("pyt"), None)
    require(update is None, "It names a payout.")
    return "It found none."


@CHECKS.add(Flow.PAYOUTS, "It tells the account's balance")
async def balance(account: PayoutAccount) -> str:
    funds_paise = await account.connector.funds_paise()
    require(funds_paise is not None, "It does not, so a run cannot see a shortage before it pays.")
    return "It does."


@CHECKS.add(Flow.PAYOUTS, "It tells whether this is a current account or RazorpayX Lite", only_at="razorpay")
async def account_type(account: PayoutAccount) -> str:
    await account.connector.funds_paise()
    number = account.settings.account_number and account.settings.account_number.get_secret_value()
    items = pick(account.calls.to("/banking_balances")[-1].reply, "items")
    types = [
        pick(each, "account_type")
        for each in (items if isinstance(items, list) else [])
        if str(pick(each, "account_number")) == number
    ]
    require(types in (["current_account"], ["razorpayx_lite"]), "It does not. Set account_type.")
    return f"It is {types[0]}."


@CHECKS.add(Flow.PAYOUTS, "A payee that is registered twice is one payee")
async def payee(account: PayoutAccount) -> str:
    destination, reference = await _destination(account), account.runtime.new_id("ban")
    ids = {await account.connector.register(reference, destination) for _ in range(2)}
    require(len(ids) == 1, "It made two.")
    return "It gave the same one."


@CHECKS.add(Flow.PAYOUTS, "A payout is taken, and is found by our reference")
async def payout(account: PayoutAccount) -> str:
    reference, body = await _request(account, await _destination(account), _AMOUNT_PAISE)
    sent = await account.connector.send_payout(reference, body)
    require_known_statuses(sent)
    if sent.fault is PayoutFault.BALANCE:
        raise NotTried("The test balance is too low. Add to it on the dashboard.")
    require(sent.state is not PayoutState.FAILED, f"It failed, with {sent.failure_reason}.")
    found = await account.poll(lambda: account.connector.check_payout(reference, None))
    require(found and (found.id, found.amount_paise) == (sent.id, _AMOUNT_PAISE), "It is not found.")
    account.request, account.payout = (reference, body), found
    return f"It was taken, as {sent.state}."


@CHECKS.add(Flow.PAYOUTS, "A payout that is sent again is made once")
async def payout_resent(account: PayoutAccount) -> str:
    reference, body, first = _first(account)
    require((await account.connector.send_payout(reference, body)).id == first.id, "It made another.")
    return "The reply was of the first."


@CHECKS.add(Flow.PAYOUTS, "A payout ends as paid, with a UTR, by statuses that Ekbaar knows")
async def payout_ends(account: PayoutAccount) -> str:
    reference, _, update = _first(account)
    if update.state is PayoutState.PENDING:
        prompt = (
            f"If the payout {update.id} is not yet processed, approve or advance it on the dashboard. Is it?"
        )
        await account.arrange(Step("finish_payout", prompt, reference), "It is still pending.")
        account.payout = update = await _await_change(account, reference, PayoutState.PENDING)
    require(
        update.state is PayoutState.PAID, f"It is {update.state} ({update.failure_reason or 'no reason'})."
    )
    require(update.utr, "It has no UTR.")
    return "It was paid."


@CHECKS.add(Flow.PAYOUTS, "A look-up of a paid payout states its fee")
async def payout_fee(account: PayoutAccount) -> str:
    fee_paise = _paid(account)[1].fee_paise
    if fee_paise is None:
        raise DoesNotHold("It states none, so the fee would show only on the statement.")
    when = "billed later" if await account.connector.bills_fees_later() else "debited with it"
    return f"It is {format_paise(fee_paise)}, and Ekbaar takes it to be {when}."


@CHECKS.add(Flow.PAYOUTS, "The account's list of payouts shows a new one")
async def payout_listed(account: PayoutAccount) -> str:
    if not account.connector.lists_payouts:
        raise NotTried("It has no such list. Recovery asks for each payout by its id.")
    reference, now, margin = _first(account)[0], account.runtime.now(), timedelta(hours=1)

    async def is_listed() -> bool:
        listing = await account.connector.list_payouts(now - margin, now + margin, None)
        return listing is not None and any(each.reference == reference for each in listing.items)

    require(await account.poll(is_listed), f"It is not there after {account.wait_seconds:g} s.")
    return "It is there."


@CHECKS.add(Flow.PAYOUTS, "A payout that the bank sends back reads as returned")
async def payout_returned(account: PayoutAccount) -> str:
    reference, paid = _paid(account)
    prompt = f"If the dashboard can, reverse the payout {paid.id}. Have you?"
    await account.arrange(Step("return_payout", prompt, reference), "You could not reverse it.")
    update = await _await_change(account, reference, PayoutState.PAID)
    require(
        update.state is PayoutState.FAILED and update.is_return, f"It is {update.state}, and not returned."
    )
    return f"Its reason is {update.failure_reason}."


@CHECKS.add(Flow.PAYOUTS, "A payout to a dead account fails for a reason that stops further payouts to it")
async def dead_account(account: PayoutAccount) -> str:
    _first(account)
    if not (dead := await _ask_for_account(account, "dead_account", "invalid")):
        raise NotTried("You gave no account.")
    try:
        update = await _send_and_wait(account, dead, _AMOUNT_PAISE)
    except Rejected as rejection:
        raise NotTried(f"It was refused before any bank saw it ({rejection}).") from None
    if update.state is not PayoutState.FAILED:
        raise NotTried(f"The payout is {update.state.lower()}, so that account is not dead here.")
    require(update.fault is PayoutFault.ACCOUNT, f"Its reason, {update.failure_reason}, is not read so.")
    return f"Its reason is {update.failure_reason}."


@CHECKS.add(Flow.PAYOUTS, "A payout above the balance fails for that reason, and is not queued")
async def payout_above_balance(account: PayoutAccount) -> str:
    _first(account)
    funds_paise = await account.connector.funds_paise()
    if funds_paise is None or funds_paise >= _MAX_OVERDRAW_PAISE:
        raise NotTried(f"It needs a known balance under {format_paise(_MAX_OVERDRAW_PAISE)}.")
    update = await _send_and_wait(account, await _destination(account), funds_paise + _AMOUNT_PAISE)
    require(
        update.fault is PayoutFault.BALANCE, f"It is {update.state} ({update.failure_reason or 'no reason'})."
    )
    return f"Its reason is {update.failure_reason}."


@CHECKS.add(Flow.PAYOUTS, "A bank takes a payout in the name that its penny drop gave")
async def payee_name(account: PayoutAccount) -> str:
    raise NotTried("Test keys reach no bank. Make one small live payout to an account of your own.")

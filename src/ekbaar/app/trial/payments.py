"""Checks of keys, paying by each method, closing an order, and saved cards."""

from ekbaar.app.trial.accounts import GatewayAccount, Payment, charges
from ekbaar.app.trial.checks import Checks, Flow, NotTried, Step, require
from ekbaar.core.methods import Method
from ekbaar.providers.interface.errors import ProviderError
from ekbaar.providers.interface.gateway import CardVault, ChargeState, OrderUpdate
from ekbaar.providers.toolkit.upi_apps import app_links

CHECKS = Checks[GatewayAccount]()


@CHECKS.add(Flow.KEYS, "It takes the keys, and finds no order under a reference that was never used")
async def keys(gateway: GatewayAccount) -> str:
    update = await gateway.connector.check_order(gateway.runtime.new_id("pmt"), None, in_full=False)
    require(update.order_id is None, "It names an order.")
    return "It found none."


@CHECKS.add(Flow.KEYS, "Its keys can be rotated, with or without a pause", only_at="cashfree")
async def key_rotation(gateway: GatewayAccount) -> str:
    prompt = (
        "Change nothing. Does the dashboard offer a second pair of gateway keys, while this one stays active?"
    )
    if await gateway.answer(Step("see_second_key", prompt)):
        return "You saw that two pairs can be active at once, so rotating them stops nothing."
    return "You saw that only one pair can be active, so rotate them at a quiet hour."


# Payments


@CHECKS.add(Flow.PAYMENTS, "An order that is asked for twice can be found by our reference")
async def repeated_order(gateway: GatewayAccount) -> str:
    attempt = gateway.attempt()
    ids = {(await gateway.connector.create_order(attempt)).id for _ in range(2)}
    update = await gateway.poll(
        lambda: gateway.connector.check_order(attempt.reference, None, in_full=False),
        lambda seen: seen.order_id,
    )
    require(update.order_id in ids, "It was not found.")
    return "The repeat gave the same order." if len(ids) == 1 else "The repeat made a second order."


@CHECKS.add(Flow.PAYMENTS, "Server-to-server UPI gives a link, or is refused in words that Ekbaar recognises")
async def upi_start(gateway: GatewayAccount) -> str:
    payment = await gateway.start(Method.UPI_INTENT)
    if payment.next_action.kind == "upi":
        return "It gave a link."
    why = payment.upi_rejection or "by design"
    return f"It is off for this account, so UPI uses the aggregator's checkout ({why})."


async def _direct_upi(gateway: GatewayAccount, method: Method, *, needs_app_link: bool) -> Payment:
    try:
        payment = await gateway.start(method)
    except ProviderError as error:
        raise NotTried(f"It gave no link ({error}).") from None
    if payment.next_action.kind != "upi":
        raise NotTried("Server-to-server UPI is off for this account.")
    if needs_app_link and not payment.next_action.uri.startswith("upi://"):
        raise NotTried("The test mode gives a link to its simulator, which no UPI app opens.")
    return payment


@CHECKS.add(Flow.PAYMENTS, "A server-to-server UPI link can be paid")
async def upi_link(gateway: GatewayAccount) -> str:
    await gateway.pay(await _direct_upi(gateway, Method.UPI_INTENT, needs_app_link=False), "by the UPI link")
    return "It was captured."


@CHECKS.add(Flow.PAYMENTS, "That link also works as a QR code")
async def upi_qr(gateway: GatewayAccount) -> str:
    payment = await _direct_upi(gateway, Method.UPI_QR, needs_app_link=True)
    await gateway.pay(payment, "by scanning the QR code")
    return "It was captured."


@CHECKS.add(Flow.PAYMENTS, "On an iPhone, each UPI app opens by its own link")
async def upi_apps(gateway: GatewayAccount) -> str:
    payment = await _direct_upi(gateway, Method.UPI_INTENT, needs_app_link=True)
    prompt = "On an iPhone, tap the link of each app that it has. Do not pay. Did each open its own app?"
    await gateway.confirm(gateway.page_step("open_apps", payment, prompt), "You saw one fail.")
    return f"You tried those that you have of {', '.join(app_links(payment.next_action))}."


@CHECKS.add(Flow.PAYMENTS, "UPI can be paid on the aggregator's checkout")
async def upi_checkout(gateway: GatewayAccount) -> str:
    """Where possible, on an order for which server-to-server UPI has just been rejected."""
    payment = await gateway.start(Method.UPI_INTENT)
    if payment.next_action.kind == "upi":
        payment = await gateway.start(Method.UPI_INTENT, hosts_upi=True)
    if payment.next_action.kind == "upi":
        raise NotTried("Its connector has no checkout for UPI.")
    await gateway.pay(payment)
    if payment.upi_rejection:
        return "It was captured, on the order that had been refused."
    return "It was captured."


async def _pay_by(gateway: GatewayAccount, method: Method) -> str:
    await gateway.pay(await gateway.start(method))
    return "It was captured."


@CHECKS.add(Flow.PAYMENTS, "A card can be paid with")
async def card(gateway: GatewayAccount) -> str:
    return await _pay_by(gateway, Method.CARD)


@CHECKS.add(Flow.PAYMENTS, "Netbanking can be paid with")
async def netbanking(gateway: GatewayAccount) -> str:
    return await _pay_by(gateway, Method.NETBANKING)


@CHECKS.add(Flow.PAYMENTS, "A wallet can be paid with")
async def wallet(gateway: GatewayAccount) -> str:
    return await _pay_by(gateway, Method.WALLET)


@CHECKS.add(Flow.PAYMENTS, "A declined payment reads as failed, and not as an outage")
async def decline(gateway: GatewayAccount) -> str:
    payment = await gateway.start()
    prompt = "Begin to pay, and have the test bank decline it. Was it declined?"
    await gateway.arrange(gateway.page_step("decline", payment, prompt), "You could not have it declined.")
    update = await gateway.poll(
        lambda: gateway.check(payment), lambda seen: charges(seen, ChargeState.FAILED)
    )
    failed = charges(update, ChargeState.FAILED)
    require(failed and not charges(update), "The order shows no failure, or a capture as well.")
    require(not failed[0].is_outage, f"Its reason, {failed[0].failure_reason}, counts as an outage.")
    return f"Its reason is {failed[0].failure_reason}."


@CHECKS.add(Flow.PAYMENTS, "A full check of a paid order with no refund or dispute is read, and finds none")
async def full_check(gateway: GatewayAccount) -> str:
    payment = await gateway.payment_for("refunds")
    update = await gateway.check(payment, in_full=True)
    require(not (update.refunds or update.disputes), "It found some.")
    return "It found none."


@CHECKS.add(Flow.PAYMENTS, "It gives back a second payment on one order by itself", only_at="cashfree")
async def second_payment(gateway: GatewayAccount) -> str:
    payment = await gateway.start()
    prompt = (
        "Open it in two tabs, and pay in both. Cashfree's test host may not allow that. Did both go through?"
    )
    await gateway.arrange(gateway.page_step("pay_twice", payment, prompt), "It could not be paid twice.")

    def is_returned(update: OrderUpdate) -> bool:
        return bool(update.refunds or charges(update, ChargeState.RETURNED))

    update = await gateway.poll(lambda: gateway.check(payment, in_full=True), is_returned)
    if is_returned(update):
        require(all(each.is_automatic for each in update.refunds), "Its refund is not marked as automatic.")
        return "It began to return one."
    if len(charges(update)) < 2:
        raise NotTried("The order does not show two successes.")
    raise NotTried(
        f"It has not yet, and may take five days. Look at {payment.order.id} on the dashboard then."
    )


@CHECKS.add(Flow.PAYMENTS, "A checkout that cannot open shows the buyer an error", only_at="cashfree")
async def broken_checkout(gateway: GatewayAccount) -> str:
    payment = await gateway.start(Method.CARD)
    payment.next_action.fields["payment_session_id"] = "session_spoilt"
    prompt = "This page has a spoilt session. Press its button. Do you see an error, from Ekbaar or Cashfree?"
    await gateway.confirm(gateway.page_step("see_error", payment, prompt), "You saw none.")
    return "You saw one."


@CHECKS.add(Flow.PAYMENTS, "Live payments are allowed from the pay page's domain")
async def domain(gateway: GatewayAccount) -> str:
    raise NotTried(
        "Test keys cannot show it. Register the domain of public_url, and make one small live payment."
    )


# Closing


@CHECKS.add(Flow.CLOSING, "An unpaid order is closed if its connector says that it can be, and not otherwise")
async def closing(gateway: GatewayAccount) -> str:
    connector, attempt = gateway.connector, gateway.attempt()
    order = await connector.create_order(attempt)
    update = await gateway.poll(
        lambda: connector.close_order(attempt.reference, order.id),
        lambda seen: seen.is_closed == connector.can_close_orders,
    )
    state = "It was closed." if update.is_closed else "It stays open."
    require(update.is_closed == connector.can_close_orders, state)
    return state


# Saved cards


def _vault(gateway: GatewayAccount) -> CardVault:
    if gateway.connector.cards is None:
        raise NotTried("Its connector saves no cards.")
    return gateway.connector.cards


async def _new_customer(gateway: GatewayAccount) -> str:
    return await _vault(gateway).create_customer(gateway.runtime.random.randbytes(16).hex())


def _customer_with_card(gateway: GatewayAccount) -> str:
    _vault(gateway)
    if gateway.customer_id is None:
        raise NotTried("It needs a saved card.")
    return gateway.customer_id


@CHECKS.add(Flow.CARDS, "Each buyer gets a customer of their own, who has no cards at first")
async def customers(gateway: GatewayAccount) -> str:
    first, second = await _new_customer(gateway), await _new_customer(gateway)
    require(first != second, "Two buyers got one customer.")
    require(not await _vault(gateway).list_cards(first), "A new customer has cards.")
    return "Two were made."


@CHECKS.add(Flow.CARDS, "A card that is saved on the aggregator's page is listed, and is usable")
async def save_card(gateway: GatewayAccount) -> str:
    vault, customer_id = _vault(gateway), await _new_customer(gateway)
    payment = await gateway.start(Method.CARD, customer_id)
    await gateway.pay(payment, "by card, ticking the box that saves it", "save_card")
    cards = await gateway.poll(
        lambda: vault.list_cards(customer_id), lambda seen: any(each.is_usable for each in seen)
    )
    require(any(each.is_usable for each in cards), "None is. The account may need saved cards switched on.")
    gateway.customer_id = customer_id
    return "It is listed."


@CHECKS.add(Flow.CARDS, "The page offers that card to its buyer next time")
async def use_card(gateway: GatewayAccount) -> str:
    payment = await gateway.start(Method.CARD, _customer_with_card(gateway))
    await gateway.pay(payment, "with the card that you saved")
    return "It was captured."


@CHECKS.add(Flow.CARDS, "The page does not offer it to another buyer who gives the same phone and email")
async def card_is_private(gateway: GatewayAccount) -> str:
    _customer_with_card(gateway)
    other = await _new_customer(gateway)
    require(not await _vault(gateway).list_cards(other), "It is listed for another customer.")
    payment = await gateway.start(Method.CARD, other)
    prompt = (
        "Use a private window. Do not pay. Is the saved card absent, or locked behind an OTP to the phone?"
    )
    await gateway.confirm(gateway.page_step("see_no_card", payment, prompt), "You were offered it.")
    return "You were not offered it."


@CHECKS.add(Flow.CARDS, "A deleted card is no longer listed")
async def delete_card(gateway: GatewayAccount) -> str:
    vault, customer_id = _vault(gateway), _customer_with_card(gateway)
    for each in await vault.list_cards(customer_id):
        await vault.delete_card(customer_id, each.id)
    cards = await gateway.poll(lambda: vault.list_cards(customer_id), lambda seen: not seen)
    require(not cards, "It still is.")
    return "It is gone."

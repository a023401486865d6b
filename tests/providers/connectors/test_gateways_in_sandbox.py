"""What our gateways promise beyond `ekbaar.devkit.contract`, tested against the sandbox."""

from collections import Counter
from contextlib import suppress
from datetime import timedelta

import pytest

from ekbaar.core.methods import Method
from ekbaar.providers.interface.errors import (
    BadCredentials,
    BadSignature,
    OutcomeUnknown,
    Rejected,
    RetryableError,
)
from ekbaar.providers.interface.gateway import ChargeState, OrderUpdate, RefundState
from ekbaar.providers.toolkit.transport import Endpoint


def only_at(name):
    return pytest.mark.parametrize("driver", [name], indirect=True)


def states(update):
    return [charge.state for charge in update.charges]


@pytest.mark.parametrize("method", Method)
async def test_a_payment_reads_the_same_in_a_webhook_and_in_a_check(driver, method):
    next_action = await driver.start_payment(method)
    assert next_action.kind in (("upi",) if method.is_upi else ("form", "script"))
    assert not method.is_upi or next_action.uri.startswith("upi://pay?")
    assert ChargeState.CAPTURED not in states(await driver.check())

    paid = await driver.control("pay", outcome="success")
    update = await driver.check(in_full=True)
    (charge,) = update.charges
    assert update == OrderUpdate(order_id=driver.order_id, charges=(charge,))
    assert (charge.id, charge.state, charge.amount_paise) == (paid["id"], ChargeState.CAPTURED, 15920)
    assert charge.utr == paid["utr"]
    assert update in await driver.webhook_updates()
    assert await driver.provider_amounts("charges") == [15920]


async def test_a_card_payment_still_names_its_card_once_the_webhook_is_redacted(driver):
    await driver.start_payment(Method.CARD)
    await driver.control("pay", outcome="success", method="card")
    headers, body = driver.harness.webhooks[-1]
    assert len(driver.connector.verify_webhook(headers, body).body) < len(body)
    card = (await driver.webhook_updates())[-1].charges[0].card
    assert card.network
    assert len(card.last4) == 4


async def test_a_webhook_with_one_byte_changed_is_refused(driver):
    await driver.start_payment()
    await driver.control("pay", outcome="success")
    headers, body = driver.harness.webhooks[-1]
    assert driver.connector.verify_webhook(headers, body).signed_at is not None
    with pytest.raises(BadSignature):
        driver.connector.verify_webhook(headers, body.replace(b"159", b"959", 1))


async def test_money_that_the_aggregator_returns_by_itself_is_neither_captured_nor_a_refund(driver):
    await driver.start_payment()
    charge_id = (await driver.control("pay", outcome="returned"))["id"]
    assert states(await driver.check()) == [ChargeState.RETURNED]
    updates = [
        await driver.check(in_full=True),
        await driver.connector.check_refunds(driver.order_id, charge_id),
    ]
    for update in updates + await driver.webhook_updates():
        assert ChargeState.CAPTURED not in states(update)
        assert update.refunds == ()


@pytest.mark.parametrize("tries", [9, 10, 11, 101])
async def test_a_capture_is_seen_behind_any_number_of_failed_tries(driver, tries):
    await driver.start_payment(Method.CARD)
    await driver.control("pay", outcome="success", webhooks=False)
    for _ in range(tries - 1):
        await driver.control("pay", outcome="failure", again=True, webhooks=False)
    assert Counter(states(await driver.check())) == {ChargeState.CAPTURED: 1, ChargeState.FAILED: tries - 1}


async def test_a_second_capture_on_one_order_is_a_charge_of_its_own(driver):
    first = await driver.capture_payment()
    second = (await driver.control("pay", outcome="success", again=True))["id"]
    update = await driver.check()
    assert {each.id: each.state for each in update.charges} == dict.fromkeys(
        (first, second), ChargeState.CAPTURED
    )
    if driver.connector.returns_second_payments:
        await driver.fake.run_due()
        (refund,) = (await driver.check(in_full=True)).refunds
        assert (refund.charge_id, refund.is_automatic, refund.reference) == (second, True, None)
    else:
        assert (await driver.refund(second, 159_20)).charge_id == second


async def test_a_debit_that_is_not_captured_is_not_ours(driver):
    await driver.start_payment()
    await driver.control("pay", outcome="authorized")
    for update in await driver.check(), *await driver.webhook_updates():
        assert states(update) in ([ChargeState.AUTHORIZED], [ChargeState.PENDING])


@only_at("razorpay")
@pytest.mark.parametrize("quirk", ["refuse", "same_order", "second_order"])
async def test_every_answer_to_a_repeated_receipt_gives_an_order_that_can_be_paid_and_found(driver, quirk):
    await driver.fake.set("quirks", duplicate_receipt=quirk)
    await driver.start_payment(Method.CARD)
    await driver.capture_payment()
    update = await driver.connector.check_order(driver.reference, None, in_full=False)
    assert (update.order_id, states(update)) == (driver.order_id, [ChargeState.CAPTURED])


@only_at("razorpay")
async def test_upi_on_an_account_without_it_is_rejected_and_starts_no_payment(driver):
    await driver.fake.set("quirks", upi_disabled=True)
    order = await driver.connector.create_order(driver.attempt())
    driver.order_id = order.id
    with pytest.raises(Rejected, match="URL was not found"):
        await driver.connector.create_next_action(driver.attempt(), order)
    assert states(await driver.check()) == []


@only_at("cashfree")
async def test_a_closed_order_gives_no_next_action(driver):
    await driver.start_payment(Method.CARD)
    await driver.connector.close_order(driver.reference, driver.order_id)
    with pytest.raises(Rejected, match="orderpay_not_found"):
        await driver.start_payment()


async def test_a_payment_whose_reply_was_lost_is_not_started_again(driver):
    driver.harness.fail_next(Endpoint.PAYMENT, "drop_reply")
    with pytest.raises(OutcomeUnknown):
        await driver.start_payment()
    assert states(await driver.check()) == [ChargeState.PENDING]


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("http_400", Rejected),
        ("http_401", BadCredentials),
        ("http_429", RetryableError),
        ("http_500", OutcomeUnknown),
    ],
)
async def test_a_check_that_fails_never_looks_like_no_order(driver, fault, error):
    await driver.fail_next("status", fault)
    with pytest.raises(error):
        await driver.check()


async def test_an_order_with_an_untouched_upi_link_is_not_closed_and_can_still_be_paid(driver):
    await driver.start_payment()
    assert not (await driver.connector.close_order(driver.reference, driver.order_id)).is_closed
    await driver.control("pay", outcome="success")
    update = await driver.connector.close_order(driver.reference, driver.order_id)
    assert (states(update), update.is_closed) == ([ChargeState.CAPTURED], False)


async def test_a_refund_that_meets_a_low_balance_neither_fails_nor_is_made_twice(driver):
    charge_id = await driver.capture_payment()
    await driver.fail_next("refund", "low_balance")
    with suppress(RetryableError):
        await driver.refund(charge_id)
    assert await driver.provider_amounts("refunds") == []

    await driver.refund(charge_id)
    await driver.wait(timedelta(hours=1))

    (refund,) = (await driver.connector.check_refunds(driver.order_id, charge_id)).refunds
    assert (refund.reference, refund.state) == (driver.refund_reference, RefundState.SUCCEEDED)
    assert await driver.provider_amounts("refunds") == [60_10]


@only_at("cashfree")
async def test_a_refund_held_for_low_balance_is_pending_and_goes_through_by_itself(driver):
    charge_id = await driver.capture_payment()
    await driver.fail_next("refund", "low_balance")
    assert (await driver.refund(charge_id)).state is RefundState.PENDING
    await driver.wait(timedelta(hours=1))
    assert [update.refunds[0].state for update in await driver.webhook_updates()] == [RefundState.SUCCEEDED]
    assert await driver.provider_amounts("refunds") == [60_10]


@only_at("razorpay")
async def test_a_refund_rejected_for_low_balance_goes_through_later(driver):
    charge_id = await driver.capture_payment()
    await driver.fail_next("refund", "low_balance")
    with pytest.raises(RetryableError):
        await driver.refund(charge_id)
    await driver.refund(charge_id)
    assert await driver.provider_amounts("refunds") == [60_10]


async def test_a_refund_of_a_payment_over_six_months_old_is_rejected(driver):
    charge_id = await driver.capture_payment()
    await driver.wait(timedelta(days=184))
    with pytest.raises(Rejected, match="6 months"):
        await driver.refund(charge_id)


@only_at("cashfree")
@pytest.mark.parametrize("quirk", ["same", "refuse"])
async def test_a_refund_resent_after_its_key_has_lapsed_is_still_made_once(driver, quirk):
    await driver.fake.set("quirks", duplicate_refund=quirk)
    charge_id = await driver.capture_payment()
    first = await driver.refund(charge_id)
    await driver.wait(2 * driver.connector.idempotency_window)
    assert await driver.refund(charge_id) == first
    assert await driver.provider_amounts("refunds") == [60_10]


async def test_a_retrieval_takes_no_money(driver):
    await driver.capture_payment(Method.CARD)
    opened = await driver.control("disputes", status="open", phase="retrieval")
    (dispute,) = (await driver.connector.check_dispute(driver.order_id, opened["id"])).disputes
    assert (dispute.phase, dispute.taken_paise) == ("retrieval", 0)

"""What our gateways promise beyond `ekbaar.devkit.contract`, tried against each one's sandbox twin."""

from collections import Counter
from contextlib import suppress
from datetime import timedelta

import pytest
from aiohttp.test_utils import RawTestServer

from ekbaar.core.methods import Method
from ekbaar.providers.interface.errors import (
    BadCredentials,
    BadSignature,
    OutcomeUnknown,
    Rejected,
    RetryableError,
)
from ekbaar.providers.interface.gateway import ChargeState, OrderUpdate, RefundState
from ekbaar.sandbox import SAMPLE_ACCOUNTS
from tests.providers.shop import Shop
from tests.providers.stub import REFERENCE, REFUND_REFERENCE


def only_at(name):
    return pytest.mark.parametrize("shop", [name], indirect=True)


@pytest.fixture(params=list(SAMPLE_ACCOUNTS))
async def shop(request, http):
    shop = Shop(request.param, http)
    async with RawTestServer(shop.receive, host="127.0.0.1") as inbox:
        shop.sandbox.webhook_url = f"http://127.0.0.1:{inbox.port}"
        await shop.sandbox.start()
        shop.connector = shop.connect()
        yield shop
        await shop.sandbox.stop()


def states(report):
    return [charge.state for charge in report.charges]


@pytest.mark.parametrize("method", Method)
async def test_a_payment_reads_the_same_in_a_webhook_and_in_a_check(shop, method):
    handover = await shop.offer(method)
    assert handover.kind in (("upi",) if method.is_upi else ("form", "script"))
    assert not method.is_upi or handover.uri.startswith("upi://pay?")
    assert ChargeState.CAPTURED not in states(await shop.check())

    paid = await shop.play("pay", outcome="success")
    report = await shop.check(in_full=True)
    (charge,) = report.charges
    assert report == OrderUpdate(order_id=shop.order_id, charges=(charge,))
    assert (charge.id, charge.state, charge.amount_paise) == (paid["id"], ChargeState.CAPTURED, 15920)
    assert charge.utr == paid["utr"]
    assert report in await shop.heard()
    assert await shop.provider_amounts("charges") == [15920]


async def test_a_card_payment_still_names_its_card_once_the_webhook_is_cut_down(shop):
    await shop.offer(Method.CARD)
    await shop.play("pay", outcome="success", method="card")
    headers, body = shop.webhooks[-1]
    assert len(shop.connector.verify_webhook(headers, body).body) < len(body)
    card = (await shop.heard())[-1].charges[0].card
    assert card.network
    assert len(card.last4) == 4


async def test_a_webhook_with_one_byte_changed_is_refused(shop):
    await shop.offer()
    await shop.play("pay", outcome="success")
    headers, body = shop.webhooks[-1]
    assert shop.connector.verify_webhook(headers, body).signed_at is not None
    with pytest.raises(BadSignature):
        shop.connector.verify_webhook(headers, body.replace(b"159", b"959", 1))


async def test_money_that_the_aggregator_returns_by_itself_is_neither_captured_nor_a_refund(shop):
    await shop.offer()
    charge_id = (await shop.play("pay", outcome="returned"))["id"]
    assert states(await shop.check()) == [ChargeState.RETURNED]
    reports = [await shop.check(in_full=True), await shop.connector.check_refunds(shop.order_id, charge_id)]
    for report in reports + await shop.heard():
        assert ChargeState.CAPTURED not in states(report)
        assert report.refunds == ()


@pytest.mark.parametrize("tries", [9, 10, 11, 101])
async def test_a_capture_is_seen_behind_any_number_of_failed_tries(shop, tries):
    await shop.offer(Method.CARD)
    await shop.play("pay", outcome="success", webhooks=False)
    for _ in range(tries - 1):
        await shop.play("pay", outcome="failure", again=True, webhooks=False)
    assert Counter(states(await shop.check())) == {ChargeState.CAPTURED: 1, ChargeState.FAILED: tries - 1}


async def test_a_second_capture_on_one_order_is_a_charge_of_its_own(shop):
    first = await shop.sell()
    second = (await shop.play("pay", outcome="success", again=True))["id"]
    report = await shop.check()
    assert {each.id: each.state for each in report.charges} == dict.fromkeys(
        (first, second), ChargeState.CAPTURED
    )
    if shop.connector.returns_second_payments:
        await shop.sandbox.run_due()
        (refund,) = (await shop.check(in_full=True)).refunds
        assert (refund.charge_id, refund.is_automatic, refund.reference) == (second, True, None)
    else:
        assert (await shop.refund(second, 159_20)).charge_id == second


async def test_a_debit_that_is_not_captured_is_not_ours(shop):
    await shop.offer()
    await shop.play("pay", outcome="authorized")
    for report in await shop.check(), *await shop.heard():
        assert states(report) in ([ChargeState.AUTHORIZED], [ChargeState.PENDING])


@only_at("razorpay")
@pytest.mark.parametrize("quirk", ["refuse", "same_order", "second_order"])
async def test_every_answer_to_a_repeated_receipt_gives_an_order_that_can_be_paid_and_found(shop, quirk):
    await shop.control("quirks", provider=shop.name, duplicate_receipt=quirk)
    await shop.offer(Method.CARD)
    await shop.sell()
    report = await shop.connector.check_order(REFERENCE, None, in_full=False)
    assert (report.order_id, states(report)) == (shop.order_id, [ChargeState.CAPTURED])


@only_at("razorpay")
async def test_upi_on_an_account_without_it_is_rejected_and_starts_no_payment(shop):
    await shop.control("quirks", provider=shop.name, upi_disabled=True)
    with pytest.raises(Rejected, match="URL was not found"):
        await shop.offer()
    assert states(await shop.check()) == []


@only_at("cashfree")
async def test_a_closed_order_gives_no_way_to_pay(shop):
    await shop.offer(Method.CARD)
    await shop.connector.close_order(REFERENCE, shop.order_id)
    with pytest.raises(Rejected, match="orderpay_not_found"):
        await shop.offer()


async def test_a_payment_whose_reply_was_lost_is_not_started_again(shop):
    await shop.break_next("payment", "drop_reply")
    with pytest.raises(OutcomeUnknown):
        await shop.offer()
    assert states(await shop.check()) == [ChargeState.PENDING]


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("http_400", Rejected),
        ("http_401", BadCredentials),
        ("http_429", RetryableError),
        ("http_500", OutcomeUnknown),
    ],
)
async def test_a_check_that_fails_never_looks_like_no_order(shop, fault, error):
    await shop.break_next("status", fault)
    with pytest.raises(error):
        await shop.check()


async def test_an_order_with_an_untouched_upi_link_is_not_closed_and_can_still_be_paid(shop):
    await shop.offer()
    assert not (await shop.connector.close_order(REFERENCE, shop.order_id)).is_closed
    await shop.play("pay", outcome="success")
    report = await shop.connector.close_order(REFERENCE, shop.order_id)
    assert (states(report), report.is_closed) == ([ChargeState.CAPTURED], False)


async def test_a_refund_that_meets_a_low_balance_neither_fails_nor_is_made_twice(shop):
    charge_id = await shop.sell()
    await shop.break_next("refund", "low_balance")
    with suppress(RetryableError):
        await shop.refund(charge_id)
    assert await shop.provider_amounts("refunds") == []

    await shop.refund(charge_id)
    await shop.wait(timedelta(hours=1))

    (refund,) = (await shop.connector.check_refunds(shop.order_id, charge_id)).refunds
    assert (refund.reference, refund.state) == (REFUND_REFERENCE, RefundState.SUCCEEDED)
    assert await shop.provider_amounts("refunds") == [60_10]


@only_at("cashfree")
async def test_a_refund_held_for_low_balance_is_pending_and_goes_through_by_itself(shop):
    charge_id = await shop.sell()
    await shop.break_next("refund", "low_balance")
    assert (await shop.refund(charge_id)).state is RefundState.PENDING
    await shop.wait(timedelta(hours=1))
    assert [report.refunds[0].state for report in await shop.heard()] == [RefundState.SUCCEEDED]
    assert await shop.provider_amounts("refunds") == [60_10]


@only_at("razorpay")
async def test_a_refund_refused_for_low_balance_goes_through_later(shop):
    charge_id = await shop.sell()
    await shop.break_next("refund", "low_balance")
    with pytest.raises(RetryableError):
        await shop.refund(charge_id)
    await shop.refund(charge_id)
    assert await shop.provider_amounts("refunds") == [60_10]


async def test_a_refund_of_a_payment_over_six_months_old_is_rejected(shop):
    charge_id = await shop.sell()
    await shop.wait(timedelta(days=184))
    with pytest.raises(Rejected, match="6 months"):
        await shop.refund(charge_id)


@only_at("cashfree")
@pytest.mark.parametrize("quirk", ["same", "refuse"])
async def test_a_refund_resent_after_its_key_has_lapsed_is_still_made_once(shop, quirk):
    await shop.control("quirks", provider=shop.name, duplicate_refund=quirk)
    charge_id = await shop.sell()
    first = await shop.refund(charge_id)
    await shop.wait(2 * shop.connector.key_lifetime)
    assert await shop.refund(charge_id) == first
    assert await shop.provider_amounts("refunds") == [60_10]


async def test_a_retrieval_takes_no_money(shop):
    await shop.sell(Method.CARD)
    dispute = await shop.dispute((await shop.play("disputes", status="open", phase="retrieval"))["id"])
    assert (dispute.phase, dispute.taken_paise) == ("retrieval", 0)

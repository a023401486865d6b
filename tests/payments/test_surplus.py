import asyncio

from tests.market import DAY, MINUTE, order


async def late_payment(market):
    payment = await market.pay()
    await market.wait(16 * MINUTE)
    return await market.finish(payment)


async def test_late_upi_success_after_card_payment_is_refunded_once(solo):
    checkout = await solo.checkout()
    upi, card = await solo.pay(checkout), await solo.pay(checkout, "card")
    assert (await solo.finish(card))["status"] == "SUCCEEDED"
    upi = await solo.finish(upi)
    await solo.control("webhooks/replay", reference=upi["id"], times=3, new_event_ids=True)
    await solo.wait(2 * DAY)

    assert (upi["status"], upi["surplus_reason"], upi["refunded_paise"]) == ("SURPLUS", "duplicate", 100_00)
    assert (await solo.provider_amounts("refunds", upi), await solo.provider_amounts("refunds", card)) == (
        [100_00],
        [],
    )
    assert await solo.journals(checkout) == ["capture", "fees", "surplus", "refund_done"]
    assert await solo.events(checkout) == ["payment.succeeded", "refund.started", "refund.succeeded"]
    assert await solo.cases() == []


async def test_an_attempt_that_timed_out_and_succeeds_after_its_successor_is_refunded_once(solo):
    checkout = await solo.checkout()
    await solo.fault("payment", "drop_reply", times=1)
    first, second = await solo.pay(checkout), await solo.pay(checkout)
    await solo.finish(second)
    first = await solo.finish(first)
    assert (first["status"], first["refunded_paise"]) == ("SURPLUS", 100_00)
    assert (await solo.provider_amounts("charges"), await solo.provider_amounts("refunds")) == (
        [100_00] * 2,
        [100_00],
    )


async def test_a_second_capture_on_one_order_is_a_surplus_payment_of_its_own(solo):
    payment = await solo.paid()
    await solo.finish(payment, again=True)
    first, second = (await solo.checkout_of(payment))["payments"]
    assert (first["status"], first["refunded_paise"]) == ("SUCCEEDED", 0)
    assert (second["status"], second["refunded_paise"]) == ("SURPLUS", 100_00)
    assert first["provider_payment_id"] != second["provider_payment_id"]
    assert await solo.provider_amounts("refunds") == [100_00]


async def test_a_payment_of_the_wrong_amount_is_refunded_and_the_checkout_stays_open(solo):
    checkout = await solo.checkout(order("silks", 159_20))
    payment = await solo.finish(await solo.pay(checkout), amount_paise=159_19)
    assert (payment["surplus_reason"], payment["amount_paise"]) == ("amount_mismatch", 159_19)
    assert (await solo.provider_amounts("refunds"), await solo.balances()) == ([159_19], {})
    assert (await solo.refused("POST", f"/payments/{payment['id']}/accept"))["code"] == "payment_not_late"
    assert (await solo.finish(await solo.pay(checkout)))["amount_paise"] == 159_20
    assert (await solo.reload(checkout))["status"] == "PAID"


async def test_a_late_payment_waits_for_the_shop_and_is_refunded_if_it_does_not_decide(solo):
    payment = await late_payment(solo)
    assert (payment["status"], payment["surplus_reason"]) == ("SURPLUS", "late")
    assert await solo.balances() == {f"provider_receivable:{solo.provider}": 100_00, "buyer_payable": 100_00}
    await solo.wait(29 * MINUTE)
    assert await solo.provider_amounts("refunds") == []
    await solo.wait(2 * MINUTE)
    assert (await solo.provider_amounts("refunds"), await solo.balances()) == ([100_00], {})
    assert await solo.events(payment) == [
        "checkout.expired",
        "payment.late",
        "refund.started",
        "refund.succeeded",
    ]
    assert (await solo.refused("POST", f"/payments/{payment['id']}/accept"))["code"] == "refund_begun"


async def test_an_accepted_late_payment_pays_the_checkout_from_the_buyers_money(market):
    payment = await late_payment(market)
    assert (await market.post(f"/payments/{payment['id']}/accept"))["status"] == "SUCCEEDED"
    await market.wait(DAY)
    assert (await market.checkout_of(payment))["status"] == "PAID"
    assert await market.events(payment) == ["checkout.expired", "payment.late", "payment.succeeded"]
    journals = (await market.get(f"/ledger/journals?checkout_id={payment['checkout_id']}"))["items"]
    assert journals[1]["lines"][0] == {"account": "buyer_payable", "amount_paise": 100_00}
    assert await market.provider_amounts("refunds") == []
    assert (await market.refused("POST", f"/payments/{payment['id']}/accept"))["code"] == "checkout_paid"
    assert (await market.refused("POST", f"/payments/{payment['id']}/decline"))["code"] == "payment_not_late"


async def test_a_declined_late_payment_is_refunded_at_once(market):
    payment = await late_payment(market)
    for _ in range(2):
        await market.post(f"/payments/{payment['id']}/decline")
    assert (await market.reload(payment))["refunded_paise"] == 100_00


async def test_of_two_late_payments_accepted_at_once_one_pays_and_the_other_is_refunded(market):
    checkout = await market.checkout()
    payments = [await market.pay(checkout), await market.pay(checkout, "card")]
    await market.wait(16 * MINUTE)
    for payment in payments:
        await market.finish(payment)
    replies = await asyncio.gather(
        *(market.call("POST", f"/payments/{each['id']}/accept") for each in payments)
    )
    await market.wait()
    assert sorted(reply.status for reply in replies) == [200, 409]
    assert await market.provider_amounts("refunds") == [100_00]


async def test_money_for_a_cancelled_checkout_is_refunded_and_cannot_be_accepted(market):
    payment = await market.pay()
    await market.post(f"/checkouts/{payment['checkout_id']}/cancel")
    assert (await market.finish(payment))["refunded_paise"] == 100_00
    assert (await market.refused("POST", f"/payments/{payment['id']}/accept"))["code"] == "checkout_cancelled"


async def test_surplus_money_cannot_be_refunded_by_the_shop_or_kept_by_cancelling(market):
    await market.control("refunds/mode", provider="razorpay", outcome="failure")
    payment = await market.finish(await market.pay(), amount_paise=50_00)
    problem = await market.refused("POST", f"/payments/{payment['id']}/refunds", {"amount_paise": 1_00})
    assert problem["code"] == "payment_not_refundable"
    assert (await market.refused("POST", f"/refunds/{payment['refunds'][0]['id']}/cancel"))["status"] == 409
    assert (await market.balances())["buyer_payable"] == 50_00

import asyncio
import json

import pytest

from tests.market import BUYER, DAY, HOUR, MINUTE, SELLERS, cart, eventually, order


async def test_a_cart_from_two_sellers_is_charged_once_and_booked_to_each(solo):
    checkout = await solo.checkout(order("silks", 999_00), order("wool", 799_00, commission_paise=12_34))
    assert (checkout["status"], checkout["amount_paise"]) == ("OPEN", 1798_00)

    payment = await solo.pay(checkout)
    assert payment["status"] == "PENDING"
    assert payment["next_action"]["uri"].startswith("upi://pay?")
    assert "do not pay again" in payment["buyer_message"]
    assert await solo.balances() == {}

    utr = (await solo.control("pay", reference=payment["id"], outcome="success"))["utr"]
    payment = await solo.reload(payment)
    assert (payment["status"], payment["utr"], payment["next_action"]) == ("SUCCEEDED", utr, None)
    assert [(step["status"], step["cause"]) for step in payment["history"]] == [
        ("CREATED", "request"),
        ("PENDING", "reply"),
        ("SUCCEEDED", "webhook"),
    ]
    assert (await solo.reload(checkout))["status"] == "PAID"
    assert await solo.events(checkout) == ["payment.succeeded"]
    assert await solo.balances() == {
        f"provider_receivable:{solo.provider}": 1798_00,
        "seller_held:silks": 899_10,
        "seller_held:wool": 786_66,
        "commission": 112_24,
    }
    assert (await solo.get("/sellers/silks/balance"))["held_paise"] == 899_10
    assert await solo.provider_amounts("charges") == [1798_00]


async def test_every_method_can_be_paid(solo):
    actions = {"upi_intent": "upi_intent", "upi_qr": "upi_qr"}
    for method in ("upi_intent", "upi_qr", "card", "netbanking", "wallet"):
        payment = await solo.pay(method=method)
        assert payment["next_action"]["type"] == actions.get(method, "redirect")
        assert (await solo.finish(payment))["status"] == "SUCCEEDED"


async def test_of_a_card_only_the_network_last_four_and_token_are_kept(solo):
    payment = await solo.pay(method="card")
    payment = await solo.finish(payment, method="card")
    assert payment["card"].keys() == {"network", "last4", "token"}
    assert len(payment["card"]["last4"]) == 4
    for body in (await solo.stored_webhooks()).values():
        assert b"issuer" not in body
        assert b"card_bank_name" not in body


async def test_a_declined_payment_says_why_and_the_buyer_can_try_again(solo):
    checkout = await solo.checkout()
    first = await solo.finish(await solo.pay(checkout), "failure", reason="insufficient_funds")
    assert (first["status"], first["failure_reason"]) == ("FAILED", "insufficient_funds")
    assert "try again" in first["buyer_message"]

    second = await solo.finish(await solo.pay(checkout))
    assert second["id"] != first["id"]
    assert await solo.events(checkout) == ["payment.failed", "payment.succeeded"]


async def test_a_card_declined_and_then_retried_on_the_aggregators_page_never_fails(market):
    payment = await market.pay(method="card")
    await market.control("pay", reference=payment["id"], outcome="failure", webhooks=False)
    declined = await market.razorpay_event(payment, "payment.failed")
    await market.control("pay", reference=payment["id"], outcome="pending", again=True)

    assert (await market.webhook("razorpay", json.dumps(declined).encode())).status == 200
    assert (await market.reload(payment))["status"] == "PENDING"
    await market.finish(payment)
    assert await market.events(payment) == ["payment.succeeded"]


async def test_a_shop_selling_its_own_goods_pays_in_one_call(market):
    body = {
        "order_id": "OWN-1",
        "amount_paise": 499_00,
        "currency": "INR",
        "method": "upi_qr",
        "buyer": BUYER,
    }
    payment = await market.post("/payments", body, key="k")
    assert (await market.post("/payments", body, key="k"))["id"] == payment["id"]
    by_card = await market.post("/payments", {**body, "method": "card"})
    assert by_card["checkout_id"] == payment["checkout_id"]
    assert (await market.refused("POST", "/payments", {**body, "amount_paise": 500_00}))[
        "code"
    ] == "order_id_reused"
    reused = await market.refused("POST", "/payments", {**body, "order_id": "OWN-2"}, key="k")
    assert reused["code"] == "idempotency_key_reused"

    await market.finish(payment)
    assert await market.balances() == {"provider_receivable:razorpay": 499_00, "platform_revenue": 499_00}


async def test_the_same_order_gives_the_same_checkout_and_another_body_is_refused(market):
    body = cart()
    checkout = await market.post("/checkouts", body)
    await market.call_ok("PUT", "/sellers/silks", {**SELLERS["silks"], "commission_bps": 2000})
    assert await market.post("/checkouts", dict(reversed(body.items()))) == checkout
    problem = await market.refused("POST", "/checkouts", {**body, "seller_orders": [order("silks", 101_00)]})
    assert (problem["status"], problem["checkout_id"]) == (409, checkout["id"])
    assert (await market.get(f"/checkouts?order_id={body['order_id']}"))["items"] == [checkout]


async def test_a_wrong_cross_check_is_refused_with_the_true_total(market):
    checkout = await market.checkout()
    problem = await market.refused(
        "POST", f"/checkouts/{checkout['id']}/payments", {"method": "card", "amount_paise": 1_00}
    )
    assert (problem["status"], problem["amount_paise"]) == (409, 100_00)
    assert await market.calls() == []


async def test_a_key_returns_its_payment_as_it_now_stands(market):
    checkout = await market.checkout()
    first = await market.try_to_pay(checkout, key="k")
    await market.finish(first.body)
    again = await market.try_to_pay(checkout, key="k")
    assert "Idempotent-Replayed" not in first.headers
    assert (again.status, again.headers["Idempotent-Replayed"]) == (201, "true")
    assert (again.body["id"], again.body["status"]) == (first.body["id"], "SUCCEEDED")
    assert (await market.try_to_pay(checkout, key="new")).body["code"] == "checkout_paid"


async def test_a_key_does_one_thing_for_thirty_days(market):
    checkout = await market.checkout()
    await market.pay(checkout, key="k")
    assert (await market.try_to_pay(checkout, "card", key="k")).body["code"] == "idempotency_key_reused"
    await market.wait(29 * DAY)
    assert (await market.try_to_pay(await market.checkout(), key="k")).body[
        "code"
    ] == "idempotency_key_reused"
    await market.wait(2 * DAY)
    assert (await market.try_to_pay(await market.checkout(), key="k")).status == 201


async def test_a_key_belongs_to_the_application_and_survives_a_change_of_api_key(market):
    checkout, body = await market.checkout(), {"method": "card"}
    payment = await market.post(f"/checkouts/{checkout['id']}/payments", body, key="k")

    async def as_application(name, checkout):
        _, secret = await market.stack.services.keys.create("test", name, ["pay"])
        headers = {"Authorization": f"Bearer {secret}"}
        return await market.call(
            "POST", f"/checkouts/{checkout['id']}/payments", body, key="k", headers=headers
        )

    rotated = await as_application("dev", checkout)
    assert (rotated.body["id"], rotated.headers["Idempotent-Replayed"]) == (payment["id"], "true")
    assert (await as_application("another", await market.checkout())).status == 201


async def test_a_new_key_with_the_same_method_gets_the_payable_attempt_back(solo):
    checkout = await solo.checkout()
    payments = await asyncio.gather(*(solo.pay(checkout) for _ in range(5)))
    assert len({(each["id"], each["next_action"]["uri"]) for each in payments}) == 1
    assert len(await solo.calls("order")) == 1


async def test_another_method_closes_the_older_attempt_where_that_is_possible(solo):
    checkout = await solo.checkout()
    card = await solo.pay(checkout, "card")
    upi = await solo.pay(checkout)
    card = await solo.reload(card)
    expected = {"razorpay": ("PENDING", None), "cashfree": ("FAILED", "order_closed")}
    assert (card["status"], card["failure_reason"]) == expected[solo.provider]
    assert (await solo.reload(upi))["next_action"] is not None
    assert await solo.events(checkout) == []


async def test_an_order_with_an_open_upi_link_is_not_taken_for_closed(open_market):
    market = await open_market(only="cashfree")
    checkout = await market.checkout()
    upi = await market.pay(checkout)
    await market.pay(checkout, "card")
    upi = await market.reload(upi)
    assert (upi["status"], upi["next_action"], len(await market.calls("close"))) == ("PENDING", None, 1)
    assert (await market.finish(upi))["status"] == "SUCCEEDED"


async def test_a_checkout_expires_once_and_its_payment_is_not_failed_by_any_timer(solo):
    checkout = await solo.checkout()
    payment = await solo.pay(checkout)
    await solo.wait(14 * MINUTE)
    assert (await solo.reload(checkout))["status"] == "OPEN"
    await solo.wait(2 * MINUTE)
    assert (await solo.reload(checkout))["status"] == "EXPIRED"
    assert (await solo.try_to_pay(checkout, "card")).body["code"] == "checkout_expired"

    await solo.wait(10 * DAY)
    payment = await solo.reload(payment)
    assert (payment["status"], payment["next_action"]) == ("PENDING", None)
    assert await solo.events(checkout) == ["checkout.expired"]


async def test_a_cancelled_checkout_cannot_be_paid_and_a_paid_one_cannot_be_cancelled(market):
    checkout = await market.checkout()
    for _ in range(2):
        assert (await market.post(f"/checkouts/{checkout['id']}/cancel"))["status"] == "CANCELLED"
    assert (await market.try_to_pay(checkout)).body["code"] == "checkout_cancelled"
    paid = await market.paid()
    assert (await market.refused("POST", f"/checkouts/{paid['checkout_id']}/cancel"))[
        "code"
    ] == "checkout_paid"


async def test_a_link_that_arrives_after_its_checkout_was_cancelled_is_not_handed_out(market):
    checkout = await market.checkout()
    await market.fault("payment", "hold_reply", times=1)
    paying = asyncio.create_task(market.pay(checkout))
    await eventually(lambda: market.calls("payment"))
    await market.post(f"/checkouts/{checkout['id']}/cancel")
    await market.clear_faults()
    assert (await paying)["next_action"] is None


async def test_a_success_that_beats_our_own_create_call_is_booked_once(solo):
    checkout = await solo.checkout()
    await solo.fault("payment", "hold_reply", times=1)
    paying = asyncio.create_task(solo.pay(checkout))
    await eventually(lambda: solo.calls("payment"))
    (attempt,) = (await solo.reload(checkout))["payments"]
    assert attempt["status"] == "CREATED"

    await solo.control("pay", reference=attempt["id"], outcome="success")
    await solo.control("webhooks/replay", reference=attempt["id"], times=3, new_event_ids=True)
    await solo.wait()
    await solo.clear_faults()
    assert (await paying)["id"] == attempt["id"]
    await solo.wait(5)
    assert (await solo.reload(attempt))["status"] == "SUCCEEDED"
    assert await solo.journals(checkout) == ["capture", "fees"]
    assert await solo.events(checkout) == ["payment.succeeded"]


@pytest.mark.parametrize("outcome", ["authorized", "returned"])
async def test_money_that_was_never_captured_is_neither_booked_nor_refunded(solo, outcome):
    payment = await solo.finish(await solo.pay(), outcome)
    await solo.wait(2 * HOUR)
    assert (await solo.reload(payment))["status"] == {"authorized": "PENDING", "returned": "FAILED"}[outcome]
    assert (await solo.balances(), await solo.calls("refund"), await solo.cases()) == ({}, [], [])


async def test_a_checkout_takes_only_so_many_attempts(market):
    checkout = await market.checkout()
    await market.fault("order", "http_400", provider="razorpay")
    await market.fault("order", "http_400", provider="cashfree")
    replies = [await market.try_to_pay(checkout) for _ in range(51)]
    assert [reply.status for reply in replies] == [201] * 50 + [409]
    assert (replies[-1].body["code"], replies[-1].body["limit"]) == ("limit_reached", 100)


async def test_no_failure_event_is_emitted_once_the_checkout_is_paid(market):
    checkout = await market.checkout()
    upi, card = await market.pay(checkout), await market.pay(checkout, "card")
    await market.finish(card)
    assert (await market.finish(upi, "failure"))["status"] == "FAILED"
    assert await market.events(checkout) == ["payment.succeeded"]


@pytest.mark.one_shard
async def test_one_locked_checkout_holds_up_no_other(market):
    locked, other = await market.checkout(), await market.checkout()

    async def is_waiting():
        return await market.sql("SELECT FROM pg_locks WHERE NOT granted")

    async with market.database.transaction() as connection:
        await connection.execute("SELECT FROM checkouts WHERE id = $1 FOR UPDATE", locked["id"])
        waiting = asyncio.create_task(market.post(f"/checkouts/{locked['id']}/cancel"))
        await eventually(is_waiting)
        assert (await market.pay(other))["status"] == "PENDING"
        assert not waiting.done()
    assert (await waiting)["status"] == "CANCELLED"

"""The fake is as strict, and as surprising, as Razorpay."""

import asyncio

import pytest

from ekbaar.sandbox import SAMPLE_ACCOUNTS

UPI = {
    "amount": 50000,
    "currency": "INR",
    "email": "buyer@example.com",
    "contact": "9000000001",
    "method": "upi",
    "upi": {"flow": "intent"},
}


@pytest.fixture
def merchant(razorpay):
    return razorpay


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"amount": 99}, "at least INR 1.00"),
        ({"amount": 100.0}, "amount"),
        ({"currency": "USD"}, "currency"),
        ({"receipt": "r" * 41}, "receipt"),
        ({"notes": {str(number): "x" for number in range(16)}}, "notes"),
        ({"expire_by": 1}, "expire_by is/are not required"),
        ({"payment": {"capture": "automatic"}}, "automatic_expiry_period field is required"),
    ],
)
async def test_bad_order_is_refused(razorpay, fields, complaint):
    reply = await razorpay.order("ref_1", **fields)
    assert reply.status == 400
    assert complaint in reply.json["error"]["description"]
    assert (await razorpay.call("GET", "/orders")).json["count"] == 0


async def test_receipt_filter_finds_what_contains_it_ten_at_a_time(razorpay):
    for receipt in ["other", *(f"ref_1{number}" for number in range(11)), "ref_1"]:
        await razorpay.order(receipt)

    async def found(query):
        return [order["receipt"] for order in (await razorpay.call("GET", f"/orders?{query}")).json["items"]]

    assert len(await found("receipt=ref_1")) == 10
    assert await found("receipt=ref_1&skip=10") == ["ref_11", "ref_10"]
    assert await found("receipt=ref_110") == ["ref_110"]
    assert (await razorpay.call("GET", "/orders?count=101")).status == 400


@pytest.mark.parametrize(
    ("quirk", "status", "orders"), [("refuse", 400, 1), ("same_order", 200, 1), ("second_order", 200, 2)]
)
async def test_repeated_receipt_has_each_of_its_three_answers(rig, razorpay, quirk, status, orders):
    await rig.control("quirks", provider="razorpay", duplicate_receipt=quirk)
    assert (await razorpay.order("ref_1")).json["notes"] == []
    assert (await razorpay.order("ref_1")).status == status
    assert (await razorpay.call("GET", "/orders?receipt=ref_1")).json["count"] == orders


async def test_upi_payment_needs_the_feature_the_right_amount_and_an_unpaid_order(rig, razorpay):
    upi = UPI | {"order_id": (await razorpay.order("ref_1")).json["id"]}
    assert (await razorpay.call("POST", "/payments/create/upi", upi | {"amount": 100})).status == 400
    await rig.control("pay", reference="ref_1", outcome="authorized")
    assert "already paid" in (await razorpay.call("POST", "/payments/create/upi", upi)).text
    await rig.control("quirks", provider="razorpay", upi_disabled=True)
    assert "URL was not found" in (await razorpay.call("POST", "/payments/create/upi", upi)).text


async def test_an_event_that_is_switched_off_is_not_sent(rig, razorpay):
    await razorpay.order("ref_1")
    await rig.control("quirks", provider="razorpay", events_off=["payment.authorized", "order.paid"])
    assert (await rig.control("pay", reference="ref_1", outcome="success"))["statuses"] == [200]


async def test_failed_payment_is_captured_under_the_same_id(rig, razorpay):
    await razorpay.order("ref_1")
    failed = await rig.control("pay", reference="ref_1", outcome="dropped")
    await rig.control("pay", reference="ref_1", outcome="success")
    [payment] = await razorpay.payments("ref_1")
    assert (payment["id"], payment["status"], payment["error_reason"]) == (failed["id"], "captured", None)
    assert (payment["card"]["iin"], payment["card"]["last4"]) == ("411111", "1111")
    snapshot = rig.inbox.last("payment.failed").json["payload"]["payment"]["entity"]
    assert (snapshot["error_reason"], snapshot["fee"]) == ("payment_cancelled", None)


async def test_returned_payment_sends_refund_webhooks_for_money_never_captured(rig, razorpay):
    await razorpay.order("ref_1")
    await rig.control("pay", reference="ref_1", outcome="returned")
    assert rig.inbox.types() == ["payment.authorized", "refund.created", "refund.processed"]
    payment = rig.inbox.last("refund.processed").json["payload"]["payment"]["entity"]
    assert (payment["status"], payment["captured"]) == ("refunded", False)


async def test_order_for_manual_capture_stops_at_authorized(rig, razorpay):
    await razorpay.order("ref_1", payment={"capture": "manual"})
    assert (await rig.control("pay", reference="ref_1", outcome="success"))["status"] == "authorized"


async def test_refund_key_is_busy_until_its_first_call_is_answered(rig, razorpay, sale):
    await rig.control("faults", provider="razorpay", call="refund", fault="hold_reply", times=1)
    first = asyncio.create_task(razorpay.refund(sale, 100))
    await rig.inbox.has(1)
    second = await razorpay.refund(sale, 100)
    await rig.send("DELETE", "/control/faults")
    assert (second.status, "still in progress" in second.text) == (409, True)
    assert (await first).json == (await razorpay.refund(sale, 100)).json


async def test_low_balance_refuses_a_refund_without_using_up_its_key(rig, razorpay, sale):
    await rig.control("faults", provider="razorpay", call="any", fault="low_balance", times=1)
    assert "enough balance" in (await razorpay.refund(sale, 100)).text
    assert (await razorpay.refund(sale, 100)).json["status"] == "processed"


async def test_dispute_cannot_be_answered_after_its_deadline(rig, razorpay, sale):
    dispute = await rig.control("disputes", reference=sale, status="open")
    await rig.advance(8 * 86400)
    assert "deadline" in (await razorpay.call("POST", f"/disputes/{dispute['id']}/accept")).text


async def test_hosted_page_checks_its_form_and_escapes_it(rig, razorpay):
    form = {
        "key_id": SAMPLE_ACCOUNTS["razorpay"].key_id,
        "order_id": (await razorpay.order("ref_1")).json["id"],
        "amount": "50000",
        "currency": "INR",
        "name": "<b>Shop</b>",
        "callback_url": "https://shop.example/return",
        "method": "netbanking",
    }

    def post(**changes):
        return rig.send("POST", "/razorpay/v1/checkout/embedded", data=form | changes)

    assert (await post(key_id="rzp_test_other")).status == 401
    assert (await post(amount="100")).status == 400
    assert "&lt;b&gt;Shop" in (await post()).text
    assert await razorpay.payments("ref_1") == []
    await rig.control("pay", reference="ref_1", outcome="success")
    assert [payment["method"] for payment in await razorpay.payments("ref_1")] == ["netbanking"]

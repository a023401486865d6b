"""Razorpay's own SDK drives the fake, so that the fake cannot share a mistake with our connector unseen."""

from asyncio import to_thread

import pytest
from razorpay import Client
from razorpay.errors import BadRequestError, ServerError, SignatureVerificationError

from ekbaar.sandbox import SAMPLE_ACCOUNTS
from ekbaar.sandbox.razorpay.events import signature

ACCOUNT = SAMPLE_ACCOUNTS["razorpay"]


@pytest.fixture
def sdk(rig):
    client = Client(auth=(ACCOUNT.key_id, ACCOUNT.key_secret), base_url=f"{rig.url}/razorpay")
    client.session.trust_env = False  # no proxy: these calls stay on loopback
    with client.session:
        yield client


@pytest.fixture
async def started(sdk):
    order = await to_thread(
        sdk.order.create,
        {"amount": 250000, "currency": "INR", "receipt": "ref_1", "notes": {"item": "₹/സാരി"}},
    )
    upi = {
        "amount": 250000,
        "currency": "INR",
        "order_id": order["id"],
        "email": "buyer@example.com",
        "contact": "9000000001",
        "method": "upi",
        "upi": {"flow": "intent"},
    }
    return order, await to_thread(sdk.payment.createUpi, upi)


@pytest.fixture
async def payment_id(rig, started):
    return (await rig.control("pay", reference="ref_1", outcome="success"))["id"]


async def test_upi_payment_stays_open_until_the_buyer_pays(rig, sdk, started):
    order, upi = started
    assert upi["link"].startswith("upi://pay?")
    assert "am=2500.00" in upi["link"]
    await rig.advance(30 * 86400)
    assert (await to_thread(sdk.payment.fetch, upi["razorpay_payment_id"]))["status"] == "created"

    played = await rig.control("pay", reference="ref_1", outcome="success")

    [payment] = (await to_thread(sdk.order.payments, order["id"]))["items"]
    assert (payment["id"], payment["status"]) == (upi["razorpay_payment_id"], "captured")
    assert (payment["fee"], payment["tax"]) == (5900, 900)
    assert payment["acquirer_data"] == {"rrn": played["utr"]}
    [found] = (await to_thread(sdk.order.all, {"receipt": "ref_1"}))["items"]
    assert (found["status"], found["amount_paid"], found["attempts"]) == ("paid", 250000, 1)


async def test_sdk_verifies_every_webhook_and_refuses_a_changed_one(rig, sdk, payment_id):
    verify = sdk.utility.verify_webhook_signature
    assert rig.inbox.types() == ["order.paid", "payment.authorized", "payment.captured"]
    for webhook in rig.inbox.webhooks:
        signed = webhook.headers["X-Razorpay-Signature"]
        assert "₹\\/സാരി" in webhook.text
        assert verify(webhook.text, signed, ACCOUNT.webhook_secret)
        with pytest.raises(SignatureVerificationError):
            verify(webhook.text + " ", signed, ACCOUNT.webhook_secret)


def test_signature_matches_the_known_vector():
    expected = "dbc8f47f19a8689d739a1aacda38f7aa0085aaf581adb3e5067ff27d95471f17"
    assert signature("demo_secret", '{"event":"ping"}') == expected


async def test_authorized_payment_is_captured_once_and_only_in_full(rig, sdk, started):
    payment_id = (await rig.control("pay", reference="ref_1", outcome="authorized"))["id"]
    assert await rig.provider_amounts("charges") == []
    with pytest.raises(BadRequestError, match="equal to the amount authorized"):
        await to_thread(sdk.payment.capture, payment_id, 100, {"currency": "INR"})

    assert (await to_thread(sdk.payment.capture, payment_id, 250000, {"currency": "INR"}))["captured"]

    with pytest.raises(BadRequestError, match="already paid"):
        await to_thread(sdk.payment.capture, payment_id, 250000, {"currency": "INR"})
    assert await rig.provider_amounts("charges") == [("ref_1", 250000)]


async def test_refund_key_gives_one_refund_and_no_amount_refunds_the_rest(rig, sdk, payment_id):
    def refund(body, key):
        return to_thread(sdk.payment.refund, payment_id, body, headers={"X-Refund-Idempotency": key})

    first = await refund({"amount": 50000}, "refund_0001")
    assert await refund({"amount": 50000}, "refund_0001") == first
    assert await to_thread(sdk.refund.fetch, first["id"]) == first
    with pytest.raises(BadRequestError, match="Different request"):
        await refund({"amount": 60000}, "refund_0001")

    await refund({}, "refund_0002")

    assert await rig.provider_amounts("refunds") == [("ref_1", 50000), ("ref_1", 200000)]
    assert (await to_thread(sdk.payment.fetch_multiple_refund, payment_id))["count"] == 2
    payment = await to_thread(sdk.payment.fetch, payment_id)
    assert (payment["status"], payment["refund_status"]) == ("refunded", "full")


async def test_dispute_is_contested_only_with_a_document(rig, sdk, payment_id):
    await rig.control("disputes", reference="ref_1", status="open")
    [dispute] = (await to_thread(sdk.dispute.all))["items"]
    with pytest.raises(BadRequestError, match="At least one document"):
        await to_thread(sdk.dispute.contest, dispute["id"], {"summary": "Delivered", "action": "submit"})

    upload = {"file": ("proof.pdf", b"%PDF-1.4"), "purpose": "dispute_evidence"}
    document = await to_thread(sdk.document.create, upload)
    draft = await to_thread(sdk.dispute.contest, dispute["id"], {"shipping_proof": [document["id"]]})
    submitted = await to_thread(sdk.dispute.contest, dispute["id"], {"action": "submit"})

    assert (draft["status"], submitted["status"]) == ("open", "under_review")
    assert submitted["evidence"]["shipping_proof"] == [document["id"]]
    with pytest.raises(BadRequestError, match="under_review"):
        await to_thread(sdk.dispute.accept, dispute["id"])


async def test_accepting_a_dispute_loses_it(rig, sdk, payment_id):
    dispute_id = (await rig.control("disputes", reference="ref_1", status="open", amount_paise=1000))["id"]
    accepted = await to_thread(sdk.dispute.accept, dispute_id)
    assert (accepted["status"], accepted["amount_deducted"]) == ("lost", 1000)
    assert await rig.provider_amounts("chargebacks") == [("ref_1", 1000)]


async def test_sdk_understands_the_errors(rig, sdk):
    with pytest.raises(BadRequestError, match="does not exist"):
        await to_thread(sdk.order.fetch, "order_00000000000000")
    await rig.control("faults", provider="razorpay", call="status", fault="http_500", times=1)
    with pytest.raises(ServerError):
        await to_thread(sdk.order.all)
    sdk.auth = (ACCOUNT.key_id, ACCOUNT.webhook_secret)
    with pytest.raises(BadRequestError, match="Authentication failed"):
        await to_thread(sdk.order.all)


async def test_settlement_and_its_rows(rig, sdk, started):
    await rig.control("pay", reference="ref_1", outcome="success")
    await rig.advance(2 * 24 * 3600)
    (settlement,) = (await to_thread(sdk.settlement.all))["items"]
    assert await to_thread(sdk.settlement.fetch, settlement["id"]) == settlement
    days = [await to_thread(sdk.settlement.report, {"year": 2026, "month": 3, "day": day}) for day in (5, 6)]
    assert days[0]["items"] == []
    (row,) = days[1]["items"]
    assert (row["amount"], row["fee"], row["tax"], row["credit"]) == (250000, 5900, 900, settlement["amount"])
    assert (row["entity_id"], row["payment_id"]) == (started[1]["razorpay_payment_id"], None)

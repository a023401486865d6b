"""The fake is as strict, and as surprising, as Cashfree."""

import pytest
from aiohttp import FormData

from ekbaar.sandbox import SAMPLE_ACCOUNTS

IN_20_MINUTES = "2026-03-04T10:50:00+05:30"


@pytest.fixture
def merchant(cashfree):
    return cashfree


def upi_for(order):
    return {
        "payment_session_id": order.json["payment_session_id"],
        "payment_method": {"upi": {"channel": "link"}},
    }


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"order_amount": 0.99}, "order_amount_invalid"),
        ({"order_amount": 159.205}, "order_amount_invalid"),
        ({"order_amount": "159.20"}, "order_amount_invalid"),
        ({"order_id": "has space"}, "order_id_invalid"),
        ({"order_expiry_time": "2026-03-04T10:45:00+05:30"}, "order_expiry_time_invalid"),
        ({"order_expiry_time": "2026-04-04T10:45:00+05:30"}, "order_expiry_time_invalid"),
        ({"order_meta": {"payment_methods": "cheque"}}, "order_meta.payment_methods_invalid"),
        ({"customer_details": {"customer_id": "buyer1"}}, "customer_details.customer_phone_missing"),
    ],
)
async def test_bad_order_is_refused(cashfree, fields, code):
    reply = await cashfree.order("ref_1", **fields)
    assert (reply.status, reply.json["code"]) == (400, code)
    assert not await cashfree.has_order("ref_1")


async def test_every_call_needs_a_version(rig):
    account = SAMPLE_ACCOUNTS["cashfree"]
    headers = {"x-client-id": account.key_id, "x-client-secret": account.key_secret, "x-request-id": "r1"}
    reply = await rig.send("GET", "/cashfree/pg/orders/ref_1", headers=headers)
    assert (reply.json["code"], reply.headers["x-request-id"]) == ("version_missing", "r1")


async def test_idempotency_key_holds_for_one_body_and_one_day(rig, cashfree):
    upi = upi_for(await cashfree.order("ref_1"))
    first = await cashfree.call("POST", "/orders/sessions", upi, key="key-1")
    await rig.crash()
    repeat = await cashfree.call("POST", "/orders/sessions", upi, key="key-1")
    assert (repeat.text, repeat.headers["x-idempotency-replayed"]) == (first.text, "true")
    other = upi | {"payment_method": {"upi": {"channel": "qrcode"}}}
    assert (await cashfree.call("POST", "/orders/sessions", other, key="key-1")).status == 422

    await rig.advance(86401)
    await cashfree.call("POST", "/orders/sessions", upi, key="key-1")

    assert len(await cashfree.payments("ref_1")) == 2


async def test_expired_order_takes_no_new_attempt_but_an_open_one_can_succeed(rig, cashfree):
    upi = upi_for(await cashfree.order("ref_1", order_expiry_time=IN_20_MINUTES))
    await cashfree.call("POST", "/orders/sessions", upi)
    await cashfree.order("ref_2", order_expiry_time=IN_20_MINUTES)
    await rig.advance(20 * 60)

    assert (await cashfree.call("POST", "/orders/sessions", upi)).json["code"] == "orderpay_not_found"
    assert (await rig.try_control("pay", reference="ref_2", outcome="success")).status == 409
    assert (await rig.control("pay", reference="ref_1", outcome="success"))["status"] == "SUCCESS"


async def test_order_whose_termination_is_only_requested_can_still_be_paid(rig, cashfree):
    await cashfree.call("POST", "/orders/sessions", upi_for(await cashfree.order("ref_1")))
    await cashfree.call("PATCH", "/orders/ref_1", {"order_status": "TERMINATED"})
    await rig.control("pay", reference="ref_1", outcome="success")
    assert (await cashfree.call("GET", "/orders/ref_1")).json["order_status"] == "PAID"


async def test_ids_are_text_in_replies_and_numbers_too_long_for_a_float_in_webhooks(rig, cashfree):
    await cashfree.order("ref_1")
    await rig.control("pay", reference="ref_1", outcome="dropped")
    await rig.control("pay", reference="ref_1", outcome="success")
    success, dropped = await cashfree.payments("ref_1")
    announced = rig.inbox.last("PAYMENT_SUCCESS_WEBHOOK").json["data"]["payment"]["cf_payment_id"]
    assert (dropped["payment_status"], success["cf_payment_id"]) == ("USER_DROPPED", str(announced))
    assert 2**53 < announced < 2**63


async def test_returned_payment_is_cancelled_and_cannot_be_refunded_again(rig, cashfree):
    await cashfree.order("ref_1")
    assert (await rig.control("pay", reference="ref_1", outcome="returned"))["status"] == "CANCELLED"
    assert rig.inbox.types() == ["AUTO_REFUND_STATUS_WEBHOOK"]
    assert (await cashfree.refund("ref_1", 500)).status == 400


async def test_order_paid_twice_refunds_the_later_payment_first(rig, cashfree, sale):
    await rig.control("quirks", provider="cashfree", auto_refund_hours=None)
    second = await rig.control("pay", reference=sale, outcome="success", again=True)
    assert (await cashfree.refund(sale, 500)).json["cf_payment_id"] == second["id"]
    assert (await cashfree.refund(sale, 500, "refund_0002")).json["cf_payment_id"] != second["id"]


@pytest.mark.parametrize(("quirk", "status"), [("same", 200), ("refuse", 409)])
async def test_repeated_refund_id_never_refunds_twice(rig, cashfree, sale, quirk, status):
    await rig.control("quirks", provider="cashfree", duplicate_refund=quirk)
    await cashfree.refund(sale, 100)
    assert (await cashfree.refund(sale, 100)).status == status
    assert await rig.provider_amounts("refunds") == [(sale, 10000)]


async def test_low_balance_holds_a_refund_until_the_balance_is_back(rig, cashfree, sale):
    await rig.control("faults", provider="cashfree", call="refund", fault="low_balance")
    assert (await cashfree.refund(sale, 100)).json["refund_status"] == "ONHOLD"
    await rig.advance(3600)
    await rig.crash()
    assert await rig.provider_amounts("refunds") == []

    await rig.send("DELETE", "/control/faults")
    await rig.advance(3600)

    assert await rig.provider_amounts("refunds") == [(sale, 10000)]
    assert rig.inbox.types() == ["REFUND_STATUS_WEBHOOK"]


async def test_only_an_unfinished_refund_can_be_cancelled(rig, cashfree, sale):
    await cashfree.refund(sale, 100, "finished")
    await rig.control("refunds/mode", provider="cashfree", outcome="pending")
    await cashfree.refund(sale, 100, "waiting")
    cancel = {"refund_status": "CANCELLED"}
    assert (await cashfree.call("PUT", f"/orders/{sale}/refunds/finished", cancel)).status == 400
    assert (
        await cashfree.call("PUT", f"/orders/{sale}/refunds/waiting", cancel)
    ).json.items() >= cancel.items()


async def test_document_must_be_a_file_and_not_the_name_of_one(rig, sale):
    dispute = await rig.control("disputes", reference=sale, status="open")
    account = SAMPLE_ACCOUNTS["cashfree"]
    reply = await rig.send(
        "POST",
        f"/cashfree/pg/disputes/{dispute['id']}/documents",
        data=FormData({"file": "proof.pdf", "doc_type": "Shipping Proof"}, default_to_multipart=True),
        headers={
            "x-client-id": account.key_id,
            "x-client-secret": account.key_secret,
            "x-api-version": "2025-01-01",
        },
    )
    assert (reply.status, reply.json["code"]) == (400, "file_missing")

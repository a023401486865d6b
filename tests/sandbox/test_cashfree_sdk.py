"""Cashfree's own SDK drives the fake, and its strict models read every reply."""

import warnings
from asyncio import to_thread
from base64 import b64decode

import pytest

from ekbaar.sandbox import SAMPLE_ACCOUNTS
from ekbaar.sandbox.cashfree.events import signature

# The SDK's use of pydantic draws warnings by the hundred, on import and on each call.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Pydantic serializer warnings")
with warnings.catch_warnings(action="ignore"):
    from cashfree_pg.api_client import ApiClient, Cashfree
    from cashfree_pg.exceptions import ApiException
    from cashfree_pg.models.create_order_request import CreateOrderRequest
    from cashfree_pg.models.fetch_recon_request import FetchReconRequest
    from cashfree_pg.models.order_create_refund_request import OrderCreateRefundRequest
    from cashfree_pg.models.pay_order_request import PayOrderRequest
    from cashfree_pg.models.settlement_fetch_recon_request import SettlementFetchReconRequest
    from cashfree_pg.models.terminate_order_request import TerminateOrderRequest

ACCOUNT = SAMPLE_ACCOUNTS["cashfree"]
ORDER = {
    "order_id": "ref_1",
    "order_amount": 159.2,
    "order_currency": "INR",
    "customer_details": {"customer_id": "buyer1", "customer_phone": "9000000001"},
    "order_tags": {"item": "₹/സാരി"},
}


@pytest.fixture
def sdk(rig):
    """The SDK has no setting for its host, and resets it on each call, so every call is redirected here."""

    class Loopback(ApiClient):
        def call_api(self, *args, **kwargs):
            # The SDK sends the path of a document as text, and never opens it. Its own way of attaching a
            # file works, once the path is put where that looks.
            form = dict(kwargs["post_params"])
            files = {"file": form.pop("file", None)}
            changes = {"_host": f"{rig.url}/cashfree/pg", "post_params": list(form.items()), "files": files}
            return super().call_api(*args, **kwargs | changes)

        def request(self, method, url, *args, **kwargs):
            assert url.startswith(f"{rig.url}/")
            return super().request(method, url, *args, **kwargs)

    ApiClient.set_default(Loopback())
    return Cashfree(XEnvironment=Cashfree.SANDBOX, XClientId=ACCOUNT.key_id, XClientSecret=ACCOUNT.key_secret)


async def data_of(call, *args, **kwargs):
    return (await to_thread(call, *args, **kwargs)).data


@pytest.fixture
async def order(sdk):
    return await data_of(sdk.PGCreateOrder, CreateOrderRequest.from_dict(ORDER))


async def start(sdk, order, method):
    asked = {"payment_session_id": order.payment_session_id, "payment_method": method}
    return await data_of(sdk.PGPayOrder, PayOrderRequest.from_dict(asked))


async def test_upi_payment_stays_open_until_the_buyer_pays(rig, sdk, order):
    started = await start(sdk, order, {"upi": {"channel": "link"}})
    assert "am=159.20" in started.data.payload["default"]
    waiting = await data_of(sdk.PGOrderFetchPayment, "ref_1", started.cf_payment_id)
    assert waiting.payment_status == "NOT_ATTEMPTED"

    played = await rig.control("pay", reference="ref_1", outcome="success")

    [payment] = await data_of(sdk.PGOrderFetchPayments, "ref_1")
    assert (payment.cf_payment_id, payment.payment_status) == (started.cf_payment_id, "SUCCESS")
    assert payment.bank_reference == played["utr"]
    assert (await data_of(sdk.PGFetchOrder, "ref_1")).order_status == "PAID"
    assert await rig.provider_amounts("charges") == [("ref_1", 15920)]


async def test_qr_code_comes_as_an_image(sdk, order):
    started = await start(sdk, order, {"upi": {"channel": "qrcode"}})
    image = started.data.payload["qrcode"].removeprefix("data:image/png;base64,")
    assert b64decode(image).startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("method", "group"),
    [
        ({"netbanking": {"channel": "link", "netbanking_bank_code": 3021}}, "net_banking"),
        ({"app": {"channel": "link", "provider": "mobikwik", "phone": "9000000001"}}, "wallet"),
    ],
)
async def test_netbanking_and_wallets_send_the_buyer_to_a_page(rig, sdk, order, method, group):
    started = await start(sdk, order, method)
    page = await rig.send("GET", started.data.url.removeprefix(rig.url))
    assert "₹159.20" in page.text
    assert [each.payment_group for each in await data_of(sdk.PGOrderFetchPayments, "ref_1")] == [group]


async def test_sdk_verifies_a_webhook_and_refuses_one_written_out_again(rig, sdk, order):
    await rig.control("pay", reference="ref_1", outcome="success")
    [webhook] = rig.inbox.webhooks
    signed, timestamp = webhook.headers["x-webhook-signature"], webhook.headers["x-webhook-timestamp"]

    assert sdk.PGVerifyWebhookSignature(signed, webhook.text, timestamp).type == "PAYMENT_SUCCESS_WEBHOOK"
    with pytest.raises(Exception, match="did not match"):
        sdk.PGVerifyWebhookSignature(signed, webhook.text.replace("159.20", "159.2"), timestamp)


def test_signature_matches_the_known_vector():
    expected = "QkrHpmeqsOUWBkJCshBZRoLrjPdJKY0JuOLaAbq3dvo="
    assert signature("demo_secret", "1780000000000", '{"type":"PING"}') == expected


async def test_order_is_terminated_only_once_no_attempt_is_open(rig, sdk, order):
    await start(sdk, order, {"upi": {"channel": "link"}})
    asked = await data_of(sdk.PGTerminateOrder, "ref_1", TerminateOrderRequest(order_status="TERMINATED"))
    assert asked.order_status == "TERMINATION_REQUESTED"

    await rig.control("pay", reference="ref_1", outcome="failure")

    assert (await data_of(sdk.PGFetchOrder, "ref_1")).order_status == "TERMINATED"
    assert (await rig.try_control("pay", reference="ref_1", outcome="success")).status == 409


async def test_refund_is_found_again_by_the_merchants_id(rig, sdk, order):
    await rig.control("pay", reference="ref_1", outcome="success")
    asked = OrderCreateRefundRequest(refund_id="refund_1", refund_amount=59.2)

    made = await data_of(sdk.PGOrderCreateRefund, "ref_1", asked)

    assert made.refund_status == "SUCCESS"
    assert await data_of(sdk.PGOrderFetchRefund, "ref_1", "refund_1") == made
    assert await data_of(sdk.PGOrderFetchRefunds, "ref_1") == [made]
    assert await rig.provider_amounts("refunds") == [("ref_1", 5920)]


async def test_dispute_takes_documents_and_can_be_accepted(rig, sdk, order, tmp_path):
    payment_id = (await rig.control("pay", reference="ref_1", outcome="success"))["id"]
    await rig.control("disputes", reference="ref_1", status="open")
    [dispute] = await data_of(sdk.PGFetchOrderDisputes, "ref_1")
    assert await data_of(sdk.PGFetchPaymentDisputes, int(payment_id)) == [dispute]
    assert await data_of(sdk.PGFetchDisputeById, dispute.dispute_id) == dispute
    proof = tmp_path / "proof.pdf"
    proof.write_bytes(b"%PDF-1.4")

    [contested] = await data_of(
        sdk.PGUploadDisputesDocuments, dispute.dispute_id, str(proof), "Shipping Proof"
    )
    accepted = await data_of(sdk.PGAcceptDisputeById, dispute.dispute_id)

    assert contested.dispute_status == "CHARGEBACK_DOCS_RECEIVED"
    assert [each.document_name for each in contested.dispute_evidence] == ["proof.pdf"]
    assert accepted.dispute_status == "CHARGEBACK_MERCHANT_ACCEPTED"


async def test_sdk_understands_the_errors(sdk, order):
    with pytest.raises(ApiException, match="order_already_exists") as duplicate:
        await to_thread(sdk.PGCreateOrder, CreateOrderRequest.from_dict(ORDER))
    with pytest.raises(ApiException, match="order_not_found") as absent:
        await to_thread(sdk.PGFetchOrder, "ref_2")
    sdk.XClientSecret = "wrong"
    with pytest.raises(ApiException, match="authentication_error") as stranger:
        await to_thread(sdk.PGFetchOrder, "ref_1")
    assert [each.value.status for each in (duplicate, absent, stranger)] == [409, 404, 401]


async def test_events_are_listed_before_they_are_settled(rig, sdk, cashfree):
    await cashfree.order("ref_1")
    await rig.control("pay", reference="ref_1", outcome="success")
    await cashfree.refund("ref_1", 100)
    month = {"start_date": "2026-03-01T00:00:00+05:30", "end_date": "2026-03-31T23:59:59+05:30"}
    request = FetchReconRequest.from_dict({"pagination": {"limit": 10}, "filters": month})
    paid, refunded = (await to_thread(sdk.PGFetchRecon, request)).data.data
    assert (paid.event_details.event_type, paid.order_details.order_id) == ("PAYMENT", "ref_1")
    assert (refunded.event_details.event_type, refunded.refund_details.refund_id) == ("REFUND", "refund_0001")


async def test_settlement_rows(rig, sdk, cashfree):
    await cashfree.order("ref_1")
    await rig.control("pay", reference="ref_1", outcome="success")
    await cashfree.refund("ref_1", 100)
    await rig.control("disputes", reference="ref_1", status="won")
    await rig.control("differences", provider="cashfree", kind="adjustment")
    await rig.advance(2 * 24 * 3600)
    day = {"start_date": "2026-03-06T00:00:00+05:30", "end_date": "2026-03-06T23:59:59+05:30"}
    request = SettlementFetchReconRequest.from_dict({"pagination": {"limit": 10}, "filters": day})
    rows = (await to_thread(sdk.PGSettlementFetchRecon, request)).data.data
    kinds = ["PAYMENT", "REFUND", "CHARGEBACK", "CHARGEBACK_REVERSAL", "OTHER_ADJUSTMENT"]
    assert [row.event_details.event_type for row in rows] == kinds
    assert rows[1].refund_details.refund_id == "refund_0001"

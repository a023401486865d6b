"""Shapes that the aggregators' documents and SDKs give for payments, refunds and disputes, with invented values."""

from datetime import UTC, datetime, timedelta

import pytest

from ekbaar.providers.interface.errors import OutcomeUnknown, Rejected
from ekbaar.providers.interface.gateway import ChargeState, DisputeState, RefundState
from tests.providers.connectors.samples import CashfreeSamples as Cashfree
from tests.providers.connectors.samples import RazorpaySamples as Razorpay
from tests.providers.stub import NOON, REFERENCE, REFUND_REFERENCE, a_document

ORDER = f"/pg/orders/{REFERENCE}"
PROXY_PAGE = b"<html>Welcome to the proxy</html>"


@pytest.mark.parametrize("kind", ["REFUND_STATUS_WEBHOOK", "REFUND_SUCCESS_WEBHOOK"])
@pytest.mark.parametrize(
    ("status", "state"),
    [
        ("SUCCESS", RefundState.SUCCEEDED),
        ("PENDING_APPROVAL", RefundState.PENDING),
        ("REJECTED", RefundState.FAILED),
    ],
)
def test_a_cashfree_refund_is_read_by_its_status(cashfree, kind, status, state):
    update = cashfree.parse_webhook(Cashfree.event(kind, refund=Cashfree.refund(status)))
    assert ([each.state for each in update.refunds], update.unknown_statuses) == ([state], ())


@pytest.mark.parametrize(
    ("refund_type", "refund_id", "is_automatic"),
    [
        ("MERCHANT_INITIATED", "from_the_dashboard", False),
        ("CUSTOMER_INITIATED", "asked_by_the_buyer", False),
        ("PAYMENT_AUTO_REFUND", None, True),
        ("AUTO_INITIATED", "named_by_cashfree", True),
        (None, None, None),
    ],
)
def test_cashfree_says_whether_it_made_a_refund_by_itself(cashfree, refund_type, refund_id, is_automatic):
    entity = Cashfree.refund(refund_type=refund_type, refund_id=refund_id, created_at="2026-03-04T12:00:00")
    (refund,) = cashfree.parse_webhook(Cashfree.event("REFUND_STATUS_WEBHOOK", refund=entity)).refunds
    assert (refund.is_automatic, refund.made_at) == (is_automatic, datetime(2026, 3, 4, 6, 30, tzinfo=UTC))


@pytest.mark.parametrize(("receipt", "is_automatic"), [("R-7", False), (None, None)])
def test_a_razorpay_refund_with_no_receipt_may_or_may_not_be_automatic(razorpay, receipt, is_automatic):
    event = Razorpay.event("refund.processed", refund=Razorpay.refund(receipt=receipt))
    assert razorpay.parse_webhook(event).refunds[0].is_automatic is is_automatic


@pytest.mark.parametrize(
    ("resolved_at", "state"),
    [
        ("2026-03-11T23:59:59+05:30", DisputeState.LOST),
        ("9999-09-09T00:00:00", DisputeState.OPEN),
        (None, DisputeState.OPEN),
    ],
)
async def test_insufficient_evidence_is_a_loss_once_cashfree_calls_it_resolved(
    cashfree, stub, resolved_at, state
):
    entity = Cashfree.dispute("CHARGEBACK_INSUFFICIENT_EVIDENCE", resolved_at=resolved_at)
    stub.on("GET /pg/disputes/901", entity)
    assert (await cashfree.check_dispute(REFERENCE, "901")).disputes[0].state is state


@pytest.mark.parametrize("nothing", ["NA", "N/A", "null"])
def test_a_placeholder_is_not_a_banks_reference(cashfree, nothing):
    assert cashfree.parse_webhook(Cashfree.success_event(bank_reference=nothing)).charges[0].utr is None
    refund = Cashfree.event("REFUND_STATUS_WEBHOOK", refund=Cashfree.refund(refund_arn=nothing))
    assert cashfree.parse_webhook(refund).refunds[0].arn is None


def test_a_razorpay_payment_may_be_pending(razorpay):
    update = razorpay.parse_webhook(Razorpay.success_event(status="pending"))
    assert (update.charges[0].state, update.unknown_statuses) == (ChargeState.PENDING, ())


def test_the_events_of_other_products_are_ignored(razorpay, cashfree):
    assert razorpay.parse_webhook(Razorpay.event("banking_accounts.issued")) is None
    for kind in "TERMINAL_STATUS_UPDATE", "ICA_SETTLEMENT_UPDATE", "PAYMENT_VERIFICATION_UPDATE":
        assert cashfree.parse_webhook(Cashfree.event(kind)) is None


@pytest.mark.parametrize(
    ("listing", "error"),
    [("The id provided does not exist", Rejected), ("skip is/are not required", OutcomeUnknown)],
)
async def test_a_rejected_list_of_refunds_is_empty_only_if_the_payment_is_unknown(
    razorpay, stub, listing, error
):
    stub.on(
        "POST /v1/payments/pay_A/refund", Razorpay.error("The payment has been fully refunded already"), 400
    )
    stub.on("GET /v1/payments/pay_A/refunds", Razorpay.error(listing), 400)
    with pytest.raises(error):
        await razorpay.send_refund("order_A", "pay_A", REFUND_REFERENCE, "{}")


async def test_cashfree_may_say_by_a_404_that_an_order_has_no_refunds_or_disputes(cashfree, stub):
    stub.on(f"GET {ORDER}/payments", [Cashfree.payment()])
    stub.on(f"GET {ORDER}/refunds", Cashfree.error("refund_not_found"), 404)
    stub.on(f"GET {ORDER}/disputes", Cashfree.error("dispute_not_found"), 404)
    stub.on(f"GET {ORDER}/disputes", Cashfree.error("request_failed"), 404)
    update = await cashfree.check_order(REFERENCE, REFERENCE, in_full=True)
    assert (len(update.charges), update.refunds, update.disputes) == (1, (), ())
    with pytest.raises(Rejected):
        await cashfree.check_order(REFERENCE, REFERENCE, in_full=True)


async def test_an_answer_to_a_dispute_is_not_taken_as_sent_on_an_unreadable_reply(razorpay, cashfree, stub):
    stub.on("POST /v1/documents", {"id": "doc_A"})
    for route in "POST /v1/disputes/disp_A/accept", "PATCH /v1/disputes/disp_A/contest":
        stub.on(route, PROXY_PAGE)
    for route in "PUT /pg/disputes/901/accept", "POST /pg/disputes/901/documents":
        stub.on(route, PROXY_PAGE)
    for connector, dispute_id in (razorpay, "disp_A"), (cashfree, "901"):
        with pytest.raises(OutcomeUnknown, match="unreadable_reply"):
            await connector.accept_dispute(dispute_id)
        with pytest.raises(OutcomeUnknown, match="unreadable_reply"):
            await connector.contest_dispute(dispute_id, "It was delivered.", [a_document()])


async def test_a_listed_payment_that_does_not_say_whether_it_was_captured_is_kept(razorpay, stub):
    stub.on("GET /v1/payments", Razorpay.page({"id": "pay_A"}, {"id": "pay_B", "captured": False}))
    page = await razorpay.list_transactions(NOON, NOON + timedelta(hours=1), None)
    assert [each.charge_id for each in page.items] == ["pay_A"]


async def test_a_buyers_failed_authentication_is_not_bad_credentials(razorpay, stub):
    stub.on("GET /v1/disputes/disp_A", Razorpay.error("Authentication failed due to a wrong OTP"), 400)
    with pytest.raises(Rejected):
        await razorpay.check_dispute("order_A", "disp_A")

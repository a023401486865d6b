"""Razorpay's edge cases, in the replies to our calls."""

from base64 import b64decode
from datetime import UTC, datetime, timedelta

import pytest

from ekbaar.core.methods import Method
from ekbaar.providers.interface.errors import (
    BadCredentials,
    NotEnabled,
    OutcomeUnknown,
    Rejected,
    RetryableError,
)
from ekbaar.providers.interface.gateway import ChargeState, GatewayNextAction, Order, OrderUpdate, RefundState
from tests.providers.connectors.samples import RazorpaySamples as Sample
from tests.providers.stub import KEY_ID, KEY_SECRET, REFERENCE, REFUND_REFERENCE, a_document, an_attempt

PAYMENTS = "GET /v1/orders/order_A/payments"
REFUND = "POST /v1/payments/pay_A/refund"
REFUNDS = "GET /v1/payments/pay_A/refunds"
RECEIPT_TAKEN = "Order receipt should be unique."


async def check(razorpay, *, in_full=False):
    return await razorpay.check_order(REFERENCE, "order_A", in_full=in_full)


async def send_refund(razorpay):
    body = razorpay.refund_body(REFUND_REFERENCE, 60_00)
    return await razorpay.send_refund("order_A", "pay_A", REFUND_REFERENCE, body)


async def test_an_order_is_stored_under_our_reference_and_captures_late_authorisations(razorpay, stub):
    stub.on("POST /v1/orders", Sample.order())
    assert await razorpay.create_order(an_attempt()) == Order("order_A")
    (call,) = stub.calls
    assert (call.json["receipt"], call.json["amount"]) == (REFERENCE, 15920)
    assert call.json["payment"]["capture"] == "automatic"
    assert call.json["payment"]["capture_options"]["automatic_expiry_period"] == 3 * 24 * 60
    assert (
        b64decode(call.headers["authorization"].removeprefix("Basic ")) == f"{KEY_ID}:{KEY_SECRET}".encode()
    )


async def test_a_rejected_duplicate_receipt_gives_the_order_that_the_rejection_names(razorpay, stub):
    stub.on("POST /v1/orders", Sample.error(RECEIPT_TAKEN, metadata={"order_id": "order_A"}), 400)
    stub.on("GET /v1/orders/order_A", Sample.order())
    assert await razorpay.create_order(an_attempt()) == Order("order_A")


async def test_a_rejected_duplicate_receipt_is_looked_up_by_exact_receipt_and_amount(razorpay, stub):
    stub.on("POST /v1/orders", Sample.error(RECEIPT_TAKEN), 400)
    near_misses = Sample.order(id="order_B", receipt=REFERENCE + "2"), Sample.order(id="order_C", amount=100)
    stub.on("GET /v1/orders", Sample.page(*near_misses, Sample.order()))
    assert await razorpay.create_order(an_attempt()) == Order("order_A")


@pytest.mark.parametrize(("listed", "error"), [([], OutcomeUnknown), ([Sample.order(amount=100)], Rejected)])
async def test_a_taken_receipt_with_no_fitting_order_is_never_used(razorpay, stub, listed, error):
    stub.on("POST /v1/orders", Sample.error(RECEIPT_TAKEN), 400)
    stub.on("GET /v1/orders", Sample.page(*listed))
    with pytest.raises(error):
        await razorpay.create_order(an_attempt())


async def test_of_orders_that_share_a_receipt_the_one_with_the_capture_is_reported(razorpay, stub):
    stub.on("GET /v1/orders", Sample.page(*(Sample.order(id=f"order_{letter}") for letter in "BAC")))
    stub.on("GET /v1/orders/order_B/payments", Sample.page(*(Sample.payment("failed", id=n) for n in "12")))
    stub.on(PAYMENTS, Sample.page(Sample.payment()))
    stub.on("GET /v1/orders/order_C/payments", Sample.page())
    update = await razorpay.check_order(REFERENCE, None, in_full=False)
    assert update.order_id == "order_A"
    assert [charge.id for charge in update.charges] == ["1", "2", "pay_A"]


async def test_a_receipt_that_merely_contains_ours_is_not_our_order(razorpay, stub):
    stub.on("GET /v1/orders", Sample.page(Sample.order(receipt=f"x{REFERENCE}")))
    assert await razorpay.check_order(REFERENCE, None, in_full=True) == OrderUpdate(order_id=None)


async def test_the_upi_link_is_passed_on_unchanged(razorpay, stub):
    link = "upi://pay?pa=shop@bank&pn=A%20%26 B&tr=R8k2&am=159.20"
    stub.on("POST /v1/payments/create/upi", {"razorpay_payment_id": "pay_A", "link": link})
    assert await razorpay.create_next_action(an_attempt(), Order("order_A")) == GatewayNextAction("upi", link)


@pytest.mark.parametrize("link", [None, "", "javascript:alert(1)", "upi://pay?\0"])
async def test_a_link_unfit_for_a_buyer_is_not_passed_on(razorpay, stub, link):
    stub.on("POST /v1/payments/create/upi", {"link": link})
    with pytest.raises(OutcomeUnknown):
        await razorpay.create_next_action(an_attempt(), Order("order_A"))


async def test_the_hosted_form_returns_the_buyer_to_us_and_holds_no_secret(razorpay, stub):
    attempt = an_attempt(method=Method.CARD)
    next_action = await razorpay.create_next_action(attempt, Order("order_A"))
    assert (next_action.kind, next_action.uri) == ("form", f"{stub.url}/v1/checkout/embedded")
    assert next_action.fields["callback_url"] == next_action.fields["cancel_url"] == attempt.return_url
    assert KEY_SECRET not in str(next_action)


async def test_closing_an_order_never_claims_that_it_cannot_be_paid(razorpay, stub):
    stub.on(PAYMENTS, Sample.page())
    assert await razorpay.close_order(REFERENCE, "order_A") == OrderUpdate(
        order_id="order_A", is_closed=False
    )


async def test_a_capture_beyond_the_first_page_is_seen_and_an_item_listed_twice_counts_once(razorpay, stub):
    failures = [Sample.payment("failed", id=f"pay_{n}") for n in range(100)]
    stub.on(PAYMENTS, Sample.page(*failures[:10]))
    stub.on(PAYMENTS, Sample.page(*failures))
    stub.on(PAYMENTS, Sample.page(failures[-1], Sample.payment()))
    update = await check(razorpay)
    assert (len(update.charges), update.charges[-1].state) == (101, ChargeState.CAPTURED)
    assert [call.query.get("skip") for call in stub.calls] == [None, "0", "100"]


async def test_a_list_that_never_ends_is_an_error_and_not_a_short_list(razorpay, stub):
    stub.on(REFUNDS, Sample.page(*[Sample.refund()] * 100))
    with pytest.raises(OutcomeUnknown, match="list_too_long"):
        await razorpay.check_refunds("order_A", "pay_A")


@pytest.mark.parametrize(
    ("status", "body", "error"),
    [
        (400, Sample.error("The id provided does not exist"), Rejected),
        (400, Sample.error("Authentication failed"), BadCredentials),
        (400, Sample.error("The api secret provided is invalid"), BadCredentials),
        (400, Sample.error("Oops", code="SERVER_ERROR"), OutcomeUnknown),
        (404, b"<html>Not found</html>", OutcomeUnknown),
        (200, {}, OutcomeUnknown),
        (200, Sample.page(Sample.payment(currency="USD")), OutcomeUnknown),
        (200, Sample.page(Sample.payment(amount=15920.5)), OutcomeUnknown),
    ],
)
async def test_a_check_that_goes_wrong_never_looks_like_no_payments(razorpay, stub, status, body, error):
    stub.on(PAYMENTS, body, status)
    with pytest.raises(error):
        await check(razorpay)


async def test_an_error_keeps_no_contact_that_razorpay_quotes_back(razorpay, stub):
    stub.on("POST /v1/orders", Sample.error("Bad contact +91 90000 00001 or asha@example.com\0"), 400)
    with pytest.raises(Rejected) as caught:
        await razorpay.create_order(an_attempt())
    assert caught.value.detail == "HTTP 400: Bad contact +91 … … or …"


async def test_an_id_cannot_steer_a_call_to_another_path(razorpay, stub):
    stub.on("POST /v1/disputes/..%2Fx%3Fy%23/accept", Sample.dispute("lost"))
    await razorpay.accept_dispute("../x?y#")
    assert stub.calls[0].query == {}


async def test_a_plain_check_finds_a_refund_made_on_the_dashboard(razorpay, stub):
    stub.on(PAYMENTS, Sample.page(Sample.payment(amount_refunded=6000)))
    stub.on(REFUNDS, Sample.page(Sample.refund(receipt=None)))
    (refund,) = (await check(razorpay)).refunds
    assert (refund.reference, refund.amount_paise, refund.state) == (None, 6000, RefundState.SUCCEEDED)


async def test_the_return_of_uncaptured_money_is_never_a_refund(razorpay, stub):
    returned = Sample.payment("refunded", captured=False, amount_refunded=15920)
    stub.on(PAYMENTS, Sample.page(returned))
    stub.on("GET /v1/payments/pay_A", returned)
    stub.on(REFUNDS, Sample.page(Sample.refund(receipt=None)))
    for update in await check(razorpay, in_full=True), await razorpay.check_refunds("order_A", "pay_A"):
        assert ([charge.state for charge in update.charges], update.refunds) == ([ChargeState.RETURNED], ())


async def test_a_full_check_picks_our_disputes_out_of_the_whole_account(razorpay, stub):
    stub.on(PAYMENTS, Sample.page(Sample.payment()))
    stub.on(REFUNDS, Sample.page())
    foreign = Sample.dispute(id="disp_B", payment_id="pay_B", currency="USD")
    stub.on("GET /v1/disputes", Sample.page(foreign, Sample.dispute()))
    stub.on("GET /v1/disputes/disp_A", Sample.dispute())
    assert [dispute.id for dispute in (await check(razorpay, in_full=True)).disputes] == ["disp_A"]


async def test_too_many_disputes_to_search_do_not_hide_the_capture(razorpay, stub):
    stub.on(PAYMENTS, Sample.page(Sample.payment()))
    stub.on(REFUNDS, Sample.page())
    stub.on("GET /v1/disputes", Sample.page(*[Sample.dispute(payment_id="pay_B")] * 100))
    update = await check(razorpay, in_full=True)
    assert (update.charges[0].state, len(update.unknown_statuses)) == (ChargeState.CAPTURED, 1)


async def test_a_refund_is_sent_as_stored_under_its_reference_and_always_names_its_amount(razorpay, stub):
    stub.on(REFUND, Sample.refund())
    await send_refund(razorpay)
    (call,) = stub.calls
    assert call.body.decode() == razorpay.refund_body(REFUND_REFERENCE, 60_00)
    assert (call.headers["x-refund-idempotency"], call.json["amount"]) == (REFUND_REFERENCE, 6000)


REJECTIONS = [
    (409, "Another request with the same idempotency key is still in progress.", OutcomeUnknown),
    (409, "Different request with the same idempotency key has already been processed.", OutcomeUnknown),
    (400, "Different request with the same idempotency key has already been processed.", OutcomeUnknown),
    (400, "Duplicate receipt found for this refund request.", OutcomeUnknown),
    (400, "The payment has been fully refunded already.", Rejected),
]


@pytest.mark.parametrize(("status", "description", "error"), REJECTIONS)
async def test_a_refund_is_rejected_only_if_none_of_ours_can_exist(
    razorpay, stub, status, description, error
):
    stub.on(REFUND, Sample.error(description), status)
    stub.on(REFUNDS, Sample.page(Sample.refund(receipt="somebody else's")))
    with pytest.raises(error):
        await send_refund(razorpay)


@pytest.mark.parametrize(("status", "description"), [error[:2] for error in REJECTIONS])
async def test_a_rejected_resend_reports_the_refund_that_the_first_made(razorpay, stub, status, description):
    stub.on(REFUND, Sample.error(description), status)
    stub.on(REFUNDS, Sample.page(Sample.refund()))
    assert [refund.reference for refund in (await send_refund(razorpay)).refunds] == [REFUND_REFERENCE]


async def test_a_rejection_that_cannot_be_confirmed_is_an_unknown_outcome(razorpay, stub):
    stub.on(REFUND, Sample.error("The payment has been fully refunded already."), 400)
    stub.on(REFUNDS, {}, 429)
    with pytest.raises(OutcomeUnknown):
        await send_refund(razorpay)


async def test_a_refund_waits_when_our_balance_is_low(razorpay, stub):
    stub.on(REFUND, Sample.error("Your account does not have enough balance for this refund."), 400)
    with pytest.raises(RetryableError, match="low_balance"):
        await send_refund(razorpay)


async def test_a_contest_cites_each_upload_and_is_submitted_not_left_as_a_draft(razorpay, stub):
    stub.on("POST /v1/documents", {"id": "doc_1"})
    stub.on("POST /v1/documents", {"id": "doc_2"})
    stub.on("PATCH /v1/disputes/disp_A/contest", Sample.dispute("under_review"))
    await razorpay.contest_dispute("disp_A", "Delivered.", [a_document(), a_document("other")])
    assert b"%PDF-1.4" in stub.calls[0].body
    assert stub.calls[-1].json == {
        "summary": "Delivered.",
        "action": "submit",
        "shipping_proof": ["doc_1"],
        "others": [{"type": "other", "document_ids": ["doc_2"]}],
    }


@pytest.mark.parametrize(
    ("description", "reason", "has_another_way"),
    [
        ("The requested URL was not found on the server.", "NA", True),
        ("Intent is off for this merchant.", "upi_intent_not_enabled", True),
        ("UPI is not enabled for this merchant.", "payment_method_not_enabled", False),
        ("The contact field is invalid.", "input_validation_failed", False),
    ],
)
async def test_only_a_missing_feature_sends_upi_to_the_hosted_page(
    razorpay, stub, description, reason, has_another_way
):
    error = {"code": "BAD_REQUEST_ERROR", "description": description, "reason": reason}
    stub.on("POST /v1/payments/create/upi", {"error": error}, 400)
    with pytest.raises(Rejected) as error:
        await razorpay.create_next_action(an_attempt(), Order("order_A"))
    assert isinstance(error.value, NotEnabled) == has_another_way


@pytest.mark.parametrize(
    ("times", "is_whole"),
    [
        ([2000, 1500], True),
        (range(2000, 1990, -1), False),
        (range(1005, 995, -1), True),
        ([*range(1500, 1509), 900], False),
    ],
    ids=["short", "a page of newer ones", "reaches back past the payment", "in no known order"],
)
async def test_a_list_of_disputes_that_takes_no_parameter_is_read_without_and_any_gap_is_reported(
    razorpay, stub, times, is_whole
):
    listed = [Sample.dispute(id=f"disp_{time}", payment_id="pay_B", created_at=time) for time in times]
    listed[0] |= {"id": "disp_A", "payment_id": "pay_A"}
    stub.on(PAYMENTS, Sample.page(Sample.payment(created_at=1000)))
    stub.on(REFUNDS, Sample.page())
    stub.on("GET /v1/disputes/disp_A", Sample.dispute())
    for _ in range(2):
        stub.on("GET /v1/disputes", Sample.error("from is/are not required and should not be sent"), 400)
        stub.on("GET /v1/disputes", Sample.page(*listed))

    update = await check(razorpay, in_full=True)
    assert ([each.id for each in update.disputes], not update.unknown_statuses) == (["disp_A"], is_whole)
    since = datetime.fromtimestamp(1000, UTC)
    page = await razorpay.list_transactions(since, since + timedelta(hours=1), "2:")
    assert (len(page.items), page.cursor, page.gap is None) == (len(listed), None, is_whole)


async def test_saved_cards_are_picked_out_of_a_customers_tokens(razorpay, stub):
    def token(status, method="card"):
        return {"id": f"token_{status}", "method": method, "status": status, "card": {"last4": 42}}

    tokens = [
        *map(token, ("active", "initiated", "suspended", "deactivated", "failed")),
        token("active", "upi"),
    ]
    stub.on("GET /v1/customers/cust_A/tokens", Sample.page(*tokens))
    assert [(each.id, each.is_usable, each.last4) for each in await razorpay.cards.list_cards("cust_A")] == [
        ("token_active", True, "0042"),
        ("token_initiated", False, "0042"),
        ("token_suspended", False, "0042"),
    ]

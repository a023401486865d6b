"""Cashfree's edge cases, in the replies to our calls."""

import re
from datetime import datetime, timedelta
from uuid import UUID

import pytest

from ekbaar.core.methods import Method
from ekbaar.providers.interface.errors import BadCredentials, OutcomeUnknown, Rejected, RetryableError
from ekbaar.providers.interface.gateway import (
    ChargeState,
    GatewayNextAction,
    ListedTransaction,
    Order,
    OrderUpdate,
    ProviderPage,
    SavedCard,
)
from ekbaar.providers.toolkit.transport import Endpoint
from ekbaar.providers.toolkit.upi_apps import app_links
from tests.providers.connectors.samples import CashfreeSamples as Sample
from tests.providers.stub import NOON, REFERENCE, REFUND_REFERENCE, a_document, an_attempt

ORDER = f"GET /pg/orders/{REFERENCE}"
CLOSE = f"PATCH /pg/orders/{REFERENCE}"
PAYMENTS = f"{ORDER}/payments"
REFUNDS = f"{ORDER}/refunds"
REFUND = f"POST /pg/orders/{REFERENCE}/refunds"
UPLOAD = "POST /pg/disputes/901/documents"
OUR_ORDER = Order(REFERENCE, "session_A")


async def check(cashfree, *, in_full=False):
    return await cashfree.check_order(REFERENCE, REFERENCE, in_full=in_full)


async def send_refund(cashfree):
    body = cashfree.refund_body(REFUND_REFERENCE, 60_00)
    return await cashfree.send_refund(REFERENCE, "501", REFUND_REFERENCE, body)


async def test_amounts_are_sent_as_exact_rupees(cashfree, stub):
    stub.on("POST /pg/orders", Sample.order())
    assert await cashfree.create_order(an_attempt()) == OUR_ORDER
    assert b'"order_amount":159.20,' in stub.calls[0].body
    assert '"refund_amount":99999999.99,' in cashfree.refund_body(REFUND_REFERENCE, 9_99_99_999_99)


@pytest.mark.parametrize(
    ("written", "paise"), [("159.20", 15920), ("159.2", 15920), ("159", 15900), ("1.15", 115)]
)
async def test_rupees_in_a_reply_are_read_to_the_paisa(cashfree, stub, written, paise):
    stub.on(PAYMENTS, payments_of(written))
    assert (await check(cashfree)).charges[0].amount_paise == paise


@pytest.mark.parametrize("written", ["159.205", "159.2000000000000001", "-1", "NaN", "1e400", "true", "null"])
async def test_what_is_not_a_whole_number_of_paise_is_refused_and_never_rounded(cashfree, stub, written):
    stub.on(PAYMENTS, payments_of(written))
    with pytest.raises(OutcomeUnknown, match="unreadable_reply"):
        await check(cashfree)


def payments_of(amount):
    fields = '"cf_payment_id":1,"payment_status":"SUCCESS","payment_currency":"INR"'
    return f'[{{{fields},"payment_amount":{amount}}}]'.encode()


@pytest.mark.parametrize("minutes", [-5, 0, 15, 60, 30 * 24 * 60, 10**6])
async def test_the_expiry_is_one_that_cashfree_accepts_whatever_the_checkouts_is(cashfree, stub, minutes):
    stub.on("POST /pg/orders", Sample.order())
    await cashfree.create_order(an_attempt(expires_at=NOON + timedelta(minutes=minutes)))
    expiry = datetime.fromisoformat(stub.calls[0].json["order_expiry_time"])
    assert timedelta(minutes=20) < expiry - NOON < timedelta(days=29, hours=1)
    assert expiry.microsecond == 0


async def test_an_order_with_no_customer_gets_a_valid_one_of_its_own(cashfree, stub):
    stub.on("POST /pg/orders", Sample.order())
    for reference in "pmt_1", "pmt_2":
        await cashfree.create_order(an_attempt(reference=reference))
    ids = {call.json["customer_details"]["customer_id"] for call in stub.calls}
    assert [bool(re.fullmatch(r"[A-Za-z0-9]{3,50}", each)) for each in ids] == [True, True]


async def test_a_duplicate_order_is_fetched_and_used_only_for_the_same_amount(cashfree, stub):
    stub.on("POST /pg/orders", Sample.error("order_already_exists"), 409)
    stub.on(ORDER, Sample.order())
    assert await cashfree.create_order(an_attempt()) == OUR_ORDER
    with pytest.raises(Rejected, match="reference_in_use"):
        await cashfree.create_order(an_attempt(amount_paise=100))


async def test_starting_a_payment_twice_uses_one_key_and_never_sends_our_secret(cashfree, stub):
    stub.on(
        "POST /pg/orders/sessions", {"data": {"payload": {"gpay": "tez://x", "default": "upi://pay?tr=1"}}}
    )
    for _ in range(2):
        assert await cashfree.create_next_action(an_attempt(), OUR_ORDER) == GatewayNextAction(
            "upi", "upi://pay?tr=1", {"gpay": "tez://x"}
        )
    first, second = (call.headers for call in stub.calls)
    assert UUID(first["x-idempotency-key"]) == UUID(second["x-idempotency-key"])
    assert "x-client-secret" not in first


async def test_the_hosted_page_opens_in_the_mode_of_the_host(connect, limiter):
    async def refuse(endpoint):
        raise AssertionError("a hosted next action makes no call")

    limiter.acquire = refuse
    for changes, mode in ({"base_url": None}, "production"), ({}, "sandbox"):
        cashfree = connect("cashfree", **changes)
        next_action = await cashfree.create_next_action(an_attempt(method=Method.CARD), OUR_ORDER)
        assert (next_action.kind, next_action.fields["mode"]) == ("script", mode)
        assert set(re.findall(r"fields\.(\w+)", cashfree.launch_script)) == set(next_action.fields)


async def test_one_failed_or_dropped_payment_is_not_the_orders_result(cashfree, stub):
    statuses = "FAILED", "SUCCESS", "USER_DROPPED"
    stub.on(PAYMENTS, [Sample.payment(status, cf_payment_id=n) for n, status in enumerate(statuses)])
    states = [charge.state for charge in (await check(cashfree)).charges]
    assert states == [ChargeState.FAILED, ChargeState.CAPTURED, ChargeState.FAILED]


@pytest.mark.parametrize("status", ["ACTIVE", "EXPIRED", "TERMINATION_REQUESTED", "TERMINATED", "FROZEN"])
async def test_only_a_terminated_order_is_closed(cashfree, stub, status):
    stub.on(PAYMENTS, [Sample.payment("FAILED")])
    stub.on(ORDER, Sample.order(status))
    stub.on(CLOSE, Sample.order(status))
    for update in await check(cashfree), await cashfree.close_order(REFERENCE, REFERENCE):
        assert update.is_closed is (status == "TERMINATED")
        assert update.unknown_statuses == (
            (f"order {REFERENCE} has status FROZEN",) if status == "FROZEN" else ()
        )


@pytest.mark.parametrize("status", ["NOT_ATTEMPTED", "SUCCESS"])
async def test_a_check_of_an_open_or_paid_order_costs_one_call(cashfree, stub, limiter, status):
    stub.on(PAYMENTS, [Sample.payment(status)])
    await check(cashfree)
    assert limiter.acquired == [Endpoint.STATUS]


async def test_an_expired_order_that_cannot_be_terminated_is_reported_as_it_stands(cashfree, stub):
    stub.on(CLOSE, Sample.error("order_expired"), 400)
    stub.on(PAYMENTS, [])
    stub.on(ORDER, Sample.order("EXPIRED"))
    assert await cashfree.close_order(REFERENCE, REFERENCE) == OrderUpdate(order_id=REFERENCE)


@pytest.mark.parametrize(
    ("status", "body", "error"),
    [
        (404, Sample.error("something_not_found"), Rejected),
        (404, b"<html>Not found</html>", OutcomeUnknown),
        (400, Sample.error("request_failed", kind="authentication_error"), BadCredentials),
        (400, Sample.error("internal_error", kind="api_error"), OutcomeUnknown),
        (200, {"message": "ok"}, OutcomeUnknown),
        (200, [Sample.payment(payment_currency="USD")], OutcomeUnknown),
    ],
)
async def test_a_check_that_goes_wrong_never_looks_like_no_order(cashfree, stub, status, body, error):
    stub.on(PAYMENTS, body, status)
    with pytest.raises(error):
        await cashfree.check_order(REFERENCE, None, in_full=False)


async def test_a_rate_limit_pauses_that_endpoint_for_as_long_as_cashfree_asks(cashfree, stub, limiter):
    stub.on(PAYMENTS, Sample.error("request_failed"), 429, {"x-ratelimit-retry": "41"})
    with pytest.raises(RetryableError):
        await check(cashfree)
    assert limiter.pauses == [(Endpoint.STATUS, 41)]


async def test_an_automatic_refund_counts_only_if_its_payment_was_a_success(cashfree, stub):
    stub.on(PAYMENTS, [Sample.payment(), Sample.payment("CANCELLED", cf_payment_id="502")])
    automatic = Sample.refund(refund_type="PAYMENT_AUTO_REFUND", refund_id="auto1")
    stub.on(REFUNDS, [automatic, automatic | {"cf_refund_id": "702", "cf_payment_id": 502}])
    stub.on(f"{ORDER}/disputes", [])
    for update in await check(cashfree, in_full=True), await cashfree.check_refunds(REFERENCE, "501"):
        assert [(refund.id, refund.reference) for refund in update.refunds] == [("701", None)]
    update = await cashfree.check_refunds(REFERENCE, "502")
    assert ([charge.state for charge in update.charges], update.refunds) == ([ChargeState.RETURNED], ())


REJECTIONS = [
    (400, Sample.error("refund_id_already_exists"), OutcomeUnknown),
    (409, Sample.error("request_failed"), OutcomeUnknown),
    (400, Sample.error("request_failed", "A refund is in progress."), OutcomeUnknown),
    (422, Sample.error("request_invalid", kind="idempotency_error"), OutcomeUnknown),
    (409, Sample.error("refund_not_allowed"), Rejected),
    (400, Sample.error("refund_amount_invalid"), Rejected),
]


@pytest.mark.parametrize(("status", "body", "error"), REJECTIONS)
async def test_a_refund_is_rejected_only_if_none_of_ours_can_exist(cashfree, stub, status, body, error):
    stub.on(REFUND, body, status)
    stub.on(REFUNDS, [Sample.refund(refund_id="somebody_elses")])
    with pytest.raises(error):
        await send_refund(cashfree)


@pytest.mark.parametrize(("status", "body"), [error[:2] for error in REJECTIONS])
async def test_a_rejected_resend_finds_our_refund_on_any_payment_of_the_order(cashfree, stub, status, body):
    stub.on(REFUND, body, status)
    stub.on(REFUNDS, [Sample.refund(cf_payment_id="502")])
    (refund,) = (await send_refund(cashfree)).refunds
    assert (refund.reference, refund.charge_id) == (REFUND_REFERENCE, "502")


async def test_a_refund_waits_when_our_balance_is_low(cashfree, stub):
    stub.on(REFUND, Sample.error("request_failed", "Insufficient balance to process the refund"), 400)
    with pytest.raises(RetryableError, match="low_balance"):
        await send_refund(cashfree)


async def test_a_rejected_acceptance_that_cannot_be_confirmed_is_an_unknown_outcome(cashfree, stub):
    stub.on("PUT /pg/disputes/901/accept", Sample.error("request_failed"), 400)
    stub.on("GET /pg/disputes/901", {}, 429)
    with pytest.raises(OutcomeUnknown, match="refusal_unconfirmed"):
        await cashfree.accept_dispute("901")


async def test_a_contest_that_stops_midway_does_not_claim_to_have_done_nothing(cashfree, stub):
    stub.on(UPLOAD, [Sample.dispute("CHARGEBACK_DOCS_RECEIVED")])
    stub.on(UPLOAD, Sample.error("file_invalid"), 400)
    with pytest.raises(OutcomeUnknown, match="1 of 2 documents"):
        await cashfree.contest_dispute("901", "Delivered.", [a_document(), a_document("other")])
    with pytest.raises(Rejected, match="file_invalid"):
        await cashfree.contest_dispute("901", "Delivered.", [a_document()])


async def test_a_contest_with_no_evidence_does_not_pass_for_one_submitted(cashfree):
    with pytest.raises(Rejected, match="evidence_missing"):
        await cashfree.contest_dispute("901", "Delivered.", [])


async def transactions(cashfree, stub, *rows):
    stub.on("POST /pg/recon", {"cursor": None, "limit": 1000, "data": list(rows)})
    return await cashfree.list_transactions(NOON, NOON + timedelta(hours=1), None)


async def test_the_accounts_events_are_read_flat_or_in_groups(cashfree, stub):
    flat = {"event_type": "REFUND", "order_id": "A", "cf_payment_id": 501, "refund_id": "ref_1"}
    grouped = {
        "event_details": {"event_type": "REFUND", "event_status": "SUCCESS"},
        "order_details": {"order_id": "A"},
        "payment_details": {"cf_payment_id": "501"},
        "refund_details": {"refund_id": "ref_1"},
    }
    failed = {"event_type": "PAYMENT", "event_status": "FAILED", "order_id": "B"}
    page = await transactions(cashfree, stub, flat, grouped, failed, {"event_type": "SETTLEMENT"})
    refund = ListedTransaction(order_id="A", charge_id="501", is_return=True, refund_reference="ref_1")
    assert page == ProviderPage([refund, refund], None)


async def test_an_event_of_no_known_shape_is_not_taken_for_none(cashfree, stub):
    with pytest.raises(OutcomeUnknown, match="event_type"):
        await transactions(cashfree, stub, {"kind": "PAYMENT", "order": "A"})


async def test_a_listed_payment_with_no_order_is_reported_as_a_gap(cashfree, stub):
    page = await transactions(cashfree, stub, {"event_type": "PAYMENT", "event_status": "SUCCESS"})
    assert (page.items, "no order" in page.gap) == ([], True)


async def test_a_link_for_one_app_is_kept_only_if_it_opens_that_app(cashfree, stub):
    links = {"default": "upi://pay?tr=1", "gpay": "javascript://%0aalert(1)", "paytm": "paytmmp://pay?tr=1"}
    stub.on("POST /pg/orders/sessions", {"data": {"payload": links}})
    assert app_links(await cashfree.create_next_action(an_attempt(), OUR_ORDER)) == {
        "Google Pay": "tez://upi/pay?tr=1",
        "PhonePe": "phonepe://pay?tr=1",
        "Paytm": "paytmmp://pay?tr=1",
        "BHIM": "bhim://upi/pay?tr=1",
    }


async def test_saved_cards_are_read_in_any_letter_case_and_only_a_known_rejection_means_none(cashfree, stub):
    listing = "GET /pg/customers/abc/instruments"
    meta = {"card_network": "RuPay", "card_type": "debit"}
    card = {"instrument_id": "i1", "instrument_display": "xxxx0042", "instrument_meta": meta}
    stub.on(
        listing, [card | {"instrument_status": each} for each in ("active", "EXPIRED", "INACTIVE", "FAILED")]
    )
    stub.on(listing, {"instruments": []})
    stub.on(listing, Sample.error("request_failed"), 404)
    assert await cashfree.cards.list_cards("abc") == [
        SavedCard(id="i1", is_usable=True, network="rupay", last4="0042", type="debit")
    ]
    for error in (OutcomeUnknown, Rejected):
        with pytest.raises(error):
            await cashfree.cards.list_cards("abc")

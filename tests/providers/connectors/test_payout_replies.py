"""What the payout connectors make of replies and webhooks that the sandbox never gives."""

import asyncio
import hmac
import json
import traceback

import pytest

from ekbaar.core.errors import SetupError
from ekbaar.core.settings import PayoutSettings
from ekbaar.providers.interface.errors import OutcomeUnknown, Rejected, WebhookParseError
from ekbaar.providers.interface.payouts import Destination, PayoutFault, PayoutState, PennyDropState, Rail
from ekbaar.providers.registry import build_payout_connector
from ekbaar.providers.toolkit.fields import payee_name
from ekbaar.sandbox import SAMPLE_PAYOUT_ACCOUNTS

REFERENCE, NUMBER = "pyt_0123456789abcdefghijklmnopqr", "50100234567891"
DESTINATION = Destination(name="श्री & Sons", account_number=NUMBER, ifsc="HDFC0000053")
PAYOUT = {
    "id": "pout_1",
    "amount": 1000,
    "currency": "INR",
    "reference_id": REFERENCE,
    "fees": 590,
    "tax": 90,
}
TRANSFER = {"transfer_id": REFERENCE, "cf_transfer_id": 12, "transfer_amount": 10}
PENNY_DROP = "POST /verification/bank-account/sync"


@pytest.fixture
def connect(stub, http, limiter):
    def connect(name, **changes):
        settings = SAMPLE_PAYOUT_ACCOUNTS.get(name, SAMPLE_PAYOUT_ACCOUNTS["razorpay"]) | {
            "base_url": stub.url
        }
        return build_payout_connector(name, PayoutSettings(**settings | changes), http, limiter)

    return connect


async def send(connector):
    body = connector.payout_body(REFERENCE, "payee", 10_00, Rail.IMPS, "")
    return await connector.send_payout(REFERENCE, body)


def razorpay_event(event="payout.updated", **fields):
    return json.dumps({"event": event, "payload": {"payout": {"entity": PAYOUT | fields}}}).encode()


def cashfree_event(event="TRANSFER_FAILED", **fields):
    return json.dumps({"type": event, "data": TRANSFER | fields}).encode()


@pytest.mark.parametrize(
    ("name", "changes", "complaint"),
    [
        ("razorpay", {"account_number": None}, "account_number"),
        ("razorpay", {"account_number": "9260 2000"}, "account_number"),
        ("razorpay", {"webhook_secrets": []}, "webhook_secrets"),
        ("razorpay", {"webhook_secrets": [""]}, "webhook_secrets"),
        ("cashfree", {"verification_key_secret": None}, "verification_key_secret"),
        ("cashfree", {"verification_key_id": "a\nb"}, "verification_key_id"),
        ("paytm", {}, "no such aggregator"),
    ],
)
async def test_missing_setting_is_named(connect, name, changes, complaint):
    with pytest.raises(SetupError, match=complaint):
        connect(name, **changes)


async def test_imps_limit_is_the_documented_one_unless_set(connect):
    connectors = connect("razorpay"), connect("cashfree"), connect("razorpay", max_imps_paise=100)
    assert [each.max_imps_paise for each in connectors] == [2_00_000_00, 5_00_000_00, 100]


@pytest.mark.parametrize(
    ("name", "fitted"),
    [
        ("R.K. Sharma & Sons", "R K Sharma and Sons"),
        ("Café 24x7", "Cafe x"),
        ("राम & श्याम", "Account Holder"),
        ("3M", "Account Holder"),
        ("Abcdefghijklmnopqrstuvwxyzabc d", "Abcdefghijklmnopqrstuvwxyzabc"),
    ],
)
def test_name_is_fitted_to_letters_and_spaces(name, fitted):
    assert payee_name(name, also="", max_length=30) == fitted


@pytest.mark.parametrize(
    ("status", "state"),
    [("pending", "PENDING"), ("queued", "PENDING"), ("cancelled", "FAILED"), ("rejected", "FAILED")],
)
async def test_razorpay_statuses(razorpay, status, state):
    update = razorpay.parse_webhook(razorpay_event(status=status))
    assert (update.state, update.unknown_statuses, update.is_return) == (state, (), False)
    assert (update.fee_paise, update.fee_gst_paise) == ((500, 90) if state == "PENDING" else (0, 0))


@pytest.mark.parametrize(
    ("status", "state"),
    [("APPROVAL_PENDING", "PENDING"), ("QUEUED", "PENDING"), ("MANUALLY_REJECTED", "FAILED")],
)
async def test_cashfree_status_decides_and_not_the_event_type(cashfree, status, state):
    update = cashfree.parse_webhook(cashfree_event("TRANSFER_SUCCESS", status=status))
    assert (update.state, update.unknown_statuses, update.id) == (state, (), "12")


@pytest.mark.parametrize("status", ["teleported", None, ["processed"]])
async def test_unknown_status_is_pending_and_named(razorpay, cashfree, status):
    updates = (
        razorpay.parse_webhook(razorpay_event(status=status)),
        cashfree.parse_webhook(cashfree_event(status=status)),
    )
    assert [(each.state, len(each.unknown_statuses)) for each in updates] == [(PayoutState.PENDING, 1)] * 2


async def test_unknown_reason_is_no_verdict_on_the_account(razorpay, cashfree):
    first = razorpay.parse_webhook(razorpay_event(status="reversed", status_details=None))
    second = cashfree.parse_webhook(cashfree_event(status="FAILED", status_code="NEW_CODE"))
    assert [(each.fault, each.failure_reason) for each in (first, second)] == [
        (PayoutFault.OTHER, "reversed"),
        (PayoutFault.OTHER, "new_code"),
    ]


async def test_unused_events_are_ignored_and_unknown_ones_are_parse_errors(razorpay, cashfree):
    assert razorpay.parse_webhook(razorpay_event("payout.downtime.started")) is None
    assert razorpay.parse_webhook(razorpay_event("fund_account.validation.completed")) is None
    assert cashfree.parse_webhook(cashfree_event("LOW_BALANCE_ALERT")) is None
    for connector, body in [
        (razorpay, razorpay_event("novel.event")),
        (razorpay, razorpay_event(status="processed", amount="10")),
        (cashfree, cashfree_event("NOVEL")),
        (cashfree, cashfree_event(status="SUCCESS", transfer_amount=10.005)),
        (cashfree, b"<html>"),
    ]:
        with pytest.raises(WebhookParseError):
            connector.parse_webhook(body)


async def test_duplicate_transfer_never_reads_as_a_failure(cashfree, stub):
    duplicate = {"status": "REJECTED", "status_code": "DUPLICATE_TRANSFER"}
    assert cashfree.parse_webhook(cashfree_event("TRANSFER_REJECTED", **duplicate)) is None
    stub.on("POST /payout/transfers", duplicate)
    stub.on("GET /payout/transfers", {"code": "transfer_id_not_found"}, 404)
    stub.on("GET /payout/transfers", TRANSFER | duplicate)
    with pytest.raises(OutcomeUnknown, match="payout_may_exist"):
        await send(cashfree)
    assert (await send(cashfree)).state is PayoutState.PENDING


async def test_used_key_whose_payout_is_not_listed_yet_is_unknown(razorpay, stub):
    error = {
        "code": "BAD_REQUEST_ERROR",
        "description": "Different request body for the same Idempotency Header",
    }
    stub.on("POST /v1/payouts", {"error": error}, 400)
    stub.on("GET /v1/payouts", {"items": [PAYOUT | {"status": "processed", "reference_id": REFERENCE + "x"}]})
    with pytest.raises(OutcomeUnknown, match="payout_may_exist"):
        await send(razorpay)
    assert stub.calls[0].headers["x-payout-idempotency"] == REFERENCE
    assert stub.calls[0].json["queue_if_low_balance"] is False


@pytest.mark.parametrize("description", ["Not enough balance.", "There is insufficient account balance."])
async def test_low_balance_is_recognised_in_the_same_wordings_as_for_a_refund(razorpay, stub, description):
    stub.on("POST /v1/payouts", {"error": {"code": "BAD_REQUEST_ERROR", "description": description}}, 400)
    stub.on("GET /v1/payouts", {"items": []})
    update = await send(razorpay)
    assert (update.state, update.fault) == (PayoutState.FAILED, PayoutFault.BALANCE)


async def test_failed_payout_does_not_hide_a_paid_one_under_the_same_reference(razorpay, stub):
    payouts = [PAYOUT | {"status": "failed"}, PAYOUT | {"id": "pout_2", "status": "processed"}]
    stub.on("GET /v1/payouts", {"items": payouts})
    update = await razorpay.check_payout(REFERENCE, None)
    assert (update.id, update.state, len(update.unknown_statuses)) == ("pout_2", PayoutState.PAID, 1)


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        ({"status": "completed", "validation_results": {"account_status": "active"}}, PennyDropState.VALID),
        ({"status": "completed", "results": {"account_status": None}}, PennyDropState.NO_VERDICT),
        ({"status": "failed", "results": {"account_status": "invalid"}}, PennyDropState.NO_VERDICT),
        ({"status": "novel", "results": {"account_status": "active"}}, PennyDropState.PENDING),
    ],
)
async def test_completed_validation_is_not_a_valid_account(razorpay, stub, fields, state):
    stub.on("GET /v1/fund_accounts/validations/fav_1", {"id": "fav_1", **fields})
    assert (await razorpay.check_penny_drop("fav_1")).state is state


@pytest.mark.parametrize(
    ("code", "state"),
    [
        ("fraud_account", "INVALID"),
        ("verification_already_under_process", "NO_VERDICT"),
        ("novel", "NO_VERDICT"),
    ],
)
async def test_cashfree_422_is_no_verdict_unless_it_is_fraud(cashfree, stub, code, state):
    stub.on(PENNY_DROP, {"code": code, "type": "validation_error", "message": "Already in progress"}, 422)
    update = await cashfree.send_penny_drop(DESTINATION, "payee")
    assert (update.state, update.reason, len(stub.calls)) == (state, code, 1)


async def test_name_that_cashfree_rejects_is_left_out_of_the_penny_drop(cashfree, stub):
    stub.on(PENNY_DROP, {"code": "name_value_invalid", "type": "validation_error"}, 400)
    stub.on(PENNY_DROP, {"account_status": "VALID", "name_at_bank": "SHRI AND SONS"})
    assert (await cashfree.send_penny_drop(DESTINATION, "payee")).name_at_bank == "SHRI AND SONS"
    assert [call.json.get("name") for call in stub.calls] == [DESTINATION.name, None]


async def test_beneficiary_that_cannot_be_paid_is_refused(cashfree, stub):
    stub.on("POST /payout/beneficiary", {"beneficiary_id": "b", "beneficiary_status": "INVALID"}, 201)
    with pytest.raises(Rejected, match="payee_refused"):
        await cashfree.register("b", DESTINATION)


async def test_balance_that_is_not_given_is_none(razorpay, cashfree, stub):
    stub.on("GET /v1/banking_balances", {"items": [{"account_number": "1", "available_amount": 5}]})
    stub.on("POST /payout/v1/authorize", {"status": "ERROR", "subCode": "403"})
    assert [await razorpay.funds_paise(), await cashfree.funds_paise()] == [None, None]


async def test_error_that_quotes_the_account_loses_it(razorpay, cashfree, stub):
    words = f"should be valid. value received: {NUMBER}"
    stub.on("POST /v1/contacts", {"error": {"code": "BAD_REQUEST_ERROR", "description": words}}, 400)
    stub.on("POST /payout/beneficiary", {"code": "bank_account_number_invalid", "message": words}, 400)
    for connector in razorpay, cashfree:
        with pytest.raises(Rejected) as error:
            await connector.register("b", DESTINATION)
        assert NUMBER not in f"{error.value!r} {DESTINATION!r} {connector!r}"


async def test_traceback_does_not_quote_a_url_with_our_account_in_it(connect):
    async def babble(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"not http\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(babble, "127.0.0.1") as server:
        connector = connect("razorpay", base_url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        with pytest.raises(OutcomeUnknown) as failure:
            await connector.check_payout(REFERENCE, None)
    shown = "".join(traceback.format_exception(failure.value))
    assert SAMPLE_PAYOUT_ACCOUNTS["razorpay"]["account_number"] not in shown


@pytest.mark.parametrize(
    "body",
    [
        razorpay_event(status="failed", status_details={"description": f"A/c {NUMBER} is closed"}),
        razorpay_event("fund_account.validation.completed", fund_account={"bank_account": {"x": NUMBER}}),
        razorpay_event("transaction.created", source=[{"account_number": int(NUMBER)}]),
        f"account={NUMBER}".encode(),
    ],
)
async def test_no_stored_webhook_holds_an_account_number(razorpay, body):
    secret = SAMPLE_PAYOUT_ACCOUNTS["razorpay"]["webhook_secrets"][0].encode()
    headers = {"x-razorpay-signature": hmac.digest(secret, body, "sha256").hex()}
    assert NUMBER.encode() not in razorpay.verify_webhook(headers, body).body


@pytest.mark.parametrize(
    "status_code",
    [
        "INVALID_BENE_ACCOUNT_OR_IFSC",
        "BENE_BLACKLISTED",
        "BANK_ACCOUNT_INVALID",
        "BANK_IFSC_INVALID",
        "BENE_NOT_EXIST",
        "BENE_NAME_DIFFERS",
    ],
)
async def test_cashfree_has_many_words_for_an_account_that_must_not_be_paid_again(connect, status_code):
    update = connect("cashfree").parse_webhook(cashfree_event(status="FAILED", status_code=status_code))
    assert update.fault is PayoutFault.ACCOUNT


async def test_a_transfer_that_awaits_validation_has_a_known_status(connect):
    update = connect("cashfree").parse_webhook(cashfree_event(status="VALIDATION_PENDING"))
    assert (update.state, update.unknown_statuses) == (PayoutState.PENDING, ())


@pytest.mark.parametrize(
    ("name", "event", "fees"),
    [
        ("cashfree", cashfree_event(status="SUCCESS"), (None, None)),
        ("cashfree", cashfree_event(status="SUCCESS", transfer_service_charge=3), (3_00, None)),
        (
            "cashfree",
            cashfree_event(status="SUCCESS", transfer_service_charge=0, transfer_service_tax=0),
            (0, 0),
        ),
        ("razorpay", razorpay_event(status="processed", fees=None, tax=None), (None, None)),
        ("razorpay", razorpay_event(status="processed", fees=0, tax=0, fee_type=""), (None, None)),
        ("razorpay", razorpay_event(status="processed", fees=0, tax=0, fee_type="free_payout"), (0, 0)),
    ],
)
async def test_a_fee_that_an_event_leaves_out_is_unknown_and_not_zero(connect, name, event, fees):
    update = connect(name).parse_webhook(event)
    assert (update.fee_paise, update.fee_gst_paise) == fees


async def test_the_payout_that_collects_fees_is_ignored(connect):
    event = razorpay_event("payout.processed", status="processed", purpose="rzp_fees", reference_id=None)
    assert connect("razorpay").parse_webhook(event) is None


@pytest.mark.parametrize(
    ("listed", "status", "setting", "is_later"),
    [
        ("current_account", 200, None, True),
        ("razorpayx_lite", 200, None, False),
        ("current_account", 403, None, False),
        ("razorpayx_lite", 403, "current", True),
    ],
)
async def test_the_type_of_our_own_account_says_how_fees_are_billed(
    connect, stub, listed, status, setting, is_later
):
    other = {"account_number": "77", "account_type": "current_account", "bank_name": None}
    stub.on(
        "GET /v1/banking_balances",
        {"items": [other, {"account_number": "88", "account_type": listed}]},
        status,
    )
    assert await connect("razorpay", account_number="88", account_type=setting).bills_fees_later() is is_later


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        {},
        {"items": None},
        {"items": [{}]},
        {"items": [{"id": "pout_1", "amount": 1, "currency": "INR", "status": "processed"}]},
    ],
)
@pytest.mark.parametrize(
    ("name", "route"), [("razorpay", "GET /v1/payouts"), ("cashfree", "GET /payout/transfers")]
)
@pytest.mark.parametrize("status", [200, 404])
async def test_an_unreadable_look_up_never_means_that_there_is_no_payout(
    connect, stub, name, route, reply, status
):
    stub.on(route, reply, status)
    with pytest.raises(OutcomeUnknown):
        await connect(name).check_payout(REFERENCE, None)


@pytest.mark.parametrize(("field", "verdict"), [("results", "active"), ("validation_results", "valid")])
async def test_razorpay_has_two_ways_to_say_that_an_account_is_good(connect, stub, field, verdict):
    found = {"account_status": verdict, "registered_name": "SHREE AND SONS"}
    stub.on("GET /v1/fund_accounts/validations/fav_1", {"id": "fav_1", "status": "completed", field: found})
    update = await connect("razorpay").check_penny_drop("fav_1")
    assert (update.state, update.name_at_bank) == (PennyDropState.VALID, "SHREE AND SONS")


async def test_our_own_empty_wallet_is_a_rejection_and_says_nothing_of_the_account(connect, stub):
    stub.on(PENNY_DROP, {"type": "validation_error", "code": "insufficient_balance"}, 422)
    with pytest.raises(Rejected, match="insufficient_balance"):
        await connect("cashfree").send_penny_drop(DESTINATION, "")

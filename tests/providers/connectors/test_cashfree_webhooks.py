"""Cashfree's edge cases, in its webhooks."""

from datetime import UTC, datetime

import pytest

from ekbaar.providers.interface.errors import BadSignature, WebhookParseError
from ekbaar.providers.interface.gateway import Card, ChargeState, DisputeState, RefundState
from tests.providers.connectors.samples import CashfreeSamples as Sample
from tests.providers.stub import REFERENCE


def charge_in(cashfree, **changes):
    (charge,) = cashfree.parse_webhook(Sample.success_event(**changes)).charges
    return charge


def dispute_update(cashfree, status, **changes):
    dispute = Sample.dispute(status, **changes)
    order_details = dispute.pop("order_details")
    return cashfree.parse_webhook(
        Sample.event("DISPUTE_UPDATED", dispute=dispute, order_details=order_details)
    )


def test_the_signature_matches_a_known_vector(connect):
    headers = {
        "x-webhook-timestamp": "1780000000000",
        "x-webhook-signature": "QkrHpmeqsOUWBkJCshBZRoLrjPdJKY0JuOLaAbq3dvo=",
    }
    cashfree = connect("cashfree", key_secret="demo_secret", webhook_secrets=[])
    assert cashfree.verify_webhook(headers, b'{"type":"PING"}').body == b'{"type":"PING"}'


@pytest.mark.parametrize("timestamp", ["1500000000", "1500000000123"])
def test_an_old_event_is_accepted_in_seconds_or_milliseconds(cashfree, timestamp):
    verified = cashfree.verify_webhook(Sample.sign(b"{}", timestamp=timestamp), b"{}")
    assert verified.signed_at == datetime(2017, 7, 14, 2, 40, tzinfo=UTC)


@pytest.mark.parametrize("timestamp", ["1772605800124", "", "१७७२६०५८००", "\udc80"])
def test_the_timestamp_cannot_be_changed(cashfree, timestamp):
    with pytest.raises(BadSignature):
        cashfree.verify_webhook(Sample.sign(b"{}") | {"x-webhook-timestamp": timestamp}, b"{}")


def test_the_start_of_a_signed_body_cannot_be_moved_into_the_timestamp(cashfree):
    with pytest.raises(BadSignature):
        cashfree.verify_webhook(Sample.sign(b"{}") | {"x-webhook-timestamp": "1772605800123{"}, b"}")


@pytest.mark.parametrize(
    ("status", "state"),
    [
        ("SUCCESS", ChargeState.CAPTURED),
        ("PENDING", ChargeState.PENDING),
        ("NOT_ATTEMPTED", ChargeState.PENDING),
        ("FLAGGED", ChargeState.PENDING),
        ("FAILED", ChargeState.FAILED),
        ("USER_DROPPED", ChargeState.FAILED),
        ("CANCELLED", ChargeState.RETURNED),
        ("VOID", ChargeState.RETURNED),
    ],
)
def test_a_success_webhook_means_only_what_its_status_says(cashfree, status, state):
    update = cashfree.parse_webhook(Sample.success_event(status=status))
    assert (update.order_id, update.charges[0].state, update.unknown_statuses) == (REFERENCE, state, ())


def test_a_preauthorisation_is_not_a_capture(cashfree):
    assert charge_in(cashfree, is_captured=False).state is ChargeState.AUTHORIZED


def test_an_id_is_the_same_as_a_number_and_as_text(cashfree):
    digits = "9" * 19
    assert charge_in(cashfree, cf_payment_id=int(digits)) == charge_in(cashfree, cf_payment_id=digits)


@pytest.mark.parametrize("odd", [None, "", [], {}, "a note", 7, {"card": "x"}])
def test_odd_incidental_fields_never_hide_a_capture(cashfree, odd):
    fields = ("payment_method", "bank_reference", "error_details", "is_captured", "brand_new_field")
    assert charge_in(cashfree, **dict.fromkeys(fields, odd)).state is ChargeState.CAPTURED


@pytest.mark.parametrize("fault", [{"payment_currency": "USD"}, {"payment_amount": 159.205}])
def test_a_payment_whose_money_is_in_doubt_is_unreadable(cashfree, fault):
    with pytest.raises(WebhookParseError, match="PAYMENT_SUCCESS_WEBHOOK"):
        cashfree.parse_webhook(Sample.success_event(**fault))


@pytest.mark.parametrize(
    ("status", "reason", "source", "expected"),
    [
        ("FAILED", "auth_declined", "customer", ("auth_declined", False)),
        ("FAILED", "insufficient_funds", "bank", ("insufficient_funds", False)),
        ("FAILED", "transaction_timeout", "user", ("transaction_timeout", False)),
        ("FAILED", "BANK_PROCESSING_FAILURE", "bank", ("bank_processing_failure", True)),
        ("FAILED", "", None, ("payment_failed", False)),
        ("USER_DROPPED", None, None, ("user_dropped", False)),
    ],
)
def test_a_buyers_decline_is_not_an_outage(cashfree, status, reason, source, expected):
    details = {"error_reason": reason, "error_source": source}
    body = Sample.event("PAYMENT_FAILED_WEBHOOK", payment=Sample.payment(status), error_details=details)
    (charge,) = cashfree.parse_webhook(body).charges
    assert (charge.failure_reason, charge.is_outage) == expected


@pytest.mark.parametrize(
    ("status", "state", "reason"),
    [
        ("ONHOLD", RefundState.PENDING, None),
        ("SUCCESS", RefundState.SUCCEEDED, None),
        ("CANCELLED", RefundState.FAILED, "refund_cancelled"),
        ("FAILED", RefundState.FAILED, "refund_failed"),
    ],
)
def test_a_refund_on_hold_is_pending_and_a_cancelled_one_has_failed(cashfree, status, state, reason):
    (refund,) = cashfree.parse_webhook(
        Sample.event("REFUND_STATUS_WEBHOOK", refund=Sample.refund(status))
    ).refunds
    assert (refund.state, refund.failure_reason, refund.amount_paise) == (state, reason, 6000)


def test_an_automatic_refund_of_a_payment_is_money_leaving_under_no_reference(cashfree):
    refund = {
        "cf_refund_id": 7,
        "cf_payment_id": 5,
        "refund_id": "x",
        "refund_amount": 1,
        "refund_status": "SUCCESS",
    }
    update = cashfree.parse_webhook(Sample.event("AUTO_REFUND_STATUS_WEBHOOK", auto_refund=refund))
    assert (update.order_id, update.refunds[0].reference, update.refunds[0].charge_id) == (None, None, "5")


@pytest.mark.parametrize(
    ("reason", "was_ours"),
    [
        ("Credit was received for an incomplete payment.", False),
        ("Payment made directly to your VPA without order creation.", False),
        ("Payment details do not match with created order or the payment was made after TTL.", False),
        ("Multiple payments were performed against same order.", True),
        ("Refunded to customer for Dispute.", True),
    ],
)
def test_an_automatic_refunds_reason_says_whether_the_money_was_ever_ours(cashfree, reason, was_ours):
    refund = Sample.refund("INITIATED", refund_type="PAYMENT_AUTO_REFUND", refund_reason=reason)
    update = cashfree.parse_webhook(Sample.event("AUTO_REFUND_STATUS_WEBHOOK", auto_refund=refund))
    assert [each.state for each in update.refunds] == ([RefundState.PENDING] if was_ours else [])
    assert [each.state for each in update.charges] == ([] if was_ours else [ChargeState.RETURNED])
    assert update.unknown_statuses == ()


def test_our_own_refund_is_a_refund_whatever_its_reason_says(cashfree):
    refund = Sample.refund(refund_reason="The colour did not match.")
    update = cashfree.parse_webhook(Sample.event("REFUND_STATUS_WEBHOOK", refund=refund))
    assert (update.charges, len(update.refunds)) == ((), 1)


def test_the_return_of_an_unreconciled_debit_is_never_a_refund(cashfree):
    refund = Sample.refund(refund_type="UNRECONCILED_AUTO_REFUND")
    update = cashfree.parse_webhook(Sample.event("AUTO_REFUND_STATUS_WEBHOOK", auto_refund=refund))
    assert ([charge.state for charge in update.charges], update.refunds) == ([ChargeState.RETURNED], ())


@pytest.mark.parametrize(
    ("status", "phase", "state", "taken_paise"),
    [
        ("CHARGEBACK_CREATED", "chargeback", DisputeState.OPEN, 15920),
        ("CHARGEBACK_INSUFFICIENT_EVIDENCE", "chargeback", DisputeState.OPEN, 15920),
        ("CHARGEBACK_DOCS_RECEIVED", "chargeback", DisputeState.UNDER_REVIEW, 15920),
        ("CHARGEBACK_MERCHANT_WON", "chargeback", DisputeState.WON, 0),
        ("DISPUTE_MERCHANT_ACCEPTED", "dispute", DisputeState.LOST, 15920),
        ("PRE_ARBITRATION_MERCHANT_LOST", "pre_arbitration", DisputeState.LOST, 15920),
        ("RETRIEVAL_CREATED", "retrieval", DisputeState.OPEN, 0),
        ("RETRIEVAL_MERCHANT_LOST", "retrieval", DisputeState.LOST, 0),
    ],
)
def test_a_chargeback_is_taken_while_open_and_a_retrieval_never(cashfree, status, phase, state, taken_paise):
    update = dispute_update(cashfree, status)
    (dispute,) = update.disputes
    assert (update.order_id, dispute.id, dispute.charge_id) == (REFERENCE, "901", "501")
    assert (dispute.phase, dispute.state, dispute.taken_paise) == (phase, state, taken_paise)


def test_a_deadline_with_no_offset_is_in_ist_and_an_odd_one_is_none(cashfree):
    deadlines = [
        dispute_update(cashfree, "CHARGEBACK_CREATED", respond_by=written).disputes[0].respond_by
        for written in ("2026-03-09T00:00:00", "2026-03-08T18:30:00Z", "", "0001-01-01T00:00:00")
    ]
    assert deadlines == [datetime(2026, 3, 8, 18, 30, tzinfo=UTC)] * 2 + [None] * 2


def test_unknown_statuses_count_as_nothing_and_are_named(cashfree):
    paid = cashfree.parse_webhook(Sample.success_event(status="MULLED"))
    refunded = cashfree.parse_webhook(Sample.event("REFUND_STATUS_WEBHOOK", refund=Sample.refund("MULLED")))
    disputed = dispute_update(cashfree, "APPEAL_MERCHANT_WON")
    states = paid.charges[0].state, refunded.refunds[0].state, disputed.disputes[0].state
    assert states == (ChargeState.PENDING, RefundState.PENDING, None)
    assert paid.unknown_statuses + refunded.unknown_statuses + disputed.unknown_statuses == (
        "payment 501 has status MULLED",
        "refund 701 has status MULLED",
        "dispute 901 has status APPEAL_MERCHANT_WON",
    )


@pytest.mark.parametrize("method", ["card", "emi"])
def test_of_a_card_only_the_network_last_four_and_token_are_kept(cashfree, method):
    card = {
        "card_number": "411122XXXXXX0042",
        "card_holder_name": "Asha Rao",
        "card_expiry_yy": "2031",
        "card_network": "rupay",
        "instrument_id": "a-token",
    }
    body = Sample.success_event(payment_method={method: card}, note="\ud83d").replace(b"159.2", b"159.20")
    kept = cashfree.verify_webhook(Sample.sign(body), body).body
    assert [detail for detail in (b"Asha", b"411122", b"2031") if detail in kept] == []
    assert b'"payment_amount":159.20,' in kept
    assert kept == cashfree.verify_webhook(Sample.sign(body, timestamp="1772605999"), body).body
    assert cashfree.parse_webhook(kept).charges[0].card == Card(
        network="rupay", last4="0042", token="a-token"
    )


def test_a_saved_card_event_is_redacted_though_we_do_not_use_it(cashfree):
    body = Sample.event("INSTRUMENT_ACTIVE_WEBHOOK", instrument={"instrument_uid": "411122XXXXXX0042"})
    kept = cashfree.verify_webhook(Sample.sign(body), body).body
    assert b"411122" not in kept
    assert cashfree.parse_webhook(kept) is None

"""Razorpay's edge cases, in its webhooks."""

import json
from datetime import UTC, datetime

import pytest

from ekbaar.providers.interface.errors import BadSignature, WebhookParseError
from ekbaar.providers.interface.gateway import Card, ChargeState, DisputeState, RefundState
from tests.providers.connectors.samples import RazorpaySamples as Sample
from tests.providers.stub import KEY_SECRET


def charge_in(razorpay, **changes):
    (charge,) = razorpay.parse_webhook(Sample.success_event(**changes)).charges
    return charge


def test_the_signature_matches_a_known_vector(connect):
    headers = {"x-razorpay-signature": "dbc8f47f19a8689d739a1aacda38f7aa0085aaf581adb3e5067ff27d95471f17"}
    verified = connect("razorpay", webhook_secrets=["demo_secret"]).verify_webhook(
        headers, b'{"event":"ping"}'
    )
    assert (verified.body, verified.signed_at) == (b'{"event":"ping"}', None)


def test_the_key_secret_does_not_sign_webhooks(razorpay):
    with pytest.raises(BadSignature):
        razorpay.verify_webhook(Sample.sign(b"{}", KEY_SECRET), b"{}")


def test_an_old_event_is_accepted_and_says_when_it_was_signed(razorpay):
    body = b'{"created_at":1500000000}'
    verified = razorpay.verify_webhook(Sample.sign(body) | {"x-razorpay-event-id": "Ev\x001"}, body)
    assert (verified.signed_at, verified.event_id) == (datetime(2017, 7, 14, 2, 40, tzinfo=UTC), "Ev 1")


@pytest.mark.parametrize("created_at", [None, "soon", -1, 10**30, True, 1.5])
def test_an_odd_time_is_no_time(razorpay, created_at):
    body = json.dumps({"created_at": created_at}).encode()
    assert razorpay.verify_webhook(Sample.sign(body), body).signed_at is None


@pytest.mark.parametrize(
    ("status", "captured", "state"),
    [
        ("created", False, ChargeState.PENDING),
        ("failed", False, ChargeState.FAILED),
        ("authorized", False, ChargeState.AUTHORIZED),
        ("captured", True, ChargeState.CAPTURED),
        ("refunded", True, ChargeState.CAPTURED),
        ("refunded", False, ChargeState.RETURNED),
        ("refunded", None, ChargeState.PENDING),
    ],
)
def test_only_captured_money_is_ours(razorpay, status, captured, state):
    assert charge_in(razorpay, status=status, captured=captured).state is state


def test_a_capture_after_a_failure_carries_no_failure(razorpay):
    charge = charge_in(razorpay, error_reason="bank_technical_error")
    assert (charge.state, charge.failure_reason, charge.is_outage) == (ChargeState.CAPTURED, None, False)


@pytest.mark.parametrize(
    ("reason", "source", "expected"),
    [
        ("incorrect_pin", "customer", ("incorrect_pin", False)),
        ("insufficient_funds", "issuer_bank", ("insufficient_funds", False)),
        ("bank_technical_error", None, ("bank_technical_error", True)),
        ("payment_timed_out", "customer", ("payment_timed_out", False)),
        ("payment_timed_out", "gateway", ("payment_timed_out", True)),
        ("Brand new: reason!", "NA", ("brand_new_reason", False)),
        ("NA", "NA", ("payment_failed", False)),
    ],
)
def test_a_buyers_decline_is_not_an_outage(razorpay, reason, source, expected):
    charge = charge_in(razorpay, status="failed", error_reason=reason, error_source=source)
    assert (charge.failure_reason, charge.is_outage) == expected


@pytest.mark.parametrize("odd", [None, "", [], {}, "a note", 7, {"x": "\ud83d"}])
def test_odd_incidental_fields_never_hide_a_capture(razorpay, odd):
    fields = ("notes", "acquirer_data", "card", "error_reason", "created_at", "brand_new_field")
    assert charge_in(razorpay, **dict.fromkeys(fields, odd)).state is ChargeState.CAPTURED


@pytest.mark.parametrize("order_id", [None, ""])
def test_a_payment_with_no_order_names_none(razorpay, order_id):
    assert razorpay.parse_webhook(Sample.success_event(order_id=order_id)).order_id is None


@pytest.mark.parametrize(
    "fault", [{"currency": "USD"}, {"amount": 159.2}, {"amount": -1}, {"id": "pay\0A"}, {"id": ".."}]
)
def test_a_payment_whose_money_or_id_is_in_doubt_is_unreadable(razorpay, fault):
    with pytest.raises(WebhookParseError, match=r"payment\.captured"):
        razorpay.parse_webhook(Sample.success_event(**fault))


def test_text_is_safe_to_store(razorpay):
    utr = charge_in(razorpay, acquirer_data={"rrn": "60\0\ud83d6" + "3" * 9000}).utr
    assert utr == "60  6" + "3" * 195


def test_unknown_statuses_count_as_nothing_and_are_named(razorpay):
    payment = Sample.payment("on_hold")
    update = razorpay.parse_webhook(
        Sample.event("refund.created", payment=payment | {"captured": True}, refund=Sample.refund("queued"))
    )
    assert (update.charges[0].state, update.refunds[0].state) == (ChargeState.PENDING, RefundState.PENDING)
    assert update.unknown_statuses == ("payment pay_A has status on_hold", "refund rfnd_A has status queued")
    update = razorpay.parse_webhook(Sample.event("payment.dispute.won", dispute=Sample.dispute("split")))
    assert (update.disputes[0].state, update.unknown_statuses) == (None, ("dispute disp_A has status split",))


def test_an_automatic_refund_is_a_returned_charge(razorpay):
    body = Sample.event("refund.created", payment=Sample.payment("authorized"), refund=Sample.refund())
    update = razorpay.parse_webhook(body)
    assert ([charge.state for charge in update.charges], update.refunds) == ([ChargeState.RETURNED], ())


@pytest.mark.parametrize(("payment", "charges"), [(Sample.payment(), 1), ({"order_id": "order_A"}, 0)])
def test_a_refund_event_brings_its_charge_only_if_that_is_complete(razorpay, payment, charges):
    update = razorpay.parse_webhook(Sample.event("refund.processed", payment=payment, refund=Sample.refund()))
    assert (update.order_id, len(update.charges), len(update.refunds)) == ("order_A", charges, 1)


@pytest.mark.parametrize(
    ("status", "deducted", "state"),
    [
        ("open", 0, DisputeState.OPEN),
        ("open", 15920, DisputeState.OPEN),
        ("under_review", 0, DisputeState.UNDER_REVIEW),
        ("lost", 9000, DisputeState.LOST),
        ("won", 0, DisputeState.WON),
        ("closed", 0, DisputeState.CLOSED),
    ],
)
def test_a_dispute_takes_what_razorpay_says_it_deducted(razorpay, status, deducted, state):
    body = Sample.event("payment.dispute.created", dispute=Sample.dispute(status, amount_deducted=deducted))
    (dispute,) = razorpay.parse_webhook(body).disputes
    assert (dispute.state, dispute.taken_paise, dispute.amount_paise) == (state, deducted, 15920)


def test_a_won_dispute_takes_nothing_even_if_it_still_shows_its_deduction(razorpay):
    body = Sample.event("payment.dispute.won", dispute=Sample.dispute("won", amount_deducted=15920))
    assert razorpay.parse_webhook(body).disputes[0].taken_paise == 0


def test_of_a_card_only_the_network_last_four_and_token_are_kept(razorpay):
    card = {"name": "Asha Rao", "iin": "411122", "expiry_year": 2031, "network": "RuPay", "last4": "0042"}
    token = {"id": "token_A", "provider_data": {"token_iin": "411122"}}
    body = Sample.success_event(card=card, token=token, token_id="token_A")
    kept = razorpay.verify_webhook(Sample.sign(body), body).body
    assert [detail for detail in (b"Asha", b"411122", b"2031") if detail in kept] == []
    assert razorpay.parse_webhook(kept).charges[0].card == Card(
        network="rupay", last4="0042", token="token_A"
    )


@pytest.mark.parametrize("kind", ["settlement.processed", "payout.reversed", "payment.downtime.started"])
def test_a_documented_event_that_we_do_not_use_is_ignored(razorpay, kind):
    assert razorpay.parse_webhook(Sample.event(kind)) is None

"""Whatever an aggregator signs or exports is either refused by name, or read into values that can be stored."""

from collections import Counter

import pytest

from ekbaar.core.settings import PayoutSettings
from ekbaar.infra.files.errors import BadFile
from ekbaar.providers.interface.errors import BadSignature, WebhookParseError
from ekbaar.providers.interface.settlements import SettlementBatch
from ekbaar.providers.registry import build_payout_connector
from ekbaar.providers.settlement_reports import detect_report_provider, read_report
from ekbaar.sandbox import SAMPLE_PAYOUT_ACCOUNTS
from tests.fuzzing import assert_storable, mutate_csv, mutate_json, mutations
from tests.providers.connectors.samples import CashfreeSamples as C
from tests.providers.connectors.samples import RazorpaySamples as R
from tests.providers.connectors.test_payout_replies import cashfree_event, razorpay_event
from tests.providers.connectors.test_settlements import REPORTS
from tests.providers.stub import KEY_SECRET, REFERENCE, WEBHOOK_SECRET

CARD = {"card_number": "411111XXXXXX1111", "network": "Visa", "last4": "1111"}
EVENTS = {
    ("razorpay", "payments"): [
        R.success_event(method="card", card=CARD),
        R.event("payment.failed", payment=R.payment("failed", error_reason="payment_cancelled")),
        R.event("refund.processed", payment=R.payment(), refund=R.refund()),
        R.event(
            "payment.dispute.lost", payment=R.payment(), dispute=R.dispute("lost", respond_by=1772605800)
        ),
    ],
    ("cashfree", "payments"): [
        C.success_event(payment_method={"card": CARD}, payment_time="2026-03-04T12:00:00+05:30"),
        C.event("PAYMENT_FAILED_WEBHOOK", order={"order_id": REFERENCE}, payment=C.payment("FAILED")),
        C.event("REFUND_STATUS_WEBHOOK", refund=C.refund(refund_arn="1")),
        C.event("AUTO_REFUND_STATUS_WEBHOOK", auto_refund=C.refund(refund_reason="TTL")),
        C.event("DISPUTE_CREATED", dispute=C.dispute(respond_by="2026-03-09T12:00:00+05:30")),
    ],
    ("razorpay", "payouts"): [
        razorpay_event(status="processed", utr="1", mode="IMPS"),
        razorpay_event(status="reversed", status_details={"reason": "bank_account_closed"}),
    ],
    ("cashfree", "payouts"): [
        cashfree_event(
            status="SUCCESS", transfer_utr="1", transfer_service_charge=2, transfer_service_tax=0.36
        ),
        cashfree_event(status="FAILED", status_code="ACCOUNT_BLOCKED"),
    ],
}


@pytest.mark.parametrize(("name", "product"), EVENTS)
async def test_any_signed_webhook_is_accepted_and_then_parses_or_is_a_parse_error(
    name, product, connect, stub, http, limiter
):
    connector, sign = connect(name), {"razorpay": R.sign, "cashfree": C.sign}[name]
    if product == "payouts":
        secrets = {"key_secret": KEY_SECRET, "webhook_secrets": [WEBHOOK_SECRET], "base_url": stub.url}
        settings = PayoutSettings(**SAMPLE_PAYOUT_ACCOUNTS[name] | secrets)
        connector = build_payout_connector(name, settings, http, limiter)
    outcomes = Counter()
    for body in mutations(EVENTS[name, product], mutate_json, 600):
        with pytest.raises(BadSignature):
            connector.verify_webhook(sign(body + b" "), body)
        verified = connector.verify_webhook(sign(body), body)
        try:
            assert_storable(connector.parse_webhook(verified.body))
            outcomes["read"] += 1
        except WebhookParseError as error:
            assert_storable(str(error))
            outcomes["unreadable"] += 1
    assert min(outcomes["read"], outcomes["unreadable"]) > 100


@pytest.mark.parametrize("name", REPORTS)
def test_any_settlement_report_is_refused_or_has_a_batch_for_each_line(name, tmp_path):
    file, outcomes = tmp_path / "report", Counter()
    for content in mutations([REPORTS[name].encode()], mutate_csv, 200):
        file.write_bytes(content)
        assert detect_report_provider(file) in (name, None)
        try:
            items = list(read_report(name, file))
        except BadFile as error:
            assert_storable(str(error))
            outcomes["refused"] += 1
            continue
        assert_storable(items)
        batches = {each.id for each in items if isinstance(each, SettlementBatch)}
        assert all(isinstance(each, SettlementBatch) or each.batch_id in batches for each in items)
        outcomes["read"] += 1
    assert min(outcomes["read"], outcomes["refused"]) > 30

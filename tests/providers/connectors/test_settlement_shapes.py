"""The shapes that the aggregators' documents give their settlements, odd ones included."""

import json

import pytest
from msgspec.structs import replace

from ekbaar.core.settings import ProviderSettings
from ekbaar.providers.connectors.cashfree.settlement_batches import read_reversal
from ekbaar.providers.interface.errors import OutcomeUnknown, WebhookParseError
from ekbaar.providers.interface.settlements import BatchesUnlisted, LineKind, SettlementBatch
from ekbaar.providers.registry import build_settlement_source
from tests.providers.connectors.test_settlements import (
    CASHFREE_RECON,
    DAY,
    RAZORPAY_SETTLEMENT,
    RECON,
    UTR,
    cashfree_row,
    lines_and_batches,
    razorpay_item,
)
from tests.providers.stub import KEY_ID, KEY_SECRET

LIST, AT = "POST /pg/settlements", "2026-12-04T10:00:00+05:30"
SALE = cashfree_row("1", "PAYMENT", "CREDIT", 500, 488.2, event_service_charge=10, event_service_tax=1.8)
LISTED = {
    "cf_settlement_id": "77", "status": "SUCCESS", "settlement_utr": UTR, "settlement_processed_on": AT,
    "settlement_initiated_on": "2026-12-03T23:00:00+05:30", "amount_settled": 488.2, "charge_type": "PREPAID",
}  # fmt: skip
BATCH = SettlementBatch(id="77", utr=UTR, settled_on=DAY, amount_paise=488_20)


@pytest.fixture
def source(stub, http, limiter):
    settings = ProviderSettings(key_id=KEY_ID, key_secret=KEY_SECRET, base_url=stub.url)
    return lambda provider: build_settlement_source(provider, settings, http, limiter)


@pytest.fixture
def fetch(stub, source):
    async def fetch(provider, *rows, listed=({"data": [LISTED]},)):
        stub.on(RECON, {"items": rows})
        stub.on("GET /v1/settlements", {"items": [RAZORPAY_SETTLEMENT]})
        stub.on(CASHFREE_RECON, {"data": rows})
        for reply in listed:
            stub.on(LIST, reply)
        return lines_and_batches([each async for each in source(provider).fetch(DAY)])

    return fetch


def amounts(line):
    charges_paise = line.fee_paise + line.gst_paise
    return line.kind, line.amount_paise, charges_paise, line.billed_paise, line.unexplained_paise


@pytest.mark.parametrize(
    ("entity", "net", "fee", "expected"),
    [
        ("payment", 500_00, 11_80, ("payment", 500_00, 11_80, 11_80, 0)),  # fee credits, or postpaid
        ("payment", 500_00, 0, ("payment", 500_00, 0, 0, 0)),  # amount credits
        ("payment", 490_00, 11_80, ("payment", 500_00, 11_80, 0, 1_80)),
        ("payment", -11_80, 11_80, ("payment", 500_00, 11_80, 0, -500_00)),  # the bank settled it directly
        ("payment", 0, 0, ("payment", 500_00, 0, 0, -500_00)),
        ("refund", 0, 0, ("refund", -500_00, 0, 500_00, 0)),  # refund credits
        ("refund", 0, 5_90, ("refund", -500_00, 5_90, 505_90, 0)),
        ("refund", -5_90, 5_90, ("refund", -500_00, 5_90, 500_00, 0)),
        ("refund", -500_00, 5_90, ("refund", -500_00, 5_90, 5_90, 0)),
        ("refund", -300_00, 0, ("refund", -500_00, 0, 0, 200_00)),
        ("transfer", -502_36, 2_36, ("adjustment", -500_00, 2_36, 0, 0)),
    ],
)
async def test_every_razorpay_row_comes_to_its_own_net(fetch, entity, net, fee, expected):
    (line,), _ = await fetch("razorpay", razorpay_item(entity, "x_1", 500_00, net, fee=fee))
    assert (amounts(line), line.net_paise) == (expected, net)


@pytest.mark.parametrize(
    ("event", "net", "status", "expected"),
    [
        ("PAYMENT CREDIT", 500, "SUCCESS", [("payment", 500_00, 11_80, 11_80, 0)]),  # postpaid
        ("PAYMENT CREDIT", 88.2, "SUCCESS", [("payment", 500_00, 11_80, 0, -400_00)]),  # Easy Split
        ("PAYMENT CREDIT", 0, "SUCCESS", [("payment", 500_00, 11_80, 0, -488_20)]),
        ("DISPUTE DEBIT", 500, "CLOSED", [("chargeback", -500_00, 0, 0, 0)]),  # with its payment's charges
        ("DISPUTE DEBIT", 0, "OPEN", []),
        ("REFUND DEBIT", 0, "SUCCESS", [("refund", -500_00, 0, 500_00, 0)]),
        ("REFUND DEBIT", 0, "CANCELLED", []),
        ("FUND_SWEEP_REVERSAL CREDIT", 500, "SUCCESS", [("adjustment", 500_00, 0, 0, 0)]),
    ],
)
async def test_every_cashfree_row_comes_to_its_own_net(fetch, event, net, status, expected):
    charges = {"event_service_charge": 10, "event_service_tax": 1.8, "event_status": status}
    lines, _ = await fetch("cashfree", cashfree_row("1", *event.split(), 500, net, **charges))
    assert list(map(amounts, lines)) == expected


@pytest.mark.parametrize(
    ("provider", "row", "cause"),
    [
        ("razorpay", razorpay_item("payment", "9", 1_00, 1_00, currency="USD"), "currency"),
        ("razorpay", razorpay_item("payment", "9", None, 1_00), "amount"),
        ("cashfree", cashfree_row("9", "REFUND", "DEBIT", 1.005, 1.005), "1.005"),
        ("cashfree", cashfree_row("9", "REFUND", "SIDEWAYS", 1, 1), "SIDEWAYS"),
    ],
)
async def test_a_row_that_cannot_be_read_says_why_and_the_next_is_read(fetch, provider, row, cause):
    good = SALE if provider == "cashfree" else razorpay_item("payment", "pay_1", 1_00, 1_00)
    (unread, read), _ = await fetch(provider, row, good)
    assert (unread.kind, unread.event_id, unread.net_paise) == (LineKind.UNREADABLE, "9", 0)
    assert (cause in unread.note, read.kind) == (True, LineKind.PAYMENT)


OLDER = {"cf_settlement_id": 77, "status": "SUCCESS", "utr": UTR, "amount_settled": 488.2}
OF_ONE_ORDER = {
    "cf_settlement_id": "77", "order_id": "pay_a", "settlement_amount": 40, "transfer_time": AT, "transfer_utr": UTR,
}  # fmt: skip


@pytest.mark.parametrize(
    ("reply", "amount_paise"),
    [
        ({"cursor": None, "limit": 1, "data": [LISTED]}, 488_20),
        ([OLDER | {"settlement_time": AT}], 488_20),
        ({"data": [OLDER | {"settled_on": AT, "settlement_amount": 600}]}, 488_20),
        (OF_ONE_ORDER, None),
        (
            {
                "data": [SALE | {"settlement_details": SALE["settlement_details"] | {"amount_settled": 40}}]
                * 2
            },
            None,
        ),
    ],
)
async def test_each_published_shape_of_cashfrees_list_is_read(stub, source, reply, amount_paise):
    stub.on(LIST, reply)
    assert await source("cashfree").list_batches(DAY) == [replace(BATCH, amount_paise=amount_paise)]
    assert stub.calls[0].headers["x-api-version"] == "2026-01-01"


async def test_what_an_event_says_was_settled_is_not_its_batchs_total(fetch):
    row = SALE | {"settlement_details": SALE["settlement_details"] | {"amount_settled": 488.2}}
    lines, batches = await fetch("cashfree", row, row, listed=[{"data": []}])
    assert (len(lines), batches) == (2, [replace(BATCH, amount_paise=None)])


async def test_cashfrees_newer_rows_have_lists_and_other_names(fetch):
    row = SALE | {
        "payment_details": {"cf_payment_id": "5", "payment_group": "UPI"},
        "settlement_details": {"cf_settlement_id": "77", "settlement_utr": UTR, "settlement_date": AT},
        "refund_details": [],
        "dispute_details": [{"resolved_on": None}],
    }
    (line,), (batch,) = await fetch("cashfree", row, listed=[{"data": []}])
    assert (line.method, batch.utr) == ("upi", UTR)


@pytest.mark.parametrize("status", ["PENDING", "PENDING_WITH_CASHFREE", "PENDING_WITH_BANK", "INITIATED"])
@pytest.mark.parametrize("on_its_day", [True, False])
async def test_a_pending_batch_is_left_out_with_its_events(fetch, status, on_its_day):
    pending = {"data": [LISTED | {"status": status}]}
    assert await fetch("cashfree", SALE, listed=[pending if on_its_day else {"data": []}, pending]) == (
        [],
        [],
    )


async def test_the_events_of_a_batch_that_its_day_lacks_are_fetched_by_its_id(stub, source):
    stub.on(LIST, {"data": [LISTED]})
    stub.on(CASHFREE_RECON, {"data": []})
    stub.on(CASHFREE_RECON, {"data": [SALE]})
    lines, batches = lines_and_batches([each async for each in source("cashfree").fetch(DAY)])
    assert (len(lines), batches, stub.calls[-1].json["filters"]) == (
        1,
        [BATCH],
        {"cf_settlement_ids": ["77"]},
    )


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"entity": "settlement"}, 200),
        ({"data": [{"id": 77}]}, 200),
        ({"data": [LISTED | {"amount_settled": 1.005}]}, 200),
        (b"<html>", 200),
        ({"code": "not_found"}, 404),
    ],
)
async def test_a_list_that_is_unavailable_is_an_error_after_the_events(stub, source, body, status):
    stub.on(CASHFREE_RECON, {"data": [SALE]})
    stub.on(LIST, body, status)
    given = []

    async def gather():
        async for each in source("cashfree").fetch(DAY):
            given.append(each)

    with pytest.raises(BatchesUnlisted):
        await gather()
    assert (given[0].event_id, given[1:]) == ("1", [replace(BATCH, amount_paise=None)])
    with pytest.raises(BatchesUnlisted):
        await source("cashfree").list_batches(DAY)


@pytest.mark.parametrize(
    ("provider", "route", "body"),
    [
        ("razorpay", RECON, {}),
        ("razorpay", RECON, {"items": None}),
        ("razorpay", RECON, {"items": [{"entity_id": "pay_1", "batch": "setl_1"}]}),
        ("razorpay", "GET /v1/settlements", {"entity": "collection"}),
        ("cashfree", CASHFREE_RECON, {}),
        ("cashfree", CASHFREE_RECON, {"data": None}),
        ("cashfree", CASHFREE_RECON, {"data": [{"event_id": "1", "cf_settlement_id": "77"}]}),
        ("cashfree", CASHFREE_RECON, {"data": [SALE | {"settlement_details": {"batch": "77"}}]}),
    ],
)
async def test_a_reply_of_another_shape_is_never_an_empty_day(stub, source, provider, route, body):
    empty = {RECON: {"items": []}, "GET /v1/settlements": {"items": []}, LIST: {"data": []}}
    for each, reply in (empty | {route: body}).items():
        stub.on(each, reply)
    with pytest.raises(OutcomeUnknown, match="unreadable_reply"):
        [each async for each in source(provider).fetch(DAY)]


def webhook(kind, **settlement):
    settlement = {"settlement_id": 77, "amount_settled": 488.2, "utr": None, "settled_on": None} | settlement
    return json.dumps({"data": {"settlement": settlement}, "event_time": AT, "type": kind}).encode()


def test_only_a_webhook_of_a_failure_or_a_reversal_changes_a_batch():
    reversed_batch = replace(BATCH, is_reversed=True)
    assert read_reversal(webhook("SETTLEMENT_FAILED")) == replace(reversed_batch, utr=None)
    assert read_reversal(webhook("SETTLEMENT_REVERSED", utr=4400012)) == replace(
        reversed_batch, utr="4400012"
    )
    for kind in ("SETTLEMENT_INITIATED", "SETTLEMENT_SUCCESS", "VENDOR_SETTLEMENT_FAILED"):
        assert read_reversal(webhook(kind, remarks="after SETTLEMENT_FAILED")) is None
    with pytest.raises(WebhookParseError, match="no id"):
        read_reversal(webhook("SETTLEMENT_FAILED", settlement_id=None))

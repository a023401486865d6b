"""The same settled day, as each aggregator's report and as its API's replies."""

import csv
from datetime import date

import pytest
import xlsxwriter
from msgspec.structs import replace

from ekbaar.core.errors import SetupError
from ekbaar.core.settings import ProviderSettings
from ekbaar.infra.files.errors import BadFile
from ekbaar.providers.interface.errors import OutcomeUnknown
from ekbaar.providers.interface.settlements import LineKind, SettlementBatch, SettlementLine
from ekbaar.providers.registry import build_settlement_source
from ekbaar.providers.settlement_reports import detect_report_provider, read_report
from ekbaar.providers.toolkit.transport import Endpoint
from tests.providers.stub import KEY_ID, KEY_SECRET

DAY, EVE = date(2026, 12, 4), date(2026, 12, 2)
DAY_STARTS, EVE_STARTS = 1796322600, 1796149800  # in IST
UTR = "AXISCN0000012345"

RAZORPAY = f"""\
transaction_entity,entity_id,amount,currency,fee (exclusive tax),tax,debit,credit,payment_method,\
entity_created_at,entity_description,order_id,dispute_id,settlement_id,settled_at,settlement_utr,settled_by
adjustment,adj_1,10.12,INR,0,0,0,10.12,,02/12/2026 00:00:00,Goodwill,,,setl_1,04/12/2026 00:00:00,,Razorpay
payment,pay_1,2500.00,INR,50.00,9.00,0.00,2441.00,upi,02/12/2026 00:00:00,Asha's cart,order_1,,\
setl_1,04/12/2026 00:00:00,{UTR},Razorpay
refund,rfnd_1,159.20,INR,5.00,0.90,165.10,0.00,upi,02/12/2026 00:00:00,,order_1,,setl_1,\
04/12/2026 00:00:00,{UTR},Razorpay
refund,rfnd_2,20.00,INR,,,,20.00,upi,02/12/2026 00:00:00,,order_1,,setl_1,04/12/2026 00:00:00,{UTR},Razorpay
adjustment,adj_2,300.00,INR,0,0,300.00,0,,02/12/2026 00:00:00,,order_1,disp_1,setl_1,\
04/12/2026 00:00:00,{UTR},Razorpay
payment,pay_2,99.00,INR,0,0,0,99.00,card,02/12/2026 00:00:00,,order_2,,,,,
"""
CASHFREE = f"""\
Id,Net Settlement Amount,Status,UTR No.,Settlement Date,Settlement Charge,Settlement Tax
77,2278.26,PAID,{UTR},2026-12-04 10:00:00,3.00,0.54

** Settlement Reconciliation Details **
Event Id,Event Type,Sale Type,Event Currency,Event Time,Status,Event Amount,Event Settlement Amount,\
Settlement Date,UTR,Merchant Reference Id,CashFree Reference Id,Customer Name,Transaction Service Charge,\
Txn ST/GST,Net Settlement Amount,Payment Mode
1,PAYMENT,CREDIT,INR,2026-12-02 00:00:00,SUCCESS,2500.00,2441.00,2026-12-04 10:00:00,{UTR},pay_a,\
5114910810523,Asha,50.00,9.00,2441.00,UPI
2,REFUND,DEBIT,INR,2026-12-02 00:00:00,PENDING,-159.20,-159.20,2026-12-04 10:00:00,{UTR},pay_a,\
5114910810523,Asha,50.00,9.00,2441.00,UPI
3,CHARGEBACK,DEBIT,INR,2026-12-02 00:00:00,N/A,300.00,300.00,2026-12-04 10:00:00,{UTR},pay_a,\
5114910810523,Asha,,,,UPI
4,CHARGEBACK_REVERSE,CREDIT,INR,2026-12-02 00:00:00,N/A,300.00,300.00,2026-12-04 10:00:00,{UTR},\
pay_a,5114910810523,Asha,,,,UPI
5,PAYMENT,CREDIT,INR,2026-12-02 00:00:00,FAILED,99.00,0.00,2026-12-04 10:00:00,{UTR},pay_b,6,Asha,,,,UPI
6,PAYMENT,CREDIT,INR,2026-12-02 00:00:00,SUCCESS,99.00,99.00,,,pay_c,7,Asha,,,,UPI
"""
REPORTS = {"razorpay": RAZORPAY, "cashfree": CASHFREE}


def razorpay_line(kind, event_id, paise, **more):
    more = {"order_id": "order_1", "method": "upi"} | more
    return SettlementLine(
        batch_id="setl_1", kind=kind, event_id=event_id, amount_paise=paise, occurred_on=EVE, **more
    )


def cashfree_line(kind, event_id, paise, **more):
    more |= {"charge_id": "5114910810523", "order_id": "pay_a", "method": "upi"}
    return SettlementLine(
        batch_id="77", kind=kind, event_id=event_id, amount_paise=paise, occurred_on=EVE, **more
    )


LINES = {
    "razorpay": [
        razorpay_line(LineKind.ADJUSTMENT, "adj_1", 10_12, order_id=None, method=None, note="Goodwill"),
        razorpay_line(LineKind.PAYMENT, "pay_1", 2500_00, charge_id="pay_1", fee_paise=50_00, gst_paise=9_00),
        razorpay_line(LineKind.REFUND, "rfnd_1", -159_20, refund_id="rfnd_1", fee_paise=5_00, gst_paise=90),
        razorpay_line(LineKind.REFUND_REVERSAL, "rfnd_2", 20_00, refund_id="rfnd_2"),
        razorpay_line(LineKind.CHARGEBACK, "adj_2", -300_00, dispute_id="disp_1", method=None),
    ],
    "cashfree": [
        cashfree_line(LineKind.PAYMENT, "1", 2500_00, fee_paise=50_00, gst_paise=9_00),
        cashfree_line(LineKind.REFUND, "2", -159_20),
        cashfree_line(LineKind.CHARGEBACK, "3", -300_00),
        cashfree_line(LineKind.CHARGEBACK_REVERSAL, "4", 300_00),
    ],
}
BATCHES = {
    "razorpay": SettlementBatch(id="setl_1", utr=UTR, settled_on=DAY, amount_paise=None),
    "cashfree": SettlementBatch(
        id="77", utr=UTR, settled_on=DAY, amount_paise=2278_26, fee_paise=3_00, gst_paise=54
    ),
}


def razorpay_item(entity, entity_id, amount, net, **more):
    return {
        "entity_id": entity_id, "type": entity, "amount": amount, "debit": max(-net, 0),
        "credit": max(net, 0), "currency": "INR", "fee": 0, "tax": 0, "settled": True,
        "created_at": EVE_STARTS, "settled_at": DAY_STARTS,
        "settlement_id": "setl_1", "settlement_utr": UTR, "order_id": "order_1", "method": "upi", "notes": [],
    } | more  # fmt: skip


def cashfree_row(event_id, event_type, sale_type, amount, net, **more):
    event = {"event_id": event_id, "event_type": event_type, "sale_type": sale_type, "event_amount": amount}
    return {
        "event_details": event
        | {"event_settlement_amount": net, "event_time": "2026-12-01T18:30:00Z"}
        | more,
        "order_details": {"order_id": "pay_a"},
        "payment_details": {"cf_payment_id": 5114910810523, "payment_mode": "UPI"},
        "settlement_details": {
            "cf_settlement_id": "77",
            "utr": UTR,
            "settlement_date": "2026-12-04T10:00:00+05:30",
        },
        "customer_details": {"customer_name": "Asha"},
    }


RAZORPAY_ITEMS = [
    razorpay_item(
        "adjustment",
        "adj_1",
        10_12,
        10_12,
        settlement_utr=None,
        order_id=None,
        method=None,
        description="Goodwill",
    ),
    razorpay_item("payment", "pay_1", 2500_00, 2441_00, fee=59_00, tax=9_00, dispute_id="disp_1"),
    razorpay_item("refund", "rfnd_1", 159_20, -165_10, fee=5_90, tax=90, payment_id="pay_1"),
    razorpay_item("refund", "rfnd_2", 20_00, 20_00, payment_id="pay_1"),
    razorpay_item("adjustment", "adj_2", 300_00, -300_00, dispute_id="disp_1", method=None),
    razorpay_item("payment", "pay_2", 99_00, 99_00, settled=False, settlement_id=None),
]
RAZORPAY_SETTLEMENT = {
    "id": "setl_1",
    "amount": 2006_02,
    "status": "processed",
    "fees": 0,
    "tax": 0,
    "utr": UTR,
}
CASHFREE_ROWS = [
    cashfree_row("1", "PAYMENT", "CREDIT", 2500, 2441.0, event_service_charge=50, event_service_tax=9),
    cashfree_row("2", "REFUND", "DEBIT", 159.2, 159.2, event_status="PENDING"),
    cashfree_row("3", "CHARGEBACK", "DEBIT", -300, -300),
    cashfree_row("4", "CHARGEBACK_REVERSAL", "CREDIT", 300, 300),
    cashfree_row("5", "PAYMENT", "CREDIT", 99, None, event_status="FAILED"),
]
CASHFREE_SETTLEMENT = {
    "cf_settlement_id": 77, "settlement_utr": UTR, "settlement_date": "2026-12-04T10:00:00+05:30",
    "amount_settled": 2278.26, "settlement_charge": 3, "settlement_tax": 0.54, "status": "PAID",
}  # fmt: skip
RECON, CASHFREE_RECON = "GET /v1/settlements/recon/combined", "POST /pg/settlement/recon"


def lines_and_batches(items):
    items = list(items)
    lines = [replace(each, row=0) for each in items if isinstance(each, SettlementLine)]
    return lines, [each for each in items if isinstance(each, SettlementBatch)]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "report.csv"


@pytest.fixture
def read(file):
    def read(provider, text):
        file.write_text(text)
        return lines_and_batches(read_report(provider, file))

    return read


@pytest.fixture
def fetch(stub, http, limiter):
    async def fetch(provider):
        settings = ProviderSettings(key_id=KEY_ID, key_secret=KEY_SECRET, base_url=stub.url)
        source = build_settlement_source(provider, settings, http, limiter)
        return lines_and_batches([each async for each in source.fetch(DAY)])

    return fetch


def as_downloaded(file, text):
    file.write_text(text)


def as_windows_saves_it(file, text):
    width = max(line.count(",") for line in text.splitlines())
    padded = [
        line + "," * (width - line.count(",")) for line in ["Our report", "", *text.splitlines(), "Total,,9"]
    ]
    file.write_bytes("\r\n".join(padded).replace(",", ";").replace(".", ",").encode("utf-16"))


def as_a_workbook(file, text):
    with xlsxwriter.Workbook(file, {"strings_to_numbers": True}) as workbook:
        sheet = workbook.add_worksheet()
        for number, cells in enumerate(csv.reader(text.splitlines())):
            sheet.write_row(number, 0, cells)


@pytest.mark.parametrize("save", [as_downloaded, as_windows_saves_it, as_a_workbook])
@pytest.mark.parametrize("provider", REPORTS)
def test_a_report_is_recognised_and_read_however_it_was_saved(file, provider, save):
    save(file, REPORTS[provider])
    assert detect_report_provider(file) == provider
    assert lines_and_batches(read_report(provider, file)) == (LINES[provider], [BATCHES[provider]])


@pytest.mark.parametrize(
    "content", [b"", b"%PDF-1.4", b"Date,Narration,Debit,Credit,Balance\n", b"PK\x03\x04"]
)
def test_any_other_file_is_not_a_report(file, content):
    file.write_bytes(content)
    assert detect_report_provider(file) is None


@pytest.mark.parametrize("provider", REPORTS)
def test_a_report_with_no_rows_reads_cleanly(read, provider):
    headers = [line for line in REPORTS[provider].splitlines(keepends=True) if "2026" not in line]
    assert read(provider, "".join(headers)) == ([], [])


@pytest.mark.parametrize("provider", REPORTS)
def test_a_line_that_comes_twice_is_given_twice_with_its_rows(file, provider):
    rows = REPORTS[provider].splitlines(keepends=True)
    file.write_text("".join([*rows, rows[-3]]))
    lines = [each for each in read_report(provider, file) if isinstance(each, SettlementLine)]
    assert [line.row for line in lines if line.event_id == lines[-1].event_id] == [
        len(rows) - 2,
        len(rows) + 1,
    ]


@pytest.mark.parametrize(
    ("provider", "old", "new", "message"),
    [
        ("razorpay", "159.20", "159.205", "Row 4: '159.205'"),
        ("razorpay", "2500.00,INR", "2500.00,USD", "Row 3: 'USD'"),
        ("razorpay", "Asha's cart", "Asha,cart", "Row 3: .* more cells"),
        ("razorpay", "order_2,,,,,\n", "ord", "Row 7: .* stops short"),
        ("razorpay", UTR, "6.33714E+11", "Row 3: .* Excel"),
        ("razorpay", "00,,Razorpay", "00,OTHER0001,Razorpay", "Row 3: .* not the UTR"),
        ("razorpay", "pay_1", "", "Row 3: .* id"),
        ("razorpay", "fee (exclusive tax)", "fee", r"Row 1: .* 'fee \(exclusive tax\)'"),
        ("razorpay", "02/12/2026", "12/2/2026", "Row 2: .* day or the month first"),
        ("cashfree", "REFUND,DEBIT", "REFUND,", "Row 7: .* neither"),
        ("cashfree", "5114910810523", "5.11491E+12", "Row 6: .* Excel"),
        ("cashfree", f"PAID,{UTR}", "PAID,OTHER0001", "Row 6: .* does not name one settlement"),
        ("cashfree", "Sale Type", "Side", "Row 5: .* 'Sale Type'"),
    ],
)
def test_a_report_that_cannot_be_trusted_is_refused_with_its_row(read, provider, old, new, message):
    with pytest.raises(BadFile, match=message):
        read(provider, REPORTS[provider].replace(old, new))


@pytest.mark.parametrize(
    ("provider", "old", "new", "billed_paise", "unexplained_paise"),
    [
        ("razorpay", "0.00,2441.00", "0.00,2500.00", 59_00, 0),
        ("razorpay", "50.00,9.00", "59.00,9.00", 0, 9_00),
        ("cashfree", "2500.00,2441.00", "2500.00,2500.00", 59_00, 0),
        ("cashfree", "2500.00,2441.00", "2500.00,441.00", 0, -2000_00),
    ],
)
def test_a_row_whose_fee_was_not_deducted_or_that_does_not_add_up_is_read_with_the_rest(
    read, provider, old, new, billed_paise, unexplained_paise
):
    lines, _ = read(provider, REPORTS[provider].replace(old, new))
    (payment,) = [each for each in lines if each.kind is LineKind.PAYMENT]
    assert (payment.billed_paise, payment.unexplained_paise) == (billed_paise, unexplained_paise)
    assert len(lines) == len(LINES[provider])


def test_a_pending_batch_in_cashfrees_report_is_left_out_with_its_events(read):
    assert read("cashfree", CASHFREE.replace("PAID", "PENDING")) == ([], [])


def test_a_report_resaved_month_first_is_read_so_once_a_date_shows_it(read):
    lines, batches = read("razorpay", RAZORPAY.replace("02/12/", "12/2/").replace("04/12/", "12/14/"))
    assert (lines, batches[0].settled_on) == (LINES["razorpay"], date(2026, 12, 14))


def test_a_cashfree_batch_with_no_utr_takes_the_events_of_its_time(read):
    assert read("cashfree", CASHFREE.replace(UTR, "")) == (
        LINES["cashfree"],
        [replace(BATCHES["cashfree"], utr=None)],
    )


def test_an_event_that_we_do_not_know_is_an_adjustment_that_says_what_it_was(read):
    lines, [batch] = read("cashfree", CASHFREE.replace("3,CHARGEBACK", "3,RISK").replace("PAID", "REVERSED"))
    assert (lines[2].kind, lines[2].amount_paise, lines[2].note) == (LineKind.ADJUSTMENT, -300_00, "risk")
    assert batch.is_reversed


async def test_razorpays_api_gives_what_its_report_does_and_the_batchs_amount(stub, fetch, limiter):
    stub.on(RECON, {"items": RAZORPAY_ITEMS})
    stub.on(
        "GET /v1/settlements",
        {"items": [RAZORPAY_SETTLEMENT, {"id": "setl_2", "amount": 1, "status": "created"}]},
    )
    assert await fetch("razorpay") == (
        LINES["razorpay"],
        [replace(BATCHES["razorpay"], amount_paise=2006_02)],
    )
    assert [call.query for call in stub.calls] == [
        {"year": "2026", "month": "12", "day": "04", "count": "1000", "skip": "0"},
        {"from": str(DAY_STARTS), "to": str(DAY_STARTS + 86399), "count": "100", "skip": "0"},
    ]
    assert set(limiter.acquired) == {Endpoint.SETTLEMENT}


async def test_razorpay_is_paged_to_the_end_and_a_batch_created_earlier_is_looked_up(stub, fetch):
    stub.on(RECON, {"items": RAZORPAY_ITEMS[:1] * 1000})
    stub.on(RECON, {"items": RAZORPAY_ITEMS[1:2]})
    stub.on("GET /v1/settlements", {"items": []})
    stub.on("GET /v1/settlements/setl_1", RAZORPAY_SETTLEMENT | {"status": "failed"})
    lines, [batch] = await fetch("razorpay")
    assert (len(lines), stub.calls[1].query["skip"], batch.is_reversed) == (1001, "1000", True)


async def test_cashfrees_api_gives_what_its_report_does_across_pages(stub, fetch):
    stub.on(CASHFREE_RECON, {"cursor": "next", "data": CASHFREE_ROWS[:2]})
    stub.on(CASHFREE_RECON, {"cursor": None, "data": CASHFREE_ROWS[2:]})
    stub.on("POST /pg/settlements", {"cursor": None, "data": [CASHFREE_SETTLEMENT]})
    assert await fetch("cashfree") == (LINES["cashfree"], [BATCHES["cashfree"]])
    assert stub.calls[2].json == {
        "pagination": {"limit": 1000, "cursor": "next"},
        "filters": {"start_date": "2026-12-04T00:00:00+05:30", "end_date": "2026-12-04T23:59:59+05:30"},
    }


@pytest.mark.parametrize(
    ("provider", "route", "replies"),
    [
        ("razorpay", RECON, [({"items": RAZORPAY_ITEMS[:1] * 1000}, 200), (b"", 502)]),
        ("cashfree", CASHFREE_RECON, [({"cursor": "next", "data": CASHFREE_ROWS}, 200), (b"", 502)]),
        ("cashfree", CASHFREE_RECON, [({"cursor": "stuck", "data": CASHFREE_ROWS}, 200)]),
    ],
)
async def test_a_day_that_cannot_be_fetched_in_full_is_an_error_and_never_a_short_day(
    stub, fetch, provider, route, replies
):
    stub.on("POST /pg/settlements", {"data": [CASHFREE_SETTLEMENT]})
    for body, status in replies:
        stub.on(route, body, status)
    with pytest.raises(OutcomeUnknown):
        await fetch(provider)


def test_an_aggregator_that_we_do_not_know_is_refused(file):
    with pytest.raises(SetupError, match="cashfree or razorpay"):
        read_report("paytm", file)

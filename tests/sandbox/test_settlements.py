"""What the aggregators settle, when, and that the API, the report and the bank agree.

The clock starts on Wednesday 4 March 2026, which is Holi. An order of ₹500 settles as ₹488.20.
"""

import io
from datetime import date, datetime
from typing import NamedTuple

import pytest
from python_calamine import CalamineWorkbook

from ekbaar.core.clock import IST
from ekbaar.core.working_days import DEFAULT_CALENDAR
from tests.sandbox.conftest import paise

DAY = 24 * 3600
NET = 488_20


class Line(NamedTuple):
    day: str
    reference: str | None
    gross: int
    fee: int = 0
    gst: int = 0


def sold(day, reference="sale_1"):
    return Line(day, reference, 500_00, 10_00, 1_80)


def table(rows, first_column):
    start = next(i for i, row in enumerate(rows) if row[:1] == [first_column])
    end = next((i for i in range(start, len(rows)) if not rows[i]), len(rows))
    return [dict(zip(rows[start], row, strict=True)) for row in rows[start + 1 : end]]


async def razorpay_settlements(rig, merchant):
    rows = []
    while page := (
        await merchant.call("GET", f"/settlements/recon/combined?year=2026&month=03&count=2&skip={len(rows)}")
    ).json["items"]:
        rows += page
    by_api = [
        Line(
            f"{datetime.fromtimestamp(row['settled_at'], IST):%d-%m}",
            row["order_receipt"],
            row["credit"] - row["debit"] + row["fee"],
            row["fee"] - row["tax"],
            row["tax"],
        )
        for row in rows
    ]
    by_file = [
        Line(
            row["settled_at"][:5].replace("/", "-"),
            row["order_receipt"] or None,
            paise(row["amount"]) * (-1 if paise(row["debit"]) else 1),
            paise(row["fee (exclusive tax)"]),
            paise(row["tax"]),
        )
        for row in table(await rig.file("razorpay"), "transaction_entity")
    ]
    batches = (await merchant.call("GET", "/settlements?count=100")).json["items"][::-1]
    return by_api, by_file, [(each["amount"], each["utr"], each["status"] == "failed") for each in batches]


async def cashfree_settlements(rig, merchant):
    async def everything(path):
        march = {"start_date": "2026-03-01T00:00:00+05:30", "end_date": "2026-03-31T23:59:59+05:30"}
        rows, cursor = [], None
        while True:
            search = {"pagination": {"limit": 2, "cursor": cursor}, "filters": march}
            page = (await merchant.call("POST", path, search)).json
            rows += page["data"]
            if (cursor := page["cursor"]) is None:
                return rows

    def line(day, reference, *amounts):
        ours = reference if reference and reference.startswith("sale") else None
        return Line(f"{day[8:10]}-{day[5:7]}", ours, *map(paise, amounts))

    by_api = [
        line(
            row["settlement_details"]["settlement_date"],
            row["order_details"]["order_id"],
            (event := row["event_details"])["event_amount"] * (1 if event["sale_type"] == "CREDIT" else -1),
            event["event_service_charge"],
            event["event_service_tax"],
        )
        for row in await everything("/settlement/recon")
    ]
    report = await rig.file("cashfree")
    by_file = [
        line(
            row["Settlement Date"],
            row["Merchant Reference Id"],
            row["Event Amount"],
            row["Transaction Service Charge"] or "0",
            row["Txn ST/GST"] or "0",
        )
        for row in table(report, "Event Id")
    ]
    batches = [
        (paise(each["amount_settled"]), each["utr"], each["status"] == "REVERSED")
        for each in await everything("/settlements")
    ]
    assert batches == [
        (paise(row["Net Settlement Amount"]), row["UTR No."], row["Status"] == "REVERSED")
        for row in table(report, "Id")
    ]
    return by_api, by_file, batches


async def settlements(rig, merchant):
    """The lines, and each batch's amount, UTR and whether it was reversed."""
    read = {"razorpay": razorpay_settlements, "cashfree": cashfree_settlements}[merchant.name]
    by_api, by_file, batches = await read(rig, merchant)
    assert by_api == by_file
    return by_api, batches


async def sell(rig, merchant, reference, **action):
    await merchant.order(reference)
    await rig.control(
        "pay", reference=reference, outcome="success", webhooks=False, **{"method": "upi"} | action
    )


async def credits_of(rig):
    return [(day, amount) for day, amount, _ in await rig.statement()]


@pytest.fixture
async def sale(rig, merchant):
    await sell(rig, merchant, "sale_1")
    return "sale_1"


@pytest.mark.parametrize(
    ("captured", "settled"),
    [
        ("2026-03-02", "2026-03-05"),  # over Holi
        ("2026-03-05", "2026-03-07"),  # a first Saturday works
        ("2026-03-12", "2026-03-16"),  # a second does not
        ("2026-02-26", "2026-03-02"),  # nor a fourth
        ("2026-08-27", "2026-08-29"),  # but a fifth does
        ("2026-03-08", "2026-03-10"),  # captured on a Sunday
        ("2026-12-31", "2027-01-02"),
    ],
)
def test_two_working_days(captured, settled):
    assert DEFAULT_CALENDAR.working_days_after(date.fromisoformat(captured), 2) == date.fromisoformat(settled)


async def test_batch_comes_at_nine_on_the_second_working_day_and_reaches_the_bank(rig, merchant, sale):
    due = rig.sandbox.next_due()
    assert due == datetime(2026, 3, 6, 9, tzinfo=IST)
    await rig.advance((due - rig.clock.now()).total_seconds() - 1)
    assert await settlements(rig, merchant) == ([], [])
    await rig.advance(1)
    lines, [(amount, utr, _)] = await settlements(rig, merchant)
    [(day, credit, narration)] = await rig.statement()
    assert (lines, amount, credit, day) == ([sold("06-03")], NET, NET, "06-03")
    assert narration.startswith(f"NEFT/{utr}/{merchant.name.upper()} PAYMENTS")
    assert rig.sandbox.next_due() is None


async def test_day_is_cut_in_ist(rig, merchant):
    rig.clock.instant = datetime(2026, 3, 4, 23, 59, 59, tzinfo=IST)
    await sell(rig, merchant, "sale_1")
    await rig.advance(1)
    await sell(rig, merchant, "sale_2")
    await rig.advance(5 * DAY)
    assert (await settlements(rig, merchant))[0] == [sold("06-03"), sold("07-03", "sale_2")]


@pytest.mark.parametrize(
    ("prices", "method", "gross", "fee", "gst"),
    [
        ({}, "upi", 12_25, 25, 5),  # both halves go up
        ({}, "card", 2000_00, 40_00, 0),
        ({}, "card", 2000_01, 40_00, 7_20),
        ({"gateway_bps": 0}, "netbanking", 500_00, 0, 0),
        ({"method_bps": {"upi": 40}}, "upi", 500_00, 2_00, 36),
        ({"method_bps": {"upi": 40}}, "wallet", 500_00, 10_00, 1_80),
    ],
)
async def test_fee_and_gst(rig, merchant, prices, method, gross, fee, gst):
    await rig.control("fees", provider=merchant.name, **prices)
    await sell(rig, merchant, "sale_1", method=method, amount_paise=gross)
    await rig.advance(2 * DAY)
    assert (await settlements(rig, merchant))[0] == [Line("06-03", "sale_1", gross, fee, gst)]
    assert await credits_of(rig) == [("06-03", gross - fee - gst)]


async def test_refunds_and_chargebacks_settle_and_so_do_their_reversals(rig, merchant, sale):
    await merchant.refund(sale, 100)
    await rig.control("disputes", reference=sale, status="lost", amount_paise=50_00)
    await rig.advance(DAY)
    await rig.control("refunds/settle", reference=sale, outcome="failure")
    await rig.control("disputes", reference=sale, status="won")
    await rig.advance(5 * DAY)
    taken = [Line("06-03", sale, -100_00), Line("06-03", sale, -50_00)]
    given_back = [Line("07-03", sale, 100_00), Line("07-03", sale, 50_00)]
    assert (await settlements(rig, merchant))[0] == [sold("06-03"), *taken, *given_back]
    assert await credits_of(rig) == [("06-03", NET - 150_00), ("07-03", 150_00)]


async def test_money_that_was_never_ours_is_not_settled(rig, merchant):
    await merchant.order("sale_1")
    await rig.control("pay", reference="sale_1", outcome="returned")
    assert rig.sandbox.next_due() is None


async def test_negative_day_carries_forward(rig, merchant, sale):
    await merchant.refund(sale, 500)
    await rig.advance(7 * DAY)
    assert (await settlements(rig, merchant), rig.sandbox.next_due()) == (([], []), None)
    await sell(rig, merchant, "sale_2")
    await rig.advance(3 * DAY)
    lines = [sold("13-03"), Line("13-03", sale, -500_00), sold("13-03", "sale_2")]
    assert (await settlements(rig, merchant))[0] == lines
    assert await credits_of(rig) == [("13-03", 2 * NET - 500_00)]


async def test_jump_of_weeks_and_a_crash_leave_each_morning_in_its_place(rig, razorpay, cashfree):
    await sell(rig, cashfree, "sale_1")
    await rig.control("differences", provider="cashfree", kind="batch_late")
    await rig.advance(DAY)
    await sell(rig, razorpay, "sale_2")
    await rig.crash()
    rig.clock.instant = datetime(2026, 3, 30, 12, tzinfo=IST)
    await rig.control("bank/lines", direction="debit", amount_paise=29_50, narration="Charges")
    expected = [("07-03", NET), ("10-03", NET), ("30-03", -29_50)]
    assert await credits_of(rig) == expected
    before = await settlements(rig, cashfree)
    await rig.crash()
    assert (await rig.sandbox.run_due(), await credits_of(rig), await settlements(rig, cashfree)) == (
        0,
        expected,
        before,
    )


async def test_report_for_one_day_and_as_a_workbook(rig, merchant, sale):
    await rig.advance(DAY)
    await sell(rig, merchant, "sale_2")
    await rig.advance(5 * DAY)
    rows = await rig.file(merchant.name, date="2026-03-07")
    assert [cell for row in rows for cell in row if cell.startswith("sale_")] == ["sale_2"]
    assert len(rows[-1]) == {"razorpay": 27, "cashfree": 63}[merchant.name]

    url = f"{rig.url}/control/files/{merchant.name}?date=2026-03-07&format=xlsx"
    async with rig.http.get(url) as response:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(await response.read()))
    cells = workbook.get_sheet_by_index(0, load_merged_cells=False).to_python()[-1]
    assert [cell if isinstance(cell, str) else f"{cell:.2f}" for cell in cells] == rows[-1]


async def test_settlement_calls_can_have_faults(rig, razorpay, cashfree):
    for name in ("razorpay", "cashfree"):
        await rig.control("faults", provider=name, call="settlement", fault="http_429", times=1)
    assert [(await razorpay.call("GET", "/settlements")).status for _ in range(2)] == [429, 200]
    unfiltered = {"pagination": {"limit": 10}, "filters": {}}
    assert [(await cashfree.call("POST", "/settlement/recon", unfiltered)).status for _ in range(2)] == [
        429,
        400,
    ]


LINE_DIFFERENCES = {
    "line_late": [sold("10-03")],
    "line_missing": [],
    "duplicate_line": [sold("06-03"), sold("07-03")],
    "wrong_amount": [Line("06-03", "sale_1", 510_00, 10_20, 1_84)],
    "wrong_fee": [Line("06-03", "sale_1", 500_00, 15_00, 2_70)],
    "unknown_payment": [sold("06-03"), Line("06-03", None, 750_00, 15_00, 2_70)],
    "adjustment": [sold("06-03"), Line("06-03", None, -25_00)],
}


@pytest.mark.parametrize("kind", LINE_DIFFERENCES)
async def test_difference_in_a_line_reaches_the_bank_as_the_batch_says(rig, merchant, sale, kind):
    planted = await rig.control("differences", provider=merchant.name, kind=kind)
    await rig.advance(14 * DAY)
    lines, batches = await settlements(rig, merchant)
    assert lines == LINE_DIFFERENCES[kind]
    assert planted["settles_on"] == (f"2026-03-{lines[-1].day[:2]}" if lines else None)
    assert [amount for _, amount in await credits_of(rig)] == [amount for amount, _, _ in batches]
    assert sum(amount for amount, _, _ in batches) == sum(each.gross - each.fee - each.gst for each in lines)


@pytest.mark.parametrize(
    ("kind", "stated", "at_bank"),
    [
        ("batch_sum", NET - 10_00, [("06-03", NET - 10_00)]),
        ("batch_late", NET, [("10-03", NET)]),
        ("batch_short", NET, [("06-03", NET - 10_00)]),
        ("batch_missing", NET, []),
        ("batch_split", NET, [("06-03", 244_10), ("06-03", 146_46), ("06-03", 97_64)]),
        ("wrong_utr", NET, [("06-03", NET)]),
        ("batch_reversed", NET, [("06-03", NET), ("07-03", -NET)]),
    ],
)
async def test_difference_in_a_batch(rig, merchant, sale, kind, stated, at_bank):
    await rig.control("differences", provider=merchant.name, kind=kind)
    await rig.advance(14 * DAY)
    lines, [(amount, utr, is_reversed)] = await settlements(rig, merchant)
    assert (lines, amount, is_reversed) == ([sold("06-03")], stated, kind == "batch_reversed")
    assert await credits_of(rig) == at_bank
    assert all((utr in narration) == (kind != "wrong_utr") for _, _, narration in await rig.statement())


async def test_differences_wait_for_their_payments_and_keep_apart(rig, merchant):
    await merchant.order("sale_3")
    await rig.control("differences", provider=merchant.name, kind="line_missing", reference="sale_3")
    await rig.control("differences", provider=merchant.name, kind="wrong_fee", amount_paise=-10_00)
    await sell(rig, merchant, "sale_1")
    await sell(rig, merchant, "sale_2")
    planted = await rig.control("differences", provider=merchant.name, kind="line_late", working_days=1)
    await rig.control("pay", reference="sale_3", outcome="success")
    await rig.control("differences", provider=merchant.name, kind="batch_missing", reference="sale_2")
    await rig.control("differences", provider=merchant.name, kind="batch_short", amount_paise=1)
    await rig.advance(14 * DAY)
    assert planted["reference"] == "sale_2"
    assert (await settlements(rig, merchant))[0] == [Line("06-03", "sale_1", 500_00), sold("07-03", "sale_2")]
    assert await credits_of(rig) == [("06-03", 499_99)]


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"kind": "line_late", "reference": "sale_1"}, 409),
        ({"kind": "line_late", "reference": "nobody"}, 404),
        ({"kind": "line_late", "amount_paise": 5}, 400),
        ({"kind": "wrong_fee", "working_days": 1}, 400),
        ({"kind": "wrong_fee", "amount_paise": 0}, 400),
        ({"kind": "batch_short", "amount_paise": -5}, 400),
        ({"kind": "adjustment", "reference": "sale_1"}, 400),
    ],
)
async def test_difference_that_could_have_no_effect_is_refused(rig, razorpay, fields, status):
    await sell(rig, razorpay, "sale_1")
    await rig.advance(2 * DAY)
    assert (await rig.try_control("differences", provider="razorpay", **fields)).status == status


async def test_fees_billed_separately_survive_a_restart_and_are_debited_as_the_next_month_begins(
    rig, merchant
):
    await rig.control("billing", provider=merchant.name, fees="separate")
    await sell(rig, merchant, "sale")
    await rig.advance(7 * DAY)
    await rig.crash()
    assert (await rig.control("billing", provider=merchant.name))["due_paise"] == 11_80
    await rig.advance(60 * DAY)
    assert await credits_of(rig) == [("06-03", 500_00), ("02-04", -11_80)]  # Banks close on 1 April.
    refusal = await rig.send("POST", "/control/billing/collect", json={"provider": merchant.name})
    assert (refusal.status, refusal.json["code"]) == (409, "cannot_happen")


async def test_cashfrees_events_are_flat_unless_it_is_told_to_nest_them(rig, cashfree):
    await sell(rig, cashfree, "sale")
    march = {"start_date": "2026-03-01T00:00:00+05:30", "end_date": "2026-03-31T23:59:59+05:30"}
    search = {"pagination": {"limit": 10}, "filters": march}
    (flat,) = (await cashfree.call("POST", "/recon", search)).json["data"]
    await rig.control("quirks", provider="cashfree", recon_rows="nested")
    (nested,) = (await cashfree.call("POST", "/recon", search)).json["data"]
    assert (flat["event_type"], flat["order_id"], "event_details" in flat) == ("PAYMENT", "sale", False)
    assert (nested["event_details"]["event_type"], "order_id" in nested) == ("PAYMENT", False)

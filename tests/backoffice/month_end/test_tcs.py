"""GSTR-8's rows, and the true-up that makes what was withheld equal them."""

from decimal import Decimal

from tests.backoffice.month_end import portals
from tests.backoffice.month_end.office import priced
from tests.market import DAY, SELLERS, cart, order


async def test_one_sale_of_199_in_the_state_comes_to_96_paise_where_its_own_94_are_refused(office):
    market = office.market
    await market.add_bank_account("silks")
    await market.delivered(priced("silks", 199, commission_paise=0))
    assert await office.credited(5, "tcs_payable") == 94
    query = f"month={office.month(5)}&state=29"
    assert (await market.refused("GET", f"/exports/gstr8?{query}"))["code"] == "month_not_over"

    await market.post("/payouts/pause", {"reason": "Until June"})
    await office.go_to(6)
    assert await office.tcs_rows(5) == [("29", 189_52, 0, 48, 48)]
    assert await office.credited(5, "tcs_payable") == 96
    file = await office.gstr8(5)
    file["tcs"][0] |= {"camt": Decimal("0.47"), "samt": Decimal("0.47")}
    assert portals.gstr8_faults(file) == ["not from 0.5% to 1%"]

    await market.post("/payouts/resume", {})
    await market.run_payouts()
    (payout,) = await market.payouts()
    lines = await market.every(f"/payouts/{payout['id']}/lines")
    assert ("TCS: rate on the month's net", -2) in [
        (each["description"], each["amount_paise"]) for each in lines
    ]


async def test_a_return_in_one_state_takes_nothing_off_the_tax_in_another(office):
    market = office.market
    to_27, to_33 = [
        await market.paid(order("silks", 10_000_00), ship_to_state=state) for state in ("27", "33")
    ]
    for month, returned, sold_paise in (6, to_27, 20_000_00), (7, to_33, 1000_00):
        await office.go_to(month)
        await market.refund(returned, 10_000_00)
        await market.paid(order("silks", sold_paise))
    await office.go_to(8)
    assert await office.tcs_rows(6) == [("27", -10_000_00, 0, 0, 0), ("29", 20_000_00, 0, 50_00, 50_00)]
    assert await office.tcs_rows(7) == [("29", 1000_00, 0, 2_50, 2_50), ("33", -10_000_00, 0, 0, 0)]
    assert [await office.credited(month, "tcs_payable") for month in (6, 7)] == [100_00, 5_00]


async def test_rows_at_the_edges_of_the_utilitys_rules_are_accepted(office):
    market = office.market
    await market.call_ok("PUT", "/sellers/outlet", SELLERS["silks"])
    await market.control("refunds/mode", provider="razorpay", outcome="failure")
    failed = await market.reload(
        await market.refund(await market.paid(order("silks", 500_00), ship_to_state="07"), 500_00)
    )
    shared = await market.paid(order("outlet", 3000_00), ship_to_state="33")
    await office.go_to(6)
    await market.post(f"/refunds/{failed['id']}/cancel")
    await market.control("refunds/mode", provider="razorpay", outcome="success")
    await market.refund(shared, 3000_00)
    await market.paid(order("silks", 4000_00), ship_to_state="33", is_b2b=True)
    for state in ("29", "27"):  # Each is left with 30 paise.
        payment = await market.paid(
            order("silks", 100_00), order("silks", 30), order(None, 1_00), ship_to_state=state
        )
        await market.refund(payment, 100_00, seller_order_id=(await market.lines_of(payment))[0]["id"])
    await office.go_to(7)
    assert sorted(await office.tcs_rows(6)) == [
        ("07", 500_00, 2_50, 0, 0),
        ("27", 30, 1, 0, 0),
        ("29", 0, 0, 0, 0),
        ("33", 1000_00, 5_00, 0, 0),
    ]
    (row,) = [each for each in (await office.gstr8(6))["tcs"] if each["pos"] == "33"]
    assert [row[key] for key in ("supR", "retsupR", "supU", "retsupU")] == [4000, 0, 0, 3000]


async def test_in_a_month_with_two_rates_each_sale_keeps_its_own(office):
    market = office.market
    await market.paid(order("silks", 1000_00))
    rate = {
        "name": "tcs_bps",
        "value": 100,
        "rule": "A notification",
        "effective_from": f"{office.month(5)}-03",
    }
    await market.post("/tax/rates", rate)
    await market.skip(DAY)
    await market.paid(order("silks", 1000_00))
    await office.go_to(6)
    assert await office.tcs_rows(5) == [("29", 2000_00, 0, 7_50, 7_50)]


async def test_a_date_of_supply_moves_the_tcs_to_its_month_until_the_month_of_payment_is_locked(office):
    market = office.market

    async def supply(payment, day):
        (line,) = await market.lines_of(payment)
        assert (await market.call_ok("PATCH", f"/seller-orders/{line['id']}", {"supplied_on": day}))[
            "supplied_on"
        ] == day

    booked = await market.paid(order("silks", 1000_00, supplied_on=f"{office.month(7)}-10"))
    shipped, mistaken, too_late = [
        await market.paid(order("silks", rupees * 100)) for rupees in (2000, 4000, 8000)
    ]
    await supply(mistaken, f"{office.month(6)}-02")
    await office.go_to(6)
    assert await office.tcs_rows(5) == [("29", 10_000_00, 0, 25_00, 25_00)]

    await supply(shipped, f"{office.month(6)}-02")
    assert await office.tcs_rows(5) == [("29", 8000_00, 0, 20_00, 20_00)]
    await supply(mistaken, None)
    await market.refund(booked, 200_00)
    await office.lock(5)
    await supply(too_late, f"{office.month(6)}-02")
    await office.go_to(8)
    await office.lock(7)
    assert [await office.tcs_rows(month) for month in (5, 6, 7)] == [
        [("29", 12_000_00, 0, 30_00, 30_00)],
        [("29", 2000_00, 0, 5_00, 5_00)],
        [("29", 800_00, 0, 2_00, 2_00)],
    ]
    assert (await office.gstr8(7))["tcs"][0]["retsupU"] == 0  # What was cancelled was never supplied.

    mistyped = cart(order("silks", 100_00, supplied_on="2207-01-01"))
    assert (await market.refused("POST", "/checkouts", mistyped))["field"] == "seller_orders[0].supplied_on"


async def test_sellers_who_share_a_gstin_each_bear_the_tcs_of_their_own_supplies(office):
    market = office.market
    await market.add_seller("outlet", gstin=SELLERS["silks"]["gstin"])
    await market.paid(
        order("silks", 90_000_00, supplied_on=f"{office.month(6)}-10"), order("outlet", 1000_00)
    )
    await office.go_to(7)
    assert [await office.tcs_rows(month) for month in (5, 6)] == [
        [("29", 1000_00, 0, 2_50, 2_50)],
        [("29", 90_000_00, 0, 225_00, 225_00)],
    ]
    assert [account for account in await market.balances() if account.startswith("seller_payable")] == []


async def test_an_enrolment_number_outlasts_its_removal_and_one_that_the_utility_refuses_is_named(office):
    market = office.market
    await market.add_seller("potter")
    await market.add_seller("weaver", enrolment_number="12345")
    await market.paid(order("potter", 1000_00), order("weaver", 500_00))
    await office.go_to(6)
    await office.lock(5)
    await market.call_ok("PATCH", "/sellers/potter", {"enrolment_number": None})
    assert [row["amt"] for row in (await office.gstr8(5))["urd"]] == [1000]
    step = (await office.steps(5))["gstr8 29"]
    assert (step["is_done"], "such as weaver" in step["detail"]) == (False, True)


async def test_each_states_tcs_is_deposited_and_tied_out_by_itself(office):
    market = office.market
    await market.paid(order("silks", 2000_00), order("wool", 1000_00), ship_to_state="27")
    await office.go_to(6)
    await office.deposit("tcs_payable:igst", 10_00, state="29")
    unnamed = await office.deposit("tcs_payable:igst", 5_00)

    async def left():
        return {row[1]: row[-1] for row in await office.rows("tax-due") if row[0].startswith("tcs")}

    assert await left() == {"29": 0, "38": 5_00, None: -5_00}
    assert await office.to_do(5) & {"tcs_deposit 29", "tcs_deposit 38"} == {"tcs_deposit 38"}
    await market.call_ok("PATCH", f"/tax/deposits/{unnamed}", {"state": "38"})
    assert await left() == {"29": 0, "38": 0}

    tie = (await office.report("gstr8", state="38"))["ties"][0]
    assert (tie["report_paise"], tie["workings"][-1]) == (
        5_00,
        {"label": "Less other states' registrations", "paise": -10_00},
    )
    async with office.tampered(
        "UPDATE deductions SET tcs_igst_paise = tcs_igst_paise + $1 WHERE seller_id = 'wool'"
    ):
        assert [(await office.report("gstr8", state=state))["ties_out"] for state in ("29", "38")] == [
            True,
            False,
        ]

    for change in {"bsr_code": "0510308"}, {"month": office.month(7)}:
        assert (await market.refused("PATCH", f"/tax/deposits/{unnamed}", change))["field"] in change


async def test_an_enrolled_seller_that_registers_is_filed_as_it_was_at_each_sale(office):
    market = office.market
    await market.add_seller("potter", pan="ZZZCZ9999Z", enrolment_number="292600000001es1")
    await market.paid(order("potter", 1000_00, taxable_paise=0))
    await market.add_seller("potter", gstin=SELLERS["silks"]["gstin"])
    await market.paid(order("potter", 2000_00))
    await office.go_to(6)
    file = await office.gstr8(5)
    assert [(row["eid"], row["amt"]) for row in file["urd"]] == [("292600000001ES1", 1000)]
    assert [row["amt"] for row in file["tcs"]] == [2000]


async def test_a_month_that_the_first_release_closed_is_trued_up_unless_it_is_locked(office):
    market = office.market
    for month in (5, 6):
        await office.go_to(month)
        await market.paid(priced("silks", 199))
        await market.sql("INSERT INTO tax_months VALUES ($1::text::date, now())", f"{office.month(month)}-01")
    await market.skip(60)
    await market.sql(
        "WITH actor AS (SELECT set_config('ekbaar.actor', 'test', true)) "
        "INSERT INTO month_locks SELECT $1, $2::text::timestamptz, $3, '[]' FROM actor",
        office.month(5),
        f"{office.month(6)}-01 00:00+05:30",
        market.now(),
    )
    await office.go_to(7)
    assert await office.credited(6, "tcs_payable") == 94
    assert "details" in await office.to_do(6)
    assert not await office.to_do(5) & {"gstr1", "gstr8 29", "invoices"}
    assert (await market.call("POST", "/month-locks", {"month": office.month(6)})).status == 409
    assert await market.sql("SELECT FROM invoice_drafts")  # They say whose details are missing.
    assert await office.tcs_rows(6) == [("29", 189_52, 0, 48, 48)]
    await office.lock(6)

    assert [row[9:12] for row in await office.rows("gstr8", month=office.month(5))] == [[0, 47, 47]]
    assert {each["month"] for each in await office.invoices()} == {office.month(6)}
    for path in f"gstr8?month={office.month(5)}&state=29", f"gstr1?month={office.month(5)}":
        assert (await market.refused("GET", f"/exports/{path}"))["code"] == "month_outdated"

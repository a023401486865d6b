import re
from datetime import timedelta

import pytest

from ekbaar.sandbox import SAMPLE_BANK_ACCOUNTS
from tests.market import DAY

ACCOUNT_OF = {"razorpay": "main", "cashfree": "cashfree"}


def statement(finance, opening, *lines, account=SAMPLE_BANK_ACCOUNTS["main"]):
    """Each line is how many days ago it was, its rupees and its narration."""
    rows, balance = [f"Account No: {account}"] if account else [], opening
    rows.append("Date,Narration,Debit,Credit,Balance")
    for days_ago, rupees, narration in lines:
        balance += rupees
        sides = f",{rupees}.00" if rupees > 0 else f"{-rupees}.00,"
        rows.append(f"{finance.today - timedelta(days=days_ago):%d-%b-%Y},{narration},{sides},{balance}.00")
    return "\n".join(rows)


async def pay_out(finance, market):
    await market.add_bank_account("silks")
    await market.earn("silks", 500_00)
    (payout,) = await market.run_payouts()
    return payout


@pytest.mark.parametrize("provider", ACCOUNT_OF)
async def test_a_payout_that_returns_and_is_reported_twice_is_reversed_once_and_matched(
    open_finance, provider
):
    finance, market = await open_finance(only=provider, return_window_days=0)
    payout, account = await pay_out(finance, market), ACCOUNT_OF[provider]
    await finance.morning(account=account)
    await market.skip(2 * DAY)
    await market.control("payouts/return", reference=payout["id"], webhooks=False)

    await finance.morning(account=account)
    assert (await market.reload(payout))["status"] == "RETURNED"
    await market.control("webhooks/replay", reference=payout["id"], times=2, new_event_ids=True)
    await finance.morning(account=account)
    assert await market.seller_balance("silks") == (0, 500_00, 0, 0)
    assert (await market.events_of_seller("silks")).count("payout.returned") == 1
    assert await finance.cases("all") == []
    assert (await market.balances())[f"bank:{account}"] == await finance.bank_balance(account)


async def test_with_the_aggregator_silent_the_statement_confirms_a_payout_and_then_reverses_it(open_finance):
    finance, market = await open_finance(only="razorpay", return_window_days=0)
    await market.control("fees", provider="razorpay", payout_paise=0)
    await market.control("payouts/mode", provider="razorpay", outcome="pending")
    payout = await pay_out(finance, market)
    await market.fault("status", "http_500")
    await market.fault("payout", "http_500")
    for action, facts, status in ("settle", {"outcome": "success"}, "PAID"), ("return", {}, "RETURNED"):
        await market.control(f"payouts/{action}", reference=payout["id"], webhooks=False, **facts)
        await finance.morning()
        assert (await market.reload(payout))["status"] == status
    assert (await market.reload(payout))["reason"] == "returned_on_statement"
    assert (await market.seller_balance("silks"), await finance.cases("all")) == ((0, 500_00, 0, 0), [])


async def test_a_failed_payout_whose_money_has_left_is_a_case_until_it_comes_back(open_finance):
    finance, market = await open_finance(only="razorpay", return_window_days=0)
    await market.control("payouts/mode", provider="razorpay", outcome="pending")
    payout = await pay_out(finance, market)
    await market.control("payouts/settle", reference=payout["id"], outcome="failure", debited=True)
    await market.wait()
    await finance.morning()
    assert ("bank_line_unknown", 500_00) in await finance.found()
    await market.control("payouts/return", reference=payout["id"])
    await finance.morning()
    assert (await finance.found(), "suspense" in await market.balances()) == ([], False)


async def test_two_batches_of_one_amount_and_date_match_no_credit_with_a_third_utr(open_finance):
    finance, market = await open_finance()
    for provider, method, kind in (
        ("razorpay", "upi_intent", "wrong_utr"),
        ("cashfree", "upi_qr", "batch_missing"),
    ):
        await finance.plant(provider, kind, await market.paid(method=method))
    await finance.pass_working_days(2)
    await finance.morning()

    batches = {each["provider"]: each for each in (await market.get("/recon/batches"))["items"]}
    assert [each["received_paise"] for each in batches.values()] == [0, 0]
    assert await finance.found() == [("bank_line_unknown", 97_64), *[("batch_not_at_bank", 97_64)] * 2]
    (line,) = [case for case in await finance.cases() if case["kind"] == "bank_line_unknown"]
    assert {each["to"] for each in line["ours"]["suggestions"]} == {each["id"] for each in batches.values()}
    assert all("UTR" in case["summary"] for case in await finance.cases())

    assert (await market.approval_refused("match", bank_line=line["subject"], to="nothing"))[
        "code"
    ] == "cannot_match"
    approval = await market.approved("match", bank_line=line["subject"], to=batches["razorpay"]["id"])
    assert [tuple(each.values()) for each in approval["lines"]] == [
        ("suspense", 97_64),
        ("settlement_in_transit:razorpay", -97_64),
    ]
    assert [case["subject"] for case in await finance.cases()] == []
    await finance.pass_working_days(1)
    await finance.morning()
    assert [case["subject"] for case in await finance.cases()] == [batches["cashfree"]["id"]]


async def test_a_rule_explains_recurring_lines_and_a_later_journal_explains_its_own(open_finance):
    finance, market = await open_finance()
    lines = (2, 5000, "NEFT/HDFCN52027060001/CAPITAL"), (2, -118, "SMS  Charges Q1"), (1, -900, "SMS CHARGES")
    await finance.upload(
        statement(finance, 0, *lines, (1, -1000, "CBDT TAX"), (0, -2000, "NEFT/AXISP00000000042/OWNER"))
    )
    assert (await finance.run()).open_cases == 5

    rule = {"contains": "sms charges", "direction": "debit", "max_paise": 500_00, "account": "bank_charges"}
    rule_id = (await market.approved("bank_rule", **rule, gst_bps=1800))["result_id"]
    await market.approved("withdrawal", amount_paise=2000_00, utr="axisp00000000042")
    await market.approved("tax_deposit", amount_paise=1000_00, utr="CHALLAN1", account="tds_payable")
    await finance.run()
    cases = {case["amount_paise"]: case for case in await finance.cases()}
    assert cases.keys() == {5000_00, 900_00, 1000_00}
    await market.approved(
        "match", bank_line=cases[1000_00]["subject"], to=cases[1000_00]["ours"]["suggestions"][0]["to"]
    )
    capital = [
        {"account": "suspense", "debit_paise": 5000_00},
        {"account": "main_books", "credit_paise": 5000_00},
    ]
    await market.approved("adjustment", lines=capital, case_id=cases[5000_00]["id"])
    await market.post(f"/cases/{cases[900_00]['id']}/close", {"note": "Not ours"})
    await market.call_ok("DELETE", f"/recon/rules/{rule_id}")

    await finance.run()
    assert await finance.found() == [("suspense_unexplained", 900_00)]
    assert await market.balances() == {
        "bank:main": 982_00,
        "bank_charges": 100_00,
        "gst_input": 18_00,
        "main_books": 3000_00,
        "tds_payable": -1000_00,
        "suspense": 900_00,
    }


async def test_a_journal_that_the_bank_never_shows_is_a_case_and_each_account_stands_alone(open_finance):
    finance, market = await open_finance()
    await market.approved("top_up", amount_paise=70_00, utr="AXISP00000000007", to_bank_account="cashfree")
    await market.control(
        "bank/lines", direction="debit", amount_paise=70_00, narration="X", utr="AXISP00000000007"
    )
    await finance.fetch("bank", account="cashfree")
    await finance.pass_working_days(1)
    await finance.fetch("bank", account="cashfree")
    await finance.morning()
    assert [(case["kind"], case["ours"]["account"]) for case in await finance.cases()] == [
        ("journal_not_at_bank", "cashfree")
    ]


async def test_files_may_overlap_split_a_day_and_reorder_it_and_each_line_is_stored_once(open_finance):
    finance, market = await open_finance()

    async def added(opening, *lines):
        imported = await finance.upload(statement(finance, opening, *lines))
        assert imported["notes"] == []
        return imported["added"]

    assert await added(0, (3, 100, "CASH"), (2, -10, "FEE")) == 2
    assert await added(90, (2, -10, "FEE"), (2, 30, "CASH"), (1, -10, "FEE")) == 3
    assert (
        await added(
            100, (2, 30, "cash dep"), (2, -10, "fee"), (2, -10, "fee"), (1, -10, "fee"), (0, 5, "INT")
        )
        == 1
    )
    edited = statement(finance, 0, (3, 100, "CASH"), (2, -20, "FEE"), (2, 30, "CASH"), (1, -10, "FEE"))
    assert "lacks a debit of ₹10.00" in (await finance.refused(edited))["detail"]
    await finance.run()
    assert (await market.balances())["bank:main"] == 105_00


async def test_a_gap_another_accounts_file_and_an_opening_balance_that_we_lack_are_reported(open_finance):
    finance, _ = await open_finance()

    async def findings():
        await finance.run()
        return [each for each in await finance.found() if each[0] != "bank_line_unknown"]

    problem = await finance.refused(statement(finance, 0, (1, 5, "X"), account="50200011112222"))
    assert (problem["code"], "50200011112222" in problem["detail"]) == ("not_our_account", False)
    assert "in the future" in (await finance.refused(statement(finance, 0, (-30, 5, "X"))))["detail"]

    await finance.upload(statement(finance, 40, (9, 10, "A")))
    assert await findings() == [("opening_balance_differs", 40_00), ("statement_overdue", None)]
    assert "gap" in str((await finance.upload(statement(finance, 75, (0, 5, "C"))))["notes"])
    assert await findings() == [("opening_balance_differs", 40_00), ("statement_gap", 25_00)]
    await finance.upload(statement(finance, 0, (12, 40, "OPENING"), (9, 10, "A"), (5, 25, "B")))
    assert await findings() == []


async def test_a_challan_is_matched_by_its_number_and_no_account_number_or_pan_stays_readable(open_finance):
    finance, market = await open_finance()
    lines = [
        (1, -300, "GST PAYMENT/27062900012345/29ZZZPZ1111Z1ZP"),
        (1, -70, "CBDT TIN2/CRN 048213"),
        (1, -900, "EMI LOAN 50100098765432"),
        (0, -5, "NEFT/AXISP00000000042/RAVI/001234567890/zzzpz1111z"),
    ]
    await finance.upload(statement(finance, 0, *lines))
    await market.approved("tax_deposit", amount_paise=70_00, utr="048213", account="tds_payable")
    await finance.run()
    for head in "cgst", "sgst":
        await market.approved(
            "tax_deposit", amount_paise=150_00, utr="27062900012345", account=f"gst_payable:{head}"
        )
    rule = {"contains": "LOAN 50100098765432", "direction": "debit", "max_paise": 900_00}
    await market.approved("bank_rule", **rule, account="main_books")
    await finance.run()

    (case,) = await finance.cases()
    assert case["theirs"]["narration"] == "NEFT/AXISP00000000042/RAVI/XXXXXX7890/XXXXXX111z"
    kept = await market.sql(
        "SELECT bank_lines::text FROM bank_lines WHERE outcome <> 'suspense' UNION SELECT cases::text FROM cases"
    )
    assert not re.search("1234567890|98765432|ZZZPZ", str([row[0] for row in kept]), re.IGNORECASE)


async def test_nothing_is_missed_at_the_bank_on_days_that_fall_in_a_gap(open_finance):
    finance, market = await open_finance(only="razorpay")
    await finance.upload(statement(finance, 0, (9, 100, "CAPITAL")))
    await market.approved("withdrawal", amount_paise=30_00, utr="AXISP00000000042")
    await market.paid()
    await finance.pass_working_days(6)
    await finance.upload(statement(finance, 167, (0, 1, "INTEREST")))
    await finance.run()
    assert {kind for kind, _ in await finance.found()} == {"bank_line_unknown", "statement_gap"}


async def test_a_line_keeps_its_case_as_its_group_grows_and_shrinks(open_finance, monkeypatch):
    monkeypatch.setattr("ekbaar.backoffice.recon.checks.findings.GROUP_ABOVE", 2)
    finance, market = await open_finance()
    lines = [(0, -rupees, f"CHQ 00000{rupees}") for rupees in (1, 2, 4)]
    for count in 1, 3:
        await finance.upload(statement(finance, 0, *lines[:count]))
        await finance.run()
    assert await finance.found("all") == [("bank_line_unknown", 1_00), ("bank_line_unknown", 6_00)]

    first = (await finance.cases())[-1]["ours"]["first"]
    ((paise,),) = await market.sql("SELECT -amount_paise FROM bank_lines WHERE 'bln_' || id = $1", first)
    await market.approved("withdrawal", amount_paise=paise, utr="ANOTHER2")
    await market.approved("match", bank_line=first, to="ANOTHER2")
    assert await finance.found("all") == [("bank_line_unknown", 1_00), ("bank_line_unknown", 6_00 - paise)]


async def test_a_statement_with_no_lines_raises_no_false_gap_and_hides_no_opening_balance(open_finance):
    finance, _ = await open_finance()
    for days_ago in 9, 3, -30:
        await finance.fetch("bank", date=finance.today - timedelta(days=days_ago))
    await finance.upload(statement(finance, 40, (8, 10, "A")))
    await finance.upload(statement(finance, 50, (0, 5, "B")))
    await finance.run()
    assert [each for each in await finance.found() if each[0] != "bank_line_unknown"] == [
        ("opening_balance_differs", 40_00)
    ]


async def test_a_file_cannot_be_imported_a_second_time_by_reading_it_another_way(open_finance):
    finance, market = await open_finance()
    year = finance.today.year
    content = (
        f"Date,Narration,Debit,Credit,Balance\n02/03/{year},A,,100.00,100.00\n02/04/{year},B,,50.00,150.00"
    )
    assert (await finance.upload(content, account="main", date_order="mdy"))["added"] == 2
    problem = await finance.refused(content, account="main", date_order="dmy")
    assert "imported before" in problem["detail"]
    await finance.run()
    assert (await market.balances())["bank:main"] == 150_00

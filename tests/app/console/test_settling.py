"""What an approved adjustment settles is settled on every page, and every figure is the ledger's."""

import asyncio
import re
from urllib.parse import parse_qsl

import pytest

from ekbaar.core.money import format_paise
from tests.backoffice.reports.conftest import Books
from tests.market import bearer
from tests.operators import Tab

UNEXPLAINED = "/recon/bank?show=unexplained"


@pytest.fixture
async def books(open_market):
    books = Books(await open_market(only="razorpay", return_window_days=0))
    await books.begin()
    books.tab = await Tab(books.market).sign_in_as("reader", "finance")
    return books


async def charged(books, *amounts, narration="LOCKER RENT"):
    for paise in amounts:
        await books.market.control("bank/lines", amount_paise=paise, direction="debit", narration=narration)
    await books.morning()


async def adjust(books, kind, credited, paise, debited="bank_charges"):
    case = next(each for each in await books.cases() if each["kind"] == kind)
    lines = [{"account": debited, "debit_paise": paise}, {"account": credited, "credit_paise": paise}]
    return await books.market.approved("adjustment", lines=lines, case_id=case["id"])


async def suggested(books, kind):
    """The account that the case's page offers to credit, and the amount."""
    case = next(each for each in await books.cases() if each["kind"] == kind)
    (link,) = [
        each for each in (await books.tab.get(f"/cases/{case['id']}")).links if "/ask/adjustment" in each
    ]
    fields = dict(parse_qsl(link.partition("?")[2]))
    return [fields["lines[0].account"], fields["lines[0].credit_paise"]]


async def remarks(books, day=None):
    return (await books.market.get(f"/reports/bank-reconciliation?day={day or books.today}"))["remarks"]


def lines_in(page):
    return [link for link in page.links if re.fullmatch(r"/console/recon/bank/\d+", link)]


@pytest.mark.parametrize("group_above", [50, 0])
async def test_a_line_that_an_adjustment_settles_is_no_longer_in_suspense(books, monkeypatch, group_above):
    monkeypatch.setattr("ekbaar.backoffice.recon.checks.findings.GROUP_ABOVE", group_above)
    await charged(books, 236_00)
    (link,) = lines_in(await books.tab.get(UNEXPLAINED))
    assert "Open the case" in (await books.tab.get(link)).text
    assert await remarks(books) == ["Lines in both balances that are still in suspense: 1, for -₹236.00."]

    approval = await adjust(books, "bank_line_unknown", "suspense", 236_00)
    for _ in range(2):
        page = await books.tab.get(link)
        assert "Outcome Settled" in page.text
        assert "Asked by maker, approved by checker" in page.text
        assert f"/console/approvals/{approval['id']}" in page.links
        assert "Match it by hand" not in page.text
        assert lines_in(await books.tab.get(UNEXPLAINED)) == []
        assert await remarks(books) == []
        assert (await books.run()).matched == 1
    assert await books.found() == []


async def test_a_line_stays_in_suspense_until_all_of_it_is_taken_out(books):
    await charged(books, 236_00)
    await adjust(books, "bank_line_unknown", "suspense", 23_60)
    await books.run()
    (link,) = lines_in(await books.tab.get(UNEXPLAINED))
    assert "Its case is closed, but its money has not all left suspense" in (await books.tab.get(link)).text
    assert "The ledger's suspense stood at -₹212.40" in (await remarks(books))[-1]

    assert await suggested(books, "suspense_unexplained") == ["suspense", "212.40"]
    await adjust(books, "suspense_unexplained", "suspense", 212_40)
    assert lines_in(await books.tab.get(UNEXPLAINED)) == []
    assert await remarks(books) == []


async def test_the_statement_of_an_earlier_day_says_what_was_settled_since(books):
    await charged(books, 236_00)
    day = books.today
    await books.pass_working_days(1)
    await adjust(books, "bank_line_unknown", "suspense", 236_00)
    assert await remarks(books, day) == [
        "Lines in both balances that were in suspense, and that later adjustments settled: 1, for -₹236.00."
    ]


async def test_a_rule_says_whether_it_has_been_applied_and_to_how_many_lines(books):
    await charged(books, 100_00, 200_00)
    rule = {"contains": "LOCKER", "direction": "debit", "max_paise": 500_00}
    await books.market.approved("bank_rule", account="bank_charges", **rule)
    text = (await books.tab.get("/recon/rules")).text
    assert "Waiting The next run applies it" in text
    assert "Asked by maker, approved by checker" in text

    await books.market.approved(
        "bank_rule", account="provider_payable", provider="razorpay", **rule | {"contains": "INVOICE"}
    )
    await books.market.approved("bank_rule", account="bank_charges", **rule | {"contains": "NEVER SEEN"})
    await charged(books, 50_00, narration="INVOICE 7")
    applied = re.findall(r"Applied (No line so far|Lines: \d)", (await books.tab.get("/recon/rules")).text)
    assert applied == ["Lines: 2", "Lines: 1", "No line so far"]


async def test_a_manual_journal_names_who_asked_and_who_approved(books):
    await books.market.approved("withdrawal", amount_paise=1, utr="HDFC12345678")
    await charged(books, 236_00)
    await adjust(books, "bank_line_unknown", "suspense", 236_00)
    named = {
        kind: "Asked by maker, approved by checker" in (await books.tab.get(f"/journals/{number}")).text
        for number, kind in await books.market.sql("SELECT id, kind FROM journals")
    }
    assert named == {"withdrawal": True, "bank_line_unknown": False, "adjustment": True}


async def test_each_figure_of_the_morning_summary_equals_its_list_after_a_messy_fortnight(books):
    market = books.market
    await market.add_bank_account("silks")
    for paise in 111_00, 222_00:
        await books.plant("razorpay", "line_missing", await market.earn("silks", paise))
    await books.plant("razorpay", "unknown_payment", amount_paise=77_00)
    for day in range(10):
        payment = await market.earn("silks", 2_000_00 + day)
        if day == 2:
            await books.plant("razorpay", "batch_short", payment, amount_paise=50_00)
        if day % 4 == 3:
            await market.refund(payment, 10_00)
        await books.pass_working_days(1)
        await charged(books, *[59_00 + day] * (day % 3 == 0))
    await adjust(books, "not_settled", "provider_receivable:razorpay", 111_00, "refund_losses")
    await adjust(books, "batch_short", "settlement_in_transit:razorpay", 50_00)
    await adjust(books, "bank_line_unknown", "suspense", 59_00)
    await market.post("/payouts/pause", {"seller_id": "wool", "reason": "KYC"})
    await market.earn("silks", 333_00)
    run, balances = await books.run(), await market.balances()

    report = await market.get("/reports/morning")
    figures = {(section, item): (count, paise) for section, item, count, paise, *_ in report["rows"]}
    assert report["ties_out"]
    for tie, (section, family) in zip(
        report["ties"],
        [("Not yet settled", "provider_receivable"), ("Due at the bank", "settlement_in_transit")],
        strict=True,
    ):
        listed = sum(paise for (name, _), (_, paise) in figures.items() if name == section)
        assert listed == tie["ledger_paise"] == balances.get(f"{family}:razorpay", 0)

    amounts = [row[-1] for row in await books.rows("unsettled")]
    assert (111_00 in amounts, 222_00 in amounts) == (False, True)
    assert figures["Not yet settled", "razorpay"] == (len(amounts), balances["provider_receivable:razorpay"])
    assert run.waiting == len(amounts)
    cover = await market.get("/reports/cover")
    assert [tie["report_paise"] for tie in cover["ties"] if "receivable" in tie["claim"]] == [sum(amounts)]

    cases, overview = await market.cases(), (await books.tab.get("/recon")).html
    kinds = {case["kind"] for case in cases}
    assert {item for section, item in figures if section == "Open cases"} == kinds >= {"not_settled"}
    for kind in kinds:
        listed = [case["amount_paise"] for case in cases if case["kind"] == kind]
        assert figures["Open cases", kind] == (len(listed), sum(listed))
        assert re.search(rf'/cases\?kind={kind}">[^<]*</a></dt><dd>{len(listed)}<', overview)
        page = await books.tab.get(f"/cases?kind={kind}")
        assert sum("/cases/case_" in link for link in page.links) == len(listed)
    assert run.open_cases == len(cases)
    today, listed = (await books.tab.get("/")).text, (await books.tab.get("/reports/cover?format=page")).text
    assert f"Awaiting a batch {len(amounts)} Differences {len(cases)}" in today
    assert f"In the bank {format_paise(balances['bank:main'])}" in today
    assert re.search(r"(?:To spare|Short by) (\S+)", today)[1].removeprefix("₹") in listed
    unexplained = lines_in(await books.tab.get(UNEXPLAINED))
    assert len(unexplained) == figures["Open cases", "bank_line_unknown"][0] == 3
    paused = (await books.tab.get("/sellers?show=paused")).links
    assert figures["Waiting for a person", "Paused sellers"][0] == sum("/sellers/" in each for each in paused)
    assert (
        "/console/reports/unsettled?format=page"
        in (await books.tab.get("/reports/morning?format=page")).links
    )


async def test_a_written_off_payment_that_settles_after_all_is_marked_for_a_look(books):
    market = books.market
    await books.plant("razorpay", "line_late", payment := await market.earn("silks", 111_00), working_days=4)
    await market.earn("silks", 2_000_00)
    await books.pass_working_days(3)
    await books.run()
    assert await suggested(books, "not_settled") == ["provider_receivable:razorpay", "111.00"]
    await adjust(books, "not_settled", "provider_receivable:razorpay", 111_00, "refund_losses")
    assert [row for row in await books.rows("morning") if row[0] == "Not yet settled"] == []
    assert "we have written that off" in (await books.rows("where-is", find=payment["id"]))[0][3]
    await books.pass_working_days(5)
    await books.run()
    (row,) = [row for row in await books.rows("morning") if row[0] == "Not yet settled"]
    assert (row[1], row[3], row[-1]) == ("Adjustments", -111_00, "Look")
    lines = [
        {"account": "provider_receivable:razorpay", "debit_paise": 111_00},
        {"account": "refund_losses", "credit_paise": 111_00},
    ]
    assert "which reverses apr_" in (await market.approved("adjustment", lines=lines))["summary"]
    assert await market.sql("SELECT FROM written_off") == []


async def test_a_line_is_settled_without_its_case_is_not_matched_too_and_comes_back_if_that_is_reversed(
    books,
):
    market = books.market
    await charged(books, 236_00)
    (case,) = await books.cases()
    lines = [
        {"account": "bank_charges", "debit_paise": 236_00},
        {"account": "suspense", "credit_paise": 236_00},
    ]
    await market.approved("adjustment", lines=lines)
    assert lines_in(await books.tab.get(UNEXPLAINED)) == []
    problem = await market.approval_refused(
        "match", bank_line=case["subject"], to="provider_payable:razorpay"
    )
    assert "was settled by apr_" in problem["detail"]

    opposite = [
        {"account": "suspense", "debit_paise": 236_00},
        {"account": "bank_charges", "credit_paise": 236_00},
    ]
    await market.approved("adjustment", lines=opposite)
    assert len(lines_in(await books.tab.get(UNEXPLAINED))) == 1

    await books.run()
    assert [each["kind"] for each in await books.cases()] == ["bank_line_unknown"]
    await adjust(books, "bank_line_unknown", "suspense", 236_00)
    await market.approved("adjustment", lines=opposite)
    await books.run()
    assert [each["kind"] for each in await books.cases()] == ["bank_line_unknown"]


def entry(debited, credited, paise=236_00):
    return [{"account": debited, "debit_paise": paise}, {"account": credited, "credit_paise": paise}]


async def approve_at_once(market, *requests):
    """The statuses, sorted."""
    maker, checker = [bearer(await market.operator(name, "finance")) for name in ("maker", "checker")]
    asked = [
        await market.post("/approvals", {"kind": "adjustment", "reason": "A test", **each}, **maker)
        for each in requests
    ]
    approving = (market.call("POST", f"/approvals/{each['id']}/approve", {}, **checker) for each in asked)
    return sorted(reply.status for reply in await asyncio.gather(*approving))


@pytest.mark.parametrize("second_names_case", [False, True])
async def test_two_requests_for_one_line_settle_it_once_and_reverse_that_once(books, second_names_case):
    market, settling = books.market, {"lines": entry("bank_charges", "suspense")}
    await charged(books, 236_00)
    (case,) = await books.cases()
    second = settling | {"case_id": case["id"]} if second_names_case else settling
    assert await approve_at_once(market, settling, second) == [200, 409]
    assert ((await market.balances())["bank_charges"], await books.cases()) == (236_00, [])
    assert await approve_at_once(market, *[{"lines": entry("suspense", "bank_charges")}] * 2) == [200, 409]
    assert "bank_charges" not in await market.balances()


async def test_withdrawing_a_statement_does_not_reverse_an_adjustment_a_second_time(books):
    market = books.market
    await charged(books, 236_00)
    await adjust(books, "bank_line_unknown", "suspense", 236_00)
    await market.approved("adjustment", lines=entry("suspense", "bank_charges"))
    ((file_id,),) = await market.sql("SELECT source_file_id FROM bank_lines WHERE amount_paise = -23600")
    await market.approved("withdraw_import", file_id=file_id)
    assert not (await market.balances()).keys() & {"bank_charges", "suspense"}

"""Support's answer for a whole order, and requests on the things that they concern."""

import re

import pytest

from tests.market import DAY, MINUTE, bearer, order
from tests.operators import Tab

LARGE = {"amount_paise": "6000", "reason": "It came back"}


@pytest.fixture
async def support(market):
    return await Tab(market).sign_in_as("helper", "support")


@pytest.fixture
async def finance(market):
    return await Tab(market).sign_in_as("boss", "finance")


async def answer(tab, payment):
    return (await tab.search(payment["order_id"])).text.partition("Timeline")[0]


async def test_the_answer_is_led_by_the_money_that_moved_whichever_attempt_is_newest(market, support):
    async def first_of_two(outcome):
        checkout = await market.checkout()
        first = await market.finish(await market.pay(checkout, "card"), "pending")
        await market.finish(await market.pay(checkout), "failure")
        await market.wait(17 * MINUTE)
        return await market.finish(first, outcome)

    late, authorised = await first_of_two("success"), await first_of_two("authorized")
    assert "We received ₹100.00." in await answer(support, late)
    assert "The buyer seems to be debited" in await answer(support, authorised)
    await market.wait(6 * DAY)
    assert "all of it has gone back" in await answer(support, late)
    await market.finish(authorised, "returned")
    assert "took a payment from the buyer and returned it" in await answer(support, authorised)


async def test_a_duplicates_failed_refund_is_in_the_answer_and_is_not_called_refunded(market, support):
    checkout = await market.checkout()
    first, second = await market.pay(checkout, "card"), await market.pay(checkout, "netbanking")
    await market.control("refunds/mode", provider=second["provider"], outcome="failure")
    await market.finish(first)
    await market.finish(second)
    await market.refund(first, 10_00)
    await market.wait()
    assert "A refund of ₹100.00 has failed, and we still owe it." in await answer(support, first)
    assert "Refunded" not in (await support.get(f"/payments/{first['id']}")).text


async def test_a_failed_refund_is_not_still_owed_once_a_chargeback_has_paid_the_buyer(market, support):
    payment = await market.paid()
    await market.control("refunds/mode", provider=payment["provider"], outcome="failure")
    await market.reload(await market.refund(payment, 100_00))
    await market.control("disputes", reference=payment["id"], status="lost")
    await market.wait()
    text = await answer(support, payment)
    assert ("still owe" in text, "getting that money another way" in text) == (False, True)


async def test_a_waiting_refund_shows_everywhere_counts_against_the_rest_and_warns_the_checker(
    market, support, finance
):
    payment = await market.paid(order("silks", 13_000_00), order("wool", 6000_00), order_id="OD-7")
    silks, wool = (line["seller_order_id"] for line in payment["seller_orders"])
    ask = {"payment_id": "OD-7", **LARGE}
    first = await support.post("/ask/refund", {**ask, "seller_order_id": wool})
    for path in f"/payments/{payment['id']}", f"/ask/refund?payment_id={payment['id']}":
        assert "helper has asked for this, and it waits for a checker" in (await finance.get(path)).text
    assert "A refund of ₹6,000.00 has been asked for, and is not yet approved." in await answer(
        support, payment
    )

    again = await finance.post("/ask/refund", {**ask, "seller_order_id": wool})
    assert (again.status, "wait for a checker, and leave too little" in again.text) == (409, True)
    small = await support.post("/ask/refund", {**ask, "seller_order_id": silks, "amount_paise": "10"})
    assert "/approvals/" in small.url  # By itself it would need no checker.
    page = await finance.get(small.url)
    assert "helper has another such request waiting: Refund ₹6,000.00" in page.text
    assert "Order OD-7" in page.text
    assert "seller_held: silks ₹11,700.00 ₹11,691.00" in page.text

    await finance.post(f"{first.url}/approve")
    assert "This order has a refund of ₹6,000.00 already" in (await finance.get(small.url)).text
    (refund,) = (await market.reload(payment))["refunds"]
    assert "Asked by helper Approved by boss" in (await support.get(f"/refunds/{refund['id']}")).text
    assert "boss approved it" in (await support.get(f"/payments/{payment['id']}")).text
    for about in payment["id"], payment["checkout_id"], refund["id"], "helper":
        assert first.url.rpartition("/")[2] in (await finance.get(f"/trail?subject_id={about}")).text


async def test_the_refund_form_names_the_order_and_a_blank_amount_is_the_chosen_lines(market, support):
    payment = await market.paid(order("silks", 300_00), order("wool", 200_00), order_id="OD-8")
    form = await support.get(f"/ask/refund?payment_id={payment['id']}")
    assert ("Order OD-8" in form.text, payment["id"] in form.text) == (True, False)
    line = payment["seller_orders"][1]["seller_order_id"]
    fields = {"payment_id": "OD-8", "seller_order_id": line, "reason": "Torn"}
    assert (
        "required for goodwill"
        in (await support.post("/ask/refund", {**fields, "borne_by": "marketplace"})).text
    )
    shown = await support.post("/ask/refund", fields)
    assert ('value="200.00"' in shown.html, (await market.reload(payment))["refunds"]) == (True, [])
    await support.post("/ask/refund", {**fields, "amount_paise": "200.00"}, form_page=shown)
    assert (await market.reload(payment))["refunded_paise"] == 200_00


async def test_a_transfer_that_came_back_shows_and_its_account_is_refused(market, support):
    payment = await market.paid()
    await market.control("refunds/mode", provider=payment["provider"], outcome="failure")
    refund = await market.refund(payment, 100_00)
    await market.wait(10 * DAY)
    transfer = {
        "refund_id": refund["id"],
        "holder_name": "A Buyer",
        "account_number": "001122334455",
        "ifsc": "HDFC0000001",
    }
    payout_id = (await market.approved("refund_by_transfer", **transfer))["result_id"]
    await market.control("payouts/return", reference=payout_id)
    await market.wait(30 * MINUTE)  # so that a webhook which timed out is sent again

    page = await support.get(f"/refunds/{refund['id']}")
    assert ("Returned" in page.text, "was not paid or came back" in page.text) == (True, True)
    assert "Payout to the buyer: returned" in (await support.get(f"/payments/{payment['id']}")).text
    assert (await market.approval_refused("refund_by_transfer", **transfer))["field"] == "account_number"
    await market.approved("refund_by_transfer", **transfer | {"account_number": "001122334456"})


async def test_a_disabled_operators_request_leaves_the_inbox(market, support):
    payment = await market.paid(order("silks", 9000_00))
    asked = await support.post("/ask/refund", {"payment_id": payment["id"], **LARGE})
    admin = await Tab(market).sign_in_as("root", "admin")
    await admin.post("/operators/helper/disable")
    assert "Nothing is waiting" in (await admin.get("/approvals")).text
    assert "Its maker was disabled." in (await admin.get(asked.url)).text


async def test_a_seller_is_found_by_name_and_the_adjustment_form_suggests_only_what_it_takes(market, finance):
    terms = {"payout_terms.reserve_bps": "5", "reason": "A test"}
    page = await finance.post("/ask/payout_terms", {"seller_id": "leh wool works", **terms})
    assert "Seller Leh Wool Works" in page.text
    assert "boss has asked for this" in (await finance.get("/sellers/wool")).text
    page = await finance.post("/ask/payout_terms", {"seller_id": "Mysuru", **terms})
    assert (page.status, "could be Mysuru Silks" in page.text, 'value="5"' in page.html) == (400, True, True)

    html = (await finance.get("/ask/adjustment")).html.partition("<datalist")[2].partition("</datalist")[0]
    suggested = [each.partition('"')[0] for each in html.split('value="')[1:]]
    assert "bank:main" in suggested
    for account in set(suggested) - {"write_offs"}:
        lines = {"lines[0].account": account, "lines[0].debit_paise": "1", "lines[1].account": "write_offs"}
        page = await finance.post(
            "/ask/adjustment", {**lines, "lines[1].credit_paise": "1", "reason": "A test"}
        )
        assert "can be adjusted" not in page.text, account


async def test_a_bank_line_is_matched_with_something_that_is_chosen_by_name(market, finance):
    await market.approved("withdrawal", amount_paise=40_00, utr="HDFC00000001")
    await market.control(
        "bank/lines", direction="debit", narration="MISC", amount_paise=40_00, utr="HDFC00000009"
    )
    async with market.session.get(f"{market.addresses.sandbox_url}/control/files/bank") as statement:
        await market.post("/recon/files", data=await statement.read())
    await market.post("/recon/runs")
    await market.wait()
    (line,) = (each["subject"] for each in await market.cases() if each["subject"].startswith("bln_"))
    form = await finance.get(f"/ask/match?bank_line={line}")
    (key,) = re.findall(r'<option value="([^"]+)">Withdrawal, ', form.html)
    asked = await finance.post("/ask/match", {"bank_line": line, "chosen_to": key, "reason": "A test"})
    assert "somebody else must approve" in asked.text


async def test_the_checker_is_warned_of_what_is_out_of_proportion(open_market):
    market = await open_market(taxed=True, only="razorpay")
    year = await market.start_in_may()
    maker = bearer(await market.operator("maker", "finance"))

    async def warnings(kind, **request):
        asked = await market.post("/approvals", {"kind": kind, "reason": "A test", **request}, **maker)
        review = await market.get(f"/approvals/{asked['id']}/review")
        await market.post(f"/approvals/{asked['id']}/reject", {}, **maker)
        return " ".join(review["warnings"])

    def charges(paise):
        return [
            {"account": "bank_charges", "debit_paise": paise},
            {"account": "suspense", "credit_paise": paise},
        ]

    async def morning():
        async with market.session.get(f"{market.addresses.sandbox_url}/control/files/bank") as statement:
            await market.post("/recon/files", data=await statement.read())
        await market.post("/recon/runs")
        await market.wait()

    await market.paid(order("silks", 10_000_00))
    await market.control("bank/lines", direction="debit", narration="ODD CHARGE", amount_paise=236_00)
    await market.wait(4 * DAY)

    await market.control("bank/lines", direction="credit", narration="SOME CREDIT", amount_paise=50_00)
    await market.skip(30 * DAY)
    await morning()
    cases = {
        abs(each["amount_paise"]): each for each in await market.cases() if each["subject"].startswith("bln_")
    }
    (batch,) = (await market.get("/recon/batches"))["items"]
    case_id = cases[236_00]["id"]
    assert await warnings("adjustment", lines=charges(236_00), case_id=case_id) == ""
    assert "It books ₹23.60, and closes a case of ₹236.00." in await warnings(
        "adjustment", lines=charges(23_60), case_id=case_id
    )
    backwards = [
        {"account": "suspense", "debit_paise": 236_00},
        {"account": "other_income", "credit_paise": 236_00},
    ]
    assert "the wrong way round" in await warnings("adjustment", lines=backwards, case_id=case_id)
    credit = [
        {"account": "suspense", "debit_paise": 50_00},
        {"account": "other_income", "credit_paise": 50_00},
    ]
    assert await warnings("adjustment", lines=credit, case_id=cases[50_00]["id"]) == ""
    assert "has been received for batch" in await warnings(
        "match", bank_line=cases[50_00]["subject"], to=batch["id"]
    )

    gift = [{"account": "write_offs", "debit_paise": 5_00}, {"account": "other_income", "credit_paise": 5_00}]
    await market.approved("adjustment", lines=gift)
    assert "The very same was approved" in await warnings("adjustment", lines=gift)

    deposit = {"account": "tds_payable", "utr": "CHALLAN1"}
    assert await warnings("tax_deposit", amount_paise=10_00, **deposit) == ""
    assert f"May {year} has only ₹10.00 left to pay" in await warnings(
        "tax_deposit", amount_paise=1000_00, **deposit
    )
    await market.post("/month-locks", {"month": f"{year}-05", "despite": "A test"})
    assert "in a locked month" in await warnings("adjustment", lines=charges(1_00), day=f"{year}-05-20")
    rate = {"name": "tcs_bps", "effective_from": f"{year}-12-01", "rule": "A notice"}
    assert (
        await warnings("tax_rate", value=100, **rate),
        "four times" in await warnings("tax_rate", value=500, **rate),
    ) == ("", True)

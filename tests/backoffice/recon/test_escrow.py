"""Only the marketplace's own money leaves the escrow, and whatever else leaves it is seen."""

import asyncio

import pytest

from tests.market import bearer, order

UTR = "AXISN00000012345"


async def escrow_rows(market):
    rows = (await market.get("/reports/cover"))["rows"]
    return {row[1]: row[3] for row in rows if row[0] == "Escrow"}


async def own(market):
    return (await escrow_rows(market))["Our own, to withdraw"]


@pytest.fixture
async def settled(open_finance):
    """The escrow holds a sale of ₹1,000, less ₹23.60 in fees. ₹900 of it is the seller's."""
    finance, market = await open_finance(
        escrow_account="main", return_window_days=0, bank_accounts={"office": "50200011112222"}
    )
    await market.paid(order("silks", 1000_00))
    await finance.pass_working_days(3)
    await finance.morning()
    return finance, market


async def test_earnings_are_ours_to_withdraw_only_once_they_are_in_the_escrow(settled):
    finance, market = settled
    assert await own(market) == 76_40
    await market.paid(order("silks", 5000_00))
    assert await escrow_rows(market) == {
        "In it": 976_40,
        "Less all that we owe": -5400_00,
        "Add others' share of unsettled sales": 4500_00,
        "Our own, to withdraw": 76_40,
    }
    await market.approved("withdrawal", amount_paise=76_40, utr=UTR)
    await market.control("bank/lines", direction="debit", amount_paise=76_40, narration="SELF", utr=UTR)
    assert await own(market) == 0
    await finance.pass_working_days(3)
    await finance.morning()
    assert (await own(market), await market.cases()) == (500_00 - 118_00, [])


async def test_no_kind_of_journal_takes_more_than_our_own(settled):
    _, market = settled
    moved = {"amount_paise": 76_41, "utr": UTR}

    def adjustment(account):
        return {
            "lines": [
                {"account": account, "debit_paise": 76_41},
                {"account": "bank:main", "credit_paise": 76_41},
            ]
        }

    for kind, request in (
        ("withdrawal", moved),
        ("top_up", moved | {"to_bank_account": "office"}),
        ("tax_deposit", moved | {"account": "tds_payable"}),  # of which none is owed
        *(
            ("adjustment", adjustment(each))
            for each in ("main_books", "suspense", "bank:office", "seller_payable:wool")
        ),
    ):
        problem = await market.approval_refused(kind, **request)
        assert (problem["code"], problem["own_paise"]) == ("beyond_own_money", 76_40), request
    await market.approved("withdrawal", amount_paise=5000_00, utr=UTR, bank_account="office")


async def test_withdrawals_that_are_approved_at_once_share_one_limit(settled):
    _, market = settled
    maker, checker = [bearer(await market.operator(name, "finance")) for name in ("maker", "checker")]
    request = {"kind": "withdrawal", "reason": "Profit", "amount_paise": 30_00}
    asked = [await market.post("/approvals", request | {"utr": f"{UTR[:-1]}{n}"}, **maker) for n in range(5)]
    replies = await asyncio.gather(
        *(market.call("POST", f"/approvals/{each['id']}/approve", {}, **checker) for each in asked)
    )
    assert (sorted(each.status for each in replies), await own(market)) == ([200, 200, 409, 409, 409], 16_40)


@pytest.mark.parametrize("paise", [76_40, 76_41])
async def test_a_withdrawal_that_nobody_asked_for_is_a_case_that_only_our_own_money_can_explain(
    settled, paise
):
    finance, market = settled
    rule = {"contains": "SELF", "direction": "debit", "max_paise": 1000_00, "account": "main_books"}
    await market.approved("bank_rule", **rule)
    await market.control("bank/lines", direction="debit", amount_paise=paise, narration="SELF", utr=UTR)
    await finance.morning()
    assert await finance.found() == [("bank_line_unknown", paise)]
    if paise == 76_40:
        await market.approved("withdrawal", amount_paise=paise, utr=UTR)
        await finance.run()
        assert (await own(market), await market.cases()) == (0, [])
    else:
        assert (await market.approval_refused("withdrawal", amount_paise=paise, utr=UTR))[
            "own_paise"
        ] == 76_40
        assert (await escrow_rows(market))["SHORT in the escrow"] == -1
        lines = [
            {"account": "main_books", "debit_paise": paise},
            {"account": "suspense", "credit_paise": paise},
        ]
        assert (await market.approval_refused("adjustment", lines=lines))["own_paise"] == 76_40


async def test_a_short_escrow_still_pays_what_it_owes(settled):
    _, market = settled
    lines = [
        {"account": "promotions", "debit_paise": 500_40},
        {"account": "tds_payable", "credit_paise": 500_40},
    ]
    await market.approved("adjustment", lines=lines)
    assert (await escrow_rows(market))["SHORT in the escrow"] == -424_00
    await market.approved(
        "tax_deposit", account="tds_payable", amount_paise=510_00, liability_paise=500_40, utr=UTR
    )


async def test_a_payout_account_takes_what_is_due_to_sellers_and_is_no_way_round(open_finance):
    finance, market = await open_finance(only="cashfree", escrow_account="main", return_window_days=0)
    await market.earn("silks", 1000_00)
    await finance.pass_working_days(3)
    await finance.morning()
    top_up = {"to_bank_account": "cashfree", "utr": UTR}
    lines = [{"account": "bank:main", "debit_paise": 23_60}, {"account": "main_books", "credit_paise": 23_60}]
    await market.approved("adjustment", lines=lines)  # the aggregator's fees, made good

    assert (await market.approval_refused("top_up", amount_paise=1000_01, **top_up))[
        "code"
    ] == "beyond_own_money"
    await market.approved("top_up", amount_paise=1000_00, **top_up)
    problem = await market.approval_refused(
        "withdrawal", amount_paise=1, utr=f"{UTR[:-1]}9", bank_account="cashfree"
    )
    assert problem["code"] == "beyond_own_money"


async def test_a_batch_on_its_way_is_not_ours_to_withdraw_and_leaves_nothing_short(open_finance):
    finance, market = await open_finance(escrow_account="main", return_window_days=7)
    await market.paid(order("silks", 1000_00))
    await finance.pass_working_days(3)
    await finance.run()
    assert await escrow_rows(market) == {
        "In it": 0,
        "Less all that we owe": -900_00,
        "Add others' share of unsettled sales": 0,
        "Settled, and not ours to withdraw until it arrives": 976_40,
        "Our own, to withdraw": 0,
    }


async def test_a_sale_that_repays_a_debt_is_ours_only_once_it_arrives(open_finance):
    finance, market = await open_finance(escrow_account="main", return_window_days=7)
    await market.paid(order("silks", 1000_00))
    await finance.pass_working_days(3)
    await finance.morning()
    lines = [
        {"account": "seller_payable:wool", "debit_paise": 500_00},
        {"account": "other_income", "credit_paise": 500_00},
    ]
    await market.approved("adjustment", lines=lines)
    await market.paid(order("wool", 1000_00))
    assert await own(market) == 76_40
    await finance.pass_working_days(3)
    await finance.morning()
    assert await own(market) == 76_40 + (50_00 - 23_60) + 500_00


async def test_credits_are_bought_from_the_escrow_only_with_our_own_money(settled):
    finance, market = settled
    for paise in (50_00, 50_01):
        await market.control("bank/lines", direction="debit", amount_paise=paise, narration="RZP FEE CREDITS")
    await finance.morning()
    assert await finance.found() == [("bank_line_unknown", 50_01)]
    (case,) = await finance.cases()
    problem = await market.approval_refused(
        "match", bank_line=case["subject"], to="provider_payable:razorpay"
    )
    assert (problem["code"], problem["own_paise"]) == ("beyond_own_money", 26_40)

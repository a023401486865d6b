"""Fees that a provider does not deduct: booked once, owed, and cleared however they are paid."""

import pytest

from tests.market import order

EACH = pytest.mark.parametrize("provider", ["razorpay", "cashfree"])
SOLD = {"seller_held:silks": 900_00, "commission": 100_00}
COST = {"provider_fees": 20_00, "gst_input": 3_60}


async def billed(open_finance, provider, **options):
    """A payment of ₹1,000 has settled whole, and ₹23.60 is owed for it."""
    finance, market = await open_finance(only=provider, **options)
    await market.control("billing", provider=provider, fees="separate")
    await market.paid(order("silks", 1000_00))
    await finance.pass_working_days(2)
    return finance, market


async def debit(market, paise, narration, direction="debit"):
    await market.control("bank/lines", direction=direction, amount_paise=paise, narration=narration)


@EACH
@pytest.mark.parametrize("is_pulled", [True, False])
async def test_a_fee_that_is_billed_separately_is_a_cost_once_and_the_months_debit_clears_it(
    open_finance, provider, is_pulled
):
    finance, market = await billed(open_finance, provider, each_provider={"pull_settlements": is_pulled})
    if not is_pulled:
        await finance.fetch(provider)
    await finance.morning()
    payable = {f"provider_payable:{provider}": 23_60}
    assert await market.balances() == {"bank:main": 1000_00, **payable, **COST, **SOLD}
    (batch,) = (await market.get("/recon/batches"))["items"]
    assert (batch["status"], batch["fee_paise"], batch["billed_paise"]) == ("RECEIVED", 20_00, 23_60)
    assert await finance.fetch(provider) == (0, 1)

    await finance.pass_working_days(27)
    for _ in range(2):
        await finance.morning()
        assert await market.balances() == {"bank:main": 976_40, **COST, **SOLD}
    assert (await finance.bank_balance(), await finance.cases("all")) == (976_40, [])


@EACH
async def test_an_invoice_that_is_taken_from_a_later_batch_clears_what_was_billed(open_finance, provider):
    finance, market = await billed(open_finance, provider)
    await market.control("billing", provider=provider, fees="deducted")
    await market.paid(order("silks", 1000_00))
    await market.control("billing/collect", provider=provider, by="settlement")
    await finance.pass_working_days(2)
    await finance.morning()
    doubled = {account: 2 * paise for account, paise in (COST | SOLD).items()}
    assert await market.balances() == {"bank:main": 1952_80, **doubled}
    assert (await finance.fetch(provider), await finance.cases("all")) == ((0, 3), [])


@EACH
async def test_credits_bought_in_advance_pay_a_fee_and_a_refund(open_finance, provider):
    finance, market = await open_finance(only=provider)
    await market.control("billing/credits", provider=provider, kind="fee", amount_paise=100_00)
    await market.control("billing/credits", provider=provider, kind="refund", amount_paise=500_00)
    await finance.morning()
    assert await market.balances() == {"bank:main": -600_00, f"provider_payable:{provider}": -600_00}

    await market.reload(await market.refund(await market.paid(order("silks", 1000_00)), 200_00))
    await finance.pass_working_days(2)
    assert (await finance.morning()).waiting == 0
    assert await market.balances() == {
        "bank:main": 400_00,
        f"provider_payable:{provider}": -376_40,
        "seller_held:silks": 720_00,
        "commission": 80_00,
        **COST,
    }
    assert (await finance.fetch(provider), await finance.cases("all")) == ((0, 2), [])


async def test_credits_in_hand_do_not_make_a_case_of_another_fee_that_the_provider_collects(open_finance):
    finance, market = await billed(open_finance, "razorpay")
    await market.control("billing/credits", provider="razorpay", kind="refund", amount_paise=500_00)
    await market.control("billing/collect", provider="razorpay")
    await finance.morning()
    assert (await market.balances())["provider_payable:razorpay"] == -500_00
    assert await finance.cases("all") == []


async def test_an_invoice_may_cover_payments_that_are_yet_to_settle(open_finance):
    finance, market = await billed(open_finance, "razorpay")
    await market.paid(order("silks", 1000_00))
    await debit(market, 47_20, "NEFT DR-RAZORPAY PAYMENTS PVT LTD-Invoice June")
    await finance.morning()
    await finance.pass_working_days(2)
    await finance.morning()
    assert ("provider_payable:razorpay" in await market.balances(), await finance.cases("all")) == (False, [])


async def test_a_debit_waits_in_suspense_for_the_report_that_bills_it(open_finance):
    finance, market = await billed(open_finance, "cashfree", each_provider={"pull_settlements": False})
    await market.control("billing/collect", provider="cashfree")
    await finance.morning()
    assert ("bank_line_unknown", 23_60) in await finance.found()
    await finance.fetch("cashfree")
    await finance.run()
    assert (await market.balances(), await finance.found()) == ({"bank:main": 976_40, **COST, **SOLD}, [])


async def test_only_a_line_that_plainly_pays_what_is_owed_clears_it_and_none_clears_it_twice(open_finance):
    finance, market = await billed(open_finance, "razorpay")
    for paise, narration in (
        (23_61, "RAZORPAY FEES"),
        (1_00, "RAZORPAY ANNUAL MAINTENANCE CHARGES"),
        (2_00, "RAZORPAY PAYMENTS PVT LTD"),
        (3_00, "CASHFREE FEES"),
        (4_00, "SCHOOL FEES"),
        (23_60, "rzp_fees"),
        (23_60, "rzp_fees again"),
    ):
        await debit(market, paise, narration)
    await debit(market, 5_00, "RAZORPAY FEE REVERSAL", "credit")
    await finance.morning()
    unknown = [paise for _, paise in await finance.found()]
    assert unknown == [1_00, 2_00, 3_00, 4_00, 5_00, 23_60, 23_61]
    assert "provider_payable:razorpay" not in await market.balances()

    await finance.pass_working_days(6)  # Fees of a later week do not explain them.
    await market.paid(order("silks", 5000_00))
    await finance.pass_working_days(2)
    await finance.morning()
    assert [paise for _, paise in await finance.found()] == unknown


async def test_people_can_say_that_a_line_pays_a_provider_once_or_by_a_rule(open_finance):
    finance, market = await billed(open_finance, "razorpay")
    await debit(market, 10_00, "RAZORPAY PAYMENTS PVT LTD")
    await debit(market, 13_60, "ACH/PGBILL/0042")
    await finance.morning()
    (named,) = [case for case in await finance.cases() if "provider_payable:razorpay" in case["summary"]]
    await market.approved("match", bank_line=named["subject"], to="provider_payable:razorpay")

    rule = {"contains": "PGBILL", "direction": "debit", "max_paise": 100_00, "account": "provider_payable"}
    for wrong, field in (
        ({}, "provider"),
        ({"provider": "paytm"}, "provider"),
        ({"provider": "razorpay", "account": "bank_charges"}, "provider"),
        ({"provider": "razorpay", "gst_bps": 1800}, "gst_bps"),
    ):
        assert (await market.approval_refused("bank_rule", **rule | wrong))["field"] == field
    await market.approved("bank_rule", **rule, provider="razorpay")
    await finance.run()
    assert (await market.balances(), await finance.found()) == ({"bank:main": 976_40, **COST, **SOLD}, [])


async def test_a_rule_for_provider_fees_does_not_count_a_billed_fee_again(open_finance):
    finance, market = await billed(open_finance, "razorpay")
    await market.approved(
        "bank_rule", contains="RAZORPAY", direction="debit", max_paise=100_00, account="provider_fees"
    )
    await market.control("billing/collect", provider="razorpay")
    await finance.morning()
    assert await market.balances() == {"bank:main": 976_40, **COST, **SOLD}


@EACH
async def test_a_reversed_batch_takes_back_what_it_billed(open_finance, provider):
    finance, market = await open_finance(only=provider)
    await market.control("billing", provider=provider, fees="separate")
    await finance.plant(provider, "batch_reversed", await market.paid(order("silks", 1000_00)))
    for days in (2, 1):
        await finance.pass_working_days(days)
        await finance.morning()
    assert await market.balances() == {f"provider_receivable:{provider}": 1000_00, **SOLD}


async def test_a_payouts_fee_that_is_given_back_after_it_was_collected_makes_no_case(open_finance):
    finance, market = await open_finance(only="razorpay", return_window_days=0)
    await market.add_bank_account("silks")
    await market.earn("silks", 500_00)
    await market.control("quirks", provider="razorpay", current_account=True)
    (payout,) = await market.run_payouts()
    await finance.pass_working_days(1)
    await market.control("payouts/return", reference=payout["id"])
    await market.wait()
    await finance.morning()
    assert ((await market.balances())["provider_payable:razorpay"], await finance.cases("all")) == (-2_36, [])

    await debit(market, 2_36, "RAZORPAYX FEES REVERSAL", "credit")
    await finance.morning()
    assert ("provider_payable:razorpay" in await market.balances(), await finance.cases("all")) == (False, [])


@pytest.mark.parametrize("is_one_statement", [False, True])
async def test_fees_that_credits_have_paid_are_not_paid_again(open_finance, is_one_statement):
    finance, market = await open_finance(only="razorpay")
    await market.control("billing/credits", provider="razorpay", kind="fee", amount_paise=236_00)
    await market.paid(order("silks", 10000_00))
    await finance.pass_working_days(2)
    await (finance.run() if is_one_statement else finance.morning())
    await finance.pass_working_days(3)
    await debit(market, 236_00, "RAZORPAY PG FEES INVOICE")
    await finance.morning()
    assert await finance.found() == [("bank_line_unknown", 236_00)]
    assert "provider_payable:razorpay" not in await market.balances()


async def test_refund_credits_are_spent_by_refunds_and_not_by_fees(open_finance):
    finance, market = await open_finance(only="razorpay")
    await market.control("billing", provider="razorpay", fees="separate")
    await market.control("billing/credits", provider="razorpay", kind="refund", amount_paise=500_00)
    await market.reload(await market.refund(await market.paid(order("silks", 1000_00)), 200_00))
    await finance.pass_working_days(2)
    await finance.morning()
    await debit(market, 200_00, "RAZORPAY FEES")
    await debit(market, 23_60, "RAZORPAY FEES")
    await finance.morning()
    assert await finance.found() == [("bank_line_unknown", 200_00)]

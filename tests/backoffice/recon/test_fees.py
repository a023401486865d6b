"""An aggregator's fees, where no rate card gives their price."""

import pytest

from ekbaar.core.settings import Price
from tests.market import order


async def fee_cases(finance):
    await finance.pass_working_days(3)
    await finance.run()
    return [case for case in await finance.cases() if case["kind"] == "fee_differs"]


@pytest.mark.parametrize(
    ("provider", "rate_card"), [("razorpay", {}), ("cashfree", {}), ("razorpay", {"card": Price(bps=200)})]
)
async def test_a_fee_that_no_aggregator_charges_is_a_case_from_the_first_day(
    open_finance, provider, rate_card
):
    finance, market = await open_finance(only=provider, each_provider={"fees": rate_card})
    await market.control("fees", provider=provider, method_bps={"upi": 2000})
    await market.paid(order("silks", 1000_00))
    await market.paid(order("silks", 1000_00), method="card")
    (case,) = await fee_cases(finance)
    assert (case["amount_paise"], case["theirs"]["fee_paise"]) == (150_00, 200_00)
    assert "the fee on 1 of the payments is far above the usual" in case["summary"]
    assert (await market.balances())["provider_fees"] == 220_00
    assert [(each["id"], each["amount_paise"]) for each in await fee_cases(finance)] == [(case["id"], 150_00)]


async def test_a_fee_far_above_what_that_method_has_cost_is_a_case_and_a_little_above_is_not(open_finance):
    finance, market = await open_finance(only="razorpay", each_provider={"fees": {}})
    await market.control("fees", provider="razorpay", method_bps={"upi": 0})
    for method in ["upi_intent", "card"] * 10:
        await market.paid(order("silks", 1000_00), method=method)
    assert await fee_cases(finance) == []

    await market.control("fees", provider="razorpay", method_bps={"upi": 200, "card": 300})
    for method in ("upi_intent", "card", "wallet"):
        await market.paid(order("silks", 1000_00), method=method)
    (case,) = await fee_cases(finance)
    assert (case["amount_paise"], case["ours"], case["theirs"]["method"]) == (20_00, {"fee_paise": 0}, "upi")


async def test_a_flat_fee_on_a_small_payment_is_no_case(open_finance):
    finance, market = await open_finance(only="razorpay", each_provider={"fees": {}})
    await market.control("fees", provider="razorpay", method_bps={"netbanking": 2000, "upi": 2500})
    await market.paid(order("silks", 100_00), method="netbanking")
    await market.paid(order("silks", 2_00))
    assert await fee_cases(finance) == []


async def test_a_rate_card_outranks_what_is_usual(open_finance):
    finance, market = await open_finance(only="razorpay", each_provider={"fees": {"upi": Price(bps=900)}})
    await market.control("fees", provider="razorpay", gateway_bps=900)
    await market.paid(order("silks", 1000_00))
    assert await fee_cases(finance) == []
    await finance.plant("razorpay", "wrong_fee", await market.paid(order("silks", 1000_00)))
    (case,) = await fee_cases(finance)
    assert (case["amount_paise"], "not as the rate card says" in case["summary"]) == (5_00, True)


@pytest.mark.parametrize(("is_closed", "open_cases"), [(False, 2), (True, 0)])
async def test_an_overcharge_is_not_learnt_as_usual_while_its_case_is_open(
    open_finance, is_closed, open_cases
):
    finance, market = await open_finance(only="razorpay", each_provider={"fees": {}})

    async def sell(payments, bps):
        await market.control("fees", provider="razorpay", method_bps={"upi": bps})
        for _ in range(payments):
            await market.paid(order("silks", 1000_00))
        return await fee_cases(finance)

    assert await sell(10, 0) == []
    (case,) = await sell(1, 400)
    if is_closed:
        await market.post(f"/cases/{case['id']}/close", {"note": "It is the new price."})
    assert len(await sell(1, 400)) == open_cases

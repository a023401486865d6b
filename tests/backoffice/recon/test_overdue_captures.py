import asyncpg
import pytest

from tests.market import DAY

BY_FILE = {"pull_settlements": False}


async def order_of(market, payment):
    return (await market.checkout_of(payment))["seller_orders"][0]


@pytest.mark.parametrize("group_above", [50, 1])
async def test_an_order_is_withheld_while_its_capture_is_overdue_and_released_when_it_settles(
    open_finance, monkeypatch, group_above
):
    monkeypatch.setattr("ekbaar.backoffice.recon.checks.findings.GROUP_ABOVE", group_above)
    finance, market = await open_finance(only="razorpay", each_provider=BY_FILE)
    await market.add_bank_account("silks")
    first = await market.earn("silks", 100_00)
    await market.earn("silks", 200_00)
    await finance.pass_working_days(3)
    await finance.run()
    await market.skip(7 * DAY)
    assert await market.seller_balance("silks") == (300_00, 0, 0, 0)

    order = await order_of(market, first)
    case = await market.get(f"/cases/{order['unsettled_case_id']}")
    assert "withheld" in case["summary"]
    assert "import" in case["summary"]
    with pytest.raises(asyncpg.CheckViolationError):
        await market.sql("UPDATE seller_orders SET released_paise = 1")

    await finance.fetch("razorpay")
    await finance.run()
    assert await market.seller_balance("silks") == (0, 300_00, 0, 0)
    assert (await order_of(market, first))["unsettled_case_id"] is None


@pytest.fixture
async def left_out(open_finance):
    """One capture of two is in no batch, and its release has been taken back."""
    finance, market = await open_finance(only="razorpay", return_window_days=0)
    payment = await market.earn("silks", 100_00)
    await finance.plant("razorpay", "line_missing", payment)
    await market.earn("silks", 2_000_00)
    await finance.pass_working_days(3)
    await finance.run()
    assert await market.seller_balance("silks") == (100_00, 2_000_00, 0, 0)
    return finance, market, await order_of(market, payment)


async def owed_after_a_run(finance, market):
    await market.wait()
    owed = await market.seller_balance("silks")
    await finance.run()
    assert await market.seller_balance("silks") == owed
    return owed


async def test_closing_its_case_frees_nothing_and_two_people_release_the_order(left_out):
    finance, market, order = left_out
    await market.post(f"/cases/{order['unsettled_case_id']}/close", {"note": "Settled by hand."})
    assert await owed_after_a_run(finance, market) == (100_00, 2_000_00, 0, 0)
    with pytest.raises(asyncpg.CheckViolationError):
        await market.sql("UPDATE seller_orders SET is_settlement_waived = true, unsettled_case_id = NULL")

    approval = await market.approved("release_order", seller_order_id=order["id"])
    assert "has not settled" in approval["summary"]
    assert await owed_after_a_run(finance, market) == (0, 2_100_00, 0, 0)


async def test_an_adjustment_that_closes_its_case_frees_the_order(left_out):
    finance, market, order = left_out
    lines = [
        {"account": "provider_fees", "debit_paise": 100_00},
        {"account": "suspense", "credit_paise": 100_00},
    ]
    await market.approved("adjustment", lines=lines, case_id=order["unsettled_case_id"])
    assert await owed_after_a_run(finance, market) == (0, 2_100_00, 0, 0)


async def test_an_order_is_withheld_when_its_settlement_has_not_been_fetched_for_days(open_finance):
    finance, market = await open_finance(only="razorpay", reconcile_daily=True)
    await market.add_bank_account("silks")
    await market.fault("settlement", "http_500")
    payment = await market.earn("silks", 900_00)
    for _ in range(9):
        await market.skip(DAY)
    assert await market.seller_balance("silks") == (900_00, 0, 0, 0)
    case = await market.get(f"/cases/{(await order_of(market, payment))['unsettled_case_id']}")
    assert "not fetched" in case["summary"]

    await market.clear_faults()
    await finance.run()
    assert await market.seller_balance("silks") == (0, 900_00, 0, 0)

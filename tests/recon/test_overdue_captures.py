import asyncpg
import pytest

from tests.market import DAY

BY_FILE = {"pull_settlements": False}


async def order_of(market, payment):
    return (await market.checkout_of(payment))["seller_orders"][0]


@pytest.mark.parametrize("crowd", [50, 1])
async def test_an_order_is_withheld_while_its_capture_is_overdue_and_released_when_it_settles(
    open_finance, monkeypatch, crowd
):
    monkeypatch.setattr("ekbaar.recon.findings.CROWD", crowd)
    finance, market = await open_finance(only="razorpay", each_provider=BY_FILE)
    await market.give_account("silks")
    first = await market.earn("silks", 100_00)
    await market.earn("silks", 200_00)
    await finance.pass_working_days(3)
    await finance.run()
    await market.skip(7 * DAY)
    assert await market.owed("silks") == (300_00, 0, 0, 0)

    order = await order_of(market, first)
    case = await market.get(f"/cases/{order['unsettled_case_id']}")
    assert "withheld" in case["summary"]
    assert "import" in case["summary"]
    assert (await market.not_askable("release_order", seller_order_id=order["id"]))["code"] == "not_settled"
    with pytest.raises(asyncpg.CheckViolationError):
        await market.sql("UPDATE seller_orders SET released_paise = 1")

    await finance.fetch("razorpay")
    await finance.run()
    assert await market.owed("silks") == (0, 300_00, 0, 0)
    assert (await order_of(market, first))["unsettled_case_id"] is None


async def test_a_release_is_taken_back_for_the_one_capture_left_out_until_people_close_its_case(open_finance):
    finance, market = await open_finance(only="razorpay", return_window_days=0)
    await finance.plant("razorpay", "line_missing", await market.earn("silks", 100_00))
    await market.earn("silks", 2_000_00)
    await finance.pass_working_days(3)
    await finance.run()
    assert await market.owed("silks") == (100_00, 2_000_00, 0, 0)

    (case,) = [each for each in await market.cases() if each["kind"] == "not_settled"]
    await market.post(f"/cases/{case['id']}/close", {"note": "They have paid it by hand."})
    await market.wait()
    assert await market.owed("silks") == (0, 2_100_00, 0, 0)
    await finance.run()
    assert await market.owed("silks") == (0, 2_100_00, 0, 0)

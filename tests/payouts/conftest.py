import pytest


@pytest.fixture
async def open_payout_market(open_market):
    """A market in early May in which delivery releases money at once, and both sellers can be paid any sum."""

    async def open_payout_market(**options):
        market = await open_market(return_window_days=0, **{"payout_terms": {"minimum_paise": 0}} | options)
        await market.start_in_may()
        for seller_id in ("silks", "wool"):
            await market.add_bank_account(seller_id)
        return market

    return open_payout_market


@pytest.fixture
async def payout_market(open_payout_market):
    return await open_payout_market()


@pytest.fixture(params=["razorpay", "cashfree"])
async def each_payout_market(request, open_payout_market):
    return await open_payout_market(only=request.param)

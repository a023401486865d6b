import pytest


@pytest.fixture
async def open_shop(open_market):
    """A market in early May in which delivery releases money at once, and both sellers can be paid."""

    async def open_shop(**options):
        market = await open_market(return_window_days=0, **options)
        await market.start_in_may()
        for seller_id in ("silks", "wool"):
            await market.add_bank_account(seller_id)
        return market

    return open_shop


@pytest.fixture
async def shop(open_shop):
    return await open_shop()


@pytest.fixture(params=["razorpay", "cashfree"])
async def each_shop(request, open_shop):
    return await open_shop(only=request.param)

"""Paid orders that the shop has not acknowledged, where no subscriber says that it is the order service."""

from tests.market import DAY, HOUR, MINUTE


async def subscribe(market, open_receiver, status, **more):
    receiver = await open_receiver()
    receiver.status = status
    await market.post("/subscribers", {"name": "shop", "url": receiver.url, **more})
    return receiver


async def test_a_paid_order_that_no_subscriber_acknowledges_is_one_case_until_any_does(
    open_finance, open_receiver
):
    finance, market = await open_finance(only="razorpay")
    _, second = [await subscribe(market, open_receiver, 500) for _ in range(2)]
    await subscribe(market, open_receiver, 200, types=["payout.paid"])
    await market.paid()
    await market.refund(await market.paid(), 100_00)
    await market.skip(10 * MINUTE)
    assert (await finance.run()).open_cases == 0
    await market.skip(HOUR)
    await finance.run()
    assert await finance.found() == [("order_unacknowledged", 100_00)]
    second.status = 200
    await market.skip(DAY)
    assert (await finance.run()).open_cases == 0


async def test_an_order_that_store_credit_paid_for_must_be_acknowledged_too(open_finance, open_receiver):
    finance, market = await open_finance(only="razorpay")
    await subscribe(market, open_receiver, 500)
    await market.checkout(store_credit_paise=100_00)
    await market.skip(2 * HOUR)
    await finance.run()
    assert await finance.found() == [("order_unacknowledged", 0)]


async def test_a_shop_that_has_no_subscriber_to_paid_orders_gets_no_case(open_finance, open_receiver):
    finance, market = await open_finance(only="razorpay")
    await market.paid()
    await subscribe(market, open_receiver, 500, types=["payout.paid"])
    await market.paid()
    await market.skip(HOUR)
    assert (await finance.run()).open_cases == 0


async def test_another_subscribers_answer_does_not_stand_in_for_the_order_services(
    open_finance, open_receiver
):
    finance, market = await open_finance(only="razorpay")
    await subscribe(market, open_receiver, 200)
    await subscribe(market, open_receiver, 500, is_order_service=True)
    await market.paid()
    await market.skip(HOUR)
    await finance.run()
    assert await finance.found() == [("order_unacknowledged", 100_00)]

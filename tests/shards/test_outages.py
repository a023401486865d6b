"""A shard that is down, or that is not being drained, delays things and changes no result."""

from datetime import timedelta
from random import Random
from types import SimpleNamespace

import pytest

from ekbaar.core.errors import Unavailable
from ekbaar.core.runtime import Runtime
from ekbaar.tax.true_up import bring_months_up_to_date
from tests.market import DAY, MINUTE
from tests.shards.conftest import down, orders_go_to, paid_in, undrained


async def test_a_payment_made_in_time_does_not_expire_however_long_its_shard_is_down(open_market):
    market = await open_market(only="razorpay")
    with orders_go_to(market, 1):
        stranded = await market.pay()
    with orders_go_to(market, 2):
        abandoned = await market.checkout()
    await market.wait()
    with down(market, 1):
        await market.control("pay", reference=stranded["id"], outcome="success")
        await market.wait(40 * MINUTE)
        assert (await market.reload(abandoned))["status"] == "EXPIRED"
        assert {tries for (tries,) in await market.sql("SELECT tries FROM inbox_queue")} == {0}
    await market.wait(MINUTE)
    assert await market.events(stranded) == ["payment.succeeded"]
    assert await market.sql("TABLE stalled_messages") == []


async def test_no_month_is_closed_without_what_a_shard_has_yet_to_drain(open_market):
    market = await open_market(taxed=True)
    await market.start_in_may()
    await paid_in(market, 2)
    in_june = Runtime(SimpleNamespace(now=lambda: market.now() + timedelta(days=32)), Random(0))
    with undrained(1):
        await paid_in(market, 1)
        with pytest.raises(Unavailable, match="Shard 1"):
            await bring_months_up_to_date(market.database, in_june)
        assert await market.sql("SELECT FROM tax_months") == []
    await market.skip(32 * DAY)
    assert len(await market.sql("SELECT FROM tax_months")) == 1

"""Payouts that are booked and have not reached their provider."""

from tests.market import HOUR, MINUTE

BUYERS_ACCOUNT = {"holder_name": "A Buyer", "account_number": "5544332211", "ifsc": "SBIN0000001"}
# Longer than the waits between the first few sends.
NEXT_TRY = 2 * MINUTE
PAST_ARRIVAL = HOUR + MINUTE


async def held_up(payout_market, fault, amount_paise=100_00):
    """A sale and its payout, whose sends met the fault until the seller was paused. The fault is then cleared."""
    payment = await payout_market.earn("silks", amount_paise)
    await payout_market.fault("payout", fault)
    (payout,) = await payout_market.run_payouts()
    await set_aside(payout_market, "silks")
    assert await state(payout_market, payout) == ("PENDING", "paused")
    return payment, payout


async def set_aside(payout_market, seller_id):
    await pause(payout_market, seller_id)
    await payout_market.skip(NEXT_TRY)
    await payout_market.clear_faults()


async def pause(payout_market, seller_id="silks"):
    await payout_market.post("/payouts/pause", {"reason": "Suspected fraud", "seller_id": seller_id})


async def resume(payout_market, seller_id="silks"):
    await payout_market.post("/payouts/resume", {"seller_id": seller_id})
    await payout_market.wait()


async def state(payout_market, payout):
    payout = await payout_market.reload(payout)
    return payout["status"], payout["reason"]


async def land_late(payout_market, payout):
    """The request that got no answer reaches the provider after all."""
    ((body,),) = await payout_market.sql("SELECT body FROM payouts WHERE id = $1", payout["id"])
    await payout_market.stack.services.payouts.payout_providers.connectors[
        payout_market.provider
    ].send_payout(payout["id"], body)
    await payout_market.wait()


async def overstate(payout_market, seller_id, by_paise):
    await payout_market.sql(
        "INSERT INTO balance_changes (account, amount_paise) VALUES ($1, $2)",
        f"seller_payable:{seller_id}",
        -by_paise,
    )

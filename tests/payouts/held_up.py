"""Payouts that are booked and have not reached their provider."""

from tests.market import HOUR, MINUTE

BUYERS_ACCOUNT = {"holder_name": "A Buyer", "account_number": "5544332211", "ifsc": "SBIN0000001"}
# Longer than the waits between the first few sends.
NEXT_TRY = 2 * MINUTE
PAST_ARRIVAL = HOUR + MINUTE


async def held_up(shop, fault, amount_paise=100_00):
    """A sale and its payout, whose sends met the fault until the seller was paused. The fault is then cleared."""
    payment = await shop.earn("silks", amount_paise)
    await shop.fault("payout", fault)
    (payout,) = await shop.run_payouts()
    await set_aside(shop, "silks")
    assert await state(shop, payout) == ("PENDING", "paused")
    return payment, payout


async def set_aside(shop, seller_id):
    await pause(shop, seller_id)
    await shop.skip(NEXT_TRY)
    await shop.clear_faults()


async def pause(shop, seller_id="silks"):
    await shop.post("/payouts/pause", {"reason": "Suspected fraud", "seller_id": seller_id})


async def resume(shop, seller_id="silks"):
    await shop.post("/payouts/resume", {"seller_id": seller_id})
    await shop.wait()


async def state(shop, payout):
    payout = await shop.reload(payout)
    return payout["status"], payout["reason"]


async def land_late(shop, payout):
    """The request that got no answer reaches the provider after all."""
    ((body,),) = await shop.sql("SELECT body FROM payouts WHERE id = $1", payout["id"])
    await shop.stack.services.payouts.payout_providers.connectors[shop.provider].send_payout(
        payout["id"], body
    )
    await shop.wait()


async def overstate(shop, seller_id, by_paise):
    await shop.sql(
        "INSERT INTO balance_changes (account, amount_paise) VALUES ($1, $2)",
        f"seller_payable:{seller_id}",
        -by_paise,
    )

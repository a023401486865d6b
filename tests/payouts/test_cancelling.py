import asyncio

from tests.market import DAY, bearer
from tests.payouts.held_up import NEXT_TRY, PAST_ARRIVAL, held_up, land_late, pause, resume, state


def path(payout):
    return f"/payouts/{payout['id']}/cancel"


async def test_a_payout_that_never_left_is_cancelled_once_and_owed_again(each_payout_market):
    payout_market = each_payout_market
    _, payout = await held_up(payout_market, "http_429")
    support, finance = [bearer(await payout_market.operator(role, role)) for role in ("support", "finance")]
    assert (await payout_market.refused("POST", path(payout), **support))["status"] == 403

    replies = await asyncio.gather(*(payout_market.post(path(payout), **finance) for _ in range(3)))
    assert {(each["status"], each["reason"]) for each in replies} == {("FAILED", "cancelled")}
    await resume(payout_market)
    assert (await payout_market.seller_balance("silks"), await payout_market.provider_amounts("payouts")) == (
        (0, 100_00, 0, 0),
        [],
    )
    assert (await payout_market.events_of_seller("silks")).count("payout.failed") == 1
    (deed,) = await payout_market.sql("SELECT actor FROM trail WHERE subject_id = $1", payout["id"])
    assert "finance" in deed["actor"]


async def test_a_payout_that_the_provider_holds_or_has_ended_cannot_be_cancelled(payout_market):
    await payout_market.earn("silks", 100_00)
    await payout_market.control("payouts/mode", provider=payout_market.provider, outcome="pending")
    (payout,) = await payout_market.run_payouts()
    for _ in ("pending", "paid"):
        refusal = await payout_market.refused("POST", path(payout))
        assert (refusal["status"], refusal["code"]) == (409, "cannot_cancel")
        await payout_market.control("payouts/settle", reference=payout["id"], outcome="success")
    assert (await payout_market.refused("POST", path({"id": "pyt_none"})))["status"] == 404


async def test_a_payout_with_no_answer_is_cancelled_only_once_the_provider_says_that_it_never_came(
    each_payout_market,
):
    payout_market = each_payout_market
    _, payout = await held_up(payout_market, "drop_request")
    assert "may yet reach" in (await payout_market.refused("POST", path(payout)))["detail"]

    await payout_market.skip(PAST_ARRIVAL)
    await payout_market.fault("any", "http_500")
    assert (await payout_market.call("POST", path(payout))).status == 409
    await payout_market.clear_faults()
    assert (await payout_market.post(path(payout)))["reason"] == "cancelled"
    await resume(payout_market)
    await payout_market.skip(DAY)
    assert await payout_market.provider_amounts("payouts") == [100_00]


async def test_cancelling_finds_a_payout_that_arrived_with_no_reply(payout_market):
    _, payout = await held_up(payout_market, "drop_request")
    await payout_market.skip(PAST_ARRIVAL)
    payout_market.stack.sandbox.webhook_url += "/nowhere/at/all"
    await land_late(payout_market, payout)
    assert (await payout_market.call("POST", path(payout))).status == 409
    assert (await state(payout_market, payout), await payout_market.seller_balance("silks")) == (
        ("PAID", None),
        (0, 0, 0, 100_00),
    )


async def test_nothing_is_sent_or_cancelled_while_money_is_frozen(payout_market):
    _, payout = await held_up(payout_market, "http_429")
    await payout_market.stack.services.recovery.freezes.begin("test", None)
    await resume(payout_market)
    await payout_market.skip(NEXT_TRY)
    assert (await payout_market.call("POST", path(payout))).body["code"] == "money_frozen"
    assert (await state(payout_market, payout))[0] == "PENDING"

    await payout_market.approved("lift_freeze")
    await payout_market.skip(NEXT_TRY)
    assert await payout_market.provider_amounts("payouts") == [100_00]


async def test_a_payout_too_old_to_resend_is_not_cancelled_by_one_person_even_during_a_pause(
    open_payout_market,
):
    payout_market = await open_payout_market(only="cashfree")
    await payout_market.earn("silks", 100_00)
    await payout_market.fault("payout", "http_500")
    (payout,) = await payout_market.run_payouts()
    await payout_market.skip(2 * DAY)
    await payout_market.clear_faults()
    assert await state(payout_market, payout) == ("PENDING", "key_expired")
    assert "`give_up_payout`" in (await payout_market.refused("POST", path(payout)))["detail"]
    await pause(payout_market)
    await payout_market.skip(DAY)
    assert "`give_up_payout`" in (await payout_market.refused("POST", path(payout)))["detail"]
    await payout_market.approved("give_up_payout", payout_id=payout["id"])
    assert await state(payout_market, payout) == ("FAILED", "never_left")

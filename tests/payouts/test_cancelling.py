import asyncio

from tests.market import DAY, bearer
from tests.payouts.held_up import NEXT_TRY, PAST_ARRIVAL, held_up, land_late, pause, resume, state


def path(payout):
    return f"/payouts/{payout['id']}/cancel"


async def test_a_payout_that_never_left_is_cancelled_once_and_owed_again(each_shop):
    shop = each_shop
    _, payout = await held_up(shop, "http_429")
    support, finance = [bearer(await shop.operator(role, role)) for role in ("support", "finance")]
    assert (await shop.refused("POST", path(payout), **support))["status"] == 403

    replies = await asyncio.gather(*(shop.post(path(payout), **finance) for _ in range(3)))
    assert {(each["status"], each["reason"]) for each in replies} == {("FAILED", "cancelled")}
    await resume(shop)
    assert (await shop.seller_balance("silks"), await shop.provider_amounts("payouts")) == (
        (0, 100_00, 0, 0),
        [],
    )
    assert (await shop.events_of_seller("silks")).count("payout.failed") == 1
    (deed,) = await shop.sql("SELECT actor FROM trail WHERE subject_id = $1", payout["id"])
    assert "finance" in deed["actor"]


async def test_a_payout_that_the_provider_holds_or_has_ended_cannot_be_cancelled(shop):
    await shop.earn("silks", 100_00)
    await shop.control("payouts/mode", provider=shop.provider, outcome="pending")
    (payout,) = await shop.run_payouts()
    for _ in ("pending", "paid"):
        refusal = await shop.refused("POST", path(payout))
        assert (refusal["status"], refusal["code"]) == (409, "cannot_cancel")
        await shop.control("payouts/settle", reference=payout["id"], outcome="success")
    assert (await shop.refused("POST", path({"id": "pyt_none"})))["status"] == 404


async def test_a_payout_with_no_answer_is_cancelled_only_once_the_provider_says_that_it_never_came(each_shop):
    shop = each_shop
    _, payout = await held_up(shop, "drop_request")
    assert "may yet reach" in (await shop.refused("POST", path(payout)))["detail"]

    await shop.skip(PAST_ARRIVAL)
    await shop.fault("any", "http_500")
    assert (await shop.call("POST", path(payout))).status == 409
    await shop.clear_faults()
    assert (await shop.post(path(payout)))["reason"] == "cancelled"
    await resume(shop)
    await shop.skip(DAY)
    assert await shop.provider_amounts("payouts") == [100_00]


async def test_cancelling_finds_a_payout_that_arrived_with_no_reply(shop):
    _, payout = await held_up(shop, "drop_request")
    await shop.skip(PAST_ARRIVAL)
    shop.stack.sandbox.webhook_url += "/nowhere/at/all"
    await land_late(shop, payout)
    assert (await shop.call("POST", path(payout))).status == 409
    assert (await state(shop, payout), await shop.seller_balance("silks")) == (
        ("PAID", None),
        (0, 0, 0, 100_00),
    )


async def test_nothing_is_sent_or_cancelled_while_money_is_frozen(shop):
    _, payout = await held_up(shop, "http_429")
    await shop.stack.services.recovery.freezes.begin("test", None)
    await resume(shop)
    await shop.skip(NEXT_TRY)
    assert (await shop.call("POST", path(payout))).body["code"] == "money_frozen"
    assert (await state(shop, payout))[0] == "PENDING"

    await shop.approved("lift_freeze")
    await shop.skip(NEXT_TRY)
    assert await shop.provider_amounts("payouts") == [100_00]


async def test_a_payout_too_old_to_resend_is_not_cancelled_by_one_person_even_during_a_pause(open_shop):
    shop = await open_shop(only="cashfree")
    await shop.earn("silks", 100_00)
    await shop.fault("payout", "http_500")
    (payout,) = await shop.run_payouts()
    await shop.skip(2 * DAY)
    await shop.clear_faults()
    assert await state(shop, payout) == ("PENDING", "key_expired")
    assert "`give_up_payout`" in (await shop.refused("POST", path(payout)))["detail"]
    await pause(shop)
    await shop.skip(DAY)
    assert "`give_up_payout`" in (await shop.refused("POST", path(payout)))["detail"]
    await shop.approved("give_up_payout", payout_id=payout["id"])
    assert await state(shop, payout) == ("FAILED", "never_left")

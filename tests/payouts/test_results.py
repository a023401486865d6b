from ekbaar.payouts.rules import results
from ekbaar.providers.interface.payouts import PayoutState, PayoutUpdate
from tests.market import DAY, HOUR, MINUTE


async def kinds_of_journal(shop, payout):
    return [
        row[0]
        for row in await shop.sql("SELECT kind FROM journals WHERE cause_id = $1 ORDER BY id", payout["id"])
    ]


async def apply_update(shop, payout, state, **when):
    update = PayoutUpdate(
        id="theirs", reference=payout["id"], state=state, amount_paise=payout["amount_paise"]
    )
    await shop.stack.services.payouts.unit_of_work.apply(payout["id"], results.apply_update, update, **when)


async def test_a_return_two_days_later_reported_twice_is_reversed_once_and_its_account_not_tried_again(
    each_shop,
):
    shop = each_shop
    await shop.earn("silks", 100_00)
    before = await shop.balances()
    (payout,) = await shop.run_payouts()
    await shop.skip(2 * DAY)
    for _ in range(2):
        await shop.control("payouts/return", reference=payout["id"])
        await shop.wait()
    await shop.control("webhooks/replay", reference=payout["id"], times=3, new_event_ids=True)

    assert ((await shop.reload(payout))["status"], await shop.balances()) == ("RETURNED", before)
    assert (await kinds_of_journal(shop, payout)).count("payout_returned") == 1
    assert await shop.events_of_seller("silks") == ["payout.sent", "payout.paid", "payout.returned"]
    assert (await shop.run_payouts(), await shop.case_kinds()) == ([], ["bank_account_dead"])

    await shop.add_bank_account("silks")
    await shop.skip(2 * DAY)
    assert (await shop.provider_amounts("payouts"), await shop.cases()) == ([100_00], [])


async def test_a_failed_payout_is_owed_again_and_the_next_run_does_not_repeat_its_mistake(each_shop):
    shop = each_shop
    await shop.earn("silks", 100_00)
    await shop.control("payouts/mode", provider=shop.provider, outcome="failure", times=1)
    (failed,) = await shop.run_payouts()
    assert (await kinds_of_journal(shop, failed), await shop.case_kinds()) == (
        ["payout_sent", "payout_failed"],
        ["payout_failed"],
    )
    assert await shop.events_of_seller("silks") == ["payout.sent", "payout.failed"]

    await shop.control("payouts/mode", provider=shop.provider, outcome="failure", reason="no_imps", times=1)
    tries = [*await shop.run_payouts(), *await shop.run_payouts()]
    assert [(each["rail"], each["status"]) for each in tries] == [("IMPS", "FAILED"), ("NEFT", "PAID")]
    assert (await shop.provider_amounts("payouts"), await shop.cases()) == ([100_00], [])


async def test_an_unknown_result_stays_in_transit_and_is_resent_only_unchanged(each_shop):
    shop = each_shop
    webhook_url = shop.stack.sandbox.webhook_url
    for fault in ("drop_reply", "http_502", "drop_request"):
        shop.stack.sandbox.webhook_url = webhook_url
        await shop.earn("silks", 100_00)
        shop.stack.sandbox.webhook_url += "/nowhere/at/all"
        await shop.fault("payout", fault, times=1)
        (payout,) = await shop.run_payouts()
        assert (payout["status"], await shop.run_payouts()) == ("PENDING", [])
        await shop.skip(MINUTE)
        assert (await shop.reload(payout))["status"] == "PAID"
    sent = [(call["idempotency_key"], call["body"]) for call in await shop.calls("payout")]
    assert (len(sent), sent[2], await shop.provider_amounts("payouts")) == (4, sent[3], [100_00] * 3)
    assert payout["id"] in sent[3][1]


async def test_a_payout_pending_for_days_becomes_a_case_and_the_statement_can_resolve_it(shop):
    await shop.earn("silks", 100_00)
    await shop.control("payouts/mode", provider="razorpay", outcome="pending")
    (payout,) = await shop.run_payouts()
    await shop.skip(8 * DAY)
    assert (await shop.seller_balance("silks"), await shop.case_kinds()) == (
        (0, 0, 100_00, 0),
        ["payout_stuck"],
    )
    assert (await shop.approval_refused("give_up_payout", payout_id=payout["id"]))["code"] == "cannot_pay"

    await apply_update(shop, payout, PayoutState.PAID, at=shop.now())
    assert ((await shop.reload(payout))["status"], await shop.cases()) == ("PAID", [])
    assert len(await shop.calls("payout")) == 1


async def test_a_payout_too_old_to_resend_goes_nowhere_else_until_two_people_give_it_up(shop):
    await shop.earn("silks", 100_00)
    await shop.earn("wool", 200_00)
    await shop.fault("payout", "drop_request", times=2)
    lost, found = await shop.run_payouts()
    await shop.skip(8 * DAY)
    assert (await shop.case_kinds(), await shop.provider_amounts("payouts")) == (["payout_stuck"] * 2, [])
    assert {call["provider"] for call in await shop.calls("payout")} == {"razorpay"}

    await apply_update(shop, found, PayoutState.PENDING)
    assert (await shop.approval_refused("give_up_payout", payout_id=found["id"]))["code"] == "cannot_pay"
    await shop.approved("give_up_payout", payout_id=lost["id"])
    assert [each["status"] for each in await shop.run_payouts()] == ["PAID"]

    await apply_update(shop, lost, PayoutState.PAID, asked_at=shop.now())
    assert await shop.seller_balance("silks") == (0, -100_00, 0, 200_00)
    assert await shop.case_kinds() == ["payout_contradicted", "payout_stuck"]


async def test_a_refund_too_old_for_the_aggregator_is_paid_once_by_an_approved_transfer(shop):
    payment = await shop.earn("silks", 100_00)
    await shop.skip(190 * DAY)
    refund = await shop.reload(await shop.refund(payment, 40_00))
    assert await shop.case_kinds() == ["refund_failed"]
    request = {
        "refund_id": refund["id"],
        "holder_name": "A Buyer",
        "account_number": "5544332211",
        "ifsc": "SBIN0000001",
    }

    first = await shop.approved("refund_by_transfer", **request)
    assert "XXXXXX2211" in first["summary"]
    assert (await shop.reload(refund))["status"] == "SUCCEEDED"
    assert (await shop.approval_refused("refund_by_transfer", **request))["code"] == "wrong_refund_state"

    await shop.control("payouts/return", reference=first["result_id"])
    assert ((await shop.reload(refund))["status"], (await shop.balances())["buyer_payable"]) == (
        "FAILED",
        40_00,
    )
    await shop.control("payouts/mode", provider="razorpay", outcome="pending")
    second = await shop.approved("refund_by_transfer", **request | {"account_number": "5544332299"})
    for step in ("retry", "cancel"):
        assert (await shop.refused("POST", f"/refunds/{refund['id']}/{step}"))["code"] == "wrong_refund_state"
    await shop.control("payouts/settle", reference=second["result_id"], outcome="success")
    await shop.skip(HOUR)
    assert ((await shop.reload(refund))["status"], await shop.cases()) == ("SUCCEEDED", [])
    assert (await shop.provider_amounts("payouts"), await shop.provider_amounts("refunds")) == (
        [100_00, 40_00],
        [],
    )

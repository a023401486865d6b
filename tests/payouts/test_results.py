from ekbaar.payouts.rules import results
from ekbaar.providers.interface.payouts import PayoutState, PayoutUpdate
from tests.market import DAY, HOUR, MINUTE


async def kinds_of_journal(payout_market, payout):
    return [
        row[0]
        for row in await payout_market.sql(
            "SELECT kind FROM journals WHERE cause_id = $1 ORDER BY id", payout["id"]
        )
    ]


async def apply_update(payout_market, payout, state, **when):
    update = PayoutUpdate(
        id="theirs", reference=payout["id"], state=state, amount_paise=payout["amount_paise"]
    )
    await payout_market.stack.services.payouts.unit_of_work.apply(
        payout["id"], results.apply_update, update, **when
    )


async def test_a_return_two_days_later_reported_twice_is_reversed_once_and_its_account_not_tried_again(
    each_payout_market,
):
    payout_market = each_payout_market
    await payout_market.earn("silks", 100_00)
    before = await payout_market.balances()
    (payout,) = await payout_market.run_payouts()
    await payout_market.skip(2 * DAY)
    for _ in range(2):
        await payout_market.control("payouts/return", reference=payout["id"])
        await payout_market.wait()
    await payout_market.control("webhooks/replay", reference=payout["id"], times=3, new_event_ids=True)

    assert ((await payout_market.reload(payout))["status"], await payout_market.balances()) == (
        "RETURNED",
        before,
    )
    assert (await kinds_of_journal(payout_market, payout)).count("payout_returned") == 1
    assert sorted(await payout_market.events_of_seller("silks")) == [
        "payout.paid",
        "payout.returned",
        "payout.sent",
        "seller.bank_account_rejected",
        "seller.bank_account_verified",
    ]
    assert (await payout_market.run_payouts(), await payout_market.case_kinds()) == (
        [],
        ["bank_account_dead"],
    )

    await payout_market.add_bank_account("silks")
    await payout_market.skip(2 * DAY)
    assert (await payout_market.provider_amounts("payouts"), await payout_market.cases()) == ([100_00], [])


async def test_a_failed_payout_is_owed_again_and_the_next_run_does_not_repeat_its_mistake(each_payout_market):
    payout_market = each_payout_market
    await payout_market.earn("silks", 100_00)
    await payout_market.control("payouts/mode", provider=payout_market.provider, outcome="failure", times=1)
    (failed,) = await payout_market.run_payouts()
    assert (await kinds_of_journal(payout_market, failed), await payout_market.case_kinds()) == (
        ["payout_sent", "payout_failed"],
        ["payout_failed"],
    )
    assert (await payout_market.events_of_seller("silks"))[1:] == ["payout.sent", "payout.failed"]

    await payout_market.control(
        "payouts/mode", provider=payout_market.provider, outcome="failure", reason="no_imps", times=1
    )
    tries = [*await payout_market.run_payouts(), *await payout_market.run_payouts()]
    assert [(each["rail"], each["status"]) for each in tries] == [("IMPS", "FAILED"), ("NEFT", "PAID")]
    assert (await payout_market.provider_amounts("payouts"), await payout_market.cases()) == ([100_00], [])


async def test_an_unknown_result_stays_in_transit_and_is_resent_only_unchanged(each_payout_market):
    payout_market = each_payout_market
    webhook_url = payout_market.stack.sandbox.webhook_url
    for fault in ("drop_reply", "http_502", "drop_request"):
        payout_market.stack.sandbox.webhook_url = webhook_url
        await payout_market.earn("silks", 100_00)
        payout_market.stack.sandbox.webhook_url += "/nowhere/at/all"
        await payout_market.fault("payout", fault, times=1)
        (payout,) = await payout_market.run_payouts()
        assert (payout["status"], await payout_market.run_payouts()) == ("PENDING", [])
        await payout_market.skip(MINUTE)
        assert (await payout_market.reload(payout))["status"] == "PAID"
    sent = [(call["idempotency_key"], call["body"]) for call in await payout_market.calls("payout")]
    assert (len(sent), sent[2], await payout_market.provider_amounts("payouts")) == (4, sent[3], [100_00] * 3)
    assert payout["id"] in sent[3][1]


async def test_a_payout_pending_for_days_becomes_a_case_and_the_statement_can_resolve_it(payout_market):
    await payout_market.earn("silks", 100_00)
    await payout_market.control("payouts/mode", provider="razorpay", outcome="pending")
    (payout,) = await payout_market.run_payouts()
    await payout_market.skip(8 * DAY)
    assert (await payout_market.seller_balance("silks"), await payout_market.case_kinds()) == (
        (0, 0, 100_00, 0),
        ["payout_stuck"],
    )
    assert (await payout_market.approval_refused("give_up_payout", payout_id=payout["id"]))[
        "code"
    ] == "cannot_pay"

    await apply_update(payout_market, payout, PayoutState.PAID, at=payout_market.now())
    assert ((await payout_market.reload(payout))["status"], await payout_market.cases()) == ("PAID", [])
    assert len(await payout_market.calls("payout")) == 1


async def test_a_payout_too_old_to_resend_goes_nowhere_else_until_two_people_give_it_up(payout_market):
    await payout_market.earn("silks", 100_00)
    await payout_market.earn("wool", 200_00)
    await payout_market.fault("payout", "drop_request", times=2)
    lost, found = await payout_market.run_payouts()
    await payout_market.skip(8 * DAY)
    assert (await payout_market.case_kinds(), await payout_market.provider_amounts("payouts")) == (
        ["payout_stuck"] * 2,
        [],
    )
    assert {call["provider"] for call in await payout_market.calls("payout")} == {"razorpay"}

    await apply_update(payout_market, found, PayoutState.PENDING)
    assert (await payout_market.approval_refused("give_up_payout", payout_id=found["id"]))[
        "code"
    ] == "cannot_pay"
    await payout_market.approved("give_up_payout", payout_id=lost["id"])
    assert [each["status"] for each in await payout_market.run_payouts()] == ["PAID"]

    await apply_update(payout_market, lost, PayoutState.PAID, asked_at=payout_market.now())
    assert await payout_market.seller_balance("silks") == (0, -100_00, 0, 200_00)
    assert await payout_market.case_kinds() == ["payout_contradicted", "payout_stuck"]


async def test_a_refund_too_old_for_the_aggregator_is_paid_once_by_an_approved_transfer(payout_market):
    payment = await payout_market.earn("silks", 100_00)
    await payout_market.skip(190 * DAY)
    refund = await payout_market.reload(await payout_market.refund(payment, 40_00))
    assert await payout_market.case_kinds() == ["refund_failed"]
    request = {
        "refund_id": refund["id"],
        "holder_name": "A Buyer",
        "account_number": "5544332211",
        "ifsc": "SBIN0000001",
    }

    first = await payout_market.approved("refund_by_transfer", **request)
    assert "XXXXXX2211" in first["summary"]
    assert (await payout_market.reload(refund))["status"] == "SUCCEEDED"
    assert (await payout_market.approval_refused("refund_by_transfer", **request))[
        "code"
    ] == "wrong_refund_state"

    await payout_market.control("payouts/return", reference=first["result_id"])
    assert (
        (await payout_market.reload(refund))["status"],
        (await payout_market.balances())["buyer_payable"],
    ) == (
        "FAILED",
        40_00,
    )
    await payout_market.control("payouts/mode", provider="razorpay", outcome="pending")
    second = await payout_market.approved("refund_by_transfer", **request | {"account_number": "5544332299"})
    for step in ("retry", "cancel"):
        assert (await payout_market.refused("POST", f"/refunds/{refund['id']}/{step}"))[
            "code"
        ] == "wrong_refund_state"
    await payout_market.control("payouts/settle", reference=second["result_id"], outcome="success")
    await payout_market.skip(HOUR)
    assert ((await payout_market.reload(refund))["status"], await payout_market.cases()) == ("SUCCEEDED", [])
    assert (
        await payout_market.provider_amounts("payouts"),
        await payout_market.provider_amounts("refunds"),
    ) == (
        [100_00, 40_00],
        [],
    )

import pytest

from tests.market import DAY, HOUR, MINUTE, eventually, order


async def two_seller_sale(market):
    payment = await market.paid(order("silks", 600_00), order("wool", 400_00))
    silks, wool = (each["id"] for each in (await market.checkout_of(payment))["seller_orders"])
    return payment, silks, wool


async def test_a_full_refund_undoes_the_sale(solo):
    payment, _, _ = await two_seller_sale(solo)
    refund = await solo.refund(payment, 1000_00)
    assert refund["status"] == "PENDING"
    refund = await solo.reload(refund)
    assert refund["status"] == "SUCCEEDED"
    assert refund["provider_refund_id"] is not None
    assert (await solo.reload(payment))["refunded_paise"] == 1000_00
    assert (await solo.provider_amounts("refunds"), await solo.balances()) == ([1000_00], {})
    assert await solo.events(payment) == ["payment.succeeded", "refund.started", "refund.succeeded"]


async def test_part_refunds_give_commission_back_in_proportion_and_add_up_to_the_whole(solo):
    payment = await solo.paid(order("silks", 100_00, commission_paise=10_01))
    left = []
    for paise in (33_33, 33_33, 33_34):
        await solo.reload(await solo.refund(payment, paise))
        left.append((await solo.balances()).get("commission", 0))
    assert left == [6_67, 3_34, 0]
    assert (await solo.provider_amounts("refunds"), await solo.balances()) == ([33_33, 33_33, 33_34], {})


async def test_a_part_refund_of_several_sellers_must_say_whose_and_stay_within_it(market):
    payment, silks, wool = await two_seller_sale(market)
    path = f"/payments/{payment['id']}/refunds"
    assert (await market.refused("POST", path, {"amount_paise": 100_00}))["field"] == "seller_order_id"
    assert (await market.refused("POST", path, {"amount_paise": 1_00, "seller_order_id": "x"}))[
        "status"
    ] == 400
    too_much = await market.refused("POST", path, {"amount_paise": 400_01, "seller_order_id": wool})
    assert (too_much["code"], too_much["refundable_paise"]) == ("refund_too_large", 400_00)

    await market.refund(payment, 400_00, seller_order_id=wool)
    (share,) = (await market.refund(payment, 100_00))["seller_orders"]
    assert (share["seller_order_id"], share["seller_id"], share["amount_paise"]) == (silks, "silks", 100_00)
    assert "seller_held:wool" not in await market.balances()


async def test_only_captured_money_and_at_least_a_rupee_can_be_refunded(market):
    pending, paid = await market.pay(), await market.paid()
    problem = await market.refused("POST", f"/payments/{pending['id']}/refunds", {"amount_paise": 1_00})
    assert problem["code"] == "payment_not_refundable"
    for paise in (0, -1, 99, 100_01):
        problem = await market.refused("POST", f"/payments/{paid['id']}/refunds", {"amount_paise": paise})
        assert problem["field"] == "amount_paise"


async def test_a_refunds_key_gives_the_same_refund(market):
    payment = await market.paid()
    refund = await market.reload(await market.refund(payment, 100_00, key="k"))
    path = f"/payments/{payment['id']}/refunds"
    again = await market.call("POST", path, {"amount_paise": 100_00}, key="k")
    assert (again.body, again.headers["Idempotent-Replayed"]) == (refund, "true")
    assert (await market.refused("POST", path, {"amount_paise": 1_00}, key="k"))[
        "code"
    ] == "idempotency_key_reused"


async def test_a_pending_refund_counts_against_the_cap_and_a_check_finds_its_result(solo):
    payment = await solo.paid()
    await solo.control("refunds/mode", provider=solo.provider, outcome="pending")
    refund = await solo.reload(await solo.refund(payment, 60_00))
    assert (refund["status"], (await solo.balances())["buyer_payable"]) == ("PENDING", 60_00)
    problem = await solo.refused("POST", f"/payments/{payment['id']}/refunds", {"amount_paise": 60_00})
    assert problem["refundable_paise"] == 40_00
    assert (await solo.refused("POST", f"/refunds/{refund['id']}/cancel"))["code"] == "wrong_refund_state"

    await solo.wait(16 * DAY)
    assert await solo.case_kinds() == ["refund_stuck"]
    await solo.control("refunds/settle", reference=payment["id"], outcome="success", webhooks=False)
    await solo.wait(2 * DAY)
    assert ((await solo.reload(refund))["status"], await solo.cases()) == ("SUCCEEDED", [])
    assert len(await solo.calls("refund")) == 1


async def test_a_refunds_webhook_that_beats_our_reply_makes_one_refund(solo):
    payment = await solo.paid()
    await solo.fault("refund", "hold_reply", times=1)
    refund = await solo.refund(payment, 60_00)

    async def has_succeeded():
        return (await solo.get(f"/refunds/{refund['id']}"))["status"] == "SUCCEEDED"

    await eventually(has_succeeded)
    assert (await solo.control("faults/release"))["released"] == 1
    (refund,) = (await solo.reload(payment))["refunds"]
    assert refund["provider_refund_id"] == (await solo.control("books", "GET"))["refunds"][0]["id"]
    assert await solo.journals(payment) == ["capture", "fees", "refund_asked", "refund_done"]


@pytest.mark.parametrize("fault", ["drop_reply", "http_502"])
async def test_a_refund_whose_reply_is_lost_is_found_and_not_sent_again(solo, fault):
    payment = await solo.paid()
    solo.stack.sandbox.webhook_url += "/nowhere/at/all"
    await solo.fault("refund", fault, times=1)
    refund = await solo.reload(await solo.refund(payment, 40_00))
    assert refund["status"] == "PENDING"
    await solo.wait(MINUTE)
    assert (await solo.reload(refund))["status"] == "SUCCEEDED"
    assert (len(await solo.calls("refund")), await solo.provider_amounts("refunds")) == (1, [40_00])


async def test_a_refund_that_never_arrived_is_looked_up_and_resent_unchanged(solo):
    payment = await solo.paid()
    await solo.fault("refund", "drop_request", times=2)
    refund = await solo.refund(payment, 40_00)
    await solo.wait(MINUTE)
    calls = [call for call in await solo.calls() if "refund" in call["path"]]
    assert [call["method"] for call in calls] == ["POST", "GET", "POST", "GET", "POST"]
    assert len({(call["idempotency_key"], call["body"]) for call in calls[::2]}) == 1
    assert ((await solo.reload(refund))["status"], await solo.provider_amounts("refunds")) == (
        "SUCCEEDED",
        [40_00],
    )


async def test_a_refund_whose_resend_is_rejected_cannot_be_retried_while_the_first_request_may_arrive(solo):
    payment = await solo.paid()
    await solo.fault("refund", "drop_request", times=1)
    await solo.fault("refund", "http_400", times=1)
    refund = await solo.refund(payment, 40_00)
    await solo.wait(59 * MINUTE)
    assert (await solo.reload(refund))["pending_reason"] == "may_yet_arrive"
    assert (await solo.refused("POST", f"/refunds/{refund['id']}/retry"))["status"] == 409
    await solo.wait(2 * MINUTE)
    assert (await solo.case_kinds(), len(await solo.calls("refund"))) == (["refund_failed"], 2)


async def test_a_webhook_that_ends_a_refund_closes_the_case_of_its_failing_checks(solo):
    payment = await solo.paid()
    await solo.control("refunds/mode", provider=solo.provider, outcome="pending")
    await solo.reload(await solo.refund(payment, 40_00))
    await solo.fault("any", "drop_request")
    await solo.wait(3 * HOUR)
    assert await solo.case_kinds() == ["calls_failing"]
    await solo.control("refunds/settle", reference=payment["id"], outcome="success")
    await solo.wait()
    assert await solo.cases() == []


async def test_past_its_keys_lifetime_a_refund_is_not_resent_until_a_person_says_so(solo):
    payment = await solo.paid()
    await solo.fault("any", "drop_request")
    refund = await solo.refund(payment, 40_00)
    await solo.wait(25 * HOUR)
    await solo.clear_faults()
    await solo.wait(DAY)
    assert (await solo.reload(refund))["pending_reason"] == "key_expired"
    assert (len(await solo.calls("refund")), await solo.case_kinds()) == (1, ["refund_stuck"])

    await solo.post(f"/refunds/{refund['id']}/retry")
    assert ((await solo.reload(refund))["status"], await solo.cases()) == ("SUCCEEDED", [])
    assert await solo.provider_amounts("refunds") == [40_00]


async def test_a_refund_waits_out_a_low_balance_however_long(market):
    payment = await market.paid()
    await market.fault("refund", "low_balance")
    refund = await market.refund(payment, 40_00)
    await market.wait(2 * DAY)
    assert await market.case_kinds() == ["refund_stuck"]
    await market.clear_faults()
    await market.wait(HOUR)
    assert ((await market.reload(refund))["status"], await market.cases()) == ("SUCCEEDED", [])


async def test_a_failed_refund_stays_owed_and_is_retried_under_a_new_reference(solo):
    payment = await solo.paid()
    await solo.control("refunds/mode", provider=solo.provider, outcome="failure", times=1)
    refund = await solo.reload(await solo.refund(payment, 100_00))
    assert (refund["status"], (await solo.reload(payment))["refundable_paise"]) == ("FAILED", 0)
    assert await solo.balances() == {f"provider_receivable:{solo.provider}": 100_00, "buyer_payable": 100_00}

    await solo.wait(2 * HOUR)
    refund = await solo.reload(refund)
    assert (refund["status"], refund["tries"], await solo.provider_amounts("refunds")) == (
        "SUCCEEDED",
        2,
        [100_00],
    )
    assert await solo.events(payment) == [
        "payment.succeeded",
        "refund.started",
        "refund.failed",
        "refund.succeeded",
    ]


async def test_a_refund_that_keeps_failing_becomes_a_case_and_only_cancelling_gives_it_back(solo):
    payment = await solo.paid()
    before = await solo.balances()
    await solo.control("refunds/mode", provider=solo.provider, outcome="failure")
    refund = await solo.refund(payment, 33_33)
    await solo.wait(3 * DAY)
    (case,) = await solo.cases()
    assert (case["kind"], case["amount_paise"], case["ours"]["tries"]) == ("refund_failed", 33_33, 3)
    assert case["age_seconds"] > 2 * DAY
    assert (await solo.balances())["buyer_payable"] == 33_33

    for _ in range(2):
        assert (await solo.post(f"/refunds/{refund['id']}/cancel"))["status"] == "CANCELLED"
    assert (await solo.balances(), await solo.cases()) == (before, [])
    assert (await solo.reload(payment))["refundable_paise"] == 100_00


async def test_a_refund_that_is_refused_outright_is_not_retried(solo):
    payment = await solo.paid()
    await solo.fault("refund", "http_400")
    refund = await solo.refund(payment, 100_00)
    await solo.wait(DAY)
    assert ((await solo.reload(refund))["status"], len(await solo.calls("refund"))) == ("FAILED", 1)
    assert await solo.case_kinds() == ["refund_failed"]


async def test_a_finished_refund_that_bounces_is_owed_again(solo):
    payment = await solo.paid()
    refund = await solo.reload(await solo.refund(payment, 100_00))
    await solo.control("refunds/settle", reference=payment["id"], outcome="failure")
    await solo.control("webhooks/replay", reference=payment["id"], times=2, new_event_ids=True)
    assert ((await solo.reload(refund))["status"], (await solo.balances())["buyer_payable"]) == (
        "FAILED",
        100_00,
    )
    await solo.wait(2 * HOUR)
    assert (await solo.journals(payment))[3:] == ["refund_done", "refund_bounced", "refund_done"]
    assert (await solo.provider_amounts("refunds"), await solo.balances()) == ([100_00], {})


async def test_a_dashboard_refund_is_booked_once_and_counts_against_the_cap(solo):
    payment = await solo.paid()
    await solo.control("refunds", reference=payment["id"], amount_paise=70_00)
    await solo.control("webhooks/replay", reference=payment["id"], times=3, new_event_ids=True)
    (refund,) = (await solo.reload(payment))["refunds"]
    assert (refund["origin"], refund["status"], await solo.cases()) == ("provider", "SUCCEEDED", [])
    assert (await solo.balances())["seller_held:silks"] == 27_00
    problem = await solo.refused("POST", f"/payments/{payment['id']}/refunds", {"amount_paise": 30_01})
    assert problem["refundable_paise"] == 30_00


async def test_a_dashboard_refund_that_could_be_either_sellers_waits_in_suspense(solo):
    payment, silks, _ = await two_seller_sale(solo)
    await solo.control("refunds", reference=payment["id"], amount_paise=300_00)
    await solo.wait()
    (case,) = await solo.cases()
    assert (case["kind"], (await solo.balances())["suspense"]) == ("refund_unassigned", 300_00)

    path, share = f"/refunds/{case['subject']}/assign", {"seller_order_id": silks, "amount_paise": 200_00}
    assert (await solo.refused("POST", path, {"seller_orders": [share]}))["status"] == 400
    await solo.post(path, {"seller_orders": [share], "marketplace_paise": 100_00})
    balances = await solo.balances()
    assert (balances["seller_held:silks"], balances["refund_losses"], "suspense" in balances) == (
        360_00,
        100_00,
        False,
    )
    assert await solo.cases() == []
    assert (await solo.refused("POST", path, {"marketplace_paise": 300_00}))["status"] == 409


async def test_a_failed_refund_that_somebody_pays_on_the_dashboard_is_not_paid_again(solo):
    payment = await solo.paid()
    await solo.control("refunds/mode", provider=solo.provider, outcome="failure", times=1)
    refund = await solo.reload(await solo.refund(payment, 100_00))
    await solo.control("refunds", reference=payment["id"], webhooks=False)
    await solo.wait(DAY)
    assert [(each["id"], each["status"]) for each in (await solo.reload(payment))["refunds"]] == [
        (refund["id"], "SUCCEEDED")
    ]
    assert (await solo.provider_amounts("refunds"), await solo.balances(), await solo.cases()) == (
        [100_00],
        {},
        [],
    )


async def test_a_dashboard_refund_stops_the_automatic_retry_of_a_failed_one(market):
    payment = await market.paid()
    await market.control("refunds/mode", provider="razorpay", outcome="failure", times=1)
    assert (await market.reload(await market.refund(payment, 40_00)))["next_try_at"] is not None
    await market.control("refunds", reference=payment["id"], amount_paise=40_00)
    await market.skip(DAY)
    assert await market.provider_amounts("refunds") == [40_00]
    assert await market.case_kinds() == ["refund_failed", "refund_unassigned"]


async def test_a_refund_that_awaits_approval_at_cashfree_is_pending_with_no_case(open_market):
    market = await open_market(only="cashfree")
    await market.control("quirks", provider="cashfree", refunds_need_approval=True)
    payment = await market.paid()
    refund = await market.refund(payment, 40_00)
    await market.wait(DAY)
    assert (await market.reload(refund))["pending_reason"] == "at_aggregator"
    await market.control("refunds/settle", reference=payment["id"], outcome="success")
    assert ((await market.reload(refund))["status"], await market.cases()) == ("SUCCEEDED", [])

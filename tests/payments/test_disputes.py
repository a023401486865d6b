import io

import pytest

from tests.market import DAY, HOUR, order

PDF = {"Content-Type": "application/pdf"}


async def dispute(market, payment, status, **more):
    await market.control("disputes", reference=payment["id"], status=status, **more)
    return (await market.reload(payment))["disputes"][-1]


async def two_seller_sale(market):
    return await market.paid(order("silks", 600_00), order("wool", 400_00))


async def test_a_chargeback_is_booked_when_that_aggregator_takes_the_money(solo):
    payment = await solo.paid()
    opened = await dispute(solo, payment, "open")
    assert opened["taken_paise"] == {"razorpay": 0, "cashfree": 100_00}[solo.provider]
    assert opened["respond_by"] is not None
    assert await solo.case_kinds() == ["dispute_needs_answer"]
    assert (await dispute(solo, payment, "lost"))["taken_paise"] == 100_00
    assert await solo.journals(payment) == ["capture", "fees", "chargeback"]
    assert await solo.events(payment) == ["payment.succeeded", "dispute.opened", "dispute.lost"]
    assert (await solo.balances(), await solo.cases()) == (
        {"commission": 10_00, "chargeback_losses": 10_00},
        [],
    )


async def test_a_win_after_a_loss_restores_exactly_what_was_taken(solo):
    payment = await two_seller_sale(solo)
    before = await solo.balances()
    for _ in range(2):
        await dispute(solo, payment, "open", amount_paise=333_33)
        lost = await dispute(solo, payment, "lost")
        assert [share["amount_paise"] for share in lost["seller_orders"]] == [200_00, 133_33]
        await dispute(solo, payment, "won")
        await solo.control("webhooks/replay", reference=payment["id"], times=2, new_event_ids=True)
        await solo.wait()
        assert await solo.balances() == before
    assert (await solo.journals(payment))[2:] == ["chargeback", "chargeback_reversed"] * 2
    assert (await solo.events(payment))[1:] == ["dispute.opened", "dispute.lost", "dispute.won"] * 2


async def test_a_setting_puts_chargebacks_on_the_marketplace(open_market):
    market = await open_market(chargebacks_borne_by="marketplace")
    await dispute(market, await market.paid(), "lost")
    assert await market.balances() == {
        "seller_held:silks": 90_00,
        "commission": 10_00,
        "chargeback_losses": 100_00,
    }


@pytest.mark.parametrize("status", ["open", "lost"])
async def test_disputed_money_cannot_be_refunded(solo, status):
    payment = await solo.paid()
    await dispute(solo, payment, status)
    problem = await solo.refused("POST", f"/payments/{payment['id']}/refunds", {"amount_paise": 1_00})
    assert (problem["code"], problem["refundable_paise"]) == ("payment_disputed", 0)
    await dispute(solo, payment, "won")
    assert (await solo.reload(await solo.refund(payment, 100_00)))["status"] == "SUCCEEDED"


async def test_a_refund_in_flight_and_a_full_chargeback_are_both_booked_with_a_case(solo):
    payment = await solo.paid()
    await solo.control("refunds/mode", provider=solo.provider, outcome="pending")
    await solo.reload(await solo.refund(payment, 100_00))
    await dispute(solo, payment, "lost")
    await solo.control("refunds/settle", reference=payment["id"], outcome="success")
    await solo.wait()
    assert await solo.balances() == {
        f"provider_receivable:{solo.provider}": -100_00,
        "chargeback_losses": 100_00,
    }
    (case,) = await solo.cases()
    assert (case["kind"], case["amount_paise"]) == ("returned_too_much", 100_00)

    await dispute(solo, payment, "won")
    assert (await solo.balances(), await solo.cases()) == ({}, [])


async def test_an_unsent_refund_is_held_while_the_money_is_disputed(solo):
    payment = await solo.paid()
    await solo.control("refunds/mode", provider=solo.provider, outcome="failure", times=1)
    refund = await solo.reload(await solo.refund(payment, 100_00))
    await dispute(solo, payment, "open")
    await solo.wait(DAY)
    assert (len(await solo.calls("refund")), "refund_stuck" in await solo.case_kinds()) == (1, True)
    await dispute(solo, payment, "won")
    assert ((await solo.reload(refund))["status"], await solo.cases()) == ("SUCCEEDED", [])


async def test_a_refund_after_a_part_chargeback_never_takes_more_than_the_sale_gave(solo):
    payment = await solo.paid()
    await dispute(solo, payment, "lost", amount_paise=50_00)
    assert (await solo.balances())["seller_held:silks"] == 40_00
    await solo.reload(await solo.refund(payment, 50_00))
    assert await solo.balances() == {"commission": 5_00, "chargeback_losses": 5_00}
    await dispute(solo, payment, "won")
    assert (await solo.balances())["seller_held:silks"] == 45_00


async def test_a_chargeback_on_a_late_payment_comes_out_of_the_buyers_own_money(solo):
    payment = await solo.pay()
    await solo.wait(16 * 60)
    await solo.finish(payment)
    await dispute(solo, payment, "lost")
    assert (await solo.refused("POST", f"/payments/{payment['id']}/accept"))["code"] == "payment_disputed"
    await solo.wait(HOUR)
    assert (await solo.balances(), await solo.provider_amounts("refunds")) == ({}, [])
    await dispute(solo, payment, "won")
    assert (await solo.balances(), await solo.provider_amounts("refunds")) == ({}, [100_00])


async def test_a_lost_dispute_whose_webhook_is_lost_is_found_within_a_day(solo):
    payment = await solo.paid()
    await dispute(solo, payment, "open")
    assert (await dispute(solo, payment, "lost", webhooks=False))["status"] == "OPEN"
    await solo.wait(DAY + HOUR)
    assert (await solo.get("/disputes?status=LOST"))["items"] == (await solo.reload(payment))["disputes"]


async def test_a_contest_sends_its_evidence_to_the_aggregator_once(solo):
    opened = await dispute(solo, await solo.paid(), "open")
    path = f"/disputes/{opened['id']}"
    upload = f"{path}/evidence?kind=shipping_proof&filename=pod.pdf"
    evidence = await solo.post(upload, data=b"%PDF-1.4" + b" " * 2_000_000, headers=PDF)
    body = {"summary": "Delivered and signed for.", "evidence_ids": [evidence["id"]]}
    assert (await solo.refused("POST", f"{path}/contest", {**body, "evidence_ids": ["evd_x"]}))[
        "status"
    ] == 400

    for _ in range(2):
        await solo.post(f"{path}/contest", body)
        assert (await solo.reload(opened))["status"] == "UNDER_REVIEW"
    assert sum(call["path"].endswith("/documents") for call in await solo.calls()) == 1
    assert await solo.cases() == []
    assert (await solo.refused("POST", f"{path}/accept"))["code"] == "dispute_not_open"


async def test_evidence_must_be_a_file_of_a_kind_and_size_that_aggregators_take(market):
    opened = await dispute(market, await market.paid(), "open")
    upload = f"/disputes/{opened['id']}/evidence?kind=other&filename=a.pdf"
    for data, headers, field in [
        (b"", PDF, "body"),
        (b"x" * (10 * 1024 * 1024 + 1), PDF, "body"),
        (b"<html>", {"Content-Type": "text/html"}, "Content-Type"),
    ]:
        assert (await market.refused("POST", upload, data=io.BytesIO(data), headers=headers))[
            "field"
        ] == field


async def test_an_acceptance_survives_an_outage(solo):
    opened = await dispute(solo, await solo.paid(), "open")
    await solo.fault("dispute", "http_500")
    await solo.post(f"/disputes/{opened['id']}/accept")
    await solo.wait(60)
    await solo.clear_faults()
    await solo.wait(HOUR)
    accepted = await solo.reload(opened)
    assert (accepted["status"], accepted["taken_paise"]) == ("LOST", 100_00)
    assert await solo.provider_amounts("chargebacks") == [100_00]


async def test_a_retrieval_and_its_chargeback_claim_the_payment_once(solo):
    payment = await solo.paid()
    await dispute(solo, payment, "open", phase="retrieval")
    await dispute(solo, payment, "lost", again=True)
    assert (await solo.reload(payment))["disputed_paise"] == 100_00
    assert await solo.case_kinds() == ["dispute_needs_answer"]


async def test_two_chargebacks_of_the_whole_payment_take_no_more_from_the_seller_than_the_sale_gave(solo):
    payment = await solo.paid()
    first = await dispute(solo, payment, "lost")
    await dispute(solo, payment, "lost", again=True)
    assert (await solo.balances())["chargeback_losses"] == 110_00
    assert [(each["kind"], each["amount_paise"]) for each in await solo.cases()] == [
        ("returned_too_much", 100_00)
    ]
    await dispute(solo, payment, "won", id=first["provider_dispute_id"])
    assert (await solo.balances(), await solo.cases()) == (
        {"commission": 10_00, "chargeback_losses": 10_00},
        [],
    )

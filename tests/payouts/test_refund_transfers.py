import pytest

from tests.market import DAY, HOUR
from tests.payouts.held_up import BUYERS_ACCOUNT, resume, set_aside, state


async def transfer(shop, refund):
    approval = await shop.approved("refund_by_transfer", refund_id=refund["id"], **BUYERS_ACCOUNT)
    return {"id": approval["result_id"]}


async def held_up_transfer(shop, refund):
    await shop.fault("payout", "http_429")
    payout = await transfer(shop, refund)
    await set_aside(shop, None)
    return payout


async def prove_paid(shop, payout):
    await shop.control("payouts/revive", reference=payout["id"])
    await shop.wait()


async def status(shop, refund):
    return (await shop.reload(refund))["status"]


@pytest.fixture
async def refund(shop):
    """It is too old for the aggregator. Another is owed on the same checkout, so the entries alone would allow two."""
    payment = await shop.paid()
    await shop.skip(190 * DAY)
    await shop.refund(payment, 50_00)
    return await shop.reload(await shop.refund(payment, 40_00))


@pytest.fixture
async def failed(shop, refund):
    await shop.control("payouts/mode", provider=shop.provider, outcome="failure", times=1)
    payout = await transfer(shop, refund)
    assert await status(shop, refund) == "FAILED"
    return payout


async def cases_about(shop, refund):
    return [each["kind"] for each in await shop.cases() if each["subject"] == refund["id"]]


async def test_a_failed_transfer_that_proves_paid_completes_its_refund(shop, refund, failed):
    await prove_paid(shop, failed)
    assert (await status(shop, refund), await cases_about(shop, refund)) == ("SUCCEEDED", [])
    assert (await shop.events(refund)).count("refund.succeeded") == 1
    again = await shop.approval_refused("refund_by_transfer", refund_id=refund["id"], **BUYERS_ACCOUNT)
    assert again["code"] == "wrong_refund_state"
    assert (await shop.refused("POST", f"/refunds/{refund['id']}/retry"))["code"] == "wrong_refund_state"


async def test_a_revived_transfer_stops_a_second_transfer_that_is_booked(shop, refund, failed):
    second = await held_up_transfer(shop, refund)
    await prove_paid(shop, failed)
    assert await shop.audit_faults() == []
    await resume(shop, None)
    assert (await state(shop, second), await status(shop, refund)) == (
        ("FAILED", "no_longer_owed"),
        "SUCCEEDED",
    )
    assert (await shop.provider_amounts("payouts"), await cases_about(shop, refund)) == ([40_00], [])


async def test_a_revived_transfer_stops_a_retry_that_has_yet_to_reach_the_aggregator(shop, refund, failed):
    await shop.fault("refund", "http_429")
    await shop.post(f"/refunds/{refund['id']}/retry")
    assert await status(shop, refund) == "PENDING"
    await prove_paid(shop, failed)
    calls = len(await shop.calls("refund"))
    await shop.skip(HOUR)
    assert (await status(shop, refund), len(await shop.calls("refund"))) == ("SUCCEEDED", calls)
    assert await cases_about(shop, refund) == []


async def test_a_retry_that_may_be_at_the_aggregator_is_not_resent_and_is_a_case(shop, refund, failed):
    await shop.fault("refund", "drop_request")
    await shop.post(f"/refunds/{refund['id']}/retry")
    await shop.wait()
    await prove_paid(shop, failed)
    calls = len(await shop.calls("refund"))
    await shop.skip(HOUR)
    assert (await status(shop, refund), len(await shop.calls("refund"))) == ("SUCCEEDED", calls)
    assert await cases_about(shop, refund) == ["refund_mispaid"]


async def test_two_transfers_that_are_both_paid_are_a_case_and_one_return_leaves_the_refund_paid(
    shop, refund, failed
):
    second = await transfer(shop, refund)
    await prove_paid(shop, failed)
    assert (await cases_about(shop, refund), await shop.audit_faults()) == (["refund_mispaid"], [])

    await shop.control("payouts/return", reference=second["id"])
    assert (await status(shop, refund), await cases_about(shop, refund)) == ("SUCCEEDED", [])


async def test_a_transfer_that_proves_paid_after_its_refund_was_cancelled_is_a_case(shop, refund, failed):
    await shop.approved("cancel_refund", refund_id=refund["id"])
    await prove_paid(shop, failed)
    assert (await status(shop, refund), await cases_about(shop, refund)) == ("CANCELLED", ["refund_mispaid"])


async def test_a_transfer_is_not_sent_once_a_dispute_claims_the_same_money(shop, refund):
    payout = await held_up_transfer(shop, refund)
    await shop.control("disputes", reference=refund["payment_id"], status="open")
    await shop.wait()
    await resume(shop, None)
    assert (await state(shop, payout), await status(shop, refund)) == (("FAILED", "no_longer_owed"), "FAILED")


async def test_a_cancelled_transfer_leaves_its_refund_owed(shop, refund):
    payout = await held_up_transfer(shop, refund)
    await shop.post(f"/payouts/{payout['id']}/cancel")
    assert (await status(shop, refund), await cases_about(shop, refund)) == ("FAILED", ["refund_failed"])


async def test_a_refund_whose_money_went_in_paying_another_twice_is_refused_when_asked_for(
    shop, refund, failed
):
    await transfer(shop, refund)
    await prove_paid(shop, failed)
    ((other_id,),) = await shop.sql("SELECT id FROM refunds WHERE id <> $1", refund["id"])
    refusal = await shop.approval_refused("refund_by_transfer", refund_id=other_id, **BUYERS_ACCOUNT)
    assert refusal["code"] == "cannot_pay"
    assert all(each in refusal["detail"] for each in ("₹10.00", "`refund_mispaid`", "`adjustment`"))
    assert (await status(shop, {**refund, "id": other_id}), len(await shop.payouts())) == ("FAILED", 2)

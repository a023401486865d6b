import pytest

from tests.market import DAY, HOUR
from tests.payouts.held_up import BUYERS_ACCOUNT, resume, set_aside, state


async def transfer(payout_market, refund):
    approval = await payout_market.approved("refund_by_transfer", refund_id=refund["id"], **BUYERS_ACCOUNT)
    return {"id": approval["result_id"]}


async def held_up_transfer(payout_market, refund):
    await payout_market.fault("payout", "http_429")
    payout = await transfer(payout_market, refund)
    await set_aside(payout_market, None)
    return payout


async def prove_paid(payout_market, payout):
    await payout_market.control("payouts/revive", reference=payout["id"])
    await payout_market.wait()


async def status(payout_market, refund):
    return (await payout_market.reload(refund))["status"]


async def assert_paid_and_not_resent(payout_market, refund):
    calls = len(await payout_market.calls("refund"))
    await payout_market.skip(HOUR)
    assert (await status(payout_market, refund), len(await payout_market.calls("refund"))) == (
        "SUCCEEDED",
        calls,
    )


@pytest.fixture
async def refund(payout_market):
    """It is too old for the aggregator. Another is owed on the same checkout, so the entries alone would allow two."""
    payment = await payout_market.paid()
    await payout_market.skip(190 * DAY)
    await payout_market.refund(payment, 50_00)
    return await payout_market.reload(await payout_market.refund(payment, 40_00))


@pytest.fixture
async def failed(payout_market, refund):
    await payout_market.control("payouts/mode", provider=payout_market.provider, outcome="failure", times=1)
    payout = await transfer(payout_market, refund)
    assert await status(payout_market, refund) == "FAILED"
    return payout


async def cases_about(payout_market, refund):
    return [each["kind"] for each in await payout_market.cases() if each["subject"] == refund["id"]]


async def test_a_failed_transfer_that_proves_paid_completes_its_refund(payout_market, refund, failed):
    await prove_paid(payout_market, failed)
    assert (await status(payout_market, refund), await cases_about(payout_market, refund)) == (
        "SUCCEEDED",
        [],
    )
    assert (await payout_market.events(refund)).count("refund.succeeded") == 1
    again = await payout_market.approval_refused(
        "refund_by_transfer", refund_id=refund["id"], **BUYERS_ACCOUNT
    )
    assert again["code"] == "wrong_refund_state"
    assert (await payout_market.refused("POST", f"/refunds/{refund['id']}/retry"))[
        "code"
    ] == "wrong_refund_state"


async def test_a_revived_transfer_stops_a_second_transfer_that_is_booked(payout_market, refund, failed):
    second = await held_up_transfer(payout_market, refund)
    await prove_paid(payout_market, failed)
    assert await payout_market.audit_faults() == []
    await resume(payout_market, None)
    assert (await state(payout_market, second), await status(payout_market, refund)) == (
        ("FAILED", "no_longer_owed"),
        "SUCCEEDED",
    )
    assert (await payout_market.provider_amounts("payouts"), await cases_about(payout_market, refund)) == (
        [40_00],
        [],
    )


async def test_a_revived_transfer_stops_a_retry_that_has_yet_to_reach_the_aggregator(
    payout_market, refund, failed
):
    await payout_market.fault("refund", "http_429")
    await payout_market.post(f"/refunds/{refund['id']}/retry")
    assert await status(payout_market, refund) == "PENDING"
    await prove_paid(payout_market, failed)
    await assert_paid_and_not_resent(payout_market, refund)
    assert await cases_about(payout_market, refund) == []


async def test_a_retry_that_may_be_at_the_aggregator_is_not_resent_and_is_a_case(
    payout_market, refund, failed
):
    await payout_market.fault("refund", "drop_request")
    await payout_market.post(f"/refunds/{refund['id']}/retry")
    await payout_market.wait()
    await prove_paid(payout_market, failed)
    await assert_paid_and_not_resent(payout_market, refund)
    assert await cases_about(payout_market, refund) == ["refund_mispaid"]


async def test_two_transfers_that_are_both_paid_are_a_case_and_one_return_leaves_the_refund_paid(
    payout_market, refund, failed
):
    second = await transfer(payout_market, refund)
    await prove_paid(payout_market, failed)
    assert (await cases_about(payout_market, refund), await payout_market.audit_faults()) == (
        ["refund_mispaid"],
        [],
    )

    await payout_market.control("payouts/return", reference=second["id"])
    assert (await status(payout_market, refund), await cases_about(payout_market, refund)) == (
        "SUCCEEDED",
        [],
    )


async def test_a_transfer_that_proves_paid_after_its_refund_was_cancelled_is_a_case(
    payout_market, refund, failed
):
    await payout_market.approved("cancel_refund", refund_id=refund["id"])
    await prove_paid(payout_market, failed)
    assert (await status(payout_market, refund), await cases_about(payout_market, refund)) == (
        "CANCELLED",
        ["refund_mispaid"],
    )


async def test_a_transfer_is_not_sent_once_a_dispute_claims_the_same_money(payout_market, refund):
    payout = await held_up_transfer(payout_market, refund)
    await payout_market.control("disputes", reference=refund["payment_id"], status="open")
    await payout_market.wait()
    await resume(payout_market, None)
    assert (await state(payout_market, payout), await status(payout_market, refund)) == (
        ("FAILED", "no_longer_owed"),
        "FAILED",
    )


async def test_a_cancelled_transfer_leaves_its_refund_owed(payout_market, refund):
    payout = await held_up_transfer(payout_market, refund)
    await payout_market.post(f"/payouts/{payout['id']}/cancel")
    assert (await status(payout_market, refund), await cases_about(payout_market, refund)) == (
        "FAILED",
        ["refund_failed"],
    )


async def test_a_refund_whose_money_went_in_paying_another_twice_is_refused_when_asked_for(
    payout_market, refund, failed
):
    await transfer(payout_market, refund)
    await prove_paid(payout_market, failed)
    ((other_id,),) = await payout_market.sql("SELECT id FROM refunds WHERE id <> $1", refund["id"])
    refusal = await payout_market.approval_refused("refund_by_transfer", refund_id=other_id, **BUYERS_ACCOUNT)
    assert refusal["code"] == "cannot_pay"
    assert all(each in refusal["detail"] for each in ("₹10.00", "`refund_mispaid`", "`adjustment`"))
    assert (await status(payout_market, {**refund, "id": other_id}), len(await payout_market.payouts())) == (
        "FAILED",
        2,
    )

from datetime import timedelta

import asyncpg
import pytest

from ekbaar.payouts.runs import planning
from tests.market import DAY, bearer
from tests.payouts.held_up import pause, resume

USUAL_PAISE = 10_000_00


@pytest.fixture
async def payout_market(open_payout_market):
    """It has paid ₹10,000 on each of five days."""
    payout_market = await open_payout_market()
    for days_ago in range(1, 6):
        await payout_market.sql(
            """
            INSERT INTO payout_runs (id, status, provider, last_seller_id, payouts, amount_paise, needed_paise,
                                     left_out, started_at)
            VALUES ($1, 'DONE', 'razorpay', '', 1, $2, $2, '{}', $3)
            """,
            f"run_0{days_ago}",
            USUAL_PAISE,
            payout_market.now() - timedelta(days=days_ago),
        )
    return payout_market


async def latest_run(payout_market):
    return (await payout_market.get("/payout-runs?limit=1"))["items"][0]


async def test_first_runs_go_ahead_however_they_grow_and_a_later_leap_waits(open_payout_market):
    payout_market = await open_payout_market()
    for paise in 1_00, 100_00, 1_000_00, 30_000_00, 2_00_000_00:
        await payout_market.earn("silks", paise)
        await payout_market.skip(DAY)
    assert len(await payout_market.provider_amounts("payouts")) == 5
    await payout_market.earn("silks", 10_00_000_01)
    await payout_market.skip(DAY)
    assert (
        (await latest_run(payout_market))["status"],
        len(await payout_market.provider_amounts("payouts")),
    ) == (
        "NEEDS_APPROVAL",
        5,
    )


async def test_a_large_run_waits_for_a_checker_and_then_pays_no_more_than_was_shown(payout_market):
    await payout_market.add_seller("late")
    await payout_market.add_bank_account("late")
    await payout_market.earn("silks", 5 * USUAL_PAISE)
    refunded = await payout_market.earn("wool", 300_00)
    assert (await payout_market.post("/payout-runs", {"dry_run": True}))["status"] == "NEEDS_APPROVAL"
    assert await payout_market.run_payouts() == []
    run, (case,) = await latest_run(payout_market), await payout_market.cases()
    assert (run["status"], run["planned_paise"], run["limit_paise"]) == (
        "NEEDS_APPROVAL",
        50_300_00,
        50_000_00,
    )
    assert (case["kind"], case["summary"]) == ("payout_run_large", run["note"])
    with pytest.raises(asyncpg.CheckViolationError):
        await payout_market.sql("UPDATE payout_runs SET status = 'RUNNING' WHERE id = $1", run["id"])

    await payout_market.earn("silks", 7_00)
    await payout_market.earn("late", 50_00)
    await payout_market.refund(refunded, 100_00)
    approval = await payout_market.approved("large_run", run_id=run["id"])
    assert "up to ₹50,300.00 to 2 sellers" in approval["summary"]
    assert sorted(await payout_market.provider_amounts("payouts")) == [200_00, 50_000_00]
    assert ((await latest_run(payout_market))["left_out"], await payout_market.cases()) == (
        {"not_in_approval": 1},
        [],
    )
    assert (await payout_market.approval_refused("large_run", run_id=run["id"]))["code"] == "not_waiting"
    assert sorted(each["amount_paise"] for each in await payout_market.run_payouts()) == [7_00, 50_00]


async def test_waiting_never_lets_it_through_and_pausing_the_odd_seller_pays_the_rest(payout_market):
    await payout_market.earn("silks", 6 * USUAL_PAISE)
    await payout_market.earn("wool", 300_00)
    await payout_market.run_payouts()
    request = {"kind": "large_run", "reason": "A sale", "run_id": (await latest_run(payout_market))["id"]}
    asked = await payout_market.post(
        "/approvals", request, **bearer(await payout_market.operator("asha", "finance"))
    )
    await payout_market.skip(10 * DAY)
    assert (await payout_market.provider_amounts("payouts"), await payout_market.case_kinds()) == (
        [],
        ["payout_run_large"],
    )
    checker = bearer(await payout_market.operator("bala", "finance"))
    assert (await payout_market.refused("POST", f"/approvals/{asked['id']}/approve", {}, **checker))[
        "code"
    ] == "not_waiting"

    await payout_market.post("/payouts/pause", {"reason": "Odd sales", "seller_id": "silks"})
    await payout_market.run_payouts()
    assert (await payout_market.provider_amounts("payouts"), await payout_market.cases()) == ([300_00], [])
    assert await payout_market.sql("SELECT FROM planned_payouts") == []
    await payout_market.post("/payouts/resume", {"seller_id": "silks"})
    assert (await payout_market.run_payouts(), await payout_market.case_kinds()) == ([], ["payout_run_large"])


async def test_what_built_up_while_one_seller_was_paused_needs_no_checker(payout_market):
    await payout_market.post("/payouts/pause", {"reason": "KYC", "seller_id": "silks"})
    for _ in range(7):
        await payout_market.earn("silks", USUAL_PAISE)
        await payout_market.earn("wool", 100_00)
        await payout_market.skip(DAY)
    await payout_market.post("/payouts/resume", {"seller_id": "silks"})
    assert [(each["status"], each["amount_paise"]) for each in await payout_market.run_payouts()] == [
        ("PAID", 7 * USUAL_PAISE)
    ]


async def test_the_run_after_a_long_pause_carries_its_days_without_a_checker(payout_market):
    await payout_market.post("/payouts/pause", {"reason": "Changing banks"})
    await payout_market.earn("silks", 14 * USUAL_PAISE)
    await payout_market.skip(10 * DAY)
    await payout_market.post("/payouts/resume", {})
    assert [each["status"] for each in await payout_market.run_payouts()] == ["PAID"]


async def test_a_balance_that_leaps_in_the_middle_of_a_run_stops_the_rest_of_it(payout_market, monkeypatch):
    monkeypatch.setattr(planning, "_SELLERS_AT_ONCE", 1)
    await payout_market.earn("silks", 100_00)
    await payout_market.earn("wool", 100_00)

    def die_after_the_first(run):
        if run.payouts:
            raise ConnectionAbortedError

    with pytest.raises(ConnectionAbortedError):
        await payout_market.stack.services.runs.run_now(die_after_the_first)
    await payout_market.earn("wool", 6 * USUAL_PAISE)
    await payout_market.wait(360)
    assert await payout_market.provider_amounts("payouts") == [100_00]
    await payout_market.approved("large_run", run_id=(await latest_run(payout_market))["id"])
    assert await payout_market.provider_amounts("payouts") == [100_00, 60_100_00]


async def run_and_status(payout_market):
    await payout_market.run_payouts()
    return (await latest_run(payout_market))["status"]


async def test_money_that_an_account_change_held_is_no_backlog(payout_market):
    await payout_market.earn("silks", 9 * USUAL_PAISE)
    await payout_market.add_bank_account("silks", "007700770077")
    await payout_market.run_payouts()
    assert (await latest_run(payout_market))["left_out"] == {"account_on_hold": 1}
    await payout_market.skip(2 * DAY)
    assert (await payout_market.provider_amounts("payouts"), await payout_market.case_kinds()) == (
        [],
        ["payout_run_large"],
    )


@pytest.mark.parametrize("days", [0, 2])
async def test_a_short_pause_lets_no_large_balance_through(payout_market, days):
    await payout_market.earn("silks", 9 * USUAL_PAISE)
    await pause(payout_market)
    await payout_market.run_payouts()
    await payout_market.skip(days * DAY)
    await resume(payout_market)
    assert (await run_and_status(payout_market), await payout_market.provider_amounts("payouts")) == (
        "NEEDS_APPROVAL",
        [],
    )


async def test_the_days_runs_share_one_limit(payout_market):
    await payout_market.earn("wool", 49_000_00)
    assert await run_and_status(payout_market) == "DONE"
    await payout_market.earn("silks", 2_000_00)
    assert await run_and_status(payout_market) == "NEEDS_APPROVAL"
    assert (
        (await latest_run(payout_market))["limit_paise"],
        await payout_market.provider_amounts("payouts"),
    ) == (
        1_000_00,
        [49_000_00],
    )


async def test_runs_that_overlap_share_it_too(payout_market):
    await payout_market.earn("wool", 100_00)

    def die(run):
        raise ConnectionAbortedError

    with pytest.raises(ConnectionAbortedError):
        await payout_market.stack.services.runs.run_now(die)
    await payout_market.sql("UPDATE payout_runs SET last_seller_id = 'a' WHERE status = 'RUNNING'")
    await payout_market.earn("wool", 48_900_00)
    await payout_market.run_payouts()
    await payout_market.earn("silks", 49_000_00)
    await payout_market.wait(360)
    assert (await payout_market.provider_amounts("payouts"), await payout_market.case_kinds()) == (
        [49_000_00],
        ["payout_run_large"],
    )


async def test_what_was_booked_and_cancelled_neither_raises_the_limit_nor_uses_it(payout_market):
    await payout_market.earn("silks", 49_000_00)
    await payout_market.fault("payout", "http_429")
    for _ in range(2):
        (payout,) = await payout_market.run_payouts()
        await payout_market.post(f"/payouts/{payout['id']}/cancel")
    await pause(payout_market, None)
    await payout_market.skip(DAY)
    assert (await payout_market.post("/payout-runs", {"dry_run": True}))["limit_paise"] == 6 * USUAL_PAISE


async def test_runs_that_failed_do_not_use_up_the_first_days(open_payout_market):
    payout_market = await open_payout_market(only="razorpay")
    await payout_market.earn("silks", 10_00)
    await payout_market.control("payouts/mode", provider="razorpay", outcome="failure", times=5)
    for _ in range(5):
        await payout_market.skip(DAY)
    assert [each["status"] for each in await payout_market.payouts()] == ["FAILED"] * 5
    await payout_market.earn("silks", 30_000_00)
    await payout_market.skip(DAY)
    assert await payout_market.provider_amounts("payouts") == [30_010_00]

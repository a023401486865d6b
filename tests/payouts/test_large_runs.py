from datetime import timedelta

import asyncpg
import pytest

from ekbaar.payouts.runs import planning
from tests.market import DAY, bearer
from tests.payouts.held_up import pause, resume

USUAL_PAISE = 10_000_00


@pytest.fixture
async def shop(open_shop):
    """It has paid ₹10,000 on each of five days."""
    shop = await open_shop()
    for days_ago in range(1, 6):
        await shop.sql(
            """
            INSERT INTO payout_runs (id, status, provider, last_seller_id, payouts, amount_paise, needed_paise,
                                     left_out, started_at)
            VALUES ($1, 'DONE', 'razorpay', '', 1, $2, $2, '{}', $3)
            """,
            f"run_0{days_ago}",
            USUAL_PAISE,
            shop.now() - timedelta(days=days_ago),
        )
    return shop


async def latest_run(shop):
    return (await shop.get("/payout-runs?limit=1"))["items"][0]


async def test_first_runs_go_ahead_however_they_grow_and_a_later_leap_waits(open_shop):
    shop = await open_shop()
    for paise in 1_00, 100_00, 1_000_00, 30_000_00, 2_00_000_00:
        await shop.earn("silks", paise)
        await shop.skip(DAY)
    assert len(await shop.provider_amounts("payouts")) == 5
    await shop.earn("silks", 10_00_000_01)
    await shop.skip(DAY)
    assert ((await latest_run(shop))["status"], len(await shop.provider_amounts("payouts"))) == (
        "NEEDS_APPROVAL",
        5,
    )


async def test_a_large_run_waits_for_a_checker_and_then_pays_no_more_than_was_shown(shop):
    await shop.add_seller("late")
    await shop.add_bank_account("late")
    await shop.earn("silks", 5 * USUAL_PAISE)
    refunded = await shop.earn("wool", 300_00)
    assert (await shop.post("/payout-runs", {"dry_run": True}))["status"] == "NEEDS_APPROVAL"
    assert await shop.run_payouts() == []
    run, (case,) = await latest_run(shop), await shop.cases()
    assert (run["status"], run["planned_paise"], run["limit_paise"]) == (
        "NEEDS_APPROVAL",
        50_300_00,
        50_000_00,
    )
    assert (case["kind"], case["summary"]) == ("payout_run_large", run["note"])
    with pytest.raises(asyncpg.CheckViolationError):
        await shop.sql("UPDATE payout_runs SET status = 'RUNNING' WHERE id = $1", run["id"])

    await shop.earn("silks", 7_00)
    await shop.earn("late", 50_00)
    await shop.refund(refunded, 100_00)
    approval = await shop.approved("large_run", run_id=run["id"])
    assert "up to ₹50,300.00 to 2 sellers" in approval["summary"]
    assert sorted(await shop.provider_amounts("payouts")) == [200_00, 50_000_00]
    assert ((await latest_run(shop))["left_out"], await shop.cases()) == ({"not_in_approval": 1}, [])
    assert (await shop.approval_refused("large_run", run_id=run["id"]))["code"] == "not_waiting"
    assert sorted(each["amount_paise"] for each in await shop.run_payouts()) == [7_00, 50_00]


async def test_waiting_never_lets_it_through_and_pausing_the_odd_seller_pays_the_rest(shop):
    await shop.earn("silks", 6 * USUAL_PAISE)
    await shop.earn("wool", 300_00)
    await shop.run_payouts()
    request = {"kind": "large_run", "reason": "A sale", "run_id": (await latest_run(shop))["id"]}
    asked = await shop.post("/approvals", request, **bearer(await shop.operator("asha", "finance")))
    await shop.skip(10 * DAY)
    assert (await shop.provider_amounts("payouts"), await shop.case_kinds()) == ([], ["payout_run_large"])
    checker = bearer(await shop.operator("bala", "finance"))
    assert (await shop.refused("POST", f"/approvals/{asked['id']}/approve", {}, **checker))[
        "code"
    ] == "not_waiting"

    await shop.post("/payouts/pause", {"reason": "Odd sales", "seller_id": "silks"})
    await shop.run_payouts()
    assert (await shop.provider_amounts("payouts"), await shop.cases()) == ([300_00], [])
    assert await shop.sql("SELECT FROM planned_payouts") == []
    await shop.post("/payouts/resume", {"seller_id": "silks"})
    assert (await shop.run_payouts(), await shop.case_kinds()) == ([], ["payout_run_large"])


async def test_what_built_up_while_one_seller_was_paused_needs_no_checker(shop):
    await shop.post("/payouts/pause", {"reason": "KYC", "seller_id": "silks"})
    for _ in range(7):
        await shop.earn("silks", USUAL_PAISE)
        await shop.earn("wool", 100_00)
        await shop.skip(DAY)
    await shop.post("/payouts/resume", {"seller_id": "silks"})
    assert [(each["status"], each["amount_paise"]) for each in await shop.run_payouts()] == [
        ("PAID", 7 * USUAL_PAISE)
    ]


async def test_the_run_after_a_long_pause_carries_its_days_without_a_checker(shop):
    await shop.post("/payouts/pause", {"reason": "Changing banks"})
    await shop.earn("silks", 14 * USUAL_PAISE)
    await shop.skip(10 * DAY)
    await shop.post("/payouts/resume", {})
    assert [each["status"] for each in await shop.run_payouts()] == ["PAID"]


async def test_a_balance_that_leaps_in_the_middle_of_a_run_stops_the_rest_of_it(shop, monkeypatch):
    monkeypatch.setattr(planning, "_SELLERS_AT_ONCE", 1)
    await shop.earn("silks", 100_00)
    await shop.earn("wool", 100_00)

    def die_after_the_first(run):
        if run.payouts:
            raise ConnectionAbortedError

    with pytest.raises(ConnectionAbortedError):
        await shop.stack.services.runs.run_now(die_after_the_first)
    await shop.earn("wool", 6 * USUAL_PAISE)
    await shop.wait(360)
    assert await shop.provider_amounts("payouts") == [100_00]
    await shop.approved("large_run", run_id=(await latest_run(shop))["id"])
    assert await shop.provider_amounts("payouts") == [100_00, 60_100_00]


async def run_and_status(shop):
    await shop.run_payouts()
    return (await latest_run(shop))["status"]


async def test_money_that_an_account_change_held_is_no_backlog(shop):
    await shop.earn("silks", 9 * USUAL_PAISE)
    await shop.add_bank_account("silks", "007700770077")
    await shop.run_payouts()
    assert (await latest_run(shop))["left_out"] == {"account_on_hold": 1}
    await shop.skip(2 * DAY)
    assert (await shop.provider_amounts("payouts"), await shop.case_kinds()) == ([], ["payout_run_large"])


@pytest.mark.parametrize("days", [0, 2])
async def test_a_short_pause_lets_no_large_balance_through(shop, days):
    await shop.earn("silks", 9 * USUAL_PAISE)
    await pause(shop)
    await shop.run_payouts()
    await shop.skip(days * DAY)
    await resume(shop)
    assert (await run_and_status(shop), await shop.provider_amounts("payouts")) == ("NEEDS_APPROVAL", [])


async def test_the_days_runs_share_one_limit(shop):
    await shop.earn("wool", 49_000_00)
    assert await run_and_status(shop) == "DONE"
    await shop.earn("silks", 2_000_00)
    assert await run_and_status(shop) == "NEEDS_APPROVAL"
    assert ((await latest_run(shop))["limit_paise"], await shop.provider_amounts("payouts")) == (
        1_000_00,
        [49_000_00],
    )


async def test_runs_that_overlap_share_it_too(shop):
    await shop.earn("wool", 100_00)

    def die(run):
        raise ConnectionAbortedError

    with pytest.raises(ConnectionAbortedError):
        await shop.stack.services.runs.run_now(die)
    await shop.sql("UPDATE payout_runs SET last_seller_id = 'a' WHERE status = 'RUNNING'")
    await shop.earn("wool", 48_900_00)
    await shop.run_payouts()
    await shop.earn("silks", 49_000_00)
    await shop.wait(360)
    assert (await shop.provider_amounts("payouts"), await shop.case_kinds()) == (
        [49_000_00],
        ["payout_run_large"],
    )


async def test_what_was_booked_and_cancelled_neither_raises_the_limit_nor_uses_it(shop):
    await shop.earn("silks", 49_000_00)
    await shop.fault("payout", "http_429")
    for _ in range(2):
        (payout,) = await shop.run_payouts()
        await shop.post(f"/payouts/{payout['id']}/cancel")
    await pause(shop, None)
    await shop.skip(DAY)
    assert (await shop.post("/payout-runs", {"dry_run": True}))["limit_paise"] == 6 * USUAL_PAISE


async def test_runs_that_failed_do_not_use_up_the_first_days(open_shop):
    shop = await open_shop(only="razorpay")
    await shop.earn("silks", 10_00)
    await shop.control("payouts/mode", provider="razorpay", outcome="failure", times=5)
    for _ in range(5):
        await shop.skip(DAY)
    assert [each["status"] for each in await shop.payouts()] == ["FAILED"] * 5
    await shop.earn("silks", 30_000_00)
    await shop.skip(DAY)
    assert await shop.provider_amounts("payouts") == [30_010_00]

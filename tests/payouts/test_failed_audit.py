import asyncpg
import pytest

from ekbaar.ledger.balances import rebuild_cache
from tests.market import DAY, HOUR, bearer


async def corrupt(shop):
    await shop.sql(
        "INSERT INTO balance_changes (account, amount_paise) VALUES ('seller_payable:silks', -50000000)"
    )


async def test_a_failed_audit_stops_payouts_until_two_people_resume_them(open_shop, logs):
    shop = await open_shop(audit_nightly=True)
    await shop.earn("silks", 1_034_76)
    await shop.earn("wool", 200_00)
    assert (await shop.approval_refused("resume_payouts"))["code"] == "not_stopped"
    await corrupt(shop)
    await shop.skip(16 * HOUR)
    await shop.skip(8 * HOUR)
    (run,) = (await shop.get("/payout-runs?limit=1"))["items"]
    assert (run["status"], "resume_payouts" in run["note"], await shop.payouts()) == ("PAUSED", True, [])

    await shop.post("/payouts/pause", {"reason": "Looking into it"})
    finance = bearer(await shop.operator("asha", "finance"))
    for who in {}, finance:
        assert (await shop.refused("POST", "/payouts/resume", {}, **who))["code"] == "needs_approval"
    with pytest.raises(asyncpg.CheckViolationError):
        await shop.sql("DELETE FROM payout_pauses")
    await shop.approved("payout", seller_id="wool", amount_paise=200_00)

    await rebuild_cache(shop.database)
    await shop.skip(DAY)
    assert (await shop.case_kinds(), await shop.provider_amounts("payouts")) == (["payouts_stopped"], [])
    summary = (await shop.approved("resume_payouts"))["summary"]
    assert "Looking into it" in summary
    assert "its case has been closed" in summary
    await shop.skip(HOUR)
    assert (sorted(await shop.provider_amounts("payouts")), await shop.cases()) == ([200_00, 1_034_76], [])
    logs.clear()


async def test_a_request_to_resume_does_not_cover_a_later_failure(open_shop, logs):
    shop = await open_shop(audit_nightly=True)
    await corrupt(shop)
    await shop.skip(DAY)
    maker, checker = [bearer(await shop.operator(name, "finance")) for name in ("asha", "bala")]
    asked = await shop.post("/approvals", {"kind": "resume_payouts", "reason": "Mended"}, **maker)
    assert "no audit has passed since" in asked["summary"]
    await shop.skip(DAY)
    refusal = await shop.refused("POST", f"/approvals/{asked['id']}/approve", {}, **checker)
    assert refusal["code"] == "no_longer_the_same"
    await rebuild_cache(shop.database)
    logs.clear()


async def test_with_no_audit_a_run_still_pays_only_what_the_entries_say(shop):
    await shop.earn("silks", 1_034_76)
    await corrupt(shop)
    assert (await shop.post("/payout-runs", {"dry_run": True}))["amount_paise"] == 1_034_76
    await shop.run_payouts()
    assert (await shop.provider_amounts("payouts"), await shop.case_kinds()) == (
        [1_034_76],
        ["balance_unproved"],
    )
    assert (await shop.post("/payout-runs", {"dry_run": True}))["left_out"] == {"not_proved": 1}
    await rebuild_cache(shop.database)

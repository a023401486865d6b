import asyncpg
import pytest

from ekbaar.ledger.balances import rebuild_cache
from tests.market import DAY, HOUR, bearer


async def corrupt(payout_market):
    await payout_market.sql(
        "INSERT INTO balance_changes (account, amount_paise) VALUES ('seller_payable:silks', -50000000)"
    )


async def test_a_failed_audit_stops_payouts_until_two_people_resume_them(open_payout_market, logs):
    payout_market = await open_payout_market(audit_nightly=True)
    await payout_market.earn("silks", 1_034_76)
    await payout_market.earn("wool", 200_00)
    assert (await payout_market.approval_refused("resume_payouts"))["code"] == "not_stopped"
    await corrupt(payout_market)
    await payout_market.skip(16 * HOUR)
    await payout_market.skip(8 * HOUR)
    (run,) = (await payout_market.get("/payout-runs?limit=1"))["items"]
    assert (run["status"], "resume_payouts" in run["note"], await payout_market.payouts()) == (
        "PAUSED",
        True,
        [],
    )

    await payout_market.post("/payouts/pause", {"reason": "Looking into it"})
    finance = bearer(await payout_market.operator("asha", "finance"))
    for who in {}, finance:
        assert (await payout_market.refused("POST", "/payouts/resume", {}, **who))["code"] == "needs_approval"
    with pytest.raises(asyncpg.CheckViolationError):
        await payout_market.sql("DELETE FROM payout_pauses")
    await payout_market.approved("payout", seller_id="wool", amount_paise=200_00)

    await rebuild_cache(payout_market.database)
    await payout_market.skip(DAY)
    assert (await payout_market.case_kinds(), await payout_market.provider_amounts("payouts")) == (
        ["payouts_stopped"],
        [],
    )
    summary = (await payout_market.approved("resume_payouts"))["summary"]
    assert "Looking into it" in summary
    assert "its case has been closed" in summary
    await payout_market.skip(HOUR)
    assert (sorted(await payout_market.provider_amounts("payouts")), await payout_market.cases()) == (
        [200_00, 1_034_76],
        [],
    )
    logs.clear()


async def test_a_request_to_resume_does_not_cover_a_later_failure(open_payout_market, logs):
    payout_market = await open_payout_market(audit_nightly=True)
    await corrupt(payout_market)
    await payout_market.skip(DAY)
    maker, checker = [bearer(await payout_market.operator(name, "finance")) for name in ("asha", "bala")]
    asked = await payout_market.post("/approvals", {"kind": "resume_payouts", "reason": "Mended"}, **maker)
    assert "no audit has passed since" in asked["summary"]
    await payout_market.skip(DAY)
    refusal = await payout_market.refused("POST", f"/approvals/{asked['id']}/approve", {}, **checker)
    assert refusal["code"] == "no_longer_the_same"
    await rebuild_cache(payout_market.database)
    logs.clear()


async def test_with_no_audit_a_run_still_pays_only_what_the_entries_say(payout_market):
    await payout_market.earn("silks", 1_034_76)
    await corrupt(payout_market)
    assert (await payout_market.post("/payout-runs", {"dry_run": True}))["amount_paise"] == 1_034_76
    await payout_market.run_payouts()
    assert (await payout_market.provider_amounts("payouts"), await payout_market.case_kinds()) == (
        [1_034_76],
        ["balance_unproved"],
    )
    assert (await payout_market.post("/payout-runs", {"dry_run": True}))["left_out"] == {"not_proved": 1}
    await rebuild_cache(payout_market.database)

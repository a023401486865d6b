import asyncio
from datetime import datetime

import pytest

from ekbaar.core.clock import IST
from ekbaar.payouts.booking import rail_for
from ekbaar.payouts.runs import planning
from tests.market import DAY, HOUR, MINUTE, bearer, eventually


@pytest.mark.parametrize(
    ("amount_paise", "takes_imps", "rail"),
    [
        (5_00_000_00, True, "IMPS"),
        (5_00_000_01, True, "RTGS"),
        (1_99_999_99, False, "NEFT"),
        (2_00_000_00, False, "RTGS"),
    ],
)
def test_the_rail_goes_by_the_amount(amount_paise, takes_imps, rail):
    assert rail_for(amount_paise, 5_00_000_00, takes_imps=takes_imps) == rail


async def test_the_run_at_ten_pays_each_seller_their_whole_balance_in_one_transfer(each_payout_market):
    payout_market = each_payout_market
    await payout_market.add_seller("unbanked")
    for seller_id, paise in ("silks", 100_00), ("silks", 50_00), ("wool", 6_00_000_00), ("unbanked", 1_00):
        await payout_market.earn(seller_id, paise)
    await payout_market.skip_to(datetime(payout_market.now().year, 5, 3, 9, 55, tzinfo=IST))
    before = await payout_market.balances()
    assert await payout_market.payouts() == []

    await payout_market.skip(5 * MINUTE)
    payouts = [
        (each["status"], each["amount_paise"], each["rail"], bool(each["utr"]))
        for each in await payout_market.payouts()
    ]
    assert payouts == [("PAID", 150_00, "IMPS", True), ("PAID", 6_00_000_00, "RTGS", True)]
    assert (await payout_market.get("/payout-runs"))["items"][0]["left_out"] == {"no_bank_account": 1}
    assert (await payout_market.events_of_seller("silks"))[1:] == ["payout.sent", "payout.paid"]
    after = await payout_market.balances()
    assert [after[account] - before.get(account, 0) for account in ("provider_fees", "gst_input")] == [
        4_00,
        72,
    ]
    assert (await payout_market.run_payouts(), sorted(await payout_market.provider_amounts("payouts"))) == (
        [],
        [150_00, 6_00_000_00],
    )


async def test_after_downtime_one_run_catches_up_with_all_that_fell_due_meanwhile(open_market):
    market = await open_market()
    await market.start_in_may()
    await market.add_bank_account("silks")
    await market.earn("silks", 100_00)
    earlier = len((await market.get("/payout-runs"))["items"])

    # Workers are slow to reach the release, as they are behind a backlog.
    async with market.database.transaction() as connection:
        await connection.execute("SELECT FROM checkouts FOR UPDATE")
        await market.skip(10 * DAY)
    await market.skip(MINUTE)
    assert len((await market.get("/payout-runs"))["items"]) == earlier + 1
    assert await market.seller_balance("silks") == (0, 0, 0, 100_00)


async def test_a_dry_run_shows_what_a_run_then_pays_and_changes_nothing(open_payout_market):
    payout_market = await open_payout_market(taxed=True)
    await payout_market.earn("wool", 6_00_000_00)
    await payout_market.wait()
    before = await payout_market.table_hashes()
    reply = await payout_market.call("POST", "/payout-runs", {"dry_run": True})
    await payout_market.wait()
    assert (reply.status, await payout_market.table_hashes()) == (200, before)
    paise = 6_00_000_00 - 3000_00 - 600_00  # less TCS, and the TDS that is caught up
    assert reply.body["sellers"] == [{"seller_id": "wool", "amount_paise": paise, "left_out": None}]
    assert (reply.body["status"], reply.body["payouts"], reply.body["amount_paise"]) == ("DONE", 1, paise)
    assert [each["amount_paise"] for each in await payout_market.run_payouts()] == [paise]


async def test_a_run_that_dies_halfway_is_finished_by_a_worker(payout_market, monkeypatch):
    monkeypatch.setattr(planning, "_SELLERS_AT_ONCE", 1)
    await payout_market.earn("silks", 100_00)
    await payout_market.earn("wool", 200_00)

    def die_after_the_first(run):
        if run.payouts:
            raise ConnectionAbortedError

    with pytest.raises(ConnectionAbortedError):
        await payout_market.stack.services.runs.run_now(die_after_the_first)
    await payout_market.wait()
    assert await payout_market.provider_amounts("payouts") == [100_00]
    await payout_market.skip(6 * MINUTE)
    run = (await payout_market.get("/payout-runs"))["items"][0]
    assert (run["status"], run["payouts"], await payout_market.provider_amounts("payouts")) == (
        "DONE",
        2,
        [100_00, 200_00],
    )


async def test_two_runs_and_two_checkers_at_once_and_a_crash_after_the_bank_accepts_make_one_transfer(
    each_payout_market,
):
    payout_market = each_payout_market
    await payout_market.earn("silks", 100_00)
    maker, *checkers = [
        bearer(await payout_market.operator(name, "finance")) for name in ("asha", "bala", "chitra")
    ]
    request = {"kind": "payout", "reason": "Urgent", "seller_id": "silks", "amount_paise": 100_00}
    approve = f"/approvals/{(await payout_market.post('/approvals', request, **maker))['id']}/approve"
    assert (await payout_market.refused("POST", approve, {}, **maker))["code"] == "not_allowed"

    payout_market.stack.sandbox.webhook_url += "/nowhere/at/all"
    await payout_market.fault("payout", "hold_reply", times=1)
    *_, one, other = await asyncio.gather(
        *(payout_market.stack.services.runs.run_now() for _ in range(2)),
        *(payout_market.call("POST", approve, {}, **checker) for checker in checkers),
    )
    assert sorted([one.status, other.status]) in ([200, 409], [409, 409])
    await eventually(lambda: payout_market.provider_amounts("payouts"))
    for task in asyncio.all_tasks():
        if task.get_coro().__qualname__ == "_Runner._handle":
            task.cancel()
    assert await payout_market.seller_balance("silks") == (0, 0, 100_00, 0)

    await payout_market.skip(2 * MINUTE)
    assert (await payout_market.seller_balance("silks"), await payout_market.provider_amounts("payouts")) == (
        (0, 0, 0, 100_00),
        [100_00],
    )
    assert len(await payout_market.calls("payout")) == 1


async def test_payouts_can_be_paused_for_one_seller_or_all(payout_market):
    await payout_market.earn("silks", 100_00)
    await payout_market.earn("wool", 200_00)
    await payout_market.post("/payouts/pause", {"reason": "Under review", "seller_id": "wool"})
    await payout_market.post("/payouts/pause", {"reason": "The bank is down"})
    await payout_market.skip(DAY)
    assert (
        (await payout_market.get("/payout-runs"))["items"][0]["status"],
        await payout_market.payouts(),
    ) == ("PAUSED", [])

    await payout_market.post("/payouts/resume", {})
    await payout_market.skip(HOUR)
    assert await payout_market.provider_amounts("payouts") == [100_00]
    assert (await payout_market.approval_refused("payout", seller_id="wool", amount_paise=1_00))[
        "reason"
    ] == "paused"
    await payout_market.post("/payouts/resume", {"seller_id": "wool"})
    assert [each["status"] for each in await payout_market.run_payouts()] == ["PAID"]
    assert (await payout_market.refused("POST", "/payouts/pause", {"reason": "?", "seller_id": "nobody"}))[
        "status"
    ] == 404


async def test_a_run_that_cannot_be_funded_pays_nobody_and_says_so_until_the_account_is_topped_up(
    each_payout_market,
):
    payout_market = each_payout_market
    await payout_market.earn("silks", 100_00)
    await payout_market.earn("wool", 200_00)
    await payout_market.control("funds", provider=payout_market.provider, amount_paise=250_00)
    await payout_market.skip(DAY)
    (case,) = await payout_market.cases()
    assert (case["kind"], case["amount_paise"], await payout_market.payouts()) == (
        "payouts_unfunded",
        73_60,
        [],
    )

    await payout_market.control("funds", provider=payout_market.provider, amount_paise=400_00)
    await payout_market.skip(HOUR)
    assert (sorted(await payout_market.provider_amounts("payouts")), await payout_market.cases()) == (
        [100_00, 200_00],
        [],
    )


async def test_a_refund_after_payout_leaves_the_seller_owing_and_later_sales_recover_it(payout_market):
    payment = await payout_market.earn("silks", 100_00)
    await payout_market.run_payouts()
    await payout_market.refund(payment, 60_00)
    await payout_market.earn("silks", 50_00)
    assert (await payout_market.run_payouts(), await payout_market.seller_balance("silks")) == (
        [],
        (0, -10_00, 0, 100_00),
    )
    await payout_market.earn("silks", 50_00)
    assert [each["amount_paise"] for each in await payout_market.run_payouts()] == [40_00]


async def test_funding_counts_fees_at_the_price_that_the_provider_last_charged(payout_market):
    await payout_market.earn("silks", 100_00)
    await payout_market.run_payouts()
    await payout_market.earn("silks", 100_00)
    await payout_market.earn("wool", 200_00)
    await payout_market.control("funds", provider=payout_market.provider, amount_paise=304_71)
    assert (await payout_market.post("/payout-runs", {"dry_run": True}))["status"] == "UNFUNDED"
    assert (
        await payout_market.run_payouts(),
        [case["amount_paise"] for case in await payout_market.cases()],
    ) == ([], [1])

    await payout_market.control("funds", provider=payout_market.provider, amount_paise=304_72)
    assert [each["status"] for each in await payout_market.run_payouts()] == ["PAID", "PAID"]


@pytest.mark.parametrize(("answers_later", "status"), [(True, "UNFUNDED"), (False, "DONE")])
async def test_a_balance_that_cannot_be_fetched_is_asked_for_again_before_the_run_goes_ahead(
    each_payout_market, answers_later, status
):
    payout_market = each_payout_market
    await payout_market.earn("silks", 100_00)
    await payout_market.control("funds", provider=payout_market.provider, amount_paise=50_00)
    await payout_market.fault("balance", "http_500")
    assert await payout_market.run_payouts() == []
    (run,) = (await payout_market.get("/payout-runs?limit=1"))["items"]
    assert (run["status"], "asks again" in run["note"]) == ("FUNDS_UNKNOWN", True)

    if answers_later:
        await payout_market.clear_faults()
    await payout_market.wait(16 * MINUTE)
    assert (await payout_market.get("/payout-runs?limit=1"))["items"][0]["status"] == status

"""The database is restored to an earlier point, the aggregators are not, and nobody is paid twice."""

import asyncio
from datetime import timedelta

import asyncpg
import pytest

from ekbaar.backoffice.recovery import service
from ekbaar.backoffice.recovery.records import Search
from ekbaar.infra.db.pool import advisory_lock
from ekbaar.providers.connectors.cashfree import gateway as cashfree
from ekbaar.providers.connectors.razorpay import api as razorpay
from tests.market import DAY, HOUR, MINUTE, cart, eventually, order
from tests.operators import Tab, hash_cheaply
from tests.restorable_market import RestorableMarket

BOTH = pytest.mark.parametrize("market", ["razorpay", "cashfree"], indirect=True)


@pytest.fixture
async def market(request, session, tmp_path, database_url, logs):
    async with RestorableMarket(
        session, tmp_path, database_url, getattr(request, "param", "razorpay")
    ).trading() as market:
        yield market
        assert await market.audit_faults() == []
    assert [entry for entry in logs if entry["log_level"] == "error"] == []


async def ask_for_run(market):
    await market.post("/payout-runs")
    await market.wait()


@BOTH
async def test_a_lost_day_is_found_booked_and_reconciled(market, monkeypatch):
    monkeypatch.setattr(razorpay, "_PAGE_SIZE", 2)
    monkeypatch.setattr(cashfree, "_EVENTS_PER_PAGE", 2)
    monkeypatch.setattr(service, "_PAGES_PER_CLAIM", 2)
    await market.earn("silks", 500_00)
    await market.earn("wool", 300_00)
    refunded, disputed = await market.paid(), await market.paid()
    begun, unbegun, paid_twice = await market.pay(), await market.checkout(), await market.checkout()
    await market.wait(10 * MINUTE)
    backup = await market.back_up()

    await market.approved("payout", seller_id="wool", amount_paise=100_00)
    await market.run_payouts()
    refund = await market.refund(refunded, 30_00)
    await market.control("disputes", reference=disputed["id"], status="lost")
    await market.finish(begun)
    payment = await market.finish(await market.pay(unbegun))
    first = await market.finish(await market.pay(paid_twice))
    await market.finish(first, again=True)
    books, balances, payouts = (
        await market.control("books", "GET"),
        await market.balances(),
        await market.payouts(),
    )
    assert (len(books["payouts"]), len(books["refunds"])) == (3, 2)

    await market.restore(backup, down_seconds=HOUR)
    await ask_for_run(market)
    assert await market.stage() == "searching"
    await market.recover_and_lift()

    assert await market.stage() is None
    assert await market.control("books", "GET") == books
    assert await market.balances() == balances
    # They are booked again in the order in which they are found.
    assert sorted((each["id"], each["status"]) for each in await market.payouts()) == sorted(
        (each["id"], "PAID") for each in payouts
    )
    assert {(await market.reload(each))["status"] for each in (refund, begun, payment)} == {"SUCCEEDED"}
    assert "checkout.expired" not in await market.events(begun)
    assert await market.case_kinds() == ["database_restored"]

    await market.earn("silks", 7_00)
    await market.run_payouts()
    assert await market.reconciled() == []
    assert await market.received() == [("silks", 7_00), ("silks", 500_00), ("wool", 100_00), ("wool", 200_00)]


@BOTH
async def test_a_lost_refund_that_is_asked_for_again_is_paid_once_and_a_second_is_paid_too(market):
    """Before it is found and afterwards, under its own key and under another."""
    carts = {
        (when, key): await market.paid(order("silks", 100_00), order("wool", 50_00))
        for when in ("during", "after")
        for key in ("same", "new")
    }
    parts = {
        name: (await market.checkout_of(payment))["seller_orders"][0]["id"] for name, payment in carts.items()
    }
    backup = await market.back_up()

    async def ask(name, key):
        return await market.refund(
            carts[name], 30_00, key=f"{name[0]}-{name[1]}-{key}", seller_order_id=parts[name]
        )

    first = {name: await ask(name, "same") for name in carts}
    await market.wait()
    await market.restore(backup)
    await market.fault("any", "http_500")
    again = {name: await ask(name, name[1]) for name in carts if name[0] == "during"}
    await market.wait()
    await market.clear_faults()
    await market.recover_and_lift()
    again["after", "same"] = await ask(("after", "same"), "same")

    assert again["after", "same"]["id"] == first["after", "same"]["id"]
    assert {(await market.reload(again[when, "same"]))["status"] for when in ("during", "after")} == {
        "SUCCEEDED"
    }
    assert (await market.reload(again["during", "new"]))["pending_reason"] == "may_be_repeat"
    path = f"/payments/{carts['after', 'new']['id']}/refunds"
    second = {"amount_paise": 30_00, "seller_order_id": parts["after", "new"]}
    problem = await market.refused("POST", path, second, key="second")
    assert (problem["code"], problem["refund_id"]) == ("refund_may_be_repeat", first["after", "new"]["id"])
    await market.skip(DAY)
    assert await market.provider_amounts("refunds") == [30_00] * 4
    assert "refund_repeated" in await market.case_kinds()

    await market.post(path, second | {"in_addition_to": problem["refund_id"]}, key="second")
    await market.post(f"/refunds/{again['during', 'new']['id']}/retry")
    for when in ("during", "after"):  # Their first keys still name them.
        assert (await ask((when, "new"), "same"))["id"] == first[when, "new"]["id"]
    await market.wait()
    assert (await market.provider_amounts("refunds"), await market.case_kinds()) == (
        [30_00] * 6,
        ["database_restored"],
    )


@BOTH
async def test_what_was_booked_before_the_backup_and_sent_after_it_is_not_sent_again(market):
    """So long after that the keys have lapsed, and to an account that the seller has left since."""
    await market.earn("silks", 500_00)
    payment = await market.paid()
    for call in ("payout", "refund"):
        await market.fault(call, "http_429")
    (payout,) = await market.run_payouts()
    refund = await market.refund(payment, 30_00)
    backup = await market.back_up()
    await market.clear_faults()
    await market.skip(MINUTE)
    assert await market.provider_amounts("refunds") == [30_00]

    await market.restore(backup, down_seconds=8 * DAY)
    await market.add_bank_account("silks")
    await market.recover_and_lift()
    await market.skip(2 * DAY)

    assert ((await market.reload(payout))["status"], (await market.reload(refund))["status"]) == (
        "PAID",
        "SUCCEEDED",
    )
    assert (await market.received(), await market.provider_amounts("refunds")) == (
        [("silks", 500_00)],
        [30_00],
    )


@BOTH
async def test_lost_payouts_in_flight_may_still_be_paid_fail_or_return(market):
    await market.earn("silks", 500_00)
    await market.earn("wool", 300_00)
    backup = await market.back_up()
    await market.control("payouts/mode", provider=market.provider, outcome="pending", times=2)
    silks, wool = await market.run_payouts()

    await market.restore(backup)
    await market.recover_and_lift()
    assert await market.run_payouts() == []
    assert await market.seller_balance("silks") == (0, 0, 500_00, 0)

    await market.control("payouts/settle", reference=silks["id"], outcome="success")
    await market.control("payouts/return", reference=silks["id"], reason="bank_down")
    await market.control("payouts/settle", reference=wool["id"], outcome="failure")
    assert [(await market.reload(each))["status"] for each in (silks, wool)] == ["RETURNED", "FAILED"]
    await market.run_payouts()

    await market.restore(backup)  # A second time, which loses the first recovery too.
    await market.recover_and_lift()
    assert await market.run_payouts() == []
    assert await market.reconciled() == []
    assert await market.received() == [("silks", 500_00), ("wool", 300_00)]


@BOTH
async def test_a_payout_to_a_lost_account_keeps_money_frozen_until_people_say_whose_it_was(market):
    await market.add_seller("pots")
    await market.earn("pots", 400_00)
    payment = await market.paid()
    await market.fault("refund", "http_400")
    refund = await market.refund(payment, 100_00)
    backup = await market.back_up()
    await market.clear_faults()
    await market.add_bank_account("pots", "003333333333")
    (payout,) = await market.run_payouts()
    buyer = {"holder_name": "A Buyer", "account_number": "004444444444", "ifsc": "HDFC0000001"}
    transfer_id = (await market.approved("refund_by_transfer", refund_id=refund["id"], **buyer))["result_id"]

    await market.restore(backup)
    await market.add_bank_account("pots", "005555555555")
    await market.recover()
    await ask_for_run(market)

    assert await market.stage() == "waiting"
    assert [each.id for each in (await market.status()).orphans] == [payout["id"], transfer_id]
    assert (await market.approval_refused("lift_freeze"))["code"] == "cannot_lift"
    assert (await market.approval_refused("refund_by_transfer", refund_id=refund["id"], **buyer))[
        "code"
    ] == "money_frozen"
    assert (await market.approval_refused("payout", seller_id="pots", amount_paise=1_00))[
        "code"
    ] == "money_frozen"
    assert (await market.approval_refused("adopt_payout", payout_id=payout["id"], refund_id=refund["id"]))[
        "field"
    ] == "refund_id"

    await market.approved("adopt_payout", payout_id=payout["id"], seller_id="pots")
    await market.approved("adopt_payout", payout_id=transfer_id, refund_id=refund["id"])
    await market.recover_and_lift()

    assert await market.stage() is None
    assert (await market.reload(refund))["status"] == "SUCCEEDED"
    assert await market.run_payouts() == []
    assert await market.received() == [("003333333333", 400_00), ("004444444444", 100_00)]
    assert await market.case_kinds() == ["database_restored"]


@BOTH
async def test_a_payment_on_a_lost_checkout_waits_for_the_shop_to_open_it_again(market):
    backup = await market.back_up()
    shipped, paid_again, altered = cart(), cart(), cart()
    payments = [
        await market.finish(await market.pay(await market.post("/checkouts", each)))
        for each in (shipped, paid_again, altered)
    ]
    await market.refund(payments[0], 30_00, key="return")

    await market.restore(backup)
    await market.finish(await market.pay(await market.post("/checkouts", paid_again)))
    await market.post("/checkouts", {**altered, "seller_orders": [order("silks", 99_00)]})
    await market.recover()
    assert {each.order_id for each in (await market.status()).orphans} == {
        shipped["order_id"],
        altered["order_id"],
    }

    lifted = await market.approved("lift_freeze")
    assert "no checkout: 2, of ₹200.00" in lifted["summary"]
    await market.skip(DAY)
    assert [await market.provider_amounts("refunds", each) for each in payments] == [[30_00], [100_00], []]

    checkout = await market.post("/checkouts", shipped)
    assert (await market.reload(checkout))["status"] == "PAID"
    assert (await market.refund(payments[0], 30_00, key="return"))["status"] == "SUCCEEDED"
    assert await market.provider_amounts("refunds", payments[0]) == [30_00]
    assert await market.case_kinds() == ["database_restored", "payment_forgotten"]


@BOTH
async def test_payments_that_were_returned_as_surplus_pay_for_nothing_when_they_are_found(market):
    late, second = await market.pay(), await market.pay()
    backup = await market.back_up()
    first = await market.finish(await market.pay(await market.checkout_of(second), "card"))
    await market.finish(second)
    await market.skip(HOUR)
    await market.finish(late)
    await market.skip(HOUR)
    assert await market.provider_amounts("refunds") == [100_00] * 2

    await market.restore(backup)
    await market.recover_and_lift()

    assert [(await market.reload(each))["status"] for each in (first, second, late)] == [
        "SUCCEEDED",
        "SURPLUS",
        "SURPLUS",
    ]
    assert "payment.succeeded" not in await market.events(late)
    assert (await market.provider_amounts("refunds"), await market.stage()) == ([100_00] * 2, None)


async def test_a_late_payment_that_may_have_been_accepted_is_not_refunded_for_three_days(market):
    payment = await market.pay()
    await market.skip(HOUR)
    await market.finish(payment)
    backup = await market.back_up()
    await market.post(f"/payments/{payment['id']}/accept")

    await market.restore(backup, down_seconds=HOUR)
    await market.recover_and_lift()
    await market.skip(DAY)

    assert (await market.provider_amounts("refunds"), await market.case_kinds()) == (
        [],
        ["database_restored", "late_payment_in_doubt"],
    )
    assert (await market.post(f"/payments/{payment['id']}/accept"))["status"] == "SUCCEEDED"
    assert await market.case_kinds() == ["database_restored"]


async def test_a_late_payment_that_the_shop_had_refunded_in_part_is_accepted_again(market):
    payment = await market.pay()
    await market.skip(HOUR)
    await market.finish(payment)
    backup = await market.back_up()
    await market.post(f"/payments/{payment['id']}/accept")
    await market.refund(payment, 30_00)
    await market.wait()

    await market.restore(backup, down_seconds=HOUR)
    await market.recover_and_lift()
    await market.skip(4 * DAY)

    assert (await market.reload(payment))["status"] == "SUCCEEDED"
    assert await market.provider_amounts("refunds") == [30_00]


async def test_a_worker_that_wakes_after_another_has_finished_its_search_holds_nothing_up(market):
    backup, since = await market.back_up(), market.now()
    await market.paid()
    await market.restore(backup)
    await market.recover()
    assert (await market.status()).unfinished == {}

    stalled = Search(
        id="razorpay", since=since - timedelta(hours=1), until=market.now(), payouts=0, due_at=since
    )
    await market.stack.services.recovery._search(stalled)

    assert (await market.status()).unfinished == {}


@BOTH
async def test_money_stays_frozen_while_an_aggregator_is_down_and_a_worker_dies_searching(market):
    await market.earn("silks", 500_00)
    payment = await market.paid()
    backup = await market.back_up()
    await market.run_payouts()
    await market.fault("status", "http_500")

    await market.restore(backup)
    await market.refund(payment, 30_00)
    await ask_for_run(market)
    await market.recover()
    await market.skip(10 * MINUTE)
    assert await market.case_kinds() == ["money_frozen"]
    assert "500" in (await market.status()).unfinished[f"{market.provider}/payouts"]
    assert (await market.approval_refused("lift_freeze"))["code"] == "cannot_lift"
    assert await market.provider_amounts("refunds") == []

    await market.clear_faults()
    await market.fault("status", "hold_reply")
    asked = len(await market.calls("status"))
    market.folder.clock().move_to(market.now() + timedelta(minutes=2))

    async def is_asking():
        return len(await market.calls("status")) > asked

    await eventually(is_asking)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ekbaar.infra.jobs.worker._SHUTDOWN_SECONDS", 0)
        await market.stop()
    await market.start()
    await market.clear_faults()
    await market.recover()
    await market.recover_and_lift()

    assert await market.stage() is None
    assert (await market.received(), await market.provider_amounts("refunds")) == (
        [("silks", 500_00)],
        [30_00],
    )


@BOTH
@pytest.mark.parametrize("is_assigned_first", [False, True])
async def test_a_lost_refund_gets_its_store_credit_back_when_it_is_asked_for_again(market, is_assigned_first):
    payment = await market.paid(order("silks", 1000_00), store_credit_paise=200_00)
    (line,), backup = await market.lines_of(payment), await market.back_up()
    refund = await market.reload(await market.refund(payment, 500_00, key="k"))
    balances = await market.balances()

    await market.restore(backup)
    await market.recover_and_lift()
    if is_assigned_first:
        parts = [{"seller_order_id": line["id"], "amount_paise": 400_00}]
        await market.post(f"/refunds/{refund['id']}/assign", {"seller_orders": parts})
    again = await market.refund(payment, 500_00, key="k")
    assert (again["id"], again["store_credit_paise"], await market.balances()) == (
        refund["id"],
        100_00,
        balances,
    )


async def test_both_attempts_of_a_lost_refund_are_one_refund(market):
    payment = await market.paid()
    backup = await market.back_up()
    await market.control("refunds/mode", provider=market.provider, outcome="failure", times=1)
    refund = await market.refund(payment, 30_00)
    await market.skip(2 * HOUR)
    balances = await market.balances()

    await market.restore(backup)
    await market.recover_and_lift()
    await market.skip(DAY)

    assert ((await market.reload(refund))["status"], await market.provider_amounts("refunds")) == (
        "SUCCEEDED",
        [30_00],
    )
    assert (await market.balances(), await market.case_kinds()) == (balances, ["database_restored"])


async def test_a_freeze_that_begins_while_a_refund_is_being_planned_stops_it(market):
    payment, freezes = await market.paid(), market.stack.services.recovery.freezes
    await freezes.begin("test", None)
    await (
        market.recover_and_lift()
    )  # So the next refund's status is checked first, and that call can be held.
    await market.fault("status", "hold_reply", times=1)
    asked = len(await market.calls("status"))
    refund = await market.refund(payment, 30_00)

    async def is_checking():
        return len(await market.calls("status")) > asked

    await eventually(is_checking)
    await freezes.begin("test", None, hold=True)
    await market.clear_faults()

    assert ((await market.reload(refund))["pending_reason"], await market.provider_amounts("refunds")) == (
        "frozen",
        [],
    )


async def test_the_console_shows_a_freeze_for_as_long_as_it_lasts(market, monkeypatch):
    hash_cheaply(monkeypatch)
    tab = Tab(market)
    await tab.sign_in_as("asha", "support")
    await market.stack.services.recovery.freezes.begin("test", None, hold=True)
    await market.recover()
    assert "Payouts and refunds are frozen" in (await tab.get("/runs")).text
    await market.approved("lift_freeze")
    assert "are frozen" not in (await tab.get("/runs")).text


async def test_a_refund_that_the_lists_did_not_show_is_found_before_it_is_sent_again(market):
    payment = await market.paid()
    backup = await market.back_up()
    await market.refund(payment, 30_00, key="once")

    await market.restore(backup)
    await market.wait()
    await market.sql("UPDATE searches SET since = until")  # as if the lists lagged
    await market.recover_and_lift()
    refund = await market.refund(payment, 30_00, key="once")

    assert ((await market.reload(refund))["status"], await market.provider_amounts("refunds")) == (
        "SUCCEEDED",
        [30_00],
    )


@pytest.mark.parametrize(
    ("cause", "change"),
    [
        ("server_changed", "server_started_at = server_started_at - interval '1 microsecond'"),
        ("database_copied", "database_oid = 1"),
        ("pulse_missed", "written_at = written_at - interval '121 seconds'"),
    ],
)
async def test_a_restore_signal_stops_money_before_any_worker_has_noticed_it(market, cause, change):
    await market.earn("silks", 500_00)
    payment = await market.paid()
    await market.fault("payout", "http_429")
    await market.run_payouts()
    await market.clear_faults()

    async with market.database.transaction() as connection:
        await advisory_lock(connection, "recovery")  # so that no worker can write the heartbeat
        # A process elsewhere went on for longer than ours, so ours can prove nothing.
        await market.sql(
            "INSERT INTO commit_markers VALUES ('other', 1, true, now(), now() + interval '1 hour')"
        )
        await market.sql(f"UPDATE heartbeat SET {change}, written_by = DEFAULT")
        await market.refund(payment, 30_00)
        market.folder.clock().move_to(market.now() + timedelta(minutes=1))
        jobs = [
            job for job in market.stack.services.jobs if job.name.startswith(("payouts at", "refunds at"))
        ]
        for job in jobs:
            await asyncio.gather(*map(job.handle, await job.claim(10)))
        freeze = (await market.status()).freeze
        assert (freeze.stage, freeze.cause) == ("unnoticed", cause)
        assert (await market.received(), await market.provider_amounts("refunds")) == ([], [])

    # If the server did not restart, the workers were only stopped, so a search that finds nothing is enough.
    await (market.recover() if cause == "pulse_missed" else market.recover_and_lift())
    assert (await market.received(), await market.provider_amounts("refunds")) == (
        [("silks", 500_00)],
        [30_00],
    )
    assert await market.case_kinds() == []


@BOTH
async def test_a_copy_that_raises_no_signal_pays_no_id_twice_and_freezes_when_it_meets_the_other(market):
    """As when the old region is still running."""
    await market.earn("wool", 300_00)
    backup = await market.back_up()
    without_signal = f"{backup}; UPDATE heartbeat SET written_by = DEFAULT, written_at = DEFAULT"
    (payout,) = await market.run_payouts()

    await market.restore(without_signal, with_witness=False)
    await market.wait()
    assert await market.stage() is None
    await market.control("webhooks/replay", reference=payout["id"])
    await market.recover()
    assert ((await market.status()).freeze.cause, await market.seller_balance("wool")) == (
        "payout_unknown",
        (0, 0, 0, 300_00),
    )
    with pytest.raises(asyncpg.CheckViolationError, match="maker and a checker"):
        await market.sql("UPDATE recoveries SET lifted_at = now()")

    await market.restore(without_signal, with_witness=False)
    await market.post("/payouts/pause", {"seller_id": "wool", "reason": "A test"})
    await market.earn("silks", 300_00)
    (clash,) = await market.run_payouts()
    await market.recover()
    assert (clash["id"], clash["status"]) == (payout["id"], "PENDING")
    assert (await market.status()).freeze.cause == "payout_id_taken"
    assert await market.received() == [("wool", 300_00)]


@pytest.mark.parametrize("market", ["cashfree"], indirect=True)
@pytest.mark.parametrize("with_witness", [True, False])
async def test_no_run_of_unsent_payouts_delays_a_later_one_or_hides_it_from_the_search(market, with_witness):
    """Cashfree has no list. With no witness, the gap in the ids may be as long as a run that pays every seller."""
    await market.earn("silks", 500_00)
    if not with_witness:
        await asyncio.gather(*(market.add_seller(f"seller-{number}") for number in range(150)))
    backup = await market.back_up()
    await market.sql("INSERT INTO payout_series VALUES ('cashfree', 250)")  # as if so many had been refused
    (payout,) = await market.run_payouts()
    assert await market.received() == [("silks", 500_00)]

    await market.restore(backup, with_witness=with_witness)
    await market.recover_and_lift()

    assert await market.run_payouts() == []
    assert ((await market.reload(payout))["status"], await market.received()) == ("PAID", [("silks", 500_00)])


@pytest.mark.parametrize("market", [None], indirect=True)
async def test_payouts_that_one_aggregator_never_took_hold_up_and_hide_none_at_another(market):
    """As when the payout provider is changed because the first refuses everything, in the time that is then lost."""
    await market.earn("silks", 500_00)
    await market.earn("wool", 300_00)
    backup = await market.back_up()
    await market.approved("payout", seller_id="wool", amount_paise=100_00)
    await market.sql("UPDATE payout_series SET issued = issued + 300000")
    await market.approved("payout", seller_id="wool", amount_paise=200_00)
    payout_providers = market.stack.services.payouts.payout_providers
    payout_providers.names.reverse()
    payout_providers.paying_account = payout_providers.settings["cashfree"].bank_account
    await market.run_payouts()
    newest = await market.get("/payouts?limit=1")
    older = await market.get(f"/payouts?cursor={newest['next_cursor']}")
    assert [
        (each["provider"], each["amount_paise"], each["status"]) for each in newest["items"] + older["items"]
    ] == [
        ("cashfree", 500_00, "PAID"),
        ("razorpay", 200_00, "PAID"),
        ("razorpay", 100_00, "PAID"),
    ]
    assert (await market.call("GET", "/payouts?cursor=pyt_0")).body["field"] == "cursor"

    await market.restore(backup)
    await market.recover_and_lift()

    assert (await market.stage(), await market.run_payouts()) == (None, [])
    assert sorted(await market.received()) == [("silks", 500_00), ("wool", 100_00), ("wool", 200_00)]


async def test_equal_part_refunds_and_a_merged_payout_survive_a_restore_during_a_freeze(market):
    await market.earn("silks", 500_00)
    payment = await market.paid()
    await market.refund(payment, 20_00, key="before")
    backup = await market.back_up()
    await market.run_payouts()
    for key in ("first", "second"):
        await market.refund(payment, 20_00, key=key)

    await market.restore(backup)
    await market.earn("silks", 7_00)
    await ask_for_run(market)
    await market.restore(await market.back_up(), down_seconds=HOUR)
    for key in ("before", "first", "second"):
        await market.refund(payment, 20_00, key=key)
    await market.recover_and_lift()
    for key in ("first", "third"):
        await market.refund(payment, 20_00, key=key)
    await market.skip(HOUR)

    assert await market.received() == [("silks", 7_00), ("silks", 500_00)]
    assert (await market.provider_amounts("refunds"), await market.case_kinds()) == (
        [20_00] * 4,
        ["database_restored"],
    )


async def test_a_lost_seller_who_was_paid_is_not_paid_again(market):
    backup = await market.back_up()
    sale = cart(order("pots", 400_00, commission_paise=0))

    async def set_up_sale():
        await market.add_seller("pots")
        await market.add_bank_account("pots", "003333333333")
        return await market.post("/checkouts", sale)

    async def deliver(checkout):
        await market.post(f"/seller-orders/{checkout['seller_orders'][0]['id']}/delivered", {})
        await market.wait()
        await market.run_payouts()

    checkout = await set_up_sale()
    await market.finish(await market.pay(checkout))
    await deliver(checkout)

    await market.restore(backup)
    await market.recover()
    checkout = await set_up_sale()
    await market.recover()
    await deliver(checkout)
    assert await market.case_kinds() == ["database_restored", "money_frozen", "payout_forgotten"]
    (orphan,) = (await market.status()).orphans
    await market.approved("adopt_payout", payout_id=orphan.id, seller_id="pots")
    await market.recover_and_lift()

    assert (await market.stage(), await market.seller_balance("pots")) == (None, (0, 0, 0, 400_00))
    assert await market.received() == [("003333333333", 400_00)]

"""The database is restored to an earlier point, the aggregators are not, and nobody is paid twice."""

import asyncio
from datetime import timedelta

import asyncpg
import pytest

from ekbaar.backoffice.recovery import service
from ekbaar.infra.db.pool import advisory_lock
from ekbaar.providers.connectors.cashfree import gateway as cashfree
from ekbaar.providers.connectors.razorpay import api as razorpay
from tests.market import DAY, HOUR, MINUTE, cart, eventually, order
from tests.operators import Tab, hash_cheaply
from tests.restorable_market import RestorableMarket

BOTH = pytest.mark.parametrize("site", ["razorpay", "cashfree"], indirect=True)


@pytest.fixture
async def site(request, session, tmp_path, database_url, logs):
    async with RestorableMarket(
        session, tmp_path, database_url, getattr(request, "param", "razorpay")
    ).trading() as site:
        yield site
        assert await site.audit_faults() == []
    assert [entry for entry in logs if entry["log_level"] == "error"] == []


async def ask_for_run(site):
    await site.post("/payout-runs")
    await site.wait()


@BOTH
async def test_a_lost_day_is_found_booked_and_reconciled(site, monkeypatch):
    monkeypatch.setattr(razorpay, "_PAGE_SIZE", 2)
    monkeypatch.setattr(cashfree, "_EVENTS_PER_PAGE", 2)
    monkeypatch.setattr(service, "_PAGES_PER_CLAIM", 2)
    await site.earn("silks", 500_00)
    await site.earn("wool", 300_00)
    refunded, disputed = await site.paid(), await site.paid()
    begun, unbegun, paid_twice = await site.pay(), await site.checkout(), await site.checkout()
    await site.wait(10 * MINUTE)
    backup = await site.back_up()

    await site.approved("payout", seller_id="wool", amount_paise=100_00)
    await site.run_payouts()
    refund = await site.refund(refunded, 30_00)
    await site.control("disputes", reference=disputed["id"], status="lost")
    await site.finish(begun)
    payment = await site.finish(await site.pay(unbegun))
    first = await site.finish(await site.pay(paid_twice))
    await site.finish(first, again=True)
    books, balances, payouts = await site.control("books", "GET"), await site.balances(), await site.payouts()
    assert (len(books["payouts"]), len(books["refunds"])) == (3, 2)

    await site.restore(backup, down_seconds=HOUR)
    await ask_for_run(site)
    assert await site.stage() == "searching"
    await site.recover_and_lift()

    assert await site.stage() is None
    assert await site.control("books", "GET") == books
    assert await site.balances() == balances
    # They are booked again in the order in which they are found.
    assert sorted((each["id"], each["status"]) for each in await site.payouts()) == sorted(
        (each["id"], "PAID") for each in payouts
    )
    assert {(await site.reload(each))["status"] for each in (refund, begun, payment)} == {"SUCCEEDED"}
    assert "checkout.expired" not in await site.events(begun)
    assert await site.case_kinds() == ["database_restored"]

    await site.earn("silks", 7_00)
    await site.run_payouts()
    assert await site.reconciled() == []
    assert await site.received() == [("silks", 7_00), ("silks", 500_00), ("wool", 100_00), ("wool", 200_00)]


@BOTH
async def test_a_lost_refund_that_is_asked_for_again_is_paid_once_and_a_second_is_paid_too(site):
    """Before it is found and afterwards, under its own key and under another."""
    carts = {
        (when, key): await site.paid(order("silks", 100_00), order("wool", 50_00))
        for when in ("during", "after")
        for key in ("same", "new")
    }
    parts = {
        name: (await site.checkout_of(payment))["seller_orders"][0]["id"] for name, payment in carts.items()
    }
    backup = await site.back_up()

    async def ask(name, key):
        return await site.refund(
            carts[name], 30_00, key=f"{name[0]}-{name[1]}-{key}", seller_order_id=parts[name]
        )

    first = {name: await ask(name, "same") for name in carts}
    await site.wait()
    await site.restore(backup)
    await site.fault("any", "http_500")
    again = {name: await ask(name, name[1]) for name in carts if name[0] == "during"}
    await site.wait()
    await site.clear_faults()
    await site.recover_and_lift()
    again["after", "same"] = await ask(("after", "same"), "same")

    assert again["after", "same"]["id"] == first["after", "same"]["id"]
    assert {(await site.reload(again[when, "same"]))["status"] for when in ("during", "after")} == {
        "SUCCEEDED"
    }
    assert (await site.reload(again["during", "new"]))["pending_reason"] == "may_be_repeat"
    path = f"/payments/{carts['after', 'new']['id']}/refunds"
    second = {"amount_paise": 30_00, "seller_order_id": parts["after", "new"]}
    problem = await site.refused("POST", path, second, key="second")
    assert (problem["code"], problem["refund_id"]) == ("refund_may_be_repeat", first["after", "new"]["id"])
    await site.skip(DAY)
    assert await site.provider_amounts("refunds") == [30_00] * 4
    assert "refund_repeated" in await site.case_kinds()

    await site.post(path, second | {"in_addition_to": problem["refund_id"]}, key="second")
    await site.post(f"/refunds/{again['during', 'new']['id']}/retry")
    for when in ("during", "after"):  # Their first keys still name them.
        assert (await ask((when, "new"), "same"))["id"] == first[when, "new"]["id"]
    await site.wait()
    assert (await site.provider_amounts("refunds"), await site.case_kinds()) == (
        [30_00] * 6,
        ["database_restored"],
    )


@BOTH
async def test_what_was_booked_before_the_backup_and_sent_after_it_is_not_sent_again(site):
    """So long after that the keys have lapsed, and to an account that the seller has left since."""
    await site.earn("silks", 500_00)
    payment = await site.paid()
    for call in ("payout", "refund"):
        await site.fault(call, "http_429")
    (payout,) = await site.run_payouts()
    refund = await site.refund(payment, 30_00)
    backup = await site.back_up()
    await site.clear_faults()
    await site.skip(MINUTE)
    assert await site.provider_amounts("refunds") == [30_00]

    await site.restore(backup, down_seconds=8 * DAY)
    await site.add_bank_account("silks")
    await site.recover_and_lift()
    await site.skip(2 * DAY)

    assert ((await site.reload(payout))["status"], (await site.reload(refund))["status"]) == (
        "PAID",
        "SUCCEEDED",
    )
    assert (await site.received(), await site.provider_amounts("refunds")) == ([("silks", 500_00)], [30_00])


@BOTH
async def test_lost_payouts_in_flight_may_still_be_paid_fail_or_return(site):
    await site.earn("silks", 500_00)
    await site.earn("wool", 300_00)
    backup = await site.back_up()
    await site.control("payouts/mode", provider=site.provider, outcome="pending", times=2)
    silks, wool = await site.run_payouts()

    await site.restore(backup)
    await site.recover_and_lift()
    assert await site.run_payouts() == []
    assert await site.seller_balance("silks") == (0, 0, 500_00, 0)

    await site.control("payouts/settle", reference=silks["id"], outcome="success")
    await site.control("payouts/return", reference=silks["id"], reason="bank_down")
    await site.control("payouts/settle", reference=wool["id"], outcome="failure")
    assert [(await site.reload(each))["status"] for each in (silks, wool)] == ["RETURNED", "FAILED"]
    await site.run_payouts()

    await site.restore(backup)  # A second time, which loses the first recovery too.
    await site.recover_and_lift()
    assert await site.run_payouts() == []
    assert await site.reconciled() == []
    assert await site.received() == [("silks", 500_00), ("wool", 300_00)]


@BOTH
async def test_a_payout_to_a_lost_account_keeps_money_frozen_until_people_say_whose_it_was(site):
    await site.add_seller("pots")
    await site.earn("pots", 400_00)
    payment = await site.paid()
    await site.fault("refund", "http_400")
    refund = await site.refund(payment, 100_00)
    backup = await site.back_up()
    await site.clear_faults()
    await site.add_bank_account("pots", "003333333333")
    (payout,) = await site.run_payouts()
    buyer = {"holder_name": "A Buyer", "account_number": "004444444444", "ifsc": "HDFC0000001"}
    transfer_id = (await site.approved("refund_by_transfer", refund_id=refund["id"], **buyer))["result_id"]

    await site.restore(backup)
    await site.add_bank_account("pots", "005555555555")
    await site.recover()
    await ask_for_run(site)

    assert await site.stage() == "waiting"
    assert [each.id for each in (await site.status()).orphans] == [payout["id"], transfer_id]
    assert (await site.approval_refused("lift_freeze"))["code"] == "cannot_lift"
    assert (await site.approval_refused("refund_by_transfer", refund_id=refund["id"], **buyer))[
        "code"
    ] == "money_frozen"
    assert (await site.approval_refused("payout", seller_id="pots", amount_paise=1_00))[
        "code"
    ] == "money_frozen"
    assert (await site.approval_refused("adopt_payout", payout_id=payout["id"], refund_id=refund["id"]))[
        "field"
    ] == "refund_id"

    await site.approved("adopt_payout", payout_id=payout["id"], seller_id="pots")
    await site.approved("adopt_payout", payout_id=transfer_id, refund_id=refund["id"])
    await site.recover_and_lift()

    assert await site.stage() is None
    assert (await site.reload(refund))["status"] == "SUCCEEDED"
    assert await site.run_payouts() == []
    assert await site.received() == [("003333333333", 400_00), ("004444444444", 100_00)]
    assert await site.case_kinds() == ["database_restored"]


@BOTH
async def test_a_payment_on_a_lost_checkout_waits_for_the_shop_to_open_it_again(site):
    backup = await site.back_up()
    shipped, paid_again, altered = cart(), cart(), cart()
    payments = [
        await site.finish(await site.pay(await site.post("/checkouts", each)))
        for each in (shipped, paid_again, altered)
    ]
    await site.refund(payments[0], 30_00, key="return")

    await site.restore(backup)
    await site.finish(await site.pay(await site.post("/checkouts", paid_again)))
    await site.post("/checkouts", {**altered, "seller_orders": [order("silks", 99_00)]})
    await site.recover()
    assert {each.order_id for each in (await site.status()).orphans} == {
        shipped["order_id"],
        altered["order_id"],
    }

    lifted = await site.approved("lift_freeze")
    assert "no checkout: 2, of ₹200.00" in lifted["summary"]
    await site.skip(DAY)
    assert [await site.provider_amounts("refunds", each) for each in payments] == [[30_00], [100_00], []]

    checkout = await site.post("/checkouts", shipped)
    assert (await site.reload(checkout))["status"] == "PAID"
    assert (await site.refund(payments[0], 30_00, key="return"))["status"] == "SUCCEEDED"
    assert await site.provider_amounts("refunds", payments[0]) == [30_00]
    assert await site.case_kinds() == ["database_restored", "payment_forgotten"]


@BOTH
async def test_payments_that_were_returned_as_surplus_pay_for_nothing_when_they_are_found(site):
    late, second = await site.pay(), await site.pay()
    backup = await site.back_up()
    first = await site.finish(await site.pay(await site.checkout_of(second), "card"))
    await site.finish(second)
    await site.skip(HOUR)
    await site.finish(late)
    await site.skip(HOUR)
    assert await site.provider_amounts("refunds") == [100_00] * 2

    await site.restore(backup)
    await site.recover_and_lift()

    assert [(await site.reload(each))["status"] for each in (first, second, late)] == [
        "SUCCEEDED",
        "SURPLUS",
        "SURPLUS",
    ]
    assert "payment.succeeded" not in await site.events(late)
    assert (await site.provider_amounts("refunds"), await site.stage()) == ([100_00] * 2, None)


async def test_a_late_payment_that_may_have_been_accepted_is_not_refunded_for_three_days(site):
    payment = await site.pay()
    await site.skip(HOUR)
    await site.finish(payment)
    backup = await site.back_up()
    await site.post(f"/payments/{payment['id']}/accept")

    await site.restore(backup, down_seconds=HOUR)
    await site.recover_and_lift()
    await site.skip(DAY)

    assert (await site.provider_amounts("refunds"), await site.case_kinds()) == (
        [],
        ["database_restored", "late_payment_in_doubt"],
    )
    assert (await site.post(f"/payments/{payment['id']}/accept"))["status"] == "SUCCEEDED"


@BOTH
async def test_money_stays_frozen_while_an_aggregator_is_down_and_a_worker_dies_searching(site):
    await site.earn("silks", 500_00)
    payment = await site.paid()
    backup = await site.back_up()
    await site.run_payouts()
    await site.fault("status", "http_500")

    await site.restore(backup)
    await site.refund(payment, 30_00)
    await ask_for_run(site)
    await site.recover()
    await site.skip(10 * MINUTE)
    assert await site.case_kinds() == ["money_frozen"]
    assert "500" in (await site.status()).unfinished[f"{site.provider}/payouts"]
    assert (await site.approval_refused("lift_freeze"))["code"] == "cannot_lift"
    assert await site.provider_amounts("refunds") == []

    await site.clear_faults()
    await site.fault("status", "hold_reply")
    asked = len(await site.calls("status"))
    site.folder.clock().move_to(site.now() + timedelta(minutes=2))

    async def is_asking():
        return len(await site.calls("status")) > asked

    await eventually(is_asking)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ekbaar.infra.jobs.worker._SHUTDOWN_SECONDS", 0)
        await site.stop()
    await site.start()
    await site.clear_faults()
    await site.recover()
    await site.recover_and_lift()

    assert await site.stage() is None
    assert (await site.received(), await site.provider_amounts("refunds")) == ([("silks", 500_00)], [30_00])


@BOTH
async def test_both_attempts_of_a_lost_refund_are_one_refund(site):
    payment = await site.paid()
    backup = await site.back_up()
    await site.control("refunds/mode", provider=site.provider, outcome="failure", times=1)
    refund = await site.refund(payment, 30_00)
    await site.skip(2 * HOUR)
    balances = await site.balances()

    await site.restore(backup)
    await site.recover_and_lift()
    await site.skip(DAY)

    assert ((await site.reload(refund))["status"], await site.provider_amounts("refunds")) == (
        "SUCCEEDED",
        [30_00],
    )
    assert (await site.balances(), await site.case_kinds()) == (balances, ["database_restored"])


async def test_a_freeze_that_begins_while_a_refund_is_being_planned_stops_it(site):
    payment, freezes = await site.paid(), site.stack.services.recovery.freezes
    await freezes.begin("test", None)
    await site.recover_and_lift()  # So the next refund's status is checked first, and that call can be held.
    await site.fault("status", "hold_reply", times=1)
    asked = len(await site.calls("status"))
    refund = await site.refund(payment, 30_00)

    async def is_checking():
        return len(await site.calls("status")) > asked

    await eventually(is_checking)
    await freezes.begin("test", None, hold=True)
    await site.clear_faults()

    assert ((await site.reload(refund))["pending_reason"], await site.provider_amounts("refunds")) == (
        "frozen",
        [],
    )


async def test_the_console_shows_a_freeze_for_as_long_as_it_lasts(site, monkeypatch):
    hash_cheaply(monkeypatch)
    tab = Tab(site)
    await tab.sign_in_as("asha", "support")
    await site.stack.services.recovery.freezes.begin("test", None, hold=True)
    await site.recover()
    assert "Payouts and refunds are frozen" in (await tab.get("/runs")).text
    await site.approved("lift_freeze")
    assert "are frozen" not in (await tab.get("/runs")).text


async def test_a_refund_that_the_lists_did_not_show_is_found_before_it_is_sent_again(site):
    payment = await site.paid()
    backup = await site.back_up()
    await site.refund(payment, 30_00, key="once")

    await site.restore(backup)
    await site.wait()
    await site.sql("UPDATE searches SET since = until")  # as if the lists lagged
    await site.recover_and_lift()
    refund = await site.refund(payment, 30_00, key="once")

    assert ((await site.reload(refund))["status"], await site.provider_amounts("refunds")) == (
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
async def test_a_restore_signal_stops_money_before_any_worker_has_noticed_it(site, cause, change):
    await site.earn("silks", 500_00)
    payment = await site.paid()
    await site.fault("payout", "http_429")
    await site.run_payouts()
    await site.clear_faults()

    async with site.database.transaction() as connection:
        await advisory_lock(connection, "recovery")  # so that no worker can write the heartbeat
        # A process elsewhere went on for longer than ours, so ours can prove nothing.
        await site.sql("INSERT INTO marks VALUES ('other', 1, true, now(), now() + interval '1 hour')")
        await site.sql(f"UPDATE pulse SET {change}, written_by = DEFAULT")
        await site.refund(payment, 30_00)
        site.folder.clock().move_to(site.now() + timedelta(minutes=1))
        jobs = [job for job in site.stack.services.jobs if job.name.startswith(("payouts at", "refunds at"))]
        for job in jobs:
            await asyncio.gather(*map(job.handle, await job.claim(10)))
        freeze = (await site.status()).freeze
        assert (freeze.stage, freeze.cause) == ("unnoticed", cause)
        assert (await site.received(), await site.provider_amounts("refunds")) == ([], [])

    # If the server did not restart, the workers were only stopped, so a search that finds nothing is enough.
    await (site.recover() if cause == "pulse_missed" else site.recover_and_lift())
    assert (await site.received(), await site.provider_amounts("refunds")) == ([("silks", 500_00)], [30_00])
    assert await site.case_kinds() == []


@BOTH
async def test_a_copy_that_raises_no_signal_pays_no_id_twice_and_freezes_when_it_meets_the_other(site):
    """As when the old region is still running."""
    await site.earn("wool", 300_00)
    backup = await site.back_up()
    without_signal = f"{backup}; UPDATE pulse SET written_by = DEFAULT, written_at = DEFAULT"
    (payout,) = await site.run_payouts()

    await site.restore(without_signal, with_witness=False)
    await site.wait()
    assert await site.stage() is None
    await site.control("webhooks/replay", reference=payout["id"])
    await site.recover()
    assert ((await site.status()).freeze.cause, await site.seller_balance("wool")) == (
        "payout_unknown",
        (0, 0, 0, 300_00),
    )
    with pytest.raises(asyncpg.CheckViolationError, match="maker and a checker"):
        await site.sql("UPDATE recoveries SET lifted_at = now()")

    await site.restore(without_signal, with_witness=False)
    await site.post("/payouts/pause", {"seller_id": "wool", "reason": "A test"})
    await site.earn("silks", 300_00)
    (clash,) = await site.run_payouts()
    await site.recover()
    assert (clash["id"], clash["status"]) == (payout["id"], "PENDING")
    assert (await site.status()).freeze.cause == "payout_id_taken"
    assert await site.received() == [("wool", 300_00)]


@pytest.mark.parametrize("site", ["cashfree"], indirect=True)
@pytest.mark.parametrize("with_witness", [True, False])
async def test_no_run_of_unsent_payouts_delays_a_later_one_or_hides_it_from_the_search(site, with_witness):
    """Cashfree has no list. With no witness, the gap in the ids may be as long as a run that pays every seller."""
    await site.earn("silks", 500_00)
    if not with_witness:
        await asyncio.gather(*(site.add_seller(f"seller-{number}") for number in range(150)))
    backup = await site.back_up()
    await site.sql("INSERT INTO payout_series VALUES ('cashfree', 250)")  # as if so many had been refused
    (payout,) = await site.run_payouts()
    assert await site.received() == [("silks", 500_00)]

    await site.restore(backup, with_witness=with_witness)
    await site.recover_and_lift()

    assert await site.run_payouts() == []
    assert ((await site.reload(payout))["status"], await site.received()) == ("PAID", [("silks", 500_00)])


@pytest.mark.parametrize("site", [None], indirect=True)
async def test_payouts_that_one_aggregator_never_took_hold_up_and_hide_none_at_another(site):
    """As when the payout provider is changed because the first refuses everything, in the time that is then lost."""
    await site.earn("silks", 500_00)
    await site.earn("wool", 300_00)
    backup = await site.back_up()
    await site.approved("payout", seller_id="wool", amount_paise=100_00)
    await site.sql("UPDATE payout_series SET issued = issued + 300000")
    await site.approved("payout", seller_id="wool", amount_paise=200_00)
    payout_providers = site.stack.services.payouts.payout_providers
    payout_providers.names.reverse()
    payout_providers.paying_account = payout_providers.settings["cashfree"].bank_account
    await site.run_payouts()
    newest = await site.get("/payouts?limit=1")
    older = await site.get(f"/payouts?cursor={newest['next_cursor']}")
    assert [
        (each["provider"], each["amount_paise"], each["status"]) for each in newest["items"] + older["items"]
    ] == [
        ("cashfree", 500_00, "PAID"),
        ("razorpay", 200_00, "PAID"),
        ("razorpay", 100_00, "PAID"),
    ]
    assert (await site.call("GET", "/payouts?cursor=pyt_0")).body["field"] == "cursor"

    await site.restore(backup)
    await site.recover_and_lift()

    assert (await site.stage(), await site.run_payouts()) == (None, [])
    assert sorted(await site.received()) == [("silks", 500_00), ("wool", 100_00), ("wool", 200_00)]


async def test_equal_part_refunds_and_a_merged_payout_survive_a_restore_during_a_freeze(site):
    await site.earn("silks", 500_00)
    payment = await site.paid()
    await site.refund(payment, 20_00, key="before")
    backup = await site.back_up()
    await site.run_payouts()
    for key in ("first", "second"):
        await site.refund(payment, 20_00, key=key)

    await site.restore(backup)
    await site.earn("silks", 7_00)
    await ask_for_run(site)
    await site.restore(await site.back_up(), down_seconds=HOUR)
    for key in ("before", "first", "second"):
        await site.refund(payment, 20_00, key=key)
    await site.recover_and_lift()
    for key in ("first", "third"):
        await site.refund(payment, 20_00, key=key)
    await site.skip(HOUR)

    assert await site.received() == [("silks", 7_00), ("silks", 500_00)]
    assert (await site.provider_amounts("refunds"), await site.case_kinds()) == (
        [20_00] * 4,
        ["database_restored"],
    )


async def test_a_lost_seller_who_was_paid_is_not_paid_again(site):
    backup = await site.back_up()
    sale = cart(order("pots", 400_00, commission_paise=0))

    async def set_up_sale():
        await site.add_seller("pots")
        await site.add_bank_account("pots", "003333333333")
        return await site.post("/checkouts", sale)

    async def deliver(checkout):
        await site.post(f"/seller-orders/{checkout['seller_orders'][0]['id']}/delivered", {})
        await site.wait()
        await site.run_payouts()

    checkout = await set_up_sale()
    await site.finish(await site.pay(checkout))
    await deliver(checkout)

    await site.restore(backup)
    await site.recover()
    checkout = await set_up_sale()
    await site.recover()
    await deliver(checkout)
    assert await site.case_kinds() == ["database_restored", "money_frozen", "payout_forgotten"]
    (orphan,) = (await site.status()).orphans
    await site.approved("adopt_payout", payout_id=orphan.id, seller_id="pots")
    await site.recover_and_lift()

    assert (await site.stage(), await site.seller_balance("pots")) == (None, (0, 0, 0, 400_00))
    assert await site.received() == [("003333333333", 400_00)]

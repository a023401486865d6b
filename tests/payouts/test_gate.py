from datetime import timedelta

import asyncpg
import pytest

from ekbaar.ledger.balances import rebuild_cache
from tests.market import DAY, HOUR, MINUTE, order
from tests.payouts.held_up import (
    PAST_ARRIVAL,
    held_up,
    land_late,
    overstate,
    pause,
    resume,
    set_aside,
    state,
)


async def test_a_payout_whose_sale_was_refunded_while_it_was_paused_is_not_sent(each_payout_market):
    payout_market = each_payout_market
    payment, payout = await held_up(payout_market, "http_429")
    await payout_market.refund(payment, 100_00)
    await resume(payout_market)
    assert (await state(payout_market, payout), await payout_market.provider_amounts("payouts")) == (
        ("FAILED", "no_longer_owed"),
        [],
    )
    assert (await payout_market.seller_balance("silks"), await payout_market.cases()) == ((0, 0, 0, 0), [])


async def test_of_two_payouts_only_as_many_fail_as_are_no_longer_owed(payout_market):
    await payout_market.fault("payout", "http_429")
    for _ in range(2):
        payment = await payout_market.earn("silks", 100_00)
        await payout_market.run_payouts()
    await set_aside(payout_market, "silks")
    await payout_market.refund(payment, 40_00)
    await resume(payout_market)
    assert sorted(each["status"] for each in await payout_market.payouts()) == ["FAILED", "PAID"]
    await payout_market.run_payouts()
    assert await payout_market.provider_amounts("payouts") == [100_00, 60_00]


async def test_a_payout_with_no_answer_is_not_resent_to_an_account_that_has_been_replaced(each_payout_market):
    payout_market = each_payout_market
    _, payout = await held_up(payout_market, "drop_request")
    await payout_market.add_bank_account("silks", "007700770077")
    await payout_market.skip(2 * DAY)
    await resume(payout_market)
    assert (await state(payout_market, payout), await payout_market.provider_amounts("payouts")) == (
        ("FAILED", "account_changed"),
        [],
    )

    await payout_market.run_payouts()
    (paid,) = (await payout_market.control("books", "GET"))["payouts"]
    assert (paid["account_number"], paid["amount_paise"], await payout_market.cases()) == (
        "007700770077",
        100_00,
        [],
    )


async def test_a_request_that_may_yet_arrive_keeps_its_money_in_transit_and_is_paid_once(each_payout_market):
    payout_market = each_payout_market
    _, payout = await held_up(payout_market, "drop_request")
    await payout_market.add_bank_account("silks")
    await resume(payout_market)
    assert (await state(payout_market, payout), await payout_market.provider_amounts("payouts")) == (
        ("PENDING", "may_yet_arrive"),
        [],
    )

    await land_late(payout_market, payout)
    await payout_market.skip(2 * DAY)
    assert (await state(payout_market, payout), await payout_market.provider_amounts("payouts")) == (
        ("PAID", None),
        [100_00],
    )


async def test_a_refused_resend_frees_nothing_while_the_first_request_may_yet_arrive(payout_market):
    _, payout = await held_up(payout_market, "drop_request")
    await payout_market.fault("payout", "http_400")
    await resume(payout_market)
    assert (await state(payout_market, payout), await payout_market.run_payouts()) == (
        ("PENDING", "may_yet_arrive"),
        [],
    )
    await payout_market.skip(HOUR)
    assert (await state(payout_market, payout))[0] == "FAILED"


async def test_a_payout_that_lands_after_it_was_failed_is_found_with_no_webhook_and_stops_its_successor(
    payout_market,
):
    payment, payout = await held_up(payout_market, "drop_request")
    await payout_market.refund(payment, 10_00)
    await payout_market.skip(PAST_ARRIVAL)
    await resume(payout_market)
    assert await state(payout_market, payout) == ("FAILED", "no_longer_owed")
    await payout_market.fault("payout", "http_429")
    (second,) = await payout_market.run_payouts()
    await set_aside(payout_market, "silks")

    payout_market.stack.sandbox.webhook_url += "/nowhere/at/all"
    await land_late(payout_market, payout)
    await payout_market.skip(PAST_ARRIVAL)
    await resume(payout_market)
    assert (await state(payout_market, second), await payout_market.provider_amounts("payouts")) == (
        ("FAILED", "no_longer_owed"),
        [100_00],
    )
    assert await payout_market.case_kinds() == ["payout_contradicted"]


async def test_a_worker_that_stalls_after_the_gate_does_not_send_what_was_cancelled_meanwhile(
    payout_market, monkeypatch
):
    unit_of_work, clock = (
        payout_market.stack.services.payouts.unit_of_work,
        payout_market.stack.services.runtime.clock,
    )
    await payout_market.earn("silks", 100_00)
    apply = unit_of_work.apply

    async def apply_and_stall(payout_id, rule, *args):
        monkeypatch.undo()
        planned = await apply(payout_id, rule, *args)
        await pause(payout_market)
        clock.move_to(payout_market.now() + timedelta(seconds=PAST_ARRIVAL))
        await payout_market.post(f"/payouts/{payout_id}/cancel")
        return planned

    monkeypatch.setattr(unit_of_work, "apply", apply_and_stall)
    (payout,) = await payout_market.run_payouts()
    assert (await state(payout_market, payout), await payout_market.calls("payout")) == (
        ("FAILED", "cancelled"),
        [],
    )


async def test_a_run_pays_nothing_beyond_the_entries_whatever_the_cache_says(payout_market):
    await payout_market.earn("silks", 1034_76)
    for seller_id in ("silks", "wool"):
        await overstate(payout_market, seller_id, 5_00_000_00)
    await payout_market.run_payouts()
    assert await payout_market.provider_amounts("payouts") == [1034_76]
    assert sorted(
        (each["kind"], each["subject"], each["amount_paise"]) for each in await payout_market.cases()
    ) == [("balance_unproved", seller_id, 5_00_000_00) for seller_id in ("silks", "wool")]
    await rebuild_cache(payout_market.database)


async def test_a_cache_that_hides_a_refund_does_not_get_a_booked_payout_sent(payout_market):
    payment, payout = await held_up(payout_market, "http_429")
    await payout_market.refund(payment, 100_00)
    await overstate(payout_market, "silks", 100_00)
    await resume(payout_market)
    assert (await state(payout_market, payout), await payout_market.provider_amounts("payouts")) == (
        ("FAILED", "not_proved"),
        [],
    )
    assert await payout_market.case_kinds() == ["balance_unproved"]
    await rebuild_cache(payout_market.database)


async def test_a_payout_that_no_journal_booked_is_neither_sent_nor_given_back(payout_market):
    await payout_market.earn("silks", 100_00)
    (real,) = await payout_market.run_payouts()
    run = await payout_market.post("/payout-runs")
    forged = {"id": "pyt_" + "1" * 28}
    await payout_market.sql(
        """
        INSERT INTO payouts (
            id, run_id, seller_id, bank_account_id, provider, paid_from, amount_paise, rail, status,
            fee_paise, fee_gst_paise, fee_journals, errors, created_at, changed_at, due_at
        )
        SELECT $2, $3, seller_id, bank_account_id, provider, paid_from, 900000, rail, 'PENDING',
               0, 0, 0, 0, created_at, created_at, created_at
        FROM payouts WHERE id = $1
        """,
        real["id"],
        forged["id"],
        run["id"],
    )
    await payout_market.skip(MINUTE)
    assert (await state(payout_market, forged), await payout_market.provider_amounts("payouts")) == (
        ("PENDING", "not_booked"),
        [100_00],
    )
    assert await payout_market.case_kinds() == ["balance_unproved"]
    assert (await payout_market.refused("POST", f"/payouts/{forged['id']}/cancel"))["code"] == "cannot_cancel"
    await payout_market.sql("DELETE FROM payouts WHERE id = $1", forged["id"])


async def test_the_database_refuses_to_record_a_send_that_the_entries_do_not_bear_out(payout_market):
    payment, _ = await held_up(payout_market, "http_429")
    await payout_market.refund(payment, 1_00)
    await overstate(payout_market, "silks", 1_00)
    async with payout_market.stack.services.database.connection() as connection:
        with pytest.raises(asyncpg.CheckViolationError, match="do not bear out"):
            await connection.execute("UPDATE payouts SET sent_at = created_at, last_sent_at = created_at")
        for statement in [
            "UPDATE checkpoints SET balance_paise = -1",
            "INSERT INTO checkpoints VALUES ('seller_payable:x', -1)",
            "DELETE FROM entries_after_checkpoint",
            "INSERT INTO journal_keys VALUES (1, now(), 'x')",
            "INSERT INTO entries_after_checkpoint VALUES (1, 1, 'seller_payable:x')",
            "CREATE TEMPORARY TABLE t (); CREATE TRIGGER t AFTER INSERT ON t EXECUTE FUNCTION post_entries()",
        ]:
            with pytest.raises(asyncpg.InsufficientPrivilegeError):
                await connection.execute(statement)
    await rebuild_cache(payout_market.database)


async def test_a_checkpoint_takes_only_real_entries_and_the_audit_proves_it(payout_market):
    await payout_market.earn("silks", 100_00)
    await payout_market.drain()
    async with payout_market.stack.services.database.transaction() as connection:
        await connection.execute(
            """
            CREATE TEMPORARY TABLE entries ON COMMIT DROP AS SELECT journal_id, line, -7 AS amount_paise FROM entries;
            SELECT advance_checkpoints(100)
            """
        )
    assert await payout_market.sql("TABLE entries_after_checkpoint") == []
    await payout_market.earn("silks", 50_00)
    assert (await payout_market.sql("SELECT proved_payable('silks')"))[0][0] == 150_00

    await payout_market.sql("UPDATE checkpoints SET balance_paise = balance_paise - 1")
    assert ["checkpoint" in fault for fault in await payout_market.audit_faults()] == [True]
    await payout_market.sql("UPDATE checkpoints SET balance_paise = balance_paise + 1")


async def test_a_payout_by_hand_takes_nothing_beyond_the_entries(payout_market):
    await payout_market.earn("silks", 100_00)
    await overstate(payout_market, "silks", 500_00)
    refusal = await payout_market.approval_refused("payout", seller_id="silks", amount_paise=100_01)
    assert (refusal["code"], refusal["payable_paise"]) == ("cannot_pay", 100_00)
    await payout_market.approved("payout", seller_id="silks", amount_paise=100_00)
    assert (await payout_market.provider_amounts("payouts"), await payout_market.case_kinds()) == (
        [100_00],
        ["balance_unproved"],
    )
    await rebuild_cache(payout_market.database)


async def test_a_payout_by_hand_leaves_behind_the_tax_that_has_fallen_due(open_payout_market):
    payout_market = await open_payout_market(taxed=True)
    for _ in range(6):  # The sixth takes an individual's sales past the threshold for TDS.
        await payout_market.delivered(order("wool", 1_00_000_00))
    shown_paise = (await payout_market.seller_balance("wool"))[1]
    refusal = await payout_market.approval_refused("payout", seller_id="wool", amount_paise=shown_paise)
    assert refusal["payable_paise"] == shown_paise - 600_00

    await payout_market.approved("payout", seller_id="wool", amount_paise=refusal["payable_paise"])
    assert await payout_market.seller_balance("wool") == (0, 0, 0, shown_paise - 600_00)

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


async def test_a_payout_whose_sale_was_refunded_while_it_was_paused_is_not_sent(each_shop):
    shop = each_shop
    payment, payout = await held_up(shop, "http_429")
    await shop.refund(payment, 100_00)
    await resume(shop)
    assert (await state(shop, payout), await shop.provider_amounts("payouts")) == (
        ("FAILED", "no_longer_owed"),
        [],
    )
    assert (await shop.seller_balance("silks"), await shop.cases()) == ((0, 0, 0, 0), [])


async def test_of_two_payouts_only_as_many_fail_as_are_no_longer_owed(shop):
    await shop.fault("payout", "http_429")
    for _ in range(2):
        payment = await shop.earn("silks", 100_00)
        await shop.run_payouts()
    await set_aside(shop, "silks")
    await shop.refund(payment, 40_00)
    await resume(shop)
    assert sorted(each["status"] for each in await shop.payouts()) == ["FAILED", "PAID"]
    await shop.run_payouts()
    assert await shop.provider_amounts("payouts") == [100_00, 60_00]


async def test_a_payout_with_no_answer_is_not_resent_to_an_account_that_has_been_replaced(each_shop):
    shop = each_shop
    _, payout = await held_up(shop, "drop_request")
    await shop.add_bank_account("silks", "007700770077")
    await shop.skip(2 * DAY)
    await resume(shop)
    assert (await state(shop, payout), await shop.provider_amounts("payouts")) == (
        ("FAILED", "account_changed"),
        [],
    )

    await shop.run_payouts()
    (paid,) = (await shop.control("books", "GET"))["payouts"]
    assert (paid["account_number"], paid["amount_paise"], await shop.cases()) == ("007700770077", 100_00, [])


async def test_a_request_that_may_yet_arrive_keeps_its_money_in_transit_and_is_paid_once(each_shop):
    shop = each_shop
    _, payout = await held_up(shop, "drop_request")
    await shop.add_bank_account("silks")
    await resume(shop)
    assert (await state(shop, payout), await shop.provider_amounts("payouts")) == (
        ("PENDING", "may_yet_arrive"),
        [],
    )

    await land_late(shop, payout)
    await shop.skip(2 * DAY)
    assert (await state(shop, payout), await shop.provider_amounts("payouts")) == (("PAID", None), [100_00])


async def test_a_refused_resend_frees_nothing_while_the_first_request_may_yet_arrive(shop):
    _, payout = await held_up(shop, "drop_request")
    await shop.fault("payout", "http_400")
    await resume(shop)
    assert (await state(shop, payout), await shop.run_payouts()) == (("PENDING", "may_yet_arrive"), [])
    await shop.skip(HOUR)
    assert (await state(shop, payout))[0] == "FAILED"


async def test_a_payout_that_lands_after_it_was_failed_is_found_with_no_webhook_and_stops_its_successor(shop):
    payment, payout = await held_up(shop, "drop_request")
    await shop.refund(payment, 10_00)
    await shop.skip(PAST_ARRIVAL)
    await resume(shop)
    assert await state(shop, payout) == ("FAILED", "no_longer_owed")
    await shop.fault("payout", "http_429")
    (second,) = await shop.run_payouts()
    await set_aside(shop, "silks")

    shop.stack.sandbox.webhook_url += "/nowhere/at/all"
    await land_late(shop, payout)
    await shop.skip(PAST_ARRIVAL)
    await resume(shop)
    assert (await state(shop, second), await shop.provider_amounts("payouts")) == (
        ("FAILED", "no_longer_owed"),
        [100_00],
    )
    assert await shop.case_kinds() == ["payout_contradicted"]


async def test_a_worker_that_stalls_after_the_gate_does_not_send_what_was_cancelled_meanwhile(
    shop, monkeypatch
):
    unit_of_work, clock = shop.stack.services.payouts.unit_of_work, shop.stack.services.runtime.clock
    await shop.earn("silks", 100_00)
    apply = unit_of_work.apply

    async def apply_and_stall(payout_id, rule, *args):
        monkeypatch.undo()
        planned = await apply(payout_id, rule, *args)
        await pause(shop)
        clock.move_to(shop.now() + timedelta(seconds=PAST_ARRIVAL))
        await shop.post(f"/payouts/{payout_id}/cancel")
        return planned

    monkeypatch.setattr(unit_of_work, "apply", apply_and_stall)
    (payout,) = await shop.run_payouts()
    assert (await state(shop, payout), await shop.calls("payout")) == (("FAILED", "cancelled"), [])


async def test_a_run_pays_nothing_beyond_the_entries_whatever_the_cache_says(shop):
    await shop.earn("silks", 1034_76)
    for seller_id in ("silks", "wool"):
        await overstate(shop, seller_id, 5_00_000_00)
    await shop.run_payouts()
    assert await shop.provider_amounts("payouts") == [1034_76]
    assert sorted((each["kind"], each["subject"], each["amount_paise"]) for each in await shop.cases()) == [
        ("balance_unproved", seller_id, 5_00_000_00) for seller_id in ("silks", "wool")
    ]
    await rebuild_cache(shop.database)


async def test_a_cache_that_hides_a_refund_does_not_get_a_booked_payout_sent(shop):
    payment, payout = await held_up(shop, "http_429")
    await shop.refund(payment, 100_00)
    await overstate(shop, "silks", 100_00)
    await resume(shop)
    assert (await state(shop, payout), await shop.provider_amounts("payouts")) == (
        ("FAILED", "not_proved"),
        [],
    )
    assert await shop.case_kinds() == ["balance_unproved"]
    await rebuild_cache(shop.database)


async def test_a_payout_that_no_journal_booked_is_neither_sent_nor_given_back(shop):
    await shop.earn("silks", 100_00)
    (real,) = await shop.run_payouts()
    run = await shop.post("/payout-runs")
    forged = {"id": "pyt_" + "1" * 28}
    await shop.sql(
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
    await shop.skip(MINUTE)
    assert (await state(shop, forged), await shop.provider_amounts("payouts")) == (
        ("PENDING", "not_booked"),
        [100_00],
    )
    assert await shop.case_kinds() == ["balance_unproved"]
    assert (await shop.refused("POST", f"/payouts/{forged['id']}/cancel"))["code"] == "cannot_cancel"
    await shop.sql("DELETE FROM payouts WHERE id = $1", forged["id"])


async def test_the_database_refuses_to_record_a_send_that_the_entries_do_not_bear_out(shop):
    payment, _ = await held_up(shop, "http_429")
    await shop.refund(payment, 1_00)
    await overstate(shop, "silks", 1_00)
    async with shop.stack.services.database.connection() as connection:
        with pytest.raises(asyncpg.CheckViolationError, match="do not bear out"):
            await connection.execute("UPDATE payouts SET sent_at = created_at, last_sent_at = created_at")
        for statement in [
            "UPDATE checkpoints SET balance_paise = -1",
            "INSERT INTO checkpoints VALUES ('seller_payable:x', -1)",
            "DELETE FROM entries_after_checkpoint",
            "INSERT INTO entries_after_checkpoint VALUES (1, 1, 'seller_payable:x')",
            "CREATE TEMPORARY TABLE t (); "
            "CREATE TRIGGER t AFTER INSERT ON t EXECUTE FUNCTION list_after_checkpoint()",
        ]:
            with pytest.raises(asyncpg.InsufficientPrivilegeError):
                await connection.execute(statement)
    await rebuild_cache(shop.database)


async def test_a_checkpoint_takes_only_real_entries_and_the_audit_proves_it(shop):
    await shop.earn("silks", 100_00)
    async with shop.stack.services.database.transaction() as connection:
        await connection.execute(
            """
            CREATE TEMPORARY TABLE entries ON COMMIT DROP AS SELECT journal_id, line, -7 AS amount_paise FROM entries;
            SELECT advance_checkpoints(100)
            """
        )
    assert await shop.sql("TABLE entries_after_checkpoint") == []
    await shop.earn("silks", 50_00)
    assert (await shop.sql("SELECT proved_payable('silks')"))[0][0] == 150_00

    await shop.sql("UPDATE checkpoints SET balance_paise = balance_paise - 1")
    assert ["checkpoint" in fault for fault in await shop.audit_faults()] == [True]
    await shop.sql("UPDATE checkpoints SET balance_paise = balance_paise + 1")


async def test_a_payout_by_hand_takes_nothing_beyond_the_entries(shop):
    await shop.earn("silks", 100_00)
    await overstate(shop, "silks", 500_00)
    refusal = await shop.approval_refused("payout", seller_id="silks", amount_paise=100_01)
    assert (refusal["code"], refusal["payable_paise"]) == ("cannot_pay", 100_00)
    await shop.approved("payout", seller_id="silks", amount_paise=100_00)
    assert (await shop.provider_amounts("payouts"), await shop.case_kinds()) == (
        [100_00],
        ["balance_unproved"],
    )
    await rebuild_cache(shop.database)


async def test_a_payout_by_hand_leaves_behind_the_tax_that_has_fallen_due(open_shop):
    shop = await open_shop(taxed=True)
    for _ in range(6):  # The sixth takes an individual's sales past the threshold for TDS.
        await shop.delivered(order("wool", 1_00_000_00))
    shown_paise = (await shop.seller_balance("wool"))[1]
    refusal = await shop.approval_refused("payout", seller_id="wool", amount_paise=shown_paise)
    assert refusal["payable_paise"] == shown_paise - 600_00

    await shop.approved("payout", seller_id="wool", amount_paise=refusal["payable_paise"])
    assert await shop.seller_balance("wool") == (0, 0, 0, shown_paise - 600_00)

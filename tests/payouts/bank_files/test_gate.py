import asyncpg
import pytest

from ekbaar.ledger.balances import rebuild_cache
from ekbaar.payouts import gate, unit_of_work
from ekbaar.payouts.pauses import stop_for_audit
from tests.market import bearer
from tests.payouts.held_up import overstate, pause, resume, state


async def draft_of_two(open_bank):
    bank, market = await open_bank()
    payment = await market.earn("silks", 100_00)
    file = await bank.draft(wool=200_00)
    return bank, market, payment, file, (await bank.payouts(file))["silks"]


@pytest.mark.parametrize(("hidden_paise", "reason"), [(0, "no_longer_owed"), (30_00, "not_proved")])
async def test_a_release_leaves_out_what_has_been_refunded_since_the_draft(open_bank, hidden_paise, reason):
    bank, market, payment, file, payout = await draft_of_two(open_bank)
    await market.refund(payment, 30_00)
    await overstate(market, "silks", hidden_paise)
    file = await bank.release(file)
    assert (file["amount_paise"], file["left_out"]) == (200_00, 1)
    assert await state(market, payout) == ("FAILED", reason)
    await rebuild_cache(market.database)


async def test_the_database_refuses_a_release_that_the_gate_should_have_stopped(open_bank, monkeypatch):
    _, market, payment, file, _ = await draft_of_two(open_bank)
    await market.refund(payment, 30_00)
    await market.drain()
    monkeypatch.delitem(gate.CHECKS, "still_owed")
    services = market.stack.services
    async with services.database.connection() as connection:
        await connection.execute("BEGIN; INSERT INTO dry_runs VALUES ('a test')")
        with pytest.raises(asyncpg.CheckViolationError, match="do not bear out"):
            await services.bank_files.release(connection, "a test", file["id"])
        await connection.execute("ROLLBACK")


async def test_a_refund_in_the_middle_of_a_release_costs_only_its_own_payout(open_bank, monkeypatch):
    bank, market, payment, file, payout = await draft_of_two(open_bank)
    maker, checker = [bearer(await market.operator(name, "finance")) for name in ("maker", "checker")]
    request = {"kind": "release_bank_file", "reason": "A test", "bank_file_id": file["id"]}
    asked = await market.post("/approvals", request, **maker)
    read_facts = unit_of_work.read_facts

    async def read_then_refund(*arguments):
        monkeypatch.undo()
        facts = await read_facts(*arguments)
        await market.refund(payment, 30_00)
        await market.drain()
        return facts

    monkeypatch.setattr(unit_of_work, "read_facts", read_then_refund)
    await market.post(f"/approvals/{asked['id']}/approve", {}, **checker)
    assert await state(market, payout) == ("FAILED", "no_longer_owed")
    assert (await bank.reload(file))["amount_paise"] == 200_00


async def test_a_payout_is_cancelled_out_of_a_draft_and_not_out_of_a_released_file(open_bank):
    bank, market, _, file, payout = await draft_of_two(open_bank)
    assert (await market.post(f"/payouts/{payout['id']}/cancel"))["reason"] == "cancelled"
    file = await bank.reload(file)
    assert (file["payouts"], file["amount_paise"]) == (1, 200_00)

    (released,) = (await bank.payouts(await bank.release(file))).values()
    assert (await market.refused("POST", f"/payouts/{released['id']}/cancel"))["code"] == "cannot_cancel"
    assert await market.seller_balance("silks") == (0, 100_00, 0, 0)


async def test_a_released_file_is_not_downloaded_while_a_line_of_it_should_not_be_paid(open_bank):
    bank, market = await open_bank()
    file = await bank.release(await bank.draft(silks=100_00, wool=200_00))
    content, key = await bank.content(file), bearer(await market.operator("maker", "finance"))

    async def refusal():
        return (await market.refused("GET", f"/bank-files/{file['id']}/content", **key))["detail"]

    await pause(market, "wool")
    assert f"{await bank.reference(file, 'wool')} to wool (paused)" in await refusal()
    assert "silks" not in await refusal()
    await resume(market, "wool")
    async with market.database.connection() as connection:
        await stop_for_audit(connection, market.now())
    assert "`resume_payouts`" in await refusal()
    await market.approved("resume_payouts")
    assert await bank.content(file) == content

    await market.add_bank_account("silks", "007700770077")
    assert "to silks (account_changed)" in await refusal()
    assert "`give_up_bank_file`" in await refusal()

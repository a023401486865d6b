import pytest

from ekbaar.devkit.stack.folder import dev_settings
from tests.market import DAY, HOUR, bearer
from tests.payouts.bank_files.bank import Bank
from tests.restorable_market import RestorableMarket


@pytest.fixture
async def market(database_url, session, tmp_path, monkeypatch):
    monkeypatch.setenv("EKBAAR_PAYOUT_PROVIDERS", '{"bank_file": {}}')
    async with RestorableMarket(session, tmp_path, database_url).trading() as market:
        for name in ("maker", "checker"):
            await market.operator(name, "finance")
        yield market
        assert await market.audit_faults() == []


async def paid_and_lost(market, backup, draft):
    """Finance's copy of the file, and the bank's response."""
    bank = Bank(market)
    file = await bank.release(draft)
    (copy := market.folder.path / file["name"]).write_bytes(await bank.content(file))
    response = await bank.response(await bank.send(file))
    await market.restore(backup, down_seconds=HOUR)
    await market.recover_and_lift()
    return copy, response


async def store_copy(market, copy):
    maker = await market.stack.services.operators.get("maker")
    return (await market.stack.services.bank_file_actions.store_copy(maker, copy, copy.name)).id


async def test_a_draft_whose_release_was_lost_is_not_released_again(market):
    bank = Bank(market)
    draft = await bank.draft(silks=100_00, wool=200_00)
    maker, checker = [bearer(await market.operator(name, "finance")) for name in ("maker", "checker")]
    request = {"kind": "release_bank_file", "bank_file_id": draft["id"], "reason": "Daily"}
    asked = await market.post("/approvals", request, **maker)
    copy, response = await paid_and_lost(market, await market.back_up(), draft)

    refusal = await market.refused("POST", f"/approvals/{asked['id']}/approve", {}, **checker)
    assert refusal["code"] == "bank_file_may_be_forgotten"
    refusal = await market.approval_refused(
        "release_bank_file", bank_file_id=draft["id"], last_at_bank=copy.name
    )
    assert "recover it first" in refusal["detail"]
    assert "restored" in (await market.refused("POST", "/bank-responses", data=response))["detail"]

    await market.approved("adopt_bank_file", file_id=await store_copy(market, copy))
    assert (await bank.reload(draft))["status"] == "CANCELLED"
    assert (await market.approval_refused("adopt_bank_file", file_id=await store_copy(market, copy)))[
        "code"
    ] == "cannot_adopt"
    assert await bank.import_response(response) == {"paid": 2}
    assert await market.seller_balance("wool") == (0, 0, 0, 200_00)
    assert await market.reconciled() == []


async def test_a_lost_run_is_booked_from_its_file_and_nobody_is_paid_twice(market):
    bank = Bank(market)
    await market.earn("silks", 100_00)
    await market.earn("wool", 200_00)
    copy, _ = await paid_and_lost(market, await market.back_up(), await bank.draft())
    await market.earn("silks", 30_00)
    await market.skip(DAY)
    (stale,) = await bank.files()
    assert (await market.approval_refused("release_bank_file", bank_file_id=stale["id"]))[
        "field"
    ] == "last_at_bank"

    await market.approved("adopt_bank_file", file_id=await store_copy(market, copy))
    await bank.send(await bank.release(await bank.draft(), last_at_bank=copy.name))
    assert await market.received() == [("silks", 30_00), ("silks", 100_00), ("wool", 200_00)]
    assert await market.reconciled() == []
    assert await market.seller_balance("silks") == (0, 0, 0, 130_00)
    assert (await bank.release(await bank.draft(wool=5_00)))["status"] == "RELEASED"


async def test_a_recovered_payout_lists_what_was_booked_after_the_restore(market):
    bank, backup = Bank(market), await market.back_up()
    copy, _ = await paid_and_lost(market, backup, await bank.draft(silks=100_00))
    await market.skip(3 * HOUR)
    await market.earn("silks", 100_00)

    await market.approved("adopt_bank_file", file_id=await store_copy(market, copy))
    (payout,) = [each for each in (await market.get("/payouts"))["items"] if each["run_id"] is None]
    lines = (await market.get(f"/payouts/{payout['id']}/lines"))["items"]
    assert sum(line["amount_paise"] for line in lines if line["kind"] != "balance") == 100_00


async def test_a_draft_that_was_cancelled_after_the_restore_is_booked_all_the_same(market):
    bank = Bank(market)
    refund = await bank.failed_refund(300_00)
    await bank.refund_by_transfer(refund)
    (draft,) = await bank.files()
    copy, response = await paid_and_lost(market, await market.back_up(), draft)
    await market.post(f"/bank-files/{draft['id']}/cancel")

    await market.approved("adopt_bank_file", file_id=await store_copy(market, copy))
    assert await bank.import_response(response) == {"paid": 1}
    assert (await market.reload(refund))["status"] == "SUCCEEDED"


async def test_a_line_to_a_lost_account_is_left_out_only_if_people_say_so(market):
    bank, backup = Bank(market), await market.back_up()
    await market.add_seller("tea")
    await market.add_bank_account("tea")
    copy, _ = await paid_and_lost(market, backup, await bank.draft(silks=100_00, tea=50_00))
    file_id = await store_copy(market, copy)
    assert (
        "no one seller has: 3"
        in (await market.approval_refused("adopt_bank_file", file_id=file_id))["detail"]
    )
    approval = await market.approved("adopt_bank_file", file_id=file_id, leave_unknown=True)
    assert "with no known payee: 1, of ₹50.00" in approval["summary"]
    assert (await market.seller_balance("silks"))[2] == 100_00


async def test_a_freeze_stops_releasing_downloading_and_lapsing(market):
    bank = Bank(market)
    released, draft = await bank.release(await bank.draft(silks=100_00)), await bank.draft(wool=200_00)
    await market.stack.services.recovery.freezes.begin("test", None, hold=True)
    await market.skip(5 * DAY)
    assert (await bank.reload(draft))["status"] == "DRAFT"
    request = {"bank_file_id": draft["id"], "last_at_bank": released["name"]}
    maker = bearer(await market.operator("maker", "finance"))
    for refusal in (
        await market.approval_refused("release_bank_file", **request),
        await market.refused("GET", f"/bank-files/{released['id']}/content", **maker),
        await market.refused("POST", f"/bank-files/{draft['id']}/cancel"),
    ):
        assert refusal["code"] == "money_frozen"
    await market.approved("lift_freeze")
    approval = await market.approved("release_bank_file", **request)
    assert released["name"] in approval["summary"]


async def test_a_quick_restart_asks_nothing_more_of_a_release(market):
    bank = Bank(market)
    draft = await bank.draft(silks=100_00)
    await market.sql("UPDATE heartbeat SET server_started_at = '2001-01-01', written_by = DEFAULT")
    await market.recover()
    assert (await market.status()).latest is None
    assert (await bank.release(draft))["status"] == "RELEASED"


async def test_a_loss_of_seconds_asks_for_the_last_file_at_the_bank(market):
    bank = Bank(market)
    draft = await bank.draft(silks=100_00)
    backup = await market.back_up()
    await bank.release(draft)
    await market.restore(
        f"{backup}; UPDATE heartbeat SET written_by = DEFAULT, server_started_at = '2001-01-01'"
    )
    await market.recover_and_lift()
    assert (await market.approval_refused("release_bank_file", bank_file_id=draft["id"]))[
        "field"
    ] == "last_at_bank"


async def test_another_provider_that_is_put_first_does_not_pay_a_lost_file_again(market, monkeypatch):
    bank = Bank(market)
    await market.earn("silks", 100_00)
    copy, _ = await paid_and_lost(market, await market.back_up(), await bank.draft())
    await market.stop()
    monkeypatch.delenv("EKBAAR_PAYOUT_PROVIDERS")
    monkeypatch.setattr(
        "ekbaar.devkit.stack.running.dev_settings",
        lambda *given: with_file_last(dev_settings(*given), by_file),
    )
    by_file = market.stack.services.settings.bank_file
    await market.start()
    await market.post("/payout-runs")
    await market.recover()

    assert (await market.approval_refused("lift_freeze"))["field"] == "last_at_bank"
    assert (
        "recover it first" in (await market.approval_refused("lift_freeze", last_at_bank=copy.name))["detail"]
    )
    await market.approved("adopt_bank_file", file_id=await store_copy(market, copy))
    await market.recover_and_lift(last_at_bank=copy.name)
    await market.stop()
    await market.start()
    await market.run_payouts()
    assert (await market.stage(), await market.received()) == (None, [("silks", 100_00)])


def with_file_last(settings, by_file):
    return settings.model_copy(
        update={"payout_providers": settings.payout_providers | {"bank_file": by_file}}
    )

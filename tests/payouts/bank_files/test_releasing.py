import asyncio
from hashlib import sha256

import asyncpg
import pytest

from tests.market import DAY, bearer
from tests.payouts.bank_files.bank import ACCOUNTS


@pytest.mark.parametrize("layout", ["plain", "hdfc", "icici", "axis"])
async def test_a_run_is_paid_by_one_file_and_reconciles_with_no_case(open_bank, layout):
    bank, market = await open_bank(layout=layout, client_code="ABCD")
    draft = await bank.draft(silks=2_50_000_00, wool=700_05)
    assert (draft["status"], draft["payouts"], draft["amount_paise"]) == ("DRAFT", 2, 2_50_700_05)

    file = await bank.release(draft)
    content = await bank.content(file)
    assert (file["status"], file["sha256"]) == ("RELEASED", sha256(content).hexdigest())
    upload = await bank.send(file)
    assert await market.seller_balance("wool") == (0, 0, 700_05, 0)

    assert await bank.import_response_to(upload) == {"paid": 2}
    assert await market.seller_balance("wool") == (0, 0, 0, 700_05)
    assert (await market.events_of_seller("wool"))[-2:] == ["payout.sent", "payout.paid"]
    received = (await market.control("books", "GET"))["payouts"]
    assert {each["account_number"]: (each["amount_paise"], each["id"]) for each in received} == {
        ACCOUNTS[seller_id]: (each["amount_paise"], each["utr"])
        for seller_id, each in (await bank.payouts(file)).items()
    }
    assert (await bank.reload(file))["status"] == "DONE"
    assert await bank.reconciled() == []
    assert await market.cases() == []
    assert await bank.content(file) == content


async def test_only_finance_gets_a_file_and_only_once_released_and_in_the_audit_log(open_bank):
    bank, market = await open_bank()
    file = await bank.draft(silks=100_00)
    path = f"/bank-files/{file['id']}/content"
    finance, support = [bearer(await market.operator(role, role)) for role in ("finance", "support")]
    assert (await market.refused("GET", path, **finance))["code"] == "wrong_bank_file_state"

    await bank.release(file)
    assert (await market.refused("GET", path, **support))["status"] == 403
    assert (await market.refused("GET", path))["status"] == 403
    assert ACCOUNTS["silks"].encode() in await bank.content(file)
    (deed,) = await market.sql(
        "SELECT actor FROM trail WHERE subject = 'deeds' AND subject_id = $1", file["id"]
    )
    assert "maker" in deed["actor"]
    for (table,) in await market.sql("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"):
        stored = f"SELECT FROM {table} AS t WHERE t::text ~ $1"
        assert not await market.sql(stored, f"{ACCOUNTS['silks']}|{ACCOUNTS['silks'].encode().hex()}"), table


async def test_two_approvals_at_once_release_a_file_once(open_bank):
    bank, market = await open_bank()
    file = await bank.draft(silks=100_00)
    maker, checker = [bearer(await market.operator(name, "finance")) for name in ("maker", "checker")]
    request = {"kind": "release_bank_file", "bank_file_id": file["id"], "reason": "Daily"}
    asked = [await market.post("/approvals", request, **maker) for _ in range(2)]
    assert (await bank.reload(file))["status"] == "DRAFT"

    replies = await asyncio.gather(
        *(market.call("POST", f"/approvals/{each['id']}/approve", {}, **checker) for each in asked)
    )
    assert sorted(each.status for each in replies) == [200, 409]
    await market.wait()
    assert (await market.events_of_seller("silks")).count("payout.sent") == 1


async def test_the_database_refuses_an_unapproved_release_and_any_change_after_one(open_bank):
    bank, market = await open_bank()
    file = await bank.draft(silks=100_00)
    with pytest.raises(asyncpg.CheckViolationError, match="maker and a checker"):
        await market.sql("UPDATE payouts SET sent_at = now()")
    await bank.release(file)
    for change in (
        "UPDATE bank_files SET amount_paise = 1",
        "UPDATE bank_files SET status = 'GIVEN_UP'",
        "UPDATE bank_file_contents SET content = ''",
        "UPDATE payouts SET sent_at = NULL, bank_file_id = NULL",
    ):
        with pytest.raises(asyncpg.IntegrityConstraintViolationError):
            await market.sql(change)


async def test_a_pause_or_a_new_account_after_the_asking_keeps_a_payout_out_of_the_file(open_bank):
    bank, market = await open_bank()
    await market.add_seller("tea")
    await market.add_bank_account("tea")
    file = await bank.draft(silks=100_00, wool=200_00, tea=400_00)
    maker, checker = [bearer(await market.operator(name, "finance")) for name in ("maker", "checker")]
    request = {"kind": "release_bank_file", "bank_file_id": file["id"], "reason": "Daily"}
    asked = await market.post("/approvals", request, **maker)

    await market.post("/payouts/pause", {"seller_id": "silks", "reason": "A doubt"})
    await market.add_bank_account("wool")
    await market.post(f"/approvals/{asked['id']}/approve", {}, **checker)
    await market.wait()

    file = await bank.reload(file)
    assert (file["payouts"], file["amount_paise"], file["left_out"]) == (1, 400_00, 2)
    assert len((await bank.content(file)).splitlines()) == 2
    reasons = {each["seller_id"]: (each["status"], each["reason"]) for each in await market.payouts()}
    assert (reasons["silks"], reasons["wool"]) == (("PENDING", "paused"), ("FAILED", "account_changed"))

    await market.post("/payouts/resume", {"seller_id": "silks"})
    await market.wait()
    _, second = await bank.files()
    assert (second["status"], await bank.statuses(second)) == ("DRAFT", {"silks": "PENDING"})


async def test_nothing_is_released_while_all_payouts_are_paused(open_bank):
    bank, market = await open_bank()
    file = await bank.draft(silks=100_00)
    await market.post("/payouts/pause", {"reason": "A doubt"})
    refusal = await market.approval_refused("release_bank_file", bank_file_id=file["id"])
    assert refusal["code"] == "nothing_to_release"
    await market.post("/payouts/resume", {})
    assert (await bank.release(file))["payouts"] == 1


async def test_a_file_that_nobody_releases_lapses_and_a_later_run_pays_its_sellers(open_bank):
    bank, market = await open_bank()
    file = await bank.draft(silks=100_00)
    await market.skip(3 * DAY)
    assert (await bank.reload(file))["status"] == "DRAFT"
    await market.skip(DAY + 1)
    await market.skip(DAY)

    lapsed, second = await bank.files()
    assert (lapsed["status"], second["status"], second["amount_paise"]) == ("CANCELLED", "DRAFT", 100_00)
    assert await market.case_kinds() == ["bank_file_not_released"]
    assert (await market.approval_refused("release_bank_file", bank_file_id=file["id"]))["status"] == 409
    await bank.release(second)
    assert await market.cases() == []


async def test_cancelling_frees_a_draft_and_never_a_released_file(open_bank):
    bank, market = await open_bank()
    file = await bank.draft(silks=100_00)
    for _ in range(2):
        assert (await market.post(f"/bank-files/{file['id']}/cancel"))["status"] == "CANCELLED"
    assert await market.seller_balance("silks") == (0, 100_00, 0, 0)
    second = await bank.release(await bank.draft())
    assert (await market.refused("POST", f"/bank-files/{second['id']}/cancel"))["status"] == 409


async def test_a_released_file_stays_in_transit_until_two_people_give_it_up(open_bank):
    bank, market = await open_bank()
    file = await bank.release(await bank.draft(silks=100_00, wool=200_00))
    await market.skip(30 * DAY)
    assert await market.seller_balance("silks") == (0, 0, 100_00, 0)
    assert [(each["kind"], each["subject"]) for each in await market.cases()] == [
        ("payout_stuck", file["id"])
    ]

    await market.approved("give_up_payout", payout_id=(await bank.payouts(file))["wool"]["id"])
    assert await bank.statuses(file) == {"silks": "PENDING", "wool": "FAILED"}
    await market.approved("give_up_bank_file", bank_file_id=file["id"])
    assert await market.seller_balance("silks") == (0, 100_00, 0, 0)
    assert await market.cases() == []
    finance = bearer(await market.operator("maker", "finance"))
    assert (await market.refused("GET", f"/bank-files/{file['id']}/content", **finance))["status"] == 409


async def test_payouts_by_hand_and_refunds_by_transfer_share_a_file(open_bank):
    bank, market = await open_bank()
    refund = await bank.failed_refund(300_00)
    await market.earn("silks", 500_00)
    await market.approved("payout", seller_id="silks", amount_paise=100_00)
    await bank.refund_by_transfer(refund)

    (file,) = await bank.files()
    assert (file["run_id"], file["payouts"], file["amount_paise"]) == (None, 2, 400_00)
    assert await bank.import_response_to(await bank.send(await bank.release(file))) == {"paid": 2}
    assert (await market.reload(refund))["status"] == "SUCCEEDED"


async def test_the_morning_summary_shows_what_waits_for_finance(open_bank):
    bank, market = await open_bank()
    await bank.release(await bank.draft(silks=100_00))
    await bank.draft(wool=250_00)
    report = await market.get("/reports/morning")
    waiting = {row[1]: row[2:4] for row in report["rows"] if row[0] == "Waiting for a person"}
    assert waiting == {"Bank files to release": [1, 250_00], "Bank files with no result yet": [1, 100_00]}
    cover = await market.get("/reports/cover")
    assert ["We owe", "Payouts on their way", "payout_in_transit", 350_00] in cover["rows"]

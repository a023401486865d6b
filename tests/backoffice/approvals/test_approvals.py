import asyncio

import asyncpg
import pytest
from pydantic import SecretStr

from ekbaar.app.services import open_services
from ekbaar.core.errors import SetupError
from ekbaar.core.vault import Vault, new_encryption_key
from ekbaar.infra.access.operators import Role
from ekbaar.infra.db.reencryption import reencrypt_secrets
from ekbaar.payouts.bank_accounts import BankAccountRequest
from tests.market import SELLERS, bearer, order

WRITE_OFF = [
    {"account": "write_offs", "debit_paise": 5_00},
    {"account": "seller_payable:silks", "credit_paise": 5_00},
]


def request(kind, **fields):
    return {"kind": kind, "reason": "A test", **fields}


async def people(market, *roles):
    return [bearer(await market.operator(f"person{number}", role)) for number, role in enumerate(roles)]


async def test_only_a_different_person_in_finance_approves_and_the_action_happens_once(market):
    support, maker, checker, admin = await people(market, "support", "finance", "finance", "admin")
    adjustment = request("adjustment", lines=WRITE_OFF)
    for who in (support, {}):
        assert (await market.refused("POST", "/approvals", adjustment, **who))["code"] == "not_allowed"
    asked = await market.post("/approvals", adjustment, key="k", **maker)
    assert ([line["amount_paise"] for line in asked["lines"]], await market.balances()) == ([5_00, -5_00], {})
    assert await market.post("/approvals", adjustment, key="k", **maker) == asked
    other = await market.refused("POST", "/approvals", adjustment | {"reason": "?"}, key="k", **maker)
    assert other["code"] == "idempotency_key_reused"

    approve = f"/approvals/{asked['id']}/approve"
    for who in (support, maker, {}):
        assert (await market.refused("POST", approve, {}, **who))["code"] == "not_allowed"
    replies = await asyncio.gather(
        *(market.call("POST", approve, {}, **who) for who in (checker, admin, checker))
    )
    assert sorted(reply.status for reply in replies) == [200, 409, 409]
    assert await market.balances() == {"write_offs": 5_00, "seller_payable:silks": 5_00}

    rejected, orphaned = [await market.post("/approvals", adjustment, **maker) for _ in range(2)]
    await market.post(f"/approvals/{rejected['id']}/reject", {"note": "No"}, **checker)
    await market.stack.services.operators.disable("test", "person1")
    for approval in rejected, orphaned:
        problem = await market.refused("POST", f"/approvals/{approval['id']}/approve", {}, **admin)
        assert (problem["code"], problem["approval_status"]) == ("already_decided", "REJECTED")
    assert (await market.refused("GET", "/approvals", **maker))["status"] == 401


async def test_a_payout_by_hand_goes_only_where_the_checker_was_shown(open_market):
    market = await open_market(account_change_hold_hours=0)
    await market.start_in_may()
    maker, checker = await people(market, "finance", "finance")
    await market.add_bank_account("silks")
    (sold,) = (await market.checkout_of(await market.earn("silks", 100_00)))["seller_orders"]
    assert (await market.approval_refused("payout", seller_id="silks", amount_paise=1_00))[
        "payable_paise"
    ] == 0
    await market.approved("release_order", seller_order_id=sold["id"])

    asked = await market.post("/approvals", request("payout", seller_id="silks", amount_paise=60_00), **maker)
    await market.add_bank_account("silks")
    problem = await market.refused("POST", f"/approvals/{asked['id']}/approve", {}, **checker)
    assert problem["code"] == "no_longer_the_same"
    await market.approved("payout", seller_id="silks", amount_paise=60_00)
    assert (await market.seller_balance("silks"), await market.provider_amounts("payouts")) == (
        (0, 40_00, 0, 60_00),
        [60_00],
    )


async def test_an_operators_refunds_need_a_checker_once_together_they_pass_the_limit(market):
    support, finance = await people(market, "support", "finance")
    payment = await market.paid(order("silks", 9000_00))
    asked = [
        await market.post(
            "/approvals", request("refund", payment_id=payment["id"], amount_paise=paise), **support
        )
        for paise in (5000_00, 1_00)
    ]
    assert [each["status"] for each in asked] == ["UNCHECKED", "PENDING"]
    assert (await market.reload(payment))["refunded_paise"] == 5000_00
    await market.post(f"/approvals/{asked[1]['id']}/approve", {}, **finance)
    assert (await market.reload(payment))["refunded_paise"] == 5001_00
    direct = await market.refused(
        "POST", f"/payments/{payment['id']}/refunds", {"amount_paise": 1_00}, **finance
    )
    assert direct["code"] == "missing_scope"


async def test_a_verified_sellers_name_or_pan_changes_only_by_approval_and_the_audit_log_says_who(market):
    await market.add_bank_account("silks")
    await market.call_ok("PUT", "/sellers/silks", SELLERS["silks"] | {"commission_bps": 900})
    for change in (
        {"name": "Other Silks"},
        {"pan": "ZZZFZ9999Z", "gstin": None, "state": "29"},
        {"pan": None, "gstin": None, "state": "29"},
    ):
        assert (await market.refused("PUT", "/sellers/silks", SELLERS["silks"] | change))[
            "code"
        ] == "needs_approval"
    renamed = SELLERS["silks"] | {"name": "Other Silks", "commission_bps": 900}
    approval = await market.approved("seller_change", seller_id="silks", seller=renamed)
    assert approval["summary"] == "Change silks: name from Mysuru Silks Pvt Ltd to Other Silks."

    await market.sql("UPDATE sellers SET commission_bps = 1 WHERE id = 'silks'")
    by_hand, by_approval, by_shop, *_ = (await market.get("/trail?subject_id=silks"))["items"]
    assert (by_hand["actor"], by_hand["before"]) == ("SQL", {"commission_bps": 900})
    assert (by_approval["actor"], by_approval["after"]) == ("operator checker", {"name": "Other Silks"})
    assert by_shop["actor"].startswith("dev (key_")
    subjects = {entry["subject"] for entry in (await market.get("/trail"))["items"]}
    assert subjects == {"tax_rates", "sellers", "bank_accounts", "api_keys", "operators", "approvals"}


async def test_money_moved_at_the_bank_is_booked_once_and_a_bad_journal_never(market):
    top_up = {"amount_paise": 900_00, "utr": "axisn001", "to_bank_account": "cashfree"}
    await market.approved("top_up", **top_up)
    await market.approved(
        "tax_deposit", amount_paise=10_00, liability_paise=9_60, account="tds_payable", utr="CIN001"
    )
    await market.approved("withdrawal", amount_paise=90_00, utr="AXISN002", day="2020-01-01")
    assert await market.balances() == {
        "bank:main": -1000_00,
        "bank:cashfree": 900_00,
        "tds_payable": -9_60,
        "rounding": 40,
        "main_books": -90_00,
    }
    debit, credit = WRITE_OFF
    for kind, fields, field in [
        ("withdrawal", {"amount_paise": 1, "utr": "AXISN001"}, "utr"),
        ("top_up", top_up | {"utr": "AXISN003", "to_bank_account": "other"}, "to_bank_account"),
        ("adjustment", {"lines": [debit, credit | {"credit_paise": 4_99}]}, "lines"),
        ("adjustment", {"lines": [debit, credit | {"account": "seller_held:silks"}]}, "lines[1].account"),
        ("adjustment", {"lines": [debit, credit | {"account": "seller_payable:nobody"}]}, "lines[1].account"),
        ("adjustment", {"lines": WRITE_OFF, "day": "9999-01-01"}, "day"),
        ("gift", {}, "kind"),
    ]:
        assert (await market.approval_refused(kind, **fields))["field"] == field


@pytest.mark.one_shard
async def test_the_database_itself_demands_two_people_and_keeps_the_audit_log(market):
    maker, _ = await people(market, "finance", "support")
    await market.add_bank_account("silks")
    await market.add_bank_account("silks")
    await market.add_bank_account("wool", name_at_bank="LEH WOOL HOUSE")
    await market.earn("silks", 100_00)
    await market.post("/approvals", request("adjustment", lines=WRITE_OFF), **maker)
    await market.approved("adjustment", lines=WRITE_OFF)

    pending, unapproved = "WHERE status = 'PENDING'", "needs a maker and a checker"
    refusals = {
        f"UPDATE approvals SET status = 'APPROVED', checker_id = maker_id {pending}": unapproved,
        f"UPDATE approvals SET status = 'APPROVED', checker_id = 'person1' {pending}": unapproved,
        f"UPDATE approvals SET status = 'UNCHECKED' {pending}": "check constraint",
        f"UPDATE approvals SET lines = '[]' {pending}": "never edited",
        "UPDATE approvals SET status = 'PENDING'": "never edited",
        "DELETE FROM approvals": "never edited",
        "UPDATE sellers SET name = 'Other' WHERE id = 'silks'": unapproved,
        "UPDATE bank_accounts SET status = 'VERIFIED' WHERE seller_id = 'wool'": unapproved,
        "UPDATE bank_accounts SET hold_until = NULL": unapproved,
        "UPDATE seller_orders SET release_at = delivered_at": unapproved,
        """
        INSERT INTO journals (key, kind, cause_id, occurred_at, recorded_at, posted_at, line_count)
        VALUES ('x', 'adjustment', 'x', now(), now(), now(), 2)
        """: unapproved,
        """
        INSERT INTO refunds (
            id, checkout_id, payment_id, provider, status, amount_paise, origin, source, errors, created_at
        )
        SELECT 'x', checkout_id, id, provider, 'PENDING', 100, 'operator', 'sale', 0, now() FROM payments
        """: unapproved,
        """
        INSERT INTO payouts (
            id, approval_id, seller_id, bank_account_id, provider, paid_from, amount_paise, rail, status,
            fee_paise, fee_gst_paise, fee_journals, errors, created_at, changed_at
        )
        SELECT 'x', approvals.id, 'silks', account.id, '', '', 1, '', 'PENDING', 0, 0, 0, 0, now(), now()
        FROM approvals, bank_accounts AS account LIMIT 1
        """: unapproved,
        "INSERT INTO dry_runs VALUES ('x')": "dry_runs",
        "UPDATE bank_accounts SET ifsc = 'SBIN0000001'": "bank_accounts",
        "UPDATE tax_rates SET value = 0": "tax_rates",
        "SET LOCAL session_replication_role = replica; DELETE FROM trail": "trail",
        "SET LOCAL session_replication_role = replica; TRUNCATE tax_rates": "tax_rates",
    }
    async with market.database.connection() as connection:
        for statement, said in refusals.items():
            with pytest.raises(asyncpg.PostgresError, match=said):
                await connection.execute(statement)
        await connection.execute(
            "SET LOCAL session_replication_role = replica; UPDATE operators SET role = 'admin'"
        )
    assert (await market.get("/trail?subject_id=person1"))["items"][0]["after"] == {"role": "admin"}


async def test_after_reencrypting_the_old_encryption_key_can_be_retired(market):
    (maker,) = await people(market, "finance")
    account = await market.add_bank_account("silks", "0011223344")
    asked = await market.post("/approvals", request("adjustment", lines=WRITE_OFF), **maker)
    old, new = market.stack.services, SecretStr(new_encryption_key())
    async with market.database.transaction() as connection:
        with pytest.raises(SetupError, match="not in encryption_keys"):
            await reencrypt_secrets(connection, Vault([new]))
        assert await reencrypt_secrets(connection, Vault([new, *old.settings.encryption_keys])) == 5

    (number,) = await market.sql("SELECT encrypted_number FROM bank_accounts")
    pans = {Vault([new]).decrypt(sealed) for (sealed,) in await market.sql("SELECT encrypted_pan FROM pans")}
    assert (Vault([new]).decrypt(number[0]), pans) == (
        "0011223344",
        {each["pan"] for each in SELLERS.values()},
    )
    settings = old.settings.model_copy(update={"encryption_keys": [new]})
    async with open_services(market.addresses.database_url, old.runtime, settings) as services:
        same = BankAccountRequest(account_number="0011223344", ifsc=account["ifsc"])
        assert (await services.bank_accounts.put("test", "silks", same)).id == account["id"]
        checker = await services.operators.put("test", "checker", Role.FINANCE)
        assert (await services.approvals.approve(checker, asked["id"], None)).status == "APPROVED"

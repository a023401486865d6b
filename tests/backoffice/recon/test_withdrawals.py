"""After `withdraw_import`, the books are as if the file had never come."""

import csv
from datetime import date, timedelta

import asyncpg
import pytest

from tests.backoffice.recon.test_bank import pay_out, statement
from tests.backoffice.recon.test_ownership import report
from tests.market import bearer
from tests.payouts.bank_files.conftest import open_bank

__all__ = ["open_bank"]


async def withdraw(finance, imported):
    approval = await finance.market.approved("withdraw_import", file_id=imported["file_id"])
    assert await finance.market.audit_faults() == []
    return approval


async def import_file(finance, content):
    imported = await finance.upload(content)
    await finance.run()
    return imported


async def adjust_away(market, case, account):
    paise = case["theirs"]["amount_paise"]
    sides = ("debit_paise", "credit_paise") if paise > 0 else ("credit_paise", "debit_paise")
    lines = [
        {"account": name, side: abs(paise)} for name, side in zip(("suspense", account), sides, strict=True)
    ]
    await market.approved("adjustment", lines=lines, case_id=case["id"])


async def assert_control_totals_agree(finance, *days):
    market = finance.market
    for day in days:
        found = await market.get(f"/reports/bank-reconciliation?day={day}")
        assert found["ties_out"], found
    for name in "seller-balances", "cover":
        assert (await market.get(f"/reports/{name}"))["ties_out"]
    assert await market.audit_faults() == []


@pytest.mark.parametrize("is_locked", [False, True])
async def test_a_wrong_statement_is_undone_with_its_matches_rules_and_adjustments(open_finance, is_locked):
    finance, market = await open_finance(only="razorpay")
    await market.paid()
    await finance.pass_working_days(3)
    await finance.run()
    (batch,) = (await market.get("/recon/batches"))["items"]
    await market.approved("withdrawal", amount_paise=20_00, utr="AXISP00000000042")
    await market.approved(
        "bank_rule", contains="LOCKER", direction="debit", max_paise=99_00, account="bank_charges"
    )
    await market.control(
        "bank/lines", direction="debit", amount_paise=20_00, narration="X", utr="AXISP00000000042"
    )
    before, day = await market.balances(), finance.today

    lines = (
        (1, 50, f"NEFT/{batch['utr']}"),
        (0, -20, "CHEQUE"),
        (0, -9, "LOCKER"),
        (0, 7, "GIFT"),
        (0, 3, "ODD"),
    )
    wrong = await import_file(finance, statement(finance, 0, (5, 1, "START"), *lines))
    cases = {case["amount_paise"]: case for case in await finance.cases()}
    await market.approved("match", bank_line=cases[20_00]["subject"], to="AXISP00000000042")
    await adjust_away(market, cases[7_00], "other_income")
    await finance.noon_of(date(day.year, day.month + 1, 3))
    month, maker = {"month": f"{day:%Y-%m}"}, bearer(await market.operator("maker", "finance"))
    if is_locked:
        await market.post("/month-locks", {**month, "despite": "A test"}, **maker)
    true = await finance.download("bank")
    assert "withdraw the import" in (await finance.refused(true))["detail"]

    approval = await withdraw(finance, wrong)
    assert "6 lines" in approval["summary"]
    assert {"account": "other_income", "amount_paise": 7_00} in approval["lines"]
    assert await market.balances() == before
    assert (await market.approval_refused("withdraw_import", file_id=wrong["file_id"]))[
        "code"
    ] == "cannot_withdraw"
    assert (await import_file(finance, true))["added"] == 2
    assert await finance.found() == []
    assert (await market.balances())["bank:main"] == await finance.bank_balance()
    await assert_control_totals_agree(finance, day, finance.today)
    await market.post("/month-locks", month, **maker)


async def test_a_later_file_keeps_the_lines_that_it_shared_and_the_same_file_can_come_again(open_finance):
    finance, market = await open_finance()
    for head in "cgst", "sgst":
        await market.approved(
            "tax_deposit", amount_paise=15_00, utr="27062900012345", account=f"gst_payable:{head}"
        )
    content = statement(finance, 0, (2, 100, "A"), (1, -10, "GST/27062900012345"))
    first = await import_file(finance, content)
    later = statement(finance, 100, (1, -10, "GST/27062900012345"), (0, -20, "GST/27062900012345"))
    assert (await import_file(finance, later))["added"] == 1
    before = await market.balances()

    assert "stay: 1" in (await withdraw(finance, first))["summary"]
    await finance.run()
    assert [
        tuple(row) for row in await market.sql("SELECT amount_paise, outcome FROM bank_lines ORDER BY day")
    ] == [
        (-10_00, "journal"),
        (-20_00, "journal"),
    ]
    again = await import_file(finance, content)
    assert (again["added"], again["file_id"] == first["file_id"]) == (1, False)
    await withdraw(finance, again)
    await import_file(finance, content)
    assert await market.balances() == before
    await assert_control_totals_agree(finance, finance.today)


async def test_a_false_return_is_undone_and_a_true_one_is_booked_afterwards(open_finance):
    finance, market = await open_finance(only="razorpay", return_window_days=0)
    await market.control("fees", provider="razorpay", payout_paise=0)
    payout = await market.reload(await pay_out(finance, market))
    lines = (0, -500, f"NEFT/{payout['utr']}"), (0, 500, f"NEFT RETURN/{payout['utr']}")
    wrong = await import_file(finance, statement(finance, 0, *lines))
    assert await market.seller_balance("silks") == (0, 500_00, 0, 0)

    await withdraw(finance, wrong)
    assert ((await market.reload(payout))["status"], await market.seller_balance("silks")) == (
        "PAID",
        (0, 0, 0, 500_00),
    )
    await finance.morning()
    await market.control("payouts/return", reference=payout["id"], webhooks=False)
    await finance.morning()
    assert (await market.seller_balance("silks"), await finance.found()) == ((0, 500_00, 0, 0), [])
    await assert_control_totals_agree(finance, finance.today)


async def test_a_payout_that_a_statement_paid_is_never_freed_and_a_reversed_repeat_pauses_its_seller(
    open_bank,
):
    bank, market = await open_bank()
    file = await bank.release(await bank.draft(silks=500_00, wool=300_00))
    silks, wool = [await bank.reference(file, seller_id) for seller_id in ("silks", "wool")]
    content = statement(
        bank, 0, (0, -500, f"NEFT/{silks}"), (0, -300, f"NEFT/{wool}"), (0, -300, f"NEFT/{wool}")
    )
    wrong = await import_file(bank, content)
    assert (await market.seller_balance("wool"))[1] == -300_00

    summary = (await withdraw(bank, wrong))["summary"]
    assert all(words in summary for words in ("stay paid: 2", "paused for wool"))
    assert await bank.statuses(file) == {"silks": "PAID", "wool": "PAID"}
    assert [(await market.seller_balance(seller_id))[1] for seller_id in ("silks", "wool")] == [0, 0]
    assert [each["id"] for each in (await market.get("/payout-pauses"))["items"]] == ["wool"]

    again = await import_file(bank, content)
    assert (await market.seller_balance("wool"))[1] == -300_00
    await withdraw(bank, again)
    await bank.send(file)
    assert await bank.reconciled() == []
    await assert_control_totals_agree(bank, bank.today)


async def test_a_whole_file_that_a_wrong_statement_debited_twice_is_owed_once_again(open_bank):
    bank, market = await open_bank()
    file = await bank.release(await bank.draft(silks=500_00, wool=300_00))
    await bank.import_response_to(await bank.send(file))
    before, debit = await market.balances(), (0, -800, f"BULK/{file['reference']}")
    wrong = await import_file(bank, statement(bank, 0, debit, debit))
    assert ("bank_file_paid_twice", 800_00) in await bank.found()
    assert "paused for silks, wool" in (await withdraw(bank, wrong))["summary"]
    assert await market.balances() == before
    assert await bank.reconciled() == []


async def test_withdrawing_a_debit_that_held_a_payout_back_does_not_free_it(open_bank):
    bank, market = await open_bank()
    file = await bank.release(await bank.draft(silks=500_00))
    await market.approved("give_up_bank_file", bank_file_id=file["id"])
    wrong = await import_file(bank, statement(bank, 0, (0, -500, f"BULK/{file['reference']}")))
    await withdraw(bank, wrong)
    await market.post("/payout-runs")
    await market.wait()
    assert [each["status"] for each in await market.payouts()] == ["FAILED"]


@pytest.mark.parametrize("is_fetched", [False, True])
async def test_a_wrong_report_is_undone_and_the_true_batch_is_then_matched_with_the_bank(
    open_finance, is_fetched
):
    finance, market = await open_finance(only="razorpay", each_provider={"pull_settlements": is_fetched})
    await market.paid()
    await finance.pass_working_days(2)
    true = await finance.download("razorpay")
    ((charge, order),) = await market.sql("SELECT charge_id, provider_order_id FROM payments")
    (row,) = csv.DictReader(true.decode("utf-8-sig").splitlines())
    payments = (charge, order, 100), ("pay_Stranger000001", "order_Stranger00001", 300)
    wrong = await finance.upload(
        report(finance, *payments, batch=row["settlement_id"], utr=row["settlement_utr"])
    )
    await finance.morning()
    (case,) = [each for each in await finance.cases() if each["kind"] == "settlement_line_unknown"]
    await adjust_away(market, case, "other_income")
    later = None if is_fetched else await finance.upload(true)

    await withdraw(finance, wrong)
    await finance.run()
    books = {"bank:main": 97_64, "provider_fees": 2_00, "gst_input": 36}
    assert await market.balances() == {**books, "commission": 10_00, "seller_held:silks": 90_00}
    assert await finance.found() == []
    assert [each["status"] for each in (await market.get("/recon/batches"))["items"]] == ["RECEIVED"]
    await assert_control_totals_agree(finance, finance.today)
    if later:
        await withdraw(finance, later)
        assert (await market.balances())["provider_receivable:razorpay"] == 100_00
        await import_file(finance, true)
        assert await finance.found() == []
        await assert_control_totals_agree(finance, finance.today)


async def test_a_batch_that_a_wrong_statement_took_back_stands_again(open_finance):
    finance, market = await open_finance(only="razorpay")
    await market.paid()
    await finance.pass_working_days(2)
    await finance.run()
    before, (batch,) = await market.balances(), (await market.get("/recon/batches"))["items"]
    wrong = await import_file(finance, statement(finance, 0, (0, 97, batch["utr"]), (0, -97, batch["utr"])))
    assert (await market.get("/recon/batches"))["items"][0]["status"] == "REVERSED"
    await withdraw(finance, wrong)
    await finance.run()
    assert (await market.balances(), await finance.found()) == (before, [])
    await finance.morning()
    await assert_control_totals_agree(finance, finance.today)


async def test_only_an_approval_removes_lines_and_only_an_import_can_be_withdrawn(open_finance):
    finance, market = await open_finance(only="razorpay")
    await market.paid()
    await finance.noon_of(finance.today + timedelta(days=4))
    await finance.morning()
    for change in (
        "DELETE FROM bank_lines",
        "DELETE FROM settlement_lines",
        "UPDATE source_files SET withdrawn_at = now()",
    ):
        with pytest.raises(asyncpg.CheckViolationError, match="a maker and a checker"):
            await market.sql(change)
    (fetched,) = [each for each in (await market.get("/recon/files"))["items"] if not each["sha256"]]
    assert (await market.approval_refused("withdraw_import", file_id=fetched["id"]))[
        "code"
    ] == "cannot_withdraw"
    assert (await market.approval_refused("withdraw_import", file_id="src_0"))["status"] in (400, 404)

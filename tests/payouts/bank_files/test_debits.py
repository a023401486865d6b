"""No money is freed while the statement says that it has left, and nothing else is taken for a file's debit."""

import pytest

from tests.payouts.bank_files.bank import ACCOUNTS, HEADER

IN_TRANSIT = [(0, 0, 100_00, 0), (0, 0, 200_00, 0)]


async def owed(market):
    return [await market.seller_balance(each) for each in ACCOUNTS]


async def rejections(bank, file):
    return "Reference,Status\n" + "".join([f"{await bank.reference(file, e)},Failed\n" for e in ACCOUNTS])


@pytest.mark.parametrize("debit", ["each", "paid", "whole"])
async def test_a_line_is_given_up_only_if_the_debit_is_explained_without_it(released, debit):
    bank, market, file = await released()
    silks, wool = [(await bank.payouts(file))[each] for each in ACCOUNTS]
    await bank.send(file, debit=debit, reject=wool["provider_payout_id"])
    await bank.fetch("bank")
    assert (await market.approval_refused("give_up_payout", payout_id=silks["id"]))[
        "code"
    ] == "already_debited"
    await market.approved("give_up_payout", payout_id=wool["id"])


@pytest.mark.parametrize("debit", ["each", "paid", "whole"])
async def test_rejections_that_a_debit_contradicts_free_nothing(released, debit):
    bank, market, file = await released(layout="hdfc", client_code="ABCD")
    await bank.send(file, debit=debit)
    await bank.fetch("bank")
    imported = await market.post("/bank-responses", data=(await rejections(bank, file)).encode())
    assert await owed(market) == IN_TRANSIT
    assert (imported["rejected"], imported["waiting"]) == (0, 2)
    assert any("held back" in note for note in imported["notes"])


async def test_the_credits_for_a_refused_second_upload_do_not_explain_the_first_debit(released):
    bank, _, file = await released()
    for _ in range(2):
        await bank.send(file, duplicates="reject", debit="whole")
    await bank.morning()
    assert await bank.import_response(await rejections(bank, file)) == {"waiting": 2}


async def test_the_credits_for_a_refused_second_upload_return_nothing_while_results_are_awaited(released):
    bank, _, file = await released()
    for _ in range(2):
        await bank.send(file, duplicates="reject", debit="whole")
    await bank.import_response(f"{HEADER}{await bank.reference(file, 'silks')},,,Paid,N1234567,")
    await bank.morning()
    assert await bank.statuses(file) == {"silks": "PAID", "wool": "PENDING"}


async def test_a_rejection_that_was_held_back_is_booked_once_the_bank_has_credited_it(released):
    bank, market, file = await released()
    silks, wool = [await bank.reference(file, each) for each in ACCOUNTS]
    await market.control("bank/lines", direction="debit", amount_paise=300_00, narration=file["reference"])
    await bank.morning()
    response = f"{HEADER}{silks},,,Rejected,,Offline\n{wool},,,Paid,N1234567,"
    assert await bank.import_response(response) == {"paid": 1, "waiting": 1}
    await market.control("bank/lines", direction="credit", amount_paise=100_00, narration=f"REJECT/{silks}")
    await bank.morning()
    assert await bank.import_response(response) == {"rejected": 1, "unchanged": 1}
    assert await bank.reconciled() == []


async def test_a_release_tells_its_checker_of_a_debit_that_came_after_the_rejections(released):
    bank, market, file = await released()
    await bank.send(file, debit="whole")
    await bank.import_response(await rejections(bank, file))
    draft = await bank.draft()
    await bank.fetch("bank")
    summary = (await market.approved("release_bank_file", bank_file_id=draft["id"]))["summary"]
    assert "may pay twice" in summary
    assert file["id"] in summary


@pytest.mark.parametrize("debit", ["paid", "whole"])
@pytest.mark.parametrize("is_days_later", [False, True])
async def test_a_second_upload_that_also_pays_what_was_rejected_is_a_repeat(released, debit, is_days_later):
    bank, market, file = await released()
    await bank.import_response_to(
        await bank.send(file, debit=debit, reject=await bank.reference(file, "wool"))
    )
    if is_days_later:
        await bank.morning()
    await bank.import_response_to(await bank.send(file, debit=debit))
    assert await bank.reconciled() == [("bank_file_paid_twice", 100_00)]
    assert await owed(market) == [(0, -100_00, 0, 100_00), (0, 0, 0, 200_00)]


async def test_one_credit_for_a_whole_file_recalls_its_repeat(released):
    bank, market, file = await released()
    await bank.import_response_to(await bank.send(file, debit="whole"))
    await bank.send(file, debit="whole")
    await bank.morning()
    assert await bank.found() == [("bank_file_paid_twice", 300_00)]
    await market.control("bank/lines", direction="credit", amount_paise=300_00, narration=file["reference"])
    assert await bank.reconciled() == []


@pytest.mark.parametrize("debit", ["each", "whole"])
@pytest.mark.parametrize(("paise", "has_rule"), [(5_90, True), (118_00, True), (118_00, False)])
async def test_a_charge_that_names_a_file_or_a_payout_is_only_a_charge(released, debit, paise, has_rule):
    bank, market, file = await released(layout="hdfc", client_code="ABCD")
    if has_rule:
        rule = {"contains": "NEFT CHGS", "direction": "debit", "max_paise": 500_00, "account": "bank_charges"}
        await market.approved("bank_rule", **rule)
    await bank.import_response_to(await bank.send(file, debit=debit))
    named = file["name"] if debit == "whole" else await bank.reference(file, "silks")
    await market.control("bank/lines", direction="debit", amount_paise=paise, narration=f"NEFT CHGS {named}")
    assert await bank.reconciled() == ([] if has_rule else [("bank_line_unknown", paise)])

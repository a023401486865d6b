import pytest
from msgspec.structs import replace

from tests.market import bearer
from tests.payouts.bank_files.bank import ACCOUNTS, HEADER


@pytest.mark.parametrize("debit", ["each", "paid", "whole"])
async def test_a_rejection_and_a_return_are_owed_again_however_the_bank_debits(released, debit):
    bank, market, file = await released()
    await market.control("bank-accounts", account_number=ACCOUNTS["wool"], status="invalid")
    upload = await bank.send(file, debit=debit)
    assert await bank.import_response_to(upload) == {"paid": 1, "rejected": 1}
    assert (await market.get("/sellers/wool/bank-account"))["status"] == "REJECTED"

    await market.control("bank/returns", reference=await bank.reference(file, "silks"))
    assert await bank.import_response_to(upload) == {"returned": 1, "unchanged": 1}
    await bank.run()  # before any statement
    assert await bank.reconciled() == []
    assert await bank.statuses(file) == {"silks": "RETURNED", "wool": "FAILED"}
    assert [await market.seller_balance(each) for each in ACCOUNTS] == [(0, 100_00, 0, 0), (0, 200_00, 0, 0)]


async def test_the_statement_alone_pays_a_payout_and_returns_it(released):
    bank, market, file = await released()
    upload = await bank.send(file)
    await market.control("bank/returns", reference=await bank.reference(file, "wool"))
    assert await bank.reconciled() == []
    assert await bank.statuses(file) == {"silks": "PAID", "wool": "RETURNED"}
    assert (await bank.payouts(file))["silks"]["utr"].encode() in await bank.response(upload)
    assert (await bank.reload(file))["status"] == "DONE"
    assert await bank.import_response_to(upload) == {"unchanged": 2}


async def test_one_debit_for_the_file_waits_for_the_response_and_blocks_giving_up(released):
    bank, market, file = await released(layout="hdfc", client_code="ABCD")
    upload = await bank.send(file, debit="whole")
    await bank.morning()
    (case,) = await bank.cases()
    assert file["id"] in case["summary"]
    assert "Import the bank's response" in case["summary"]
    assert await bank.statuses(file) == {"silks": "PENDING", "wool": "PENDING"}
    assert (await market.approval_refused("give_up_bank_file", bank_file_id=file["id"]))[
        "code"
    ] == "already_debited"

    await bank.import_response_to(upload)
    assert await bank.reconciled() == []
    assert "suspense" not in await market.balances()


async def test_a_debit_that_does_not_name_its_file_is_matched_by_the_banks_usual_words(released):
    bank, _, file = await released(bulk_narration="bulk upload")
    await bank.import_response_to(await bank.send(file, debit="whole", name=""))
    assert await bank.reconciled() == []


async def test_an_amount_alone_only_suggests_a_file_for_two_people_to_match(released):
    bank, market, file = await released()
    upload = await bank.send(file, debit="whole", name="", reject=await bank.reference(file, "wool"))
    await bank.morning()
    (case,) = [each for each in await bank.cases() if each["amount_paise"] == 300_00]
    assert [each["to"] for each in case["ours"]["suggestions"]] == [file["id"]]
    await market.approved("match", bank_line=case["subject"], to=file["id"])
    await bank.import_response_to(upload)
    assert await bank.reconciled() == []


@pytest.mark.parametrize(
    ("terms", "responses"),
    [
        ({}, []),
        ({}, [0]),
        ({"narration": "utr"}, [1, 0]),
        ({"debit": "whole"}, [0]),
        ({"debit": "paid"}, [0, 1]),
    ],
    ids=str,
)
async def test_a_file_uploaded_twice_is_one_case_and_its_sellers_owe_the_second_payment(
    released, terms, responses
):
    bank, market, file = await released()
    uploads = [await bank.send(file, **terms) for _ in range(2)]
    for place in responses:
        await bank.import_response_to(uploads[place])

    assert await bank.reconciled() == [("bank_file_paid_twice", 300_00)]
    (case,) = await market.cases()
    assert case["subject"] == file["id"]
    assert "twice" in case["summary"]
    assert [await market.seller_balance(each) for each in ACCOUNTS] == [
        (0, -100_00, 0, 100_00),
        (0, -200_00, 0, 200_00),
    ]
    assert "suspense" not in await market.balances()
    assert (await bank.draft(silks=150_00))["amount_paise"] == 50_00
    payout_id = (await bank.payouts(file))["wool"]["id"]
    ties = (await market.get(f"/reports/where-is?find={payout_id}"))["ties"]
    assert [(each["report_paise"], each["ledger_paise"]) for each in ties] == [(400_00, 400_00)]


@pytest.mark.parametrize("debit", ["each", "whole"])
async def test_a_second_upload_days_later_is_found_and_its_recall_closes_the_case(released, debit):
    bank, market, file = await released()
    await bank.import_response_to(await bank.send(file, debit=debit))
    assert await bank.reconciled() == []
    await bank.send(file, debit=debit)
    assert await bank.reconciled() == [("bank_file_paid_twice", 300_00)]

    for seller_id in ACCOUNTS:
        await market.control("bank/returns", reference=await bank.reference(file, seller_id))
    assert await bank.reconciled() == []
    assert await bank.statuses(file) == {"silks": "PAID", "wool": "PAID"}
    assert await market.seller_balance("wool") == (0, 0, 0, 200_00)
    assert (await market.get("/sellers/wool/bank-account"))["status"] == "VERIFIED"


async def test_a_buyer_who_is_paid_twice_goes_to_suspense_under_the_files_case(open_bank):
    bank, market = await open_bank()
    await bank.refund_by_transfer(await bank.failed_refund(300_00))
    file = await bank.release(*await bank.files())
    for _ in range(2):
        await bank.send(file)
    assert await bank.reconciled() == [("bank_file_paid_twice", 300_00)]
    assert abs((await market.balances())["suspense"]) == 300_00


@pytest.mark.parametrize("debit", ["each", "whole"])
async def test_a_second_upload_that_the_bank_refuses_frees_no_money(released, debit):
    bank, market, file = await released()
    first, second = [await bank.send(file, duplicates="reject", debit=debit) for _ in range(2)]
    assert await bank.import_response_to(second) == {"unchanged": 2}
    assert await bank.import_response_to(first) == {"paid": 2}
    reference = await bank.reference(file, "silks")
    assert await bank.import_response(f"{HEADER}{reference},,,Rejected,,Cut-off passed") == {"unchanged": 1}
    assert await bank.reconciled() == []
    assert await market.seller_balance("silks") == (0, 0, 0, 100_00)


async def test_a_payout_that_was_called_rejected_and_then_debited_is_booked_and_not_paid_again(released):
    bank, market, file = await released()
    await bank.send(file)
    await bank.import_response(f"{HEADER}{await bank.reference(file, 'silks')},,,Rejected,,Bank offline")
    again = await bank.draft()
    assert await bank.reconciled() == []
    assert (await bank.reload(again))["status"] == "CANCELLED"
    assert await market.seller_balance("silks") == (0, 0, 0, 100_00)
    assert "payout_contradicted" in await market.case_kinds()


async def test_a_payout_stays_in_transit_until_a_response_has_its_utr(released):
    bank, market, file = await released()
    silks, wool = [await bank.reference(file, each) for each in ACCOUNTS]
    response = f"{HEADER}{silks},,100,Success,,\n{wool},,200,In Process,,\nRENT0001,,9000,Success,N1234567,"
    assert await bank.import_response(response) == {"waiting": 2, "other_rows": 1}
    assert await market.seller_balance("silks") == (0, 0, 100_00, 0)


async def test_responses_change_nothing_when_they_come_again_or_out_of_order(released):
    bank, market, file = await released(layout="axis", client_code="ABCD")
    upload = await bank.send(file)
    earlier = await bank.response(upload)
    await market.control("bank/returns", reference=await bank.reference(file, "wool"))
    later = await bank.response(upload)
    assert await bank.import_response(later) == {"paid": 1, "rejected": 1}
    books = await market.balances()
    for response in (earlier, later, later.replace(b"^", b";"), earlier.replace(b"^", b",")):
        assert await bank.import_response(response) == {"unchanged": 2}
    assert await market.balances() == books
    assert await bank.reconciled() == []


async def test_one_bad_row_refuses_the_whole_response(released):
    bank, market, file = await released()
    silks, wool = [await bank.reference(file, each) for each in ACCOUNTS]
    for row, cause in (
        (f"{wool},,2000.00,Paid,N2222222,", "₹2,000.00"),
        (f"{wool},009999999999,200.00,Paid,N2222222,", "an account ending 9999"),
        (f"{wool},,200.00,Perhaps,N2222222,", "'Perhaps' is not a status"),
        (f"{wool},,200.00,Paid,4.12346E+11,", "Excel has cut short"),
        ("P0123456789ABC,,200.00,Paid,N2222222,", "No released payout"),
    ):
        response = f"{HEADER}{silks},,100.00,Paid,N1111111,\n{row}"
        refusal = await market.refused("POST", "/bank-responses", data=response.encode())
        assert refusal["row"] == 3
        assert cause in refusal["detail"]
    refusal = await market.refused("POST", "/bank-responses", data=await bank.content(file))
    assert "not the file that went to the bank" in refusal["detail"]


async def test_a_transfer_within_our_own_bank_needs_no_utr(released):
    bank, market, file = await released(layout="hdfc", client_code="ABCD")
    assert await bank.import_response(f"{HEADER}{await bank.reference(file, 'silks')},,100,E,,") == {
        "paid": 1
    }
    assert await market.seller_balance("silks") == (0, 0, 0, 100_00)


async def test_a_transfer_within_our_own_bank_that_is_paid_after_all_is_booked(released):
    bank, market, file = await released(layout="hdfc", client_code="ABCD")
    silks = await bank.reference(file, "silks")
    await bank.import_response(f"{HEADER}{silks},,100,R,,Bank offline")
    assert await bank.import_response(f"{HEADER}{silks},,100,E,,") == {"paid": 1}
    assert await market.seller_balance("silks") == (0, 0, 0, 100_00)


async def test_an_old_return_with_no_utr_does_not_undo_a_later_payment(released):
    bank, _, file = await released()
    silks = await bank.reference(file, "silks")
    await bank.import_response(old := f"{HEADER}{silks},,100,Returned,,Bank offline")
    assert await bank.import_response(f"{HEADER}{silks},,100,Paid,N1234567,") == {"paid": 1}
    assert await bank.import_response(old) == {"unchanged": 1}


async def test_a_duplicate_is_known_under_other_headings_and_a_missing_reason_is_noted(released):
    bank, market, file = await released()
    silks = await bank.reference(file, "silks")
    for heading in ("Failure Reason", "Error Description", "Bank's Reason For Decline"):
        assert await bank.import_response(f"Reference,Status,{heading}\n{silks},Failed,Duplicate") == {
            "unchanged": 1
        }
    imported = await market.post("/bank-responses", data=f"Reference,Status\n{silks},Failed".encode())
    assert any("No column of reasons" in note for note in imported["notes"])


async def test_a_response_is_imported_again_once_its_column_is_named(released):
    bank, market, file = await released()
    response = f"Reference,Status,Trace\n{await bank.reference(file, 'silks')},Success,N123456789".encode()
    assert "No column of UTRs" in "".join((await market.post("/bank-responses", data=response))["notes"])
    files = market.stack.services.bank_files
    files.layout = replace(files.layout, response_columns={"utr": "Trace"})
    assert await bank.import_response(response) == {"paid": 1}


@pytest.mark.parametrize(("words", "status"), [("REV", "VERIFIED"), ("RETURN/ACCOUNT CLOSED", "REJECTED")])
async def test_a_credit_on_the_statement_rejects_an_account_only_if_it_says_why(released, words, status):
    bank, market, file = await released()
    silks = await bank.reference(file, "silks")
    for direction, narration in (("debit", f"NEFT/{silks}"), ("credit", f"{words}/{silks}")):
        await market.control("bank/lines", direction=direction, amount_paise=100_00, narration=narration)
    await bank.morning()
    assert (await bank.statuses(file))["silks"] == "RETURNED"
    assert (await market.get("/sellers/silks/bank-account"))["status"] == status


async def test_a_closed_account_is_rejected_however_the_bank_words_it(released):
    bank, market, file = await released()
    reasons = ("Account already closed", "Beneficiary account closed - returned to remitter")
    for seller_id, reason in zip(ACCOUNTS, reasons, strict=True):
        await bank.import_response(
            f"{HEADER}{await bank.reference(file, seller_id)},,0.00,Rejected,,{reason}"
        )
        assert (await market.get(f"/sellers/{seller_id}/bank-account"))["status"] == "REJECTED"


async def test_no_refusal_of_a_response_shows_an_account_number(released):
    bank, market, file = await released()
    wool, number = await bank.reference(file, "wool"), ACCOUNTS["wool"]
    for cells in (f"200,Paid,A/C {number}", f"A/C {number},Paid,", f"{number},Paid,", f"200,{number},"):
        refusal = await market.refused("POST", "/bank-responses", data=f"{HEADER}{wool},,{cells},".encode())
        assert "22222" not in refusal["detail"].replace(",", "")


async def test_a_file_is_not_downloaded_once_any_of_it_is_owed_again(released):
    bank, market, file = await released()
    await bank.import_response(f"{HEADER}{await bank.reference(file, 'silks')},,,Rejected,,Bank offline")
    key = bearer(await market.operator("maker", "finance"))
    assert "owed again" in (await market.refused("GET", f"/bank-files/{file['id']}/content", **key))["detail"]


async def test_the_case_for_want_of_funds_closes_when_a_later_file_is_paid(released):
    bank, market, file = await released()
    silks, wool = [await bank.reference(file, each) for each in ACCOUNTS]
    await bank.import_response(f"{HEADER}{silks},,,Paid,N1234567,\n{wool},,,Rejected,,Insufficient funds")
    later = await bank.release(await bank.draft())
    assert "payouts_unfunded" in await market.case_kinds()
    await bank.import_response_to(await bank.send(later))
    assert "payouts_unfunded" not in await market.case_kinds()

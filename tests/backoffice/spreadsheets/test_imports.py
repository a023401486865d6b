"""Sellers and fees from spreadsheets."""

import io

import pytest

from tests.market import bearer

FEES = "Seller id,Reference,Kind,Amount,Description\n"


async def upload(market, kind, text):
    return await market.post(f"/{kind}-imports", data=io.BytesIO(text.encode()))


async def bad_rows(market, kind, text):
    problem = await market.refused("POST", f"/{kind}-imports", data=text.encode())
    return {each["row"]: each["detail"].partition(":")[0] for each in problem["rows"]}


async def test_a_sheet_adds_sellers_and_changes_only_the_cells_that_it_fills(market):
    before = await market.get("/sellers/silks")
    sheet = (
        "Seller id,Name,Commission %,GSTIN,Account number,IFSC,Payout days,Minimum payout,Reserve %\n"
        'silks,,7.5,,,,"Mon, Thursday",,\n'
        "tea,Assam Tea Company,8,18ZZZFZ8888Z1ZI,009876543210,SBIN0000001,,500,10\n"
    )
    assert await upload(market, "seller", sheet) == {"added": 1, "updated": 1, "new_bank_accounts": 1}
    assert await upload(market, "seller", sheet) == {"added": 0, "updated": 2, "new_bank_accounts": 0}
    silks, tea = [await market.get(f"/sellers/{each}") for each in ("silks", "tea")]
    assert (silks["commission_bps"], silks["payout_terms"]["weekdays"]) == (750, ["mon", "thu"])
    assert (silks["name"], silks["gstin"]) == (before["name"], before["gstin"])
    assert (tea["state"], tea["payout_terms"]["minimum_paise"], tea["payout_terms"]["reserve_bps"]) == (
        "18",
        500_00,
        1000,
    )
    await market.wait()
    assert (await market.get("/sellers/tea/bank-account"))["status"] == "VERIFIED"


async def test_a_rejected_account_that_a_sheet_still_has_is_not_tried_again(market):
    await market.add_bank_account("silks", "001234567890", name_at_bank="SOMEBODY ELSE")
    sheet = "Seller id,Commission %,Account number,IFSC\nsilks,9,001234567890,HDFC0000001\n"
    assert (await upload(market, "seller", sheet))["new_bank_accounts"] == 0


async def test_every_bad_row_of_sellers_is_reported_and_none_is_saved(market):
    sheet = (
        "Seller id,Name,Commission %,GSTIN,Payout days\n"
        "good,Good Traders,5,,\n"
        "a,,5,,\n"
        "b,B Traders,lots,,\n"
        "c,C Traders,5,29ZZZCZ9999Z1ZA,\n"
        "good,Again,5,,\n"
        "d,D Traders,5,,Funday\n"
    )
    expected = {3: "Name", 4: "Commission %", 5: "GSTIN", 6: "Seller id", 7: "Payout days"}
    assert await bad_rows(market, "seller", sheet) == expected


async def test_thousands_of_fees_are_charged_once_however_often_the_file_is_sent(market):
    sheet = FEES + "".join(
        f"{('silks', 'wool')[n % 2]},AWB{n},Logistics,1.50,Parcel {n}\n" for n in range(2500)
    )
    assert await upload(market, "fee", sheet) == {
        "charged": 2500,
        "already_charged": 0,
        "total_paise": 3750_00,
    }
    again = await upload(market, "fee", sheet.replace("AWB", "awb") + "silks,AD-1,advertising,10,Banner\n")
    assert again == {"charged": 1, "already_charged": 2500, "total_paise": 10_00}
    assert (await market.seller_balance("silks"))[1] == -1885_00


@pytest.mark.parametrize(
    "sheet",
    [
        'March fees\n\nSELLER ID;reference;Kind;Amount;Description\nsilks;A1;PENALTY;"₹1,250.50";Late\n\n',
        "\ufeffDescription\tAmount\tKind\tReference\tSeller_id\r\nLate\t1250.5\tpenalty\tA1\tsilks\r\n",
    ],
)
async def test_a_sheet_of_fees_is_read_as_people_save_it(market, sheet):
    assert (await upload(market, "fee", sheet))["total_paise"] == 1250_50


async def test_every_bad_row_of_fees_is_reported_and_none_is_charged(market):
    await upload(market, "fee", FEES + "silks,OLD,penalty,5,Late\n")
    sheet = FEES + (
        "silks,A1,penalty,5,Late\n"
        "nobody,A2,penalty,5,Late\n"
        "silks,A3,parking,5,Late\n"
        "silks,A4,penalty,-5,Late\n"
        "silks,A1,penalty,5,Late\n"
        "silks,,penalty,5,Late\n"
        "silks,OLD,penalty,6,Late\n"
        "silks,A5,penalty,5.00 Cr,Late\n"
    )
    assert list(await bad_rows(market, "fee", sheet)) == [3, 4, 5, 6, 7, 8, 9]
    support = bearer(await market.operator("helper", "support"))
    assert (await market.call("POST", "/fee-imports", data=b"", **support)).status == 403

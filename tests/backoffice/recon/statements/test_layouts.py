"""Invented banks, each with the same four lines in a layout of its own."""

from datetime import date

import pytest

from ekbaar.infra.files.errors import BadFile

LINES = [
    (date(2026, 12, 2), 1_20_000_50, "AXISCN0000012345"),
    (date(2026, 12, 3), -48_750_25, "DEMON26337000123"),
    (date(2026, 12, 3), -7_999_00, "633714000456"),
    (date(2026, 12, 14), -29_50, None),
]
BANKS = {
    "misspelt labels under a summary table": """\
Account No,Opening Balance,Total Debits,Total Credits,Closing Balance,Printed
XXXXXX0001,"10,000.00","56,778.75","1,20,000.50","73,221.75",15/12/2026

Sr,Trasaction Dte,Particlars,Withdrawl,Depsit,Balnce
1,02/12/2026,NEFT AXISCN0000012345,,"1,20,000.50","1,30,000.50"
2,03/12/2026,NEFT DEMON26337000123,"48,750.25",,"81,250.25"
3,03/12/2026,IMPS/633714000456/SPICES,"7,999.00",,"73,251.25"
4,14/12/2026,Charges,29.50,,"73,221.75"
""",
    "labels that say nothing, with credits first": """\
Kab;Kya;Aaya;Gaya;Bacha;Shakha
02.12.2026;NEFT AXISCN0000012345;120.000,50;0,00;130.000,50;411
03.12.2026;NEFT DEMON26337000123;0,00;48.750,25;81.250,25;411
03.12.2026;IMPS 633714000456;0,00;7.999;73.251,25;411
14.12.2026;Charges;0,00;29,50;73.221,75;411
""",
    "hindi labels": """\
दिनांक,विवरण,नामे,जमा,शेष
02-12-2026,NEFT AXISCN0000012345,,₹120000.50,₹130000.50
03-12-2026,NEFT DEMON26337000123,₹48750.25,,₹81250.25
03-12-2026,UPI/633714000456/919876543210@upi,₹7999,,₹73251.25
14-12-2026,शुल्क,₹29.50,,₹73221.75
""",
    "no header, signed amounts, newest first": """\
2026-12-14,73221.75,-29.5,Charges
2026-12-03,73251.25,-7999,IMPS 633714000456
2026-12-03,81250.25,-48750.25,NEFT DEMON26337000123
2026-12-02,130000.5,120000.5,NEFT AXISCN0000012345
""",
    "pages, wrapped narrations and balances carried": """\
A/C No: 1234560001
Date|Particulars|Chq|Debit|Credit|Balance
01-Dec-26|B/F||||10000.00
02-Dec-26|NEFT-RAZORPAY-AXISCN00|||120000.50|130000.50
|00012345-PAYMENTS||||
03-Dec-26|NEFT|-|48750.25|-|81250.25
|DEMON26337000123||||
|Page Total||48750.25|120000.50|
|Carried forward||||81250.25
Demo Bank|Statement of account|Page two
Date|Particulars|Chq|Debit|Credit|Balance
|Brought forward||||81250.25
03-Dec-26|IMPS 633714000456||7999.00||73251.25
14-Dec-26|Charges||29.50||73221.75
|Page Total||8028.50|0.00|
""",
    "suffixes on every figure": """\
Posting Date\tDetails\tAmount\tRunning Bal
2 Dec 2026\tNEFT AXISCN0000012345\t1,20,000.50 Cr\t1,30,000.50 Cr
3 Dec 2026\tNEFT DEMON26337000123\t48,750.25 Dr\t81,250.25 Cr
3 Dec 2026\tIMPS 633714000456\t7,999.00 Dr\t73,251.25 Cr
14 Dec 2026\tCharges\t29.50 Dr\t73,221.75 Cr
""",
    "a repeated side label, a utr column and a table of charges": """\
Value Date,Txn Date,Description,UTR No,Amount,Dr / Cr,Balance,Dr / Cr
01/12/2026,02/12/2026,Inward,AXISCN0000012345,120000.50,CR,130000.50,CR
04/12/2026,03/12/2026,Outward,demon26337000123,48750.25,DR,81250.25,CR
03/12/2026,03/12/2026,Outward,633714000456,7999.00,DR,73251.25,CR
30/11/2026,14/12/2026,Charges,,29.50,DR,73221.75,CR

Sr,Recovery Date,Charge,Basis,Total Amount
1,14/12/2026,NEFT,1,29.50
""",
    "a header of two tiers, and each date printed once": """\
Txn,Narration,Amount,,Balance
Date,,Debit,Credit,
,Opening Balance,,,10000.00
20261202,NEFT AXISCN0000012345,,120000.50,130000.50
20261203,NEFT DEMON26337000123,48750.25,,81250.25
,IMPS 633714000456,7999.00,,73251.25
20261214,Charges,29.50,,73221.75
,Total,56778.75,120000.50,73221.75
""",
    "padded text with a bare comma in a narration": """\
 Date  ,Narration   ,Value Dat,Debit Amount ,Credit Amount,Chq/Ref Number ,Closing Balance
 02/12/26 ,NEFT CR-RAZORPAY ,02/12/26 ,   0.00 , 120000.50 ,AXISCN0000012345 , 130000.50
 03/12/26 ,NEFT DR-NETBANK, MUM-DEMON26337000123 ,03/12/26 , 48750.25 , 0.00 ,0 , 81250.25
 03/12/26 ,IMPS-SPICES ,03/12/26 , 7999.00 , 0.00 ,0000633714000456 , 73251.25
 14/12/26 ,CHARGES ,14/12/26 , 29.50 , 0.00 ,1.23457E+11 , 73221.75
""",
    "debits in brackets, month first, and a balance at the end of each day": """\
Booked,Memo,Money Out,Money In,Day End Balance
12/1/2026,Opening balance,,10000.00,10000.00
12/2/2026,NEFT AXISCN0000012345,,120000.50,130000.50
12/3/2026,NEFT DEMON26337000123,(48750.25),,
12/3/2026,IMPS 633714000456,(7999.00),,73251.25
12/14/2026,Charges,(29.50),,73221.75
""",
    "no balance column, but both ends printed": """\
Opening Balance: INR 10000.00
Date,Remarks,Type,Amount
02/12/2026,NEFT AXISCN0000012345,Credit,120000.50
03/12/2026,NEFT DEMON26337000123,Debit,48750.25
03/12/2026,IMPS 633714000456,Debit,7999.00
14/12/2026,Charges,Debit,29.50
Closing Balance,73221.75
""",
    "a web page": """<html><p>Account Number: 1234560001</p><table>
<tr><th>Date<th>Narration<th>Withdrawals<th>Deposits<th>Balance
<tr><td>02/12/2026<td>NEFT AXISCN00<br>00012345<td>&nbsp;<td>120000.50<td>130000.50
<tr><td>03/12/2026<td>NEFT DEMON26337000123<td>48750.25<td><td>81250.25
<tr><td>03/12/2026<td>IMPS 633714000456<td>7999.00<td><td>73251.25
<tr><td>14/12/2026<td>Charges<td>29.50<td><td>73221.75</table></html>
""",
}


@pytest.mark.parametrize("bank", BANKS)
def test_a_bank_never_seen_before_reads_with_no_mapping(read, bank):
    statement = read(BANKS[bank])
    assert [(line.date, line.signed_paise, line.utr) for line in statement.lines] == LINES
    assert (statement.opening_paise, statement.closing_paise) == (10_000_00, 73_221_75)
    assert statement.is_proved


@pytest.mark.parametrize("bank", BANKS)
def test_one_wrong_digit_is_caught_in_any_layout(read, bank):
    with pytest.raises(BadFile, match=r"Row \d+: The .*balance"):
        read(BANKS[bank].replace("29.5", "29.4").replace("29,5", "29,4"))


@pytest.mark.parametrize(
    ("labels", "balances"),
    [
        ("Balance", ["100.00", "-400.00", "-350.00"]),
        ("Balance", ["100.00 Cr", "400.00 Dr", "350.00 Dr"]),
        ("Balance,Dr/Cr", ["100.00,CR", "400.00,DR", "350.00,DR"]),
    ],
)
def test_an_overdraft_is_a_negative_balance(read, labels, balances):
    rows = ["14/12/2026,a,,100.00", "15/12/2026,b,500.00,", "16/12/2026,c,,50.00"]
    body = "".join(f"{row},{balance}\n" for row, balance in zip(rows, balances, strict=True))
    statement = read(f"Date,Details,Debit,Credit,{labels}\n{body}")
    assert [line.balance_paise for line in statement.lines] == [100_00, -400_00, -350_00]

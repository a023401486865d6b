from datetime import date

import pytest

from ekbaar.infra.files.errors import BadFile

MT940 = """\
{1:F01DEMOINBBAXXX0000000000}{2:O940DEMOINBBXXXXN}{4:
:20:STMT1
:25:50200000000001
:28C:1/1
:60F:D261201INR100,
:61:2612011202C1200,5NTRFYESBR52026120200012345//BANK1
:86:RTGS CASHFREE
:61:261203D487,25NTRFNONREF
:86:NEFT/SAMPLE LOOMS/DEMON263
37000123/PO7001
:62M:C261203INR613,25
-}
:20:STMT2
:25:50200000000001
:60M:C261203INR613,25
:61:261204RD487,25NTRFNONREF
:86:RETURN DEMON26337000123
:62F:C261204INR1100,50
:86:Thank you
-
"""


def balance(code, rupees, side, day):
    return f"""<Bal><Tp><CdOrPrtry><Cd>{code}</Cd></CdOrPrtry></Tp><Amt Ccy="INR">{rupees}</Amt>
    <CdtDbtInd>{side}</CdtDbtInd><Dt><Dt>2026-12-{day}</Dt></Dt></Bal>"""


def entry(rupees, side, day, details, status="BOOK"):
    return f"""<Ntry><Amt Ccy="INR">{rupees}</Amt><CdtDbtInd>{side}</CdtDbtInd><Sts><Cd>{status}</Cd></Sts>
    <BookgDt><Dt>2026-12-{day}</Dt></BookgDt><ValDt><Dt>2026-12-01</Dt></ValDt>
    <NtryDtls><TxDtls><Amt Ccy="INR">1.00</Amt>{details}</TxDtls></NtryDtls></Ntry>"""


CAMT = f"""<?xml version="1.0" encoding="UTF-8"?>
<Document xmlns="urn:iso:std:iso:20022:tech:xsd:camt.053.001.08"><BkToCstmrStmt><Stmt>
<Acct><Id><Othr><Id>50200000000001</Id></Othr></Id><Ccy>INR</Ccy></Acct>
{balance("OPBD", "100", "DBIT", "01")}{balance("CLBD", "1100.50", "CRDT", "04")}
{entry("1200.5", "CRDT", "02", "<Refs><TxId>YESBR52026120200012345</TxId></Refs>")}
{entry("487.25", "DBIT", "03", "<RmtInf><Ustrd>NEFT/DEMON26337000123</Ustrd></RmtInf>")}
{entry("9.00", "DBIT", "03", "", status="PDNG")}
{entry("487.25", "CRDT", "04", "<AddtlTxInf>RETURN DEMON26337000123</AddtlTxInf>")}
</Stmt></BkToCstmrStmt></Document>"""


@pytest.mark.parametrize("text", [MT940, MT940.replace("\n", "\r\n"), CAMT], ids=["mt940", "crlf", "camt"])
def test_booked_entries_read_with_a_running_balance(read, text):
    statement = read(text)
    assert [(line.date.day, line.signed_paise, line.balance_paise, line.utr) for line in statement.lines] == [
        (2, 1200_50, 1100_50, "YESBR52026120200012345"),
        (3, -487_25, 613_25, "DEMON26337000123"),
        (4, 487_25, 1100_50, "DEMON26337000123"),
    ]
    assert (statement.account_number, statement.opening_paise) == ("50200000000001", -100_00)
    assert (statement.first_day, statement.last_day) == (date(2026, 12, 1), date(2026, 12, 4))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MT940.replace("D487,25N", "D487,26N", 1), "Row 11: .* closes at ₹613.25"),
        (MT940.replace("60M:C261203INR613", "60M:C261203INR614"), "opens at ₹614.25"),
        (MT940.replace("STMT2\n:25:5", "STMT2\n:25:6"), "more than one account"),
        (MT940.replace("1200,5N", "1200,505N"), "Row 6: .* fraction of a paisa"),
        (MT940.replace("1200,5N", "1200.5N"), "Row 6: "),
        (MT940.replace(":61:261203", ":61:261303"), "Row 8: "),
        (MT940.replace("INR", "USD"), "Row 5: .* Only rupees"),
        (MT940[: MT940.index(":62F")], "Row 15: .* cut short"),
        (CAMT.replace("PDNG", "BOOK"), "closes at ₹1,100.50"),
        (CAMT.replace("1200.5", "1200.505"), "Row 1: .* fraction of a paisa"),
        (CAMT.replace("CLBD", "CLAV"), "lacks"),
        (CAMT.replace("INR", "USD"), "Only rupees"),
        (CAMT[:-30], "cut short"),
        (CAMT.replace("<Document", '<!DOCTYPE d [<!ENTITY e "x">]><Document'), "entities"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_an_inconsistent_or_malformed_statement_is_refused(read, text, cause):
    with pytest.raises(BadFile, match=cause):
        read(text)

"""What the government's portals would refuse, written from their published rules. It imports nothing of Ekbaar's.

GSTR-8: the validations of GSTN's offline utility. E-invoices: NIC's "Generate IRN" validations and field patterns.
Each function takes a parsed file and returns its faults.
"""

import json
import re
from collections import Counter
from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal
from math import ceil, floor

PAISA = Decimal("0.01")
STATES = {f"{code:02}" for code in (*range(1, 39), 97)} - {"25", "28"}
GST_RATES = {
    Decimal(each) for each in ["0", "0.1", "0.25", "1", "1.5", "3", "5", "6", "7.5", "12", "18", "28", "40"]
}
# The first three digits, for the states that the tests use.
PINS = {"29": range(560, 592), "27": range(400, 446), "38": range(180, 195), "33": range(600, 644)}
DOCUMENT_NUMBER = r"[A-Za-z1-9][A-Za-z0-9/-]{0,15}"


def parse(content):
    return json.loads(content, parse_float=Decimal)


def to_paisa(rupees):
    return Decimal(rupees).quantize(PAISA, ROUND_HALF_UP)


def is_gstin(text, fourteenth="Z"):
    if not re.fullmatch(rf"\d\d[A-Z]{{5}}\d{{4}}[A-Z][1-9A-Z]{fourteenth}[0-9A-Z]", text or ""):
        return False
    total = 0
    for place, character in enumerate(text[:14]):
        product = int(character, 36) * (2 if place % 2 else 1)
        total += product // 36 + product % 36
    return int(text[14], 36) == (36 - total % 36) % 36


def is_amount(value, *, signed=False):
    return isinstance(value, int | Decimal) and bool(
        re.fullmatch(r"-?" * signed + r"\d{1,13}(\.\d{1,2})?", str(value))
    )


def failed(rules):
    return [name for name, holds in rules.items() if not holds]


def gstr8_faults(file):
    rows, unregistered = file.get("tcs", []), file.get("urd", [])
    keys = Counter([*((row["stin"], row.get("pos")) for row in rows), *(row["eid"] for row in unregistered)])
    faults = failed(
        {
            "unknown or empty table": set(file) <= {"gstin", "fp", "tcs", "urd"} and all(file.values()),
            "not a collector's GSTIN": is_gstin(file["gstin"], "C"),
            "bad period": re.fullmatch(r"(0[1-9]|1[0-2])20\d\d", file["fp"]),
            "a row is repeated": all(count == 1 for count in keys.values()),
        }
    )
    for row in rows:
        faults += _gstr8_row_faults(file["gstin"], row)
    for row in unregistered:
        faults += failed(
            {
                "no enrolment number": re.fullmatch("[0-9A-Z]{15}", row["eid"] or ""),
                "bad amount": is_amount(row["grsval"]) and is_amount(row["supret"]),
                "wrong net": row["amt"] == row["grsval"] - row["supret"],
                "bad action": row["flag"] == "A",
            }
        )
    return faults


def _gstr8_row_faults(collector, row):
    net, tax = row["amt"], row["iamt"] + row["camt"] + row["samt"]
    lowest, highest = to_paisa(net * Decimal("0.005")), to_paisa(net * Decimal("0.01"))
    is_within_state = row["stin"][:2] == row.get("pos")
    rules = {
        "bad GSTIN": is_gstin(row["stin"]) and row["stin"] != collector,
        "a seller of another state": row["stin"][:2] == collector[:2],
        "no place of supply": row.get("pos") in STATES,
        "bad amount": all(is_amount(row[key]) for key in ("supR", "retsupR", "supU", "retsupU")),
        "wrong net": is_amount(net, signed=True)
        and net == row["supR"] + row["supU"] - row["retsupR"] - row["retsupU"],
        "bad action": row["flag"] == "A",
    }
    if net <= 0:
        # The utility refuses only positive tax here. Negative tax would be a refund of tax, which no return gives.
        return failed(
            rules | {"tax on a net of zero or less": row["iamt"] == row["camt"] == row["samt"] == 0}
        )
    return failed(
        rules
        | {
            "no tax": tax > 0,
            "CGST and SGST differ": row["camt"] == row["samt"],
            "wrong heads": not row["iamt" if is_within_state else "camt"],
            "not from 0.5% to 1%": lowest <= tax <= highest or abs(tax - highest) <= PAISA,
        }
    )


def e_invoice_faults(document):
    about, items, totals = document["DocDtls"], document["ItemList"], document["ValDtls"]
    seller, buyer, references = document["SellerDtls"], document["BuyerDtls"], document.get("RefDtls", {})
    days = [about["Dt"], *references.get("DocPerdDtls", {}).values()]
    days += [each["InvDt"] for each in references.get("PrecDocDtls", [])]
    numbers = [about["No"], *(each["InvNo"] for each in references.get("PrecDocDtls", []))]
    faults = failed(
        {
            "bad version": document["Version"] == "1.1" and "Irn" not in document,
            "bad kind of supply": (document["TranDtls"]["TaxSch"], document["TranDtls"]["SupTyp"])
            == ("GST", "B2B"),
            "made for another supplier": not document["TranDtls"].get("EcmGstin"),
            "bad type": about["Typ"] in ("INV", "CRN", "DBN"),
            "bad number": all(re.fullmatch(DOCUMENT_NUMBER, each) for each in numbers),
            "bad date": all(
                f"{datetime.strptime(f'{each} +0530', '%d/%m/%Y %z'):%d/%m/%Y}" == each for each in days
            ),
            "made out to itself": seller["Gstin"] != buyer["Gstin"],
            "no place of supply": buyer["Pos"] in STATES,
            "too few or too many items": 1 <= len(items) <= 1000,
            "bad serial numbers": len({each["SlNo"] for each in items if each["SlNo"].isdigit()})
            == len(items),
            "bad total": all(map(is_amount, totals.values())),
        }
    )
    faults += _party_faults(seller) + _party_faults(buyer)
    for item in items:
        faults += _item_faults(item, about["Typ"], is_within_state=seller["Stcd"] == buyer["Pos"])
    sums = {
        "AssVal": "AssAmt",
        "IgstVal": "IgstAmt",
        "CgstVal": "CgstAmt",
        "SgstVal": "SgstAmt",
        "TotInvVal": "TotItemVal",
    }
    return faults + failed(
        {
            f"{total} is off": _is_near(totals[total], sum(each[part] for each in items))
            for total, part in sums.items()
        }
    )


def _party_faults(party):
    lengths = {"LglNm": 100, "Addr1": 100, "Loc": 50} | ({"Addr2": 100} if "Addr2" in party else {})
    return failed(
        {
            "bad GSTIN": is_gstin(party["Gstin"]),
            "state differs from the GSTIN's": party["Stcd"] == party["Gstin"][:2],
            "PIN is in another state": isinstance(party["Pin"], int)
            and party["Pin"] // 1000 in PINS[party["Stcd"]],
            **{
                f"bad {key}": re.fullmatch(rf'[^"\\]{{3,{most}}}', party[key])
                for key, most in lengths.items()
            },
        }
    )


def _item_faults(item, kind, *, is_within_state):
    tax = item["AssAmt"] * item["GstRt"] / 100
    wanted = {"IgstAmt": 0, "CgstAmt": tax / 2, "SgstAmt": tax / 2} if is_within_state else {"IgstAmt": tax}
    heads = ("IgstAmt", "CgstAmt", "SgstAmt")
    return failed(
        {
            "not a service's code": item["IsServc"] == "Y" and re.fullmatch(r"99\d{4}", item["HsnCd"]),
            "no such rate": item["GstRt"] in GST_RATES,
            "bad amount": all(
                is_amount(item[key]) for key in ("UnitPrice", "TotAmt", "AssAmt", "TotItemVal", *heads)
            ),
            "wrong taxable value": item["AssAmt"] == item["TotAmt"] - item.get("Discount", 0),
            "wrong heads": not any(item[key] for key in heads if not wanted.get(key)),
            "tax is not the rate on the value": kind != "INV"
            or all(_is_near(item[key], wanted[key]) for key in wanted),
            "wrong item total": _is_near(
                item["TotItemVal"], item["AssAmt"] + sum(item[key] for key in heads)
            ),
        }
    )


def _is_near(given, calculated):
    return floor(calculated) - 1 <= given <= ceil(calculated) + 1

"""February to May of random trade, by every kind of seller, against an independent reading of the portals' rules."""

import csv
import io
from collections import Counter, defaultdict
from dataclasses import dataclass
from decimal import Decimal
from random import Random
from xml.etree import ElementTree

import pytest

from tests.backoffice.month_end import portals
from tests.backoffice.month_end.office import gstin, invoice_details, priced
from tests.market import SELLERS, order

MONTHS = (14, 15, 16, 17)
HEADS = {"igst": "iamt", "cgst": "camt", "sgst": "samt"}
PRICES = (49, 99, 149, 199, 299, 349, 499, 799, 999, 1499)
PLACES = ("29", "29", "27", "33", "38", "07")
ENROLMENT = "292600000001ES1"
# Each with its details, what it supplies, and whether it may sell in other states.
KINDS = {
    "silks": (SELLERS["silks"], "goods", True),
    "outlet": (SELLERS["silks"], "goods", True),
    "wool": (SELLERS["wool"], "goods", True),
    "soles": ({"gstin": gstin("27", "ZZZFZ0001Z")}, "goods", True),
    "salon": ({"gstin": gstin("33", "ZZZCZ0002Z")}, "service", True),
    "kirana": ({"gstin": gstin("29", "ZZZPZ0003Z"), "registration": "composition"}, "goods", False),
    "potter": ({"pan": "ZZZPZ0004Z", "state": "29", "enrolment_number": ENROLMENT}, "goods", False),
    "tutor": ({"pan": "ZZZPZ0005Z", "state": "27", "enrolment_number": None}, "service", True),
    "plumber": ({"state": "29", "enrolment_number": None}, "service", True),
    "dhaba": ({"state": "27", "enrolment_number": None}, "operator_taxed", True),
    "bistro": ({"gstin": gstin("29", "ZZZCZ0006Z")}, "operator_taxed", True),
}


@dataclass
class Line:
    payment: dict
    id: str
    row: tuple | None  # of GSTR-8
    supplied_in: int
    price_paise: int
    value_paise: int


class Trade:
    """It keeps its own account of each month's net supplies."""

    def __init__(self, office, seed):
        self.office, self.market, self.random = office, office.market, Random(seed)
        self.lines, self.fees, self.nets = [], [], defaultdict(Counter)

    async def add_sellers(self):
        for seller_id, (details, *_) in KINDS.items():
            state = details.get("gstin", "")[:2] or details["state"] or "29"
            terms = {"commission_bps": self.random.choice((750, 1250, 333, 1875))}
            await self.market.add_seller(seller_id, **invoice_details(state) | details | terms)

    async def play(self, month):
        random = self.random
        await self.office.go_to(month)
        for line in random.sample(self.lines, len(self.lines) // 4):
            await self.refund(month, line)
        for _ in range(4 if month == MONTHS[-1] else 14):  # The last month has more returns than sales.
            place = random.choice(PLACES)
            allowed = [name for name, (*_, anywhere) in KINDS.items() if anywhere or place == "29"]
            await self.sell(month, place, random.choices(allowed, k=random.randint(1, 6)))
        for line in random.sample(self.lines, 3):
            await self.refund(month, line)
        if self.fees:
            await self.market.post(f"/fees/{self.fees.pop(0)['id']}/reverse")
        for kind in ("advertising", "logistics", "logistics", "subscription", "penalty"):
            seller_id, paise = random.choice(list(KINDS)), random.randrange(1_00, 500_00)
            self.fees.append(await self.market.charge_fee(seller_id, paise, kind))

    async def sell(self, month, place, seller_ids):
        random, orders, supplied_in = self.random, [], month + self.random.choice((0, 0, 0, 0, 1, 2))
        for seller_id in seller_ids:
            supply = KINDS[seller_id][1]
            line = priced(seller_id, random.choice(PRICES), random.choice((5, 18)), supply=supply)
            if seller_id in ("kirana", "potter") and random.random() < 0.5:
                line["taxable_paise"] = 0
            orders.append(line | {"supplied_on": f"{self.office.month(supplied_in)}-20"})
        fees = [
            {
                "kind": random.choice(("delivery", "convenience")),
                "amount_paise": random.choice(PRICES[:2]) * 100,
            }
        ]
        payment = await self.market.paid(
            *orders, ship_to_state=place, fees=fees, is_b2b=random.random() < 0.2
        )
        for asked, sold in zip(orders, await self.market.lines_of(payment), strict=True):
            details, supply, anywhere = KINDS[asked["seller_id"]]
            number = details.get("gstin") or details["enrolment_number"]
            row = (
                (number, place if "gstin" in details else None)
                if number and supply != "operator_taxed"
                else None
            )
            value_paise = asked["taxable_paise" if anywhere else "amount_paise"]
            self.lines.append(Line(payment, sold["id"], row, supplied_in, asked["amount_paise"], value_paise))
            self.nets[supplied_in][row] += value_paise

    async def refund(self, month, line):
        paise = self.random.choice((line.price_paise, line.price_paise, line.price_paise // 3))
        await self.market.refund(line.payment, paise, seller_order_id=line.id)
        self.nets[max(month, line.supplied_in)][line.row] -= (
            2 * line.value_paise * paise + line.price_paise
        ) // (2 * line.price_paise)
        self.lines.remove(line)


def paise(rupees):
    return int(rupees * 100)


@pytest.mark.parametrize("seed", [1, 2])
async def test_every_file_of_every_month_is_accepted_and_ties_to_the_ledger(office, seed):
    trade = Trade(office, seed)
    await trade.add_sellers()
    for month in MONTHS:
        await trade.play(month)
        if month == MONTHS[1]:  # One past the threshold of TDS, and an invoice that GSTR-1 lists by itself.
            large = await office.market.paid(
                order("tutor", 6_00_000_00, supply="service", commission_paise=90_000_00)
            )
        if month == MONTHS[2]:
            await office.market.refund(large, 10_000_00)
        if month != MONTHS[0]:
            await office.lock(month - 1)
    await office.go_to(MONTHS[-1] + 1)
    await office.lock(MONTHS[-1])

    tables = set()
    for month in MONTHS:
        await check_gstr8(office, month, trade.nets[month])
        await check_e_invoices(office, month)
        tables |= await check_gstr1(office, month)
        await check_tally(office, month)
        for name in ("tax-due", "commission-invoices", "gstr1", "gstr8"):
            await office.rows(name, month=office.month(month))
    assert tables >= {"b2b", "cdnr", "b2cl", "cdnur", "b2cs", "ecom", "hsn", "doc_issue"}
    await check_numbers(office)
    await check_tds(office)
    await office.rows("seller-balances", **{"from": f"{office.month(14)}-01", "to": f"{office.month(17)}-31"})
    for seller_id in KINDS:
        await office.rows("seller-statement", seller=seller_id, **{"from": f"{office.month(14)}-01"})
    assert await faults_without_true_ups(office) >= {"not from 0.5% to 1%", "tax on a net of zero or less"}


async def check_gstr8(office, month, expected_nets):
    nets, taxes = Counter(), Counter()
    for state in ("27", "29", "33", "38"):
        file = await office.gstr8(month, state)
        nets.update({(row["eid"], None): paise(row["amt"]) for row in file.get("urd", [])})
        for row in file.get("tcs", []):
            nets[row["stin"], row["pos"]] += paise(row["amt"])
            taxes.update({head: paise(row[key]) for head, key in HEADS.items()})
            # No more is taken than the rounding needs.
            tax = sum(row[key] for key in HEADS.values())
            assert tax <= portals.to_paisa(max(row["amt"], 0) * Decimal("0.005")) + portals.PAISA
    assert nets == Counter({row: net for row, net in expected_nets.items() if row})
    for head in HEADS:
        assert taxes[head] == await office.credited(month, f"tcs_payable:{head}")


async def check_e_invoices(office, month):
    documents = portals.parse(await office.export("e-invoices", month=office.month(month)))
    assert [fault for each in documents for fault in portals.e_invoice_faults(each)] == []
    registered = [
        each for each in await office.invoices(month=office.month(month)) if each["recipient"]["gstin"]
    ]
    assert {each["DocDtls"]["No"]: paise(each["ValDtls"]["TotInvVal"]) for each in documents} == {
        each["number"]: each["total_paise"] for each in registered
    }
    for totals in (each["ValDtls"] for each in documents):
        assert totals["IgstVal"] in (0, portals.to_paisa(totals["AssVal"] * Decimal("0.18")))
        assert (
            totals["CgstVal"]
            == totals["SgstVal"]
            in (0, portals.to_paisa(totals["AssVal"] * Decimal("0.09")))
        )


async def check_gstr1(office, month):
    file = portals.parse(await office.export("gstr1", month=office.month(month)))
    invoices = [each for party in (*file.get("b2b", []), *file.get("b2cl", [])) for each in party["inv"]]
    notes = [each for party in file.get("cdnr", []) for each in party["nt"]] + file.get("cdnur", [])
    own = [(1, item["itm_det"]) for each in invoices for item in each["itms"]]
    own += [(-1, item["itm_det"]) for each in notes for item in each["itms"]]
    own += [(1, row) for row in file["b2cs"]]
    for_sellers = [(1, row) for rows in file.get("ecom", {}).values() for row in rows]
    by_code = [row for rows in file["hsn"].values() for row in rows]

    def total(rows, key):
        return paise(sum(sign * row.get(key, 0) for sign, row in rows))

    for head, key in HEADS.items():
        assert total(own + for_sellers, key) == await office.credited(month, f"gst_payable:{head}")
    for key in ("txval", *HEADS.values()):
        assert total(own, key) == paise(sum(row[key] for row in by_code))
    for table in ("b2b", "cdnr"):
        assert len({party["ctin"] for party in file[table] if portals.is_gstin(party["ctin"])}) == len(
            file[table]
        )
    assert len({(row["pos"], row["rt"]) for row in file["b2cs"]}) == len(file["b2cs"])
    counted = sum(run["totnum"] for kind in file["doc_issue"]["doc_det"] for run in kind["docs"])
    assert counted == len(await office.invoices(month=office.month(month)))
    return set(file)


async def check_tally(office, month):
    envelope = ElementTree.fromstring(await office.export("tally", month=office.month(month)))
    by_ledger = Counter()
    for voucher in envelope.iter("VOUCHER"):
        lines = [
            (each.findtext("LEDGERNAME"), Decimal(each.findtext("AMOUNT")))
            for each in voucher.iter("ALLLEDGERENTRIES.LIST")
        ]
        assert sum(amount for _, amount in lines) == 0
        by_ledger.update({name: paise(amount) for name, amount in lines})
    assert {each.get("NAME") for each in envelope.iter("LEDGER")} == set(by_ledger)
    for name, credited_paise in by_ledger.items():
        assert credited_paise == await office.credited(month, name.removeprefix("Ekbaar "))


async def check_numbers(office):
    documents, series = await office.invoices(), defaultdict(list)
    by_number = {each["number"]: each for each in documents}
    for each in documents:
        prefix, _, serial = each["number"].partition("-")
        series[prefix, each["kind"], each["dated_on"] >= office.month(16)].append(int(serial))
        credited = [by_number[original["number"]] for original in each["credits"]]
        assert bool(credited) == (each["kind"] == "credit_note")
        assert all(original["seller_id"] == each["seller_id"] for original in credited)
        assert len({original["dated_on"] >= office.month(16) for original in credited}) <= 1
    assert len({prefix for prefix, *_ in series}) == len(series) == 4
    assert all(serials == list(range(1, len(serials) + 1)) for serials in series.values())


async def check_tds(office):
    year = office.year
    for quarter, months in (
        (f"{year}-{(year + 1) % 100}-Q4", (14, 15)),
        (f"{year + 1}-{(year + 2) % 100}-Q1", (16, 17)),
    ):
        rows = list(
            csv.DictReader(io.StringIO((await office.export("tds", quarter=quarter)).decode("utf-8-sig")))
        )
        assert all(Decimal(row["Amount credited"]) > 0 <= Decimal(row["TDS deducted"]) for row in rows)
        for row in rows:  # None is short by more than each sale's rounding.
            due = Decimal(row["Amount credited"]) * Decimal(row["Rate"][:-1]) / 100
            assert Decimal(row["TDS deducted"]) > due - Decimal("0.1")
        for month in months:
            deducted = sum(
                Decimal(row["TDS deducted"]) for row in rows if row["Month"] == office.month(month)
            )
            assert paise(deducted) == await office.credited(month, "tds_payable")


async def faults_without_true_ups(office):
    """The first release's rows were the sums of what each sale and refund bore."""
    rows = await office.market.sql(
        """
        SELECT place_of_supply, coalesce(sum(tcs_base_paise) FILTER (WHERE kind = 'sale'), 0),
               -coalesce(sum(tcs_base_paise) FILTER (WHERE kind = 'refund'), 0),
               coalesce(sum(tcs_igst_paise), 0), coalesce(sum(tcs_cgst_paise), 0), coalesce(sum(tcs_sgst_paise), 0)
        FROM deductions WHERE seller_id IN ('silks', 'outlet') AND kind <> 'true_up' AND tcs_base_paise IS NOT NULL
        GROUP BY to_char(day, 'MM'), 1
        """
    )
    file, faults = await office.gstr8(MONTHS[0]), set()
    for place, *figures in rows:
        row = dict(
            zip(("supU", "retsupU", "iamt", "camt", "samt"), (each / 100 for each in figures), strict=True)
        )
        row |= {"stin": SELLERS["silks"]["gstin"], "pos": place, "supR": 0, "retsupR": 0, "flag": "A"}
        faults |= set(portals.gstr8_faults(file | {"tcs": [row | {"amt": row["supU"] - row["retsupU"]}]}))
    return faults

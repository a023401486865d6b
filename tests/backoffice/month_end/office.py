"""Finance at a month's end, over the API."""

from datetime import datetime
from io import BytesIO
from urllib.parse import urlencode

from pypdf import PdfReader

from ekbaar.core.clock import IST
from ekbaar.core.gst import check_character
from tests.backoffice.month_end import portals
from tests.backoffice.reports.conftest import Books
from tests.market import order

PINS = {"29": "560001", "27": "400001", "38": "194101", "33": "600001"}


def gstin(state, pan):
    return f"{state}{pan}1Z{check_character(f'{state}{pan}1Z')}"


def invoice_details(state, name="Sample Traders"):
    return {
        "legal_name": name,
        "address": {"street": "7 Market Road", "city": "Sample Town", "pin": PINS[state]},
    }


def priced(seller_id, rupees, gst_percent=5, **more):
    """A line whose price includes GST."""
    return order(seller_id, rupees * 100, taxable_paise=round(rupees * 10_000 / (100 + gst_percent)), **more)


class Office(Books):
    year: int

    def month(self, number):
        """Past 12, of the next year."""
        return f"{self.year + (number - 1) // 12}-{(number - 1) % 12 + 1:02}"

    async def go_to(self, number, day=3):
        year, month = map(int, self.month(number).split("-"))
        await self.market.skip_to(datetime(year, month, day, 12, tzinfo=IST))

    async def lock(self, number):
        return await self.market.post("/month-locks", {"month": self.month(number), "despite": "A test"})

    async def export(self, name, **query):
        """Its content. It must tie to the ledger."""
        headers, content = await self.file(f"/exports/{name}?{urlencode(query)}")
        assert headers["Ekbaar-Ties-Out"] == "true"
        return content

    async def gstr8(self, number, state="29"):
        """The file, which the utility must accept."""
        file = portals.parse(await self.export("gstr8", month=self.month(number), state=state))
        assert portals.gstr8_faults(file) == []
        return file

    async def tcs_rows(self, number, state="29"):
        """Place, net value and the three taxes, in paise."""
        rows = (await self.gstr8(number, state)).get("tcs", [])
        return [
            (row["pos"], *(int(row[key] * 100) for key in ("amt", "iamt", "camt", "samt"))) for row in rows
        ]

    async def invoices(self, **query):
        """Oldest first."""
        return (await self.market.every(f"/invoices?{urlencode(query)}"))[::-1]

    async def pdf_text(self, number):
        (page,) = PdfReader(BytesIO((await self.file(f"/invoices/{number}/document"))[1])).pages
        return " ".join(page.extract_text().split())

    async def steps(self, number):
        found = await self.market.get(f"/months/{self.month(number)}")
        return {" ".join(filter(None, (step["name"], step["state"]))): step for step in found["steps"]}

    async def to_do(self, number):
        return {name for name, step in (await self.steps(number)).items() if not step["is_done"]}

    async def credited(self, number, account):
        """What the month's trade put into the account and those under it, by the ledger's own entries."""
        ((paise,),) = await self.market.sql(
            """
            SELECT -coalesce(sum(amount_paise), 0)::bigint FROM entries JOIN journals ON id = journal_id
            WHERE account ^@ $2 AND to_char(ist_day(entries.posted_at), 'YYYY-MM') = $1 AND kind <> 'tax_deposit'
            """,
            self.month(number),
            account,
        )
        return paise

    async def deposit(self, account, paise, **more):
        utr = f"CPIN{len(await self.market.every('/tax/deposits')):08}"
        await self.market.approved("tax_deposit", account=account, amount_paise=paise, utr=utr, **more)
        return f"{utr}:{account}"

"""One marketplace that has traded through June and into July, shared by the tests that only read it."""

import os
import subprocess
from contextlib import asynccontextmanager
from datetime import date
from io import BytesIO
from types import SimpleNamespace
from urllib.parse import urlencode

import aiohttp
import pytest_asyncio
from python_calamine import CalamineWorkbook

from ekbaar.core.settings import Settings
from ekbaar.devkit.stack.folder import DevFolder
from ekbaar.devkit.stack.running import running_stack
from ekbaar.infra.db.pool import open_database
from tests.backoffice.recon.conftest import BY_METHOD, Finance
from tests.market import SELLERS, Market, bearer, order
from tests.processes.installation import EKBAAR


def sheets_of(workbook):
    book = CalamineWorkbook.from_filelike(BytesIO(workbook))
    return {
        name: book.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in book.sheet_names
    }


def command(books, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("EKBAAR_")}
    environment["EKBAAR_DATA_DIR"] = str(books.folder.path)
    environment["EKBAAR_DATABASE_URL"] = books.market.addresses.database_url
    return subprocess.run([*EKBAAR, *arguments], env=environment, capture_output=True, text=True)


class Books(Finance):
    async def report(self, name, **query):
        return await self.market.get(f"/reports/{name}?{urlencode(query)}")

    async def rows(self, name, **query):
        """The rows of a report, which must tie out."""
        report = await self.report(name, **query)
        assert report["ties"]
        assert report["ties_out"], report["ties"]
        return report["rows"]

    async def file(self, path, key=None):
        addresses = self.market.addresses
        url = f"{addresses.api_url}/v1{path}"
        async with self.market.session.get(url, **bearer(key or addresses.api_key)) as response:
            assert response.status == 200, await response.text()
            return response.headers, await response.read()

    @asynccontextmanager
    async def tampered(self, statement):
        """With triggers off, `statement` adds $1 paise somewhere. It is undone on exit."""

        async def add(paise):
            async with self.market.database.transaction() as connection:
                await connection.execute("SET LOCAL session_replication_role = replica")
                assert not (await connection.execute(statement, paise)).endswith(" 0")

        await add(1)
        try:
            yield
        finally:
            await add(-1)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def books(schemas, tmp_path_factory):
    folder = DevFolder(tmp_path_factory.mktemp("books"))
    settings = Settings(database_connections=4, reconcile_daily=False, routes=BY_METHOD)
    async with (
        schemas.migrated() as url,
        open_database(url) as database,
        aiohttp.ClientSession() as session,
        running_stack(folder, url, settings) as stack,
    ):
        books = Books(market := Market(session, stack.addresses, database, stack))
        books.folder = folder
        await books.begin()
        books.sales = await trade_in_june(books, market)
        await trade_in_july(books, market)
        yield books
        assert await market.audit_faults() == []


def goods(seller_id, rupees):
    """With 18% GST on top."""
    return order(seller_id, rupees * 118, taxable_paise=rupees * 100)


async def trade_in_june(books, market):
    books.first_day, books.year = books.today, books.today.year
    books.june, books.july = f"{books.year}-06", f"{books.year}-07"
    await market.add_sellers()
    await market.call_ok("PUT", "/sellers/silks-outlet", {**SELLERS["silks"], "name": "Silks Outlet"})
    await market.add_seller("crafts", name="=1+1 हस्तकला", state="29", enrolment_number="291234567890123")
    await market.add_bank_account("silks")
    fees = [{"kind": "delivery", "amount_paise": 118_00}]
    sales = SimpleNamespace(
        plain=await market.delivered(goods("silks", 1000), order_id="OD-1"),
        far=await market.paid(goods("silks", 2000), ship_to_state="27", method="upi_qr", order_id="OD-2"),
        outlet=await market.paid(goods("silks-outlet", 1000), fees=fees),
        wool=await market.paid(goods("wool", 2000), ship_to_state="38"),
        crafts=await market.delivered(order("crafts", 500_00)),
    )
    await books.pass_working_days(1)
    await market.refund(sales.far, 590_00)
    await market.control("refunds/mode", provider="razorpay", outcome="failure")
    failed = await market.reload(await market.refund(sales.plain, 118_00))
    await market.post(f"/refunds/{failed['id']}/cancel")
    await market.control("refunds/mode", provider="razorpay", outcome="success")
    await market.control("disputes", reference=sales.crafts["id"], amount_paise=100_00, status="lost")
    await books.noon_of(date(books.year, 6, 20))
    await market.run_payouts()
    return sales


async def trade_in_july(books, market):
    """It ends on the 8th, with June locked."""
    await books.noon_of(date(books.year, 7, 5))
    await market.refund(books.sales.wool, 2360_00)
    deposit = {"amount_paise": 29_00, "utr": "SBIN326337000001"}
    await market.approved("tax_deposit", account="tds_payable", liability_paise=28_60, **deposit)
    await market.control("bank/lines", direction="debit", narration="TDS", **deposit)
    await market.approved("withdrawal", amount_paise=100_00, utr="SBIN326337000002")
    await market.control("bank/lines", direction="credit", amount_paise=77_00, narration="CASH DEPOSIT")
    await books.noon_of(date(books.year, 7, 7))
    books.sales.recent = await market.paid(goods("silks", 5000), order_id="OD-7")
    await books.noon_of(date(books.year, 7, 8))
    # After the clock jumps, the daily payout run waits half a minute, and would change the books under a test.
    await market.skip(60)
    await books.morning()
    await market.post("/month-locks", {"month": books.june})
    late = [
        {"account": "write_offs", "debit_paise": 5_00},
        {"account": "seller_payable:silks", "credit_paise": 5_00},
    ]
    await market.approved("adjustment", lines=late, day=f"{books.june}-25")

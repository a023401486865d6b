from datetime import date, datetime, time, timedelta
from urllib.parse import urlencode

import pytest

from ekbaar.backoffice.recon.checks.findings import ReconCaseType
from ekbaar.core.clock import IST, day_of
from ekbaar.core.working_days import DEFAULT_CALENDAR

BY_METHOD = {"upi_intent": [{"provider": "razorpay"}], "upi_qr": [{"provider": "cashfree"}]}


class Finance:
    """A finance team's morning, on a market whose UPI intents go to Razorpay and QR codes to Cashfree."""

    def __init__(self, market):
        self.market = market

    @property
    def today(self):
        return day_of(self.market.now())

    async def begin(self):
        day = date(self.today.year + 1, 6, 1)
        while day.weekday() or not DEFAULT_CALENDAR.is_working_day(day):
            day += timedelta(days=1)
        await self.noon_of(day)

    async def noon_of(self, day):
        await self.market.skip_to(datetime.combine(day, time(12), IST))

    async def pass_working_days(self, count):
        await self.noon_of(DEFAULT_CALENDAR.working_days_after(self.today, count))

    async def download(self, owner, **query):
        url = f"{self.market.addresses.sandbox_url}/control/files/{owner}?{urlencode(query)}"
        async with self.market.session.get(url) as response:
            assert response.status == 200
            return await response.read()

    async def upload(self, content, **query):
        return await self.market.post(f"/recon/files?{urlencode(query)}", data=_as_bytes(content))

    async def refused(self, content, **query):
        return await self.market.refused("POST", f"/recon/files?{urlencode(query)}", data=_as_bytes(content))

    async def fetch(self, owner, **query):
        imported = await self.upload(await self.download(owner, **query), filename=owner)
        return imported["added"], imported["already_known"]

    async def run(self):
        done = await self.market.stack.services.recon.run_now()
        await self.market.wait()
        return done

    async def morning(self, **query):
        await self.fetch("bank", **query)
        return await self.run()

    async def plant(self, provider, kind, payment=None, **more):
        more |= {"reference": payment["id"]} if payment else {}
        return await self.market.control("differences", provider=provider, kind=kind, **more)

    async def cases(self, status="open"):
        return [case for case in await self.market.cases(status) if case["kind"] in list(ReconCaseType)][::-1]

    async def found(self, status="open"):
        return sorted((case["kind"], case["amount_paise"]) for case in await self.cases(status))

    async def bank_balance(self, account="main"):
        rows = (await self.download("bank", account=account)).decode().splitlines()
        last = [row for row in rows if row.endswith("SAMPLE NAGAR")][-1]
        return int(last.split(",")[-2].replace(".", ""))


def _as_bytes(content):
    return content.encode() if isinstance(content, str) else content


@pytest.fixture
def open_finance(open_market):
    async def open_one(**options):
        market = await open_market(**{"routes": {} if "only" in options else BY_METHOD, **options})
        finance = Finance(market)
        await finance.begin()
        return finance, market

    return open_one

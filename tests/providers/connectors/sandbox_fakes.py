"""The sandbox, behind the controls that the contract tests need from a fake."""

from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp

from ekbaar.core.runtime import Runtime
from ekbaar.devkit.contract.fakes import Transfer
from ekbaar.sandbox import SAMPLE_ACCOUNTS, SAMPLE_PAYOUT_ACCOUNTS, Sandbox

_OUTCOMES = {
    "success": {"outcome": "success"},
    "declined": {"outcome": "failure"},
    "bank_down": {"outcome": "failure", "reason": "bank_down"},
    "unknown_status": {"raw_status": "mulled"},
}


@dataclass
class _SandboxFake:
    name: str
    sandbox: Sandbox
    http: aiohttp.ClientSession

    @classmethod
    @asynccontextmanager
    async def running(cls, name, clock, webhook_url, **quirks):
        sandbox = Sandbox(runtime=Runtime(clock=clock), webhook_url=webhook_url.partition(f"/{name}")[0])
        await sandbox.start()
        try:
            async with aiohttp.ClientSession() as http:
                fake = cls(name, sandbox, http)
                await fake.set("quirks", **quirks)
                yield fake
        finally:
            await sandbox.stop()

    async def run_due(self):
        await self.sandbox.run_due()

    async def control(self, path, **body):
        given = {name: value for name, value in body.items() if value is not None}
        async with self.http.post(f"{self.sandbox.url}/control/{path}", json=given) as response:
            assert response.ok, await response.text()
            return await response.json()

    async def set(self, path, **body):
        await self.control(path, provider=self.name, **body)

    async def book(self, name):
        async with self.http.get(f"{self.sandbox.url}/control/books") as response:
            return (await response.json())[name]


class SandboxGateway(_SandboxFake):
    @property
    def settings(self):
        account = SAMPLE_ACCOUNTS[self.name]
        return {
            "key_id": account.key_id,
            "key_secret": account.key_secret,
            "webhook_secrets": [account.webhook_secret],
            "base_url": f"{self.sandbox.url}/{self.name}",
        }

    async def pay(self, reference, outcome, amount_paise=None):
        return (
            await self.control("pay", reference=reference, amount_paise=amount_paise, **_OUTCOMES[outcome])
        )["id"]

    async def pay_and_save_card(self, reference, fields):
        if self.name == "razorpay":  # It learns of the customer from the page, and Cashfree from the order.
            page = f"{self.sandbox.url}/razorpay/v1/checkout/public"
            await self.http.post(page, data=fields | {"remember_customer": "true"}, raise_for_status=True)
        await self.control("pay", reference=reference, outcome="success", save_card=True)

    async def hold_refunds(self):
        await self.set("refunds/mode", outcome="pending")

    async def fail_refund(self, reference):
        await self.control("refunds/settle", reference=reference, outcome="failure")

    async def refund_on_dashboard(self, reference, amount_paise):
        await self.control("refunds", reference=reference, amount_paise=amount_paise)

    async def refunded_paise(self):
        return [each["amount_paise"] for each in await self.book("refunds")]

    async def download_report(self, folder):
        async with self.http.get(f"{self.sandbox.url}/control/files/{self.name}") as response:
            (folder / "report.csv").write_bytes(await response.read())
        return folder / "report.csv"

    async def dispute(self, reference, status, amount_paise=None):
        return (
            await self.control("disputes", reference=reference, status=status, amount_paise=amount_paise)
        )["id"]


class SandboxPayouts(_SandboxFake):
    @property
    def settings(self):
        return SAMPLE_PAYOUT_ACCOUNTS[self.name] | {"base_url": f"{self.sandbox.url}/{self.name}"}

    async def set_account(self, number, status, name_at_bank):
        await self.control("bank-accounts", account_number=number, status=status, name_at_bank=name_at_bank)

    async def set_funds(self, amount_paise):
        await self.set("funds", amount_paise=amount_paise)

    async def hold_payouts(self):
        await self.set("payouts/mode", outcome="pending")

    async def refuse_payouts(self):
        await self.set("faults", call="payout", fault="http_400")

    async def end_payout(self, reference, outcome):
        await self.control("payouts/settle", reference=reference, outcome=outcome)

    async def return_payout(self, reference):
        await self.control("payouts/return", reference=reference)

    async def transfers(self):
        return [Transfer(*map(each.get, Transfer._fields)) for each in await self.book("payouts")]

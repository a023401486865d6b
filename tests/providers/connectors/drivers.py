"""The contract tests' drivers, with what the tests of the built-in connectors need besides."""

from contextlib import asynccontextmanager

from ekbaar.devkit.contract.drivers import ACCOUNT_NUMBER, GatewayDriver, PayoutDriver, destination
from ekbaar.devkit.contract.harness import open_harness
from ekbaar.sandbox import SAMPLE_BANK_ACCOUNTS
from tests.providers.connectors.sandbox_fakes import SandboxGateway, SandboxPayouts


class _InSandbox:
    @classmethod
    @asynccontextmanager
    async def running(cls, name):
        async with (
            open_harness(name, f"/{name}{cls.webhook_path}") as harness,
            cls.fake_class.running(name, harness, harness.webhook_url) as fake,
        ):
            yield cls(harness, fake)

    async def webhook_updates(self):
        """With None for each event that the connector ignores."""
        await self.fake.run_due()
        bodies = [self.connector.verify_webhook(*each).body for each in self.harness.webhooks]
        self.harness.webhooks.clear()
        return [self.connector.parse_webhook(body) for body in bodies]

    async def control(self, path, **body):
        """A control route that acts on this payment or payout."""
        return await self.fake.control(path, reference=self.reference, **body)

    async def fail_next(self, call, fault):
        """In the sandbox, which words the error as the provider does."""
        await self.fake.set("faults", call=call, fault=fault, times=1)


class SandboxGatewayDriver(_InSandbox, GatewayDriver):
    fake_class, webhook_path = SandboxGateway, ""

    async def provider_amounts(self, book):
        return [entry["amount_paise"] for entry in await self.fake.book(book)]


class SandboxPayoutDriver(_InSandbox, PayoutDriver):
    fake_class, webhook_path = SandboxPayouts, "/payouts"

    async def verify(self, name="Asha Rao"):
        """The first reply, even if it is pending."""
        return await self.connector.send_penny_drop(destination(name), await self.register(name))

    async def body(self, *arguments):
        body = await super().body(*arguments)
        assert not any(number in body for number in (ACCOUNT_NUMBER, *SAMPLE_BANK_ACCOUNTS.values()))
        return body

"""Our own connectors run through the contract tests that ship, as any other does."""

from ekbaar.devkit.contract.cards import SavedCardContract
from ekbaar.devkit.contract.disputes import DisputeContract
from ekbaar.devkit.contract.gateway import GatewayContract
from ekbaar.devkit.contract.payouts import PayoutContract, PennyDropContract
from tests.providers.connectors.sandbox_fakes import SandboxGateway, SandboxPayouts


class _Gateway(GatewayContract, DisputeContract, SavedCardContract):
    upi_disabled = False

    def open_fake(self, clock, webhook_url):
        return SandboxGateway.running(self.name, clock, webhook_url, upi_disabled=self.upi_disabled)


class _Payouts(PayoutContract, PennyDropContract):
    def open_fake(self, clock, webhook_url):
        return SandboxPayouts.running(self.name, clock, webhook_url)


class TestRazorpay(_Gateway):
    name = "razorpay"


class TestCashfree(_Gateway):
    name = "cashfree"


class TestOrdinaryRazorpay(TestRazorpay):
    upi_disabled = True


class TestOrdinaryCashfree(TestCashfree):
    upi_disabled = True


class TestRazorpayX(_Payouts):
    name = "razorpay"


class TestCashfreePayouts(_Payouts):
    name = "cashfree"

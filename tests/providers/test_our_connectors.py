"""Our own connectors run through the contract tests that ship, as any other does."""

from ekbaar.contract.disputes import DisputeContract
from ekbaar.contract.gateway import GatewayContract
from ekbaar.contract.payouts import PayoutContract
from tests.providers.stand_ins import GatewayTwin, PayoutTwin


class _Gateway(GatewayContract, DisputeContract):
    def open_stand_in(self, clock, webhook_url):
        return GatewayTwin.running(self.name, clock, webhook_url)


class _Payouts(PayoutContract):
    def open_stand_in(self, clock, webhook_url):
        return PayoutTwin.running(self.name, clock, webhook_url)


class TestRazorpay(_Gateway):
    name = "razorpay"


class TestCashfree(_Gateway):
    name = "cashfree"


class TestRazorpayX(_Payouts):
    name = "razorpay"


class TestCashfreePayouts(_Payouts):
    name = "cashfree"

from fake import FakeChhota

from ekbaar.devkit.contract.gateway import GatewayContract
from ekbaar.devkit.contract.payouts import PayoutContract, PennyDropContract


class TestGateway(GatewayContract):
    name = "chhota"

    def open_fake(self, clock, webhook_url):
        return FakeChhota.running(clock, order=webhook_url)


class TestPayouts(PayoutContract, PennyDropContract):
    name = "chhota"

    def open_fake(self, clock, webhook_url):
        return FakeChhota.running(clock, payout=webhook_url)

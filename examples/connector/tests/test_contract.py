from stand_in import ChhotaStandIn

from ekbaar.devkit.contract.gateway import GatewayContract
from ekbaar.devkit.contract.payouts import PayoutContract, PennyDropContract


class TestGateway(GatewayContract):
    name = "chhota"

    def open_stand_in(self, clock, webhook_url):
        return ChhotaStandIn.running(clock, order=webhook_url)


class TestPayouts(PayoutContract, PennyDropContract):
    name = "chhota"

    def open_stand_in(self, clock, webhook_url):
        return ChhotaStandIn.running(clock, payout=webhook_url)

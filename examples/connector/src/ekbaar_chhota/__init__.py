"""Ekbaar's connector for Chhota, an aggregator that is made up."""

from ekbaar.core.methods import Method
from ekbaar.core.settings import ProviderSettings
from ekbaar.providers.interface.plugins import GatewayPlugin, PayoutPlugin, ReportFormat

from .api import Options
from .gateway import Chhota
from .payouts import ChhotaPayouts
from .settlements import ChhotaSettlements, read_report


def _has_test_keys(settings: ProviderSettings) -> bool:
    return settings.key_id.startswith("test_")


GATEWAY = GatewayPlugin(
    connector=Chhota,
    settlements=ChhotaSettlements,
    report=ReportFormat(("Chhota batch", "Chhota event"), read_report),
    methods=frozenset({Method.UPI_INTENT, Method.UPI_QR, Method.CARD}),
    options=Options,
    has_test_keys=_has_test_keys,
)
PAYOUTS = PayoutPlugin(connector=ChhotaPayouts, options=Options, has_test_keys=_has_test_keys)

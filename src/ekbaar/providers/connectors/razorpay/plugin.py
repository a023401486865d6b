"""The entry points for Razorpay and RazorpayX."""

from ekbaar.core.settings import ProviderSettings
from ekbaar.providers.connectors.razorpay import settlement_report
from ekbaar.providers.connectors.razorpay.gateway import Razorpay
from ekbaar.providers.connectors.razorpay.payouts import RazorpayX
from ekbaar.providers.connectors.razorpay.settlement_api import RazorpaySettlements
from ekbaar.providers.interface.plugins import GatewayPlugin, PayoutPlugin, ReportFormat


def _has_test_keys(settings: ProviderSettings) -> bool:
    """One host serves both modes, and the key picks between them."""
    return settings.key_id.startswith("rzp_test_")


GATEWAY = GatewayPlugin(
    connector=Razorpay,
    settlements=RazorpaySettlements,
    report=ReportFormat(settlement_report.IDENTIFYING_LABELS, settlement_report.read_report),
    has_test_keys=_has_test_keys,
    statement_names=("RZP",),
)
PAYOUTS = PayoutPlugin(connector=RazorpayX, has_test_keys=_has_test_keys, statement_names=("RZP",))

"""The entry points for Cashfree's gateway and Cashfree Payouts."""

import re

from pydantic import SecretStr

from ekbaar.core.settings import PayoutSettings, ProviderSettings
from ekbaar.providers.connectors.cashfree import settlement_report
from ekbaar.providers.connectors.cashfree.api import LIVE_URL
from ekbaar.providers.connectors.cashfree.gateway import Cashfree
from ekbaar.providers.connectors.cashfree.payouts import CashfreePayouts
from ekbaar.providers.connectors.cashfree.settlement_api import CashfreeSettlements
from ekbaar.providers.connectors.cashfree.settlement_batches import read_reversal
from ekbaar.providers.interface.plugins import GatewayPlugin, PayoutPlugin, ReportFormat

_TEST_URL = "https://sandbox.cashfree.com"
_LIVE_HOST = re.compile(r"https?://[^/]*cashfree\.com\b", re.I)
# Newer secrets name their mode, as `cfsk_ma_prod_` or `cfsk_ma_test_`. Older ones do not.
_LIVE_SECRET = re.compile(r"cfsk_[a-z]+_prod_", re.I)
_TEST_SECRET = re.compile(r"cfsk_[a-z]+_test_|sample-")  # the second is our sandbox's


def _are_for_tests(base_url: str | None, secrets: list[SecretStr]) -> bool:
    """The host picks the mode. Any host but Cashfree's may be a proxy to the live one, so then the keys must say."""
    host, values = base_url or LIVE_URL, [each.get_secret_value() for each in secrets]
    if any(map(_LIVE_SECRET.match, values)):
        return False
    return host == _TEST_URL or (not _LIVE_HOST.match(host) and all(map(_TEST_SECRET.match, values)))


def _gateway_has_test_keys(settings: ProviderSettings) -> bool:
    return _are_for_tests(settings.base_url, [settings.key_secret])


def _payouts_have_test_keys(settings: PayoutSettings) -> bool:
    secrets = [settings.key_secret, settings.verification_key_secret]
    return _are_for_tests(settings.base_url, [each for each in secrets if each is not None])


GATEWAY = GatewayPlugin(
    connector=Cashfree,
    settlements=CashfreeSettlements,
    report=ReportFormat(settlement_report.IDENTIFYING_LABELS, settlement_report.read_report),
    read_reversal=read_reversal,
    has_test_keys=_gateway_has_test_keys,
)
PAYOUTS = PayoutPlugin(connector=CashfreePayouts, has_test_keys=_payouts_have_test_keys)

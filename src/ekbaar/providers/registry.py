"""The aggregators that we know, by the names that settings and webhook URLs use."""

import re
from collections.abc import Mapping
from typing import Protocol, TypeVar

import aiohttp
from pydantic import SecretStr

from ekbaar.core.errors import SetupError
from ekbaar.core.settings import PayoutSettings, ProviderSettings
from ekbaar.providers.cashfree import Cashfree
from ekbaar.providers.cashfree.payouts import CashfreePayouts
from ekbaar.providers.interface import Connector
from ekbaar.providers.payout_interface import PayoutConnector
from ekbaar.providers.razorpay import Razorpay
from ekbaar.providers.razorpay.payouts import RazorpayX
from ekbaar.providers.transport import Budget

T = TypeVar("T")


class _ConnectorClass(Protocol):
    @property
    def calls_per_minute(self) -> Mapping[str, int]: ...

    def __call__(
        self, settings: ProviderSettings, session: aiohttp.ClientSession, budget: Budget
    ) -> Connector: ...


class _PayoutConnectorClass(Protocol):
    @property
    def calls_per_minute(self) -> Mapping[str, int]: ...

    def __call__(
        self, settings: PayoutSettings, session: aiohttp.ClientSession, budget: Budget
    ) -> PayoutConnector: ...


_CONNECTORS: dict[str, _ConnectorClass] = {Razorpay.name: Razorpay, Cashfree.name: Cashfree}
_PAYOUT_CONNECTORS: dict[str, _PayoutConnectorClass] = {
    RazorpayX.name: RazorpayX,
    CashfreePayouts.name: CashfreePayouts,
}

_FIT_FOR_A_HEADER = re.compile(r"[!-~]+")


def build_connector(
    name: str, settings: ProviderSettings, session: aiohttp.ClientSession, budget: Budget
) -> Connector:
    connector_class = _class_of("providers", name, _CONNECTORS)
    _check_keys(f"providers.{name}", settings)
    return connector_class(settings, session, budget)


def build_payout_connector(
    name: str, settings: PayoutSettings, session: aiohttp.ClientSession, budget: Budget
) -> PayoutConnector:
    connector_class = _class_of("payout_providers", name, _PAYOUT_CONNECTORS)
    section = f"payout_providers.{name}"
    _check_keys(section, settings)
    for field in ("account_number", "verification_key_id", "verification_key_secret"):
        if (value := getattr(settings, field)) is not None:
            _check_word(f"{section}.{field}", value)
    return connector_class(settings, session, budget)


def default_calls_per_minute(name: str) -> Mapping[str, int]:
    """The aggregator's published limits for a new live account, by `Endpoint`, or "all" for their sum."""
    return _class_of("providers", name, _CONNECTORS).calls_per_minute


def default_payout_calls_per_minute(name: str) -> Mapping[str, int]:
    return _class_of("payout_providers", name, _PAYOUT_CONNECTORS).calls_per_minute


def _class_of(section: str, name: str, classes: Mapping[str, T]) -> T:
    if name not in classes:
        raise SetupError(f"{section}.{name}: there is no such aggregator. Use {' or '.join(classes)}.")
    return classes[name]


def _check_keys(section: str, settings: ProviderSettings) -> None:
    _check_word(f"{section}.key_id", settings.key_id)
    _check_word(f"{section}.key_secret", settings.key_secret)
    # Anybody could sign with an empty secret.
    if not all(secret.get_secret_value() for secret in settings.webhook_secrets):
        raise SetupError(f"{section}.webhook_secrets holds an empty secret.")


def _check_word(setting: str, value: str | SecretStr) -> None:
    if not _FIT_FOR_A_HEADER.fullmatch(value if isinstance(value, str) else value.get_secret_value()):
        raise SetupError(f"{setting} must be ASCII, not empty, with no space or newline.")

"""The aggregators that we know, by the names that settings and webhook URLs use."""

import re
from collections.abc import Mapping
from typing import Protocol

import aiohttp

from ekbaar.core.errors import SetupError
from ekbaar.core.settings import ProviderSettings
from ekbaar.providers.cashfree import Cashfree
from ekbaar.providers.interface import Connector
from ekbaar.providers.razorpay import Razorpay
from ekbaar.providers.transport import Budget


class _ConnectorClass(Protocol):
    @property
    def calls_per_minute(self) -> Mapping[str, int]: ...

    def __call__(
        self, settings: ProviderSettings, session: aiohttp.ClientSession, budget: Budget
    ) -> Connector: ...


_CONNECTORS: dict[str, _ConnectorClass] = {Razorpay.name: Razorpay, Cashfree.name: Cashfree}

_FIT_FOR_A_HEADER = re.compile(r"[!-~]+")


def build_connector(
    name: str, settings: ProviderSettings, session: aiohttp.ClientSession, budget: Budget
) -> Connector:
    connector_class = _class_of(name)
    for field, value in ("key_id", settings.key_id), ("key_secret", settings.key_secret.get_secret_value()):
        if not _FIT_FOR_A_HEADER.fullmatch(value):
            raise SetupError(f"providers.{name}.{field} must be ASCII, not empty, with no space or newline.")
    # Anybody could sign with an empty secret.
    if not all(secret.get_secret_value() for secret in settings.webhook_secrets):
        raise SetupError(f"providers.{name}.webhook_secrets holds an empty secret.")
    return connector_class(settings, session, budget)


def default_calls_per_minute(name: str) -> Mapping[str, int]:
    """The aggregator's published limits for a new live account, by `Endpoint`, or "all" for their sum."""
    return _class_of(name).calls_per_minute


def _class_of(name: str) -> _ConnectorClass:
    if name not in _CONNECTORS:
        raise SetupError(f"providers.{name}: there is no such aggregator. Use {' or '.join(_CONNECTORS)}.")
    return _CONNECTORS[name]

"""What a package declares, under an entry point, to add a gateway or a payout provider. See docs/connectors.md."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import aiohttp
from pydantic import BaseModel

from ekbaar.core.methods import Method
from ekbaar.core.settings import PayoutSettings, ProviderSettings
from ekbaar.providers.interface.gateway import GatewayConnector
from ekbaar.providers.interface.payouts import PayoutConnector
from ekbaar.providers.interface.settlements import ReportReader, ReversalReader, SettlementSource
from ekbaar.providers.toolkit.transport import Limiter


class ConnectorClass(Protocol):
    @property
    def calls_per_minute(self) -> Mapping[str, int]:
        """The aggregator's published limits for a new live account, by `Endpoint`, or "all" for their sum."""

    def __call__(
        self, settings: ProviderSettings, session: aiohttp.ClientSession, limiter: Limiter
    ) -> GatewayConnector: ...


class PayoutConnectorClass(Protocol):
    @property
    def calls_per_minute(self) -> Mapping[str, int]: ...

    def __call__(
        self, settings: PayoutSettings, session: aiohttp.ClientSession, limiter: Limiter
    ) -> PayoutConnector: ...


@dataclass(frozen=True, slots=True)
class ReportFormat:
    """The settlement report that is downloaded from an aggregator's dashboard."""

    # Column headings that no other file has together. Keep them few, so that a report with a column missing is
    # still recognised, and gets a specific error.
    labels: tuple[str, ...]
    read: ReportReader


@dataclass(frozen=True, slots=True, kw_only=True)
class GatewayPlugin:
    """For the entry point group `ekbaar.gateways`."""

    connector: ConnectorClass
    settlements: Callable[[ProviderSettings, aiohttp.ClientSession, Limiter], SettlementSource]
    report: ReportFormat | None = None
    read_reversal: ReversalReader | None = None  # if it sends a webhook when a batch fails
    methods: frozenset[Method] = frozenset(Method)
    options: type[BaseModel] | None = None  # what it takes under `options` in its settings
    # True only if these settings cannot move real money. Without it, `ekbaar trial` refuses the provider.
    has_test_keys: Callable[[ProviderSettings], bool] | None = None
    statement_names: tuple[str, ...] = ()  # what bank statements call it, besides its own name


@dataclass(frozen=True, slots=True, kw_only=True)
class PayoutPlugin:
    """For the entry point group `ekbaar.payout_providers`."""

    connector: PayoutConnectorClass
    options: type[BaseModel] | None = None
    has_test_keys: Callable[[PayoutSettings], bool] | None = None
    statement_names: tuple[str, ...] = ()

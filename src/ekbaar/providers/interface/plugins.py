"""What a package declares, under an entry point, to add a gateway or a payout provider. See docs/connectors.md."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

import aiohttp
from pydantic import BaseModel

from ekbaar.core.methods import Method
from ekbaar.core.settings import PayoutSettings, ProviderSettings
from ekbaar.providers.interface.gateway import GatewayConnector
from ekbaar.providers.interface.payouts import PayoutConnector
from ekbaar.providers.interface.settlements import SettlementBatch, SettlementItem, SettlementSource
from ekbaar.providers.toolkit.transport import Limiter

S = TypeVar("S", bound=ProviderSettings, contravariant=True)
C = TypeVar("C", covariant=True)


class ConnectorClass(Protocol[S, C]):
    @property
    def calls_per_minute(self) -> Mapping[str, int]:
        """The provider's published limits for a new live account, by `Endpoint`, or "all" for their sum."""

    def __call__(self, settings: S, session: aiohttp.ClientSession, limiter: Limiter) -> C: ...


@dataclass(frozen=True, slots=True)
class ReportFormat:
    """The settlement report that is downloaded from an aggregator's dashboard."""

    # Column headings that no other file has together. Keep them few, so that a report with a column missing is
    # still recognised, and gets a specific error.
    labels: tuple[str, ...]
    # It must work in bounded memory, and raise `BadFile` with the row and the cause.
    read: Callable[[Path], Iterator[SettlementItem]]


@dataclass(frozen=True, slots=True, kw_only=True)
class GatewayPlugin:
    """For the entry point group `ekbaar.gateways`."""

    connector: ConnectorClass[ProviderSettings, GatewayConnector]
    settlements: Callable[[ProviderSettings, aiohttp.ClientSession, Limiter], SettlementSource]
    report: ReportFormat | None = None
    # The batch that a webhook says has failed or come back, or None. Raises `WebhookParseError`.
    read_reversal: Callable[[bytes], SettlementBatch | None] | None = None
    methods: frozenset[Method] = frozenset(Method)
    options: type[BaseModel] | None = None  # what it takes under `options` in its settings
    # True only if these settings cannot move real money. Without it, `ekbaar trial` refuses the provider.
    has_test_keys: Callable[[ProviderSettings], bool] | None = None
    statement_names: tuple[str, ...] = ()  # what bank statements call it, besides its own name


@dataclass(frozen=True, slots=True, kw_only=True)
class PayoutPlugin:
    """For the entry point group `ekbaar.payout_providers`."""

    connector: ConnectorClass[PayoutSettings, PayoutConnector]
    options: type[BaseModel] | None = None
    has_test_keys: Callable[[PayoutSettings], bool] | None = None
    statement_names: tuple[str, ...] = ()

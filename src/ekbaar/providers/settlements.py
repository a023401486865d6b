"""Each aggregator's settlements, from its API or from its downloadable report."""

from collections.abc import Iterator
from pathlib import Path

import aiohttp

from ekbaar.core.settings import ProviderSettings
from ekbaar.providers.settlement_interface import Settled, SettlementSource
from ekbaar.providers.transport import Budget


def recognise_report(path: Path) -> str | None:
    """The aggregator whose settlement report this is, or None for any other file."""
    return None


def read_report(provider: str, path: Path) -> Iterator[Settled]:
    raise NotImplementedError


def build_settlement_source(
    provider: str, settings: ProviderSettings, session: aiohttp.ClientSession, budget: Budget
) -> SettlementSource:
    raise NotImplementedError

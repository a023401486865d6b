"""Each aggregator's settlements, from its API or from its downloadable report."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from ekbaar.core.errors import SetupError
from ekbaar.core.settings import ProviderSettings
from ekbaar.files.errors import BadFile
from ekbaar.files.records import recognise
from ekbaar.providers.cashfree import settlement_report as cashfree_report
from ekbaar.providers.cashfree.settlement_api import CashfreeSettlements
from ekbaar.providers.razorpay import settlement_report as razorpay_report
from ekbaar.providers.razorpay.settlement_api import RazorpaySettlements
from ekbaar.providers.settlement_interface import ReportReader, Settled, SettlementSource
from ekbaar.providers.transport import Budget


@dataclass(frozen=True, slots=True)
class _Aggregator:
    # Few enough that a report with a column missing is still known for what it is, and refused as such.
    telling_labels: tuple[str, ...]
    read_report: ReportReader
    source: Callable[[ProviderSettings, aiohttp.ClientSession, Budget], SettlementSource]


_AGGREGATORS = {
    "razorpay": _Aggregator(razorpay_report.TELLING_LABELS, razorpay_report.read_report, RazorpaySettlements),
    "cashfree": _Aggregator(cashfree_report.TELLING_LABELS, cashfree_report.read_report, CashfreeSettlements),
}


def recognise_report(path: Path) -> str | None:
    """The aggregator whose settlement report this is, by its first rows, or None for any other file."""
    try:
        return recognise(path, {name: each.telling_labels for name, each in _AGGREGATORS.items()})
    except BadFile:
        return None


def read_report(provider: str, path: Path) -> Iterator[Settled]:
    """`BadFile` can come after any number of lines, so nothing is to be kept until the end is reached."""
    return _aggregator(provider).read_report(path)


def build_settlement_source(
    provider: str, settings: ProviderSettings, session: aiohttp.ClientSession, budget: Budget
) -> SettlementSource:
    return _aggregator(provider).source(settings, session, budget)


def _aggregator(name: str) -> _Aggregator:
    if name not in _AGGREGATORS:
        raise SetupError(f"There is no aggregator {name!r}. Use {' or '.join(_AGGREGATORS)}.")
    return _AGGREGATORS[name]

"""Recognising and reading the settlement report of any installed gateway."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ekbaar.core.errors import SetupError
from ekbaar.infra.files.errors import BadFile
from ekbaar.infra.files.records import detect_format
from ekbaar.providers.interface.settlements import SettlementItem
from ekbaar.providers.registry import GATEWAYS


def detect_report_provider(path: Path) -> str | None:
    """The aggregator whose settlement report this is, by its first rows, or None for any other file."""
    labels = _report_labels()
    try:
        provider = detect_format(path, labels)
        other = provider and detect_format(path, {name: labels[name] for name in labels if name != provider})
    except BadFile:
        return None
    if other:
        raise BadFile(
            f"The connectors {provider} and {other} both take this for their settlement report. "
            "Uninstall one, or have its author name columns that only its own report has."
        )
    return provider


def read_report(provider: str, path: Path) -> Iterator[SettlementItem]:
    """`BadFile` can come after any number of lines, so commit nothing before the end."""
    if (report := GATEWAYS.load(provider).report) is None:
        raise SetupError(f"The connector {provider} reads no settlement report.")
    return report.read(path)


def _report_labels() -> dict[str, tuple[str, ...]]:
    labels = {}
    for name in GATEWAYS.names():
        # A broken one is not in the settings, or we would not have started.
        with suppress(SetupError):
            if (report := GATEWAYS.load(name).report) and report.labels:
                labels[name] = report.labels
    return labels

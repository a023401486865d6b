"""The command that checks an installation."""

import logging
from textwrap import indent

import typer

from ekbaar.app.cli.output import AsJson, console, print_json
from ekbaar.app.cli.site import asynchronous, find_site
from ekbaar.app.logs import configure_logging
from ekbaar.app.monitoring.doctor import examine, unreadable_settings
from ekbaar.app.monitoring.findings import Finding
from ekbaar.core.clock import SystemClock
from ekbaar.core.errors import SetupError

app = typer.Typer()

_STYLES = {"ok": "green", "advice": "yellow", "failed": "bold red", "skipped": "dim"}
_MARGIN = 9


@app.command()
@asynchronous
async def doctor(as_json: AsJson = False) -> None:
    """Check the settings, database, clock, keys, replica and Kafka, and for a freeze. It changes nothing."""
    configure_logging(logging.ERROR)  # The findings tell of failed calls.
    try:
        site = find_site()
    except SetupError as error:
        findings = unreadable_settings(error)
    else:
        findings = await examine(site.settings, site.database_url, SystemClock(), is_dev=site.is_dev)
    is_fit = all(each.result != "failed" for each in findings)
    if as_json:
        print_json({"is_fit": is_fit, "checks": findings})
    else:
        for finding in findings:
            _show(finding)
    if not is_fit:
        raise typer.Exit(1)


def _show(finding: Finding) -> None:
    console.print(finding.result.ljust(_MARGIN), style=_STYLES[finding.result], end="")
    lines = "\n".join(filter(None, [f"{finding.check}: {finding.detail}", finding.mend]))
    console.print(indent(lines, " " * _MARGIN).lstrip(), soft_wrap=True)

"""The command that checks an installation."""

import logging
from textwrap import indent

import typer

from ekbaar.app.cli.installation import find_installation
from ekbaar.app.cli.output import AsJson, console, print_json
from ekbaar.app.cli.runner import asynchronous
from ekbaar.app.logs import configure_logging
from ekbaar.app.monitoring.check_results import CheckResult
from ekbaar.app.monitoring.doctor import invalid_settings_results, run_checks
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
        site = find_installation()
    except SetupError as error:
        findings = invalid_settings_results(error)
    else:
        findings = await run_checks(site.settings, site.database_url, SystemClock(), is_dev=site.is_dev)
    is_fit = all(each.result != "failed" for each in findings)
    if as_json:
        print_json({"is_fit": is_fit, "checks": findings})
    else:
        for finding in findings:
            _show(finding)
    if not is_fit:
        raise typer.Exit(1)


def _show(finding: CheckResult) -> None:
    console.print(finding.result.ljust(_MARGIN), style=_STYLES[finding.result], end="")
    lines = "\n".join(filter(None, [f"{finding.check}: {finding.detail}", finding.mend]))
    console.print(indent(lines, " " * _MARGIN).lstrip(), soft_wrap=True)

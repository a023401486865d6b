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
    configure_logging(logging.ERROR)  # The results already report failed calls.
    try:
        installation = find_installation()
    except SetupError as error:
        results = invalid_settings_results(error)
    else:
        results = await run_checks(
            installation.settings, installation.database_url, SystemClock(), is_dev=installation.is_dev
        )
    is_fit = all(each.result != "failed" for each in results)
    if as_json:
        print_json({"is_fit": is_fit, "checks": results})
    else:
        for check in results:
            _show(check)
    if not is_fit:
        raise typer.Exit(1)


def _show(check: CheckResult) -> None:
    console.print(check.result.ljust(_MARGIN), style=_STYLES[check.result], end="")
    lines = "\n".join(filter(None, [f"{check.check}: {check.detail}", check.mend]))
    console.print(indent(lines, " " * _MARGIN).lstrip(), soft_wrap=True)

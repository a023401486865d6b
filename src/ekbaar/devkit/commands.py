"""The command that tries to break Ekbaar's promises."""

from collections.abc import Mapping
from secrets import randbelow
from typing import TYPE_CHECKING, Annotated

import typer

from ekbaar.app.cli.output import AsJson, console, print_json, print_table, stages

if TYPE_CHECKING:
    from ekbaar.devkit.simulation.report import Report

app = typer.Typer()

# One bug breaks a promise for many orders. A few stories are enough to find it.
_FAILURES_SHOWN = 3


@app.command()
def simulate(
    seed: Annotated[int | None, typer.Option(min=0, help="Any, if absent.")] = None,
    payments: Annotated[int, typer.Option(min=1, max=50_000, help="Buyers, each making one or more.")] = 500,
    as_json: AsJson = False,
) -> None:
    """Play a month of trade and faults on a throwaway database, and judge it. Exits with 1 on a broken promise."""
    from ekbaar.devkit.simulation import run

    seed = randbelow(10**6) if seed is None else seed
    typer.echo(f"Seed {seed}.", err=True)
    with stages() as progress:
        report = run.simulate(seed, payments, progress)
    if as_json:
        print_json(report)
    else:
        _show(report)
    if not report.passed:
        typer.echo(f"To see this again: ekbaar simulate --seed {seed} --payments {payments}", err=True)
        raise typer.Exit(1)


def _show(report: "Report") -> None:
    from ekbaar.devkit.simulation.report import CHECKED

    _show_counts("Fault", report.faults)
    _show_counts("What people did", report.deeds)
    _show_counts("Path reached", report.paths)
    struck = sum(map(bool, report.crashes_by_place.values()))
    console.print(
        f"{report.checkouts:,} checkouts, {report.payments:,} payments and {report.payouts:,} payouts. Crashes struck "
        f"{struck} of the {len(report.crashes_by_place)} places reached. The run's trace is {report.trace}.\n"
    )
    for promise in CHECKED:
        failures = [each for each in report.failures if each.promise == promise]
        console.print(" FAIL" if failures else " ok  ", style="bold red" if failures else "green", end=" ")
        console.print(promise + (f" ({len(failures)} times)" if failures[1:] else ""), soft_wrap=True)
        for failure in failures[:_FAILURES_SHOWN]:
            console.print(f"        {failure.detail}", soft_wrap=True)
            for line in failure.story:
                console.print(f"          {line}", soft_wrap=True)


def _show_counts(heading: str, counts: Mapping[str, int]) -> None:
    print_table((heading, "Times"), [(name, f"{count:,}") for name, count in counts.items()], amounts=1)
    console.print()

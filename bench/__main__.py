"""`./run bench NAME`"""

import logging
import os
from typing import Annotated, Literal

import msgspec
import typer

from bench import audit, growth, invoices, ledger, payments, payouts, recon
from bench.interfaces import comparison
from bench.rig import progress_note
from ekbaar.app.cli.output import AsJson, print_json
from ekbaar.app.cli.runner import asynchronous
from ekbaar.app.logs import configure_logging
from ekbaar.app.process import tune_process

app = typer.Typer(help="Run nothing else meanwhile.", no_args_is_help=True, add_completion=False)

Size = Annotated[int, typer.Option(min=1000)]
Seconds = Annotated[int, typer.Option(min=1)]
Processes = Annotated[int, typer.Option(min=1, help="Of `serve`, and as many of `worker`.")]
Standby = Annotated[bool, typer.Option(help="With a synchronous standby, for the yardstick too.")]
RateLimited = Annotated[
    bool,
    typer.Option(
        "--metered/--no-metered",
        help="Count calls against a rate limit, and orders through the waiting room. Neither fills.",
    ),
]

_PROCESSES = max((os.cpu_count() or 1) // 3, 1)


@app.command("payments")
@asynchronous
async def bench_payments(
    seconds: Seconds = 60,
    stored: Annotated[int, typer.Option(min=0, help="Measure again with this many payments stored.")] = 0,
    processes: Processes = _PROCESSES,
    standby: Standby = False,
    is_rate_limited: RateLimited = False,
    shards: Annotated[int, typer.Option(min=1, max=16)] = 1,
    citus: Annotated[bool, typer.Option(help="On a Citus coordinator and two worker nodes.")] = False,
    yardstick_seconds: Seconds = 10,
    as_json: AsJson = False,
) -> None:
    """Whole payments over HTTP at the peak rate, and their latency at half of it."""
    if (citus and standby) or (stored and (citus or shards > 1)):
        raise typer.BadParameter("--citus cannot go with --standby, nor shards with --stored.")
    plan = payments.Plan(seconds, yardstick_seconds, processes, standby, is_rate_limited, shards, citus)
    _show(await payments.measure(plan, stored), as_json)


@app.command("overload")
@asynchronous
async def bench_overload(
    seconds: Seconds = 60, processes: Processes = _PROCESSES, as_json: AsJson = False
) -> None:
    """Three times as many buyers as can be served, and then half as many."""
    _show(await payments.overload(payments.Plan(seconds, 0, processes)), as_json)


@app.command("audit")
@asynchronous
async def bench_audit(day: Size = 5000, seconds: Seconds = 60, as_json: AsJson = False) -> None:
    """The nightly audit's reads at ten times the history, and a payment's cost during a full audit."""
    _show(await audit.measure(day, seconds), as_json)


@app.command("ledger")
@asynchronous
async def bench_ledger(
    seconds: Seconds = 30, yardstick_seconds: Seconds = 10, as_json: AsJson = False
) -> None:
    """Nine-line journals on the same accounts, summed and sealed."""
    _show(await ledger.measure(seconds, yardstick_seconds), as_json)


@app.command("payouts")
@asynchronous
async def bench_payouts(
    sellers: Size = 300_000, yardstick_seconds: Seconds = 10, as_json: AsJson = False
) -> None:
    """True up tax, then plan and book a payout run."""
    _show(await growth.measure(payouts.job, sellers, yardstick_seconds), as_json)


@app.command("invoices")
@asynchronous
async def bench_invoices(
    sellers: Size = 300_000, yardstick_seconds: Seconds = 10, as_json: AsJson = False
) -> None:
    """True up a month's tax, lock the month, and issue its invoices and credit notes."""
    _show(await growth.measure(invoices.job, sellers, yardstick_seconds), as_json)


@app.command("recon")
@asynchronous
async def bench_recon(
    lines: Size = 2_000_000, yardstick_seconds: Seconds = 10, as_json: AsJson = False
) -> None:
    """Import a day's settlement report and statement, then match and book them."""
    _show(await growth.measure(recon.job, lines, yardstick_seconds), as_json)


@app.command("interfaces")
@asynchronous
async def bench_interfaces(
    lakhs: Annotated[
        Literal["0.1", "1", "10"], typer.Option(help="Of payments, in the large database.")
    ] = "10",
    seed: int = 1,
    as_json: AsJson = False,
) -> None:
    """Every route, page, report and command, on a small database and a large one. Worst growth first."""
    figures = await comparison.measure(round(float(lakhs) * 1_00_000) // comparison.SEED_PAYMENTS, seed)
    if as_json:
        print_json(figures)
    else:
        typer.echo(comparison.as_text(figures))


def _show(figures: msgspec.Struct, as_json: bool) -> None:
    if as_json:
        print_json(figures)
        return
    for name, figure in msgspec.to_builtins(figures).items():
        parts = figure.items() if isinstance(figure, dict) else [("", figure)]
        for part, value in parts:
            if value is not None and part != "samples":
                progress_note(f"{f'{name} {part}'.replace('_', ' '):40}{value}")


if __name__ == "__main__":
    configure_logging(logging.WARNING)
    tune_process()
    app(prog_name="./run bench")

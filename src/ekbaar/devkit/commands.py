"""`ekbaar demo`, `dev`, `sandbox` and `simulate`. Each imports what is slow to load only when it runs."""

import logging
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from secrets import randbelow
from typing import TYPE_CHECKING, Annotated

import aiohttp
import typer

from ekbaar.app.cli import books
from ekbaar.app.cli.output import AsJson, console, print_json, print_table, stages
from ekbaar.app.cli.runner import asynchronous, until_stopped
from ekbaar.app.cli.service import Port
from ekbaar.app.logs import configure_logging
from ekbaar.core.errors import SetupError
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import load_settings
from ekbaar.devkit.stack.client import Client
from ekbaar.devkit.stack.folder import HOST, Addresses, DevFolder
from ekbaar.infra.db.pool import open_database

if TYPE_CHECKING:
    from ekbaar.devkit.simulation.report import SimulationReport

app = typer.Typer()

# One bug violates an invariant for many orders. A few of their histories are enough to find it.
_FAILURES_SHOWN = 3


@app.command()
@asynchronous
async def demo(
    should_exit: Annotated[bool, typer.Option("--exit", help="Stop when the story ends.")] = False,
    orders_a_day: Annotated[
        int, typer.Option(min=0, max=1000, help="How much other trade goes on around the story.")
    ] = 50,
    port: Port = 0,
) -> None:
    """Play a marketplace's story on a dev stack, and leave it running.

    The story is two weeks of trade. In a new data folder they end today. In a used one they move its clock on.
    """
    from ekbaar.devkit.demo import scenario
    from ekbaar.devkit.demo.order_service import order_service
    from ekbaar.devkit.stack.running import AlreadyRunning, dev_stack

    settings = load_settings()
    settings = settings.model_copy(update={"routes": settings.routes or scenario.ROUTES})
    configure_logging(logging.ERROR)  # The scenario prints its own outages.
    async with AsyncExitStack() as parts:
        try:
            addresses = (
                await parts.enter_async_context(dev_stack(settings, port, scenario.DURATION))
            ).addresses
        except AlreadyRunning:
            if (running := DevFolder(settings.data_dir).read_addresses()) is None:
                raise
            addresses, should_exit = running, True
        client = Client(await parts.enter_async_context(aiohttp.ClientSession()), addresses)
        await parts.enter_async_context(order_service(client))
        pay_url = await scenario.Scenario(client, console, orders_a_day).play()
        async with open_database(addresses.database_url, bulk=True) as database:
            console.print("\nThe trial balance", style="bold")
            await books.show_trial_balance(database)
            console.print("\nThe audit", style="bold")
            await books.show_audit(database)
        if not should_exit:
            console.print(f"\nPay a checkout by hand at {pay_url}", soft_wrap=True)
            _show_addresses(addresses, settings.data_dir)
            await until_stopped()


@app.command()
@asynchronous
async def dev(port: Port = 8000) -> None:
    """Run the database, API, worker and sandbox on loopback, with play money."""
    from ekbaar.devkit.stack.running import dev_stack

    settings = load_settings()
    configure_logging(logging.WARNING)  # Routine lines would scroll the links out of sight.
    async with dev_stack(settings, port) as stack:
        _show_addresses(stack.addresses, settings.data_dir)
        await until_stopped()


@app.command()
@asynchronous
async def sandbox(
    port: Port = 8901,
    webhook_url: Annotated[
        str, typer.Option(help="Each aggregator's webhooks go to its name under this.")
    ] = f"http://{HOST}:8000/v1/webhooks",
    state_file: Annotated[Path | None, typer.Option(help="Keep its books here across restarts.")] = None,
) -> None:
    """Play the aggregators by themselves, on loopback."""
    from ekbaar.sandbox import SAMPLE_ACCOUNTS, Sandbox

    try:
        server = Sandbox(runtime=Runtime(), webhook_url=webhook_url.rstrip("/"), state_file=state_file)
        url = await server.start(port)
    except OSError as error:
        raise SetupError(f"The sandbox cannot start: {error}") from None
    try:
        for name, account in SAMPLE_ACCOUNTS.items():
            console.print(f"{url}/{name}  takes the key {account.key_id}", soft_wrap=True)
        await until_stopped()
    finally:
        await server.stop()


@app.command()
def simulate(
    seed: Annotated[
        int | None, typer.Option(min=0, help="Decides the trade and the faults. Random, if absent.")
    ] = None,
    payments: Annotated[
        int,
        typer.Option(min=1, max=50_000, help="How many buyers there are. Each makes one payment or more."),
    ] = 500,
    shards: Annotated[
        int | None,
        typer.Option(min=1, max=16, help="How many shards there are. The seed chooses, if absent."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Play a month of trade and faults on a throwaway database, and judge it. Exits with 1 on a broken promise."""
    from ekbaar.devkit.simulation import run

    seed = randbelow(10**6) if seed is None else seed
    typer.echo(f"Seed {seed}.", err=True)
    with stages() as progress:
        report = run.simulate(seed, payments, progress, shards=shards)
    if as_json:
        print_json(report)
    else:
        _show_report(report)
    if not report.passed:
        again = f"ekbaar simulate --seed {seed} --payments {payments}" + (
            f" --shards {shards}" if shards else ""
        )
        typer.echo(f"To see this again: {again}", err=True)
        raise typer.Exit(1)


def _show_report(report: "SimulationReport") -> None:
    from ekbaar.devkit.simulation.report import CHECKED

    _show_counts("Fault", report.faults)
    _show_counts("What people did", report.actions)
    _show_counts("Rare path", report.rare_paths)
    _show_counts("Other path reached", report.paths)
    console.print(str(report.variant), soft_wrap=True)
    crashed = sum(map(bool, report.crashes_by_place.values()))
    console.print(
        f"{report.checkouts:,} checkouts, {report.payments:,} payments and {report.payouts:,} payouts. Crashes struck "
        f"{crashed} of the {len(report.crashes_by_place)} places reached. The run's trace is {report.trace}.\n"
    )
    for invariant in CHECKED:
        failures = [each for each in report.failures if each.invariant == invariant]
        console.print(" FAIL" if failures else " ok  ", style="bold red" if failures else "green", end=" ")
        console.print(invariant + (f" ({len(failures)} times)" if failures[1:] else ""), soft_wrap=True)
        for failure in failures[:_FAILURES_SHOWN]:
            console.print(f"        {failure.detail}", soft_wrap=True)
            for line in failure.history:
                console.print(f"          {line}", soft_wrap=True)


def _show_counts(heading: str, counts: Mapping[str, int]) -> None:
    print_table((heading, "Times"), [(name, f"{count:,}") for name, count in counts.items()], amounts=1)
    console.print()


def _show_addresses(addresses: Addresses, data_dir: Path) -> None:
    from ekbaar.devkit.stack.logins import show_logins

    show_logins(addresses, console)
    console.print(
        f"\nAPI      {addresses.api_url}  (described at /docs)\n"
        f"Sandbox  {addresses.sandbox_url}\n"
        f"API key  in {DevFolder(data_dir).addresses_file}\n"
        "Ready. Press Ctrl-C to stop.",
        soft_wrap=True,
    )

"""Commands that run the service, or parts of it."""

import logging
from contextlib import AsyncExitStack
from ipaddress import ip_address
from math import ceil
from pathlib import Path
from typing import Annotated

import aiohttp
import structlog
import typer

from ekbaar.app.cli import books
from ekbaar.app.cli.installation import asynchronous, find_installation, until_stopped
from ekbaar.app.cli.long_running import MetricsHost, MetricsPort, long_running, monitored
from ekbaar.app.cli.output import console
from ekbaar.app.logs import configure_logging
from ekbaar.core.errors import SetupError
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings, load_settings
from ekbaar.devkit.stack.client import Client
from ekbaar.devkit.stack.folder import HOST, Addresses, DevFolder
from ekbaar.infra.db import migrate as migrations
from ekbaar.infra.db.pool import open_database
from ekbaar.infra.db.roles import role_exists
from ekbaar.infra.jobs.worker import Worker

app = typer.Typer()
log = structlog.get_logger()

Port = Annotated[int, typer.Option(min=0, max=65535, help="0 for any that is free.")]

# A request that was on its way when its connection was told to close has arrived by then.
_LAST_CALL_SECONDS = 1
# The timeout for delivering an event, and then time to write down what happened.
_LEAST_PATIENCE_SECONDS = 15
_WRITING_SECONDS = 3

# The web framework and the sandbox are imported by the commands that use them, to keep the others quick.


@app.command()
@asynchronous
async def demo(
    leave: Annotated[bool, typer.Option("--exit", help="Stop when the story ends.")] = False,
    orders_a_day: Annotated[int, typer.Option(min=0, max=1000, help="Of the trade around the story.")] = 50,
    port: Port = 0,
) -> None:
    """Play a marketplace's story on a dev stack, and leave it running."""
    from ekbaar.devkit.demo import scenario
    from ekbaar.devkit.demo.order_service import order_service
    from ekbaar.devkit.stack.running import AlreadyRunning, dev_stack

    settings = load_settings()
    settings = settings.model_copy(update={"routes": settings.routes or scenario.ROUTES})
    configure_logging(logging.ERROR)  # The story tells of its own outages.
    async with AsyncExitStack() as parts:
        try:
            addresses = (
                await parts.enter_async_context(dev_stack(settings, port, scenario.LENGTH))
            ).addresses
        except AlreadyRunning:
            if (running := DevFolder(settings.data_dir).read_addresses()) is None:
                raise
            addresses, leave = running, True
        client = Client(await parts.enter_async_context(aiohttp.ClientSession()), addresses)
        await parts.enter_async_context(order_service(client))
        pay_url = await scenario.Story(client, console, orders_a_day).play()
        async with open_database(addresses.database_url, bulk=True) as database:
            console.print("\nThe trial balance", style="bold")
            await books.show_trial_balance(database)
            console.print("\nThe audit", style="bold")
            await books.show_audit(database)
        if not leave:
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
@long_running
async def serve(
    host: Annotated[str, typer.Option(help="It speaks plain HTTP, so put a proxy for TLS in front.")] = HOST,
    port: Port = 8000,
    metrics_host: MetricsHost = HOST,
    metrics_port: MetricsPort = None,
    notice_seconds: Annotated[
        float,
        typer.Option(min=0, max=600, help="After SIGTERM, go on serving this long while readiness says 503."),
    ] = 0,
) -> None:
    """Serve the API, the pay page and the console. Run as many as you like, and at least one `worker`."""
    from ekbaar.app.api.server import ShutdownPlan, listen, serving

    site = find_installation()
    shutdown = ShutdownPlan(notice_seconds, _LAST_CALL_SECONDS, _patience_seconds(site.settings))
    async with (
        site.restricted_services() as services,
        monitored(site, "serve", metrics_host, metrics_port) as health,
    ):
        with listen(host, port) as listener:
            address, port = listener.getsockname()[:2]
            if site.is_dev and not ip_address(address).is_loopback:
                raise SetupError("A dev stack's secrets are public, so it is served only on loopback.")
            async with serving(services, listener, log_requests=True, health=health, shutdown=shutdown):
                log.info("serving", host=host, port=port, is_dev=site.is_dev)
                await until_stopped()
                log.info("stopping")


@app.command()
@long_running
async def worker(metrics_host: MetricsHost = HOST, metrics_port: MetricsPort = None) -> None:
    """Handle webhooks, refunds, payouts, events and all else that falls due. Run as many as you like."""
    site = find_installation()
    async with (
        site.restricted_services() as services,
        monitored(site, "worker", metrics_host, metrics_port),
        Worker(services.jobs, services.periodic_tasks).running(_patience_seconds(site.settings)),
    ):
        log.info("working", is_dev=site.is_dev)
        await until_stopped()
        log.info("stopping")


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
@asynchronous
async def migrate() -> None:
    """Bring the database's schema up to date, as its owner. Safe to run again, or twice at once."""
    site = find_installation()
    role = site.settings.service_role
    with site.database_url(to_migrate=True) as url:
        async with open_database(url, bulk=True) as database:
            applied = await migrations.migrate(database, role)
            is_granted = await role_exists(database, role)
    console.print(f"Applied {', '.join(applied)}." if applied else "The schema is up to date.")
    console.print(
        f"The service runs as the role {role}."
        if is_granted
        else f"The service needs a role of its own. Run `createuser --pwprompt {role}`, then migrate again."
    )


def _patience_seconds(settings: Settings) -> int:
    """For work in flight at a shutdown. A payment may wait for two calls at each aggregator."""
    calls_seconds = sum(2 * each.timeout_seconds for each in settings.providers.values())
    return max(ceil(calls_seconds), _LEAST_PATIENCE_SECONDS) + _WRITING_SECONDS


def _show_addresses(addresses: Addresses, data_dir: Path) -> None:
    from ekbaar.devkit.stack.logins import show_logins

    show_logins(addresses, console)
    console.print(
        f"\nAPI      {addresses.api_url}  (described at /schema/openapi.json)\n"
        f"Sandbox  {addresses.sandbox_url}\n"
        f"API key  in {DevFolder(data_dir).addresses_file}\n"
        "Ready. Press Ctrl-C to stop.",
        soft_wrap=True,
    )

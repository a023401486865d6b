"""The commands that run the service: `serve`, `worker` and `migrate`."""

from functools import partial
from ipaddress import ip_address
from math import ceil
from typing import Annotated

import structlog
import typer

from ekbaar.app.cli.installation import find_installation
from ekbaar.app.cli.long_running import LOOPBACK, MetricsHost, MetricsPort, long_running, monitored
from ekbaar.app.cli.output import console
from ekbaar.app.cli.runner import asynchronous, until_stopped
from ekbaar.core.errors import SetupError
from ekbaar.core.settings import Settings
from ekbaar.infra.db import migrate as migrations
from ekbaar.infra.db.pool import open_database
from ekbaar.infra.db.roles import role_exists
from ekbaar.infra.jobs.worker import Worker

app = typer.Typer()
log = structlog.get_logger()

Port = Annotated[
    int, typer.Option(min=0, max=65535, help="The port to listen on, or 0 for any that is free.")
]

# A request that was on its way when its connection was told to close has arrived by then.
_LAST_CALL_SECONDS = 1
# The timeout for delivering an event, and then time to commit the result.
_MIN_DRAIN_SECONDS = 15
_COMMIT_SECONDS = 3


@app.command()
@long_running
async def serve(
    host: Annotated[
        str,
        typer.Option(help="The address to listen on. It speaks plain HTTP, so put a proxy for TLS in front."),
    ] = LOOPBACK,
    port: Port = 8000,
    metrics_host: MetricsHost = LOOPBACK,
    metrics_port: MetricsPort = None,
    notice_seconds: Annotated[
        float,
        typer.Option(min=0, max=600, help="After SIGTERM, go on serving this long while readiness says 503."),
    ] = 0,
) -> None:
    """Serve the API, the pay page and the console. Run as many as you like, and at least one `worker`."""
    # Imported here because the web framework would slow every other command.
    from ekbaar.app.api.server import ShutdownPlan, listen, serving

    installation = find_installation()
    shutdown = ShutdownPlan(notice_seconds, _LAST_CALL_SECONDS, _drain_seconds(installation.settings))
    async with (
        installation.restricted_services() as services,
        monitored(installation, "serve", metrics_host, metrics_port) as health,
    ):
        with listen(host, port) as listener:
            address, port = listener.getsockname()[:2]
            if installation.is_dev and not ip_address(address).is_loopback:
                raise SetupError("A dev stack's secrets are public, so it is served only on loopback.")
            async with serving(services, listener, log_requests=True, health=health, shutdown=shutdown):
                log.info("serving", host=host, port=port, is_dev=installation.is_dev)
                await until_stopped()
                log.info("stopping")


@app.command()
@long_running
async def worker(metrics_host: MetricsHost = LOOPBACK, metrics_port: MetricsPort = None) -> None:
    """Handle webhooks, refunds, payouts, events and all else that falls due. Run as many as you like.

    It handles queued webhooks, status checks, refunds, timers, penny drops, payouts, reconciliation, month-end
    tax, event delivery, sealing and the nightly audit.
    """
    installation = find_installation()
    async with (
        installation.restricted_services() as services,
        monitored(installation, "worker", metrics_host, metrics_port),
        Worker(services.jobs, services.periodic_tasks).running(_drain_seconds(installation.settings)),
    ):
        log.info("working", is_dev=installation.is_dev)
        await until_stopped()
        log.info("stopping")


@app.command()
@asynchronous
async def migrate() -> None:
    """Bring the database's schema up to date, as its owner. Safe to stop and run again, or to run twice at
    once.

    It also grants the service's role what it needs.
    """
    installation = find_installation()
    role = installation.settings.service_role
    with installation.database_url(to_migrate=True) as url:
        async with open_database(url, bulk=True) as database:
            applied = await migrations.migrate(
                database,
                role,
                keys=installation.settings.encryption_keys,
                shards=installation.settings.shards,
                report=partial(typer.echo, err=True),
            )
            is_granted = await role_exists(database, role)
    console.print(f"Applied {', '.join(applied)}." if applied else "The schema is up to date.")
    console.print(
        f"The service runs as the role {role}."
        if is_granted
        else f"The service needs a role of its own. Run `createuser --pwprompt {role}`, then migrate again."
    )


def _drain_seconds(settings: Settings) -> int:
    """How long a shutdown waits for work in flight. A payment may wait for two calls at each aggregator."""
    calls_seconds = sum(2 * each.timeout_seconds for each in settings.providers.values())
    return max(ceil(calls_seconds), _MIN_DRAIN_SECONDS) + _COMMIT_SECONDS

"""The command that sends events to Kafka."""

from importlib.util import find_spec
from typing import Annotated

import structlog
import typer

from ekbaar.app.cli.installation import find_installation
from ekbaar.app.cli.long_running import LOOPBACK, MetricsHost, MetricsPort, long_running, monitored
from ekbaar.app.cli.runner import until_stopped
from ekbaar.core.errors import SetupError
from ekbaar.infra.db.migrate import require_current_schema
from ekbaar.infra.db.pool import open_database, require_prompt_notices
from ekbaar.infra.db.roles import require_restricted_role
from ekbaar.infra.events.relay import Relay, register_relay, unregister_relay
from ekbaar.infra.jobs.worker import Worker

app = typer.Typer()
log = structlog.get_logger()


@app.command()
@long_running
async def relay(
    metrics_host: MetricsHost = LOOPBACK,
    metrics_port: MetricsPort = None,
    forget: Annotated[
        bool, typer.Option("--forget", help="Only forget how far it has got. Stop every relay first.")
    ] = False,
) -> None:
    """Send events to Kafka. Run as many as you like, and at least one `worker` beside them."""
    installation = find_installation()
    if forget:
        async with installation.database() as database:
            await unregister_relay(database)
        typer.echo("A relay will start from the oldest event that is kept.")
        return
    if find_spec("confluent_kafka") is None:
        raise SetupError("The relay needs the kafka extra. In a checkout, run `pip install '.[kafka]'`.")
    if (settings := installation.settings.kafka) is None:
        raise SetupError("Set kafka.brokers, as in EKBAAR_KAFKA__BROKERS='[\"kafka.internal:9093\"]'.")
    from ekbaar.infra.events.kafka import KafkaProducer

    kafka = KafkaProducer(settings)
    with installation.database_url() as url:
        async with (
            open_database(url, connections=1) as database,
            monitored(installation, "relay", metrics_host, metrics_port),
        ):
            await require_current_schema(database)
            await require_prompt_notices(database)
            await require_restricted_role(database, allow_owner=installation.settings.allow_owner_role)
            await kafka.await_topic()
            await register_relay(database)
            async with Worker(
                [Relay(database, installation.runtime, kafka.send).job()], [kafka.periodic_task()]
            ).running():
                log.info("relaying", topic=settings.topic)
                await until_stopped()
                log.info("stopping")

"""What `serve`, `worker` and `relay` share: JSON logs on standard error, metrics and health probes."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from functools import wraps
from typing import Annotated, Any, ParamSpec

import structlog
import typer

from ekbaar.app.cli.installation import Installation
from ekbaar.app.cli.runner import asynchronous
from ekbaar.app.logs import log_uncaught_exceptions
from ekbaar.app.monitoring.database_metrics import DatabaseMetrics
from ekbaar.app.monitoring.health import Health
from ekbaar.core.errors import ApiError, SetupError
from ekbaar.infra.db.pool import open_database

log = structlog.get_logger()

P = ParamSpec("P")

LOOPBACK = "127.0.0.1"
MetricsHost = Annotated[
    str, typer.Option(help="The address for metrics. They need no key, so keep it on a private network.")
]
MetricsPort = Annotated[
    int | None,
    typer.Option(min=0, max=65535, help="Serve /metrics, /health/live and /health/ready here. 0 for any."),
]

# One for probes and one for scrapes, in a pool of their own, so that a busy process still answers both.
_CONNECTIONS = 2


def long_running(command: Callable[P, Coroutine[Any, Any, None]]) -> Callable[P, None]:
    """Like `asynchronous`, but a failure is logged as JSON and not printed."""

    @wraps(command)
    def run(*arguments: P.args, **options: P.kwargs) -> None:
        log_uncaught_exceptions()
        structlog.configure(cache_logger_on_first_use=True)  # Or each line would build a logger of its own.
        try:
            asynchronous(command)(*arguments, **options)
        except (SetupError, ApiError) as error:
            log.error("cannot run", error=str(error))
            raise SystemExit(1) from None
        except Exception:
            log.exception("crashed")
            raise SystemExit(1) from None
        log.info("stopped")

    return run


@asynccontextmanager
async def monitored(
    installation: Installation, role: str, host: str, port: int | None
) -> AsyncIterator[Health]:
    """Enter it in the command's own task, before the work, so that it still answers while the work drains."""
    from ekbaar.app.monitoring.metrics_server import serving_metrics

    command = asyncio.current_task()
    async with AsyncExitStack() as parts:
        url = parts.enter_context(installation.database_url())
        database = await parts.enter_async_context(
            open_database(url, connections=_CONNECTIONS, is_service=True)
        )
        # A signal cancels that task.
        health = Health(database, is_stopping=lambda: bool(command and command.cancelling()))
        if port is not None:
            metrics = DatabaseMetrics(database, installation.runtime, installation.settings)
            port = await parts.enter_async_context(serving_metrics(role, health, metrics, host, port))
            log.info("monitored", role=role, metrics_host=host, metrics_port=port)
        yield health

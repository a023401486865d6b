"""A second HTTP server for metrics and health probes, so that metrics are never on the public port."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import prometheus_client
from aiohttp import web
from prometheus_client import Gauge, generate_latest

from ekbaar.app.monitoring.database_metrics import DatabaseMetrics
from ekbaar.app.monitoring.health import LIVE, READY, Health
from ekbaar.core.errors import SetupError

# It stops last of all, and it does no harm to cut off a scrape then.
_SHUTDOWN_SECONDS = 0.1

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"

_PROCESS = Gauge("ekbaar_process", "1 for each process that is running.", ["role"])


@asynccontextmanager
async def serving_metrics(
    role: str, health: Health, database_metrics: DatabaseMetrics, host: str, port: int
) -> AsyncIterator[int]:
    """Yields the port."""

    async def probe(request: web.Request) -> web.Response:
        status, body = await health.answer(request.path)
        return web.Response(status=status, body=body, content_type="application/json")

    async def metrics(_: web.Request) -> web.Response:
        body = generate_latest(await database_metrics.read()) + generate_latest()
        return web.Response(body=body, headers={"Content-Type": _TEXT_FORMAT})

    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    _PROCESS.labels(role).set(1)
    app = web.Application()
    app.add_routes([web.get(LIVE, probe), web.get(READY, probe), web.get("/metrics", metrics)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_SHUTDOWN_SECONDS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise SetupError(f"Cannot listen for metrics on {host}:{port}: {error}") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()

"""Gauges for the whole installation, read from the database at each scrape.

Every process reports the same values, so combine them with max(), never sum(). Nothing is cached: with the database
down there are none. A query here may read any table, but only by an index.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from asyncpg import Record
from prometheus_client.core import GaugeMetricFamily

from ekbaar.app.monitoring.health import is_disk_full
from ekbaar.core.errors import Unavailable
from ekbaar.core.methods import Method
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.shards.queries import InShard, Shard, list_shards
from ekbaar.infra.events.cursors import select_deliveries
from ekbaar.infra.events.outbox import OLDEST_UNPUBLISHED
from ekbaar.infra.events.relay import relay_lag
from ekbaar.providers.freeze import read_freeze
from ekbaar.providers.health import HealthStore, ProviderHealth
from ekbaar.providers.inbox.store import OLDEST_UNREAD

# Half of Prometheus's usual timeout, so that a frozen database costs a scrape only these gauges.
_TIMEOUT_SECONDS = 5
# However large a backlog is, a scrape reads no more of it than this.
_MAX_ROWS = 1000

# The condition of the index `payments_in_doubt`.
_IN_DOUBT = """
    status = 'PENDING' AND due_at IS NOT NULL
    AND (errors >= 5 OR (unsure_since IS NOT NULL AND handover IS NOT NULL) OR pending_reason = 'unknown_status')
"""
_LAST_FINISHED = """
    SELECT coalesce(
        (SELECT finished_at FROM {table} WHERE finished_at IS NOT NULL ORDER BY {order} DESC LIMIT 1),
        (SELECT min(applied_at) FROM migrations)
    )
"""
_FIRST_PUBLISHED = "SELECT created_at FROM event_positions ORDER BY position LIMIT 1"
# A hung node must leave time for the other gauges.
_SHARD_SECONDS = 1


@dataclass(frozen=True, slots=True)
class _Metric:
    """Each row of a query is the labels and then the value. A timestamp is reported as its age, and NULL as 0.

    Rows with the same labels are combined: counts by their sum, and ages by the greatest.
    """

    name: str
    description: str
    query: str | None
    labels: tuple[str, ...] = ()
    in_each_shard: str | None = None


def _first_due_at_any_provider(table: str) -> str:
    """The index begins with the provider, so this is a skip scan over each provider's first row."""
    first = f"SELECT provider, due_at FROM {table} WHERE due_at IS NOT NULL {{}} ORDER BY provider, due_at LIMIT 1"
    return f"""
        SELECT '{table.removeprefix("shard.")}', (
            WITH RECURSIVE firsts AS (
                ({first.format("")})
                UNION ALL SELECT next.* FROM firsts, LATERAL ({first.format("AND provider > firsts.provider")}) next
            ) SELECT min(due_at) FROM firsts
        )
    """


_METRICS = [
    _Metric(
        "ekbaar_payments_in_doubt",
        f"Pending payments whose result the aggregator will not give, up to {_MAX_ROWS} for each shard.",
        None,
        in_each_shard=f"""
        SELECT count(*) FROM (SELECT FROM shard.payments WHERE {_IN_DOUBT} ORDER BY created_at LIMIT {_MAX_ROWS}) few
        """,
    ),
    _Metric(
        "ekbaar_payment_doubt_seconds",
        "Age of the oldest payment in doubt.",
        None,
        in_each_shard=f"SELECT min(created_at) FROM shard.payments WHERE {_IN_DOUBT}",
    ),
    _Metric(
        "ekbaar_webhook_wait_seconds",
        "Age of the oldest queued webhook that no worker has read.",
        OLDEST_UNREAD,
    ),
    _Metric(
        "ekbaar_work_overdue_seconds",
        "How long the first row of each queue has been due and unclaimed.",
        " UNION ALL ".join(map(_first_due_at_any_provider, ("bank_accounts", "payouts"))),
        ("queue",),
        in_each_shard=" UNION ALL ".join(
            [
                "SELECT 'checkouts', (SELECT min(due_at) FROM shard.checkouts WHERE due_at IS NOT NULL)",
                *map(_first_due_at_any_provider, ("shard.payments", "shard.refunds", "shard.disputes")),
            ]
        ),
    ),
    _Metric(
        "ekbaar_drain_lag_seconds",
        "Age of the oldest change in any shard that the books lack.",
        None,
        in_each_shard="SELECT (SELECT created_at FROM shard.pending_effects ORDER BY position LIMIT 1)",
    ),
    _Metric(
        "ekbaar_publish_lag_seconds",
        "Age of the oldest event that has not been published.",
        f"SELECT ({OLDEST_UNPUBLISHED})",
    ),
    _Metric(
        "ekbaar_subscriber_lag_seconds",
        f"Age of the oldest event among the next {_MAX_ROWS} that a subscriber has yet to accept.",
        f"""
        SELECT subscriber_id, (
            SELECT min(created_at) FROM ({select_deliveries(only_waiting=True, limit=_MAX_ROWS)}) AS waiting
            WHERE delivered_at IS NULL
        ) FROM delivery_cursors AS cursor ORDER BY subscriber_id
        """,
        ("subscriber",),
    ),
    _Metric(
        "ekbaar_payout_wait_seconds",
        "How long the oldest payout has had no result, or has waited to be sent. A paused one does not count.",
        """
        SELECT least(
            (SELECT min(sent_at) FROM payouts WHERE status = 'PENDING' AND sent_at IS NOT NULL),
            (SELECT min(created_at) FROM payouts WHERE status = 'PENDING' AND sent_at IS NULL AND due_at IS NOT NULL),
            (SELECT min(created_at) FROM bank_files WHERE status = 'DRAFT')
        )
        """,
    ),
    _Metric(
        "ekbaar_open_cases",
        "Cases that need a person.",
        "SELECT kind, count(*) FROM cases WHERE closed_at IS NULL GROUP BY kind",
        ("kind",),
    ),
    _Metric(
        "ekbaar_no_statement_seconds",
        "Age of the books, until the first bank statement is imported. After that, a late one is a case.",
        "SELECT (SELECT recorded_at FROM journals WHERE NOT EXISTS (SELECT FROM statements) ORDER BY id LIMIT 1)",
    ),
    _Metric(
        "ekbaar_audit_failed",
        "1 if the latest nightly audit found a fault.",
        "SELECT (SELECT failures <> '[]' FROM audit_runs WHERE failures IS NOT NULL ORDER BY night DESC LIMIT 1)",
    ),
]
_AUDIT_AGE = _Metric(
    "ekbaar_audit_age_seconds",
    "Time since the nightly audit last finished, or since installation.",
    _LAST_FINISHED.format(table="audit_runs", order="night"),
)
_RECON_AGE = _Metric(
    "ekbaar_recon_age_seconds",
    "Time since reconciliation last finished, or since installation.",
    _LAST_FINISHED.format(table="recon_runs", order="id"),
)


@dataclass(frozen=True, slots=True)
class _Collector:
    """One scrape's gauges, in the form that `generate_latest` takes."""

    gauges: list[GaugeMetricFamily]

    def collect(self) -> list[GaugeMetricFamily]:
        return self.gauges


class DatabaseMetrics:
    def __init__(self, database: Database, runtime: Runtime, settings: Settings) -> None:
        self._database = database
        self._runtime = runtime
        self._health = HealthStore(database, runtime, settings.providers)
        self._metrics = [*_METRICS]
        if settings.audit_nightly:
            self._metrics.append(_AUDIT_AGE)
        if settings.reconcile_daily:
            self._metrics.append(_RECON_AGE)
        self._has_kafka = settings.kafka is not None
        self._reader = Batcher(self._read)

    async def read(self) -> _Collector:
        try:
            gauges = await asyncio.wait_for(self._reader.submit(None), _TIMEOUT_SECONDS)
        except (Unavailable, TimeoutError):
            gauges = []
        is_up = GaugeMetricFamily(
            "ekbaar_database_up", "1 if the database answered this scrape.", bool(gauges)
        )
        return _Collector([is_up, *gauges])

    async def _read(self, callers: list[None]) -> list[list[GaugeMetricFamily]]:
        is_up = GaugeMetricFamily(
            "ekbaar_shard_up", "1 if the shard answered this scrape.", labels=("shard",)
        )
        rows: dict[_Metric, list[Record]] = defaultdict(list)
        for shard in await list_shards(self._database):
            found = await self._read_shard(shard)
            is_up.add_metric((str(shard.number),), found is not None)
            for metric, its_rows in (found or {}).items():
                rows[metric] += its_rows
        async with self._database.connection() as connection:
            for metric in self._metrics:
                rows[metric] += await connection.fetch(metric.query) if metric.query else []
            gauges = [is_up, *(self._gauge(metric, rows[metric]) for metric in self._metrics)]
            gauges += await self._relay(connection)
            is_frozen = await read_freeze(connection) is not None
        breakers, is_full = await self._health.read(_breakers), await is_disk_full(self._database)
        gauges += [
            GaugeMetricFamily("ekbaar_money_frozen", "1 while payouts and refunds are frozen.", is_frozen),
            breakers,
            GaugeMetricFamily("ekbaar_database_disk_full", "1 while it has no room.", is_full),
        ]
        return [gauges] * len(callers)

    async def _read_shard(self, shard: Shard) -> dict[_Metric, list[Record]] | None:
        """None if it does not answer."""
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(_SHARD_SECONDS if shard.is_distributed else None):
                fetch = InShard(shard, self._database).fetch
                return {each: await fetch(each.in_each_shard) for each in self._metrics if each.in_each_shard}
        return None

    def _gauge(self, metric: _Metric, rows: list[Record]) -> GaugeMetricFamily:
        values: dict[tuple[str, ...], float] = defaultdict(int)
        for *labels, value in rows:
            before = values[*labels,]
            is_time = isinstance(value, datetime)
            values[*labels,] = max(before, self._age_seconds(value)) if is_time else before + (value or 0)
        gauge = GaugeMetricFamily(metric.name, metric.description, labels=metric.labels)
        for its_labels, total in values.items():
            gauge.add_metric(its_labels, total)
        return gauge

    async def _relay(self, connection: Connection) -> list[GaugeMetricFamily]:
        """A relay that has started is reported even by a process that lacks Kafka's settings."""
        if lag := await relay_lag(connection):
            oldest_at = lag.oldest_at
        elif self._has_kafka:
            oldest_at = await connection.fetchval(_FIRST_PUBLISHED)
        else:
            return []
        description = "Age of the oldest published event that Kafka lacks."
        lag_seconds = self._age_seconds(oldest_at) if oldest_at else 0
        return [GaugeMetricFamily("ekbaar_relay_lag_seconds", description, lag_seconds)]

    def _age_seconds(self, time: datetime) -> float:
        return max((self._runtime.now() - time).total_seconds(), 0)


def _breakers(providers: Mapping[str, ProviderHealth], now: float) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily("ekbaar_breaker_open", "1 while it is open.", labels=("provider", "method"))
    for provider, health in providers.items():
        for method in Method:
            gauge.add_metric((provider, method), health.breaker(method).fault is not None)
    return gauge

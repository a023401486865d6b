"""The front page. Each figure links to the list of what it counts."""

from datetime import datetime, timedelta
from typing import NamedTuple

from ekbaar.app.console.charts import money_chart, rate, success_chart
from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.formats import format_capped_count, format_number, format_time, humanize
from ekbaar.app.console.pages.money import money_path
from ekbaar.app.console.pages.payment_lists import payments_path
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import page
from ekbaar.backoffice.queries import disputes, events, payouts, queues
from ekbaar.backoffice.queries.cover import read_cover
from ekbaar.backoffice.queries.payments import PaymentFilters, count_payments
from ekbaar.backoffice.recon.checks.findings import ReconCaseType
from ekbaar.backoffice.rollups import totals
from ekbaar.core.clock import IST, day_of, start_of_day
from ekbaar.core.methods import Method
from ekbaar.infra.access.operators import Role
from ekbaar.infra.db.pool import Connection
from ekbaar.payouts.pauses import ALL_SELLERS

_DAYS, _HOURS = 14, 24
_DAY, _HOUR = timedelta(days=1), timedelta(hours=1)
# Each group of pending payments, and the age at which it ends.
_AGES = {
    "Under 15 minutes": timedelta(minutes=15),
    "15 to 60 minutes": _HOUR,
    "1 to 24 hours": _DAY,
    "1 to 5 days": 5 * _DAY,
}
_OLDEST = "Over 5 days"


class Figure(NamedTuple):
    text: str
    path: str  # of the list behind it


@page("/", Role.SUPPORT)
async def show(ctx: RequestContext) -> Template:
    services, now = ctx.services, ctx.now()
    is_hourly, is_by_method = ctx.query.text("over") == "hours", ctx.query.text("by") == "method"
    labels, days = _hours(now) if is_hourly else _days(now), [day_of(start) for start in _days(now)]
    routes, runs = await services.router.routes(), await services.recon.page(None, 3)

    def series(method: Method | None, provider: str | None) -> tuple[str, str]:
        ended = PaymentFilters(status="ENDED", method=method, provider=provider, since=min(labels))
        return " at ".join(humanize(each) for each in (method, provider) if each), payments_path(ended)

    async with services.replica.connection(services.staff) as connection:
        flows = await totals.daily_cash_flows(connection, days)
        attempts = await totals.attempts_since(connection, min(labels), _HOUR if is_hourly else _DAY)
        by_route = success_chart(attempts, labels, lambda each: series(each.method, each.provider))
        open_cases = await queues.count_open_cases(connection)
        return Template(
            "today.html",
            disputes=await disputes.count_open(connection, now),
            own_cases=await queues.count_cases_of(connection, ctx.operator.id),
            unowned_cases=await queues.count_cases_of(connection, ""),
            flows=flows,
            money=money_chart(flows, lambda flow: money_path(flow, days[0], days[-1])),
            money_path=money_path,
            **_attempts_today(attempts, start_of_day(days[-1])),
            success=success_chart(
                attempts,
                labels,
                lambda each: series(each.method, None) if is_by_method else series(None, each.provider),
            ),
            routes=routes,
            route_rates={each.name: each for each in by_route.series},
            pending=await _pending_by_age(connection, now),
            lag=await events.read_lag(connection),
            backlogs=await events.list_backlogs(connection),
            recon=next((run for run in runs.items if run.finished_at), None),
            differences=sum(open_cases.get(kind, 0) for kind in ReconCaseType),
            cover=await read_cover(connection, services.settings),
            pause=await payouts.find_pause(connection, ALL_SELLERS),
        )


def _attempts_today(attempts: list[totals.AttemptCounts], midnight: datetime) -> dict[str, Figure]:
    def figure(text: str, status: str) -> Figure:
        return Figure(text, payments_path(PaymentFilters(status=status, since=midnight)))

    paid = sum(each.paid for each in attempts if each.start >= midnight)
    failed = sum(each.failed for each in attempts if each.start >= midnight)
    return {
        "rate": figure(rate(paid, paid + failed), "ENDED"),
        "paid": figure(format_number(paid), "PAID"),
        "failed": figure(format_number(failed), "FAILED"),
    }


async def _pending_by_age(connection: Connection, now: datetime) -> dict[str, Figure]:
    starts = [totals.start_of_slot(now - age) for age in _AGES.values()]
    counts, figures = await totals.pending_since(connection, starts), {}
    for label, since, before in zip(_AGES, starts, [None, *starts], strict=False):
        wanted = PaymentFilters(status="PENDING", since=since, before=before)
        figures[label] = Figure(format_number(counts[since]), payments_path(wanted))
    # The rollups of all history would be too many to add up.
    oldest = PaymentFilters(status="PENDING", before=starts[-1])
    count = await count_payments(connection, oldest)
    return figures | {_OLDEST: Figure(format_capped_count(count), payments_path(oldest))}


def _days(now: datetime) -> dict[datetime, str]:
    starts = [start_of_day(day_of(now) - back * _DAY) for back in reversed(range(_DAYS))]
    return {start: format_time(start, "d MMM") for start in starts}


def _hours(now: datetime) -> dict[datetime, str]:
    this_hour = now.astimezone(IST).replace(minute=0, second=0, microsecond=0)
    starts = [this_hour - back * _HOUR for back in reversed(range(_HOURS))]
    return {start: format_time(start, "HH:mm") for start in starts}

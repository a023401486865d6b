"""The front page."""

from datetime import datetime, timedelta

from ekbaar.app.console.charts import money_chart, rate, success_chart
from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.formats import format_time, humanize
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import page
from ekbaar.backoffice.queries import payouts, queues
from ekbaar.backoffice.queries.cover import read_cover
from ekbaar.backoffice.rollups import totals
from ekbaar.core.clock import IST, day_of, start_of_day
from ekbaar.infra.access.operators import Role
from ekbaar.payouts.pauses import ALL_SELLERS

_DAYS, _HOURS = 14, 24
_DAY, _HOUR = timedelta(days=1), timedelta(hours=1)
# Status checks end after five days. From then on, reconciliation finds any that was paid.
_AGES = {
    "Under 15 minutes": timedelta(minutes=15),
    "15 to 60 minutes": _HOUR,
    "1 to 24 hours": _DAY,
    "1 to 5 days": 5 * _DAY,
}


@page("/", Role.SUPPORT)
async def show(ctx: RequestContext) -> Template:
    services, now = ctx.services, ctx.now()
    is_hourly, is_by_method = ctx.query.text("over") == "hours", ctx.query.text("by") == "method"
    labels = _hours(now) if is_hourly else _days(now)
    routes, runs = await services.router.routes(), await services.recon.page(None, 3)
    async with services.replica.connection(services.staff) as connection:
        flows = await totals.daily_cash_flows(connection, [day_of(start) for start in _days(now)])
        attempts = await totals.attempts_since(connection, min(labels), _HOUR if is_hourly else _DAY)
        todays = [each for each in attempts if day_of(each.start) == day_of(now)]
        by_route = success_chart(
            attempts, labels, lambda each: f"{humanize(each.method)} at {humanize(each.provider)}"
        )
        return Template(
            "today.html",
            flows=flows,
            money=money_chart(flows),
            paid_today=(paid := sum(each.paid for each in todays)),
            rate_today=rate(paid, paid + sum(each.failed for each in todays)),
            success=success_chart(
                attempts, labels, lambda each: humanize(each.method if is_by_method else each.provider)
            ),
            routes=routes,
            route_rates={series.name: series for series in by_route.series},
            pending=dict(
                zip(_AGES, await totals.pending_by_age(connection, now, list(_AGES.values())), strict=True)
            ),
            lag=await queues.read_lag(connection),
            backlogs=await queues.list_backlogs(connection),
            recon=next((run for run in runs.items if run.finished_at), None),
            cover=await read_cover(connection, services.settings),
            pause=await payouts.find_pause(connection, ALL_SELLERS),
        )


def _days(now: datetime) -> dict[datetime, str]:
    starts = [start_of_day(day_of(now) - back * _DAY) for back in reversed(range(_DAYS))]
    return {start: format_time(start, "d MMM") for start in starts}


def _hours(now: datetime) -> dict[datetime, str]:
    this_hour = now.astimezone(IST).replace(minute=0, second=0, microsecond=0)
    starts = [this_hour - back * _HOUR for back in reversed(range(_HOURS))]
    return {start: format_time(start, "HH:mm") for start in starts}

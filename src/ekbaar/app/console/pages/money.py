"""The money that came in or went out over some days, entry by entry."""

from datetime import date, timedelta

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import page
from ekbaar.backoffice.queries.cash_flows import list_flow
from ekbaar.backoffice.rollups.totals import Flow, along, daily_cash_flows
from ekbaar.core.clock import day_of
from ekbaar.core.errors import Invalid
from ekbaar.infra.access.operators import Role
from ekbaar.ledger.statements import Period

_MAX_DAYS = 366


@page("/money", Role.SUPPORT)
async def show(ctx: RequestContext) -> Template:
    flow = ctx.query.choice("flow", list(Flow)) or Flow.IN
    last = ctx.query.day("to") or day_of(ctx.now())
    first = ctx.query.day("from") or last
    if not 0 <= (last - first).days < _MAX_DAYS:
        raise Invalid("from", "must be the last day, or up to a year before it")
    days = [first + timedelta(days=each) for each in range((last - first).days + 1)]
    async with ctx.snapshot() as connection:
        total_paise = sum(each.paise[flow] for each in await daily_cash_flows(connection, days))
        found = await list_flow(connection, flow, Period(first, last), ctx.cursor)
    return Template(
        "money.html", found=found, flow=flow, first=first, last=last, total_paise=total_paise, along=along
    )


def money_path(flow: Flow, first: date, last: date) -> str:
    return f"/money?flow={flow}&from={first}&to={last}"

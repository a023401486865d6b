"""Lists of payments, risk refusals and refunds."""

from datetime import timedelta

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import page
from ekbaar.backoffice.queries import payments
from ekbaar.core.methods import Method
from ekbaar.infra.access.operators import Role
from ekbaar.payments.records import RefundStatus
from ekbaar.risk.verdicts import Rule

_STATUSES = ("SUCCEEDED", "PENDING", "FAILED", "SURPLUS")
_OLDER_THAN = {"15 minutes": timedelta(minutes=15), "1 hour": timedelta(hours=1), "1 day": timedelta(days=1)}


@page("/payments", Role.SUPPORT)
async def show_payments(ctx: RequestContext) -> Template:
    query, age = ctx.query, ctx.query.choice("older", _OLDER_THAN)
    until = query.day("until") or (ctx.now() - _OLDER_THAN[age] if age else None)
    cursor = ctx.cursor or payments.cursor_at("pmt", until)
    status, method = query.choice("status", _STATUSES), query.choice("method", list(Method))
    async with ctx.connection() as connection:
        found = await payments.list_payments(connection, cursor, status, method, query.text("provider"))
    return Template(
        "payments.html", found=found, statuses=_STATUSES, methods=list(Method), ages=list(_OLDER_THAN)
    )


@page("/refusals", Role.SUPPORT)
async def show_refusals(ctx: RequestContext) -> Template:
    until, rule = ctx.query.day("until"), ctx.query.choice("rule", list(Rule))
    cursor = ctx.cursor or payments.cursor_at("rsk", until)
    async with ctx.connection() as connection:
        found = await payments.list_refusals(connection, cursor, rule, ctx.query.text("order_id"))
    return Template("refusals.html", found=found, rules=list(Rule))


@page("/refunds", Role.SUPPORT)
async def show_refunds(ctx: RequestContext) -> Template:
    until, status = ctx.query.day("until"), ctx.query.choice("status", list(RefundStatus))
    cursor = ctx.cursor or payments.cursor_at("ref", until)
    async with ctx.connection() as connection:
        found = await payments.list_refunds(connection, cursor, status, ctx.query.text("provider"))
    return Template("refunds.html", found=found, statuses=list(RefundStatus))

"""Lists of payments, risk refusals and refunds."""

from contextlib import suppress
from datetime import datetime, timedelta
from urllib.parse import urlencode

from msgspec import to_builtins

from ekbaar.app.console.context import Fields, RequestContext
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import page
from ekbaar.backoffice.queries import payments
from ekbaar.core.clock import end_of_day
from ekbaar.core.errors import Invalid
from ekbaar.core.methods import Method
from ekbaar.infra.access.operators import Role
from ekbaar.payments.records import RefundStatus
from ekbaar.risk.verdicts import Rule

_STATUS_NAMES = {"PAID": "Succeeded or surplus", "ENDED": "Not pending"}
_OLDER_THAN = {"15 minutes": timedelta(minutes=15), "1 hour": timedelta(hours=1), "1 day": timedelta(days=1)}


@page("/payments", Role.SUPPORT)
async def show_payments(ctx: RequestContext) -> Template:
    query, age = ctx.query, ctx.query.choice("older", _OLDER_THAN)
    until = query.day("until")
    ends = (
        _instant(query, "before"),
        end_of_day(until) if until else None,
        ctx.now() - _OLDER_THAN[age] if age else None,
    )
    wanted = payments.PaymentFilters(
        status=query.choice("status", payments.PAYMENT_STATUSES),
        method=query.choice("method", list(Method)),
        provider=query.text("provider"),
        since=_instant(query, "since"),
        before=min((each for each in ends if each), default=None),
    )
    async with ctx.connection() as connection:
        found = await payments.list_payments(connection, ctx.cursor, wanted)
    return Template(
        "payments.html",
        found=found,
        wanted=wanted,
        statuses=[(each, _STATUS_NAMES.get(each, each.capitalize())) for each in payments.PAYMENT_STATUSES],
        methods=list(Method),
        ages=list(_OLDER_THAN),
    )


def payments_path(wanted: payments.PaymentFilters) -> str:
    given = {name: value for name, value in to_builtins(wanted).items() if value}
    return f"/payments?{urlencode(given)}"


def _instant(query: Fields, name: str) -> datetime | None:
    if (text := query.text(name)) is None:
        return None
    with suppress(ValueError):
        if (instant := datetime.fromisoformat(text)).tzinfo and 2000 <= instant.year <= 2999:
            return instant
    raise Invalid(name, "must be a time, such as 2027-03-31T18:30:00Z")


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

"""Events, their delivery to subscribers, and sending them again."""

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.formats import format_number
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import ActionResult, action, page
from ekbaar.backoffice.queries import events
from ekbaar.backoffice.queries.search import find_order
from ekbaar.core.bodies import build_request
from ekbaar.core.errors import NotFound
from ekbaar.infra.access.operators import Role
from ekbaar.infra.events.outbox import EventType
from ekbaar.infra.events.subscribers import ReplayRequest


@page("/events", Role.SUPPORT)
async def show_all(ctx: RequestContext) -> Template:
    order_id, event_type = ctx.query.text("order_id"), ctx.query.choice("type", list(EventType))
    async with ctx.connection() as connection:
        checkout_ids = await find_order(connection, order_id) if order_id else None
        found = await events.list_events(
            connection, ctx.cursor, event_type, checkout_ids, ctx.query.text("seller_id")
        )
        return Template(
            "events.html", found=found, types=list(EventType), backlogs=await events.list_backlogs(connection)
        )


@page("/events/{id}", Role.SUPPORT)
async def show(ctx: RequestContext) -> Template:
    async with ctx.connection() as connection:
        event = await events.EVENTS.get(connection, ctx.id)
        return Template(
            "event.html", event=event, deliveries=await events.list_deliveries_of(connection, event)
        )


@action("/events/{id}/replay", Role.FINANCE, on_error=show)
async def replay_event(ctx: RequestContext) -> ActionResult:
    subscriber_id = ctx.form.required("subscriber_id")
    return ActionResult(f"/events/{ctx.id}", await _replay(ctx, subscriber_id, ctx.id, ctx.id), subscriber_id)


@page("/subscribers/{id}", Role.SUPPORT)
async def show_subscriber(ctx: RequestContext) -> Template:
    only_waiting = ctx.query.text("show") == "waiting"
    async with ctx.connection() as connection:
        for backlog in await events.list_backlogs(connection):
            if backlog.id == ctx.id:
                found = await events.list_deliveries(
                    connection, backlog.id, ctx.cursor, only_waiting=only_waiting
                )
                return Template("subscriber.html", subscriber=backlog, found=found)
    raise NotFound("subscriber", ctx.id)


@action("/subscribers/{id}/replay", Role.FINANCE, on_error=show_subscriber)
async def replay(ctx: RequestContext) -> ActionResult:
    only = ctx.form.text("event_id")
    first, last = only or ctx.form.required("from_event_id"), only or ctx.form.text("to_event_id")
    return ActionResult(f"/subscribers/{ctx.id}", await _replay(ctx, ctx.id, first, last), ctx.id)


async def _replay(ctx: RequestContext, subscriber_id: str, first: str, last: str | None) -> str:
    """Returns the notice."""
    request = build_request(ReplayRequest, from_event_id=first, to_event_id=last)
    replayed = await ctx.services.subscribers.replay(subscriber_id, request)
    rest = f" Go on from {replayed.next_event_id} for the rest." if replayed.next_event_id else ""
    return f"Events queued to be sent again: {format_number(replayed.queued)}.{rest}"

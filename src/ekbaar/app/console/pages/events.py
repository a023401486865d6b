"""Events, their delivery to subscribers, and sending them again."""

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.formats import format_number
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import ActionResult, action, page
from ekbaar.backoffice.queries import queues
from ekbaar.core.bodies import build_request
from ekbaar.core.errors import NotFound
from ekbaar.infra.access.operators import Role
from ekbaar.infra.events.outbox import EventType
from ekbaar.infra.events.subscribers import ReplayRequest


@page("/events", Role.SUPPORT)
async def show_all(ctx: RequestContext) -> Template:
    async with ctx.connection() as connection:
        found = await queues.EVENTS.page(
            connection, ctx.cursor, type=ctx.query.choice("type", list(EventType))
        )
        return Template(
            "events.html", found=found, types=list(EventType), backlogs=await queues.list_backlogs(connection)
        )


@page("/events/{id}", Role.SUPPORT)
async def show(ctx: RequestContext) -> Template:
    async with ctx.connection() as connection:
        return Template("event.html", event=await queues.EVENTS.get(connection, ctx.id))


@page("/subscribers/{id}", Role.FINANCE)
async def show_subscriber(ctx: RequestContext) -> Template:
    only_waiting = ctx.query.text("show") == "waiting"
    async with ctx.connection() as connection:
        for backlog in await queues.list_backlogs(connection):
            if backlog.id == ctx.id:
                found = await queues.list_deliveries(
                    connection, backlog.id, ctx.cursor, only_waiting=only_waiting
                )
                return Template("subscriber.html", subscriber=backlog, found=found)
    raise NotFound("subscriber", ctx.id)


@action("/subscribers/{id}/replay", Role.FINANCE, on_error=show_subscriber)
async def replay(ctx: RequestContext) -> ActionResult:
    only = ctx.form.text("event_id")
    request = build_request(
        ReplayRequest,
        from_event_id=only or ctx.form.required("from_event_id"),
        to_event_id=only or ctx.form.text("to_event_id"),
    )
    replayed = await ctx.services.subscribers.replay(ctx.id, request)
    rest = f" Go on from {replayed.next_event_id} for the rest." if replayed.next_event_id else ""
    notice = f"Events queued to be sent again: {format_number(replayed.queued)}.{rest}"
    return ActionResult(f"/subscribers/{ctx.id}", notice, ctx.id)

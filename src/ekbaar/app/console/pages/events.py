"""Events, their delivery to subscribers, and sending them again."""

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.formats import number
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import Done, action, page
from ekbaar.backoffice.queries import queues
from ekbaar.core.bodies import build_request
from ekbaar.core.errors import NotFound
from ekbaar.infra.access.operators import Role
from ekbaar.infra.events.outbox import EventType
from ekbaar.infra.events.subscribers import ReplayRequest


async def show_all(visit: RequestContext) -> Template:
    async with visit.reading() as connection:
        found = await queues.events(connection, visit.cursor, visit.query.choice("type", list(EventType)))
        return Template(
            "events.html", found=found, types=list(EventType), backlogs=await queues.backlogs(connection)
        )


async def show(visit: RequestContext) -> Template:
    async with visit.reading() as connection:
        return Template("event.html", event=await queues.event(connection, visit.id))


async def show_subscriber(visit: RequestContext) -> Template:
    only_waiting = visit.query.text("show") == "waiting"
    async with visit.reading() as connection:
        for backlog in await queues.backlogs(connection):
            if backlog.id == visit.id:
                found = await queues.deliveries(
                    connection, backlog.id, visit.cursor, only_waiting=only_waiting
                )
                return Template("subscriber.html", subscriber=backlog, found=found)
    raise NotFound("subscriber", visit.id)


async def replay(visit: RequestContext) -> Done:
    only = visit.form.text("event_id")
    request = build_request(
        ReplayRequest,
        from_event_id=only or visit.form.required("from_event_id"),
        to_event_id=only or visit.form.text("to_event_id"),
    )
    replayed = await visit.services.subscribers.replay(visit.id, request)
    rest = f" Go on from {replayed.next_event_id} for the rest." if replayed.next_event_id else ""
    return Done(
        f"/subscribers/{visit.id}",
        f"Events queued to be sent again: {number(replayed.queued)}.{rest}",
        visit.id,
    )


ROUTES = [
    page("/events", Role.SUPPORT, show_all),
    page("/events/{id}", Role.SUPPORT, show),
    page("/subscribers/{id}", Role.FINANCE, show_subscriber),
    action("/subscribers/{id}/replay", Role.FINANCE, replay, again=show_subscriber),
]

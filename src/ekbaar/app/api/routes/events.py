"""The event feed, subscribers and their deliveries."""

from typing import Annotated

from litestar import delete, get, post
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter

from ekbaar.app.api.request import DEFAULT_LIMIT, READ_OWN, ApiRequest, Cursor, Limit, needs
from ekbaar.core.paging import Page
from ekbaar.infra.access.keys import Scope
from ekbaar.infra.events.outbox import Event, EventType
from ekbaar.infra.events.subscribers import Delivery, Replay, ReplayRequest, SubscriberRequest, SubscriberView


@get("/events", opt=READ_OWN)
async def list_events(
    request: ApiRequest,
    checkout_id: FromQuery[str | None] = None,
    seller_id: FromQuery[str | None] = None,
    event_type: Annotated[EventType | None, QueryParameter(name="type")] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[Event]:
    """Oldest first. To follow the feed, pass the id of the last event that you saw as `cursor`."""
    async with request.reading() as connection:
        return await request.services.outbox.page(
            connection,
            checkout_id=checkout_id,
            seller_id=request.seller_filter(seller_id),
            event_type=event_type,
            cursor=cursor,
            limit=limit,
        )


@post("/subscribers", opt=needs(Scope.ADMIN))
async def add_subscriber(request: ApiRequest, data: JSONBody[SubscriberRequest]) -> SubscriberView:
    """Send events to a URL as Standard Webhooks. The reply shows the signing secret, once."""
    return await request.services.subscribers.add(data)


@get("/subscribers", opt=needs(Scope.ADMIN))
async def list_subscribers(
    request: ApiRequest, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[SubscriberView]:
    """Newest first."""
    async with request.reading() as connection:
        return await request.services.subscribers.page(connection, cursor, limit)


@delete("/subscribers/{subscriber_id:str}", opt=needs(Scope.ADMIN))
async def remove_subscriber(request: ApiRequest, subscriber_id: FromPath[str]) -> None:
    """Stop delivering to it. The events themselves stay."""
    await request.services.subscribers.remove(subscriber_id)


@get("/subscribers/{subscriber_id:str}/deliveries", opt=needs(Scope.ADMIN))
async def list_deliveries(
    request: ApiRequest,
    subscriber_id: FromPath[str],
    waiting: FromQuery[bool] = False,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[Delivery]:
    """Newest first. `waiting=true` gives those that it has yet to acknowledge."""
    async with request.reading() as connection:
        return await request.services.subscribers.deliveries(
            connection, subscriber_id, waiting=waiting, cursor=cursor, limit=limit
        )


@post("/subscribers/{subscriber_id:str}/replay", opt=needs(Scope.ADMIN), status_code=200)
async def replay_events(
    request: ApiRequest, subscriber_id: FromPath[str], data: JSONBody[ReplayRequest]
) -> Replay:
    """Send a range of events again, 10,000 at a time."""
    return await request.services.subscribers.replay(subscriber_id, data)

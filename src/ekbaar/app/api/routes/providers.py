"""Aggregators' webhooks, the inbox that stores them, and the health of each payment route."""

from litestar import get, post
from litestar.params import FromPath

from ekbaar.app.api.request import PUBLIC, ApiRequest, Cursor, OptionalLimit, needs, page_of
from ekbaar.core.paging import Page
from ekbaar.infra.access.keys import Scope
from ekbaar.providers.inbox.service import MessageView
from ekbaar.providers.payout_providers import payout_channel
from ekbaar.providers.routing import RouteView


@post("/webhooks/{provider:str}", opt=PUBLIC, status_code=200, hot=True)
async def receive_webhook(request: ApiRequest, provider: FromPath[str]) -> dict[str, bool]:
    """For the aggregator to call, with its own body and signature."""
    await request.services.inbox.receive(provider, request.headers, await request.body())
    return {"received": True}


@post("/webhooks/{provider:str}/payouts", opt=PUBLIC, status_code=200)
async def receive_payout_webhook(request: ApiRequest, provider: FromPath[str]) -> dict[str, bool]:
    """For the aggregator's payout product to call. It signs with other secrets than the gateway."""
    await request.services.inbox.receive(payout_channel(provider), request.headers, await request.body())
    return {"received": True}


@get("/inbox/{message_id:str}", opt=needs(Scope.ADMIN))
async def get_message(request: ApiRequest, message_id: FromPath[str]) -> MessageView:
    """A stored webhook, less contacts and card details. Its `signature` is verified again with today's secrets."""
    return await request.services.inbox.get(message_id)


@post("/inbox/{message_id:str}/retry", opt=needs(Scope.ADMIN), status_code=200)
async def retry_message(request: ApiRequest, message_id: FromPath[str]) -> MessageView:
    """Handle a webhook again."""
    return await request.services.inbox.retry(message_id)


@get("/routes", opt=needs(Scope.READ))
async def list_routes(
    request: ApiRequest, cursor: Cursor = None, limit: OptionalLimit = None
) -> Page[RouteView]:
    """Each method at each aggregator, with the state of its breaker."""
    return page_of(await request.services.router.routes(), cursor, limit)

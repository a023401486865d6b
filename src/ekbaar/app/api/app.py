"""The Litestar application: every API route, and the pay page."""

from functools import cache
from types import ModuleType
from typing import Any

from litestar import Litestar, Request, Response, Router
from litestar.handlers import HTTPRouteHandler

from ekbaar.app.api.guard import guard
from ekbaar.app.api.problems import problem_response
from ekbaar.app.api.request import ApiRequest
from ekbaar.app.api.routes import (
    cases,
    controls,
    disputes,
    erasures,
    events,
    fees,
    ledger,
    month_end,
    opening_balances,
    payments,
    payouts,
    providers,
    recon,
    reports,
    saved_cards,
    seller_orders,
    sellers,
    waiting_room,
)
from ekbaar.app.api.schema import docs_page
from ekbaar.app.api.schema.document import openapi_config
from ekbaar.app.pay_page import routes as pay_page

_MAX_BODY_BYTES = 1_000_000
# Each module of handlers, with its section of the OpenAPI document.
_TAGS = {
    payments: "Payments",
    disputes: "Disputes",
    saved_cards: "Saved cards",
    sellers: "Sellers",
    fees: "Sellers",
    seller_orders: "Payouts",
    payouts: "Payouts",
    controls: "Controls",
    recon: "Reconciliation",
    ledger: "Ledger",
    reports: "Reports",
    month_end: "Month end",
    opening_balances: "Moving in",
    events: "Events",
    cases: "Cases",
    providers: "Aggregators",
    waiting_room: "Waiting room",
    erasures: "Erasures",
}


@cache
def create_app() -> Litestar:
    """It holds no installation's state: each request carries its `Services` in the ASGI scope."""
    return Litestar(
        [*(_router(module, tag) for module, tag in _TAGS.items()), pay_page.router, docs_page.show],
        request_class=ApiRequest,
        before_request=guard,  # Litestar's `guards` would copy the handler for every request.
        exception_handlers={Exception: _handle_error},
        request_max_body_size=_MAX_BODY_BYTES,
        openapi_config=openapi_config(),
        logging_config=None,
    )


def _handle_error(request: Request[Any, Any, Any], error: Exception) -> Response[Any]:
    """A link that is cut short matches no route, and its buyer should still get a page."""
    is_for_buyer = f"{request.scope['path']}/".startswith("/pay/")
    return (pay_page.handle_error if is_for_buyer else problem_response)(request, error)


def _router(module: ModuleType, tag: str) -> Router:
    handlers = [each for each in vars(module).values() if isinstance(each, HTTPRouteHandler)]
    return Router("/v1", tags=[tag], route_handlers=handlers)

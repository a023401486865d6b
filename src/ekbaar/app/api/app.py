"""The Litestar application: every API route, and the pay page."""

from functools import cache

from litestar import Litestar

from ekbaar.app.api import (
    cases,
    controls,
    disputes,
    erasures,
    events,
    ledger,
    opening_balances,
    payments,
    payouts,
    providers,
    recon,
    reports,
    saved_cards,
    sellers,
    waiting_room,
)
from ekbaar.app.api.guard import guard
from ekbaar.app.api.openapi import openapi_config
from ekbaar.app.api.problems import problem_response
from ekbaar.app.api.request import ApiRequest
from ekbaar.app.pay_page import routes as pay_page

_MAX_BODY_BYTES = 1_000_000


@cache
def create_app() -> Litestar:
    """It holds no installation's state: each request carries its `Services` in the ASGI scope."""
    modules = (
        payments,
        disputes,
        saved_cards,
        sellers,
        payouts,
        controls,
        recon,
        ledger,
        reports,
        opening_balances,
        events,
        cases,
        providers,
        waiting_room,
        erasures,
        pay_page,
    )
    return Litestar(
        [module.router for module in modules],
        request_class=ApiRequest,
        before_request=guard,  # Litestar's `guards` would copy the handler for every request.
        exception_handlers={Exception: problem_response},
        request_max_body_size=_MAX_BODY_BYTES,
        openapi_config=openapi_config(),
        logging_config=None,
    )

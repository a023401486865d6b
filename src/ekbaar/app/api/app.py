"""The application: its routes, and its description of itself."""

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
from ekbaar.app.api.openapi import openapi_config
from ekbaar.app.api.problems import problem_response
from ekbaar.app.api.request import MAX_BODY_BYTES, ApiRequest, guard
from ekbaar.app.pay_page import routes as pay_page


@cache
def create_app() -> Litestar:
    """It holds nothing of any one installation: each call brings its `Services` in its scope."""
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
        before_request=guard,  # As one of `guards`, it would be given a new copy of the handler for each call.
        exception_handlers={Exception: problem_response},
        request_max_body_size=MAX_BODY_BYTES,
        openapi_config=openapi_config(),
        logging_config=None,
    )

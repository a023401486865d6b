"""The pay page's routes. Only a POST starts a payment, and nothing that a browser sends can set its result."""

import re
from functools import partial
from math import ceil
from typing import Any
from urllib.parse import urlencode, urlsplit

from litestar import HttpMethod, Response, Router, get, post, route
from litestar.response import Redirect

from ekbaar.app.api.problems import problem_response
from ekbaar.app.api.request import PUBLIC, ApiRequest
from ekbaar.app.pay_page import rendering, screens
from ekbaar.app.pay_page.rendering import LANGUAGE_COOKIE, PRIVATE_HEADERS, choose_language, render
from ekbaar.app.pay_page.screens import Screen, Stage
from ekbaar.app.pay_page.translations import TRANSLATIONS
from ekbaar.core.errors import ApiError, Invalid, TooManyRequests, Unavailable
from ekbaar.core.methods import Method
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.buyer_messages import buyer_message
from ekbaar.payments.contacts import next_action_of
from ekbaar.payments.errors import RequestInProgress
from ekbaar.payments.records import Payment
from ekbaar.payments.requests import PayRequest
from ekbaar.payments.views import pay_url, payment_view
from ekbaar.providers.routing import NoRoute
from ekbaar.providers.toolkit.upi_apps import app_links

# The application that the page's idempotency keys are scoped to.
_APPLICATION = "pay page"
# NPCI's cap on an ordinary merchant payment. Some kinds of merchant have a higher one, so UPI is still offered.
_UPI_CAP_PAISE = 1_00_000_00
_MAX_FORM_BYTES = 1000
_IOS = re.compile("iPhone|iPad|iPod")


@get("/")
async def show(request: ApiRequest) -> Response[str]:
    aggregate = await _load_aggregate(request)
    screen = _screen(request, aggregate, request.query_params.get("payment"))
    page = render(request, "checkout.html", await _context(request, aggregate, screen))
    page.set_cookie(
        LANGUAGE_COOKIE,
        choose_language(request),
        path=_path(request, aggregate),
        secure=pay_url(aggregate.checkout, request.services.settings).startswith("https:"),
        httponly=True,
        samesite="lax",
    )
    return page


@get("/news")
async def poll(request: ApiRequest) -> Response[Any]:
    """The parts of the page that change, or 204 if the browser's version is current."""
    aggregate = await _load_aggregate(request)
    screen = _screen(request, aggregate, request.query_params.get("payment"))
    if request.query_params.get("version") == screens.version_of(aggregate, screen):
        return Response(None, status_code=204, headers=PRIVATE_HEADERS)
    return render(request, "update.html", await _context(request, aggregate, screen))


@post("/", request_max_body_size=_MAX_FORM_BYTES)
async def start_payment(request: ApiRequest) -> Response[Any]:
    aggregate = await _load_aggregate(request)
    method, seen = await _parse_form(request)
    screen = _screen(request, aggregate)
    if screen.stage is Stage.QUEUING:
        page = render(request, "checkout.html", await _context(request, aggregate, screen), status=429)
        page.set_header("Retry-After", str(_wait_seconds(request, aggregate)))
        return page
    if not screens.may_start(aggregate, screen, method, seen):
        return _redirect(_link(request, aggregate))

    # Repeated taps share a key until an attempt changes status, so a tap after a failure starts a new attempt.
    key = f"{aggregate.checkout.id}:{method}:{sum(len(each.history) for each in aggregate.all(Payment))}"
    try:
        paying = await request.services.attempts.pay(
            _APPLICATION, key, aggregate.checkout.id, PayRequest(method=method)
        )
    except RequestInProgress:
        return _redirect(_link(request, aggregate))
    except ApiError as error:
        must_wait = isinstance(error, TooManyRequests | Unavailable) and not isinstance(error, NoRoute)
        return _redirect(_link(request, aggregate, refused="too_soon" if must_wait else "1"))
    payment = paying.payment
    if payment.next_action and payment.next_action.type == "redirect":
        return _redirect(_link(request, aggregate, f"/go/{payment.id}"))
    return _redirect(_link(request, aggregate, payment=payment.id))


@get("/go/{payment_id:str}")
async def launch_hosted_page(request: ApiRequest) -> Response[Any]:
    aggregate = await _load_aggregate(request)
    payment = aggregate.get(Payment, request.path_params["payment_id"])
    screen = _screen(request, aggregate, payment.id)
    if not (screen.takes_payment and payment.is_hosted and aggregate.is_payable(payment)):
        return _redirect(_link(request, aggregate))
    context = {
        "script": request.services.router.connectors[payment.provider].launch_script,
        "checkout": aggregate.checkout,
        "screen": screen,
        "back": _link(request, aggregate, payment=payment.id),
    }
    return render(
        request, "launch.html", context, next_action=next_action_of(request.services.vault, payment)
    )


@route("/back", http_method=[HttpMethod.GET, HttpMethod.POST])
async def return_from_hosted_page(request: ApiRequest) -> Redirect:
    """The aggregator's return parameters can be forged, so they are not read.

    The buyer goes back to where they chose how to pay: this page if they have its cookie, and otherwise the shop.
    """
    aggregate = await _load_aggregate(request)
    if aggregate.checkout.return_url is None or LANGUAGE_COOKIE in request.cookies:
        return _redirect(_path(request, aggregate))
    if request.method == "POST":
        # A POST from another site comes without the cookie. The GET that follows it does not.
        return _redirect(f"{_path(request, aggregate)}/back")
    return _redirect(aggregate.checkout.return_url)


def _handle_error(request: Any, error: Exception) -> Response[str]:
    problem = problem_response(request, error)
    return rendering.error_page(request, problem.status_code or 500, problem.headers.get("Retry-After"))


async def _load_aggregate(request: ApiRequest) -> CheckoutAggregate:
    named = request.path_params
    return await request.services.checkouts.get_for_buyer(named["checkout_id"], named["token"])


def _screen(request: ApiRequest, aggregate: CheckoutAggregate, chosen_id: str | None = None) -> Screen:
    return screens.choose_screen(aggregate, request.services.runtime.now(), chosen_id)


def _wait_seconds(request: ApiRequest, aggregate: CheckoutAggregate) -> int:
    now = request.services.runtime.now()
    return ceil(((aggregate.checkout.waiting_until(now) or now) - now).total_seconds())


async def _parse_form(request: ApiRequest) -> tuple[Method, int]:
    """The method, and how many attempts the checkout had when the form was rendered."""
    form = await request.form()
    try:
        return Method(str(form.get("method"))), int(str(form.get("seen")))
    except ValueError:
        raise Invalid("body", "is not this page's form") from None


async def _context(request: ApiRequest, aggregate: CheckoutAggregate, screen: Screen) -> dict[str, object]:
    services, payment = request.services, screen.payment
    routes = await services.router.routes() if screen.takes_payment else []
    # An attempt that is still payable needs no usable route.
    working = {each.method for each in routes if each.is_usable}
    working |= {each.method for each in aggregate.all(Payment) if each.method and aggregate.is_payable(each)}
    shown = {"payment": payment.id} if payment else {}
    poll_link = _link(request, aggregate, "/news", version=screens.version_of(aggregate, screen), **shown)
    return {
        "checkout": aggregate.checkout,
        "screen": screen,
        "payment": payment and payment_view(aggregate, payment, services.settings),
        "message": partial(buyer_message, aggregate, gettext=TRANSLATIONS[choose_language(request)].gettext),
        "surplus_payments": screens.surplus_payments(aggregate),
        "has_unresolved_attempt": bool(screens.unresolved_attempts(aggregate)),
        "methods": [method for method in Method if method in working],
        "is_over_upi_cap": aggregate.checkout.amount_paise > _UPI_CAP_PAISE,
        "app_links": _app_links(request, screen),
        "refused": request.query_params.get("refused"),
        "wait_seconds": _wait_seconds(request, aggregate),
        "seen": len(aggregate.all(Payment)),
        "link": partial(_link, request, aggregate, "", **shown),
        "poll_link": poll_link if screens.may_change(aggregate, screen) else "",
        "sandbox_link": _sandbox_link(request, aggregate, screen),
    }


def _app_links(request: ApiRequest, screen: Screen) -> dict[str, str]:
    """For iOS only. Android shows its own app chooser."""
    is_ios = _IOS.search(request.headers.get("user-agent", ""))
    if not (is_ios and screen.payment and screen.stage is Stage.UPI_APP):
        return {}
    next_action = next_action_of(request.services.vault, screen.payment)
    return app_links(next_action) if next_action else {}


def _sandbox_link(request: ApiRequest, aggregate: CheckoutAggregate, screen: Screen) -> str | None:
    """The sandbox's page for approving or declining the attempt. Only a dev stack has one."""
    unresolved = screens.unresolved_attempts(aggregate)
    if request.sandbox_bank_url is None or not unresolved or aggregate.successful_payment:
        return None
    payment = screen.payment if screen.payment in unresolved else unresolved[-1]
    back = f"{pay_url(aggregate.checkout, request.services.settings)}?payment={payment.id}"
    return f"{request.sandbox_bank_url}?{urlencode({'reference': payment.id, 'back': back})}"


def _path(request: ApiRequest, aggregate: CheckoutAggregate) -> str:
    """The path as the browser sees it, which may differ from ours behind a proxy."""
    return urlsplit(pay_url(aggregate.checkout, request.services.settings)).path


def _link(request: ApiRequest, aggregate: CheckoutAggregate, below: str = "", /, **query: str) -> str:
    """Includes the language, for a browser that keeps no cookies."""
    return f"{_path(request, aggregate)}{below}?{urlencode({'lang': choose_language(request), **query})}"


def _redirect(url: str) -> Redirect:
    return Redirect(url, status_code=303, headers=PRIVATE_HEADERS)


router = Router(
    "/pay/{checkout_id:str}/{token:str}",
    opt=PUBLIC,
    include_in_schema=False,
    exception_handlers={Exception: _handle_error},
    route_handlers=[show, poll, start_payment, launch_hosted_page, return_from_hosted_page],
)

"""The pay page's routes. Only a POST starts a payment, and nothing that a browser sends can set its result."""

import re
from functools import partial
from hashlib import sha256
from math import ceil
from typing import Any
from urllib.parse import urlencode, urlsplit

from litestar import HttpMethod, Response, Router, get, post, route
from litestar.response import Redirect

from ekbaar.app.api.problems import problem_response
from ekbaar.app.api.request import PUBLIC, ApiRequest
from ekbaar.app.pay_page import rendering, screens
from ekbaar.app.pay_page.rendering import (
    LANGUAGE_COOKIE,
    PRIVATE_HEADERS,
    choose_language,
    render,
    usual_language,
)
from ekbaar.app.pay_page.screens import Screen, Stage
from ekbaar.core.errors import ApiError, Invalid, TooManyRequests, Unavailable
from ekbaar.core.methods import Method
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.buyer_messages import paragraphs
from ekbaar.payments.contacts import next_action_of
from ekbaar.payments.errors import RequestInProgress
from ekbaar.payments.languages import first_known
from ekbaar.payments.records import Payment, PaymentStatus
from ekbaar.payments.requests import PayRequest, fingerprint
from ekbaar.payments.views import pay_url, payment_view
from ekbaar.providers.routing import NoRoute
from ekbaar.providers.toolkit.upi_apps import app_links

# The application that the page's idempotency keys are scoped to.
_APPLICATION = "pay page"
# NPCI's cap on an ordinary merchant payment. Some kinds of merchant have a higher one, so UPI is still offered.
_UPI_CAP_PAISE = 1_00_000_00
_MAX_FORM_BYTES = 1000
# That the buyer has seen this checkout's page, and so should come back to it.
_OPENED_COOKIE = "pay_opened"
_A_YEAR_SECONDS = 365 * 24 * 3600
_IOS = re.compile("iPhone|iPad|iPod")


@get("/")
async def show(request: ApiRequest) -> Response[str]:
    aggregate = await _load_aggregate(request)
    screen = _screen(request, aggregate, request.query_params.get("payment"))
    language, path = _language(request, aggregate), _path(request, aggregate)
    page = render(request, "checkout.html", await _context(request, aggregate, screen), language)
    is_secure = pay_url(aggregate.checkout, request.services.settings).startswith("https:")
    set_cookie = partial(page.set_cookie, secure=is_secure, httponly=True, samesite="lax")
    set_cookie(_OPENED_COOKIE, "1", path=path)
    if language != usual_language(request, aggregate.checkout.language):
        set_cookie(LANGUAGE_COOKIE, language, path=path.rsplit("/", 2)[0], max_age=_A_YEAR_SECONDS)
    return page


@get("/news")
async def poll(request: ApiRequest) -> Response[Any]:
    """The parts of the page that change, or 204 if the browser's version is current."""
    aggregate = await _load_aggregate(request)
    screen = _screen(request, aggregate, request.query_params.get("payment"))
    context = await _context(request, aggregate, screen)
    if request.query_params.get("version") == context["version"]:
        return Response(None, status_code=204, headers=PRIVATE_HEADERS)
    return render(request, "update.html", context, _language(request, aggregate))


@post("/", request_max_body_size=_MAX_FORM_BYTES)
async def start_payment(request: ApiRequest) -> Response[Any]:
    aggregate = await _load_aggregate(request)
    method, seen = await _parse_form(request)
    screen, language, services = _screen(request, aggregate), _language(request, aggregate), request.services
    if screen.stage is Stage.QUEUING:
        page = render(
            request, "checkout.html", await _context(request, aggregate, screen), language, status=429
        )
        page.set_header("Retry-After", str(_wait_seconds(request, aggregate)))
        return page
    if not screens.may_start(aggregate, screen, method, seen):
        return _redirect(_link(request, aggregate))

    # Repeated taps share a key until an attempt changes or a breaker opens, when another attempt may be needed.
    steps = fingerprint([(len(each.history), each.resumed_at) for each in aggregate.all(Payment)])
    key = ":".join(
        [aggregate.checkout.id, method, steps, *await services.attempts.down_for(aggregate, method)]
    )
    try:
        if language != first_known(aggregate.checkout.language):  # The notifier writes in it.
            await services.checkouts.choose_language(aggregate.checkout.id, language)
        paying = await services.attempts.pay(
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
    next_action = next_action_of(request.services.vault, payment)
    return render(request, "launch.html", context, _language(request, aggregate), next_action=next_action)


@route("/back", http_method=[HttpMethod.GET, HttpMethod.POST])
async def return_from_hosted_page(request: ApiRequest) -> Redirect:
    """The aggregator's return parameters can be forged, so they are not read.

    The buyer goes back to where they chose how to pay: this page if they have its cookie, and otherwise the shop.
    """
    aggregate = await _load_aggregate(request)
    if aggregate.checkout.return_url is None or _OPENED_COOKIE in request.cookies:
        return _redirect(_path(request, aggregate))
    if request.method == "POST":
        # A POST from another site comes without the cookie. The GET that follows it does not.
        return _redirect(f"{_path(request, aggregate)}/back")
    return _redirect(aggregate.checkout.return_url)


def handle_error(request: Any, error: Exception) -> Response[str]:
    problem = problem_response(request, error)
    return rendering.error_page(request, problem.status_code or 500, problem.headers.get("Retry-After"))


async def _load_aggregate(request: ApiRequest) -> CheckoutAggregate:
    named = request.path_params
    return await request.services.checkouts.get_for_buyer(named["checkout_id"], named["token"])


def _screen(request: ApiRequest, aggregate: CheckoutAggregate, chosen_id: str | None = None) -> Screen:
    return screens.choose_screen(aggregate, request.services.runtime.now(), chosen_id)


def _language(request: ApiRequest, aggregate: CheckoutAggregate) -> str:
    return choose_language(request, aggregate.checkout.language)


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
    methods, told = (
        screens.working_methods(aggregate, routes),
        paragraphs(screen.status, _language(request, aggregate)),
    )
    shown = {"payment": payment.id} if payment else {}
    # It changes whenever an open page is out of date.
    version = sha256(
        repr((screen.stage, aggregate.checkout.admit_at, shown, methods, told)).encode()
    ).hexdigest()[:16]
    poll_link = _link(request, aggregate, "/news", version=version, **shown)
    return {
        "checkout": aggregate.checkout,
        "screen": screen,
        "payment": payment and payment_view(aggregate, payment, services.settings),
        "paragraphs": told,
        "methods": methods,
        "version": version,
        "is_over_upi_cap": aggregate.checkout.amount_paise > _UPI_CAP_PAISE,
        "app_links": _app_links(request, screen),
        "refused": request.query_params.get("refused"),
        "wait_seconds": _wait_seconds(request, aggregate),
        "seen": len(aggregate.all(Payment)),
        "link": partial(_link, request, aggregate, "", **shown),
        "poll_link": poll_link if screen.status.may_change else "",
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
    unresolved = [
        each
        for each in aggregate.all(Payment)
        if each.next_action_issued and each.status is PaymentStatus.PENDING
    ]
    if request.sandbox_bank_url is None or not unresolved:
        return None
    payment = screen.payment if screen.payment in unresolved else unresolved[-1]
    back = f"{pay_url(aggregate.checkout, request.services.settings)}?payment={payment.id}"
    return f"{request.sandbox_bank_url}?{urlencode({'reference': payment.id, 'back': back})}"


def _path(request: ApiRequest, aggregate: CheckoutAggregate) -> str:
    """The path as the browser sees it, which may differ from ours behind a proxy."""
    return urlsplit(pay_url(aggregate.checkout, request.services.settings)).path


def _link(request: ApiRequest, aggregate: CheckoutAggregate, below: str = "", /, **query: str) -> str:
    """Includes the language, for a browser that keeps no cookies."""
    return f"{_path(request, aggregate)}{below}?{urlencode({'lang': _language(request, aggregate), **query})}"


def _redirect(url: str) -> Redirect:
    return Redirect(url, status_code=303, headers=PRIVATE_HEADERS)


router = Router(
    "/pay/{checkout_id:str}/{token:str}",
    opt=PUBLIC,
    include_in_schema=False,
    route_handlers=[show, poll, start_payment, launch_hosted_page, return_from_hosted_page],
)

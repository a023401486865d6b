"""The page's addresses. Only a POST starts a payment, and nothing that a browser sends can end one."""

import re
from functools import partial
from math import ceil
from typing import Any, cast
from urllib.parse import urlencode, urlsplit

from litestar import HttpMethod, Request, Response, Router, get, post, route
from litestar.response import Redirect

from ekbaar.app.api.calls import PUBLIC, Call
from ekbaar.app.api.problems import as_problem
from ekbaar.app.pay_page.rendering import LANGUAGE_COOKIE, PRIVATE, error_page, language_of, render
from ekbaar.app.pay_page.screens import (
    Screen,
    Stage,
    in_doubt,
    may_change,
    may_start,
    refunded_extras,
    screen_of,
    version_of,
)
from ekbaar.core.errors import Invalid, Refusal, TooSoon, Unavailable
from ekbaar.core.methods import Method
from ekbaar.payments.buyer_messages import buyer_message
from ekbaar.payments.records import Payment
from ekbaar.payments.refusals import RequestInProgress
from ekbaar.payments.requests import PayRequest
from ekbaar.payments.sale import Sale
from ekbaar.payments.views import pay_url, payment_view
from ekbaar.providers.routing import NoRoute
from ekbaar.providers.upi_apps import app_links

# Whom the page's idempotency keys belong to.
_APPLICATION = "pay page"
# NPCI's cap on an ordinary merchant payment. Some kinds of merchant have a higher one, so UPI is still offered.
_UPI_CAP_PAISE = 1_00_000_00
_MAX_FORM_BYTES = 1000
_IOS = re.compile("iPhone|iPad|iPod")


@get("/")
async def show(request: Call) -> Response[str]:
    sale = await _sale(request)
    screen = _screen(request, sale, request.query_params.get("payment"))
    page = render(request, "checkout.html", await _facts(request, sale, screen))
    page.set_cookie(
        LANGUAGE_COOKIE,
        language_of(request),
        path=_path(request, sale),
        secure=pay_url(sale.checkout, request.services.settings).startswith("https:"),
        httponly=True,
        samesite="lax",
    )
    return page


@get("/news")
async def tell_news(request: Call) -> Response[Any]:
    """The parts of the page that change, or 204 while the version that the browser has is current."""
    sale = await _sale(request)
    screen = _screen(request, sale, request.query_params.get("payment"))
    if request.query_params.get("version") == version_of(sale, screen):
        return Response(None, status_code=204, headers=PRIVATE)
    return render(request, "news.html", await _facts(request, sale, screen))


@post("/", request_max_body_size=_MAX_FORM_BYTES)
async def start_payment(request: Call) -> Response[Any]:
    sale = await _sale(request)
    method, seen = await _choice(request)
    screen = _screen(request, sale)
    if screen.stage is Stage.QUEUING:
        page = render(request, "checkout.html", await _facts(request, sale, screen), status=429)
        page.set_header("Retry-After", str(_wait_seconds(request, sale)))
        return page
    if not may_start(sale, screen, method, seen):
        return _redirect(_link(request, sale))

    # Taps share a key until some attempt moves, so that a try after a failure is a new one.
    key = f"{sale.checkout.id}:{method}:{sum(len(each.history) for each in sale.all(Payment))}"
    try:
        paying = await request.services.attempts.pay(
            _APPLICATION, key, sale.checkout.id, PayRequest(method=method)
        )
    except RequestInProgress:
        return _redirect(_link(request, sale))
    except Refusal as refusal:
        must_wait = isinstance(refusal, TooSoon | Unavailable) and not isinstance(refusal, NoRoute)
        return _redirect(_link(request, sale, refused="too_soon" if must_wait else "1"))
    payment = paying.payment
    if payment.next_action and payment.next_action.type == "redirect":
        return _redirect(_link(request, sale, f"/go/{payment.id}"))
    return _redirect(_link(request, sale, payment=payment.id))


@get("/go/{payment_id:str}")
async def hand_over(request: Call) -> Response[Any]:
    sale = await _sale(request)
    payment = sale.get(Payment, request.path_params["payment_id"])
    screen = _screen(request, sale, payment.id)
    if not (screen.takes_payment and payment.is_hosted and sale.is_payable(payment)):
        return _redirect(_link(request, sale))
    facts = {
        "script": request.services.router.connectors[payment.provider].handover_script,
        "checkout": sale.checkout,
        "screen": screen,
        "back": _link(request, sale, payment=payment.id),
    }
    return render(request, "handover.html", facts, handover=payment.handover)


@route("/back", http_method=[HttpMethod.GET, HttpMethod.POST])
async def come_back(request: Call) -> Redirect:
    """Whatever the browser brings back from the aggregator proves nothing, so it is not read.

    The buyer goes back to where they chose how to pay: this page if they have its cookie, and else the shop.
    """
    sale = await _sale(request)
    if sale.checkout.return_url is None or LANGUAGE_COOKIE in request.cookies:
        return _redirect(_path(request, sale))
    if request.method == "POST":
        # A POST from another site comes without the cookie. The GET that follows it does not.
        return _redirect(f"{_path(request, sale)}/back")
    return _redirect(sale.checkout.return_url)


def _apologise(request: Request[Any, Any, Any], error: Exception) -> Response[str]:
    problem = as_problem(request, error)
    return error_page(cast(Call, request), problem.status_code or 500, problem.headers.get("Retry-After"))


async def _sale(request: Call) -> Sale:
    named = request.path_params
    return await request.services.checkouts.for_buyer(named["checkout_id"], named["token"])


def _screen(request: Call, sale: Sale, chosen_id: str | None = None) -> Screen:
    return screen_of(sale, request.services.sources.now(), chosen_id)


def _wait_seconds(request: Call, sale: Sale) -> int:
    now = request.services.sources.now()
    return ceil(((sale.checkout.turn_after(now) or now) - now).total_seconds())


async def _choice(request: Call) -> tuple[Method, int]:
    """The method, and how many attempts there were when the form was drawn."""
    form = await request.form()
    try:
        return Method(str(form.get("method"))), int(str(form.get("seen")))
    except ValueError:
        raise Invalid("body", "is not this page's form") from None


async def _facts(request: Call, sale: Sale, screen: Screen) -> dict[str, object]:
    services, payment = request.services, screen.payment
    routes = await services.router.routes() if screen.takes_payment else []
    # An attempt that the buyer already holds needs no route.
    working = {each.method for each in routes if each.is_usable}
    working |= {each.method for each in sale.all(Payment) if sale.is_payable(each)}
    shown = {"payment": payment.id} if payment else {}
    news_link = _link(request, sale, "/news", version=version_of(sale, screen), **shown)
    return {
        "checkout": sale.checkout,
        "screen": screen,
        "payment": payment and payment_view(sale, payment, services.settings),
        "message": partial(buyer_message, sale, language=language_of(request)),
        "extras": refunded_extras(sale),
        "is_in_doubt": bool(in_doubt(sale)),
        "methods": [method for method in Method if method in working],
        "is_over_upi_cap": sale.checkout.amount_paise > _UPI_CAP_PAISE,
        "app_links": _app_links(request, screen),
        "refused": request.query_params.get("refused"),
        "wait_seconds": _wait_seconds(request, sale),
        "seen": len(sale.all(Payment)),
        "link": partial(_link, request, sale, "", **shown),
        "news_link": news_link if may_change(sale, screen) else "",
        "rehearsal_link": _rehearsal_link(request, sale, screen),
    }


def _app_links(request: Call, screen: Screen) -> dict[str, str]:
    """Android offers the buyer a choice of apps by itself."""
    handover = screen.payment.handover if screen.payment and screen.stage is Stage.UPI_APP else None
    return app_links(handover) if handover and _IOS.search(request.headers.get("user-agent", "")) else {}


def _rehearsal_link(request: Call, sale: Sale, screen: Screen) -> str | None:
    """Where a person can play the buyer's bank. Only a dev stack has such a place."""
    unsettled = in_doubt(sale)
    if request.rehearsal_url is None or not unsettled or sale.success:
        return None
    payment = screen.payment if screen.payment in unsettled else unsettled[-1]
    back = f"{pay_url(sale.checkout, request.services.settings)}?payment={payment.id}"
    return f"{request.rehearsal_url}?{urlencode({'reference': payment.id, 'back': back})}"


def _path(request: Call, sale: Sale) -> str:
    """As the browser sees it, which behind a proxy need not be as we do."""
    return urlsplit(pay_url(sale.checkout, request.services.settings)).path


def _link(request: Call, sale: Sale, below: str = "", /, **query: str) -> str:
    """It names the language, for a browser that keeps no cookies."""
    return f"{_path(request, sale)}{below}?{urlencode({'lang': language_of(request), **query})}"


def _redirect(url: str) -> Redirect:
    return Redirect(url, status_code=303, headers=PRIVATE)


router = Router(
    "/pay/{checkout_id:str}/{token:str}",
    opt=PUBLIC,
    include_in_schema=False,
    exception_handlers={Exception: _apologise},
    route_handlers=[show, tell_news, start_payment, hand_over, come_back],
)

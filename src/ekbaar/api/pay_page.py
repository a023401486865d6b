"""What a buyer's browser sees: how the checkout stands, and the way to the aggregator's own page."""

from typing import Any

import jinja2
from litestar import HttpMethod, MediaType, Response, Router, get, route
from litestar.params import FromPath
from litestar.response import Redirect

from ekbaar.api.calls import PUBLIC, Call
from ekbaar.core.money import format_paise
from ekbaar.payments.records import Payment
from ekbaar.payments.views import checkout_view, pay_url, payment_view

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ekbaar.api"), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters["rupees"] = format_paise


@get("/")
async def show_checkout(request: Call, checkout_id: FromPath[str], token: FromPath[str]) -> Response[str]:
    sale = await request.services.checkouts.for_buyer(checkout_id, token)
    checkout = checkout_view(sale, request.services.settings)
    return _page(request, "checkout.html", checkout=checkout, return_url=sale.checkout.return_url)


@get("/go/{payment_id:str}")
async def hand_over(
    request: Call, checkout_id: FromPath[str], token: FromPath[str], payment_id: FromPath[str]
) -> Response[Any]:
    services = request.services
    sale = await services.checkouts.for_buyer(checkout_id, token)
    payment = sale.get(Payment, payment_id)
    if not (payment.method.is_hosted and payment_view(sale, payment, services.settings).next_action):
        return Redirect(pay_url(sale.checkout, services.settings), status_code=303)
    script = services.router.connectors[payment.provider].handover_script
    return _page(request, "handover.html", handover=payment.handover, script=script)


@route("/back", http_method=[HttpMethod.GET, HttpMethod.POST])
async def come_back(request: Call, checkout_id: FromPath[str], token: FromPath[str]) -> Redirect:
    """Whatever the browser brings back from the aggregator proves nothing, so it is not read."""
    checkout = (await request.services.checkouts.for_buyer(checkout_id, token)).checkout
    return Redirect(checkout.return_url or pay_url(checkout, request.services.settings), status_code=303)


def _page(request: Call, template: str, **facts: object) -> Response[str]:
    nonce = request.services.sources.new_token()
    html = _TEMPLATES.get_template(template).render(
        shop_name=request.services.settings.shop_name, nonce=nonce, **facts
    )
    headers = {
        "Content-Security-Policy": (
            f"script-src 'nonce-{nonce}' 'strict-dynamic'; base-uri 'none'; object-src 'none'; "
            "frame-ancestors 'none'"
        ),
        # The path is the secret. An aggregator still needs the origin, to check it against its allowlist.
        "Referrer-Policy": "strict-origin",
        "Cache-Control": "no-store",
    }
    return Response(html, media_type=MediaType.HTML, headers=headers)


router = Router(
    "/pay/{checkout_id:str}/{token:str}",
    opt=PUBLIC,
    include_in_schema=False,
    route_handlers=[show_checkout, hand_over, come_back],
)

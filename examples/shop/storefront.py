"""The shop's one page, and its two buttons."""

import re
from pathlib import Path
from secrets import token_hex

import aiohttp
import jinja2
from aiohttp import web

from .client import ApiError
from .orders import Shop, SoldOut
from .sms import SandboxSms

_PAGE = jinja2.Template(Path(__file__).with_name("storefront.html").read_text("utf-8"), autoescape=True)

_LANGUAGES = {"en": "English", "hi": "हिन्दी"}


def _language(request: web.Request) -> str:
    """A real shop has it in the buyer's account."""
    return chosen if (chosen := request.query.get("lang", "")) in _LANGUAGES else "en"


def storefront(shop: Shop, sms: SandboxSms) -> list[web.RouteDef]:
    async def page(request: web.Request, notice: str = "", status: int = 200) -> web.Response:
        shown = {"shop": shop, "sms": await sms.read(), "notice": notice, "language": _language(request)}
        # Each form carries its order's id, so that a double tap makes one order.
        html = _PAGE.render(shown, languages=_LANGUAGES, new_id=lambda: f"OD-{token_hex(5).upper()}")
        headers = {"Cache-Control": "no-store"}
        return web.Response(text=html, status=status, content_type="text/html", headers=headers)

    async def show(request: web.Request) -> web.Response:
        return await page(request)

    async def buy(request: web.Request) -> web.Response:
        form = await request.post()
        order_id, sku = str(form.get("order_id")), str(form.get("sku"))
        if sku not in shop.products or not re.fullmatch(r"OD-\w{1,20}", order_id):
            return await page(request, "That is not something that we sell.", 400)
        try:
            pay_url = await shop.buy(order_id, sku, _language(request))
        except SoldOut:
            return await page(request, "Sorry, that has just sold out.", 409)
        except (ApiError, aiohttp.ClientError, TimeoutError):
            return await page(request, "We cannot take a payment just now. Please try again.", 503)
        raise web.HTTPSeeOther(pay_url)

    async def switch_sms(request: web.Request) -> web.Response:
        await sms.switch(is_down=(await request.post()).get("state") == "down")
        raise web.HTTPSeeOther("/")

    return [web.get("/", show), web.post("/buy", buy), web.post("/sms", switch_sms)]

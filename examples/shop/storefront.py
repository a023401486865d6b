"""The shop's one page, and its two buttons."""

import re
from pathlib import Path
from secrets import token_hex

import aiohttp
import jinja2
from aiohttp import web

from .client import ApiError
from .orders import Shop, SoldOut
from .sms import SmsSender

_PAGE = jinja2.Template(Path(__file__).with_name("storefront.html").read_text("utf-8"), autoescape=True)


def storefront(shop: Shop, sms: SmsSender) -> list[web.RouteDef]:
    def page(notice: str = "", status: int = 200) -> web.Response:
        # Each form carries its order's id, so that a double tap makes one order.
        html = _PAGE.render(shop=shop, sms=sms, notice=notice, new_id=lambda: f"OD-{token_hex(5).upper()}")
        headers = {"Cache-Control": "no-store"}
        return web.Response(text=html, status=status, content_type="text/html", headers=headers)

    async def show(request: web.Request) -> web.Response:
        return page()

    async def buy(request: web.Request) -> web.Response:
        form = await request.post()
        order_id, sku = str(form.get("order_id")), str(form.get("sku"))
        if sku not in shop.products or not re.fullmatch(r"OD-\w{1,20}", order_id):
            return page("That is not something that we sell.", 400)
        try:
            pay_url = await shop.buy(order_id, sku)
        except SoldOut:
            return page("Sorry, that has just sold out.", 409)
        except (ApiError, aiohttp.ClientError, TimeoutError):
            return page("We cannot take a payment just now. Please try again.", 503)
        raise web.HTTPSeeOther(pay_url)

    async def switch_sms(request: web.Request) -> web.Response:
        sms.is_down = (await request.post()).get("state") == "down"
        raise web.HTTPSeeOther("/")

    return [web.get("/", show), web.post("/buy", buy), web.post("/sms", switch_sms)]

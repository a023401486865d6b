"""A form that signs somebody in acts once, and only its own browser may repeat it."""

import asyncio
from datetime import timedelta

import pyotp
import pytest

from ekbaar.devkit.stack.logins import make_login
from ekbaar.infra.access.operators import Role
from tests.app.console.test_signing_in import PASSWORD, advance, real_clock
from tests.operators import Tab

__all__ = ["real_clock"]


class Form:
    """Filled in, in a browser whose cookie is still the one that came with the page."""

    def __init__(self, tab, page, fields, refusal):
        self.tab, self.page, self.fields, self.refusal = tab, page, fields, refusal
        self.cookies = dict(tab.cookies)

    async def click(self, **changed):
        self.tab = tab = Tab(self.tab.market)
        tab.cookies = dict(self.cookies)
        return await tab.post(self.page.url, self.fields | changed, form_page=self.page)


@pytest.fixture(params=["sign in", "join"])
async def form(request, market, real_clock):
    services, tab = market.stack.services, Tab(market)
    if request.param == "sign in":
        login = await make_login(services, "new", Role.SUPPORT)
        code = pyotp.TOTP(login.totp_secret).at(real_clock.now() + timedelta(seconds=30))
        fields = {"name": "new", "password": login.password, "code": code}
        return Form(tab, await tab.get("/sign-in"), fields, 401)
    await services.operators.put("test", "new", Role.SUPPORT)
    token = await services.logins.invite("test", "new")
    code = pyotp.TOTP((await services.logins.invitation(token)).totp_secret).at(real_clock.now())
    fields = {"password": PASSWORD, "password_again": PASSWORD, "code": code}
    return Form(tab, await tab.get(f"/join/{token}"), fields, 410)


async def test_clicks_before_or_after_the_first_reply_share_one_session(market, form):
    pages = [*await asyncio.gather(form.click(), form.click()), await form.click()]
    pages.append(await form.tab.post(form.page.url, form.fields, form_page=form.page))  # with the new cookie
    assert [(each.status, each.url) for each in pages] == [(200, "/console")] * 4
    assert len(await market.sql("SELECT FROM sessions")) == 1
    assert len(await market.sql("SELECT FROM trail WHERE after::text LIKE '%Signed in.%'")) == 1
    assert form.tab.cookies["console"] not in str(await market.sql("TABLE sign_in_forms"))


async def test_nobody_else_can_repeat_it_and_nor_can_its_browser_later(market, real_clock, form):
    await form.click()
    stranger = Tab(market)
    copied = form.fields | {"form_id": form.page.hidden["form_id"]}
    assert (await stranger.post(form.page.url, copied)).status == form.refusal
    assert (await stranger.post(form.page.url, form.fields, form_page=form.page)).status == 403
    assert (await form.click(password="a guess", password_again="a guess")).status == form.refusal
    advance(real_clock, seconds=31)
    assert (await form.click()).status == form.refusal


async def test_it_cannot_be_repeated_after_signing_out_which_may_be_clicked_twice_too(form):
    page = await form.click()
    for _ in range(2):
        assert (await form.tab.post("/sign-out", form_page=page)).url == "/console/sign-in"
    assert (await form.click()).status == form.refusal

import asyncio
from dataclasses import replace
from datetime import timedelta

import pyotp
import pytest

from ekbaar.app.console.app import ROUTES
from ekbaar.devkit.stack.clock import DevClock
from ekbaar.devkit.stack.logins import make_login
from ekbaar.infra.access.operators import Role
from tests.operators import Tab

PASSWORD = "plum kettle orbit"


@pytest.fixture
def real_clock(market, tmp_path):
    """The wall clock that sign-in uses, which the market's clock does not move."""
    market.stack.services.real_time.clock = clock = DevClock(tmp_path / "real_clock")
    return clock


def advance(real_clock, **span):
    real_clock.move_to(real_clock.now() + timedelta(**span))


async def sign_in(market, real_clock, login, path="/sign-in", **wrong):
    tab = Tab(market)
    code = pyotp.TOTP(login.totp_secret).at(real_clock.now() + timedelta(seconds=30))
    fields = {"name": login.name, "password": login.password, "code": code, **wrong}
    return tab, await tab.post(path, fields)


async def test_an_invitation_sets_a_password_and_an_authenticator_once(market, real_clock):
    services, tab = market.stack.services, Tab(market)
    await services.operators.put("test", "new", Role.SUPPORT)
    stale = await services.logins.invite("test", "new")
    advance(real_clock, hours=49)
    assert (await tab.get(f"/join/{stale}")).status == 410

    token = await services.logins.invite("test", "new")
    secret = (await services.logins.invitation(token)).totp_secret
    page = await tab.get(f"/join/{token}")
    assert secret in page.text
    good = {"password": PASSWORD, "password_again": PASSWORD, "code": pyotp.TOTP(secret).at(real_clock.now())}
    for wrong, reason in [
        ({"password": "short", "password_again": "short"}, "Password must be 12 to 200"),
        ({"password_again": "another"}, "is not the same"),
        ({"code": "12345"}, "Code is not the one"),
    ]:
        assert reason in (await tab.post(page.url, good | wrong, form_page=page)).text

    assert (await tab.post(page.url, good, form_page=page)).url == "/console"
    assert (await Tab(market).get(page.url)).status == 410
    ((stored,),) = await market.sql("SELECT password_hash FROM logins")
    assert stored.startswith("$argon2id$")
    assert stored not in str(await market.sql("SELECT * FROM trail"))


async def test_signing_in_takes_the_password_and_a_code_that_is_unused(market, real_clock):
    login = await make_login(market.stack.services, "asker", Role.SUPPORT)
    refusals = [
        (await sign_in(market, real_clock, login, **wrong))[1]
        for wrong in ({"password": PASSWORD}, {"code": ""}, {"code": "१२३४५६"}, {"name": "nobody"})
    ]
    assert {(each.status, each.text) for each in refusals} == {(401, refusals[0].text)}

    code = pyotp.TOTP(login.totp_secret).at(real_clock.now() + timedelta(seconds=30))
    both = await asyncio.gather(*(sign_in(market, real_clock, login, code=code) for _ in range(2)))
    assert sorted(page.status for _, page in both) == [200, 401]

    for wanted, reached in [("/console/cases", "/console/cases"), ("//elsewhere.example", "/console")]:
        advance(real_clock, minutes=1)
        assert (await sign_in(market, real_clock, login, f"/sign-in?next={wanted}"))[1].url == reached


async def test_guesses_are_throttled_even_when_sent_together(market, real_clock):
    login = await make_login(market.stack.services, "asker", Role.SUPPORT)
    for name in ("asker", "nobody"):
        tries = await asyncio.gather(
            *(sign_in(market, real_clock, login, name=name, code="0") for _ in range(7))
        )
        assert sorted(page.status for _, page in tries) == [401] * 5 + [429] * 2
    assert "Try again in 1 minute" in (await sign_in(market, real_clock, login))[1].text
    advance(real_clock, seconds=61)
    assert (await sign_in(market, real_clock, login))[1].status == 200


async def test_a_session_ends_at_once_or_by_its_limits_and_not_by_the_dev_clock(market, real_clock):
    async def is_in(tab):
        return (await tab.get("/search")).url == "/console/search"

    leaver, disabled, idle, busy = [await Tab(market).sign_in_as(name, "admin") for name in "abcd"]
    copied = dict(leaver.cookies)
    await leaver.post("/sign-out")
    leaver.cookies = copied
    await busy.post("/operators/b/disable")
    await market.stack.services.operators.put("test", "b", Role.ADMIN)
    await market.skip(3 * 86400)
    assert [await is_in(tab) for tab in (leaver, disabled, idle, busy)] == [False, False, True, True]

    for step in range(24):
        advance(real_clock, minutes=29)
        assert await is_in(busy)
        assert step != 1 or not await is_in(idle)
    advance(real_clock, minutes=29)
    assert not await is_in(busy)


async def test_every_route_checks_the_session_the_role_and_the_forms_origin(market):
    tabs = {role: await Tab(market).sign_in_as(role.value, role) for role in Role}
    form_pages = {role: await tab.get("/search") for role, tab in tabs.items()}
    stranger, public = Tab(market), set()
    await market.wait()
    before = await market.table_hashes()
    for route in ROUTES:
        (path,), (method,), needed = route.paths, route.http_methods, route.opt["role"]
        path = path.replace("{id:str}", "1")
        if needed is None:
            public.add(path)
            continue
        for role in (role for role in Role if not role.includes(needed)):
            page = await (
                tabs[role].get(path) if method == "GET" else tabs[role].post(path, form_page=form_pages[role])
            )
            assert (page.status, f"needs the {needed} role" in page.text) == (403, True), path
        if method == "GET":
            assert (await stranger.get(path)).url.startswith("/console/sign-in")
            continue
        admin, own = tabs[Role.ADMIN], form_pages[Role.ADMIN]
        is_told = "was not carried out" in (await stranger.post(path, form_page=own)).text
        assert is_told == (path != "/sign-out")
        assert (await admin.post(path, form_page=replace(own, html=""))).status == 403
        assert (await admin.post(path, form_page=form_pages[Role.FINANCE])).status == 403
        assert (await admin.post(path, form_page=own, headers={"Sec-Fetch-Site": "same-site"})).status == 403

    assert public == {"/sign-in", "/join/1"}
    assert (await stranger.get("/dev/1")).status == 404
    assert (await tabs[Role.ADMIN].get("/", headers={"Sec-Fetch-Dest": "empty"})).status == 403
    after = await market.table_hashes()
    assert {table for table in after if after[table] != before[table]} == {"sessions"}


async def test_on_a_public_url_the_cookie_is_secure_and_host_only(market):
    services = market.stack.services
    services.settings = services.settings.model_copy(update={"public_url": "https://pay.example.com"})
    headers = (await Tab(market).get("/sign-in")).headers
    name, *attributes = headers["Set-Cookie"].split("; ")
    assert name.startswith("__Host-")
    assert set(attributes) == {"HttpOnly", "Path=/", "SameSite=lax", "Secure"}
    assert headers["Content-Security-Policy"].startswith("default-src 'none'; style-src 'self';")

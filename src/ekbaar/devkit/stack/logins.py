"""A dev stack's operators: their random passwords, and the links that sign them in without one."""

from collections.abc import Sequence
from datetime import timedelta
from hmac import compare_digest
from typing import Any
from urllib.parse import urlencode

import pyotp
from litestar import Litestar, Response
from rich.console import Console

from ekbaar.app.console.app import create_console
from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.pages.sign_in import start_session
from ekbaar.app.console.routing import create_handler
from ekbaar.app.services import Services
from ekbaar.core.errors import NotFound
from ekbaar.devkit.stack.folder import Addresses, DevLogin
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR
from ekbaar.infra.access.operators import Role

_OPERATORS = {"maker": Role.FINANCE, "checker": Role.ADMIN, "support": Role.SUPPORT}
_PASSWORD_LENGTH = 20


async def make_logins(services: Services) -> tuple[DevLogin, ...]:
    return tuple([await make_login(services, name, role) for name, role in _OPERATORS.items()])


async def make_login(services: Services, name: str, role: Role) -> DevLogin:
    """By the same steps as a real operator takes."""
    await services.operators.put(SYSTEM_ACTOR, name, role)
    token = await services.logins.invite(SYSTEM_ACTOR, name)
    secret = (await services.logins.invitation(token)).totp_secret
    password = services.runtime.new_token()[:_PASSWORD_LENGTH]
    # The code of a moment ago, so that the present one is left for signing in.
    code = pyotp.TOTP(secret).at(services.real_time.now() - timedelta(seconds=29))
    await services.logins.enrol(token, password, code)
    return DevLogin(
        name=name, role=role, password=password, totp_secret=secret, link_token=services.runtime.new_token()
    )


def console_with_links(logins: Sequence[DevLogin]) -> Litestar:
    """The standard console, plus the route that `console_link` leads to. No production server has that route."""

    async def follow_link(context: RequestContext) -> Response[Any]:
        for login in logins:
            if compare_digest(login.link_token.encode(), context.id.encode()):
                return await start_session(context, login.name)
        raise NotFound("such", "page")

    return create_console(
        create_handler("GET", "/dev/{id}", None, follow_link),
        sign_in_warning="This is a dev stack. The links that it printed when it started sign you in with no code.",
    )


def console_link(addresses: Addresses, name: str = "maker", next_page: str | None = None) -> str:
    """Signs that operator in, and opens a page such as /console/cases."""
    token = next(login.link_token for login in addresses.logins if login.name == name)
    return f"{addresses.api_url}/console/dev/{token}" + (
        f"?{urlencode({'next': next_page}, safe='/')}" if next_page else ""
    )


def show_logins(addresses: Addresses, console: Console) -> None:
    console.print(f"\nConsole  {addresses.api_url}/console", soft_wrap=True)
    console.print("Each link signs you in. The password and authenticator key are for trying the real form.")
    for login in addresses.logins:
        console.print(
            f"  {login.name:<8} {console_link(addresses, login.name)}\n"
            f"  {'':<8} {login.role} role, password {login.password}, key {login.totp_secret}",
            soft_wrap=True,
            highlight=False,
        )

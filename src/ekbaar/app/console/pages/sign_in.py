"""Joining, signing in and signing out."""

from typing import Any

from litestar import Response

from ekbaar.app.console.context import ROOT, RequestContext, our_page
from ekbaar.app.console.rendering import Template, redirect, with_cookie
from ekbaar.app.console.routing import form, page
from ekbaar.core.errors import Invalid
from ekbaar.infra.access.audit_log import record_operator_action
from ekbaar.infra.access.logins import MIN_PASSWORD_LENGTH
from ekbaar.infra.access.operators import Role


async def show(visit: RequestContext) -> Template:
    return Template("sign_in.html", warning=visit.request.app.opt["sign_in_warning"])


async def sign_in(visit: RequestContext) -> Response[Any]:
    name, password, code = (visit.form.get(field, "") for field in ("name", "password", "code"))
    return await start_session(visit, await visit.services.logins.check(name, password, code))


async def sign_out(visit: RequestContext) -> Response[Any]:
    await visit.services.sessions.end(visit.cookie)
    return with_cookie(visit, redirect(f"{ROOT}/sign-in"), visit.services.runtime.new_token())


async def show_invitation(visit: RequestContext) -> Template:
    invitation = await visit.services.logins.invitation(visit.id)
    return Template("join.html", invitation=invitation, min_length=MIN_PASSWORD_LENGTH)


async def join(visit: RequestContext) -> Response[Any]:
    password = visit.form.get("password", "")
    if password != visit.form.get("password_again", ""):
        raise Invalid("password_again", "is not the same as the password")
    return await start_session(
        visit, await visit.services.logins.enrol(visit.id, password, visit.form.get("code", ""))
    )


async def start_session(visit: RequestContext, operator_id: str) -> Response[Any]:
    """With a new token, so that one which was planted beforehand is worth nothing."""
    services = visit.services
    await services.sessions.end(visit.cookie)
    token = await services.sessions.start(operator_id)
    await record_operator_action(
        services.staff, f"operator {operator_id}", services.runtime.now(), operator_id, "Signed in."
    )
    return with_cookie(visit, redirect(our_page(visit.query.text("next"))), token)


ROUTES = [
    page("/sign-in", None, show),
    form("/sign-in", None, sign_in, again=show),
    form("/sign-out", Role.SUPPORT, sign_out, again=show),
    page("/join/{id}", None, show_invitation),
    form("/join/{id}", None, join, again=show_invitation),
]

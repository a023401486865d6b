"""Accepting an invitation, signing in and signing out."""

from typing import Any

from litestar import Response

from ekbaar.app.console.context import ROOT, RequestContext, safe_next_url
from ekbaar.app.console.rendering import Template, redirect, with_cookie
from ekbaar.app.console.routing import form, page
from ekbaar.core.errors import Invalid
from ekbaar.infra.access.logins import MIN_PASSWORD_LENGTH
from ekbaar.infra.access.operators import Role


@page("/sign-in", None)
async def show(ctx: RequestContext) -> Template:
    return Template("sign_in.html", warning=ctx.request.app.opt["sign_in_warning"])


@form("/sign-in", None, on_error=show)
async def sign_in(ctx: RequestContext) -> Response[Any]:
    name, password, code = (ctx.form.get(field, "") for field in ("name", "password", "code"))
    return await start_session(ctx, await ctx.services.logins.check(name, password, code))


@form("/sign-out", Role.SUPPORT, on_error=show)
async def sign_out(ctx: RequestContext) -> Response[Any]:
    await ctx.services.sessions.end(ctx.cookie)
    return with_cookie(ctx, redirect(f"{ROOT}/sign-in"), ctx.services.runtime.new_token())


@page("/join/{id}", None)
async def show_invitation(ctx: RequestContext) -> Template:
    invitation = await ctx.services.logins.invitation(ctx.id)
    return Template("join.html", invitation=invitation, min_length=MIN_PASSWORD_LENGTH)


@form("/join/{id}", None, on_error=show_invitation)
async def join(ctx: RequestContext) -> Response[Any]:
    password = ctx.form.get("password", "")
    if password != ctx.form.get("password_again", ""):
        raise Invalid("password_again", "is not the same as the password")
    operator_id = await ctx.services.logins.enrol(ctx.id, password, ctx.form.get("code", ""))
    return await start_session(ctx, operator_id)


async def start_session(ctx: RequestContext, operator_id: str) -> Response[Any]:
    """It issues a new token, which prevents session fixation."""
    await ctx.services.sessions.end(ctx.cookie)
    token = await ctx.services.sessions.start(operator_id)
    await ctx.record_action(f"operator {operator_id}", operator_id, "Signed in.")
    return with_cookie(ctx, redirect(safe_next_url(ctx.query.text("next"))), token)

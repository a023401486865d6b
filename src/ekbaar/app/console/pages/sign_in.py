"""Accepting an invitation, signing in and signing out."""

from collections.abc import Awaitable, Callable
from typing import Any

from litestar import Response

from ekbaar.app.console.context import ROOT, RequestContext, safe_next_url
from ekbaar.app.console.rendering import Template, redirect, with_cookie
from ekbaar.app.console.routing import form, page, refuse_stale_form
from ekbaar.core.errors import Invalid
from ekbaar.infra.access.logins import MIN_PASSWORD_LENGTH
from ekbaar.infra.access.operators import Role


@page("/sign-in", None)
async def show(ctx: RequestContext) -> Template:
    return Template("sign_in.html", warning=ctx.request.app.opt["sign_in_warning"])


async def _go_on_if_signed_in(ctx: RequestContext) -> Response[Any]:
    """A second click that comes after the first one's reply has the new cookie, and so a stale CSRF token."""
    if await ctx.services.sessions.was_started_by(ctx.cookie, ctx.form.get("form_id", "")):
        return redirect(safe_next_url(ctx.query.text("next")))
    return await refuse_stale_form(ctx)


@form("/sign-in", None, on_error=show, on_stale=_go_on_if_signed_in)
async def sign_in(ctx: RequestContext) -> Response[Any]:
    name, password, code = (ctx.form.get(field, "") for field in ("name", "password", "code"))
    return await _start_session_once(ctx, lambda: ctx.services.logins.check(name, password, code))


@form("/sign-out", Role.SUPPORT, on_error=show)
async def sign_out(ctx: RequestContext) -> Response[Any]:
    await ctx.services.sessions.end(ctx.cookie)
    return with_cookie(ctx, redirect(f"{ROOT}/sign-in"), ctx.services.runtime.new_token())


@page("/join/{id}", None)
async def show_invitation(ctx: RequestContext) -> Template:
    invitation = await ctx.services.logins.invitation(ctx.id)
    return Template("join.html", invitation=invitation, min_length=MIN_PASSWORD_LENGTH)


@form("/join/{id}", None, on_error=show_invitation, on_stale=_go_on_if_signed_in)
async def join(ctx: RequestContext) -> Response[Any]:
    password, code = ctx.form.get("password", ""), ctx.form.get("code", "")
    if password != ctx.form.get("password_again", ""):
        raise Invalid("password_again", "is not the same as the password")
    return await _start_session_once(ctx, lambda: ctx.services.logins.enrol(ctx.id, password, code))


async def start_session(ctx: RequestContext, operator_id: str, token: str | None = None) -> Response[Any]:
    """It issues a new token, which prevents session fixation."""
    await ctx.services.sessions.end(ctx.cookie)
    token = await ctx.services.sessions.start(operator_id, token)
    await ctx.record_action(f"operator {operator_id}", operator_id, "Signed in.")
    return _go_on(ctx, token)


async def _start_session_once(
    ctx: RequestContext, authenticate: Callable[[], Awaitable[str]]
) -> Response[Any]:
    """A code or an invitation is good once. So the same form from the same browser shares the first one's session."""
    async with ctx.services.sessions.signing_in(ctx.form_key, ctx.form.get("form_id", "")) as sign_in:
        if sign_in.is_repeat:
            return _go_on(ctx, sign_in.token)
        return await start_session(ctx, await authenticate(), sign_in.token)


def _go_on(ctx: RequestContext, token: str) -> Response[Any]:
    return with_cookie(ctx, redirect(safe_next_url(ctx.query.text("next"))), token)

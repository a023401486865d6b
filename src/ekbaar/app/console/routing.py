"""The kinds of route (page, form, action and step), and their checks. Each route must name its role."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from hmac import compare_digest
from typing import Any
from urllib.parse import urlencode

from litestar import Request, Response, route
from litestar.handlers import HTTPRouteHandler

from ekbaar.app.console.context import ROOT, RequestContext
from ekbaar.app.console.rendering import Template, redirect, render, render_api_error
from ekbaar.core.bodies import require_storable
from ekbaar.core.errors import ApiError
from ekbaar.infra.access.operators import NotAllowed, Role

_MAX_FORM_BYTES = 100_000

View = Callable[[RequestContext], Awaitable[Template | Response[Any]]]

ROUTES: list[HTTPRouteHandler] = []


@dataclass(frozen=True, slots=True)
class ActionResult:
    page: str  # under /console
    notice: str
    # If supplied, the notice goes into the audit log under this id. Leave it out where a trigger records the change.
    subject_id: str | None = None


Action = Callable[[RequestContext], Awaitable[ActionResult]]


def page(path: str, role: Role | None) -> Callable[[View], View]:
    """Register a GET. A role of None makes it public."""

    def register(view: View) -> View:
        ROUTES.append(create_handler("GET", path, role, view))
        return view

    return register


async def refuse_stale_form(ctx: RequestContext) -> Response[Any]:
    raise NotAllowed("This form is from another site or an earlier sign-in. Open its page again.")


def form(
    path: str,
    role: Role | None,
    *,
    on_error: View,
    on_stale: View = refuse_stale_form,
    max_bytes: int = _MAX_FORM_BYTES,
) -> Callable[[View], None]:
    """Register a POST with a CSRF check. After an `ApiError`, `on_error` renders the page with the form's values.

    `on_stale` answers a form whose CSRF token is wrong, so it must change nothing.
    """

    async def submit(view: View, ctx: RequestContext) -> Template | Response[Any]:
        await ctx.read_form()
        if ctx.request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
            return await refuse_stale_form(ctx)
        if not compare_digest(ctx.form.get("csrf", "").encode(), ctx.csrf_token.encode()):
            return await on_stale(ctx)
        try:
            require_storable("", dict(ctx.form))
            return await view(ctx)
        except ApiError as error:
            ctx.error = error
            return await on_error(ctx)

    return lambda view: ROUTES.append(create_handler("POST", path, role, partial(submit, view), max_bytes))


def action(
    path: str, role: Role, *, on_error: View, max_bytes: int = _MAX_FORM_BYTES
) -> Callable[[Action], None]:
    """Register an idempotent form. Submitted twice, it acts once and redirects to the same page both times."""

    async def act_and_redirect(act: Action, ctx: RequestContext) -> Response[Any]:
        return redirect(await _act_once(act, ctx))

    return lambda act: form(path, role, on_error=on_error, max_bytes=max_bytes)(
        partial(act_and_redirect, act)
    )


def step(path: str, role: Role, *, of: View, max_bytes: int = _MAX_FORM_BYTES) -> Callable[[Action], None]:
    """Register an `action` that is one button of a longer form. Its page is drawn again with all that was typed."""

    async def act_and_stay(act: Action, ctx: RequestContext) -> Template | Response[Any]:
        await _act_once(act, ctx)
        ctx.session = await ctx.services.sessions.resume(ctx.cookie)  # for its notice
        ctx.form.pop("form_id", None)  # The next press is a new request.
        return await of(ctx)

    return lambda act: form(path, role, on_error=of, max_bytes=max_bytes)(partial(act_and_stay, act))


async def _act_once(act: Action, ctx: RequestContext) -> str:
    """Returns the URL of the page that shows the result."""
    assert ctx.session is not None  # It has a role.
    sessions, session, key = ctx.services.sessions, ctx.session, ctx.form_key
    if location := await sessions.begin_form(session, key):
        return location
    try:
        result = await act(ctx)
    except ApiError:
        await sessions.cancel_form(session, key)
        raise
    if result.subject_id:
        await ctx.record_action(ctx.operator.actor, result.subject_id, result.notice)
    await sessions.set_notice(session, result.notice)
    await sessions.finish_form(session, key, ROOT + result.page)
    return ROOT + result.page


def create_handler(
    method: Any, path: str, role: Role | None, view: View, max_bytes: int = _MAX_FORM_BYTES
) -> HTTPRouteHandler:
    async def handle(request: Request[Any, Any, Any]) -> Response[Any]:
        ctx = RequestContext.create(request)
        try:
            # The pay page shares our origin and runs aggregators' scripts, so only top-level navigation is served.
            if request.headers.get("sec-fetch-dest", "document") != "document":
                raise NotAllowed("The console's pages are not for scripts or frames.")
            if role is not None:
                ctx.session = await ctx.services.sessions.resume(ctx.cookie)
                if ctx.session is None:
                    return _to_sign_in(request)
                ctx.operator.require(role)
                await ctx.services.drainer.catch_up()
            ctx.read_query()
            reply = await view(ctx)
            return await render(ctx, reply) if isinstance(reply, Template) else reply
        except ApiError as error:
            return render_api_error(ctx, error)

    return route(
        path.replace("{id}", "{id:str}"),
        http_method=method,
        request_max_body_size=max_bytes,
        opt={"role": role},
    )(handle)


def _to_sign_in(request: Request[Any, Any, Any]) -> Response[Any]:
    wanted = request.url.path + (f"?{request.url.query}" if request.url.query else "")
    query = {"next": wanted} if request.method == "GET" else {"unsent": "1"}
    return redirect(
        f"{ROOT}/sign-in" + (f"?{urlencode(query)}" if wanted not in (ROOT, f"{ROOT}/sign-out") else "")
    )

"""The three kinds of address, and what is checked before each is served. None can be made without naming its role."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from hmac import compare_digest
from typing import Any
from urllib.parse import urlencode

from litestar import Request, Response, route
from litestar.handlers import HTTPRouteHandler

from ekbaar.app.console.context import ROOT, RequestContext
from ekbaar.app.console.rendering import Template, redirect, render, render_refusal
from ekbaar.core.bodies import require_storable
from ekbaar.core.errors import ApiError
from ekbaar.infra.access.audit_log import record_operator_action
from ekbaar.infra.access.operators import NotAllowed, Role
from ekbaar.infra.access.sessions import Session

_MAX_FORM_BYTES = 100_000

View = Callable[[RequestContext], Awaitable[Template | Response[Any]]]


@dataclass(frozen=True, slots=True)
class Done:
    page: str  # under /console
    notice: str
    # If given, the notice goes into the trail under this id. Leave it out where a trigger records the change.
    subject_id: str | None = None


def page(path: str, role: Role | None, view: View) -> HTTPRouteHandler:
    """A role of None is for anybody, signed in or not."""
    return _handler("GET", path, role, view, _MAX_FORM_BYTES)


def form(
    path: str, role: Role | None, view: View, *, again: View, max_bytes: int = _MAX_FORM_BYTES
) -> HTTPRouteHandler:
    """If it is refused, `again` draws its page with the reason and with all that was typed."""

    async def submit(visit: RequestContext) -> Template | Response[Any]:
        await visit.read_form()
        is_ours = visit.request.headers.get("sec-fetch-site", "same-origin") in ("same-origin", "none")
        if not (is_ours and compare_digest(visit.form.get("csrf", "").encode(), visit.csrf_token.encode())):
            raise NotAllowed("This form is from another site or an earlier sign-in. Open its page again.")
        try:
            require_storable("", dict(visit.form))
            return await view(visit)
        except ApiError as refusal:
            visit.refusal = refusal
            return await again(visit)

    return _handler("POST", path, role, submit, max_bytes)


def action(
    path: str,
    role: Role,
    act: Callable[[RequestContext], Awaitable[Done]],
    *,
    again: View,
    max_bytes: int = _MAX_FORM_BYTES,
) -> HTTPRouteHandler:
    """A form that changes something. Sent twice, it acts once, and both times leads to the same page."""

    async def once(visit: RequestContext) -> Response[Any]:
        assert visit.session is not None  # It has a role.
        sessions, session, key = visit.services.sessions, visit.session, visit.form_key
        if led_to := await sessions.begin_form(session, key):
            return redirect(led_to)
        try:
            done = await act(visit)
        except ApiError:
            await sessions.cancel_form(session, key)
            raise
        await _record(visit, session, done)
        await sessions.finish_form(session, key, ROOT + done.page)
        return redirect(ROOT + done.page)

    return form(path, role, once, again=again, max_bytes=max_bytes)


async def _record(visit: RequestContext, session: Session, done: Done) -> None:
    if done.subject_id:
        await record_operator_action(
            visit.services.staff,
            visit.operator.actor,
            visit.services.runtime.now(),
            done.subject_id,
            done.notice,
        )
    await visit.services.sessions.set_notice(session, done.notice)


def _handler(method: Any, path: str, role: Role | None, view: View, max_bytes: int) -> HTTPRouteHandler:
    async def handle(request: Request[Any, Any, Any]) -> Response[Any]:
        visit = RequestContext.of(request)
        try:
            # The pay page shares our origin and runs aggregators' scripts, so only a person's own browsing is served.
            if request.headers.get("sec-fetch-dest", "document") != "document":
                raise NotAllowed("The console's pages are not for scripts or frames.")
            if role is not None:
                visit.session = await visit.services.sessions.resume(visit.cookie)
                if visit.session is None:
                    return _to_sign_in(request)
                visit.operator.require(role)
            visit.read_query()
            reply = await view(visit)
            return await render(visit, reply) if isinstance(reply, Template) else reply
        except ApiError as refusal:
            return render_refusal(visit, refusal)

    return route(
        path.replace("{id}", "{id:str}"),
        http_method=method,
        request_max_body_size=max_bytes,
        opt={"role": role},
    )(handle)


def _to_sign_in(request: Request[Any, Any, Any]) -> Response[Any]:
    wanted = request.url.path + (f"?{request.url.query}" if request.url.query else "")
    query = {"next": wanted} if request.method == "GET" else {"unsent": "1"}
    return redirect(f"{ROOT}/sign-in" + (f"?{urlencode(query)}" if wanted != ROOT else ""))

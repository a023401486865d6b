"""Rendering a template as a response. The console has no JavaScript, and its content security policy forbids any."""

from functools import partial
from hashlib import sha256
from importlib.resources import files
from typing import Any

import jinja2
from litestar import MediaType, Response

from ekbaar.app.console import formats
from ekbaar.app.console.context import ROOT, RequestContext
from ekbaar.backoffice.approvals.records import approvals_concerning
from ekbaar.backoffice.queries.queues import WorkCounts, count_work
from ekbaar.core.errors import ApiError, Conflict, NotFound, Unavailable
from ekbaar.core.gst import STATES
from ekbaar.infra.access.logins import InvalidInvitation, TooManySignIns, WrongLogin
from ekbaar.infra.access.operators import NotAllowed
from ekbaar.providers.freeze import Freeze, read_freeze

STYLESHEET = (files("ekbaar.app.console") / "static" / "console.css").read_bytes()
# Named by its hash, so that a browser may cache it permanently.
STYLESHEET_PATH = f"/static/{sha256(STYLESHEET).hexdigest()[:12]}.css"

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}

_STATUSES: list[tuple[type[ApiError], int]] = [
    (WrongLogin, 401),
    (NotAllowed, 403),
    (NotFound, 404),
    (Conflict, 409),
    (InvalidInvitation, 410),
    (TooManySignIns, 429),
    (Unavailable, 503),
    (ApiError, 400),
]


class Template:
    def __init__(self, name: str, /, **variables: object) -> None:
        self.name = name
        self.variables = variables


async def render(ctx: RequestContext, template: Template) -> Response[str]:
    work_counts = freeze = None
    if session := ctx.session:
        if session.notice:
            await ctx.services.sessions.set_notice(session, None)
        async with ctx.connection() as connection:
            work_counts = await count_work(connection, ctx.services.shards, session.operator.id)
            freeze = await read_freeze(connection)
            # Each page shows those that wait on its subject. One that is about several things reads them itself.
            if "requests" not in template.variables and (subject_id := ctx.request.path_params.get("id")):
                template.variables["requests"] = await approvals_concerning(connection, [subject_id])
    response = _response(ctx, template, _status_of(ctx.error) if ctx.error else 200, work_counts, freeze)
    return response if ctx.cookie_name in ctx.request.cookies else with_cookie(ctx, response, ctx.cookie)


def render_api_error(ctx: RequestContext, error: ApiError) -> Response[str]:
    return render_error(ctx, _status_of(error), formats.format_error(error))


def render_error(ctx: RequestContext, status: int, message: str) -> Response[str]:
    """It makes no query, since the database may be the cause of the error."""
    ctx.error = None
    return _response(ctx, Template("error.html", code=status, message=message), status, None, None)


def redirect(address: str) -> Response[Any]:
    return Response(b"", status_code=303, media_type=MediaType.HTML, headers={**HEADERS, "Location": address})


def attachment_headers(filename: str) -> dict[str, str]:
    return {**HEADERS, "Content-Disposition": f'attachment; filename="{filename}"'}


def with_cookie(ctx: RequestContext, response: Response[Any], token: str) -> Response[Any]:
    response.set_cookie(ctx.cookie_name, token, secure=ctx.is_secure, httponly=True, samesite="lax")
    return response


def _status_of(error: ApiError) -> int:
    return next(status for kind, status in _STATUSES if isinstance(error, kind))


def _response(
    ctx: RequestContext,
    template: Template,
    status: int,
    work_counts: WorkCounts | None,
    freeze: Freeze | None,
) -> Response[str]:
    now = ctx.now()
    html = _TEMPLATES.get_template(template.name).render(
        ctx=ctx,
        settings=ctx.services.settings,
        now=now,
        time_since=partial(formats.format_interval, now),
        work_counts=work_counts,
        freeze=freeze,
        # An error can follow a commit whose reply was lost. Keeping the id makes a resubmission a replay.
        form_id=ctx.form.get("form_id") or ctx.services.runtime.new_token(),
        **template.variables,
    )
    return Response(html, status_code=status, media_type=MediaType.HTML, headers=HEADERS)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ekbaar.app.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= formats.FILTERS
_TEMPLATES.globals["stylesheet"] = ROOT + STYLESHEET_PATH
_TEMPLATES.globals["states"] = [(code, f"{state.name} ({code})") for code, state in STATES.items()]

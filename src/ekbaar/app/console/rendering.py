"""Turning a template into a reply. The console runs no script at all, and its policy says so."""

from functools import partial
from hashlib import sha256
from importlib.resources import files
from typing import Any

import jinja2
from litestar import MediaType, Response

from ekbaar.app.console import formats
from ekbaar.app.console.context import ROOT, RequestContext
from ekbaar.backoffice.queries import queues
from ekbaar.core.errors import ApiError, Conflict, NotFound, Unavailable
from ekbaar.infra.access.logins import InvalidInvitation, TooManySignIns, WrongLogin
from ekbaar.infra.access.operators import NotAllowed
from ekbaar.providers.freeze import Freeze, read_freeze

STYLESHEET = (files("ekbaar.app.console") / "static" / "console.css").read_bytes()
# Named by its content, so that a browser may keep it for good.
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
    def __init__(self, template: str, /, **facts: object) -> None:
        self.template = template
        self.facts = facts


async def render(visit: RequestContext, page: Template) -> Response[str]:
    awaiting = freeze = None
    if session := visit.session:
        if session.notice:
            await visit.services.sessions.set_notice(session, None)
        async with visit.reading() as connection:
            awaiting = await queues.awaiting(connection, session.operator.id)
        async with visit.services.staff.connection() as connection:  # the primary, which alone can say
            freeze = await read_freeze(connection)
    reply = _reply(visit, page, _status_of(visit.refusal) if visit.refusal else 200, awaiting, freeze)
    return reply if visit.cookie_name in visit.request.cookies else with_cookie(visit, reply, visit.cookie)


def render_refusal(visit: RequestContext, refusal: ApiError) -> Response[str]:
    return render_error(visit, _status_of(refusal), formats.reason(refusal))


def render_error(visit: RequestContext, status: int, message: str) -> Response[str]:
    """It asks nothing of the database, which may be what is wrong."""
    visit.refusal = None
    return _reply(visit, Template("error.html", code=status, message=message), status, None, None)


def redirect(address: str) -> Response[Any]:
    return Response(b"", status_code=303, media_type=MediaType.HTML, headers={**HEADERS, "Location": address})


def with_cookie(visit: RequestContext, reply: Response[Any], token: str) -> Response[Any]:
    reply.set_cookie(visit.cookie_name, token, secure=visit.is_secure, httponly=True, samesite="lax")
    return reply


def _status_of(refusal: ApiError) -> int:
    return next(status for kind, status in _STATUSES if isinstance(refusal, kind))


def _reply(
    visit: RequestContext,
    page: Template,
    status: int,
    awaiting: queues.Awaiting | None,
    freeze: Freeze | None,
) -> Response[str]:
    now = visit.services.runtime.now()
    html = _TEMPLATES.get_template(page.template).render(
        visit=visit,
        settings=visit.services.settings,
        now=now,
        since=partial(formats.since, now),
        awaiting=awaiting,
        freeze=freeze,
        # A refusal can come after the deed, as when a commit's reply is lost. Sending it again is then a repeat.
        drawing=visit.form.get("drawing") or visit.services.runtime.new_token(),
        **page.facts,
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

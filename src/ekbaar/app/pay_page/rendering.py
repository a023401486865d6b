"""Rendering a template as a response, in the buyer's language and with a content security policy."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial
from importlib.resources import files
from urllib.parse import urlsplit

import jinja2
import segno
from babel.dates import format_datetime
from litestar import MediaType, Response
from markupsafe import Markup

from ekbaar.app.api.request import ApiRequest
from ekbaar.app.pay_page import labels
from ekbaar.core.clock import IST
from ekbaar.core.money import format_paise
from ekbaar.payments.buyer_messages import METHOD_NAMES
from ekbaar.payments.languages import LANGUAGE_NAMES, TRANSLATIONS, first_known
from ekbaar.providers.interface.gateway import GatewayNextAction
from ekbaar.providers.toolkit.upi_apps import UPI_APPS

LANGUAGE_COOKIE = "pay_language"

# The URL is a bearer secret, so it must not be cached, sent as a referrer or indexed.
PRIVATE_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}
# An aggregator's iframe opens a UPI app by navigating to the app's link, which our `frame-src` must allow.
_UPI_SCHEMES = " ".join(
    f"{scheme}:"
    for scheme in ("upi", "intent", "gpay", "credpay", *(app.scheme for app in UPI_APPS.values()))
)


def choose_language(request: ApiRequest, of_checkout: str | None) -> str:
    return first_known(request.query_params.get("lang"), usual_language(request, of_checkout))


def usual_language(request: ApiRequest, of_checkout: str | None) -> str:
    """If the link names none: the buyer's last choice, or else the checkout's, or else the browser's."""
    accepted = [each.partition(";")[0] for each in request.headers.get("accept-language", "").split(",")]
    return first_known(request.cookies.get(LANGUAGE_COOKIE), of_checkout, *accepted)


def render(
    request: ApiRequest,
    template: str,
    context: Mapping[str, object],
    language: str,
    *,
    status: int = 200,
    next_action: GatewayNextAction | None = None,
) -> Response[str]:
    nonce = request.services.runtime.new_token()
    html = _TEMPLATES.get_template(template).render(
        shop=request.services.settings.name_for_buyers,
        language=language,
        _=TRANSLATIONS[language].gettext,
        when=partial(_format_time, language),
        nonce=nonce,
        next_action=next_action,
        **context,
    )
    headers = {**PRIVATE_HEADERS, "Content-Security-Policy": content_security_policy(nonce, next_action)}
    if next_action:
        # An aggregator checks our origin against its allowlist. The secret path is not sent.
        headers["Referrer-Policy"] = "strict-origin"
    return Response(html, status_code=status, media_type=MediaType.HTML, headers=headers)


def error_page(request: ApiRequest, status: int, retry_after: str | None) -> Response[str]:
    page = render(
        request, "error.html", {"is_outage": status >= 500}, choose_language(request, None), status=status
    )
    if retry_after:
        page.set_header("Retry-After", retry_after)
    return page


def content_security_policy(nonce: str, next_action: GatewayNextAction | None) -> str:
    ours = f"'nonce-{nonce}'"
    policy = {
        "default-src": "'none'",
        "script-src": ours,
        "style-src": ours,
        "img-src": "data:",
        "connect-src": "'self'",
        "form-action": "'self'",
        "base-uri": "'none'",
        "object-src": "'none'",
        "frame-ancestors": "'none'",
    }
    if next_action:
        # Browsers apply `form-action` to a form's redirects too, and those lead to banks that we cannot list.
        target = urlsplit(next_action.uri)
        theirs = f"{target.scheme}://{target.netloc} https:"
        policy["form-action"] = f"'self' {theirs}"
        if next_action.kind == "script":
            # The aggregator's script brings scripts, frames and styles of its own.
            policy |= {
                "default-src": theirs,
                "frame-src": f"{theirs} {_UPI_SCHEMES}",
                "script-src": f"{ours} 'strict-dynamic'",
                "style-src": f"'unsafe-inline' {theirs}",
                "img-src": f"data: {theirs}",
                "connect-src": theirs,
            }
    return "; ".join(f"{directive} {sources}" for directive, sources in policy.items())


def _format_time(language: str, instant: datetime, pattern: str) -> str:
    return format_datetime(instant.astimezone(IST), pattern, locale=f"{language}_IN") + " IST"


def _qr_code(uri: str) -> Markup:
    # Every mask scans. Trying all eight for the best would block the event loop several times as long.
    code = segno.make_qr(uri, error="m", mask=2)
    return Markup(code.svg_inline(omitsize=True, light="#fff", svgclass=None, lineclass=None))


def _static_files() -> dict[str, Markup]:
    """They are inlined, so that a phone on a poor network needs only one response."""
    folder = files("ekbaar.app.pay_page") / "static"
    return {file.name: Markup(file.read_text("utf-8")) for file in folder.iterdir() if file.name[0] != "."}


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ekbaar.app.pay_page"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {"rupees": format_paise, "qr_code": _qr_code}
_TEMPLATES.globals.update(
    static=_static_files(), labels=labels, METHOD_NAMES=METHOD_NAMES, LANGUAGE_NAMES=LANGUAGE_NAMES
)

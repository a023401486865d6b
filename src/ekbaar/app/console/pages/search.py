"""The search box. The text may be a phone number, so it is posted, and appears in a URL only encrypted."""

from typing import Any
from urllib.parse import quote, urlencode

from litestar import Response

from ekbaar.app.console.context import ROOT, RequestContext
from ekbaar.app.console.rendering import Template, redirect
from ekbaar.app.console.routing import form, page
from ekbaar.backoffice.queries.pasted_text import MAX_LENGTH
from ekbaar.backoffice.queries.search import Hit, search
from ekbaar.core.errors import Invalid, SetupError
from ekbaar.infra.access.operators import Role

# So that the page cannot be used to decrypt any other value.
_PLAINTEXT_PREFIX = "search:"
_PAGES = {
    "payment": "/payments/{}",
    "checkout": "/payments/{}",
    "refund": "/refunds/{}",
    "dispute": "/disputes/{}",
    "payout": "/payouts/{}",
    "run": "/runs/{}",
    "bank_file": "/bank-files/{}",
    "seller": "/sellers/{}",
    "batch": "/recon/batches/{}",
    "bank_line": "/recon/bank/{}",
    "bank_item": "/journals/{}",
    "file": "/recon/files",
    "recon_run": "/recon",
    "case": "/cases/{}",
    "approval": "/approvals/{}",
    "event": "/events/{}",
    "webhook": "/webhooks/{}",
    "subscriber": "/subscribers/{}",
    "journal": "/journals/{}",
}


@page("/search", Role.SUPPORT)
async def show(ctx: RequestContext) -> Template | Response[Any]:
    try:
        plaintext = ctx.services.vault.decrypt(ctx.query.get("for", ""))
    except (SetupError, ValueError):
        plaintext = ""
    if not plaintext.startswith(_PLAINTEXT_PREFIX):
        return Template("search.html", searched="", hits=[])
    return await _results(ctx, plaintext.removeprefix(_PLAINTEXT_PREFIX))


@form("/search", Role.SUPPORT, on_error=show)
async def submit(ctx: RequestContext) -> Response[Any]:
    text = ctx.form.required("q")
    if len(text) > MAX_LENGTH:
        raise Invalid("q", f"is longer than any reference, at over {MAX_LENGTH} characters")
    encrypted = ctx.services.vault.encrypt(_PLAINTEXT_PREFIX + text)
    return redirect(f"{ROOT}/search?{urlencode({'for': encrypted})}")


@page("/find/{id}", Role.SUPPORT)
async def find(ctx: RequestContext) -> Template | Response[Any]:
    """For links to an id whose kind the linking page does not know."""
    return await _results(ctx, ctx.id)


async def _results(ctx: RequestContext, text: str) -> Template | Response[Any]:
    async with ctx.connection() as connection:
        hits = await search(connection, ctx.services.vault, text)
    if len(hits) == 1:
        return redirect(_page_of(hits[0]))
    return Template("search.html", searched=text, hits=[(hit, _page_of(hit)) for hit in hits])


def _page_of(hit: Hit) -> str:
    return ROOT + _PAGES[hit.kind].format(quote(hit.id))

"""A stored sheet of opening balances, as its checker needs to see it."""

from typing import Any

from litestar import Response

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.rendering import Template, attachment_headers
from ekbaar.app.console.routing import page
from ekbaar.backoffice.opening_balances.service import find_opening_day, get_sheet
from ekbaar.backoffice.queries.listing import PAGE_ROWS
from ekbaar.core.paging import Page, parse_cursor
from ekbaar.infra.access.operators import Role


@page("/moving-in/files/{id}", Role.FINANCE)
async def show(ctx: RequestContext) -> Template:
    async with ctx.connection() as connection:
        file, opened_on = await get_sheet(connection, ctx.id), await find_opening_day(connection)
    preview = await ctx.services.opening_balances.preview(file)
    start = parse_cursor(ctx.cursor) or 0
    end = start + PAGE_ROWS
    found = Page(preview.sellers[start:end], str(end) if end < len(preview.sellers) else None)
    return Template("opening_sheet.html", file=file, opened_on=opened_on, preview=preview, found=found)


@page("/moving-in/files/{id}/content", Role.FINANCE)
async def download(ctx: RequestContext) -> Response[Any]:
    async with ctx.connection() as connection:
        file = await get_sheet(connection, ctx.id)
        content = b"".join([part async for part in ctx.services.source_files.content(connection, file.id)])
    await ctx.record_action(ctx.operator.actor, file.id, "Downloaded the sheet of opening balances.")
    name = "moving-in.xlsx" if content.startswith(b"PK") else "moving-in.csv"
    return Response(content, media_type="application/octet-stream", headers=attachment_headers(name))

"""Sellers' fees, and the spreadsheets of sellers and of fees."""

from typing import Any

from litestar import Response

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.pages import sellers
from ekbaar.app.console.pages.approvals import request_approval
from ekbaar.app.console.rendering import Template, attachment_headers
from ekbaar.app.console.routing import ActionResult, action, page
from ekbaar.backoffice.approvals.requests import ImportSellers
from ekbaar.backoffice.spreadsheets import fees as fee_sheets
from ekbaar.backoffice.spreadsheets import sellers as seller_sheets
from ekbaar.backoffice.spreadsheets.cells import MAX_FILE_BYTES
from ekbaar.core.bodies import build_request
from ekbaar.core.errors import Invalid
from ekbaar.core.money import format_paise
from ekbaar.infra.access.operators import Role
from ekbaar.payouts.fees import NewFee, SellerFeeRequest


@action("/sellers/{id}/fees", Role.FINANCE, on_error=sellers.show)
async def charge(ctx: RequestContext) -> ActionResult:
    if not (amount_paise := ctx.form.hundredths("amount_paise")):
        raise Invalid("amount_paise", "must be above zero")
    request = build_request(
        SellerFeeRequest,
        kind=ctx.form.required("kind"),
        amount_paise=amount_paise,
        description=ctx.form.required("description"),
    )
    new = NewFee(ctx.form_key, ctx.id, request)
    fee, _ = await ctx.services.seller_fees.charge(ctx.operator.actor, "console", new)
    return ActionResult(
        f"/sellers/{ctx.id}?show=fees", f"The next payout takes {format_paise(fee.total_paise)}."
    )


@action("/sellers/{id}/reverse-fee", Role.FINANCE, on_error=sellers.show)
async def reverse(ctx: RequestContext) -> ActionResult:
    fee = await ctx.services.seller_fees.reverse(ctx.operator.actor, ctx.form.required("fee_id"))
    return ActionResult(f"/sellers/{fee.seller_id}?show=fees", "The fee is given back, with its GST.")


@page("/spreadsheets", Role.FINANCE)
async def show_imports(ctx: RequestContext) -> Template:
    return Template(
        "spreadsheets.html",
        seller_columns=seller_sheets.LAYOUT.labels.values(),
        fee_columns=fee_sheets.LAYOUT.labels.values(),
    )


@page("/spreadsheets/{id}", Role.FINANCE)
async def download_sellers(ctx: RequestContext) -> Response[Any]:
    """For the checker, who must see all that it would change."""
    async with ctx.connection() as connection:
        file = await seller_sheets.get_spreadsheet(connection, ctx.id)
        content = b"".join([part async for part in ctx.services.source_files.content(connection, file.id)])
    await ctx.record_action(ctx.operator.actor, file.id, "Downloaded the spreadsheet.")
    name = "sellers.xlsx" if file.name.lower().endswith(".xlsx") else "sellers.csv"
    return Response(content, media_type="application/octet-stream", headers=attachment_headers(name))


@action("/spreadsheets/sellers", Role.FINANCE, on_error=show_imports, max_bytes=MAX_FILE_BYTES)
async def import_sellers(ctx: RequestContext) -> ActionResult:
    """It can change where money goes, so it needs a checker."""
    file, reason = ctx.file("file"), ctx.form.required("reason")
    with file.on_disk() as path:
        stored = await ctx.services.seller_imports.store(ctx.operator.actor, path, file.name)
    return await request_approval(ctx, build_request(ImportSellers, file_id=stored.id, reason=reason))


@action("/spreadsheets/fees", Role.FINANCE, on_error=show_imports, max_bytes=MAX_FILE_BYTES)
async def import_fees(ctx: RequestContext) -> ActionResult:
    with ctx.file("file").on_disk() as path:
        imported = await ctx.services.fee_imports.import_file(ctx.operator.actor, path)
    return ActionResult("/spreadsheets", imported.summary)

"""Bank files: downloading or cancelling one, importing the bank's response, and recovering a file after a restore."""

from typing import Any

from litestar import Response

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.pages.approvals import request_approval
from ekbaar.app.console.rendering import Template, attachment_headers
from ekbaar.app.console.routing import ActionResult, action, page
from ekbaar.backoffice.approvals.requests import AdoptBankFile
from ekbaar.backoffice.queries import payouts, queues, reconciliation
from ekbaar.backoffice.queries.listing import PAGE_ROWS
from ekbaar.backoffice.recon.importing.bank_responses import MAX_RESPONSE_BYTES
from ekbaar.backoffice.recovery.lost_bank_files import recoveries_since_last_release
from ekbaar.core.bodies import build_request
from ekbaar.infra.access.operators import Role
from ekbaar.payouts.records import PayoutStatus


@page("/bank-files", Role.SUPPORT)
async def show_all(ctx: RequestContext) -> Template:
    found = await ctx.services.bank_files.page(ctx.cursor, PAGE_ROWS)
    async with ctx.connection() as connection:
        may_be_restored = bool(await recoveries_since_last_release(connection))
    return Template("bank_files.html", found=found, may_be_restored=may_be_restored)


@page("/bank-files/{id}", Role.SUPPORT)
async def show(ctx: RequestContext) -> Template:
    file = await ctx.services.bank_files.get(ctx.id)
    status = ctx.query.choice("status", list(PayoutStatus))
    approval = file.approval_id and await ctx.services.approvals.get(file.approval_id)
    async with ctx.connection() as connection:
        return Template(
            "bank_file.html",
            approval=approval,
            file=file,
            found=await payouts.list_file_payouts(connection, file.id, ctx.cursor, status),
            statuses=list(PayoutStatus),
            downloads=await payouts.list_downloads(connection, file.id),
            bank_lines=await reconciliation.list_matched_bank_lines(connection, file.id),
            cases=await queues.list_open_cases(connection, file.id),
        )


@page("/bank-files/{id}/content", Role.FINANCE)
async def download(ctx: RequestContext) -> Response[Any]:
    file = await ctx.services.bank_files.download(ctx.operator, ctx.id)
    return Response(
        file.content, media_type="application/octet-stream", headers=attachment_headers(file.name)
    )


@action("/bank-files/{id}/cancel", Role.FINANCE, on_error=show)
async def cancel(ctx: RequestContext) -> ActionResult:
    file = await ctx.services.bank_files.cancel(ctx.operator.actor, ctx.id)
    return ActionResult(f"/bank-files/{file.id}", "It is cancelled, and its money is owed again.")


@action("/bank-responses", Role.FINANCE, on_error=show_all, max_bytes=MAX_RESPONSE_BYTES)
async def import_response(ctx: RequestContext) -> ActionResult:
    file = ctx.file("file")
    with file.on_disk() as path:
        imported = await ctx.services.bank_responses.import_file(ctx.operator.actor, path, file.name)
    only = f"/{imported.bank_file_ids[0]}" if len(imported.bank_file_ids) == 1 else ""
    return ActionResult(f"/bank-files{only}", f"Imported: {imported.summary}", imported.file_id)


@action("/forgotten-bank-files", Role.FINANCE, on_error=show_all, max_bytes=MAX_RESPONSE_BYTES)
async def recover(ctx: RequestContext) -> ActionResult:
    file, reason = ctx.file("copy"), ctx.form.required("reason")
    with file.on_disk() as path:
        copy = await ctx.services.bank_file_actions.store_copy(ctx.operator, path, file.name)
    leave_unknown = ctx.form.text("leave_unknown") == "yes"
    request = build_request(AdoptBankFile, file_id=copy.id, reason=reason, leave_unknown=leave_unknown)
    return await request_approval(ctx, request)

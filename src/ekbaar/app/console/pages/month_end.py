"""A month's end: its steps, its lock, its files, its invoices and its tax deposits."""

import asyncio
from datetime import date
from typing import Any, get_args

from litestar import Response
from litestar.response import Stream

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.rendering import Template, attachment_headers
from ekbaar.app.console.routing import ActionResult, action, page
from ekbaar.backoffice.invoices.documents import DocumentFormat, document_of
from ekbaar.backoffice.invoices.records import get_invoice, list_invoices
from ekbaar.backoffice.month_end.checklist import is_filed_elsewhere, read_month_end
from ekbaar.backoffice.month_end.locking import LockRequest
from ekbaar.backoffice.queries.listing import PAGE_ROWS
from ekbaar.backoffice.reports.parameters import MONTH, quarter_of
from ekbaar.core.bodies import build_request
from ekbaar.core.clock import day_of, previous_month
from ekbaar.core.paging import parse_cursor
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.access.operators import Role
from ekbaar.ledger.months import list_locks
from ekbaar.tax import deposits
from ekbaar.tax.true_up import open_month


@page("/month-end", Role.FINANCE)
async def show(ctx: RequestContext) -> Template:
    month = _month_filter(ctx) or previous_month(open_month(ctx.now()))
    async with ctx.services.bulk.snapshot() as connection:
        return Template(
            "month_end.html",
            month=month,
            quarter=quarter_of(month),
            today=day_of(ctx.now()),
            found=await read_month_end(connection, ctx.services.settings, month, ctx.now()),
            is_filed_elsewhere=await is_filed_elsewhere(connection, month),
            positions=await deposits.read_positions(connection, month),
            locks=await list_locks(connection),
            deposits=await deposits.deposits_for(connection, month),
        )


@action("/month-locks", Role.FINANCE, on_error=show)
async def lock_month(ctx: RequestContext) -> ActionResult:
    request = build_request(LockRequest, month=ctx.form.required("month"), despite=ctx.form.text("despite"))
    lock = await ctx.services.month_locker.lock(ctx.operator.actor, request)
    return ActionResult(f"/month-end?month={request.month}", f"The books are locked through {lock.id}.")


@page("/exports/{id}", Role.FINANCE)
async def download_export(ctx: RequestContext) -> Response[Any]:
    download = await ctx.services.exports.download(ctx.operator.role, ctx.id, ctx.query)
    await ctx.record_action(ctx.operator.actor, ctx.id, f"Downloaded {download.filename}.")
    if download.summary.remarks and ctx.session:
        await ctx.services.sessions.set_notice(ctx.session, " ".join(download.summary.remarks))
    return Stream(
        download.chunks(), media_type=download.media_type, headers=attachment_headers(download.filename)
    )


@page("/invoices", Role.FINANCE)
async def show_invoices(ctx: RequestContext) -> Template:
    number = ctx.query.text("number")
    filters = {
        "month": _month_filter(ctx),
        "seller_id": ctx.query.text("seller"),
        "number": number and number.upper(),
    }
    async with ctx.connection() as connection:
        found = await list_invoices(
            connection, ctx.services.vault, parse_cursor(ctx.cursor), PAGE_ROWS, **filters
        )
    return Template("invoices.html", found=found)


@page("/invoices/{id}", Role.FINANCE)
async def download_invoice(ctx: RequestContext) -> Response[Any]:
    async with ctx.connection() as connection:
        invoice = await get_invoice(connection, ctx.services.vault, ctx.id)
    form: DocumentFormat = ctx.query.choice("format", get_args(DocumentFormat)) or "pdf"
    document = await asyncio.to_thread(document_of, invoice, form)
    await ctx.record_action(ctx.operator.actor, invoice.number, f"Downloaded {document.filename}.")
    return Response(
        document.content, media_type=document.media_type, headers=attachment_headers(document.filename)
    )


@page("/tax-deposits/{id}", Role.FINANCE)
async def show_deposit(ctx: RequestContext) -> Template:
    async with ctx.connection() as connection:
        return Template("tax_deposit.html", deposit=await deposits.get_deposit(connection, ctx.id))


@action("/tax-deposits/{id}", Role.FINANCE, on_error=show_deposit)
async def describe_deposit(ctx: RequestContext) -> ActionResult:
    given = {name: ctx.form.text(name) for name in deposits.DepositDetails.__struct_fields__}
    details = build_request(deposits.DepositDetails, **given)
    async with transaction_as(ctx.services.staff, ctx.operator.actor, ctx.now()) as connection:
        deposit = await deposits.describe_deposit(connection, ctx.id, details)
    return ActionResult(f"/tax-deposits/{deposit.id}", "The deposit's details are saved.")


def _month_filter(ctx: RequestContext) -> date | None:
    text = ctx.query.text("month")
    return MONTH.parse(text) if text else None

"""Approvals: the maker's request forms and the checker's inbox."""

from contextlib import suppress
from typing import Any, get_args

from litestar import Response

from ekbaar.app.console.approval_forms import APPROVAL_FORMS, JOURNAL_LINES, parse_action
from ekbaar.app.console.approval_subjects import chosen_subjects, complete, match_choices
from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.line_fields import RefundableLine, refundable_lines
from ekbaar.app.console.rendering import Template, attachment_headers
from ekbaar.app.console.routing import ActionResult, action, page
from ekbaar.backoffice.approvals.actions import role_to_ask
from ekbaar.backoffice.approvals.manual_journals import adjustable_accounts
from ekbaar.backoffice.approvals.records import approvals_concerning
from ekbaar.backoffice.approvals.requests import AnyAction, Decision, Opening, OperatorRefund
from ekbaar.backoffice.approvals.subjects import with_whole_orders
from ekbaar.backoffice.opening_balances.service import opening_accounts
from ekbaar.backoffice.opening_balances.template import xlsx_template
from ekbaar.backoffice.queries import payments
from ekbaar.backoffice.queries.listing import PAGE_ROWS
from ekbaar.backoffice.spreadsheets.cells import MAX_FILE_BYTES
from ekbaar.core.bodies import build_request
from ekbaar.core.errors import Invalid, NotFound
from ekbaar.core.money import format_paise
from ekbaar.infra.access.operators import Role
from ekbaar.infra.cases.casework import NoteRequest

_REQUESTED = "Asked. Nothing happens until somebody else in finance approves it."
_LATER = ("refund", "refund_by_transfer", "accept_dispute", "payout", "large_run", "bank_rule")
_ROLES = {kind.__struct_config__.tag: role_to_ask(kind) for kind in get_args(AnyAction)}


@page("/approvals", Role.SUPPORT)
async def show_all(ctx: RequestContext) -> Template:
    only_pending = ctx.query.text("show") != "all"
    found = await ctx.services.approvals.page(only_pending=only_pending, cursor=ctx.cursor, limit=PAGE_ROWS)
    return Template("approvals.html", found=found)


@page("/approvals/{id}", Role.SUPPORT)
async def show(ctx: RequestContext) -> Template:
    approval = await ctx.services.approvals.get(ctx.id)
    async with ctx.connection() as connection:
        review = await ctx.services.approvals.review(connection, approval.id)
    return Template("approval.html", approval=approval, review=review)


@page("/ask", Role.SUPPORT)
async def show_kinds(ctx: RequestContext) -> Template:
    forms = {kind: form for kind, form in APPROVAL_FORMS.items() if ctx.has_role(_ROLES[kind])}
    return Template("approval_kinds.html", forms=forms)


@page("/ask/{id}", Role.SUPPORT)
async def show_form(ctx: RequestContext) -> Template:
    """The query string may prefill its fields. One that names something is shown as that thing."""
    kind, given = _kind(ctx), ctx.form or ctx.query
    cart: list[RefundableLine] = []
    async with ctx.connection() as connection:
        chosen = await chosen_subjects(connection, APPROVAL_FORMS[kind], given)
        ids = await with_whole_orders(connection, [each.id for each in chosen.values()])
        requests = await approvals_concerning(connection, ids)
        line, banks = chosen.get("bank_line"), ctx.services.settings.bank_account_names
        to_match = await match_choices(connection, line, banks) if line and not ctx.query.text("to") else []
        if payment := chosen.get("payment_id"):
            cart = refundable_lines(await payments.get_aggregate(connection, payment.id))
    orders = [(each.id, f"{each.label}: up to {format_paise(each.refundable_paise)}") for each in cart]
    return Template(
        "approval_form.html",
        kind=kind,
        form=APPROVAL_FORMS[kind],
        chosen=chosen,
        requests=requests,
        orders=orders,
        to_match=to_match,
        cart=cart,
        lines=JOURNAL_LINES,
        chart=adjustable_accounts(ctx.services.settings),
    )


@action("/ask/{id}", Role.SUPPORT, on_error=show_form)
async def submit(ctx: RequestContext) -> ActionResult:
    kind = _kind(ctx)
    async with ctx.connection() as connection:
        await complete(connection, APPROVAL_FORMS[kind], ctx.form)
    request = parse_action(kind, ctx.form)
    approval, is_replay = await ctx.services.approvals.ask(ctx.operator, ctx.form_key, request)
    if isinstance(request, OperatorRefund) and approval.status == "UNCHECKED":
        return ActionResult(
            f"/payments/{request.payment_id}", "The refund is asked for. Its result shows below."
        )
    if (case_id := ctx.form.text("case_id") or ctx.query.text("case_id")) and not is_replay:
        with suppress(NotFound):
            note = NoteRequest(text=f"Asked for {approval.id}.")
            await ctx.services.casework.add_note(case_id, ctx.operator.id, note)
    return ActionResult(f"/approvals/{approval.id}", _REQUESTED)


@action("/approvals/{id}/approve", Role.FINANCE, on_error=show)
async def approve(ctx: RequestContext) -> ActionResult:
    approval = await ctx.services.approvals.approve(ctx.operator, ctx.id, _note(ctx))
    notice = (
        "Approved. A worker does the rest. Follow the links below for its result."
        if approval.kind in _LATER
        else "Approved, and done."
    )
    return ActionResult(f"/approvals/{approval.id}", notice)


@action("/approvals/{id}/reject", Role.SUPPORT, on_error=show)
async def reject(ctx: RequestContext) -> ActionResult:
    approval = await ctx.services.approvals.reject(ctx.operator, ctx.id, _note(ctx))
    return ActionResult(f"/approvals/{approval.id}", "The request is closed, and nothing was done.")


@page("/moving-in", Role.FINANCE)
async def show_opening_balances(ctx: RequestContext) -> Template:
    return Template("opening_balances.html")


@page("/moving-in/template", Role.FINANCE)
async def download_opening_template(ctx: RequestContext) -> Response[Any]:
    content = xlsx_template(opening_accounts(ctx.services.settings))
    return Response(
        content, media_type="application/octet-stream", headers=attachment_headers("moving-in.xlsx")
    )


@action("/moving-in", Role.FINANCE, on_error=show_opening_balances, max_bytes=MAX_FILE_BYTES)
async def upload_opening_balances(ctx: RequestContext) -> ActionResult:
    file, day, reason = ctx.file("file"), ctx.form.day("day"), ctx.form.required("reason")
    if day is None:
        raise Invalid("day", "is required")
    with file.on_disk() as path:
        source_file = await ctx.services.opening_balances.store(ctx.operator, path, file.name, day)
    opening = build_request(Opening, file_id=source_file.id, day=str(day), reason=reason)
    return await request_approval(ctx, opening)


def _kind(ctx: RequestContext) -> str:
    if ctx.id not in APPROVAL_FORMS:
        raise NotFound("kind of request called", ctx.id)
    ctx.operator.require(_ROLES[ctx.id])
    return ctx.id


def _note(ctx: RequestContext) -> str | None:
    return build_request(Decision, note=ctx.form.text("note")).note


async def request_approval(ctx: RequestContext, request: AnyAction) -> ActionResult:
    approval, _ = await ctx.services.approvals.ask(ctx.operator, ctx.form_key, request)
    return ActionResult(f"/approvals/{approval.id}", _REQUESTED)

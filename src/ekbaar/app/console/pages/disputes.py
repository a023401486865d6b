"""Disputes by deadline, their evidence, and contesting them."""

from typing import cast, get_args
from urllib.parse import quote

from litestar import Response

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.line_fields import refundable_lines
from ekbaar.app.console.pages.approvals import request_approval
from ekbaar.app.console.rendering import HEADERS, Template
from ekbaar.app.console.routing import ActionResult, action, page, step
from ekbaar.backoffice.approvals.requests import AssignDispute
from ekbaar.backoffice.queries import disputes, payments
from ekbaar.core.bodies import build_request
from ekbaar.core.errors import Invalid
from ekbaar.infra.access.operators import Role
from ekbaar.payments.disputes import MAX_EVIDENCE_BYTES
from ekbaar.payments.records import AnswerStatus
from ekbaar.payments.requests import ContestRequest
from ekbaar.providers.interface.gateway import DisputeState, Evidence, EvidenceKind, EvidenceType

_MAX_FORM_BYTES = 2 * MAX_EVIDENCE_BYTES


@page("/disputes", Role.SUPPORT)
async def show_all(ctx: RequestContext) -> Template:
    status = ctx.query.choice("status", [*DisputeState, "ALL"]) or DisputeState.OPEN
    queue = ctx.query.choice("show", disputes.QUEUES)
    async with ctx.connection() as connection:
        if status == DisputeState.OPEN:
            found = await disputes.list_open(connection, ctx.cursor, queue, ctx.now())
        else:
            found = await disputes.DISPUTES.page(
                connection, ctx.cursor, status=None if status == "ALL" else status
            )
    return Template("disputes.html", found=found, is_open=status == DisputeState.OPEN)


@page("/disputes/{id}", Role.SUPPORT)
async def show(ctx: RequestContext) -> Template:
    dispute = await ctx.services.disputes.get(ctx.id)
    async with ctx.connection() as connection:
        evidence = await disputes.list_evidence(connection, dispute.id)
        lines = refundable_lines(await payments.get_aggregate(connection, dispute.id))
    refused = dispute.answer if dispute.answer and dispute.answer.status is AnswerStatus.REFUSED else None
    summary = refused.summary if refused else ""
    if "summary" in ctx.form:
        # A file that the form did not list has just been added.
        ticked = {*_cited(ctx), *({each.id for each in evidence} - set(ctx.form.get("listed", "").split()))}
    else:
        ticked = set((refused and refused.evidence_ids) or [each.id for each in evidence if not each.is_sent])
        if ctx.form:  # It is another of the page's forms that was sent.
            ctx.form["summary"] = summary
    return Template(
        "dispute.html",
        dispute=dispute,
        evidence=evidence,
        summary=summary,
        ticked=ticked,
        lines=lines,
        kinds=get_args(EvidenceKind),
    )


@page("/evidence/{id}", Role.SUPPORT)
async def download_evidence(ctx: RequestContext) -> Response[bytes]:
    """Never shown in the page, since its type is only what its uploader said."""
    file = await ctx.services.disputes.read_evidence(ctx.id)
    await ctx.record_action(ctx.operator.actor, ctx.id, "Downloaded this file of evidence.")
    disposition = f"attachment; filename*=UTF-8''{quote(file.filename, safe='')}"
    return Response(
        file.content, media_type=file.content_type, headers={**HEADERS, "Content-Disposition": disposition}
    )


@action("/disputes/{id}/assign", Role.FINANCE, on_error=show)
async def assign(ctx: RequestContext) -> ActionResult:
    ticked = [name.removeprefix("line.") for name in ctx.form if name.startswith("line.")]
    request = build_request(
        AssignDispute, dispute_id=ctx.id, seller_order_ids=ticked, reason=ctx.form.required("reason")
    )
    return await request_approval(ctx, request)


@step("/disputes/{id}/evidence", Role.SUPPORT, of=show, max_bytes=_MAX_FORM_BYTES)
async def add_evidence(ctx: RequestContext) -> ActionResult:
    await _store_file(ctx)
    return ActionResult(f"/disputes/{ctx.id}", "The evidence is stored, and not yet sent.", ctx.id)


@step("/disputes/{id}/evidence/remove", Role.SUPPORT, of=show, max_bytes=_MAX_FORM_BYTES)
async def remove_evidence(ctx: RequestContext) -> ActionResult:
    await ctx.services.disputes.remove_evidence(ctx.id, evidence_id := ctx.form.required("remove"))
    return ActionResult(f"/disputes/{ctx.id}", f"The file of evidence is removed: {evidence_id}.", ctx.id)


@action("/disputes/{id}/contest", Role.SUPPORT, on_error=show, max_bytes=_MAX_FORM_BYTES)
async def contest(ctx: RequestContext) -> ActionResult:
    """A file that was chosen, and not added, goes with it."""
    # A browser counts a line break as one character, and sends two.
    summary = ctx.form.required("summary").replace("\r\n", "\n")
    cited = [*_cited(ctx), *([await _store_file(ctx)] if ctx.files else [])]
    if not cited:
        raise Invalid("evidence", "add or tick at least one file")
    request = build_request(ContestRequest, summary=summary, evidence_ids=cited)
    dispute = await ctx.services.disputes.contest(ctx.operator.actor, ctx.id, request)
    return ActionResult(f"/disputes/{dispute.id}", "The contest is queued for the aggregator.", dispute.id)


def _cited(ctx: RequestContext) -> list[str]:
    return [name.removeprefix("cite.") for name in ctx.form if name.startswith("cite.")]


async def _store_file(ctx: RequestContext) -> str:
    file = ctx.file("file")
    if file.content_type not in get_args(EvidenceType) or not 0 < len(file.content) <= MAX_EVIDENCE_BYTES:
        raise Invalid("file", f"must be a PDF, JPEG or PNG of up to {MAX_EVIDENCE_BYTES // 2**20} MB")
    evidence = Evidence(
        kind=ctx.form.choice("kind", get_args(EvidenceKind)) or "other",
        filename=file.name,
        content_type=cast(EvidenceType, file.content_type),
        content=file.content,
    )
    return (await ctx.services.disputes.add_evidence(ctx.id, evidence)).id

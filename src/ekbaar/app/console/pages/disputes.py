"""Disputes by deadline, their evidence, and contesting them."""

from typing import cast, get_args

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.line_fields import refundable_lines
from ekbaar.app.console.pages.approvals import request_approval
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import ActionResult, action, page
from ekbaar.backoffice.approvals.requests import AssignDispute
from ekbaar.backoffice.queries import payments
from ekbaar.core.bodies import build_request
from ekbaar.core.errors import Invalid
from ekbaar.infra.access.operators import Role
from ekbaar.payments.disputes import MAX_EVIDENCE_BYTES
from ekbaar.payments.requests import ContestRequest
from ekbaar.providers.interface.gateway import DisputeState, Evidence, EvidenceKind, EvidenceType


@page("/disputes", Role.SUPPORT)
async def show_all(ctx: RequestContext) -> Template:
    status = ctx.query.choice("status", [*DisputeState, "ALL"]) or DisputeState.OPEN
    async with ctx.connection() as connection:
        found = await payments.list_disputes(connection, ctx.cursor, None if status == "ALL" else status)
    return Template("disputes.html", found=found)


@page("/disputes/{id}", Role.SUPPORT)
async def show(ctx: RequestContext) -> Template:
    dispute = await ctx.services.disputes.get(ctx.id)
    async with ctx.connection() as connection:
        evidence = await payments.list_evidence(connection, dispute.id)
        lines = refundable_lines(await payments.get_aggregate(connection, dispute.id))
    return Template(
        "dispute.html", dispute=dispute, evidence=evidence, lines=lines, kinds=get_args(EvidenceKind)
    )


@action("/disputes/{id}/assign", Role.FINANCE, on_error=show)
async def assign(ctx: RequestContext) -> ActionResult:
    ticked = [name.removeprefix("line.") for name in ctx.form if name.startswith("line.")]
    request = build_request(
        AssignDispute, dispute_id=ctx.id, seller_order_ids=ticked, reason=ctx.form.required("reason")
    )
    return await request_approval(ctx, request)


@action("/disputes/{id}/evidence", Role.SUPPORT, on_error=show, max_bytes=2 * MAX_EVIDENCE_BYTES)
async def add_evidence(ctx: RequestContext) -> ActionResult:
    file = ctx.file("file")
    if file.content_type not in get_args(EvidenceType) or not 0 < len(file.content) <= MAX_EVIDENCE_BYTES:
        raise Invalid("file", f"must be a PDF, JPEG or PNG of up to {MAX_EVIDENCE_BYTES // 2**20} MB")
    evidence = Evidence(
        kind=ctx.form.choice("kind", get_args(EvidenceKind)) or "other",
        filename=file.name,
        content_type=cast(EvidenceType, file.content_type),
        content=file.content,
    )
    dispute_id = (await ctx.services.disputes.add_evidence(ctx.id, evidence)).dispute_id
    return ActionResult(f"/disputes/{dispute_id}", "The evidence is stored, and not yet sent.", dispute_id)


@action("/disputes/{id}/contest", Role.SUPPORT, on_error=show)
async def contest(ctx: RequestContext) -> ActionResult:
    cited = [name.removeprefix("cite.") for name in ctx.form if name.startswith("cite.")]
    if not cited:
        raise Invalid("evidence", "tick at least one file")
    request = build_request(ContestRequest, summary=ctx.form.required("summary"), evidence_ids=cited)
    dispute = await ctx.services.disputes.contest(ctx.id, request)
    return ActionResult(f"/disputes/{dispute.id}", "The dispute is contested.", dispute.id)

"""A refund, and retrying or assigning it."""

from ekbaar.app.console import line_fields
from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.pages.approvals import request_approval
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import ActionResult, action, page
from ekbaar.backoffice.approvals.records import approvals_concerning
from ekbaar.backoffice.approvals.requests import AssignRefund
from ekbaar.backoffice.queries import payments, queues
from ekbaar.backoffice.queries.money_trace import list_transfers
from ekbaar.core.bodies import build_request
from ekbaar.core.errors import Invalid
from ekbaar.core.money import format_paise
from ekbaar.infra.access.operators import Role
from ekbaar.payments.records import Refund
from ekbaar.payments.rules.refunds.dispute_links import linkable_disputes
from ekbaar.payments.rules.refunds.requesting import is_idle
from ekbaar.payments.rules.refunds.second_payments import is_overdue
from ekbaar.payments.views import refund_view


@page("/refunds/{id}", Role.SUPPORT)
async def show(ctx: RequestContext) -> Template:
    async with ctx.connection() as connection:
        aggregate = await payments.get_aggregate(connection, ctx.id)
        cases = await queues.list_open_cases(connection, ctx.id)
        requests = await approvals_concerning(connection, [ctx.id])
        transfers = await list_transfers(connection, [ctx.id])
    refund = aggregate.get(Refund, ctx.id)
    return Template(
        "refund.html",
        refund=refund_view(aggregate, refund),
        tries=aggregate.attempts_of(refund),
        is_idle=is_idle(aggregate, refund),
        is_left_to_aggregator=refund.is_left_to_aggregator,
        is_overdue=is_overdue(aggregate, refund, ctx.now()),
        dispute_id=refund.dispute_id,
        disputes=linkable_disputes(aggregate, refund),
        lines=line_fields.refundable_lines(aggregate),
        cases=cases,
        requests=requests,
        transfers=transfers,
    )


@action("/refunds/{id}/retry", Role.SUPPORT, on_error=show)
async def retry(ctx: RequestContext) -> ActionResult:
    refund = await ctx.services.refunds.retry(ctx.id)
    return ActionResult(f"/refunds/{refund.id}", "The refund will be sent again.", refund.id)


@action("/refunds/{id}/assign", Role.FINANCE, on_error=show)
async def assign(ctx: RequestContext) -> ActionResult:
    refund, dispute_id = await ctx.services.refunds.get(ctx.id), ctx.form.text("dispute_id")
    parts = {"dispute_id": dispute_id} if dispute_id else _parts(ctx, refund.amount_paise)
    request = build_request(
        AssignRefund, refund_id=refund.id, parts=parts, reason=ctx.form.required("reason")
    )
    return await request_approval(ctx, request)


def _parts(ctx: RequestContext, amount_paise: int) -> dict[str, object]:
    ours_paise = ctx.form.hundredths("marketplace_paise") or 0
    if line_fields.total_paise(ctx.form) + ours_paise != amount_paise:
        raise Invalid("parts", f"must add up to {format_paise(amount_paise)}")
    parts = [each for each in line_fields.parse_lines(ctx.form) if each["amount_paise"]]
    return {"seller_orders": parts, "marketplace_paise": ours_paise}

"""An order with its money trace, and received webhooks."""

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import ActionResult, action, page
from ekbaar.app.console.timeline import timeline
from ekbaar.backoffice.approvals.records import approvals_concerning
from ekbaar.backoffice.approvals.subjects import ids_in
from ekbaar.backoffice.queries import payments
from ekbaar.backoffice.queries.failed_debits import failed_debits
from ekbaar.backoffice.queries.money_trace import load_trace
from ekbaar.backoffice.queries.order_summary import message_for_buyer, summary_for_support
from ekbaar.core.bodies import build_request
from ekbaar.core.clock import day_of
from ekbaar.infra.access.operators import Role
from ekbaar.payments.contacts import contacts_of
from ekbaar.payments.order_status import order_status
from ekbaar.payments.records import Payment
from ekbaar.payments.requests import HoldRequest
from ekbaar.payments.views import checkout_view


@page("/payments/{id}", Role.SUPPORT)
async def show(ctx: RequestContext) -> Template:
    """The answer is for the whole order. For the id of a checkout or a line, the details are of the leading payment."""
    async with ctx.connection() as connection:
        aggregate = await payments.get_aggregate(connection, ctx.id)
        trace = await load_trace(connection, aggregate)
        requests = await approvals_concerning(connection, ids_in(aggregate))
        requested_paise = await ctx.services.approvals.requested_refunds_paise(
            connection, [*aggregate.keys(Payment)]
        )
    checkout = checkout_view(aggregate, ctx.services.settings)
    status = order_status(aggregate, ctx.now(), requested_paise=requested_paise)
    leading = [status.payment, *(each.payment for each in status.receipts), *reversed(aggregate.all(Payment))]
    payment = aggregate.find(Payment, ctx.id) or next(filter(None, leading), None)
    debits = failed_debits(aggregate, aggregate.find(Payment, ctx.id), day_of(ctx.now()))
    return Template(
        "payment.html",
        checkout=checkout,
        buyer=aggregate.checkout,
        phone_ending=contacts_of(ctx.services.vault, aggregate.checkout).phone[-4:],
        payment=next((each for each in checkout.payments if payment and each.id == payment.id), None),
        failed_debits=debits,
        summary_for_support=summary_for_support(trace, status, debits),
        message_for_buyer=message_for_buyer(status, debits),
        entries=timeline(trace, requests),
        requests=requests,
        requested_paise=requested_paise,
        seller_names=trace.seller_names,
        was_refused=bool(trace.refusals),
    )


@page("/webhooks/{id}", Role.FINANCE)
async def show_webhook(ctx: RequestContext) -> Template:
    return Template("webhook.html", message=await ctx.services.inbox.get(ctx.id))


@action("/webhooks/{id}/retry", Role.FINANCE, on_error=show_webhook)
async def retry_webhook(ctx: RequestContext) -> ActionResult:
    message = await ctx.services.inbox.retry(ctx.id)
    return ActionResult(f"/webhooks/{message.id}", "The webhook will be handled again.", message.id)


@action("/seller-orders/{id}/hold", Role.SUPPORT, on_error=show)
async def hold(ctx: RequestContext) -> ActionResult:
    request = build_request(HoldRequest, reason=ctx.form.required("reason"))
    order = await ctx.services.seller_orders.hold(ctx.id, request.reason)
    return ActionResult(f"/payments/{order.checkout_id}", "The order's money is on hold.", order.id)


@action("/seller-orders/{id}/end-hold", Role.FINANCE, on_error=show)
async def end_hold(ctx: RequestContext) -> ActionResult:
    order = await ctx.services.seller_orders.hold(ctx.id, None)
    return ActionResult(f"/payments/{order.checkout_id}", "The order's hold has ended.", order.id)

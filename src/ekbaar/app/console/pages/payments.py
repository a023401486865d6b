"""An order with its money trace, and received webhooks."""

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.payment_summary import message_for_buyer, summary_for_support
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import ActionResult, action, page
from ekbaar.app.console.timeline import timeline
from ekbaar.backoffice.queries import payments
from ekbaar.backoffice.queries.failed_debits import earlier_failed_debits, last_failed_debit
from ekbaar.backoffice.queries.money_trace import load_trace
from ekbaar.core.bodies import build_request
from ekbaar.core.clock import day_of
from ekbaar.infra.access.operators import Role
from ekbaar.payments.contacts import contacts_of
from ekbaar.payments.records import Payment
from ekbaar.payments.requests import HoldRequest
from ekbaar.payments.views import checkout_view


@page("/payments/{id}", Role.SUPPORT)
async def show(ctx: RequestContext) -> Template:
    """For the id of a checkout or seller order, it shows the successful payment, or else the latest."""
    async with ctx.connection() as connection:
        aggregate = await payments.get_aggregate(connection, ctx.id)
        trace = await load_trace(connection, aggregate)
    checkout = checkout_view(aggregate, ctx.services.settings)
    latest = next(reversed(aggregate.all(Payment)), None)
    payment = aggregate.find(Payment, ctx.id) or aggregate.successful_payment or latest
    today = day_of(ctx.now())
    debit = last_failed_debit(aggregate, payment, today) if payment else None
    earlier = earlier_failed_debits(aggregate, payment, today) if payment else []
    return Template(
        "payment.html",
        checkout=checkout,
        buyer=aggregate.checkout,
        phone_ending=contacts_of(ctx.services.vault, aggregate.checkout).phone[-4:],
        payment=next((each for each in checkout.payments if payment and each.id == payment.id), None),
        failed_debits=[debit, *earlier] if debit else earlier,
        summary_for_support=payment and summary_for_support(trace, payment, debit),
        message_for_buyer=payment and message_for_buyer(aggregate, payment, debit, earlier),
        entries=timeline(trace),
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

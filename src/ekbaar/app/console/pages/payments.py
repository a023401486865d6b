"""Payments, and where each one's money is."""

from datetime import timedelta

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.payment_summary import for_the_buyer, whereabouts
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import Done, action, page
from ekbaar.app.console.timeline import timeline
from ekbaar.backoffice.queries import payments
from ekbaar.backoffice.queries.failed_debits import other_reversals, reversal_for
from ekbaar.backoffice.queries.money_trace import load_trace
from ekbaar.core.bodies import build_request
from ekbaar.core.clock import day_of
from ekbaar.core.methods import Method
from ekbaar.infra.access.operators import Role
from ekbaar.payments.records import Payment
from ekbaar.payments.requests import HoldRequest
from ekbaar.payments.views import checkout_view
from ekbaar.risk.verdicts import Rule

_STATUSES = ("SUCCEEDED", "PENDING", "FAILED", "SURPLUS")
_OLDER_THAN = {"15 minutes": timedelta(minutes=15), "1 hour": timedelta(hours=1), "1 day": timedelta(days=1)}


async def show_all(visit: RequestContext) -> Template:
    query, age = visit.query, visit.query.choice("older", _OLDER_THAN)
    until = query.day("until") or (visit.services.runtime.now() - _OLDER_THAN[age] if age else None)
    async with visit.reading() as connection:
        found = await payments.payments(
            connection,
            payments.below("pmt", visit.cursor, until),
            query.choice("status", _STATUSES),
            query.choice("method", list(Method)),
            query.text("provider"),
        )
    return Template(
        "payments.html", found=found, statuses=_STATUSES, methods=list(Method), ages=list(_OLDER_THAN)
    )


async def show_refusals(visit: RequestContext) -> Template:
    query = visit.query
    async with visit.reading() as connection:
        found = await payments.refusals(
            connection,
            payments.below("rsk", visit.cursor, query.day("until")),
            query.choice("rule", list(Rule)),
            query.text("order_id"),
        )
    return Template("refusals.html", found=found, rules=list(Rule))


async def show(visit: RequestContext) -> Template:
    """Given a checkout or a seller order, it is about the payment that paid it, or else the latest."""
    async with visit.reading() as connection:
        aggregate = await payments.sale_of(connection, visit.id)
        trace = await load_trace(connection, aggregate)
    checkout = checkout_view(aggregate, visit.services.settings)
    payment = (
        aggregate.find(Payment, visit.id)
        or aggregate.successful_payment
        or next(reversed(aggregate.all(Payment)), None)
    )
    today = day_of(visit.services.runtime.now())
    reversal = reversal_for(aggregate, payment, today) if payment else None
    others = other_reversals(aggregate, payment, today) if payment else []
    return Template(
        "payment.html",
        checkout=checkout,
        buyer=aggregate.checkout,
        payment=next((each for each in checkout.payments if payment and each.id == payment.id), None),
        reversals=[reversal, *others] if reversal else others,
        whereabouts=payment and whereabouts(trace, payment, reversal),
        for_the_buyer=payment and for_the_buyer(aggregate, payment, reversal, others),
        moments=timeline(trace),
        seller_names=trace.seller_names,
        was_refused=bool(trace.refusals),
    )


async def show_webhook(visit: RequestContext) -> Template:
    return Template("webhook.html", message=await visit.services.inbox.get(visit.id))


async def retry_webhook(visit: RequestContext) -> Done:
    message = await visit.services.inbox.retry(visit.id)
    return Done(f"/webhooks/{message.id}", "The webhook will be handled again.", message.id)


async def hold(visit: RequestContext) -> Done:
    request = build_request(HoldRequest, reason=visit.form.required("reason"))
    order = await visit.services.seller_orders.hold(visit.id, request.reason)
    return Done(f"/payments/{order.checkout_id}", "The order's money is on hold.", order.id)


async def end_hold(visit: RequestContext) -> Done:
    order = await visit.services.seller_orders.hold(visit.id, None)
    return Done(f"/payments/{order.checkout_id}", "The order's hold has ended.", order.id)


ROUTES = [
    page("/payments", Role.SUPPORT, show_all),
    page("/refusals", Role.SUPPORT, show_refusals),
    page("/payments/{id}", Role.SUPPORT, show),
    action("/seller-orders/{id}/hold", Role.SUPPORT, hold, again=show),
    action("/seller-orders/{id}/end-hold", Role.FINANCE, end_hold, again=show),
    page("/webhooks/{id}", Role.FINANCE, show_webhook),
    action("/webhooks/{id}/retry", Role.FINANCE, retry_webhook, again=show_webhook),
]

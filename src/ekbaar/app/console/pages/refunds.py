"""Refunds, and what can be done about one that is stuck."""

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.pages.approvals import awaits_checker
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import Done, action, page
from ekbaar.backoffice.approvals.requests import AssignRefund
from ekbaar.backoffice.queries import payments, queues
from ekbaar.core.bodies import build_request
from ekbaar.core.errors import Invalid
from ekbaar.core.money import format_paise
from ekbaar.infra.access.operators import Role
from ekbaar.payments.records import Refund, RefundStatus, SellerOrder
from ekbaar.payments.rules.refunds.dispute_links import linkable_disputes
from ekbaar.payments.rules.refunds.requesting import is_idle
from ekbaar.payments.rules.refunds.second_payments import is_overdue
from ekbaar.payments.views import refund_view


async def show_all(visit: RequestContext) -> Template:
    start = payments.below("ref", visit.cursor, visit.query.day("until"))
    status = visit.query.choice("status", list(RefundStatus))
    async with visit.reading() as connection:
        found = await payments.refunds(connection, start, status, visit.query.text("provider"))
    return Template("refunds.html", found=found, statuses=list(RefundStatus))


async def show(visit: RequestContext) -> Template:
    async with visit.reading() as connection:
        aggregate = await payments.sale_of(connection, visit.id)
        cases = await queues.open_cases_about(connection, visit.id)
    refund = aggregate.get(Refund, visit.id)
    return Template(
        "refund.html",
        refund=refund_view(aggregate, refund),
        tries=aggregate.attempts_of(refund),
        is_at_rest=is_idle(aggregate, refund),
        is_left_to_aggregator=refund.is_left_to_aggregator,
        is_overdue=is_overdue(aggregate, refund, visit.services.runtime.now()),
        dispute_id=refund.dispute_id,
        disputes=linkable_disputes(aggregate, refund),
        orders=[
            (aggregate.get(SellerOrder, key), paise) for key, paise in aggregate.refundable_by_order().items()
        ],
        cases=cases,
    )


async def retry(visit: RequestContext) -> Done:
    refund = await visit.services.refunds.retry(visit.id)
    return Done(f"/refunds/{refund.id}", "The refund will be sent again.", refund.id)


async def assign(visit: RequestContext) -> Done:
    refund, dispute_id = await visit.services.refunds.get(visit.id), visit.form.text("dispute_id")
    parts = {"dispute_id": dispute_id} if dispute_id else _parts(visit, refund.amount_paise)
    asked = build_request(
        AssignRefund, refund_id=refund.id, parts=parts, reason=visit.form.required("reason")
    )
    approval, _ = await visit.services.approvals.ask(visit.operator, visit.form_key, asked)
    return awaits_checker(approval)


def _parts(visit: RequestContext, amount_paise: int) -> dict[str, object]:
    ours_paise = visit.form.hundredths("marketplace_paise") or 0
    shares = {
        name.removeprefix("share."): paise
        for name in visit.form
        if name.startswith("share.") and (paise := visit.form.hundredths(name))
    }
    if sum(shares.values()) + ours_paise != amount_paise:
        raise Invalid("parts", f"must add up to {format_paise(amount_paise)}")
    parts = [{"seller_order_id": key, "amount_paise": paise} for key, paise in shares.items()]
    return {"seller_orders": parts, "marketplace_paise": ours_paise}


ROUTES = [
    page("/refunds", Role.SUPPORT, show_all),
    page("/refunds/{id}", Role.SUPPORT, show),
    action("/refunds/{id}/retry", Role.SUPPORT, retry, again=show),
    action("/refunds/{id}/assign", Role.FINANCE, assign, again=show),
]

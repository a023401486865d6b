"""Checkouts, payments and refunds."""

from litestar import Response, get, post
from litestar.params import FromPath, FromQuery, JSONBody

from ekbaar.app.api.request import (
    DEFAULT_LIMIT,
    PUBLIC,
    ApiRequest,
    Cursor,
    FirstDay,
    IdempotencyKey,
    LastDay,
    Limit,
    created,
    needs,
)
from ekbaar.core.paging import Page
from ekbaar.infra.access.keys import Scope
from ekbaar.ledger.statements import Period
from ekbaar.payments.lists import Filters
from ekbaar.payments.records import CheckoutStatus, PaymentStatus, RefundStatus
from ekbaar.payments.requests import (
    AssignRequest,
    CheckoutRequest,
    DirectPayRequest,
    PayRequest,
    RefundRequest,
)
from ekbaar.payments.views import (
    CheckoutStatusView,
    CheckoutView,
    PaymentView,
    RefundView,
    checkout_status_view,
)


@post("/checkouts", opt=needs(Scope.PAY), hot=True)
async def open_checkout(request: ApiRequest, data: JSONBody[CheckoutRequest]) -> CheckoutView:
    """Open a checkout for one order. The same `order_id` and body give the same checkout."""
    return await request.services.checkouts.open(data)


@get("/checkouts", opt=needs(Scope.READ))
async def list_checkouts(
    request: ApiRequest,
    order_id: FromQuery[str | None] = None,
    seller_id: FromQuery[str | None] = None,
    status: FromQuery[CheckoutStatus | None] = None,
    first: FirstDay = None,
    last: LastDay = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[CheckoutView]:
    """Newest first."""
    filters = Filters(status=status, period=Period(first, last), seller_id=seller_id, order_id=order_id)
    async with request.reading() as connection:
        return await request.services.checkouts.page(connection, filters, cursor, limit)


@get("/checkouts/{checkout_id:str}", opt=needs(Scope.READ))
async def get_checkout(request: ApiRequest, checkout_id: FromPath[str]) -> CheckoutView:
    """The checkout with its payments."""
    return await request.services.checkouts.get(checkout_id)


@get("/checkouts/{checkout_id:str}/status", opt=PUBLIC | {"takes_client_token": True})
async def get_checkout_status(
    request: ApiRequest, checkout_id: FromPath[str]
) -> Response[CheckoutStatusView]:
    """For the buyer's own app to poll. It sends the checkout's `client_token` as its bearer token."""
    token = request.headers.get("authorization", "").partition(" ")[2].strip()
    aggregate = await request.services.checkouts.get_for_buyer(checkout_id, token)
    view = checkout_status_view(aggregate, request.services.settings)
    return Response(view, headers={"Cache-Control": "no-store"})


@post("/checkouts/{checkout_id:str}/reopen", opt=needs(Scope.PAY), status_code=200)
async def reopen_checkout(request: ApiRequest, checkout_id: FromPath[str]) -> CheckoutView:
    """Make an expired, unpaid checkout payable again, for a whole new lifetime."""
    return await request.services.checkouts.reopen(checkout_id)


@post("/checkouts/{checkout_id:str}/cancel", opt=needs(Scope.PAY), status_code=200)
async def cancel_checkout(request: ApiRequest, checkout_id: FromPath[str]) -> CheckoutView:
    """Cancel an open checkout. Money that arrives afterwards is refunded."""
    return await request.services.checkouts.cancel(checkout_id)


@post("/checkouts/{checkout_id:str}/payments", opt=needs(Scope.PAY), hot=True)
async def pay_checkout(
    request: ApiRequest,
    checkout_id: FromPath[str],
    idempotency_key: IdempotencyKey,
    data: JSONBody[PayRequest],
) -> Response[PaymentView]:
    """Start a payment. Give the buyer its `next_action`, if it has one."""
    paying = await request.services.attempts.pay(request.auth.application, idempotency_key, checkout_id, data)
    return created(paying.payment, is_replay=paying.is_replay)


@post("/payments", opt=needs(Scope.PAY))
async def pay_directly(
    request: ApiRequest, idempotency_key: IdempotencyKey, data: JSONBody[DirectPayRequest]
) -> Response[PaymentView]:
    """Open a checkout and start its payment in one call, for a shop that sells its own goods."""
    paying = await request.services.attempts.pay_directly(request.auth.application, idempotency_key, data)
    return created(paying.payment, is_replay=paying.is_replay)


@get("/payments", opt=needs(Scope.READ))
async def list_payments(
    request: ApiRequest,
    order_id: FromQuery[str | None] = None,
    seller_id: FromQuery[str | None] = None,
    status: FromQuery[PaymentStatus | None] = None,
    first: FirstDay = None,
    last: LastDay = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[PaymentView]:
    """Newest first. With `seller_id` or `order_id`, they are ordered and dated by their checkouts."""
    filters = Filters(status=status, period=Period(first, last), seller_id=seller_id, order_id=order_id)
    async with request.reading() as connection:
        return await request.services.attempts.page(connection, filters, cursor, limit)


@get("/payments/{payment_id:str}", opt=needs(Scope.READ))
async def get_payment(request: ApiRequest, payment_id: FromPath[str]) -> PaymentView:
    """The payment with its history, refunds and disputes."""
    return await request.services.attempts.get(payment_id)


@post("/payments/{payment_id:str}/accept", opt=needs(Scope.PAY), status_code=200)
async def accept_late_payment(request: ApiRequest, payment_id: FromPath[str]) -> PaymentView:
    """Keep a late payment, and so pay its expired checkout."""
    return await request.services.attempts.accept_late(payment_id)


@post("/payments/{payment_id:str}/decline", opt=needs(Scope.PAY), status_code=200)
async def decline_late_payment(request: ApiRequest, payment_id: FromPath[str]) -> PaymentView:
    """Refund a late payment now."""
    return await request.services.attempts.decline_late(payment_id)


@post("/payments/{payment_id:str}/refunds", opt=needs(Scope.REFUND))
async def refund_payment(
    request: ApiRequest,
    payment_id: FromPath[str],
    idempotency_key: IdempotencyKey,
    data: JSONBody[RefundRequest],
) -> Response[RefundView]:
    """Refund all or part of a payment, to the method that made it."""
    refunding = await request.services.refunds.create(
        request.auth.application, idempotency_key, payment_id, data
    )
    return created(refunding.refund, is_replay=refunding.is_replay)


@get("/refunds", opt=needs(Scope.READ))
async def list_refunds(
    request: ApiRequest,
    order_id: FromQuery[str | None] = None,
    seller_id: FromQuery[str | None] = None,
    status: FromQuery[RefundStatus | None] = None,
    first: FirstDay = None,
    last: LastDay = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[RefundView]:
    """Newest first. `seller_id` gives those that the seller bears some of."""
    filters = Filters(status=status, period=Period(first, last), seller_id=seller_id, order_id=order_id)
    async with request.reading() as connection:
        return await request.services.refunds.page(connection, filters, cursor, limit)


@get("/refunds/{refund_id:str}", opt=needs(Scope.READ))
async def get_refund(request: ApiRequest, refund_id: FromPath[str]) -> RefundView:
    """The refund as it now stands."""
    return await request.services.refunds.get(refund_id)


@post("/refunds/{refund_id:str}/retry", opt=needs(Scope.REFUND), status_code=200)
async def retry_refund(request: ApiRequest, refund_id: FromPath[str]) -> RefundView:
    """Send a failed or stopped refund again."""
    return await request.services.refunds.retry(refund_id)


@post("/refunds/{refund_id:str}/cancel", opt=needs(Scope.REFUND), status_code=200)
async def cancel_refund(request: ApiRequest, refund_id: FromPath[str]) -> RefundView:
    """Give up a refund that the aggregator does not hold. Its money goes back to the seller."""
    return await request.services.refunds.cancel(refund_id)


@post("/refunds/{refund_id:str}/assign", opt=needs(Scope.REFUND), status_code=200)
async def assign_refund(
    request: ApiRequest, refund_id: FromPath[str], data: JSONBody[AssignRequest]
) -> RefundView:
    """Say who bears a refund that was made on the aggregator's dashboard."""
    return await request.services.refunds.assign(refund_id, data)

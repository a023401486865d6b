"""Approvals, tax rates and the audit log."""

from litestar import Response, get, post
from litestar.params import FromPath, FromQuery, JSONBody

from ekbaar.app.api.request import (
    DEFAULT_LIMIT,
    ApiRequest,
    Cursor,
    IdempotencyKey,
    Limit,
    OptionalLimit,
    created,
    needs,
    page_of,
)
from ekbaar.backoffice.approvals.records import ApprovalView
from ekbaar.backoffice.approvals.requests import AnyAction, Decision
from ekbaar.backoffice.approvals.review import Review
from ekbaar.core.clock import day_of
from ekbaar.core.paging import Page
from ekbaar.infra.access.audit_log import TrailEntry, list_audit_log, transaction_as
from ekbaar.infra.access.keys import Scope
from ekbaar.infra.access.operators import Role
from ekbaar.tax.rates import Rate, RateNeedsApproval, RateRequest, add_rate, read_rates


@post("/approvals", opt=needs(None, Role.SUPPORT))
async def ask_for_approval(
    request: ApiRequest, idempotency_key: IdempotencyKey, data: JSONBody[AnyAction]
) -> Response[ApprovalView]:
    """Ask for something that takes two people. The reply shows exactly what it would do."""
    approval, is_replay = await request.services.approvals.ask(
        await request.operator(), idempotency_key, data
    )
    return created(approval, is_replay=is_replay)


@get("/approvals", opt=needs(Scope.READ))
async def list_approvals(
    request: ApiRequest, pending: FromQuery[bool] = True, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[ApprovalView]:
    """Newest first. `pending=false` includes those that are decided."""
    return await request.services.approvals.page(only_pending=pending, cursor=cursor, limit=limit)


@get("/approvals/{approval_id:str}", opt=needs(Scope.READ))
async def get_approval(request: ApiRequest, approval_id: FromPath[str]) -> ApprovalView:
    """What was asked for, and what became of it."""
    return await request.services.approvals.get(approval_id)


@get("/approvals/{approval_id:str}/review", opt=needs(Scope.READ))
async def review_approval(request: ApiRequest, approval_id: FromPath[str]) -> Review:
    """What a checker should see first: what it concerns, other requests on that, balances and warnings."""
    async with request.reading() as connection:
        return await request.services.approvals.review(connection, approval_id)


@post("/approvals/{approval_id:str}/approve", opt=needs(None, Role.FINANCE), status_code=200)
async def approve(request: ApiRequest, approval_id: FromPath[str], data: JSONBody[Decision]) -> ApprovalView:
    """Agree to somebody else's request, and so do it."""
    return await request.services.approvals.approve(await request.operator(), approval_id, data.note)


@post("/approvals/{approval_id:str}/reject", opt=needs(None, Role.SUPPORT), status_code=200)
async def reject(request: ApiRequest, approval_id: FromPath[str], data: JSONBody[Decision]) -> ApprovalView:
    """Turn a request down, or withdraw your own."""
    return await request.services.approvals.reject(await request.operator(), approval_id, data.note)


@get("/tax/rates", opt=needs(Scope.READ))
async def list_rates(request: ApiRequest, cursor: Cursor = None, limit: OptionalLimit = None) -> Page[Rate]:
    """Oldest first. Of two for one name and day, the later counts."""
    async with request.reading() as connection:
        return page_of((await read_rates(connection)).all, cursor, limit)


@post("/tax/rates", opt=needs(Scope.ADMIN, Role.FINANCE))
async def set_rate(request: ApiRequest, data: JSONBody[RateRequest]) -> Rate:
    """Change a rate from today or a later day. An operator asks for a `tax_rate` approval instead."""
    if request.auth.operator_id:
        raise RateNeedsApproval
    now = request.services.runtime.now()
    async with transaction_as(request.services.database, request.auth.actor, now) as connection:
        return await add_rate(connection, data, day_of(now))


@get("/trail", opt=needs(Scope.ADMIN, Role.FINANCE))
async def list_trail(
    request: ApiRequest,
    subject_id: FromQuery[str | None] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[TrailEntry]:
    """Who changed what, newest first."""
    async with request.reading() as connection:
        return await list_audit_log(connection, subject_id, cursor, limit)

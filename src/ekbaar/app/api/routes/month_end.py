"""A month's end: its steps, its lock, its invoices and its tax deposits."""

import asyncio
from typing import Annotated

from litestar import Response, get, patch, post
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter

from ekbaar.app.api.request import (
    DEFAULT_LIMIT,
    READ_OWN,
    ApiRequest,
    Cursor,
    Limit,
    OptionalLimit,
    needs,
    page_of,
)
from ekbaar.backoffice.invoices import records
from ekbaar.backoffice.invoices.documents import DocumentFormat, document_of
from ekbaar.backoffice.invoices.records import Invoice
from ekbaar.backoffice.month_end.checklist import MonthEnd, read_month_end
from ekbaar.backoffice.month_end.locking import LockRequest
from ekbaar.backoffice.reports.parameters import MONTH
from ekbaar.core.paging import Page, parse_cursor
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.access.keys import Scope
from ekbaar.infra.access.operators import NotAllowed, Role
from ekbaar.ledger.months import MonthLock, list_locks
from ekbaar.tax import deposits
from ekbaar.tax.deposits import Deposit, DepositDetails

MonthFilter = Annotated[str | None, QueryParameter(description="Only those for this month, such as 2027-03.")]


@get("/months/{month:str}", opt=needs(Scope.READ))
async def get_month_end(request: ApiRequest, month: FromPath[str]) -> MonthEnd:
    """Each step of closing a month that has ended, with its due date."""
    services = request.services
    async with services.bulk.snapshot() as connection:
        return await read_month_end(connection, services.settings, MONTH.parse(month), services.runtime.now())


@get("/month-locks", opt=needs(Scope.READ))
async def list_month_locks(
    request: ApiRequest, cursor: Cursor = None, limit: OptionalLimit = None
) -> Page[MonthLock]:
    """Newest first."""
    async with request.reading() as connection:
        return page_of(await list_locks(connection), cursor, limit)


@post("/month-locks", opt=needs(Scope.ADMIN, Role.FINANCE), status_code=200)
async def lock_month(request: ApiRequest, data: JSONBody[LockRequest]) -> MonthLock:
    """Lock a month and all before it, for good, and issue their invoices. Late items post to the first open month."""
    return await request.services.month_locker.lock(request.auth.actor, data)


@get("/invoices", opt=READ_OWN)
async def list_invoices(
    request: ApiRequest,
    seller_id: FromQuery[str | None] = None,
    month: MonthFilter = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[Invoice]:
    """Invoices and credit notes for commission and fees, newest first."""
    filters = {"seller_id": request.seller_filter(seller_id), "month": MONTH.parse(month) if month else None}
    async with request.reading() as connection:
        page = await records.list_invoices(
            connection, request.services.vault, parse_cursor(cursor), limit, **filters
        )
    return Page([each.masked() for each in page.items], page.next_cursor)


@get("/invoices/{number:str}", opt=READ_OWN)
async def get_invoice(request: ApiRequest, number: FromPath[str]) -> Invoice:
    """An invoice or credit note, as it was issued."""
    return (await _own_invoice(request, number)).masked()


@get(
    "/invoices/{number:str}/document",
    opt=READ_OWN,
    media_type="application/pdf",
    also_gives=["application/json"],
)
async def get_invoice_document(
    request: ApiRequest,
    number: FromPath[str],
    form: Annotated[DocumentFormat, QueryParameter(name="format")] = "pdf",
) -> Response[bytes]:
    """It shows the seller's whole GSTIN, so it needs the `admin` scope, a key in finance, or the seller's own."""
    if not (request.auth.seller_id or (await request.role()).includes(Role.FINANCE)):
        raise NotAllowed(
            "An invoice's document needs the finance role, the admin scope, or its seller's key."
        )
    document = await asyncio.to_thread(document_of, await _own_invoice(request, number), form)
    headers = {
        "Content-Disposition": f'attachment; filename="{document.filename}"',
        "Cache-Control": "no-store",
    }
    return Response(document.content, media_type=document.media_type, headers=headers)


@get("/tax/deposits", opt=needs(Scope.READ))
async def list_tax_deposits(
    request: ApiRequest, month: MonthFilter = None, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[Deposit]:
    """Newest first. A `tax_deposit` approval books one."""
    async with request.reading() as connection:
        return await deposits.list_deposits(connection, MONTH.parse(month) if month else None, cursor, limit)


@patch("/tax/deposits/{deposit_id:str}", opt=needs(Scope.ADMIN, Role.FINANCE))
async def describe_tax_deposit(
    request: ApiRequest, deposit_id: FromPath[str], data: JSONBody[DepositDetails]
) -> Deposit:
    """Correct its month, its state or its challan. This moves no money."""
    services = request.services
    async with transaction_as(services.staff, request.auth.actor, services.runtime.now()) as connection:
        return await deposits.describe_deposit(connection, deposit_id, data)


async def _own_invoice(request: ApiRequest, number: str) -> Invoice:
    async with request.reading() as connection:
        return request.own("invoice", await records.get_invoice(connection, request.services.vault, number))

"""Disputes: evidence, contesting and accepting."""

from typing import Annotated, get_args

from litestar import get, post
from litestar.params import FromPath, FromQuery, HeaderParameter, JSONBody, QueryParameter

from ekbaar.app.api.request import DEFAULT_LIMIT, ApiRequest, Cursor, Limit, needs
from ekbaar.core.paging import Page
from ekbaar.infra.access.keys import Scope
from ekbaar.payments.disputes import MAX_EVIDENCE_BYTES, EvidenceView
from ekbaar.payments.requests import ContestRequest
from ekbaar.payments.views import DisputeView
from ekbaar.providers.interface.gateway import DisputeState, Evidence, EvidenceKind, EvidenceType


@get("/disputes", opt=needs(Scope.READ))
async def list_disputes(
    request: ApiRequest,
    status: FromQuery[DisputeState | None] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[DisputeView]:
    """Newest first."""
    async with request.reading() as connection:
        return await request.services.disputes.page(connection, status, cursor, limit)


@get("/disputes/{dispute_id:str}", opt=needs(Scope.READ))
async def get_dispute(request: ApiRequest, dispute_id: FromPath[str]) -> DisputeView:
    """The dispute as the aggregator last reported it."""
    return await request.services.disputes.get(dispute_id)


@post(
    "/disputes/{dispute_id:str}/evidence",
    opt=needs(Scope.REFUND),
    takes=get_args(EvidenceType),
    request_max_body_size=MAX_EVIDENCE_BYTES,
)
async def add_evidence(
    request: ApiRequest,
    dispute_id: FromPath[str],
    kind: FromQuery[EvidenceKind],
    filename: Annotated[str, QueryParameter(pattern=r"^[^\x00-\x1f\x7f/\\]{1,200}(?!\n)$")],
    content_type: Annotated[EvidenceType, HeaderParameter(name="Content-Type")],
) -> EvidenceView:
    """Store one PDF, JPEG or PNG of up to 10 MB. The body is the file itself."""
    evidence = Evidence(kind=kind, filename=filename, content_type=content_type, content=await request.body())
    return await request.services.disputes.add_evidence(dispute_id, evidence)


@post("/disputes/{dispute_id:str}/contest", opt=needs(Scope.REFUND), status_code=200)
async def contest_dispute(
    request: ApiRequest, dispute_id: FromPath[str], data: JSONBody[ContestRequest]
) -> DisputeView:
    """Send the aggregator our side, with stored evidence."""
    return await request.services.disputes.contest(dispute_id, data)


@post("/disputes/{dispute_id:str}/accept", opt=needs(Scope.REFUND), status_code=200)
async def accept_dispute(request: ApiRequest, dispute_id: FromPath[str]) -> DisputeView:
    """Concede the dispute. The buyer keeps the money."""
    return await request.services.disputes.accept(dispute_id)

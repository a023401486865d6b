"""Disputes: evidence, contesting and accepting."""

from mimetypes import guess_type
from typing import Annotated, cast, get_args

from litestar import get, post
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter

from ekbaar.app.api.request import ANY_FILE, DEFAULT_LIMIT, ApiRequest, Cursor, Limit, needs
from ekbaar.core.errors import Invalid
from ekbaar.core.paging import Page
from ekbaar.infra.access.keys import Scope
from ekbaar.payments.disputes import MAX_EVIDENCE_BYTES, EvidenceView
from ekbaar.payments.requests import AssignDisputeRequest, ContestRequest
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
    takes=[ANY_FILE, *get_args(EvidenceType)],
    request_max_body_size=MAX_EVIDENCE_BYTES,
)
async def add_evidence(
    request: ApiRequest,
    dispute_id: FromPath[str],
    kind: FromQuery[EvidenceKind],
    filename: Annotated[str, QueryParameter(pattern=r"^[^\x00-\x1f\x7f/\\]{1,200}(?!\n)$")],
) -> EvidenceView:
    """Store one PDF, JPEG or PNG of up to 10 MB. The body is the file itself.

    Sent as application/octet-stream, it has the type that its name shows.
    """
    sent_as = request.content_type[0]
    content_type = guess_type(filename)[0] if sent_as == ANY_FILE else sent_as
    if content_type not in get_args(EvidenceType):
        field = "filename" if sent_as == ANY_FILE else "Content-Type"
        raise Invalid(field, f"must be for one of {', '.join(get_args(EvidenceType))}")
    evidence = Evidence(
        kind=kind,
        filename=filename,
        content_type=cast(EvidenceType, content_type),
        content=await request.body(),
    )
    return await request.services.disputes.add_evidence(dispute_id, evidence)


@post("/disputes/{dispute_id:str}/contest", opt=needs(Scope.REFUND), status_code=200)
async def contest_dispute(
    request: ApiRequest, dispute_id: FromPath[str], data: JSONBody[ContestRequest]
) -> DisputeView:
    """Queue our side, with stored evidence, for the aggregator. `answer.status` shows what becomes of it."""
    return await request.services.disputes.contest(request.auth.actor, dispute_id, data)


@post("/disputes/{dispute_id:str}/assign", opt=needs(Scope.REFUND), status_code=200)
async def assign_dispute(
    request: ApiRequest, dispute_id: FromPath[str], data: JSONBody[AssignDisputeRequest]
) -> DisputeView:
    """Put it on the lines that it concerns, before or after the money is taken."""
    return await request.services.disputes.assign(dispute_id, data)


@post("/disputes/{dispute_id:str}/accept", opt=needs(Scope.REFUND), status_code=200)
async def accept_dispute(request: ApiRequest, dispute_id: FromPath[str]) -> DisputeView:
    """Concede the dispute. The buyer keeps the money."""
    return await request.services.disputes.accept(request.auth.actor, dispute_id)

"""Payouts, runs and bank files."""

from typing import cast

from litestar import Response, get, post
from litestar.openapi import ResponseSpec
from litestar.params import FromPath, FromQuery, JSONBody

from ekbaar.app.api.request import (
    ANY_FILE,
    DEFAULT_LIMIT,
    READ_OWN,
    ApiRequest,
    Cursor,
    FirstDay,
    LastDay,
    Limit,
    needs,
)
from ekbaar.backoffice.queries import payout_lines
from ekbaar.backoffice.queries.release_lines import PayoutLine
from ekbaar.backoffice.recon.importing.bank_responses import MAX_RESPONSE_BYTES, ImportedResponse
from ekbaar.core.paging import Page
from ekbaar.infra.access.keys import Scope
from ekbaar.infra.access.operators import Role
from ekbaar.ledger.statements import Period
from ekbaar.payouts.bank_files.records import BankFile
from ekbaar.payouts.bank_files.service import BankFileView
from ekbaar.payouts.pauses import Pause, PauseRequest, ResumeRequest
from ekbaar.payouts.records import PayoutStatus, PayoutView, Run
from ekbaar.payouts.runs.dry_runs import DryRun
from ekbaar.payouts.runs.service import RunRequest


@get("/payouts", opt=READ_OWN)
async def list_payouts(
    request: ApiRequest,
    seller_id: FromQuery[str | None] = None,
    run_id: FromQuery[str | None] = None,
    bank_file_id: FromQuery[str | None] = None,
    status: FromQuery[PayoutStatus | None] = None,
    first: FirstDay = None,
    last: LastDay = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[PayoutView]:
    """Newest first."""
    async with request.reading() as connection:
        return await request.services.payouts.page(
            connection,
            cursor,
            limit,
            seller_id=request.seller_filter(seller_id),
            run_id=run_id,
            bank_file_id=bank_file_id,
            status=status,
            period=Period(first, last),
        )


@get("/payouts/{payout_id:str}", opt=READ_OWN)
async def get_payout(request: ApiRequest, payout_id: FromPath[str]) -> PayoutView:
    """The payout as it now stands."""
    return request.own("payout", await request.services.payouts.get(payout_id))


@get("/payouts/{payout_id:str}/lines", opt=READ_OWN)
async def list_payout_lines(
    request: ApiRequest, payout_id: FromPath[str], cursor: Cursor = None, limit: Limit = 1000
) -> Page[PayoutLine]:
    """The sales, refunds, fees, taxes and reserve that make it up. Their amounts add up to the payout's."""
    async with request.services.reads.snapshot_by_key() as connection:
        payout = request.own("payout", await payout_lines.get_payout(connection, payout_id))
        return await payout_lines.payout_lines(connection, payout, cursor, limit)


@post("/payouts/{payout_id:str}/cancel", opt=needs(Scope.ADMIN, Role.FINANCE), status_code=200)
async def cancel_payout(request: ApiRequest, payout_id: FromPath[str]) -> PayoutView:
    """End a payout that its provider does not hold. It fails as `cancelled`, and its money is owed again."""
    return await request.services.payout_canceller.cancel(request.auth.actor, payout_id)


@get("/payout-runs", opt=needs(Scope.READ))
async def list_runs(request: ApiRequest, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> Page[Run]:
    """Newest first."""
    return await request.services.runs.page(cursor, limit)


@post(
    "/payout-runs",
    opt=needs(Scope.ADMIN, Role.FINANCE),
    status_code=202,
    responses={200: ResponseSpec(DryRun, description="What a run would do.", generate_examples=False)},
)
async def start_run(request: ApiRequest, data: JSONBody[RunRequest | None] = None) -> Response[Run]:
    """Have a worker make a run now. It pays only what no other run has. With `dry_run`, nothing changes."""
    if data and data.dry_run:
        return Response(cast(Run, await request.services.runs.dry_run()), status_code=200)
    return Response(await request.services.runs.request(), status_code=202)


@get("/payout-pauses", opt=needs(Scope.READ))
async def list_pauses(
    request: ApiRequest, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[Pause]:
    """An `id` of `*` is the pause of every seller."""
    return await request.services.pauses.page(cursor, limit)


@post("/payouts/pause", opt=needs(Scope.ADMIN, Role.SUPPORT), status_code=204)
async def pause_payouts(request: ApiRequest, data: JSONBody[PauseRequest]) -> None:
    """Stop paying one seller or all, including what is booked and not yet sent."""
    await request.services.pauses.pause(request.auth.actor, data)


@post("/payouts/resume", opt=needs(Scope.ADMIN, Role.FINANCE), status_code=204)
async def resume_payouts(request: ApiRequest, data: JSONBody[ResumeRequest]) -> None:
    """End one seller's pause, or the pause of all."""
    await request.services.pauses.resume(request.auth.actor, data)


@get("/bank-files", opt=needs(Scope.READ))
async def list_bank_files(
    request: ApiRequest,
    run_id: FromQuery[str | None] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[BankFile]:
    """Newest first. A draft is released by a `release_bank_file` approval."""
    return await request.services.bank_files.page(cursor, limit, run_id=run_id)


@get("/bank-files/{bank_file_id:str}", opt=needs(Scope.READ))
async def get_bank_file(request: ApiRequest, bank_file_id: FromPath[str]) -> BankFileView:
    """With the count and the sum of its payouts in each status."""
    return await request.services.bank_files.get(bank_file_id)


@get("/bank-files/{bank_file_id:str}/content", opt=needs(None, Role.FINANCE), media_type=ANY_FILE)
async def download_bank_file(request: ApiRequest, bank_file_id: FromPath[str]) -> Response[bytes]:
    """A released file, for the bank. It holds account numbers, so it takes an operator's key, and is audited."""
    file = await request.services.bank_files.download(await request.operator(), bank_file_id)
    headers = {"Content-Disposition": f'attachment; filename="{file.name}"', "Cache-Control": "no-store"}
    return Response(file.content, media_type=ANY_FILE, headers=headers)


@post("/bank-files/{bank_file_id:str}/cancel", opt=needs(Scope.ADMIN, Role.FINANCE), status_code=200)
async def cancel_bank_file(request: ApiRequest, bank_file_id: FromPath[str]) -> BankFileView:
    """End a draft. Its payouts fail, and are owed again."""
    return await request.services.bank_files.cancel(request.auth.actor, bank_file_id)


@post(
    "/bank-responses",
    opt=needs(Scope.ADMIN, Role.FINANCE),
    takes=[ANY_FILE],
    request_max_body_size=MAX_RESPONSE_BYTES,
)
async def import_bank_response(request: ApiRequest, filename: FromQuery[str] = "upload") -> ImportedResponse:
    """Import the bank's response to one or more bank files, of up to 100 MB. The body is the file itself."""
    async with request.body_on_disk() as path:
        return await request.services.bank_responses.import_file(request.auth.actor, path, filename)

"""Reconciliation: source files, runs, settlement batches and bank rules."""

from typing import Annotated

from litestar import delete, get, post
from litestar.params import FromPath, FromQuery, QueryParameter

from ekbaar.app.api.request import (
    ANY_FILE,
    DEFAULT_LIMIT,
    ApiRequest,
    Cursor,
    Limit,
    OptionalLimit,
    needs,
    page_of,
)
from ekbaar.backoffice.recon.importing.service import Imported, Upload
from ekbaar.backoffice.recon.importing.source_files import Original, list_source_files
from ekbaar.backoffice.recon.matching_bank import bank_rules
from ekbaar.backoffice.recon.matching_bank.bank_rules import BankRule
from ekbaar.backoffice.recon.matching_settlements import batches
from ekbaar.backoffice.recon.matching_settlements.batches import BatchView
from ekbaar.backoffice.recon.runs import ReconRun
from ekbaar.backoffice.recon.statements.mapping import build_mapping
from ekbaar.core.paging import Page
from ekbaar.infra.access.keys import Scope
from ekbaar.infra.access.operators import Role
from ekbaar.infra.files.dates import DateOrder

# Parsing a file uses the server's own CPU. The command line accepts larger files.
_MAX_UPLOAD_BYTES = 100 * 2**20
_FINANCE = needs(Scope.ADMIN, Role.FINANCE)


@post("/recon/files", opt=_FINANCE, takes=[ANY_FILE], request_max_body_size=_MAX_UPLOAD_BYTES)
async def import_file(
    request: ApiRequest,
    filename: FromQuery[str] = "upload",
    account: FromQuery[str | None] = None,
    column: Annotated[
        list[str] | None, QueryParameter(description="ROLE=LABEL, and may be repeated.")
    ] = None,
    date_order: FromQuery[DateOrder | None] = None,
) -> Imported:
    """Import a settlement report or a bank statement of up to 100 MB. The body is the file itself."""
    mapping = build_mapping(column, date_order)
    async with request.body_on_disk() as path:
        return await request.services.imports.import_file(
            Upload(path, filename, request.auth.actor, account, mapping)
        )


@get("/recon/files", opt=needs(Scope.READ))
async def list_files(
    request: ApiRequest, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[Original]:
    """What has been imported or fetched, newest first."""
    async with request.reading() as connection:
        return await list_source_files(connection, cursor, limit)


@post("/recon/runs", opt=_FINANCE, status_code=202)
async def start_recon_run(request: ApiRequest) -> ReconRun:
    """Have a worker reconcile now."""
    return await request.services.recon.request()


@get("/recon/runs", opt=needs(Scope.READ))
async def list_recon_runs(
    request: ApiRequest, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[ReconRun]:
    """Newest first."""
    return await request.services.recon.page(cursor, limit)


@get("/recon/batches", opt=needs(Scope.READ))
async def list_batches(
    request: ApiRequest, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[BatchView]:
    """The aggregators' settlements, newest first, each with how much of it the bank has."""
    async with request.reading() as connection:
        return await batches.list_batches(connection, cursor, limit)


@get("/recon/rules", opt=needs(Scope.READ))
async def list_bank_rules(
    request: ApiRequest, cursor: Cursor = None, limit: OptionalLimit = None
) -> Page[BankRule]:
    """In the order in which they are tried. A new one is a `bank_rule` approval."""
    async with request.reading() as connection:
        return page_of(await bank_rules.list_rules(connection), cursor, limit)


@delete("/recon/rules/{rule_id:str}", opt=_FINANCE)
async def remove_bank_rule(request: ApiRequest, rule_id: FromPath[str]) -> None:
    """What it has booked stays booked."""
    services = request.services
    await bank_rules.remove_rule(services.database, request.auth.actor, rule_id, services.runtime.now())

"""Bank files: releasing one, taking it to the bank, and bringing back the response."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from litestar import Response

from ekbaar.app.console.context import File, RequestContext
from ekbaar.app.console.pages.approvals import awaits_checker
from ekbaar.app.console.rendering import HEADERS, Template
from ekbaar.app.console.routing import Done, action, page
from ekbaar.backoffice.approvals.requests import AdoptBankFile
from ekbaar.backoffice.queries import payouts, queues, reconciliation
from ekbaar.backoffice.queries.listing import PAGE_ROWS
from ekbaar.backoffice.recon.importing.bank_responses import MAX_RESPONSE_BYTES
from ekbaar.backoffice.recovery.lost_bank_files import recoveries_since_last_release
from ekbaar.core.bodies import build_request
from ekbaar.infra.access.operators import Role
from ekbaar.payouts.records import PayoutStatus


async def show_all(visit: RequestContext) -> Template:
    found = await visit.services.bank_files.page(visit.cursor, PAGE_ROWS)
    async with visit.reading() as connection:
        is_in_doubt = bool(await recoveries_since_last_release(connection))
    return Template("bank_files.html", found=found, is_in_doubt=is_in_doubt)


async def show(visit: RequestContext) -> Template:
    file = await visit.services.bank_files.get(visit.id)
    status = visit.query.choice("status", list(PayoutStatus))
    async with visit.reading() as connection:
        return Template(
            "bank_file.html",
            file=file,
            found=await payouts.payouts_of_file(connection, file.id, visit.cursor, status),
            statuses=list(PayoutStatus),
            downloads=await payouts.downloads_of(connection, file.id),
            bank_lines=await reconciliation.bank_lines_about(connection, file.id),
            cases=await queues.open_cases_about(connection, file.id),
        )


async def download(visit: RequestContext) -> Response[Any]:
    file = await visit.services.bank_files.download(visit.operator, visit.id)
    headers = {**HEADERS, "Content-Disposition": f'attachment; filename="{file.name}"'}
    return Response(file.content, media_type="application/octet-stream", headers=headers)


async def cancel(visit: RequestContext) -> Done:
    file = await visit.services.bank_files.cancel(visit.operator.actor, visit.id)
    return Done(f"/bank-files/{file.id}", "It is cancelled, and its money is owed again.")


async def import_response(visit: RequestContext) -> Done:
    file = visit.file("file")
    with _on_disk(file) as path:
        imported = await visit.services.bank_responses.import_file(visit.operator.actor, path, file.name)
    only = f"/{imported.bank_file_ids[0]}" if len(imported.bank_file_ids) == 1 else ""
    return Done(f"/bank-files{only}", f"Imported: {imported.summary}", imported.file_id)


async def recover(visit: RequestContext) -> Done:
    file, reason = visit.file("copy"), visit.form.required("reason")
    with _on_disk(file) as path:
        copy = await visit.services.bank_file_actions.store_copy(visit.operator, path, file.name)
    leave_unknown = visit.form.text("leave_unknown") == "yes"
    asked = build_request(AdoptBankFile, file_id=copy.id, reason=reason, leave_unknown=leave_unknown)
    approval, _ = await visit.services.approvals.ask(visit.operator, visit.form_key, asked)
    return awaits_checker(approval)


@contextmanager
def _on_disk(file: File) -> Iterator[Path]:
    with NamedTemporaryFile() as copy:
        copy.write(file.content)
        copy.flush()
        yield Path(copy.name)


ROUTES = [
    page("/bank-files", Role.SUPPORT, show_all),
    page("/bank-files/{id}", Role.SUPPORT, show),
    page("/bank-files/{id}/content", Role.FINANCE, download),
    action("/bank-files/{id}/cancel", Role.FINANCE, cancel, again=show),
    action("/bank-responses", Role.FINANCE, import_response, again=show_all, max_bytes=MAX_RESPONSE_BYTES),
    action("/forgotten-bank-files", Role.FINANCE, recover, again=show_all, max_bytes=MAX_RESPONSE_BYTES),
]

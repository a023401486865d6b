"""Reconciliation: its three levels, and the files that feed it."""

from ekbaar.app.console.context import Fields, RequestContext
from ekbaar.app.console.formats import number
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import Done, action, page
from ekbaar.backoffice.queries import queues, reconciliation
from ekbaar.backoffice.queries.listing import PAGE_ROWS
from ekbaar.backoffice.recon.checks.findings import ReconCaseType
from ekbaar.backoffice.recon.importing.previews import MAX_PREVIEW_BYTES, StatementPreview
from ekbaar.backoffice.recon.importing.source_files import get_source_file, list_source_files
from ekbaar.backoffice.recon.matching_bank import bank_rules
from ekbaar.backoffice.recon.matching_bank.lines import bank_line_subject
from ekbaar.backoffice.recon.matching_settlements.batches import batch_view
from ekbaar.backoffice.recon.statements import mapping
from ekbaar.core.errors import Invalid
from ekbaar.core.paging import Page
from ekbaar.infra.access.operators import Role
from ekbaar.infra.files.values import DateOrder
from ekbaar.ledger.posted_journals import find_journals

_RUNS_SHOWN = 7
_D = ReconCaseType
_LEVELS = (
    (
        _D.LINE_UNKNOWN,
        _D.LINE_UNCONFIRMED,
        _D.LINE_DUPLICATE,
        _D.LINE_AMOUNT,
        _D.LINE_ADJUSTMENT,
        _D.NOT_SETTLED,
        _D.RESTATED,
        _D.NOT_FETCHED,
    ),
    (_D.BATCH_SUM, _D.FEE, _D.BATCH_REVERSED),
    (
        _D.BATCH_MISSING,
        _D.BATCH_SHORT,
        _D.BATCH_EXCESS,
        _D.BANK_LINE_UNKNOWN,
        _D.NOT_AT_BANK,
        _D.STATEMENT_GAP,
        _D.STATEMENT_OVERDUE,
    ),
)


async def show(visit: RequestContext) -> Template:
    runs = await visit.services.recon.page(visit.cursor, _RUNS_SHOWN)
    async with visit.reading() as connection:
        counts = await queues.open_case_kinds(connection)
    levels = [{kind: counts.pop(kind) for kind in kinds if kind in counts} for kinds in _LEVELS]
    others = {kind: count for kind, count in counts.items() if kind in list(ReconCaseType)}
    return Template("recon.html", runs=runs, levels=levels, others=others)


async def show_breaks(visit: RequestContext) -> Template:
    async with visit.reading() as connection:
        return Template("breaks.html", found=await reconciliation.breaks(connection, visit.cursor))


async def show_batches(visit: RequestContext) -> Template:
    async with visit.reading() as connection:
        found = await reconciliation.batches(connection, visit.cursor, visit.query.text("provider"))
    return Template("batches.html", found=found, view_of=batch_view)


async def show_batch(visit: RequestContext) -> Template:
    async with visit.reading() as connection:
        batch = await reconciliation.batch(connection, visit.number)
        return Template(
            "batch.html",
            batch=batch_view(batch),
            found=await reconciliation.lines_of_batch(connection, batch.number, visit.cursor),
            bank_lines=await reconciliation.bank_lines_about(connection, batch.id, batch.utr),
            journals=await find_journals(connection, cause_id=batch.id),
            cases=await queues.open_cases_about(connection, batch.id),
        )


async def show_bank_lines(visit: RequestContext) -> Template:
    only_open = visit.query.text("show") == "unexplained"
    async with visit.reading() as connection:
        found = await reconciliation.bank_lines(
            connection, visit.cursor, visit.query.text("account"), only_open=only_open
        )
    return Template("bank_lines.html", found=found)


async def show_bank_line(visit: RequestContext) -> Template:
    async with visit.reading() as connection:
        line = await reconciliation.bank_line(connection, visit.number)
        return Template(
            "bank_line.html",
            line=line,
            original=await get_source_file(connection, line.original_id),
            journals=await find_journals(connection, cause_id=bank_line_subject(line.id)),
            cases=await queues.open_cases_about(connection, bank_line_subject(line.id)),
        )


async def show_files(visit: RequestContext) -> Template:
    async with visit.reading() as connection:
        found = await list_source_files(connection, visit.cursor, PAGE_ROWS)
    return Template("files.html", found=found, max_bytes=MAX_PREVIEW_BYTES)


async def show_rules(visit: RequestContext) -> Template:
    async with visit.reading() as connection:
        return Template("rules.html", found=Page(await bank_rules.list_rules(connection), None))


async def show_preview(visit: RequestContext) -> Template:
    """A file that cannot be read keeps its page, where its columns can be named."""
    preview, problem = None, None
    try:
        preview = await visit.services.previews.read(
            visit.id, visit.query.text("account"), _mapping(visit.query)
        )
    except Invalid as error:
        problem = error
    return Template(
        "preview.html",
        preview=preview,
        is_statement=isinstance(preview, StatementPreview),
        problem=problem,
        roles=list(mapping.ColumnRole),
    )


async def upload(visit: RequestContext) -> Done:
    file = visit.file("file")
    preview_id = await visit.services.previews.add(file.name, file.content)
    return Done(
        f"/recon/previews/{preview_id}", f"{file.name} is uploaded. Nothing is imported until you say so."
    )


async def import_file(visit: RequestContext) -> Done:
    imported = await visit.services.previews.import_file(
        visit.id, visit.operator.actor, visit.query.text("account"), _mapping(visit.query)
    )
    await visit.services.recon.request()
    counts = f"Imported: {number(imported.added)} new, {number(imported.already_known)} already known."
    return Done(
        "/recon", " ".join([counts, *imported.notes, "A run is matching them now."]), imported.file_id
    )


async def start_run(visit: RequestContext) -> Done:
    run = await visit.services.recon.request()
    return Done("/recon", "A worker is reconciling now.", run.id)


async def remove_rule(visit: RequestContext) -> Done:
    services = visit.services
    await bank_rules.remove_rule(services.staff, visit.operator.actor, visit.id, services.runtime.now())
    return Done("/recon/rules", "The rule is removed. What it has booked stays booked.")


def _mapping(query: Fields) -> mapping.ColumnMapping:
    columns = [f"{role}={label}" for role in mapping.ColumnRole if (label := query.text(role))]
    return mapping.build_mapping(columns, query.choice("date_order", list(DateOrder)))


ROUTES = [
    page("/recon", Role.SUPPORT, show),
    action("/recon/runs", Role.FINANCE, start_run, again=show),
    page("/recon/lines", Role.SUPPORT, show_breaks),
    page("/recon/batches", Role.SUPPORT, show_batches),
    page("/recon/batches/{id}", Role.SUPPORT, show_batch),
    page("/recon/bank", Role.SUPPORT, show_bank_lines),
    page("/recon/bank/{id}", Role.SUPPORT, show_bank_line),
    page("/recon/files", Role.SUPPORT, show_files),
    action("/recon/files", Role.FINANCE, upload, again=show_files, max_bytes=2 * MAX_PREVIEW_BYTES),
    page("/recon/previews/{id}", Role.FINANCE, show_preview),
    action("/recon/previews/{id}", Role.FINANCE, import_file, again=show_preview),
    page("/recon/rules", Role.SUPPORT, show_rules),
    action("/recon/rules/{id}/remove", Role.FINANCE, remove_rule, again=show_rules),
]

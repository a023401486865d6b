"""Reconciliation: its three levels, and the files that feed it."""

from ekbaar.app.console.context import Fields, RequestContext
from ekbaar.app.console.formats import format_number
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import ActionResult, action, page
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
from ekbaar.infra.files.dates import DateOrder
from ekbaar.ledger.posted_journals import find_journals

_RUNS_SHOWN = 7
_LEVELS = (
    (
        ReconCaseType.LINE_UNKNOWN,
        ReconCaseType.LINE_UNCONFIRMED,
        ReconCaseType.LINE_DUPLICATE,
        ReconCaseType.LINE_BESIDE_DISPUTE,
        ReconCaseType.LINE_AMOUNT,
        ReconCaseType.LINE_NET,
        ReconCaseType.LINE_UNREADABLE,
        ReconCaseType.LINE_ADJUSTMENT,
        ReconCaseType.NOT_SETTLED,
        ReconCaseType.RESTATED,
        ReconCaseType.NOT_FETCHED,
    ),
    (ReconCaseType.BATCH_SUM, ReconCaseType.FEE, ReconCaseType.BATCH_REVERSED),
    (
        ReconCaseType.BATCH_MISSING,
        ReconCaseType.BATCH_SHORT,
        ReconCaseType.BATCH_EXCESS,
        ReconCaseType.BANK_LINE_UNKNOWN,
        ReconCaseType.NOT_AT_BANK,
        ReconCaseType.FILE_REPEATED,
        ReconCaseType.OPENING_BALANCE,
        ReconCaseType.STATEMENT_GAP,
        ReconCaseType.STATEMENT_OVERDUE,
    ),
)


@page("/recon", Role.SUPPORT)
async def show(ctx: RequestContext) -> Template:
    runs = await ctx.services.recon.page(ctx.cursor, _RUNS_SHOWN)
    async with ctx.connection() as connection:
        counts = await queues.count_open_cases(connection)
    levels = [{kind: counts.pop(kind) for kind in kinds if kind in counts} for kinds in _LEVELS]
    others = {kind: count for kind, count in counts.items() if kind in list(ReconCaseType)}
    return Template("recon.html", runs=runs, levels=levels, others=others)


@page("/recon/lines", Role.SUPPORT)
async def show_breaks(ctx: RequestContext) -> Template:
    async with ctx.connection() as connection:
        return Template("breaks.html", found=await reconciliation.BREAKS.page(connection, ctx.cursor))


@page("/recon/batches", Role.SUPPORT)
async def show_batches(ctx: RequestContext) -> Template:
    async with ctx.connection() as connection:
        found = await reconciliation.BATCHES.page(connection, ctx.cursor, provider=ctx.query.text("provider"))
    return Template("batches.html", found=found, view_of=batch_view)


@page("/recon/batches/{id}", Role.SUPPORT)
async def show_batch(ctx: RequestContext) -> Template:
    async with ctx.connection() as connection:
        batch = await reconciliation.BATCHES.get(connection, ctx.number)
        return Template(
            "batch.html",
            batch=batch_view(batch),
            found=await reconciliation.list_batch_lines(connection, batch.number, ctx.cursor),
            bank_lines=await reconciliation.list_matched_bank_lines(connection, batch.id, batch.utr),
            journals=await find_journals(connection, cause_id=batch.id),
            cases=await queues.list_open_cases(connection, batch.id),
        )


@page("/recon/bank", Role.SUPPORT)
async def show_bank_lines(ctx: RequestContext) -> Template:
    only_open = ctx.query.text("show") == "unexplained"
    async with ctx.connection() as connection:
        found = await reconciliation.list_bank_lines(
            connection, ctx.cursor, ctx.query.text("account"), only_open=only_open
        )
    return Template("bank_lines.html", found=found)


@page("/recon/bank/{id}", Role.SUPPORT)
async def show_bank_line(ctx: RequestContext) -> Template:
    async with ctx.connection() as connection:
        line = await reconciliation.BANK_LINES.get(connection, ctx.number)
        source_file = await get_source_file(connection, line.source_file_id)
        case = await reconciliation.find_bank_line_case(connection, line.id)
        journals = await find_journals(connection, cause_id=bank_line_subject(line.id))
        if line.adjusted_by:
            journals += await find_journals(connection, cause_id=line.adjusted_by)
    return Template(
        "bank_line.html",
        line=line,
        source_file=source_file,
        journals=journals,
        case=case,
        adjustment=line.adjusted_by and await ctx.services.approvals.get(line.adjusted_by),
    )


@page("/recon/files", Role.SUPPORT)
async def show_files(ctx: RequestContext) -> Template:
    async with ctx.connection() as connection:
        found = await list_source_files(connection, ctx.cursor, PAGE_ROWS)
    return Template("files.html", found=found, max_bytes=MAX_PREVIEW_BYTES)


@page("/recon/rules", Role.SUPPORT)
async def show_rules(ctx: RequestContext) -> Template:
    async with ctx.connection() as connection:
        return Template("rules.html", found=Page(await reconciliation.list_rules(connection), None))


@page("/recon/previews/{id}", Role.FINANCE)
async def show_preview(ctx: RequestContext) -> Template:
    """A file that fails to parse still gets its page, where its columns can be mapped."""
    preview, problem = None, None
    try:
        preview = await ctx.services.previews.read(ctx.id, ctx.query.text("account"), _mapping(ctx.query))
    except Invalid as error:
        problem = error
    return Template(
        "preview.html",
        preview=preview,
        is_statement=isinstance(preview, StatementPreview),
        problem=problem,
        roles=list(mapping.ColumnRole),
    )


@action("/recon/files", Role.FINANCE, on_error=show_files, max_bytes=2 * MAX_PREVIEW_BYTES)
async def upload(ctx: RequestContext) -> ActionResult:
    file = ctx.file("file")
    preview_id = await ctx.services.previews.add(file.name, file.content)
    return ActionResult(
        f"/recon/previews/{preview_id}", f"{file.name} is uploaded. Nothing is imported until you say so."
    )


@action("/recon/previews/{id}", Role.FINANCE, on_error=show_preview)
async def import_file(ctx: RequestContext) -> ActionResult:
    imported = await ctx.services.previews.import_file(
        ctx.id, ctx.operator.actor, ctx.query.text("account"), _mapping(ctx.query)
    )
    await ctx.services.recon.request()
    counts = f"Imported: {format_number(imported.added)} new, {format_number(imported.already_known)} already known."
    return ActionResult(
        "/recon", " ".join([counts, *imported.notes, "A run is matching them now."]), imported.file_id
    )


@action("/recon/runs", Role.FINANCE, on_error=show)
async def start_run(ctx: RequestContext) -> ActionResult:
    run = await ctx.services.recon.request()
    return ActionResult("/recon", "A worker is reconciling now.", run.id)


@action("/recon/rules/{id}/remove", Role.FINANCE, on_error=show_rules)
async def remove_rule(ctx: RequestContext) -> ActionResult:
    await bank_rules.remove_rule(ctx.services.staff, ctx.operator.actor, ctx.id, ctx.now())
    return ActionResult("/recon/rules", "The rule is removed. What it has booked stays booked.")


def _mapping(query: Fields) -> mapping.ColumnMapping:
    columns = [f"{role}={label}" for role in mapping.ColumnRole if (label := query.text(role))]
    return mapping.build_mapping(columns, query.choice("date_order", list(DateOrder)))

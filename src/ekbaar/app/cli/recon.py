"""Commands for reconciliation and cases."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ekbaar.app.cli import bank_statements
from ekbaar.app.cli.bank_statements import ColumnOptions, DateOrderOption
from ekbaar.app.cli.installation import ACTOR, find_installation
from ekbaar.app.cli.output import AsJson, console, counted, format_minute, print_json, print_table, stages
from ekbaar.app.cli.runner import asynchronous
from ekbaar.backoffice.recon.importing.service import Upload
from ekbaar.backoffice.recon.importing.source_files import list_source_files
from ekbaar.backoffice.recon.statements.mapping import build_mapping
from ekbaar.core.money import format_paise
from ekbaar.infra.cases.queue import list_cases
from ekbaar.infra.db.witness_registry import await_witness

app = typer.Typer()
recon = typer.Typer(help="Match the books with the aggregators and the bank.", no_args_is_help=True)
recon.add_typer(bank_statements.app)
app.add_typer(recon, name="recon")

_SHOWN = 200


@recon.command("import")
@asynchronous
async def import_file(
    file: Annotated[Path, typer.Argument(help="A settlement report or a bank statement.")],
    as_json: AsJson = False,
    account: Annotated[
        str | None,
        typer.Option(help="The account's name in bank_accounts, if the statement shows no number."),
    ] = None,
    columns: ColumnOptions = None,
    date_order: DateOrderOption = None,
) -> None:
    """Store a file's lines, for the next run to match. Safe to repeat, and for files that overlap.

    The content says which kind of file it is. With --json, it counts the lines `added` and `already_known`.
    """
    upload = Upload(file, file.name, ACTOR, account, build_mapping(columns, date_order))
    async with find_installation().services() as services:
        with stages() as progress:
            imported = await services.imports.import_file(upload, progress)
        if imported.added:
            await await_witness(services.database)
    if as_json:
        print_json(imported)
        return
    what = "Settlements of" if imported.kind == "settlements" else "Statement of"
    typer.echo(
        f"{what} {imported.owner}: {counted(imported.added, 'line')} added, {imported.already_known:,} already known."
    )
    typer.echo(f"Its id is {imported.file_id}.")
    for note in imported.notes:
        typer.echo(note)


@recon.command()
@asynchronous
async def run(as_json: AsJson = False) -> None:
    """Fetch settlements, match and book all that can be, and make cases of the rest.

    With --json, `matched` counts the settlement and bank lines of all runs so far, and `newly_matched` those of
    this run. `waiting` counts payments, refunds and chargebacks that are in no batch yet, and `open_cases` what
    needs a person. A second run over the same data changes nothing.
    """
    async with find_installation().services() as services:
        with stages() as progress:
            done = await services.recon.run_now(progress)
    if as_json:
        print_json(done)
        return
    typer.echo(f"{counted(done.newly_matched, 'line')} newly matched, and {done.matched:,} in all.")
    typer.echo(f"{done.waiting:,} payments, refunds and chargebacks are in no batch yet.")
    typer.echo(f"Open cases: {done.open_cases:,}." + (" See `ekbaar cases`." if done.open_cases else ""))


@recon.command()
@asynchronous
async def files() -> None:
    """What has been imported or fetched, newest first."""
    async with find_installation().database() as database, database.connection() as connection:
        found = (await list_source_files(connection, None, _SHOWN)).items
    rows = [
        (
            each.id,
            format_minute(each.given_at),
            each.owner,
            each.name,
            (each.sha256 or "")[:16],
            each.withdrawn_by or "",
        )
        for each in found
    ]
    print_table(("Id", "When (IST)", "Of", "Name", "SHA-256", "Withdrawn by"), rows)


@recon.command()
@asynchronous
async def original(file_id: Annotated[str, typer.Argument(help="As `ekbaar recon files` shows it.")]) -> None:
    """Write an imported file, exactly as it came, to standard output."""
    async with find_installation().services() as services, services.bulk.connection() as connection:
        async for part in services.source_files.content(connection, file_id):
            sys.stdout.buffer.write(part)


@app.command()
@asynchronous
async def cases(as_json: AsJson = False) -> None:
    """What needs a person, newest first. With --json, one object a line."""
    async with find_installation().database() as database, database.snapshot() as connection:
        cursor: str | None = ""
        while cursor is not None:
            page = await list_cases(
                connection, status="open", kind=None, checkout_id=None, cursor=cursor, limit=_SHOWN
            )
            for case in page.items:
                if as_json:
                    print_json(case)
                    continue
                amount = "" if case.amount_paise is None else format_paise(case.amount_paise)
                console.print(f"{case.id}  {case.kind}  {amount}", style="bold")
                console.print(f"  {''.join(filter(str.isprintable, case.summary))}", soft_wrap=True)
            cursor = page.next_cursor

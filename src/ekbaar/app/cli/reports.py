"""Commands for reports, and for the files that other programs take."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import aclosing
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich import box
from rich.table import Table

from ekbaar.app.cli.installation import find_installation
from ekbaar.app.cli.output import (
    AsJson,
    console,
    print_json,
    print_table,
    progress_bar,
    write_private_file,
)
from ekbaar.app.cli.runner import asynchronous
from ekbaar.backoffice.reports.catalogue import CATALOGUE
from ekbaar.backoffice.reports.model import Column, Kind, Preview, ReportSummary, Row
from ekbaar.backoffice.reports.writers import TIE_COLUMNS, Format, tie_rows
from ekbaar.core.bodies import require_storable
from ekbaar.core.errors import Invalid
from ekbaar.core.money import format_paise
from ekbaar.infra.access.operators import Role

app = typer.Typer()
export = typer.Typer(
    help="Write a file for a portal or another program. Exits with 1 if it does not tie to the ledger.",
    no_args_is_help=True,
)
app.add_typer(export, name="export")

MonthOption = Annotated[str | None, typer.Option(help="Such as 2027-03. Last month, if absent.")]
QuarterOption = Annotated[str | None, typer.Option(help="Such as 2026-27-Q4. Last month's, if absent.")]
ExportOutput = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="A new file, in place of standard output.", dir_okay=False),
]

_GUTTER = 3
# A name or a narration comes from outside, so its control characters must not reach the terminal.
_NO_CONTROLS = dict.fromkeys([*range(0x20), *range(0x7F, 0xA0)], " ")


class JournalFormat(StrEnum):
    HLEDGER = "hledger"


@app.command()
@asynchronous
async def report(
    name: Annotated[str | None, typer.Argument(help="With none, the reports are listed.")] = None,
    find: Annotated[str | None, typer.Argument(help="For where-is: a UTR, an order or a seller.")] = None,
    day: Annotated[str | None, typer.Option(help="Such as 2027-03-31. Yesterday, if absent.")] = None,
    month: MonthOption = None,
    quarter: QuarterOption = None,
    first: Annotated[str | None, typer.Option("--from", help="A day. The 1st, if absent.")] = None,
    last: Annotated[str | None, typer.Option("--to", help="A day, included. Today, if absent.")] = None,
    seller: Annotated[str | None, typer.Option(help="A seller's id.")] = None,
    payout: Annotated[str | None, typer.Option(help="A payout's id.")] = None,
    account: Annotated[str | None, typer.Option(help="One of your bank accounts. main, if absent.")] = None,
    state: Annotated[str | None, typer.Option(help="A state's GST code. All, if absent.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A new .csv or .xlsx file.", dir_okay=False)
    ] = None,
    form: Annotated[
        Format | None,
        typer.Option("--format", help="Write this format to standard output, if no file is given."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a report, or write it as CSV or XLSX. Exits with 1 if it does not tie to the ledger."""
    if name is None:
        _show_catalogue()
        return
    options = {"find": find, "day": day, "month": month, "quarter": quarter, "from": first, "to": last}
    options |= {"seller": seller, "payout": payout, "account": account, "state": state}
    given = {option: text for option, text in options.items() if text is not None}
    require_storable("", given)
    form = _format_of(output, form, as_json=as_json)

    # Whoever can run a command holds the database and its encryption key.
    async with find_installation().services() as services:
        with progress_bar("Reading the books"):
            if form is None:
                summary: ReportSummary = await services.reports.preview(Role.ADMIN, name, given)
            else:
                download = await services.reports.download(Role.ADMIN, name, given, form)
                summary = download.summary
    if as_json:
        print_json(summary)
    elif isinstance(summary, Preview):
        _show(summary)
    else:
        _save(download.chunks(), output)
        _print_summary(summary)
    if not summary.ties_out:
        raise typer.Exit(1)


@export.command()
@asynchronous
async def journal(
    form: Annotated[
        JournalFormat, typer.Option("--format", help="The program that will read it.")
    ] = JournalFormat.HLEDGER,
) -> None:
    """Every journal, on standard output."""
    async with find_installation().services() as services, aclosing(services.reports.journal()) as pieces:
        async for piece in pieces:
            sys.stdout.write(piece)


@export.command()
@asynchronous
async def gstr8(
    state: Annotated[str, typer.Option(help="The GST code of the registration's state.")],
    month: MonthOption = None,
    output: ExportOutput = None,
) -> None:
    """One state's return of TCS, as the portal's JSON."""
    await _export("gstr8", output, month=month, state=state)


@export.command()
@asynchronous
async def gstr1(month: MonthOption = None, output: ExportOutput = None) -> None:
    """A locked month's invoices, credit notes and supplies to buyers, as the portal's JSON."""
    await _export("gstr1", output, month=month)


@export.command()
@asynchronous
async def e_invoices(month: MonthOption = None, output: ExportOutput = None) -> None:
    """A locked month's invoices and credit notes to registered sellers, as the e-invoice portal's JSON."""
    await _export("e-invoices", output, month=month)


@export.command()
@asynchronous
async def tds(quarter: QuarterOption = None, output: ExportOutput = None) -> None:
    """The deductee rows of a quarter's TDS return, as CSV."""
    await _export("tds", output, quarter=quarter)


@export.command()
@asynchronous
async def tally(month: MonthOption = None, output: ExportOutput = None) -> None:
    """A month's summary journal, as Tally's XML."""
    await _export("tally", output, month=month)


async def _export(name: str, output: Path | None, **options: str | None) -> None:
    given = {option: text for option, text in options.items() if text is not None}
    require_storable("", given)
    _require_new(output)
    async with find_installation().services() as services:
        with progress_bar("Reading the books"):
            download = await services.exports.download(Role.ADMIN, name, given)
    _save(download.chunks(), output)
    _print_summary(download.summary)
    if not download.summary.ties_out:
        raise typer.Exit(1)


def _require_new(output: Path | None) -> None:
    if output and output.exists():
        raise Invalid("--output", f"{output} exists already")


def _format_of(output: Path | None, form: Format | None, *, as_json: bool) -> Format | None:
    if as_json and (output or form):
        raise Invalid("--json", "cannot go with --output or --format")
    if output is None:
        if form is Format.XLSX and sys.stdout.isatty():
            raise Invalid("--output", "is required, since a terminal cannot show a workbook")
        return form
    _require_new(output)
    named = next((each for each in Format if output.suffix.lower() == f".{each}"), form)
    if named is None or form not in (None, named):
        raise Invalid("--output", f"must end in .{form or 'csv or .xlsx'}")
    return named


def _save(chunks: Iterator[bytes], output: Path | None) -> None:
    """The file is private, since it may hold PANs."""
    if output is None:
        sys.stdout.buffer.writelines(chunks)
        return
    try:
        write_private_file(output, chunks)
    except OSError as error:
        raise Invalid("--output", f"{output} cannot be written: {error.strerror}") from None


def _print_summary(summary: ReportSummary) -> None:
    verdict = "It ties to the ledger." * bool(summary.ties) if summary.ties_out else "IT DOES NOT TIE."
    faults = [
        f"{tie.claim}: {format_paise(tie.report_paise)} against {format_paise(tie.ledger_paise)}."
        for tie in summary.ties
        if not tie.holds
    ]
    rows = f" Rows: {summary.row_count:,}." if summary.columns else ""
    for line in f"{_heading(summary)}.{rows} {verdict}", *faults, *summary.remarks:
        typer.echo(line, err=True)


def _show_catalogue() -> None:
    rows = [
        (
            each.name,
            " ".join("WHAT" if p.name == "find" else f"--{p.name}" for p in each.parameters),
            each.about,
        )
        for each in CATALOGUE
    ]
    print_table(("Report", "Takes", "Gives"), rows)


def _show(preview: Preview) -> None:
    console.print(_heading(preview), style="bold")
    _print_rows(preview.columns, preview.rows)
    if unshown := preview.row_count - len(preview.rows):
        console.print(f"And {unshown:,} more rows. --output writes them all.")
    if preview.ties:
        console.print()
        _print_rows(TIE_COLUMNS, tie_rows(preview))
    for remark in preview.remarks:
        console.print(remark)


def _heading(summary: ReportSummary) -> str:
    return ", ".join([summary.title, *(f"{name} {text}" for name, text in summary.arguments.items())])


def _print_rows(columns: Sequence[Column], rows: Iterable[Row]) -> None:
    """As a table if that breaks no amount or id across lines, and otherwise one row below another."""
    texts = [
        [each.show(cell).translate(_NO_CONTROLS) for each, cell in zip(columns, row, strict=True)]
        for row in rows
    ]
    by_column = list(zip([each.label for each in columns], *texts, strict=True))
    widths = [max(len(word) for text in column for word in text.split(" ")) for column in by_column]
    wants = [max(map(len, column)) - width for column, width in zip(by_column, widths, strict=True)]
    spare = console.width - sum(widths) - _GUTTER * len(columns)
    if spare < 0:
        for row in texts:
            cells = [f"{each.label:>20}  {text}" for each, text in zip(columns, row, strict=True) if text]
            console.print("", *cells, sep="\n", soft_wrap=True)
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for each, width, want in zip(columns, widths, wants, strict=True):
        side: Literal["left", "right"] = "left" if each.kind in (Kind.TEXT, Kind.DAY) else "right"
        table.add_column(
            each.label, justify=side, width=width + min(want, want * spare // max(sum(wants), 1))
        )
    for row in texts:
        table.add_row(*row)
    console.print(table)

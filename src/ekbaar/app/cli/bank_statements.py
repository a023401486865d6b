"""`ekbaar recon read`: parses a bank statement with no database, to show how it would be imported."""

import sys
from itertools import islice
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from ekbaar.app.cli.output import AsJson
from ekbaar.backoffice.recon.statements.mapping import ColumnRole, build_mapping
from ekbaar.backoffice.recon.statements.model import Statement
from ekbaar.backoffice.recon.statements.read import read_statement
from ekbaar.core.money import format_paise
from ekbaar.infra.files.dates import DateOrder
from ekbaar.infra.files.errors import BadFile
from ekbaar.providers.settlement_reports import detect_report_provider

app = typer.Typer()

ColumnOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="ROLE=LABEL",
        help=f"A column's label, or its number from 1. May be repeated. Roles: {', '.join(ColumnRole)}.",
    ),
]
DateOrderOption = Annotated[
    DateOrder | None, typer.Option("--date-order", help="How to read 02/12/2026, if the file does not show.")
]

_CHUNK_LINES = 1000


@app.command()
def read(
    file: Annotated[Path, typer.Argument(help="CSV, text, XLS, XLSX, MT940 or camt.053.")],
    as_json: AsJson = False,
    columns: ColumnOptions = None,
    date_order: DateOrderOption = None,
) -> None:
    """Read a bank statement and prove it by its balances. Nothing is stored."""
    if provider := detect_report_provider(file):
        raise BadFile(
            f"This is a settlement report from {provider}, and not a bank statement. `ekbaar recon import` takes it."
        )
    statement = read_statement(file, build_mapping(columns, date_order))
    if as_json:
        _print_json(statement)
    else:
        _print_table(statement)


def _print_json(statement: Statement) -> None:
    """One object, written in pieces, since the lines may not fit in memory."""
    about = {
        name: value
        for name, value in msgspec.structs.asdict(statement).items()
        if name not in ("lines", "opens_on")
    }
    typer.echo(msgspec.json.encode(about)[:-1] + b',"lines":[', nl=False)
    lines, comma = iter(statement.lines), b""
    while some := list(islice(lines, _CHUNK_LINES)):
        typer.echo(comma + msgspec.json.encode(some)[1:-1], nl=False)
        comma = b","
    typer.echo(b"]}")


def _print_table(statement: Statement) -> None:
    period = f", {statement.first_day} to {statement.last_day}" if statement.first_day else ""
    typer.echo(f"Account {statement.account_number or 'not shown'}{period}\n")
    _print_row("Row", "Date", "Debit", "Credit", "Balance", "UTR", "Narration")
    _print_row("", "", "", "", _rupees(statement.opening_paise), "", "Opening balance")
    for line in statement.lines:
        amount = format_paise(line.amount_paise)
        sides = ("", amount) if line.direction == "credit" else (amount, "")
        narration = "".join(filter(str.isprintable, line.narration))  # Untrusted input.
        _print_row(
            str(line.row), str(line.date), *sides, _rupees(line.balance_paise), line.utr or "", narration
        )
    _print_row("", "", "", "", _rupees(statement.closing_paise), "", "Closing balance")
    verdict = "proved by the balances" if statement.is_proved else "not proved: the file has too few balances"
    typer.echo(f"\n{statement.line_count:,} {'line' if statement.line_count == 1 else 'lines'}, {verdict}.")
    for note in statement.notes:
        typer.echo(note)


def _print_row(row: str, day: str, debit: str, credit: str, balance: str, utr: str, narration: str) -> None:
    sys.stdout.write(f"{row:>7}  {day:<10} {debit:>16} {credit:>16} {balance:>18}  {utr:<22}  {narration}\n")


def _rupees(paise: int | None) -> str:
    return "" if paise is None else format_paise(paise)

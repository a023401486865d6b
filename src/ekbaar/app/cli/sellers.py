"""`ekbaar sellers` and `ekbaar fees`: importing spreadsheets, and reversing a fee."""

from pathlib import Path
from typing import Annotated

import typer

from ekbaar.app.cli.installation import ACTOR, find_installation
from ekbaar.app.cli.output import AsJson, print_json, progress_bar
from ekbaar.app.cli.runner import asynchronous
from ekbaar.backoffice.spreadsheets import fees as fee_sheets
from ekbaar.backoffice.spreadsheets import sellers as seller_sheets
from ekbaar.backoffice.spreadsheets.cells import Layout
from ekbaar.core.money import format_paise

app = typer.Typer()
sellers = typer.Typer(help="Add and update sellers.", no_args_is_help=True)
fees = typer.Typer(help="Charge sellers fees, and reverse them.", no_args_is_help=True)
app.add_typer(sellers, name="sellers")
app.add_typer(fees, name="fees")


def _file_help(layout: Layout) -> str:
    return f"A CSV or XLSX file. Its columns are: {', '.join(layout.labels.values())}."


@sellers.command("import")
@asynchronous
async def import_sellers(
    file: Annotated[Path, typer.Argument(help=_file_help(seller_sheets.LAYOUT))], as_json: AsJson = False
) -> None:
    """Add the sellers in a spreadsheet, and update those that exist. A blank cell changes nothing."""
    async with find_installation().services() as services:
        with progress_bar("Importing"):
            imported = await services.seller_imports.import_file(ACTOR, file)
    if as_json:
        print_json(imported)
    else:
        typer.echo(imported.summary)


@fees.command("import")
@asynchronous
async def import_fees(
    file: Annotated[Path, typer.Argument(help=_file_help(fee_sheets.LAYOUT))], as_json: AsJson = False
) -> None:
    """Charge the fees in a spreadsheet. One whose seller and reference have been imported before is left out."""
    async with find_installation().services() as services:
        with progress_bar("Importing"):
            imported = await services.fee_imports.import_file(ACTOR, file)
    if as_json:
        print_json(imported)
    else:
        typer.echo(imported.summary)


@fees.command()
@asynchronous
async def reverse(fee_id: Annotated[str, typer.Argument(help="The fee's id.")]) -> None:
    """Give a fee back to its seller, with its GST."""
    async with find_installation().services() as services:
        fee = await services.seller_fees.reverse(ACTOR, fee_id)
    typer.echo(f"{fee.id} is reversed: {format_paise(fee.total_paise)} goes back to {fee.seller_id}.")

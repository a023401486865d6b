"""Tables for people, and JSON for programs."""

import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

import msgspec
import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

# Wide when piped, so that no id or amount is folded or cut short.
console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 240)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def print_json(value: object) -> None:
    typer.echo(msgspec.json.encode(value))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, amounts: int = 0) -> None:
    """The last `amounts` columns are set to the right."""
    first_amount = len(headings) - amounts
    columns = [
        Column(heading, justify="right" if place >= first_amount else "left", overflow="fold")
        for place, heading in enumerate(headings)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*row)
    console.print(table)

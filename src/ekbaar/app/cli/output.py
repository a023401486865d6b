"""A command's output: tables for people, JSON for programs, progress bars and files."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table

from ekbaar.core.clock import IST
from ekbaar.infra.jobs import definitions

# Wide when piped, so that no id or amount is wrapped or truncated.
console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 240)

DAY = ["%Y-%m-%d"]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def print_json(value: object) -> None:
    typer.echo(msgspec.json.encode(value))


def format_minute(time: datetime) -> str:
    return f"{time.astimezone(IST):%Y-%m-%d %H:%M}"


def write_private_file(path: Path, chunks: Iterable[bytes]) -> None:
    """Create a file that only its owner can read. It never overwrites one, and leaves none if a write fails."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        try:
            file.writelines(chunks)
            file.flush()
        except OSError:
            path.unlink()
            raise


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, amounts: int = 0) -> None:
    """The last `amounts` columns are right-aligned."""
    first_amount = len(headings) - amounts
    columns = [
        Column(heading, justify="right" if place >= first_amount else "left", overflow="fold")
        for place, heading in enumerate(headings)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*row)
    console.print(table)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float, float | None], None]]:
    """Yields a callback that takes the amount done and the total. It shows only on a terminal."""
    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def stages() -> Iterator[definitions.Progress]:
    """A bar for work that passes through named stages. It shows only on a terminal."""
    errors = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("Starting", total=None)

        def show(stage: str, done: int, total: int | None) -> None:
            bar.tasks[0].total = total  # `update` cannot make a total unknown again.
            bar.update(task, description=stage, completed=done)

        yield show


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"

"""Commands for the partitions of the large tables."""

from typing import Annotated

import typer

from ekbaar.app.cli.installation import find_installation
from ekbaar.app.cli.output import print_table
from ekbaar.app.cli.runner import asynchronous
from ekbaar.infra.db.partitions import list_partitions, make_partitions, move_year

app = typer.Typer(
    name="partitions", help="List partitions, make them, and move a closed year.", no_args_is_help=True
)

_AS_OWNER = "Use the owner's database_url, and grant the owner CREATE on the tablespace."


@app.command("list")
@asynchronous
async def list_() -> None:
    """Every partition, with its dates, its size and its tablespace."""
    async with find_installation().database() as database:
        found = await list_partitions(database)
    print_table(
        ("Partition", "From", "Before", "MB", "Tablespace"),
        [
            (
                each.name,
                str(each.starts_on or ""),
                str(each.ends_on or ""),
                f"{each.size_bytes / 1e6:.1f}",
                each.tablespace or "",
            )
            for each in found
        ],
    )


@app.command()
@asynchronous
async def make() -> None:
    """Make the partitions that a worker could not. Payments wait while a table's last partition is read."""
    installation = find_installation()
    async with installation.database() as database:
        made = await make_partitions(database, installation.runtime.now(), largest_bytes=None)
    typer.echo(f"Partitions made: {made}.")


@app.command()
@asynchronous
async def move(
    year: Annotated[int, typer.Argument(min=2000, max=9000, help="2026 is April 2026 to March 2027.")],
    tablespace: Annotated[str, typer.Argument(help="A PostgreSQL tablespace that exists already.")],
) -> None:
    """Move a closed financial year and its indexes to a tablespace, as the owner. Payments wait meanwhile."""
    installation = find_installation()
    moved = 0
    async with installation.as_owner(_AS_OWNER) as owner:
        async for name in move_year(owner, year, tablespace, installation.runtime.now()):
            typer.echo(f"Moved {name}.")
            moved += 1
    if not moved:
        typer.echo("Nothing of that year is left to move.")

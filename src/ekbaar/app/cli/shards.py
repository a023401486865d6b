"""Commands for the shards of pay-in."""

from typing import Annotated

import typer

from ekbaar.app.cli.installation import find_installation
from ekbaar.app.cli.output import AsJson, format_minute, print_json, print_table
from ekbaar.app.cli.runner import asynchronous
from ekbaar.core.errors import SetupError
from ekbaar.infra.db.shards import citus
from ekbaar.infra.db.shards.queries import list_shards
from ekbaar.infra.db.shards.schema import add_shard
from ekbaar.infra.db.shards.status import read_status

app = typer.Typer(
    name="shards",
    help="Show the shards of pay-in, add one, and move one to another node.",
    no_args_is_help=True,
)

_NODE = "A Citus worker node, as HOST:PORT."
_AS_OWNER = "Use the owner's database_url."


@app.command()
@asynchronous
async def status(as_json: AsJson = False) -> None:
    """Each shard's node, size and state. Exits with 1 if one is down, or has diverged."""
    async with find_installation().database() as database:
        shards = await read_status(database)
    if as_json:
        print_json(shards)
    else:
        print_table(
            ("Shard", "Node", "State", "New orders", "Last order", "To drain", "MB"),
            [
                (
                    str(each.number),
                    each.node or "home",
                    each.state,
                    "yes" if each.takes_new_orders else "no",
                    format_minute(each.last_order_at) if each.last_order_at else "",
                    "" if each.pending is None else str(each.pending),
                    "" if each.size_bytes is None else f"{each.size_bytes / 1e6:.1f}",
                )
                for each in shards
            ],
            amounts=2,
        )
    if any(each.state != "ok" for each in shards):
        raise typer.Exit(1)


@app.command()
@asynchronous
async def add(
    node: Annotated[str | None, typer.Option(help=f"{_NODE} Citus picks one, if absent.")] = None,
) -> None:
    """Add an empty shard, as the owner. It takes its part of new orders within seconds, and is never removed."""
    installation = find_installation()
    async with installation.as_owner(_AS_OWNER) as owner:
        wanted = await citus.find_worker(owner, node) if node else None
        shard = await add_shard(owner, installation.settings.service_role, wanted)
        placed = (await citus.nodes_of(owner, [shard])).get(shard.number)
    typer.echo(
        f"Added shard {shard.number}, {f'on {placed}' if placed else 'on the same server as the rest'}."
    )


@app.command()
@asynchronous
async def move(
    shard: Annotated[int, typer.Argument(help="Its number, as `ekbaar shards status` shows it.")],
    node: Annotated[str, typer.Argument(help=_NODE)],
) -> None:
    """Move a shard to another Citus worker node, as the owner. It goes on selling meanwhile."""
    async with find_installation().as_owner(_AS_OWNER) as owner:
        shards = await list_shards(owner)
        if not 0 <= shard < len(shards):
            raise SetupError(f"There is no shard {shard}. The last is {len(shards) - 1}.")
        has_moved = await citus.move(owner, shards[shard], wanted := await citus.find_worker(owner, node))
    typer.echo(f"Moved shard {shard} to {wanted}." if has_moved else f"Shard {shard} is on {wanted} already.")

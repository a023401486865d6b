"""The command that gives back a stored webhook."""

from typing import Annotated

import typer

from ekbaar.app.cli.installation import find_installation
from ekbaar.app.cli.runner import asynchronous

app = typer.Typer()


@app.command()
@asynchronous
async def webhook(message_id: Annotated[str, typer.Argument(help="The stored webhook's id.")]) -> None:
    """Print a stored webhook's exact bytes, with the buyer's contacts. Its signature goes to standard error."""
    async with find_installation().services() as services:
        content = await services.inbox.content(message_id)
    lines = [f"{name}: {value}" for name, value in content.signature_headers.items()]
    typer.echo("\n".join(lines) or "It is not stored as it came, so its signature was not kept.", err=True)
    typer.echo(content.body, nl=False)

"""Commands for the waiting room."""

from typing import Annotated

import typer

from ekbaar.app.cli.installation import ACTOR, find_installation
from ekbaar.app.cli.output import AsJson, print_json
from ekbaar.app.cli.runner import asynchronous
from ekbaar.core.bodies import build_request
from ekbaar.payments.waiting_room import DEFAULT_MAX_WAIT_SECONDS, RoomRequest, RoomView, WaitingRoom

app = typer.Typer(name="waiting-room", help="Admit new checkouts at a set rate.", no_args_is_help=True)


@app.command()
@asynchronous
async def show(as_json: AsJson = False) -> None:
    """Its rate, and how long a new checkout would wait."""
    installation = find_installation()
    async with installation.database() as database:
        view = await WaitingRoom(database, installation.runtime).get()
    if as_json:
        print_json(view)
    else:
        _describe(view)


@app.command("set")
@asynchronous
async def set_rate(
    per_minute: Annotated[int, typer.Option(help="How many new checkouts to admit.")],
    max_wait_seconds: Annotated[
        int, typer.Option(help="A checkout that would wait longer is turned away.")
    ] = DEFAULT_MAX_WAIT_SECONDS,
) -> None:
    """Turn it on, or change its rate. Every server follows within a second."""
    installation = find_installation()
    request = build_request(RoomRequest, checkouts_per_minute=per_minute, max_wait_seconds=max_wait_seconds)
    async with installation.database() as database:
        _describe(await WaitingRoom(database, installation.runtime).set(ACTOR, request))


@app.command()
@asynchronous
async def lift() -> None:
    """Turn it off. Everybody who is waiting may pay at once."""
    installation = find_installation()
    async with installation.database() as database:
        await WaitingRoom(database, installation.runtime).lift(ACTOR)
    _describe(RoomView())


def _describe(view: RoomView) -> None:
    if view.checkouts_per_minute is None:
        typer.echo("The waiting room is off.")
        return
    typer.echo(
        f"The waiting room admits {view.checkouts_per_minute} checkouts a minute. "
        f"A new one waits {view.wait_seconds} s, and none over {view.max_wait_seconds} s."
    )

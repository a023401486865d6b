"""Commands for erasing a buyer."""

from typing import Annotated

import typer

from ekbaar.app.cli.installation import ACTOR, find_installation
from ekbaar.app.cli.output import AsJson, print_json, print_table
from ekbaar.app.cli.runner import asynchronous
from ekbaar.backoffice.retention.erasures import ErasureRequest, ErasureStatus
from ekbaar.core.bodies import build_request
from ekbaar.core.clock import day_of

app = typer.Typer()


@app.command()
@asynchronous
async def erase(
    buyer_id: Annotated[str | None, typer.Option(help="Your id for them. Every checkout is read.")] = None,
    phone: Annotated[
        str | None, typer.Option(help="Their phone number. Use it for a guest, or to be quick.")
    ] = None,
    email: Annotated[str | None, typer.Option(help="Their email address. Every checkout is read.")] = None,
    order_id: Annotated[str | None, typer.Option(help="From this order alone.")] = None,
    as_json: AsJson = False,
) -> None:
    """Erase a buyer's contacts for good. Give one way to know them. If you stop it, a worker carries on."""
    request = build_request(ErasureRequest, buyer_id=buyer_id, phone=phone, email=email, order_id=order_id)
    async with find_installation().services() as services:
        erasure = await services.erasures.run_until_blocked(
            (await services.erasures.create(ACTOR, request)).id
        )
    if as_json:
        print_json(erasure)
    else:
        counts = f"Checkouts erased: {erasure.checkouts_erased}. Left: {erasure.checkouts_left}."
        typer.echo(f"{erasure.id} is {erasure.status}. {counts} {erasure.detail}")
    if erasure.status is ErasureStatus.REFUSED:
        raise typer.Exit(1)


@app.command()
@asynchronous
async def erasures(
    limit: Annotated[int, typer.Option(min=1, max=1000, help="How many to list.")] = 20,
    as_json: AsJson = False,
) -> None:
    """The latest erasures, and how far each has got."""
    async with find_installation().services() as services, services.reads.connection() as connection:
        found = (await services.erasures.page(connection, None, limit)).items
    if as_json:
        print_json(found)
        return
    rows = [
        (
            e.id,
            str(day_of(e.created_at)),
            e.known_by,
            e.status,
            str(e.checkouts_erased),
            str(e.checkouts_left),
        )
        for e in found
    ]
    print_table(["Id", "Asked", "By", "Status", "Erased", "Left"], rows, amounts=2)

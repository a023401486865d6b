"""Commands for recovery after a restore."""

from datetime import datetime
from typing import Annotated

import typer

from ekbaar.app.cli.installation import ACTOR, find_installation
from ekbaar.app.cli.output import AsJson, print_json
from ekbaar.app.cli.runner import asynchronous
from ekbaar.backoffice.recovery.freezes import Freezes, RecoveryStatus
from ekbaar.backoffice.recovery.lost_bank_files import recoveries_since_last_release
from ekbaar.backoffice.recovery.witness import Witness
from ekbaar.core.clock import IST
from ekbaar.core.money import format_paise

app = typer.Typer(
    name="recovery", help="Keep payouts and refunds frozen until nothing is forgotten.", no_args_is_help=True
)

_TIMES = ["%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%d %H:%M"]
_ORPHANS_PRINTED = 50


@app.command()
@asynchronous
async def status(as_json: AsJson = False) -> None:
    """Whether money is frozen, and what it waits for. Exits with 1 if it is."""
    installation = find_installation()
    settings, runtime = installation.settings, installation.runtime
    async with installation.database() as database:
        witness = Witness(database, runtime, settings.data_dir)
        async with witness.running(is_dev=installation.is_dev, is_command=True):
            found = await Freezes(database, runtime, settings, witness).status()
        async with database.connection() as connection:
            may_lack_a_file = settings.bank_file and await recoveries_since_last_release(connection)
    if as_json:
        print_json(found)
    else:
        _describe(found)
        if may_lack_a_file:
            typer.echo(
                "No bank can be asked about bank files. The next release must name the last that it has had."
            )
    if found.freeze:
        raise typer.Exit(1)


@app.command()
@asynchronous
async def begin(
    since: Annotated[
        datetime | None,
        typer.Option(
            formats=_TIMES, help="Search from this time, if that is earlier. In IST unless it says."
        ),
    ] = None,
    hold: Annotated[
        bool, typer.Option("--hold", help="Changes nothing: the freeze always waits for `lift_freeze`.")
    ] = False,
) -> None:
    """Freeze payouts and refunds until two people lift it, and ask each aggregator what the database forgot."""
    since = since and since.replace(tzinfo=since.tzinfo or IST)
    async with find_installation().services() as services:
        await services.recovery.freezes.begin(ACTOR, since)
        _describe(await services.recovery.freezes.status())


def _describe(found: RecoveryStatus) -> None:
    freeze, latest = found.freeze, found.latest
    if freeze is None:
        typer.echo("Payouts and refunds are not frozen.")
    else:
        typer.echo(f"Payouts and refunds are frozen: {freeze.cause}.")
        typer.echo(
            f"The database is consistent up to {freeze.consistent_at.astimezone(IST):%Y-%m-%d %H:%M:%S} IST."
        )
        if freeze.stage == "unnoticed":
            typer.echo("No worker has taken this up yet. Start one.")
        elif latest and latest.is_held:
            typer.echo("It is held until two people approve `lift_freeze`.")
    for channel, error in found.unfinished.items():
        typer.echo(f"Still to hear from {channel}" + (f", which failed with {error}" if error else "."))
    for orphan in found.orphans[:_ORPHANS_PRINTED]:
        whose = f"for order {orphan.order_id}" if orphan.order_id else f"to {orphan.payee_id}"
        typer.echo(
            f"Not booked: {orphan.id} at {orphan.channel}, {format_paise(orphan.amount_paise)} {whose}."
        )
    if more := len(found.orphans[_ORPHANS_PRINTED:]):
        typer.echo(f"And {more} more, which --json lists.")

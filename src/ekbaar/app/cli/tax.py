"""Commands that show and change tax rates."""

from datetime import datetime
from typing import Annotated

import typer

from ekbaar.app.cli.approvals import OperatorKey, authenticate, request_approval, show_approval
from ekbaar.app.cli.installation import find_installation
from ekbaar.app.cli.output import DAY, AsJson, print_table
from ekbaar.app.cli.runner import asynchronous
from ekbaar.backoffice.approvals.requests import NewTaxRate
from ekbaar.core.bodies import build_request
from ekbaar.core.clock import day_of
from ekbaar.tax.rates import RateName, read_rates

app = typer.Typer(name="tax", help="Tax rates.", no_args_is_help=True)


@app.command()
@asynchronous
async def rates() -> None:
    """Every rate, with the day from which it applies."""
    async with find_installation().database() as database, database.connection() as connection:
        found = sorted((await read_rates(connection)).all, key=lambda rate: rate.name)
    rows = [(rate.name, str(rate.effective_from), rate.rule, str(rate.value)) for rate in found]
    print_table(("Name", "From", "Rule", "Value"), rows, amounts=1)


@app.command()
@asynchronous
async def set_rate(
    name: Annotated[RateName, typer.Argument(help="The rate to change.")],
    value: Annotated[int, typer.Argument(help="In hundredths of a percent, or in paise for the threshold.")],
    rule: Annotated[str, typer.Option(help="The provision or notification, which each posting will cite.")],
    key: OperatorKey,
    first: Annotated[
        datetime | None,
        typer.Option("--from", formats=DAY, help="The first day on which it applies. Today, if absent."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Ask to change a rate from today or a later day. Somebody else in finance must approve it."""
    async with find_installation().services() as services:
        day = first.date() if first else day_of(services.runtime.now())
        change = build_request(NewTaxRate, name=name, value=value, rule=rule, effective_from=day, reason=rule)
        maker = await authenticate(services, key)
        approval = await request_approval(services, maker, change)
    show_approval(approval, as_json=as_json)
    typer.echo(f"Nothing changes until a checker runs `ekbaar approvals approve {approval.id}`.", err=True)

"""`ekbaar move-in`: requests approval for opening balances from a spreadsheet."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from ekbaar.app.cli.approvals import authenticate, request_approval, show_approval
from ekbaar.app.cli.installation import find_installation
from ekbaar.app.cli.output import DAY, AsJson, progress_bar
from ekbaar.app.cli.runner import asynchronous
from ekbaar.backoffice.approvals.requests import Opening
from ekbaar.backoffice.opening_balances.service import opening_accounts
from ekbaar.backoffice.opening_balances.template import csv_template, xlsx_template
from ekbaar.core.bodies import build_request
from ekbaar.core.errors import Invalid

app = typer.Typer()


@app.command("move-in")
def move_in(
    file: Annotated[Path, typer.Argument(dir_okay=False, help="A CSV or XLSX file.")],
    day: Annotated[
        datetime | None, typer.Option(formats=DAY, help="The balances are as of the start of this day.")
    ] = None,
    template: Annotated[bool, typer.Option("--template", help="Write an empty FILE to fill in.")] = False,
    reason: Annotated[str, typer.Option(help="Why, for the checker to read.")] = "Moving in.",
    key: Annotated[
        str | None, typer.Option(envvar="EKBAAR_OPERATOR_KEY", help="Your own operator key.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Ask to open the books from a spreadsheet of sellers and balances. A checker must then approve."""
    if template:
        _write_template(file)
    elif day is None:
        raise Invalid("--day", "is required: the first day that Ekbaar keeps the books")
    elif not file.is_file():
        raise Invalid("FILE", f"there is no file {file}")
    else:
        _ask(file, day, reason, key or typer.prompt("Your operator key", hide_input=True), as_json)


def _write_template(file: Path) -> None:
    template = csv_template if file.suffix.lower() == ".csv" else xlsx_template
    content = template(opening_accounts(find_installation().settings))
    try:
        with file.open("xb") as opened:
            opened.write(content)
    except OSError as error:
        raise Invalid("FILE", f"{file} cannot be made: {error.strerror}") from None
    typer.echo(f"Fill in {file}, then run: ekbaar move-in {file} --day YYYY-MM-DD")


@asynchronous
async def _ask(file: Path, day: datetime, reason: str, key: str, as_json: bool) -> None:
    async with find_installation().services() as services:
        maker = await authenticate(services, key)
        with progress_bar("Trying it out"):
            source_file = await services.opening_balances.store(maker, file, file.name, day.date())
            action = build_request(Opening, file_id=source_file.id, day=day.date(), reason=reason)
            approval = await request_approval(services, maker, action)
    show_approval(approval, as_json=as_json)
    typer.echo(
        f"Nothing is booked until somebody else runs: ekbaar approvals approve {approval.id}", err=True
    )

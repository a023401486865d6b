"""The `ekbaar` command. Each subcommand parses, calls and renders."""

import re
import sys
from importlib.metadata import entry_points, version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ekbaar.app.cli import (
    approvals,
    books,
    controls,
    doctor,
    erasures,
    keys,
    month_end,
    notifier,
    opening_balances,
    partitions,
    payouts,
    recon,
    recovery,
    relay,
    reports,
    sellers,
    service,
    shards,
    tax,
    trial,
    waiting_room,
    webhooks,
)
from ekbaar.app.logs import configure_logging
from ekbaar.core.errors import ApiError, SetupError


class _LazyPluginGroup(TyperGroup):
    """Loads the `ekbaar.commands` entry points only for help or an unknown name, so a built-in command loads none."""

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in self.commands:
            self._load_plugins()
        return super().get_command(ctx, cmd_name)

    def list_commands(self, ctx: Any) -> list[str]:
        self._load_plugins()
        return super().list_commands(ctx)

    def _load_plugins(self) -> None:
        for entry_point in entry_points(group="ekbaar.commands"):
            self.commands = {**typer.main.get_group(entry_point.load()).commands, **self.commands}


app = typer.Typer(
    cls=_LazyPluginGroup,
    help="The payment backend of an Indian marketplace. To try it, run `ekbaar demo`.\n\n"
    "Settings come from EKBAAR_* variables, and then from ekbaar.toml. Commands work on the database at "
    "EKBAAR_DATABASE_URL, or else on the one in EKBAAR_DATA_DIR (.ekbaar).",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, secrets among them.
)
app.add_typer(service.app)
app.add_typer(relay.app)
app.add_typer(doctor.app)
app.add_typer(trial.app)
app.add_typer(books.app)
app.add_typer(sellers.app)
app.add_typer(payouts.app)
app.add_typer(tax.app)
app.add_typer(recon.app)
app.add_typer(recovery.app)
app.add_typer(reports.app)
app.add_typer(month_end.app)
app.add_typer(notifier.app)
app.add_typer(opening_balances.app)
app.add_typer(controls.app)
app.add_typer(approvals.app)
app.add_typer(keys.app)
app.add_typer(erasures.app)
app.add_typer(webhooks.app)
app.add_typer(waiting_room.app)
app.add_typer(partitions.app, name="partitions")
app.add_typer(shards.app, name="shards")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"ekbaar {version('ekbaar')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    pass


def main() -> None:
    configure_logging()
    try:
        app()
    except (SetupError, ApiError) as error:
        # `body` is the API's name for a request as a whole.
        sys.exit(f"ekbaar: {re.sub('^body: ', 'the request: ', str(error))}")

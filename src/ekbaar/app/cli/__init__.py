"""The `ekbaar` command. Each subcommand parses, calls and renders."""

import re
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from ekbaar.app.cli.lazy_group import LazyGroup, Listed
from ekbaar.core.errors import ApiError, SetupError

_SECTIONS = {
    "Sellers and payouts": [
        Listed("sellers", f"{__name__}.sellers", "Add and update sellers."),
        Listed("fees", f"{__name__}.sellers", "Charge sellers fees, and reverse them."),
        Listed("payouts", f"{__name__}.payouts", "Run, pause and inspect payouts."),
        Listed("bank-files", f"{__name__}.payouts", "Pay by a file that finance uploads to the bank."),
    ],
    "The books": [
        Listed("recon", f"{__name__}.recon", "Match the books with the aggregators and the bank."),
        Listed("cases", f"{__name__}.recon", "List what needs a person."),
        Listed("approvals", f"{__name__}.approvals", "Ask for and decide what takes two people."),
        Listed("ledger", f"{__name__}.books", "Show balances, statements and past audits."),
        Listed("audit", f"{__name__}.books", "Prove the books."),
        Listed("report", f"{__name__}.reports", "Show a report, or write it as CSV or XLSX."),
        Listed("export", f"{__name__}.reports", "Write a file for a tax portal, Tally or hledger."),
        Listed("months", f"{__name__}.month_end", "Follow a month's end, and lock the month."),
        Listed("invoices", f"{__name__}.month_end", "List and print invoices and credit notes."),
        Listed("tax", f"{__name__}.tax", "Show and change tax rates."),
        Listed("move-in", f"{__name__}.opening_balances", "Open the books from a spreadsheet."),
    ],
    "People, keys and privacy": [
        Listed("operators", f"{__name__}.controls", "Manage the people who run the money."),
        Listed("keys", f"{__name__}.keys", "Make, list and revoke API keys."),
        Listed("trail", f"{__name__}.controls", "Show who changed what."),
        Listed("secret", f"{__name__}.keys", "Print a new encryption key."),
        Listed("reencrypt", f"{__name__}.keys", "Encrypt stored secrets under the newest key."),
        Listed("erase", f"{__name__}.erasures", "Erase a buyer's contacts."),
        Listed("erasures", f"{__name__}.erasures", "Show how far each erasure has got."),
        Listed("webhook", f"{__name__}.webhooks", "Print a stored webhook."),
    ],
    "Run it": [
        Listed("migrate", f"{__name__}.service", "Bring the database's schema up to date."),
        Listed("serve", f"{__name__}.service", "Serve the API, the pay page and the console."),
        Listed("worker", f"{__name__}.service", "Do the work that falls due."),
        Listed("relay", f"{__name__}.relay", "Send events to Kafka."),
        Listed("doctor", f"{__name__}.doctor", "Check the settings and the database."),
        Listed("trial", f"{__name__}.trial", "Try each provider with its test keys."),
        Listed("notifier", f"{__name__}.notifier", "Set up SMS or WhatsApp messages to buyers."),
        Listed("waiting-room", f"{__name__}.waiting_room", "Admit new checkouts at a set rate."),
        Listed("recovery", f"{__name__}.recovery", "Freeze money, and recover after a restore."),
        Listed("partitions", f"{__name__}.partitions", "List, make and move partitions."),
        Listed("shards", f"{__name__}.shards", "List, add and move shards."),
    ],
}


class _Commands(LazyGroup):
    sections = _SECTIONS


app = typer.Typer(
    cls=_Commands,
    help="The payment backend of an Indian marketplace. To try it, run `ekbaar demo`.\n\n"
    "Settings come from EKBAAR_* variables, and then from ekbaar.toml. Commands work on the database at "
    "EKBAAR_DATABASE_URL, or else on the one in EKBAAR_DATA_DIR (.ekbaar).",
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, secrets among them.
)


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
    from ekbaar.app.logs import configure_logging  # The help needs no logs, which are slow to import.

    configure_logging()


def main() -> None:
    try:
        app()
    except (SetupError, ApiError) as error:
        # `body` is the API's name for a request as a whole.
        sys.exit(f"ekbaar: {re.sub('^body: ', 'the request: ', str(error))}")

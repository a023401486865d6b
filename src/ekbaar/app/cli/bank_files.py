"""Commands for paying by bank file."""

from pathlib import Path
from typing import Annotated

import typer

from ekbaar.app.cli.approvals import OperatorKey, authenticate, request_approval, show_approval
from ekbaar.app.cli.installation import ACTOR, find_installation
from ekbaar.app.cli.output import AsJson, format_minute, print_json, print_table, write_private_file
from ekbaar.app.cli.runner import asynchronous
from ekbaar.backoffice.approvals.requests import AdoptBankFile, ReleaseBankFile
from ekbaar.core.bodies import build_request
from ekbaar.core.errors import Invalid
from ekbaar.core.money import format_paise

bank_files = typer.Typer(help="Pay by a file that finance uploads to the bank.", no_args_is_help=True)

Reason = Annotated[str, typer.Option(prompt=True, help="Why, for the checker to read.")]
BankFileId = Annotated[str, typer.Argument(help="As `ekbaar bank-files list` shows it.")]
_SHOWN = 50


@bank_files.command("list")
@asynchronous
async def list_files(as_json: AsJson = False) -> None:
    """The latest files, newest first. With --json, one object a line."""
    async with find_installation().services() as services:
        found = (await services.bank_files.page(None, _SHOWN)).items
    if as_json:
        for each in found:
            print_json(each)
        return
    rows = [
        (
            each.id,
            format_minute(each.created_at),
            each.status,
            each.name or "",
            f"{each.payouts:,}",
            format_paise(each.amount_paise),
        )
        for each in found
    ]
    print_table(("Id", "Made (IST)", "Status", "Name", "Payouts", "Amount"), rows, amounts=2)


@bank_files.command()
@asynchronous
async def show(bank_file_id: BankFileId, as_json: AsJson = False) -> None:
    """One file, with its hash and what has become of its payouts."""
    async with find_installation().services() as services:
        file = await services.bank_files.get(bank_file_id)
    if as_json:
        print_json(file)
        return
    typer.echo(
        f"{file.id} is {file.status}. Payouts: {file.payouts:,}, {format_paise(file.amount_paise)} in all."
    )
    if file.name:
        typer.echo(f"{file.name}, SHA-256 {file.sha256}. Left out at its release: {file.left_out:,}.")
    for status, total in sorted(file.by_status.items()):
        typer.echo(f"{status}: {total.payouts:,}, {format_paise(total.amount_paise)}.")


@bank_files.command()
@asynchronous
async def release(
    bank_file_id: BankFileId,
    reason: Reason,
    key: OperatorKey,
    last_at_bank: Annotated[
        str | None, typer.Option(help='After a restore: the last file on the bank\'s portal, or "none".')
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Ask for a draft to be released. Somebody else then runs `ekbaar approvals approve`."""
    action = build_request(
        ReleaseBankFile, bank_file_id=bank_file_id, reason=reason, last_at_bank=last_at_bank
    )
    async with find_installation().services() as services:
        maker = await authenticate(services, key)
        approval = await request_approval(services, maker, action)
    show_approval(approval, as_json=as_json)


@bank_files.command()
@asynchronous
async def download(
    bank_file_id: BankFileId,
    key: OperatorKey,
    folder: Annotated[
        Path,
        typer.Option("--to", exists=True, file_okay=False, writable=True, help="The folder to save it in."),
    ] = Path(),
) -> None:
    """Save a released file under the name that the bank expects, and print its path. Upload it once."""
    async with find_installation().services() as services:
        file = await services.bank_files.download(await authenticate(services, key), bank_file_id)
    _save(path := folder / file.name, file.content)
    typer.echo(f"SHA-256 {file.sha256}", err=True)
    typer.echo(path)


@bank_files.command()
@asynchronous
async def import_response(
    file: Annotated[Path, typer.Argument(help="The bank's response to a file.")], as_json: AsJson = False
) -> None:
    """Book what the bank says of each payout. Importing a response again changes nothing."""
    async with find_installation().services() as services:
        imported = await services.bank_responses.import_file(ACTOR, file, file.name)
    if as_json:
        print_json(imported)
    else:
        typer.echo(imported.summary)


@bank_files.command()
@asynchronous
async def cancel(bank_file_id: BankFileId) -> None:
    """End a draft. Its payouts fail, and the next run pays those sellers afresh."""
    async with find_installation().services() as services:
        file = await services.bank_files.cancel(ACTOR, bank_file_id)
    typer.echo(f"{file.id} is cancelled, and {format_paise(file.amount_paise)} is owed again.")


@bank_files.command()
@asynchronous
async def recover(
    file: Annotated[Path, typer.Argument(help="Your copy of the file that went to the bank.")],
    reason: Reason,
    key: OperatorKey,
    leave_unknown: Annotated[
        bool, typer.Option("--leave-unknown", help="Even if some lines pay accounts that no one seller has.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """After a restore, ask for a file that went to the bank, and was forgotten, to be booked from your copy."""
    async with find_installation().services() as services:
        maker = await authenticate(services, key)
        copy = await services.bank_file_actions.store_copy(maker, file, file.name)
        action = build_request(AdoptBankFile, file_id=copy.id, reason=reason, leave_unknown=leave_unknown)
        approval = await request_approval(services, maker, action)
    show_approval(approval, as_json=as_json)


def _save(path: Path, content: bytes) -> None:
    try:
        write_private_file(path, [content])
    except FileExistsError:
        raise Invalid("--to", f"{path} is there already. Has it been uploaded?") from None
    except OSError as error:
        raise Invalid("--to", f"{path} cannot be written: {error.strerror}.") from None

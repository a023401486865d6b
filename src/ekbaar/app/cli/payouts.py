"""Commands that pay sellers."""

from typing import Annotated

import typer
from msgspec.structs import asdict

from ekbaar.app.cli.bank_files import bank_files
from ekbaar.app.cli.installation import ACTOR, find_installation
from ekbaar.app.cli.output import AsJson, console, counted, print_json, progress_bar
from ekbaar.app.cli.runner import asynchronous
from ekbaar.core.bodies import build_request
from ekbaar.core.money import format_paise
from ekbaar.core.settings import BANK_FILE
from ekbaar.payouts.bank_files.records import BankFile
from ekbaar.payouts.pauses import PauseRequest, ResumeRequest
from ekbaar.payouts.records import Run
from ekbaar.payouts.runs.dry_runs import DryRunLine
from ekbaar.payouts.runs.service import Runs

app = typer.Typer()
payouts = typer.Typer(help="Pay sellers.", no_args_is_help=True)
app.add_typer(payouts, name="payouts")
app.add_typer(bank_files, name="bank-files")

OneSeller = Annotated[str | None, typer.Option("--seller", help="Only this seller.")]


@payouts.command()
@asynchronous
async def run(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what it would pay, and change nothing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Make today's run now. Exits with 1, and says why, if it has to wait."""
    installation = find_installation()
    async with installation.services() as services:
        if dry_run:
            await _dry_run(services.runs, as_json=as_json)
            return
        if installation.before_payout_run:
            await installation.before_payout_run(services)
        await services.recovery.catch_up()
        with progress_bar("Booking payouts") as show:
            done = await services.runs.run_now(lambda run: show(run.amount_paise, run.needed_paise))
        await services.bank_files.fill_drafts()
        files = await services.bank_files.page(None, 1, run_id=done.id)
    if as_json:
        print_json(done)
    else:
        _describe(done, files.items)
    if done.status != "DONE":
        raise typer.Exit(1)


@payouts.command()
@asynchronous
async def pause(
    reason: Annotated[str, typer.Option(prompt=True, help="Why, for whoever resumes them.")],
    seller_id: OneSeller = None,
) -> None:
    """Stop paying one seller or all, including what is booked and not yet sent."""
    async with find_installation().services() as services:
        await services.pauses.pause(ACTOR, build_request(PauseRequest, reason=reason, seller_id=seller_id))
    typer.echo(f"Payouts to {seller_id or 'every seller'} are paused.")


@payouts.command()
@asynchronous
async def resume(seller_id: OneSeller = None) -> None:
    """End one seller's pause, or the pause of all.

    Resuming all leaves single sellers paused.
    """
    async with find_installation().services() as services:
        await services.pauses.resume(ACTOR, build_request(ResumeRequest, seller_id=seller_id))
        left = (await services.pauses.page(None, 10)).items
    typer.echo(f"Resumed. Still paused: {', '.join(each.id for each in left) or 'nobody'}.")


@payouts.command()
@asynchronous
async def cancel(
    payout_id: Annotated[str, typer.Argument(help="The payout's id.")], as_json: AsJson = False
) -> None:
    """End a payout that its provider does not hold. Its money is owed again."""
    async with find_installation().services() as services:
        payout = await services.payout_canceller.cancel(ACTOR, payout_id)
    if as_json:
        print_json(payout)
        return
    owed = f"{payout.id} is cancelled, and {format_paise(payout.amount_paise)} is owed again"
    if payout.seller_id:
        typer.echo(f"{owed} to {payout.seller_id}. The next run pays it, unless you pause the seller.")
    else:
        typer.echo(f"{owed} on refund {payout.refund_id}.")


async def _dry_run(runs: Runs, *, as_json: bool) -> None:
    """One line for each seller, as it comes, since there may be lakhs."""

    def show(line: DryRunLine) -> None:
        typer.echo(
            f"{line.seller_id:<40} {format_paise(line.amount_paise):>18}  {line.left_out or ''}".rstrip()
        )

    result = await runs.dry_run(print_json if as_json else show)
    if as_json:
        print_json({name: value for name, value in asdict(result).items() if name != "sellers"})
        return
    console.print(
        f"A run would pay {format_paise(result.amount_paise)} to {counted(result.payouts, 'seller')}. "
        "Nothing has been changed."
    )
    if result.note:
        console.print(f"But it would wait. {result.note}")


def _describe(run: Run, files: list[BankFile]) -> None:
    if run.payouts or run.status == "DONE":
        booked = (
            f"Run {run.id} booked {counted(run.payouts, 'payout')}, {format_paise(run.amount_paise)} in all"
        )
        console.print(f"{booked}." if run.provider == BANK_FILE else f"{booked}, for workers to send.")
    for file in files:
        console.print(f"They wait in bank file {file.id}. See `ekbaar bank-files release`.")
    for reason, count in run.left_out.items():
        console.print(f"Left out, {reason.replace('_', ' ')}: {count}.")
    if run.note:
        console.print(f"Run {run.id} is {run.status}. {run.note}")

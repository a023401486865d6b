"""Commands for a month's end: its steps, its lock and its invoices."""

from pathlib import Path
from typing import Annotated

import typer

from ekbaar.app.cli.installation import ACTOR, find_installation
from ekbaar.app.cli.output import AsJson, format_minute, print_json, print_table, stages, write_private_file
from ekbaar.app.cli.runner import asynchronous
from ekbaar.backoffice.invoices.documents import document_of
from ekbaar.backoffice.invoices.records import Invoice, list_invoices
from ekbaar.backoffice.month_end.checklist import read_month_end
from ekbaar.backoffice.month_end.locking import LockRequest, MonthNotReady
from ekbaar.backoffice.reports.parameters import MONTH
from ekbaar.core.bodies import build_request, require_storable
from ekbaar.core.clock import day_of
from ekbaar.core.errors import Invalid, NotFound, SetupError
from ekbaar.core.money import format_paise
from ekbaar.core.paging import parse_cursor
from ekbaar.ledger.months import list_locks

app = typer.Typer()
months = typer.Typer(help="See what is left of a month's end, and lock the month.", no_args_is_help=True)
invoices = typer.Typer(help="Invoices and credit notes for commission and fees.", no_args_is_help=True)
app.add_typer(months, name="months")
app.add_typer(invoices, name="invoices")

_Month = Annotated[str | None, typer.Option(help="Only those for this month, such as 2027-03.")]
_Seller = Annotated[str | None, typer.Option(help="Only this seller's.")]
_AT_ONCE = 1000


@months.command()
@asynchronous
async def status(
    month: Annotated[str | None, typer.Argument(help="Such as 2027-03. Last month, if absent.")] = None,
    as_json: AsJson = False,
) -> None:
    """Each step of closing a month, with its due date."""
    async with find_installation().services() as services, services.bulk.snapshot() as connection:
        now = services.runtime.now()
        first_day = MONTH.parse(MONTH.text_or_default(month, day_of(now)))
        found = await read_month_end(connection, services.settings, first_day, now)
    if as_json:
        print_json(found)
        return
    rows = [
        (each.title, "Done" if each.is_done else "To do", str(each.due_on), each.detail)
        for each in found.steps
    ]
    print_table((f"{first_day:%B %Y}", "", "Due", ""), rows)


@months.command()
@asynchronous
async def lock(
    month: Annotated[str, typer.Argument(help="Such as 2027-03.")],
    despite: Annotated[str | None, typer.Option(help="Why, if something is still to come for it.")] = None,
) -> None:
    """Lock a month and all before it, for good, and issue their invoices. Run it again to issue any that waited."""
    request = build_request(LockRequest, month=month, despite=despite)
    async with find_installation().services() as services:
        with stages() as progress:
            try:
                locked = await services.month_locker.lock(ACTOR, request, progress)
            except MonthNotReady as error:
                raise SetupError(str(error).replace("`despite`", "--despite")) from None
        async with services.bulk.snapshot() as connection:
            found = await read_month_end(
                connection, services.settings, MONTH.parse(month), services.runtime.now()
            )
    typer.echo(f"The books are locked up to the end of {locked.id}.")
    typer.echo(f"Invoices and credit notes for {month}. {found.step('invoices').detail}", err=True)


@months.command("list")
@asynchronous
async def list_months() -> None:
    """Newest first. `ekbaar trail` says who locked each."""
    async with find_installation().database() as database, database.connection() as connection:
        locks = await list_locks(connection)
    rows = [
        (each.id, format_minute(each.locked_at), " ".join(each.loose_ends), each.despite or "")
        for each in locks
    ]
    print_table(("Month", "Locked at (IST)", "Still to come", "Despite"), rows)


@invoices.command("list")
@asynchronous
async def list_them(month: _Month = None, seller: _Seller = None, as_json: AsJson = False) -> None:
    """The newest thousand. `ekbaar report gstr1` has all of a month's."""
    filters = _filters(month, seller, None)
    async with find_installation().services() as services, services.reads.connection() as connection:
        found = (await list_invoices(connection, services.vault, None, _AT_ONCE, **filters)).items
    if as_json:
        print_json([each.masked() for each in found])
        return
    rows = [
        (
            each.number,
            str(each.dated_on),
            each.seller_id,
            each.recipient.legal_name,
            format_paise(each.total_paise),
        )
        for each in found
    ]
    print_table(("Number", "Date", "Seller", "Legal name", "Total"), rows, amounts=1)


@invoices.command()
@asynchronous
async def save(
    folder: Annotated[Path, typer.Argument(help="It is made if it is missing.", file_okay=False)],
    month: _Month = None,
    seller: _Seller = None,
    number: Annotated[str | None, typer.Option(help="Only this one.")] = None,
) -> None:
    """Write each as a PDF, named by its seller and number. One that is in the folder already is skipped."""
    filters, cursor, count = _filters(month, seller, number), None, 0
    if not any(filters.values()):
        raise Invalid("--month", "is required, unless you give --seller or --number")
    async with find_installation().services() as services:
        with stages() as progress:
            while True:
                async with services.reads.connection() as connection:
                    page = await list_invoices(connection, services.vault, cursor, _AT_ONCE, **filters)
                for invoice in page.items:
                    _save_once(folder, invoice)
                    progress("Writing PDFs", count := count + 1, None)
                if (cursor := parse_cursor(page.next_cursor)) is None:
                    break
    if not count:
        raise NotFound("invoice", "that matches. A month has none until it is locked")
    typer.echo(f"PDFs in {folder}: {count:,}.")


def _filters(month: str | None, seller: str | None, number: str | None) -> dict[str, object]:
    require_storable("", {"seller": seller or "", "number": number or ""})
    return {
        "month": MONTH.parse(month) if month else None,
        "seller_id": seller,
        "number": number and number.upper(),
    }


def _save_once(folder: Path, invoice: Invoice) -> None:
    """A file gets its name only when it is whole, so a run that was cut off can be repeated."""
    path = folder / f"{invoice.seller_id}_{invoice.number}.pdf"
    try:
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            (draft := path.with_suffix(".draft")).unlink(missing_ok=True)
            write_private_file(draft, [document_of(invoice, "pdf").content])
            draft.replace(path)
    except OSError as error:
        raise Invalid("FOLDER", f"{path} cannot be written: {error.strerror}") from None

"""The ledger: the trial balance, a family's accounts, an account's entries, and one journal."""

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.rendering import Page
from ekbaar.app.console.routing import page
from ekbaar.backoffice.queries import books
from ekbaar.backoffice.queries.listing import PAGE_ROWS, Listing
from ekbaar.infra.access.operators import Role
from ekbaar.ledger.accounts import CHART
from ekbaar.ledger.balances import list_balances, read_balances


async def show_trial_balance(visit: RequestContext) -> Page:
    async with visit.reading() as connection:
        return Page("ledger.html", trial=await books.trial_balance(connection))


async def show_account(visit: RequestContext) -> Page:
    """A family with an account for each owner lists those. Any other name shows its entries."""
    async with visit.reading() as connection:
        (balance,) = await read_balances(connection, [visit.id])
        if visit.id in CHART and visit.query.text("show") != "entries":
            prefix = f"{visit.id}:{visit.query.text('owner') or ''}"
            owned = await list_balances(connection, prefix, visit.cursor, PAGE_ROWS)
            if owned.items or visit.query.text("owner"):
                return Page("accounts.html", family=balance, found=Listing(owned.items, owned.next_cursor))
        visit.query["show"] = "entries"
        found = await books.entries(connection, visit.id, visit.cursor, visit.query.day("until"))
    return Page("account.html", balance=balance, found=found)


async def show_journal(visit: RequestContext) -> Page:
    async with visit.reading() as connection:
        return Page("journal.html", booked=await books.journal(connection, visit.number))


ROUTES = [
    page("/ledger", Role.SUPPORT, show_trial_balance),
    page("/ledger/{id}", Role.SUPPORT, show_account),
    page("/journals/{id}", Role.SUPPORT, show_journal),
]

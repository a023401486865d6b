"""The ledger: the trial balance, a family's accounts, an account's entries, and one journal."""

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import page
from ekbaar.backoffice.queries.listing import PAGE_ROWS
from ekbaar.infra.access.operators import Role
from ekbaar.ledger.accounts import CHART
from ekbaar.ledger.approved_journals import find_approval_id
from ekbaar.ledger.balances import list_balances, read_balances, trial_balance
from ekbaar.ledger.posted_journals import get_journal
from ekbaar.ledger.statements import Period, statement_page


@page("/ledger", Role.SUPPORT)
async def show_trial_balance(ctx: RequestContext) -> Template:
    async with ctx.connection() as connection:
        return Template("ledger.html", trial=await trial_balance(connection))


@page("/ledger/{id}", Role.SUPPORT)
async def show_account(ctx: RequestContext) -> Template:
    """A family with an account for each owner lists those. Any other name shows its entries."""
    async with ctx.snapshot() as connection:
        (balance,) = await read_balances(connection, [ctx.id])
        if ctx.id in CHART and ctx.query.text("show") != "entries":
            prefix = f"{ctx.id}:{ctx.query.text('owner') or ''}"
            owned = await list_balances(connection, prefix, ctx.cursor, PAGE_ROWS)
            if owned.items or ctx.query.text("owner"):
                return Template("accounts.html", family=balance, found=owned)
        ctx.query["show"] = "entries"
        period = Period(last=ctx.query.day("until"))
        found = await statement_page(connection, ctx.id, period, ctx.cursor, PAGE_ROWS, newest_first=True)
    return Template("account.html", balance=balance, found=found)


@page("/journals/{id}", Role.SUPPORT)
async def show_journal(ctx: RequestContext) -> Template:
    async with ctx.connection() as connection:
        journal = await get_journal(connection, ctx.number)
        approval_id = await find_approval_id(connection, journal.key)
    approval = approval_id and await ctx.services.approvals.get(approval_id)
    return Template("journal.html", journal=journal, approval=approval)

"""Sellers: what each is owed, where it is paid, and what holds it up."""

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import Done, action, page
from ekbaar.backoffice.queries import payouts, queues
from ekbaar.backoffice.queries.listing import PAGE_ROWS, below_number
from ekbaar.core.bodies import build_request
from ekbaar.infra.access.operators import Role
from ekbaar.ledger import accounts
from ekbaar.ledger.statements import Period, statement_page
from ekbaar.payouts.bank_accounts import current_account
from ekbaar.payouts.pauses import ALL_SELLERS, PauseRequest, ResumeRequest
from ekbaar.payouts.records import account_view

_STATEMENTS = {"held": accounts.seller_held, "payable": accounts.seller_payable}


async def show_all(visit: RequestContext) -> Template:
    only_paused = visit.query.text("show") == "paused"
    async with visit.reading() as connection:
        found = await payouts.sellers(
            connection, visit.cursor, visit.query.text("name"), only_paused=only_paused
        )
    return Template("sellers.html", found=found)


async def show(visit: RequestContext) -> Template:
    seller, balance = (
        await visit.services.sellers.get(visit.id),
        await visit.services.payouts.balance(visit.id),
    )
    tab = visit.query.choice("show", [*_STATEMENTS, "payouts"]) or "held"
    async with visit.snapshot() as connection:
        account = await current_account(connection, seller.id)
        return Template(
            "seller.html",
            seller=seller,
            balance=balance,
            account=account and account_view(account),
            pause=await payouts.pause_of(connection, seller.id),
            pause_of_all=await payouts.pause_of(connection, ALL_SELLERS),
            holds=await payouts.orders_on_hold(connection, seller.id),
            cases=await queues.open_cases_about(connection, seller.id),
            tab=tab,
            found=await statement_page(
                connection, _STATEMENTS[tab](seller.id), Period(), visit.cursor, PAGE_ROWS, newest_first=True
            )
            if tab in _STATEMENTS
            else await payouts.payouts(connection, below_number(visit.cursor), None, seller.id),
        )


async def pause(visit: RequestContext) -> Done:
    request = build_request(PauseRequest, reason=visit.form.required("reason"), seller_id=visit.id)
    await visit.services.pauses.pause(visit.operator.actor, request)
    return Done(f"/sellers/{visit.id}", "This seller's payouts are paused.")


async def resume(visit: RequestContext) -> Done:
    await visit.services.pauses.resume(visit.operator.actor, build_request(ResumeRequest, seller_id=visit.id))
    return Done(f"/sellers/{visit.id}", "This seller's pause has ended.")


ROUTES = [
    page("/sellers", Role.SUPPORT, show_all),
    page("/sellers/{id}", Role.SUPPORT, show),
    action("/sellers/{id}/pause", Role.SUPPORT, pause, again=show),
    action("/sellers/{id}/resume", Role.FINANCE, resume, again=show),
]

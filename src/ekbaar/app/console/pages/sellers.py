"""Sellers: balances, statements, bank accounts, holds and pauses."""

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import ActionResult, action, page
from ekbaar.backoffice.queries import payouts, queues
from ekbaar.backoffice.queries.listing import PAGE_ROWS
from ekbaar.core.bodies import build_request
from ekbaar.infra.access.operators import Role
from ekbaar.ledger.statements import Period, statement_page
from ekbaar.payouts.bank_accounts import current_account
from ekbaar.payouts.fees import FeeKind, list_fees
from ekbaar.payouts.outlook import read_outlook
from ekbaar.payouts.pauses import ALL_SELLERS, PauseRequest, ResumeRequest
from ekbaar.payouts.records import account_view
from ekbaar.sellers.records import Address, SellerPatch


@page("/sellers", Role.SUPPORT)
async def show_all(ctx: RequestContext) -> Template:
    only_paused = ctx.query.text("show") == "paused"
    async with ctx.connection() as connection:
        found = await payouts.list_sellers(
            connection, ctx.cursor, ctx.query.text("name"), only_paused=only_paused
        )
    return Template("sellers.html", found=found)


@page("/sellers/{id}", Role.SUPPORT)
async def show(ctx: RequestContext) -> Template:
    seller, balance = await ctx.services.sellers.get(ctx.id), await ctx.services.payouts.balance(ctx.id)
    tab = ctx.query.choice("show", ["held", "payable", "payouts", "fees"]) or "held"
    async with ctx.snapshot() as connection:
        found: object
        if tab == "payouts":
            found = await payouts.list_seller_payouts(connection, seller.id, ctx.cursor)
        elif tab == "fees":
            found = await list_fees(connection, seller.id, ctx.cursor, PAGE_ROWS)
        else:
            name = f"seller_{tab}:{seller.id}"
            found = await statement_page(connection, name, Period(), ctx.cursor, PAGE_ROWS, newest_first=True)
        account = await current_account(connection, seller.id)
        outlook = await read_outlook(
            connection,
            ctx.services.settings,
            seller.id,
            balance.payable_paise + balance.reserved_paise,
            ctx.now(),
        )
        return Template(
            "seller.html",
            outlook=outlook,
            unstoppable=await payouts.list_unstoppable(connection, seller.id),
            seller=seller,
            own_terms=(await ctx.services.sellers.require(ctx.id)).payout_terms,
            fee_kinds=list(FeeKind),
            balance=balance,
            account=account and account_view(account),
            pause=await payouts.find_pause(connection, seller.id),
            global_pause=await payouts.find_pause(connection, ALL_SELLERS),
            holds=await payouts.list_held_orders(connection, seller.id),
            cases=await queues.list_open_cases(connection, seller.id),
            tab=tab,
            found=found,
        )


@action("/sellers/{id}/invoice-details", Role.FINANCE, on_error=show)
async def set_invoice_details(ctx: RequestContext) -> ActionResult:
    address = {name: ctx.form.required(f"address.{name}") for name in Address.__struct_fields__}
    patch = build_request(SellerPatch, legal_name=ctx.form.required("legal_name"), address=address)
    await ctx.services.sellers.patch(ctx.operator.actor, ctx.id, patch)
    return ActionResult(f"/sellers/{ctx.id}", "Invoices issued from now on have these details.")


@action("/sellers/{id}/pause", Role.SUPPORT, on_error=show)
async def pause(ctx: RequestContext) -> ActionResult:
    request = build_request(PauseRequest, reason=ctx.form.required("reason"), seller_id=ctx.id)
    await ctx.services.pauses.pause(ctx.operator.actor, request)
    return ActionResult(f"/sellers/{ctx.id}", "This seller's payouts are paused.")


@action("/sellers/{id}/resume", Role.FINANCE, on_error=show)
async def resume(ctx: RequestContext) -> ActionResult:
    await ctx.services.pauses.resume(ctx.operator.actor, build_request(ResumeRequest, seller_id=ctx.id))
    return ActionResult(f"/sellers/{ctx.id}", "This seller's pause has ended.")

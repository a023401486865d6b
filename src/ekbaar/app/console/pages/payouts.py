"""Payout runs and payouts."""

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import ActionResult, action, page
from ekbaar.backoffice.queries import payouts, queues, reconciliation
from ekbaar.backoffice.queries.listing import PAGE_ROWS
from ekbaar.backoffice.queries.payout_lines import get_payout, payout_lines
from ekbaar.core.bodies import build_request
from ekbaar.infra.access.operators import Role
from ekbaar.ledger.posted_journals import find_journals
from ekbaar.payouts.pauses import ALL_SELLERS, PauseRequest, ResumeRequest
from ekbaar.payouts.records import PayoutStatus
from ekbaar.payouts.runs import large_runs


@page("/runs", Role.SUPPORT)
async def show_runs(ctx: RequestContext) -> Template:
    async with ctx.connection() as connection:
        found = await payouts.RUNS.page(connection, ctx.cursor)
        pause = await payouts.find_pause(connection, ALL_SELLERS)
        unstoppable = await payouts.total_unstoppable(connection) if pause else (0, 0)
    return Template("runs.html", found=found, pause=pause, unstoppable=unstoppable)


@page("/runs/{id}", Role.SUPPORT)
async def show_run(ctx: RequestContext) -> Template:
    status = ctx.query.choice("status", list(PayoutStatus))
    async with ctx.connection() as connection:
        run = await payouts.RUNS.get(connection, ctx.id)
        found = await payouts.list_run_payouts(connection, run.id, ctx.cursor, status)
        planned = await large_runs.largest(connection, run.id, PAGE_ROWS)
        left_out = await payouts.list_left_out(connection, run.id)
        results = await payouts.count_run_results(connection, run.id)
    files = await ctx.services.bank_files.page(None, PAGE_ROWS, run_id=run.id)
    return Template(
        "run.html",
        run=run,
        found=found,
        planned=planned,
        left_out=left_out,
        results=results,
        files=files.items,
        statuses=list(PayoutStatus),
        approval=run.approval_id and await ctx.services.approvals.get(run.approval_id),
    )


@page("/payouts", Role.SUPPORT)
async def show_all(ctx: RequestContext) -> Template:
    status = ctx.query.choice("status", list(PayoutStatus))
    async with ctx.connection() as connection:
        found = await payouts.list_payouts(connection, ctx.cursor, status, ctx.query.day("until"))
    return Template("payouts.html", found=found, statuses=list(PayoutStatus))


@page("/payouts/{id}", Role.SUPPORT)
async def show(ctx: RequestContext) -> Template:
    payout = await ctx.services.payouts.get(ctx.id)
    seller = await ctx.services.sellers.get(payout.seller_id) if payout.seller_id else None
    approval = payout.approval_id and await ctx.services.approvals.get(payout.approval_id)
    async with ctx.snapshot() as connection:
        return Template(
            "payout.html",
            approval=approval,
            payout=payout,
            lines=await payout_lines(
                connection, await get_payout(connection, payout.id), ctx.cursor, PAGE_ROWS
            ),
            seller=seller,
            account=await payouts.get_bank_account(connection, payout.bank_account_id),
            journals=await find_journals(connection, cause_id=payout.id),
            bank_lines=await reconciliation.list_matched_bank_lines(connection, payout.id),
            cases=await queues.list_open_cases(connection, payout.id),
        )


@action("/payouts/{id}/cancel", Role.FINANCE, on_error=show)
async def cancel(ctx: RequestContext) -> ActionResult:
    payout = await ctx.services.payout_canceller.cancel(ctx.operator.actor, ctx.id)
    return ActionResult(f"/payouts/{payout.id}", "It is cancelled, and its money is owed again.")


@action("/runs", Role.FINANCE, on_error=show_runs)
async def start_run(ctx: RequestContext) -> ActionResult:
    run = await ctx.services.runs.request()
    return ActionResult(f"/runs/{run.id}", "A worker is making the run.", run.id)


@action("/pause", Role.SUPPORT, on_error=show_runs)
async def pause(ctx: RequestContext) -> ActionResult:
    request = build_request(PauseRequest, reason=ctx.form.required("reason"))
    await ctx.services.pauses.pause(ctx.operator.actor, request)
    return ActionResult("/runs", "All payouts are paused.")


@action("/resume", Role.FINANCE, on_error=show_runs)
async def resume(ctx: RequestContext) -> ActionResult:
    await ctx.services.pauses.resume(ctx.operator.actor, ResumeRequest())
    return ActionResult("/runs", "Payouts have resumed. Sellers who were paused one by one still are.")

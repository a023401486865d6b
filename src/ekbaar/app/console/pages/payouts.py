"""Payout runs and payouts."""

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import Done, action, page
from ekbaar.backoffice.queries import payouts, queues, reconciliation
from ekbaar.backoffice.queries.listing import PAGE_ROWS
from ekbaar.core.bodies import build_request
from ekbaar.infra.access.operators import Role
from ekbaar.ledger.posted_journals import find_journals
from ekbaar.payouts.pauses import ALL_SELLERS, PauseRequest, ResumeRequest
from ekbaar.payouts.records import PayoutStatus
from ekbaar.payouts.runs import large_runs


async def show_runs(visit: RequestContext) -> Template:
    async with visit.reading() as connection:
        found = await payouts.runs(connection, visit.cursor)
        return Template("runs.html", found=found, pause=await payouts.pause_of(connection, ALL_SELLERS))


async def show_run(visit: RequestContext) -> Template:
    status = visit.query.choice("status", list(PayoutStatus))
    async with visit.reading() as connection:
        run = await payouts.run(connection, visit.id)
        found = await payouts.payouts_of_run(connection, run.id, visit.cursor, status)
        planned = await large_runs.largest(connection, run.id, PAGE_ROWS)
    files = await visit.services.bank_files.page(None, PAGE_ROWS, run_id=run.id)
    return Template(
        "run.html", run=run, found=found, planned=planned, files=files.items, statuses=list(PayoutStatus)
    )


async def show_all(visit: RequestContext) -> Template:
    status = visit.query.choice("status", list(PayoutStatus))
    async with visit.reading() as connection:
        start = await payouts.below(connection, visit.cursor, visit.query.day("until"))
        found = await payouts.payouts(connection, start, status, None)
    return Template("payouts.html", found=found, statuses=list(PayoutStatus))


async def show(visit: RequestContext) -> Template:
    payout = await visit.services.payouts.get(visit.id)
    seller = await visit.services.sellers.get(payout.seller_id) if payout.seller_id else None
    async with visit.reading() as connection:
        return Template(
            "payout.html",
            payout=payout,
            seller=seller,
            account=await payouts.bank_account(connection, payout.bank_account_id),
            journals=await find_journals(connection, cause_id=payout.id),
            bank_lines=await reconciliation.bank_lines_about(connection, payout.id),
            cases=await queues.open_cases_about(connection, payout.id),
        )


async def cancel(visit: RequestContext) -> Done:
    payout = await visit.services.payout_canceller.cancel(visit.operator.actor, visit.id)
    return Done(f"/payouts/{payout.id}", "It is cancelled, and its money is owed again.")


async def start_run(visit: RequestContext) -> Done:
    run = await visit.services.runs.request()
    return Done(f"/runs/{run.id}", "A worker is making the run.", run.id)


async def pause(visit: RequestContext) -> Done:
    await visit.services.pauses.pause(
        visit.operator.actor, build_request(PauseRequest, reason=visit.form.required("reason"))
    )
    return Done("/runs", "All payouts are paused.")


async def resume(visit: RequestContext) -> Done:
    await visit.services.pauses.resume(visit.operator.actor, ResumeRequest())
    return Done("/runs", "Payouts have resumed. Sellers who were paused one by one still are.")


ROUTES = [
    page("/runs", Role.SUPPORT, show_runs),
    action("/runs", Role.FINANCE, start_run, again=show_runs),
    page("/runs/{id}", Role.SUPPORT, show_run),
    page("/payouts", Role.SUPPORT, show_all),
    page("/payouts/{id}", Role.SUPPORT, show),
    action("/payouts/{id}/cancel", Role.FINANCE, cancel, again=show),
    action("/pause", Role.SUPPORT, pause, again=show_runs),
    action("/resume", Role.FINANCE, resume, again=show_runs),
]

"""The audit log, and the operators."""

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import ActionResult, action, page
from ekbaar.backoffice.approvals.subjects import with_whole_orders
from ekbaar.backoffice.queries.listing import PAGE_ROWS
from ekbaar.backoffice.queries.trail import list_trail_about
from ekbaar.core.paging import Page
from ekbaar.infra.access.audit_log import list_audit_log
from ekbaar.infra.access.operators import NotAllowed, Role


@page("/trail", Role.FINANCE)
async def show_audit_log(ctx: RequestContext) -> Template:
    async with ctx.connection() as connection:
        if about := ctx.query.text("subject_id"):
            found = await list_trail_about(
                connection, await with_whole_orders(connection, [about]), about, ctx.cursor
            )
        else:
            found = await list_audit_log(connection, None, ctx.cursor, PAGE_ROWS)
    return Template("audit_log.html", found=found)


@page("/operators", Role.ADMIN)
async def show_operators(ctx: RequestContext) -> Template:
    return Template("operators.html", found=Page(await ctx.services.operators.all(), None))


@action("/operators/{id}/disable", Role.ADMIN, on_error=show_operators)
async def disable(ctx: RequestContext) -> ActionResult:
    """The console cannot add an operator, since an admin could then create a checker for their own requests."""
    if ctx.id == ctx.operator.id:
        raise NotAllowed("Somebody else must disable you.")
    await ctx.services.operators.disable(ctx.operator.actor, ctx.id)
    return ActionResult("/operators", f"{ctx.id} is disabled, and signed out everywhere.")

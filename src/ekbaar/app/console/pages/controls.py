"""The audit trail, and the operators."""

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import Done, action, page
from ekbaar.backoffice.queries.listing import PAGE_ROWS
from ekbaar.core.paging import Page
from ekbaar.infra.access.audit_log import list_audit_log
from ekbaar.infra.access.operators import NotAllowed, Role


async def show_trail(visit: RequestContext) -> Template:
    async with visit.reading() as connection:
        found = await list_audit_log(connection, visit.query.text("subject_id"), visit.cursor, PAGE_ROWS)
    return Template("trail.html", found=found)


async def show_operators(visit: RequestContext) -> Template:
    return Template("operators.html", found=Page(await visit.services.operators.all(), None))


async def disable(visit: RequestContext) -> Done:
    """There is no adding one here: an admin who could would be able to check their own requests."""
    if visit.id == visit.operator.id:
        raise NotAllowed("Somebody else must disable you.")
    await visit.services.operators.disable(visit.operator.actor, visit.id)
    return Done("/operators", f"{visit.id} is disabled, and signed out everywhere.")


ROUTES = [
    page("/trail", Role.FINANCE, show_trail),
    page("/operators", Role.ADMIN, show_operators),
    action("/operators/{id}/disable", Role.ADMIN, disable, again=show_operators),
]

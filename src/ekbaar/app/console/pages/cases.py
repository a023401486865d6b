"""The case queue."""

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import ActionResult, action, page
from ekbaar.backoffice.queries import queues
from ekbaar.backoffice.recon.checks.findings import ReconCaseType
from ekbaar.core.bodies import build_request
from ekbaar.core.money import rupees_from_paise
from ekbaar.infra.access.operators import Role
from ekbaar.infra.cases.casework import NoteRequest
from ekbaar.infra.cases.queue import Case, CloseRequest, get_case
from ekbaar.ledger import accounts


@page("/cases", Role.SUPPORT)
async def show_all(ctx: RequestContext) -> Template:
    tab = ctx.query.choice("show", ("mine", "unowned", "closed"))
    is_open, kind = tab != "closed", ctx.query.text("kind")
    owner_id = {"mine": ctx.operator.id, "unowned": ""}.get(tab or "")
    async with ctx.connection() as connection:
        found = await queues.list_cases(connection, ctx.cursor, is_open=is_open, kind=kind, owner_id=owner_id)
        return Template("cases.html", found=found, kinds=list(await queues.count_open_cases(connection)))


@page("/cases/{id}", Role.SUPPORT)
async def show(ctx: RequestContext) -> Template:
    async with ctx.connection() as connection:
        case = await get_case(connection, ctx.id)
        suspense_paise = await queues.read_case_suspense(connection, case)
    return Template(
        "case.html",
        case=case,
        suspense_paise=suspense_paise,
        adjustment=_suggested_adjustment(case, suspense_paise),
        suggestions=[*case.ours.get("suggestions", ()), *case.theirs.get("suggestions", ())],
        notes=await ctx.services.casework.notes(case.id),
        operators=[each.id for each in await ctx.services.operators.all() if not each.disabled_at],
    )


def _suggested_adjustment(case: Case, suspense_paise: int) -> dict[str, str]:
    """The form's fields for taking exactly the case's money out of its account, which is what settles its items."""
    account, debit_paise = accounts.SUSPENSE, suspense_paise
    if case.kind == ReconCaseType.SUSPENSE:
        debit_paise = case.ours["balance_paise"] - case.ours["in_open_cases_paise"]
    elif case.kind == ReconCaseType.NOT_SETTLED and "first" not in case.ours:
        account, debit_paise = accounts.provider_receivable(case.ours["provider"]), case.ours["amount_paise"]
    if not debit_paise:
        return {}
    out, into = ("credit", "debit") if debit_paise > 0 else ("debit", "credit")
    amount = str(rupees_from_paise(abs(debit_paise)))
    return {"lines[0].account": account, f"lines[0].{out}_paise": amount, f"lines[1].{into}_paise": amount}


@action("/cases/{id}/owner", Role.SUPPORT, on_error=show)
async def assign(ctx: RequestContext) -> ActionResult:
    owner_id = ctx.form.text("owner")
    owner = await ctx.services.operators.get(owner_id) if owner_id else None
    await ctx.services.casework.assign(ctx.id, owner.id if owner else None)
    return ActionResult(f"/cases/{ctx.id}", f"The case is with {owner.id if owner else 'nobody'}.", ctx.id)


@action("/cases/{id}/notes", Role.SUPPORT, on_error=show)
async def add_note(ctx: RequestContext) -> ActionResult:
    note = build_request(NoteRequest, text=ctx.form.required("text"))
    await ctx.services.casework.add_note(ctx.id, ctx.operator.id, note)
    return ActionResult(f"/cases/{ctx.id}", "Your note is added.")


@action("/cases/{id}/close", Role.FINANCE, on_error=show)
async def close(ctx: RequestContext) -> ActionResult:
    request = build_request(CloseRequest, note=ctx.form.required("note"))
    await ctx.services.casework.close(ctx.id, ctx.operator.id, request.note)
    return ActionResult(f"/cases/{ctx.id}", "The case is closed. No money has moved.", ctx.id)

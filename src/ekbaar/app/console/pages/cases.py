"""The case queue."""

from dataclasses import dataclass

from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.rendering import Template
from ekbaar.app.console.routing import Done, action, page
from ekbaar.backoffice.queries import queues
from ekbaar.core.bodies import build_request
from ekbaar.infra.access.operators import Role
from ekbaar.infra.cases.casework import NoteRequest
from ekbaar.infra.cases.queue import Case, CloseRequest, get_case


@dataclass(frozen=True, slots=True)
class Suggestion:
    """A bank line and a batch or journal with the same amount, and about the same day."""

    bank_line: str
    to: str
    other: str  # whichever of the two the case is not about
    utr: str | None
    day: str


async def show_all(visit: RequestContext) -> Template:
    tab = visit.query.choice("show", ("mine", "unowned", "closed"))
    owner_id = {"mine": visit.operator.id, "unowned": ""}.get(tab or "")
    async with visit.reading() as connection:
        found = await queues.cases(
            connection,
            visit.cursor,
            is_open=tab != "closed",
            kind=visit.query.text("kind"),
            owner_id=owner_id,
        )
        return Template("cases.html", found=found, kinds=list(await queues.open_case_kinds(connection)))


async def show(visit: RequestContext) -> Template:
    async with visit.reading() as connection:
        case = await get_case(connection, visit.id)
        suspense_paise = await queues.suspense_of(connection, case)
    return Template(
        "case.html",
        case=case,
        suspense_paise=suspense_paise,
        suggestions=_suggestions(case),
        notes=await visit.services.casework.notes(case.id),
        operators=[each.id for each in await visit.services.operators.all() if not each.disabled_at],
    )


async def assign(visit: RequestContext) -> Done:
    owner_id = visit.form.text("owner")
    owner = await visit.services.operators.get(owner_id) if owner_id else None
    await visit.services.casework.assign(visit.id, owner.id if owner else None)
    return Done(f"/cases/{visit.id}", f"The case is with {owner.id if owner else 'nobody'}.", visit.id)


async def add_note(visit: RequestContext) -> Done:
    note = build_request(NoteRequest, text=visit.form.required("text"))
    await visit.services.casework.add_note(visit.id, visit.operator.id, note)
    return Done(f"/cases/{visit.id}", "Your note is added.")


async def close(visit: RequestContext) -> Done:
    request = build_request(CloseRequest, note=visit.form.required("note"))
    await visit.services.casework.close(visit.id, visit.operator.id, request.note)
    return Done(f"/cases/{visit.id}", "The case is closed. No money has moved.", visit.id)


def _suggestions(case: Case) -> list[Suggestion]:
    return [
        Suggestion(
            each.get("line", case.subject),
            each.get("to", case.subject),
            each.get("line") or each["to"],
            each["utr"],
            each["day"],
        )
        for side in (case.ours, case.theirs)
        for each in side.get("suggestions", ())
    ]


ROUTES = [
    page("/cases", Role.SUPPORT, show_all),
    page("/cases/{id}", Role.SUPPORT, show),
    action("/cases/{id}/owner", Role.SUPPORT, assign, again=show),
    action("/cases/{id}/notes", Role.SUPPORT, add_note, again=show),
    action("/cases/{id}/close", Role.FINANCE, close, again=show),
]

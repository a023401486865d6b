"""Asking for what takes two people, and the checker's inbox."""

from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, get_args

from litestar import Response

from ekbaar.app.console.approval_forms import ASKS, JOURNAL_LINES, read_action
from ekbaar.app.console.context import RequestContext
from ekbaar.app.console.rendering import HEADERS, Template
from ekbaar.app.console.routing import Done, action, page
from ekbaar.backoffice.approvals.actions import role_to_ask
from ekbaar.backoffice.approvals.requests import AnyAction, Decision, Opening, OperatorRefund
from ekbaar.backoffice.approvals.service import ApprovalView
from ekbaar.backoffice.opening_balances.service import MAX_FILE_BYTES, opening_accounts
from ekbaar.backoffice.opening_balances.template import xlsx_template
from ekbaar.backoffice.queries import payments
from ekbaar.backoffice.queries.listing import PAGE_ROWS
from ekbaar.core.bodies import build_request
from ekbaar.core.errors import Invalid, NotFound
from ekbaar.core.money import format_paise
from ekbaar.infra.access.operators import Role
from ekbaar.infra.cases.casework import NoteRequest
from ekbaar.ledger import accounts
from ekbaar.payments.records import SellerOrder

_ROLES = {kind.__struct_config__.tag: role_to_ask(kind) for kind in get_args(AnyAction)}


async def show_all(visit: RequestContext) -> Template:
    only_pending = visit.query.text("show") != "all"
    found = await visit.services.approvals.page(
        only_pending=only_pending, cursor=visit.cursor, limit=PAGE_ROWS
    )
    return Template("approvals.html", found=found)


async def show(visit: RequestContext) -> Template:
    return Template("approval.html", approval=await visit.services.approvals.get(visit.id))


async def show_kinds(visit: RequestContext) -> Template:
    return Template("asks.html", asks={kind: ask for kind, ask in ASKS.items() if visit.may(_ROLES[kind])})


async def show_form(visit: RequestContext) -> Template:
    """The link that led here may have filled some of it in."""
    kind, payment_id = _kind(visit), visit.form.text("payment_id") or visit.query.text("payment_id")
    orders: list[tuple[str, str]] = []
    if payment_id:
        with suppress(NotFound):
            async with visit.reading() as connection:
                aggregate = await payments.sale_of(connection, payment_id)
            for key, paise in aggregate.refundable_by_order().items():
                order = aggregate.get(SellerOrder, key)
                orders.append((key, f"{order.seller_id or f'Our {order.kind}'}: up to {format_paise(paise)}"))
    return Template(
        "ask.html",
        kind=kind,
        asked=ASKS[kind],
        orders=orders,
        lines=JOURNAL_LINES,
        chart=list(accounts.CHART),
    )


async def ask(visit: RequestContext) -> Done:
    asked = read_action(_kind(visit), visit.form)
    approval, is_replay = await visit.services.approvals.ask(visit.operator, visit.form_key, asked)
    if isinstance(asked, OperatorRefund) and approval.status == "UNCHECKED":
        return Done(f"/payments/{asked.payment_id}", "The refund is on its way.")
    if (case_id := visit.form.text("case_id") or visit.query.text("case_id")) and not is_replay:
        with suppress(NotFound):
            note = NoteRequest(text=f"Asked for {approval.id}.")
            await visit.services.casework.add_note(case_id, visit.operator.id, note)
    return awaits_checker(approval)


async def approve(visit: RequestContext) -> Done:
    approval = await visit.services.approvals.approve(visit.operator, visit.id, _note(visit))
    return Done(f"/approvals/{approval.id}", "Approved, and done.")


async def reject(visit: RequestContext) -> Done:
    approval = await visit.services.approvals.reject(visit.operator, visit.id, _note(visit))
    return Done(f"/approvals/{approval.id}", "The request is closed, and nothing was done.")


async def show_moving_in(visit: RequestContext) -> Template:
    return Template("moving_in.html")


async def moving_in_template(visit: RequestContext) -> Response[Any]:
    headers = {**HEADERS, "Content-Disposition": 'attachment; filename="moving-in.xlsx"'}
    content = xlsx_template(opening_accounts(visit.services.settings))
    return Response(content, media_type="application/octet-stream", headers=headers)


async def move_in(visit: RequestContext) -> Done:
    file, day, reason = visit.file("file"), visit.form.day("day"), visit.form.required("reason")
    if day is None:
        raise Invalid("day", "is required")
    with NamedTemporaryFile() as copy:
        copy.write(file.content)
        copy.flush()
        original = await visit.services.opening_balances.store(
            visit.operator, Path(copy.name), file.name, day
        )
    opening = build_request(Opening, file_id=original.id, day=str(day), reason=reason)
    approval, _ = await visit.services.approvals.ask(visit.operator, visit.form_key, opening)
    return awaits_checker(approval)


def _kind(visit: RequestContext) -> str:
    if visit.id not in ASKS:
        raise NotFound("kind of request called", visit.id)
    visit.operator.require(_ROLES[visit.id])
    return visit.id


def _note(visit: RequestContext) -> str | None:
    return build_request(Decision, note=visit.form.text("note")).note


def awaits_checker(approval: ApprovalView) -> Done:
    return Done(
        f"/approvals/{approval.id}", "Asked. Nothing happens until somebody else in finance approves it."
    )


ROUTES = [
    page("/approvals", Role.SUPPORT, show_all),
    page("/approvals/{id}", Role.SUPPORT, show),
    action("/approvals/{id}/approve", Role.FINANCE, approve, again=show),
    action("/approvals/{id}/reject", Role.SUPPORT, reject, again=show),
    page("/ask", Role.SUPPORT, show_kinds),
    page("/ask/{id}", Role.SUPPORT, show_form),
    action("/ask/{id}", Role.SUPPORT, ask, again=show_form),
    page("/moving-in", Role.FINANCE, show_moving_in),
    page("/moving-in/template", Role.FINANCE, moving_in_template),
    action("/moving-in", Role.FINANCE, move_in, again=show_moving_in, max_bytes=MAX_FILE_BYTES),
]

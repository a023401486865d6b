"""Commands for operators, approvals and the trail."""

from typing import Annotated

import typer

from ekbaar.app.cli.installation import ACTOR, Installation, asynchronous, find_installation
from ekbaar.app.cli.output import AsJson, console, print_json, print_table
from ekbaar.app.services import Services
from ekbaar.backoffice.approvals.requests import AnyAction, Decision
from ekbaar.backoffice.approvals.service import ApprovalView
from ekbaar.core.bodies import build_request, parse_body
from ekbaar.core.clock import IST
from ekbaar.core.money import format_paise
from ekbaar.core.runtime import Runtime
from ekbaar.infra.access.audit_log import list_audit_log
from ekbaar.infra.access.keys import ApiKeys, Scope
from ekbaar.infra.access.logins import INVITATION_HOURS, Logins
from ekbaar.infra.access.operators import Operator, Operators, Role
from ekbaar.infra.db.pool import Database
from ekbaar.infra.db.rows import as_json as to_json

app = typer.Typer()
operators = typer.Typer(help="Add, list and disable the people who run the money.", no_args_is_help=True)
approvals = typer.Typer(help="Ask for, and decide, what takes two people.", no_args_is_help=True)
app.add_typer(operators, name="operators")
app.add_typer(approvals, name="approvals")

OperatorKey = Annotated[
    str,
    typer.Option(
        "--key", envvar="EKBAAR_OPERATOR_KEY", prompt="Your operator key", hide_input=True, help="Yours."
    ),
]
WithNote = Annotated[str | None, typer.Option()]
_SHOWN = 200


@operators.command()
@asynchronous
async def add(name: str, role: Annotated[Role, typer.Option()]) -> None:
    """Add an operator, or change one's role, and print a new key. A newcomer also gets a link to the console."""
    site = find_installation()
    async with site.witnessed_database() as database:
        logins = await _logins(site, database)
        await Operators(database, site.runtime).put(ACTOR, name, role)
        key, secret = await ApiKeys(database, site.runtime).create(
            ACTOR, f"operator {name}", [Scope.READ], name
        )
        if not await logins.has_password(name):
            typer.echo(_invitation(site, name, await logins.invite(ACTOR, name)), err=True)
    typer.echo(f"{name} has the {role} role. Give them {key.id}, below: it cannot be shown again.", err=True)
    typer.echo(secret)


@operators.command()
@asynchronous
async def invite(name: str) -> None:
    """For a lost password or authenticator: void both, sign the operator out, and print a new link."""
    site = find_installation()
    async with site.database() as database:
        logins = await _logins(site, database)
        typer.echo(_invitation(site, name, await logins.invite(ACTOR, name)))


@operators.command("list")
@asynchronous
async def list_operators() -> None:
    """Every operator, disabled or not."""
    site = find_installation()
    async with site.database() as database:
        found = await Operators(database, site.runtime).all()
    print_table(
        ("Name", "Role", ""), [(each.id, each.role, "disabled" if each.disabled_at else "") for each in found]
    )


@operators.command()
@asynchronous
async def disable(name: str) -> None:
    """Stop an operator at once. What they have asked for can no longer be approved."""
    site = find_installation()
    async with site.witnessed_database() as database:
        await Operators(database, site.runtime).disable(ACTOR, name)
    typer.echo(f"{name} is disabled.")


@approvals.command()
@asynchronous
async def ask(
    request: Annotated[str, typer.Argument(help='As JSON: {"kind": "payout", "reason": ...}')],
    key: OperatorKey,
    as_json: AsJson = False,
) -> None:
    """Ask for something, and see exactly what it would do."""
    action = parse_body(request.encode(errors="replace"), AnyAction)
    async with find_installation().services() as services:
        approval, _ = await services.approvals.ask(
            await operator_of(services, key), services.runtime.new_token(), action
        )
    show_approval(approval, as_json=as_json)


@approvals.command("list")
@asynchronous
async def list_approvals(as_json: AsJson = False) -> None:
    """Those that await a checker, newest first."""
    async with find_installation().services() as services:
        for approval in (await services.approvals.page(only_pending=True, cursor=None, limit=_SHOWN)).items:
            show_approval(approval, as_json=as_json)


@approvals.command()
@asynchronous
async def approve(approval_id: str, key: OperatorKey, note: WithNote = None, as_json: AsJson = False) -> None:
    """Agree to somebody else's request, and so do it."""
    async with find_installation().services() as services:
        checker, decision = await operator_of(services, key), build_request(Decision, note=note)
        show_approval(await services.approvals.approve(checker, approval_id, decision.note), as_json=as_json)


@approvals.command()
@asynchronous
async def reject(approval_id: str, key: OperatorKey, note: WithNote = None, as_json: AsJson = False) -> None:
    """Turn a request down, or withdraw your own."""
    async with find_installation().services() as services:
        operator, decision = await operator_of(services, key), build_request(Decision, note=note)
        show_approval(await services.approvals.reject(operator, approval_id, decision.note), as_json=as_json)


@app.command()
@asynchronous
async def trail(
    subject_id: Annotated[
        str | None, typer.Argument(help="Only this seller, account, key or operator.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000)] = 50,
    as_json: AsJson = False,
) -> None:
    """Who changed what, newest first."""
    async with find_installation().database() as database, database.connection() as connection:
        entries = (await list_audit_log(connection, subject_id, None, limit)).items
    for entry in entries:
        if as_json:
            print_json(entry)
        else:
            what = f"{entry.subject} {entry.subject_id}: {to_json(entry.before)} -> {to_json(entry.after)}"
            typer.echo(f"{entry.at.astimezone(IST):%Y-%m-%d %H:%M:%S}  {entry.actor}  {what}")


async def operator_of(services: Services, key: str) -> Operator:
    return await services.operators.get((await services.keys.authenticate(key)).operator_id)


def show_approval(approval: ApprovalView, *, as_json: bool) -> None:
    if as_json:
        print_json(approval)
        return
    console.print(f"{approval.id}  {approval.status}  asked by {approval.maker_id}", style="bold")
    console.print(f"{approval.summary}\nReason: {approval.reason}", soft_wrap=True)
    for line in approval.lines:
        side = "Dr" if line.amount_paise > 0 else "    Cr"
        console.print(f"  {side} {line.account}  {format_paise(abs(line.amount_paise))}")


async def _logins(site: Installation, database: Database) -> Logins:
    return Logins(database, Runtime(), await site.vault(database))


def _invitation(site: Installation, name: str, token: str) -> str:
    return (
        f"This link sets {name}'s password and authenticator. It works once, within {INVITATION_HOURS} hours:\n"
        f"{site.settings.public_url or ''}/console/join/{token}"
    )

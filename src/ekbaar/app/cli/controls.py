"""Commands for operators and the audit log."""

from typing import Annotated

import typer

from ekbaar.app.cli.installation import ACTOR, Installation, find_installation
from ekbaar.app.cli.output import AsJson, print_json, print_table
from ekbaar.app.cli.runner import asynchronous
from ekbaar.core.clock import IST
from ekbaar.core.runtime import Runtime
from ekbaar.infra.access.audit_log import list_audit_log
from ekbaar.infra.access.keys import ApiKeys, Scope
from ekbaar.infra.access.logins import INVITATION_HOURS, Logins
from ekbaar.infra.access.operators import Operators, Role
from ekbaar.infra.db.pool import Database
from ekbaar.infra.db.rows import as_json as to_json

app = typer.Typer()
operators = typer.Typer(help="Add, list and disable the people who run the money.", no_args_is_help=True)
app.add_typer(operators, name="operators")

OperatorName = Annotated[str, typer.Argument(help="The operator's name.")]


@operators.command()
@asynchronous
async def add(name: OperatorName, role: Annotated[Role, typer.Option(help="What they may do.")]) -> None:
    """Add an operator, or change one's role, and print a new key. A newcomer also gets a link to the console."""
    installation = find_installation()
    async with installation.witnessed_database() as database:
        logins = await _logins(installation, database)
        await Operators(database, installation.runtime).put(ACTOR, name, role)
        key, secret = await ApiKeys(database, installation.runtime).create(
            ACTOR, f"operator {name}", [Scope.READ], name
        )
        if not await logins.has_password(name):
            typer.echo(_invitation(installation, name, await logins.invite(ACTOR, name)), err=True)
    typer.echo(f"{name} has the {role} role. Give them {key.id}, below: it cannot be shown again.", err=True)
    typer.echo(secret)


@operators.command()
@asynchronous
async def invite(name: OperatorName) -> None:
    """For a lost password or authenticator: void both, sign the operator out, and print a new link."""
    installation = find_installation()
    async with installation.database() as database:
        logins = await _logins(installation, database)
        typer.echo(_invitation(installation, name, await logins.invite(ACTOR, name)))


@operators.command("list")
@asynchronous
async def list_operators() -> None:
    """Every operator, disabled or not."""
    installation = find_installation()
    async with installation.database() as database:
        found = await Operators(database, installation.runtime).all()
    print_table(
        ("Name", "Role", ""), [(each.id, each.role, "disabled" if each.disabled_at else "") for each in found]
    )


@operators.command()
@asynchronous
async def disable(name: OperatorName) -> None:
    """Stop an operator at once. What they have asked for can no longer be approved."""
    installation = find_installation()
    async with installation.witnessed_database() as database:
        await Operators(database, installation.runtime).disable(ACTOR, name)
    typer.echo(f"{name} is disabled.")


@app.command()
@asynchronous
async def trail(
    subject_id: Annotated[
        str | None, typer.Argument(help="Only this seller, account, key or operator.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="How many to list.")] = 50,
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


async def _logins(installation: Installation, database: Database) -> Logins:
    return Logins(database, Runtime(), await installation.vault(database))


def _invitation(installation: Installation, name: str, token: str) -> str:
    return (
        f"This link sets {name}'s password and authenticator. It works once, within {INVITATION_HOURS} hours:\n"
        f"{installation.settings.public_url or ''}/console/join/{token}"
    )

"""Commands for API keys and secrets."""

from datetime import datetime
from typing import Annotated

import typer

from ekbaar.app.cli.installation import ACTOR, find_installation
from ekbaar.app.cli.output import AsJson, print_json, print_table, progress_bar
from ekbaar.app.cli.runner import asynchronous
from ekbaar.core.bodies import build_request
from ekbaar.core.clock import IST
from ekbaar.core.errors import Invalid
from ekbaar.core.fields import Name, Request, SellerId
from ekbaar.core.vault import new_encryption_key
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.access.keys import ApiKey, ApiKeys, Scope
from ekbaar.infra.db.reencryption import reencrypt_secrets

app = typer.Typer()
keys = typer.Typer(help="Make, list and revoke API keys.", no_args_is_help=True)
app.add_typer(keys, name="keys")


class _NewKey(Request):
    application: Name
    seller_id: SellerId | None


@app.command()
def secret() -> None:
    """Print a new value for encryption_keys."""
    typer.echo(new_encryption_key())


@app.command()
@asynchronous
async def reencrypt() -> None:
    """Encrypt every stored secret under the first of encryption_keys, so that the others can be removed."""
    installation = find_installation()
    async with installation.database() as database:
        vault = await installation.vault(database)
        async with transaction_as(database, ACTOR, installation.runtime.now()) as connection:
            with progress_bar("Encrypting"):
                count = await reencrypt_secrets(connection, vault)
    typer.echo(f"{count} secrets are now under the first key.")


@keys.command()
@asynchronous
async def create(
    application: Annotated[
        str, typer.Argument(help="Who will use it. Its keys share their idempotency keys.")
    ],
    scopes: Annotated[
        list[Scope] | None, typer.Option("--scope", help="What it may do. Give this once for each scope.")
    ] = None,
    seller_id: Annotated[
        str | None, typer.Option("--seller", help="Limit the key to reading this seller's objects.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a key and print it. It cannot be seen again.

    Only its hash is stored.
    """
    if not (scopes or seller_id):
        raise Invalid("--scope", f"is required: one or more of {', '.join(Scope)}")
    installation, request = (
        find_installation(),
        build_request(_NewKey, application=application, seller_id=seller_id),
    )
    async with installation.database() as database:
        key, secret = await ApiKeys(database, installation.runtime).create(
            ACTOR, request.application, scopes or [Scope.READ], seller_id=request.seller_id
        )
    if as_json:
        print_json({"id": key.id, "application": key.application, "scopes": key.scopes, "key": secret})
    else:
        typer.echo(f"Made {key.id}. Keep the key below: it cannot be shown again.", err=True)
        typer.echo(secret)


@keys.command("list")
@asynchronous
async def list_keys() -> None:
    """Every key, revoked or not."""
    installation = find_installation()
    async with installation.database() as database:
        found = await ApiKeys(database, installation.runtime).all()
    rows = [
        (key.id, key.application, _access(key), *map(_day, (key.created_at, key.revoked_at))) for key in found
    ]
    print_table(("Id", "Application", "Scopes", "Made", "Revoked"), rows)


@keys.command()
@asynchronous
async def revoke(key_id: Annotated[str, typer.Argument(help="As `ekbaar keys list` shows it.")]) -> None:
    """Stop a key from working, at once.

    Once this returns, no process accepts the key.
    """
    installation = find_installation()
    async with installation.witnessed_database() as database:
        await ApiKeys(database, installation.runtime).revoke(ACTOR, key_id)
    typer.echo(f"Revoked {key_id}.")


def _access(key: ApiKey) -> str:
    return " ".join(key.scopes) + (f", only {key.seller_id}" if key.seller_id else "")


def _day(time: datetime | None) -> str:
    return f"{time.astimezone(IST):%Y-%m-%d}" if time else ""

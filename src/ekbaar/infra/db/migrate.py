"""Numbered migrations, each a folder of SQL files, applied in order and recorded with their checksums."""

from fnmatch import fnmatch
from hashlib import sha256
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import NamedTuple

import asyncpg

from ekbaar.core.errors import SetupError
from ekbaar.core.settings import SERVICE_ROLE
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.db.roles import grant_service
from ekbaar.infra.db.schema_fingerprints import recording_fingerprints

_FOLDER = files("ekbaar.infra.db") / "migrations"
_OLDEST_POSTGRESQL = 15
_AS_OWNER = "Run `ekbaar migrate` with the owner's database_url."


class _Migration(NamedTuple):
    sql: str
    checksum: str


async def migrate(database: Database, service_role: str = SERVICE_ROLE) -> list[str]:
    """Apply the pending migrations in one transaction, and return their names. A second caller waits for the first.

    `service_role`, if it exists, is granted what the service needs.
    """
    try:
        async with database.migration_transaction() as connection:
            await advisory_lock(connection, "migrate")
            if await connection.fetchval("SELECT current_user") == service_role:
                raise SetupError(f"{service_role} is the service's role. {_AS_OWNER}")
            if missing := await _missing(connection):
                async with recording_fingerprints(connection):
                    await _apply(connection, missing)
            await grant_service(connection, service_role)
    except asyncpg.InsufficientPrivilegeError as error:
        raise SetupError(f"This role cannot migrate: {error}. {_AS_OWNER}") from None
    return list(missing)


async def require_current_schema(database: Database) -> None:
    async with database.connection() as connection:
        if missing := await _missing(connection):
            raise SetupError(f"The database lacks {len(missing)} of our migrations. Run `ekbaar migrate`.")


async def _apply(connection: Connection, migrations: dict[str, _Migration]) -> None:
    await connection.execute(
        """
        CREATE TABLE IF NOT EXISTS migrations (
            name text PRIMARY KEY, checksum text NOT NULL, applied_at timestamptz NOT NULL DEFAULT now()
        )
        """
    )
    for name, (sql, checksum) in migrations.items():
        await connection.execute(sql)
        await connection.execute("INSERT INTO migrations (name, checksum) VALUES ($1, $2)", name, checksum)


async def _missing(connection: Connection) -> dict[str, _Migration]:
    if connection.get_server_version().major < _OLDEST_POSTGRESQL:
        raise SetupError(f"Ekbaar needs PostgreSQL {_OLDEST_POSTGRESQL} or later.")
    if await connection.fetchval("SHOW server_encoding") != "UTF8":
        raise SetupError("Ekbaar needs a database whose encoding is UTF8.")
    applied: dict[str, str] = {}
    if await connection.fetchval("SELECT to_regclass('migrations') IS NOT NULL"):
        if not await connection.fetchval("SELECT has_table_privilege('migrations', 'SELECT')"):
            raise SetupError(f"This role has been granted nothing. Name it in service_role. {_AS_OWNER}")
        applied = {row[0]: row[1] for row in await connection.fetch("SELECT name, checksum FROM migrations")}
    ours = {folder.name: _load(folder) for folder in _in_order(_FOLDER, "[0-9]*")}
    checksums = {name: migration.checksum for name, migration in ours.items()}
    if unknown := sorted(name for name, checksum in applied.items() if checksums.get(name) != checksum):
        raise SetupError(
            f"The database has a schema that this version does not know ({', '.join(unknown)}). "
            "Run the version of Ekbaar that made it, or a later one."
        )
    return {name: migration for name, migration in ours.items() if name not in applied}


def _load(folder: Traversable) -> _Migration:
    sql = "".join(each.read_text(encoding="utf-8") for each in _in_order(folder, "*.sql"))
    return _Migration(sql, sha256(sql.encode()).hexdigest())


def _in_order(folder: Traversable, pattern: str) -> list[Traversable]:
    return sorted((each for each in folder.iterdir() if fnmatch(each.name, pattern)), key=str)

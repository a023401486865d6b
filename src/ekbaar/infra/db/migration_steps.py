"""The steps of our migrations, and which of them a database has taken.

A migration is a numbered folder, and each file in it is a step. The end of the file's name says how it runs.
"""

from dataclasses import dataclass
from enum import StrEnum
from hashlib import sha256
from pathlib import Path

from ekbaar.core.errors import SetupError
from ekbaar.infra.db.pool import Connection

AS_OWNER = "Run `ekbaar migrate` with the owner's database_url."

_FOLDER = Path(__file__).parent / "migrations"
_OLDEST_POSTGRESQL = 15
# All its files together are one step, recorded under the folder's name.
_FIRST_MIGRATION = "0001_first_schema"

# The first release's table lacks the last two columns.
_RECORDED = """
    SELECT name, checksum, to_jsonb(migrations) ->> 'resume_after' IS NULL AS is_finished,
           to_jsonb(migrations) @> '{"is_online": true}' AS is_online
    FROM migrations
"""


class Kind(StrEnum):
    """By the end of the file's name."""

    TRANSACTION = "sql"
    SQL_BACKFILL = "backfill.sql"
    PYTHON_BACKFILL = "backfill.py"
    CONCURRENT = "concurrently.sql"
    EACH_SHARD = "each_shard.sql"


@dataclass(frozen=True, slots=True)
class Step:
    name: str  # such as 0003_storage/20_entries.sql
    kind: Kind
    source: str

    @property
    def migration(self) -> str:
        return _migration_of(self.name)

    @property
    def path(self) -> Path:
        return _FOLDER / self.name

    @property
    def is_online(self) -> bool:
        """Whether the version before this migration can run during it, and after it."""
        return self.migration.endswith(".online")

    @property
    def checksum(self) -> str:
        """Python is left out, since it has to follow the code that it imports."""
        return sha256(b"" if self.kind is Kind.PYTHON_BACKFILL else self.source.encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class SchemaState:
    pending: list[Step]  # in order, with any that was begun and not finished
    is_new: bool
    is_ahead: bool  # by one online migration, which a later version applied


async def read_schema_state(connection: Connection) -> SchemaState:
    """Refuses a database that this version can neither use nor migrate."""
    if connection.get_server_version().major < _OLDEST_POSTGRESQL:
        raise SetupError(f"Ekbaar needs PostgreSQL {_OLDEST_POSTGRESQL} or later.")
    if await connection.fetchval("SHOW server_encoding") != "UTF8":
        raise SetupError("Ekbaar needs a database whose encoding is UTF8.")
    recorded = []
    if await connection.fetchval("SELECT to_regclass('migrations') IS NOT NULL"):
        if not await connection.fetchval("SELECT has_table_privilege('migrations', 'SELECT')"):
            raise SetupError(f"This role has been granted nothing. Name it in service_role. {AS_OWNER}")
        recorded = await connection.fetch(_RECORDED)
    steps = _load_steps()
    checksums = {step.name: step.checksum for step in steps}
    unknown = [row for row in recorded if checksums.get(row["name"]) != row["checksum"]]
    names = sorted({_migration_of(row["name"]) for row in unknown})
    is_ahead = len(names) == 1 and names[0] > steps[-1].migration and all(row["is_online"] for row in unknown)
    if unknown and not is_ahead:
        raise SetupError(
            f"The database has a schema that this version does not know ({', '.join(names)}). "
            "Run the version of Ekbaar that made it, or a later one."
        )
    finished = {row["name"] for row in recorded if row["is_finished"]}
    return SchemaState([step for step in steps if step.name not in finished], not recorded, is_ahead)


def _migration_of(step_name: str) -> str:
    return step_name.partition("/")[0]


def _load_steps() -> list[Step]:
    steps = []
    for folder in sorted(_FOLDER.glob("[0-9]*")):
        sources = {file.name: file.read_text(encoding="utf-8") for file in sorted(folder.glob("[0-9]*"))}
        if folder.name == _FIRST_MIGRATION:
            steps.append(Step(folder.name, Kind.TRANSACTION, "".join(sources.values())))
        else:
            steps += [
                Step(f"{folder.name}/{name}", Kind(name.partition(".")[2]), source)
                for name, source in sources.items()
            ]
    return steps

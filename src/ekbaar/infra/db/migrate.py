"""Applying migrations. Each step is committed with its record, so a run that is killed resumes where it stopped."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib.util import module_from_spec, spec_from_file_location
from itertools import count, takewhile
from typing import cast

import asyncpg
from pydantic import SecretStr

from ekbaar.core.errors import SetupError
from ekbaar.core.settings import SERVICE_ROLE
from ekbaar.core.vault import Vault, new_encryption_key
from ekbaar.infra.db.connections import ALLOW_WHOLE_TABLE_PLANS, DirectConnection
from ekbaar.infra.db.key_checks import can_decrypt
from ekbaar.infra.db.migration_steps import AS_OWNER, Kind, Step, read_schema_state
from ekbaar.infra.db.pool import Connection, Database, DatabaseBusy
from ekbaar.infra.db.roles import grant_service
from ekbaar.infra.db.schema_fingerprints import recording_fingerprints, require_intact_guards
from ekbaar.infra.db.shards import citus, guards
from ekbaar.infra.db.shards.queries import list_shards
from ekbaar.infra.db.shards.schema import change_each_shard, start_with_shards

# Payments queue behind a step that waits for a table's lock, so an online step waits only this long.
_ONLINE_LOCK_TIMEOUT = "100ms"
# Long enough for that queue to drain.
_RETRY_SECONDS = 0.5
# A lock that stays taken for longer is not about to be released, and somebody should look.
_GIVE_UP_SECONDS = 600
# Often enough to show that a backfill is alive, and seldom enough to read.
_REPORT_EVERY_SECONDS = 5

_NO_IDLE_TIMEOUT = "SET LOCAL idle_in_transaction_session_timeout = 0"
_CREATE_TABLE = """
    CREATE TABLE IF NOT EXISTS migrations (
        name text PRIMARY KEY, checksum text NOT NULL, applied_at timestamptz NOT NULL DEFAULT now()
    );
    ALTER TABLE migrations
        ADD IF NOT EXISTS is_online boolean NOT NULL DEFAULT false,
        ADD IF NOT EXISTS resume_after text  -- a backfill's cursor, and NULL once the step is finished
"""
# Returns no row for a finished step. It waits for the transaction of a killed run, which may yet commit.
_BEGIN_STEP = """
    INSERT INTO migrations (name, checksum, is_online, resume_after) VALUES ($1, $2, $3, '')
    ON CONFLICT (name) DO UPDATE SET checksum = excluded.checksum WHERE migrations.resume_after IS NOT NULL
    RETURNING resume_after
"""
_SAVE_CURSOR = "UPDATE migrations SET resume_after = $2 WHERE name = $1"
_CONCURRENT_INDEX = re.compile(
    r"^CREATE (?:UNIQUE )?INDEX CONCURRENTLY (?:IF NOT EXISTS )?(\w+)", re.MULTILINE
)
# One for each column of ciphertext, by its name in any release.
_QUERIES_FOR_A_SECRET = """
    SELECT format('SELECT %1$I FROM %2$s WHERE %1$I IS NOT NULL LIMIT 1', attname, attrelid::regclass)
    FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
    WHERE relnamespace = current_schema()::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition
        AND attname ~ '^(sealed|encrypted)_' AND atttypid = 'text'::regtype
"""
_HAS_DATA_TO_ENCRYPT = "SELECT EXISTS (TABLE checkouts) OR EXISTS (TABLE inbox)"
_NEEDS_KEYS = (
    "This upgrade encrypts stored data, so it needs the service's keys. "
    "Run `ekbaar migrate` with the same EKBAAR_ENCRYPTION_KEYS as the service."
)

_Backfill = Callable[[Connection, str, Vault], Awaitable[tuple[str | None, int]]]


async def migrate(
    database: Database,
    service_role: str = SERVICE_ROLE,
    *,
    keys: Sequence[SecretStr] = (),
    shards: int = 1,
    report: Callable[[str], None] = lambda line: None,
) -> list[str]:
    """Apply the pending migrations, and return their names. A second caller waits for the first.

    `service_role`, if it exists, is granted what the service needs. `keys` are needed only to encrypt stored rows.
    `report` is given each line of progress. A database that has had no order yet is given that many `shards`.
    """
    try:
        if await database.fetchval("SELECT current_user") == service_role:
            raise SetupError(f"{service_role} is the service's role. {AS_OWNER}")
        async with _only_migrator(database, report):
            applied = await _Run(database, service_role, keys, report).migrate()
            await start_with_shards(database, service_role, shards)
            return applied
    except asyncpg.InsufficientPrivilegeError as error:
        raise SetupError(f"This role cannot migrate: {error}. {AS_OWNER}") from None
    except asyncpg.RaiseError as error:  # A step that needs something done first says what.
        raise SetupError(str(error)) from None


async def require_current_schema(database: Database) -> None:
    """A schema that is one online migration ahead will do, so that upgrades can roll, and be rolled back."""
    async with database.connection() as connection:
        if pending := (await read_schema_state(connection)).pending:
            raise SetupError(f"The database lacks {', '.join(_migrations(pending))}. Run `ekbaar migrate`.")


@asynccontextmanager
async def _only_migrator(database: Database, report: Callable[[str], None]) -> AsyncIterator[None]:
    """An idle transaction holds the lock, since a session's lock does not work through a pooler.

    CREATE INDEX CONCURRENTLY waits for every older snapshot. So a second migrator polls and does not block, and
    the statement is a simple query, which leaves no snapshot behind.
    """
    try_lock = "SELECT WHERE pg_try_advisory_xact_lock(hashtext('ekbaar.migrate'))"
    async with database.migration_transaction() as connection:
        await connection.execute(_NO_IDLE_TIMEOUT)
        for attempt in count():
            if await connection.execute(try_lock) == "SELECT 1":
                break
            if not attempt:
                report("Waiting for another `ekbaar migrate` to finish.")
            await asyncio.sleep(_RETRY_SECONDS)
        yield


@dataclass(frozen=True, slots=True)
class _Run:
    database: Database
    service_role: str
    keys: Sequence[SecretStr]
    report: Callable[[str], None]

    async def migrate(self) -> list[str]:
        async with self.database.snapshot() as connection:
            state = await read_schema_state(connection)
            if state.is_ahead:
                return []  # The later version has granted what its tables need.
            # These refuse before the first step, while the old version can still be started again.
            if state.pending and not state.is_new:
                await require_intact_guards(connection)
                if any(step.kind is Kind.PYTHON_BACKFILL for step in state.pending):
                    await self._require_keys(connection)
        steps = state.pending
        if steps:
            await self.database.execute(_CREATE_TABLE)
        if state.is_new:
            steps = await self._create_schema(steps)
        for number, step in enumerate(steps, 1):
            self.report(f"Step {number} of {len(steps)}: {step.name}")
            await self._take(step)
        async with self.database.migration_transaction() as connection:
            await grant_service(connection, self.service_role)
            await guards.grant_service_in_shards(connection, self.service_role)
            if any(each.is_distributed for each in await list_shards(connection)):
                await citus.prepare_workers(connection)
        return _migrations(state.pending)

    async def _require_keys(self, connection: Connection) -> None:
        if not self.keys and await connection.fetchval(_HAS_DATA_TO_ENCRYPT):
            raise SetupError(_NEEDS_KEYS)
        for (query,) in await connection.fetch(_QUERIES_FOR_A_SECRET):
            secret = await connection.fetchval(query)
            if secret and not (self.keys and can_decrypt(Vault(self.keys), secret)):
                raise SetupError(_NEEDS_KEYS)

    async def _create_schema(self, steps: list[Step]) -> list[Step]:
        """A new database has no work worth resuming, so its steps share a transaction. Returns those that cannot."""
        together = list(takewhile(lambda step: step.kind is not Kind.CONCURRENT, steps))
        async with self.database.migration_transaction() as connection, recording_fingerprints(connection):
            for step in together:
                while await self._advance(connection, step) is not None:
                    pass
        return steps[len(together) :]

    async def _take(self, step: Step) -> None:
        rows, reported_at = 0, time.monotonic()
        while (batch := await self._commit_with_retries(step)) is not None:
            rows += batch
            if time.monotonic() - reported_at >= _REPORT_EVERY_SECONDS:
                self.report(f"  {rows} rows so far")
                reported_at = time.monotonic()

    async def _commit_with_retries(self, step: Step) -> int | None:
        for attempt in range(round(_GIVE_UP_SECONDS / _RETRY_SECONDS)):
            try:
                return await self._commit(step)
            except (DatabaseBusy, asyncpg.DeadlockDetectedError):
                if not attempt:
                    self.report("  waiting for a lock")
                await asyncio.sleep(_RETRY_SECONDS)
        raise SetupError(
            f"{step.name} could not get its locks. Look in pg_stat_activity for a long transaction, such as a "
            "backup's, and run `ekbaar migrate` again when it has ended."
        )

    async def _commit(self, step: Step) -> int | None:
        """One transaction: a whole step, or one batch of a backfill."""
        if step.kind is Kind.CONCURRENT and (index := _CONCURRENT_INDEX.search(step.source)):
            # A build that failed or was killed leaves its index behind, and usually an invalid one.
            await self._run_outside_transaction(f"DROP INDEX CONCURRENTLY IF EXISTS {index[1]}")
        async with self.database.migration_transaction() as connection:
            await connection.execute(_NO_IDLE_TIMEOUT)
            if step.is_online:
                await connection.execute(f"SET LOCAL lock_timeout = '{_ONLINE_LOCK_TIMEOUT}'")
            if step.kind in (Kind.SQL_BACKFILL, Kind.PYTHON_BACKFILL):
                return await self._advance(connection, step)
            async with recording_fingerprints(connection):
                if step.kind is Kind.CONCURRENT:
                    await connection.execute(
                        "SELECT"
                    )  # Drops the last query's snapshot, which it would wait for.
                    await self._run_outside_transaction(step.source)
                await self._advance(connection, step)
            if step.is_online:  # A new trigger may write to a new table as soon as this commits.
                await grant_service(connection, self.service_role)
            return None

    async def _run_outside_transaction(self, statement: str) -> None:
        async with self.database.connection() as connection:
            await cast(DirectConnection, connection).execute_outside_transaction(statement)

    async def _advance(self, connection: Connection, step: Step) -> int | None:
        """Do the next part of a step, and record it. Returns its number of rows, or None if the step is finished."""
        after = await connection.fetchval(_BEGIN_STEP, step.name, step.checksum, step.is_online)
        if after is None:
            return None
        cursor, rows = None, 0
        match step.kind:
            case Kind.TRANSACTION:
                await connection.execute(f"{ALLOW_WHOLE_TABLE_PLANS}; {step.source}")
            case Kind.EACH_SHARD:
                await change_each_shard(connection, step.source)
            case Kind.SQL_BACKFILL:
                ((cursor, rows),) = await connection.fetch(step.source, after)
            case Kind.PYTHON_BACKFILL:
                cursor, rows = await self._call_backfill(connection, step, after)
        await connection.execute(_SAVE_CURSOR, step.name, cursor)
        return None if cursor is None else rows

    async def _call_backfill(self, connection: Connection, step: Step, after: str) -> tuple[str | None, int]:
        spec = spec_from_file_location("backfill", step.path)
        assert spec is not None
        assert spec.loader is not None
        spec.loader.exec_module(module := module_from_spec(spec))
        backfill: _Backfill = module.backfill
        if self.keys:
            return await backfill(connection, after, Vault(self.keys))
        # A dry run under a throwaway key shows whether there is anything to encrypt.
        await connection.execute("SAVEPOINT dry_run")
        cursor: str | None = after
        while cursor is not None:
            cursor, rows = await backfill(connection, cursor, Vault([SecretStr(new_encryption_key())]))
            if rows:
                raise SetupError(_NEEDS_KEYS)
        await connection.execute("ROLLBACK TO dry_run; RELEASE dry_run")
        return None, 0


def _migrations(steps: list[Step]) -> list[str]:
    return sorted({step.migration for step in steps})

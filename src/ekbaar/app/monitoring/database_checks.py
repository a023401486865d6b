"""The doctor's checks of the database. None of them leaves anything written."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from ekbaar.app.monitoring import shard_checks
from ekbaar.app.monitoring.check_results import CheckResult, clock_result
from ekbaar.app.monitoring.health import is_disk_full
from ekbaar.core.clock import Clock
from ekbaar.core.errors import SetupError
from ekbaar.core.settings import Settings
from ekbaar.core.vault import Vault
from ekbaar.infra.db.key_checks import can_decrypt
from ekbaar.infra.db.migrate import require_current_schema
from ekbaar.infra.db.partitions import tables_short_of_partitions
from ekbaar.infra.db.pool import Database, open_database
from ekbaar.infra.db.reencryption import encrypted_columns
from ekbaar.infra.db.replica import find_replica_problem
from ekbaar.infra.db.roles import require_restricted_role
from ekbaar.providers.freeze import read_freeze

# NTP keeps machines within milliseconds, so this much means that one has none.
_CLOCK_TOLERANCE_SECONDS = 2
# Years of encrypted files would take hours to read, so only a sample of longer values is decrypted.
_SHORT_BYTES = 4096
_LONG_SAMPLES = 3

_HARM_IF_OFF = {
    "fsync": "a power cut can corrupt the books",
    "full_page_writes": "a power cut can leave pages half written",
}
_ARCHIVING = """
    SELECT current_setting('archive_mode') <> 'off', last_failed_time > coalesce(last_archived_time, '-infinity')
    FROM pg_stat_archiver
"""

FULL_DISK = CheckResult(
    "disk",
    "failed",
    "The database's disk is full, so no order or payment can be stored.",
    "Enlarge it, or free some of it: see docs/runbook.md#ekbaardatabasediskfull.",
)

Check = Callable[[Database, str], Awaitable[CheckResult]]


@dataclass(frozen=True, slots=True)
class DatabaseChecks:
    settings: Settings
    clock: Clock

    def by_name(self) -> dict[str, Check]:
        return {
            "disk": _disk,
            "schema": _schema,
            "role": self._role,
            "partitions": self._partitions,
            "shards": partial(shard_checks.check_shards, wanted=self.settings.shards),
            **self._of_any_server(),
            "encryption keys": self._keys,
            "freeze": _freeze,
            **({"replica": self._replica} if self.settings.replica_url else {}),
        }

    def of_a_worker_node(self) -> dict[str, Check]:
        return {"disk": _disk, "citus": shard_checks.check_citus_settings, **self._of_any_server()}

    def _of_any_server(self) -> dict[str, Check]:
        return {
            **{name: partial(_is_on, harm=harm) for name, harm in _HARM_IF_OFF.items()},
            "synchronous_commit": _synchronous_commit,
            "log_error_verbosity": _log_error_verbosity,
            "standby": _standby,
            "archiving": _archiving,
            "clock of the database": self._clock,
        }

    async def _role(self, database: Database, check: str) -> CheckResult:
        try:
            await require_restricted_role(database, allow_owner=False)
        except SetupError as error:
            remedy = "Put the service's role in database_url: see docs/controls.md#database-roles."
            if self.settings.allow_owner_role:
                return CheckResult(
                    check, "advice", "It can alter the ledger, as allow_owner_role permits.", remedy
                )
            return CheckResult(check, "failed", str(error), remedy)
        return CheckResult(check, "ok", "It cannot alter the ledger or a guard.")

    async def _partitions(self, database: Database, check: str) -> CheckResult:
        if not (tables := await tables_short_of_partitions(database, self.clock.now())):
            return CheckResult(check, "ok", "They are made ahead.")
        return CheckResult(
            check,
            "advice",
            f"They are not made ahead for {', '.join(tables)}. No row is refused, but the last keeps growing.",
            "Keep a worker running. If one is, see docs/storage.md#when-partitions-are-not-made-ahead.",
        )

    async def _clock(self, database: Database, check: str) -> CheckResult:
        async with database.connection() as connection:
            asked_at = self.clock.now()
            theirs = await connection.fetchval("SELECT clock_timestamp()")
            answered_at = self.clock.now()
        ours = min(max(theirs, asked_at), answered_at)  # A slow answer is not a wrong clock.
        return clock_result(check, (ours - theirs).total_seconds(), _CLOCK_TOLERANCE_SECONDS)

    async def _replica(self, database: Database, check: str) -> CheckResult:
        assert self.settings.replica_url is not None
        async with open_database(self.settings.replica_url.get_secret_value(), for_writing=False) as replica:
            fault = await find_replica_problem(replica, database)
        if fault is None:
            return CheckResult(check, "ok", "It is a standby of this database, and has caught up.")
        return CheckResult(
            check,
            "failed",
            f"It {fault}, so reports and the console's front page fall on the primary.",
            "Check replica_url, and that the replica is up and streaming.",
        )

    async def _keys(self, database: Database, check: str) -> CheckResult:
        vault, tried, undecryptable = Vault(self.settings.encryption_keys), 0, dict[str, int]()
        async with database.snapshot() as connection:
            for table, column in await encrypted_columns(connection):
                of_length = f"SELECT {column} FROM {table} WHERE octet_length({column})"
                some = f"{of_length} <= {_SHORT_BYTES} UNION ALL ({of_length} > {_SHORT_BYTES} LIMIT {_LONG_SAMPLES})"
                async for (ciphertext,) in connection.cursor(some, prefetch=2000):
                    tried += 1
                    if not can_decrypt(vault, ciphertext):
                        undecryptable[table] = undecryptable.get(table, 0) + 1
        if not tried:
            return CheckResult(check, "skipped", "No secret is stored yet.")
        if not undecryptable:
            return CheckResult(check, "ok", f"They open all {tried} stored secrets that were tried.")
        return CheckResult(
            check,
            "failed",
            f"No key opens some secrets: {', '.join(f'{count} in {table}' for table, count in undecryptable.items())}.",
            "Put the earlier key back in encryption_keys. Remove it only after `ekbaar reencrypt`.",
        )


async def _disk(database: Database, check: str) -> CheckResult:
    return FULL_DISK if await is_disk_full(database) else CheckResult(check, "ok", "It has room to write.")


async def _schema(database: Database, check: str) -> CheckResult:
    await require_current_schema(database)
    return CheckResult(check, "ok", "It is this version's.")


async def _freeze(database: Database, check: str) -> CheckResult:
    async with database.connection() as connection:
        freeze = await read_freeze(connection)
    if freeze is None:
        return CheckResult(check, "ok", "Payouts and refunds are not frozen.")
    detail = f"Payouts and refunds are frozen, since the database may have been restored ({freeze.cause})."
    if freeze.stage == "waiting":
        return CheckResult(check, "failed", detail, "It waits for people: see `ekbaar recovery status`.")
    return CheckResult(
        check,
        "advice",
        detail,
        "Keep a worker running. If nothing was lost it lifts by itself: see `ekbaar recovery status`.",
    )


def _how_to_turn_on(setting: str) -> str:
    return f"In your host's parameters, or as a superuser: ALTER SYSTEM SET {setting} = on; SELECT pg_reload_conf();"


async def _is_on(database: Database, setting: str, *, harm: str) -> CheckResult:
    if (value := await _setting(database, setting)) != "off":
        return CheckResult(setting, "ok", f"It is {value}.")
    return CheckResult(
        setting,
        "failed",
        f"It is off, so {harm}.",
        _how_to_turn_on(setting),
    )


async def _synchronous_commit(database: Database, check: str) -> CheckResult:
    default = await database.fetchval("SELECT reset_val FROM pg_settings WHERE name = $1", check)
    if default in ("on", "remote_apply"):
        return CheckResult(check, "ok", f"It is {default}.")
    return CheckResult(
        check,
        "advice",
        f"It is {default}. Ekbaar turns it on for its own commits, but what is done in psql could be lost.",
        _how_to_turn_on(check),
    )


async def _log_error_verbosity(database: Database, check: str) -> CheckResult:
    if (value := await _setting(database, check)) == "terse":
        return CheckResult(check, "ok", "It is terse, so PostgreSQL's log quotes no row.")
    return CheckResult(
        check,
        "advice",
        f"It is {value}, so PostgreSQL's log can quote a whole row, with a buyer's id and device.",
        "As a superuser, or in your host's parameters, set log_error_verbosity = terse.",
    )


async def _standby(database: Database, check: str) -> CheckResult:
    """One that is named and missing fails the connection itself."""
    if not await _setting(database, "synchronous_standby_names"):
        return CheckResult(
            check,
            "advice",
            "There is no synchronous standby, so losing this machine loses the latest payments.",
            "Add one, and name it in synchronous_standby_names, unless your host replicates below PostgreSQL.",
        )
    return CheckResult(check, "ok", "Each commit waits for a synchronous standby.")


async def _archiving(database: Database, check: str) -> CheckResult:
    ((is_on, is_failing),) = await database.fetch(_ARCHIVING)
    if not is_on:
        return CheckResult(
            check,
            "advice",
            "WAL is not archived by this server, so a restore may reach only the last backup.",
            "Set archive_mode and archive_command, unless your host or pg_receivewal keeps the WAL.",
        )
    if is_failing:
        return CheckResult(
            check,
            "failed",
            "The latest try at archiving WAL failed. It piles up until the disk is full.",
            "Mend archive_command: PostgreSQL's log says why it fails.",
        )
    return CheckResult(check, "ok", "It is on, and the latest try did not fail.")


async def _setting(database: Database, name: str) -> str:
    return str(await database.fetchval("SELECT current_setting($1)", name))

"""The doctor's checks of the shards, and of each Citus node."""

from collections.abc import Callable, Mapping

from ekbaar.app.monitoring.check_results import CheckResult
from ekbaar.infra.db.pool import Database, DatabaseUnavailable
from ekbaar.infra.db.shards.guards import find_altered_shard_guards
from ekbaar.infra.db.shards.probes import PROBES, find_silent_guards
from ekbaar.infra.db.shards.queries import InShard, list_shards
from ekbaar.infra.db.shards.status import read_status

_MANUAL = "See docs/sharding.md"

# By setting: whether a value will do, and what follows if it does not.
_CITUS_SETTINGS: Mapping[str, tuple[Callable[[str], bool], str]] = {
    "max_prepared_transactions": (lambda value: value != "0", "no shard can be drained"),
    "wal_level": (lambda value: value == "logical", "no shard can move"),
}
# A crash can leave a shard's rows locked by a prepared transaction for this long. Citus's default is a minute.
_RECOVERY_MS = 10_000


async def check_shards(database: Database, check: str, *, wanted: int) -> CheckResult:
    shards = await read_status(database)
    if unwell := [f"shard {each.number} is {each.state}" for each in shards if each.state != "ok"]:
        return CheckResult(
            check, "failed", f"{'; '.join(unwell).capitalize()}.", f"{_MANUAL}#when-a-node-fails."
        )
    if wanted > len(shards):
        detail = (
            f"The setting asks for {wanted}, but applies only to a new database. This one has {len(shards)}."
        )
        return CheckResult(check, "advice", detail, "Run `ekbaar shards add`.")
    if len(shards) == 1:
        return CheckResult(check, "ok", "There is one, which is all that most marketplaces need.")
    async with database.transaction() as connection:
        faults = await find_altered_shard_guards(connection)
        for shard in (await list_shards(connection))[1:]:
            silent = await find_silent_guards(InShard(shard, connection))
            faults += [f"in shard {shard.number}, {each} does not fire" for each in silent]
    if faults:
        detail = f"A rule is not held: {'; '.join(faults)}."
        return CheckResult(
            check, "failed", detail, "Find out who changed it, and put it back as shard 0 has it."
        )
    return CheckResult(check, "ok", f"All {len(shards)} answer, and each refused {len(PROBES)} broken rules.")


async def check_citus_settings(database: Database, check: str) -> CheckResult:
    rows = await database.fetch("SELECT name, setting FROM pg_settings")
    settings = {row[0]: row[1] for row in rows}
    faults = [
        f"{name} is {settings[name]}, so {harm}"
        for name, (will_do, harm) in _CITUS_SETTINGS.items()
        if not will_do(settings[name])
    ]
    remedy = f"{_MANUAL}#setting-up-citus."
    if not await database.fetchval("SELECT to_regclass('standby_waits')"):
        faults.append("it lacks the sequence standby_waits, so a read would not wait for its standby")
        remedy = "Run `ekbaar migrate`."
    if faults:
        return CheckResult(check, "failed", f"{'; '.join(faults)}.", remedy)
    if not 0 < int(settings["citus.recover_2pc_interval"]) <= _RECOVERY_MS:
        detail = (
            "citus.recover_2pc_interval is long, so after a crash a shard may wait that long to be drained."
        )
        return CheckResult(check, "advice", detail, remedy)
    if settings.get("citus.enable_statistics_collection") == "on":
        return CheckResult(check, "advice", "Citus may send its makers reports of usage.", remedy)
    return CheckResult(check, "ok", "Its settings are as Citus and Ekbaar need them.")


async def check_node_answers(database: Database, check: str) -> CheckResult:
    try:
        await database.ping()
    except DatabaseUnavailable:
        remedy = "Each process connects to it directly, with the role and password of database_url."
        return CheckResult(check, "failed", "It cannot be used.", remedy)
    return CheckResult(check, "ok", "It answers.")

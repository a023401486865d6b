"""Seals journals and audit log entries into the hash chain, about a second after they commit.

Ids are not in commit order: a payout run commits old ones late, and a rollback leaves gaps. So:

- A writer lists its ids in `unsealed`, in its own transaction, and we seal what is listed there. `journals.post` lists
  journals. The trigger function `note_in_trail`, in `05_access.sql`, lists entries of the audit log.
- Each seal also says up to which id the gaps are final, so that none can be filled afterwards. A writer locks
  the table before it draws an id. Once all who held that lock at some moment have ended, every id that had
  been drawn by then is committed or rolled back. No other transaction in the cluster affects this.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import compress

import structlog

from ekbaar.backoffice.audit.chain import (
    DIGEST_BYTES,
    SEAL_HASH,
    SEALED_TABLES,
    ChainHead,
    SealedTable,
)
from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.jobs.definitions import PeriodicTask
from ekbaar.ledger.watermarks import final_through

log = structlog.get_logger()

# Nearly a second of the sale peak, and a fraction of a second to hash.
_ROWS_AT_ONCE = 10_000
# Logs that are shipped elsewhere then hold a head that covers all but the last minute.
_LOG_HEAD_EVERY = timedelta(minutes=1)


def _last_id(subject: SealedTable) -> str:
    """Among ids that the sequence has issued: a forged high id must not make every real one look late."""
    drawn = f"(SELECT pg_sequence_last_value('{subject.table}_id_seq'))"
    return f"(SELECT coalesce(max(id), 0) FROM {subject.table} WHERE id <= {drawn})"


_HAS_WORK = "SELECT " + ", ".join(
    f"EXISTS (SELECT FROM unsealed WHERE subject = '{each.table}') OR {_last_id(each)} > {final_through(each.table)}"
    for each in SEALED_TABLES
)


@dataclass(frozen=True, slots=True)
class _Writers:
    """The transactions that held the table's write lock at one moment, and the last id by then."""

    last_id: int
    transactions: frozenset[str]


class Sealer:
    def __init__(self, database: Database, runtime: Runtime) -> None:
        self._database = database
        self._runtime = runtime
        self._awaited: dict[SealedTable, _Writers] = {}
        self._unlogged: ChainHead | None = None
        self._logged_at: datetime | None = None

    def periodic_task(self) -> PeriodicTask:
        return PeriodicTask("seal", self.seal, interval_seconds=1)

    async def seal(self) -> int:
        """At most one seal for each table. Returns how many rows it sealed, if more are waiting."""
        # Discarded if this fails, since the database that comes back may be a standby that was behind.
        awaited, self._awaited = self._awaited, {}
        (has_work,) = await self._database.fetch(_HAS_WORK)
        backlog = 0
        for subject in compress(SEALED_TABLES, has_work):
            async with self._database.transaction() as connection:
                await advisory_lock(connection, "seal")
                present = await _read_writers(connection, subject)
                final_id, awaited[subject] = _final_id(awaited.get(subject, present), present)
                made = await connection.fetch(
                    _seal_statement(subject), final_id, self._runtime.now(), _ROWS_AT_ONCE
                )
            for number, seal_hash, rows in made:
                self._unlogged = ChainHead(number, seal_hash)
                backlog += rows if rows >= _ROWS_AT_ONCE else 0
        self._awaited = awaited
        self._log_head()
        return backlog

    def _log_head(self) -> None:
        now = self._runtime.now()
        if self._unlogged and (self._logged_at is None or now - self._logged_at >= _LOG_HEAD_EVERY):
            log.info("sealed", head=str(self._unlogged))
            self._unlogged, self._logged_at = None, now


def _final_id(earlier: _Writers, present: _Writers) -> tuple[int, _Writers]:
    """The id up to which nothing more can commit (0 if we cannot tell yet), and the writers to wait for next."""
    if not present.transactions:
        return present.last_id, present
    if earlier.transactions & present.transactions:
        return 0, earlier
    return earlier.last_id, present


async def _read_writers(connection: Connection, subject: SealedTable) -> _Writers:
    """The rows are as of the statement's start, and so from before the locks are read."""
    ((last_id, writers),) = await connection.fetch(
        f"""
        SELECT {_last_id(subject)}, ARRAY(
            SELECT virtualtransaction FROM pg_locks
            WHERE relation = '{subject.table}'::regclass AND mode = 'RowExclusiveLock'
                AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        )
        """
    )
    return _Writers(last_id, frozenset(writers))


def _seal_statement(subject: SealedTable) -> str:
    return f"""
        WITH waiting AS (
            SELECT first_id, sum(row_count) OVER (ORDER BY first_id) - row_count < $3 AS fits FROM (
                SELECT * FROM unsealed WHERE subject = '{subject.table}' ORDER BY first_id LIMIT $3 + 1
            ) AS oldest
        ), taken AS (
            DELETE FROM unsealed
            WHERE subject = '{subject.table}' AND first_id <= (SELECT max(first_id) FROM waiting WHERE fits)
            RETURNING ids
        ), before AS (
            SELECT number_before, (SELECT hash FROM seals WHERE number = number_before) AS hash_before,
                   {final_through(subject.table)} AS final_before
            FROM (SELECT coalesce(max(number), 0) AS number_before FROM seals) AS head
        ), seal AS MATERIALIZED (
            SELECT hash_before, number_before + 1 AS number, '{subject.table}'::text AS subject, ids,
                   {subject.joined_digests("ids")} AS digests, final_through, $2::timestamptz AS made_at
            FROM before,
                (SELECT coalesce(range_agg(ids), '{{}}') AS ids FROM taken) AS batch,
                greatest(
                    final_before, least($1::bigint, (SELECT min(first_id) - 1 FROM waiting WHERE NOT fits))
                ) AS final_through
            WHERE NOT isempty(ids) OR final_through > final_before
        )
        INSERT INTO seals SELECT number, subject, ids, digests, final_through, made_at, {SEAL_HASH} FROM seal
        RETURNING number, hash, length(digests) / {DIGEST_BYTES}
    """

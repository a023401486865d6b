"""Invariants that fail if somebody has changed the ledger, the audit log or the schema directly."""

from ekbaar.backoffice.audit.chain import (
    DIGEST_BYTES,
    SEAL_HASH,
    SEALED_TABLES,
    ChainHead,
    SealedTable,
    each_id,
)
from ekbaar.backoffice.audit.invariant import AuditResult, Invariant
from ekbaar.backoffice.audit.subjects import SEALS, SUBJECTS, WHOLE, Subject
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.schema_fingerprints import find_altered_guards
from ekbaar.infra.db.shards.guards import find_altered_shard_guards

_UNCHANGED = "No sealed journal or trail entry has been changed or removed"
_NOT_SLIPPED_IN = "No journal or trail entry has been slipped in"
# It holds at least the ids of the part. The highest bigint cannot end a range.
_PART_IDS = f"int8range($1::text::bigint, nullif($2::text::bigint, {2**63 - 1}), '[]')"


def _changed(sealed: SealedTable, subject: Subject) -> str:
    return f"""
        WITH seal AS MATERIALIZED (
            -- One concatenation fetches a long value once, and not for each row. The other rules out a worse index.
            SELECT number, ids, digests || '' AS digests FROM seals
            WHERE ids && {_PART_IDS} AND subject || '' = '{sealed.table}'
        ), each_row AS (
            SELECT row_id, min(number) AS number,
                   array_agg(DISTINCT digest) FILTER (WHERE number IS NOT NULL) AS as_sealed,
                   array_agg(digest) FILTER (WHERE number IS NULL) AS present
            FROM (
                SELECT row_id, substr(digests, place::int * {DIGEST_BYTES} + 1, {DIGEST_BYTES}) AS digest, number
                FROM seal, LATERAL (
                    SELECT row_id, row_number() OVER (ORDER BY row_id) - 1 AS place FROM {each_id("ids")}
                ) AS places
                WHERE {subject.in_part("row_id")}
                UNION ALL SELECT *, NULL FROM ({sealed.digests(subject.in_part)}) AS present
            ) AS each_side GROUP BY row_id
        )
        SELECT format(
            '%s was %s after seal %s',
            {sealed.name_of("row_id")}, CASE WHEN present IS NULL THEN 'removed' ELSE 'changed' END, number
        )
        FROM each_row WHERE number IS NOT NULL AND present IS DISTINCT FROM as_sealed
        UNION ALL
        SELECT format('%s was removed before it was sealed', {sealed.name_of("row_id")})
        FROM unsealed, {each_id("ids")}
        WHERE subject = '{sealed.table}' AND ids && {_PART_IDS} AND {subject.in_part("row_id")}
            AND (SELECT id FROM {sealed.table} WHERE id = row_id LIMIT 1) IS NULL
    """


def _unlisted(sealed: SealedTable, subject: Subject) -> str:
    """A row that its writer never listed."""
    return f"""
        SELECT format('%s was inserted, and not by Ekbaar', {sealed.name_of("row_id")})
        FROM (SELECT id AS row_id FROM {sealed.table} WHERE {subject.in_part("id")}) AS present
        WHERE NOT row_id <@ (
            SELECT coalesce(range_agg(ids), '{{}}') FROM (
                SELECT subject, ids FROM seals WHERE ids && {_PART_IDS}
                UNION ALL SELECT subject, ids FROM unsealed WHERE ids && {_PART_IDS}
            ) AS listed WHERE subject || '' = '{sealed.table}'
        )
    """


def _listed_late(sealed: SealedTable, lists: str) -> str:
    """A row that was listed after a seal had declared its id rolled back, or a seal that takes that back."""
    return f"""
        WITH listed AS MATERIALIZED (
            SELECT *, (
                SELECT final_through FROM seals WHERE subject = '{sealed.table}' AND number < list.number
                ORDER BY number DESC LIMIT 1
            ) AS final_before
            FROM ({lists}) AS list (number, subject, ids, final_through) WHERE subject = '{sealed.table}'
        )
        SELECT format('%s was inserted into the sealed past', {sealed.name_of("row_id")})
        FROM listed, {each_id("ids")} WHERE lower(ids) <= final_before AND row_id <= final_before
        UNION ALL
        SELECT format('seal %s reopens the sealed past', number) FROM listed WHERE final_through < final_before
    """


def _invariants_of(sealed: SealedTable) -> list[Invariant]:
    subject = SUBJECTS[sealed.table]
    seals = f"SELECT number, subject, ids, final_through FROM seals WHERE {SEALS.in_part('number')}"
    unsealed = f"SELECT {2**63 - 1}, subject, ids, NULL::bigint FROM unsealed"
    return [
        Invariant(_UNCHANGED, subject, _changed(sealed, subject)),
        Invariant(_NOT_SLIPPED_IN, subject, _unlisted(sealed, subject)),
        Invariant(_NOT_SLIPPED_IN, SEALS, _listed_late(sealed, seals)),
        Invariant(_NOT_SLIPPED_IN, WHOLE, _listed_late(sealed, unsealed)),
    ]


INVARIANTS = [
    *(invariant for sealed in SEALED_TABLES for invariant in _invariants_of(sealed)),
    Invariant(
        "Each seal follows from the one before",
        SEALS,
        f"""
        SELECT CASE
            WHEN number = number_before + 1 THEN format('seal %s does not match its hash', number)
            ELSE format('the seals between %s and %s are missing', number_before, number)
        END
        FROM (
            SELECT *, lag(hash) OVER chain AS hash_before, lag(number, 1, 0) OVER chain AS number_before
            FROM (
                (SELECT * FROM seals WHERE number <= $1::text::bigint ORDER BY number DESC LIMIT 1)
                UNION ALL SELECT * FROM seals WHERE {SEALS.in_part("number")}
            ) AS with_the_one_before
            WINDOW chain AS (ORDER BY number)
        ) AS links
        WHERE {SEALS.in_part("number")} AND (number <> number_before + 1 OR hash IS DISTINCT FROM {SEAL_HASH})
        """,
    ),
]
GUARDS_IN_PLACE = "Every guard is in place, as the migrations made it"


async def check_guards(connection: Connection) -> AuditResult:
    faults = await find_altered_guards(connection) + await find_altered_shard_guards(connection)
    return AuditResult.of(GUARDS_IN_PLACE, faults)


def contains_head(head: ChainHead) -> Invariant:
    """With the invariants above, this shows that nothing sealed before the head was saved has been changed."""
    return Invariant(
        f"The chain still holds the head {head}",
        WHOLE,
        f"""
        SELECT CASE
            WHEN hash IS NULL THEN format('the chain has been shortened: it has no seal %s', kept)
            ELSE format('the chain has been rewritten, at or before seal %s', kept)
        END
        FROM (VALUES ({head.number})) AS head (kept) LEFT JOIN seals ON number = kept
        WHERE hash IS DISTINCT FROM '\\x{head.hash.hex()}'
        """,
    )

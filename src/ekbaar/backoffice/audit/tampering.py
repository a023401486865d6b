"""Invariants that fail if somebody has changed the ledger, the audit log or the schema directly."""

from collections.abc import Callable

from ekbaar.backoffice.audit.chain import (
    DIGEST_BYTES,
    SEAL_HASH,
    SEALED_TABLES,
    ChainHead,
    SealedTable,
    each_id,
)
from ekbaar.backoffice.audit.invariant import Invariant
from ekbaar.infra.db.schema_fingerprints import CURRENT_FINGERPRINTS

_LOWEST_ID, _HIGHEST_ID = -(2**63), 2**63 - 1


def _changed(subject: SealedTable) -> str:
    """A seal is compared whole, and row by row only if it differs."""
    return f"""
        WITH broken AS MATERIALIZED (
            SELECT number, ids, digests FROM seals WHERE subject = '{subject.table}' AND digests <> (
                SELECT coalesce(string_agg({subject.digest_of("row_id")}, '' ORDER BY row_id), '')
                FROM {each_id("ids")}
            )
        )
        SELECT format(
            '%s was %s after seal %s',
            {subject.name_of("row_id")}, CASE WHEN digest IS NULL THEN 'removed' ELSE 'changed' END, number
        )
        FROM broken, LATERAL (
            SELECT row_id, {subject.digest_of("row_id")} AS digest, row_number() OVER (ORDER BY row_id) - 1 AS place
            FROM {each_id("ids")}
        ) AS present
        WHERE digest IS DISTINCT FROM substr(digests, place::int * {DIGEST_BYTES} + 1, {DIGEST_BYTES})
        UNION ALL
        SELECT format('%s was removed before it was sealed', {subject.name_of("row_id")})
        FROM unsealed, {each_id("ids")}
        WHERE subject = '{subject.table}' AND (SELECT id FROM {subject.table} WHERE id = row_id) IS NULL
    """


def _inserted(subject: SealedTable) -> str:
    """A row that its writer never listed, or that was listed after a seal had declared its id rolled back."""
    return f"""
        WITH listed AS NOT MATERIALIZED (
            SELECT number, ids, final_through FROM seals WHERE subject = '{subject.table}'
            UNION ALL SELECT NULL, ids, NULL FROM unsealed WHERE subject = '{subject.table}'
        ), gaps AS (
            SELECT coalesce(max(upper(span)) OVER earlier, {_LOWEST_ID}) AS first_id,
                   coalesce(lower(span) - 1, {_HIGHEST_ID}) AS last_id
            FROM (SELECT unnest(ids) FROM listed UNION ALL SELECT NULL) AS spans (span)
            WINDOW earlier AS (ORDER BY lower(span) ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
        ), ordered AS (
            SELECT ids, max(final_through) OVER earlier AS final_before FROM listed
            WINDOW earlier AS (ORDER BY number ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
        )
        SELECT format('%s was inserted, and not by Ekbaar', {subject.name_of("row_id")})
        FROM gaps, LATERAL (
            SELECT id AS row_id FROM {subject.table} WHERE id BETWEEN first_id AND last_id OFFSET 0
        ) AS unlisted
        WHERE first_id <= last_id
        UNION ALL
        SELECT format('%s was inserted into the sealed past', {subject.name_of("row_id")})
        FROM ordered, {each_id("ids")} WHERE lower(ids) <= final_before AND row_id <= final_before
    """


def _for_each_table(faults: Callable[[SealedTable], str]) -> str:
    return " UNION ALL ".join(f"({faults(subject)})" for subject in SEALED_TABLES)


INVARIANTS = [
    Invariant("No sealed journal or trail entry has been changed or removed", _for_each_table(_changed)),
    Invariant("No journal or trail entry has been slipped in", _for_each_table(_inserted)),
    Invariant(
        "Each seal follows from the one before",
        f"""
        SELECT CASE
            WHEN number = number_before + 1 THEN format('seal %s does not match its hash', number)
            ELSE format('the seals between %s and %s are missing', number_before, number)
        END
        FROM (
            SELECT *, lag(hash) OVER chain AS hash_before, lag(number, 1, 0) OVER chain AS number_before
            FROM seals WINDOW chain AS (ORDER BY number)
        ) AS links
        WHERE number <> number_before + 1 OR hash IS DISTINCT FROM {SEAL_HASH}
        """,
    ),
    Invariant(
        "Every guard is in place, as the migrations made it",
        f"""
        SELECT format('%s %s', name, CASE
            WHEN present.state IS NULL THEN 'is missing'
            WHEN guards.state IS NULL THEN 'is not one of ours'
            WHEN present.state = 'disabled' THEN 'is disabled'
            ELSE 'has been altered'
        END)
        FROM guards FULL JOIN ({CURRENT_FINGERPRINTS}) AS present USING (name)
        -- An extra constraint can only refuse a write. A trigger or a rule can change it, and row security hide it.
        WHERE guards.state IS DISTINCT FROM present.state
            AND (guards.state IS NOT NULL OR name ~ '^(trigger|rule|row security) ')
        """,
    ),
]


def contains_head(head: ChainHead) -> Invariant:
    """With the invariants above, this shows that nothing sealed before the head was saved has been changed."""
    return Invariant(
        f"The chain still holds the head {head}",
        f"""
        SELECT CASE
            WHEN hash IS NULL THEN format('the chain has been shortened: it has no seal %s', kept)
            ELSE format('the chain has been rewritten, at or before seal %s', kept)
        END
        FROM (VALUES ({head.number})) AS head (kept) LEFT JOIN seals ON number = kept
        WHERE hash IS DISTINCT FROM '\\x{head.hash.hex()}'
        """,
    )

"""Find the adjustments with which operators closed the cases that a withdrawn file caused."""

from collections.abc import Sequence

from ekbaar.backoffice.recon.checks.findings import ReconCaseType
from ekbaar.backoffice.recon.importing.source_files import Original
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.journals import Journal
from ekbaar.ledger.reversals import list_unreversed_journals

_CLOSED_BY_ADJUSTMENT = "resolution ~ '^Settled by apr_'"
_APPROVAL = "substring(resolution FROM 'apr_[0-9A-Za-z]+')"

# A grouped case, or one about what the bank lacks, counts only if no other file has a part in it.
_OF_STATEMENT = """
    WITH file AS (SELECT * FROM statements WHERE source_file_id = $1),
    others AS (SELECT * FROM statements WHERE account = (SELECT account FROM file) AND source_file_id <> $1)
    SELECT kind, subject FROM cases, file WHERE closed_at IS NOT NULL AND opened_at >= $2 AND CASE kind
        WHEN 'bank_line_unknown' THEN theirs ->> 'file' = $1 AND (subject ^@ 'bln_' OR NOT EXISTS (
            SELECT FROM bank_lines WHERE account = file.account AND day = (theirs ->> 'day')::date
              AND outcome = 'suspense' AND source_file_id <> $1
        ))
        WHEN 'opening_balance_differs' THEN subject = account AND NOT EXISTS (
            SELECT FROM others WHERE first_day <= file.first_day AND opening_paise IS NOT NULL
        )
        WHEN 'statement_gap' THEN subject = account || ':' || first_day
        WHEN 'batch_short' THEN subject = ANY($3)
        WHEN 'batch_excess' THEN subject = ANY($3)
        ELSE kind IN ('journal_not_at_bank', 'batch_not_at_bank')
            AND (ours ->> 'account' = account OR ours ->> 'provider' = ANY($4))
            AND (ours ->> 'day')::date BETWEEN first_day AND last_day
            AND NOT EXISTS (SELECT FROM others WHERE (ours ->> 'day')::date BETWEEN first_day AND last_day)
    END
"""

Subject = tuple[str, str]  # a case's kind, and its subject


async def cases_of_statement(
    connection: Connection, source_file: Original, batch_ids: Sequence[str], providers: Sequence[str]
) -> list[Subject]:
    """`batch_ids` are the batches that its lines paid, and `providers` those that settle into its account."""
    rows = await connection.fetch(_OF_STATEMENT, source_file.id, source_file.given_at, batch_ids, providers)
    return [(kind, subject) for kind, subject in rows]


async def cases_of_batches(connection: Connection, batch_ids: Sequence[str]) -> list[Subject]:
    rows = await connection.fetch(
        """
        SELECT kind, subject FROM cases
        WHERE closed_at IS NOT NULL AND kind = ANY($2) AND (subject = ANY($1) OR theirs ->> 'batch_id' = ANY($1))
        """,
        batch_ids,
        list(ReconCaseType),
    )
    return [(kind, subject) for kind, subject in rows]


async def clear_findings(connection: Connection, subjects: Sequence[Subject]) -> list[Journal]:
    """Let these differences open cases again. Returns the adjustment journals that had closed them."""
    among = "(kind, subject) IN (SELECT * FROM unnest($1::text[], $2::text[]))"
    columns = [[each[place] for each in subjects] for place in (0, 1)]
    await connection.execute(
        f"DELETE FROM findings WHERE {among} AND (SELECT closed_at FROM cases WHERE id = case_id) IS NOT NULL",
        *columns,
    )
    rows = await connection.fetch(
        f"SELECT {_APPROVAL} FROM cases WHERE {among} AND {_CLOSED_BY_ADJUSTMENT}", *columns
    )
    return await list_unreversed_journals(connection, [approval_id for (approval_id,) in rows])

"""Unmatch statement lines. The next run matches again those that stay."""

from collections.abc import Collection, Sequence

from ekbaar.backoffice.recon.importing.narrations import extract_tokens
from ekbaar.backoffice.recon.matching_bank.lines import PROVIDER_OF_LINE, bank_line_subject
from ekbaar.backoffice.recon.statements.model import BankStatementLine
from ekbaar.backoffice.recon.withdrawing.reverser import AT_ONCE, Reverser
from ekbaar.core.errors import Conflict
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import as_json
from ekbaar.ledger.reversals import IS_UNREVERSED

# Every key under which matching may have grouped a line or journal with these: a payout, its file or a reference.
_RELATED_KEYS = """
    WITH files AS (
        SELECT id FROM bank_files WHERE id = ANY($1 || ARRAY(SELECT bank_file_id FROM payouts WHERE id = ANY($1)))
          AND EXISTS (SELECT FROM bank_lines WHERE about = bank_files.id AND outcome = 'journal')
    )
    SELECT id FROM files
    UNION SELECT id FROM payouts WHERE bank_file_id = ANY(ARRAY(SELECT id FROM files))
    UNION SELECT unnest(ARRAY[id, utr]) FROM payouts WHERE id = ANY($1) OR utr = ANY($1)
"""

_UNCLEAR = f"""
    UPDATE bank_items SET cleared_on = NULL
    WHERE account = $2 AND cleared_on IS NOT NULL AND NOT cause_id ^@ 'bln_' AND (
        cause_id IN (SELECT unnest($1::text[])) OR reference IN (SELECT unnest($1::text[]))
    ) AND (SELECT {IS_UNREVERSED} FROM journals AS journal WHERE id = journal_id)
    RETURNING cause_id, reference, amount_paise
"""

# Matching erased an explained line's tokens, so it gets back the reference of whatever explained it.
_TO_REOPEN = f"""
    SELECT id, row, day, utr, narration, reference, tokens, ARRAY[
        (SELECT upper(right(id, 16)) FROM payouts WHERE id = about),
        (SELECT reference FROM bank_files WHERE id = about),
        (
            SELECT coalesce(utr, upper(regexp_replace(id, '^.*_', ''))) FROM batches
            WHERE id = about AND provider = {PROVIDER_OF_LINE}
        ),
        CASE WHEN outcome = 'journal' THEN about END
    ] AS names
    FROM bank_lines AS line WHERE id = ANY($1)
"""


class CannotWithdraw(Conflict):
    """The import is withdrawn already, is not a file that somebody imported, or must wait for another step.
    `detail` says which.
    """

    code = "cannot_withdraw"


async def unmatch_journals(connection: Connection, account: str, names: Collection[str]) -> list[int]:
    """Undo each match with journals that involves one of these names. Returns the lines of all those matches."""
    visited, new, journals_paise = set[str](), set(names), 0
    while new:
        visited |= new
        items = await connection.fetch(_UNCLEAR, list(new), account)
        journals_paise += sum(item["amount_paise"] for item in items)
        related = [name for (name,) in await connection.fetch(_RELATED_KEYS, list(new))]
        new = set(filter(None, (*related, *(name for item in items for name in item[:2])))) - visited
    lines = await connection.fetch(
        "SELECT id, amount_paise FROM bank_lines WHERE about = ANY($1) AND account = $2 AND outcome = 'journal'",
        list(visited),
        account,
    )
    if sum(line["amount_paise"] for line in lines) != journals_paise:
        raise CannotWithdraw(
            f"The lines and journals that were matched in {account} do not agree. Run `ekbaar audit`."
        )
    return [line["id"] for line in lines]


async def reopen(reverser: Reverser, line_ids: Sequence[int]) -> None:
    """Reverse everything that the lines booked, and leave them as if just imported."""
    connection = reverser.connection
    for start in range(0, len(line_ids), AT_ONCE):
        some = line_ids[start : start + AT_ONCE]
        await reverser.reverse_all(list(map(bank_line_subject, some)))
        reopened = []
        for line_id, row, day, utr, narration, reference, tokens, names in await connection.fetch(
            _TO_REOPEN, some
        ):
            line = BankStatementLine(row, day, "credit", 1, utr, None, narration, reference)
            reopened.append(
                {"id": line_id, "tokens": tokens or [*filter(None, names), *extract_tokens(line)]}
            )
        await connection.execute(
            """
            UPDATE bank_lines SET outcome = NULL, about = NULL, rule_id = NULL, cleared_on = NULL, tokens = given.tokens
            FROM json_to_recordset($2) AS given (id bigint, tokens text[])
            WHERE bank_lines.id = ANY($1) AND bank_lines.id = given.id
            """,
            some,
            as_json(reopened),
        )


async def delete(connection: Connection, account: str, file_id: str, line_ids: Sequence[int]) -> None:
    """The lines must have been reopened."""
    await connection.execute(
        """
        WITH gone AS (DELETE FROM bank_lines WHERE id = ANY($2) RETURNING day, amount_paise)
        UPDATE bank_days SET lines = bank_days.lines - sums.lines, amount_paise = amount_paise - paise
        FROM (SELECT day, count(*) AS lines, sum(amount_paise) AS paise FROM gone GROUP BY day) AS sums
        WHERE account = $1 AND bank_days.day = sums.day
        """,
        account,
        line_ids,
    )
    await connection.execute("DELETE FROM bank_days WHERE account = $1 AND lines = 0", account)
    await connection.execute("DELETE FROM statements WHERE source_file_id = $1", file_id)

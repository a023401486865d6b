"""What an adjustment settles by closing a case: bank lines in suspense, or receivables that are written off.

Both stay open to matching, since later data may yet explain them. Figures and lists leave them out, by the conditions
here.
"""

from collections.abc import Sequence

import msgspec

from ekbaar.infra.db.pool import Connection
from ekbaar.ledger import accounts
from ekbaar.ledger.journals import Line, net_lines

# On `bank_lines`. The index `bank_lines_unexplained` has the first condition.
IS_UNEXPLAINED = "((outcome IS NULL OR outcome = 'suspense') AND adjusted_by IS NULL)"
IS_IN_SUSPENSE = "(outcome = 'suspense' AND adjusted_by IS NULL)"

# A FROM item: what aggregators have yet to settle.
UNSETTLED = """(
    SELECT * FROM receivables WHERE NOT EXISTS (SELECT FROM written_off WHERE journal_id = receivables.journal_id)
) AS unsettled"""

# Adjustments that settled something, and have the line $1, $2. One whose payment has settled since comes first.
_SETTLING = """
    SELECT id, lines FROM (
        SELECT approval_id, EXISTS (SELECT FROM settled WHERE journal_id = written_off.journal_id) AS has_come
        FROM written_off
        UNION SELECT adjusted_by, false FROM bank_lines WHERE outcome = 'suspense' AND adjusted_by IS NOT NULL
    ) AS settling, LATERAL (SELECT id, lines FROM approvals WHERE id = approval_id LIMIT 1) AS approval
    WHERE lines @> jsonb_build_array(jsonb_build_object('account', $1::text, 'amount_paise', $2::bigint))
    ORDER BY has_come DESC, id DESC
"""
# Its case no longer says "Settled by", so withdrawing the import does not reverse it again.
_UNDO = """
    WITH its_cases AS (
        UPDATE cases SET resolution = format('Its adjustment, %s, was reversed by %s.', $1::text, $2::text)
        WHERE id IN (SELECT subject_id FROM approval_subjects WHERE approval_id = $1) RETURNING id
    ), receivables AS (
        DELETE FROM written_off WHERE approval_id = $1
    ), lines AS (
        UPDATE bank_lines SET adjusted_by = NULL WHERE outcome = 'suspense' AND adjusted_by = $1
    )
    DELETE FROM findings WHERE case_id IN (TABLE its_cases)
"""
_IN_SUSPENSE_FOR = f"""
    SELECT case_of_bank_line(line) AS case_id FROM bank_lines AS line
    WHERE {IS_IN_SUSPENSE} AND amount_paise = $1 LIMIT 2
"""
_LINES = msgspec.json.Decoder(list[Line])


async def settle_case_items(connection: Connection, case_id: str, approval_id: str) -> None:
    """Call it before closing the case, since a run too locks lines before cases. The rule is in `70_finance.sql`."""
    await connection.execute("SELECT settle_by_adjustment($1, $2)", case_id, approval_id)


async def undo_if_reversed(connection: Connection, approval_id: str, lines: Sequence[Line]) -> str | None:
    """The adjustment whose exact opposite these lines are, if it settled something. That is then open again."""
    wanted = sorted((line.account, -line.amount_paise) for line in net_lines(lines))
    for settling_id, its_lines in await connection.fetch(_SETTLING, *wanted[0]):
        if sorted((each.account, each.amount_paise) for each in _LINES.decode(its_lines)) == wanted:
            await connection.execute(_UNDO, settling_id, approval_id)
            return str(settling_id)
    return None


async def find_case_settled_by(connection: Connection, lines: Sequence[Line]) -> str | None:
    """That of the bank line which they take out of suspense, if only one is there for that amount."""
    debit_paise = sum(line.amount_paise for line in lines if line.account == accounts.SUSPENSE)
    alike = await connection.fetch(_IN_SUSPENSE_FOR, debit_paise)
    return alike[0]["case_id"] if len(alike) == 1 else None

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
_UNDO = """
    WITH receivables AS (
        DELETE FROM written_off WHERE approval_id = $1
    ), lines AS (
        UPDATE bank_lines SET adjusted_by = NULL WHERE outcome = 'suspense' AND adjusted_by = $1
    )
    DELETE FROM findings WHERE case_id IN (SELECT subject_id FROM approval_subjects WHERE approval_id = $1)
"""
_IN_SUSPENSE_FOR = f"""
    SELECT id, case_of_bank_line(line) AS case_id FROM bank_lines AS line
    WHERE {IS_IN_SUSPENSE} AND amount_paise = $1 LIMIT 2
"""
_LINES = msgspec.json.Decoder(list[Line])


async def settle_case_items(connection: Connection, case_id: str, approval_id: str) -> None:
    """Call it before closing the case, since a run too locks lines before cases. The rule is in `70_finance.sql`."""
    await connection.execute("SELECT settle_by_adjustment($1, $2)", case_id, approval_id)


async def settle_without_case(connection: Connection, approval_id: str, lines: Sequence[Line]) -> str:
    """For an adjustment that names no case. Returns what its checker should know, if it is about something after all.

    The exact opposite of one that settled something undoes that, and the next run opens its case again.
    """
    wanted = sorted((line.account, -line.amount_paise) for line in net_lines(lines))
    for settling_id, its_lines in await connection.fetch(_SETTLING, wanted[0][0], wanted[0][1]):
        if sorted((each.account, each.amount_paise) for each in _LINES.decode(its_lines)) == wanted:
            await connection.execute(_UNDO, settling_id)
            return f" It reverses {settling_id}."
    debit_paise = sum(line.amount_paise for line in lines if line.account == accounts.SUSPENSE)
    alike = await connection.fetch(_IN_SUSPENSE_FOR, debit_paise)
    if len(alike) != 1 or alike[0]["case_id"] is None:
        return ""
    await settle_case_items(connection, alike[0]["case_id"], approval_id)
    return f" It takes bln_{alike[0]['id']} out of suspense."

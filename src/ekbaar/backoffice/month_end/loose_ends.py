"""Statements and settlements that a month still lacks. A lock would push their journals into the next month."""

from datetime import date

from ekbaar.core.clock import end_of_month
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection

# With CASE, the large tables are read only for what is late.
_NOT_IMPORTED = """
    SELECT format('No statement of %s reaches the end of %s.', name, $1::date) FROM unnest($2::text[]) AS name
    WHERE CASE WHEN NOT EXISTS (
        SELECT FROM statements
        WHERE account = name AND last_day >= $1
          AND (SELECT ist_day(given_at) FROM source_files WHERE id = source_file_id) > $1
    ) THEN name = 'main' OR (
        SELECT true FROM bank_items WHERE account BETWEEN name AND name AND day <= $1
        ORDER BY account, cleared_on LIMIT 1  -- by the index, even if nearly all items are of one account
    ) END
    UNION ALL
    SELECT format('The settlements of %s do not reach %s.', name, $1) FROM unnest($3::text[]) AS name
    WHERE CASE WHEN NOT EXISTS (SELECT FROM settlement_pulls WHERE provider = name AND through >= $1)
        AND NOT EXISTS (SELECT FROM batches WHERE provider = name AND settled_on >= $1)
    THEN (SELECT true FROM receivables WHERE provider = name AND day <= $1 LIMIT 1) END
"""
_NOT_RECONCILED = """
    SELECT 'A file has been imported since reconciliation last ran.'
    WHERE EXISTS (SELECT FROM bank_lines WHERE outcome IS NULL AND day <= $1)
       OR EXISTS (SELECT FROM batches WHERE NOT is_booked AND settled_on <= $1)
    UNION ALL
    SELECT format('The statements have a gap, or open at another balance: see %s.', case_id) FROM findings
    WHERE kind = 'opening_balance_differs'
       OR (kind = 'statement_gap' AND (SELECT ours ->> 'covered_through' FROM cases WHERE id = case_id) <= $2)
"""


async def not_imported(connection: Connection, settings: Settings, month: date) -> list[str]:
    arguments = end_of_month(month), settings.bank_account_names, list(settings.providers)
    return [text for (text,) in await connection.fetch(_NOT_IMPORTED, *arguments)]


async def not_reconciled(connection: Connection, month: date) -> list[str]:
    last_day = end_of_month(month)
    return [text for (text,) in await connection.fetch(_NOT_RECONCILED, last_day, str(last_day))]

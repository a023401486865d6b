"""Invariants between reconciliation's tables and the ledger.

The trigger `post_entries` on `entries` fills `receivables` and `bank_items`.
"""

from ekbaar.backoffice.audit.entry_sums import ENTRY_SUMS
from ekbaar.backoffice.audit.invariant import Invariant
from ekbaar.backoffice.audit.subjects import BANK_DAYS, BATCHES, WHOLE

_EQUALS_STATEMENTS = "Each bank account's ledger equals its statements, but for what the bank has yet to show"


def _accounts_in(table: str) -> str:
    """A FROM item with each `name` in the table's column `account`, found by one look at an index for each."""
    return f"""(
        WITH RECURSIVE found (name) AS (
            SELECT min(account) FROM {table}
            UNION ALL SELECT (SELECT min(account) FROM {table} WHERE account > name) FROM found WHERE name IS NOT NULL
        ) TABLE found
    ) AS accounts"""


INVARIANTS = [
    Invariant(
        "Each aggregator's receivable is exactly what no batch has settled",
        WHOLE,
        f"""
        SELECT format('%s stands at %s, and what is unsettled comes to %s', account, sum(booked), sum(unsettled))
        FROM (
            SELECT account, paise - adjusted_paise AS booked, 0 AS unsettled FROM {ENTRY_SUMS}
            WHERE account ^@ 'provider_receivable:'
            UNION ALL SELECT 'provider_receivable:' || provider, 0, amount_paise FROM receivables
        ) AS each_side GROUP BY account HAVING sum(booked) <> sum(unsettled)
        """,
    ),
    Invariant(
        "Each batch's totals equal its lines",
        BATCHES,
        f"""
        SELECT format('batch %s has totals that its lines do not', batches.id) FROM batches, LATERAL (
            SELECT count(*) AS count, sum(amount_paise) AS gross, sum(fee_paise + gst_paise) AS charges,
                   sum(billed_paise) AS billed, sum(unexplained_paise) AS unexplained
            FROM settlement_lines WHERE batch = number
        ) AS sums
        WHERE {BATCHES.in_part("number")} AND (
            lines, gross_paise, fee_paise + gst_paise, billed_paise, unexplained_paise
        ) <> (count, coalesce(gross, 0), coalesce(charges, 0), coalesce(billed, 0), coalesce(unexplained, 0))
        """,
    ),
    Invariant(
        "What each batch has billed separately is payable once, less what it has collected",
        BATCHES,
        f"""
        SELECT format('batch %s has booked %s as payable, and its lines say %s', id, booked, billed) FROM (
            SELECT batches.id,
                   CASE WHEN is_reversed OR is_history THEN 0 ELSE billed_paise - collected_paise END AS billed,
            (
                SELECT coalesce(-sum(amount_paise), 0)
                FROM journals, LATERAL (SELECT * FROM entries WHERE journal_id = journals.id OFFSET 0) AS lines
                WHERE cause_id = batches.id AND checkout_id IS NULL AND account = 'provider_payable:' || provider
            ) AS booked
            FROM batches WHERE {BATCHES.in_part("number")} AND is_booked
        ) AS each_batch WHERE booked <> billed
        """,
    ),
    # In two steps, through each day's total in `bank_days`.
    Invariant(
        _EQUALS_STATEMENTS,
        WHOLE,
        f"""
        SELECT format('%s has %s that should be on its statements, and they have %s', account, sum(ours), sum(theirs))
        FROM (
            SELECT account, paise AS ours, 0 AS theirs FROM {ENTRY_SUMS} WHERE account ^@ 'bank:'
            UNION ALL SELECT 'bank:' || name, -amount_paise, 0 FROM {_accounts_in("bank_items")}, LATERAL (
                SELECT amount_paise FROM bank_items WHERE account = name AND cleared_on IS NULL OFFSET 0
            ) AS uncleared
            UNION ALL SELECT 'bank:' || account, 0, amount_paise FROM bank_days
            UNION ALL SELECT 'bank:' || account, 0, -amount_paise FROM bank_lines WHERE outcome = 'history'
            UNION ALL SELECT 'bank:' || account, 0, -amount_paise FROM bank_lines WHERE outcome IS NULL
        ) AS each_side GROUP BY account HAVING sum(ours) <> sum(theirs)
        """,
    ),
    Invariant(
        _EQUALS_STATEMENTS,
        BANK_DAYS,
        f"""
        SELECT format(
            'bank:%s has %s for %s that should be on its statements, and they have %s',
            account, sum(total), day, sum(listed)
        )
        FROM (
            SELECT account, day, amount_paise AS total, 0 AS listed FROM bank_days WHERE {BANK_DAYS.in_part("day")}
            UNION ALL SELECT name, day, 0, amount_paise FROM {_accounts_in("bank_lines")}, LATERAL (
                SELECT day, amount_paise FROM bank_lines WHERE account = name AND {BANK_DAYS.in_part("day")} OFFSET 0
            ) AS lines
        ) AS each_side GROUP BY account, day HAVING sum(total) <> sum(listed)
        """,
    ),
]

"""Invariants of the ledger by itself. Triggers in `13_tallies.sql` maintain `family_balances` from `balances`."""

from ekbaar.backoffice.audit.invariant import Invariant
from ekbaar.ledger import running_balances

INVARIANTS = [
    Invariant(
        "Every journal is whole, and balances",
        """
        SELECT format(
            'journal %s has %s of %s lines, which sum to %s',
            coalesce(key, '#' || journal_id), coalesce(lines, 0), coalesce(line_count, 0), coalesce(total, 0)
        )
        FROM journals FULL JOIN (
            SELECT journal_id, count(*) AS lines, sum(amount_paise) AS total FROM entries GROUP BY journal_id
        ) AS booked ON journal_id = id
        WHERE lines IS DISTINCT FROM line_count OR total <> 0
        """,
    ),
    Invariant(
        "Every cached balance equals its entries",
        """
        SELECT format('%s is cached as %s, and its entries sum to %s', account, sum(cached), sum(booked))
        FROM (
            SELECT account, balance_paise AS cached, 0 AS booked FROM balances
            UNION ALL SELECT account, amount_paise, 0 FROM balance_changes
            UNION ALL SELECT account, 0, amount_paise FROM entries
        ) AS each_side
        GROUP BY account HAVING sum(cached) <> sum(booked)
        """,
    ),
    Invariant(
        "The cached trial balance equals its accounts",
        """
        SELECT format('%s is out by %s in debits and %s in credits', family, sum(debit_paise), sum(credit_paise))
        FROM (
            TABLE family_balances UNION ALL
            SELECT split_part(account, ':', 1), -greatest(balance_paise, 0), least(balance_paise, 0) FROM balances
        ) AS each_side
        GROUP BY family HAVING sum(debit_paise) <> 0 OR sum(credit_paise) <> 0
        """,
    ),
    Invariant("Every stored running balance equals its entries", running_balances.FAULTS),
]

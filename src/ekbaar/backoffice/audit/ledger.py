"""Invariants of the ledger by itself. Triggers maintain `family_balances` and `sellers_in_debit` from `balances`."""

from ekbaar.backoffice.audit.entry_sums import ENTRY_SUMS
from ekbaar.backoffice.audit.invariant import Invariant
from ekbaar.backoffice.audit.subjects import (
    ACCOUNTS,
    CLOSING_BALANCES,
    JOURNALS,
    MONTH_LOCKS,
    RUNNING_BALANCES,
    WHOLE,
)
from ekbaar.ledger import running_balances
from ekbaar.ledger.positions import Position

_CLOSED_AS_BOOKED = "Every locked month's closing balances equal its entries"

INVARIANTS = [
    Invariant(
        "Every journal is whole, and balances",
        JOURNALS,
        f"""
        SELECT format(
            'journal %s has %s of %s lines, which sum to %s',
            coalesce(min(key), '#' || id), count(paise), coalesce(sum(line_count), 0), coalesce(sum(paise), 0)
        )
        FROM (
            SELECT id, key, line_count, NULL AS paise FROM journals WHERE {JOURNALS.in_part("id")}
            UNION ALL SELECT journal_id, NULL, NULL, amount_paise FROM entries WHERE {JOURNALS.in_part("journal_id")}
        ) AS each_side
        GROUP BY id HAVING count(paise) IS DISTINCT FROM sum(line_count) OR sum(paise) <> 0
        """,
    ),
    Invariant(
        "Every journal's key is taken, so that it is booked once",
        JOURNALS,
        f"""
        SELECT DISTINCT format('journal #%s is not listed under its key, and could be booked again', id) FROM (
            SELECT id, key, posted_at FROM journals WHERE {JOURNALS.in_part("id")}
            UNION ALL SELECT journal_id, key, posted_at FROM journal_keys WHERE {JOURNALS.in_part("journal_id")}
        ) AS each_side
        GROUP BY id, key, posted_at HAVING count(*) <> 2
        """,
    ),
    Invariant(
        "Every cached balance equals its entries",
        ACCOUNTS,
        f"""
        SELECT format('%s is cached as %s, and its entries sum to %s', account, sum(cached), sum(booked))
        FROM (
            SELECT account, balance_paise AS cached, 0::bigint AS booked FROM balances
            UNION ALL SELECT account, amount_paise, 0::bigint FROM balance_changes
            UNION ALL SELECT account, 0::bigint, paise FROM {ENTRY_SUMS}
        ) AS each_side
        WHERE {ACCOUNTS.in_part("account")} GROUP BY account HAVING sum(cached) <> sum(booked)
        """,
    ),
    Invariant(
        "The cached trial balance equals its accounts",
        WHOLE,
        """
        SELECT format('%s is out by %s in debits and %s in credits', family, sum(debit_paise), sum(credit_paise))
        FROM (
            TABLE family_balances UNION ALL
            SELECT split_part(account, ':', 1), -greatest(balance_paise, 0), least(balance_paise, 0) FROM balances
        ) AS each_side
        GROUP BY family HAVING sum(debit_paise) <> 0 OR sum(credit_paise) <> 0
        UNION ALL SELECT DISTINCT format('%s is wrong among the sellers in debit', seller_id)
        FROM (TABLE sellers_in_debit UNION ALL TABLE true_sellers_in_debit) AS each_side
        GROUP BY seller_id, held_paise, payable_paise HAVING count(*) = 1
        """,
    ),
    Invariant(
        "Every stored running balance equals its entries",
        RUNNING_BALANCES,
        f"{running_balances.FAULTS} AND {RUNNING_BALANCES.in_part('own.journal_id')}",
    ),
    Invariant(
        _CLOSED_AS_BOOKED,
        CLOSING_BALANCES,
        f"""
        SELECT format('%s closed %s at %s, and its entries do not', account, month_id, amount_paise) FROM (
            SELECT *, (SELECT ends_at FROM month_locks WHERE id = month_id) AS ends_at FROM closing_balances
            WHERE {CLOSING_BALANCES.in_part(CLOSING_BALANCES.key)} OFFSET 0
        ) AS closing
        WHERE amount_paise
            <> {running_balances.balance_at_sql("closing.account", Position("closing.ends_at", "0", "0"))}
        """,
    ),
    Invariant(
        _CLOSED_AS_BOOKED,
        MONTH_LOCKS,
        f"""
        SELECT format('the closing balances of %s sum to %s', month_id, sum(amount_paise)) FROM closing_balances
        WHERE {MONTH_LOCKS.in_part("month_id")} GROUP BY month_id HAVING sum(amount_paise) <> 0
        """,
    ),
]

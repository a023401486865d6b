"""A statement that must be true of the books, with the query that finds its violations."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Invariant:
    claim: str
    faults: str  # SQL that gives one sentence for each violation


def same_amounts(noun: str, expected: str, cause: str, journals: str) -> str:
    """`expected` gives an id, an account and paise. The `journals` whose column `cause` is that id must match it."""
    return f"""
        SELECT format('{noun} %s has %s in %s, not %s', id, sum(booked), account, sum(due))
        FROM (
            SELECT id, account COLLATE "C", due, 0 AS booked FROM ({expected}) AS expected (id, account, due)
            UNION ALL
            SELECT {cause}, account, 0, amount_paise FROM journals JOIN entries ON journal_id = id WHERE {journals}
        ) AS each_side
        GROUP BY id, account HAVING sum(due) <> sum(booked)
    """


def one_journal_each(records: str, journals: str) -> str:
    """Both queries give ids. Each must be in both, as often in one as in the other."""
    return f"""
        SELECT format('%s should have %s such journals, and has %s', id, sum(wanted), sum(booked))
        FROM (
            SELECT id, 1 AS wanted, 0 AS booked FROM ({records}) AS wanted (id)
            UNION ALL SELECT id, 0, times FROM ({journals}) AS booked (id, times)
        ) AS each_side
        GROUP BY id HAVING sum(wanted) <> sum(booked)
    """

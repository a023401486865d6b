"""A statement that must be true of the books, with the query that finds its violations."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Invariant:
    claim: str
    faults: str  # SQL that gives one sentence for each violation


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

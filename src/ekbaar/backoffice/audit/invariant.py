"""A statement that must be true of the books, with the query that finds its violations."""

from dataclasses import dataclass

from msgspec import Struct

from ekbaar.backoffice.audit.subjects import Part, Subject
from ekbaar.infra.db.pool import Source

# Enough to see the pattern. The count is of all of them.
_FAULTS_SHOWN = 20


class AuditResult(Struct, frozen=True):
    claim: str
    fault_count: int
    faults: list[str]

    @staticmethod
    def of(claim: str, faults: list[str]) -> "AuditResult":
        return AuditResult(claim, len(faults), faults[:_FAULTS_SHOWN])

    def merged_with(self, other: "AuditResult") -> "AuditResult":
        """An incremental audit's parts may overlap. A fault that both show is counted once."""
        count = self.fault_count + other.fault_count - len(set(self.faults) & set(other.faults))
        new = [fault for fault in other.faults if fault not in self.faults]
        return AuditResult(self.claim, count, sorted(self.faults + new)[:_FAULTS_SHOWN])


@dataclass(frozen=True, slots=True)
class Invariant:
    """Several may have one claim, if it is about several subjects."""

    claim: str
    subject: Subject
    # SQL that gives one sentence for each violation. It limits every large table with `subject.in_part`, or else
    # reads it by key in a subquery, since a join could be planned to scan the whole of its index.
    faults: str

    async def check(self, source: Source, part: Part) -> AuditResult:
        rows = await source.fetch(
            f"""
            WITH arguments AS (SELECT $1::text, $2::text, $3::text[])  -- typed here, for SQL that uses none
            SELECT fault, count(*) OVER () FROM ({self.faults}) AS found (fault) ORDER BY 1 LIMIT {_FAULTS_SHOWN}
            """,
            *part.arguments,
        )
        return AuditResult(self.claim, rows[0][1] if rows else 0, [row[0] for row in rows])


def same_amounts(noun: str, expected: str, cause: str, journals: str) -> str:
    """`expected` gives an id, an account and paise. The `journals` whose column `cause` is that id must match it."""
    return f"""
        SELECT format('{noun} %s has %s in %s, not %s', id, sum(booked), account, sum(due))
        FROM (
            SELECT id, account COLLATE "C", due, 0 AS booked FROM ({expected}) AS expected (id, account, due)
            UNION ALL
            SELECT {cause}, account, 0, amount_paise
            FROM journals, LATERAL (
                SELECT account, amount_paise FROM entries
                WHERE journal_id = id AND entries.posted_at = journals.posted_at OFFSET 0
            ) AS lines
            WHERE {journals}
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

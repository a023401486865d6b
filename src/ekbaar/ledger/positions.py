"""An entry's position in its account's history: (posted_at, journal_id, line)."""

from typing import Literal, NamedTuple, Self

# The index `entries_by_account` ends in this, in place of the journal's id and the line.
JOURNALS_PER_GROUP = 256
JOURNAL_GROUP = f"journal_id / {JOURNALS_PER_GROUP}"


class Position(NamedTuple):
    """Each field is SQL."""

    posted_at: str
    journal_id: str
    line: str

    @classmethod
    def of(cls, row: str) -> Self:
        return cls(*(f"{row}.{field}" for field in cls._fields))

    def __str__(self) -> str:
        return f"({self.posted_at}, {self.journal_id}, {self.line})"

    def entries(self, operator: Literal["<", "<=", ">"]) -> str:
        """A condition on entries. Its first part picks the years, and its second a range of the index."""
        or_equal, group = f"{operator[0]}=", f"{self.journal_id}::bigint / {JOURNALS_PER_GROUP}"
        return f"""(
            posted_at {or_equal} {self.posted_at}
            AND (posted_at, {JOURNAL_GROUP}) {or_equal} ({self.posted_at}, {group})
            AND (posted_at, journal_id, line) {operator} {self}
        )"""

"""How the books are divided into parts, each small enough to check in one short statement.

A subject is a kind of thing that invariants are about, such as checkouts. A part is a range or a list of its keys. An
invariant compares only rows that share a key, in one statement, so it is exact whatever is committed meanwhile.
"""

from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.shards.queries import fetch_all
from ekbaar.ledger.watermarks import final_through


class Part(Struct, frozen=True, omit_defaults=True):
    """Keys are held as text. A limit that is None is left out, so ranges also cover rows whose parent is missing."""

    subject: str
    after: str | None = None
    through: str | None = None
    keys: list[str] | None = None

    @property
    def arguments(self) -> tuple[str | None, str | None, list[str] | None]:
        """$1 to $3 of a statement that uses `Subject.in_part`."""
        return self.after, self.through, self.keys


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Subject:
    name: str
    rows: str  # a FROM item with an index on `key`
    key: str = "id"
    key_type: str = "text"
    # With the journals and other rows that belong to them, this many take a fraction of a second to check.
    rows_at_once: int = 2000
    # SQL for the key up to which no more rows can commit, where that is not simply the highest.
    final_key: str | None = None
    is_checked_whole_nightly: bool = False
    # Otherwise a new row may sort before the mark, and is found only through another subject's `changes`.
    is_sorted_by_age: bool = True
    # For each subject that a new row may have changed: a query on that row for the keys.
    changes: tuple[tuple["Subject", str], ...] = ()

    def in_part(self, column: str) -> str:
        """A condition, for a custom plan: the planner then drops the limits that are NULL."""
        return f"""(
            {column} IS NOT NULL
            AND ($1::text IS NULL OR {column} > $1::text::{self.key_type})
            AND ($2::text IS NULL OR {column} <= $2::text::{self.key_type})
            AND ($3::text[] IS NULL OR {column} = ANY($3::text[]::{self.key_type}[]))
        )"""

    async def next_part(self, connection: Connection, rest: Part, at_most: int) -> tuple[Part, int]:
        """The start of `rest`, and its number of rows. With fewer than `at_most`, it is all of `rest`."""
        if self.is_sharded:
            query = f"SELECT id FROM {self.rows} WHERE {self.in_part('id')} ORDER BY 1 LIMIT $4"
            ids = sorted(each for (each,) in await fetch_all(connection, query, *rest.arguments, at_most))
            return (
                (rest, len(ids)) if len(ids) < at_most else (replace(rest, through=ids[at_most - 1]), at_most)
            )
        ((last_key, rows),) = await connection.fetch(
            f"""
            SELECT (array_agg(key::text ORDER BY key DESC))[1], count(*) FROM (
                SELECT {self.key} AS key FROM {self.rows} WHERE {self.in_part(self.key)} ORDER BY 1 LIMIT $4
            ) AS next
            """,
            *rest.arguments,
            at_most,
        )
        return (rest if rows < at_most else replace(rest, through=last_key)), rows

    @property
    def is_sharded(self) -> bool:
        return self.rows.startswith("shard.")

    @property
    def mark(self) -> str:
        """SQL for the key after which the next audit takes rows to be new."""
        highest = f"SELECT {self.key} FROM {self.rows} WHERE {self.key} IS NOT NULL ORDER BY 1 DESC LIMIT 1"
        return f"({self.final_key or highest})::text"


CHECKOUTS = Subject(name="checkouts", rows="shard.checkouts")
# What is booked outside a checkout: payouts and tax true-ups, among others.
CAUSES = Subject(
    name="payouts and true-ups",
    rows="(SELECT cause_id FROM journals WHERE checkout_id IS NULL) AS journal",
    key="cause_id",
    is_sorted_by_age=False,
)
# One batch, bank file or day may have lakhs of lines.
BATCHES = Subject(name="batches", rows="batches", key="number", key_type="integer", rows_at_once=1)
BANK_FILES = Subject(name="bank files", rows="bank_files", rows_at_once=1)
BANK_DAYS = Subject(name="statements' days", rows="bank_days", key="day", key_type="date", rows_at_once=1)
TAX_MONTHS = Subject(
    name="tax totals",
    rows="(SELECT DISTINCT month FROM counted_deductions) AS counted",
    key="month",
    key_type="date",
    rows_at_once=1,
)
TAX_COUNTS = Subject(
    name="counted deductions",
    rows="counted_deductions",
    key="number",
    key_type="bigint",
    rows_at_once=1,
    changes=((TAX_MONTHS, "SELECT month"),),
)

# Nothing can commit behind the journals' mark. So whatever moves money is checked the next night, however old its
# checkout is, and however late it commits.
JOURNALS = Subject(
    name="journals",
    rows="journals",
    key_type="bigint",
    final_key=final_through("journals"),
    changes=(
        (CHECKOUTS, "SELECT checkout_id"),
        (CAUSES, "SELECT cause_id WHERE checkout_id IS NULL"),
        (BATCHES, "SELECT number FROM batches WHERE id = cause_id AND kind ^@ 'settlement'"),
    ),
)
TRAIL = Subject(name="trail", rows="trail", key_type="bigint", final_key=final_through("trail"))
SEALS = Subject(name="seals", rows="seals", key="number", key_type="bigint")
RUNNING_BALANCES = Subject(
    name="running balances",
    rows="running_balances",
    key="journal_id",
    key_type="bigint",
    rows_at_once=100,  # each stands for about 500 entries
    final_key="SELECT counted_through FROM running_balances_progress",
)
MONTH_LOCKS = Subject(name="locked months", rows="month_locks", rows_at_once=1)
CLOSING_BALANCES = Subject(
    name="closing balances", rows="closing_balances", key="(month_id || ' ' || account)", rows_at_once=500
)

# These two grow with the number of sellers, and not with history. They rely on `entry_sums.py`.
ACCOUNTS = Subject(
    name="accounts", rows="balances", key="account", rows_at_once=50_000, is_checked_whole_nightly=True
)
# What cannot be divided. It has no rows, and so is always one part.
WHOLE = Subject(
    name="totals and guards", rows="(SELECT '' AS id LIMIT 0) AS none", is_checked_whole_nightly=True
)

# No invariant is about these. They show what has changed without a journal.
_SIGNS_OF_CHANGE = (
    Subject(
        name="events",
        rows="event_positions",
        key="position",
        key_type="bigint",
        changes=(
            (
                CHECKOUTS,
                "SELECT checkout_id FROM events WHERE id = event_id AND created_at = new.created_at LIMIT 1",
            ),
        ),
    ),
    Subject(
        name="new payouts",
        rows="payouts",
        key="serial",
        key_type="bigint",
        changes=(
            (
                CAUSES,
                "SELECT id WHERE NOT EXISTS (SELECT FROM journal_keys WHERE key = 'payout_sent:' || id)",
            ),
        ),
    ),
    Subject(
        name="ended payouts",
        rows="(SELECT id, changed_at FROM payouts WHERE status <> 'PENDING') AS ended",
        key="changed_at",
        key_type="timestamptz",
        changes=((CAUSES, "SELECT id"),),
    ),
    Subject(
        name="released bank files",
        rows="bank_files",
        key="released_at",
        key_type="timestamptz",
        changes=((BANK_FILES, "SELECT id"),),
    ),
    Subject(
        name="settlement lines",
        rows="settlement_lines",
        key_type="bigint",
        rows_at_once=100_000,
        changes=((BATCHES, "SELECT batch"),),
    ),
    Subject(
        name="bank lines",
        rows="bank_lines",
        key_type="bigint",
        rows_at_once=100_000,
        changes=((BANK_DAYS, "SELECT day"),),
    ),
)

# In the order of checking.
SUBJECTS = {
    each.name: each
    for each in (
        *(JOURNALS, TRAIL, SEALS, RUNNING_BALANCES, CHECKOUTS, CAUSES, BATCHES, BANK_FILES, BANK_DAYS),
        *(TAX_COUNTS, TAX_MONTHS, MONTH_LOCKS, CLOSING_BALANCES),
        *_SIGNS_OF_CHANGE,
        *(ACCOUNTS, WHOLE),
    )
}

"""The hash chain's format: what is hashed, and how a head is written. Sealing and verification share nothing else.

A seal is one link of the chain. It covers a batch of journals, or of entries in the audit log (the table `trail`).

The SQL is here, and not in database functions, which whoever altered a row could alter too. `record_send` gives
a row's binary form, which marks each NULL and length, and depends on no time zone or date style.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from ekbaar.core.errors import Invalid
from ekbaar.infra.db.pool import Database

# Half of a SHA-256, kept for each row so that a changed one can be named. It adds about 1% to the ledger.
DIGEST_BYTES = 16

# Given a column of ids, a condition that chooses a range of them.
Within = Callable[[str], str]


@dataclass(frozen=True, slots=True)
class SealedTable:
    """A seal's `subject` is the table's name."""

    table: str
    noun: str
    label: str  # SQL on one of its rows
    contents: Callable[[Within], str]  # SQL that gives each row's id, and the bytes that are hashed

    def digests(self, within: Within) -> str:
        """SQL that gives `row_id` and `digest`."""
        return f"""
            SELECT row_id, substr(sha256(content), 1, {DIGEST_BYTES}) AS digest
            FROM ({self.contents(within)}) AS contents (row_id, content)
        """

    def joined_digests(self, ids: str) -> str:
        """SQL for a seal's `digests`. A row that is gone already keeps its place, so that the audit names it."""
        return f"""(
            SELECT coalesce(string_agg(digest, '' ORDER BY row_id), '') FROM unnest({ids}) AS span, LATERAL (
                SELECT DISTINCT ON (row_id) * FROM (
                    {self.digests(lambda column: f"{column} >= lower(span) AND {column} < upper(span)")}
                    UNION ALL SELECT generate_series(lower(span), upper(span) - 1), '\\x{"00" * DIGEST_BYTES}'
                ) AS present_or_not ORDER BY row_id, digest DESC
            ) AS of_span
        )"""

    def name_of(self, row_id: str) -> str:
        label = f"(SELECT ' (' || {self.label} || ')' FROM {self.table} WHERE id = {row_id} LIMIT 1)"
        return f"concat('{self.noun} #', {row_id}, {label})"


def _journals(within: Within) -> str:
    """A window gives each journal its lines, so that each table is read once, as a range."""
    return f"""
        SELECT id, record_send(ROW(
            id, key, kind, cause_id, checkout_id, reference, occurred_at, posted_at, recorded_at, line_count, lines
        ))
        FROM (
            SELECT *, string_agg(line_content, '') OVER (
                PARTITION BY id ORDER BY line ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
            ) AS lines
            FROM (
                SELECT id, key, kind, cause_id, checkout_id, reference, occurred_at, posted_at, recorded_at,
                       line_count, NULL AS line, NULL AS line_content
                FROM journals WHERE {within("id")}
                UNION ALL
                SELECT journal_id, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,
                       NULL, line, record_send(ROW(line, account, amount_paise, posted_at))
                FROM entries WHERE {within("journal_id")}
            ) AS either
        ) AS with_lines WHERE line IS NULL
    """


def _trail(within: Within) -> str:
    return f"""
        SELECT id, record_send(ROW(id, at, actor, database_user, subject, subject_id, before, after))
        FROM trail WHERE {within("id")}
    """


SEALED_TABLES = (
    SealedTable("journals", "journal", "key", _journals),
    SealedTable("trail", "trail entry", "subject || ' ' || subject_id", _trail),
)

# The hash of a seal, from its other columns and `hash_before`.
SEAL_HASH = (
    "sha256(record_send(ROW(hash_before, number, subject, ids::text, digests, final_through, made_at)))"
)


def each_id(ids: str) -> str:
    """A FROM item that gives each member of a multirange as `row_id`."""
    return f"unnest({ids}) AS span, generate_series(lower(span), upper(span) - 1) AS row_id"


@dataclass(frozen=True, slots=True)
class ChainHead:
    """The last seal at some moment. Its hash covers every seal before it."""

    number: int
    hash: bytes

    def __str__(self) -> str:
        return f"{self.number}:{self.hash.hex()}"

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (parts := re.fullmatch(r"([0-9]{1,18}):([0-9a-fA-F]{64})", text.strip())):
            raise Invalid("head", "is not a seal's number, a colon and 64 hex digits")
        return cls(int(parts[1]), bytes.fromhex(parts[2]))


async def read_head(database: Database) -> ChainHead | None:
    last = await database.fetch("SELECT number, hash FROM seals ORDER BY number DESC LIMIT 1")
    return ChainHead(*last[0]) if last else None

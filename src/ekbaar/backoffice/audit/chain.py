"""The hash chain's format: what is hashed, and how a head is written. Sealing and verification share nothing else.

A seal is one link of the chain. It covers a batch of journals, or of entries in the audit log (the table `trail`).

The SQL is here, and not in database functions, which whoever altered a row could alter too. `record_send` gives
a row's binary form, which marks each NULL and length, and depends on no time zone or date style.
"""

import re
from dataclasses import dataclass
from typing import Self

from ekbaar.core.errors import Invalid
from ekbaar.infra.db.pool import Database

# Half of a SHA-256, kept for each row so that a changed one can be named. It adds about 1% to the ledger.
DIGEST_BYTES = 16


@dataclass(frozen=True, slots=True)
class SealedTable:
    """`label` and `content` are SQL expressions on one of its rows. A seal's `subject` is the table's name."""

    table: str
    noun: str
    label: str
    content: str

    def digest_of(self, row_id: str) -> str:
        """NULL if there is no such row."""
        digest = f"substr(sha256({self.content}), 1, {DIGEST_BYTES})"
        return f"(SELECT {digest} FROM {self.table} WHERE id = {row_id})"

    def name_of(self, row_id: str) -> str:
        label = f"(SELECT ' (' || {self.label} || ')' FROM {self.table} WHERE id = {row_id})"
        return f"concat('{self.noun} #', {row_id}, {label})"


SEALED_TABLES = (
    SealedTable(
        "journals",
        "journal",
        "key",
        """
        record_send(ROW(
            id, key, kind, cause_id, checkout_id, reference, occurred_at, posted_at, recorded_at, line_count, (
                SELECT string_agg(record_send(ROW(line, account, amount_paise, entries.posted_at)), '' ORDER BY line)
                FROM entries WHERE journal_id = journals.id
            )
        ))
        """,
    ),
    SealedTable(
        "trail",
        "trail entry",
        "subject || ' ' || subject_id",
        "record_send(ROW(id, at, actor, database_user, subject, subject_id, before, after))",
    ),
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

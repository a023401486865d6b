"""Search by any reference, for the console and the `where-is` report. Each kind of reference has its own index."""

import re
from collections.abc import Sequence
from datetime import datetime
from string import ascii_lowercase, ascii_uppercase

from msgspec import Struct

from ekbaar.backoffice.queries.listing import fetch_records, fetch_records_from_shards
from ekbaar.backoffice.queries.pasted_text import bare, readings_of
from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.shards.queries import fetch_all
from ekbaar.payments.contacts import hash_phone
from ekbaar.payments.phones import parse_phone

_MAX_HITS = 50  # of each kind
_MAX_SPELLINGS = 10

_WORD = re.compile(r"[^\s'\\:&|!()<>*]+")
_MAX_WORDS = 8


class Hit(Struct, frozen=True):
    kind: str
    id: str
    title: str
    matched: str  # the kind of reference that matched
    amount_paise: int | None = None
    status: str | None = None
    at: datetime | None = None


# $1 is the text, $2 the same in capitals, and $3 its hash if it is a phone number.
_PAYMENTS = f"""
    SELECT DISTINCT ON (payment.id) 'payment' AS kind, payment.id, matched, amount_paise, status, created_at AS at,
           (SELECT order_id FROM shard.checkouts WHERE id = payment.checkout_id) AS title
    FROM (
        SELECT checkout_id, id AS attempt_id, NULL AS charge, 'Payment id' AS matched FROM shard.payments WHERE id = $1
        UNION ALL SELECT checkout_id, id, NULL, 'Aggregator''s order id'
        FROM shard.payments WHERE provider_order_id = $1
        UNION ALL SELECT checkout_id, attempt_id, id, 'Aggregator''s payment id' FROM shard.charges WHERE id = $1
        UNION ALL (SELECT checkout_id, attempt_id, id, 'UTR' FROM shard.charges WHERE utr IN ($1, $2) LIMIT {_MAX_HITS})
        UNION ALL (
            SELECT id, NULL, NULL, 'Buyer''s phone' FROM shard.checkouts
            WHERE phone_hash = $3 ORDER BY created_at DESC LIMIT {_MAX_HITS}
        )
    ) AS wanted, LATERAL (
        SELECT * FROM shard.payments WHERE checkout_id = wanted.checkout_id
            AND (wanted.attempt_id IS NULL OR id = wanted.attempt_id OR charge_id = charge)
        ORDER BY charge_id = charge DESC NULLS LAST LIMIT CASE WHEN charge IS NOT NULL THEN 1 END
    ) AS payment
    ORDER BY payment.id DESC
"""

_OTHERS_IN_SHARDS = f"""
    SELECT 'checkout' AS kind, id, order_id AS title, 'Order id' AS matched, amount_paise, status, created_at AS at
    FROM shard.checkouts WHERE id = ANY(ARRAY(
        SELECT $1 UNION ALL SELECT id FROM shard.checkouts WHERE order_id IN ($1, $2)
        UNION ALL SELECT checkout_id FROM shard.seller_orders WHERE id = $1
    ))
    UNION ALL SELECT 'checkout', id, order_id || coalesce(': ' || description, ''), 'A line''s reference', amount_paise,
                     status, created_at
    FROM (SELECT checkout_id, description FROM shard.seller_orders WHERE reference = $1 LIMIT {_MAX_HITS}) AS line,
         LATERAL (SELECT * FROM shard.checkouts WHERE id = line.checkout_id LIMIT 1) AS checkouts
    UNION ALL SELECT 'checkout', id, order_id, 'Buyer''s phone', amount_paise, status, created_at
    FROM (SELECT * FROM shard.checkouts WHERE phone_hash = $3 ORDER BY created_at DESC LIMIT {_MAX_HITS}) AS untried
    WHERE NOT EXISTS (SELECT FROM shard.payments WHERE checkout_id = untried.id OFFSET 0)
    UNION ALL SELECT 'refund', id, id, 'Refund id or ARN', amount_paise, status, created_at
    FROM shard.refunds WHERE id = ANY(ARRAY(
        SELECT $1 UNION ALL SELECT refund_id FROM shard.refund_attempts WHERE reference = $1
        UNION ALL SELECT refund_id FROM shard.refund_attempts WHERE provider_refund_id = $1
        UNION ALL (SELECT refund_id FROM shard.refund_attempts WHERE arn IN ($1, $2) LIMIT {_MAX_HITS})
    ))
    UNION ALL SELECT 'dispute', id, id, 'Dispute id', amount_paise, status, created_at
    FROM shard.disputes WHERE id = $1 OR provider_dispute_id = $1
    UNION ALL SELECT 'webhook', id, channel, 'Webhook id', NULL, NULL, received_at FROM shard.inbox WHERE id = $1
"""

# $1 and $2 are as above. $3 is the text as a query of names.
_AT_HOME = f"""
    SELECT 'payout' AS kind, id, coalesce(seller_id, refund_id) AS title, 'Payout id or UTR' AS matched, amount_paise,
           status, created_at AS at
    FROM payouts WHERE id = $1 OR utr IN ($1, $2) OR provider_payout_id = $1 OR right(id, 16) = lower($1)
    UNION ALL SELECT 'batch', number::text, id, 'Settlement id or UTR', coalesce(stated_paise, net_paise), NULL, NULL
    FROM batches WHERE id = $1 OR utr IN ($1, $2)
    UNION ALL (
        SELECT 'bank_line', id::text, narration, 'UTR on a statement', amount_paise, NULL, NULL FROM bank_lines
        WHERE utr = $2 OR id = substring($1 FROM '^bln_([0-9]{{1,18}})$')::bigint LIMIT {_MAX_HITS}
    )
    UNION ALL (
        SELECT DISTINCT ON (journal_id) 'bank_item', journal_id::text, cause_id, 'UTR in the ledger', amount_paise,
               NULL, NULL::timestamptz
        FROM bank_items WHERE reference = $2 AND cleared_on IS NULL AND NOT kind ^@ 'payout_' LIMIT {_MAX_HITS}
    )
    UNION ALL SELECT 'seller', id, name, 'Seller', NULL, NULL, NULL FROM sellers WHERE id = ANY(ARRAY(
        SELECT $1 UNION ALL SELECT seller_id FROM bank_accounts WHERE id = $1
        UNION ALL SELECT seller_id FROM seller_fees WHERE id = $1
        UNION ALL (
            SELECT id FROM sellers WHERE to_tsvector('simple', name) @@ to_tsquery('simple', $3) LIMIT {_MAX_HITS}
        )
    ))
    UNION ALL SELECT 'run', id, id, 'Run id', amount_paise, status, started_at FROM payout_runs WHERE id = $1
    UNION ALL SELECT 'bank_file', id, coalesce(name, id), 'Bank file', amount_paise, status, created_at
    FROM bank_files WHERE id = $1 OR reference = $2
    UNION ALL SELECT 'case', id, summary, 'Case id', amount_paise, NULL, opened_at FROM cases WHERE id = $1
    UNION ALL SELECT 'approval', id, summary, 'Approval id', NULL, status, created_at FROM approvals WHERE id = $1
    UNION ALL SELECT 'event', id, type, 'Event id', NULL, NULL, created_at FROM events WHERE id = $1
    UNION ALL SELECT 'subscriber', id, name, 'Subscriber id', NULL, NULL, created_at FROM subscribers WHERE id = $1
    UNION ALL SELECT 'file', id, name, 'File id', NULL, NULL, given_at FROM source_files WHERE id = $1
    UNION ALL SELECT 'recon_run', id, id, 'Run id', NULL, NULL, started_at FROM recon_runs WHERE id = $1
    UNION ALL SELECT 'journal', journal_id::text, key, 'Journal key', NULL, NULL, posted_at
        FROM journal_keys WHERE key = $1
"""

_ORDER_ID = ("shard.checkouts", "order_id")
# References that others choose. Our own ids are in lower case, and banks' are in capitals.
_OF_MIXED_CASE = (
    _ORDER_ID,
    ("shard.seller_orders", "reference"),
    ("sellers", "id"),
    ("shard.charges", "id"),
    ("shard.payments", "provider_order_id"),
    ("shard.refund_attempts", "provider_refund_id"),
    ("shard.disputes", "provider_dispute_id"),
    ("payouts", "provider_payout_id"),
    ("batches", "id"),
)
_TO_LOWER = str.maketrans(ascii_uppercase, ascii_lowercase)
_TO_UPPER = str.maketrans(ascii_lowercase, ascii_uppercase)
# $1 is the text in lower case, and $2 in capitals.
_WALK = """(
    WITH RECURSIVE walk (prefix, first) AS (
        SELECT ''::text COLLATE "C", NULL::text COLLATE "C"
        UNION ALL
        SELECT longer, next FROM walk, LATERAL (
            SELECT DISTINCT prefix || substr(cased, length(prefix) + 1, 1) AS longer
            FROM unnest(ARRAY[$1::text, $2::text]) AS cased WHERE length(prefix) < length($1)
        ) AS choice, LATERAL (
            SELECT {column} AS next FROM {table} WHERE {column} >= longer ORDER BY {column} LIMIT 1
        ) AS stored WHERE next ^@ longer
    )
    SELECT prefix FROM walk WHERE length(prefix) = length($1) AND first = prefix
)"""


async def search(
    connection: Connection, vault: Vault, text: str, *, references_only: bool = False
) -> list[Hit]:
    """By the most literal reading that finds anything. `references_only` leaves out phones and sellers' names."""

    async def look_up(reading: str) -> list[Hit]:
        utr = normalize_utr(reading)
        phone = None if references_only else parse_phone(reading)
        phone_hash, name = (
            phone and hash_phone(vault, phone),
            None if references_only else name_query(reading),
        )
        payments = await fetch_records_from_shards(connection, Hit, _PAYMENTS, reading, utr, phone_hash)
        return [
            *sorted(payments, key=lambda hit: hit.id, reverse=True),
            *await fetch_records_from_shards(connection, Hit, _OTHERS_IN_SHARDS, reading, utr, phone_hash),
            *await fetch_records(connection, Hit, _AT_HOME, reading, utr, name),
        ]

    for reading in readings_of(text):
        if hits := await look_up(reading):
            return hits
    for reading in readings_of(text):
        if spellings := await find_in_any_case(connection, reading, _OF_MIXED_CASE):
            return list(dict.fromkeys([hit for each in spellings for hit in await look_up(each)]))
    return []


async def find_order(connection: Connection, text: str) -> list[str]:
    """The ids of the checkouts whose order id the text names."""
    for reading in readings_of(text):
        if spellings := await find_in_any_case(connection, reading, [_ORDER_ID]):
            query = "SELECT id FROM shard.checkouts WHERE order_id = ANY($1)"
            return [
                row[0]
                for row in await fetch_all(
                    connection, query, [reading] if reading in spellings else spellings
                )
            ]
    return []


async def find_in_any_case(
    connection: Connection, text: str, columns: Sequence[tuple[str, str]]
) -> list[str]:
    """The values of these columns that differ from the text only in case. Each needs an index in the "C" collation.

    An index on `lower()` would slow every payment. So this walks the plain index a character at a time, and keeps
    each prefix that some stored value has.
    """
    cases, found = (text.translate(_TO_LOWER), text.translate(_TO_UPPER)), set[str]()
    walks = {
        _WALK.format(table=table, column=column): table.startswith("shard.") for table, column in columns
    }
    if in_shards := " UNION ".join(each for each, is_sharded in walks.items() if is_sharded):
        found.update(row[0] for row in await fetch_all(connection, in_shards, *cases))
    if at_home := " UNION ".join(each for each, is_sharded in walks.items() if not is_sharded):
        found.update(row[0] for row in await connection.fetch(at_home, *cases))
    return sorted(found)[:_MAX_SPELLINGS]


def normalize_utr(text: str) -> str:
    """Banks' messages put spaces in a UTR, and people copy it as they see it."""
    return bare(text).upper().replace(" ", "")


def name_query(text: str) -> str | None:
    """A `to_tsquery` expression for names in which each of these words starts a word."""
    return " & ".join(f"'{word}':*" for word in _WORD.findall(text)[:_MAX_WORDS]) or None

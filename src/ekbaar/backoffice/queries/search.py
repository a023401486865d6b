"""Search by any reference, for the console and the `where-is` report. Each kind of reference has its own index."""

import re
from datetime import datetime

from msgspec import Struct

from ekbaar.backoffice.queries.listing import fetch_records
from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Connection
from ekbaar.payments.contacts import hash_phone
from ekbaar.payments.phones import parse_phone

_MAX_HITS = 50  # of each kind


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
           (SELECT order_id FROM checkouts WHERE id = payment.checkout_id) AS title
    FROM (
        SELECT checkout_id, id AS attempt_id, NULL AS charge, 'Payment id' AS matched FROM payments WHERE id = $1
        UNION ALL SELECT checkout_id, id, NULL, 'Aggregator''s order id' FROM payments WHERE provider_order_id = $1
        UNION ALL SELECT checkout_id, attempt_id, id, 'Aggregator''s payment id' FROM charges WHERE id = $1
        UNION ALL (SELECT checkout_id, attempt_id, id, 'UTR' FROM charges WHERE utr IN ($1, $2) LIMIT {_MAX_HITS})
        UNION ALL (
            SELECT id, NULL, NULL, 'Buyer''s phone' FROM checkouts
            WHERE phone_hash = $3 ORDER BY created_at DESC LIMIT {_MAX_HITS}
        )
    ) AS wanted, LATERAL (
        SELECT * FROM payments WHERE checkout_id = wanted.checkout_id
            AND (wanted.attempt_id IS NULL OR id = wanted.attempt_id OR charge_id = charge)
        ORDER BY charge_id = charge DESC NULLS LAST LIMIT CASE WHEN charge IS NOT NULL THEN 1 END
    ) AS payment
    ORDER BY payment.id DESC
"""

_OTHERS = f"""
    SELECT 'checkout' AS kind, id, order_id AS title, 'Order id' AS matched, amount_paise, status, created_at AS at
    FROM checkouts WHERE id = ANY(ARRAY(
        SELECT $1 UNION ALL SELECT id FROM checkouts WHERE order_id IN ($1, $2)
        UNION ALL SELECT checkout_id FROM seller_orders WHERE id = $1
    ))
    UNION ALL SELECT 'checkout', id, order_id || coalesce(': ' || description, ''), 'A line''s reference', amount_paise,
                     status, created_at
    FROM (SELECT checkout_id, description FROM seller_orders WHERE reference = $1 LIMIT {_MAX_HITS}) AS line,
         LATERAL (SELECT * FROM checkouts WHERE id = line.checkout_id LIMIT 1) AS checkouts
    UNION ALL SELECT 'refund', id, id, 'Refund id or ARN', amount_paise, status, created_at
    FROM refunds WHERE id = ANY(ARRAY(
        SELECT $1 UNION ALL SELECT refund_id FROM refund_attempts WHERE reference = $1
        UNION ALL SELECT refund_id FROM refund_attempts WHERE provider_refund_id = $1
        UNION ALL (SELECT refund_id FROM refund_attempts WHERE arn = $1 LIMIT {_MAX_HITS})
    ))
    UNION ALL SELECT 'dispute', id, id, 'Dispute id', amount_paise, status, created_at
    FROM disputes WHERE id = $1 OR provider_dispute_id = $1
    UNION ALL SELECT 'payout', id, coalesce(seller_id, refund_id), 'Payout id or UTR', amount_paise, status, created_at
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
    UNION ALL SELECT 'webhook', id, channel, 'Webhook id', NULL, NULL, received_at FROM inbox WHERE id = $1
    UNION ALL SELECT 'subscriber', id, name, 'Subscriber id', NULL, NULL, created_at FROM subscribers WHERE id = $1
    UNION ALL SELECT 'file', id, name, 'File id', NULL, NULL, given_at FROM source_files WHERE id = $1
    UNION ALL SELECT 'recon_run', id, id, 'Run id', NULL, NULL, started_at FROM recon_runs WHERE id = $1
    UNION ALL SELECT 'journal', journal_id::text, key, 'Journal key', NULL, NULL, posted_at
        FROM journal_keys WHERE key = $1
"""


async def search(
    connection: Connection, vault: Vault, text: str, *, references_only: bool = False
) -> list[Hit]:
    """`references_only` leaves out buyers' phones and sellers' names."""
    text, utr = text.strip(), normalize_utr(text)
    phone = None if references_only else parse_phone(text)
    name = None if references_only else name_query(text)
    return [
        *await fetch_records(connection, Hit, _PAYMENTS, text, utr, phone and hash_phone(vault, phone)),
        *await fetch_records(connection, Hit, _OTHERS, text, utr, name),
    ]


def normalize_utr(text: str) -> str:
    """Banks' messages put spaces in a UTR, and people copy it as they see it."""
    return text.strip().upper().replace(" ", "")


def name_query(text: str) -> str | None:
    """A `to_tsquery` expression for names in which each of these words starts a word."""
    return " & ".join(f"'{word}':*" for word in _WORD.findall(text)[:_MAX_WORDS]) or None

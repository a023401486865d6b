"""Invariants between checkouts, payments, refunds and disputes, and the ledger. A debit is positive."""

from ekbaar.backoffice.audit.invariant import Invariant, one_journal_each, same_amounts
from ekbaar.backoffice.audit.subjects import CAUSES, CHECKOUTS
from ekbaar.backoffice.audit.tax import DEDUCTIONS

_IN_PART = CHECKOUTS.in_part("checkout_id")
_SOLD = """LATERAL (
    SELECT checkout_id AS sold_in, seller_id AS sold_by FROM shard.seller_orders WHERE id = seller_order_id OFFSET 0
)"""

# What each checkout's records say that it has put into each account.
_EXPECTED = f"""
    SELECT checkout_id, account, paise FROM shard.payments, LATERAL (VALUES
        ('provider_receivable:' || provider, amount_paise),
        ('buyer_payable', CASE WHEN status = 'SURPLUS' THEN -amount_paise ELSE 0 END)
    ) AS lines (account, paise) WHERE {_IN_PART} AND status IN ('SUCCEEDED', 'SURPLUS')
    UNION ALL
    SELECT checkout_id, account, paise
    FROM shard.seller_orders AS sold, LATERAL (VALUES
        (coalesce('seller_held:' || seller_id, 'platform_revenue'), released_paise - sold.amount_paise),
        (coalesce('seller_payable:' || seller_id, 'platform_revenue'), -released_paise),
        ('promotions', discount_paise)
    ) AS lines (account, paise)
    -- IS TRUE makes it a look-up in a hash table, whatever the estimates.
    WHERE {_IN_PART}
        AND (checkout_id IN (
            SELECT id FROM shard.checkouts WHERE {CHECKOUTS.in_part("id")} AND status = 'PAID'
        )) IS TRUE
    UNION ALL
    SELECT id, 'store_credit', store_credit_paise FROM shard.checkouts
    WHERE {CHECKOUTS.in_part("id")} AND status = 'PAID' AND store_credit_paise > 0
    UNION ALL
    SELECT checkout_id, tax_account, -paise FROM {DEDUCTIONS} WHERE {_IN_PART} AND paise <> 0
    UNION ALL
    SELECT sold_in, coalesce('seller_held:' || sold_by, 'platform_revenue'), paise FROM (
        SELECT seller_order_id, sum(paise) AS paise FROM {DEDUCTIONS} WHERE {_IN_PART} AND kind = 'sale' GROUP BY 1
    ) AS withheld, {_SOLD} AS sold
    UNION ALL
    SELECT back.checkout_id, account, paise
    FROM shard.reversals AS back, {_SOLD} AS sold, LATERAL (VALUES
        (
            coalesce('seller_held:' || sold_by, 'platform_revenue'),
            refunded_paise + back.discount_paise - back.fees_paise + charged_back_paise
        ),
        ('promotions', -back.discount_paise),
        ('refund_losses', -refunded_paise),
        ('chargeback_losses', -charged_back_paise)
    ) AS lines (account, paise) WHERE {_IN_PART}
    UNION ALL
    SELECT checkout_id, account, paise FROM shard.refunds, LATERAL (VALUES
        (CASE source WHEN 'unassigned' THEN 'suspense' ELSE 'refund_losses' END, amount_paise + store_credit_paise),
        ('store_credit', -store_credit_paise),
        ('buyer_payable', -amount_paise)
    ) AS lines (account, paise) WHERE {_IN_PART} AND status <> 'CANCELLED' AND source NOT IN ('surplus', 'dispute')
    UNION ALL
    SELECT checkout_id, account, paise FROM shard.refund_attempts, LATERAL (VALUES
        ('buyer_payable', amount_paise),
        ('provider_receivable:' || provider, -amount_paise)
    ) AS lines (account, paise)
    WHERE {_IN_PART} AND state = 'SUCCEEDED'
        AND (SELECT source FROM shard.refunds WHERE id = refund_id) IS DISTINCT FROM 'dispute'
    UNION ALL
    SELECT checkout_id, account, paise FROM shard.disputes, LATERAL (VALUES
        ('chargeback_losses', taken_paise - from_surplus_paise),
        ('buyer_payable', from_surplus_paise),
        ('provider_receivable:' || provider, -taken_paise)
    ) AS lines (account, paise) WHERE {_IN_PART}
"""

_OF_ITS_SUBJECT = "Each journal and deduction names a checkout if, and only if, it is about one"
TOLD_ONCE = "Each paid checkout has told the shop so, once"

INVARIANTS = [
    Invariant(
        "No checkout is paid twice, and a paid one is paid in full",
        CHECKOUTS,
        f"""
        SELECT format(
            'checkout %s is %s for %s, with %s successful payments of %s in all',
            id, min(status), min(amount_paise), count(paid_paise), coalesce(sum(paid_paise), 0)
        )
        FROM (
            SELECT id, status, amount_paise, NULL AS paid_paise FROM shard.checkouts WHERE {CHECKOUTS.in_part("id")}
            UNION ALL
            SELECT checkout_id, NULL, NULL, amount_paise FROM shard.payments WHERE {_IN_PART} AND status = 'SUCCEEDED'
        ) AS each_side
        GROUP BY id HAVING CASE min(status)
            WHEN 'PAID' THEN (count(paid_paise), sum(paid_paise)) IS DISTINCT FROM (1, min(amount_paise))
            ELSE count(paid_paise) > 0
        END
        """,
    ),
    Invariant(
        "Each successful payment has one capture journal, and each capture journal its payment",
        CHECKOUTS,
        one_journal_each(
            # A cart of free items has nothing to book.
            f"""
            SELECT id FROM shard.payments WHERE {_IN_PART} AND status = 'SUCCEEDED' AND (
                amount_paise > 0
                OR (SELECT sum(amount_paise) FROM shard.seller_orders WHERE checkout_id = payments.checkout_id) > 0
            )
            """,
            f"SELECT cause_id, 1 FROM journals WHERE {_IN_PART} AND kind = 'capture'",
        ),
    ),
    Invariant(
        "Each surplus payment has one surplus journal, and each surplus journal its payment",
        CHECKOUTS,
        one_journal_each(
            f"SELECT id FROM shard.payments WHERE {_IN_PART} AND 'SURPLUS' IN (SELECT status FROM unnest(history))",
            f"SELECT cause_id, 1 FROM journals WHERE {_IN_PART} AND kind = 'surplus'",
        ),
    ),
    Invariant(
        "Each refund that is owed has its journal, and each such journal its refund",
        CHECKOUTS,
        one_journal_each(
            f"""
            SELECT id FROM shard.refunds
            WHERE {_IN_PART} AND source NOT IN ('surplus', 'dispute') AND status <> 'CANCELLED'
            """,
            f"""
            SELECT cause_id, CASE kind WHEN 'refund_asked' THEN 1 ELSE -1 END
            FROM journals WHERE {_IN_PART} AND kind IN ('refund_asked', 'refund_cancelled')
            """,
        ),
    ),
    Invariant(
        "Each refund that was paid has its journal, and each such journal its refund",
        CHECKOUTS,
        one_journal_each(
            f"""
            SELECT refunds.id FROM shard.refunds LEFT JOIN LATERAL (
                SELECT state FROM shard.refund_attempts
                WHERE checkout_id = refunds.checkout_id AND refund_id = refunds.id AND state = 'SUCCEEDED' OFFSET 0
            ) AS paid ON true
            WHERE {_IN_PART} AND source <> 'dispute' AND amount_paise > 0
                AND ((status = 'SUCCEEDED' AND payout_id IS NULL) OR state IS NOT NULL)
            """,
            f"""
            SELECT cause_id, CASE kind WHEN 'refund_done' THEN 1 ELSE -1 END
            FROM journals WHERE {_IN_PART} AND kind IN ('refund_done', 'refund_bounced')
            """,
        ),
    ),
    Invariant(
        "Each checkout's journals hold exactly what its payments, refunds and disputes say",
        CHECKOUTS,
        same_amounts("checkout", _EXPECTED, "checkout_id", _IN_PART),
    ),
    # Without these two, a row could escape its invariants by belonging to the wrong subject.
    Invariant(
        _OF_ITS_SUBJECT,
        CAUSES,
        f"""
        SELECT format('journal %s names no checkout', key) FROM journals
        WHERE {CAUSES.in_part("cause_id")} AND checkout_id IS NULL
            AND kind IN ('capture', 'surplus', 'refund_asked', 'refund_cancelled', 'refund_done', 'refund_bounced')
        UNION ALL
        SELECT format('a deduction of %s names no checkout', cause_id) FROM deductions
        WHERE {CAUSES.in_part("cause_id")} AND checkout_id IS NULL AND kind IN ('sale', 'refund')
        """,
    ),
    Invariant(
        _OF_ITS_SUBJECT,
        CHECKOUTS,
        f"""
        SELECT format('journal %s should name no checkout', key) FROM journals
        WHERE {_IN_PART} AND (kind LIKE 'payout%' OR kind = 'tax_true_up')
        UNION ALL
        SELECT format('a deduction of %s should name no checkout', cause_id) FROM deductions
        WHERE {_IN_PART} AND kind = 'true_up'
        """,
    ),
    # `pruned_events.py` counts those that this leaves out.
    Invariant(
        TOLD_ONCE,
        CHECKOUTS,
        f"""
        SELECT format('checkout %s is %s, and said so %s times', id, min(status), sum(times))
        FROM (
            SELECT id, status, paid_at, 0 AS times FROM shard.checkouts WHERE {CHECKOUTS.in_part("id")}
            UNION ALL SELECT checkout_id, NULL, NULL, 1 FROM events WHERE {_IN_PART} AND type = 'payment.succeeded'
        ) AS each_side
        GROUP BY id HAVING sum(times) <> (min(status) = 'PAID')::int AND (
            sum(times) = 0 AND min(paid_at) <= (SELECT newest_at FROM pruned_events WHERE type = 'payment.succeeded')
        ) IS NOT TRUE
        """,
    ),
]

"""Invariants between checkouts, payments, refunds and disputes, and the ledger. A debit is positive."""

from ekbaar.backoffice.audit.invariant import Invariant, one_journal_each, same_amounts
from ekbaar.backoffice.audit.tax import DEDUCTIONS, TAX_ACCOUNT

# What each checkout's records say that it has put into each account.
_EXPECTED = f"""
    SELECT checkout_id, account, paise FROM payments, LATERAL (VALUES
        ('provider_receivable:' || provider, amount_paise),
        ('buyer_payable', CASE WHEN status = 'SURPLUS' THEN -amount_paise ELSE 0 END)
    ) AS lines (account, paise) WHERE status IN ('SUCCEEDED', 'SURPLUS')
    UNION ALL
    SELECT checkout_id, account, paise
    FROM seller_orders AS sold JOIN checkouts ON checkouts.id = checkout_id, LATERAL (VALUES
        (coalesce('seller_held:' || seller_id, 'platform_revenue'), released_paise - sold.amount_paise),
        (coalesce('seller_payable:' || seller_id, 'platform_revenue'), -released_paise),
        ('promotions', discount_paise)
    ) AS lines (account, paise) WHERE status = 'PAID'
    UNION ALL
    SELECT checkout_id, {TAX_ACCOUNT}, -paise FROM {DEDUCTIONS} WHERE checkout_id IS NOT NULL
    UNION ALL
    SELECT sold.checkout_id, coalesce('seller_held:' || sold.seller_id, 'platform_revenue'), paise
    FROM {DEDUCTIONS} JOIN seller_orders AS sold ON sold.id = seller_order_id WHERE assessments.kind = 'sale'
    UNION ALL
    SELECT back.checkout_id, account, paise
    FROM reversals AS back JOIN seller_orders ON seller_orders.id = seller_order_id, LATERAL (VALUES
        (
            coalesce('seller_held:' || seller_id, 'platform_revenue'),
            refunded_paise + back.discount_paise - back.fees_paise + charged_back_paise
        ),
        ('promotions', -back.discount_paise),
        ('refund_losses', -refunded_paise),
        ('chargeback_losses', -charged_back_paise)
    ) AS lines (account, paise)
    UNION ALL
    SELECT checkout_id, account, paise FROM refunds, LATERAL (VALUES
        (CASE source WHEN 'unassigned' THEN 'suspense' ELSE 'refund_losses' END, amount_paise),
        ('buyer_payable', -amount_paise)
    ) AS lines (account, paise) WHERE status <> 'CANCELLED' AND source NOT IN ('surplus', 'dispute')
    UNION ALL
    SELECT checkout_id, account, paise FROM refund_tries, LATERAL (VALUES
        ('buyer_payable', amount_paise),
        ('provider_receivable:' || provider, -amount_paise)
    ) AS lines (account, paise)
    WHERE state = 'SUCCEEDED' AND NOT EXISTS (SELECT FROM refunds WHERE id = refund_id AND source = 'dispute')
    UNION ALL
    SELECT checkout_id, account, paise FROM disputes, LATERAL (VALUES
        ('chargeback_losses', taken_paise - from_surplus_paise),
        ('buyer_payable', from_surplus_paise),
        ('provider_receivable:' || provider, -taken_paise)
    ) AS lines (account, paise)
"""

INVARIANTS = [
    Invariant(
        "No checkout is paid twice, and a paid one is paid in full",
        """
        SELECT format(
            'checkout %s is %s for %s, with %s successful payments of %s in all',
            id, status, amount_paise, coalesce(successes, 0), coalesce(paid_paise, 0)
        )
        FROM checkouts LEFT JOIN (
            SELECT checkout_id, count(*) AS successes, sum(amount_paise) AS paid_paise
            FROM payments WHERE status = 'SUCCEEDED' GROUP BY checkout_id
        ) AS paid ON checkout_id = id
        WHERE CASE status
            WHEN 'PAID' THEN (successes, paid_paise) IS DISTINCT FROM (1, amount_paise)
            ELSE successes IS NOT NULL
        END
        """,
    ),
    Invariant(
        "Each successful payment has one capture journal, and each capture journal its payment",
        one_journal_each(
            "SELECT id FROM payments WHERE status = 'SUCCEEDED'",
            "SELECT cause_id, 1 FROM journals WHERE kind = 'capture'",
        ),
    ),
    Invariant(
        "Each surplus payment has one surplus journal, and each surplus journal its payment",
        one_journal_each(
            """SELECT id FROM payments WHERE history @> '[{"status": "SURPLUS"}]'""",
            "SELECT cause_id, 1 FROM journals WHERE kind = 'surplus'",
        ),
    ),
    Invariant(
        "Each refund that is owed has its journal, and each such journal its refund",
        one_journal_each(
            "SELECT id FROM refunds WHERE source NOT IN ('surplus', 'dispute') AND status <> 'CANCELLED'",
            """
            SELECT cause_id, CASE kind WHEN 'refund_asked' THEN 1 ELSE -1 END
            FROM journals WHERE kind IN ('refund_asked', 'refund_cancelled')
            """,
        ),
    ),
    Invariant(
        "Each refund that was paid has its journal, and each such journal its refund",
        one_journal_each(
            """
            SELECT refunds.id FROM refunds LEFT JOIN refund_tries ON refund_id = id AND state = 'SUCCEEDED'
            WHERE source <> 'dispute' AND ((status = 'SUCCEEDED' AND payout_id IS NULL) OR state IS NOT NULL)
            """,
            """
            SELECT cause_id, CASE kind WHEN 'refund_done' THEN 1 ELSE -1 END
            FROM journals WHERE kind IN ('refund_done', 'refund_bounced')
            """,
        ),
    ),
    Invariant(
        "Each checkout's journals hold exactly what its payments, refunds and disputes say",
        same_amounts("checkout", _EXPECTED, "checkout_id", "checkout_id IS NOT NULL"),
    ),
    Invariant(
        "Each paid checkout has told the shop so, once",
        """
        WITH pruned AS (
            SELECT * FROM pruned_events WHERE type = 'payment.succeeded'
        ), odd AS (
            SELECT checkouts.id, status, count(events.id) AS times,
                   count(events.id) = 0 AND paid_at <= (SELECT newest_at FROM pruned) AS is_pruned
            FROM checkouts LEFT JOIN events ON checkout_id = checkouts.id AND type = 'payment.succeeded'
            GROUP BY checkouts.id HAVING count(events.id) <> (status = 'PAID')::int
        )
        SELECT format('checkout %s is %s, and said so %s times', id, status, times)
        FROM odd WHERE is_pruned IS NOT TRUE
        UNION ALL
        SELECT format('%s such events were pruned, but %s old checkouts are without one', events, without)
        FROM pruned, (SELECT count(*) AS without FROM odd WHERE is_pruned) AS old WHERE events <> without
        """,
    ),
]

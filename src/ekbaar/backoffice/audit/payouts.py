"""Invariants of payouts and approvals. A debit is positive.

The trigger `after_checkpoint` on `entries`, defined in `60_gate.sql`, fills `entries_after_checkpoint`.
"""

from ekbaar.backoffice.audit.invariant import Invariant, same_amounts

# What each payout's record says that it has put into each account.
_EXPECTED = """
    SELECT id, account, due FROM payouts, LATERAL (VALUES
        (
            coalesce('seller_payable:' || seller_id, 'buyer_payable'),
            amount_paise * (status IN ('PENDING', 'PAID'))::int
        ),
        (concat('payout_in_transit', ':' || seller_id), -amount_paise * (status = 'PENDING')::int),
        ('bank:' || paid_from, -amount_paise * (status = 'PAID')::int),
        (
            CASE WHEN is_fee_billed_later THEN 'provider_payable:' || provider ELSE 'bank:' || paid_from END,
            -fee_paise - fee_gst_paise
        ),
        ('bank:' || paid_from, -amount_paise * (repeats - repeats_returned)),
        (coalesce('seller_payable:' || seller_id, 'suspense'), amount_paise * (repeats - repeats_returned)),
        ('provider_fees', fee_paise),
        ('gst_input', fee_gst_paise)
    ) AS lines (account, due)
"""

INVARIANTS = [
    Invariant(
        "Each payout's journals hold exactly what it says, and each payout journal has its payout",
        same_amounts("payout", _EXPECTED, "cause_id", "kind LIKE 'payout%'"),
    ),
    Invariant(
        "Each seller's checkpoint, with the entries after it, equals all of its entries",
        """
        SELECT format('the checkpoint of %s gives %s, and its entries sum to %s', account, sum(proved), sum(booked))
        FROM (
            SELECT account, balance_paise AS proved, 0 AS booked FROM checkpoints
            UNION ALL
            SELECT later.account, amount_paise, 0
            FROM entries_after_checkpoint AS later JOIN entries USING (journal_id, line)
            UNION ALL
            SELECT account, 0, amount_paise FROM entries
            WHERE account >= 'seller_payable:' AND account < 'seller_payable;'
        ) AS each_side
        GROUP BY account HAVING sum(proved) <> sum(booked)
        """,
    ),
    Invariant(
        "Each seller was paid into an account of its own that was verified, and not on hold",
        """
        SELECT format('payout %s went to %s', payouts.id, bank_account_id)
        FROM payouts JOIN bank_accounts AS account ON account.id = bank_account_id
        WHERE payouts.seller_id IS NOT NULL AND NOT is_recovered AND (
            account.seller_id = payouts.seller_id AND verified_at <= payouts.created_at
            AND coalesce(hold_until, verified_at) <= payouts.created_at
        ) IS NOT TRUE
        """,
    ),
    Invariant(
        "Each bank file that left had a maker and a different checker, and holds exactly the payouts sent in it",
        """
        SELECT format('bank file %s does not agree with its approval or its payouts', coalesce(file.id, bank_file_id))
        FROM (SELECT * FROM bank_files WHERE released_at IS NOT NULL) AS file
        FULL JOIN (
            SELECT bank_file_id, count(*), sum(amount_paise) FROM payouts
            WHERE provider = 'bank_file' AND sent_at IS NOT NULL GROUP BY 1
        ) AS sent ON bank_file_id = file.id
        LEFT JOIN approvals ON approvals.id = approval_id AND approvals.status = 'APPROVED' AND checker_id <> maker_id
        WHERE (file.payouts, file.amount_paise, file.id) IS DISTINCT FROM (sent.count, sent.sum, result_id)
        """,
    ),
    Invariant(
        "No order's money was released before it was delivered, or while it is held",
        """
        SELECT format('seller order %s has %s released', id, released_paise) FROM seller_orders
        WHERE released_paise <> 0 AND (delivered_at IS NULL OR hold_reason IS NOT NULL)
        """,
    ),
    Invariant(
        "Each refund that goes by bank transfer agrees with its payout",
        """
        SELECT format('refund %s does not agree with payout %s', coalesce(refunds.id, refund_id), payouts.id)
        FROM (SELECT * FROM refunds WHERE payout_id IS NOT NULL) AS refunds
        FULL JOIN (SELECT * FROM payouts WHERE refund_id IS NOT NULL AND status IN ('PENDING', 'PAID')) AS payouts
            ON payouts.id = payout_id
        WHERE (refunds.amount_paise, refunds.status = 'SUCCEEDED')
            IS DISTINCT FROM (payouts.amount_paise, payouts.status = 'PAID')
            -- A transfer that had failed and was paid after all can leave a refund with one too many.
            AND NOT (refunds.id IS NULL AND CASE payouts.status
                WHEN 'PAID' THEN refund_id IN (SELECT subject FROM cases WHERE kind = 'refund_mispaid')
                ELSE refund_id IN (SELECT refund_id FROM payouts WHERE status IN ('PAID', 'RETURNED'))
            END IS TRUE)
        """,
    ),
    Invariant(
        "Each payout and adjustment made by hand had a maker and a different checker",
        """
        SELECT format('%s has no such approval', made) FROM (
            SELECT id, approval_id FROM payouts WHERE run_id IS NULL AND NOT is_recovered
            UNION ALL SELECT key, cause_id FROM journals WHERE kind = 'adjustment'
        ) AS by_hand (made, approval_id)
        LEFT JOIN approvals ON id = approval_id AND status = 'APPROVED' AND checker_id <> maker_id
        WHERE id IS NULL
        """,
    ),
]

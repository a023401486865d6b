"""Invariants of payouts, fees and approvals. A debit is positive.

The trigger `post_entries` on `entries` fills `entries_after_checkpoint`.
"""

from ekbaar.backoffice.audit.entry_sums import ENTRY_SUMS
from ekbaar.backoffice.audit.invariant import Invariant, same_amounts
from ekbaar.backoffice.audit.subjects import ACCOUNTS, BANK_FILES, CAUSES, CHECKOUTS, JOURNALS
from ekbaar.backoffice.audit.tax import DEDUCTIONS

_IN_PART = CAUSES.in_part("payouts.id")

# What each payout's record says that it has put into each account.
_EXPECTED = f"""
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
    ) AS lines (account, due) WHERE {_IN_PART}
"""

_OF_CAUSES = f"{CAUSES.in_part('cause_id')} AND checkout_id IS NULL"
# What each fee's record, and its GST, say that it has put into each account. A reversed one nets to nothing.
_EXPECTED_OF_FEES = f"""
    SELECT id, account, due FROM seller_fees, LATERAL (VALUES
        ('seller_payable:' || seller_id, amount_paise + gst_paise), ('fee_income:' || kind, -amount_paise)
    ) AS lines (account, due) WHERE {CAUSES.in_part("id")} AND reversed_at IS NULL
    UNION ALL SELECT cause_id, tax_account, -paise FROM {DEDUCTIONS} WHERE {_OF_CAUSES} AND kind = 'fee' AND paise <> 0
"""

_AGREES_WITH_PAYOUT = "Each refund that goes by bank transfer agrees with its payout"
_BY_TWO_PEOPLE = "Each payout and adjustment made by hand had a maker and a different checker"


def _approval(approval_id: str, column: str) -> str:
    """SQL for a column of the approval, or NULL unless two people gave it."""
    return f"""(
        SELECT {column} FROM approvals
        WHERE approvals.id = {approval_id} AND approvals.status = 'APPROVED' AND checker_id <> maker_id
    )"""


INVARIANTS = [
    Invariant(
        "Each payout's journals hold exactly what it says, and each payout journal has its payout",
        CAUSES,
        same_amounts(
            "payout",
            _EXPECTED,
            "cause_id",
            f"{_OF_CAUSES} AND kind LIKE 'payout%'",
        ),
    ),
    Invariant(
        "Each fee's journals hold exactly what it says, and each such journal has its fee",
        CAUSES,
        same_amounts("fee", _EXPECTED_OF_FEES, "cause_id", f"{_OF_CAUSES} AND kind ^@ 'fee_'"),
    ),
    Invariant(
        "Each seller's checkpoint, with the entries after it, equals all of its entries",
        ACCOUNTS,
        f"""
        SELECT format('the checkpoint of %s gives %s, and its entries sum to %s', account, sum(proved), sum(booked))
        FROM (
            SELECT account, balance_paise AS proved, 0::bigint AS booked FROM checkpoints
            UNION ALL
            SELECT account, coalesce((
                SELECT amount_paise FROM entries
                WHERE journal_id = later.journal_id AND posted_at = later.posted_at AND line = later.line LIMIT 1
            ), 0), 0::bigint
            FROM entries_after_checkpoint AS later
            UNION ALL
            SELECT account, 0::bigint, paise FROM {ENTRY_SUMS}
            WHERE account >= 'seller_payable:' AND account < 'seller_payable;'
        ) AS each_side
        WHERE {ACCOUNTS.in_part("account")} GROUP BY account HAVING sum(proved) <> sum(booked)
        """,
    ),
    Invariant(
        "Each seller was paid into an account of its own that was verified, and not on hold",
        CAUSES,
        f"""
        SELECT format('payout %s went to %s', id, bank_account_id) FROM payouts
        WHERE {_IN_PART} AND seller_id IS NOT NULL AND NOT is_recovered AND (
            SELECT account.seller_id = payouts.seller_id AND verified_at <= payouts.created_at
                AND coalesce(hold_until, verified_at) <= payouts.created_at
            FROM bank_accounts AS account WHERE account.id = bank_account_id
        ) IS NOT TRUE
        """,
    ),
    Invariant(
        "Each bank file that left had a maker and a different checker, and holds exactly the payouts sent in it",
        BANK_FILES,
        f"""
        SELECT format('bank file %s does not agree with its approval or its payouts', coalesce(file.id, bank_file_id))
        FROM (SELECT * FROM bank_files WHERE {BANK_FILES.in_part("id")} AND released_at IS NOT NULL) AS file
        FULL JOIN (
            SELECT bank_file_id, count(*), sum(amount_paise) FROM payouts
            WHERE {BANK_FILES.in_part("bank_file_id")} AND provider = 'bank_file' AND sent_at IS NOT NULL GROUP BY 1
        ) AS sent ON bank_file_id = file.id
        WHERE (file.payouts, file.amount_paise, file.id)
            IS DISTINCT FROM (sent.count, sent.sum, {_approval("file.approval_id", "result_id")})
        """,
    ),
    Invariant(
        "No order's money was released before it was delivered, or while it is held",
        CHECKOUTS,
        f"""
        SELECT format('seller order %s has %s released', id, released_paise) FROM shard.seller_orders
        WHERE {CHECKOUTS.in_part("checkout_id")}
            AND released_paise <> 0 AND (delivered_at IS NULL OR hold_reason IS NOT NULL)
        """,
    ),
    Invariant(
        _AGREES_WITH_PAYOUT,
        CHECKOUTS,
        f"""
        SELECT format('refund %s does not agree with payout %s', id, payout_id) FROM shard.refunds
        WHERE {CHECKOUTS.in_part("checkout_id")} AND payout_id IS NOT NULL AND (
            SELECT (amount_paise, status = 'PAID') = (refunds.amount_paise, refunds.status = 'SUCCEEDED')
            FROM payouts WHERE id = payout_id AND refund_id IS NOT NULL AND status IN ('PENDING', 'PAID')
        ) IS NOT TRUE
        """,
    ),
    Invariant(
        _AGREES_WITH_PAYOUT,
        CAUSES,
        f"""
        SELECT format('refund %s does not agree with payout %s', refund_id, id) FROM payouts
        WHERE {_IN_PART} AND refund_id IS NOT NULL AND status IN ('PENDING', 'PAID') AND coalesce(
            (
                SELECT (amount_paise, status = 'SUCCEEDED') = (payouts.amount_paise, payouts.status = 'PAID')
                FROM shard.refunds WHERE id = refund_id AND payout_id = payouts.id
            ),
            -- A transfer that had failed and was paid after all can leave a refund with one too many.
            CASE status
                WHEN 'PAID' THEN (SELECT true FROM cases WHERE kind = 'refund_mispaid' AND subject = refund_id LIMIT 1)
                ELSE (
                    SELECT true FROM payouts AS other
                    WHERE other.refund_id = payouts.refund_id AND status IN ('PAID', 'RETURNED') LIMIT 1
                )
            END
        ) IS NOT TRUE
        """,
    ),
    Invariant(
        _BY_TWO_PEOPLE,
        CAUSES,
        f"""
        SELECT format('%s has no such approval', id) FROM payouts
        WHERE {_IN_PART} AND run_id IS NULL AND NOT is_recovered AND {_approval("payouts.approval_id", "id")} IS NULL
        """,
    ),
    Invariant(
        _BY_TWO_PEOPLE,
        CHECKOUTS,
        f"""
        SELECT format('checkout %s was changed under %s, which is no such approval', checkout_id, approval_id)
        FROM shard.approval_copies AS copy WHERE {CHECKOUTS.in_part("checkout_id")} AND (
            SELECT kind = copy.kind AND status IN ('APPROVED', 'UNCHECKED') FROM approvals WHERE id = approval_id
        ) IS NOT TRUE
        """,
    ),
    Invariant(
        _BY_TWO_PEOPLE,
        JOURNALS,
        f"""
        SELECT format('%s has no such approval', key) FROM journals
        WHERE {JOURNALS.in_part("id")} AND kind = 'adjustment' AND {_approval("journals.cause_id", "id")} IS NULL
        """,
    ),
]

"""Invariants of tax postings. `payments.py` checks that each sale's tax agrees with its journals."""

from ekbaar.backoffice.audit.invariant import Invariant, same_amounts

# Not the view `tax_postings`, since the schema fingerprints would not show that it had been replaced.
DEDUCTIONS = "assessments CROSS JOIN unnest(levies) AS levy"

TAX_ACCOUNT = """CASE
    WHEN head = 'commission' THEN head
    WHEN head = 'tds' THEN 'tds_payable'
    WHEN head LIKE 'tcs%' THEN 'tcs_payable:' || right(head, 4)
    ELSE 'gst_payable:' || head
END"""
_TRUE_UPS = f"""
    SELECT cause_id, account, due FROM {DEDUCTIONS}, LATERAL (VALUES
        ('seller_payable:' || seller_id, paise), ({TAX_ACCOUNT}, -paise)
    ) AS lines (account, due) WHERE kind = 'true_up'
"""

INVARIANTS = [
    Invariant(
        "Each tax on a seller's sale is its base at its rate, and that rate was in force",
        f"""
        SELECT format(
            'the %s of assessment %s has %s for %s at %s bps on %s',
            head, id, due_paise, base_paise, rate_bps, day
        )
        FROM {DEDUCTIONS}
        WHERE kind = 'sale' AND seller_id IS NOT NULL AND rate_bps > 0 AND (
            due_paise <> round(base_paise::numeric * rate_bps / CASE WHEN head ~ '[cs]gst' THEN 20000 ELSE 10000 END)
            -- On the day of a change, both rates were.
            OR NOT EXISTS (
                SELECT FROM (
                    SELECT *, lead(effective_from) OVER (PARTITION BY name ORDER BY effective_from, id) AS replaced_on
                    FROM tax_rates
                ) AS rate
                WHERE (rate.value, rate.rule) = (rate_bps, levy.rule)
                    AND day BETWEEN effective_from AND coalesce(replaced_on, day)
            )
        )
        """,
    ),
    Invariant(
        "No refund has given back more tax than was taken, and a whole refund has given back all of it",
        f"""
        SELECT format('seller order %s is left with %s of %s', seller_order_id, left_paise, head)
        FROM (
            SELECT seller_order_id, head, sum(paise) AS left_paise FROM {DEDUCTIONS}
            WHERE checkout_id IS NOT NULL GROUP BY 1, 2
        ) AS withheld
        JOIN seller_orders ON id = seller_order_id
        JOIN (SELECT seller_order_id, sum(refunded_paise) AS refunded FROM reversals GROUP BY 1) AS back
            USING (seller_order_id)
        WHERE left_paise < 0 OR (left_paise > 0 AND refunded = amount_paise - discount_paise)
        """,
    ),
    Invariant(
        "Each tax true-up has its journal, and each such journal its true-up",
        same_amounts("true-up", _TRUE_UPS, "cause_id", "kind = 'tax_true_up'"),
    ),
    Invariant(
        "Each seller's tax totals equal its postings",
        """
        SELECT format('%s of %s for %s does not equal its postings', head, seller_id, to_char(month, 'YYYY-MM'))
        FROM (
            SELECT month, seller_id, head, gross_paise, due_paise, waivable_paise, taken_paise
            FROM (TABLE tax_totals UNION ALL TABLE tax_changes) AS kept
            UNION ALL
            SELECT month, change.seller_id, head, -gross_paise, -due_paise, -waivable_paise, -taken_paise
            FROM assessments, tax_changes_of(assessments) AS change
        ) AS each_side
        GROUP BY month, seller_id, head
        HAVING (sum(gross_paise), sum(due_paise), sum(waivable_paise), sum(taken_paise)) <> (0, 0, 0, 0)
        """,
    ),
]

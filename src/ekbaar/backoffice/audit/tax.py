"""Invariants of tax postings. `payments.py` checks that each sale's tax agrees with its journals."""

from ekbaar.backoffice.audit.invariant import Invariant, same_amounts
from ekbaar.backoffice.audit.subjects import CAUSES, CHECKOUTS, WHOLE

# Not the view `tax_postings`, since the schema fingerprints would not show that it had been replaced.
DEDUCTIONS = "assessments CROSS JOIN unnest(levies) AS levy"

TAX_ACCOUNT = """CASE
    WHEN head = 'commission' THEN head
    WHEN head = 'tds' THEN 'tds_payable'
    WHEN head LIKE 'tcs%' THEN 'tcs_payable:' || right(head, 4)
    ELSE 'gst_payable:' || head
END"""
_IN_PART = CHECKOUTS.in_part("checkout_id")
_OF_CAUSES = f"{CAUSES.in_part('cause_id')} AND checkout_id IS NULL"
_TRUE_UPS = f"""
    SELECT cause_id, account, due FROM {DEDUCTIONS}, LATERAL (VALUES
        ('seller_payable:' || seller_id, paise), ({TAX_ACCOUNT}, -paise)
    ) AS lines (account, due) WHERE {_OF_CAUSES} AND kind = 'true_up'
"""

INVARIANTS = [
    Invariant(
        "Each tax on a seller's sale is its base at its rate, and that rate was in force",
        CHECKOUTS,
        f"""
        WITH rate AS MATERIALIZED (
            SELECT *, lead(effective_from) OVER (PARTITION BY name ORDER BY effective_from, id) AS replaced_on
            FROM tax_rates
        )
        SELECT format(
            'the %s of assessment %s has %s for %s at %s bps on %s',
            head, id, due_paise, base_paise, rate_bps, day
        )
        FROM {DEDUCTIONS}
        WHERE {_IN_PART} AND kind = 'sale' AND seller_id IS NOT NULL AND rate_bps > 0 AND (
            due_paise <> round(base_paise::numeric * rate_bps / CASE WHEN head ~ '[cs]gst' THEN 20000 ELSE 10000 END)
            -- On the day of a change, both rates were.
            OR NOT EXISTS (
                SELECT FROM rate
                WHERE (rate.value, rate.rule) = (rate_bps, levy.rule)
                    AND day BETWEEN effective_from AND coalesce(replaced_on, day)
            )
        )
        """,
    ),
    Invariant(
        "No refund has given back more tax than was taken, and a whole refund has given back all of it",
        CHECKOUTS,
        f"""
        SELECT format('seller order %s is left with %s of %s', seller_order_id, left_paise, head)
        FROM (
            SELECT checkout_id, seller_order_id, sum(refunded_paise) AS refunded FROM reversals
            WHERE {_IN_PART} GROUP BY 1, 2
        ) AS back, LATERAL (
            SELECT head, sum(paise) AS left_paise FROM {DEDUCTIONS}
            WHERE checkout_id = back.checkout_id AND seller_order_id = back.seller_order_id GROUP BY 1
        ) AS withheld
        WHERE left_paise < 0 OR (
            left_paise > 0
            AND refunded = (SELECT amount_paise - discount_paise FROM seller_orders WHERE id = seller_order_id)
        )
        """,
    ),
    Invariant(
        "Each tax true-up has its journal, and each such journal its true-up",
        CAUSES,
        same_amounts("true-up", _TRUE_UPS, "cause_id", f"{_OF_CAUSES} AND kind = 'tax_true_up'"),
    ),
    Invariant(
        "Each seller's tax totals equal its postings",
        WHOLE,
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

"""Invariants of deductions. `payments.py` checks that each sale's tax agrees with its journals."""

from ekbaar.backoffice.audit.invariant import Invariant, same_amounts
from ekbaar.backoffice.audit.subjects import CAUSES, CHECKOUTS, TAX_COUNTS, TAX_MONTHS
from ekbaar.tax import totals

# A row for each head. Not the view `tax_postings`, since no fingerprint would show that it had been replaced.
DEDUCTIONS = """deductions CROSS JOIN LATERAL (VALUES
    ('commission', 'commission', commission_base_paise, NULL, commission_paise, commission_paise),
    ('cgst', 'gst_payable:cgst', gst_base_paise, gst_rate_id, cgst_paise, cgst_paise),
    ('sgst', 'gst_payable:sgst', gst_base_paise, gst_rate_id, sgst_paise, sgst_paise),
    ('igst', 'gst_payable:igst', gst_base_paise, gst_rate_id, igst_paise, igst_paise),
    ('tcs_cgst', 'tcs_payable:cgst', tcs_base_paise, tcs_rate_id, tcs_cgst_paise, tcs_cgst_paise),
    ('tcs_sgst', 'tcs_payable:sgst', tcs_base_paise, tcs_rate_id, tcs_sgst_paise, tcs_sgst_paise),
    ('tcs_igst', 'tcs_payable:igst', tcs_base_paise, tcs_rate_id, tcs_igst_paise, tcs_igst_paise),
    ('tds', 'tds_payable', tds_base_paise, tds_rate_id, tds_paise, tds_due_paise)
) AS line (head, tax_account, base_paise, rate_id, paise, due_paise)"""

_IN_PART = CHECKOUTS.in_part("checkout_id")
_OF_CAUSES = f"{CAUSES.in_part('cause_id')} AND checkout_id IS NULL"
_TRUE_UPS = f"""
    SELECT cause_id, account, due FROM {DEDUCTIONS}, LATERAL (VALUES
        ('seller_payable:' || seller_id, paise), (tax_account, -paise)
    ) AS lines (account, due) WHERE {_OF_CAUSES} AND kind = 'true_up' AND paise <> 0
"""
_TOTALS_EQUAL_POSTINGS = "Each seller's tax totals equal its postings"


def _not_counted_once(condition: str) -> str:
    """Each must either wait to be counted, or be in one count for its own month."""
    return f"""
        WITH found AS MATERIALIZED (
            SELECT id, cause_id, date_trunc('month', day::timestamp)::date AS month FROM deductions
            WHERE {condition} AND seller_id IS NOT NULL
        ), wanted AS MATERIALIZED (
            SELECT range_agg(int8range(id, id + 1)) AS ids FROM found
        ), lists AS (
            SELECT ids, 'infinity'::date AS month FROM uncounted_deductions WHERE ids && (TABLE wanted)
            UNION ALL SELECT ids, month FROM counted_deductions WHERE ids && (TABLE wanted)
        )
        SELECT format('a deduction of %s counts %s times in its tax totals', cause_id, times) FROM (
            SELECT min(cause_id) AS cause_id,
                   count(*) FILTER (WHERE listed_for = 'infinity')
                   + cardinality(array_positions(array_agg(listed_for), min(month))) AS times
            FROM (
                SELECT id, cause_id, month, NULL AS listed_for FROM found
                UNION ALL
                SELECT generate_series(lower(run), upper(run) - 1), NULL, NULL, month
                FROM lists, unnest(ids * (TABLE wanted)) AS run
            ) AS each_side GROUP BY id
        ) AS counted WHERE times <> 1
    """


INVARIANTS = [
    Invariant(
        "Each tax on a seller's sale is its base at its rate, and that rate was in force",
        CHECKOUTS,
        f"""
        WITH rate AS MATERIALIZED (
            SELECT id AS rate_id, name, value, effective_from,
                   lead(effective_from) OVER (PARTITION BY name ORDER BY effective_from, id) AS replaced_on
            FROM tax_rates
        )
        SELECT format(
            'the %s of deduction %s:%s has %s for %s at %s bps on %s',
            head, checkout_id, number, due_paise, base_paise, coalesce(value, 0), day
        )
        FROM {DEDUCTIONS} LEFT JOIN rate USING (rate_id)
        WHERE {_IN_PART} AND kind = 'sale' AND seller_id IS NOT NULL AND head <> 'commission' AND due_paise IS NOT NULL
        AND operator_gst_bps IS NULL AND (
            due_paise <> round(
                base_paise::numeric * coalesce(value, 0)
                / CASE WHEN right(head, 4) IN ('cgst', 'sgst') THEN 20000 ELSE 10000 END
            )
            OR NOT name ^@ CASE WHEN head ^@ 't' THEN left(head, 3) ELSE 'gst' END
            -- On the day of a change, both rates were.
            OR day NOT BETWEEN effective_from AND coalesce(replaced_on, day)
        )
        """,
    ),
    Invariant(
        "The GST that the marketplace owes on a seller's sale is what its price held",
        CHECKOUTS,
        f"""
        SELECT format('seller order %s bears %s of GST, and its price holds %s', seller_order_id, taken, in_price)
        FROM deductions, LATERAL (
            SELECT amount_paise - taxable_paise - exempt_paise AS in_price,
                   coalesce(igst_paise, cgst_paise + sgst_paise) AS taken
            FROM shard.seller_orders WHERE id = seller_order_id AND supply = 'operator_taxed'
            UNION ALL SELECT NULL, NULL LIMIT 1
        ) AS line
        WHERE {_IN_PART} AND kind = 'sale' AND operator_gst_bps IS NOT NULL AND (taken - in_price IN (0, 1)) IS NOT TRUE
        """,
    ),
    Invariant(
        "No refund has given back more tax than was taken, and a whole refund has given back all of it",
        CHECKOUTS,
        f"""
        SELECT format('seller order %s is left with %s of %s', seller_order_id, left_paise, head)
        FROM (
            SELECT checkout_id, seller_order_id, sum(refunded_paise + discount_paise) AS returned FROM shard.reversals
            WHERE {_IN_PART} GROUP BY 1, 2
        ) AS back, LATERAL (
            SELECT head, sum(paise) AS left_paise FROM {DEDUCTIONS}
            WHERE checkout_id = back.checkout_id AND seller_order_id = back.seller_order_id GROUP BY 1
        ) AS withheld
        WHERE left_paise < 0
           OR (left_paise > 0 AND returned = (SELECT amount_paise FROM shard.seller_orders WHERE id = seller_order_id))
        """,
    ),
    Invariant(
        "Each tax true-up has its journal, and each such journal its true-up",
        CAUSES,
        same_amounts("true-up", _TRUE_UPS, "cause_id", f"{_OF_CAUSES} AND kind = 'tax_true_up'"),
    ),
    # In three steps, through the checksums in `counted_deductions`, so that no statement reads a whole month's sales.
    Invariant(_TOTALS_EQUAL_POSTINGS, CHECKOUTS, _not_counted_once(_IN_PART)),
    Invariant(_TOTALS_EQUAL_POSTINGS, CAUSES, _not_counted_once(_OF_CAUSES)),
    Invariant(
        _TOTALS_EQUAL_POSTINGS,
        TAX_COUNTS,
        f"""
        SELECT format('what was added to the tax totals for %s does not equal its postings', to_char(month, 'YYYY-MM'))
        FROM counted_deductions AS counted
        WHERE {TAX_COUNTS.in_part("number")} AND checksum <> (
            SELECT {totals.CHECKSUM} FROM ({totals.sum_deductions("counted.ids")}) AS sums WHERE month = counted.month
        )
        """,
    ),
    Invariant(
        _TOTALS_EQUAL_POSTINGS,
        TAX_MONTHS,
        f"""
        SELECT format('a tax total for %s does not equal its postings', to_char(month, 'YYYY-MM')) FROM (
            SELECT month, {totals.CHECKSUM} AS checksum FROM tax_totals
            WHERE {TAX_MONTHS.in_part("month")} GROUP BY month
            UNION ALL SELECT month, -checksum FROM counted_deductions WHERE {TAX_MONTHS.in_part("month")}
        ) AS each_side GROUP BY month HAVING sum(checksum) <> 0
        """,
    ),
]

"""Invariants between reconciliation's tables and the ledger.

The trigger `to_be_matched` on `entries`, defined in `11_recon.sql`, fills `receivables` and `bank_items`.
"""

from ekbaar.backoffice.audit.invariant import Invariant

INVARIANTS = [
    Invariant(
        "Each aggregator's receivable is exactly what no batch has settled",
        """
        SELECT format('%s stands at %s, and what is unsettled comes to %s', account, sum(booked), sum(unsettled))
        FROM (
            SELECT account, amount_paise AS booked, 0 AS unsettled FROM entries JOIN journals ON id = journal_id
            WHERE account ^@ 'provider_receivable:' AND kind <> 'adjustment'
            UNION ALL SELECT 'provider_receivable:' || provider, 0, amount_paise FROM receivables
        ) AS each_side GROUP BY account HAVING sum(booked) <> sum(unsettled)
        """,
    ),
    Invariant(
        "Each batch's totals equal its lines",
        """
        SELECT format('batch %s has totals that its lines do not', batches.id) FROM batches LEFT JOIN (
            SELECT batch, count(*) AS count, sum(amount_paise) AS gross, sum(fee_paise + gst_paise) AS charges,
                   sum(billed_paise) AS billed, sum(unexplained_paise) AS unexplained
            FROM settlement_lines GROUP BY batch
        ) AS sums ON batch = number
        WHERE (lines, gross_paise, fee_paise + gst_paise, billed_paise, unexplained_paise) <> (
            coalesce(count, 0), coalesce(gross, 0), coalesce(charges, 0), coalesce(billed, 0), coalesce(unexplained, 0)
        )
        """,
    ),
    Invariant(
        "What each batch has billed separately is payable once, less what it has collected",
        """
        SELECT format('batch %s has booked %s as payable, and its lines say %s', id, booked, billed) FROM (
            SELECT batches.id,
                   CASE WHEN is_reversed OR is_history THEN 0 ELSE billed_paise - collected_paise END AS billed,
            (
                SELECT coalesce(-sum(amount_paise), 0) FROM journals JOIN entries ON journal_id = journals.id
                WHERE cause_id = batches.id AND checkout_id IS NULL AND account = 'provider_payable:' || provider
            ) AS booked
            FROM batches WHERE is_booked
        ) AS each_batch WHERE booked <> billed
        """,
    ),
    Invariant(
        "Each bank account's ledger equals its statements, but for what the bank has yet to show",
        """
        SELECT format('%s has %s that should be on its statements, and they have %s', account, sum(ours), sum(theirs))
        FROM (
            SELECT account, amount_paise AS ours, 0 AS theirs FROM entries WHERE account ^@ 'bank:'
            UNION ALL SELECT 'bank:' || account, -amount_paise, 0 FROM bank_items WHERE cleared_on IS NULL
            UNION ALL SELECT 'bank:' || account, 0, amount_paise FROM bank_lines WHERE outcome <> 'history'
        ) AS each_side GROUP BY account HAVING sum(ours) <> sum(theirs)
        """,
    ),
]

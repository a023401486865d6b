-- What reads the deductions: the view `tax_postings`, and the rule on reversals.

-- A row for each head of a deduction, unless all of its amounts are zero.
CREATE OR REPLACE VIEW tax_postings AS
SELECT CASE kind WHEN 'opening' THEN 'opening:' || seller_id ELSE coalesce(checkout_id, cause_id) || ':' || number END
           AS assessment_id,
       kind, cause_id, checkout_id, seller_order_id, day, seller_id, pan_key, seller_state, gstin_suffix, place_of_supply,
       head, base_paise,
       coalesce(rate.value::int, operator_gst_bps, CASE WHEN head ^@ 'tcs' AND kind <> 'true_up' THEN 0 END) AS rate_bps,
       CASE head WHEN 'commission' THEN 'agreed with the seller' ELSE coalesce(rate.rule, deductions.rule) END AS rule,
       paise,
       CASE WHEN head = 'tds' THEN tds_due_paise WHEN is_late OR kind = 'true_up' THEN 0 ELSE paise END AS due_paise,
       is_waivable AND head = 'tds' AS is_waivable
FROM deductions CROSS JOIN LATERAL (
    SELECT 'commission', commission_base_paise, NULL::int, commission_paise
    UNION ALL SELECT 'cgst', gst_base_paise, gst_rate_id, cgst_paise
    UNION ALL SELECT 'sgst', gst_base_paise, gst_rate_id, sgst_paise
    UNION ALL SELECT 'igst', gst_base_paise, gst_rate_id, igst_paise
    UNION ALL SELECT 'tcs_cgst', tcs_base_paise, tcs_rate_id, tcs_cgst_paise
    UNION ALL SELECT 'tcs_sgst', tcs_base_paise, tcs_rate_id, tcs_sgst_paise
    UNION ALL SELECT 'tcs_igst', tcs_base_paise, tcs_rate_id, tcs_igst_paise
    UNION ALL SELECT 'tds', tds_base_paise, tds_rate_id, tds_paise
) AS line (head, base_paise, rate_id, paise)
LEFT JOIN tax_rates AS rate ON rate.id = rate_id
WHERE paise IS NOT NULL AND (base_paise <> 0 OR paise <> 0 OR head = 'tds' AND tds_due_paise <> 0);

-- Rule: refunds and chargebacks together never take more from a seller than the sale gave.
CREATE OR REPLACE FUNCTION check_reversals() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    order_ids text[] := ARRAY(SELECT seller_order_id FROM added);
BEGIN
    PERFORM FROM seller_orders AS sold, LATERAL (
        SELECT sum(refunded_paise) AS refunded, sum(discount_paise) AS discount, sum(fees_paise) AS fees,
               sum(charged_back_paise) AS charged_back
        FROM reversals WHERE checkout_id = sold.checkout_id AND seller_order_id = sold.id
    ) AS taken, LATERAL (
        SELECT coalesce(sum(paise), 0) AS fees FROM deductions, unnest(ARRAY[
            deductions.commission_paise, cgst_paise, sgst_paise, igst_paise,
            tcs_cgst_paise, tcs_sgst_paise, tcs_igst_paise, tds_paise
        ]) AS paise
        WHERE checkout_id = sold.checkout_id AND seller_order_id = sold.id AND kind = 'sale'
    ) AS withheld
    WHERE sold.id = ANY(order_ids) AND NOT (
        taken.refunded BETWEEN 0 AND sold.amount_paise - sold.discount_paise
        AND taken.discount BETWEEN 0 AND sold.discount_paise
        AND taken.fees BETWEEN 0 AND withheld.fees
        AND taken.charged_back BETWEEN 0 AND greatest(
            sold.amount_paise - taken.refunded - taken.discount - (withheld.fees - taken.fees), 0
        )
    );
    IF FOUND THEN
        RAISE EXCEPTION 'more would be taken back than the sale gave' USING ERRCODE = 'check_violation';
    END IF;
    RETURN NULL;
END $$;

DROP FUNCTION tax_changes_of;
DROP TABLE assessments, tax_changes;
DROP FUNCTION note_tax_changes, are_whole;
DROP TYPE levy;

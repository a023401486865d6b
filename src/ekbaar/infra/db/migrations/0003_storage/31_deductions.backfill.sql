-- An assessment's levies become one row's columns. An opening may have two levies of TDS, so each of those gets a row.
WITH batch AS MATERIALIZED (
    SELECT * FROM assessments WHERE id > $1 ORDER BY id LIMIT 20000
), rates AS MATERIALIZED (
    SELECT *, left(name, 3) AS tax, lead(effective_from) OVER (PARTITION BY name ORDER BY effective_from, id) AS replaced_on
    FROM tax_rates WHERE name LIKE '%bps'
), copied AS (
    INSERT INTO deductions (
        day, kind, cause_id, checkout_id, seller_order_id, seller_id, pan_key, seller_state, gstin_suffix, place_of_supply,
        number, commission_base_paise, commission_paise,
        gst_base_paise, gst_rate_id, cgst_paise, sgst_paise, igst_paise,
        tcs_base_paise, tcs_rate_id, tcs_cgst_paise, tcs_sgst_paise, tcs_igst_paise,
        tds_base_paise, tds_rate_id, tds_paise, tds_due_paise, is_waivable, is_late, rule, service, charged_on
    )
    SELECT day, kind, cause_id, checkout_id, seller_order_id, seller_id, pan_key, seller_state, gstin_suffix,
           place_of_supply, pivoted.*,
           CASE WHEN seller_id IS NULL THEN (SELECT kind FROM seller_orders WHERE id = seller_order_id) END,
           CASE WHEN EXISTS (SELECT FROM unnest(levies) WHERE head LIKE '_gst' AND least(base_paise, paise) < 0)
               THEN (SELECT ist_day(paid_at) FROM checkouts WHERE id = checkout_id) END
    FROM batch, LATERAL (
        SELECT number,
               max(base_paise) FILTER (WHERE head = 'commission'), max(paise) FILTER (WHERE head = 'commission'),
               max(base_paise) FILTER (WHERE tax = 'gst'), max(rate_id) FILTER (WHERE tax = 'gst'),
               max(paise) FILTER (WHERE head = 'cgst'), max(paise) FILTER (WHERE head = 'sgst'),
               max(paise) FILTER (WHERE head = 'igst'),
               max(base_paise) FILTER (WHERE tax = 'tcs'), max(rate_id) FILTER (WHERE tax = 'tcs'),
               max(paise) FILTER (WHERE head = 'tcs_cgst'), max(paise) FILTER (WHERE head = 'tcs_sgst'),
               max(paise) FILTER (WHERE head = 'tcs_igst'),
               max(base_paise) FILTER (WHERE tax = 'tds'), max(rate_id) FILTER (WHERE tax = 'tds'),
               max(paise) FILTER (WHERE tax = 'tds'), max(due_paise) FILTER (WHERE tax = 'tds'),
               bool_or(is_waivable),
               checkout_id IS NOT NULL AND bool_or(paise <> 0 AND due_paise = 0 AND tax <> 'tds'),
               max(rule) FILTER (WHERE rate_id IS NULL AND head <> 'commission')
        FROM (
            SELECT levy.*, sorted.tax,
                   CASE kind WHEN 'opening' THEN ordinality ELSE split_part(batch.id, ':', -1)::int END AS number,
                   (
                       -- One that was in force that day, if there is one. A refund has its sale's rate.
                       SELECT id FROM rates
                       WHERE rates.tax = sorted.tax AND value = rate_bps AND rates.rule = levy.rule
                       ORDER BY day BETWEEN effective_from AND coalesce(replaced_on, day) DESC, id LIMIT 1
                   ) AS rate_id
            FROM unnest(levies) WITH ORDINALITY AS levy,
                 LATERAL (SELECT CASE WHEN head LIKE '_gst' THEN 'gst' ELSE left(head, 3) END AS tax) AS sorted
            OFFSET 0  -- so that each rate is looked up once
        ) AS levies
        GROUP BY number
    ) AS pivoted
)
SELECT max(id), count(*) FROM batch

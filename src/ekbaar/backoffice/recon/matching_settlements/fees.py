"""Check each payment's fee against the rate card, or against the usual rate where no rate card gives a price."""

from ekbaar.backoffice.recon.provider_bills import MAX_FEE_PERCENT
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import as_json

# The usual rate is learnt from this many of an aggregator's latest batches, and this many lines of each.
_BATCHES = 10
_LINES_OF_EACH = 2000
# Fewer payments by one method than this say little about its price.
_MIN_PAYMENTS = 10
# One method has several prices, such as debit and credit cards', so a high percentile counts as usual.
_USUAL_PERCENTILE = 0.99
_CEILING_BPS = MAX_FEE_PERCENT * 100
# The limit is 1.5 times the usual rate plus 50 bps, so beside cards at 2% a foreign card's 3.5% passes. Until there is
# a usual rate only the ceiling applies, since `least` ignores a null.
_MAX_BPS = f"least(usual_bps * 3 / 2 + 50, {_CEILING_BPS})"
# A flat fee can be any share of a small payment. Banks' fees for netbanking often are flat.
_MAX_FLAT_PAISE = "CASE method WHEN 'netbanking' THEN 2500 ELSE 100 END"

# By aggregator and method, from lines that earlier runs matched. A batch with fee mismatches counts only once its case
# is closed, or one overcharge would excuse the next.
_USUAL_RATES = f"""
    SELECT provider, method,
           percentile_disc({_USUAL_PERCENTILE}) WITHIN GROUP (ORDER BY fee_paise * 10000 / amount_paise) AS usual_bps
    FROM (
        SELECT provider, number, row_number() OVER (PARTITION BY provider ORDER BY number DESC) AS age
        FROM batches WHERE matched_through > 0 AND (fee_mismatch_lines = 0 OR EXISTS (
            SELECT FROM findings JOIN cases ON cases.id = case_id
            WHERE (findings.subject, findings.kind) = (batches.id, 'fee_differs') AND closed_at IS NOT NULL
        ))
    ) AS latest, LATERAL (
        SELECT method, amount_paise, fee_paise FROM settlement_lines
        WHERE batch = number AND id <= $1 AND kind = 'payment' AND amount_paise > 0
        ORDER BY event_id LIMIT {_LINES_OF_EACH}
    ) AS line
    WHERE age <= {_BATCHES} GROUP BY provider, method HAVING count(*) >= {_MIN_PAYMENTS}
"""

# A priced fee may be a paisa out through rounding. GST may never be more than is due on the fee.
_CHECK = f"""
    WITH usual AS MATERIALIZED ({_USUAL_RATES}), prices AS MATERIALIZED (
        SELECT * FROM json_to_recordset($2) AS price (provider text, method text, bps int, fixed_paise int)
    ), priced AS (
        SELECT line.*, usual_bps, gst_bps, coalesce(own.bps, other.bps) AS bps,
               coalesce(own.fixed_paise, other.fixed_paise, 0) AS fixed_paise
        FROM (SELECT * FROM settlement_lines WHERE id > $1 AND kind = 'payment') AS line
        JOIN (
            SELECT number, provider, ($3::jsonb ->> provider)::int AS gst_bps
            FROM batches WHERE NOT (is_reversed OR is_history) OFFSET 0
        ) AS live ON number = batch
        LEFT JOIN usual ON (usual.provider, usual.method) = (live.provider, line.method)
        LEFT JOIN prices AS own ON (own.provider, own.method) = (live.provider, line.method)
        LEFT JOIN prices AS other ON (other.provider, other.method) = (live.provider, 'default')
    ), compared AS (
        SELECT id, batch, fee_paise, bps IS NOT NULL AS is_priced,
               (amount_paise * coalesce(bps, least(usual_bps, {_CEILING_BPS})) + 5000) / 10000 + fixed_paise
                   AS expected_paise,
               greatest((amount_paise * {_MAX_BPS} + 5000) / 10000, {_MAX_FLAT_PAISE}) AS most_paise,
               greatest(gst_paise - (fee_paise * gst_bps + 5000) / 10000 - 1, 0) AS excess_gst_paise
        FROM priced
    ), decided AS (
        SELECT *, CASE WHEN is_priced OR fee_paise > most_paise THEN expected_paise ELSE fee_paise END AS agreed_paise
        FROM compared
    ), wrong AS (
        SELECT batch, count(*) AS lines, min(id) AS first_id, (array_agg(agreed_paise ORDER BY id))[1] AS agreed_paise,
               (array_agg(is_priced ORDER BY id))[1] AS is_priced,
               sum(fee_paise - agreed_paise + excess_gst_paise) AS overpaid_paise
        FROM decided WHERE abs(fee_paise - agreed_paise) > 1 OR excess_gst_paise > 0 GROUP BY batch
    )
    UPDATE batches SET
        fee_mismatch_lines = fee_mismatch_lines + wrong.lines,
        overpaid_paise = batches.overpaid_paise + wrong.overpaid_paise,
        fee_mismatch_example = coalesce(fee_mismatch_example, (
            SELECT jsonb_build_object(
                'payment_id', event_id, 'method', method, 'amount_paise', amount_paise, 'fee_paise', line.fee_paise,
                'gst_paise', line.gst_paise, 'agreed_fee_paise', agreed_paise, 'is_priced', is_priced
            ) FROM settlement_lines AS line WHERE id = first_id
        ))
    FROM wrong WHERE number = batch
"""


async def check_fees(connection: Connection, settings: Settings, last_matched_id: int) -> None:
    """Record on each batch the fee mismatches among its lines after `last_matched_id`."""
    prices = [
        {"provider": name, "method": method, "bps": price.bps, "fixed_paise": price.fixed_paise}
        for name, provider in settings.providers.items()
        for method, price in provider.fees.items()
    ]
    gst_bps = {name: provider.fee_gst_bps for name, provider in settings.providers.items()}
    await connection.execute(_CHECK, last_matched_id, as_json(prices), as_json(gst_bps))

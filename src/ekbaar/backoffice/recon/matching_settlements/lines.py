"""Match each settlement line with the journal of its payment, refund or chargeback.

Nearly every line is a payment with our id and our amount, and one join matches all of those. The rest become breaks,
which each run tries again, since a later journal or line may explain one.

Our side is `receivables`, which the trigger `post_entries` on `entries` fills. A match moves a row from there to
`settled`. A line's `handle` is the aggregator's id for its order, or else for its payment.
"""

from datetime import datetime

from ekbaar.backoffice.recon.matching_settlements.fees import check_fees
from ekbaar.backoffice.recon.matching_settlements.lookups import BreakFacts, facts_of_breaks, with_attempts
from ekbaar.backoffice.recon.provider_bills import match_adjustments
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection

NEW_LINES = """(
    SELECT line.*, provider FROM settlement_lines AS line JOIN batches ON number = batch
    WHERE line.id > $1 AND NOT (is_reversed OR is_history)
)"""

# A payment that is listed twice is settled by its first line. OFFSET keeps the join order, so that the day's lines are
# hashed, and not the several days of receivables.
_MATCH_PAYMENTS = f"""
    WITH matched AS (
        SELECT DISTINCT ON (journal_id) journal_id, line.id AS line_id, batch, ours.ctid AS place
        FROM receivables AS ours JOIN (
            SELECT id, batch, provider, reference, amount_paise FROM {NEW_LINES} AS line WHERE kind = 'payment' OFFSET 0
        ) AS line USING (provider, reference, amount_paise)
        WHERE kind = 'payment' ORDER BY journal_id, batch, line.id
    ), cleared AS (
        DELETE FROM receivables WHERE ctid = ANY(ARRAY(SELECT place FROM matched))
    ), recorded AS (
        INSERT INTO settled SELECT journal_id, line_id, batch FROM matched
    )
    INSERT INTO breaks (line_id, batch, provider, kind, reference, handle, occurred_on, amount_paise, found_at)
    SELECT id, batch, provider, kind, reference, handle, occurred_on, amount_paise, $2
    FROM {NEW_LINES} AS line WHERE NOT EXISTS (SELECT FROM matched WHERE line_id = line.id)
"""

_WITHOUT_CHECKOUTS = "SELECT line_id, provider, handle, reference FROM breaks WHERE checkout_id IS NULL"
_SET_CHECKOUTS = """
    UPDATE breaks SET checkout_id = found.checkout_id
    FROM unnest($1::bigint[], $2::text[]) AS found (line_id, checkout_id)
    WHERE breaks.line_id = ANY($1) AND breaks.line_id = found.line_id
"""

_CLEAR_OPENING = """
    WITH cleared AS (
        DELETE FROM breaks WHERE checkout_id IS NULL AND ours_paise = 0 AND occurred_on < (SELECT day FROM opening_day)
        RETURNING batch, amount_paise
    )
    UPDATE batches SET opening_paise = opening_paise + paise, is_booked = false
    FROM (SELECT batch, sum(amount_paise) AS paise FROM cleared GROUP BY batch) AS sums WHERE number = batch
"""

# Another source, such as the report, has given the same event. A row that named no batch may be in any of its day.
_IS_READ_SINCE = """(
    SELECT count(*) FROM settlement_lines
    WHERE kind <> 'unreadable' AND batch = ANY(ARRAY(
        SELECT number FROM batches
        WHERE provider = line.provider AND settled_on = (SELECT settled_on FROM batches WHERE number = line.batch)
    ))
      AND event_id = (SELECT event_id FROM settlement_lines WHERE id = line.line_id)
) > 0"""

# An aggregator that pays a dispute by a refund may settle it under either name, or move it from one to the other.
_REFUND_OR_CHARGEBACK = "left(kind, 6) IN ('refund', 'charge')"

# A refund can be taken from a batch while it is still pending, and given back in a later one if it then fails.
_CLASSIFY = f"""
    UPDATE breaks SET verdict = classified.verdict FROM (
        SELECT line_id, CASE
            WHEN is_disputed AND {_REFUND_OR_CHARGEBACK}
                AND sum(amount_paise) OVER of_sale = 0 AND sum(ours_paise) OVER of_sale = 0 THEN 'undone'
            WHEN ours_paise <> 0 THEN 'amount_differs'
            WHEN kind = 'adjustment' THEN 'adjustment'
            WHEN kind = 'unreadable' THEN CASE WHEN {_IS_READ_SINCE} THEN 'undone' ELSE 'unreadable' END
            WHEN checkout_id IS NULL THEN 'unknown'
            WHEN kind = 'payment' THEN CASE WHEN is_captured THEN 'duplicate' ELSE 'unconfirmed' END
            WHEN sum(amount_paise) OVER alike = 0 THEN 'undone'
            WHEN kind = 'refund' AND -sum(amount_paise) OVER alike <= pending_paise THEN 'early'
            WHEN pays_dispute THEN 'beside_dispute'
            WHEN (
                SELECT count(*) FROM journals
                WHERE checkout_id = line.checkout_id AND line_kind_of(kind) = line.kind AND reference = line.reference
            ) > 0 THEN 'duplicate'
            ELSE 'unconfirmed'
        END AS verdict
        FROM breaks AS line LEFT JOIN unnest($1::bigint[], $2::bool[], $3::bool[], $4::bigint[], $5::bool[])
            AS facts ({", ".join(BreakFacts._fields)}) USING (line_id)
        WINDOW
            alike AS (PARTITION BY checkout_id, left(kind, 6), reference, abs(amount_paise)),
            of_sale AS (PARTITION BY checkout_id, {_REFUND_OR_CHARGEBACK}, abs(amount_paise))
    ) AS classified WHERE breaks.line_id = classified.line_id AND breaks.verdict IS DISTINCT FROM classified.verdict
"""
# Verdicts that open no case.
QUIET = "('early', 'undone')"


async def last_matched_line(connection: Connection) -> int:
    line_id: int = await connection.fetchval("SELECT coalesce(max(matched_through), 0) FROM batches")
    return line_id


async def match_lines(connection: Connection, settings: Settings, now: datetime) -> None:
    last_id = await last_matched_line(connection)
    if await connection.fetchval("SELECT max(id) > $1 FROM settlement_lines", last_id):
        await connection.execute(_MATCH_PAYMENTS, last_id, now)
        await check_fees(connection, settings, last_id)
        await connection.execute(
            "UPDATE batches SET matched_through = (SELECT max(id) FROM settlement_lines) WHERE NOT is_booked"
        )
    if not await connection.fetchval("SELECT EXISTS (SELECT FROM breaks)"):
        return
    await connection.execute(_pair_off("kind, reference, amount_paise"))
    async for found in with_attempts(connection, _WITHOUT_CHECKOUTS):
        line_ids, checkout_ids = (
            [line["line_id"] for line, _ in found],
            [each.checkout_id for _, each in found],
        )
        await connection.execute(_SET_CHECKOUTS, line_ids, checkout_ids)
    await connection.execute(_pair_off("kind, checkout_id, amount_paise", only="reference IS NULL"))
    await connection.execute(
        _pair_off("checkout_id, amount_paise", only=f"{_REFUND_OR_CHARGEBACK} AND line_id = ANY($1)"),
        [each.line_id for each in await facts_of_breaks(connection) if each.is_disputed],
    )
    await connection.execute(_pair_off("kind, reference"))
    # Cashfree names no dispute, and may debit one for more than its amount.
    await connection.execute(
        _pair_off("kind, checkout_id", only="reference IS NULL AND kind ^@ 'chargeback'")
    )
    await connection.execute(_CLEAR_OPENING)
    await match_adjustments(connection, settings)
    facts = await facts_of_breaks(connection)
    await connection.execute(
        _CLASSIFY, *([getattr(each, name) for each in facts] for name in BreakFacts._fields)
    )


def _pair_off(shared: str, only: str = "true") -> str:
    """SQL to pair breaks and receivables that have these columns in common, the oldest on each side first."""
    key = f"provider, {shared}"
    ours_only = "true" if "kind" in shared else "kind <> 'payment'"
    return f"""
        WITH pairs AS (
            SELECT line_id, batch, journal_id, ours_amount, ours_amount = their_amount AS is_exact, ours_checkout
            FROM (
                SELECT line_id, batch, amount_paise AS their_amount, {key},
                       row_number() OVER (PARTITION BY {key} ORDER BY batch, line_id)
                FROM breaks AS line WHERE ours_paise = 0 AND {only}
            ) AS theirs JOIN (
                SELECT journal_id, amount_paise AS ours_amount, checkout_id AS ours_checkout, {key},
                       row_number() OVER (PARTITION BY {key} ORDER BY journal_id)
                FROM receivables WHERE {ours_only} AND ({key}) IN (SELECT {key} FROM breaks)
            ) AS ours USING ({key}, row_number)
        ), cleared AS (
            DELETE FROM receivables WHERE journal_id IN (SELECT journal_id FROM pairs)
        ), recorded AS (
            INSERT INTO settled SELECT journal_id, line_id, batch FROM pairs
        ), resolved AS (
            DELETE FROM breaks WHERE line_id IN (SELECT line_id FROM pairs WHERE is_exact)
        ), differing AS (
            UPDATE breaks SET ours_paise = ours_amount, checkout_id = ours_checkout
            FROM pairs WHERE breaks.line_id = pairs.line_id AND NOT is_exact
        )
        UPDATE batches SET is_booked = false WHERE number IN (SELECT batch FROM pairs)
    """

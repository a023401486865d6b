"""Taking batches back to where they were before anything was matched or booked."""

from collections.abc import Sequence

from ekbaar.backoffice.recon.matching_settlements.batches import Batch, unwind
from ekbaar.backoffice.recon.matching_settlements.lines import last_matched_line
from ekbaar.backoffice.recon.withdrawing import lines
from ekbaar.backoffice.recon.withdrawing.reverser import Reversing
from ekbaar.ledger.reversals import list_unreversed_journals

_COLUMNS = """
    batch, event_id, kind, reference, handle, amount_paise, fee_paise, gst_paise, billed_paise, unexplained_paise,
    occurred_on, method, note, row, original_id
"""

# Matching takes each line once, in the order of their ids. So those that stay are stored anew.
_RESTORE = f"""
    WITH gone AS MATERIALIZED (DELETE FROM settlement_lines WHERE batch = $1 RETURNING *)
    INSERT INTO settlement_lines (repeat, {_COLUMNS})
    SELECT row_number() OVER (PARTITION BY event_id, kind ORDER BY repeat), {_COLUMNS}
    FROM gone WHERE original_id <> $2 ORDER BY id
"""
_RESET = """
    UPDATE batches SET
        (lines, gross_paise, fee_paise, gst_paise, billed_paise, unexplained_paise) = (
            SELECT count(*), coalesce(sum(amount_paise), 0), coalesce(sum(fee_paise), 0), coalesce(sum(gst_paise), 0),
                   coalesce(sum(billed_paise), 0), coalesce(sum(unexplained_paise), 0)
            FROM settlement_lines WHERE batch = $1
        ),
        is_reversed = is_reversed AND NOT $2, opening_paise = 0, collected_paise = 0, received_paise = 0,
        misfeed_lines = 0, overpaid_paise = 0, misfeed_example = NULL, restatement = NULL,
        booked = '[]', journals = 0, is_booked = false
    WHERE number = $1
"""
# A batch that is deleted may be the one that remembers how far matching has come.
_KEEP_WATERMARK = """
    UPDATE batches SET matched_through = $1 WHERE number = (SELECT max(number) FROM batches)
"""


async def reset(reversing: Reversing, batch: Batch, original_id: str, *, is_reversal_undone: bool) -> None:
    """It loses that file's lines, its journals and its credits at the bank, which the next run matches again."""
    connection = reversing.connection
    credits_ = await connection.fetch(
        "SELECT id FROM bank_lines WHERE about = $1 AND outcome = 'batch'", batch.id
    )
    await lines.reopen(reversing, [line_id for (line_id,) in credits_])
    journals = await list_unreversed_journals(connection, [batch.id])
    await reversing.reverse([each for each in journals if each.key.split(":")[1] == batch.provider])
    await unwind(connection, batch.number)
    await connection.execute(
        "UPDATE receivables SET reopened_from = NULL WHERE reopened_from = $1", batch.number
    )
    await connection.execute(_RESTORE, batch.number, original_id)
    await connection.execute(_RESET, batch.number, is_reversal_undone)


async def delete_empty(reversing: Reversing, batches: Sequence[Batch]) -> None:
    connection = reversing.connection
    watermark = await last_matched_line(connection)
    await connection.execute(
        "DELETE FROM batches WHERE number = ANY($1) AND lines = 0", [each.number for each in batches]
    )
    await connection.execute(_KEEP_WATERMARK, watermark)


async def fetch_again(reversing: Reversing, batches: Sequence[Batch]) -> None:
    """The aggregator's API may have given the same lines or facts, and left no trace since they were known."""
    for batch in batches:
        await reversing.connection.execute(
            """
            UPDATE settlement_pulls SET through = least(through, greatest(
                $2::date, (SELECT ist_day(recorded_at) FROM journals ORDER BY id LIMIT 1) - 7
            ) - 1), fetched = array_remove(fetched, $2) WHERE provider = $1
            """,
            batch.provider,
            batch.settled_on,
        )

"""Reset batches to their state before anything was matched or booked."""

from collections.abc import Sequence

from ekbaar.backoffice.recon.matching_bank.lines import PROVIDER_OF_LINE
from ekbaar.backoffice.recon.matching_settlements.batches import Batch, unwind
from ekbaar.backoffice.recon.matching_settlements.lines import last_matched_line
from ekbaar.backoffice.recon.withdrawing import lines
from ekbaar.backoffice.recon.withdrawing.reverser import Reverser
from ekbaar.ledger.reversals import list_unreversed_journals

_COLUMNS = """
    batch, event_id, kind, reference, handle, amount_paise, fee_paise, gst_paise, billed_paise, unexplained_paise,
    occurred_on, method, note, row, source_file_id
"""

# Matching reads each line once, in id order. So the lines that stay are inserted again, with new ids.
_REINSERT_LINES = f"""
    WITH gone AS MATERIALIZED (DELETE FROM settlement_lines WHERE batch = $1 RETURNING *)
    INSERT INTO settlement_lines (repeat, {_COLUMNS})
    SELECT row_number() OVER (PARTITION BY event_id, kind ORDER BY repeat), {_COLUMNS}
    FROM gone WHERE source_file_id <> $2 ORDER BY id
"""
_CREDITS = (
    f"SELECT id FROM bank_lines AS line WHERE about = $2 AND outcome = 'batch' AND {PROVIDER_OF_LINE} = $1"
)

_RESET = """
    UPDATE batches SET
        (lines, gross_paise, fee_paise, gst_paise, billed_paise, unexplained_paise) = (
            SELECT count(*), coalesce(sum(amount_paise), 0), coalesce(sum(fee_paise), 0), coalesce(sum(gst_paise), 0),
                   coalesce(sum(billed_paise), 0), coalesce(sum(unexplained_paise), 0)
            FROM settlement_lines WHERE batch = $1
        ),
        is_reversed = is_reversed AND NOT $2, opening_paise = 0, collected_paise = 0, received_paise = 0,
        fee_mismatch_lines = 0, overpaid_paise = 0, fee_mismatch_example = NULL, restatement = NULL,
        booked = '[]', journals = 0, is_booked = false
    WHERE number = $1
"""
# A deleted batch may be the one that holds matching's watermark.
_KEEP_WATERMARK = """
    UPDATE batches SET matched_through = $1 WHERE number = (SELECT max(number) FROM batches)
"""


async def reset(reverser: Reverser, batch: Batch, file_id: str, *, is_reversal_undone: bool) -> None:
    """Remove that file's lines from the batch, reverse its journals and unmatch its bank credits."""
    connection = reverser.connection
    credits_ = await connection.fetch(_CREDITS, *batch.key)
    await lines.reopen(reverser, [line_id for (line_id,) in credits_])
    journals = await list_unreversed_journals(connection, [batch.id])
    await reverser.reverse([each for each in journals if each.key.split(":")[1] == batch.provider])
    await unwind(connection, batch.number)
    await connection.execute(
        "UPDATE receivables SET reopened_from = NULL WHERE reopened_from = $1", batch.number
    )
    await connection.execute(_REINSERT_LINES, batch.number, file_id)
    await connection.execute(_RESET, batch.number, is_reversal_undone)


async def delete_empty(reverser: Reverser, batches: Sequence[Batch]) -> None:
    connection = reverser.connection
    watermark = await last_matched_line(connection)
    await connection.execute(
        "DELETE FROM batches WHERE number = ANY($1) AND lines = 0", [each.number for each in batches]
    )
    await connection.execute(_KEEP_WATERMARK, watermark)


async def fetch_again(reverser: Reverser, batches: Sequence[Batch]) -> None:
    """The API may have given the same lines, which were then skipped as duplicates, so fetch those days again."""
    for batch in batches:
        await reverser.connection.execute(
            """
            UPDATE settlement_pulls SET through = least(through, greatest(
                $2::date, (SELECT ist_day(recorded_at) FROM journals ORDER BY id LIMIT 1) - 7
            ) - 1), fetched = array_remove(fetched, $2) WHERE provider = $1
            """,
            batch.provider,
            batch.settled_on,
        )

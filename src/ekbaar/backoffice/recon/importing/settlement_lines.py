"""Store an aggregator's batches and settlement lines, the same way whether they came from a file or its API.

A stored line never changes: the trigger `as_the_aggregator_gave_it` on `settlement_lines` refuses updates.
"""

import csv
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import TextIOWrapper
from tempfile import TemporaryFile
from typing import BinaryIO, cast

from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import as_json
from ekbaar.providers.interface.settlements import LineKind, SettlementBatch, SettlementItem


@dataclass(slots=True)
class Spool:
    """Buffers lines on disk until their source has been read to the end, so memory use stays flat."""

    file: TextIOWrapper
    lines: int = 0
    batches: dict[str, SettlementBatch] = field(default_factory=dict)

    def add(self, items: Iterable[SettlementItem]) -> None:
        write = csv.writer(self.file).writerow
        for each in items:
            if isinstance(each, SettlementBatch):
                self.batches[each.id] = each
                continue
            self.lines += 1
            is_payment = each.kind is LineKind.PAYMENT
            write((
                each.batch_id, each.kind, each.event_id,
                each.charge_id if is_payment else each.refund_id or each.dispute_id,
                each.order_id or each.charge_id,
                each.amount_paise, each.fee_paise, each.gst_paise, each.billed_paise, each.unexplained_paise,
                each.occurred_on, each.method, each.note, each.row,
            ))  # fmt: skip


@contextmanager
def open_spool() -> Iterator[Spool]:
    with TemporaryFile("w+", encoding="utf-8", newline="") as file:
        yield Spool(file)


# `reference` is the aggregator's id for the payment, refund or dispute. `handle` is its id for the order, or else
# for the payment, and is how a line with an unknown reference finds its checkout.
_INCOMING = """
    CREATE TEMPORARY TABLE incoming (
        batch_id text COLLATE "C", kind text COLLATE "C", event_id text COLLATE "C", reference text, handle text,
        amount_paise bigint, fee_paise bigint, gst_paise bigint, billed_paise bigint, unexplained_paise bigint,
        occurred_on date, method text, note text, row int
    ) ON COMMIT DROP
"""

# Sources are merged, since each lacks something: a file has no total, and only a later response shows a reversal.
_SAVE_BATCHES = """
    INSERT INTO batches AS known
        (provider, id, utr, settled_on, stated_paise, own_fee_paise, own_gst_paise, is_reversed)
    SELECT $1, id, upper(utr), settled_on, amount_paise, fee_paise, gst_paise, is_reversed
    FROM json_to_recordset($2) AS given (
        id text, utr text, settled_on date, amount_paise bigint, fee_paise bigint, gst_paise bigint, is_reversed bool
    )
    ORDER BY settled_on, id
    ON CONFLICT (id, provider) DO UPDATE SET
        utr = coalesce(known.utr, excluded.utr),
        stated_paise = coalesce(excluded.stated_paise, known.stated_paise),
        own_fee_paise = greatest(known.own_fee_paise, excluded.own_fee_paise),
        own_gst_paise = greatest(known.own_gst_paise, excluded.own_gst_paise),
        is_reversed = known.is_reversed OR excluded.is_reversed,
        is_booked = false
    WHERE (known.utr IS NULL AND excluded.utr IS NOT NULL)
       OR known.stated_paise IS DISTINCT FROM coalesce(excluded.stated_paise, known.stated_paise)
       OR excluded.own_fee_paise + excluded.own_gst_paise > known.own_fee_paise + known.own_gst_paise
       OR excluded.is_reversed > known.is_reversed
"""

# A batch that failed before any of its lines was known may be sent again under the same id, with a new UTR.
_RESEND_BATCHES = """
    UPDATE batches SET utr = upper(given.utr), settled_on = given.settled_on, is_reversed = false, is_booked = false
    FROM json_to_recordset($2) AS given (id text, utr text, settled_on date, is_reversed bool)
    WHERE (provider, batches.id) = ($1, given.id) AND batches.is_reversed AND NOT given.is_reversed
      AND lines = 0 AND journals = 0 AND upper(given.utr) <> coalesce(batches.utr, '')
"""

# `event_id` leads because it nearly always decides, and a sort compares its first key most cheaply.
_NUMBERED = """(
    SELECT incoming.*, batches.number AS batch, batches.lines > 0 AS may_be_known, row_number() OVER (
        PARTITION BY event_id, batches.number, kind ORDER BY amount_paise, incoming.fee_paise, row
    ) AS repeat
    FROM incoming JOIN batches ON (batches.id, batches.provider) = (batch_id, $1)
) AS given"""

_SAME_LINE = " AND ".join(
    f"known.{column} = given.{column}" for column in ("batch", "event_id", "kind", "repeat")
)

_NET = "{0}.amount_paise - {0}.fee_paise - {0}.gst_paise + {0}.billed_paise + {0}.unexplained_paise"

_RECORD_RESTATEMENTS = f"""
    UPDATE batches SET restatement = changed.example FROM (
        SELECT DISTINCT ON (given.batch) given.batch, jsonb_build_object(
            'event_id', given.event_id, 'file', $2::text, 'row', given.row,
            'was_paise', ARRAY[known.amount_paise, known.fee_paise, known.gst_paise],
            'now_paise', ARRAY[given.amount_paise, given.fee_paise, given.gst_paise],
            'was_net_paise', {_NET.format("known")}, 'net_paise', {_NET.format("given")}
        ) AS example
        FROM {_NUMBERED}, LATERAL (SELECT * FROM settlement_lines AS known WHERE {_SAME_LINE} LIMIT 1) AS known
        WHERE may_be_known AND (known.amount_paise, known.fee_paise, known.gst_paise, {_NET.format("known")})
                            <> (given.amount_paise, given.fee_paise, given.gst_paise, {_NET.format("given")})
    ) AS changed WHERE number = changed.batch AND restatement IS NULL
"""

_ADD_LINES = f"""
    WITH added AS (
        INSERT INTO settlement_lines (
            batch, event_id, kind, repeat, reference, handle, amount_paise, fee_paise, gst_paise,
            billed_paise, unexplained_paise, occurred_on, method, note, row, source_file_id
        )
        SELECT batch, event_id, kind, repeat, reference, handle, amount_paise, fee_paise, gst_paise,
               billed_paise, unexplained_paise, occurred_on, method, note, row, $2
        FROM {_NUMBERED}
        WHERE NOT may_be_known OR (SELECT id FROM settlement_lines AS known WHERE {_SAME_LINE}) IS NULL
        RETURNING batch, amount_paise, fee_paise, gst_paise, billed_paise, unexplained_paise
    ), sums AS (
        SELECT batch, count(*) AS lines, sum(amount_paise) AS gross, sum(fee_paise) AS fee, sum(gst_paise) AS gst,
               sum(billed_paise) AS billed, sum(unexplained_paise) AS unexplained
        FROM added GROUP BY batch
    ), totalled AS (
        UPDATE batches SET lines = batches.lines + sums.lines, gross_paise = gross_paise + gross,
                           fee_paise = fee_paise + fee, gst_paise = gst_paise + gst,
                           billed_paise = billed_paise + billed, unexplained_paise = unexplained_paise + unexplained,
                           is_booked = false
        FROM sums WHERE number = batch
    )
    SELECT coalesce(sum(lines), 0)::bigint FROM sums
"""


async def save_batches(connection: Connection, provider: str, batches: list[SettlementBatch]) -> None:
    for statement in (_RESEND_BATCHES, _SAVE_BATCHES):
        await connection.execute(statement, provider, as_json(batches))


async def load_and_store(connection: Connection, provider: str, spool: Spool, file_id: str) -> int:
    await load(connection, spool)
    return await store(connection, provider, spool, file_id)


async def load(connection: Connection, spool: Spool) -> None:
    """Copy the lines into the temporary table `incoming`. Changes nothing else."""
    await connection.execute(f"DROP TABLE IF EXISTS pg_temp.incoming; {_INCOMING}")
    spool.file.seek(0)
    await connection.copy_to_table("incoming", source=cast(BinaryIO, spool.file.buffer), format="csv")
    await connection.execute("ANALYZE incoming (batch_id)")


async def store(connection: Connection, provider: str, spool: Spool, file_id: str) -> int:
    """Return how many lines were new. A known line keeps its first figures, and different ones open a case."""
    await save_batches(connection, provider, list(spool.batches.values()))
    if not spool.lines:
        return 0
    if await connection.fetchval(
        "SELECT EXISTS (SELECT FROM batches WHERE provider = $1 AND id = ANY($2) AND lines > 0)",
        provider,
        list(spool.batches),
    ):
        await connection.execute(_RECORD_RESTATEMENTS, provider, file_id)
    added: int = await connection.fetchval(_ADD_LINES, provider, file_id)
    return added

"""Book each settlement batch.

Whenever a batch changes, we work out what the ledger should hold for it and book the difference. So a line that is
explained later leaves suspense by a new journal, and a reversal undoes everything.
"""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Literal

from msgspec import Struct

from ekbaar.core.clock import start_of_day
from ekbaar.core.paging import Page, parse_cursor
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import Table, as_json
from ekbaar.ledger import accounts
from ekbaar.ledger.journals import Journal, Line, credit, debit, net_lines, post, reverse_lines

BatchStatus = Literal["ON_ITS_WAY", "RECEIVED", "DIFFERS", "REVERSED", "BEFORE_MOVING_IN"]


class Batch(Struct, frozen=True, kw_only=True):
    number: int
    provider: str
    id: str
    utr: str | None
    settled_on: date
    stated_paise: int | None
    own_fee_paise: int
    own_gst_paise: int
    is_reversed: bool
    is_history: bool
    lines: int
    gross_paise: int
    fee_paise: int
    gst_paise: int
    billed_paise: int
    unexplained_paise: int
    collected_paise: int
    net_paise: int
    opening_paise: int
    received_paise: int
    booked: tuple[Line, ...]
    journals: int

    @property
    def key(self) -> tuple[str, str]:
        return self.provider, self.id

    @property
    def is_void(self) -> bool:
        return self.is_reversed or self.is_history

    @property
    def sent_paise(self) -> int:
        return self.net_paise if self.stated_paise is None else self.stated_paise


class BatchView(Struct, frozen=True, kw_only=True):
    id: str
    provider: str
    utr: str | None
    settled_on: date
    status: BatchStatus
    lines: int
    gross_paise: int
    fee_paise: int
    gst_paise: int
    billed_paise: int  # fees, GST and refunds that were not taken from it, and are owed to the aggregator
    sent_paise: int
    received_paise: int


BATCHES = Table("batches", Batch, key=("number",))

# What a reversed batch had settled is owed to us again, and may come in another batch. This is the only insert into
# `receivables` outside the trigger `post_entries` on `entries`.
_UNWIND = """
    WITH void AS (
        UPDATE batches SET opening_paise = 0 WHERE number = $1 RETURNING provider
    ), dropped AS (
        DELETE FROM breaks WHERE batch = $1
    ), reopened AS (
        DELETE FROM settled WHERE batch = $1 RETURNING journal_id
    )
    INSERT INTO receivables
        (journal_id, amount_paise, day, reopened_from, provider, kind, reference, checkout_id, cause_id)
    SELECT journal_id, amount_paise, ist_day(posted_at), $1, provider, line_kind_of(kind),
           reference, checkout_id, cause_id
    FROM void, reopened, LATERAL (SELECT * FROM journals WHERE id = journal_id LIMIT 1) AS journal, LATERAL (
        SELECT sum(amount_paise) FILTER (WHERE account ^@ 'provider_receivable:') AS amount_paise
        FROM entries WHERE journal_id = journal.id
    ) AS entry
"""


def batch_view(batch: Batch) -> BatchView:
    return BatchView(
        id=batch.id,
        provider=batch.provider,
        utr=batch.utr,
        settled_on=batch.settled_on,
        status=_status(batch),
        lines=batch.lines,
        gross_paise=batch.gross_paise,
        fee_paise=batch.fee_paise + batch.own_fee_paise,
        gst_paise=batch.gst_paise + batch.own_gst_paise,
        billed_paise=batch.billed_paise,
        sent_paise=batch.sent_paise,
        received_paise=batch.received_paise,
    )


async def list_batches(connection: Connection, cursor: str | None, limit: int) -> Page[BatchView]:
    page = await BATCHES.page(connection, parse_cursor(cursor, bits=31), limit)
    return Page([batch_view(batch) for batch in page.items], page.next_cursor)


async def unwind_void_batches(connection: Connection) -> None:
    await connection.execute(
        """
        UPDATE batches SET is_history = true, is_booked = false
        WHERE settled_on < (SELECT day FROM opening_day) AND NOT is_history
        """
    )
    for batch in await BATCHES.select(connection, "WHERE NOT is_booked AND (is_reversed OR is_history)"):
        await unwind(connection, batch.number)


async def unwind(connection: Connection, number: int) -> None:
    await connection.execute(_UNWIND, number)


async def book_batches(connection: Connection, now: datetime) -> None:
    batches = await BATCHES.select(connection, "WHERE NOT is_booked ORDER BY settled_on, number")
    if not batches:
        return
    rows = await connection.fetch(
        "SELECT batch, sum(amount_paise - ours_paise)::bigint FROM breaks GROUP BY batch"
    )
    unmatched = {row[0]: row[1] for row in rows}
    journals, bookings = [], []
    for batch in batches:
        wanted = _expected_lines(batch, unmatched.get(batch.number, 0))
        if difference := net_lines([*wanted, *reverse_lines(batch.booked)]):
            journals.append(_journal(batch, difference, now))
        bookings.append(
            {"number": batch.number, "booked": wanted, "journals": batch.journals + bool(difference)}
        )
    await post(connection, journals)
    await connection.execute(
        """
        UPDATE batches SET booked = given.booked, journals = given.journals, is_booked = true
        FROM json_to_recordset($1) AS given (number int, booked jsonb, journals int) WHERE batches.number = given.number
        """,
        as_json(bookings),
    )


def _expected_lines(batch: Batch, unmatched_paise: int) -> Sequence[Line]:
    """What the ledger should hold for the batch."""
    if batch.is_void:
        return ()
    return net_lines(
        [
            debit(accounts.settlement_in_transit(batch.provider), batch.sent_paise),
            debit(accounts.PROVIDER_FEES, batch.fee_paise + batch.own_fee_paise),
            debit(accounts.GST_INPUT, batch.gst_paise + batch.own_gst_paise),
            credit(
                accounts.provider_receivable(batch.provider),
                batch.gross_paise + batch.collected_paise - batch.opening_paise - unmatched_paise,
            ),
            credit(accounts.provider_payable(batch.provider), batch.billed_paise - batch.collected_paise),
            credit(accounts.opening_receivable(batch.provider), batch.opening_paise),
            credit(
                accounts.SUSPENSE,
                unmatched_paise + batch.unexplained_paise + batch.sent_paise - batch.net_paise,
            ),
        ]
    )


def _status(batch: Batch) -> BatchStatus:
    if batch.is_void:
        return "BEFORE_MOVING_IN" if batch.is_history else "REVERSED"
    if batch.received_paise == batch.sent_paise:
        return "RECEIVED"
    return "DIFFERS" if batch.received_paise else "ON_ITS_WAY"


def _journal(batch: Batch, lines: tuple[Line, ...], now: datetime) -> Journal:
    kind = (
        "settlement_reversed" if batch.is_void else "settlement_corrected" if batch.journals else "settlement"
    )
    return Journal(
        key=f"{kind}:{batch.provider}:{batch.id}" + (f":{batch.journals + 1}" if batch.journals else ""),
        kind=kind,
        cause_id=batch.id,
        reference=batch.utr,
        occurred_at=now if batch.journals else min(start_of_day(batch.settled_on), now),
        recorded_at=now,
        lines=lines,
    )

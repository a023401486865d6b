"""Reconciliation's three levels: settlement lines, batches and bank lines."""

from datetime import date

from msgspec import Struct

from ekbaar.backoffice.queries.listing import PAGE_ROWS, Listing, fetch_records
from ekbaar.backoffice.recon.matching_bank.lines import IS_OPEN
from ekbaar.backoffice.recon.matching_settlements.batches import Batch
from ekbaar.core.paging import Page
from ekbaar.infra.db.pool import Connection


class BankLine(Struct, frozen=True):
    id: int
    account: str
    day: date
    amount_paise: int  # a credit is positive
    balance_paise: int | None
    utr: str | None
    narration: str
    source_file_id: str
    row: int
    outcome: str | None  # None until a run has processed it
    about: str | None  # the id of what it is matched with


class Break(Struct, frozen=True):
    """A settlement line that did not match cleanly."""

    line_id: int
    batch: int
    provider: str
    kind: str
    reference: str | None
    amount_paise: int
    ours_paise: int
    verdict: str | None
    case_id: str | None


class BatchLine(Struct, frozen=True):
    event_id: str
    kind: str
    reference: str | None
    occurred_on: date | None
    amount_paise: int
    fee_paise: int
    gst_paise: int
    is_matched: bool


_WITH_CASE = "*, (SELECT max(case_id) FROM findings WHERE subject = 'stl_' || line_id) AS case_id"
BREAKS = Listing(Break, "breaks", key="line_id", key_type="bigint", columns=_WITH_CASE)
BATCHES = Listing(Batch, "batches", "batch", key="number", key_type="bigint")
BANK_LINES = Listing(BankLine, "bank_lines", "bank line", key_type="bigint")


async def list_batch_lines(connection: Connection, number: int, cursor: str | None) -> Page[BatchLine]:
    """A page ends with a whole event, since one event can have several lines."""
    query = f"""
        SELECT *, NOT EXISTS (SELECT FROM breaks WHERE line_id = page.id OFFSET 0) AS is_matched FROM (
            SELECT * FROM settlement_lines WHERE batch = $1 AND event_id > $2
            ORDER BY event_id FETCH FIRST {PAGE_ROWS} ROWS WITH TIES
        ) AS page
    """
    found = await fetch_records(connection, BatchLine, query, number, cursor or "")
    return Page(found, found[-1].event_id if len(found) >= PAGE_ROWS else None)


async def list_bank_lines(
    connection: Connection, cursor: str | None, account: str | None, *, only_open: bool
) -> Page[BankLine]:
    return await BANK_LINES.page(connection, cursor, IS_OPEN if only_open else "true", account=account)


async def list_matched_bank_lines(
    connection: Connection, subject: str, utr: str | None = None
) -> list[BankLine]:
    """The lines that are matched with a batch, a payout or a bank file. Batches that share a UTR share a line."""
    return await fetch_records(
        connection,
        BankLine,
        "SELECT * FROM bank_lines WHERE about = $1 OR (utr = $2 AND outcome = 'batch') ORDER BY id",
        subject,
        utr,
    )

"""Reconciliation's three levels: settlement lines, batches and bank lines."""

from datetime import date

from msgspec import Struct

from ekbaar.backoffice.queries.listing import PAGE_ROWS, below_number, fetch, sift
from ekbaar.backoffice.recon.matching_bank.lines import IS_OPEN
from ekbaar.backoffice.recon.matching_settlements.batches import Batch
from ekbaar.core.errors import NotFound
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
    original_id: str
    row: int
    outcome: str | None  # None until a run has looked at it
    about: str | None


class Break(Struct, frozen=True):
    """A settlement line that is not simply matched."""

    line_id: int
    batch: int
    provider: str
    kind: str
    reference: str | None
    amount_paise: int
    ours_paise: int
    checkout_id: str | None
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


async def breaks(connection: Connection, cursor: str | None) -> Page[Break]:
    columns = "*, (SELECT max(case_id) FROM findings WHERE subject = 'stl_' || line_id) AS case_id"
    return await sift(connection, Break, "breaks", below_number(cursor), key="line_id", columns=columns)


async def batches(connection: Connection, cursor: str | None, provider: str | None) -> Page[Batch]:
    return await sift(
        connection, Batch, "batches", below_number(cursor), key="number", equal={"provider": provider}
    )


async def batch(connection: Connection, number: int) -> Batch:
    for found in await fetch(connection, Batch, "SELECT * FROM batches WHERE number = $1::bigint", number):
        return found
    raise NotFound("batch", str(number))


async def lines_of_batch(connection: Connection, number: int, cursor: str | None) -> Page[BatchLine]:
    """A page ends with a whole event, since one event can have several lines."""
    found = await fetch(
        connection,
        BatchLine,
        f"""
        SELECT *, NOT EXISTS (SELECT FROM breaks WHERE line_id = page.id OFFSET 0) AS is_matched FROM (
            SELECT * FROM settlement_lines WHERE batch = $1 AND event_id > $2
            ORDER BY event_id FETCH FIRST {PAGE_ROWS} ROWS WITH TIES
        ) AS page
        """,
        number,
        cursor or "",
    )
    return Page(found, found[-1].event_id if len(found) >= PAGE_ROWS else None)


async def bank_lines(
    connection: Connection, cursor: str | None, account: str | None, *, only_open: bool
) -> Page[BankLine]:
    among = IS_OPEN if only_open else "true"
    return await sift(
        connection, BankLine, "bank_lines", below_number(cursor), among=among, equal={"account": account}
    )


async def bank_line(connection: Connection, line_id: int) -> BankLine:
    for found in await fetch(connection, BankLine, "SELECT * FROM bank_lines WHERE id = $1", line_id):
        return found
    raise NotFound("bank line", str(line_id))


async def bank_lines_about(connection: Connection, subject: str, utr: str | None = None) -> list[BankLine]:
    """Those matched with a batch or a payout. Batches that share a UTR share a line."""
    return await fetch(
        connection,
        BankLine,
        "SELECT * FROM bank_lines WHERE about = $1 OR (utr = $2 AND outcome = 'batch') ORDER BY id",
        subject,
        utr,
    )

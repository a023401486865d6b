"""The entries that add up to a flow of money in the rollups: those of aggregators and banks, by kind of journal."""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.backoffice.queries import listing
from ekbaar.backoffice.queries.listing import PartialPage, fetch_records
from ekbaar.backoffice.rollups.totals import KINDS, Flow
from ekbaar.core.paging import Page, to_page
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import as_dict
from ekbaar.infra.db.shards.queries import fetch_all
from ekbaar.ledger.balances import list_balances
from ekbaar.ledger.positions import JOURNAL_GROUP, Position
from ekbaar.ledger.statements import Period, parse_position

_AGGREGATORS, _BANKS = "provider_receivable:", "bank:"
_PREFIXES = {Flow.IN: (_AGGREGATORS,), Flow.SELLERS: (_BANKS,)}
# They come from the settings, so there are only a few.
_MAX_ACCOUNTS = 100
_NEWEST_FIRST = "ORDER BY posted_at DESC, journal_id DESC, line DESC"
_ORDER_IDS = """
    SELECT id, order_id FROM shard.checkouts WHERE id = ANY($1)
    UNION ALL SELECT id, (SELECT order_id FROM shard.checkouts WHERE id = checkout_id) FROM shard.refunds
    WHERE id = ANY($1)
"""


class FlowEntry(Struct, frozen=True):
    journal_id: int
    line: int
    posted_at: datetime
    account: str
    amount_paise: int  # a debit is positive
    kind: str
    cause_id: str
    name: str | None  # the order's id, or the seller's name
    about_id: str | None  # the checkout's, or that of the refund that a payout pays


async def list_flow(
    connection: Connection, flow: Flow, period: Period, cursor: str | None
) -> Page[FlowEntry]:
    """Newest first. The connection must be a `snapshot_by_key`."""
    accounts = [
        each.account
        for prefix in _PREFIXES.get(flow, (_AGGREGATORS, _BANKS))
        for each in (await list_balances(connection, prefix, None, _MAX_ACCOUNTS)).items
    ]
    start, end = period.bounds()
    arguments = (accounts, start, *(await parse_position(connection, cursor) if cursor else (end, 0, 0)))
    scan_rows, page_rows = listing.MAX_SCAN_ROWS, listing.PAGE_ROWS
    query = f"""
        SELECT page.*,
            (SELECT (SELECT name FROM sellers WHERE id = seller_id) FROM payouts WHERE id = page.cause_id) AS name,
            coalesce(checkout_id, (SELECT refund_id FROM payouts WHERE id = page.cause_id)) AS about_id
        FROM (
            SELECT entry.*, journal.* FROM ({_select_entries(scan_rows)}) AS entry, LATERAL (
                SELECT tallied_kind(kind, id, posted_at) AS kind, cause_id, checkout_id FROM journals
                WHERE id = journal_id AND posted_at = entry.posted_at LIMIT 1
            ) AS journal WHERE kind = ANY($6) {_NEWEST_FIRST} LIMIT {page_rows + 1}
        ) AS page {_NEWEST_FIRST}
    """
    found = await fetch_records(connection, FlowEntry, query, *arguments, KINDS[flow])
    rows = await fetch_all(connection, _ORDER_IDS, [each.about_id for each in found])
    order_ids = as_dict(rows)
    found = [replace(each, name=order_ids.get(each.about_id, each.name)) for each in found]
    if len(found) <= page_rows:
        query = (
            f"SELECT journal_id, line FROM ({_select_entries(scan_rows + 1)}) AS entry OFFSET {scan_rows - 1}"
        )
        if len(edge := await connection.fetch(query, *arguments)) > 1:
            return PartialPage(found, "{}-{}".format(*edge[0]))
    return to_page(found, page_rows, lambda each: f"{each.journal_id}-{each.line}")


def _select_entries(limit: int) -> str:
    """Of the accounts $1, from the time $2, and before the position $3 to $5. It uses the index as a statement does."""
    return f"""
        SELECT entry.* FROM unnest($1::text[]) AS wanted, LATERAL (
            SELECT posted_at, journal_id, line, account, amount_paise FROM entries
            WHERE account = wanted AND posted_at >= $2 AND {Position("$3", "$4", "$5").entries("<")}
            ORDER BY posted_at DESC, {JOURNAL_GROUP} DESC FETCH FIRST (SELECT {limit}) ROWS WITH TIES
        ) AS entry {_NEWEST_FIRST} LIMIT {limit}
    """

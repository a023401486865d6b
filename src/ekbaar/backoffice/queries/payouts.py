"""Lists of sellers, payout runs and payouts."""

from datetime import date, datetime

from msgspec import Struct

from ekbaar.backoffice.queries import listing
from ekbaar.backoffice.queries.listing import (
    AFTER_ALL_IDS,
    PAGE_ROWS,
    fetch_records,
    filtered_page,
    numeric_bound,
)
from ekbaar.backoffice.queries.search import name_query
from ekbaar.core.clock import end_of_day
from ekbaar.core.errors import NotFound
from ekbaar.core.paging import Page, to_page
from ekbaar.infra.access.audit_log import TrailEntry, list_audit_log
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.balances import cached_balance_sql
from ekbaar.payments.records import SellerOrder
from ekbaar.payouts.pauses import PAUSES, Pause
from ekbaar.payouts.records import BANK_ACCOUNTS, RUNS, BankAccountView, Payout, Run, account_view

_WITH_NAME = "*, (SELECT name FROM sellers WHERE id = seller_id) AS seller_name"


class SellerRow(Struct, frozen=True):
    id: str
    name: str
    held_paise: int
    payable_paise: int
    account_status: str | None
    hold_until: datetime | None
    is_paused: bool


class PayoutRow(Payout, frozen=True, kw_only=True):
    serial: int
    seller_name: str | None


async def list_sellers(
    connection: Connection, cursor: str | None, name: str | None, *, only_paused: bool
) -> Page[SellerRow]:
    """In order of id."""
    query = name_query(name or "")
    by_name = "to_tsvector('simple', name) @@ to_tsquery('simple', $2)" if query else "$2::text IS NULL"
    pauses = f"SELECT id FROM payout_pauses WHERE id > $1 ORDER BY id LIMIT {listing.MAX_SCAN_ROWS}"
    paused = f"id = ANY(ARRAY({pauses}))" if only_paused else "true"
    # The LIMIT is an optimisation fence. Without it, a rare name would be found by scanning all sellers in id order.
    fence = f"LIMIT {listing.MAX_SCAN_ROWS}" if query else ""
    found = await fetch_records(
        connection,
        SellerRow,
        f"""
        SELECT seller.id, name, -{cached_balance_sql("'seller_held:' || seller.id")} AS held_paise,
               -{cached_balance_sql("'seller_payable:' || seller.id")} AS payable_paise,
               account.status AS account_status, account.hold_until,
               EXISTS (SELECT FROM payout_pauses WHERE id = seller.id OFFSET 0) AS is_paused
        FROM (
            SELECT * FROM (SELECT id, name FROM sellers WHERE {by_name} AND {paused} {fence}) AS named
            WHERE id > $1 ORDER BY id LIMIT {PAGE_ROWS + 1}
        ) AS seller LEFT JOIN bank_accounts AS account ON seller_id = seller.id AND is_current
        ORDER BY seller.id
        """,
        cursor or "",
        query,
    )
    return to_page(found, PAGE_ROWS, lambda row: row.id)


async def list_held_orders(connection: Connection, seller_id: str) -> Page[SellerOrder]:
    condition = "seller_id = $2 AND hold_reason IS NOT NULL"
    return await filtered_page(
        connection, SellerOrder, "seller_orders", AFTER_ALL_IDS, condition=condition, arguments=[seller_id]
    )


async def find_pause(connection: Connection, subject: str) -> Pause | None:
    return next(iter(await PAUSES.select(connection, "WHERE id = $1", subject)), None)


async def get_bank_account(connection: Connection, account_id: str) -> BankAccountView:
    for account in await BANK_ACCOUNTS.select(connection, "WHERE id = $1", account_id):
        return account_view(account)
    raise NotFound("bank account", account_id)


async def list_runs(connection: Connection, cursor: str | None) -> Page[Run]:
    return await filtered_page(connection, Run, "payout_runs", cursor or AFTER_ALL_IDS)


async def get_run(connection: Connection, run_id: str) -> Run:
    for found in await RUNS.select(connection, "WHERE id = $1", run_id):
        return found
    raise NotFound("payout run", run_id)


async def upper_bound(connection: Connection, cursor: str | None, until: date | None) -> int:
    """The serial that a page of payouts starts below: the cursor, or else the first after a day."""
    if cursor or until is None:
        return numeric_bound(cursor)
    first_after: int | None = await connection.fetchval(
        "SELECT serial FROM payouts WHERE created_at >= $1 ORDER BY created_at, serial LIMIT 1",
        end_of_day(until),
    )
    return first_after or numeric_bound(None)


async def list_payouts(
    connection: Connection, start: int, status: str | None, seller_id: str | None
) -> Page[PayoutRow]:
    condition = "status IN ('FAILED', 'RETURNED')" if status in ("FAILED", "RETURNED") else "true"
    return await filtered_page(
        connection,
        PayoutRow,
        "payouts",
        start,
        key="serial",
        columns=_WITH_NAME,
        condition="seller_id = $2" if seller_id else condition,
        arguments=[seller_id] if seller_id else [],
        filters={"status": status},
    )


async def list_file_payouts(
    connection: Connection, file_id: str, cursor: str | None, status: str | None
) -> Page[PayoutRow]:
    return await filtered_page(
        connection,
        PayoutRow,
        "payouts",
        numeric_bound(cursor),
        key="serial",
        columns=_WITH_NAME,
        condition="bank_file_id = $2",
        arguments=[file_id],
        filters={"status": status},
    )


async def list_downloads(connection: Connection, file_id: str) -> list[TrailEntry]:
    """Newest first. They are operator actions, which the audit log files under `deeds`."""
    entries = (await list_audit_log(connection, file_id, None, PAGE_ROWS)).items
    return [each for each in entries if each.subject == "deeds"]


async def list_run_payouts(
    connection: Connection, run_id: str, cursor: str | None, status: str | None
) -> Page[PayoutRow]:
    return await filtered_page(
        connection,
        PayoutRow,
        "payouts",
        cursor or AFTER_ALL_IDS,
        key="seller_id",
        columns=_WITH_NAME,
        condition="run_id = $2",
        arguments=[run_id],
        filters={"status": status},
    )

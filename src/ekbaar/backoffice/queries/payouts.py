"""Lists of sellers, payout runs and payouts."""

from datetime import date, datetime

from msgspec import Struct

from ekbaar.backoffice.queries import listing
from ekbaar.backoffice.queries.listing import PAGE_ROWS, Listing, ShardedListing, fetch_records
from ekbaar.backoffice.queries.search import name_query
from ekbaar.core.clock import end_of_day
from ekbaar.core.errors import NotFound
from ekbaar.core.paging import Page, to_page
from ekbaar.infra.access.audit_log import TrailEntry, list_audit_log
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.balances import cached_balance_sql
from ekbaar.payments.records import SellerOrder
from ekbaar.payouts.pauses import PAUSES, Pause
from ekbaar.payouts.records import BANK_ACCOUNTS, BankAccountView, Payout, Run, account_view
from ekbaar.payouts.runs.left_out import LeftOut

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


class LeftOutRow(LeftOut, frozen=True):
    seller_name: str


class RunResults(Struct, frozen=True):
    """Counts of a run's payouts, each capped at `MAX_COUNT`."""

    pending: int
    undone: int  # failed or returned


RUNS = Listing(Run, "payout_runs", "payout run")
_PAYOUTS = Listing(PayoutRow, "payouts", key="serial", key_type="bigint", columns=_WITH_NAME)
_PAYOUTS_BY_SELLER = Listing(PayoutRow, "payouts", key="seller_id", columns=_WITH_NAME)
_ORDERS = ShardedListing(Listing(SellerOrder, "shard.seller_orders"))


async def list_sellers(
    connection: Connection, cursor: str | None, name: str | None, *, only_paused: bool
) -> Page[SellerRow]:
    """In order of id."""
    tsquery = name_query(name or "")
    by_name = "to_tsvector('simple', name) @@ to_tsquery('simple', $2)" if tsquery else "$2::text IS NULL"
    pauses = f"SELECT id FROM payout_pauses WHERE id > $1 ORDER BY id LIMIT {listing.MAX_SCAN_ROWS}"
    paused = f"id = ANY(ARRAY({pauses}))" if only_paused else "true"
    # The LIMIT is an optimisation fence. Without it, a rare name would be found by scanning all sellers in id order.
    fence = f"LIMIT {listing.MAX_SCAN_ROWS}" if tsquery else ""
    query = f"""
        SELECT seller.id, name, -{cached_balance_sql("'seller_held:' || seller.id")} AS held_paise,
               -{cached_balance_sql("'seller_payable:' || seller.id")} AS payable_paise,
               account.status AS account_status, account.hold_until,
               EXISTS (SELECT FROM payout_pauses WHERE id = seller.id OFFSET 0) AS is_paused
        FROM (
            SELECT * FROM (SELECT id, name FROM sellers WHERE {by_name} AND {paused} {fence}) AS named
            WHERE id > $1 ORDER BY id LIMIT {PAGE_ROWS + 1}
        ) AS seller LEFT JOIN bank_accounts AS account ON seller_id = seller.id AND is_current
        ORDER BY seller.id
    """
    found = await fetch_records(connection, SellerRow, query, cursor or "", tsquery)
    return to_page(found, PAGE_ROWS, lambda row: row.id)


async def list_held_orders(connection: Connection, seller_id: str) -> Page[SellerOrder]:
    return await _ORDERS.page(connection, None, "seller_id = $2 AND hold_reason IS NOT NULL", seller_id)


async def find_pause(connection: Connection, subject: str) -> Pause | None:
    return await PAUSES.first(connection, "WHERE id = $1", subject)


async def list_unstoppable(connection: Connection, seller_id: str) -> list[PayoutRow]:
    """The seller's payouts that have no result, and may have left. A pause cannot stop them."""
    filters = {"status": "PENDING", "(sent_at IS NOT NULL)": True}
    return (await _PAYOUTS.page(connection, None, "seller_id = $2", seller_id, **filters)).items


async def total_unstoppable(connection: Connection) -> tuple[int, int]:
    """The count and paise of everybody's, up to `MAX_COUNT` of them."""
    ((count, paise),) = await connection.fetch(
        f"""
        SELECT count(*), coalesce(sum(amount_paise), 0)::bigint FROM (
            SELECT amount_paise FROM payouts WHERE status = 'PENDING' AND sent_at IS NOT NULL
            ORDER BY sent_at LIMIT {listing.MAX_COUNT}
        ) AS sent
        """
    )
    return count, paise


async def list_left_out(connection: Connection, run_id: str) -> list[LeftOutRow]:
    query = f"SELECT {_WITH_NAME} FROM left_out_sellers WHERE run_id = $1 ORDER BY reason, amount_paise DESC"
    return await fetch_records(connection, LeftOutRow, query, run_id)


async def count_run_results(connection: Connection, run_id: str) -> RunResults:
    def count(condition: str) -> str:
        some = f"SELECT FROM payouts WHERE run_id = $1 AND {condition} LIMIT {listing.MAX_COUNT}"
        return f"(SELECT count(*) FROM ({some}) AS found)"

    pending, undone = count("status = 'PENDING'"), count("status IN ('FAILED', 'RETURNED')")
    (found,) = await fetch_records(
        connection, RunResults, f"SELECT {pending} AS pending, {undone} AS undone", run_id
    )
    return found


async def get_bank_account(connection: Connection, account_id: str) -> BankAccountView:
    for account in await BANK_ACCOUNTS.select(connection, "WHERE id = $1", account_id):
        return account_view(account)
    raise NotFound("bank account", account_id)


async def list_payouts(
    connection: Connection, cursor: str | None, status: str | None, until: date | None
) -> Page[PayoutRow]:
    if until and not cursor:
        cursor = await connection.fetchval(
            "SELECT serial::text FROM payouts WHERE created_at >= $1 ORDER BY created_at, payouts.serial LIMIT 1",
            end_of_day(until),
        )
    return await _PAYOUTS.page(connection, cursor, _if_undone(status), status=status)


def _if_undone(status: str | None) -> str:
    """Few payouts fail or return, and those have indexes of their own."""
    return "status IN ('FAILED', 'RETURNED')" if status in ("FAILED", "RETURNED") else "true"


async def list_seller_payouts(connection: Connection, seller_id: str, cursor: str | None) -> Page[PayoutRow]:
    return await _PAYOUTS.page(connection, cursor, "seller_id = $2", seller_id)


async def list_file_payouts(
    connection: Connection, file_id: str, cursor: str | None, status: str | None
) -> Page[PayoutRow]:
    return await _PAYOUTS.page(connection, cursor, "bank_file_id = $2", file_id, status=status)


async def list_downloads(connection: Connection, file_id: str) -> list[TrailEntry]:
    """Newest first. They are operator actions, which the audit log files under `deeds`."""
    entries = (await list_audit_log(connection, file_id, None, PAGE_ROWS)).items
    return [each for each in entries if each.subject == "deeds"]


async def list_run_payouts(
    connection: Connection, run_id: str, cursor: str | None, status: str | None
) -> Page[PayoutRow]:
    return await _PAYOUTS_BY_SELLER.page(
        connection, cursor, f"run_id = $2 AND {_if_undone(status)}", run_id, status=status
    )

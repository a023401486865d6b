"""Work queues: cases and approvals for operators, and events for subscribers."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from ekbaar.backoffice.queries import listing
from ekbaar.backoffice.queries.listing import PAGE_ROWS, Listing, fetch_records
from ekbaar.core.paging import Page
from ekbaar.infra.cases.queue import Case
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.events.cursors import select_deliveries
from ekbaar.infra.events.outbox import OLDEST_UNPUBLISHED
from ekbaar.infra.events.subscribers import Delivery, page_deliveries
from ekbaar.providers.inbox.store import OLDEST_UNREAD


class WorkCounts(Struct, frozen=True):
    """What is waiting for one operator. Each count is capped at `MAX_COUNT`."""

    to_check: int
    own_requests: int
    own_cases: int
    unowned_cases: int
    cases: int
    disputes: int
    next_deadline: datetime | None


class Backlog(Struct, frozen=True):
    """One subscriber's undelivered events."""

    id: str
    name: str
    url: str
    waiting: int
    oldest_at: datetime | None
    last_error: str | None


class Lag(Struct, frozen=True):
    """The time of the oldest unprocessed item in each queue, if there is one."""

    unread_webhook_at: datetime | None
    unpublished_event_at: datetime | None


class DeliveryRow(Delivery, frozen=True, kw_only=True):
    type: str
    created_at: datetime


class StoredEvent(Struct, frozen=True):
    id: str
    type: str
    checkout_id: str | None
    seller_id: str | None
    created_at: datetime
    body: Any


EVENTS = Listing(StoredEvent, "events", "event")
_CASES = Listing(Case, "cases")


async def count_work(connection: Connection, operator_id: str) -> WorkCounts:
    cap = listing.MAX_COUNT
    query = f"""
        SELECT * FROM (
            SELECT count(*) FILTER (WHERE maker_id <> $1) AS to_check,
                   count(*) FILTER (WHERE maker_id = $1) AS own_requests
            FROM (SELECT maker_id FROM approvals WHERE decided_at IS NULL ORDER BY id LIMIT {cap}) AS pending
        ) AS approvals, (
            SELECT count(*) FILTER (WHERE owner_id = $1) AS own_cases,
                   count(*) FILTER (WHERE owner_id IS NULL) AS unowned_cases, count(*) AS cases
            FROM (SELECT owner_id FROM cases WHERE resolution IS NULL ORDER BY id LIMIT {cap}) AS open
        ) AS cases, (
            SELECT count(*) AS disputes, min(respond_by) AS next_deadline FROM (
                SELECT respond_by, answer FROM disputes WHERE status = 'OPEN'
                ORDER BY coalesce(respond_by, 'infinity') LIMIT {cap}
            ) AS open WHERE answer IS NULL
        ) AS disputes
    """
    (found,) = await fetch_records(connection, WorkCounts, query, operator_id)
    return found


async def list_cases(
    connection: Connection, cursor: str | None, *, is_open: bool, kind: str | None, owner_id: str | None
) -> Page[Case]:
    """An `owner_id` of "" lists the unassigned cases."""
    filters = {
        "(closed_at IS NULL)": None if is_open else False,
        "kind": kind,
        "coalesce(owner_id, '')": owner_id,
    }
    return await _CASES.page(connection, cursor, "resolution IS NULL" if is_open else "true", **filters)


async def count_open_cases(connection: Connection) -> dict[str, int]:
    rows = await connection.fetch(
        f"""
        SELECT kind, count(*)
        FROM (SELECT kind FROM cases WHERE resolution IS NULL ORDER BY id LIMIT {listing.MAX_SCAN_ROWS}) AS open
        GROUP BY kind ORDER BY kind
        """
    )
    return {row[0]: row[1] for row in rows}


async def list_open_cases(connection: Connection, subject: str) -> list[Case]:
    return await fetch_records(
        connection, Case, "SELECT * FROM cases WHERE subject = $1 AND closed_at IS NULL", subject
    )


async def read_lag(connection: Connection) -> Lag:
    query = f"""
        SELECT ({OLDEST_UNREAD}) AS unread_webhook_at,
               ({OLDEST_UNPUBLISHED}) AS unpublished_event_at
    """
    (found,) = await fetch_records(connection, Lag, query)
    return found


async def list_backlogs(connection: Connection) -> list[Backlog]:
    query = f"""
        SELECT id, name, url, backlog.*
        FROM subscribers JOIN delivery_cursors AS cursor ON subscriber_id = id, LATERAL (
            SELECT count(*) AS waiting, max(last_error) AS last_error,
                   min(created_at) FILTER (WHERE delivered_at IS NULL) AS oldest_at
            FROM ({select_deliveries(only_waiting=True, limit=listing.MAX_COUNT)}) AS due
        ) AS backlog ORDER BY id
    """
    return await fetch_records(connection, Backlog, query)


async def list_deliveries(
    connection: Connection, subscriber_id: str, cursor: str | None, *, only_waiting: bool
) -> Page[DeliveryRow]:
    return await page_deliveries(
        connection, DeliveryRow, subscriber_id, cursor, PAGE_ROWS, only_waiting=only_waiting
    )


async def read_case_suspense(connection: Connection, case: Case) -> int:
    """What the case's difference has put in suspense. A debit is positive."""
    paise = await connection.fetchval(
        "SELECT suspense_paise FROM findings WHERE subject = $1 AND kind = $2", case.subject, case.kind
    )
    return int(paise or 0)

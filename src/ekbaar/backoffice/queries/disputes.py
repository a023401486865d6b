"""Lists of disputes and their evidence, and how many open ones need somebody."""

from datetime import datetime

from msgspec import Struct

from ekbaar.backoffice.queries import listing
from ekbaar.backoffice.queries.listing import (
    PAGE_ROWS,
    Listing,
    ShardedListing,
    fetch_records,
    fetch_records_from_shards,
)
from ekbaar.backoffice.queries.payments import WITH_ORDER
from ekbaar.core.paging import Page, to_page
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.shards.queries import shard_named_by
from ekbaar.payments.records import Dispute


class DisputeRow(Dispute, frozen=True, kw_only=True):
    order_id: str


class EvidenceRow(Struct, frozen=True):
    id: str
    kind: str
    filename: str
    size_bytes: int
    is_sent: bool


class OpenCounts(Struct, frozen=True):
    """How many are in each of `QUEUES`, up to `MAX_COUNT`."""

    unanswered: int
    overdue: int
    refused: int
    waiting: int
    next_deadline: datetime | None  # of those that are unanswered, and not yet overdue


DISPUTES = ShardedListing(Listing(DisputeRow, "shard.disputes", columns=WITH_ORDER))

_UNSENT = "answer ->> 'sent_at' IS NULL"
_REFUSED = "answer ->> 'status' IS NOT DISTINCT FROM 'REFUSED'"
# Conditions on an open dispute. One may meet several.
QUEUES = {
    "unanswered": f"(answer IS NULL OR {_REFUSED})",
    "overdue": f"{_UNSENT} AND respond_by <= now",
    "refused": _REFUSED,
    "waiting": f"answer IS NOT NULL AND {_UNSENT} AND NOT {_REFUSED}",
}
_DEADLINE = "coalesce(respond_by, 'infinity')"


def _open(after: str = "true") -> str:
    """To follow FROM. $1 is the time, which it names `now`."""
    return f"""(
        SELECT *, $1::timestamptz AS now FROM shard.disputes WHERE status = 'OPEN' AND {after}
        ORDER BY {_DEADLINE}, id LIMIT {listing.MAX_SCAN_ROWS}
    ) AS disputes"""


async def list_open(
    connection: Connection, cursor: str | None, queue: str | None, now: datetime
) -> Page[DisputeRow]:
    """By deadline, the nearest first."""
    last = f"SELECT {_DEADLINE}::text FROM shard.disputes WHERE id = $1"
    deadline = await (await shard_named_by(connection, cursor)).fetchval(last, cursor) if cursor else None
    after = f"({_DEADLINE}, id) > (coalesce($3::text, '-infinity')::timestamptz, $2)"
    query = f"""
        SELECT {WITH_ORDER} FROM {_open(after)} WHERE {QUEUES[queue] if queue else "true"}
        ORDER BY {_DEADLINE}, id LIMIT {PAGE_ROWS + 1}
    """
    found = await fetch_records_from_shards(connection, DisputeRow, query, now, cursor or "", deadline)
    found.sort(key=lambda row: (row.respond_by is None, row.respond_by or now, row.id))
    return to_page(found, PAGE_ROWS, lambda row: row.id)


async def count_open(connection: Connection, now: datetime) -> OpenCounts:
    counts = ", ".join(f"count(*) FILTER (WHERE {condition}) AS {name}" for name, condition in QUEUES.items())
    query = f"""
        SELECT {counts}, min(respond_by) FILTER (WHERE {QUEUES["unanswered"]} AND respond_by > now) AS next_deadline
        FROM {_open()}
    """
    found = await fetch_records_from_shards(connection, OpenCounts, query, now)
    return OpenCounts(
        **{name: min(sum(getattr(each, name) for each in found), listing.MAX_COUNT) for name in QUEUES},
        next_deadline=min((each.next_deadline for each in found if each.next_deadline), default=None),
    )


async def list_evidence(connection: Connection, dispute_id: str) -> list[EvidenceRow]:
    query = """
        SELECT id, kind, filename, size_bytes,
               id IN (SELECT unnest(sent_evidence_ids) FROM shard.disputes WHERE id = $1) AS is_sent
        FROM shard.dispute_evidence WHERE dispute_id = $1 ORDER BY id
    """
    return await fetch_records(await shard_named_by(connection, dispute_id), EvidenceRow, query, dispute_id)

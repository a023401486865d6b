"""The audit log about one thing: its own changes, the requests that concern it, and what it did as an operator."""

from collections.abc import Collection

from ekbaar.backoffice.queries.listing import PAGE_ROWS, fetch_records
from ekbaar.core.paging import Page, parse_cursor, to_page
from ekbaar.infra.access.audit_log import TrailEntry
from ekbaar.infra.db.pool import Connection

_NEWEST = f"id < coalesce($3, {2**63 - 1}) ORDER BY id DESC LIMIT {PAGE_ROWS + 1}"
_ABOUT = f"""
    SELECT entry.* FROM (
        SELECT unnest($1::text[]) AS wanted UNION SELECT approval_id FROM approval_subjects WHERE subject_id = ANY($1)
    ) AS subjects, LATERAL (SELECT * FROM trail WHERE subject_id = wanted AND {_NEWEST}) AS entry
    UNION (SELECT * FROM trail WHERE actor ^@ 'operator ' AND actor = 'operator ' || $2 AND {_NEWEST})
    ORDER BY id DESC LIMIT {PAGE_ROWS + 1}
"""


async def list_trail_about(
    connection: Connection, ids: Collection[str], operator_id: str, cursor: str | None
) -> Page[TrailEntry]:
    found = await fetch_records(connection, TrailEntry, _ABOUT, list(ids), operator_id, parse_cursor(cursor))
    return to_page(found, PAGE_ROWS, lambda each: str(each.id))

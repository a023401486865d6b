"""Work queues: cases and approvals for operators."""

from msgspec import Struct

from ekbaar.backoffice.queries import listing
from ekbaar.backoffice.queries.listing import Listing, fetch_records
from ekbaar.core.paging import Page
from ekbaar.infra.cases.queue import Case
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.shards.queries import InShard
from ekbaar.infra.db.shards.router import ShardRouter


class WorkCounts(Struct, frozen=True):
    """What is waiting for one operator. Each count is capped at `MAX_COUNT`."""

    to_check: int
    own_requests: int
    cases: int
    disputes: int


_CASES = Listing(Case, "cases")
_OWNER = "coalesce(owner_id, '')"
_OPEN_OF_OWNER = f"resolution IS NULL AND {_OWNER} = $2"


async def count_work(connection: Connection, shards: ShardRouter, operator_id: str) -> WorkCounts:
    """Every page shows these, so a shard that is down is left out."""
    cap = listing.MAX_COUNT
    query = f"""
        SELECT * FROM (
            SELECT count(*) FILTER (WHERE maker_id <> $1) AS to_check,
                   count(*) FILTER (WHERE maker_id = $1) AS own_requests
            FROM (SELECT maker_id FROM approvals WHERE decided_at IS NULL ORDER BY id LIMIT {cap}) AS pending
        ) AS approvals, (
            SELECT count(*) AS cases FROM (SELECT FROM cases WHERE resolution IS NULL ORDER BY id LIMIT {cap}) AS open
        ) AS cases
    """
    (at_home,) = await connection.fetch(query, operator_id)
    query = f"""
        SELECT count(*) FROM (
            SELECT FROM shard.disputes WHERE status = 'OPEN' ORDER BY id LIMIT {cap}
        ) AS open
    """
    disputes = sum([await InShard(each.shard, connection).fetchval(query) for each in shards.available()])
    return WorkCounts(**at_home, disputes=min(disputes, cap))


async def list_cases(
    connection: Connection, cursor: str | None, *, is_open: bool, kind: str | None, owner_id: str | None
) -> Page[Case]:
    """An `owner_id` of "" lists the unassigned cases."""
    if not is_open:
        return await _CASES.page(
            connection, cursor, "resolution IS NOT NULL", kind=kind, **{_OWNER: owner_id}
        )
    if owner_id is not None:
        return await _CASES.page(connection, cursor, _OPEN_OF_OWNER, owner_id, kind=kind)
    if kind is not None:
        return await _CASES.page(connection, cursor, "resolution IS NULL AND kind = $2", kind)
    return await _CASES.page(connection, cursor, "resolution IS NULL")


async def count_cases_of(connection: Connection, owner_id: str) -> int:
    """The open ones that `list_cases` gives for this owner."""
    return await _CASES.count(connection, None, _OPEN_OF_OWNER, owner_id)


async def count_open_cases(connection: Connection) -> dict[str, int]:
    rows = await connection.fetch(
        f"""
        SELECT kind, count(*)
        FROM (SELECT kind FROM cases WHERE resolution IS NULL ORDER BY kind LIMIT {listing.MAX_SCAN_ROWS}) AS open
        GROUP BY kind ORDER BY kind
        """
    )
    return {row[0]: row[1] for row in rows}


async def list_open_cases(connection: Connection, subject: str) -> list[Case]:
    return await fetch_records(
        connection, Case, "SELECT * FROM cases WHERE subject = $1 AND closed_at IS NULL", subject
    )


async def read_case_suspense(connection: Connection, case: Case) -> int:
    """What the case's difference has put in suspense. A debit is positive."""
    paise = await connection.fetchval(
        "SELECT suspense_paise FROM findings WHERE subject = $1 AND kind = $2", case.subject, case.kind
    )
    return int(paise or 0)

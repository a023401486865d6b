"""Opening, closing and listing cases. At most one is open for each kind and subject.

Closing a `not_settled` case fires the trigger `frees_orders_if_adjusted`, defined in `66_overdue_captures.sql`.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from ekbaar.core.errors import Conflict, NotFound
from ekbaar.core.fields import Note, Request
from ekbaar.core.paging import Page
from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import Connection, Source
from ekbaar.infra.db.rows import Table, as_json


class Case(Struct, frozen=True, kw_only=True):
    id: str
    kind: str
    subject: str  # the id of the object that it is about
    checkout_id: str | None = None
    amount_paise: int | None = None
    summary: str  # what happened, and what to do about it
    ours: Mapping[str, Any] = {}  # what our books say
    theirs: Mapping[str, Any] = {}  # what the other side says
    opened_at: datetime
    closed_at: datetime | None = None
    resolution: str | None = None
    owner_id: str | None = None  # the operator who is working on it


class CaseView(Case, frozen=True, kw_only=True):
    status: Literal["open", "closed"]
    age_seconds: int  # so far, or when it was closed


class CloseRequest(Request):
    note: Note


class CaseClosure(Struct, frozen=True, kw_only=True):
    """Closes the open case of this kind and subject, if there is one."""

    kind: str
    subject: str
    closed_at: datetime
    resolution: str


class CaseClosed(Conflict):
    """The case is closed already. `resolution` says how."""

    code = "case_closed"

    def __init__(self, case: Case) -> None:
        super().__init__(f"Case {case.id} is already closed.", resolution=case.resolution)


_CASES = Table("cases", Case)
_STATUS = {"open": "resolution IS NULL", "closed": "resolution IS NOT NULL", "all": "true"}


def case_view(case: Case, now: datetime) -> CaseView:
    age_seconds = int(((case.closed_at or now) - case.opened_at).total_seconds())
    return CaseView(**asdict(case), status="closed" if case.closed_at else "open", age_seconds=age_seconds)


async def record(connection: Connection, changes: Sequence[Case | CaseClosure]) -> None:
    """Apply the changes in order. Opening a case that is already open changes nothing."""
    for _, group in groupby(changes, key=type):
        batch = list(group)
        openings = [each for each in batch if isinstance(each, Case)]
        await _CASES.insert(connection, openings, "ON CONFLICT DO NOTHING")
        if not openings:
            await connection.execute(
                """
                UPDATE cases SET closed_at = closing.closed_at, resolution = closing.resolution
                FROM json_populate_recordset(NULL::cases, $1) AS closing
                WHERE (cases.kind, cases.subject) = (closing.kind, closing.subject)
                  AND cases.subject = ANY($2) AND cases.closed_at IS NULL
                """,
                as_json(batch),
                [each.subject for each in batch],
            )


async def open_case(
    connection: Connection, runtime: Runtime, kind: str, subject: str, summary: str, **details: Any
) -> None:
    """`details` are other fields of `Case`."""
    case_id, now = runtime.new_id("case"), runtime.now()
    await record(
        connection, [Case(id=case_id, kind=kind, subject=subject, summary=summary, opened_at=now, **details)]
    )


async def close_case(connection: Connection, kind: str, subject: str, resolution: str, now: datetime) -> None:
    await record(connection, [CaseClosure(kind=kind, subject=subject, closed_at=now, resolution=resolution)])


async def revise(connection: Connection, cases: Sequence[Case]) -> None:
    """Update the amount, summary and details of those that are still open."""
    if cases:
        await connection.execute(
            """
            UPDATE cases
            SET amount_paise = new.amount_paise, summary = new.summary, ours = new.ours, theirs = new.theirs
            FROM json_populate_recordset(NULL::cases, $1) AS new
            WHERE cases.id = ANY($2) AND cases.id = new.id AND cases.closed_at IS NULL
              AND (cases.summary, cases.ours, cases.theirs) <> (new.summary, new.ours, new.theirs)
            """,
            as_json(cases),
            [case.id for case in cases],
        )


async def get_case(source: Source, case_id: str) -> Case:
    if case := await _CASES.first(source, "WHERE id = $1", case_id):
        return case
    raise NotFound("case", case_id)


async def with_open_cases(source: Source, checkout_ids: Sequence[str]) -> list[str]:
    # An aggregate, since with `closed_at IS NULL` as a filter the planner may scan the index of all open cases.
    query = """
        SELECT its_id FROM unnest($1::text[]) AS its_id
        WHERE (SELECT bool_or(closed_at IS NULL) FROM cases WHERE checkout_id = its_id)
    """
    return [each for (each,) in await source.fetch(query, checkout_ids)]


async def close_by_hand(connection: Connection, case_id: str, note: str, now: datetime) -> Case:
    """Take a case off the queue. This moves no money, whatever the case is about."""
    close = "UPDATE cases SET closed_at = $2, resolution = $3 WHERE id = $1 AND closed_at IS NULL"
    await connection.execute(close, case_id, now, note)
    case = await get_case(connection, case_id)
    if case.resolution != note:
        raise CaseClosed(case)
    return case


async def list_cases(
    connection: Connection,
    *,
    status: Literal["open", "closed", "all"],
    kind: str | None,
    checkout_id: str | None = None,
    cursor: str | None = None,
    limit: int,
) -> Page[Case]:
    within = "kind" if status == "open" and not checkout_id else None
    return await _CASES.page(
        connection, cursor, limit, where=_STATUS[status], within=within, kind=kind, checkout_id=checkout_id
    )

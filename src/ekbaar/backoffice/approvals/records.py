"""An approval as it is shown, and finding those that concern something."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal

from msgspec import Struct

from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import Table
from ekbaar.ledger.journals import Line

Status = Literal["PENDING", "APPROVED", "REJECTED", "UNCHECKED"]

# Of a seller with years of them. Those that wait come first.
_MOST_SHOWN = 20


class ApprovalView(Struct, frozen=True, kw_only=True):
    id: str
    kind: str
    status: Status = "PENDING"  # UNCHECKED: a refund small enough for one person, and done at once
    reason: str
    summary: str
    lines: list[Line]  # exactly what it books. A debit is positive
    maker_id: str
    checker_id: str | None = None
    note: str | None = None
    result_id: str | None = None  # the payout or refund that it created
    created_at: datetime
    decided_at: datetime | None = None


_VIEWS = Table("approvals", ApprovalView)
# Approvals of which any of $1 is a subject.
CONCERNING = "id = ANY(ARRAY(SELECT approval_id FROM approval_subjects WHERE subject_id = ANY($1)))"


async def approvals_concerning(connection: Connection, ids: Collection[str]) -> list[ApprovalView]:
    clauses = f"WHERE {CONCERNING} ORDER BY decided_at IS NOT NULL, id DESC LIMIT {_MOST_SHOWN}"
    return await _VIEWS.select(connection, clauses, list(ids))

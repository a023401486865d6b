"""Checks every invariant against one snapshot, so live traffic raises no false alarm."""

from collections.abc import Iterable

from msgspec import Struct

from ekbaar.backoffice.audit import ledger, payments, payouts, recon, tampering, tax
from ekbaar.backoffice.audit.chain import ChainHead
from ekbaar.infra.db.pool import Database

INVARIANTS = [each for area in (ledger, payments, tax, payouts, recon, tampering) for each in area.INVARIANTS]

# Enough to see the pattern. The count is of all of them.
_FAULTS_SHOWN = 20


class AuditResult(Struct, frozen=True):
    claim: str
    fault_count: int
    faults: list[str]


async def audit(database: Database, saved_heads: Iterable[ChainHead] = ()) -> list[AuditResult]:
    """The database does the reading, and spills to disk if it must. Only the first few faults are fetched."""
    results = []
    async with database.snapshot() as connection:
        for invariant in (*INVARIANTS, *map(tampering.contains_head, saved_heads)):
            rows = await connection.fetch(
                f"SELECT fault, count(*) OVER () FROM ({invariant.faults}) AS found (fault) ORDER BY 1 LIMIT $1",
                _FAULTS_SHOWN,
            )
            results.append(AuditResult(invariant.claim, rows[0][1] if rows else 0, [row[0] for row in rows]))
    return results

"""Runs every proof against one snapshot, so live traffic raises no false alarm."""

from collections.abc import Iterable

from msgspec import Struct

from ekbaar.backoffice.audit import ledger, payments, payouts, recon, tampering, tax
from ekbaar.backoffice.audit.chain import ChainHead
from ekbaar.infra.db.pool import Database

INVARIANTS = [
    *ledger.INVARIANTS,
    *payments.INVARIANTS,
    *tax.INVARIANTS,
    *payouts.INVARIANTS,
    *recon.INVARIANTS,
    *tampering.INVARIANTS,
]

# Enough to see the pattern. The count is of all of them.
_FAULTS_SHOWN = 20


class AuditResult(Struct, frozen=True):
    claim: str
    fault_count: int
    faults: list[str]


async def audit(database: Database, kept_heads: Iterable[ChainHead] = ()) -> list[AuditResult]:
    """The database does the reading, and spills to disk if it must. Only the first few faults come here."""
    verdicts = []
    async with database.snapshot() as connection:
        for proof in (*INVARIANTS, *map(tampering.still_holds, kept_heads)):
            rows = await connection.fetch(
                f"SELECT fault, count(*) OVER () FROM ({proof.faults}) AS found (fault) ORDER BY 1 LIMIT $1",
                _FAULTS_SHOWN,
            )
            verdicts.append(AuditResult(proof.claim, rows[0][1] if rows else 0, [row[0] for row in rows]))
    return verdicts

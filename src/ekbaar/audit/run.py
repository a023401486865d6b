"""Runs every proof against one snapshot, so live traffic raises no false alarm."""

from msgspec import Struct

from ekbaar.audit import ledger, payments, payouts, recon, tax
from ekbaar.db.pool import Database

PROOFS = [*ledger.PROOFS, *payments.PROOFS, *tax.PROOFS, *payouts.PROOFS, *recon.PROOFS]

# Enough to see the pattern. The count is of all of them.
_FAULTS_SHOWN = 20


class Verdict(Struct, frozen=True):
    claim: str
    fault_count: int
    faults: list[str]


async def audit(database: Database) -> list[Verdict]:
    verdicts = []
    async with database.snapshot() as connection:
        for proof in PROOFS:
            rows = await connection.fetch(
                f"SELECT fault, count(*) OVER () FROM ({proof.faults}) AS found (fault) ORDER BY 1 LIMIT $1",
                _FAULTS_SHOWN,
            )
            verdicts.append(Verdict(proof.claim, rows[0][1] if rows else 0, [row[0] for row in rows]))
    return verdicts

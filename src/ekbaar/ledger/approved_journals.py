"""Which approval booked a journal. A transfer's cause is its UTR, so the journal alone does not say."""

from collections.abc import Sequence

from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.journals import Journal


async def note_approval(connection: Connection, journals: Sequence[Journal]) -> None:
    """Call it in the transaction that approves them."""
    await connection.execute(
        """
        INSERT INTO approved_journals
        SELECT unnest($1::text[]), id FROM approvals WHERE decided_in = pg_current_xact_id() ON CONFLICT DO NOTHING
        """,
        [journal.key for journal in journals],
    )


async def find_approval_id(connection: Connection, journal_key: str) -> str | None:
    approval_id: str | None = await connection.fetchval(
        "SELECT approval_id FROM approved_journals WHERE journal_key = $1", journal_key
    )
    return approval_id

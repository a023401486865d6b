"""Set the day on which the books begin. Reconciliation may have run before the opening balances were booked."""

from datetime import date, datetime

from ekbaar.infra.db.pool import Connection
from ekbaar.ledger import accounts
from ekbaar.ledger.journals import Journal, credit, debit, post


async def set_opening_day(connection: Connection, day: date, now: datetime) -> None:
    """The caller holds the `recon` lock. The next run fetches again, and unwinds any batch before the day."""
    await connection.execute("DELETE FROM settlement_pulls")
    # The bank's credit for an earlier batch was booked as ours, but belongs to the opening receivable.
    received = await connection.fetch(
        "SELECT provider, id, received_paise FROM batches WHERE settled_on < $1 AND received_paise <> 0", day
    )
    journals = [
        Journal(
            key=f"settlement_corrected:{provider}:{batch_id}:opening",
            kind="settlement_corrected",
            cause_id=batch_id,
            occurred_at=now,
            recorded_at=now,
            lines=(
                debit(accounts.settlement_in_transit(provider), paise),
                credit(accounts.opening_receivable(provider), paise),
            ),
        )
        for provider, batch_id, paise in received
    ]
    await post(connection, journals)

"""An aggregator's webhook that says a batch has failed or been returned. The next run unwinds the batch."""

from dataclasses import replace

from ekbaar.backoffice.recon.importing.settlement_lines import save_batches
from ekbaar.backoffice.recon.locks import recon_transaction
from ekbaar.infra.db.pool import Database
from ekbaar.providers.inbox.channels import Applied, Channel, Message
from ekbaar.providers.registry import GATEWAYS

# The batch may since have been resent under the same id. It then has another UTR, or has reached the bank.
_IS_STALE = """
    SELECT coalesce(utr <> upper($3), received_paise > 0) FROM batches WHERE provider = $1 AND id = $2
"""


def with_reversals(channel: Channel, database: Database, provider: str) -> Channel:
    """Extend the gateway's webhook channel to take these too. `database` must be the bulk pool."""
    if (read_reversal := GATEWAYS.load(provider).read_reversal) is None:
        return channel

    async def apply(message: Message) -> Applied | None:
        if (batch := read_reversal(message.body)) is None:
            return await channel.apply(message)
        if not message.is_trusted:
            return None
        message.leave_to_worker()
        async with recon_transaction(database) as connection:
            if await connection.fetchval(_IS_STALE, provider, batch.id, batch.utr):
                return None
            await save_batches(connection, provider, [batch])
        return Applied(batch.id)

    return replace(channel, apply=apply)

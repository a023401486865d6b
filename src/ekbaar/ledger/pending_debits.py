"""Sellers' balances as the payouts' gate must see them, when some refunds may still wait in a shard's outbox.

There is no snapshot across nodes. So the books are read while no drain can change them, and each shard afterwards.
Whatever had committed anywhere by the first read is then in one or the other. Only what is pending against a seller
is counted, so the result is never more than one database would have given at that instant.
"""

from collections.abc import Collection

from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import as_dict
from ekbaar.infra.db.shards.drain_locks import drains_paused
from ekbaar.infra.db.shards.queries import each_shard
from ekbaar.infra.db.shards.router import ShardDiverged
from ekbaar.ledger.checkpoints import Payable, read_payable

_PENDING = """
    SELECT key, sum(value::bigint)::bigint FROM shard.pending_effects, jsonb_each_text(payable_debits)
    WHERE key = ANY($1) GROUP BY 1
"""


async def read_payable_less_pending(
    connection: Connection, seller_ids: Collection[str]
) -> dict[str, Payable]:
    """Raises if any shard cannot be asked, so payouts wait for it."""
    if not (others := (await each_shard(connection))[1:]):
        return await read_payable(connection, seller_ids)
    async with drains_paused(connection):
        payable = await read_payable(connection, seller_ids)
        drains = as_dict(await connection.fetch("SELECT shard, count FROM drains"))
        for shard in others:
            if await shard.fetchval("SELECT count FROM shard.drains") != drains[shard.shard.number]:
                raise ShardDiverged
            for seller_id, paise in await shard.fetch(_PENDING, list(seller_ids)):
                before = payable[seller_id]
                payable[seller_id] = Payable(before.cached_paise - paise, before.proved_paise - paise)
    return payable

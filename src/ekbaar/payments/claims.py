"""Which shard has an order, and which has an idempotency key. The first to claim either at home keeps it.

So an order is one checkout and a key does one thing, whatever shards are added or down. One shard needs no claims.
"""

from collections.abc import Callable, Collection

from ekbaar.core.runtime import Runtime, shard_of
from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.rows import as_dict
from ekbaar.infra.db.shards.queries import HOME, Shard
from ekbaar.infra.db.shards.router import ShardRouter
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.errors import KeyReused

# What shard 0 had before there was another has no claim yet. Each locks in order, so that two cannot deadlock. The
# update changes nothing: it is how a statement returns a claim that was committed while it ran.
_CLAIM_ORDERS = HOME.sql("""
    INSERT INTO order_claims AS claim
    SELECT order_id, coalesce((SELECT 0 FROM shard.checkouts WHERE order_id = wanted.order_id), shard)
    FROM unnest($1::text[], $2::smallint[]) AS wanted (order_id, shard) ORDER BY order_id
    ON CONFLICT (order_id) DO UPDATE SET shard = claim.shard RETURNING order_id, shard
""")
_CLAIM_KEYS = HOME.sql("""
    INSERT INTO key_claims AS claim
    SELECT key, application, coalesce((
        SELECT 0 FROM shard.idempotency_keys WHERE key = wanted.key AND application = wanted.application
    ), $3), $4
    FROM unnest($1::text[], $2::text[]) AS wanted (key, application) ORDER BY key, application
    ON CONFLICT (key, application) DO UPDATE
    SET created_at = CASE claim.shard WHEN $3 THEN $4 ELSE claim.created_at END  -- so that it is not pruned just now
    RETURNING shard
""")


class Claims:
    def __init__(self, router: ShardRouter, runtime: Runtime) -> None:
        self._router = router
        self._runtime = runtime
        self._orders = Batcher(self._claim_orders)

    def propose(self, order_id: str) -> int:
        """The shard for an order's draft."""
        return self._router.shard_for_new_order(order_id)

    async def place(
        self, draft: CheckoutAggregate, redraft: Callable[[int], CheckoutAggregate]
    ) -> CheckoutAggregate:
        """Claim the order for its draft's shard. If another has it, the draft is made again, with that one's ids."""
        if not self._router.is_sharded:
            return draft
        proposed = shard_of(draft.checkout.id)
        claimed = await self._orders.submit((draft.checkout.order_id, proposed))
        return draft if claimed == proposed else redraft(claimed)

    async def claim_keys(self, shard: Shard, keys: Collection[tuple[str, str]]) -> None:
        """Each is a key and its application. A request names one checkout, so a key in another shard is for another."""
        if keys and self._router.is_sharded:
            rows = await self._router.home.fetch(
                _CLAIM_KEYS, *zip(*set(keys), strict=True), shard.number, self._runtime.now()
            )
            if any(row["shard"] != shard.number for row in rows):
                raise KeyReused

    async def _claim_orders(self, wanted: list[tuple[str, int]]) -> list[int]:
        proposed = dict(wanted)
        rows = await self._router.home.fetch(_CLAIM_ORDERS, list(proposed), list(proposed.values()))
        claimed = as_dict(rows)
        return [claimed[order_id] for order_id, _ in wanted]

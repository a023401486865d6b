"""Letting an approval, which is at home, change a checkout in another shard."""

from collections.abc import Sequence

from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.shards.queries import InShard

# What satisfies `require_approval` at home.
_APPROVALS_IN_FORCE = """
    SELECT id, kind FROM approvals WHERE decided_in = pg_current_xact_id_if_assigned()
    UNION SELECT id, kind FROM approvals WHERE id = ANY(ARRAY(TABLE dry_runs))
"""
_COPY = "INSERT INTO shard.approval_copies (checkout_id, approval_id, kind) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"


async def copy_approvals(shard: InShard[Connection], checkout_ids: Sequence[str]) -> None:
    """Afterwards the shard's triggers know what this transaction has approved."""
    if shard.shard.number:
        for approval_id, kind in await shard.source.fetch(_APPROVALS_IN_FORCE):
            for checkout_id in checkout_ids:
                await shard.execute(_COPY, checkout_id, approval_id, kind)

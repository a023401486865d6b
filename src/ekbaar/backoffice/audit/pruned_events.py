"""Checks that as many old checkouts are without their `payment.succeeded` as have had it pruned.

Only one count is kept of what was pruned, so this must go through all checkouts. It belongs to the full audit.
"""

from msgspec import Struct

from ekbaar.backoffice.audit.invariant import AuditResult
from ekbaar.backoffice.audit.payments import TOLD_ONCE
from ekbaar.backoffice.audit.subjects import CHECKOUTS, Part
from ekbaar.infra.db.pool import Source

_COUNT = f"""
    SELECT events, (
        SELECT count(*) FROM shard.checkouts WHERE {CHECKOUTS.in_part("id")} AND paid_at <= newest_at AND (
            SELECT true FROM events WHERE checkout_id = checkouts.id AND type = 'payment.succeeded' LIMIT 1
        ) IS NULL
    )
    FROM pruned_events WHERE type = 'payment.succeeded'
"""


class PrunedCount(Struct, frozen=True):
    """Pruning may go on meanwhile, so the count is right if it lies between the first total and the last."""

    pruned_at_first: int
    pruned_at_last: int
    checkouts: int

    @property
    def result(self) -> AuditResult:
        if self.pruned_at_first <= self.checkouts <= self.pruned_at_last:
            return AuditResult(TOLD_ONCE, 0, [])
        fault = f"{self.pruned_at_last} such events were pruned, but {self.checkouts} old checkouts are without one"
        return AuditResult(TOLD_ONCE, 1, [fault])


async def count_pruned(gathered: Source, part: Part, so_far: PrunedCount | None) -> PrunedCount | None:
    """Adds one part's checkouts. None if no such event has been pruned."""
    for pruned, checkouts in await gathered.fetch(_COUNT, *part.arguments):
        so_far = so_far or PrunedCount(pruned, pruned, 0)
        return PrunedCount(so_far.pruned_at_first, pruned, so_far.checkouts + checkouts)
    return None

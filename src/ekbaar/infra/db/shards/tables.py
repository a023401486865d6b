"""The tables of which each shard has its own, and the check that no statement reads only home's by mistake."""

import re
from functools import lru_cache

# A table comes after those that it refers to.
SPLIT = (
    *("checkouts", "seller_orders", "payments", "charges", "disputes", "dispute_evidence", "refunds"),
    *("refund_attempts", "reversals", "idempotency_keys", "inbox", "pending_effects", "approval_copies"),
)
# Home has every shard's rows of these, once they are drained, so a statement may name them as they are.
ALSO_AT_HOME = ("deductions", "attempt_changes", "drains")

_UNQUALIFIED = re.compile(rf"\b(?:FROM|JOIN|INTO|UPDATE|TABLE)\s+({'|'.join(SPLIT)})\b")


@lru_cache(maxsize=4096)
def require_shard_named(statement: str) -> None:
    """The service's connections call this for every statement, however many shards there are."""
    if found := _UNQUALIFIED.search(statement):
        raise TypeError(
            f"This statement would see only shard 0's {found[1]}. Write shard.{found[1]}, and run it through "
            "`ekbaar.infra.db.shards.queries`."
        )

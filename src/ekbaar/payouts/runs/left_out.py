"""The sellers that a run left out. It counts them all, and names those who are owed the most."""

import heapq
from collections.abc import Sequence

from msgspec import Struct

from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import Table
from ekbaar.payouts.owed import Obstacle, Owed

# Lakhs of sellers may be left out every day because it is not their day, and must not hide the few who are paused.
KEPT_FOR_EACH_REASON = 25

_TRIM = """
    DELETE FROM left_out_sellers WHERE run_id = $1 AND seller_id = ANY(ARRAY(
        SELECT seller_id FROM (
            SELECT seller_id, row_number() OVER (PARTITION BY reason ORDER BY amount_paise DESC, seller_id) AS place
            FROM left_out_sellers WHERE run_id = $1
        ) AS ranked WHERE place > $2
    ))
"""


class LeftOut(Struct, frozen=True):
    run_id: str
    seller_id: str
    reason: Obstacle
    amount_paise: int


_LEFT_OUT = Table("left_out_sellers", LeftOut, key=("run_id", "seller_id"))


def _owed_paise(owed: Owed) -> int:
    return owed.amount_paise + owed.reserved_paise


async def record(connection: Connection, run_id: str, owed: Sequence[Owed]) -> None:
    """`owed` is one step of the run."""
    largest = [
        LeftOut(run_id, each.seller_id or "", reason, _owed_paise(each))
        for reason in Obstacle
        for each in heapq.nlargest(
            KEPT_FOR_EACH_REASON,
            (each for each in owed if each.obstacle is reason),
            key=_owed_paise,
        )
    ]
    if largest:
        await _LEFT_OUT.save(connection, largest)
        await connection.execute(_TRIM, run_id, KEPT_FOR_EACH_REASON)

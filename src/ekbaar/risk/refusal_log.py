"""The record of who was refused and why, and the forgetting of it and of old tries."""

from datetime import datetime, timedelta

from msgspec import Struct

from ekbaar.core.methods import Method
from ekbaar.core.sources import Sources, first_id_at
from ekbaar.core.work import Chore
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.rows import Table
from ekbaar.risk.verdicts import Objection, Payer, Rule

_KEPT = timedelta(days=90)
_PRUNE_AT_ONCE = 5000

_PRUNE = """
    WITH tries AS (
        DELETE FROM recent_tries WHERE subject = ANY(ARRAY(
            SELECT subject FROM recent_tries WHERE forget_at < $1 ORDER BY forget_at LIMIT $3 FOR UPDATE SKIP LOCKED
        )) RETURNING true
    ), refusals AS (
        DELETE FROM risk_refusals WHERE id = ANY(ARRAY(
            SELECT id FROM risk_refusals WHERE id < $2 ORDER BY id LIMIT $3 FOR UPDATE SKIP LOCKED
        )) RETURNING true
    )
    SELECT (SELECT count(*) FROM tries) + (SELECT count(*) FROM refusals)
"""


class Refused(Struct, frozen=True, kw_only=True):
    id: str
    order_id: str
    checkout_id: str | None
    buyer_id: str
    method: Method
    amount_paise: int
    rule: Rule
    reason: str
    created_at: datetime

    @staticmethod
    def of(payer: Payer, objection: Objection, sources: Sources) -> "Refused":
        return Refused(
            id=sources.new_id("rsk"),
            order_id=payer.order_id,
            checkout_id=payer.checkout_id,
            buyer_id=payer.buyer_id,
            method=payer.method,
            amount_paise=payer.amount_paise,
            rule=objection.rule,
            reason=objection.reason,
            created_at=sources.now(),
        )


REFUSALS = Table("risk_refusals", Refused)


async def record(connection: Connection, refusals: list[Refused]) -> None:
    in_order = sorted(refusals, key=lambda each: (each.order_id, each.method, each.rule))  # against deadlocks
    await REFUSALS.insert(connection, in_order, "ON CONFLICT DO NOTHING")


def pruning_risk(database: Database, sources: Sources) -> Chore:
    async def prune() -> int:
        now = sources.now()
        async with database.connection() as connection:
            return int(
                await connection.fetchval(_PRUNE, now, first_id_at("rsk", now - _KEPT), _PRUNE_AT_ONCE)
            )

    return Chore("prune risk records", prune, rest_seconds=60)

"""The log of who was refused and why, and the task that prunes it and old tries."""

from datetime import datetime, timedelta

from msgspec import Struct

from ekbaar.core.methods import Method
from ekbaar.core.runtime import Runtime, first_id_at
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.rows import Table
from ekbaar.infra.jobs.definitions import PeriodicTask
from ekbaar.risk.verdicts import Payer, Rule, RuleHit

_RETENTION = timedelta(days=90)
_PRUNE_AT_ONCE = 5000

_PRUNE = """
    WITH tries AS (
        DELETE FROM risk_history WHERE subject = ANY(ARRAY(
            SELECT subject FROM risk_history WHERE forget_at < $1 ORDER BY forget_at LIMIT $3 FOR UPDATE SKIP LOCKED
        )) RETURNING true
    ), refusals AS (
        DELETE FROM risk_refusals WHERE id = ANY(ARRAY(
            SELECT id FROM risk_refusals WHERE id < $2 ORDER BY id LIMIT $3 FOR UPDATE SKIP LOCKED
        )) RETURNING true
    )
    SELECT (SELECT count(*) FROM tries) + (SELECT count(*) FROM refusals)
"""


class RiskRefusal(Struct, frozen=True, kw_only=True):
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
    def of(payer: Payer, hit: RuleHit, runtime: Runtime) -> "RiskRefusal":
        return RiskRefusal(
            id=runtime.new_id("rsk"),
            order_id=payer.order_id,
            checkout_id=payer.checkout_id,
            buyer_id=payer.buyer_id,
            method=payer.method,
            amount_paise=payer.amount_paise,
            rule=hit.rule,
            reason=hit.reason,
            created_at=runtime.now(),
        )


REFUSALS = Table("risk_refusals", RiskRefusal)


async def record(connection: Connection, refusals: list[RiskRefusal]) -> None:
    in_order = sorted(refusals, key=lambda each: (each.order_id, each.method, each.rule))  # against deadlocks
    await REFUSALS.insert(connection, in_order, "ON CONFLICT DO NOTHING")


def prune_risk_task(database: Database, runtime: Runtime) -> PeriodicTask:
    async def prune() -> int:
        now = runtime.now()
        return int(await database.fetchval(_PRUNE, now, first_id_at("rsk", now - _RETENTION), _PRUNE_AT_ONCE))

    return PeriodicTask("prune risk records", prune, interval_seconds=60)

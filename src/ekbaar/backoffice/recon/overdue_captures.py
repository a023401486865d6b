"""Withhold a seller's money while the aggregator has failed to settle its capture.

The orders are withheld until it settles, or an approval frees them: `release_order`, or an adjustment that closes the
`not_settled` case. Closing the case in any other way frees nothing.
"""

from collections.abc import Sequence

from ekbaar.backoffice.recon.locks import recon_transaction
from ekbaar.infra.db.pool import Database
from ekbaar.infra.jobs.definitions import Job
from ekbaar.infra.jobs.queues import Queue, Scheduler
from ekbaar.payments.seller_orders import SellerOrders

# Filled by the trigger `frees_orders_if_adjusted` on `cases`.
_QUEUE = "adjusted_unsettled_cases"
# A whole day's report can be missing. That takes ten or twenty such batches, of some tens of megabytes each.
_ORDERS_AT_ONCE = 200_000

# Each order whose `unsettled_case_id` is out of date. A capture has a case of its own, or else its day's.
# The few subjects are parsed, since spelling one for each of the lakhs of receivables would take far longer.
_STALE_ORDERS = f"""
    WITH unsettled AS MATERIALIZED (
        SELECT case_id, split_part(subject, ':', 1) AS owner,
               substring(subject FROM ':([0-9]+)$')::bigint AS journal_id,
               substring(subject FROM ':([0-9]+-[0-9]+-[0-9]+)$')::date AS day
        FROM findings WHERE kind = 'not_settled'
    ), overdue AS (
        SELECT checkout_id, cause_id, coalesce(own.case_id, grouped.case_id) AS case_id
        FROM receivables
        LEFT JOIN unsettled AS own USING (journal_id)
        LEFT JOIN unsettled AS grouped ON (grouped.owner, grouped.day) = (provider, receivables.day)
        WHERE EXISTS (TABLE unsettled) AND kind = 'payment' AND reopened_from IS NULL
          AND coalesce(own.case_id, grouped.case_id) IS NOT NULL
    ), wanted AS (
        SELECT case_id, unnest(ARRAY(
            SELECT id FROM seller_orders
            WHERE checkout_id = overdue.checkout_id AND seller_id IS NOT NULL AND NOT is_settlement_waived
        )) AS id
        FROM overdue
        WHERE case_id NOT IN (SELECT id FROM {_QUEUE})
          AND (SELECT status = 'SUCCEEDED' FROM payments WHERE id = cause_id)
    )
    SELECT id, unsettled_case_id, case_id
    FROM (SELECT id, min(case_id) AS case_id FROM wanted GROUP BY id) AS wanted
    FULL JOIN (SELECT id, unsettled_case_id FROM seller_orders WHERE unsettled_case_id IS NOT NULL) AS withheld
        USING (id)
    WHERE unsettled_case_id IS DISTINCT FROM case_id LIMIT $1
"""


class OverdueCaptures:
    def __init__(self, database: Database, scheduler: Scheduler, orders: SellerOrders) -> None:
        """`database` must be the bulk pool."""
        self._database = database
        self._queue = Queue(database, scheduler, _QUEUE)
        self._orders = orders

    async def update_withheld_orders(self) -> None:
        """Reads again after each change, since an approval may have freed an order meanwhile."""
        while changes := await self._stale_orders():
            await self._orders.set_unsettled_cases(changes)

    def job(self) -> Job[str]:
        return self._queue.job("withheld orders", self._free, 1)

    async def _stale_orders(self) -> Sequence[tuple[str, str | None, str | None]]:
        async with recon_transaction(self._database) as connection:
            rows = await connection.fetch(_STALE_ORDERS, _ORDERS_AT_ONCE)
        return [(row[0], row[1], row[2]) for row in rows]

    async def _free(self, case_id: str) -> None:
        while order_ids := await self._withheld_by(case_id):
            await self._orders.set_unsettled_cases([(each, case_id, None) for each in order_ids])
        await self._database.execute(f"UPDATE {_QUEUE} SET due_at = NULL WHERE id = $1", case_id)

    async def _withheld_by(self, case_id: str) -> list[str]:
        rows = await self._database.fetch(
            "SELECT id FROM seller_orders WHERE unsettled_case_id = $1 LIMIT $2", case_id, _ORDERS_AT_ONCE
        )
        return [row["id"] for row in rows]

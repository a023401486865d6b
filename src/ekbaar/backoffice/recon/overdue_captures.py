"""Withhold a seller's money while the aggregator has failed to settle its capture.

The orders are withheld until it settles, or an approval frees them: `release_order`, or an adjustment that closes the
`not_settled` case. Closing the case in any other way frees nothing.
"""

from collections.abc import Sequence

from ekbaar.backoffice.recon.locks import recon_transaction
from ekbaar.infra.db.pool import Database
from ekbaar.infra.db.shards.queries import fetch_all
from ekbaar.infra.jobs.definitions import Job
from ekbaar.infra.jobs.queues import Queue, Scheduler
from ekbaar.payments.seller_orders import SellerOrders

# Filled by the trigger `frees_orders_if_adjusted` on `cases`.
_QUEUE = "adjusted_unsettled_cases"
# A whole day's report can be missing. That takes twenty such batches, of some tens of megabytes each.
_ORDERS_AT_ONCE = 100_000
_AFTER_ALL_IDS = "~"

# The next overdue captures after the checkout $1. A capture has a case of its own, or else its day's.
# The few subjects are parsed, since spelling one for each of the lakhs of receivables would take far longer.
_OVERDUE = f"""
    WITH unsettled AS MATERIALIZED (
        SELECT case_id, split_part(subject, ':', 1) AS owner,
               substring(subject FROM ':([0-9]+)$')::bigint AS journal_id,
               substring(subject FROM ':([0-9]+-[0-9]+-[0-9]+)$')::date AS day
        FROM findings WHERE kind = 'not_settled'
    )
    SELECT checkout_id, cause_id, coalesce(own.case_id, grouped.case_id)
    FROM receivables
    LEFT JOIN unsettled AS own USING (journal_id)
    LEFT JOIN unsettled AS grouped ON (grouped.owner, grouped.day) = (provider, receivables.day)
    WHERE EXISTS (TABLE unsettled) AND kind = 'payment' AND reopened_from IS NULL AND checkout_id > $1
      AND coalesce(own.case_id, grouped.case_id) IS NOT NULL
      AND coalesce(own.case_id, grouped.case_id) NOT IN (SELECT id FROM {_QUEUE})
    ORDER BY checkout_id FETCH FIRST ($2::int) ROWS WITH TIES
"""
# Given those, each order whose `unsettled_case_id` is out of date, in the checkouts after $4 and through $5.
_STALE_ORDERS = """
    WITH wanted AS (
        SELECT case_id, unnest(ARRAY(
            SELECT id FROM shard.seller_orders
            WHERE checkout_id = overdue.checkout_id AND seller_id IS NOT NULL AND NOT is_settlement_waived
        )) AS id
        FROM unnest($1::text[], $2::text[], $3::text[]) AS overdue (checkout_id, cause_id, case_id)
        WHERE (SELECT status = 'SUCCEEDED' FROM shard.payments WHERE id = cause_id)
    )
    SELECT id, unsettled_case_id, case_id
    FROM (SELECT id, min(case_id) AS case_id FROM wanted GROUP BY id) AS wanted
    FULL JOIN (
        SELECT id, unsettled_case_id FROM shard.seller_orders
        WHERE unsettled_case_id IS NOT NULL AND checkout_id > $4 AND checkout_id <= $5
    ) AS withheld USING (id)
    WHERE unsettled_case_id IS DISTINCT FROM case_id
"""


class OverdueCaptures:
    def __init__(self, database: Database, scheduler: Scheduler, orders: SellerOrders) -> None:
        """`database` must be the bulk pool."""
        self._database = database
        self._queue = Queue(database, scheduler, _QUEUE)
        self._orders = orders

    async def update_withheld_orders(self) -> None:
        """Reads again after each change, since an approval may have freed an order meanwhile."""
        after = ""
        while after != _AFTER_ALL_IDS:
            changes, through = await self._stale_orders(after)
            await self._orders.set_unsettled_cases(changes)
            after = after if changes else through

    def job(self) -> Job[str]:
        return self._queue.job("withheld orders", self._free, 1)

    async def _stale_orders(self, after: str) -> tuple[Sequence[tuple[str, str | None, str | None]], str]:
        """Those of the next checkouts, and the last checkout id that it has covered."""
        async with recon_transaction(self._database) as connection:
            overdue = await connection.fetch(_OVERDUE, after, _ORDERS_AT_ONCE)
            through = overdue[-1][0] if len(overdue) >= _ORDERS_AT_ONCE else _AFTER_ALL_IDS
            columns = ([row[column] for row in overdue] for column in range(3))
            rows = await fetch_all(connection, _STALE_ORDERS, *columns, after, through)
        return [(row[0], row[1], row[2]) for row in rows], through

    async def _free(self, case_id: str) -> None:
        while order_ids := await self._withheld_by(case_id):
            await self._orders.set_unsettled_cases([(each, case_id, None) for each in order_ids])
        await self._database.execute(f"UPDATE {_QUEUE} SET due_at = NULL WHERE id = $1", case_id)

    async def _withheld_by(self, case_id: str) -> list[str]:
        rows = await fetch_all(
            self._database,
            "SELECT id FROM shard.seller_orders WHERE unsettled_case_id = $1 LIMIT $2",
            case_id,
            _ORDERS_AT_ONCE,
        )
        return [row["id"] for row in rows]

"""Read what the gate decides on, for a batch of locked payouts."""

from collections.abc import Iterable

from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import KEYS_PARAM
from ekbaar.ledger.checkpoints import Payable
from ekbaar.ledger.pending_debits import read_payable_less_pending
from ekbaar.payouts.gate import GateFacts
from ekbaar.payouts.pauses import ALL_SELLERS
from ekbaar.payouts.records import Payout, PayoutStatus
from ekbaar.payouts.refund_transfers import RefundTransfers
from ekbaar.providers.freeze import read_freeze


async def read_facts(
    connection: Connection, payouts: Iterable[Payout], paused: set[str], refunds: RefundTransfers
) -> dict[str, GateFacts]:
    """For those that could still be sent. `booked_for` and `proved_after` are SQL functions, in `60_gate.sql`."""
    pending = (each for each in payouts if each.status is PayoutStatus.PENDING)
    waiting = {each.id: each for each in pending if not each.provider_payout_id}
    if not waiting:
        return {}
    is_frozen = await read_freeze(connection) is not None
    payable = await read_payable_less_pending(
        connection, {each.seller_id for each in waiting.values() if each.seller_id}
    )
    unowed = {
        each.id
        for each in waiting.values()
        if each.refund_id and not await refunds.is_owed_by_transfer(connection, each.refund_id, each.id)
    }
    facts = {}
    for payout_id, booked_paise, buyers_paise in await connection.fetch(
        f"""
        SELECT id, booked_for(payouts), CASE WHEN seller_id IS NULL THEN proved_after(payouts) END
        FROM payouts WHERE id = ANY({KEYS_PARAM})
        """,
        list(waiting),
    ):
        payout = waiting[payout_id]
        if payout.seller_id:
            owed = payable[payout.seller_id]
        else:
            owed = Payable(
                min(-payout.amount_paise, buyers_paise) if payout_id in unowed else 0, buyers_paise
            )
        facts[payout_id] = GateFacts(
            is_frozen=is_frozen,
            is_paused=ALL_SELLERS in paused or payout.seller_id in paused,
            booked_paise=booked_paise,
            cached_paise=owed.cached_paise,
            proved_paise=owed.proved_paise,
        )
    return facts

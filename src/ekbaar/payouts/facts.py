"""Reading what the gate decides on, for a batch of locked payouts."""

from collections.abc import Iterable

from ekbaar.db.pool import Connection
from ekbaar.db.rows import GIVEN
from ekbaar.ledger.checkpoints import Payable, read_payable
from ekbaar.payouts.gate import Facts
from ekbaar.payouts.pauses import EVERYBODY
from ekbaar.payouts.records import Payout, PayoutStatus
from ekbaar.providers.freeze import read_freeze


async def read_facts(connection: Connection, payouts: Iterable[Payout], paused: set[str]) -> dict[str, Facts]:
    """Of those that could still be sent."""
    waiting = {
        each.id: each
        for each in payouts
        if each.status is PayoutStatus.PENDING and not each.provider_payout_id
    }
    if not waiting:
        return {}
    is_frozen = await read_freeze(connection) is not None
    payable = await read_payable(connection, {each.seller_id for each in waiting.values() if each.seller_id})
    facts = {}
    for payout_id, booked_paise, buyers_paise in await connection.fetch(
        f"""
        SELECT id, booked_for(payouts), CASE WHEN seller_id IS NULL THEN proved_after(payouts) END
        FROM payouts WHERE id = ANY({GIVEN})
        """,
        list(waiting),
    ):
        payout = waiting[payout_id]
        owed = payable[payout.seller_id] if payout.seller_id else Payable(buyers_paise, buyers_paise)
        facts[payout_id] = Facts(
            is_frozen=is_frozen,
            is_paused=EVERYBODY in paused or payout.seller_id in paused,
            booked_paise=booked_paise,
            shown_paise=owed.cached_paise,
            proved_paise=owed.proved_paise,
        )
    return facts

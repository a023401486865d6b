"""What would happen to a seller's payable balance, by the rules that a run follows."""

from datetime import datetime, timedelta

from msgspec import Struct

from ekbaar.core.clock import IST, day_of
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection
from ekbaar.payouts.owed import Obstacle, check_sellers
from ekbaar.payouts.pauses import find_global_pause
from ekbaar.payouts.terms import apply_terms


class Outlook(Struct, frozen=True):
    obstacle: Obstacle | None  # to the next daily run
    can_pay_by_hand: bool  # which the seller's terms do not limit


async def read_outlook(
    connection: Connection, settings: Settings, seller_id: str, owed_paise: int, now: datetime
) -> Outlook:
    """`owed_paise` includes what the seller's reserve keeps."""
    if await find_global_pause(connection):
        return Outlook(Obstacle.PAUSED, can_pay_by_hand=False)
    (owed,) = await check_sellers(connection, {seller_id: owed_paise}, now)
    has_run_today = now.astimezone(IST).time() >= settings.payout_time
    (by_terms,) = await apply_terms(connection, settings, [owed], day_of(now) + timedelta(has_run_today), now)
    return Outlook(by_terms.obstacle, can_pay_by_hand=owed.obstacle is None)

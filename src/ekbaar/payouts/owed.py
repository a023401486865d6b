"""Which sellers are owed money, and what keeps each from being paid."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.money import MIN_TRANSFER_PAISE
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.checkpoints import Payable, list_payable

_NO_ACCOUNT = ("", False, False, False, False)


class Obstacle(StrEnum):
    NOT_PROVED = "not_proved"
    UNDER_A_RUPEE = "under_a_rupee"
    NO_ACCOUNT = "no_bank_account"
    NOT_VERIFIED = "account_not_verified"
    ON_HOLD = "account_on_hold"
    PAUSED = "paused"
    NOT_APPROVED = "not_in_approval"
    IN_RESERVE = "in_reserve"
    NOT_ITS_DAY = "not_its_day"
    UNDER_MINIMUM = "under_minimum"


class Owed(Struct, frozen=True):
    seller_id: str | None  # None for a buyer
    amount_paise: int
    obstacle: Obstacle | None
    bank_account_id: str
    takes_imps: bool
    overstated: Payable | None = None  # if its cached balance is more than its entries add up to
    reserved_paise: int = 0  # what its reserve keeps besides


async def list_owed(
    connection: Connection, after_seller_id: str, limit: int, now: datetime
) -> tuple[list[Owed], str | None]:
    """Those who are owed among the next `limit` sellers, and the cursor for the rest if there are more."""
    payable, cursor = await list_payable(connection, after_seller_id, limit)
    amounts = {seller_id: max(each.safe_paise, 0) for seller_id, each in payable.items()}
    owed = [
        replace(each, overstated=balance) if balance.is_overstated else each
        for each, balance in zip(await check_sellers(connection, amounts, now), payable.values(), strict=True)
    ]
    return owed, cursor


async def check_sellers(connection: Connection, amounts: dict[str, int], now: datetime) -> list[Owed]:
    rows = await connection.fetch(
        """
        SELECT seller_id, id, status = 'VERIFIED' AND verified_at <= $2, hold_until > $2, takes_imps,
               EXISTS (SELECT FROM payout_pauses WHERE payout_pauses.id = seller_id OFFSET 0)
        FROM bank_accounts WHERE seller_id = ANY($1) AND is_current
        """,
        list(amounts),
        now,
    )
    found, owed = {row[0]: row[1:] for row in rows}, []
    for seller_id, amount_paise in amounts.items():
        account_id, is_verified, is_on_hold, takes_imps, is_paused = found.get(seller_id, _NO_ACCOUNT)
        obstacle = None
        if amount_paise <= 0:
            obstacle = Obstacle.NOT_PROVED
        elif amount_paise < MIN_TRANSFER_PAISE:
            obstacle = Obstacle.UNDER_A_RUPEE
        elif not account_id:
            obstacle = Obstacle.NO_ACCOUNT
        elif not is_verified:
            obstacle = Obstacle.NOT_VERIFIED
        elif is_on_hold:
            obstacle = Obstacle.ON_HOLD
        elif is_paused:
            obstacle = Obstacle.PAUSED
        owed.append(Owed(seller_id, amount_paise, obstacle, account_id, takes_imps))
    return owed

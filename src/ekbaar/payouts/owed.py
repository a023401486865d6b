"""Which sellers are owed money, and what keeps each from being paid."""

from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum

from ekbaar.core.money import MIN_TRANSFER_PAISE
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger import accounts
from ekbaar.ledger.balances import list_balances
from ekbaar.ledger.checkpoints import Payable, read_payable

_PAYABLE = accounts.seller_payable("")


class Obstacle(StrEnum):
    NOT_PROVED = "not_proved"
    UNDER_A_RUPEE = "under_a_rupee"
    NO_ACCOUNT = "no_bank_account"
    NOT_VERIFIED = "account_not_verified"
    ON_HOLD = "account_on_hold"
    PAUSED = "paused"
    NOT_APPROVED = "not_in_approval"


@dataclass(frozen=True, slots=True)
class Owed:
    seller_id: str | None  # None for a buyer
    amount_paise: int
    obstacle: Obstacle | None
    bank_account_id: str
    takes_imps: bool
    overstated: Payable | None = None  # if its cached balance is more than its entries add up to


async def list_owed(
    connection: Connection, after_seller_id: str, limit: int, now: datetime
) -> tuple[list[Owed], str | None]:
    """Those who are owed among the next `limit` sellers, and the cursor for the rest if there are more."""
    page = await list_balances(connection, _PAYABLE, _PAYABLE + after_seller_id, limit)
    seller_ids = [each.account.removeprefix(_PAYABLE) for each in page.items if each.balance_paise > 0]
    payable = await read_payable(connection, seller_ids)
    amounts = {
        seller_id: max(each.safe_paise, 0) for seller_id, each in payable.items() if each.cached_paise > 0
    }
    owed = [
        replace(each, overstated=payable[seller_id]) if payable[seller_id].is_overstated else each
        for seller_id, each in zip(amounts, await check_sellers(connection, amounts, now), strict=True)
    ]
    return owed, page.next_cursor and page.next_cursor.removeprefix(_PAYABLE)


async def check_sellers(connection: Connection, amounts: dict[str, int], now: datetime) -> list[Owed]:
    rows = await connection.fetch(
        """
        SELECT seller_id, id, status = 'VERIFIED' AND verified_at <= $2, hold_until > $2, takes_imps,
               EXISTS (SELECT FROM payout_pauses WHERE payout_pauses.id = seller_id)
        FROM bank_accounts WHERE seller_id = ANY($1) AND is_current
        """,
        list(amounts),
        now,
    )
    found, owed = {row[0]: tuple(row)[1:] for row in rows}, []
    for seller_id, amount_paise in amounts.items():
        account_id, is_verified, is_on_hold, takes_imps, is_paused = found.get(seller_id, ("", *[False] * 4))
        tests = {
            Obstacle.NOT_PROVED: amount_paise <= 0,
            Obstacle.UNDER_A_RUPEE: amount_paise < MIN_TRANSFER_PAISE,
            Obstacle.NO_ACCOUNT: not account_id,
            Obstacle.NOT_VERIFIED: not is_verified,
            Obstacle.ON_HOLD: is_on_hold,
            Obstacle.PAUSED: is_paused,
        }
        obstacle = next((obstacle for obstacle, applies in tests.items() if applies), None)
        owed.append(Owed(seller_id, amount_paise, obstacle, account_id, takes_imps))
    return owed

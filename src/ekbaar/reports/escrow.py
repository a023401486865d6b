"""What in the escrow is the marketplace's own: its balance, less what it must keep for others."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from ekbaar.core.settings import Settings
from ekbaar.db.pool import Connection
from ekbaar.ledger import accounts
from ekbaar.ledger.accounts import CHART, Nature
from ekbaar.ledger.journals import Line
from ekbaar.reports.ledger_side import CACHE
from ekbaar.reports.owed import Balances, balances_in

_EARNINGS = [family for family, nature in CHART.items() if nature in (Nature.INCOME, Nature.EXPENSE)]
_UNSETTLED_EARNINGS = """(
    SELECT coalesce(-sum(amount_paise), 0)::bigint FROM journals JOIN entries ON journal_id = id
    WHERE checkout_id IN (SELECT checkout_id FROM receivables WHERE amount_paise > 0 AND provider = ANY($1))
      AND account = ANY($2)
)"""
_WITH_LINES = f"(SELECT * FROM {CACHE} AS booked UNION ALL SELECT * FROM unnest($3::text[], $4::bigint[]))"
_WITH_AGGREGATORS = ("provider_receivable", "settlement_in_transit")


class Escrow(Struct, frozen=True, kw_only=True):
    account: str
    balance_paise: int
    owed_paise: int
    coming_paise: int  # others' share of the sales that are yet to be settled into it
    passed_on_paise: int  # in another account that pays sellers, up to what is due to them now

    @property
    def spare_paise(self) -> int:
        """Negative if it is short."""
        return self.balance_paise - self.owed_paise + self.coming_paise + self.passed_on_paise

    @property
    def own_paise(self) -> int:
        return max(self.spare_paise, 0)


def guarded_accounts(settings: Settings) -> set[str]:
    """The escrow, and the account through which it pays sellers. None if there is no escrow."""
    names = (settings.escrow_account, settings.paying_account) if settings.escrow_account else ()
    return {accounts.bank(name) for name in names}


async def read_escrow(connection: Connection, settings: Settings, balances: Balances) -> Escrow:
    """The connection must be the snapshot that gave the balances."""
    earned_paise = await connection.fetchval(f"SELECT {_UNSETTLED_EARNINGS}", _settling(settings), _EARNINGS)
    return _escrow(settings, balances, earned_paise)


async def before_and_after(
    connection: Connection, settings: Settings, lines: Sequence[Line]
) -> tuple[Escrow, Escrow]:
    """As it is, and as it would be with these lines booked. One statement, so that it needs no snapshot."""
    ((earned_paise, *both),) = await connection.fetch(
        f"SELECT {_UNSETTLED_EARNINGS}, {balances_in(CACHE)}, {balances_in(_WITH_LINES)}",
        _settling(settings),
        _EARNINGS,
        [line.account for line in lines],
        [line.amount_paise for line in lines],
    )
    before, after = (
        _escrow(settings, msgspec.json.decode(each, type=Balances), earned_paise) for each in both
    )
    return before, after


def _settling(settings: Settings) -> list[str]:
    return [name for name, each in settings.providers.items() if each.bank_account == settings.escrow_account]


def _escrow(settings: Settings, balances: Balances, unsettled_earnings_paise: int) -> Escrow:
    debits, account = balances.debits, accounts.bank(settings.escrow_account or "")
    owed_paise = sum(each.paise for each in balances.owed())
    due_paise = balances.payable_paise + max(-debits.get("payout_in_transit", 0), 0)

    # A batch on its way to the bank counts once it arrives, since the marketplace's share of it is not known.
    unsettled_paise = sum(
        max(debits.get(accounts.provider_receivable(name), 0), 0) for name in _settling(settings)
    )
    others_share_paise = max(unsettled_paise - max(unsettled_earnings_paise, 0), 0)
    # An aggregator that we owe will keep that back.
    kept_back_paise = sum(
        -paise
        for name, paise in debits.items()
        if paise < 0 and accounts.family_of(name) in _WITH_AGGREGATORS
    )
    paying = accounts.bank(settings.paying_account)
    return Escrow(
        account=account,
        balance_paise=debits.get(account, 0),
        owed_paise=owed_paise + kept_back_paise,
        coming_paise=min(others_share_paise, owed_paise - due_paise),  # what is due cannot wait for it
        passed_on_paise=0 if paying == account else min(debits.get(paying, 0), due_paise),
    )

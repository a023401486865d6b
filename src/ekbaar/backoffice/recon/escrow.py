"""How much of the escrow is the marketplace's own money: its balance, less what it must hold for others."""

from collections.abc import Callable, Sequence

import msgspec
from msgspec import Struct

from ekbaar.backoffice.recon.adjusted import UNSETTLED
from ekbaar.core.errors import Conflict
from ekbaar.core.money import format_paise
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger import accounts
from ekbaar.ledger.accounts import CHART, Nature
from ekbaar.ledger.journals import Line
from ekbaar.ledger.liabilities import BalanceSummary, balance_summary_sql

_EARNINGS = [family for family, nature in CHART.items() if nature in (Nature.INCOME, Nature.EXPENSE)]
_WITH_LINES = """(
    SELECT account, amount_paise FROM balance_changes UNION ALL SELECT * FROM unnest($3::text[], $4::bigint[])
)"""
_WITH_AGGREGATORS = ("provider_receivable", "settlement_in_transit")


class BeyondOwnMoney(Conflict):
    """This would take sellers' or buyers' money out of the escrow. Take no more than `own_paise`. If it has
    left the bank already, put it back.
    """

    code = "beyond_own_money"

    def __init__(self, account: str, taken_paise: int, own_paise: int) -> None:
        super().__init__(
            f"This takes {format_paise(taken_paise)} of what the escrow holds, and only {format_paise(own_paise)} "
            f"in {account} is the marketplace's own. See the cover report. If it has left the bank, put it back.",
            own_paise=own_paise,
        )


class Escrow(Struct, frozen=True, kw_only=True):
    account: str
    balance_paise: int
    owed_paise: int
    coming_paise: int  # others' share of the sales that are yet to be settled into it
    passed_on_paise: int  # in another account that pays sellers, up to what is due to them now
    arriving_paise: int  # batches in transit to it, of which the marketplace's share is unknown

    @property
    def spare_paise(self) -> int:
        """Excludes batches in transit, so it can be negative when there is no shortfall."""
        return self.balance_paise - self.owed_paise + self.coming_paise + self.passed_on_paise

    @property
    def own_paise(self) -> int:
        return max(self.spare_paise, 0)

    @property
    def short_paise(self) -> int:
        return max(-self.spare_paise - self.arriving_paise, 0)


def guarded_accounts(settings: Settings) -> set[str]:
    """The escrow, and the account through which it pays sellers. Empty if there is no escrow."""
    names = (settings.escrow_account, settings.paying_account) if settings.escrow_account else ()
    return {accounts.bank(name) for name in names}


async def read_escrow(connection: Connection, settings: Settings, balances: BalanceSummary) -> Escrow:
    """The connection must be the snapshot that gave the balances."""
    ours_paise = await connection.fetchval(
        f"SELECT {_ours_unsettled()}", _escrow_providers(settings), _EARNINGS
    )
    return _escrow(settings, balances, ours_paise)


async def before_and_after(
    connection: Connection, settings: Settings, lines: Sequence[Line]
) -> tuple[Escrow, Escrow]:
    """The escrow as it is, and as it would be with these lines booked. One statement, so it needs no snapshot."""
    ((before, ours_before, after, ours_after),) = await connection.fetch(
        "SELECT "
        + ", ".join(
            f"{balance_summary_sql(each)}, {_ours_unsettled(each)}"
            for each in ("balance_changes", _WITH_LINES)
        ),
        _escrow_providers(settings),
        _EARNINGS,
        [line.account for line in lines],
        [line.amount_paise for line in lines],
    )
    return (
        _escrow(settings, msgspec.json.decode(before, type=BalanceSummary), ours_before),
        _escrow(settings, msgspec.json.decode(after, type=BalanceSummary), ours_after),
    )


def _ours_unsettled(changes: str = "balance_changes") -> str:
    """SQL for our earnings on unsettled sales, plus the part of each seller's share that repays a debt or advance."""
    return f"""(
        WITH booked AS MATERIALIZED (
            SELECT account, sum(amount_paise) AS amount_paise FROM journals JOIN entries ON journal_id = id
            WHERE checkout_id IN (SELECT checkout_id FROM {UNSETTLED} WHERE amount_paise > 0 AND provider = ANY($1))
            GROUP BY account
        ), sellers AS (
            SELECT greatest(sum(earned) - greatest(sum(owed), 0), 0) AS repaid FROM (
                SELECT account, -amount_paise AS earned, 0 AS owed FROM booked
                UNION ALL SELECT account, 0, -balance_paise FROM balances
                UNION ALL SELECT account, 0, -amount_paise FROM {changes} AS changes
            ) AS sides WHERE account ^@ 'seller_' OR account ^@ 'payout_in_transit:'
            GROUP BY split_part(account, ':', 2)
        )
        SELECT (
            (SELECT greatest(-sum(amount_paise), 0) FROM booked WHERE account = ANY($2))
            + (SELECT coalesce(sum(repaid), 0) FROM sellers)
        )::bigint
    )"""


def _escrow_providers(settings: Settings) -> list[str]:
    return [name for name, each in settings.providers.items() if each.bank_account == settings.escrow_account]


def _escrow(settings: Settings, balances: BalanceSummary, ours_unsettled_paise: int) -> Escrow:
    debits, account = balances.debits, accounts.bank(settings.escrow_account or "")
    owed_paise = sum(each.paise for each in balances.owed())
    due_paise = balances.payable_paise + max(-debits.get("payout_in_transit", 0), 0)

    def total(account_of: Callable[[str], str]) -> int:
        return sum(max(debits.get(account_of(name), 0), 0) for name in _escrow_providers(settings))

    unsettled_paise = total(accounts.provider_receivable)
    others_share_paise = max(unsettled_paise - ours_unsettled_paise, 0)
    # An aggregator deducts what we owe it from later settlements.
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
        coming_paise=min(others_share_paise, owed_paise - due_paise),  # what is due now cannot wait for it
        passed_on_paise=0 if paying == account else min(debits.get(paying, 0), due_paise),
        arriving_paise=total(accounts.settlement_in_transit),
    )

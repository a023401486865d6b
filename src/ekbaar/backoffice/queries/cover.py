"""Cash cover: whether the bank and receivables cover what we owe sellers, buyers and the government."""

import msgspec
from msgspec import Struct

from ekbaar.backoffice.recon.escrow import Escrow, read_escrow
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger import accounts
from ekbaar.ledger.accounts import Nature, family_of, nature_of
from ekbaar.ledger.liabilities import OWED, BalanceSummary, LineItem, balance_summary_sql

_ASSETS = {
    "bank": "In the bank",
    "settlement_in_transit": "Settled, and on its way to the bank",
    "provider_receivable": "Captured, and not yet settled",
    "opening_receivable": "Due from before moving in",
}


class Cover(Struct, frozen=True, kw_only=True):
    balances: BalanceSummary
    assets: list[LineItem]
    liabilities: list[LineItem]
    not_counted: list[LineItem]  # assets that cannot pay anybody
    equity_paise: int  # including income, less expenses
    paying_account: str
    escrow: Escrow | None

    @property
    def assets_paise(self) -> int:
        return sum(each.paise for each in self.assets)

    @property
    def bank_paise(self) -> int:
        return sum(each.paise for each in self.assets if family_of(each.account) == "bank")

    @property
    def liabilities_paise(self) -> int:
        return sum(each.paise for each in self.liabilities)

    @property
    def sellers_paise(self) -> int:
        return self.balances.held_paise + self.balances.payable_paise

    @property
    def surplus_paise(self) -> int:
        """Negative for a shortfall."""
        return self.assets_paise - self.liabilities_paise

    @property
    def after_payouts_paise(self) -> int:
        """What the paying account would have left if every payable seller were paid now."""
        return self.balances.debits.get(self.paying_account, 0) - self.balances.payable_paise


async def read_cover(connection: Connection, settings: Settings, *, with_escrow: bool = False) -> Cover:
    """`with_escrow` reads every seller and every unsettled sale, and needs the connection to be a snapshot."""
    summary = await connection.fetchval(f"SELECT {balance_summary_sql()}")
    balances = msgspec.json.decode(summary, type=BalanceSummary)
    debts = LineItem("Sellers who owe us", "seller_payable", balances.debt_paise)
    with_escrow = with_escrow and bool(settings.escrow_account)
    return Cover(
        balances=balances,
        assets=balances.line_items(_ASSETS, 1),
        liabilities=balances.owed(),
        not_counted=[each for each in (debts, *balances.line_items(OWED, 1)) if each.paise > 0],
        equity_paise=-sum(
            paise
            for account, paise in balances.debits.items()
            if nature_of(account) not in (Nature.ASSET, Nature.LIABILITY)
        ),
        paying_account=accounts.bank(settings.paying_account),
        escrow=await read_escrow(connection, settings, balances) if with_escrow else None,
    )

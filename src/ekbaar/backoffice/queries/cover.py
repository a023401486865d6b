"""Cash cover at a glance, from the trial balance.

The cover report reads every seller, and sets a seller's debt against that seller's held money. This leaves debts
out, so it is the same while no seller owes us, and otherwise errs on the safe side.
"""

from msgspec import Struct

from ekbaar.backoffice.queries.books import trial_balance
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger import accounts
from ekbaar.ledger.accounts import Nature
from ekbaar.ledger.balances import read_balances

_ON_ITS_WAY = ("settlement_in_transit", "provider_receivable", "opening_receivable")
_SELLERS = ("seller_held", "seller_payable")
_OWED_IF_IN_CREDIT = (accounts.SUSPENSE, accounts.GST_INPUT)


class Cover(Struct, frozen=True, kw_only=True):
    bank_paise: int
    receivable_paise: int
    sellers_paise: int
    others_paise: int  # buyers, tax, payouts in transit and what is not yet explained
    payable_paise: int
    paying_account_paise: int
    is_exact: bool

    @property
    def spare_paise(self) -> int:
        return self.bank_paise + self.receivable_paise - self.sellers_paise - self.others_paise


async def cover(connection: Connection, settings: Settings) -> Cover:
    rows = (await trial_balance(connection)).rows
    (paying_account,) = await read_balances(connection, [accounts.bank(settings.paying_account)])
    owed = {
        row.account: row.credit_paise
        for row in rows
        if row.nature is Nature.LIABILITY or row.account in _OWED_IF_IN_CREDIT
    }
    held = {row.account: row.debit_paise - row.credit_paise for row in rows}
    return Cover(
        bank_paise=held.get("bank", 0),
        receivable_paise=sum(held.get(family, 0) for family in _ON_ITS_WAY),
        sellers_paise=sum(owed.get(family, 0) for family in _SELLERS),
        others_paise=sum(paise for family, paise in owed.items() if family not in _SELLERS),
        payable_paise=owed.get("seller_payable", 0),
        paying_account_paise=paying_account.balance_paise,
        is_exact=not any(row.debit_paise for row in rows if row.account in _SELLERS),
    )

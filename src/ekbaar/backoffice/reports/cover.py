"""Whether the bank and what the aggregators owe us cover what we owe sellers, buyers and the government."""

import msgspec
from msgspec import Struct

from ekbaar.backoffice.recon.escrow import Escrow, read_escrow
from ekbaar.backoffice.reports.model import Column, Parts, ReportContext, ReportDefinition, Tie, amounts
from ekbaar.backoffice.reports.tie_out import tie_to_balance
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger import accounts
from ekbaar.ledger.accounts import Nature, nature_of
from ekbaar.ledger.liabilities import BALANCE_CACHE, OWED, BalanceSummary, Holding, balance_summary_sql

_HAVE = {
    "bank": "In the bank",
    "settlement_in_transit": "Settled, and on its way to the bank",
    "provider_receivable": "Captured, and not yet settled",
    "opening_receivable": "Due from before moving in",
}


class Cover(Struct, frozen=True, kw_only=True):
    have: list[Holding]
    owe: list[Holding]
    not_counted: list[Holding]  # ours, but of no use for paying anybody
    own_paise: int  # equity and income, less expenses
    payable_paise: int  # to sellers, now
    paying_account: str
    paying_account_paise: int
    sellers_in_debt: int
    sellers_debt_paise: int
    escrow: Escrow | None

    @property
    def have_paise(self) -> int:
        return sum(each.paise for each in self.have)

    @property
    def owe_paise(self) -> int:
        return sum(each.paise for each in self.owe)

    @property
    def surplus_paise(self) -> int:
        """Negative for a shortfall."""
        return self.have_paise - self.owe_paise

    @property
    def after_payouts_paise(self) -> int:
        """What the paying account would have left if every payable seller were paid now."""
        return self.paying_account_paise - self.payable_paise


async def read_cover(connection: Connection, settings: Settings) -> Cover:
    """The connection must be a snapshot."""
    balances = msgspec.json.decode(
        await connection.fetchval(f"SELECT {balance_summary_sql(BALANCE_CACHE)}"), type=BalanceSummary
    )
    debits = balances.debits
    not_counted = [
        Holding("Sellers who owe us", "seller_payable", balances.debt_paise),
        *balances.holdings(OWED, 1),
    ]
    paying = accounts.bank(settings.paying_account)
    return Cover(
        have=balances.holdings(_HAVE, 1),
        owe=balances.owed(),
        not_counted=[each for each in not_counted if each.paise > 0],
        own_paise=-sum(
            paise
            for account, paise in debits.items()
            if nature_of(account) not in (Nature.ASSET, Nature.LIABILITY)
        ),
        payable_paise=balances.payable_paise,
        paying_account=paying,
        paying_account_paise=debits.get(paying, 0),
        sellers_in_debt=balances.sellers_in_debt,
        sellers_debt_paise=balances.debt_paise,
        escrow=await read_escrow(connection, settings, balances) if settings.escrow_account else None,
    )


async def _read(reading: ReportContext) -> Parts:
    connection = reading.connection
    cover = await read_cover(connection, reading.settings)
    for section, holdings, total_paise in (
        ("We have", cover.have, cover.have_paise),
        ("We owe", cover.owe, cover.owe_paise),
    ):
        for each in holdings:
            yield section, each.label, each.account, each.paise
        yield section, "Total", None, total_paise
    yield (
        "Cover",
        "Covered, with this to spare" if cover.surplus_paise >= 0 else "SHORT",
        None,
        cover.surplus_paise,
    )
    funded = (
        "Left after paying all that is payable" if cover.after_payouts_paise >= 0 else "SHORT for payouts"
    )
    yield "Cover", funded, cover.paying_account, cover.after_payouts_paise
    if escrow := cover.escrow:
        yield "Escrow", "In it", escrow.account, escrow.balance_paise
        yield "Escrow", "Less all that we owe", None, -escrow.owed_paise
        yield "Escrow", "Add others' share of unsettled sales", None, escrow.coming_paise
        if cover.paying_account != escrow.account:
            yield "Escrow", "Add what is ready for payouts", cover.paying_account, escrow.passed_on_paise
        if escrow.arriving_paise:
            yield "Escrow", "Settled, and not ours to withdraw until it arrives", None, escrow.arriving_paise
        if escrow.short_paise:
            yield "Escrow", "SHORT in the escrow", escrow.account, -escrow.short_paise
        yield "Escrow", "Our own, to withdraw", escrow.account, escrow.own_paise
    for each in cover.not_counted:
        yield "Not counted", each.label, each.account, each.paise

    ours_paise = cover.surplus_paise + sum(each.paise for each in cover.not_counted)
    yield Tie("Cover and what is not counted, to equity and profit", ours_paise, cover.own_paise)
    ((unsettled_paise, pending_paise),) = await connection.fetch(
        """
        SELECT (SELECT coalesce(sum(amount_paise), 0)::bigint FROM receivables),
               (SELECT coalesce(sum(amount_paise), 0)::bigint FROM payouts WHERE status = 'PENDING')
        """
    )
    for claim, paise, account in (
        ("Unsettled payments and refunds, to provider_receivable", unsettled_paise, "provider_receivable"),
        ("Pending payouts, to payout_in_transit", pending_paise, "payout_in_transit"),
    ):
        yield await tie_to_balance(connection, claim, paise, account)


COVER = ReportDefinition(
    name="cover",
    title="Cash cover",
    about="Whether the bank and receivables cover what is owed to sellers, buyers and the government, now.",
    columns=[Column("Section"), Column("Item"), Column("Account"), *amounts("Amount")],
    read=_read,
)

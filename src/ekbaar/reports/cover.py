"""Whether the bank and what the aggregators owe us cover what we owe sellers, buyers and the government."""

from msgspec import Struct

from ekbaar.core.settings import Settings
from ekbaar.db.pool import Connection
from ekbaar.ledger import accounts
from ekbaar.ledger.accounts import Nature, family_of, nature_of
from ekbaar.reports.ledger_side import CACHE, tie_to_balance
from ekbaar.reports.shape import Column, Parts, Reading, Report, Tie, amounts

_HAVE = {
    "bank": "In the bank",
    "settlement_in_transit": "Settled, and on its way to the bank",
    "provider_receivable": "Captured, and not yet settled",
    "opening_receivable": "Due from before moving in",
}
# Each counts only while it is a credit. Tax that was overpaid, say, will not pay a seller.
_OWED = {
    "payout_in_transit": "Payouts on their way",
    accounts.BUYER_PAYABLE: "Buyers",
    "gst_payable": "GST",
    "tcs_payable": "TCS",
    accounts.TDS_PAYABLE: "TDS",
    "provider_payable": "Providers' fees",
    accounts.SUSPENSE: "Not yet explained",
    accounts.GST_INPUT: "GST credit",
}

# A seller's debt is set against that seller's held money, and never against another's.
_SELLERS = f"""
    SELECT coalesce(sum(owed - due), 0)::bigint, coalesce(sum(due), 0)::bigint, coalesce(sum(debt), 0)::bigint,
           count(*) FILTER (WHERE debt > 0)
    FROM (
        SELECT greatest(-sum(amount_paise), 0) AS owed, greatest(sum(amount_paise), 0) AS debt,
               greatest(least(-sum(amount_paise), -sum(amount_paise * (account ^@ 'seller_payable:')::int)), 0) AS due
        FROM {CACHE} AS cache WHERE account ^@ 'seller_' GROUP BY split_part(account, ':', 2)
    ) AS each_seller
"""
_OTHERS = f"""
    SELECT regexp_replace(account, '^(payout_in_transit):.*', '\\1'), sum(amount_paise)::bigint
    FROM {CACHE} AS cache WHERE NOT account ^@ 'seller_' GROUP BY 1 HAVING sum(amount_paise) <> 0 ORDER BY 1
"""


class Holding(Struct, frozen=True):
    label: str
    account: str
    paise: int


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
    """From balances alone. The connection must be a snapshot."""
    ((held_paise, payable_paise, debt_paise, in_debt),) = await connection.fetch(_SELLERS)
    debits = {row[0]: row[1] for row in await connection.fetch(_OTHERS)}

    def holdings(labels: dict[str, str], sign: int) -> list[Holding]:
        return [
            Holding(label, account, sign * paise)
            for family, label in labels.items()
            for account, paise in debits.items()
            if family_of(account) == family
        ]

    owe = [
        Holding("Sellers, once released", "seller_held", held_paise),
        Holding("Sellers, payable now", "seller_payable", payable_paise),
        *holdings(_OWED, -1),
    ]
    not_counted = [Holding("Sellers who owe us", "seller_payable", debt_paise), *holdings(_OWED, 1)]
    paying = accounts.bank(settings.paying_account)
    return Cover(
        have=holdings(_HAVE, 1),
        owe=[each for each in owe if each.paise > 0],
        not_counted=[each for each in not_counted if each.paise > 0],
        own_paise=-sum(
            paise
            for account, paise in debits.items()
            if nature_of(account) not in (Nature.ASSET, Nature.LIABILITY)
        ),
        payable_paise=payable_paise,
        paying_account=paying,
        paying_account_paise=debits.get(paying, 0),
        sellers_in_debt=in_debt,
        sellers_debt_paise=debt_paise,
    )


async def _read(reading: Reading) -> Parts:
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


COVER = Report(
    name="cover",
    title="Cash cover",
    about="Whether the bank and receivables cover what is owed to sellers, buyers and the government, now.",
    columns=[Column("Section"), Column("Item"), Column("Account"), *amounts("Amount")],
    read=_read,
)

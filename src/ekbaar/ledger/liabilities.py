"""What we owe sellers, buyers, providers and the government, from balances alone."""

from collections.abc import Mapping

from msgspec import Struct

from ekbaar.ledger import accounts
from ekbaar.ledger.accounts import family_of

BALANCE_CACHE = """(
    SELECT account, balance_paise AS amount_paise FROM balances
    UNION ALL SELECT account, amount_paise FROM balance_changes
)"""

# Each counts only while it is a credit. Tax that was overpaid, say, will not pay a seller.
OWED = {
    "payout_in_transit": "Payouts on their way",
    accounts.BUYER_PAYABLE: "Buyers",
    "gst_payable": "GST",
    "tcs_payable": "TCS",
    accounts.TDS_PAYABLE: "TDS",
    "provider_payable": "Providers' fees",
    accounts.SUSPENSE: "Not yet explained",
    accounts.GST_INPUT: "GST credit",
}


class Holding(Struct, frozen=True):
    label: str
    account: str
    paise: int


class BalanceSummary(Struct, frozen=True):
    """Sellers in total, and every other account by itself."""

    held_paise: int
    payable_paise: int
    debt_paise: int
    sellers_in_debt: int
    debits: dict[str, int]

    def holdings(self, labels: Mapping[str, str], sign: int) -> list[Holding]:
        return [
            Holding(label, account, sign * paise)
            for family, label in labels.items()
            for account, paise in self.debits.items()
            if family_of(account) == family
        ]

    def owed(self) -> list[Holding]:
        owed = [
            Holding("Sellers, once released", "seller_held", self.held_paise),
            Holding("Sellers, payable now", "seller_payable", self.payable_paise),
            *self.holdings(OWED, -1),
        ]
        return [each for each in owed if each.paise > 0]


def balance_summary_sql(cache: str) -> str:
    """SQL for `BalanceSummary` as JSON. A seller's debt is set against that seller's held money, and no other's."""
    return f"""(
        SELECT json_build_object(
            'held_paise', coalesce(sum(owed - due), 0), 'payable_paise', coalesce(sum(due), 0),
            'debt_paise', coalesce(sum(debt), 0), 'sellers_in_debt', count(*) FILTER (WHERE debt > 0),
            'debits', (
                SELECT coalesce(json_object_agg(account, paise ORDER BY account), '{{}}') FROM (
                    SELECT regexp_replace(account, '^(payout_in_transit):.*', '\\1'), sum(amount_paise)
                    FROM {cache} AS cache WHERE NOT account ^@ 'seller_' GROUP BY 1 HAVING sum(amount_paise) <> 0
                ) AS others (account, paise)
            )
        )::text
        FROM (
            SELECT greatest(-sum(amount_paise), 0) AS owed, greatest(sum(amount_paise), 0) AS debt, greatest(
                least(-sum(amount_paise), -sum(amount_paise * (account ^@ 'seller_payable:')::int)), 0
            ) AS due
            FROM {cache} AS cache WHERE account ^@ 'seller_' GROUP BY split_part(account, ':', 2)
        ) AS each_seller
    )"""

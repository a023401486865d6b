"""What we owe sellers, buyers, providers and the government, from cached balances alone."""

from collections.abc import Mapping

from msgspec import Struct

from ekbaar.ledger import accounts
from ekbaar.ledger.accounts import CHART, SELLER_FAMILIES, family_of

# Each account counts only while it is in credit. Overpaid tax, for example, cannot pay a seller.
OWED = {
    "payout_in_transit": "Payouts on their way",
    accounts.BUYER_PAYABLE: "Buyers",
    accounts.STORE_CREDIT: "Store credit",
    "gst_payable": "GST",
    "tcs_payable": "TCS",
    accounts.TDS_PAYABLE: "TDS",
    "provider_payable": "Providers' fees",
    accounts.SUSPENSE: "Not yet explained",
    accounts.GST_INPUT: "GST credit",
}


class LineItem(Struct, frozen=True):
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

    def line_items(self, labels: Mapping[str, str], sign: int) -> list[LineItem]:
        return [
            LineItem(label, account, sign * paise)
            for family, label in labels.items()
            for account, paise in self.debits.items()
            if family_of(account) == family
        ]

    def owed(self) -> list[LineItem]:
        owed = [
            LineItem("Sellers, once released", "seller_held", self.held_paise),
            LineItem("Sellers, payable now", "seller_payable", self.payable_paise),
            *self.line_items(OWED, -1),
        ]
        return [each for each in owed if each.paise > 0]


def balance_summary_sql(changes: str = "balance_changes") -> str:
    """SQL for a `BalanceSummary` as JSON: the table `balances` plus `changes`, which is a table or subquery.

    A seller's debt is set against that seller's held money, and no other's. That only matters for a seller with an
    account in debit. So sellers are read as family totals, corrected for those in debit or with pending changes.
    Within the SQL a debit is positive.
    """
    others = f"ARRAY{[family for family in CHART if family not in SELLER_FAMILIES]}"
    stored = "coalesce((SELECT balance_paise FROM balances WHERE account = '{}:' || id), 0)".format
    return f"""(
        WITH changes AS (SELECT account, amount_paise FROM {changes} AS changes), totals AS (
            SELECT {accounts.ROLLED_UP_ACCOUNT} AS account, sum(amount_paise) AS paise FROM (
                TABLE changes
                UNION ALL SELECT family, debit_paise - credit_paise FROM family_balances WHERE family <> ALL({others})
                UNION ALL SELECT members.* FROM unnest({others}) AS family, LATERAL (
                    SELECT account, balance_paise FROM balances
                    WHERE account >= family AND account < family || ';' OFFSET 0
                ) AS members
            ) AS parts GROUP BY 1
        ), changed AS (
            SELECT split_part(account, ':', 2) AS id, sum(amount_paise * (account ^@ 'seller_held:')::int) AS held,
                   sum(amount_paise * (account ^@ 'seller_payable:')::int) AS payable
            FROM changes WHERE account ^@ 'seller_' GROUP BY 1
        ), sellers AS MATERIALIZED (
            SELECT held + {stored("seller_held")} AS held, payable + {stored("seller_payable")} AS payable FROM changed
            UNION ALL SELECT held_paise, payable_paise FROM sellers_in_debit
            WHERE NOT (SELECT coalesce(jsonb_object_agg(id, true), '{{}}') FROM changed) ? seller_id
        )
        SELECT json_build_object(
            'held_paise', debt - correction - all_held, 'payable_paise', correction - all_payable,
            'debt_paise', debt, 'sellers_in_debt', debtors, 'debits', coalesce(debits, '{{}}')
        )::text
        FROM (
            -- The correction is what can be paid to each seller, less what the family's total counts for it.
            SELECT coalesce(sum(greatest(least(-held - payable, -payable), 0) + payable), 0) AS correction,
                   coalesce(sum(greatest(held + payable, 0)), 0) AS debt,
                   count(*) FILTER (WHERE held + payable > 0) AS debtors
            FROM sellers
        ) AS netted, (
            SELECT coalesce(sum(paise) FILTER (WHERE account = 'seller_held'), 0) AS all_held,
                   coalesce(sum(paise) FILTER (WHERE account = 'seller_payable'), 0) AS all_payable,
                   json_object_agg(account, paise ORDER BY account) FILTER (WHERE NOT account ^@ 'seller_') AS debits
            FROM totals WHERE paise <> 0
        ) AS summed
    )"""

"""The chart of accounts. An account is a family, or `family:owner` where there is one for each owner."""

from enum import StrEnum


class Nature(StrEnum):
    ASSET = "asset"
    EXPENSE = "expense"
    LIABILITY = "liability"
    INCOME = "income"

    def usual(self, debit_paise: int) -> int:
        """A balance as people state it: positive when an asset is held, and when a liability is owed."""
        return debit_paise if self in (Nature.ASSET, Nature.EXPENSE) else -debit_paise


BUYER_PAYABLE = "buyer_payable"
CHARGEBACK_LOSSES = "chargeback_losses"
COMMISSION = "commission"
PLATFORM_REVENUE = "platform_revenue"
REFUND_LOSSES = "refund_losses"
SUSPENSE = "suspense"

CHART = {
    "provider_receivable": Nature.ASSET,
    SUSPENSE: Nature.ASSET,
    "seller_held": Nature.LIABILITY,
    "seller_payable": Nature.LIABILITY,
    "payout_in_transit": Nature.LIABILITY,
    BUYER_PAYABLE: Nature.LIABILITY,
    COMMISSION: Nature.INCOME,
    PLATFORM_REVENUE: Nature.INCOME,
    CHARGEBACK_LOSSES: Nature.EXPENSE,
    REFUND_LOSSES: Nature.EXPENSE,
}


def provider_receivable(provider: str) -> str:
    return f"provider_receivable:{provider}"


def seller_held(seller_id: str) -> str:
    return f"seller_held:{seller_id}"


def seller_payable(seller_id: str) -> str:
    return f"seller_payable:{seller_id}"


def payout_in_transit(seller_id: str) -> str:
    return f"payout_in_transit:{seller_id}"


def family_of(account: str) -> str:
    return account.partition(":")[0]


def nature_of(account: str) -> Nature:
    return CHART[family_of(account)]

"""The chart of accounts. An account is a family, or `family:owner` where there is one for each owner."""

from enum import StrEnum

from ekbaar.core.errors import NotFound


class Nature(StrEnum):
    ASSET = "asset"
    EXPENSE = "expense"
    LIABILITY = "liability"
    INCOME = "income"
    EQUITY = "equity"

    def normal_balance(self, debit_paise: int) -> int:
        """A balance on the account's normal side: positive when an asset is held, and when a liability is owed."""
        return debit_paise if self in (Nature.ASSET, Nature.EXPENSE) else -debit_paise


BANK_CHARGES = "bank_charges"
BUYER_PAYABLE = "buyer_payable"
CHARGEBACK_LOSSES = "chargeback_losses"
COMMISSION = "commission"
GST_INPUT = "gst_input"
MAIN_BOOKS = "main_books"  # the company's general ledger: what it has put in, less what it has taken out
PLATFORM_REVENUE = "platform_revenue"
PROMOTIONS = "promotions"
PROVIDER_FEES = "provider_fees"
REFUND_LOSSES = "refund_losses"
ROUNDING = "rounding"
STORE_CREDIT = "store_credit"  # buyers' credit and gift cards: a sale debits it, and a refund credits it
SUSPENSE = "suspense"
TDS_PAYABLE = "tds_payable"

CHART = {
    "bank": Nature.ASSET,
    "provider_receivable": Nature.ASSET,
    "opening_receivable": Nature.ASSET,
    "settlement_in_transit": Nature.ASSET,
    GST_INPUT: Nature.ASSET,
    SUSPENSE: Nature.ASSET,
    "seller_held": Nature.LIABILITY,
    "seller_payable": Nature.LIABILITY,
    "payout_in_transit": Nature.LIABILITY,
    BUYER_PAYABLE: Nature.LIABILITY,
    STORE_CREDIT: Nature.LIABILITY,
    "provider_payable": Nature.LIABILITY,
    "gst_payable": Nature.LIABILITY,
    "tcs_payable": Nature.LIABILITY,
    TDS_PAYABLE: Nature.LIABILITY,
    MAIN_BOOKS: Nature.EQUITY,
    COMMISSION: Nature.INCOME,
    "fee_income": Nature.INCOME,
    PLATFORM_REVENUE: Nature.INCOME,
    "other_income": Nature.INCOME,
    PROMOTIONS: Nature.EXPENSE,
    PROVIDER_FEES: Nature.EXPENSE,
    BANK_CHARGES: Nature.EXPENSE,
    CHARGEBACK_LOSSES: Nature.EXPENSE,
    REFUND_LOSSES: Nature.EXPENSE,
    ROUNDING: Nature.EXPENSE,
    "write_offs": Nature.EXPENSE,
}


SELLER_FAMILIES = ("seller_held", "seller_payable", "payout_in_transit")
# SQL for `account`, with each seller's account replaced by its family.
ROLLED_UP_ACCOUNT = f"""
    CASE WHEN split_part(account, ':', 1) IN {SELLER_FAMILIES} THEN split_part(account, ':', 1) ELSE account END
"""


def bank(name: str) -> str:
    return f"bank:{name}"


def opening_receivable(provider: str) -> str:
    return f"opening_receivable:{provider}"


def settlement_in_transit(provider: str) -> str:
    return f"settlement_in_transit:{provider}"


def provider_receivable(provider: str) -> str:
    return f"provider_receivable:{provider}"


def provider_payable(provider: str) -> str:
    """Fees that a provider bills separately and has not collected. A debit balance was paid in advance."""
    return f"provider_payable:{provider}"


def fee_income(kind: str) -> str:
    return f"fee_income:{kind}"


def seller_held(seller_id: str) -> str:
    return f"seller_held:{seller_id}"


def seller_payable(seller_id: str) -> str:
    return f"seller_payable:{seller_id}"


def payout_in_transit(seller_id: str | None) -> str:
    """With no seller, the account for refunds that go to buyers by bank transfer."""
    return f"payout_in_transit:{seller_id}" if seller_id else "payout_in_transit"


def seller_accounts(seller_id: str) -> list[str]:
    return [f"{family}:{seller_id}" for family in SELLER_FAMILIES]


def require_account(account: str) -> None:
    if family_of(account) not in CHART:
        raise NotFound("account", account)


def family_of(account: str) -> str:
    return account.partition(":")[0]


def nature_of(account: str) -> Nature:
    return CHART[family_of(account)]

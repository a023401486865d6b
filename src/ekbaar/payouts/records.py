"""Bank accounts, payouts and runs, and how the API shows them."""

from datetime import date, datetime
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from ekbaar.infra.db.rows import Table
from ekbaar.providers.interface.payouts import Rail


class AccountStatus(StrEnum):
    VERIFYING = "VERIFYING"  # with a `reason`, it is waiting for an operator
    VERIFIED = "VERIFIED"
    REJECTED = "REJECTED"


class BankAccount(Struct, frozen=True, kw_only=True):
    id: str
    seller_id: str | None  # None for a buyer's
    is_current: bool = True
    holder_name: str
    encrypted_number: str
    masked_number: str
    number_hash: str
    ifsc: str
    status: AccountStatus = AccountStatus.VERIFYING
    reason: str | None = None
    name_at_bank: str | None = None
    takes_imps: bool = True
    verified_at: datetime | None = None
    hold_until: datetime | None = None
    provider: str  # the one that verifies it
    payee_ids: dict[str, str] = {}  # by aggregator
    drop_id: str | None = None  # of a penny drop that is under way
    dropped_at: datetime | None = None  # when the last one was made
    drops: int = 0
    errors: int = 0
    created_at: datetime
    due_at: datetime | None = None


class BankAccountView(Struct, frozen=True, kw_only=True):
    id: str
    seller_id: str | None
    account_number: str  # masked
    ifsc: str
    status: AccountStatus
    reason: str | None
    name_at_bank: str | None
    verified_at: datetime | None
    hold_until: datetime | None
    created_at: datetime


class PayoutStatus(StrEnum):
    PENDING = "PENDING"  # in transit: booked, and perhaps sent. An unknown result stays here
    PAID = "PAID"
    FAILED = "FAILED"  # never paid
    RETURNED = "RETURNED"  # paid, and sent back by the bank


# Reasons of a pending payout that decide whether it can be cancelled or given up.
AT_BANK = "at_bank"  # in a released bank file
KEY_EXPIRED = "key_expired"  # its provider does not hold it, and its idempotency key is too old for a resend


class Payout(Struct, frozen=True, kw_only=True):
    id: str  # also its reference and idempotency key at the aggregator
    number: int = 0  # its place in its aggregator's series, or 0 if it has none
    run_id: str | None = None
    approval_id: str | None = None
    is_recovered: bool = False  # found at the provider after a restore, so it has no run or approval
    seller_id: str | None = None
    refund_id: str | None = None
    bank_account_id: str
    provider: str
    paid_from: str  # one of our own bank accounts
    amount_paise: int
    reserved_paise: int = 0  # what the seller's reserve held as it was booked
    rail: Rail
    status: PayoutStatus = PayoutStatus.PENDING
    reason: str | None = None  # why it is still pending, or why it failed
    body: str | None = None  # exactly what we send
    bank_file_id: str | None = None
    provider_payout_id: str | None = None  # in a bank file, the reference on its line
    repeats: int = 0  # how often the bank has paid it again
    repeats_returned: int = 0
    utr: str | None = None
    fee_paise: int = 0
    fee_gst_paise: int = 0
    # If so, the fee is owed to the provider, and does not leave with the payout. None until the provider is asked.
    is_fee_billed_later: bool | None = None
    fee_journals: int = 0
    errors: int = 0
    created_at: datetime
    sent_at: datetime | None = None  # from when it may exist at the aggregator
    last_sent_at: datetime | None = None  # of the last send that may have had an effect
    changed_at: datetime
    due_at: datetime | None = None

    @property
    def tag(self) -> str:
        """The unguessable end of its id, which fits in a bank's narration where the whole id does not."""
        return self.id[-TAG_LENGTH:].upper()


TAG_LENGTH = 16


class PayoutView(Struct, frozen=True, kw_only=True):
    id: str
    status: PayoutStatus
    reason: str | None
    amount_paise: int
    seller_id: str | None
    refund_id: str | None
    run_id: str | None
    approval_id: str | None
    bank_account_id: str
    provider: str
    bank_file_id: str | None
    provider_payout_id: str | None
    rail: Rail
    utr: str | None
    fee_paise: int
    fee_gst_paise: int
    created_at: datetime
    sent_at: datetime | None


RunStatus = Literal[
    "RUNNING", "DONE", "PAUSED", "UNFUNDED", "FROZEN", "FUNDS_UNKNOWN", "NEEDS_APPROVAL", "SUPERSEDED"
]


class Run(Struct, frozen=True, kw_only=True):
    id: str
    scheduled_for: date | None = None
    status: RunStatus = "RUNNING"
    note: str | None = None  # why it waits, and what to do
    provider: str
    last_seller_id: str = ""  # the cursor of its next step
    payouts: int = 0
    amount_paise: int = 0
    planned_paise: int = 0
    limit_paise: int | None = None  # the most that it may pay. None for a marketplace's first days
    approval_id: str | None = None
    fees_paise: int = 0  # an estimate
    needed_paise: int = 0  # by its plan, with fees and with earlier payouts that have yet to go
    funds_paise: int | None = None  # None if the provider did not say
    funds_errors: int = 0
    left_out: dict[str, int] = {}  # how many sellers who are owed were not paid, by reason
    left_out_paise: int = 0  # what they are owed, except those whose new account is on hold
    started_at: datetime
    due_at: datetime | None = None


BANK_ACCOUNTS = Table("bank_accounts", BankAccount)
PAYOUTS = Table("payouts", Payout)
RUNS = Table("payout_runs", Run)


def account_view(account: BankAccount) -> BankAccountView:
    names = set(BankAccountView.__struct_fields__) - {"account_number"}
    return BankAccountView(
        account_number=account.masked_number, **{name: getattr(account, name) for name in names}
    )


def payout_view(payout: Payout) -> PayoutView:
    return PayoutView(**{name: getattr(payout, name) for name in PayoutView.__struct_fields__})

"""The payout interface, `PayoutConnector`, with the records that it takes and returns."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from enum import StrEnum
from typing import ClassVar, Protocol

from msgspec import Struct

from ekbaar.providers.interface.gateway import ProviderPage, VerifiedWebhook

# The `reason` of a rejected penny drop when the paying account cannot make any.
PENNY_DROPS_UNSUPPORTED = "drops_not_offered"


class Rail(StrEnum):
    IMPS = "IMPS"
    NEFT = "NEFT"
    RTGS = "RTGS"


class Destination(Struct, frozen=True, kw_only=True):
    name: str  # as we know the holder, in any script and with any punctuation
    account_number: str
    ifsc: str
    name_at_bank: str | None = None  # once the account is verified, if the bank gave one

    @property
    def name_for_bank(self) -> str:
        """Some banks return money that is addressed to any name but the one that they hold."""
        return self.name_at_bank or self.name

    def __repr__(self) -> str:
        return f"Destination(ending {self.account_number[-4:]})"


class PayoutState(StrEnum):
    PENDING = "PENDING"  # also queued, awaiting approval, and any status that we do not know
    PAID = "PAID"  # not final: the bank may yet return it
    FAILED = "FAILED"  # the payee does not have the money and never will, whether or not it was paid at first


class PayoutFault(StrEnum):
    """What must change before a failed payout is worth retrying."""

    ACCOUNT = "account"  # closed, frozen or wrong: never try it again
    RAIL = "rail"  # the account cannot take IMPS
    BALANCE = "balance"  # ours
    OTHER = "other"  # such as a bank that was down


class PayoutUpdate(Struct, frozen=True, kw_only=True):
    id: str | None  # the provider's, which a rejected payout may not have
    reference: str | None  # our payout id, or anything or nothing if it was made on the dashboard
    state: PayoutState
    amount_paise: int
    payee_id: str | None = None
    created_at: datetime | None = None
    utr: str | None = None
    # The fee that the provider currently keeps, and GST on it: 0 once refunded, None if this message does not say.
    fee_paise: int | None = 0
    fee_gst_paise: int | None = 0
    is_return: bool = False  # FAILED, and the provider says that the bank sent it back
    fault: PayoutFault | None = None
    failure_reason: str | None = None
    unknown_statuses: tuple[str, ...] = ()


class PennyDropState(StrEnum):
    PENDING = "PENDING"
    VALID = "VALID"
    INVALID = "INVALID"
    NO_VERDICT = "NO_VERDICT"  # finished, but says nothing about the account


class PennyDropUpdate(Struct, frozen=True, kw_only=True):
    id: str | None
    state: PennyDropState
    name_at_bank: str | None = None  # a valid account may come with none
    utr: str | None = None
    reason: str | None = None


class PayoutConnector(Protocol):
    name: ClassVar[str]
    # How long the provider is sure to recognise a resent payout as a repeat.
    idempotency_window: ClassVar[timedelta]
    # If not, its payouts get sequential ids, so that recovery can look each one up.
    lists_payouts: ClassVar[bool]
    # If not, `send_penny_drop` gets an empty `payee_id`, and the payee is registered later, in the bank's name for it.
    penny_drop_needs_payee: ClassVar[bool]
    supports_penny_drops: bool  # with these settings
    max_imps_paise: int

    async def register(self, reference: str, destination: Destination) -> str:
        """Register the payee as `name_for_bank`, and return the provider's id for it.

        Idempotent, even for an account that the provider already holds.
        """

    async def send_penny_drop(self, destination: Destination, payee_id: str) -> PennyDropUpdate:
        """Not idempotent: each call may cost a rupee and a fee."""

    async def check_penny_drop(self, drop_id: str) -> PennyDropUpdate:
        """For one that was PENDING."""

    def payout_body(
        self, reference: str, payee_id: str, amount_paise: int, rail: Rail, narration: str
    ) -> str:
        """The request for a payout. It is stored, so that a resend is byte-identical."""

    async def send_payout(self, reference: str, body: str) -> PayoutUpdate:
        """Raises `Rejected` only if no payout exists under this reference, from this send or an earlier."""

    async def check_payout(self, reference: str, payout_id: str | None) -> PayoutUpdate | None:
        """None only if the provider says that it has none under this reference."""

    async def list_payouts(
        self, since: datetime, until: datetime, cursor: str | None
    ) -> ProviderPage[PayoutUpdate] | None:
        """For recovery: the account's payouts between two times. None unless it `lists_payouts`."""

    async def funds_paise(self) -> int | None:
        """The balance available for payouts. None if the provider has no call for it."""

    async def bills_fees_later(self) -> bool:
        """Whether fees are collected together afterwards, and not debited with each payout."""

    def verify_webhook(self, headers: Mapping[str, str], body: bytes) -> VerifiedWebhook:
        """As `GatewayConnector.verify_webhook`, and removes account numbers from the body."""

    def parse_webhook(self, body: bytes) -> PayoutUpdate | None:
        """None for a known event that we do not use. Raises `WebhookParseError` for an unknown one."""

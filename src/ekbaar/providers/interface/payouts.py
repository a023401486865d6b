"""What every aggregator's payout connector does, and the words in which it reports back.

As with the gateway's connectors, it translates and nothing more: it keeps no state, never retries a call that
could move money, and raises the errors in `providers.errors`.
"""

from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime, timedelta
from enum import StrEnum
from typing import ClassVar, Protocol

from msgspec import Struct

from ekbaar.providers.interface.errors import OutcomeUnknown, ProviderError, Rejected
from ekbaar.providers.interface.gateway import ProviderPage, VerifiedWebhook

# The reason for refusing a penny drop when the account that would pay for it can make none.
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
        """Some banks send back money that is addressed to another name than the one that they hold."""
        return self.name_at_bank or self.name

    def __repr__(self) -> str:
        return f"Destination(ending {self.account_number[-4:]})"


class PayoutState(StrEnum):
    PENDING = "PENDING"  # also queued, awaiting approval, and any status that we do not know
    PAID = "PAID"  # not final: the bank may yet return it
    FAILED = "FAILED"  # the payee does not have the money and never will, whether or not it was paid at first


class PayoutFault(StrEnum):
    """What to change before a failed payout is worth making again."""

    ACCOUNT = "account"  # closed, frozen or wrong: never try it again
    RAIL = "rail"  # the account cannot take IMPS
    BALANCE = "balance"  # ours
    OTHER = "other"  # such as a bank that was down


class PayoutUpdate(Struct, frozen=True, kw_only=True):
    id: str | None  # the aggregator's, which it may not give to one that it refuses
    reference: str | None  # our payout id, or anything or nothing if it was made on the dashboard
    state: PayoutState
    amount_paise: int
    payee_id: str | None = None
    created_at: datetime | None = None
    utr: str | None = None
    # What the aggregator is keeping for it as things stand, GST apart. Nothing once it has given them back.
    # None if this message does not say.
    fee_paise: int | None = 0
    fee_gst_paise: int | None = 0
    is_return: bool = False  # FAILED, and the aggregator says that the bank sent it back
    fault: PayoutFault | None = None
    failure_reason: str | None = None
    unknown_statuses: tuple[str, ...] = ()


class PennyDropState(StrEnum):
    """What a penny drop found."""

    PENDING = "PENDING"
    VALID = "VALID"
    INVALID = "INVALID"
    NO_VERDICT = "NO_VERDICT"  # it is over, and says nothing of the account


class PennyDropUpdate(Struct, frozen=True, kw_only=True):
    id: str | None
    state: PennyDropState
    name_at_bank: str | None = None  # a valid account may come with none
    utr: str | None = None
    reason: str | None = None


class PayoutConnector(Protocol):
    name: ClassVar[str]
    # How long a repeat of a payout request is sure to be recognised as a repeat.
    key_lifetime: ClassVar[timedelta]
    # If not, recovery must ask for its payouts by id, and they are sent so that it can.
    lists_payouts: ClassVar[bool]
    # If not, `drop_penny` is given no payee, and none is registered until the bank's name for it is known.
    penny_drop_needs_payee: ClassVar[bool]
    supports_penny_drops: bool  # with these settings
    max_imps_paise: int

    async def register(self, reference: str, destination: Destination) -> str:
        """The aggregator's id for the payee, in `name_for_bank`.

        Safe to repeat, and for an account that it already holds.
        """

    async def send_penny_drop(self, destination: Destination, payee_id: str) -> PennyDropUpdate:
        """Not idempotent: each call may cost a rupee and a fee."""

    async def check_penny_drop(self, drop_id: str) -> PennyDropUpdate:
        """For one that was reported as PENDING."""

    def payout_body(
        self, reference: str, payee_id: str, amount_paise: int, rail: Rail, narration: str
    ) -> str:
        """The request for a payout. It is stored, so that a resend is the same to the byte."""

    async def send_payout(self, reference: str, body: str) -> PayoutUpdate:
        """Raises `Rejected` only if no payout exists under this reference, from this send or an earlier."""

    async def check_payout(self, reference: str, payout_id: str | None) -> PayoutUpdate | None:
        """None only if the aggregator says that it holds none under this reference."""

    async def list_payouts(
        self, since: datetime, until: datetime, cursor: str | None
    ) -> ProviderPage[PayoutUpdate] | None:
        """For recovery: the account's payouts between two times. None unless it `lists_payouts`."""

    async def funds_paise(self) -> int | None:
        """What the account can pay out now. None if the aggregator has no call that says."""

    async def bills_fees_later(self) -> bool:
        """Whether fees are collected together afterwards, and not debited with each payout."""

    def verify_webhook(self, headers: Mapping[str, str], body: bytes) -> VerifiedWebhook:
        """As for the gateway. Account numbers are cut from the body that is kept."""

    def parse_webhook(self, body: bytes) -> PayoutUpdate | None:
        """None for an event that is known and of no use to us. Raises `Unreadable` for any other."""


async def find_despite(
    rejection: Rejected, *, is_repeat: bool, look: Callable[[], Awaitable[PayoutUpdate | None]]
) -> PayoutUpdate | None:
    """For connectors: a refusal is believed, and None returned, only once we have looked for the payout.

    The request may be a resend, and "not enough balance" the work of the first send. `is_repeat` says that
    the aggregator has seen this reference before, so a payout may yet appear.
    """
    try:
        update = await look()
    except ProviderError as error:
        raise OutcomeUnknown("refusal_unconfirmed", f"{rejection}; then {error}") from error
    if update is None and is_repeat:
        raise OutcomeUnknown("payout_may_exist", rejection.detail) from rejection
    return update

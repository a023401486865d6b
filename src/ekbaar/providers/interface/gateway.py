"""The gateway interface, `GatewayConnector`, with the records that it takes and returns."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import ClassVar, Generic, Literal, Protocol, TypeVar

from msgspec import Struct

from ekbaar.core.methods import Method

T = TypeVar("T")

# Starting a payment, and contesting a dispute


class Attempt(Struct, frozen=True, kw_only=True):
    """One try at collecting a checkout's total."""

    reference: str  # our payment id
    shop_order_id: str = ""  # stored at the aggregator, so that recovery can tell which order was paid
    method: Method
    hosts_upi: bool = False  # the account has no server-to-server UPI, so that too is paid on the hosted page
    amount_paise: int
    customer_id: str | None = None  # from its `CardVault`, if the buyer may save a card or use a saved one
    buyer_phone: str  # ten digits if it is Indian, and otherwise in E.164 form, with its +
    buyer_email: str  # empty if the buyer has none
    shop_name: str
    return_url: str
    started_at: datetime
    expires_at: datetime  # the checkout's, which an aggregator may not be able to honour

    @property
    def is_hosted(self) -> bool:
        return self.hosts_upi or not self.method.is_upi


class Order(Struct, frozen=True):
    """The aggregator's order for one attempt. The buyer needs a next action in order to pay it."""

    id: str
    token: str | None = None  # what the aggregator wants back in order to start a payment


class GatewayNextAction(Struct, frozen=True):
    """What the buyer must do to pay.

    `upi`: open `uri` in a UPI app, or draw it as a QR code. `fields` has any app-specific links, keyed as `UPI_APPS`.
    `form`: the browser posts `fields` to `uri`.
    `script`: the browser loads `uri` and runs the connector's `launch_script`, which is given `fields`.
    """

    kind: Literal["upi", "form", "script"]
    uri: str
    fields: dict[str, str] = {}


EvidenceKind = Literal[
    "shipping_proof", "billing_proof", "customer_communication", "refund_confirmation", "other"
]
EvidenceType = Literal["application/pdf", "image/jpeg", "image/png"]


class Evidence(Struct, frozen=True, kw_only=True):
    kind: EvidenceKind
    filename: str
    content_type: EvidenceType
    content: bytes


# Updates from the aggregator


class ChargeState(StrEnum):
    """In the order in which a charge can pass through them, so that a stale update has a lower rank."""

    PENDING = "PENDING"  # also any status that we do not know
    FAILED = "FAILED"  # not final: the bank may still approve it
    AUTHORIZED = "AUTHORIZED"  # the buyer is debited, but the money is not ours
    RETURNED = "RETURNED"  # the aggregator gives it back by itself; it was never ours
    CAPTURED = "CAPTURED"  # ours, whether or not it has been refunded since


class Card(Struct, frozen=True, kw_only=True):
    """All that we may keep of a card."""

    network: str | None = None
    last4: str | None = None
    token: str | None = None


class ChargeUpdate(Struct, frozen=True, kw_only=True):
    """One of the aggregator's own payments. An order can hold several."""

    id: str
    state: ChargeState
    amount_paise: int
    utr: str | None = None
    card: Card | None = None
    failure_reason: str | None = None
    # True when a failure is the fault of a bank or the aggregator, not the buyer's choice, PIN or balance.
    is_outage: bool = False


class RefundState(StrEnum):
    PENDING = "PENDING"  # also any status that we do not know
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"


class RefundUpdate(Struct, frozen=True, kw_only=True):
    """A refund of captured money. What an aggregator returns by itself is a RETURNED charge instead."""

    id: str
    charge_id: str
    # Ours if we asked for the refund. Anything or nothing if it was made on the aggregator's dashboard.
    reference: str | None
    state: RefundState
    amount_paise: int
    waits_for_funds: bool = False  # pending until our balance at the aggregator can cover it
    # Whether the aggregator made it by itself, for a second payment or a dispute. None if it does not say.
    is_automatic: bool | None = False
    made_at: datetime | None = None  # by the aggregator's clock
    arn: str | None = None
    failure_reason: str | None = None


class DisputeState(StrEnum):
    OPEN = "OPEN"  # awaits our answer
    UNDER_REVIEW = "UNDER_REVIEW"
    WON = "WON"
    LOST = "LOST"  # or accepted
    CLOSED = "CLOSED"  # ended with no verdict


class DisputeUpdate(Struct, frozen=True, kw_only=True):
    id: str
    charge_id: str
    state: DisputeState | None  # None for a status that we do not know; `taken_paise` then means nothing
    phase: str  # in lower case: retrieval, chargeback, pre_arbitration and so on
    amount_paise: int
    taken_paise: int  # what the aggregator is currently withholding for it
    reason: str | None = None
    raised_at: datetime | None = None  # by the aggregator's clock
    respond_by: datetime | None = None


class OrderUpdate(Struct, frozen=True, kw_only=True):
    """What an aggregator says about one of its orders, whether in a reply, a webhook or a status check."""

    order_id: str | None  # None when the aggregator holds no such order, or a webhook names none
    charges: tuple[ChargeUpdate, ...] = ()
    refunds: tuple[RefundUpdate, ...] = ()
    disputes: tuple[DisputeUpdate, ...] = ()
    is_closed: bool = False  # the aggregator confirms that the order can never be paid
    # Each status that the connector did not know, as "payment pay_123 has status on_hold".
    unknown_statuses: tuple[str, ...] = ()


class ProviderPage(Struct, Generic[T], frozen=True):
    """One page of an account-wide list."""

    items: list[T]
    cursor: str | None  # of the next page, if there is one
    gap: str | None = None  # what may be missing, as a sentence for the operator who must check by hand


class ListedTransaction(Struct, frozen=True, kw_only=True):
    """The ids of a capture, refund or dispute in an account-wide list. Ekbaar may not have made it."""

    order_id: str | None = None
    charge_id: str | None = None  # it has one of these two, or both
    is_return: bool = False  # a refund or a dispute
    refund_reference: str | None = None


class OrderMetadata(Struct, frozen=True, kw_only=True):
    """What `create_order` stored with an order. Anything or nothing if the order is not ours."""

    order_id: str
    reference: str | None
    shop_order_id: str | None
    method: str | None


class VerifiedWebhook(Struct, frozen=True, kw_only=True):
    """A webhook with a valid signature."""

    body: bytes  # as sent, less any card details that we may not keep
    # From the signed part, or None. If it is None or over 48 hours old, the webhook only prompts a status check.
    signed_at: datetime | None
    event_id: str | None  # unsigned, so used only for tracing
    signature_headers: dict[str, str] = {}  # all that `verify_webhook` needs to verify this body again


class SavedCard(Struct, frozen=True, kw_only=True):
    """A network token. All that a merchant may know of the card behind it."""

    id: str
    is_usable: bool  # not while it is still being made, or the bank has suspended it
    network: str | None = None
    last4: str | None = None
    issuer: str | None = None
    type: str | None = None  # credit, debit or prepaid


class CardVault(Protocol):
    """Cards that buyers save on the aggregator's own page. It keeps them by customer."""

    async def create_customer(self, reference: str) -> str:
        """The aggregator's id for the customer. `reference` is 32 hex digits, and each has a customer of its own."""

    def customer_of_guest(self, reference: str) -> str | None:
        """A customer id for this attempt alone, if the aggregator requires one on every order."""

    async def list_cards(self, customer_id: str) -> list[SavedCard]:
        """Omits deleted and expired cards. Raises `NotEnabled` if the account lacks the feature."""

    async def delete_card(self, customer_id: str, card_id: str) -> None: ...


class GatewayConnector(Protocol):
    name: ClassVar[str]
    can_close_orders: ClassVar[bool]
    # Whether it refunds a second successful payment on one order by itself. If so, we never send that refund.
    returns_second_payments: ClassVar[bool]
    # How long the aggregator is sure to recognise a resent refund as a repeat.
    idempotency_window: ClassVar[timedelta]
    # For a `script` next action: the body of an async JavaScript function that opens the aggregator's page, given
    # a variable `fields`. It throws if the page does not open.
    launch_script: ClassVar[str]

    @property
    def cards(self) -> CardVault | None: ...

    async def create_order(self, attempt: Attempt) -> Order: ...

    async def create_next_action(self, attempt: Attempt, order: Order) -> GatewayNextAction:
        """Unless the attempt `is_hosted`, this starts a UPI payment.

        If that raises `NotEnabled`, it is called again for the same order, with `hosts_upi`.
        """

    async def check_order(self, reference: str, order_id: str | None, *, in_full: bool) -> OrderUpdate:
        """Every charge on an attempt's order, found by our reference if we never learned the order's id.

        `in_full` adds the refunds and disputes of the captured charges, at the cost of more calls.
        """

    async def close_order(self, reference: str, order_id: str | None) -> OrderUpdate:
        """Stop the order from being paid, if it still can be stopped, and list its charges."""

    def refund_body(self, reference: str, amount_paise: int) -> str:
        """The request for a refund. It is stored, so that a resend is byte-identical."""

    async def send_refund(self, order_id: str, charge_id: str, reference: str, body: str) -> OrderUpdate:
        """Raises `Rejected` only if no refund exists under this reference, from this send or an earlier."""

    async def check_refunds(self, order_id: str, charge_id: str) -> OrderUpdate:
        """Every refund of one charge, ours or not."""

    async def check_dispute(self, order_id: str, dispute_id: str) -> OrderUpdate: ...

    async def accept_dispute(self, dispute_id: str) -> None: ...

    async def contest_dispute(self, dispute_id: str, summary: str, evidence: Sequence[Evidence]) -> None: ...

    async def list_transactions(
        self, since: datetime, until: datetime, cursor: str | None
    ) -> ProviderPage[ListedTransaction]:
        """For recovery: the account's transactions between two times, settled or not. An item may come twice."""

    async def get_order_metadata(self, transaction: ListedTransaction) -> OrderMetadata | None:
        """None if it belongs to no order."""

    def verify_webhook(self, headers: Mapping[str, str], body: bytes) -> VerifiedWebhook:
        """Check the signature on the raw bytes, or raise `BadSignature`. Header names are in lower case.

        A correctly signed body is accepted whatever it holds.
        """

    def parse_webhook(self, body: bytes) -> OrderUpdate | None:
        """None for a known event that we do not use. Raises `WebhookParseError` for an unknown one."""

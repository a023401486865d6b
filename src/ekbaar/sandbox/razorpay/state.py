"""The fake Razorpay gateway's records and quirks."""

from typing import Literal

from msgspec import Struct

from ekbaar.sandbox.ids import Ids
from ekbaar.sandbox.interfaces import Account
from ekbaar.sandbox.quirks import Quirks
from ekbaar.sandbox.saved_cards import SavedCards
from ekbaar.sandbox.scripted_payments import DisputeRefund, DisputeStanding, Instrument
from ekbaar.sandbox.settlement.batches import Sale
from ekbaar.sandbox.settlement.cycle import Cycle
from ekbaar.sandbox.settlement.remittances import Remitter
from ekbaar.sandbox.shared_state import SharedState
from ekbaar.sandbox.tariffs import Fee

NAME = "razorpay"

Notes = dict[str, str | int | bool]
RefundStatus = Literal["pending", "processed", "failed"]


class QuirkFlags(Struct, frozen=True, forbid_unknown_fields=True):
    # Three of Razorpay's pages give three answers.
    duplicate_receipt: Literal["refuse", "same_order", "second_order"] = "refuse"
    # Server-to-server UPI is off until Razorpay enables it for the account.
    upi_disabled: bool = False
    # Its list of disputes is documented with no parameter at all.
    disputes_unpaged: bool = False
    # One of its pages has saved cards on from the start, and another only on request.
    saved_cards_disabled: bool = False
    # One page says that an accepted dispute is refunded, and the others that it is deducted.
    dispute_refund: DisputeRefund = "none"
    # Its dashboard has a tick box for each event.
    events_off: frozenset[str] = frozenset()
    # RazorpayX pays from a current account, and not from Lite: it makes no penny drops, and takes its fees daily.
    current_account: bool = False


class Order(Struct):
    id: str
    amount_paise: int
    receipt: str | None
    notes: Notes
    captures_by_itself: bool
    created_at: int
    # What the hosted page was last opened with, for a payment made there.
    method: Instrument = "card"
    email: str = "buyer@example.com"
    contact: str = "+919000000000"
    customer_id: str | None = None

    @property
    def reference(self) -> str:
        return self.receipt or self.id


class Payment(Struct):
    id: str
    order_id: str
    amount_paise: int
    method: Instrument
    email: str
    contact: str
    created_at: int
    description: str | None = None
    notes: Notes = {}
    status: Literal["created", "authorized", "captured", "refunded", "failed"] = "created"
    raw_status: str | None = None
    captured: bool = False
    refunded_paise: int = 0  # pending refunds included
    bank_reference: str | None = None
    error_reason: str | None = None
    fee: Fee | None = None  # once it is captured
    token_id: str | None = None  # of the saved card that made it

    @property
    def shown_status(self) -> str:
        return self.raw_status or self.status

    @property
    def refundable_paise(self) -> int:
        return self.amount_paise - self.refunded_paise


class Refund(Struct):
    id: str
    payment_id: str
    amount_paise: int
    created_at: int
    receipt: str | None = None
    notes: Notes = {}
    speed: str = "normal"
    status: RefundStatus = "pending"
    arn: str | None = None
    is_debited: bool = True  # False if the dispute that it pays is debited in its place


class RefundKey(Struct, frozen=True):
    request_digest: str
    refund_id: str


class Dispute(Struct):
    id: str
    payment_id: str
    standing: DisputeStanding
    respond_by: int
    created_at: int
    evidence: dict[str, object] = {}
    paid_by_refund: DisputeRefund = "none"

    @property
    def deducted_paise(self) -> int:
        """Razorpay takes nothing until the dispute is lost."""
        return self.standing.paise_at_stake if self.standing.status == "lost" else 0


class Customer(Struct, frozen=True):
    id: str
    name: str | None
    contact: str | None
    email: str | None
    created_at: int

    @property
    def contacts(self) -> str:
        return f"{self.contact} {self.email}"


class Document(Struct, frozen=True):
    id: str
    name: str
    mime_type: str
    size: int
    created_at: int


def _unknown_sale(ids: Ids) -> Sale:
    order_id = f"order_{ids.alphanumeric()}"
    return Sale(f"pay_{ids.alphanumeric()}", order_id, order_id, "upi")


_REMITTER = Remitter(
    provider=NAME,
    name_at_bank="RAZORPAY PAYMENTS PVT LTD/AXIS BANK",
    batch_id=lambda ids: f"setl_{ids.alphanumeric()}",
    utr=lambda ids: f"AXISCN{ids.utr()[-10:]}",
    unknown_sale=_unknown_sale,
)


class State:
    def __init__(self, shared: SharedState, account: Account) -> None:
        self.shared = shared
        self.account = account
        self.quirks = Quirks(shared.store, NAME, QuirkFlags())
        self.cycle = shared.cycles[NAME] = Cycle(_REMITTER, shared)
        self.orders = shared.store.table(f"{NAME}.orders", Order)
        self.payments = shared.store.table(f"{NAME}.payments", Payment)
        self.refunds = shared.store.table(f"{NAME}.refunds", Refund)
        self.refund_keys = shared.store.table(f"{NAME}.refund_keys", RefundKey)
        self.disputes = shared.store.table(f"{NAME}.disputes", Dispute)
        self.documents = shared.store.table(f"{NAME}.documents", Document)
        self.customers = shared.store.table(f"{NAME}.customers", Customer)
        self.cards = SavedCards(shared.store, shared.runtime, NAME, lambda: self.new_id("token"))
        self.customers_by_contacts = self.customers.index(lambda customer: customer.contacts)
        self.orders_by_reference = self.orders.index(lambda order: order.reference)
        self.payments_by_order = self.payments.index(lambda payment: payment.order_id)
        self.refunds_by_payment = self.refunds.index(lambda refund: refund.payment_id)
        self.disputes_by_payment = self.disputes.index(lambda dispute: dispute.payment_id)

    def now(self) -> int:
        return int(self.shared.runtime.now().timestamp())

    def new_id(self, prefix: str) -> str:
        return f"{prefix}_{self.shared.ids.alphanumeric()}"

    def order_for(self, reference: str) -> Order:
        """Of several orders with one receipt, the one that the merchant went on with."""
        orders = self.orders_by_reference[reference]
        return next((each for each in reversed(orders) if self.payments_by_order[each.id]), orders[-1])

    def captures(self, order: Order) -> list[Payment]:
        return [payment for payment in self.payments_by_order[order.id] if payment.captured]

    def as_sale(self, payment: Payment) -> Sale:
        return Sale(payment.id, payment.order_id, self.orders[payment.order_id].reference, payment.method)

"""The fake Cashfree gateway's records and quirks."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from ekbaar.sandbox.ids import Ids
from ekbaar.sandbox.quirks import Quirks
from ekbaar.sandbox.saved_cards import SavedCards
from ekbaar.sandbox.schedule import Schedule
from ekbaar.sandbox.scripted_payments import DisputeRefund, DisputeStanding, Instrument
from ekbaar.sandbox.settlement.batches import Sale
from ekbaar.sandbox.settlement.cycle import Cycle
from ekbaar.sandbox.settlement.remittances import Remitter
from ekbaar.sandbox.shared_state import SharedState

NAME = "cashfree"

OrderStatus = Literal["ACTIVE", "PAID", "EXPIRED", "TERMINATION_REQUESTED", "TERMINATED"]
PaymentStatus = Literal["NOT_ATTEMPTED", "PENDING", "SUCCESS", "FAILED", "USER_DROPPED", "CANCELLED"]
RefundStatus = Literal["PENDING", "PENDING_APPROVAL", "ONHOLD", "SUCCESS", "CANCELLED"]
AutoRefundCause = Literal["too_late", "second_payment", "dispute"]


class QuirkFlags(Struct, frozen=True, forbid_unknown_fields=True):
    # Cashfree's guide gives both answers for a repeated `refund_id`.
    duplicate_refund: Literal["same", "refuse"] = "same"
    # Both a 409 and a 200 that says REJECTED have been seen for a repeated `transfer_id`.
    duplicate_transfer: Literal["refuse", "rejected"] = "refuse"
    # Its samples disagree on whether TRANSFER_SUCCESS has the charges. If not, it follows TRANSFER_ACKNOWLEDGED.
    success_without_charges: bool = False
    # Cashfree returns a second success on one order by itself, within five days or, with None, never.
    auto_refund_hours: Annotated[int, Meta(ge=0, le=400 * 24)] | None = 0
    # A refund names only the order, and nothing says which of its payments it is taken from.
    refund_picks: Literal["latest", "earliest"] = "latest"
    # An account can have each refund wait for approval on the dashboard.
    refunds_need_approval: bool = False
    # A dispute is among its reasons for an automatic refund, and nothing says how that is settled.
    dispute_refund: DisputeRefund = "none"
    # Order Pay is off until Cashfree approves the account for server-to-server payments.
    upi_disabled: bool = False
    # Its refusal is not documented. Merchants report a 400, and a 403 for other features.
    upi_refusal_status: Literal[400, 403] = 400
    # Its models for 2025-01-01 have flat rows for `POST /pg/recon`, and its guide has nested ones.
    recon_rows: Literal["flat", "nested"] = "flat"
    # Whether an account has the token vault from the start is not documented.
    saved_cards_disabled: bool = False


class Customer(Struct, frozen=True):
    customer_id: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{3,50}\Z")]
    customer_phone: Annotated[str, Meta(pattern=r"^([0-9]{10}|\+[0-9]{7,15})\Z")]
    customer_email: Annotated[str, Meta(max_length=100, pattern=r"^[^@\s]+@[^@\s]+\Z")] | None = None
    customer_name: Annotated[str, Meta(min_length=3, max_length=100)] | None = None


class OrderMeta(Struct, frozen=True):
    return_url: Annotated[str, Meta(max_length=250, pattern=r"^https?://")] | None = None
    notify_url: Annotated[str, Meta(max_length=250, pattern=r"^https://")] | None = None
    payment_methods: str | None = None


class Order(Struct):
    id: str  # the merchant's, and so the reference
    cf_id: str
    session_id: str
    amount_paise: int
    customer: Customer
    meta: OrderMeta
    note: str | None
    tags: dict[str, str] | None
    instruments: list[Instrument]  # those on offer; the hosted page is paid with the first
    created_at: datetime
    expires_at: datetime
    termination_asked: bool = False


class Payment(Struct):
    id: str
    order_id: str
    amount_paise: int
    method: Instrument
    created_at: datetime
    channel: str = "link"
    status: PaymentStatus = "NOT_ATTEMPTED"
    raw_status: str | None = None
    completed_at: datetime | None = None
    bank_reference: str | None = None
    error_reason: str | None = None
    instrument_id: str | None = None  # of the saved card that made it

    @property
    def shown_status(self) -> str:
        return self.raw_status or self.status

    @property
    def is_open(self) -> bool:
        return self.status in ("NOT_ATTEMPTED", "PENDING")


class Refund(Struct):
    id: str
    refund_id: str | None  # the merchant's; None for money that Cashfree returns by itself
    order_id: str
    payment_id: str
    amount_paise: int
    created_at: datetime
    note: str | None = None
    speed: str = "STANDARD"
    status: RefundStatus = "PENDING"
    arn: str | None = None
    processed_at: datetime | None = None
    cause: AutoRefundCause = "too_late"  # if it has no `refund_id`
    is_debited: bool = True  # False if the dispute that it pays is debited in its place

    @property
    def is_of_a_success(self) -> bool:
        return self.refund_id is not None or self.cause != "too_late"

    @property
    def shown_status(self) -> str:
        return "INITIATED" if self.refund_id is None and self.status == "PENDING" else self.status


class Evidence(Struct, frozen=True):
    document_id: int
    document_name: str
    document_type: str


class Dispute(Struct):
    id: str
    order_id: str
    payment_id: str
    standing: DisputeStanding
    stage: str  # Cashfree's more detailed status
    created_at: datetime
    updated_at: datetime
    respond_by: datetime
    evidence: list[Evidence] = []
    paid_by_refund: DisputeRefund = "none"

    @property
    def shown_status(self) -> str:
        return f"{self.standing.phase.upper()}_{self.stage}"

    @property
    def deducted_paise(self) -> int:
        """Cashfree takes the money as soon as the dispute opens, and gives it back on a win."""
        return 0 if self.standing.status == "won" else self.standing.paise_at_stake


class StoredReply(Struct, frozen=True):
    request_digest: str
    body: str
    kept_until: datetime


def _unknown_sale(ids: Ids) -> Sale:
    order_id = f"CFPay_{ids.alphanumeric()}"  # as from a payment link made on the dashboard
    return Sale(ids.numeric(), order_id, order_id, "upi")


_REMITTER = Remitter(
    provider=NAME,
    name_at_bank="CASHFREE PAYMENTS ESCROW ACC/YES BANK",
    batch_id=lambda ids: ids.utr(),  # which is just a number of the right size
    utr=lambda ids: f"YESBN{ids.utr()[-11:]}",
    unknown_sale=_unknown_sale,
)


class State:
    def __init__(self, shared: SharedState) -> None:
        self.shared = shared
        self.quirks = Quirks(shared.store, NAME, QuirkFlags())
        self.cycle = shared.cycles[NAME] = Cycle(_REMITTER, shared)
        self.orders = shared.store.table(f"{NAME}.orders", Order)
        self.payments = shared.store.table(f"{NAME}.payments", Payment)
        self.refunds = shared.store.table(f"{NAME}.refunds", Refund)
        self.disputes = shared.store.table(f"{NAME}.disputes", Dispute)
        self.stored_replies = shared.store.table(f"{NAME}.kept_replies", StoredReply)
        self.refunds_on_hold = Schedule(shared.store, f"{NAME}.refunds_on_hold")
        self.cards = SavedCards(shared.store, shared.runtime, NAME, shared.ids.alphanumeric)
        self.second_payments = Schedule(shared.store, f"{NAME}.second_payments")
        self.orders_by_session = self.orders.index(lambda order: order.session_id)
        self.payments_by_order = self.payments.index(lambda payment: payment.order_id)
        self.refunds_by_order = self.refunds.index(lambda refund: refund.order_id)
        self.disputes_by_order = self.disputes.index(lambda dispute: dispute.order_id)

    def now(self) -> datetime:
        return self.shared.runtime.now()

    def status_of(self, order: Order) -> OrderStatus:
        if self.successes(order.id):
            return "PAID"
        if order.termination_asked:
            any_open = any(payment.is_open for payment in self.payments_by_order[order.id])
            return "TERMINATION_REQUESTED" if any_open else "TERMINATED"
        return "EXPIRED" if self.now() >= order.expires_at else "ACTIVE"

    def successes(self, order_id: str) -> list[Payment]:
        return [payment for payment in self.payments_by_order[order_id] if payment.status == "SUCCESS"]

    def as_sale(self, payment_id: str) -> Sale:
        payment = self.payments[payment_id]
        return Sale(payment.id, payment.order_id, payment.order_id, payment.method)

"""The rows that belong to one checkout. `transitions` lists the status changes that each may make.

`KeyUse` is stored in `idempotency_keys`.
"""

from datetime import date, datetime
from enum import StrEnum
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import force_setattr

from ekbaar.core.fields import Metadata
from ekbaar.core.methods import Method
from ekbaar.providers.interface.gateway import Card, ChargeState, DisputeState, RefundState
from ekbaar.tax.calculator import TaxProfile

NO_PROVIDER = "none"  # of the payment for a cart that has nothing left to pay


class CheckoutStatus(StrEnum):
    OPEN = "OPEN"
    PAID = "PAID"
    EXPIRED = "EXPIRED"
    CANCELLED = "CANCELLED"


class Checkout(Struct, frozen=True, kw_only=True):
    id: str
    order_id: str
    fingerprint: str  # of the request that opened it, less the buyer
    status: CheckoutStatus = CheckoutStatus.OPEN
    amount_paise: int  # what is left to pay, after discounts and store credit
    store_credit_paise: int = 0
    metadata: Metadata = {}
    buyer_id: str
    # See `contacts`. All three are None once the buyer is erased, and the email's if there is none.
    phone_hash: int | None
    email_hash: int | None
    contacts_ciphertext: str | None
    device_id: str | None = None
    account_created_at: datetime | None = None
    language: str | None = None  # as the shop gave it, or as the buyer then chose on the pay page
    ship_to_state: str | None
    is_b2b: bool = False  # the buyer is registered for GST
    return_url: str | None
    pay_token: str
    created_at: datetime
    admit_at: datetime | None = None  # when it may be paid, if the waiting room delayed it
    expires_at: datetime
    paid_at: datetime | None = None
    due_at: datetime | None = None

    @property
    def is_erased(self) -> bool:
        return self.contacts_ciphertext is None

    def has_buyer_of(self, draft: "Checkout", *, on_any_device: bool) -> bool:
        """Once the buyer is erased, there is nobody to differ from."""
        return self.is_erased or (
            (self.buyer_id, self.phone_hash, self.email_hash, self.account_created_at)
            == (draft.buyer_id, draft.phone_hash, draft.email_hash, draft.account_created_at)
            and (on_any_device or self.device_id == draft.device_id)
        )

    def waiting_until(self, now: datetime) -> datetime | None:
        """Its admission time, while that is in the future."""
        return self.admit_at if self.admit_at and self.admit_at > now else None


class Supply(StrEnum):
    GOODS = "goods"
    SERVICE = "service"
    SHIPPING = "shipping"  # the seller's own charge for it
    OPERATOR_TAXED = "operator_taxed"  # under section 9(5) of the CGST Act, such as a restaurant's

    @property
    def is_of_goods(self) -> bool:
        return self in (Supply.GOODS, Supply.SHIPPING)


class SellerOrder(Struct, frozen=True, kw_only=True):
    """A line of a cart. The marketplace's own goods and fees are lines too, with no seller."""

    id: str
    checkout_id: str
    kind: Literal["goods", "delivery", "convenience"] = "goods"
    seller_id: str | None = None
    tax_profile: TaxProfile | None = None  # the seller's, as the checkout opened
    amount_paise: int  # the price, which the seller gets in full whatever the discount
    discount_paise: int = 0  # funded by the marketplace
    taxable_paise: int = 0
    exempt_paise: int = 0
    commission_paise: int = 0
    supply: Supply = Supply.GOODS
    supplied_on: date | None = None
    reference: str | None = None
    description: str | None = None
    metadata: Metadata = {}
    return_window_days: int | None = None  # its own, or its seller's as the checkout opened
    delivered_at: datetime | None = None
    release_at: datetime | None = None  # the end of its return window
    hold_reason: str | None = None
    unsettled_case_id: str | None = None  # while its capture is overdue at the aggregator
    is_settlement_waived: bool = False  # an approval has released it regardless
    is_overdue: bool = False  # a case has been opened because it is not delivered
    released_paise: int = 0
    released_at: datetime | None = None  # from when a reserve counts it
    releases: int = 0  # how many journals have made that up

    @property
    def gst_paise(self) -> int:
        return self.amount_paise - self.taxable_paise - self.exempt_paise


class PaymentStatus(StrEnum):
    CREATED = "CREATED"  # recorded; the aggregator may or may not know it
    PENDING = "PENDING"  # at the aggregator, or the result is unknown
    FAILED = "FAILED"  # the aggregator said so. Never from a timer
    SUCCEEDED = "SUCCEEDED"  # paid for its checkout
    SURPLUS = "SURPLUS"  # money arrived that the checkout cannot use


class SurplusReason(StrEnum):
    AMOUNT_MISMATCH = "amount_mismatch"
    DUPLICATE = "duplicate"
    LATE = "late"


class Cause(StrEnum):
    REQUEST = "request"  # a call to our API
    REPLY = "reply"  # the aggregator's answer to a call that asked it to do something
    WEBHOOK = "webhook"
    STATUS_CHECK = "status_check"
    TIMER = "timer"
    RECONCILIATION = "reconciliation"


class Step(Struct, frozen=True, kw_only=True):
    status: PaymentStatus
    cause: Cause
    detail: str | None = None
    at: datetime


class OrderState(StrEnum):
    """Whether the aggregator's order can still be paid."""

    OPEN = "OPEN"
    TO_CLOSE = "TO_CLOSE"
    CLOSING = "CLOSING"  # asked, but a payment in flight may yet succeed
    CLOSED = "CLOSED"


class IssuedAction(Struct, frozen=True, omit_defaults=True):
    """A `GatewayNextAction` as it is stored. Only its kind is kept once it has been paid, or its buyer erased."""

    kind: Literal["upi", "form", "script"]
    uri: str = ""
    fields_ciphertext: bytes | None = None


class Payment(Struct, frozen=True, kw_only=True):
    id: str
    checkout_id: str
    attempt_id: str  # its own id, unless it is a second capture on another payment's order
    method: Method | None  # None if there was nothing to pay
    provider: str
    request_id: str | None = None  # of the call that began the attempt, for the logs
    status: PaymentStatus = PaymentStatus.CREATED
    amount_paise: int  # what was asked for, until a capture says what was paid
    provider_order_id: str | None = None
    next_action: IssuedAction | None = field(default=None, name="handover")  # once one is issued
    order_state: OrderState = OrderState.OPEN
    replaced_by: str | None = None  # the attempt that its request went on to, at another aggregator
    charge_id: str | None = None  # the captured one
    pending_reason: str | None = None
    failure_reason: str | None = None
    surplus_reason: SurplusReason | None = None
    decide_by: datetime | None = None  # while a late payment awaits the shop's decision
    unsure_since: datetime | None = None  # starts the quick status checks
    wants_full_check: bool = False
    errors: int = 0  # status checks in a row that got no answer
    checks: int = 0  # those that got one
    checked_at: datetime | None = None
    history: tuple[Step, ...]
    created_at: datetime
    resumed_at: datetime | None = None  # when the buyer last came back to it from another attempt
    due_at: datetime | None = None

    @property
    def is_captured(self) -> bool:
        return self.charge_id is not None

    @property
    def captured_charge_id(self) -> str:
        if self.charge_id is None:
            raise ValueError(f"payment {self.id} holds no money")
        return self.charge_id

    @property
    def chosen_method(self) -> Method:
        if self.method is None:
            raise ValueError(f"payment {self.id} was made with no aggregator")
        return self.method

    @property
    def order_at_provider(self) -> str:
        if self.provider_order_id is None:
            raise ValueError(f"payment {self.id} has no order that we know of")
        return self.provider_order_id

    @property
    def next_action_issued(self) -> bool:
        return self.next_action is not None

    @property
    def is_hosted(self) -> bool:
        """Paid on the aggregator's own page, where the buyer may try several times without our knowing."""
        return self.next_action.kind != "upi" if self.next_action else not self.chosen_method.is_upi


class Charge(Struct, frozen=True, kw_only=True):
    """One of the aggregator's own payments."""

    id: str
    provider: str
    checkout_id: str
    attempt_id: str
    state: ChargeState  # CAPTURED only once it is booked
    amount_paise: int
    utr: str | None = None
    card: Card | None = None
    failure_reason: str | None = None
    is_outage: bool = False
    claimed_at: datetime | None = None  # while a webhook's claim that it is captured awaits a status check
    first_seen_at: datetime


class RefundStatus(StrEnum):
    PENDING = "PENDING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"  # still owed to the buyer
    CANCELLED = "CANCELLED"


class Origin(StrEnum):
    SHOP = "shop"
    OPERATOR = "operator"
    AUTOMATIC = "automatic"
    PROVIDER = "provider"  # made on the aggregator's dashboard, or by the aggregator


class Source(StrEnum):
    """Whose money a refund is."""

    SALE = "sale"
    SURPLUS = "surplus"  # the buyer's own
    UNASSIGNED = "unassigned"  # made outside Ekbaar, and in suspense until somebody says who bears it
    DISPUTE = "dispute"  # the aggregator's way of paying a dispute, which is booked in its place


class WaitReason(StrEnum):
    """The reasons for a refund to be pending that rules act on. Any other is the code of its last error."""

    SENDING = "sending"  # for the first time that could have an effect
    RESENDING = "resending"
    MAY_ARRIVE = "may_yet_arrive"  # a resend was rejected, but an earlier send got no answer
    AT_AGGREGATOR = "at_aggregator"
    LOW_BALANCE = "low_balance"
    OVER_CAPTURE = "over_capture"  # with disputes and other refunds, it exceeds the payment
    KEY_EXPIRED = "key_expired"  # not at the aggregator, and too old to resend
    MAY_BE_REPEAT = "may_be_repeat"  # of one that a restore lost
    BANK_TRANSFER = "bank_transfer"
    AUTO_REFUND = "awaiting_auto_refund"  # it is left to the aggregator, which has yet to make it
    SECOND_PAYMENT = "awaiting_second_payment_refund"  # the aggregator might take it from the wrong payment


class Refund(Struct, frozen=True, kw_only=True):
    """What we owe a buyer. The money itself moves in its attempts."""

    id: str
    checkout_id: str
    payment_id: str
    provider: str
    status: RefundStatus = RefundStatus.PENDING
    amount_paise: int  # in money
    store_credit_paise: int = 0  # besides that, for the shop to give back
    origin: Origin
    source: Source
    reason: str | None = None
    pending_reason: str | None = None
    payout_id: str | None = None  # if it is being paid, or has been, by bank transfer
    is_left_to_aggregator: bool = False  # of a second payment that the aggregator returns by itself
    # Of an external refund: as in `RefundUpdate`, until a later update or a person corrects it.
    is_automatic: bool | None = False
    made_at: datetime | None = None
    dispute_id: str | None = None  # that it pays
    errors: int = 0
    created_at: datetime
    due_at: datetime | None = None


class RefundAttempt(Struct, frozen=True, kw_only=True):
    """One submission of a refund to the aggregator, under a reference of its own."""

    reference: str
    checkout_id: str
    refund_id: str
    number: int
    provider: str
    provider_refund_id: str | None = None
    charge_id: str
    state: RefundState = RefundState.PENDING
    amount_paise: int
    body: str | None  # exactly what we send; None if somebody else made it
    arn: str | None = None
    failure_reason: str | None = None
    journals: int = 0
    sent_at: datetime | None = None  # from when it may exist at the aggregator
    changed_at: datetime


class AnswerStatus(StrEnum):
    WAITING = "WAITING"
    SENT = "SENT"
    REFUSED = "REFUSED"  # by the aggregator, or because the dispute ended first


class Answer(Struct, frozen=True, kw_only=True):
    action: Literal["accept", "contest"]
    summary: str = ""
    evidence_ids: tuple[str, ...] = ()
    answered_by: str | None = None
    status: AnswerStatus = AnswerStatus.WAITING
    reason: str | None = None  # why it was refused, is still waiting, or was sent without confirmation
    next_try_at: datetime | None = None
    sent_at: datetime | None = None

    def __post_init__(self) -> None:
        if self.sent_at:  # Earlier releases stored no status.
            force_setattr(self, "status", AnswerStatus.SENT)

    @property
    def content(self) -> tuple[object, ...]:
        return self.action, self.summary, self.evidence_ids


class Dispute(Struct, frozen=True, kw_only=True):
    id: str
    checkout_id: str
    payment_id: str
    provider: str
    provider_dispute_id: str
    status: DisputeState = DisputeState.OPEN
    phase: str
    amount_paise: int
    taken_paise: int = 0  # what the aggregator is holding back
    booked_paise: int = 0  # how much of that the ledger has
    from_surplus_paise: int = 0  # how much of that was the buyer's own money
    is_on_sellers: bool  # by the policy when it opened
    seller_order_ids: tuple[str, ...] = ()  # those that it concerns, which then bear it whatever the policy
    journals: int = 0
    reason: str | None = None
    respond_by: datetime | None = None
    answer: Answer | None = None
    sent_evidence_ids: tuple[str, ...] = ()  # with any answer, in any phase
    errors: int = 0
    raised_at: datetime | None = None  # by the aggregator's clock
    lost_at: datetime | None = None  # when we last learned that it was lost
    as_of: datetime | None = None  # when we last asked the aggregator
    created_at: datetime
    due_at: datetime | None = None

    @property
    def is_undecided(self) -> bool:
        return self.status in (DisputeState.OPEN, DisputeState.UNDER_REVIEW)

    @property
    def waiting_answer(self) -> Answer | None:
        return self.answer if self.answer and self.answer.status is AnswerStatus.WAITING else None

    @property
    def awaits_debit(self) -> bool:
        """A dispute can be lost before the money is taken. A retrieval only asks for documents."""
        return self.status is DisputeState.LOST and not self.taken_paise and self.phase != "retrieval"

    @property
    def at_stake_paise(self) -> int:
        may_be_taken = self.is_undecided or self.awaits_debit
        return max(self.amount_paise if may_be_taken else 0, self.taken_paise)


class Reversal(Struct, frozen=True):
    """What one refund or dispute took back from one seller order. Giving back is negative.

    The `within_the_sale` trigger on `reversals` refuses to take more than the order brought in.
    """

    checkout_id: str
    number: int
    seller_order_id: str
    cause_id: str
    refunded_paise: int = 0
    discount_paise: int = 0  # what the seller also gives back to us, of our discount
    fees_paise: int = 0  # what we give back to the seller, of commission and tax
    charged_back_paise: int = 0
    seller_id: str | None = None


class KeyUse(Struct, frozen=True, kw_only=True):
    """A stored idempotency key, with the id of what its request created."""

    key: str
    application: str
    fingerprint: str
    checkout_id: str
    object_id: str
    created_at: datetime

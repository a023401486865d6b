"""The oracle's input: the shop's own records, the faults injected, the sandbox's books, and what the API returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from enum import StrEnum, auto
from typing import Any

Json = Mapping[str, Any]

# More than any two hosts' clocks differ.
CLOCK_SKEW = timedelta(minutes=5)


class Cause(StrEnum):
    """What was done to the installation, or to its money, that may call for a case."""

    INTERRUPTION = auto()  # a crash, a stall, or a commit whose answer was lost
    KILLS = auto()  # of real processes and servers, at moments that are not recorded
    DOWNTIME = auto()
    CALL_LOST = auto()
    OUTAGE = auto()
    WEBHOOK_MISSED = auto()
    PENNY_DROP_LOST = auto()
    LOW_BALANCE = auto()
    REFUND_FAILS = auto()
    PAID_TWICE = auto()
    PAID_AFTER_FAILING = auto()
    DISPUTE = auto()
    NEVER_SETTLED = auto()
    NOTHING_TO_SETTLE = auto()  # an aggregator's refunds and chargebacks exceeded its sales
    NEVER_DELIVERED = auto()
    TAKEN_BACK = auto()  # from a seller, who may have been paid it already
    TRANSFER_FAILS = auto()
    TRANSFER_REVIVED = auto()
    FILE_HELD = auto()
    RESPONSE_LATE = auto()
    FILE_UPLOADED_TWICE = auto()
    WRONG_STATEMENT = auto()
    LARGE_RUN = auto()
    CORRUPTION = auto()
    FREEZE = auto()
    RESTORE = auto()


@dataclass(slots=True)
class Injection:
    cause: Cause
    subjects: tuple[str, ...]  # the providers, sellers, payments or payouts that it struck. Empty for all
    began_at: datetime
    ended_at: datetime | None = None

    def overlaps(self, since: datetime, until: datetime) -> bool:
        return self.began_at <= until and (self.ended_at is None or since <= self.ended_at)


@dataclass(slots=True)
class Account:
    number: str
    replaced_at: datetime | None = None  # when Ekbaar acknowledged the next


@dataclass(slots=True)
class PayoutBlock:
    """A period in which no money should leave: from when Ekbaar knew of it until just before it was asked to end."""

    why: str
    seller_id: str | None  # None for every seller
    began_at: datetime
    ended_at: datetime | None = None


@dataclass(slots=True)
class Terms:
    return_window_days: int | None = None
    weekdays: tuple[str, ...] = ()  # empty for every day
    weekdays_until: datetime | None = None  # just before Ekbaar was asked to pay it daily
    minimum_paise: int = 50_00
    reserve_bps: int = 0
    reserve_days: int = 30


@dataclass(slots=True)
class Fee:
    kind: str
    amount_paise: int  # before GST
    charged_at: datetime
    reversed_at: datetime | None = None


@dataclass(slots=True, eq=False)
class Seller:
    id: str
    commission_bps: int
    state: str
    is_registered: bool = True  # if not, it has neither a GSTIN nor a PAN, and so sells only services
    is_individual: bool = False
    terms: Terms = field(default_factory=Terms)
    accounts: list[Account] = field(default_factory=list)  # every one that it has given
    fees: list[Fee] = field(default_factory=list)


@dataclass(slots=True)
class Item:
    """A line of a cart."""

    seller: Seller | None  # None for the marketplace's own goods, and its fee
    price_paise: int
    taxable_paise: int
    discount_paise: int = 0  # funded by the marketplace
    exempt_paise: int = 0
    supply: str = "goods"  # or `delivery`, for the marketplace's fee
    commission_paise: int | None = None  # in place of the seller's rate
    return_window_days: int | None = None
    id: str = ""
    refunds_paise: list[int] = field(default_factory=list)  # that Ekbaar agreed to, in order
    refund_ids: list[str] = field(default_factory=list)
    refunded_at: list[datetime] = field(default_factory=list)  # when it agreed to each
    delivered_at: datetime | None = None  # just before Ekbaar was first told
    is_delivered: bool = False

    @property
    def is_fee(self) -> bool:
        return self.supply == "delivery"

    @property
    def left_paise(self) -> int:
        """What the buyer was charged, and has not had back."""
        return self.price_paise - self.discount_paise - sum(self.refunds_paise)


@dataclass(slots=True)
class Order:
    id: str
    ship_to_state: str
    items: list[Item]
    coupon_paise: int = (
        0  # on the whole cart. Each line's `discount_paise` is then the share that Ekbaar gave it
    )
    store_credit_paise: int = 0
    credit_returned_paise: dict[str, int] = field(default_factory=dict)  # as each refund told the shop
    goodwill_paise: int = 0
    checkout_id: str = ""
    references: set[str] = field(default_factory=set)  # the payments that the buyer was given
    declined: set[str] = field(default_factory=set)  # those that the bank refused
    refund_ids: set[str] = field(default_factory=set)
    accounts: list[str] = field(default_factory=list)  # the buyer's, given for a refund by transfer
    is_charged_back: bool = False  # for all that had not been refunded
    withheld: PayoutBlock | None = None  # from its `not_settled` case until two people released it
    events: dict[str, Json] = field(default_factory=dict)  # by id
    log: list[str] = field(default_factory=list)

    @property
    def total_paise(self) -> int:
        discount_paise = self.coupon_paise or sum(item.discount_paise for item in self.items)
        return sum(item.price_paise for item in self.items) - discount_paise

    @property
    def due_paise(self) -> int:
        return self.total_paise - self.store_credit_paise

    @property
    def credit_kept_paise(self) -> int:
        return self.store_credit_paise - sum(self.credit_returned_paise.values())

    @property
    def refunded_paise(self) -> int:
        return self.goodwill_paise + sum(paise for item in self.items for paise in item.refunds_paise)

    def received(self, event_type: str) -> list[Json]:
        return [event["data"] for event in self.events.values() if event["type"] == event_type]


@dataclass(frozen=True, slots=True)
class Observations:
    at: datetime
    home_state: str
    payout_api: str  # the provider that makes the penny drops, and any payouts that are not in files
    sellers: Sequence[Seller]
    orders: Sequence[Order]
    blocks: Sequence[PayoutBlock]
    cancelled: Mapping[str, datetime]  # the payouts that Ekbaar agreed to cancel
    granted_paise: Mapping[str, int]  # the payouts by hand that a checker approved, by approval
    tds_changes_bps: Mapping[date, int]  # the rates that a checker approved, by their first day
    locked_through: date | None  # the first day of the last month that was locked
    is_swept: bool  # the run ended by paying every seller all that its terms allow
    injections: Sequence[Injection]
    # From the sandbox.
    transfers: Sequence[Json]
    books: Mapping[str, Sequence[Json]]
    statements_csv: Mapping[str, str]  # by account
    # From Ekbaar.
    checkouts: Mapping[str, Json]  # by id, without any that it has lost
    payouts: Sequence[Json]
    payout_lines: Mapping[str, Sequence[Json]]  # by payout
    payout_runs: Sequence[Json]
    invoices: Sequence[Json]
    cases: Sequence[Json]
    seller_balances: Mapping[str, Json]
    ledger_paise: Mapping[str, int]  # by account
    tds_entries: Sequence[Json]  # the statement of `tds_payable`
    # From the environment, if it knows them. The defaults are for real processes under a clock that jumps.
    return_window: timedelta = timedelta()
    delays: Sequence[tuple[datetime, datetime]] = ()  # stalls and late requests, in the order of their ends
    leeway: timedelta = timedelta(hours=3)  # from a decision to the arrival of its request, apart from those

    @property
    def open_cases(self) -> list[Json]:
        return [case for case in self.cases if case["status"] == "open"]

    def window_of(self, item: Item) -> timedelta:
        own = (item.return_window_days, item.seller.terms.return_window_days if item.seller else None)
        return next((timedelta(days=days) for days in own if days is not None), self.return_window)


@dataclass(frozen=True, slots=True)
class Violation:
    invariant: str
    detail: str
    order: Order | None = None

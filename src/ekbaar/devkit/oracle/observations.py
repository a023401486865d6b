"""The oracle's input: the shop's own records, the sandbox's books, and what Ekbaar's API returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

Json = Mapping[str, Any]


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
class Seller:
    id: str
    commission_bps: int
    state: str | None  # None if it has neither a GSTIN nor a PAN, and so sells only services
    is_individual: bool
    accounts: list[Account] = field(default_factory=list)  # every one that it has given
    fees: list["Fee"] = field(default_factory=list)


@dataclass(slots=True)
class Fee:
    kind: str
    amount_paise: int  # before GST
    charged_at: datetime
    reversed_at: datetime | None = None


@dataclass(slots=True)
class Item:
    seller: Seller
    price_paise: int
    taxable_paise: int
    discount_paise: int  # funded by the marketplace
    id: str = ""
    refunds_paise: list[int] = field(default_factory=list)  # that Ekbaar agreed to, in order
    refund_ids: list[str] = field(default_factory=list)
    refunded_at: list[datetime] = field(default_factory=list)  # when it agreed to each
    delivered_at: datetime | None = None  # just before Ekbaar was first told
    is_delivered: bool = False


@dataclass(slots=True)
class Order:
    id: str
    ship_to_state: str
    items: list[Item]
    store_credit_paise: int = 0
    credit_returned_paise: dict[str, int] = field(default_factory=dict)  # as each refund told the shop
    checkout_id: str = ""
    references: set[str] = field(default_factory=set)  # the payments that the buyer was given
    declined: set[str] = field(default_factory=set)  # those that the bank refused
    refund_ids: set[str] = field(default_factory=set)
    is_charged_back: bool = False  # for all that had not been refunded
    withheld: PayoutBlock | None = None  # from its `not_settled` case until two people released it
    events: dict[str, Json] = field(default_factory=dict)  # by id
    log: list[str] = field(default_factory=list)

    @property
    def total_paise(self) -> int:
        return sum(item.price_paise - item.discount_paise for item in self.items)

    @property
    def due_paise(self) -> int:
        return self.total_paise - self.store_credit_paise

    @property
    def credit_kept_paise(self) -> int:
        return self.store_credit_paise - sum(self.credit_returned_paise.values())

    @property
    def refunded_paise(self) -> int:
        return sum(paise for item in self.items for paise in item.refunds_paise)

    def received(self, event_type: str) -> list[Json]:
        return [event["data"] for event in self.events.values() if event["type"] == event_type]


@dataclass(frozen=True, slots=True)
class Observations:
    at: datetime
    home_state: str
    sellers: Sequence[Seller]
    orders: Sequence[Order]
    blocks: Sequence[PayoutBlock]
    cancelled: Mapping[str, datetime]  # the payouts that Ekbaar agreed to cancel
    # From the sandbox.
    transfers: Sequence[Json]
    books: Mapping[str, Sequence[Json]]
    statement_csv: str
    # From Ekbaar.
    checkouts: Mapping[str, Json]  # by id, without any that it has lost
    payouts: Sequence[Json]
    payout_lines: Mapping[str, Sequence[Json]]  # by payout
    open_cases: Sequence[Json]
    seller_balances: Mapping[str, Json]
    ledger_paise: Mapping[str, int]  # bank:main and suspense
    # From the environment, if it knows them. The defaults are for real processes under a clock that jumps.
    return_window: timedelta = timedelta()
    delays: Sequence[tuple[datetime, datetime]] = ()  # stalls and late requests, in the order of their ends
    leeway: timedelta = timedelta(hours=3)  # from a decision to the arrival of its request, apart from those


@dataclass(frozen=True, slots=True)
class Violation:
    invariant: str
    detail: str
    order: Order | None = None

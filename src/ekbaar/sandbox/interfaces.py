"""What the shared parts ask of each aggregator's twin, and what they give it to work with."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from ekbaar.core.runtime import Runtime
from ekbaar.sandbox.bank import Bank
from ekbaar.sandbox.books import Books
from ekbaar.sandbox.faults import Faults
from ekbaar.sandbox.ids import Ids
from ekbaar.sandbox.rails import Rails, Transfer
from ekbaar.sandbox.saved_cards import SavedCard
from ekbaar.sandbox.scripted_payments import DashboardRefund, MoveDispute, Pay, Played, SettleRefund
from ekbaar.sandbox.settlement.batches import Batch
from ekbaar.sandbox.settlement.clearing import Clearing
from ekbaar.sandbox.sheets import Row
from ekbaar.sandbox.store import Store
from ekbaar.sandbox.tariffs import Tariffs
from ekbaar.sandbox.webhooks import Postage, Webhooks
from ekbaar.sandbox.wire import Endpoint, Reply


@dataclass(frozen=True)
class Account:
    key_id: str
    key_secret: str = field(repr=False)
    webhook_secret: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class Stage:
    runtime: Runtime
    store: Store
    ids: Ids
    books: Books
    faults: Faults
    webhooks: Webhooks
    bank: Bank
    tariffs: Tariffs
    rails: Rails
    clearing: Clearing


class Product(Protocol):
    """No method awaits, so each is atomic. Each makes all its checks before its first change."""

    endpoints: list[Endpoint]
    idempotency_header: str
    delivery_policy: Postage

    def refusal(self, status: int) -> Reply:
        """This aggregator's own 400, 401, 429 or 500."""


class PayoutTwin(Product, Protocol):
    def announce(self, transfer: Transfer) -> Played:
        """Tell the merchant where the transfer now stands."""


class Twin(Product, Protocol):
    """An aggregator's gateway."""

    @property
    def payouts(self) -> PayoutTwin: ...

    def knows(self, reference: str) -> bool: ...

    def asked_paise(self, reference: str) -> int: ...

    def saved_cards(self, reference: str) -> list[SavedCard] | None:
        """Those that the order's page offers. None if it can save none."""

    def pay(self, cue: Pay) -> Played: ...

    def refund(self, cue: DashboardRefund) -> Played: ...

    def settle_refund(self, cue: SettleRefund) -> Played: ...

    def move_dispute(self, cue: MoveDispute) -> Played: ...

    def report(self, batches: Sequence[Batch]) -> Iterator[Row]:
        """The settlement report that its dashboard gives."""

    def change_quirks(self, switches: Mapping[str, object]) -> object:
        """Returns all the switches as they now stand."""

    def next_due(self) -> datetime | None:
        """When the aggregator will next do something by itself."""

    def run_due(self) -> int: ...


@dataclass(frozen=True, slots=True)
class Aggregator:
    name: str
    sample_account: Account
    sample_payout_account: Mapping[str, object]  # as arguments for `PayoutSettings`
    twin: Callable[[Stage, Account], Twin]

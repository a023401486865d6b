"""The interfaces that each aggregator's fake implements, and the state that all fakes share."""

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
from ekbaar.sandbox.scripted_payments import ActionResult, DashboardRefund, MoveDispute, Pay, SettleRefund
from ekbaar.sandbox.settlement.batches import Batch
from ekbaar.sandbox.settlement.clearing import Clearing
from ekbaar.sandbox.sheets import Row
from ekbaar.sandbox.store import Store
from ekbaar.sandbox.tariffs import Tariffs
from ekbaar.sandbox.webhooks import DeliveryPolicy, Webhooks
from ekbaar.sandbox.wire import Endpoint, Reply


@dataclass(frozen=True)
class Account:
    key_id: str
    key_secret: str = field(repr=False)
    webhook_secret: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class SharedState:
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


class FakeApi(Protocol):
    """No method awaits, so each is atomic. Each makes all its checks before its first change."""

    endpoints: list[Endpoint]
    idempotency_header: str
    delivery_policy: DeliveryPolicy

    def error_reply(self, status: int) -> Reply:
        """This aggregator's own 400, 401, 429 or 500."""


class FakePayoutProvider(FakeApi, Protocol):
    def emit(self, transfer: Transfer) -> ActionResult:
        """Emit the webhook for the transfer's current status."""


class FakeGateway(FakeApi, Protocol):
    """An aggregator's gateway."""

    @property
    def payouts(self) -> FakePayoutProvider: ...

    def has_order(self, reference: str) -> bool: ...

    def order_paise(self, reference: str) -> int: ...

    def saved_cards(self, reference: str) -> list[SavedCard] | None:
        """Those that the order's page offers. None if it can save none."""

    def pay(self, action: Pay) -> ActionResult: ...

    def refund(self, action: DashboardRefund) -> ActionResult: ...

    def settle_refund(self, action: SettleRefund) -> ActionResult: ...

    def move_dispute(self, action: MoveDispute) -> ActionResult: ...

    def report(self, batches: Sequence[Batch]) -> Iterator[Row]:
        """The settlement report that its dashboard gives."""

    def change_quirks(self, flags: Mapping[str, object]) -> object:
        """Returns all the flags after the change."""

    def next_due(self) -> datetime | None:
        """When the aggregator's next timer is due."""

    def run_due(self) -> int: ...


@dataclass(frozen=True, slots=True)
class Aggregator:
    name: str
    sample_account: Account
    sample_payout_account: Mapping[str, object]  # as arguments for `PayoutSettings`
    create_fake: Callable[[SharedState, Account], FakeGateway]

"""The interfaces that each aggregator's fake implements."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

from ekbaar.sandbox.quirks import Quirks
from ekbaar.sandbox.rails import Transfer
from ekbaar.sandbox.saved_cards import SavedCard
from ekbaar.sandbox.scripted_payments import ActionResult, DashboardRefund, MoveDispute, Pay, SettleRefund
from ekbaar.sandbox.settlement.batches import Batch
from ekbaar.sandbox.shared_state import SharedState
from ekbaar.sandbox.sheets import Row
from ekbaar.sandbox.webhooks import DeliveryPolicy
from ekbaar.sandbox.wire import Endpoint, Reply

PaymentAction = Pay | DashboardRefund | SettleRefund | MoveDispute


@dataclass(frozen=True)
class Account:
    key_id: str
    key_secret: str = field(repr=False)
    webhook_secret: str = field(repr=False)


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

    quirks: Quirks[Any]

    @property
    def payouts(self) -> FakePayoutProvider: ...

    def has_order(self, reference: str) -> bool: ...

    def order_paise(self, reference: str) -> int: ...

    def saved_cards(self, reference: str) -> list[SavedCard] | None:
        """Those that the order's page offers. None if it can save none."""

    def apply(self, action: PaymentAction) -> ActionResult: ...

    def report(self, batches: Sequence[Batch]) -> Iterator[Row]:
        """The settlement report that its dashboard gives."""

    def next_due(self) -> datetime | None:
        """When the aggregator's next timer is due."""

    def run_due(self) -> int: ...


@dataclass(frozen=True, slots=True)
class Aggregator:
    name: str
    sample_account: Account
    sample_payout_account: Mapping[str, object]  # as arguments for `PayoutSettings`
    create_fake: Callable[[SharedState, Account], FakeGateway]

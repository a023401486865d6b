"""The fake Razorpay gateway: its routes, and the scripted actions that it takes."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial

from ekbaar.sandbox.interfaces import Account, PaymentAction
from ekbaar.sandbox.razorpay import (
    buyer,
    customers,
    disputes,
    errors,
    events,
    hosted,
    orders,
    payments,
    refunds,
    settlements,
)
from ekbaar.sandbox.razorpay.conventions import answer, basic_auth
from ekbaar.sandbox.razorpay.state import State
from ekbaar.sandbox.razorpay.x.fake import FakeRazorpayX
from ekbaar.sandbox.saved_cards import SavedCard
from ekbaar.sandbox.scripted_payments import ActionResult, DashboardRefund, MoveDispute, Pay, SettleRefund
from ekbaar.sandbox.settlement.batches import Batch
from ekbaar.sandbox.shared_state import SharedState
from ekbaar.sandbox.sheets import Row
from ekbaar.sandbox.wire import Call, Endpoint, Json, Reply, Request

_Handler = Callable[[State, Request], Json | Reply]


def _unknown_url(state: State, request: Request) -> Json:
    raise errors.no_such_url()


_ROUTES: list[tuple[str, str, Call | None, _Handler]] = [
    ("POST", "/v1/orders", "order", orders.create),
    ("GET", "/v1/orders", "status", orders.search),
    ("GET", "/v1/orders/{id}", "status", orders.fetch),
    ("GET", "/v1/orders/{id}/payments", "status", payments.of_order),
    ("POST", "/v1/checkout/embedded", None, hosted.open_form),
    ("POST", "/v1/checkout/public", None, hosted.open_standard_checkout),
    ("GET", "/checkout.js", None, hosted.script),
    ("POST", "/v1/payments/create/upi", "payment", payments.create_upi),
    ("GET", "/v1/payments", "status", payments.search),
    ("GET", "/v1/payments/{id}", "status", payments.fetch),
    ("POST", "/v1/payments/{id}/capture", "payment", payments.capture),
    ("POST", "/v1/payments/{id}/refund", "refund", refunds.create),
    ("GET", "/v1/payments/{id}/refunds", "status", refunds.of_payment),
    ("GET", "/v1/payments/{id}/refunds/{refund_id}", "status", refunds.fetch_of_payment),
    ("GET", "/v1/refunds", "status", refunds.search),
    ("GET", "/v1/refunds/{id}", "status", refunds.fetch),
    ("GET", "/v1/disputes", "status", disputes.search),
    ("GET", "/v1/disputes/{id}", "status", disputes.fetch),
    ("POST", "/v1/disputes/{id}/accept", "dispute", disputes.accept),
    ("PATCH", "/v1/disputes/{id}/contest", "dispute", disputes.contest),
    ("POST", "/v1/documents", "dispute", disputes.upload_document),
    ("GET", "/v1/documents/{id}", "status", disputes.fetch_document),
    ("POST", "/v1/customers", "card", customers.create),
    ("GET", "/v1/customers/{id}/tokens", "card", customers.tokens),
    ("DELETE", "/v1/customers/{id}/tokens/{token_id}", "card", customers.delete_token),
    ("GET", "/v1/settlements", "settlement", settlements.search),
    ("GET", "/v1/settlements/recon/combined", "settlement", settlements.recon),
    ("GET", "/v1/settlements/{id}", "settlement", settlements.fetch),
    ("*", "/{anything:.*}", "other", _unknown_url),
]


class FakeRazorpay:
    idempotency_header = "X-Refund-Idempotency"
    error_reply = staticmethod(errors.for_status)

    def __init__(self, shared: SharedState, account: Account) -> None:
        self._state = State(shared, account)
        self.quirks = self._state.quirks
        self.payouts = FakeRazorpayX(shared, self.quirks)
        self.delivery_policy = events.delivery_policy(account.webhook_secret)
        key = basic_auth(account)
        self.endpoints = [
            Endpoint(
                method, path, call, partial(answer, key if call else None, partial(handler, self._state))
            )
            for method, path, call, handler in _ROUTES
        ]

    def has_order(self, reference: str) -> bool:
        return bool(self._state.orders_by_reference[reference])

    def order_paise(self, reference: str) -> int:
        return self._state.order_for(reference).amount_paise

    def saved_cards(self, reference: str) -> list[SavedCard] | None:
        return self._state.cards.usable(self._state.order_for(reference).customer_id)

    def apply(self, action: PaymentAction) -> ActionResult:
        match action:
            case Pay():
                customer_id = self._state.order_for(action.reference).customer_id
                return self._state.cards.pay(action, customer_id, partial(buyer.pay, self._state))
            case DashboardRefund():
                return refunds.from_dashboard(self._state, action)
            case SettleRefund():
                return refunds.settle(self._state, action)
            case MoveDispute():
                return disputes.apply_action(self._state, action)

    def report(self, batches: Sequence[Batch]) -> Iterator[Row]:
        return settlements.report(self._state, batches)

    def next_due(self) -> datetime | None:
        """The gateway has no timers: a bank's timeout and an auto-refund are scripted, as `failure` and `returned`."""
        return self.payouts.next_due()

    def run_due(self) -> int:
        return self.payouts.run_due()

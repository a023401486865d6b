"""The fake Cashfree gateway: its routes, authentication and idempotency keys."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from hashlib import sha256

from ekbaar.sandbox.cashfree import (
    buyer,
    disputes,
    errors,
    events,
    hosted,
    instruments,
    orders,
    payments,
    refunds,
    settlements,
)
from ekbaar.sandbox.cashfree.payouts.fake import FakeCashfreePayouts
from ekbaar.sandbox.cashfree.report import report
from ekbaar.sandbox.cashfree.state import State, StoredReply
from ekbaar.sandbox.interfaces import Account, PaymentAction
from ekbaar.sandbox.saved_cards import SavedCard
from ekbaar.sandbox.scripted_payments import ActionResult, DashboardRefund, MoveDispute, Pay, SettleRefund
from ekbaar.sandbox.settlement.batches import Batch
from ekbaar.sandbox.shared_state import SharedState
from ekbaar.sandbox.sheets import Row
from ekbaar.sandbox.wire import Call, Endpoint, Json, Rejected, Reply, Request, json_reply, respond

_Handler = Callable[[State, Request], Json | list[Json] | Reply]

_VERSIONS = ("2025-01-01", "2026-01-01")
_KEY_LIFETIME = timedelta(hours=24)


def _unknown_url(state: State, request: Request) -> Json:
    raise errors.refused(404, "request_failed", "endpoint or method is not valid", "api_connection_error")


_ROUTES: list[tuple[str, str, Call | None, _Handler]] = [
    ("POST", "/pg/orders", "order", orders.create),
    ("POST", "/pg/orders/sessions", "payment", payments.create),
    ("GET", "/pg/orders/{order}", "status", orders.fetch),
    ("PATCH", "/pg/orders/{order}", "close", orders.terminate),
    ("GET", "/pg/orders/{order}/payments", "status", payments.of_order),
    ("GET", "/pg/orders/{order}/payments/{payment}", "status", payments.fetch),
    ("GET", "/pg/view/gateway/{payment}", None, hosted.open_payment),
    ("GET", "/pg/view/sessions/{session}", None, hosted.open_session),
    ("GET", "/checkout.js", None, hosted.sdk),
    ("POST", "/pg/orders/{order}/refunds", "refund", refunds.create),
    ("GET", "/pg/orders/{order}/refunds", "status", refunds.of_order),
    ("GET", "/pg/orders/{order}/refunds/{refund}", "status", refunds.fetch),
    ("PUT", "/pg/orders/{order}/refunds/{refund}", "refund", refunds.cancel),
    ("GET", "/pg/orders/{order}/disputes", "status", disputes.of_order),
    ("GET", "/pg/payments/{payment}/disputes", "status", disputes.of_payment),
    ("GET", "/pg/disputes/{dispute}", "status", disputes.fetch),
    ("PUT", "/pg/disputes/{dispute}/accept", "dispute", disputes.accept),
    ("POST", "/pg/disputes/{dispute}/documents", "dispute", disputes.upload_document),
    ("GET", "/pg/customers/{customer}/instruments", "card", instruments.search),
    ("DELETE", "/pg/customers/{customer}/instruments/{instrument}", "card", instruments.delete),
    ("POST", "/pg/recon", "settlement", settlements.events),
    ("POST", "/pg/settlements", "settlement", settlements.search),
    ("POST", "/pg/settlement/recon", "settlement", settlements.recon),
    ("*", "/{anything:.*}", "other", _unknown_url),
]


class FakeCashfree:
    idempotency_header = "x-idempotency-key"
    error_reply = staticmethod(errors.for_status)

    def __init__(self, shared: SharedState, account: Account) -> None:
        self._state = State(shared)
        self._state.cycle.emit_failure = partial(settlements.emit_failure, self._state)
        self.quirks = self._state.quirks
        self.payouts = FakeCashfreePayouts(shared, self.quirks)
        self._credentials = account.key_id, account.key_secret
        self.delivery_policy = events.delivery_policy(account.webhook_secret)
        self.endpoints = [
            Endpoint(method, path, call, partial(self._answer, call, handler))
            for method, path, call, handler in _ROUTES
        ]

    def _answer(self, call: Call | None, handler: _Handler, request: Request) -> Reply:
        reply = respond(partial(self._dispatch, call, handler, request), errors.for_field)
        request_id = request.headers.get("x-request-id", "")
        if request_id and request_id.isprintable():
            return replace(reply, headers={**reply.headers, "x-request-id": request_id})
        return reply

    def _authenticate(self, call: Call, request: Request) -> None:
        credentials = request.headers.get("x-client-id"), request.headers.get("x-client-secret")
        # A browser may start a payment, so there the session id is the only credential.
        if call != "payment" and credentials != self._credentials:
            raise Rejected(self.error_reply(401))
        if request.headers.get("x-api-version") not in _VERSIONS:
            raise errors.refused(400, "version_missing", f"version should be one of {', '.join(_VERSIONS)}")

    def _dispatch(self, call: Call | None, handler: _Handler, request: Request) -> object:
        if call is not None:
            self._authenticate(call, request)
        if request.idempotency_key is None or call in ("status", "settlement", None):
            return handler(self._state, request)
        return self._run_once(handler, request)

    def _run_once(self, handler: _Handler, request: Request) -> Reply:
        """A repeat gets the first reply verbatim, however stale. An error reply is not stored."""
        now = self._state.now()
        key = f"{request.path} {request.idempotency_key}"
        digest = sha256(request.body + repr((request.form, request.uploads)).encode()).hexdigest()
        stored = self._state.stored_replies.get(key)
        if stored is None or now > stored.kept_until:
            reply = json_reply(handler(self._state, request))
            self._state.stored_replies.put(key, StoredReply(digest, reply.body.decode(), now + _KEY_LIFETIME))
            return replace(reply, headers={"x-idempotency-replayed": "false"})
        if stored.request_digest != digest:
            message = "invalid body in request for x-idempotency-key"
            raise errors.refused(422, "request_invalid", message, "idempotency_error")
        return Reply(200, stored.body.encode(), headers={"x-idempotency-replayed": "true"})

    def has_order(self, reference: str) -> bool:
        return self._state.orders.get(reference) is not None

    def order_paise(self, reference: str) -> int:
        return self._state.orders[reference].amount_paise

    def saved_cards(self, reference: str) -> list[SavedCard] | None:
        return self._state.cards.usable(instruments.customer_of(self._state, self._state.orders[reference]))

    def apply(self, action: PaymentAction) -> ActionResult:
        match action:
            case Pay():
                customer_id = instruments.customer_of(self._state, self._state.orders[action.reference])
                return self._state.cards.pay(action, customer_id, partial(buyer.pay, self._state))
            case DashboardRefund():
                return refunds.from_dashboard(self._state, action)
            case SettleRefund():
                return refunds.settle(self._state, action)
            case MoveDispute():
                return disputes.apply_action(self._state, action)

    def report(self, batches: Sequence[Batch]) -> Iterator[Row]:
        return report(self._state, batches)

    def next_due(self) -> datetime | None:
        return refunds.next_due(self._state)

    def run_due(self) -> int:
        return refunds.run_due(self._state)

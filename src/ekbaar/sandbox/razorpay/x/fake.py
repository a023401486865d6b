"""RazorpayX's routes and keys."""

from collections.abc import Callable
from datetime import datetime
from functools import partial

from ekbaar.sandbox.interfaces import Account
from ekbaar.sandbox.quirks import Quirks
from ekbaar.sandbox.rails import Transfer
from ekbaar.sandbox.razorpay import errors, events
from ekbaar.sandbox.razorpay.conventions import answer, basic_auth
from ekbaar.sandbox.razorpay.state import QuirkFlags
from ekbaar.sandbox.razorpay.x import fees, payees, payouts
from ekbaar.sandbox.razorpay.x.state import SOURCE, State
from ekbaar.sandbox.scripted_payments import ActionResult
from ekbaar.sandbox.shared_state import SharedState
from ekbaar.sandbox.tariffs import PENNY_DROP_FEE_PAISE
from ekbaar.sandbox.wire import Call, Endpoint, Json, Request

_KEYS = Account("rzp_test_sample00000002", "sample-razorpayx-key-secret", "sample-razorpayx-webhook-secret")

SAMPLE_SETTINGS: Json = {
    "key_id": _KEYS.key_id,
    "key_secret": _KEYS.key_secret,
    "webhook_secrets": [_KEYS.webhook_secret],
    "bank_account": SOURCE.account,
    "account_number": SOURCE.number,
    "penny_drop_fee_paise": PENNY_DROP_FEE_PAISE,
}

_ROUTES: list[tuple[str, str, Call, Callable[[State, Request], Json]]] = [
    ("POST", "/v1/contacts", "payee", payees.create_contact),
    ("POST", "/v1/fund_accounts", "payee", payees.create_fund_account),
    ("POST", "/v1/fund_accounts/validations", "penny_drop", payees.validate),
    ("GET", "/v1/fund_accounts/validations/{id}", "penny_drop", payees.fetch_validation),
    ("POST", "/v1/payouts", "payout", payouts.create),
    ("GET", "/v1/payouts", "status", payouts.search),
    ("GET", "/v1/payouts/{id}", "status", payouts.fetch),
    ("GET", "/v1/banking_balances", "balance", payouts.balances),
]


class FakeRazorpayX:
    idempotency_header = "X-Payout-Idempotency"
    error_reply = staticmethod(errors.for_status)

    def __init__(self, shared: SharedState, quirks: Quirks[QuirkFlags]) -> None:
        self._state = State(shared, quirks)
        self.delivery_policy = events.delivery_policy(_KEYS.webhook_secret)
        self.endpoints = [
            Endpoint(method, path, call, partial(answer, basic_auth(_KEYS), partial(handler, self._state)))
            for method, path, call, handler in _ROUTES
        ]

    def emit(self, transfer: Transfer) -> ActionResult:
        return payouts.emit_status(self._state, transfer)

    def next_due(self) -> datetime | None:
        return fees.next_due(self._state)

    def run_due(self) -> int:
        return fees.collect(self._state)

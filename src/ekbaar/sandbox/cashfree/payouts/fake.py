"""The routes and keys of Cashfree Payouts and of its verification product."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ekbaar.core.money import rupees_from_paise
from ekbaar.sandbox.cashfree import errors, events
from ekbaar.sandbox.cashfree.payouts import payees, transfers
from ekbaar.sandbox.cashfree.payouts.state import SOURCE, State
from ekbaar.sandbox.cashfree.state import NAME, QuirkFlags
from ekbaar.sandbox.quirks import Quirks
from ekbaar.sandbox.rails import Transfer
from ekbaar.sandbox.scripted_payments import ActionResult
from ekbaar.sandbox.shared_state import SharedState
from ekbaar.sandbox.tariffs import PENNY_DROP_FEE_PAISE
from ekbaar.sandbox.wire import Call, Endpoint, Json, Reply, Request, json_reply, respond

_Handler = Callable[[State, Request], Json | Reply]


@dataclass(frozen=True, slots=True)
class _Product:
    key_id: str
    key_secret: str
    versions: tuple[str, ...]

    def authenticates(self, request: Request) -> bool:
        headers = request.headers
        return (headers.get("x-client-id"), headers.get("x-client-secret")) == (self.key_id, self.key_secret)


_PAYOUTS = _Product("CF00000001sample", "sample-cashfree-payouts-secret", ("2024-01-01",))
_VERIFICATION = _Product(
    "CF00000002sample", "sample-cashfree-verification-secret", ("2023-12-18", "2024-12-01")
)
_V1_TOKEN = "sample-cashfree-payouts-token"  # a real one lasts some minutes

SAMPLE_SETTINGS: Json = {
    "key_id": _PAYOUTS.key_id,
    "key_secret": _PAYOUTS.key_secret,
    "verification_key_id": _VERIFICATION.key_id,
    "verification_key_secret": _VERIFICATION.key_secret,
    "bank_account": SOURCE.account,
    "penny_drop_fee_paise": PENNY_DROP_FEE_PAISE,
}

_ROUTES: list[tuple[str, str, Call, _Product, _Handler]] = [
    ("POST", "/payout/beneficiary", "payee", _PAYOUTS, payees.create),
    ("GET", "/payout/beneficiary", "payee", _PAYOUTS, payees.fetch),
    ("POST", "/payout/transfers", "payout", _PAYOUTS, transfers.create),
    ("GET", "/payout/transfers", "status", _PAYOUTS, transfers.fetch),
    ("POST", "/verification/bank-account/sync", "penny_drop", _VERIFICATION, payees.verify),
]


class FakeCashfreePayouts:
    idempotency_header = "x-idempotency-key"  # which it ignores
    error_reply = staticmethod(errors.for_status)

    def __init__(self, shared: SharedState, quirks: Quirks[QuirkFlags]) -> None:
        self._state = State(shared, quirks)
        self.delivery_policy = events.delivery_policy(_PAYOUTS.key_secret)
        self.endpoints = [
            Endpoint("POST", "/payout/v1/authorize", "balance", self._authorize),
            Endpoint("GET", "/payout/v1/getBalance", "balance", self._balance),
            *(
                Endpoint(method, path, call, partial(self._answer, product, handler))
                for method, path, call, product, handler in _ROUTES
            ),
        ]

    def emit(self, transfer: Transfer) -> ActionResult:
        return transfers.emit_status(self._state, transfer)

    def _answer(self, product: _Product, handler: _Handler, request: Request) -> Reply:
        if not product.authenticates(request):
            return self.error_reply(401)
        if request.headers.get("x-api-version") not in product.versions:
            return errors.refused(400, "version_missing", f"version should be {product.versions[-1]}").reply
        return respond(partial(handler, self._state, request), errors.for_field)

    def _authorize(self, request: Request) -> Reply:
        if not _PAYOUTS.authenticates(request):
            return _v1_reply(401, "Invalid clientId and clientSecret combination")
        return _v1_reply(200, "Token generated", token=_V1_TOKEN)

    def _balance(self, request: Request) -> Reply:
        if request.headers.get("Authorization") != f"Bearer {_V1_TOKEN}":
            return _v1_reply(403, "Token is not valid")
        if request.headers.get("Content-Type") != "application/json":
            return _v1_reply(412, "Content-Type is missing")
        rupees = str(rupees_from_paise(self._state.shared.rails.funds_paise(NAME)))
        return _v1_reply(200, "Ledger balance for the account", balance=rupees, availableBalance=rupees)


def _v1_reply(sub_code: int, message: str, **data: str) -> Reply:
    """The V1 API answers 200 to everything, with the real status in the body."""
    outcome = {"status": "SUCCESS" if data else "ERROR", "subCode": str(sub_code), "message": message}
    return json_reply({**outcome, "data": data} if data else outcome)

"""Chhota's payouts. A payout's id is our reference."""

import json
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import ClassVar

import aiohttp
from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.settings import PayoutSettings
from ekbaar.providers.interface.errors import Rejected, WebhookParseError
from ekbaar.providers.interface.gateway import VerifiedWebhook
from ekbaar.providers.interface.payouts import (
    Destination,
    PayoutFault,
    PayoutState,
    PayoutUpdate,
    PennyDropState,
    PennyDropUpdate,
    Rail,
)
from ekbaar.providers.toolkit.fields import Paise, convert, unknown_status
from ekbaar.providers.toolkit.rejections import find_payout_or_raise
from ekbaar.providers.toolkit.transport import Endpoint, Limiter
from ekbaar.providers.toolkit.webhooks import parse_by_type, redact_account_numbers

from .api import Api

_MAX_IMPS_PAISE = 5_00_000_00
_PENNY_DROP_STATES = {"open": PennyDropState.VALID, "closed": PennyDropState.INVALID}
_FAULTS = {"closed": PayoutFault.ACCOUNT, "no_imps": PayoutFault.RAIL, "no_funds": PayoutFault.BALANCE}
_STATES = {
    "waiting": PayoutState.PENDING,
    "paid": PayoutState.PAID,
    "failed": PayoutState.FAILED,
    "returned": PayoutState.FAILED,
}


class _Account(Struct):
    status: str
    holder: str
    utr: str


class _Payout(Struct):
    id: str
    status: str
    payee: str
    paise: Paise
    utr: str | None
    reason: str | None

    def to_update(self) -> PayoutUpdate:
        state = _STATES.get(self.status, PayoutState.PENDING)
        return PayoutUpdate(
            id=self.id,
            reference=self.id,
            state=state,
            amount_paise=self.paise,
            payee_id=self.payee,
            utr=self.utr,
            is_return=self.status == "returned",
            fault=_FAULTS.get(self.reason or "", PayoutFault.OTHER) if state is PayoutState.FAILED else None,
            failure_reason=self.reason,
            unknown_statuses=()
            if self.status in _STATES
            else (unknown_status("payout", self.id, self.status),),
        )


class ChhotaPayouts:
    name: ClassVar[str] = "chhota"
    idempotency_window: ClassVar[timedelta] = timedelta(days=30)
    lists_payouts: ClassVar[bool] = False
    penny_drop_needs_payee: ClassVar[bool] = False
    calls_per_minute: ClassVar[Mapping[str, int]] = {}

    def __init__(self, settings: PayoutSettings, session: aiohttp.ClientSession, limiter: Limiter) -> None:
        self.supports_penny_drops = True
        self.max_imps_paise = settings.max_imps_paise or _MAX_IMPS_PAISE
        self._api = Api(settings, session, limiter)

    async def register(self, reference: str, destination: Destination) -> str:
        """Chhota holds each account once."""
        account = {"number": destination.account_number, "ifsc": destination.ifsc}
        return await self._api.call(
            Endpoint.PAYEE, "add_payee", str, name=destination.name_for_bank, **account
        )

    async def send_penny_drop(self, destination: Destination, payee_id: str) -> PennyDropUpdate:
        account = await self._api.call(
            Endpoint.PENNY_DROP, "verify", _Account, number=destination.account_number, ifsc=destination.ifsc
        )
        state = _PENNY_DROP_STATES.get(account.status, PennyDropState.NO_VERDICT)
        return PennyDropUpdate(id=None, state=state, name_at_bank=account.holder or None, utr=account.utr)

    async def check_penny_drop(self, drop_id: str) -> PennyDropUpdate:
        """Chhota answers at once, so none is ever left pending."""
        return PennyDropUpdate(id=drop_id, state=PennyDropState.NO_VERDICT)

    def payout_body(
        self, reference: str, payee_id: str, amount_paise: int, rail: Rail, narration: str
    ) -> str:
        return json.dumps({"id": reference, "payee": payee_id, "paise": amount_paise, "rail": rail.value})

    async def send_payout(self, reference: str, body: str) -> PayoutUpdate:
        try:
            payout = await self._api.call(Endpoint.PAYOUT, "create_payout", _Payout, **json.loads(body))
        except Rejected as rejection:
            is_repeat = rejection.reason == "reference_used"
            return await find_payout_or_raise(
                rejection, lambda: self.check_payout(reference, None), is_repeat=is_repeat
            )
        return payout.to_update()

    async def check_payout(self, reference: str, payout_id: str | None) -> PayoutUpdate | None:
        try:
            return (
                await self._api.call(Endpoint.PAYOUT_STATUS, "get_payout", _Payout, id=reference)
            ).to_update()
        except Rejected as rejection:
            if rejection.reason == "no_such_payout" and payout_id is None:
                return None
            raise

    async def list_payouts(self, since: datetime, until: datetime, cursor: str | None) -> None:
        """Chhota finds a payout only by its id."""

    async def funds_paise(self) -> int | None:
        return await self._api.call(Endpoint.PAYOUT_STATUS, "get_funds", int)

    async def bills_fees_later(self) -> bool:
        return False

    def verify_webhook(self, headers: Mapping[str, str], body: bytes) -> VerifiedWebhook:
        return replace(self._api.verify_webhook(headers, body), body=redact_account_numbers(body))

    def parse_webhook(self, body: bytes) -> PayoutUpdate | None:
        return parse_by_type(body, _parse_event, type_key="type", content_key="data")


def _parse_event(kind: str, data: object) -> PayoutUpdate:
    if kind != "payout":
        raise WebhookParseError(f"unknown event type {kind}")
    return convert(data, _Payout).to_update()

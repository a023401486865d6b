"""Chhota's gateway. An order's id is our reference, and every reply and webhook holds the whole order."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import ClassVar

import aiohttp
from msgspec import Struct

from ekbaar.core.settings import ProviderSettings
from ekbaar.providers.interface.errors import Rejected, WebhookParseError
from ekbaar.providers.interface.gateway import (
    Attempt,
    ChargeState,
    ChargeUpdate,
    Evidence,
    GatewayNextAction,
    ListedTransaction,
    Order,
    OrderMetadata,
    OrderUpdate,
    ProviderPage,
    RefundState,
    RefundUpdate,
    VerifiedWebhook,
)
from ekbaar.providers.toolkit.fields import Paise, UpiLink, convert, unknown_status
from ekbaar.providers.toolkit.rejections import find_refund_or_raise
from ekbaar.providers.toolkit.transport import Endpoint, Limiter
from ekbaar.providers.toolkit.webhooks import parse_by_type

from .api import Api

_CHARGE_STATES = {
    "paid": ChargeState.CAPTURED,
    "declined": ChargeState.FAILED,
    "bank_down": ChargeState.FAILED,
}
_REFUND_STATES = {
    "waiting": RefundState.PENDING,
    "sent": RefundState.SUCCEEDED,
    "bounced": RefundState.FAILED,
}


class _Payment(Struct):
    id: str
    status: str
    paise: Paise

    def to_update(self) -> ChargeUpdate:
        state = _CHARGE_STATES.get(self.status, ChargeState.PENDING)
        return ChargeUpdate(
            id=self.id,
            state=state,
            amount_paise=self.paise,
            failure_reason=self.status if state is ChargeState.FAILED else None,
            is_outage=self.status == "bank_down",
        )


class _Refund(Struct):
    id: str
    payment: str
    reference: str | None
    status: str
    paise: Paise

    def to_update(self) -> RefundUpdate:
        state = _REFUND_STATES.get(self.status, RefundState.PENDING)
        return RefundUpdate(
            id=self.id,
            charge_id=self.payment,
            reference=self.reference,
            state=state,
            amount_paise=self.paise,
            failure_reason=self.status if state is RefundState.FAILED else None,
        )


class _NewOrder(Struct):
    id: str
    upi_link: UpiLink


class _Order(Struct):
    id: str
    notes: dict[str, str]
    payments: list[_Payment]
    refunds: list[_Refund]

    def to_update(self) -> OrderUpdate:
        unknown = [
            ("payment", each.id, each.status) for each in self.payments if each.status not in _CHARGE_STATES
        ]
        unknown += [
            ("refund", each.id, each.status) for each in self.refunds if each.status not in _REFUND_STATES
        ]
        return OrderUpdate(
            order_id=self.id,
            charges=tuple(each.to_update() for each in self.payments),
            refunds=tuple(each.to_update() for each in self.refunds),
            unknown_statuses=tuple(unknown_status(*each) for each in unknown),
        )

    def to_transactions(self) -> list[ListedTransaction]:
        paid = [
            ListedTransaction(order_id=self.id, charge_id=each.id)
            for each in self.payments
            if each.status == "paid"
        ]
        return paid + [
            ListedTransaction(
                order_id=self.id, charge_id=each.payment, is_return=True, refund_reference=each.reference
            )
            for each in self.refunds
        ]


class Chhota:
    name: ClassVar[str] = "chhota"
    can_close_orders: ClassVar[bool] = False
    returns_second_payments: ClassVar[bool] = False
    idempotency_window: ClassVar[timedelta] = timedelta(days=30)
    launch_script: ClassVar[str] = ""
    calls_per_minute: ClassVar[Mapping[str, int]] = {"all": 6000}

    def __init__(self, settings: ProviderSettings, session: aiohttp.ClientSession, limiter: Limiter) -> None:
        self._api = Api(settings, session, limiter)
        self.cards = None  # Chhota saves none.

    # Orders

    async def create_order(self, attempt: Attempt) -> Order:
        """A repeat gets the first order."""
        notes = {"order_id": attempt.shop_order_id, "method": attempt.method.value}
        order = await self._api.call(
            Endpoint.ORDER,
            "create_order",
            _NewOrder,
            id=attempt.reference,
            paise=attempt.amount_paise,
            notes=notes,
        )
        return Order(order.id, order.upi_link)

    async def create_next_action(self, attempt: Attempt, order: Order) -> GatewayNextAction:
        if attempt.is_hosted or order.token is None:
            return GatewayNextAction(
                "form", f"{self._api.base_url}/page", {"order": order.id, "back": attempt.return_url}
            )
        return GatewayNextAction("upi", order.token)

    async def check_order(self, reference: str, order_id: str | None, *, in_full: bool) -> OrderUpdate:
        try:
            return (await self._order(order_id or reference)).to_update()
        except Rejected as rejection:
            # If an order that we were given is gone, the keys are another account's, which proves nothing.
            if rejection.reason == "no_such_order" and order_id is None:
                return OrderUpdate(order_id=None)
            raise

    async def close_order(self, reference: str, order_id: str | None) -> OrderUpdate:
        return await self.check_order(reference, order_id, in_full=False)

    async def _order(self, order_id: str) -> _Order:
        return await self._api.call(Endpoint.STATUS, "get_order", _Order, id=order_id)

    # Refunds

    def refund_body(self, reference: str, amount_paise: int) -> str:
        return json.dumps({"reference": reference, "paise": amount_paise})

    async def send_refund(self, order_id: str, charge_id: str, reference: str, body: str) -> OrderUpdate:
        try:
            refund = await self._api.call(
                Endpoint.REFUND,
                "create_refund",
                _Refund,
                order=order_id,
                payment=charge_id,
                **json.loads(body),
            )
        except Rejected as rejection:
            return await find_refund_or_raise(
                rejection,
                reference,
                lambda: self.check_refunds(order_id, charge_id),
                is_repeat=rejection.reason == "reference_used",
            )
        return OrderUpdate(order_id=order_id, refunds=(refund.to_update(),))

    async def check_refunds(self, order_id: str, charge_id: str) -> OrderUpdate:
        refunds = (await self._order(order_id)).to_update().refunds
        return OrderUpdate(
            order_id=order_id, refunds=tuple(each for each in refunds if each.charge_id == charge_id)
        )

    # Disputes, which Chhota handles by email. It reports none, so Ekbaar never asks about one.

    async def check_dispute(self, order_id: str, dispute_id: str) -> OrderUpdate:
        raise Rejected("no_disputes", "Chhota has no calls for disputes")

    async def accept_dispute(self, dispute_id: str) -> None:
        await self.check_dispute("", dispute_id)

    async def contest_dispute(self, dispute_id: str, summary: str, evidence: Sequence[Evidence]) -> None:
        await self.check_dispute("", dispute_id)

    # Recovery

    async def list_transactions(
        self, since: datetime, until: datetime, cursor: str | None
    ) -> ProviderPage[ListedTransaction]:
        span = {"since": since.timestamp(), "until": until.timestamp()}
        orders = await self._api.call(Endpoint.STATUS, "list_changed_orders", list[_Order], **span)
        return ProviderPage(
            [transaction for order in orders for transaction in order.to_transactions()], None
        )

    async def get_order_metadata(self, transaction: ListedTransaction) -> OrderMetadata | None:
        if transaction.order_id is None:
            return None
        order = await self._order(transaction.order_id)
        return OrderMetadata(
            order_id=order.id,
            reference=order.id,
            shop_order_id=order.notes.get("order_id"),
            method=order.notes.get("method"),
        )

    # Webhooks

    def verify_webhook(self, headers: Mapping[str, str], body: bytes) -> VerifiedWebhook:
        return self._api.verify_webhook(headers, body)

    def parse_webhook(self, body: bytes) -> OrderUpdate | None:
        return parse_by_type(body, _parse_event, type_key="type", content_key="data")


def _parse_event(kind: str, data: object) -> OrderUpdate:
    if kind != "order":
        raise WebhookParseError(f"unknown event type {kind}")
    return convert(data, _Order).to_update()

"""Cashfree's `GatewayConnector`. An order's id is our own reference."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from io import BytesIO
from typing import ClassVar, TypeVar

import aiohttp
from msgspec import Struct
from msgspec.structs import asdict

from ekbaar.core.clock import IST
from ekbaar.core.methods import Method
from ekbaar.core.money import rupees_from_paise
from ekbaar.core.settings import ProviderSettings
from ekbaar.providers.connectors.cashfree.api import Api, DuplicateRequest, to_json
from ekbaar.providers.connectors.cashfree.cards import CashfreeCards
from ekbaar.providers.connectors.cashfree.entities import (
    Dispute,
    OrderEntity,
    OrderStatus,
    Payment,
    Refund,
    order_update,
)
from ekbaar.providers.connectors.cashfree.webhooks import parse_event, verify_event
from ekbaar.providers.interface.errors import OutcomeUnknown, Rejected, RetryableError
from ekbaar.providers.interface.gateway import (
    Attempt,
    ChargeState,
    Evidence,
    GatewayNextAction,
    ListedTransaction,
    Order,
    OrderMetadata,
    OrderUpdate,
    ProviderPage,
    VerifiedWebhook,
)
from ekbaar.providers.toolkit.fields import MalformedJson, UpiLink, convert, id_text, pick, text
from ekbaar.providers.toolkit.rejections import find_refund_or_raise
from ekbaar.providers.toolkit.transport import Endpoint, Limiter, path_of
from ekbaar.providers.toolkit.upi_apps import distinct_app_links
from ekbaar.providers.toolkit.webhooks import parse_by_type, signing_keys

T = TypeVar("T")

_SDK_URL = "https://sdk.cashfree.com/js/v3/cashfree.js"
# The SDK returns a failure in its result instead of throwing.
_OPEN_CHECKOUT = """
const result = await Cashfree({mode: fields.mode})
  .checkout({paymentSessionId: fields.payment_session_id, redirectTarget: "_self"});
if (result?.error) throw result.error;
"""

# Cashfree wants an expiry over 15 minutes and under 30 days ahead, by its own clock as the call arrives.
# These leave room for a slow call and a wrong clock. We end an order sooner by terminating it.
_SHORTEST_ORDER_LIFE = timedelta(minutes=30)
_LONGEST_ORDER_LIFE = timedelta(days=29)

_EVENTS_PER_PAGE = 1000  # the most that Cashfree allows

_PAYMENT_METHODS = {
    Method.UPI_INTENT: "upi",
    Method.UPI_QR: "upi",
    Method.CARD: "cc,dc,ccc,ppc",  # credit, debit, corporate and prepaid
    Method.NETBANKING: "nb",
    Method.WALLET: "app",
}
# The nearest of Cashfree's fixed document types to each kind of ours.
_DOCUMENT_TYPES = {
    "shipping_proof": "Shipping Proof",
    "billing_proof": "Statement of Service",
    "customer_communication": "Proof of Service Used",
    "refund_confirmation": "Refund Proof",
    "other": "Delivery/Service Proof",
}


class _Links(Struct):
    default: UpiLink
    gpay: object = None
    phonepe: object = None
    paytm: object = None
    bhim: object = None


class _IntentData(Struct):
    payload: _Links


class _Intent(Struct):
    data: _IntentData


class _Tagged(Struct):
    order_tags: object = None


class _Event(Struct):
    """From the account-wide list. Version 2025-01-01 has these fields at the top level, and 2026-01-01 in groups."""

    event_type: str
    event_status: object = None
    order_id: object = None
    cf_payment_id: object = None
    refund_id: object = None

    @staticmethod
    def of(row: dict[str, object]) -> "_Event":
        groups = [row.get(f"{name}_details") for name in ("refund", "payment", "order", "event")]
        nested = {key: value for group in groups if isinstance(group, dict) for key, value in group.items()}
        return convert(row | {key: value for key, value in nested.items() if value is not None}, _Event)

    @property
    def moved_money(self) -> bool:
        return self.event_type != "PAYMENT" or self.event_status != "FAILED"

    def to_transaction(self) -> ListedTransaction:
        return ListedTransaction(
            order_id=text(self.order_id),
            charge_id=text(self.cf_payment_id),
            is_return=self.event_type != "PAYMENT",
            refund_reference=text(self.refund_id),
        )


class _Events(Struct):
    data: list[dict[str, object]]
    cursor: str | None = None


class Cashfree:
    name: ClassVar[str] = "cashfree"
    can_close_orders: ClassVar[bool] = True
    returns_second_payments: ClassVar[bool] = True
    idempotency_window: ClassVar[timedelta] = timedelta(hours=24)
    launch_script: ClassVar[str] = _OPEN_CHECKOUT
    # Cashfree publishes no limit for terminating an order.
    calls_per_minute: ClassVar[Mapping[str, int]] = {
        Endpoint.ORDER.value: 200,
        Endpoint.PAYMENT.value: 100,
        Endpoint.ORDER_STATUS.value: 400,
        Endpoint.STATUS.value: 100,
        Endpoint.REFUND.value: 100,
        Endpoint.REFUND_STATUS.value: 30,
        Endpoint.DISPUTE.value: 30,
        Endpoint.SETTLEMENT.value: 30,
    }

    def __init__(self, settings: ProviderSettings, session: aiohttp.ClientSession, limiter: Limiter) -> None:
        self._api = Api(settings, session, limiter)
        self.cards = CashfreeCards(self._api)
        self._sdk_url = settings.checkout_script_url or _SDK_URL
        # Webhooks are signed with the client secret, which during a rotation may be an older one.
        self._webhook_secrets = signing_keys(settings.key_secret, *settings.webhook_secrets)

    # Orders

    async def create_order(self, attempt: Attempt) -> Order:
        body = _order_body(attempt, attempt.customer_id or self.cards.customer_of_guest(attempt.reference))
        try:
            order = (await self._api.call(Endpoint.ORDER, "POST", "/orders", body)).read(OrderEntity)
        except DuplicateRequest:
            order = await self._api.get(Endpoint.ORDER_STATUS, OrderEntity, "orders", attempt.reference)
        if order.order_amount != rupees_from_paise(attempt.amount_paise):
            raise Rejected("reference_in_use", "the order with this id is for another amount")
        return Order(attempt.reference, order.payment_session_id)

    async def create_next_action(self, attempt: Attempt, order: Order) -> GatewayNextAction:
        if order.token is None:
            raise ValueError(f"order {order.id} has lost the token that `create_order` gave it")
        if attempt.is_hosted:
            mode = "production" if self._api.is_live else "sandbox"
            return GatewayNextAction(
                "script", self._sdk_url, {"mode": mode, "payment_session_id": order.token}
            )
        body = {"payment_session_id": order.token, "payment_method": {"upi": {"channel": "link"}}}
        reply = await self._api.call(
            Endpoint.PAYMENT, "POST", "/orders/sessions", body, idempotency_reference=attempt.reference
        )
        links = reply.read(_Intent).data.payload
        return GatewayNextAction("upi", links.default, distinct_app_links(links.default, asdict(links)))

    async def check_order(self, reference: str, order_id: str | None, *, in_full: bool) -> OrderUpdate:
        try:
            payments = await self._payments(order_id or reference)
        except Rejected as rejection:
            # If an order that we were given is gone, the keys are another account's, which proves nothing.
            if rejection.reason == "order_not_found" and order_id is None:
                return OrderUpdate(order_id=None)
            raise
        order_id = order_id or reference
        # The order's status costs a call, and cannot be TERMINATED beside an open or a successful payment.
        if all(each.state in (ChargeState.FAILED, ChargeState.RETURNED) for each in payments):
            order = await self._api.get(Endpoint.ORDER_STATUS, OrderStatus, "orders", order_id)
            return order_update(order_id, payments, order=order)
        captured = _captured_ids(payments)
        if not (in_full and captured):
            return order_update(order_id, payments)
        refunds = [each for each in await self._refunds(order_id) if each.charge_id in captured]
        disputes = [each for each in await self._disputes(order_id) if each.charge_id in captured]
        return order_update(order_id, payments, refunds, disputes)

    async def close_order(self, reference: str, order_id: str | None) -> OrderUpdate:
        """While a payment is open, even an untouched UPI link, Cashfree only notes the request."""
        path = path_of("orders", order_id or reference)
        try:
            reply = await self._api.call(Endpoint.CLOSE, "PATCH", path, {"order_status": "TERMINATED"})
        except Rejected:
            # Absent, paid, expired or terminated already. A status check shows which; the wording might not.
            return await self.check_order(reference, order_id, in_full=False)
        order_id = order_id or reference
        # Listed afterwards, so that a payment which beat the termination is seen.
        return order_update(order_id, await self._payments(order_id), order=reply.read(OrderStatus))

    async def _payments(self, order_id: str) -> list[Payment]:
        return await self._api.get(Endpoint.STATUS, list[Payment], "orders", order_id, "payments")

    # Refunds

    def refund_body(self, reference: str, amount_paise: int) -> str:
        rupees = rupees_from_paise(amount_paise)
        return to_json({"refund_id": reference, "refund_amount": rupees, "refund_speed": "STANDARD"})

    async def send_refund(self, order_id: str, charge_id: str, reference: str, body: str) -> OrderUpdate:
        """Cashfree refunds an order and picks the payment itself. The update says which it picked."""
        path = path_of("orders", order_id, "refunds")
        try:
            reply = await self._api.call(Endpoint.REFUND, "POST", path, body, idempotency_reference=reference)
        except Rejected as rejection:
            return await find_refund_or_raise(
                rejection,
                reference,
                lambda: self._requested_refunds(order_id),
                is_repeat=isinstance(rejection, DuplicateRequest),
            )
        return order_update(order_id, refunds=[reply.read(Refund)])

    async def check_refunds(self, order_id: str, charge_id: str) -> OrderUpdate:
        refunds = [each for each in await self._refunds(order_id) if each.charge_id == charge_id]
        if not any(each.is_automatic for each in refunds):
            return order_update(order_id, refunds=refunds)
        # Cashfree's own refund takes money from us only if it showed the payment as a success.
        payments = [p for p in await self._payments(order_id) if id_text(p.cf_payment_id) == charge_id]
        return order_update(order_id, payments, refunds if _captured_ids(payments) else [])

    async def _requested_refunds(self, order_id: str) -> OrderUpdate:
        refunds = await self._refunds(order_id)
        return order_update(order_id, refunds=[each for each in refunds if not each.is_automatic])

    async def _refunds(self, order_id: str) -> list[Refund]:
        return await self._list(Endpoint.REFUND_STATUS, order_id, "refund", list[Refund])

    async def _list(self, endpoint: Endpoint, order_id: str, noun: str, shape: type[list[T]]) -> list[T]:
        """The answer for an order that has none is not documented. Both lists are said to have a 404."""
        try:
            return await self._api.get(endpoint, shape, "orders", order_id, f"{noun}s")
        except Rejected as rejection:
            if rejection.reason in (f"{noun}_not_found", f"{noun}s_not_found"):
                return []
            raise

    # Disputes

    async def check_dispute(self, order_id: str, dispute_id: str) -> OrderUpdate:
        return order_update(order_id, disputes=[await self._dispute(dispute_id)])

    async def accept_dispute(self, dispute_id: str) -> None:
        """aiohttp resends a PUT whose connection drops, so a rejection may be of our own second copy."""
        try:
            path = path_of("disputes", dispute_id, "accept")
            (await self._api.call(Endpoint.DISPUTE, "PUT", path)).read(object)
        except Rejected as rejection:
            try:
                dispute = await self._dispute(dispute_id)
            except RetryableError as error:
                raise OutcomeUnknown("refusal_unconfirmed", f"{rejection}; then {error}") from error
            if not dispute.is_accepted:
                raise

    async def contest_dispute(self, dispute_id: str, summary: str, evidence: Sequence[Evidence]) -> None:
        """There is no call to submit: each upload is a submission."""
        if not evidence:
            raise Rejected("evidence_missing", "Cashfree needs at least one document")
        for sent, each in enumerate(evidence):
            form = aiohttp.FormData({"doc_type": _DOCUMENT_TYPES[each.kind], "note": summary})
            form.add_field(
                "file", BytesIO(each.content), filename=each.filename, content_type=each.content_type
            )
            try:
                path = path_of("disputes", dispute_id, "documents")
                (await self._api.call(Endpoint.DISPUTE, "POST", path, form)).read(object)
            except (Rejected, RetryableError) as error:
                if not sent:
                    raise
                progress = f"{sent} of {len(evidence)} documents were taken; then {error}"
                raise OutcomeUnknown("partly_contested", progress) from error

    async def _dispute(self, dispute_id: str) -> Dispute:
        return await self._api.get(Endpoint.DISPUTE, Dispute, "disputes", dispute_id)

    async def _disputes(self, order_id: str) -> list[Dispute]:
        return await self._list(Endpoint.DISPUTE, order_id, "dispute", list[Dispute])

    # Recovery

    async def list_transactions(
        self, since: datetime, until: datetime, cursor: str | None
    ) -> ProviderPage[ListedTransaction]:
        """Cashfree lists neither payments nor refunds, but its reconciliation has the events of both."""
        start, end = (each.astimezone(IST).isoformat(timespec="seconds") for each in (since, until))
        body = {
            "pagination": {"limit": _EVENTS_PER_PAGE, "cursor": cursor},
            "filters": {"start_date": start, "end_date": end},
        }
        page = (await self._api.call(Endpoint.SETTLEMENT, "POST", "/recon", body)).read(_Events)
        if page.data and page.cursor and page.cursor == cursor:
            raise OutcomeUnknown("unreadable_reply", "the cursor does not move on")
        try:
            events = [event for event in map(_Event.of, page.data) if event.moved_money]
        except MalformedJson as error:
            raise OutcomeUnknown("unreadable_reply", str(error)) from error
        lost = sum(each.event_type in ("PAYMENT", "REFUND") and not text(each.order_id) for each in events)
        return ProviderPage(
            [each.to_transaction() for each in events if text(each.order_id)],
            (page.cursor or None) if page.data else None,
            gap=f"Cashfree lists payments or refunds with no order: {lost} on one page." if lost else None,
        )

    async def get_order_metadata(self, transaction: ListedTransaction) -> OrderMetadata | None:
        if (order_id := transaction.order_id) is None:
            return None
        try:
            tags = (await self._api.get(Endpoint.ORDER_STATUS, _Tagged, "orders", order_id)).order_tags
        except Rejected as rejection:
            if rejection.reason == "order_not_found":  # Not every event is of an order made by API.
                return None
            raise
        return OrderMetadata(
            order_id=order_id,
            reference=order_id,
            shop_order_id=text(pick(tags, "order_id")),
            method=text(pick(tags, "method")),
        )

    # Webhooks

    def verify_webhook(self, headers: Mapping[str, str], body: bytes) -> VerifiedWebhook:
        return verify_event(self._webhook_secrets, headers, body)

    def parse_webhook(self, body: bytes) -> OrderUpdate | None:
        return parse_by_type(body, parse_event, type_key="type", content_key="data")


def _order_body(attempt: Attempt, customer_id: str) -> dict[str, object]:
    life = min(max(attempt.expires_at - attempt.started_at, _SHORTEST_ORDER_LIFE), _LONGEST_ORDER_LIFE)
    return {
        "order_id": attempt.reference,
        "order_amount": rupees_from_paise(attempt.amount_paise),
        "order_currency": "INR",
        "order_expiry_time": (attempt.started_at + life).astimezone(IST).isoformat(timespec="seconds"),
        # Even a UPI order has somewhere to return to, since it may yet be paid on the hosted page.
        "order_meta": {"payment_methods": _PAYMENT_METHODS[attempt.method], "return_url": attempt.return_url},
        "order_tags": {"order_id": attempt.shop_order_id or "-", "method": attempt.method.value},
        "customer_details": {"customer_id": customer_id, "customer_phone": attempt.buyer_phone},
    }


def _captured_ids(payments: Sequence[Payment]) -> set[str]:
    return {id_text(each.cf_payment_id) for each in payments if each.state is ChargeState.CAPTURED}

"""Razorpay's `GatewayConnector`."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from io import BytesIO
from typing import ClassVar

import aiohttp
from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.errors import SetupError
from ekbaar.core.settings import ProviderSettings
from ekbaar.providers.connectors.razorpay.api import Api, DuplicateRequest, Entity, ListTooLong
from ekbaar.providers.connectors.razorpay.cards import RazorpayCards
from ekbaar.providers.connectors.razorpay.checkout import OPEN_STANDARD_CHECKOUT, hosted_next_action
from ekbaar.providers.connectors.razorpay.entities import Dispute, OrderEntity, Payment, Refund, order_update
from ekbaar.providers.connectors.razorpay.webhooks import parse_event, verify_event
from ekbaar.providers.interface.errors import OutcomeUnknown, Rejected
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
from ekbaar.providers.toolkit.fields import Id, UpiLink, id_text, pick, text
from ekbaar.providers.toolkit.rejections import find_refund_or_raise
from ekbaar.providers.toolkit.transport import Endpoint, Limiter, path_of
from ekbaar.providers.toolkit.webhooks import parse_by_type, signing_keys

# A late authorisation is captured for as long as Razorpay allows: three days on some of its pages and five on
# others, so three. With no longer window for capture by hand, one that comes later still goes straight back.
_CAPTURE_WINDOW_MINUTES = 3 * 24 * 60
_AUTOMATIC_CAPTURE = {
    "capture": "automatic",
    "capture_options": {
        "automatic_expiry_period": _CAPTURE_WINDOW_MINUTES,
        "manual_expiry_period": _CAPTURE_WINDOW_MINUTES,
        "refund_speed": "normal",
    },
}


class _Intent(Struct):
    link: UpiLink


class _ListedDispute(Struct):
    id: Id
    payment_id: Id
    created_at: object = None


class _Listed(Struct):
    """A payment, a refund or a dispute of the whole account, in whatever currency."""

    id: Id
    order_id: object = None
    payment_id: object = None
    captured: object = None
    receipt: object = None

    def to_transaction(self) -> ListedTransaction | None:
        if charge_id := text(self.payment_id):
            return ListedTransaction(charge_id=charge_id, is_return=True, refund_reference=text(self.receipt))
        if self.captured is False:
            return None
        return ListedTransaction(order_id=text(self.order_id), charge_id=id_text(self.id))


_DISPUTES = "/disputes"
_LISTS = [("/payments", Endpoint.STATUS), ("/refunds", Endpoint.REFUND_STATUS), (_DISPUTES, Endpoint.DISPUTE)]


# The call needs an email. This is the placeholder that Razorpay's own checkout uses.
_NO_EMAIL = "void@razorpay.com"


class Razorpay:
    name: ClassVar[str] = "razorpay"
    can_close_orders: ClassVar[bool] = False
    returns_second_payments: ClassVar[bool] = False
    idempotency_window: ClassVar[timedelta] = timedelta(hours=24)  # Razorpay does not say
    launch_script: ClassVar[str] = OPEN_STANDARD_CHECKOUT
    calls_per_minute: ClassVar[Mapping[str, int]] = {}  # Razorpay publishes no limits

    def __init__(self, settings: ProviderSettings, session: aiohttp.ClientSession, limiter: Limiter) -> None:
        if not settings.webhook_secrets:
            raise SetupError(
                "providers.razorpay.webhook_secrets is missing: give the secret that was entered with the "
                "webhook on Razorpay's dashboard. It is not the key secret."
            )
        self._api = Api(settings, session, limiter)
        self.cards = RazorpayCards(self._api)
        self._settings = settings
        self._webhook_secrets = signing_keys(*settings.webhook_secrets)

    # Orders

    async def create_order(self, attempt: Attempt) -> Order:
        """A repeat may get the first order, a second one or a rejection. Any order with this receipt will do."""
        body = {
            "amount": attempt.amount_paise,
            "currency": "INR",
            "receipt": attempt.reference,
            "notes": {"order_id": attempt.shop_order_id, "method": attempt.method.value},
            "payment": _AUTOMATIC_CAPTURE,
        }
        try:
            orders = [(await self._api.call(Endpoint.ORDER, "POST", "/orders", body)).read(OrderEntity)]
        except DuplicateRequest as repeat:
            orders = await self._first_orders(attempt.reference, repeat.order_id)
        for order in orders:
            if (order.amount, order.currency) == (attempt.amount_paise, "INR"):
                return Order(id_text(order.id))
        if orders:
            raise Rejected("reference_in_use", "the order with this receipt is for another amount")
        raise OutcomeUnknown("order_may_exist", "the receipt is taken, but no order is listed under it yet")

    async def create_next_action(self, attempt: Attempt, order: Order) -> GatewayNextAction:
        if attempt.is_hosted:
            return hosted_next_action(self._settings, attempt, order)
        body = {
            "amount": attempt.amount_paise,
            "currency": "INR",
            "order_id": order.id,
            "email": attempt.buyer_email or _NO_EMAIL,
            "contact": attempt.buyer_phone,
            "method": "upi",
            "upi": {"flow": "intent"},
        }
        reply = await self._api.call(Endpoint.PAYMENT, "POST", "/payments/create/upi", body)
        return GatewayNextAction("upi", reply.read(_Intent).link)

    async def check_order(self, reference: str, order_id: str | None, *, in_full: bool) -> OrderUpdate:
        order_ids = [order_id] if order_id else [id_text(each.id) for each in await self._orders(reference)]
        held = {each: await self._payments(each) for each in order_ids}
        payments = [payment for each in held.values() for payment in each]
        captured = [each for each in payments if each.state is ChargeState.CAPTURED]
        # Of several orders with one receipt, the one that counts is the one that the buyer was given.
        order_id = max(held, key=lambda each: _usage_rank(held[each]), default=None)

        refunds: list[Refund] = []
        for payment in captured:
            if in_full or payment.has_refunds:
                refunds += await self._refunds(id_text(payment.id))
        disputes, are_all = await self._disputes(captured) if in_full and captured else ([], True)
        update = order_update(order_id, payments, refunds, disputes)
        gap = f"order {order_id} is older than the disputes that can be searched"
        return update if are_all else replace(update, unknown_statuses=(*update.unknown_statuses, gap))

    async def close_order(self, reference: str, order_id: str | None) -> OrderUpdate:
        """Razorpay has no such call: an unpaid order stays payable for ever."""
        return await self.check_order(reference, order_id, in_full=False)

    async def _first_orders(self, receipt: str, named_id: str | None) -> list[OrderEntity]:
        """The list can lag behind a create, so an order that the rejection names is fetched by its id."""
        if named_id is None:
            return await self._orders(receipt)
        order = await self._api.get(Endpoint.ORDER_STATUS, OrderEntity, "orders", named_id)
        return [order] if order.receipt == receipt else []

    async def _orders(self, receipt: str) -> list[OrderEntity]:
        orders = await self._api.list_all(Endpoint.ORDER_STATUS, "/orders", OrderEntity, receipt=receipt)
        # The filter also lets through receipts that merely contain ours.
        return [order for order in orders if order.receipt == receipt]

    async def _payments(self, order_id: str) -> list[Payment]:
        return await self._api.list_unpaged(Endpoint.STATUS, path_of("orders", order_id, "payments"), Payment)

    # Refunds

    def refund_body(self, reference: str, amount_paise: int) -> str:
        return json.dumps({"amount": amount_paise, "speed": "normal", "receipt": reference})

    async def send_refund(self, order_id: str, charge_id: str, reference: str, body: str) -> OrderUpdate:
        path = path_of("payments", charge_id, "refund")
        key = {"X-Refund-Idempotency": reference}
        try:
            reply = await self._api.call(Endpoint.REFUND, "POST", path, body, headers=key)
        except Rejected as rejection:
            return await find_refund_or_raise(
                rejection,
                reference,
                lambda: self.check_refunds(order_id, charge_id),
                is_repeat=isinstance(rejection, DuplicateRequest),
            )
        return order_update(order_id, refunds=[reply.read(Refund)])

    async def check_refunds(self, order_id: str, charge_id: str) -> OrderUpdate:
        refunds = await self._refunds(charge_id)
        if all(refund.receipt for refund in refunds):
            return order_update(order_id, refunds=refunds)
        # One with no receipt may be Razorpay's own return of uncaptured money. Only the payment shows which.
        payment = await self._api.get(Endpoint.STATUS, Payment, "payments", charge_id)
        return order_update(order_id, [payment], [] if payment.captured is False else refunds)

    async def _refunds(self, charge_id: str) -> list[Refund]:
        path = path_of("payments", charge_id, "refunds")
        return await self._api.list_all(Endpoint.REFUND_STATUS, path, Refund)

    # Disputes

    async def check_dispute(self, order_id: str, dispute_id: str) -> OrderUpdate:
        return order_update(order_id, disputes=[await self._dispute(dispute_id)])

    async def accept_dispute(self, dispute_id: str) -> None:
        path = path_of("disputes", dispute_id, "accept")
        (await self._api.call(Endpoint.DISPUTE, "POST", path)).read(Entity)

    async def contest_dispute(self, dispute_id: str, summary: str, evidence: Sequence[Evidence]) -> None:
        """An upload does nothing until the last call cites it, so a failure midway is safe to repeat."""
        documents: dict[str, list[str]] = defaultdict(list)
        for each in evidence:
            documents[each.kind].append(await self._upload(each))
        others = documents.pop("other", None)
        body: dict[str, object] = {**documents, "summary": summary, "action": "submit"}
        if others:
            body["others"] = [{"type": "other", "document_ids": others}]
        path = path_of("disputes", dispute_id, "contest")
        (await self._api.call(Endpoint.DISPUTE, "PATCH", path, body)).read(Entity)

    async def _upload(self, evidence: Evidence) -> str:
        form = aiohttp.FormData({"purpose": "dispute_evidence"})
        form.add_field(
            "file", BytesIO(evidence.content), filename=evidence.filename, content_type=evidence.content_type
        )
        reply = await self._api.call(Endpoint.DISPUTE, "POST", "/documents", form)
        return id_text(reply.read(Entity).id)

    async def _dispute(self, dispute_id: str) -> Dispute:
        return await self._api.get(Endpoint.DISPUTE, Dispute, "disputes", dispute_id)

    async def _disputes(self, payments: Sequence[Payment]) -> tuple[list[Dispute], bool]:
        """Also returns whether they are certainly all. Razorpay lists disputes only by account."""
        times = [each.created_at for each in payments if isinstance(each.created_at, int)]
        since = {"from": min(times)} if len(times) == len(payments) else {}
        try:
            listed = await self._api.list_all(Endpoint.DISPUTE, _DISPUTES, _ListedDispute, **since)
            are_all = True
        except ListTooLong:
            return [], False
        except Rejected:
            listed, are_all = await self._newest_disputes(since.get("from", 0))
        ids = {each.id for each in payments}
        # Fetched one by one, so that another payment's dispute, in dollars perhaps, is never read.
        return [await self._dispute(id_text(each.id)) for each in listed if each.payment_id in ids], are_all

    async def _newest_disputes(self, since: float) -> tuple[list[_ListedDispute], bool]:
        """The list has no documented parameters and may reject ours. Without them, it may not reach back to `since`."""
        listed, is_whole = await self._api.list_newest(Endpoint.DISPUTE, _DISPUTES, _ListedDispute)
        times = [each.created_at for each in listed if isinstance(each.created_at, int)]
        is_newest_first = len(times) == len(listed) and times == sorted(times, reverse=True)
        return listed, is_whole or (is_newest_first and times[-1] < since)

    # Recovery

    async def list_transactions(
        self, since: datetime, until: datetime, cursor: str | None
    ) -> ProviderPage[ListedTransaction]:
        """The cursor says which of the three lists, and how far into it."""
        which, _, offset = (cursor or "0:").partition(":")
        path, endpoint = _LISTS[int(which)]
        try:
            page = await self._api.list_between(endpoint, path, _Listed, (since, until), offset)
        except Rejected:
            if path != _DISPUTES:
                raise
            listed, are_all = await self._newest_disputes(since.timestamp())
            return ProviderPage(
                [ListedTransaction(charge_id=id_text(each.payment_id), is_return=True) for each in listed],
                None,
                gap=None if are_all else f"Razorpay lists only {len(listed)} of its disputes.",
            )
        next_list = f"{int(which) + 1}:" if int(which) + 1 < len(_LISTS) else None
        return ProviderPage(
            [transaction for each in page.items if (transaction := each.to_transaction())],
            f"{which}:{page.cursor}" if page.cursor else next_list,
        )

    async def get_order_metadata(self, transaction: ListedTransaction) -> OrderMetadata | None:
        order_id = transaction.order_id
        if order_id is None and transaction.charge_id:
            payment = await self._api.get(Endpoint.STATUS, _Listed, "payments", transaction.charge_id)
            order_id = text(payment.order_id)
        if order_id is None:
            return None
        order = await self._api.get(Endpoint.ORDER_STATUS, OrderEntity, "orders", order_id)
        return OrderMetadata(
            order_id=order_id,
            reference=text(order.receipt),
            shop_order_id=text(pick(order.notes, "order_id")),
            method=text(pick(order.notes, "method")),
        )

    # Webhooks

    def verify_webhook(self, headers: Mapping[str, str], body: bytes) -> VerifiedWebhook:
        return verify_event(self._webhook_secrets, headers, body)

    def parse_webhook(self, body: bytes) -> OrderUpdate | None:
        return parse_by_type(body, parse_event, type_key="event", content_key="payload")


def _usage_rank(payments: Sequence[Payment]) -> tuple[bool, int]:
    """An order with a capture ranks above one with any number of other tries."""
    return any(each.state is ChargeState.CAPTURED for each in payments), len(payments)

"""An example of each request body, for the OpenAPI document."""

from ekbaar.cases.queue import CloseRequest
from ekbaar.events.subscribers import ReplayRequest, SubscriberRequest
from ekbaar.payments.requests import (
    AssignRequest,
    CheckoutRequest,
    ContestRequest,
    DirectPayRequest,
    PayRequest,
    RefundRequest,
)
from ekbaar.sellers.directory import SellerRequest

_BUYER = {"id": "buyer-17", "phone": "9000000001", "email": "buyer@example.com"}
_SELLER_ORDER_ID = "sor_0pimvtq3c7m8a2kd90s5vh1e6rb0"

EXAMPLES: dict[type, dict[str, object]] = {
    SellerRequest: {
        "name": "Mysuru Silks Pvt Ltd",
        "commission_bps": 1000,
        "pan": "ZZZCZ9999Z",
        "gstin": "29ZZZCZ9999Z1ZF",
    },
    CheckoutRequest: {
        "order_id": "OD-1001",
        "buyer": _BUYER,
        "ship_to_state": "29",
        "seller_orders": [{"seller_id": "mysuru-silks", "amount_paise": 118000, "taxable_paise": 100000}],
    },
    PayRequest: {"method": "upi_intent", "amount_paise": 118000},
    DirectPayRequest: {
        "order_id": "OD-1002",
        "amount_paise": 49900,
        "currency": "INR",
        "method": "upi_qr",
        "buyer": _BUYER,
    },
    RefundRequest: {"amount_paise": 59000, "seller_order_id": _SELLER_ORDER_ID, "reason": "Wrong size"},
    AssignRequest: {"seller_orders": [{"seller_order_id": _SELLER_ORDER_ID, "amount_paise": 20000}]},
    ContestRequest: {
        "summary": "Delivered and signed for.",
        "evidence_ids": ["evd_0pimvtq3c7m8a2kd90s5vh1e6rb0"],
    },
    SubscriberRequest: {
        "name": "orders",
        "url": "https://shop.example/events",
        "types": ["payment.succeeded"],
    },
    ReplayRequest: {"from_event_id": "evt_0pimvtq3c7m8a2kd90s5vh1e6rb0"},
    CloseRequest: {"note": "The aggregator confirmed that no money moved."},
}

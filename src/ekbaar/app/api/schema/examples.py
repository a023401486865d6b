"""An example of each request body, for the OpenAPI document."""

from ekbaar.backoffice.approvals.requests import AnyAction, Decision
from ekbaar.backoffice.month_end.locking import LockRequest
from ekbaar.backoffice.retention.erasures import ErasureRequest
from ekbaar.infra.cases.queue import CloseRequest
from ekbaar.infra.events.subscribers import ReplayRequest, SubscriberRequest
from ekbaar.payments import requests
from ekbaar.payments.waiting_room import RoomRequest
from ekbaar.payouts.bank_accounts import BankAccountRequest
from ekbaar.payouts.fees import SellerFeeRequest
from ekbaar.payouts.pauses import PauseRequest, ResumeRequest
from ekbaar.payouts.runs.service import RunRequest
from ekbaar.sellers.records import SellerPatch, SellerRequest
from ekbaar.tax.deposits import DepositDetails
from ekbaar.tax.rates import RateRequest

_BUYER = {"id": "buyer-17", "phone": "9000000001", "email": "buyer@example.com"}
_SELLER_ORDER_ID = "sor_0pimvtq3c7m8a2kd90s5vh1e6rb0"

EXAMPLES: dict[object, dict[str, object]] = {
    SellerRequest: {
        "name": "Mysuru Silks Pvt Ltd",
        "commission_bps": 1000,
        "pan": "ZZZCZ9999Z",
        "gstin": "29ZZZCZ9999Z1ZF",
    },
    requests.CheckoutRequest: {
        "order_id": "OD-1001",
        "buyer": _BUYER,
        "ship_to_state": "29",
        "seller_orders": [{"seller_id": "mysuru-silks", "amount_paise": 118000, "taxable_paise": 100000}],
    },
    requests.PayRequest: {"method": "upi_intent", "amount_paise": 118000},
    requests.DirectPayRequest: {
        "order_id": "OD-1002",
        "amount_paise": 49900,
        "currency": "INR",
        "method": "upi_qr",
        "buyer": _BUYER,
    },
    requests.RefundRequest: {
        "amount_paise": 59000,
        "seller_order_id": _SELLER_ORDER_ID,
        "reason": "Wrong size",
    },
    requests.AssignRequest: {"seller_orders": [{"seller_order_id": _SELLER_ORDER_ID, "amount_paise": 20000}]},
    requests.AssignDisputeRequest: {"seller_order_ids": [_SELLER_ORDER_ID]},
    SellerPatch: {"commission_bps": 800, "payout_terms": {"weekdays": ["mon"], "reserve_bps": 1000}},
    SellerFeeRequest: {"kind": "logistics", "amount_paise": 6000, "description": "Shipping for OD-1001"},
    requests.ContestRequest: {
        "summary": "Delivered and signed for.",
        "evidence_ids": ["evd_0pimvtq3c7m8a2kd90s5vh1e6rb0"],
    },
    SubscriberRequest: {
        "name": "orders",
        "url": "https://shop.example/events",
        "types": ["payment.succeeded"],
    },
    ReplayRequest: {"from_event_id": "evt_0pimvtq3c7m8a2kd90s5vh1e6rb0"},
    BankAccountRequest: {"account_number": "001234567890", "ifsc": "HDFC0000001"},
    requests.DeliveredRequest: {"delivered_at": "2027-01-04T15:30:00+05:30"},
    requests.HoldRequest: {"reason": "Return RMA-77 is on its way."},
    RunRequest | None: {"dry_run": True},
    PauseRequest: {"seller_id": "mysuru-silks", "reason": "KYC is being renewed."},
    ResumeRequest: {"seller_id": "mysuru-silks"},
    AnyAction: {
        "kind": "payout",
        "seller_id": "mysuru-silks",
        "amount_paise": 103476,
        "reason": "Asked for early.",
    },
    Decision: {"note": "Agreed by phone with the seller."},
    RateRequest: {"name": "tcs_bps", "effective_from": "2028-04-01", "value": 50, "rule": "CGST s.52"},
    LockRequest: {"month": "2027-03"},
    DepositDetails: {"bsr_code": "0510308", "challan_number": "101"},
    requests.SellerOrderPatch: {"supplied_on": "2027-04-02"},
    CloseRequest: {"note": "The aggregator confirmed that no money moved."},
    ErasureRequest: {"buyer_id": "buyer-18"},
    RoomRequest: {"checkouts_per_minute": 60_000, "max_wait_seconds": 600},
}

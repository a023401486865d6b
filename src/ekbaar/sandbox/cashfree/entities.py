"""Records as Cashfree's replies show them. Its webhooks differ, and `events` has those."""

from datetime import datetime

from ekbaar.core.clock import IST
from ekbaar.core.money import rupees_from_paise
from ekbaar.sandbox.cashfree.state import Dispute, Order, Payment, Refund, State
from ekbaar.sandbox.wire import Json

_GROUPS = {"upi": "upi", "card": "credit_card", "netbanking": "net_banking", "wallet": "wallet"}
# Any other reason is attributed to the buyer.
_BANK_SIDE_REASONS = ("bank_processing_failure", "issuer_bank_unavailable", "bank_technical_error")
_REFUND_DESCRIPTIONS = {
    "PENDING": "In Progress",
    "PENDING_APPROVAL": "Waiting for approval",
    "ONHOLD": "Waiting for enough balance",
    "SUCCESS": "Refund processed successfully",
    "CANCELLED": "The refund could not be made",
}
# Cashfree sends this in place of a null.
_UNRESOLVED = "9999-09-09T00:00:00"


def time(instant: datetime | None) -> str | None:
    return None if instant is None else instant.astimezone(IST).isoformat(timespec="seconds")


def order(state: State, order: Order) -> Json:
    return {
        "cf_order_id": order.cf_id,
        "order_id": order.id,
        "entity": "order",
        "order_amount": rupees_from_paise(order.amount_paise),
        "order_currency": "INR",
        "order_status": state.status_of(order),
        "payment_session_id": order.session_id,
        "order_expiry_time": time(order.expires_at),
        "order_note": order.note,
        "created_at": time(order.created_at),
        "customer_details": order.customer,
        "order_meta": order.meta,
        "order_tags": order.tags,
        "order_splits": [],
    }


def payment(state: State, payment: Payment) -> Json:
    order = state.orders[payment.order_id]
    return {
        **payment_facts(payment, order),
        "order_id": order.id,
        "entity": "payment",
        "order_amount": rupees_from_paise(order.amount_paise),
        "order_currency": "INR",
        "is_captured": payment.status == "SUCCESS",
        "payment_completion_time": time(payment.completed_at),
        "authorization": None,
        "error_details": error_details(payment),
        "payment_gateway_details": {"gateway_name": "CASHFREE"},
    }


def payment_facts(payment: Payment, order: Order) -> Json:
    """The part that a reply and a webhook have in common."""
    return {
        "cf_payment_id": payment.id,
        "payment_status": payment.shown_status,
        "payment_amount": rupees_from_paise(payment.amount_paise),
        "payment_currency": "INR",
        "payment_message": (payment.error_reason or payment.shown_status).replace("_", " ").capitalize(),
        "payment_time": time(payment.created_at),
        "bank_reference": payment.bank_reference,
        "auth_id": payment.bank_reference[-6:]
        if payment.bank_reference and payment.method == "card"
        else None,
        "payment_method": _instrument(payment, order),
        "payment_group": _GROUPS[payment.method],
    }


def error_details(payment: Payment) -> Json | None:
    if payment.error_reason is None:
        return None
    is_bank = payment.error_reason in _BANK_SIDE_REASONS
    return {
        "error_code": "TRANSACTION_FAILED" if is_bank else "TRANSACTION_DECLINED",
        "error_description": f"The payment did not go through: {payment.error_reason.replace('_', ' ')}",
        "error_reason": payment.error_reason,
        "error_source": "bank" if is_bank else "customer",
    }


def refund(refund: Refund) -> Json:
    processed = "STANDARD" if refund.status == "SUCCESS" else None
    speed = {"requested": refund.speed, "accepted": "STANDARD", "processed": processed, "message": None}
    return {**refund_facts(refund), "refund_speed": speed}


def refund_facts(refund: Refund) -> Json:
    """The part that a reply and a webhook have in common."""
    return {
        "cf_refund_id": refund.id,
        "cf_payment_id": refund.payment_id,
        "refund_id": refund.refund_id,
        "order_id": refund.order_id,
        "entity": "refund",
        "refund_amount": rupees_from_paise(refund.amount_paise),
        "refund_currency": "INR",
        "refund_status": refund.shown_status,
        "refund_arn": refund.arn,
        "refund_charge": 0,
        "refund_note": refund.note,
        "status_description": _REFUND_DESCRIPTIONS[refund.status],
        "refund_type": "MERCHANT_INITIATED" if refund.refund_id else "PAYMENT_AUTO_REFUND",
        "refund_mode": "STANDARD",
        "refund_splits": [],
        "created_at": time(refund.created_at),
        "processed_at": time(refund.processed_at),
    }


def dispute(state: State, dispute: Dispute) -> Json:
    """Unlike the rest, its own id is a number and its times have no offset."""
    wanted = {"document_type": "Delivery/Service Proof", "document_description": "Shows that the order came"}
    return {
        **dispute_facts(dispute),
        "created_at": _bare_time(dispute.created_at),
        "updated_at": _bare_time(dispute.updated_at),
        "respond_by": _bare_time(dispute.respond_by),
        "resolved_at": _bare_time(dispute.updated_at) if dispute.standing.is_decided else _UNRESOLVED,
        "preferred_evidence": [wanted],
        "dispute_evidence": dispute.evidence,
        "order_details": disputed_order(state, dispute),
        "customer_details": disputing_customer(state, dispute),
    }


def dispute_facts(dispute: Dispute) -> Json:
    """The part that a reply and a webhook have in common."""
    return {
        "dispute_id": int(dispute.id),
        "dispute_type": dispute.standing.phase.upper(),
        "dispute_status": dispute.shown_status,
        "dispute_amount": rupees_from_paise(dispute.standing.amount_paise),
        "dispute_amount_currency": "INR",
        "reason_code": "4855",
        "reason_description": "The buyer says that the order never came",
        "cf_dispute_remarks": None,
    }


def disputed_order(state: State, dispute: Dispute) -> Json:
    return {
        "order_id": dispute.order_id,
        "order_amount": rupees_from_paise(state.orders[dispute.order_id].amount_paise),
        "order_currency": "INR",
        "cf_payment_id": dispute.payment_id,
        "payment_amount": rupees_from_paise(state.payments[dispute.payment_id].amount_paise),
        "payment_currency": "INR",
    }


def disputing_customer(state: State, dispute: Dispute) -> Json:
    customer = state.orders[dispute.order_id].customer
    return {
        "customer_name": customer.customer_name,
        "customer_phone": customer.customer_phone,
        "customer_email": customer.customer_email,
    }


def _bare_time(instant: datetime) -> str:
    return f"{instant.astimezone(IST):%Y-%m-%dT%H:%M:%S}"


def _instrument(payment: Payment, order: Order) -> Json:
    channel = {"channel": payment.channel}
    match payment.method:
        case "upi":
            return {"upi": {**channel, "upi_id": "buyer@okbank"}}
        case "netbanking":
            return {
                "netbanking": {**channel, "netbanking_bank_code": 3021, "netbanking_bank_name": "HDFC Bank"}
            }
        case "wallet":
            return {"app": {**channel, "provider": "mobikwik", "phone": order.customer.customer_phone}}
        case "card":
            card = {
                "card_number": "411111XXXXXX1111",
                "card_network": "visa",
                "card_type": "credit_card",
                "card_country": "IN",
                "card_bank_name": "HDFC Bank",
                "card_network_reference_id": None,
                "instrument_id": payment.instrument_id,
            }
            return {"card": channel | card}

"""Records as Razorpay shows them, in replies and webhooks alike."""

from msgspec import structs

from ekbaar.sandbox.razorpay.state import Dispute, Document, Order, Payment, Refund, State
from ekbaar.sandbox.wire import Json

PROOFS = (
    "shipping_proof",
    "billing_proof",
    "cancellation_proof",
    "customer_communication",
    "proof_of_service",
    "explanation_letter",
    "refund_confirmation",
    "access_activity_log",
    "refund_cancellation_policy",
    "term_and_conditions",
)

_VPA = "buyer@okbank"
_BANK_REFERENCE_FIELDS = {
    "upi": "rrn",
    "card": "auth_code",
    "netbanking": "bank_transaction_id",
    "wallet": "transaction_id",
}
# Any other reason is attributed to the buyer.
_FAILURE_SOURCES = {
    "bank_technical_error": "bank",
    "credit_failed": "bank",
    "gateway_technical_error": "gateway",
    "vpa_resolution_failed": "gateway",
}


def order(state: State, order: Order) -> Json:
    attempts = len(state.payments_by_order[order.id])
    is_paid = bool(state.captures(order))
    return {
        "id": order.id,
        "entity": "order",
        "amount": order.amount_paise,
        "amount_paid": order.amount_paise if is_paid else 0,
        "amount_due": 0 if is_paid else order.amount_paise,
        "currency": "INR",
        "receipt": order.receipt,
        "offer_id": None,
        "status": "paid" if is_paid else "attempted" if attempts else "created",
        "attempts": attempts,
        "notes": order.notes or [],
        "created_at": order.created_at,
    }


def payment(payment: Payment) -> Json:
    refund_status = "partial" if payment.refundable_paise else "full"
    return {
        "id": payment.id,
        "entity": "payment",
        "amount": payment.amount_paise,
        "currency": "INR",
        "status": payment.shown_status,
        "order_id": payment.order_id,
        "invoice_id": None,
        "international": False,
        "method": payment.method,
        "amount_refunded": payment.refunded_paise,
        "refund_status": refund_status if payment.refunded_paise else None,
        "captured": payment.captured,
        "description": payment.description,
        "card_id": None,
        "bank": None,
        "wallet": None,
        "vpa": None,
        **_instrument(payment),
        "email": payment.email,
        "contact": payment.contact,
        "notes": payment.notes or [],
        "fee": payment.fee and payment.fee.total_paise,
        "tax": payment.fee and payment.fee.gst_paise,
        **_error(payment.error_reason),
        "acquirer_data": {_BANK_REFERENCE_FIELDS[payment.method]: payment.bank_reference},
        "created_at": payment.created_at,
    }


def refund(refund: Refund) -> Json:
    return {
        "id": refund.id,
        "entity": "refund",
        "amount": refund.amount_paise,
        "currency": "INR",
        "payment_id": refund.payment_id,
        "notes": refund.notes or [],
        "receipt": refund.receipt,
        "acquirer_data": {"arn": refund.arn},
        "created_at": refund.created_at,
        "batch_id": None,
        "status": refund.status,
        "speed_requested": refund.speed,
        "speed_processed": "normal",
    }


def dispute(dispute: Dispute) -> Json:
    no_evidence = dict.fromkeys(("summary", *PROOFS, "others", "submitted_at"))
    return {
        "id": dispute.id,
        "entity": "dispute",
        "payment_id": dispute.payment_id,
        "amount": dispute.standing.amount_paise,
        "currency": "INR",
        "amount_deducted": dispute.deducted_paise,
        "reason_code": "goods_or_services_not_received",
        "reason_description": "The buyer says that the order never came",
        "respond_by": dispute.respond_by,
        "status": dispute.standing.status,
        "phase": dispute.standing.phase,
        "created_at": dispute.created_at,
        "evidence": {"amount": dispute.standing.amount_paise, **no_evidence, **dispute.evidence},
    }


def document(document: Document) -> Json:
    return {"entity": "document", "purpose": "dispute_evidence", **structs.asdict(document)}


def _instrument(payment: Payment) -> Json:
    match payment.method:
        case "upi":
            return {"vpa": _VPA, "upi": {"payer_account_type": "bank_account", "vpa": _VPA, "flow": "intent"}}
        case "netbanking":
            return {"bank": "HDFC"}
        case "wallet":
            return {"wallet": "mobikwik"}
        case "card":
            card_id = payment.id.replace("pay_", "card_")
            card = {
                "id": card_id,
                "entity": "card",
                "name": "Meera Nair",
                "iin": "411111",
                "last4": "1111",
                "network": "Visa",
                "type": "credit",
                "sub_type": "consumer",
                "issuer": "HDFC",
                "international": False,
                "emi": False,
            }
            return {"card_id": card_id, "card": card, "token_id": payment.token_id}


def _error(reason: str | None) -> Json:
    if reason is None:
        return dict.fromkeys(
            ("error_code", "error_description", "error_source", "error_step", "error_reason")
        )
    source = _FAILURE_SOURCES.get(reason, "customer")
    return {
        "error_code": "BAD_REQUEST_ERROR" if source == "customer" else "GATEWAY_ERROR",
        "error_description": f"The payment did not go through: {reason.replace('_', ' ')}.",
        "error_source": source,
        "error_step": "payment_authentication" if source == "customer" else "payment_authorization",
        "error_reason": reason,
    }

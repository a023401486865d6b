"""Each aggregator's entities and webhooks, with invented values."""

import hmac
import json
from base64 import b64encode

from tests.providers.stub import KEY_SECRET, REFERENCE, REFUND_REFERENCE, WEBHOOK_SECRET


class RazorpaySamples:
    name = "razorpay"
    signature_header = "x-razorpay-signature"

    @staticmethod
    def order(**changes):
        return {"id": "order_A", "amount": 15920, "currency": "INR", "receipt": REFERENCE} | changes

    @staticmethod
    def payment(status="captured", **changes):
        return {
            "id": "pay_A",
            "order_id": "order_A",
            "amount": 15920,
            "currency": "INR",
            "status": status,
            "captured": status == "captured",
            "amount_refunded": 0,
            "acquirer_data": {"rrn": "606312345678"},
            "notes": [],
            "created_at": 1772605800,
        } | changes

    @staticmethod
    def refund(status="processed", **changes):
        return {
            "id": "rfnd_A",
            "payment_id": "pay_A",
            "amount": 6000,
            "currency": "INR",
            "status": status,
            "receipt": REFUND_REFERENCE,
        } | changes

    @staticmethod
    def dispute(status="open", **changes):
        return {
            "id": "disp_A",
            "payment_id": "pay_A",
            "amount": 15920,
            "currency": "INR",
            "amount_deducted": 0,
            "status": status,
            "phase": "chargeback",
        } | changes

    @staticmethod
    def page(*items):
        return {"entity": "collection", "count": len(items), "items": items}

    @staticmethod
    def error(description, **changes):
        return {"error": {"code": "BAD_REQUEST_ERROR", "description": description, "reason": "NA"} | changes}

    @staticmethod
    def event(kind, **entities):
        payload = {key: {"entity": entity} for key, entity in entities.items()}
        return json.dumps({"event": kind, "payload": payload, "created_at": 1772605800}).encode()

    @classmethod
    def success_event(cls, **changes):
        return cls.event("payment.captured", payment=cls.payment(**changes))

    @staticmethod
    def sign(body, secret=WEBHOOK_SECRET):
        return {"x-razorpay-signature": hmac.digest(secret.encode(), body, "sha256").hex()}


class CashfreeSamples:
    name = "cashfree"
    signature_header = "x-webhook-signature"

    @staticmethod
    def order(status="ACTIVE", **changes):
        return {
            "order_id": REFERENCE,
            "order_amount": 159.2,
            "order_currency": "INR",
            "order_status": status,
            "payment_session_id": "session_A",
        } | changes

    @staticmethod
    def payment(status="SUCCESS", **changes):
        return {
            "cf_payment_id": "501",
            "payment_amount": 159.2,
            "payment_currency": "INR",
            "payment_status": status,
            "bank_reference": "606312345678",
        } | changes

    @staticmethod
    def refund(status="SUCCESS", **changes):
        return {
            "cf_refund_id": "701",
            "cf_payment_id": "501",
            "order_id": REFERENCE,
            "refund_id": REFUND_REFERENCE,
            "refund_amount": 60,
            "refund_currency": "INR",
            "refund_status": status,
            "refund_type": "MERCHANT_INITIATED",
        } | changes

    @staticmethod
    def dispute(status="CHARGEBACK_CREATED", **changes):
        return {
            "dispute_id": 901,
            "dispute_amount": 159.2,
            "dispute_status": status,
            "order_details": {"order_id": REFERENCE, "cf_payment_id": 501},
        } | changes

    @staticmethod
    def error(code, message="No.", kind="invalid_request_error"):
        return {"code": code, "message": message, "type": kind}

    @staticmethod
    def event(kind, **data):
        return json.dumps({"type": kind, "data": data}).encode()

    @classmethod
    def success_event(cls, **changes):
        order = {"order_id": REFERENCE}
        return cls.event("PAYMENT_SUCCESS_WEBHOOK", order=order, payment=cls.payment(**changes))

    @staticmethod
    def sign(body, secret=KEY_SECRET, timestamp="1772605800123"):
        signature = b64encode(hmac.digest(secret.encode(), timestamp.encode() + body, "sha256")).decode()
        return {"x-webhook-timestamp": timestamp, "x-webhook-signature": signature}

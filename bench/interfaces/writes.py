"""The calls that change something, each on an object made for it, and the pages that then show the result."""

import hmac
import json
import re
from secrets import token_hex
from urllib.parse import urlsplit

from bench.interfaces.meter import Meter
from bench.interfaces.seed import LARGEST_SELLER
from ekbaar.core.settings import PayoutSettings
from ekbaar.devkit.demo.sellers import SILKS
from ekbaar.devkit.stack.client import Json
from ekbaar.sandbox import SAMPLE_ACCOUNTS, SAMPLE_PAYOUT_ACCOUNTS

_BUYER = {"id": "a-new-buyer", "phone": "8000000001", "account_created_at": "2020-01-01T00:00:00Z"}
_PDF = b"%PDF-1.4\n%%EOF\n"
_LIFE_OF_A_CHECKOUT_SECONDS = 1900


async def pay(meter: Meter) -> None:
    checkout = await meter.call("POST /v1/checkouts", _cart())
    meter.ids |= {"new": checkout["id"], "pay_page": urlsplit(checkout["pay_url"]).path.removeprefix("/pay/")}
    await meter.get("/pay/{pay_page}")
    await meter.call("POST /pay/{pay_page}", data={"method": "card", "seen": "0"})
    meter.ids["attempt"] = (await meter.client.api("GET", f"/checkouts/{checkout['id']}"))["payments"][0][
        "id"
    ]
    for path in ("/pay/{pay_page}/go/{attempt}", "/pay/{pay_page}/news", "/pay/{pay_page}/back"):
        await meter.get(path)
    await meter.call("POST /pay/{pay_page}/back")
    await meter.call("POST /v1/checkouts/{new}/payments", {"method": "upi_intent"})
    await meter.get("/v1/checkouts/{new}/status", key=checkout["pay_url"].rpartition("/")[2])
    await _open_card_page(meter)
    await meter.client.control("pay", reference=meter.ids["attempt"], outcome="success", save_card=True)
    await meter.client.wait()
    cards = await meter.get("/v1/saved-cards?buyer_id=a-new-buyer")
    meter.ids["card"] = cards["items"][0]["id"]
    await meter.call("DELETE /v1/saved-cards/{card}?buyer_id=a-new-buyer")

    order = {
        "order_id": token_hex(6),
        "amount_paise": 500_00,
        "currency": "INR",
        "method": "upi_qr",
        "buyer": _BUYER,
    }
    meter.ids["new"] = (await meter.call("POST /v1/payments", order))["checkout_id"]
    await meter.call("POST /v1/checkouts/{new}/cancel")

    late = [await _attempt(meter) for _ in range(3)]
    await meter.client.wait(_LIFE_OF_A_CHECKOUT_SECONDS)
    meter.ids["new"] = late.pop()["checkout_id"]
    await meter.call("POST /v1/checkouts/{new}/reopen")
    for payment, answer in zip(late, ("accept", "decline"), strict=True):
        meter.ids["new"] = payment["id"]
        await meter.client.control("pay", reference=payment["id"], outcome="success")
        await meter.client.wait()
        await meter.call(f"POST /v1/payments/{{new}}/{answer}")

    for path, secret in (
        ("razorpay", SAMPLE_ACCOUNTS["razorpay"].webhook_secret),
        (
            "razorpay/payouts",
            PayoutSettings.model_validate(SAMPLE_PAYOUT_ACCOUNTS["razorpay"])
            .webhook_secrets[0]
            .get_secret_value(),
        ),
    ):
        body = json.dumps(
            {"entity": "event", "event": "account.updated", "payload": {}, "created_at": 0}
        ).encode()
        signature = hmac.digest(secret.encode(), body, "sha256").hex()
        headers = {"X-Razorpay-Signature": signature, "X-Razorpay-Event-Id": token_hex(7)}
        await meter.call(f"POST /v1/webhooks/{path}", data=body, headers=headers)


async def _open_card_page(meter: Meter) -> None:
    """As the buyer's browser does, without which Razorpay offers to save no card."""
    page = (await meter.get("/pay/{pay_page}/go/{attempt}")).decode()
    fields = json.loads(re.findall(r"const fields = (.*);", page)[0])
    url = f"{meter.client.addresses.sandbox_url}/razorpay/v1/checkout/public"
    (await meter.client.session.post(url, data=fields | {"remember_customer": "true"})).release()


async def deliver_and_refund(meter: Meter) -> None:
    payment = await _paid(meter)
    line = (await meter.client.api("GET", f"/checkouts/{payment['checkout_id']}"))["seller_orders"][0]
    meter.ids |= {"new": payment["id"], "new_line": line["id"]}
    await meter.call("PATCH /v1/seller-orders/{new_line}", {"supplied_on": meter.ids["today"]})
    for step in ("delivered", "hold"):
        await meter.call(f"POST /v1/seller-orders/{{new_line}}/{step}", {})
        await meter.call(f"DELETE /v1/seller-orders/{{new_line}}/{step}")

    await meter.client.control("faults", provider=payment["provider"], call="refund", fault="http_400")
    refund = await meter.call(
        "POST /v1/payments/{new}/refunds", {"amount_paise": 100_00, "seller_order_id": line["id"]}
    )
    meter.ids["new"] = refund["id"]
    for step in ("retry", "cancel"):
        await meter.client.wait()
        await meter.call(f"POST /v1/refunds/{{new}}/{step}")
    await meter.client.control("faults", "DELETE")

    await meter.client.control("refunds", reference=payment["id"], amount_paise=50_00)
    await meter.client.wait()
    meter.ids["new"] = (await meter.client.api("GET", f"/payments/{payment['id']}"))["refunds"][-1]["id"]
    await meter.call("POST /v1/refunds/{new}/assign", {"marketplace_paise": 50_00})


async def answer_disputes(meter: Meter) -> None:
    for is_contested in (True, False):
        payment = await _paid(meter)
        await meter.client.control("disputes", reference=payment["id"], status="open")
        await meter.client.wait()
        checkout = await meter.client.api("GET", f"/checkouts/{payment['checkout_id']}")
        meter.ids["new"] = checkout["payments"][0]["disputes"][0]["id"]
        if not is_contested:
            await meter.call("POST /v1/disputes/{new}/accept")
            continue
        await meter.call(
            "POST /v1/disputes/{new}/assign", {"seller_order_ids": [checkout["seller_orders"][0]["id"]]}
        )
        file = await meter.call(
            "POST /v1/disputes/{new}/evidence?kind=shipping_proof&filename=proof.pdf", data=_PDF
        )
        meter.ids["evidence"] = file["id"]
        await meter.get("/console/evidence/{evidence}")
        await meter.call(
            "POST /v1/disputes/{new}/contest", {"summary": "Delivered.", "evidence_ids": [file["id"]]}
        )


async def manage_sellers(meter: Meter) -> None:
    await meter.call("PUT /v1/sellers/a-new-seller", SILKS.details())
    await meter.call("PATCH /v1/sellers/{largest}", {"payout_terms": {"minimum_paise": 100_00}})
    await meter.call(
        "PUT /v1/sellers/a-new-seller/bank-account", {"account_number": "601234567890", "ifsc": "HDFC0000001"}
    )
    fee = {"kind": "advertising", "amount_paise": 500_00, "description": "A banner"}
    meter.ids["new"] = (await meter.call("POST /v1/sellers/{largest}/fees", fee))["id"]
    await meter.call("POST /v1/fees/{new}/reverse")
    await meter.call("POST /v1/seller-imports", data=sellers_sheet("api"))
    await meter.call("POST /v1/fee-imports", data=fees_sheet("api"))
    await meter.call("POST /v1/payouts/pause", {"reason": "A check", "seller_id": meter.ids["seller"]})
    await meter.call("POST /v1/payouts/resume", {"seller_id": meter.ids["seller"]})
    await meter.call("POST /v1/payout-runs (dry)", {"dry_run": True}, is_batch=True)


async def approve(meter: Meter) -> None:
    maker, checker = meter.ids["maker_key"], meter.ids["checker_key"]
    rule = {
        "kind": "bank_rule",
        "contains": "SMS CHRG",
        "direction": "debit",
        "max_paise": 100_00,
        "account": "bank_charges",
    }
    deposit = {
        "kind": "tax_deposit",
        "account": "gst_payable:igst",
        "amount_paise": 100_00,
        "utr": "CHALLAN0001",
    }
    for request in (rule, deposit, adjustment(meter)):
        kind = str(request["kind"])
        asked = await meter.call(f"POST /v1/approvals ({kind})", request | {"reason": "A check"}, key=maker)
        meter.ids[kind] = asked["id"]
        for path in (
            f"/v1/approvals/{{{kind}}}",
            f"/v1/approvals/{{{kind}}}/review",
            f"/console/approvals/{{{kind}}}",
        ):
            await meter.get(path)
        await meter.call(f"POST /v1/approvals/{{{kind}}}/approve", {}, key=checker)
    meter.ids["rule"] = (await meter.client.api("GET", "/recon/rules"))["items"][0]["id"]
    await meter.call("DELETE /v1/recon/rules/{rule}", key=maker)
    meter.ids["deposit"] = (await meter.client.api("GET", "/tax/deposits"))["items"][0]["id"]
    await meter.get("/console/tax-deposits/{deposit}")
    await meter.call("PATCH /v1/tax/deposits/{deposit}", {"month": meter.ids["month"]}, key=maker)

    rate = {"name": "tcs_bps", "effective_from": "2098-04-01", "value": 100, "rule": "A check"}
    await meter.call("POST /v1/tax/rates", rate)
    meter.ids["new"] = (await meter.call("POST /v1/approvals (again)", adjustment(meter), key=maker))["id"]
    await meter.call("POST /v1/approvals/{new}/reject", {"note": "No."}, key=checker)
    await meter.call("POST /v1/cases/{case}/close", {"note": "Seen."})


async def administer(meter: Meter) -> None:
    subscriber = {"name": "shop", "url": f"{meter.client.addresses.sandbox_url}/nowhere"}
    meter.ids["subscriber"] = (await meter.call("POST /v1/subscribers", subscriber))["id"]
    await _paid(meter)
    await meter.get("/v1/subscribers/{subscriber}/deliveries")
    await meter.get("/console/subscribers/{subscriber}")
    event_id = meter.ids["event"]
    await meter.call(
        "POST /v1/subscribers/{subscriber}/replay", {"from_event_id": event_id, "to_event_id": event_id}
    )
    await meter.call("DELETE /v1/subscribers/{subscriber}")
    await meter.call("POST /v1/inbox/{webhook}/retry")
    await meter.call("PUT /v1/waiting-room", {"checkouts_per_minute": 1000})
    await meter.call("DELETE /v1/waiting-room")
    meter.ids["erasure"] = (await meter.call("POST /v1/erasures", {"phone": _BUYER["phone"]}))["id"]
    await meter.client.wait()
    await meter.get("/v1/erasures/{erasure}")

    hidden = re.findall(r'name="(csrf|form_id)" value="(\w+)"', (await meter.get("/console/search")).decode())
    await meter.call("POST /console/search", data=dict(hidden) | {"q": meter.ids["phone"]})


def adjustment(meter: Meter) -> Json:
    lines = [
        {"account": "promotions", "debit_paise": 100_00},
        {"account": f"seller_payable:{meter.ids['largest']}", "credit_paise": 100_00},
    ]
    return {"kind": "adjustment", "reason": "Goodwill", "lines": lines}


def sellers_sheet(name: str) -> bytes:
    rows = (f"{name}-{number},Seller {number},10,29,29260000{number:04}ES1\n" for number in range(1, 101))
    return f"Seller id,Name,Commission %,State,Enrolment number\n{''.join(rows)}".encode()


def fees_sheet(name: str) -> bytes:
    rows = (f"{name}-{number},AWB-{number},logistics,80.00,A pickup\n" for number in range(1, 101))
    return f"Seller id,Reference,Kind,Amount,Description\n{''.join(rows)}".encode()


def _cart() -> Json:
    lines = [LARGEST_SELLER.order(1180), LARGEST_SELLER.order(590)]
    return {"order_id": token_hex(6), "buyer": _BUYER, "ship_to_state": "29", "seller_orders": lines}


async def _attempt(meter: Meter) -> Json:
    checkout = await meter.client.api("POST", "/checkouts", _cart())
    return await meter.client.api("POST", f"/checkouts/{checkout['id']}/payments", {"method": "upi_intent"})


async def _paid(meter: Meter) -> Json:
    payment = await _attempt(meter)
    await meter.client.control("pay", reference=payment["id"], outcome="success")
    await meter.client.wait()
    return payment

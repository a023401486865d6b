"""A fake of Chhota's API. It imports nothing of the connector, so that the two cannot share a mistake."""

import csv
import hmac
import json
from contextlib import asynccontextmanager
from datetime import timedelta
from itertools import count

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from ekbaar.core.clock import day_of
from ekbaar.devkit.contract.fakes import Transfer

KEY_ID, KEY_SECRET, WEBHOOK_SECRET, MERCHANT_ID = "test_key", "sample-secret", "sample-webhook-secret", "M42"
_PAYMENT_STATUSES = {"success": "paid", "unknown_status": "mulled"}


class BadRequest(Exception):
    pass


class FakeChhota:
    def __init__(self, clock, webhook_urls):
        self.clock, self.webhook_urls, self.url = clock, webhook_urls, ""
        self.ids, self.outbox = count(1), []
        self.orders, self.lines, self.refund_status = {}, [], "sent"
        self.payees, self.accounts, self.payouts = [], {}, {}
        self.payout_status, self.funds_paise = "paid", 10**10

    @classmethod
    @asynccontextmanager
    async def running(cls, clock, **webhook_urls):
        """The URLs are for events of the types `order` and `payout`."""
        fake = cls(clock, webhook_urls)
        async with RawTestServer(fake.answer, host="127.0.0.1") as server:
            fake.url = f"http://127.0.0.1:{server.port}"
            yield fake

    async def answer(self, request):
        given = request.headers.get("Authorization"), request.headers.get("Merchant")
        if given != (f"Key {KEY_ID}:{KEY_SECRET}", MERCHANT_ID):
            return web.Response(status=401)
        try:
            return web.json_response(getattr(self, f"api_{request.path[1:]}")(**await request.json()))
        except BadRequest as error:
            return web.json_response({"error": str(error)}, status=400)

    def announce(self, kind, data):
        event = {"type": kind, "at": int(self.clock.now().timestamp()), "data": data}
        self.outbox.append((self.webhook_urls[kind], json.dumps(event).encode()))

    def move(self, order, kind, event_id, payment_id, paise):
        """A payment costs 2% and GST on that. Each day's lines settle on the next."""
        fee_paise = max(paise, 0) * 2 // 100
        line = {"id": event_id, "kind": kind, "order": order["id"], "payment": payment_id, "paise": paise}
        self.lines.append(
            (self.clock.now(), line | {"fee_paise": fee_paise, "gst_paise": fee_paise * 18 // 100})
        )
        self.announce("order", order)

    def batches(self):
        by_day = {}
        for at, line in self.lines:
            if (day := day_of(at) + timedelta(days=1)) <= day_of(self.clock.now()):
                by_day.setdefault(day, []).append(line)
        return [
            {
                "id": f"batch{day:%Y%m%d}",
                "day": str(day),
                "utr": f"CHHON{day:%Y%m%d}001",
                "paise": sum(each["paise"] - each["fee_paise"] - each["gst_paise"] for each in lines),
                "lines": lines,
            }
            for day, lines in by_day.items()
        ]

    # The gateway's API

    def api_create_order(self, **order):
        link = f"upi://pay?pa=chhota@example&tr={order['id']}"
        return self.orders.setdefault(order["id"], order | {"upi_link": link, "payments": [], "refunds": []})

    def api_get_order(self, **query):
        if query["id"] not in self.orders:
            raise BadRequest("no_such_order")
        return self.orders[query["id"]]

    def api_create_refund(self, order, payment, reference, paise):
        order = self.orders[order]
        if reference and any(each["reference"] == reference for each in order["refunds"]):
            raise BadRequest("reference_used")
        if (
            paise + sum(each["paise"] for each in order["refunds"] if each["status"] != "bounced")
            > order["paise"]
        ):
            raise BadRequest("too_much")
        refund = {"id": f"refund{next(self.ids)}", "payment": payment, "reference": reference, "paise": paise}
        order["refunds"].append(refund | {"status": self.refund_status})
        self.move(order, "refund", refund["id"], payment, -paise)
        return order["refunds"][-1]

    def api_list_changed_orders(self, since, until):
        changed = {line["order"] for at, line in self.lines if since <= at.timestamp() <= until}
        return [self.orders[each] for each in changed]

    def api_list_batches(self, day):
        return [batch for batch in self.batches() if batch["day"] == day]

    # The payouts' API

    def api_add_payee(self, name, number, ifsc):
        if number not in self.payees:
            self.payees.append(number)
        return str(self.payees.index(number))

    def api_verify(self, number, ifsc):
        status, holder = self.accounts.get(number, ("valid", "ASHA RAO"))
        return {
            "status": {"invalid": "closed", "no_verdict": "unknown"}.get(status, "open"),
            "holder": holder,
            "utr": f"{600000000000 + next(self.ids)}",
        }

    def api_create_payout(self, payee, paise, rail, **payout):
        if self.payout_status == "refused" or payout["id"] in self.payouts:
            raise BadRequest("bad_request" if self.payout_status == "refused" else "reference_used")
        number = self.payees[int(payee)]
        self.payouts[payout["id"]] = payout | {
            "payee": payee,
            "paise": paise,
            "account_number": number,
            "utr": None,
        }
        status, _ = self.accounts.get(number, ("valid", ""))
        reasons = {"no_funds": paise > self.funds_paise, "closed": status == "invalid"}
        reasons["no_imps"] = (status, rail) == ("no_imps", "IMPS")
        reason = next((each for each in reasons if reasons[each]), None)
        return self.change_payout(payout["id"], "failed" if reason else self.payout_status, reason)

    def api_get_payout(self, **query):
        if query["id"] not in self.payouts:
            raise BadRequest("no_such_payout")
        return self.payouts[query["id"]]

    def api_get_funds(self):
        return self.funds_paise

    def change_payout(self, reference, status, reason=None):
        payout = self.payouts[reference]
        payout.update(status=status, reason=reason)
        if status == "paid":
            payout["utr"] = f"{700000000000 + next(self.ids)}"
        self.announce("payout", payout)
        return payout

    # The controls in `ekbaar.devkit.contract.fakes`

    @property
    def settings(self):
        keys = {"key_id": KEY_ID, "key_secret": KEY_SECRET, "webhook_secrets": [WEBHOOK_SECRET]}
        return keys | {"base_url": self.url, "options": {"merchant_id": MERCHANT_ID}}

    async def run_due(self):
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            while self.outbox:
                url, body = self.outbox.pop(0)
                signature = hmac.digest(WEBHOOK_SECRET.encode(), body, "sha256").hex()
                await session.post(url, data=body, headers={"Signature": signature})

    async def pay(self, reference, outcome, amount_paise=None):
        order, payment_id = self.orders[reference], f"payment{next(self.ids)}"
        status, paise = _PAYMENT_STATUSES.get(outcome, outcome), amount_paise or order["paise"]
        order["payments"].append({"id": payment_id, "status": status, "paise": paise})
        if status == "paid":
            self.move(order, "payment", payment_id, payment_id, paise)
        else:
            self.announce("order", order)
        return payment_id

    async def hold_refunds(self):
        self.refund_status = "waiting"

    async def fail_refund(self, reference):
        self.orders[reference]["refunds"][-1]["status"] = "bounced"
        self.announce("order", self.orders[reference])

    async def refund_on_dashboard(self, reference, amount_paise):
        self.api_create_refund(reference, self.orders[reference]["payments"][-1]["id"], None, amount_paise)

    async def refunded_paise(self):
        refunds = [refund for order in self.orders.values() for refund in order["refunds"]]
        return [each["paise"] for each in refunds if each["status"] == "sent"]

    async def download_report(self, folder):
        rows = [
            ["Chhota batch", "Day", "UTR", "Chhota event", "Kind", "Order", "Payment", "Amount", "Fee", "GST"]
        ]
        for batch in self.batches():
            for line in batch["lines"]:
                rupees = [f"{line[each] / 100:.2f}" for each in ("paise", "fee_paise", "gst_paise")]
                ids = [line[each] for each in ("id", "kind", "order", "payment")]
                rows.append([batch["id"], batch["day"], batch["utr"], *ids, *rupees])
        with (folder / "report.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        return folder / "report.csv"

    async def set_account(self, number, status, name_at_bank):
        self.accounts[number] = status, name_at_bank

    async def set_funds(self, amount_paise):
        self.funds_paise = amount_paise

    async def hold_payouts(self):
        self.payout_status = "waiting"

    async def refuse_payouts(self):
        self.payout_status = "refused"

    async def end_payout(self, reference, outcome):
        self.change_payout(reference, "paid" if outcome == "success" else "failed")

    async def return_payout(self, reference):
        self.change_payout(reference, "returned", "closed")

    async def transfers(self):
        paid = [each for each in self.payouts.values() if each["status"] == "paid"]
        return [Transfer(each["id"], each["paise"], each["account_number"]) for each in paid]

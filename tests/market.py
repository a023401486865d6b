"""A marketplace under test, driven over HTTP as its shop, its buyers and its aggregators would drive it."""

import asyncio
import hmac
import json
from base64 import b64encode
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from secrets import randbelow, token_hex
from typing import Any
from urllib.parse import urlencode

import aiohttp

from ekbaar.backoffice.audit.run import audit
from ekbaar.core.clock import IST
from ekbaar.core.runtime import Runtime
from ekbaar.devkit.stack.folder import Addresses, DevFolder
from ekbaar.devkit.stack.running import Stack
from ekbaar.infra.access.keys import ApiKeys, Scope
from ekbaar.infra.access.operators import Operators, Role
from ekbaar.infra.db.pool import Database
from ekbaar.sandbox import SAMPLE_ACCOUNTS

MINUTE, HOUR, DAY = 60, 3600, 86400
BUYER = {"id": "buyer-1", "phone": "9000000001", "email": "buyer@example.com"}
SELLERS = {
    "silks": {
        "name": "Mysuru Silks Pvt Ltd",
        "commission_bps": 1000,
        "pan": "ZZZCZ9999Z",
        "gstin": "29ZZZCZ9999Z1ZF",
        "legal_name": "Mysuru Silks Private Limited",
        "address": {"street": "12 Sayyaji Rao Road", "city": "Mysuru", "pin": "570001"},
    },
    "wool": {
        "name": "Leh Wool Works",
        "commission_bps": 500,
        "pan": "ZZZPZ9999Z",
        "gstin": "38ZZZPZ9999Z1ZP",
        "legal_name": "Leh Wool Works",
        "address": {"street": "4 Fort Road", "city": "Leh", "pin": "194101"},
    },
}
# A dev stack points it at the sandbox.
NOTIFIER = {"url": "json://127.0.0.1/{phone}"}
# Tables that workers change by themselves, or that only count or queue requests. A refused request may change these.
_BACKGROUND_TABLES = {
    "provider_health",
    "commit_markers",
    "heartbeat",
    "key_buckets",
    "risk_history",
    "risk_refusals",
    "waiting_room",
    "waiting_places",
    "balances",
    "balance_changes",
    "family_balances",
    "sellers_in_debit",
    "checkpoints",
    "entries_after_checkpoint",
    "attempt_tallies",
    "attempt_changes",
    "money_tallies",
    "money_changes",
    "unsealed",
    "seals",
    "drains",
    "node_starts",
    "order_claims",
    "key_claims",
}


async def eventually(condition, seconds=20):
    async with asyncio.timeout(seconds):
        while True:
            if result := await condition():
                return result
            await asyncio.sleep(0.01)


def folder_at_noon(path):
    """Its clock starts at the last noon, so that no daily run or midnight falls in a test by chance."""
    folder, now = DevFolder(path), datetime.now(IST)
    folder.clock().start_behind((now - now.replace(hour=12, minute=0, second=0)) % timedelta(days=1))
    return folder


async def waive_taxes(database):
    async with database.connection() as connection:
        await connection.execute(
            """
            INSERT INTO tax_rates (name, effective_from, value, rule)
            SELECT name, max(effective_from), 0, 'waived' FROM tax_rates WHERE name LIKE '%bps' GROUP BY name
            """
        )


def bearer(key):
    return {"headers": {"Authorization": f"Bearer {key}"}}


def order(seller_id, amount_paise, **more):
    return {"seller_id": seller_id, "amount_paise": amount_paise, "taxable_paise": amount_paise, **more}


def cart(*orders, **more):
    return {
        "order_id": f"OD-{token_hex(6)}",
        "buyer": BUYER,
        "ship_to_state": "29",
        "seller_orders": list(orders) or [order("silks", 100_00)],
        **more,
    }


@dataclass
class Reply:
    status: int
    headers: Any
    body: Any


@dataclass
class Market:
    session: aiohttp.ClientSession
    addresses: Addresses
    database: Database
    stack: Stack | None = None
    expected_faults: list[str] = field(default_factory=list)

    @property
    def provider(self):
        return next(iter(self.stack.services.settings.providers))

    # The shop

    async def call(self, method, path, body=None, *, key=None, data=None, headers=None):
        headers = {
            "Authorization": f"Bearer {self.addresses.api_key}",
            "Idempotency-Key": key or token_hex(8),
            **(headers or {}),
        }
        headers = {name: value for name, value in headers.items() if value is not None}
        url = f"{self.addresses.api_url}/v1{path}"
        async with self.session.request(method, url, json=body, data=data, headers=headers) as response:
            return Reply(response.status, response.headers, json.loads(await response.read() or "null"))

    async def call_ok(self, method, path, body=None, **options):
        reply = await self.call(method, path, body, **options)
        assert reply.status < 300, reply.body
        return reply.body

    async def get(self, path):
        return await self.call_ok("GET", path)

    async def post(self, path, body=None, **options):
        return await self.call_ok("POST", path, body, **options)

    async def refused(self, method, path, body=None, **options):
        """The problem details, after asserting that the status is a 4xx and that nothing changed."""
        await self.wait()
        before = await self.table_hashes()
        reply = await self.call(method, path, body, **options)
        assert 400 <= reply.status < 500, reply.body
        assert reply.headers["Content-Type"] == "application/problem+json"
        assert await self.table_hashes() == before
        return reply.body

    async def add_sellers(self, without=()):
        for seller_id, seller in SELLERS.items():
            await self.call_ok(
                "PUT", f"/sellers/{seller_id}", {k: v for k, v in seller.items() if k not in without}
            )

    async def operator(self, name, role):
        """Create an operator, and return their API key."""
        keys, operators = ApiKeys(self.database, Runtime()), Operators(self.database, Runtime())
        await operators.put("test", name, Role(role))
        return (await keys.create("test", f"operator {name}", [Scope.READ], name))[1]

    async def approved(self, kind, **request):
        """Asked for by one person in finance, and approved by another."""
        maker, checker = [bearer(await self.operator(name, "finance")) for name in ("maker", "checker")]
        asked = await self.post("/approvals", {"kind": kind, "reason": "A test", **request}, **maker)
        approval = await self.post(f"/approvals/{asked['id']}/approve", {}, **checker)
        await self.wait()
        return approval

    async def approval_refused(self, kind, **request):
        maker = bearer(await self.operator("maker", "finance"))
        return await self.refused(
            "POST", "/approvals", {"kind": kind, "reason": "A test", **request}, **maker
        )

    async def add_seller(self, seller_id, **details):
        """Unless it has a GSTIN, it is enrolled to sell goods in the state that `cart` ships to."""
        enrolled = {} if "gstin" in details else {"state": "29", "enrolment_number": "292600000001ES1"}
        body = {"name": f"{seller_id.title()} Traders", "commission_bps": 0, **enrolled, **details}
        return await self.call_ok("PUT", f"/sellers/{seller_id}", body)

    async def add_bank_account(self, seller_id, number=None, **at_bank):
        """The account, once its penny drop has been made. `at_bank` is what the bank says of it."""
        number = number or f"00{randbelow(10**12):012}"
        if at_bank:
            await self.control("bank-accounts", account_number=number, **at_bank)
        path = f"/sellers/{seller_id}/bank-account"
        await self.call_ok("PUT", path, {"account_number": number, "ifsc": "HDFC0000001"})
        await self.wait()
        return await self.get(path)

    async def checkout(self, *orders, **more):
        return await self.post("/checkouts", cart(*orders, **more))

    async def try_to_pay(self, checkout, method="upi_intent", key=None):
        body = {"method": method, "amount_paise": checkout["amount_paise"]}
        return await self.call("POST", f"/checkouts/{checkout['id']}/payments", body, key=key)

    async def pay(self, checkout=None, method="upi_intent", key=None):
        reply = await self.try_to_pay(checkout or await self.checkout(), method, key)
        assert reply.status == 201, reply.body
        return reply.body

    async def paid(self, *orders, method="upi_intent", **more):
        payment = await self.finish(await self.pay(await self.checkout(*orders, **more), method))
        assert payment["status"] == "SUCCEEDED"
        return payment

    async def delivered(self, *orders, **more):
        payment = await self.paid(*orders, **more)
        for each in (await self.checkout_of(payment))["seller_orders"]:
            await self.post(f"/seller-orders/{each['id']}/delivered", {})
        return payment

    async def earn(self, seller_id, amount_paise):
        """A delivered sale that leaves the seller exactly this, if no tax is charged."""
        return await self.delivered(order(seller_id, amount_paise, commission_paise=0))

    async def run_payouts(self):
        """The run's payouts, once the workers have caught up."""
        run = await self.post("/payout-runs")
        await self.wait()
        return await self.payouts(run_id=run["id"])

    async def payouts(self, **filters):
        """Oldest first."""
        return (await self.get(f"/payouts?{urlencode(filters)}"))["items"][::-1]

    async def every(self, path):
        """The items of all its pages."""
        items, cursor = [], ""
        while cursor is not None:
            page = await self.get(
                f"{path}{'&' if '?' in path else '?'}{urlencode({'cursor': cursor} if cursor else {})}"
            )
            items, cursor = items + page["items"], page["next_cursor"]
        return items

    async def set_terms(self, seller_id, **terms):
        return await self.call_ok("PATCH", f"/sellers/{seller_id}", {"payout_terms": terms})

    async def charge_fee(self, seller_id, amount_paise, kind="logistics", key=None, **more):
        body = {"kind": kind, "amount_paise": amount_paise, "description": "A pickup", **more}
        return await self.post(f"/sellers/{seller_id}/fees", body, key=key)

    async def lines_of(self, resource):
        return (await self.checkout_of(resource))["seller_orders"]

    async def seller_balance(self, seller_id):
        """Held, payable, in transit and paid."""
        balance = await self.get(f"/sellers/{seller_id}/balance")
        return tuple(balance[f"{stage}_paise"] for stage in ("held", "payable", "in_transit", "paid"))

    async def refund(self, payment, amount_paise, key=None, **more):
        return await self.post(
            f"/payments/{payment['id']}/refunds", {"amount_paise": amount_paise, **more}, key=key
        )

    async def reload(self, resource):
        """Get the resource again, once the workers have caught up."""
        await self.wait()
        kind = {"chk": "checkouts", "pmt": "payments", "ref": "refunds", "dsp": "disputes", "pyt": "payouts"}
        return await self.get(f"/{kind[resource['id'][:3]]}/{resource['id']}")

    async def checkout_of(self, resource):
        return await self.get(f"/checkouts/{resource.get('checkout_id', resource['id'])}")

    async def events(self, resource):
        events = await self.get(f"/events?checkout_id={resource.get('checkout_id', resource['id'])}")
        return [event["type"] for event in events["items"]]

    async def events_of_seller(self, seller_id):
        return [event["type"] for event in (await self.get(f"/events?seller_id={seller_id}"))["items"]]

    async def journals(self, resource):
        journals = await self.get(
            f"/ledger/journals?checkout_id={resource.get('checkout_id', resource['id'])}"
        )
        return [journal["kind"] for journal in journals["items"]]

    async def balances(self):
        accounts = (await self.get("/ledger/accounts?limit=1000"))["items"]
        return {each["account"]: each["balance_paise"] for each in accounts if each["balance_paise"]}

    async def cases(self, status="open"):
        return (await self.get(f"/cases?status={status}&limit=1000"))["items"]

    async def case_kinds(self):
        return sorted(case["kind"] for case in await self.cases())

    # Buyers, aggregators and time

    async def control(self, name, verb="POST", /, **body):
        url = f"{self.addresses.sandbox_url}/control/{name}"
        async with self.session.request(verb, url, json=body or None) as response:
            assert response.status == 200, await response.text()
            return await response.json()

    async def wait(self, seconds=0):
        """Advance the clock, and wait until the workers have done all that falls due."""
        await self.control("clock", advance_seconds=seconds)

    def now(self):
        """With no stack, it is served by real processes on the real clock."""
        return self.stack.services.runtime.now() if self.stack else datetime.now(IST)

    async def skip_to(self, instant):
        """Jump the clock, as after downtime. No work is done on the way, so it is quick."""
        await self.wait()
        self.stack.services.runtime.clock.move_to(instant)
        await self.wait()

    async def skip(self, seconds):
        await self.skip_to(self.now() + timedelta(seconds=seconds))

    async def start_in_may(self):
        """At noon on the next 2 May, far from a run, a month's end and a year's. Returns that year."""
        year = self.now().year + 1
        await self.skip_to(datetime(year, 5, 2, 12, tzinfo=IST))
        return year

    async def finish(self, payment, outcome="success", **more):
        """The buyer completes the payment at the aggregator."""
        await self.control("pay", reference=payment["id"], outcome=outcome, **more)
        return await self.reload(payment)

    async def fault(self, call, fault, provider=None, **more):
        """Inject a fault into the sandbox's handling of one kind of call."""
        await self.control("faults", provider=provider or self.provider, call=call, fault=fault, **more)

    async def texts(self):
        """What the SMS gateway has taken, once the workers have caught up."""
        await self.wait()
        return [each["message"] for each in (await self.control("sms", "GET"))["items"]]

    async def clear_faults(self):
        await self.control("faults", "DELETE")

    async def calls(self, call=None):
        return [
            each for each in (await self.control("calls", "GET"))["items"] if call in (None, each["call"])
        ]

    async def provider_amounts(self, book, *payments):
        """The amounts that really moved, by the aggregators' own records."""
        entries = (await self.control("books", "GET"))[book]
        references = {payment["id"] for payment in payments}
        return [each["amount_paise"] for each in entries if not payments or each["reference"] in references]

    async def webhook(self, provider, body, *, signed=None, age_seconds=0):
        """Post raw bytes with the signature of `signed`, which is the same bytes unless given."""
        account, signed = SAMPLE_ACCOUNTS[provider], signed or body
        if provider == "razorpay":
            signature = hmac.digest(account.webhook_secret.encode(), signed, "sha256").hex()
            headers = {"X-Razorpay-Signature": signature, "X-Razorpay-Event-Id": token_hex(7)}
        else:
            timestamp = str(int((self.now().timestamp() - age_seconds) * 1000))
            signature = b64encode(
                hmac.digest(account.key_secret.encode(), timestamp.encode() + signed, "sha256")
            )
            headers = {"x-webhook-signature": signature.decode(), "x-webhook-timestamp": timestamp}
        return await self.call(
            "POST", f"/webhooks/{provider}", data=body, headers={**headers, "Authorization": None}
        )

    async def stored_webhooks(self, where="true", *arguments):
        """The bodies by id, decrypted and not redacted."""
        ids = await self.sql(f"SELECT id FROM inbox WHERE {where} ORDER BY id", *arguments)
        return {each: (await self.stack.services.inbox.content(each)).body for (each,) in ids}

    async def queue_webhooks_as_unread(self, due_at):
        await self.sql("INSERT INTO inbox_queue SELECT id, received_at, 0, $1 FROM inbox", due_at)

    async def razorpay_event(self, payment, event="payment.captured", *, age_seconds=0, **changes):
        """An event about the payment as Razorpay now holds it, with any fields changed."""
        account = SAMPLE_ACCOUNTS["razorpay"]
        url = f"{self.addresses.sandbox_url}/razorpay/v1/orders/{payment['provider_order_id']}/payments"
        credentials = b64encode(f"{account.key_id}:{account.key_secret}".encode()).decode()
        async with self.session.get(url, headers={"Authorization": f"Basic {credentials}"}) as response:
            entity = (await response.json())["items"][0]
        payload = {"payment": {"entity": {**entity, **changes}}}
        return {
            "entity": "event",
            "event": event,
            "payload": payload,
            "created_at": int(self.now().timestamp()) - age_seconds,
        }

    # The database

    async def drain(self):
        """With several shards, the books then have all that has been committed."""
        if self.stack:
            await self.stack.services.drainer.catch_up()

    async def sql(self, statement, *arguments):
        await self.drain()
        async with self.database.connection() as connection:
            return await connection.fetch(statement, *arguments)

    async def table_hashes(self):
        tables = await self.sql("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
        names = sorted({name for (name,) in tables} - _BACKGROUND_TABLES)
        parts = [
            f"SELECT '{name}', md5(string_agg(t::text, '' ORDER BY t::text)) FROM {name} t" for name in names
        ]
        return dict(await self.sql(" UNION ALL ".join(parts)))

    async def audit_faults(self):
        return [fault for verdict in await audit(self.database) for fault in verdict.faults]

"""The first release, taken from Git, fills a dev stack's folder and stops in mid-work. This version then opens it."""

import asyncio
import json
import re
import sys
from collections import Counter
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from unittest.mock import AsyncMock, patch
from urllib.parse import quote

import pytest
from standardwebhooks import Webhook

from ekbaar.backoffice.audit.chain import ChainHead, read_head
from ekbaar.backoffice.audit.run import audit
from ekbaar.backoffice.queries.search import search
from ekbaar.core.settings import Route, Settings
from ekbaar.devkit.stack import running
from ekbaar.infra.db.pool import open_database
from ekbaar.infra.jobs.worker import Worker
from ekbaar.providers.connectors.razorpay.gateway import Razorpay
from tests.backoffice.month_end.office import Office
from tests.backoffice.recon.conftest import Finance
from tests.long.upgrade.release import extract
from tests.market import DAY, HOUR, Market, cart, order

HERE = Path(__file__).parent
PHONE, EVIDENCE = "9123456780", b"%PDF-1.4 signed for at the door"
CONTACTS = {"phone": PHONE, "email": "kept@example.com"}
# As the demo has them.
ROUTES = {
    each: [Route(provider="cashfree"), Route(provider="razorpay", priority=2)] for each in ("upi_qr", "card")
}

LISTS = (
    "/approvals",
    "/cases?status=open",
    "/cases?status=closed",
    "/disputes",
    "/events",
    "/ledger/accounts",
    "/payout-runs",
    "/payouts",
    "/recon/batches",
    "/recon/files",
    "/recon/runs",
    "/sellers",
    "/subscribers",
    "/trail",
)
# Run on the release's tables.
PATHS_OF_OBJECTS = """
    SELECT format(path, id) FROM checkouts, unnest(
        '{/checkouts/%s,/events?checkout_id=%s,/ledger/journals?checkout_id=%s}'::text[]
    ) AS path
    UNION ALL SELECT '/checkouts?order_id=' || order_id FROM checkouts
    UNION ALL SELECT '/payments/' || id FROM payments
    UNION ALL SELECT '/refunds/' || id FROM refunds
    UNION ALL SELECT '/inbox/' || id FROM inbox
    UNION ALL SELECT '/ledger/journals?cause_id=' || id FROM payouts
    UNION ALL SELECT format(path, id) FROM sellers, unnest(
        '{/sellers/%s/balance,/sellers/%s/bank-account,/events?seller_id=%s}'::text[]
    ) AS path
    UNION ALL SELECT unnest('{/ledger/trial-balance,/tax/rates,/payout-pauses}'::text[])
"""
PATHS_OF_LISTS = """
    SELECT DISTINCT format('/ledger/accounts/%s/statement', account) FROM entries
    UNION ALL SELECT format('/subscribers/%s/deliveries?waiting=true', id) FROM subscribers
"""
# What the manual tells people to query.
TABLES = ("entries", "events", "journals", "tax_postings", "trail")


@dataclass
class Left:
    """What the release left behind: the replies that it gave, and the work that it had in flight."""

    replies: dict = field(default_factory=dict)  # by path
    rows: dict = field(default_factory=dict)  # by query
    requests: list = field(default_factory=list)  # path, body, idempotency key, and the reply's id
    objects: dict = field(default_factory=dict)  # by the part that each plays
    secrets: dict = field(default_factory=dict)  # by subscriber's URL
    head: ChainHead | None = None


@asynccontextmanager
async def released_demo(installation, session):
    source = await asyncio.to_thread(extract, installation.folder / "release", "src")
    release = {"command": [sys.executable, HERE / "first_release.py"], "PYTHONPATH": str(source / "src")}
    process, _ = await asyncio.to_thread(
        installation.start, *("demo", "--orders-a-day", "1"), until="Ready.", **release
    )

    class ReleasedMarket(Market):
        async def operator(self, name, role):
            added = await asyncio.to_thread(
                installation.run, "operators", "add", name, "--role", role, **release
            )
            return re.search(r"ek_\S+", added.stdout)[0]

    addresses = installation.data.read_addresses()
    async with open_database(addresses.database_url, bulk=True) as database:
        yield ReleasedMarket(session, addresses, database)
    process.terminate()
    assert await asyncio.to_thread(process.wait, 30) == 0


@asynccontextmanager
async def upgraded(installation, session):
    """As `ekbaar dev` opens a folder."""
    settings = Settings(data_dir=installation.data.path, routes=ROUTES)
    async with (
        running.dev_stack(settings, port=0) as stack,
        open_database(stack.addresses.database_url, bulk=True) as database,
    ):
        yield Market(session, stack.addresses, database, stack)


async def leave_work_in_flight(market, listening, failing):
    left = Left()
    objects = left.objects

    async def post(path, body):
        key = f"kept-{len(left.requests)}"
        reply = await market.post(path, body, key=key)
        left.requests.append((path, body, key, reply["id"]))
        return reply

    async def pay(method="upi_intent", **more):
        checkout = await post("/checkouts", cart(**more))
        return await post(f"/checkouts/{checkout['id']}/payments", {"method": method, "amount_paise": 100_00})

    await market.add_sellers(without=("legal_name", "address"))
    fees = [{"kind": "delivery", "amount_paise": 49_00}]
    returned = await market.paid(order("wool", 199_00, taxable_paise=189_52), fees=fees)
    await market.refund(returned, 99_00, seller_order_id=(await market.lines_of(returned))[0]["id"])
    await market.approved("tax_deposit", account="tds_payable", amount_paise=1_00, utr="CHALLAN1")
    await market.control("bank/lines", direction="debit", narration="TDS", amount_paise=1_00, utr="CHALLAN1")
    for seller_id in ("silks", "wool"):
        await market.add_bank_account(seller_id)
    await market.control("payouts/mode", provider="razorpay", outcome="pending")
    await market.delivered(order("silks", 5000_00))
    await market.wait(8 * DAY + HOUR)
    [objects["payout"]] = await market.payouts(seller_id="silks", status="PENDING")
    await market.control("payouts/mode", provider="razorpay", outcome="success")

    failing.status = 500
    for name, receiver in {"listening": listening, "failing": failing}.items():
        subscriber = await market.post("/subscribers", {"name": name, "url": receiver.url})
        left.secrets[receiver.url] = subscriber["secret"]
    objects["last_unsubscribed_event"] = (await every_item(market, "/events"))[-1]

    buyers = [
        CONTACTS | {"id": "guest"},
        CONTACTS | {"id": "signed-in", "account_created_at": "2024-01-01T00:00:00Z"},
    ]
    paid = [await market.finish(await pay("card", buyer=buyer)) for buyer in buyers]
    objects["paid_by_card"] = paid[0]
    objects["unpaid_checkout"] = await post("/checkouts", cart(buyer=CONTACTS | {"id": "unpaid"}))
    objects["open_payment"], objects["unread_payment"] = await pay(), await pay("upi_qr")

    disputed = await market.paid()
    await market.control("disputes", reference=disputed["id"], status="open")
    [objects["dispute"]] = (await market.reload(disputed))["disputes"]
    objects["evidence"] = await market.post(
        f"/disputes/{objects['dispute']['id']}/evidence?kind=shipping_proof&filename=pod.pdf",
        data=EVIDENCE,
        headers={"Content-Type": "application/pdf"},
    )
    await market.control("refunds/mode", provider="cashfree", outcome="pending", times=1)
    objects["sent_refund"] = await post(f"/payments/{paid[1]['id']}/refunds", {"amount_paise": 30_00})
    await market.wait()

    # From here on, no work is done.
    objects["unsent_refund"] = await post(f"/payments/{paid[0]['id']}/refunds", {"amount_paise": 40_00})
    await market.control("pay", reference=objects["unread_payment"]["id"], outcome="success")
    await market.call_ok(
        "PUT", "/sellers/wool/bank-account", {"account_number": "00123456789", "ifsc": "HDFC0000001"}
    )
    objects["unread_webhooks"] = [
        each for (each,) in await market.sql("SELECT id FROM inbox WHERE outcome IS NULL")
    ]
    assert objects["unread_webhooks"]
    assert await market.sql("SELECT FROM events WHERE position IS NULL")
    return left


async def note_everything(market, left):
    for (path,) in await market.sql(PATHS_OF_OBJECTS):
        left.replies[path] = await market.get(path)
    for path in (*LISTS, *(each for (each,) in await market.sql(PATHS_OF_LISTS))):
        first = left.replies[page(path, 1000)] = await market.get(page(path, 1000))
        assert not first["next_cursor"]
        if cursor := (await market.get(page(path, 1)))["next_cursor"]:
            left.replies[page(path, 1000, cursor)] = await market.get(page(path, 1000, cursor))
    for table in TABLES:
        [(columns,)] = await market.sql(
            """
            SELECT string_agg(quote_ident(column_name), ', ') FROM information_schema.columns
            WHERE table_name = $1 AND column_name <> 'position'  -- which the order of the feed shows
            """,
            table,
        )
        query = f"SELECT ROW({columns})::text FROM {table} ORDER BY 1"
        left.rows[query] = [each for (each,) in await market.sql(query)]
    left.head = await read_head(market.database)


def page(path, limit, cursor=""):
    return f"{path}{'&' if '?' in path else '?'}limit={limit}" + (
        f"&cursor={quote(cursor)}" if cursor else ""
    )


async def every_item(market, path, cursor=""):
    reply = await market.get(page(path, 1000, cursor))
    assert len(reply["items"]) < 1000
    return reply["items"]


def differences(old, new, place):
    """A reply may have gained fields, a case has aged, and a buyer's message is worded anew."""
    if place.endswith(("age_seconds", "buyer_message")):
        return []
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            each
            for name in old
            for each in differences(old[name], new.get(name, "absent"), f"{place} {name}")
        ]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [
            each
            for n, pair in enumerate(zip(old, new, strict=True))
            for each in differences(*pair, f"{place} {n}")
        ]
    return [] if old == new else [f"{place}: {old!r:.300} became {new!r:.300}"]


async def check_nothing_changed(market, left):
    changed = [
        each for path, old in left.replies.items() for each in differences(old, await market.get(path), path)
    ]
    assert not changed, "\n".join(changed[:20])
    for query, rows in left.rows.items():
        assert [each for (each,) in await market.sql(query)] == rows, query
    for path, body, key, object_id in left.requests:
        assert (await market.post(path, body, key=key))["id"] == object_id
    path, body, key, _ = left.requests[-1]
    assert (await market.call("POST", path, {"amount_paise": 1}, key=key)).body[
        "code"
    ] == "idempotency_key_reused"
    async with market.database.connection() as connection:
        hits = await search(connection, market.stack.services.vault, PHONE)
    assert [each.kind for each in hits] == ["payment", "payment", "checkout"]  # the last has no attempt


async def check_work_finishes_once(market, left):
    objects = left.objects
    known_cases = {each["id"] for each in await market.cases()}

    payment = await market.pay(objects["unpaid_checkout"], "upi_qr")
    assert any(PHONE in json.dumps(call["body"]) for call in await market.calls("order"))
    payments = [payment, objects["open_payment"], objects["unread_payment"]]
    for each in payments[:2]:
        await market.finish(each)
    await market.control("refunds/settle", reference=objects["sent_refund"]["payment_id"], outcome="success")
    for payout in await market.payouts(status="PENDING"):  # The demo's sellers may have some too.
        await market.control("payouts/settle", reference=payout["id"], outcome="success")
    contest = {"summary": "Delivered.", "evidence_ids": [objects["evidence"]["id"]]}
    with patch.object(
        Razorpay, "contest_dispute", autospec=True, side_effect=Razorpay.contest_dispute
    ) as spy:
        await market.post(f"/disputes/{objects['dispute']['id']}/contest", contest)
        await market.wait()
    assert [(each.filename, each.content) for call in spy.call_args_list for each in call.args[-1]] == [
        ("pod.pdf", EVIDENCE)
    ]
    for message_id in objects["unread_webhooks"]:
        message = await market.get(f"/inbox/{message_id}")
        assert (message["subject_id"], message["due_at"]) == (objects["unread_payment"]["checkout_id"], None)
    # The aggregator sends again what the release has already handled.
    await market.control("webhooks/replay", reference=objects["paid_by_card"]["id"])
    await market.wait(5 * DAY)
    await Finance(market).morning()

    for each in payments:
        assert (await market.reload(each))["status"] == "SUCCEEDED"
        assert await market.provider_amounts("charges", each) == [100_00]
    for each in (*payments, objects["paid_by_card"]):
        assert (await market.events(each)).count("payment.succeeded") == 1
    for refund in (objects["sent_refund"], objects["unsent_refund"]):
        assert (await market.reload(refund))["status"] == "SUCCEEDED"
        assert await market.provider_amounts("refunds", {"id": refund["payment_id"]}) == [
            refund["amount_paise"]
        ]
    assert [each["status"] for each in await market.payouts(seller_id="silks")] == ["PAID"]
    assert await market.provider_amounts("payouts", objects["payout"]) == [objects["payout"]["amount_paise"]]
    assert (await market.reload(objects["dispute"]))["status"] == "UNDER_REVIEW"
    assert [each["summary"] for each in await market.cases() if each["id"] not in known_cases] == []


async def check_each_event_arrives_once(market, left, receiver):
    events = await every_item(market, "/events", left.objects["last_unsubscribed_event"]["id"])
    assert Counter(each["id"] for each in receiver.acknowledged) == Counter(each["id"] for each in events)
    headers, body = receiver.requests[-1]
    Webhook(left.secrets[receiver.url]).verify(body, headers)


async def check_old_records_serve_new_features(market):
    customers = await market.sql(
        """
        SELECT buyer_id, provider_customer_id, account_created_at IS NULL FROM customers
        WHERE buyer_id IN ('guest', 'signed-in') ORDER BY 1
        """
    )
    assert [tuple(each) for each in customers] == [
        (name, sha256(name.encode()).hexdigest()[:32], name == "guest") for name in ("guest", "signed-in")
    ]
    books, files = await market.balances(), await every_item(market, "/recon/files")
    for file in (each for each in files[::-1] if each["owner"] == "bank:main"):
        await market.approved("withdraw_import", file_id=file["id"])
    assert await market.sql("SELECT FROM bank_lines WHERE account = 'main'") == []
    assert await market.audit_faults() == []
    await Finance(market).morning()
    assert await market.balances() == books


async def check_old_months_can_be_filed(market):
    office = Office(market)
    office.year, this_month = office.today.year, office.today.month
    await market.add_sellers()
    await office.go_to(this_month + 1)
    await office.lock(this_month)
    supplied = set()
    for month in range(this_month - 2, this_month + 1):
        for state in ("29", "38"):
            await office.gstr8(month, state)
        await office.export("gstr1", month=office.month(month))
        supplied |= {
            row[:2] for row in map(tuple, await office.rows("commission-invoices", month=office.month(month)))
        }
    assert supplied >= {("Invoice", "Buyers' fees: delivery"), ("Credit note", "Commission")}
    invoice, note = await office.invoices(seller_id="wool")
    assert [each["number"] for each in note["credits"]] == [invoice["number"]]
    (deposit,) = await market.every("/tax/deposits")
    assert (deposit["utr"], deposit["amount_paise"]) == ("CHALLAN1", 1_00)


async def faults(market, head):
    return [fault for verdict in await audit(market.database, [head]) for fault in verdict.faults]


async def check_upgrade(installation, session, left, listening, failing):
    with pytest.MonkeyPatch.context() as idle:
        idle.setattr(Worker, "running", lambda *_: nullcontext())
        idle.setattr(running, "catch_up", AsyncMock())
        async with upgraded(installation, session) as market:
            assert await faults(market, left.head) == []
            await check_nothing_changed(market, left)

    failing.status = 200
    async with upgraded(installation, session) as market:
        await check_work_finishes_once(market, left)
        for receiver in (listening, failing):
            await check_each_event_arrives_once(market, left, receiver)
        await check_old_records_serve_new_features(market)
        await check_old_months_can_be_filed(market)
        assert await faults(market, left.head) == []


async def test_everything_that_the_first_release_stored_survives_the_upgrade(
    installation, session, open_receiver, logs
):
    listening, failing = await open_receiver(), await open_receiver()
    async with released_demo(installation, session) as market:
        left = await leave_work_in_flight(market, listening, failing)
        await note_everything(market, left)
    await check_upgrade(installation, session, left, listening, failing)
    assert [entry for entry in logs if entry["log_level"] == "error"] == []

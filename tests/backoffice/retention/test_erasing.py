import json
from base64 import b64decode
from hashlib import sha256

import pytest

from ekbaar.backoffice.retention import buyer_search, erasures
from ekbaar.payments.contacts import contacts_of
from ekbaar.payments.records import Checkout
from ekbaar.providers.redaction import redact_contacts
from tests.backoffice.recon.conftest import Finance
from tests.market import BUYER, DAY, HOUR, bearer, cart
from tests.operators import Tab, hash_cheaply

ERASED_BUYER = {
    "id": "member-70413",
    "phone": "+91 98450 67123",
    "email": "Leaving.Buyer@example.org",
    "device_id": "handset-5d1c77",
    "account_created_at": "2019-03-07T04:05:06Z",
}
ADDRESS = "14 Lake Road"
TRACES = [
    *("member-70413", "9845067123", "leaving.buyer", "handset-5d1c77", "2019-03-07", ADDRESS.lower()),
    sha256(b"member-70413").hexdigest()[:32],  # as Cashfree knows them
    *("@ok", "meera"),  # the UPI ids and the cardholder of the sandbox
]
NEXT_PASS_SECONDS = 16 * 60


async def columns_containing(market, traces):
    """Every value of every table, with bytes as text and secrets decrypted."""
    services, columns = market.stack.services, set()
    for (table,) in await market.sql("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"):
        for row in await market.sql(f"SELECT * FROM {table}"):
            for column, value in row.items():
                if value and column.startswith("encrypted_"):
                    value = services.vault.decrypt(value)
                if table == "source_file_parts" and column == "content":
                    async with market.database.connection() as connection:
                        value = [part async for part in services.source_files.content(connection, row[0])]
                if table == "inbox" and column == "ciphertext":
                    value = await services.inbox.content(row["id"])
                if column in ("contacts_ciphertext", "ciphertext") and isinstance(value, bytes):
                    value = services.vault.decrypt_bulk(value, row["id"])
                if column == "handover" and (
                    ciphertext := json.loads(value or "{}").get("fields_ciphertext")
                ):
                    value = services.vault.decrypt_bulk(b64decode(ciphertext), row["id"])
                if any(trace in str(value).lower() for trace in traces):
                    columns.add(f"{table}.{column}")
    return columns


async def erase(market, **known_by):
    asked = await market.post("/erasures", known_by)
    await market.wait()
    return await market.get(f"/erasures/{asked['id']}")


async def phones(market):
    services = market.stack.services
    return [
        contacts_of(
            services.vault, (await services.attempts.unit_of_work.read(Checkout, each)).checkout
        ).phone
        for (each,) in await market.sql("SELECT id FROM checkouts ORDER BY id")
    ]


def direct_payment(**more):
    return {"order_id": "OD-direct", "amount_paise": 50_00, "method": "upi_qr", "buyer": ERASED_BUYER, **more}


async def test_nothing_of_an_erased_buyer_is_left_and_their_money_still_moves(solo, monkeypatch):
    await solo.start_in_may()
    order = cart(buyer=ERASED_BUYER)
    by_card = await solo.finish(await solo.pay(await solo.post("/checkouts", order), "card"), method="card")
    by_upi = await solo.finish(await solo.post("/payments", direct_payment(), key="direct"))
    late = await solo.pay(await solo.checkout(buyer=ERASED_BUYER))
    await solo.control("disputes", reference=by_card["id"], status="open")
    path = f"/disputes/{(await solo.reload(by_card))['disputes'][0]['id']}"
    pdf = {"data": f"%PDF {ADDRESS}".encode(), "headers": {"Content-Type": "application/pdf"}}
    proof = await solo.post(f"{path}/evidence?kind=shipping_proof&filename=proof.pdf", **pdf)
    await solo.post(f"{path}/contest", {"summary": f"Left at {ADDRESS}.", "evidence_ids": [proof["id"]]})
    await solo.skip(NEXT_PASS_SECONDS)
    await solo.control("disputes", reference=by_card["id"], status="won")
    await solo.skip(6 * DAY)
    await solo.stack.services.recon.run_now()
    assert await columns_containing(solo, TRACES) >= {
        "checkouts.contacts_ciphertext",
        "dispute_evidence.ciphertext",
        "disputes.answer",
        "events.body",
        "inbox.ciphertext",
    }
    for (table,) in await solo.sql("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"):
        as_stored = str([tuple(row) for row in await solo.sql(f"TABLE {table}")])
        assert not any(each in as_stored for each in ("9845067123", "leaving.buyer", "%PDF")), table

    erasure = await erase(solo, buyer_id=ERASED_BUYER["id"])
    assert (erasure["status"], erasure["checkouts_erased"]) == ("DONE", 3)

    # The aggregator goes on sending their contacts with each of these.
    assert (await solo.reload(await solo.refund(by_card, 10_00)))["status"] == "SUCCEEDED"
    await solo.control("disputes", reference=by_upi["id"], status="lost")
    assert (await solo.reload(by_upi))["disputes"][0]["status"] == "LOST"
    await solo.control("webhooks/replay", reference=by_upi["id"], times=1, new_event_ids=True)
    if solo.provider == "razorpay":  # whose orders stay payable
        assert (await solo.finish(late))["status"] == "SURPLUS"
    assert (await solo.post("/checkouts", order))["id"] == by_card["checkout_id"]
    assert (await solo.post("/payments", direct_payment(), key="direct"))["id"] == by_upi["id"]
    dearer = await solo.refused("POST", "/payments", direct_payment(amount_paise=60_00), key="direct")
    assert dearer["code"] == "idempotency_key_reused"
    assert (await solo.refused("POST", "/checkouts", order | {"ship_to_state": "27"}))[
        "code"
    ] == "order_id_reused"
    hash_cheaply(monkeypatch)
    tab = await Tab(solo).sign_in_as("helper", "support")
    assert "Phone Erased" in (await tab.get(f"/payments/{by_card['id']}")).text
    assert (await tab.get(path)).status == 200

    await solo.skip(2 * HOUR)  # how long the risk rules keep an attempt
    assert await columns_containing(solo, TRACES) == set()
    audit_log = await solo.sql(
        "SELECT actor, after FROM trail WHERE subject_id = $1 ORDER BY id", erasure["id"]
    )
    assert "dev" in audit_log[0]["actor"]
    assert json.loads(audit_log[-1]["after"])["status"] == "DONE"


async def test_no_hash_that_is_kept_could_confirm_a_guess_at_the_buyer(market):
    """The same requests for two buyers leave the same hashes."""
    hashes = []
    for buyer in (ERASED_BUYER, BUYER):
        await market.post("/checkouts", cart(order_id="OD-cart", buyer=buyer))
        await market.post("/payments", direct_payment(buyer=buyer), key="direct")
        stored = "SELECT fingerprint FROM checkouts UNION SELECT fingerprint FROM idempotency_keys ORDER BY 1"
        hashes.append(await market.sql(stored))
        if buyer is ERASED_BUYER:
            other = ERASED_BUYER | {"phone": BUYER["phone"]}
            for path, body, key, code in [
                ("/checkouts", cart(order_id="OD-cart", buyer=other), None, "order_id_reused"),
                ("/payments", direct_payment(buyer=other), None, "order_id_reused"),
                ("/payments", direct_payment(buyer=other), "direct", "idempotency_key_reused"),
            ]:
                assert (await market.refused("POST", path, body, key=key))["code"] == code
            await market.sql("UPDATE checkouts SET order_id = id")
            await market.sql("UPDATE idempotency_keys SET key = 'earlier'")
    assert hashes[0] == hashes[1]


async def test_a_checkout_that_is_being_paid_or_disputed_is_erased_once_that_is_over(market, monkeypatch):
    monkeypatch.setattr(erasures, "_CHECKOUTS_AT_ONCE", 1)
    disputed = await market.paid(buyer=ERASED_BUYER)
    await market.control("disputes", reference=disputed["id"], status="open")
    unpaid = await market.checkout(buyer=ERASED_BUYER)
    await market.paid(buyer=ERASED_BUYER)
    erasure = await erase(market, phone="098450-67123")
    assert (erasure["status"], erasure["checkouts_erased"], erasure["checkouts_left"]) == ("ERASING", 1, 2)

    assert (await market.finish(await market.pay(unpaid)))["status"] == "SUCCEEDED"
    await market.skip(NEXT_PASS_SECONDS)
    assert await phones(market) == ["9845067123", "", ""]
    await market.control("disputes", reference=disputed["id"], status="won")
    await market.skip(NEXT_PASS_SECONDS)
    assert (await market.get(f"/erasures/{erasure['id']}"))["status"] == "DONE"
    assert await phones(market) == ["", "", ""]


async def test_erasing_a_guest_affects_no_other_and_a_shared_placeholder_is_refused(market, monkeypatch):
    monkeypatch.setattr(buyer_search, "_SCAN_ROWS", 2)
    monkeypatch.setattr(buyer_search, "MAX_CONTACTS", 3)
    for number in (0, 1, 2, 3, 0, 4, 1):
        guest = {"id": "guest", "phone": f"900000000{number}", "email": f"Guest{number}@example.org"}
        checkout = await market.checkout(buyer=guest)
        await market.post(f"/checkouts/{checkout['id']}/cancel")
    before = await phones(market)
    assert (await erase(market, buyer_id="guest"))["status"] == "REFUSED"
    assert (await erase(market, email="nobody@example.org"))["status"] == "DONE"
    assert await phones(market) == before

    await market.post("/erasures", {"email": "guest0@EXAMPLE.org"})
    await market.post("/erasures", {"email": "guest3@example.org"})
    await erase(market, order_id=checkout["order_id"])
    assert await phones(market) == ["", "9000000001", "9000000002", "", "", "9000000004", ""]
    assert await columns_containing(market, ["guest0@", "guest3@", "nobody@"]) == set()

    for body in ({}, {"buyer_id": "guest", "phone": "9000000001"}, {"phone": "12345"}, {"email": ""}):
        assert (await market.refused("POST", "/erasures", body))["code"] == "invalid_field"
    finance = bearer(await market.operator("clerk", "finance"))
    assert (await market.call("POST", "/erasures", {"phone": "9000000001"}, **finance)).status == 403


@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        (rb'{"email" : "a\"b@c.in", "amount": 1.10}', b'{"email" : "(hidden)", "amount": 1.10}'),
        (b'{"customer_phone":9845067123,"id":9845067124}', b'{"customer_phone":"(hidden)","id":9845067124}'),
        (b'{"note":1.5e+3,"fee":1.5}', b'{"note":"(hidden)","fee":1.5}'),
        (rb'["Paid\nby x@okbank, not \"phone\": 1"]', rb'["Paid\nby (hidden) not \"phone\": 1"]'),
        (b'{"upi":{"vpa":null},"method":"phone","n":"1"}', b'{"upi":{"vpa":null},"method":"phone","n":"1"}'),
    ],
)
def test_a_webhook_loses_its_contacts_and_nothing_else(sent, kept):
    assert redact_contacts(sent) == kept


async def test_buyer_data_that_must_be_kept_is_only_where_the_docs_say(open_market):
    market = await open_market(only="cashfree", undelivered_after_days=365)
    payment, finance = await market.paid(buyer=ERASED_BUYER), Finance(market)
    await market.skip(9 * DAY)
    await finance.fetch("cashfree")
    await market.control("refunds/mode", provider="cashfree", outcome="failure")
    refund = await market.refund(payment, 40_00)
    await market.wait(DAY)
    account = {"holder_name": "Leaving Holder", "account_number": "5544332211", "ifsc": "SBIN0000001"}
    await market.approved("refund_by_transfer", refund_id=refund["id"], **account)
    assert (await erase(market, phone=ERASED_BUYER["phone"]))["checkouts_erased"] == 1

    assert await columns_containing(market, TRACES) == {"source_file_parts.content"}
    encrypted = {"approvals.encrypted_request", "bank_accounts.encrypted_number"}
    assert await columns_containing(market, ["5544332211"]) == encrypted
    assert await columns_containing(market, ["leaving holder"]) == {
        "approvals.encrypted_request",
        "approvals.summary",
        "bank_accounts.holder_name",
        "trail.after",
    }

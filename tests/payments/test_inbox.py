import asyncio
import json
from datetime import timedelta
from hashlib import sha256

import pytest

from ekbaar.core.clock import day_of, start_of_day
from ekbaar.infra.db.pool import DatabaseBusy
from ekbaar.payments.rules import results
from ekbaar.providers.inbox import compression
from ekbaar.providers.inbox import service as inbox
from tests.market import BUYER, HOUR, order


async def captured_without_webhook(market, **changes):
    payment = await market.pay()
    await market.control("pay", reference=payment["id"], outcome="success", webhooks=False)
    return payment, await market.razorpay_event(payment, **changes)


async def test_a_signature_covers_the_exact_bytes_whatever_they_hold(market):
    payment, event = await captured_without_webhook(market, description="₹100 നന്ദി 🙏 a/b")
    body = json.dumps(event, ensure_ascii=False, separators=(" ,\n", "  :\t")).replace("/", r"\/").encode()

    before = await market.table_hashes()
    changed = await market.webhook("razorpay", body.replace(b"\t", b" ", 1), signed=body)
    assert (changed.status, changed.body["field"]) == (400, "x-razorpay-signature")
    assert await market.table_hashes() == before
    assert (await market.webhook("razorpay", body)).status == 200
    assert (await market.reload(payment))["status"] == "SUCCEEDED"


async def test_a_webhook_without_a_good_signature_is_refused(market):
    for provider, header in ("razorpay", "X-Razorpay-Signature"), ("cashfree", "x-webhook-signature"):
        for headers in ({}, {header: "é"}, {header: "00" * 32, "x-webhook-timestamp": "1780000000000"}):
            problem = await market.refused("POST", f"/webhooks/{provider}", {"a": 1}, headers=headers)
            assert problem["code"] == "bad_signature"
    assert (await market.refused("POST", "/webhooks/paypal", {}))["status"] == 404


async def test_an_event_is_stored_once_whatever_its_unsigned_id(solo):
    payment = await solo.paid()
    stored = await solo.sql("SELECT id FROM inbox ORDER BY id")
    replay = await solo.control("webhooks/replay", reference=payment["id"], times=20, new_event_ids=True)
    assert set(replay["statuses"]) == {200}
    assert await solo.sql("SELECT id FROM inbox ORDER BY id") == stored


async def test_a_repeat_of_a_failure_does_not_undo_the_refund_that_was_paid_since(open_market):
    market = await open_market(only="razorpay")
    payment = await market.paid()
    await market.control("refunds/mode", provider="razorpay", outcome="pending")
    refund = await market.reload(await market.refund(payment, 40_00))
    event = await market.razorpay_event(payment, "refund.failed")
    failed = {"id": refund["provider_refund_id"], "amount": 40_00, "currency": "INR", "status": "failed"}
    event["payload"]["refund"] = {"entity": failed | {"payment_id": payment["provider_payment_id"]}}
    await market.webhook("razorpay", json.dumps(event).encode())
    await market.control("refunds/settle", reference=payment["id"], outcome="success")
    await market.wait(2 * HOUR)
    assert (await market.reload(refund))["status"] == "SUCCEEDED"

    before = await market.table_hashes()
    assert (await market.webhook("razorpay", json.dumps(event).encode())).status == 200
    await market.wait()
    assert await market.table_hashes() == before


async def test_what_tells_a_repeat_gives_away_nothing_of_the_buyers_contacts(market):
    _, event = await captured_without_webhook(market)
    for phone in ("+919000000001", "+919000000002"):
        event["payload"]["payment"]["entity"]["contact"] = phone
        await market.webhook("razorpay", json.dumps(event).encode())
    assert len(await market.stored_webhooks()) == 1


@pytest.mark.one_shard
async def test_a_queued_webhook_that_cannot_be_decrypted_becomes_a_case(market, monkeypatch):
    monkeypatch.setattr(inbox.log, "exception", lambda *_, **__: None)
    await market.webhook("razorpay", b'{"event": "invoice.paid"}')
    await market.sql("UPDATE inbox SET ciphertext = sha256(ciphertext), is_redacted = false")
    await market.queue_webhooks_as_unread(market.now())
    await market.wait(2 * HOUR)
    assert await market.case_kinds() == ["message_not_handled"]
    assert await market.sql("TABLE inbox_queue") == []


async def test_a_retry_that_runs_into_the_next_week_is_stored_once(market):
    today = day_of(market.now())
    monday = start_of_day(today + timedelta(days=14 - today.weekday()))
    for instant in (monday - timedelta(minutes=5), monday + timedelta(minutes=5)):
        await market.skip_to(instant)
        assert (await market.webhook("razorpay", b'{"event": "invoice.paid"}')).status == 200
    assert await market.sql("SELECT outcome FROM inbox") == [("ignored",)]


@pytest.mark.one_shard
async def test_a_webhook_is_applied_by_the_transaction_that_stores_it_and_is_never_queued(market):
    payment, event = await captured_without_webhook(market)
    assert (await market.webhook("razorpay", json.dumps(event).encode())).status == 200
    together = (
        "SELECT outcome, tries, inbox.xmin = payments.xmin FROM inbox, payments WHERE status = 'SUCCEEDED'"
    )
    assert await market.sql(together) == [("applied", 0, True)]
    assert await market.sql("SELECT subject_id FROM inbox") == [(payment["checkout_id"],)]
    assert await market.sql("TABLE inbox_queue") == []


@pytest.mark.parametrize("obstacle", ["its checkout is locked", "the rule fails", "it takes too long"])
async def test_a_webhook_that_cannot_be_applied_at_once_is_acknowledged_and_applied_later(
    market, monkeypatch, obstacle
):
    payment, event = await captured_without_webhook(market)
    async with market.database.transaction() as connection:
        with monkeypatch.context() as patch:
            if obstacle == "its checkout is locked":
                patch.setattr(inbox, "_APPLY_AT_ONCE_SECONDS", 3600)
                await connection.execute("SELECT FROM checkouts FOR UPDATE")
            elif obstacle == "the rule fails":
                patch.setattr(results, "apply_webhook", lambda *_: 1 / 0)
                patch.setattr(inbox.log, "exception", lambda *_, **__: None)
            else:
                patch.setattr(inbox, "_APPLY_AT_ONCE_SECONDS", 0.01)
                await connection.execute("LOCK charges")
            for _ in ("first", "repeat"):
                sent = market.webhook("razorpay", json.dumps(event).encode())
                assert (await asyncio.wait_for(sent, 30)).status == 200
            assert len(await market.sql("SELECT FROM inbox JOIN inbox_queue USING (id)")) == 1
    await market.wait(2)
    assert (await market.reload(payment))["history"][-1]["cause"] == "webhook"
    assert await market.journals(payment) == ["capture", "fees"]
    assert await market.sql("SELECT outcome FROM inbox") == [("applied",)]
    assert await market.sql("TABLE inbox_queue") == []


async def test_a_busy_server_leaves_further_webhooks_to_the_workers(market, monkeypatch):
    monkeypatch.setattr(inbox, "_MAX_APPLYING", 1)
    captures = [await captured_without_webhook(market) for _ in range(3)]
    sent = [market.webhook("razorpay", json.dumps(event).encode()) for _, event in captures]
    monkeypatch.setattr(inbox, "_APPLY_AT_ONCE_SECONDS", 3600)
    async with market.database.transaction() as connection:
        await connection.execute("LOCK charges")
        together = [asyncio.ensure_future(each) for each in sent[:2]]
        answered, _ = await asyncio.wait(together, timeout=30, return_when=asyncio.FIRST_COMPLETED)
        assert len(answered) == len(await market.sql("TABLE inbox_queue")) == 1
    assert [each.status for each in [*await asyncio.gather(*together), await sent[2]]] == [200] * 3
    await market.wait(2)
    assert await market.sql("SELECT tries FROM inbox ORDER BY 1") == [(0,), (0,), (1,)]
    assert [await market.journals(payment) for payment, _ in captures] == [["capture", "fees"]] * 3


async def test_a_stored_webhook_is_verified_again_unless_something_was_cut_from_it(solo, monkeypatch):
    by_upi, by_card = await solo.paid(), await solo.finish(await solo.pay(method="card"), method="card")

    async def shown(payment):
        stored = await solo.stored_webhooks("subject_id = $1", payment["checkout_id"])
        return [await solo.get(f"/inbox/{each}") for each in stored]

    phone = BUYER["phone"][-10:]
    assert {each["signature"] for each in await shown(by_card)} == {"not_kept"}
    assert {(each["signature"], phone in each["body"]) for each in await shown(by_upi)} == {("valid", False)}
    as_sent = await solo.stored_webhooks("subject_id = $1", by_upi["checkout_id"])
    assert {phone.encode() in body for body in as_sent.values()} == {True}
    assert not await solo.sql("SELECT FROM inbox WHERE position($1 IN ciphertext) > 0", phone.encode())
    sizes = dict(await solo.sql("SELECT id, length(ciphertext) FROM inbox"))
    assert all(sizes[message_id] < len(body) / 2 for message_id, body in as_sent.items())

    monkeypatch.setattr(solo.stack.services.router.connectors[solo.provider], "_webhook_secrets", [b"new"])
    assert {each["signature"] for each in await shown(by_upi)} == {"no_matching_secret"}


async def test_a_webhook_keeps_its_contacts_only_while_an_erasure_can_find_it(market):
    _, foreign = await captured_without_webhook(
        market, order_id="order_SomebodyElses", id="pay_SomebodyElses"
    )
    for event in (foreign, foreign | {"event": "invoice.paid"}, foreign | {"event": "payment.teleported"}):
        await market.webhook("razorpay", json.dumps(event).encode())
    await market.wait()
    phone = BUYER["phone"][-10:].encode()
    assert [phone in body for body in (await market.stored_webhooks()).values()] == [True, False, False]
    await market.wait(2 * HOUR)
    assert not any(phone in body for body in (await market.stored_webhooks()).values())


def test_the_dictionary_that_stored_webhooks_point_into_is_unchanged():
    """Text may be added at its start."""
    assert sha256(compression._DICTIONARY[-3081:]).hexdigest()[:16] == "83c791940dd710d1"


async def test_an_old_event_is_not_trusted_and_only_prompts_a_check(market):
    unpaid = await market.pay()
    lie = await market.razorpay_event(unpaid, age_seconds=49 * HOUR, status="captured", captured=True)
    paid, truth = await captured_without_webhook(market, age_seconds=49 * HOUR)
    for event in (lie, truth):
        assert (await market.webhook("razorpay", json.dumps(event).encode())).status == 200
    assert (await market.reload(unpaid))["status"] == "PENDING"
    assert (await market.reload(paid))["history"][-1]["cause"] == "status_check"


async def test_an_honest_retry_from_a_day_ago_is_trusted(market):
    payment, event = await captured_without_webhook(market, age_seconds=24 * HOUR, something_new={"a": [1]})
    await market.webhook("razorpay", json.dumps(event).encode())
    assert (await market.reload(payment))["history"][-1]["cause"] == "webhook"


@pytest.mark.parametrize(
    "body",
    [
        b'{"event": "payment.teleported", "type": "PAYMENT_TELEPORTED"}',
        b'{"event": "payment.captured", "type": "PAYMENT_SUCCESS_WEBHOOK", "payload": [], "data": 1}',
        b"\xff\x00 not JSON",
        b"[" * 100_000,
    ],
    ids=["unknown type", "wrong shape", "not JSON", "too deep"],
)
async def test_a_message_that_cannot_be_handled_is_kept_as_a_case_and_blocks_nothing(solo, body):
    assert (await solo.webhook(solo.provider, body)).status == 200
    await solo.paid()
    (case,) = await solo.cases()
    assert case["kind"] == "message_not_handled"
    assert (await solo.get(f"/inbox/{case['subject']}"))["body"] == body.decode(errors="replace")


async def test_money_on_an_order_that_is_not_ours_becomes_a_case_and_a_failure_there_does_not(market):
    _, captured = await captured_without_webhook(
        market, order_id="order_SomebodyElses", id="pay_SomebodyElses"
    )
    failed = json.loads(json.dumps(captured).replace('"captured"', '"failed"', 1))
    for event in (captured, failed):
        await market.webhook("razorpay", json.dumps(event).encode())
    await market.wait(2 * HOUR)
    (case,) = await market.cases()
    assert "no order or payment of ours" in case["ours"]["problem"]
    assert (await market.post(f"/inbox/{case['subject']}/retry"))["due_at"] is not None
    await market.wait()
    assert len(await market.cases()) == 1


async def test_a_refund_that_arrives_before_its_capture_is_booked_after_it(solo):
    payment = await solo.pay()
    await solo.control("pay", reference=payment["id"], outcome="success", webhooks=False)
    await solo.control("refunds", reference=payment["id"], amount_paise=10_00)
    await solo.wait(5)
    assert await solo.journals(payment) == ["capture", "fees", "refund_asked", "refund_done"]


async def test_a_fraction_of_a_paisa_in_a_webhook_is_not_rounded_into_a_payment(open_market):
    market = await open_market(only="cashfree")
    payment = await market.pay(await market.checkout(order("silks", 159_20)))

    def success(amount):
        entity = {"cf_payment_id": 7, "payment_status": "SUCCESS", "payment_currency": "INR"}
        data = {"order": {"order_id": payment["id"]}, "payment": {**entity, "payment_amount": "?"}}
        return json.dumps({"type": "PAYMENT_SUCCESS_WEBHOOK", "data": data}).replace('"?"', amount).encode()

    await market.webhook("cashfree", success("159.205"))
    assert ((await market.reload(payment))["status"], await market.case_kinds()) == (
        "PENDING",
        ["message_not_handled"],
    )
    await market.webhook("cashfree", success("159.20"))
    assert (await market.reload(payment))["status"] == "SUCCEEDED"
    assert (await market.balances())["provider_receivable:cashfree"] == 15920


async def test_expiry_waits_for_a_webhook_that_came_in_time_and_is_still_unread(market, monkeypatch):
    async def cannot_read(message):
        raise DatabaseBusy

    payment, event = await captured_without_webhook(market)
    await market.fault("status", "http_500")
    with monkeypatch.context() as patch:
        patch.setattr(market.stack.services.inbox, "_apply", cannot_read)
        await market.webhook("razorpay", json.dumps(event).encode())
        await market.skip(HOUR)
        assert (await market.checkout_of(payment))["status"] == "OPEN"
    await market.skip(HOUR)
    assert await market.events(payment) == ["payment.succeeded"]


@pytest.mark.parametrize("status", ["captured", "failed"])
async def test_a_webhook_that_puts_a_payment_on_another_order_is_a_case_and_changes_nothing(market, status):
    paid, other = await market.paid(), await market.pay()
    event = await market.razorpay_event(
        paid,
        f"payment.{status}",
        order_id=other["provider_order_id"],
        status=status,
        captured=status == "captured",
    )
    before = await market.sql("TABLE charges")
    assert (await market.webhook("razorpay", json.dumps(event).encode())).status == 200
    assert ((await market.reload(other))["status"], await market.sql("TABLE charges")) == ("PENDING", before)
    (case,) = await market.cases()
    assert "belongs to another order" in case["ours"]["problem"]


async def test_a_webhook_that_puts_a_dispute_on_another_payment_is_a_case(market):
    disputed, other = await market.paid(), await market.paid()
    await market.control("disputes", reference=disputed["id"], status="open")
    await market.wait()
    (body,) = (await market.stored_webhooks("event_type = 'payment.dispute.created'")).values()
    event, payment = json.loads(body), (await market.razorpay_event(other))["payload"]["payment"]
    event["payload"]["payment"] = payment
    event["payload"]["dispute"]["entity"]["payment_id"] = payment["entity"]["id"]
    await market.webhook("razorpay", json.dumps(event).encode())
    await market.wait()
    assert await market.case_kinds() == ["dispute_needs_answer", "message_not_handled"]

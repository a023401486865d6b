"""Webhooks go out together, are retried on each aggregator's own schedule, and can be sent again."""

import asyncio
from datetime import timedelta


async def test_webhooks_of_one_payment_are_in_flight_together(rig, razorpay):
    await razorpay.order("ref_1")
    rig.inbox.answering.clear()
    paying = asyncio.create_task(rig.control("pay", reference="ref_1", outcome="success"))
    await rig.inbox.has(3)
    assert not paying.done()
    rig.inbox.answering.set()
    assert (await paying)["statuses"] == [200, 200, 200]


async def test_withheld_webhooks_come_only_by_replay_and_all_at_once(rig, merchant, sale):
    await rig.advance(86400)
    assert rig.inbox.webhooks == []
    copies = merchant.paid_webhooks * 5

    rig.inbox.answering.clear()
    replaying = asyncio.create_task(rig.control("webhooks/replay", reference=sale, times=5))
    await rig.inbox.has(copies)
    rig.inbox.answering.set()

    assert await replaying == {"statuses": [200] * copies}
    assert len({webhook.port for webhook in rig.inbox.webhooks}) == copies
    assert len({str(webhook.headers) for webhook in rig.inbox.webhooks}) == merchant.paid_webhooks


async def test_replay_with_new_event_ids_changes_nothing_else(rig, merchant):
    await merchant.order("ref_1")
    await rig.control("pay", reference="ref_1", outcome="failure")
    await rig.advance(3600)
    await rig.control("webhooks/replay", reference="ref_1", new_event_ids=True)
    first, copy = rig.inbox.webhooks
    changed = [name.lower() for name in first.headers if first.headers[name] != copy.headers[name]]
    assert copy.text == first.text
    assert changed in (["x-razorpay-event-id"], ["x-idempotency-key"])


async def test_cashfree_gives_up_after_three_retries_with_the_first_timestamp(rig, cashfree):
    await cashfree.order("ref_1")
    rig.inbox.status = 204  # only a 200 will do
    began = rig.clock.now()
    await rig.control("pay", reference="ref_1", outcome="failure")
    retried_after = []
    while due := rig.sandbox.next_due():
        rig.clock.instant = due
        retried_after.append(due - began)
        assert await rig.sandbox.run_due() == 1
    assert retried_after == [timedelta(minutes=minutes) for minutes in (2, 12, 42)]
    assert len({webhook.headers["x-webhook-timestamp"] for webhook in rig.inbox.webhooks}) == 1


async def test_razorpay_retries_for_a_day_and_no_longer(rig, razorpay):
    await razorpay.order("ref_1")
    rig.inbox.status = 500
    await rig.control("pay", reference="ref_1", outcome="failure")
    await rig.advance(20 * 3600)
    assert rig.sandbox.next_due() is not None
    await rig.advance(4 * 3600)
    assert rig.sandbox.next_due() is None


async def test_retry_goes_out_by_itself_when_the_clock_jumps(rig, cashfree):
    await cashfree.order("ref_1")
    rig.sandbox.webhook_url = f"{rig.url}/nowhere"
    assert (await rig.control("pay", reference="ref_1", outcome="success"))["statuses"] == [404]
    rig.sandbox.webhook_url = rig.inbox_url
    rig.clock.instant += timedelta(minutes=2)
    await rig.inbox.has(1)
    assert rig.inbox.webhooks[0].headers["x-webhook-attempt"] == "2"

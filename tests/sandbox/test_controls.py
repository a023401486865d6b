"""The controls mean the same at every aggregator, and the books hold only money that really moved."""

import pytest

from ekbaar.core.runtime import Runtime
from ekbaar.sandbox import Sandbox


@pytest.mark.parametrize("outcome", ["failure", "authorized", "returned", "dropped", "pending"])
async def test_only_a_success_is_charged_and_it_may_follow_anything(rig, merchant, outcome):
    await merchant.order("ref_1")
    await rig.control("pay", reference="ref_1", outcome=outcome)
    assert (await rig.provider_amounts("charges"), await rig.provider_amounts("refunds")) == ([], [])

    await rig.control("pay", reference="ref_1", outcome="success", amount_paise=49900)

    assert await rig.provider_amounts("charges") == [("ref_1", 49900)]


async def test_repeated_success_charges_again_only_when_told_to(rig, sale):
    repeat = await rig.control("pay", reference=sale, outcome="success")
    assert (repeat["statuses"], await rig.provider_amounts("charges")) == ([], [(sale, 50000)])

    second = await rig.control("pay", reference=sale, outcome="success", again=True)

    assert second["id"] != repeat["id"]
    assert await rig.provider_amounts("charges") == [(sale, 50000), (sale, 50000)]


async def test_captured_payment_cannot_fail(rig, sale):
    assert (await rig.try_control("pay", reference=sale, outcome="failure")).status == 409


async def test_unknown_status_is_shown_and_moves_nothing(rig, merchant):
    await merchant.order("ref_1")
    await rig.control("pay", reference="ref_1", raw_status="in_limbo")
    [payment] = await merchant.payments("ref_1")
    assert "in_limbo" in payment.values()
    assert '"in_limbo"' in rig.inbox.webhooks[0].text
    assert await rig.provider_amounts("charges") == []


@pytest.mark.parametrize(("reason", "source"), [(None, "customer"), ("bank_down", "bank")])
async def test_failure_names_who_was_at_fault(rig, merchant, reason, source):
    await merchant.order("ref_1")
    await rig.control("pay", reference="ref_1", outcome="failure", reason=reason)
    assert f'"error_source":"{source}"' in rig.inbox.webhooks[0].text


async def test_pending_refund_counts_against_the_cap_but_is_not_in_the_books(rig, merchant, sale):
    await rig.control("refunds/mode", provider=merchant.name, outcome="pending", times=1)
    await merchant.refund(sale, 300)
    assert (await merchant.refund(sale, 300, "refund_0002")).status == 400
    assert await rig.provider_amounts("refunds") == []

    await rig.control("refunds/settle", reference=sale, outcome="success")
    await merchant.refund(sale, 200, "refund_0003")

    assert await rig.provider_amounts("refunds") == [(sale, 30000), (sale, 20000)]


async def test_bounced_refund_leaves_the_books_and_can_be_made_again(rig, merchant, sale):
    await merchant.refund(sale, 500)
    await rig.control("refunds/settle", reference=sale, outcome="failure")
    assert await rig.provider_amounts("refunds") == []
    assert (await rig.try_control("refunds/settle", reference=sale, outcome="success")).status == 409

    await merchant.refund(sale, 500, "refund_0002")

    assert await rig.provider_amounts("refunds") == [(sale, 50000)]


async def test_dashboard_refund_has_a_webhook_and_counts_against_the_cap(rig, merchant, sale):
    played = await rig.control("refunds", reference=sale, amount_paise=40000)
    assert played["id"] in rig.inbox.webhooks[-1].text
    assert (await merchant.refund(sale, 101)).status == 400
    assert (await rig.try_control("refunds", reference=sale, amount_paise=10001)).json[
        "field"
    ] == "amount_paise"
    assert await rig.provider_amounts("refunds") == [(sale, 40000)]


async def test_payment_over_six_months_old_cannot_be_refunded(rig, merchant, sale):
    await rig.control("clock", advance_seconds=184 * 86400)
    assert "6 months" in (await merchant.refund(sale, 1)).text
    assert await rig.provider_amounts("refunds") == []


async def test_chargeback_moves_money_when_that_aggregator_does(rig, merchant, sale):
    while_open = {"razorpay": [], "cashfree": [(sale, 20000)]}[merchant.name]
    steps = [("open", while_open), ("lost", [(sale, 20000)]), ("won", []), ("open", while_open)]
    ids = set()
    for status, taken in steps:
        ids.add((await rig.control("disputes", reference=sale, status=status, amount_paise=20000))["id"])
        assert await rig.provider_amounts("chargebacks") == taken
    assert len(ids) == 1
    assert "pre_arbitration" in rig.inbox.webhooks[-1].text.lower()


async def test_lost_retrieval_moves_no_money(rig, sale):
    await rig.control("disputes", reference=sale, status="lost", phase="retrieval")
    assert await rig.provider_amounts("chargebacks") == []


@pytest.mark.parametrize(
    ("control", "fields", "field"),
    [
        ("pay", {"outcome": "success"}, "reference"),
        ("pay", {"reference": "ref_1"}, "outcome"),
        ("pay", {"reference": "ref_1", "outcome": "maybe"}, "outcome"),
        ("pay", {"reference": "ref_1", "outcome": "success", "amount_paise": 1.5}, "amount_paise"),
        ("pay", {"reference": "ref_1", "outcome": "success", "webhook": False}, "webhook"),
        ("pay", {"reference": "\ud800", "outcome": "success"}, "body"),
        ("faults", {"provider": "nobody", "fault": "timeout"}, "provider"),
        ("faults", {"provider": "razorpay", "fault": "timeout", "times": 0}, "times"),
        ("faults", {"provider": "razorpay", "fault": "timeout", "rate": 2}, "rate"),
        ("faults", {"provider": "razorpay", "fault": "low_balance", "call": "order"}, "call"),
        ("quirks", {"provider": "cashfree", "events_off": []}, "events_off"),
        ("clock", {"advance_seconds": -1}, "advance_seconds"),
        ("clock", {"advance_seconds": 401 * 86400}, "advance_seconds"),
    ],
)
async def test_bad_input_is_refused_by_field_and_changes_nothing(rig, control, fields, field):
    reply = await rig.try_control(control, **fields)
    assert (reply.status, reply.json["field"]) == (400, field)
    assert not rig.state_file.exists()


async def test_unknown_reference_is_not_found(rig):
    assert (await rig.try_control("pay", reference="nothing", outcome="success")).status == 404
    assert (await rig.try_control("webhooks/replay", reference="nothing")).status == 404


async def test_clock_moves_only_where_someone_supplied_one(rig):
    assert await rig.control("clock", advance_seconds=90) == {"now": "2026-03-04T05:01:30Z"}
    await rig.sandbox.stop()
    rig.sandbox = Sandbox(runtime=Runtime(), webhook_url=rig.inbox_url)
    rig.url = await rig.sandbox.start()
    assert (await rig.try_control("clock", advance_seconds=90)).status == 409


async def test_success_may_follow_failure_and_each_has_a_webhook_by_default(rig, merchant):
    await merchant.order("ref_1")
    failed = await rig.control("pay", reference="ref_1", outcome="failure")
    paid = await rig.control("pay", reference="ref_1", outcome="success")
    assert (failed["statuses"], paid["statuses"]) == ([200], [200] * merchant.paid_webhooks)


@pytest.mark.parametrize("status", ["open", "lost", "won"])
async def test_dispute_can_begin_at_any_status(rig, merchant, sale, status):
    played = await rig.control("disputes", reference=sale, amount_paise=20000, status=status)
    is_taken = status == "lost" or (status, merchant.name) == ("open", "cashfree")
    assert played["statuses"] == [200] * (1 if status == "open" else 2)
    assert await rig.provider_amounts("chargebacks") == ([(sale, 20000)] if is_taken else [])


async def test_books_list_a_refund_under_its_payments_reference(rig, merchant, sale):
    await merchant.refund(sale, 100)
    moved = [await rig.provider_amounts(book) for book in ("charges", "refunds", "payouts")]
    assert moved == [[(sale, 50000)], [(sale, 10000)], []]

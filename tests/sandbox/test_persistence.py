"""Whatever the sandbox has told anyone is still true after it is killed."""

import asyncio
import stat

import pytest

from ekbaar.core.errors import SetupError


async def test_money_keys_faults_and_webhooks_survive(rig, merchant, sale):
    refund = await merchant.refund(sale, 100)
    dispute = await rig.control("disputes", reference=sale, status="lost", amount_paise=700)
    await rig.control("faults", provider=merchant.name, call="order", fault="http_500", times=2)
    await merchant.order("ref_2")
    replayed = await rig.control("webhooks/replay", reference=sale)
    books = (await rig.send("GET", "/control/books")).json

    await rig.crash()

    assert (await merchant.refund(sale, 100)).json == refund.json
    assert (await rig.send("GET", "/control/books")).json == books
    assert await rig.control("webhooks/replay", reference=sale) == replayed
    assert [(await merchant.order("ref_2")).status for _ in range(2)] == [500, 200]
    assert (await rig.control("disputes", reference=sale, status="won"))["id"] == dispute["id"]


async def test_webhook_in_flight_at_a_crash_is_sent_again(rig, merchant, sale):
    rig.inbox.answering.clear()
    await merchant.refund(sale, 100)
    await rig.inbox.has({"razorpay": 2, "cashfree": 1}[merchant.name])
    sent = rig.inbox.types()

    async with asyncio.timeout(2):
        await rig.crash()
    rig.inbox.answering.set()
    await rig.sandbox.run_due()

    assert rig.inbox.types() == sorted(sent * 2)
    await rig.advance(24 * 3600)
    assert rig.inbox.types() == sorted(sent * 2)


async def test_retry_keeps_its_time(rig, merchant):
    await merchant.order("ref_1")
    rig.inbox.status = 503
    await rig.control("pay", reference="ref_1", outcome="failure")
    due = rig.sandbox.next_due()
    await rig.crash()
    assert rig.sandbox.next_due() == due > rig.clock.now()


async def test_ids_and_utrs_do_not_repeat_though_the_seed_does(rig, merchant):
    played = []
    for reference in ("ref_1", "ref_2", "ref_3"):
        await merchant.order(reference)
        played.append(await rig.control("pay", reference=reference, outcome="success", method="upi"))
        await rig.crash()
    assert len({each["id"] for each in played}) == len({each["utr"] for each in played}) == 3


async def test_torn_last_line_is_dropped_and_spoils_nothing_after_it(rig, cashfree):
    await cashfree.order("ref_1")
    await cashfree.order("ref_2")
    rig.state_file.write_bytes(rig.state_file.read_bytes()[:-20])
    await rig.crash()
    await cashfree.order("ref_3")
    await rig.crash()
    assert [await cashfree.has_order(f"ref_{number}") for number in (1, 2, 3)] == [True, False, True]


async def test_damage_before_the_last_line_is_reported_and_not_skipped(rig, cashfree):
    await cashfree.order("ref_1")
    rig.state_file.write_bytes(b"[[\n" + rig.state_file.read_bytes())
    with pytest.raises(SetupError, match="Line 1"):
        await rig.crash()


async def test_state_file_is_private(rig, cashfree):
    await cashfree.order("ref_1")
    assert stat.S_IMODE(rig.state_file.stat().st_mode) == 0o600

import asyncio
from datetime import datetime, timedelta
from itertools import pairwise
from types import SimpleNamespace

from ekbaar.core.runtime import Runtime
from ekbaar.payments.waiting_room import WaitingRoom
from tests.app.pay_page.test_pay_page import visit
from tests.market import BUYER, HOUR, MINUTE, cart


def admit_at(checkout):
    return datetime.fromisoformat(checkout["admit_at"])


async def set_room(market, per_minute, **more):
    await market.call_ok("PUT", "/waiting-room", {"checkouts_per_minute": per_minute, **more})


async def test_checkouts_are_admitted_in_order_and_cannot_be_paid_sooner(market):
    assert (await market.checkout())["admit_at"] is None
    await set_room(market, 1, max_wait_seconds=150)
    carts = [cart() for _ in range(4)]
    first, second, third = [await market.post("/checkouts", each) for each in carts[:3]]
    assert first["admit_at"] is None
    assert admit_at(third) - admit_at(second) == timedelta(minutes=1)
    assert datetime.fromisoformat(third["expires_at"]) - admit_at(third) == timedelta(minutes=15)

    full = await market.call("POST", "/checkouts", carts[3])
    assert (full.status, full.body["code"]) == (503, "waiting_room_full")
    assert await market.post("/checkouts", carts[2]) == third
    await market.pay(first)
    problem = await market.refused("POST", f"/checkouts/{second['id']}/payments", {"method": "card"})
    assert (problem["status"], problem["code"], admit_at(problem)) == (429, "waiting_room", admit_at(second))

    page = await visit(market, second["pay_url"], "POST", data={"method": "card", "seen": 0})
    assert (page.status, page.heading, page.methods) == (429, "You are in the queue", [])
    assert 40 < int(page.headers["Retry-After"]) <= 70
    assert (await visit(market, f"{second['pay_url']}?lang=hi")).heading == "आप कतार में हैं"
    news = page.find(r'data-news="(.*?)"')
    assert (await visit(market, news)).status == 204

    await market.skip_to(admit_at(second))
    assert (await visit(market, news)).heading == "Choose how to pay"
    await market.pay(second)
    assert (await market.try_to_pay(third)).status == 429
    assert admit_at(await market.post("/checkouts", carts[3])) - admit_at(third) == timedelta(minutes=1)
    await market.skip_to(admit_at(third) + timedelta(minutes=14))
    await market.pay(third)


async def test_one_call_payment_keeps_its_slot_without_opening_a_checkout(market):
    await set_room(market, 1)
    await market.checkout()
    body = {"order_id": "OD-1", "amount_paise": 100_00, "method": "upi_qr", "buyer": BUYER}
    problem = await market.refused("POST", "/payments", body, key="once")
    behind = await market.checkout()
    again = await market.call("POST", "/payments", body, key="once")
    assert admit_at(problem) == admit_at(again.body) == admit_at(behind) - timedelta(minutes=1)
    await market.skip(int(again.headers["Retry-After"]))
    payment = await market.post("/payments", body, key="once")
    await market.skip(HOUR)
    assert await market.sql("TABLE waiting_places") == []
    await market.checkout()
    assert (await market.post("/payments", body, key="once"))["id"] == payment["id"]


async def test_slots_are_shared_by_processes_move_up_with_the_rate_and_end_when_lifted(market, monkeypatch):
    monkeypatch.setattr("ekbaar.payments.waiting_room._ROWS_AT_ONCE", 2)
    rooms = [WaitingRoom(market.database, market.stack.services.runtime) for _ in range(2)]
    assert await rooms[0].reserve_slot("early") is None
    await set_room(market, 1, max_wait_seconds=HOUR)
    await market.skip(1)
    await market.checkout()
    asked = await asyncio.gather(
        *(room.reserve_slot(f"OD-{number}") for number in range(10) for room in rooms)
    )
    assert [later - earlier for earlier, later in pairwise(sorted(set(asked)))] == [timedelta(minutes=1)] * 9

    waiting = [await market.checkout() for _ in range(3)]
    await set_room(market, 2, max_wait_seconds=HOUR)
    slots = [await rooms[0].reserve_slot(f"OD-{number}") for number in range(10)]
    slots += [admit_at(await market.reload(each)) for each in waiting] + [admit_at(await market.checkout())]
    assert {round((later - earlier).total_seconds()) for earlier, later in pairwise(sorted(slots))} == {30}
    await set_room(market, 1, max_wait_seconds=HOUR)
    assert admit_at(await market.reload(waiting[0])) == slots[10]
    assert (await market.get("/waiting-room"))["wait_seconds"] > 6 * MINUTE

    await market.call_ok("DELETE", "/waiting-room")
    await market.pay(waiting[2])
    # As if it had been given its slot just before the lifting, and committed just after.
    await market.sql("UPDATE checkouts SET admit_at = expires_at WHERE id = $1", waiting[0]["id"])
    await market.wait()
    await market.pay(waiting[0])
    assert (await market.checkout())["admit_at"] is None
    audit_log = (await market.get("/trail?subject_id=checkouts"))["items"]
    assert [each["after"] and each["after"]["checkouts_per_minute"] for each in audit_log] == [None, 1, 2, 1]


async def test_a_process_whose_clock_is_behind_makes_nobody_wait_for_it(market):
    await set_room(market, 120, max_wait_seconds=60)
    now = market.now()
    ahead, behind = (
        WaitingRoom(market.database, Runtime(SimpleNamespace(now=lambda at=at: at)))
        for at in (now + timedelta(minutes=2), now)
    )
    assert [await ahead.reserve_slot("first"), await behind.reserve_slot("second")] == [None, None]
    assert await behind.reserve_slot("third") is not None

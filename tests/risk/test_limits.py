"""Limits that hold across processes. Each `Services` here has a pool and a memory of its own, as a process has."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta

from ekbaar.app.services import open_services
from ekbaar.core.methods import Method
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import RiskSettings
from ekbaar.infra.access.keys import ApiKey
from ekbaar.payments.requests import PayRequest
from ekbaar.risk.key_limits import KeyRateLimiter
from tests.market import BUYER, bearer

MEMBER = {**BUYER, "account_created_at": "2020-01-01T00:00:00+05:30"}


class FixedClock:
    time = datetime(2027, 1, 1, tzinfo=UTC)

    def now(self):
        return self.time


def key_of(application):
    return ApiKey(id=application, application=application, scopes=(), key_hash="", created_at=FixedClock.time)


async def allowed(processes, key, calls):
    acquiring = [processes[number % len(processes)].acquire(key) for number in range(calls)]
    outcomes = await asyncio.gather(*acquiring, return_exceptions=True)
    assert {each.code for each in outcomes if each} <= {"rate_limited"}
    return outcomes.count(None)


async def test_processes_share_one_bucket_for_each_key(database):
    clock, settings = FixedClock(), RiskSettings(key_calls_per_minute=1200, applications={"trusted": 0})
    processes = [KeyRateLimiter(database, Runtime(clock), settings) for _ in range(2)]
    assert await allowed(processes, key_of("shop"), 400) == 120
    assert await allowed(processes, key_of("other"), 10) == 10
    assert await allowed(processes, key_of("trusted"), 400) == 400
    clock.time += timedelta(seconds=3)
    assert await allowed(processes, key_of("shop"), 400) == 60


async def test_default_key_limit_passes_the_sale_peak_with_one_statement_in_500_calls(database):
    clock, key = FixedClock(), key_of("shop")
    limiter = KeyRateLimiter(database, Runtime(clock), RiskSettings())
    for _ in range(15_000):
        await limiter.acquire(key)
    async with database.connection() as connection:
        # The second's calls have refilled before it is over, so this rate can go on for ever.
        assert await connection.fetchval("SELECT full_at FROM key_buckets") < clock.time.timestamp() + 1
        await limiter.acquire(key)
        await connection.execute("DELETE FROM key_buckets")
        for _ in range(499):
            await limiter.acquire(key)
        assert await connection.fetchval("SELECT count(*) FROM key_buckets") == 0


async def test_buyer_device_and_key_limits_answer_429_and_then_recover(open_market, database_url):
    risk = {"buyer_tries_per_minute": 3, "device_tries_per_minute": 2, "applications": {"script": 1}}
    market = await open_market(risk=risk)
    first = market.stack.services
    checkouts = [await market.checkout(buyer=MEMBER) for _ in range(8)]
    async with open_services(database_url, first.runtime, first.settings) as second:
        paying = [
            (first, second)[number % 2].attempts.pay(
                "a", each["id"], each["id"], PayRequest(method=Method.UPI_QR)
            )
            for number, each in enumerate(checkouts)
        ]
        outcomes = await asyncio.gather(*paying, return_exceptions=True)
    assert Counter(getattr(each, "code", "paying") for each in outcomes) == {"paying": 3, "too_many_tries": 5}

    late = await market.checkout(buyer=MEMBER)
    problem = await market.refused("POST", f"/checkouts/{late['id']}/payments", {"method": "card"})
    assert (problem["status"], problem["code"]) == (429, "too_many_tries")
    await market.skip(int((await market.try_to_pay(late, "card")).headers["Retry-After"]))
    await market.pay(late, "card")

    on_one_phone = [
        await market.checkout(buyer={**BUYER, "id": name, "device_id": "phone"}) for name in "abc"
    ]
    assert [(await market.try_to_pay(each)).status for each in on_one_phone] == [201, 201, 429]
    assert {rule for (rule,) in await market.sql("SELECT rule FROM risk_refusals")} == {
        "buyer_rate",
        "device_rate",
    }

    script = bearer((await first.keys.create("test", "script", ["read"]))[1])
    await market.call_ok("GET", "/routes", **script)
    reply = await market.call("GET", "/routes", **script)
    assert (reply.status, reply.body["code"]) == (429, "rate_limited")
    await market.skip(int(reply.headers["Retry-After"]))
    await market.call_ok("GET", "/routes", **script)


async def test_a_process_whose_clock_is_behind_is_not_refused_for_it(database):
    ahead, behind = FixedClock(), FixedClock()
    ahead.time += timedelta(minutes=2)
    processes = [
        KeyRateLimiter(database, Runtime(each), RiskSettings(key_calls_per_minute=1200))
        for each in (ahead, behind)
    ]
    assert await allowed(processes[:1], key_of("shop"), 6) == 6
    assert await allowed(processes[1:], key_of("shop"), 400) == 114

"""What one person cannot do alone."""

import asyncio
from datetime import timedelta

import asyncpg
import pytest

from ekbaar.infra.access.audit_log import transaction_as
from tests.market import DAY, HOUR, bearer, order


async def refund(market, payment, amount_paise, who, **options):
    body = {"kind": "refund", "reason": "Late", "payment_id": payment["id"], "amount_paise": amount_paise}
    return await market.post("/approvals", body, **who, **options)


async def test_one_operators_refunds_of_many_payments_need_a_checker_past_a_days_cap(market):
    one, other, checker = [
        bearer(await market.operator(name, role))
        for name, role in (("one", "support"), ("other", "support"), ("checker", "finance"))
    ]
    *payments, spare = [await market.paid(order("silks", 5000_00)) for _ in range(7)]
    asked = await asyncio.gather(*(refund(market, each, 5000_00, one, key=each["id"]) for each in payments))
    assert sorted(each["status"] for each in asked) == ["PENDING", *["UNCHECKED"] * 5]
    await market.wait()
    assert await market.provider_amounts("refunds") == [5000_00] * 5
    assert [await refund(market, each, 5000_00, one, key=each["id"]) for each in payments] == asked
    assert (await refund(market, spare, 1_00, other))["status"] == "UNCHECKED"

    await market.skip(DAY - HOUR)
    assert (await refund(market, spare, 1_00, one))["status"] == "PENDING"
    (waiting,) = [each for each in asked if each["status"] == "PENDING"]
    await market.post(f"/approvals/{waiting['id']}/approve", {}, **checker)
    await market.skip(HOUR)
    assert (await refund(market, spare, 1_00, one))["status"] == "UNCHECKED"


async def test_a_refund_that_was_checked_uses_none_of_the_cap(open_market):
    market = await open_market(unchecked_refunds_a_day_paise=100_00)
    large, small = await market.paid(order("silks", 500_00)), await market.paid()
    await market.approved("refund", payment_id=large["id"], amount_paise=500_00)
    maker = bearer(await market.operator("maker", "finance"))
    assert (await refund(market, small, 100_00, maker))["status"] == "UNCHECKED"


async def test_a_person_changes_a_tax_rate_only_with_a_checker(open_market):
    market = await open_market(taxed=True)
    await market.start_in_may()
    today, before = market.now().date(), await market.get("/tax/rates")
    rate = {"name": "tcs_bps", "value": 5000, "effective_from": str(today), "rule": "A notification"}
    maker, checker = [
        bearer(await market.operator(name, role)) for name, role in (("a", "admin"), ("b", "finance"))
    ]
    for who in (maker, checker):
        assert (await market.refused("POST", "/tax/rates", rate, **who))["code"] == "needs_approval"

    asked = await market.post("/approvals", {"kind": "tax_rate", "reason": "Budget", **rate}, **maker)
    assert asked["summary"] == f'From {today}, TCS is 50% in place of 0.5%, under "A notification".'
    assert await market.get("/tax/rates") == before
    await market.post(f"/approvals/{asked['id']}/approve", {}, **checker)
    assert (await market.get("/tax/rates"))["items"] == [*before["items"], rate]

    threshold = rate | {"name": "tds_threshold_paise", "value": 10_00_000_00}
    asked = await market.post("/approvals", {"kind": "tax_rate", "reason": "Budget", **threshold}, **maker)
    assert "is ₹10,00,000.00 in place of ₹5,00,000.00" in asked["summary"]
    await market.skip(DAY)
    too_late = await market.refused("POST", f"/approvals/{asked['id']}/approve", {}, **checker)
    assert too_late["field"] == "effective_from"
    too_high = rate | {"value": 5001, "effective_from": str(today + timedelta(days=9))}
    assert (await market.approval_refused("tax_rate", **too_high))["field"] == "value"


async def test_the_database_refuses_an_operators_tax_rate_that_nobody_approved(market):
    await market.operator("alone", "finance")
    operator = await market.stack.services.operators.get("alone")
    with pytest.raises(asyncpg.CheckViolationError, match="needs a maker and a checker"):
        async with transaction_as(market.database, operator.actor, market.now()) as connection:
            await connection.execute(
                "INSERT INTO tax_rates (name, effective_from, value, rule) VALUES ('tcs_bps', '2099-01-01', 1, '')"
            )

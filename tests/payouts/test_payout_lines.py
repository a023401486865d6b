"""Every payout explains itself."""

from collections import Counter
from random import Random

import pytest

from tests.market import DAY, HOUR, bearer, order


async def lines_of(market, payout):
    return await market.every(f"/payouts/{payout['id']}/lines?limit=7")


def by_kind(lines):
    totals = Counter()
    for line in lines:
        totals[line["kind"]] += line["amount_paise"]
    return {kind: paise for kind, paise in totals.items() if paise}


async def test_a_payout_shows_its_sale_refund_fee_taxes_and_reserve(open_payout_market):
    market = await open_payout_market(taxed=True)
    await market.set_terms("silks", reserve_bps=1000)
    payment = await market.delivered(order("silks", 2360_00, taxable_paise=2000_00, reference="SKU-1"))
    await market.refund(payment, 1180_00)
    await market.charge_fee("silks", 100_00)
    (payout,) = await market.run_payouts()
    lines = await lines_of(market, payout)
    assert by_kind(lines) == {
        "sale": 2360_00,
        "refund": -1180_00,
        "commission": -118_00,
        "gst": -39_24,
        "tcs": -5_00,
        "tds": -1_00,
        "fee": -100_00,
        "reserve": -103_48,
    }
    assert (lines[0]["order_id"], lines[0]["reference"]) == (payment["order_id"], "SKU-1")
    finance = bearer(await market.operator("maker", "finance"))
    advice = await market.call_ok("GET", f"/reports/payout-advice?payout={payout['id']}", **finance)
    assert (advice["ties_out"], advice["row_count"]) == (True, len(lines) + 1)


async def test_the_payout_after_a_returned_one_has_its_lines_again(payout_market):
    market = payout_market
    first = await market.earn("silks", 100_00)
    (returned,) = await market.run_payouts()
    await market.control("payouts/return", reference=returned["id"], reason="account_closed")
    second = await market.earn("silks", 200_00)
    await market.add_bank_account("silks")
    await market.skip(2 * DAY)
    _, again = await market.payouts()
    assert [each["order_id"] for each in await lines_of(market, again)] == [
        first["order_id"],
        second["order_id"],
    ]
    assert by_kind(await lines_of(market, returned)) == {"sale": 100_00}


class History:
    """Random trade for one seller, with its own count of what the seller has earned. No tax is charged."""

    def __init__(self, market, random):
        self.market, self.random = market, random
        self.lines, self.fees, self.earned_paise = [], [], 0

    async def sell(self):
        prices = [self.random.randrange(0, 50) * 100_00 for _ in range(self.random.randint(1, 3))] + [200_00]
        lines = [order("silks", each, return_window_days=self.random.choice((0, 2))) for each in prices]
        half_paise = sum(prices) // 4
        extras = self.random.choice(({}, {"discount_paise": half_paise}, {"store_credit_paise": half_paise}))
        payment = await self.market.delivered(*lines, order("wool", 200_00), **extras)
        self.lines += [(payment, each["id"]) for each in (await self.market.lines_of(payment))[:-1]]
        self.earned_paise += sum(prices) * 9 // 10

    async def take_back(self):
        payment, line_id = self.lines.pop(self.random.randrange(len(self.lines)))
        line = await self.market.get(f"/seller-orders/{line_id}")
        if line["amount_paise"]:
            await self.market.refund(payment, line["refundable_paise"], seller_order_id=line_id)
        self.earned_paise -= line["amount_paise"] * 9 // 10

    async def exchange(self):
        _, line_id = self.random.choice(self.lines)
        await self.market.call_ok("DELETE", f"/seller-orders/{line_id}/delivered")
        await self.market.post(f"/seller-orders/{line_id}/delivered", {})

    async def charge(self):
        self.fees.append(await self.market.charge_fee("silks", self.random.randrange(1, 400_00)))
        self.earned_paise -= self.fees[-1]["amount_paise"]

    async def reverse(self):
        if self.fees:
            self.earned_paise += (await self.market.post(f"/fees/{self.fees.pop()['id']}/reverse"))[
                "amount_paise"
            ]

    async def change_terms(self):
        reserve = {
            "reserve_bps": self.random.choice((0, 500, 2500)),
            "reserve_days": self.random.choice((2, 30)),
        }
        await self.market.set_terms("silks", **reserve, minimum_paise=self.random.choice((0, 2000_00)))

    async def bounce(self):
        for payout in (await self.market.payouts(seller_id="silks", status="PAID"))[-2:][:1]:
            await self.market.control("payouts/return", reference=payout["id"])
            await self.market.wait()
            await self.market.add_bank_account("silks")

    async def pass_a_day(self):
        """In two steps, so that no window ends while the morning's run is between its plan and its payouts."""
        for seconds in (DAY - HOUR, HOUR):
            await self.market.skip(seconds)


@pytest.mark.parametrize("seed", range(4))
async def test_over_any_history_each_payout_equals_its_lines_and_all_add_up_to_what_was_earned(
    open_payout_market, seed
):
    market, random = await open_payout_market(), Random(seed)
    history, first_seen = History(market, random), {}
    steps = [history.sell, history.pass_a_day] * 3 + [history.take_back, history.exchange, history.charge]
    steps += [history.reverse, history.change_terms, history.bounce]
    await history.change_terms()
    for step in random.choices(steps, k=35):
        await (step if history.lines else history.sell)()
        await market.wait()
        for case in await market.cases():
            if case["kind"] == "payout_run_large":
                await market.approved("large_run", run_id=case["subject"])
        payouts = await market.payouts(seller_id="silks")
        for payout in payouts[len(first_seen) :]:
            first_seen[payout["id"]] = await lines_of(market, payout)
        balance = await market.get("/sellers/silks/balance")
        paid_paise = sum(each["amount_paise"] for each in payouts if each["status"] in ("PAID", "PENDING"))
        owed_paise = balance["reserved_paise"] + balance["payable_paise"] + balance["held_paise"]
        assert paid_paise + owed_paise == history.earned_paise

    assert payouts
    for payout in payouts:
        lines = await lines_of(market, payout)
        assert lines == first_seen[payout["id"]]
        assert "balance" not in by_kind(lines)  # Nothing is left unexplained.
        assert sum(by_kind(lines).values()) == payout["amount_paise"]
    assert (await market.every("/sellers/silks/statement?limit=3"))[-1]["balance_paise"] == owed_paise

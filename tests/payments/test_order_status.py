"""Generated histories, in which whatever a person is told is held against the sandbox's books."""

import re
from dataclasses import dataclass, field
from html import unescape
from random import Random

import pytest

from tests.fuzzing import SCALE, SEED
from tests.market import DAY, MINUTE, NOTIFIER
from tests.operators import Tab, hash_cheaply

METHODS = ("upi_intent", "upi_qr", "card", "netbanking")
PRICE_PAISE = 100_00


@dataclass
class Order:
    """What the buyer knows: what they did with each attempt, and what they were promised."""

    checkout: dict
    attempts: dict = field(default_factory=dict)  # the last outcome at the bank, or None if it is untouched
    was_promised_all_back: bool = False
    promised_paise: int = 0
    is_disputed: bool = False
    texts: int = 0

    def having(self, *outcomes):
        return [each for each, outcome in self.attempts.items() if outcome in outcomes]


@dataclass
class History:
    market: object
    tab: Tab
    random: Random
    seen: set = field(default_factory=set)

    async def at_bank(self, order, attempt_id, outcome, **more):
        """The aggregator refuses what cannot happen, such as paying an order that it has closed."""
        body = {"reference": attempt_id, "outcome": outcome, **more}
        async with self.market.session.post(
            f"{self.market.addresses.sandbox_url}/control/pay", json=body
        ) as reply:
            if reply.ok:
                order.attempts[attempt_id] = outcome

    async def step(self, order):
        market, random, checkout_id = self.market, self.random, order.checkout["id"]
        payments = (await market.get(f"/checkouts/{checkout_id}"))["payments"]
        captured = [each for each in payments if each["status"] in ("SUCCEEDED", "SURPLUS")]
        moves = (
            ["start"] * 3
            + ["bank"] * 6 * bool(order.attempts)
            + ["refund", "decide", "dispute"] * bool(captured)
        )
        match random.choice([*moves, random.choice(("cancel", "reopen", "reopen"))]):
            case "start":
                reply = await market.try_to_pay(order.checkout, random.choice(METHODS))
                if reply.status < 300 and reply.body["next_action"]:
                    order.attempts.setdefault(reply.body["id"], None)
            case "bank":
                attempt_id = random.choice([*order.attempts])
                if order.attempts[attempt_id] == "success":
                    await self.at_bank(order, attempt_id, "success", again=True)
                else:
                    outcome = random.choice(
                        ("success", "failure", "failure", "pending", "pending", "authorized")
                    )
                    await self.at_bank(order, attempt_id, outcome)
            case "refund":
                await market.call("POST", f"/payments/{captured[0]['id']}/refunds", {"amount_paise": 30_00})
            case "decide":
                await market.call(
                    "POST", f"/payments/{captured[-1]['id']}/{random.choice(('accept', 'decline'))}"
                )
            case "dispute" if not order.is_disputed and random.random() < 0.4:
                order.is_disputed = True
                await market.control(
                    "disputes", reference=captured[0]["id"], status=random.choice(("open", "lost"))
                )
            case "cancel" | "reopen" as move:
                await market.call("POST", f"/checkouts/{checkout_id}/{move}")

    def booked(self, books, name, order):
        return [each["amount_paise"] for each in books[name] if each["reference"] in order.attempts]

    async def check(self, order, books, texts):
        market, checkout = self.market, await self.market.get(f"/checkouts/{order.checkout['id']}")
        if not checkout["payments"]:
            return
        async with market.session.get(checkout["pay_url"]) as reply:
            html = await reply.text()
        page = unescape(re.sub("<[^>]*>", " ", html.partition('id="status"')[2].partition('id="offline"')[0]))
        answer = (await self.tab.get(f"/payments/{checkout['id']}")).text.partition("Timeline")[0]
        trace = (await market.get(f"/reports/where-is?find={checkout['id']}"))["rows"][0][3]
        to_buyer = [page, answer, *(each["buyer_message"] for each in checkout["payments"])]
        charges = self.booked(books, "charges", order)
        own_texts = [each for each in texts if checkout["order_id"] in each]
        new_texts, order.texts = " ".join(own_texts[order.texts :]), len(own_texts)

        for text in to_buyer:  # None denies money that we hold.
            said = text.partition("Read this to the buyer")[2] or text
            assert len(re.findall("been received|reached us after|We received", said)) == len(charges), text
        for text in answer, trace:
            assert ("We received" in text) == bool(charges), text
            assert not (charges and "No payment" in text), text
        assert not (charges and "did not go through" in new_texts)
        assert charges or "We have received" not in new_texts

        for text in to_buyer:
            # None claims a wait that has not begun.
            assert order.having("authorized") or not re.search(
                "waiting for your bank|yet to confirm", text
            ), text
            # None invites a second payment without a warning of one that is open.
            invites = 'name="method"' in html or re.search("try again|new order", text)
            if invites and order.having("pending", "authorized"):
                assert re.search("do not pay again|it will be returned", text), text
            if invites and len(order.having("pending")) > 1 and checkout["status"] == "OPEN":
                assert "no result yet" in text, text
            order.was_promised_all_back |= "left your account, it will be returned" in text
            promised = re.findall(
                r"refund of ₹([0-9]+)\.00 (?:was started|did not go through)|₹([0-9]+)\.00 was refunded", text
            )
            order.promised_paise = max(order.promised_paise, sum(100 * int(a or b) for a, b in promised))
        self.seen |= set(
            re.findall(
                "no result yet|second payment|waiting for your bank|reached us after|new order|still owe",
                page,
            )
        )

    async def end(self, orders):
        """The worst for a promise: whatever can still succeed does, and the shop accepts all that it can."""
        market = self.market
        for provider in market.stack.services.settings.providers:
            await market.control("refunds/mode", provider=provider, outcome="success")
        for order in orders:
            for attempt_id in order.having("pending", "authorized", "failure"):
                await self.at_bank(order, attempt_id, "success")
                await market.wait()
                await market.call("POST", f"/payments/{attempt_id}/accept")
        await market.wait(8 * DAY)
        for order in orders:
            checkout = await market.get(f"/checkouts/{order.checkout['id']}")
            for refund in (each for payment in checkout["payments"] for each in payment["refunds"]):
                if refund["status"] == "FAILED":  # It is still owed, and a person has a case for it.
                    await market.call("POST", f"/refunds/{refund['id']}/retry")
        await market.wait(DAY)
        books = await market.control("books", "GET")
        for order in (each for each in orders if not each.is_disputed):
            paid_paise, back_paise = (sum(self.booked(books, name, order)) for name in ("charges", "refunds"))
            # A second payment that Cashfree fails to return by itself is still owed, and a person has a case for it.
            back_paise += sum(
                each["amount_paise"]
                for each in await market.cases()
                if each["checkout_id"] == order.checkout["id"]
                and each["kind"] in ("refund_stuck", "refund_failed")
            )
            assert back_paise >= order.promised_paise
            assert paid_paise - back_paise <= (0 if order.was_promised_all_back else PRICE_PAISE)


@pytest.mark.timeout(120 * SCALE)
@pytest.mark.parametrize("provider", ["razorpay", "cashfree"])
async def test_nothing_that_a_person_is_told_of_an_order_is_untrue(open_market, monkeypatch, provider):
    hash_cheaply(monkeypatch)
    market = await open_market(only=provider, notifier=NOTIFIER, checkout_lifetime_seconds=10 * MINUTE)
    history = History(market, await Tab(market).sign_in_as("helper", "support"), Random(f"{SEED} {provider}"))
    buyers = [{"id": f"buyer-{number}", "phone": f"90000{number:05}"} for number in range(16 * SCALE)]
    orders = [Order(await market.checkout(buyer=buyer)) for buyer in buyers]
    for turn in range(10):
        await market.control(
            "refunds/mode", provider=provider, outcome="failure" if turn % 4 == 3 else "success"
        )
        for order in orders:
            await history.step(order)
        await market.wait(2 * MINUTE)
        books, texts = await market.control("books", "GET"), await market.texts()
        for order in orders:
            await history.check(order, books, texts)
    await history.end(orders)
    assert history.seen >= {"no result yet", "second payment", "new order"}
    assert "waiting for your bank" in history.seen or provider == "cashfree"  # which captures in one step

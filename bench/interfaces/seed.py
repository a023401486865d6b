"""Three weeks of varied trade across a month's end, through the API of a dev stack. Both databases are copies of it."""

import asyncio
from datetime import date, datetime, time, timedelta
from random import Random

from bench.rig import expect
from ekbaar.core.clock import IST, SystemClock, day_of, previous_month
from ekbaar.devkit.demo.sellers import OTHER_SELLERS, Seller
from ekbaar.devkit.stack.client import Client, Json

# It is in a tenth of the later carts. Every copy shares it, so it grows with the database. It has no bank account.
LARGEST_SELLER = Seller("largest-seller", "Largest Retail Pvt Ltd", "29", "YYYCY0001Y", 1000, 1800, (1180,))
ROUNDS = 10

_METHODS = {"upi_intent": 60, "upi_qr": 15, "card": 20, "netbanking": 5}
_STATES = ("29", "27", "33", "07", "36", "19")
_ROUND_SECONDS = 2 * 24 * 3600
_AMPLE_FUNDS_PAISE = 100_00_00_000_00
_CALLS_AT_ONCE = 25


def start_time() -> datetime:
    """Noon on the 18th, early enough that the story has ended by now."""
    month = previous_month(previous_month(day_of(SystemClock().now())))
    return datetime.combine(month.replace(day=18), time(12), IST)


class Trade:
    def __init__(self, client: Client, sellers: int, seed: int) -> None:
        self._client = client
        self._random = Random(seed)
        self._slots = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._sellers = [_seller(number, self._random) for number in range(sellers)]
        self._orders = 0

    async def play(self, payments: int) -> None:
        client, first_month = self._client, day_of(await self._client.wait()).month
        await client.control("funds", provider="razorpay", amount_paise=_AMPLE_FUNDS_PAISE)
        await client.api("PUT", f"/sellers/{LARGEST_SELLER.id}", LARGEST_SELLER.details())
        await asyncio.gather(*(self._add_seller(*each) for each in enumerate(self._sellers)))
        paid: list[Json] = []
        for number in range(ROUNDS):
            now = await client.wait(_ROUND_SECONDS)
            await self._reconcile(day_of(now) - timedelta(days=1))
            await asyncio.gather(*(self._after_sale(*each) for each in enumerate(paid)))
            share_of_largest = 0 if day_of(now).month == first_month else 0.1
            bought = await asyncio.gather(*(self._buy(share_of_largest) for _ in range(payments // ROUNDS)))
            paid = [each for each in bought if each]
            if number % 3 == 1:
                await self._trouble(paid[0])
        await client.wait(60)
        await self._reconcile(None)

    async def _add_seller(self, number: int, seller: Seller) -> None:
        account = {"account_number": f"{5010_0000_000000 + number}", "ifsc": "HDFC0000001"}
        terms = {"return_window_days": 2} | (
            {"reserve_bps": 500, "reserve_days": 7} if number % 10 == 0 else {}
        )
        async with self._slots:
            await self._client.api("PUT", f"/sellers/{seller.id}", seller.details() | {"payout_terms": terms})
            await self._client.api("PUT", f"/sellers/{seller.id}/bank-account", account)

    async def _buy(self, share_of_largest: float) -> Json | None:
        """Returns the payment, if it succeeds. The sellers take turns, so that each has a sale."""
        random, number = self._random, self._orders
        self._orders += 1
        sellers = [self._sellers[number % len(self._sellers)], *random.sample(self._sellers, number % 3 // 2)]
        sellers += [LARGEST_SELLER] * (random.random() < share_of_largest)
        body = {
            "order_id": f"OD-{number:06}X",
            "buyer": {
                "id": f"buyer-{number:06}x",
                "phone": phone_of(number),
                "email": f"{number}@example.com",
            },
            "ship_to_state": random.choice(_STATES),
            "seller_orders": [each.order(random.choice(each.prices_rupees)) for each in sellers],
        }
        (method,) = random.choices(list(_METHODS), list(_METHODS.values()))
        outcome = {7: "failure", 19: "failure", 23: "returned", 24: "pending"}.get(number % 25, "success")
        async with self._slots:
            checkout = await self._client.api("POST", "/checkouts", body)
            payment = await self._client.api(
                "POST", f"/checkouts/{checkout['id']}/payments", {"method": method}
            )
            await self._client.control("pay", reference=payment["id"], outcome=outcome)
        return payment | {"lines": checkout["seller_orders"]} if outcome == "success" else None

    async def _after_sale(self, number: int, payment: Json) -> None:
        first = payment["lines"][0]
        async with self._slots:
            for line in payment["lines"]:
                await self._client.api("POST", f"/seller-orders/{line['id']}/delivered", {})
            if number % 20 == 1:
                body = {"amount_paise": first["amount_paise"], "seller_order_id": first["id"]}
                await self._client.api("POST", f"/payments/{payment['id']}/refunds", body)
            if number % 10 == 2:
                body = {"kind": "logistics", "amount_paise": 40_00, "description": "A pickup"}
                await self._client.api("POST", f"/sellers/{first['seller_id']}/fees", body)

    async def _trouble(self, payment: Json) -> None:
        await self._client.wait()
        await self._client.control("disputes", reference=payment["id"], status="open")
        for kind in ("wrong_fee", "unknown_payment"):
            await self._client.control("differences", provider=payment["provider"], kind=kind)
        await self._client.control("bank/lines", direction="debit", amount_paise=590_00, narration="A/C CHRG")

    async def _reconcile(self, last_day: date | None) -> None:
        for day in (last_day - timedelta(days=1), last_day) if last_day else (None,):
            await self._client.import_statement(day)
        await self._client.api("POST", "/recon/runs")
        await self._client.wait()
        run = (await self._client.api("GET", "/recon/runs"))["items"][0]
        expect("The end of a reconciliation", bool(run["finished_at"]), True)


def phone_of(order_number: int) -> str:
    return f"9{order_number:09}"


def _seller(number: int, random: Random) -> Seller:
    like = random.choice(OTHER_SELLERS)
    pan = f"{like.pan[:5]}{number + 1:04}Z"
    name = f"{like.name} {number}"
    # Ids of one length, so that none is another's with a copy's number added.
    return Seller(
        f"{like.id}-{number:04}x",
        name,
        like.state,
        pan,
        like.commission_bps,
        like.gst_bps,
        like.prices_rupees,
    )

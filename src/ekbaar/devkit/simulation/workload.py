"""A month of a marketplace: bursts of buyers, outages at the aggregators, and the back office's daily routine."""

import asyncio
from asyncio import TaskGroup
from collections.abc import Callable
from datetime import date, datetime, timedelta

from ekbaar.core.clock import day_of, start_of_day
from ekbaar.core.gst import check_character
from ekbaar.core.methods import Method
from ekbaar.core.settings import Route
from ekbaar.devkit.oracle.observations import Fee, Observations, PayoutBlock, Seller
from ekbaar.devkit.simulation.approvers import Approvers
from ekbaar.devkit.simulation.environment import DAY, HOUR, MINUTE, ApiClient
from ekbaar.devkit.simulation.fault_rates import Fault, FaultRates
from ekbaar.devkit.simulation.incidents import AdminAccess, Incident, Incidents
from ekbaar.devkit.simulation.outages import Outages
from ekbaar.devkit.simulation.payout_actions import PayoutActions
from ekbaar.devkit.simulation.shop import Shop

HOME_STATE = "29"
ROUTES = {
    method: [Route(provider="cashfree"), Route(provider="razorpay", priority=2)]
    for method in (Method.UPI_QR, Method.CARD, Method.WALLET)
}

# After the last burst, faults continue while its orders are paid out. The fault-free days then leave time to
# converge, even after a webhook that is three days late or a settlement delayed by a long weekend.
_FAULTY_DAYS_AFTER = 10
_FAULT_FREE_DAYS = 9
_MAX_TRADING_DAYS = 14
_MIN_BUYERS_A_DAY = 30
_BUYERS_IN_A_BURST = 100
_BUYERS_FOR_A_SELLER = 50
_MAX_BURSTS_A_DAY = 5
_PROVIDERS = ("razorpay", "cashfree")
_OUTAGES_SECONDS = (2 * MINUTE, 20 * MINUTE, 3 * HOUR)


def first_day(year: int, month: int) -> date:
    """A run from this day crosses exactly one month's end. Never March's, which the oracle does not model."""
    return date(year, 4 if month == 3 else month, 24)


class Workload:
    def __init__(
        self,
        client: ApiClient,
        fault_rates: FaultRates,
        tasks: TaskGroup,
        buyers: int,
        approvers: Approvers,
        admin: AdminAccess | None = None,
    ) -> None:
        """Incidents are run only if there is an `admin`."""
        self._client = client
        self._fault_rates = fault_rates
        self._tasks = tasks
        self._random = fault_rates.random_for("season")
        self._fee_random = fault_rates.random_for("fees")
        self._buyers = buyers
        self._trading_days = min(1 + buyers // _MIN_BUYERS_A_DAY, _MAX_TRADING_DAYS)
        self._start = start_of_day(day_of(client.now()))
        self._sellers = [_seller(number) for number in range(max(6, buyers // _BUYERS_FOR_A_SELLER))]
        self.shop = Shop(client, fault_rates, tasks)
        self._approvers = approvers
        self._paused = set[str]()
        self._outages = Outages(client)
        self._payout_actions = PayoutActions(client, self._random, self.shop.actions)
        random = fault_rates.random_for("incidents")
        self._incidents = admin and Incidents(
            client, random, self.shop, self._payout_actions, approvers, self._outages, admin
        )
        # Companies, since the oracle does not model an individual's TDS across a month's end.
        numbers = range(len(self._sellers), len(self._sellers) + len(Incident)) if admin else ()
        self._incident_sellers = [Seller(f"s{n}", 1000, HOME_STATE, is_individual=False) for n in numbers]

    async def play(self, events_url: str, inject_host_faults: Callable[[], None]) -> Observations:
        """`inject_host_faults` is called before each busy period, for the environment to add its own faults."""
        subscriber = {"name": "shop", "url": events_url, "is_order_service": True}
        await self._client.post("/subscribers", subscriber)
        await asyncio.gather(*map(self._enrol, self._sellers + self._incident_sellers))
        scripts = [self._tasks.create_task(self._send_buyers(inject_host_faults))]
        if self._incidents:
            scripts.append(self._tasks.create_task(self._incidents.play(self._incident_sellers)))
        faulty_days = self._trading_days + _FAULTY_DAYS_AFTER
        for day in range(1, faulty_days + _FAULT_FREE_DAYS):
            self._fault_rates.are_off = day >= faulty_days
            await self._until(day * DAY + 6 * HOUR)
            await self._import_statement(f"?date={day_of(self._start) + timedelta(days=day - 1)}")
            await self._until(day * DAY + 10 * HOUR - MINUTE)
            self._inject_faults(inject_host_faults)
            await self._until(day * DAY + 15 * HOUR)
            await self._run_back_office()
            if not self._fault_rates.are_off:
                await self._charge_a_fee(f"fee-of-day-{day}")
            if day >= self._trading_days:
                self._add_plain_sales()
        await asyncio.gather(*scripts)
        await self._client.wait(3 * HOUR)
        await self._import_statement("")
        run = await self._client.post("/recon/runs")
        while run["finished_at"] is None:
            await self._client.wait(HOUR)
            run = next(
                each for each in await self._client.list_all("/recon/runs?") if each["id"] == run["id"]
            )
        return await self._observe()

    async def _send_buyers(self, inject_host_faults: Callable[[], None]) -> None:
        bursts = min(-(-self._buyers // _BUYERS_IN_A_BURST) + 3, self._trading_days * _MAX_BURSTS_A_DAY)
        # Some come just before midnight, so that their payments end on another day, or in another month.
        hours = self._random.sample(range(2, self._trading_days * 24 + 1), bursts)
        for number, hour in enumerate(sorted(hours)):
            await self._until(hour * HOUR - MINUTE)
            self._inject_faults(inject_host_faults)
            await self._client.wait(MINUTE - 20)
            # The oracle does not model an individual's TDS across a month's end.
            is_last_month = (self._start + timedelta(hours=hour - 1)).month != self._start.month
            sellers = [each for each in self._sellers if is_last_month or not each.is_individual]
            for _ in range(number, self._buyers, bursts):
                self.shop.add_buyer(sellers)

    def _add_plain_sales(self) -> None:
        """An aggregator settles refunds only out of sales, so some sales must continue."""
        for method in ("upi_intent", "upi_qr"):
            self.shop.add_plain_sale(self._sellers[0], 1_00_000_00 + self._buyers * 50_00, method)

    def _inject_faults(self, inject_host_faults: Callable[[], None]) -> None:
        inject_host_faults()
        random, fault_rates = self._random, self._fault_rates
        if fault_rates.should_inject(Fault.OUTAGE):
            self._tasks.create_task(
                self._outage(random.choice(("http_500", "http_502")), random.choice((0.5, 1)))
            )
        if fault_rates.should_inject(Fault.RATE_LIMIT):
            self._tasks.create_task(self._outage("http_429", 0.5))
        if fault_rates.should_inject(Fault.REFUNDS_REFUSED):
            self._tasks.create_task(self._outage("low_balance", 1, call="refund"))
            self._set_mode("refunds", random.choice(_PROVIDERS), "failure")
        if fault_rates.should_inject(Fault.PAYOUTS_REFUSED):
            self._set_mode("payouts", "razorpay", random.choice(("failure", "pending")))

    def _set_mode(self, product: str, provider: str, outcome: str) -> None:
        self._tasks.create_task(
            self._client.control(f"{product}/mode", provider=provider, outcome=outcome, times=2)
        )

    async def _outage(self, fault: str, rate: float, call: str = "any") -> None:
        provider, seconds = self._random.choice(_PROVIDERS), self._random.choice(_OUTAGES_SECONDS)
        await self._outages.run_for(provider, call, fault, rate, seconds)

    async def _run_back_office(self) -> None:
        client, random, actions = self._client, self._random, self.shop.actions
        staged = {seller.id for seller in self._incident_sellers}
        for payout in await client.list_all("/payouts?status=PENDING"):
            if payout["seller_id"] not in staged and not self._fault_rates.are_off and random.random() < 0.3:
                await self._payout_actions.cancel(payout)
            outcome = "success" if self._fault_rates.are_off else random.choice(("success", "failure"))
            await client.control("payouts/settle", reference=payout["id"], outcome=outcome)
        if not self._fault_rates.are_off:
            for payout in (await client.get("/payouts?status=PAID&limit=2"))["items"]:
                if random.random() < 0.2:
                    actions["a bank returns a payout"] += await client.control(
                        "payouts/return", reference=payout["id"]
                    )
            if random.random() < 0.3:
                actions["a seller changes its account"] += 1
                await self._payout_actions.add_account(random.choice(self._sellers))
            if random.random() < 0.3:
                await self._pause_for_a_day(random.choice(self._sellers))
        cases = await client.list_all("/cases?status=open")
        unpayable = {case["subject"] for case in cases if case["kind"].startswith("bank_account_")}
        await asyncio.gather(
            *(
                self._payout_actions.add_account(each)
                for each in self._sellers + self._incident_sellers
                if each.id in unpayable
            )
        )
        for case in cases:
            if case["kind"] == "payout_run_large":
                await self._approvers.approve("large_run", run_id=case["subject"])

    async def _charge_a_fee(self, key: str) -> None:
        random, actions = self._fee_random, self.shop.actions
        seller = random.choice(self._sellers)
        kind, paise = random.choice(("advertising", "logistics", "penalty")), random.randrange(5_00, 300_00)
        path, body = f"/sellers/{seller.id}/fees", {"kind": kind, "amount_paise": paise, "description": key}
        replies = await asyncio.gather(*(self._client.api("POST", path, body, key) for _ in range(2)))
        charged = next(filter(None, replies))
        seller.fees.append(fee := Fee(kind, paise, datetime.fromisoformat(charged["created_at"])))
        actions["a fee is sent twice"] += 1
        if random.random() < 0.2:
            given_back = await self._client.post(f"/fees/{charged['id']}/reverse")
            fee.reversed_at = datetime.fromisoformat(given_back["reversed_at"])
            actions["a fee is reversed"] += 1

    async def _pause_for_a_day(self, seller: Seller) -> None:
        async def resume(pause: PayoutBlock) -> None:
            await self._client.wait(DAY - 3 * HOUR)
            await self._payout_actions.resume(pause)
            self._paused.remove(seller.id)

        if seller.id not in self._paused:
            self._paused.add(seller.id)
            self.shop.actions["a seller is paused for a day"] += 1
            self._tasks.create_task(resume(await self._payout_actions.pause(seller)))

    async def _enrol(self, seller: Seller) -> None:
        details: dict[str, object] = {"name": f"Seller {seller.id}", "commission_bps": seller.commission_bps}
        if seller.state:
            gstin = f"{seller.state}ZZZ{'P' if seller.is_individual else 'C'}Z{int(seller.id[1:]) + 1:04}Z1Z"
            details["gstin"] = gstin + check_character(gstin)
        if seller in self._sellers[2::3]:
            details["payout_terms"] = {"weekdays": ["mon", "thu"], "reserve_bps": 1000, "reserve_days": 3}
        await self._client.call_ok("PUT", f"/sellers/{seller.id}", details)
        await self._payout_actions.add_account(seller)

    async def _import_statement(self, query: str) -> None:
        await self._client.post("/recon/files", await self._client.download(f"files/bank{query}"))

    async def _until(self, seconds: float) -> None:
        time: datetime = self._start + timedelta(seconds=seconds)
        await self._client.environment.sleep(max((time - self._client.now()).total_seconds(), 0))

    async def _observe(self) -> Observations:
        client = self._client
        books = await client.environment.to_sandbox("GET", "/control/books", b"")
        transfers = await client.environment.to_sandbox("GET", "/control/payouts", b"")
        payouts = await client.list_all("/payouts?")
        return Observations(
            at=client.now(),
            home_state=HOME_STATE,
            sellers=self._sellers + self._incident_sellers,
            blocks=self._payout_actions.blocks,
            cancelled=self._payout_actions.cancelled,
            transfers=transfers.json["items"],
            orders=self.shop.orders,
            books=books.json,
            statement_csv=(await client.download("files/bank")).decode(),
            checkouts={each["id"]: each for each in await client.list_all("/checkouts?")},
            payouts=payouts,
            payout_lines={
                each["id"]: await client.list_all(f"/payouts/{each['id']}/lines?") for each in payouts
            },
            open_cases=await client.list_all("/cases?status=open"),
            seller_balances={
                seller.id: await client.get(f"/sellers/{seller.id}/balance")
                for seller in self._sellers + self._incident_sellers
            },
            ledger_paise={
                account: (await client.get(f"/ledger/accounts/{account}"))["balance_paise"]
                for account in ("bank:main", "suspense")
            },
        )


def _seller(number: int) -> Seller:
    state = (HOME_STATE, "27", "07", HOME_STATE, None)[number % 5]
    return Seller(f"s{number}", 500 + number * 137 % 1500, state, is_individual=number % 5 == 3)

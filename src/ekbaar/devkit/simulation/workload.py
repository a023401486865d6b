"""A month in a marketplace's life: crowds of buyers, bad spells at the aggregators, and the back office's rounds."""

import asyncio
from asyncio import TaskGroup
from collections.abc import Callable
from datetime import date, datetime, timedelta

from ekbaar.core.clock import day_of, start_of_day
from ekbaar.core.methods import Method
from ekbaar.core.settings import Route
from ekbaar.devkit.oracle.observations import Evidence, Seller, Stoppage
from ekbaar.devkit.simulation.approvers import Staff
from ekbaar.devkit.simulation.environment import DAY, HOUR, MINUTE, Caller
from ekbaar.devkit.simulation.fault_rates import Fault, Luck
from ekbaar.devkit.simulation.incidents import Backstage, Incident, Incidents
from ekbaar.devkit.simulation.outages import Outages
from ekbaar.devkit.simulation.payout_actions import Payees
from ekbaar.devkit.simulation.shop import Shop
from ekbaar.sellers.identifiers import check_character

HOME_STATE = "29"
ROUTES = {
    method: [Route(provider="cashfree"), Route(provider="razorpay", priority=2)]
    for method in (Method.UPI_QR, Method.CARD, Method.WALLET)
}

# After the last crowd, faults go on while its orders are paid out. Then all that they left undone has time to
# come right: a webhook that is three days late, and a settlement held up by a long weekend.
_STORMY_DAYS_AFTER = 10
_CALM_DAYS = 9
_MOST_TRADING_DAYS = 14
_LEAST_BUYERS_A_DAY = 30
_BUYERS_IN_A_CROWD = 100
_BUYERS_FOR_A_SELLER = 50
_MOST_CROWDS_A_DAY = 5
_PROVIDERS = ("razorpay", "cashfree")
_SPELLS_SECONDS = (2 * MINUTE, 20 * MINUTE, 3 * HOUR)


def first_day(year: int, month: int) -> date:
    """A season that starts here meets one month's end and no second. Not March's, which the judge cannot work out."""
    return date(year, 4 if month == 3 else month, 24)


class Season:
    def __init__(
        self,
        caller: Caller,
        luck: Luck,
        tasks: TaskGroup,
        buyers: int,
        staff: Staff,
        backstage: Backstage | None = None,
    ) -> None:
        """Incidents are played only in a world that has a `backstage`."""
        self._caller = caller
        self._luck = luck
        self._tasks = tasks
        self._dice = luck.of("season")
        self._buyers = buyers
        self._trading_days = min(1 + buyers // _LEAST_BUYERS_A_DAY, _MOST_TRADING_DAYS)
        self._start = start_of_day(day_of(caller.world.now()))
        self._sellers = [_seller(number) for number in range(max(6, buyers // _BUYERS_FOR_A_SELLER))]
        self.shop = Shop(caller, luck, tasks)
        self._staff = staff
        self._paused = set[str]()
        self._outages = Outages(caller)
        self._payees = Payees(caller, self._dice, self.shop.deeds)
        self._incidents = backstage and Incidents(
            caller, luck.of("incidents"), self.shop, self._payees, staff, self._outages, backstage
        )
        # Companies, since the judge does not know what a month's end does to an individual's TDS.
        numbers = range(len(self._sellers), len(self._sellers) + len(Incident)) if backstage else ()
        self._cast = [Seller(f"s{number}", 1000, HOME_STATE, is_individual=False) for number in numbers]

    async def play(self, events_url: str, upset: Callable[[], None]) -> Evidence:
        """`upset` is called when much is about to happen, for the world to add faults of its own."""
        subscriber = {"name": "shop", "url": events_url, "is_order_service": True}
        await self._caller.must("POST", "/subscribers", subscriber)
        await asyncio.gather(*map(self._enrol, self._sellers + self._cast))
        stories = [self._tasks.create_task(self._send_crowds(upset))]
        if self._incidents:
            stories.append(self._tasks.create_task(self._incidents.play(self._cast)))
        stormy_days = self._trading_days + _STORMY_DAYS_AFTER
        for day in range(1, stormy_days + _CALM_DAYS):
            self._luck.is_calm = day >= stormy_days
            await self._until(day * DAY + 6 * HOUR)
            await self._import_statement(f"?date={day_of(self._start) + timedelta(days=day - 1)}")
            await self._until(day * DAY + 10 * HOUR - MINUTE)
            self._brew_trouble(upset)
            await self._until(day * DAY + 15 * HOUR)
            await self._see_to_sellers()
            if day >= self._trading_days:
                self._sell_plainly()
        await asyncio.gather(*stories)
        await self._caller.wait(3 * HOUR)
        await self._import_statement("")
        run = await self._caller.must("POST", "/recon/runs")
        while run["finished_at"] is None:
            await self._caller.wait(HOUR)
            run = next(each for each in await self._caller.every("/recon/runs?") if each["id"] == run["id"])
        return await self._gather_evidence()

    async def _send_crowds(self, upset: Callable[[], None]) -> None:
        crowds = min(-(-self._buyers // _BUYERS_IN_A_CROWD) + 3, self._trading_days * _MOST_CROWDS_A_DAY)
        # Some come just before midnight, so that their payments end on another day, or in another month.
        hours = self._dice.sample(range(2, self._trading_days * 24 + 1), crowds)
        for number, hour in enumerate(sorted(hours)):
            await self._until(hour * HOUR - MINUTE)
            self._brew_trouble(upset)
            await self._caller.wait(MINUTE - 20)
            # The judge does not know what a month's end does to an individual's TDS.
            is_last_month = (self._start + timedelta(hours=hour - 1)).month != self._start.month
            sellers = [each for each in self._sellers if is_last_month or not each.is_individual]
            for _ in range(number, self._buyers, crowds):
                self.shop.admit(sellers)

    def _sell_plainly(self) -> None:
        """An aggregator settles refunds only out of sales, so trade never quite stops."""
        for method in ("upi_intent", "upi_qr"):
            self.shop.sell_plainly(self._sellers[0], 1_00_000_00 + self._buyers * 50_00, method)

    def _brew_trouble(self, upset: Callable[[], None]) -> None:
        upset()
        dice, luck = self._dice, self._luck
        if luck.strikes(Fault.OUTAGE):
            self._tasks.create_task(self._spell(dice.choice(("http_500", "http_502")), dice.choice((0.5, 1))))
        if luck.strikes(Fault.RATE_LIMIT):
            self._tasks.create_task(self._spell("http_429", 0.5))
        if luck.strikes(Fault.REFUNDS_REFUSED):
            self._tasks.create_task(self._spell("low_balance", 1, call="refund"))
            self._set_mode("refunds", dice.choice(_PROVIDERS), "failure")
        if luck.strikes(Fault.PAYOUTS_REFUSED):
            self._set_mode("payouts", "razorpay", dice.choice(("failure", "pending")))

    def _set_mode(self, product: str, provider: str, outcome: str) -> None:
        self._tasks.create_task(
            self._caller.control(f"{product}/mode", provider=provider, outcome=outcome, times=2)
        )

    async def _spell(self, fault: str, rate: float, call: str = "any") -> None:
        provider, seconds = self._dice.choice(_PROVIDERS), self._dice.choice(_SPELLS_SECONDS)
        await self._outages.spell(provider, call, fault, rate, seconds)

    async def _see_to_sellers(self) -> None:
        caller, dice, deeds = self._caller, self._dice, self.shop.deeds
        staged = {seller.id for seller in self._cast}
        for payout in await caller.every("/payouts?status=PENDING"):
            if payout["seller_id"] not in staged and not self._luck.is_calm and dice.random() < 0.3:
                await self._payees.cancel(payout)
            outcome = "success" if self._luck.is_calm else dice.choice(("success", "failure"))
            await caller.control("payouts/settle", reference=payout["id"], outcome=outcome)
        if not self._luck.is_calm:
            for payout in (await caller.must("GET", "/payouts?status=PAID&limit=2"))["items"]:
                if dice.random() < 0.2:
                    deeds["a bank returns a payout"] += await caller.control(
                        "payouts/return", reference=payout["id"]
                    )
            if dice.random() < 0.3:
                deeds["a seller changes its account"] += 1
                await self._payees.give_account(dice.choice(self._sellers))
            if dice.random() < 0.3:
                await self._pause_for_a_day(dice.choice(self._sellers))
        cases = await caller.every("/cases?status=open")
        unpayable = {case["subject"] for case in cases if case["kind"].startswith("bank_account_")}
        await asyncio.gather(
            *(self._payees.give_account(each) for each in self._sellers + self._cast if each.id in unpayable)
        )
        for case in cases:
            if case["kind"] == "payout_run_large":
                await self._staff.approve("large_run", run_id=case["subject"])

    async def _pause_for_a_day(self, seller: Seller) -> None:
        async def resume(pause: Stoppage) -> None:
            await self._caller.wait(DAY - 3 * HOUR)
            await self._payees.resume(pause)
            self._paused.remove(seller.id)

        if seller.id not in self._paused:
            self._paused.add(seller.id)
            self.shop.deeds["a seller is paused for a day"] += 1
            self._tasks.create_task(resume(await self._payees.pause(seller)))

    async def _enrol(self, seller: Seller) -> None:
        details: dict[str, object] = {"name": f"Seller {seller.id}", "commission_bps": seller.commission_bps}
        if seller.state:
            gstin = f"{seller.state}ZZZ{'P' if seller.is_individual else 'C'}Z{int(seller.id[1:]) + 1:04}Z1Z"
            details["gstin"] = gstin + check_character(gstin)
        await self._caller.must("PUT", f"/sellers/{seller.id}", details)
        await self._payees.give_account(seller)

    async def _import_statement(self, query: str) -> None:
        await self._caller.must("POST", "/recon/files", await self._caller.download(f"files/bank{query}"))

    async def _until(self, seconds: float) -> None:
        time: datetime = self._start + timedelta(seconds=seconds)
        await self._caller.world.sleep(max((time - self._caller.world.now()).total_seconds(), 0))

    async def _gather_evidence(self) -> Evidence:
        caller = self._caller
        books = await caller.world.to_sandbox("GET", "/control/books", b"")
        transfers = await caller.world.to_sandbox("GET", "/control/payouts", b"")
        return Evidence(
            home_state=HOME_STATE,
            sellers=self._sellers + self._cast,
            stoppages=self._payees.stoppages,
            cancelled=self._payees.cancelled,
            transfers=transfers.json["items"],
            orders=self.shop.orders,
            books=books.json,
            statement_csv=(await caller.download("files/bank")).decode(),
            checkouts={each["id"]: each for each in await caller.every("/checkouts?")},
            payouts=await caller.every("/payouts?"),
            open_cases=await caller.every("/cases?status=open"),
            seller_balances={
                seller.id: await caller.must("GET", f"/sellers/{seller.id}/balance")
                for seller in self._sellers + self._cast
            },
            ledger_paise={
                account: (await caller.must("GET", f"/ledger/accounts/{account}"))["balance_paise"]
                for account in ("bank:main", "suspense")
            },
        )


def _seller(number: int) -> Seller:
    state = (HOME_STATE, "27", "07", HOME_STATE, None)[number % 5]
    return Seller(f"s{number}", 500 + number * 137 % 1500, state, is_individual=number % 5 == 3)

"""Some weeks of a marketplace: bursts of buyers, outages at the aggregators, and the staff's daily routine."""

import asyncio
from asyncio import TaskGroup
from collections.abc import Awaitable, Callable
from datetime import date, datetime, timedelta

from ekbaar.core.clock import day_of, next_month, start_of_day
from ekbaar.core.methods import Method
from ekbaar.core.settings import Route
from ekbaar.devkit.oracle.observations import Cause, Observations, Seller, Terms
from ekbaar.devkit.simulation.admin import AdminAccess
from ekbaar.devkit.simulation.approvers import Approvers
from ekbaar.devkit.simulation.back_office import BackOffice
from ekbaar.devkit.simulation.bank_files import BankFileChannel
from ekbaar.devkit.simulation.carts import HOME_STATE, ordinary_seller, plain_item, seller_request
from ekbaar.devkit.simulation.environment import DAY, HOUR, MINUTE, ApiClient
from ekbaar.devkit.simulation.fault_rates import Fault, FaultRates
from ekbaar.devkit.simulation.finance import Finance
from ekbaar.devkit.simulation.incidents import Incident, Incidents, seller_for
from ekbaar.devkit.simulation.marketplace import Marketplace
from ekbaar.devkit.simulation.outages import Outages
from ekbaar.devkit.simulation.payout_actions import PAUSE_REASON, PayoutActions
from ekbaar.devkit.simulation.payout_channels import PayoutChannel, ProviderChannel
from ekbaar.devkit.simulation.restores import Restore
from ekbaar.devkit.simulation.shop import Shop
from ekbaar.devkit.simulation.sweep import sweep
from ekbaar.devkit.simulation.variants import Script, Variant

ROUTES = {
    method: [Route(provider="cashfree"), Route(provider="razorpay", priority=2)]
    for method in (Method.UPI_QR, Method.CARD, Method.WALLET)
}

# After the last burst, faults continue while its orders are paid out, and until every script has ended. The fault-free
# days then leave time to converge, even after a webhook that is three days late or a long weekend.
_FAULTY_DAYS_AFTER = 10
_FAULT_FREE_DAYS = 9
_MAX_TRADING_DAYS = 14
_MIN_BUYERS_A_DAY = 30
_BUYERS_IN_A_BURST = 100
_BUYERS_FOR_A_SELLER = 50
_MAX_BURSTS_A_DAY = 5
_PROVIDERS = ("razorpay", "cashfree")
_OUTAGES_SECONDS = (2 * MINUTE, 20 * MINUTE, 3 * HOUR)
_LOCK_FROM_DAY = 4  # of the next month

# What takes the place of a morning's import, given the day that the statement is for.
_Morning = Callable[[date], Awaitable[None]]


def first_day(year: int, month: int) -> date:
    """A run from this day crosses that month's end."""
    return date(year, month, 24)


class Workload:
    def __init__(
        self,
        client: ApiClient,
        fault_rates: FaultRates,
        tasks: TaskGroup,
        buyers: int,
        approvers: Approvers,
        admin: AdminAccess | None = None,
        variant: Variant | None = None,
    ) -> None:
        """With no `admin` there is only the trade and the daily routine: no script, lock or final sweep."""
        self._client = client
        self._fault_rates = fault_rates
        self._tasks = tasks
        self._admin = admin
        self._random = fault_rates.random_for("season")
        self._buyers = buyers
        self._trading_days = min(1 + buyers // _MIN_BUYERS_A_DAY, _MAX_TRADING_DAYS)
        self._first_day = day_of(client.now())
        self._variant = variant = variant or Variant(first_day=self._first_day)
        self._sellers = [ordinary_seller(number) for number in range(max(6, buyers // _BUYERS_FOR_A_SELLER))]
        self._everyone = list(self._sellers)
        self._stage = asyncio.Lock()
        self._outages = Outages(client, fault_rates)
        self.shop = shop = Shop(client, fault_rates, tasks)
        channel: PayoutChannel = (
            BankFileChannel(variant.bank, client, fault_rates, approvers, shop.actions)
            if variant.bank
            else ProviderChannel(
                variant.payout_provider,
                client,
                fault_rates,
                fault_rates.random_for("provider"),
                self._outages,
            )
        )
        payouts = PayoutActions(client, self._random, shop.actions)
        self._marketplace = Marketplace(client, fault_rates, tasks, shop, approvers, payouts, channel)
        self._finance = Finance(client, fault_rates, approvers, variant, shop.actions)
        self._back_office = BackOffice(self._marketplace, self._sellers, self._everyone)
        if admin is None:  # Real processes may be killed at any moment, with any call in flight.
            for cause in Cause.KILLS, Cause.PENNY_DROP_LOST:
                fault_rates.record(cause, client.now())

    async def play(self, events_url: str, inject_host_faults: Callable[[], None]) -> Observations:
        """`inject_host_faults` is called before each busy period, for the environment to add its own faults."""
        client, admin = self._client, self._admin
        await client.post("/subscribers", {"name": "shop", "url": events_url, "is_order_service": True})
        for provider in self._variant.hosted_upi:
            await client.control("quirks", provider=provider, upi_disabled=True)
        await asyncio.gather(*(self._enrol(*each) for each in enumerate(self._sellers)))
        scripts = [self._tasks.create_task(self._send_buyers(inject_host_faults))]
        mornings: list[tuple[int, _Morning]] = []
        if admin:
            scripts += await self._start_scripts(admin)
            mornings = await self._plan_mornings(admin)

        day, quiet_days, was_busy = 0, 0, True
        while quiet_days < _FAULT_FREE_DAYS - 1 or was_busy:
            day, was_busy = day + 1, self.shop.is_busy
            is_over = not mornings and all(each.done() for each in scripts)
            self._fault_rates.are_off = is_over and day >= self._trading_days + _FAULTY_DAYS_AFTER
            quiet_days += self._fault_rates.are_off
            await self._until(day * DAY + 6 * HOUR)
            yesterday = self._first_day + timedelta(days=day - 1)
            if mornings and mornings[0][0] <= day and not self._stage.locked():
                async with self._stage:
                    await mornings.pop(0)[1](yesterday)
            else:
                await self._finance.import_statements(yesterday)
            await self._play_day(day, inject_host_faults)

        await client.wait(3 * HOUR)
        if admin:
            await self._close_the_books(admin)
        await self._finance.import_statements()
        await self._finance.reconcile()
        return await self._observe()

    async def _play_day(self, day: int, inject_host_faults: Callable[[], None]) -> None:
        await self._until(day * DAY + 10 * HOUR - MINUTE)
        self._inject_faults(inject_host_faults)
        await self._until(day * DAY + 15 * HOUR)
        await self._back_office.work(day)
        today = day_of(self._client.now())
        if self._admin and today.month != self._first_day.month and today.day >= _LOCK_FROM_DAY:
            await self._finance.lock_last_month(may_wait=True)
        if day >= self._trading_days:
            # An aggregator settles refunds only out of sales, so some sales must continue.
            for method in ("upi_intent", "upi_qr"):
                order = self.shop.plain_order(
                    [plain_item(self._sellers[0], 1_00_000_00 + self._buyers * 50_00)]
                )
                self._tasks.create_task(self.shop.buy(order, method))

    async def _start_scripts(self, admin: AdminAccess) -> list[asyncio.Task[None]]:
        wanted, start, scripts = self._variant.scripts, self._tasks.create_task, []
        if Script.INCIDENTS in wanted:
            incidents = Incidents(
                self._marketplace, admin, self._fault_rates.random_for("incidents"), self._stage
            )
            scripts.append(start(incidents.play(await self._add_sellers(*map(seller_for, Incident)))))
        if Script.APPROVALS in wanted:
            (seller,) = await self._add_sellers(
                Seller("by_hand", 800, "27", terms=Terms(minimum_paise=10_000_00))
            )
            await self._finance.change_the_rate_of_tds()
            scripts.append(start(self._back_office.play_approvals(seller)))
        if Script.MONTH_END in wanted:
            sellers = Seller("individual", 900, "07", is_individual=True), Seller("company", 900, "27")
            scripts.append(start(self._sell_across_the_month_end(*await self._add_sellers(*sellers))))
        if self._variant.paying_account != "main":
            await self._finance.top_up_the_wallet()
        return scripts

    async def _plan_mornings(self, admin: AdminAccess) -> list[tuple[int, _Morning]]:
        """Each with the first day on which it may happen."""
        mornings: list[tuple[int, _Morning]] = []
        last_day = self._trading_days + _FAULTY_DAYS_AFTER
        if Script.WRONG_STATEMENT in self._variant.scripts:
            mornings.append(
                (self._random.randint(min(4, last_day), last_day), self._import_a_wrong_statement)
            )
        if self._variant.has_restore:
            (seller,) = await self._add_sellers(Seller("restored", 1200, "07"))
            restore = Restore(self._marketplace, admin, seller, self._everyone)

            async def import_and_restore(day: date) -> None:
                await self._finance.import_statements(day)
                await restore.play()

            mornings.append((self._random.randint(min(2, last_day), last_day), import_and_restore))
        return sorted(mornings, key=lambda each: each[0])

    async def _sell_across_the_month_end(self, seller: Seller, company: Seller) -> None:
        """An individual passes the threshold of TDS, and it and a company have a return in the next month or year."""
        shop, random = self.shop, self._fault_rates.random_for("month end")
        carts = [
            [plain_item(each, random.randrange(2_51_000_00, 3_00_000_00), 1)] for each in (seller, seller)
        ]
        carts.append([plain_item(company, random.randrange(5_000_00, 9_000_00), 1)])
        orders = [each for each in await asyncio.gather(*map(shop.sell, carts)) if each]
        await asyncio.gather(*map(shop.deliver, orders))
        await self._until((next_month(self._first_day) - self._first_day).days * DAY + 12 * HOUR)
        for order in orders[1:]:
            await shop.refund(order, order.total_paise // random.choice((4, 10)))

    async def _import_a_wrong_statement(self, day: date) -> None:
        """The seller whose payout it shows as returned is paused meanwhile, or a run would pay it again."""
        client, payouts, paused = self._client, self._marketplace.payouts, self._back_office.paused
        sellers = {each.id: each for each in self._sellers if each.id not in paused}
        paid = [
            each
            for each in await client.list_all("/payouts?status=PAID")
            if each["seller_id"] in sellers
            and each["utr"]
            and day_of(datetime.fromisoformat(each["sent_at"])) < day
        ]
        pause = await payouts.pause(sellers[paid[0]["seller_id"]]) if paid else None
        await self._finance.import_a_wrong_statement(day, paid[0] if paid else None)
        if pause:
            await payouts.resume(pause)
        for each in await client.list_all("/payout-pauses?"):
            if each["reason"] != PAUSE_REASON:
                await client.post("/payouts/resume", {"seller_id": None if each["id"] == "*" else each["id"]})

    async def _close_the_books(self, admin: AdminAccess) -> None:
        """Every host rests until the month has ended, so that all of the run's trade is invoiced and trued up."""
        now = self._client.now()
        seconds = (start_of_day(next_month(day_of(now))) - now).total_seconds() + 11 * HOUR
        admin.cluster.take_all_down(seconds)
        await self._client.environment.sleep(seconds)
        await admin.cluster.run_housekeeping()
        await self._finance.import_statements()
        await self._finance.reconcile()
        await self._finance.lock_last_month(may_wait=False)
        await sweep(self._marketplace, self._everyone)

    async def _send_buyers(self, inject_host_faults: Callable[[], None]) -> None:
        bursts = min(-(-self._buyers // _BUYERS_IN_A_BURST) + 3, self._trading_days * _MAX_BURSTS_A_DAY)
        # Some come just before midnight, so that their payments end on another day, or in another month.
        hours = self._random.sample(range(2, self._trading_days * 24 + 1), bursts)
        for number, hour in enumerate(sorted(hours)):
            await self._until(hour * HOUR - MINUTE)
            self._inject_faults(inject_host_faults)
            await self._client.wait(MINUTE - 20)
            for _ in range(number, self._buyers, bursts):
                self.shop.add_buyer(self._sellers)

    def _inject_faults(self, inject_host_faults: Callable[[], None]) -> None:
        inject_host_faults()
        random, fault_rates, start = self._random, self._fault_rates, self._tasks.create_task
        if fault_rates.should_inject(Fault.OUTAGE):
            start(self._outage(random.choice(("http_500", "http_502")), random.choice((0.5, 1))))
        if fault_rates.should_inject(Fault.RATE_LIMIT):
            start(self._outage("http_429", 0.5))
        if fault_rates.should_inject(Fault.REFUNDS_REFUSED):
            start(self._outage("low_balance", 1, call="refund"))
            provider = random.choice(_PROVIDERS)
            fault_rates.record(Cause.REFUND_FAILS, self._client.now(), provider)
            start(self._client.control("refunds/mode", provider=provider, outcome="failure", times=2))
        if fault_rates.should_inject(Fault.PAYOUTS_REFUSED):
            start(self._marketplace.channel.misbehave())

    async def _outage(self, fault: str, rate: float, call: str = "any") -> None:
        provider, seconds = self._random.choice(_PROVIDERS), self._random.choice(_OUTAGES_SECONDS)
        await self._outages.run_for(provider, call, fault, rate, seconds)

    async def _add_sellers(self, *sellers: Seller) -> list[Seller]:
        numbered = list(enumerate(sellers, start=len(self._everyone)))
        self._everyone += sellers
        await asyncio.gather(*(self._enrol(*each) for each in numbered))
        return list(sellers)

    async def _enrol(self, number: int, seller: Seller) -> None:
        await self._client.call_ok("PUT", f"/sellers/{seller.id}", seller_request(seller, number))
        await self._marketplace.payouts.add_account(seller)

    async def _until(self, seconds: float) -> None:
        time = start_of_day(self._first_day) + timedelta(seconds=seconds)
        await self._client.environment.sleep(max((time - self._client.now()).total_seconds(), 0))

    async def _observe(self) -> Observations:
        client, finance, marketplace = self._client, self._finance, self._marketplace
        payouts = await client.list_all("/payouts?")
        return Observations(
            at=client.now(),
            home_state=HOME_STATE,
            payout_api=self._variant.payout_api,
            sellers=self._everyone,
            orders=self.shop.orders,
            blocks=marketplace.payouts.blocks,
            cancelled=marketplace.payouts.cancelled,
            granted_paise=self._back_office.granted_paise,
            tds_changes_bps=finance.tds_changes_bps,
            locked_through=finance.locked_through,
            is_swept=self._admin is not None,
            injections=self._fault_rates.injections + await finance.days_with_no_settlement(self._first_day),
            transfers=await marketplace.channel.transfers(),
            books=(await client.read("books")).json,
            statements_csv={each: (await finance.statement(each)).decode() for each in finance.accounts},
            checkouts={each["id"]: each for each in await client.list_all("/checkouts?")},
            payouts=payouts,
            payout_lines={
                each["id"]: await client.list_all(f"/payouts/{each['id']}/lines?") for each in payouts
            },
            payout_runs=await client.list_all("/payout-runs?"),
            tds_entries=await client.list_all("/ledger/accounts/tds_payable/statement?"),
            invoices=await client.list_all("/invoices?"),
            cases=[
                *await client.list_all("/cases?status=open"),
                *await client.list_all("/cases?status=closed"),
            ],
            seller_balances={
                each.id: await client.get(f"/sellers/{each.id}/balance") for each in self._everyone
            },
            ledger_paise={
                each["account"]: each["balance_paise"] for each in await client.list_all("/ledger/accounts?")
            },
        )

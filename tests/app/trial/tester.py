"""A trial against the sandbox, with a person who does as it asks."""

import json
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from ekbaar.app.trial.run import Trial, make_plan
from ekbaar.app.trial.server import run_server
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from tests.providers.connectors.sandbox_fakes import SandboxGateway, SandboxPayouts

GOOD_ACCOUNT, DEAD_ACCOUNT = "50100234567891", "50100234567892"


@dataclass
class Person:
    """`answers` has what they say in place of acting, by the name of the step."""

    twin: SandboxGateway
    folder: object
    clock: object
    answers: dict = field(default_factory=dict)
    told: list = field(default_factory=list)

    def show(self, words):
        self.told.append(words)

    async def answer(self, step):
        if page := re.match(r"Open (\S+)", step.prompt):
            async with self.twin.http.get(page[1], raise_for_status=True) as response:
                html = await response.text()
        await self.twin.catch_up()
        if step.name in self.answers:
            return self.answers[step.name]
        twin, reference = self.twin, step.reference
        match step.name:
            case "pay":
                await twin.pay(reference, "success")
            case "pay_twice":
                await twin.pay(reference, "success")
                await twin.control("pay", reference=reference, outcome="success", again=True)
            case "save_card":
                await twin.pay_and_save_card(
                    reference, json.loads(re.search(r"const fields = (.*);", html)[1])
                )
            case "decline":
                await twin.pay(reference, "declined")
            case "empty_balance":
                await twin.set("faults", call="refund", fault="low_balance", times=1)
            case "top_up":
                self.clock.skipped += timedelta(minutes=61)
            case "dispute":
                await twin.dispute(reference, "open")
            case "finish_payout":
                await twin.control("payouts/settle", reference=reference, outcome="success")
            case "return_payout":
                await twin.control("payouts/return", reference=reference)
        await twin.catch_up()
        return True

    async def enter(self, step):
        await self.twin.catch_up()
        if step.name in self.answers:
            return self.answers[step.name].pop(0)
        if step.name == "report":
            return str(await self.twin.download_report(self.folder))
        await self.twin.control("bank-accounts", account_number=DEAD_ACCOUNT, status="invalid")
        return f"{GOOD_ACCOUNT if step.name == 'good_account' else DEAD_ACCOUNT} HDFC0000053"


class Clock:
    skipped = timedelta()

    def now(self):
        return datetime.now(UTC) + self.skipped


@dataclass
class Bench:
    twin: SandboxGateway
    person: Person
    site: object
    clock: Clock

    def sections(self, **changes):
        payouts = SandboxPayouts(self.twin.name, self.twin.sandbox, self.twin.http)
        return {
            "providers": {self.twin.name: self.twin.settings | changes},
            "payout_providers": {self.twin.name: payouts.settings | changes},
        }

    async def run(self, *flows, settings=None, **changes):
        """The results by check. Where a gateway and its payouts have a check of one name, the latter's."""
        plan = make_plan(settings or Settings(**self.sections(**changes)), flows=flows)
        trial = Trial(plan, self.person, self.site, Runtime(self.clock), wait_seconds=0)
        await trial.run()
        self.results = trial.results
        return {result.check: result for result in trial.results}

    async def pass_days(self, days):
        self.clock.skipped += timedelta(days=days)
        await self.twin.catch_up()


@asynccontextmanager
async def open_bench(name, folder):
    clock = Clock()
    async with (
        run_server(0, None) as site,
        SandboxGateway.running(name, clock, f"{site.url}/v1/webhooks/{name}") as twin,
    ):
        yield Bench(twin, Person(twin, folder, clock), site, clock)

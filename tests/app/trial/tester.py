"""A trial against the sandbox, with a scripted user who does as it asks."""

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
class ScriptedUser:
    """`answers` has what they say in place of acting, by the name of the step."""

    fake: SandboxGateway
    folder: object
    clock: object
    answers: dict = field(default_factory=dict)
    shown: list = field(default_factory=list)

    def show(self, text):
        self.shown.append(text)

    async def answer(self, step):
        if page := re.match(r"Open (\S+)", step.prompt):
            async with self.fake.http.get(page[1], raise_for_status=True) as response:
                html = await response.text()
        await self.fake.run_due()
        if step.name in self.answers:
            return self.answers[step.name]
        fake, reference = self.fake, step.reference
        match step.name:
            case "pay":
                await fake.pay(reference, "success")
            case "pay_twice":
                await fake.pay(reference, "success")
                await fake.control("pay", reference=reference, outcome="success", again=True)
            case "save_card":
                await fake.pay_and_save_card(
                    reference, json.loads(re.search(r"const fields = (.*);", html)[1])
                )
            case "decline":
                await fake.pay(reference, "declined")
            case "empty_balance":
                await fake.set("faults", call="refund", fault="low_balance", times=1)
            case "top_up":
                self.clock.skipped += timedelta(minutes=61)
            case "dispute":
                await fake.dispute(reference, "open")
            case "finish_payout":
                await fake.control("payouts/settle", reference=reference, outcome="success")
            case "return_payout":
                await fake.control("payouts/return", reference=reference)
        await fake.run_due()
        return True

    async def enter(self, step):
        await self.fake.run_due()
        if step.name in self.answers:
            return self.answers[step.name].pop(0)
        if step.name == "report":
            return str(await self.fake.download_report(self.folder))
        await self.fake.control("bank-accounts", account_number=DEAD_ACCOUNT, status="invalid")
        return f"{GOOD_ACCOUNT if step.name == 'good_account' else DEAD_ACCOUNT} HDFC0000053"


class Clock:
    skipped = timedelta()

    def now(self):
        return datetime.now(UTC) + self.skipped


@dataclass
class SandboxTrial:
    fake: SandboxGateway
    user: ScriptedUser
    server: object
    clock: Clock

    def sections(self, **changes):
        payouts = SandboxPayouts(self.fake.name, self.fake.sandbox, self.fake.http)
        return {
            "providers": {self.fake.name: self.fake.settings | changes},
            "payout_providers": {self.fake.name: payouts.settings | changes},
        }

    async def run(self, *flows, settings=None, **changes):
        """The results by check. Where a gateway and its payouts have a check of one name, the latter's."""
        plan = make_plan(settings or Settings(**self.sections(**changes)), flows=flows)
        trial = Trial(plan, self.user, self.server, Runtime(self.clock), wait_seconds=0)
        await trial.run()
        self.results = trial.results
        return {result.check: result for result in trial.results}

    async def pass_days(self, days):
        self.clock.skipped += timedelta(days=days)
        await self.fake.run_due()


@asynccontextmanager
async def open_trial(name, folder):
    clock = Clock()
    async with (
        run_server(0, None) as server,
        SandboxGateway.running(name, clock, f"{server.url}/v1/webhooks/{name}") as fake,
    ):
        yield SandboxTrial(fake, ScriptedUser(fake, folder, clock), server, clock)

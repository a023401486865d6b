"""Finance's routine with statements and months, and its mistake of importing a wrong statement."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal
from random import Random

from ekbaar.core.clock import day_of, start_of_day
from ekbaar.core.working_days import DEFAULT_CALENDAR
from ekbaar.devkit.oracle.observations import Cause, Injection
from ekbaar.devkit.simulation.approvers import Approvers
from ekbaar.devkit.simulation.environment import ApiClient, Json, UnexpectedReply
from ekbaar.devkit.simulation.fault_rates import FaultRates
from ekbaar.devkit.simulation.variants import Variant

_DAY_FORMAT = "%d-%m-%Y"
_COLUMNS = 8  # of a statement's line: day, day, cheque, narration, amount, side, balance and branch
_PROVIDERS = ("razorpay", "cashfree")


class Finance:
    def __init__(
        self,
        client: ApiClient,
        fault_rates: FaultRates,
        approvers: Approvers,
        variant: Variant,
        actions: Counter[str],
    ) -> None:
        self._client = client
        self._fault_rates = fault_rates
        self._random: Random = fault_rates.random_for("finance")
        self._approvers = approvers
        self._paying_account = variant.paying_account
        self._actions = actions
        self.accounts = sorted({"main", variant.paying_account})
        self.locked_through: date | None = None
        self.tds_changes_bps: dict[date, int] = {}

    async def statement(self, account: str, day: date | None = None) -> bytes:
        """All of it so far, if there is no `day`."""
        return (
            await self._client.read(f"files/bank?account={account}" + (f"&date={day}" if day else ""))
        ).body

    async def import_statements(self, day: date | None = None) -> None:
        for account in self.accounts:
            await self._client.post("/recon/files", await self.statement(account, day))

    async def reconcile(self) -> None:
        run = await self._client.post("/recon/runs")

        async def has_finished() -> bool:
            return any(
                each["id"] == run["id"] and each["finished_at"]
                for each in await self._client.list_all("/recon/runs?")
            )

        if not await self._client.poll(has_finished):
            raise UnexpectedReply(f"Reconciliation {run['id']} never finished.")

    async def lock_last_month(self, *, may_wait: bool) -> None:
        month = (day_of(self._client.now()).replace(day=1) - timedelta(days=1)).replace(day=1)
        tolerate = ("month_not_ready",) if may_wait else ()
        if month != self.locked_through and await self._client.api(
            "POST", "/month-locks", {"month": f"{month:%Y-%m}"}, tolerate=tolerate
        ):
            self.locked_through = month

    async def change_the_rate_of_tds(self) -> None:
        """From a day that leaves time for any delay in approving it."""
        day, bps = day_of(self._client.now()) + timedelta(days=4), self._random.choice((5, 25, 100))
        change = {"name": "tds_bps", "value": bps, "effective_from": str(day), "rule": "A notification"}
        if await self._approvers.approve("tax_rate", (), **change):
            self.tds_changes_bps[day] = bps

    async def top_up_the_wallet(self) -> None:
        day, body = day_of(self._client.now()), b'{"amount_paise": 50000000}'
        moved = (await self._client.environment.to_sandbox("POST", "/control/top-ups", body)).json
        await self._approvers.approve("top_up", to_bank_account="cashfree", day=str(day), **moved)

    async def import_a_wrong_statement(self, day: date, paid: Json | None) -> None:
        """The day's true lines and two more, with a return of the `paid` payout. It is reconciled, then withdrawn."""
        client, random, account = self._client, self._random, self._paying_account
        false_lines = [
            (random.randrange(1_00, 90_000_00), "NEFT/AXISN00000000001/A CUSTOMER OF ANOTHER FIRM/"),
            (-random.randrange(1_00, 90_000_00), "INB/NEFT/AXISN00000000002/A SUPPLIER OF ANOTHER FIRM/"),
        ]
        if paid:
            self._actions["a wrong statement shows a payout as returned"] += 1
            self._fault_rates.record(Cause.TRANSFER_FAILS, client.now(), paid["id"])
            false_lines.append((paid["amount_paise"], f"{paid['rail']}/RETURN/{paid['utr']}/MS03/SELLER/"))
        wrong = _with_lines(
            await self.statement(account, day), await self.statement(account), day, false_lines
        )
        mistake = self._fault_rates.record(Cause.WRONG_STATEMENT, client.now())
        file_id = (await client.post("/recon/files", wrong))["file_id"]
        await self.reconcile()
        if not await client.poll(lambda: self._approvers.approve("withdraw_import", file_id=file_id)):
            raise UnexpectedReply(f"{file_id} could not be withdrawn.")
        self._actions["an import is withdrawn"] += 1
        await self.import_statements(day)
        await self.reconcile()
        mistake.ended_at = client.now()

    async def days_with_no_settlement(self, since: date) -> list[Injection]:
        """An aggregator makes no batch while refunds and chargebacks exceed sales."""
        lines = list(_lines(await self.statement("main")))
        days = [since + timedelta(days=each) for each in range((day_of(self._client.now()) - since).days)]
        return [
            Injection(Cause.NOTHING_TO_SETTLE, (provider,), start_of_day(day), start_of_day(day))
            for provider in _PROVIDERS
            for day in days
            if DEFAULT_CALENDAR.is_working_day(day)
            and not any(on == day and f"/{provider.upper()} PAYMENTS" in line[3] for on, line in lines)
        ]


def _lines(statement: bytes) -> Iterator[tuple[date, list[str]]]:
    for row in csv.reader(statement.decode().splitlines()):
        if len(row) == _COLUMNS and row[0][:1].isdigit():
            yield datetime.strptime(row[0], _DAY_FORMAT).date(), row  # noqa: DTZ007


def _with_lines(statement: bytes, everything: bytes, day: date, lines: list[tuple[int, str]]) -> bytes:
    """The day's statement, with more lines that continue its balance."""
    balance = Decimal(["0", *(row[6] for on, row in _lines(everything) if on <= day)][-1])
    *rows, blank, notice = csv.reader(statement.decode().splitlines())
    for paise, narration in lines:
        rupees, shown = Decimal(paise).scaleb(-2), day.strftime(_DAY_FORMAT)
        balance += rupees
        rows.append(
            [
                shown,
                shown,
                "-",
                narration,
                str(abs(rupees)),
                "CR" if paise > 0 else "DR",
                str(balance),
                "BRANCH",
            ]
        )
    csv.writer(text := io.StringIO()).writerows([*rows, blank, notice])
    return text.getvalue().encode()

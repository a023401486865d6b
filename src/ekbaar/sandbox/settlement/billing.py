"""What an aggregator charges without deducting it: fees that it bills later, and credits bought in advance."""

from datetime import date, datetime, timedelta
from typing import Literal

from msgspec import Struct, structs

from ekbaar.core.working_days import DEFAULT_CALENDAR
from ekbaar.sandbox.bank import Bank
from ekbaar.sandbox.ids import Ids
from ekbaar.sandbox.scripted_payments import CannotHappen
from ekbaar.sandbox.settlement.batches import Line
from ekbaar.sandbox.settlement.calendar import morning_of
from ekbaar.sandbox.store import Store

FeeMode = Literal["deducted", "separate"]
CreditKind = Literal["fee", "refund"]


class Bill(Struct, frozen=True):
    fees: FeeMode = "deducted"
    due_paise: int = 0
    due_on: date | None = None
    fee_credits_paise: int = 0
    refund_credits_paise: int = 0


class Billing:
    def __init__(self, provider: str, store: Store, ids: Ids, bank: Bank) -> None:
        self._provider = provider
        self._ids = ids
        self._bank = bank
        self._bills = store.table(f"{provider}.bill", Bill)  # one record at most: "now"

    @property
    def now(self) -> Bill:
        return self._bills.get("now") or Bill()

    def set_mode(self, fees: FeeMode) -> None:
        self.save(structs.replace(self.now, fees=fees))

    def save(self, bill: Bill) -> None:
        if bill != self.now:
            self._bills.put("now", bill)

    def charged(self, lines: list[Line], day: date) -> tuple[list[Line], Bill]:
        """The lines as that day's batch would have them, and the bill to `save` if the batch is made."""
        fees, due_paise, due_on, fee_credits, refund_credits = structs.astuple(self.now)
        charged = []
        for line in lines:
            paise = -line.paise if line.kind == "refund" else line.fee_paise + line.gst_paise
            if line.billed_paise or not paise:  # It was billed in a batch that failed, or it costs nothing.
                paise = 0
            elif line.kind == "refund":
                paise = paise if paise <= refund_credits else 0
                refund_credits -= paise
            elif paise <= fee_credits:
                fee_credits -= paise
            elif fees == "separate":
                due_paise, due_on = due_paise + paise, due_on or _first_working_day_of_next_month(day)
            else:
                paise = 0
            charged.append(structs.replace(line, billed_paise=paise) if paise else line)
        return charged, Bill(fees, due_paise, due_on, fee_credits, refund_credits)

    def collect_if_due(self, day: date) -> None:
        if self.now.due_on == day:
            self.collect(morning_of(day))

    def collect(self, at: datetime) -> None:
        self._debit(at, self.take_due(), "PG FEES INVOICE")

    def take_due(self) -> int:
        if not (paise := self.now.due_paise):
            raise CannotHappen(f"{self._provider} has no fees to collect. They fall due as payments settle.")
        self.save(structs.replace(self.now, due_paise=0, due_on=None))
        return paise

    def buy_credits(self, kind: CreditKind, paise: int, at: datetime) -> None:
        field = f"{kind}_credits_paise"
        self.save(structs.replace(self.now, **{field: getattr(self.now, field) + paise}))
        self._debit(at, paise, f"{kind.upper()} CREDITS")

    def _debit(self, at: datetime, paise: int, purpose: str) -> None:
        narration = f"INB/NEFT/AXISP{self._ids.utr()[-11:]}/{self._provider.upper()} PAYMENTS/{purpose}"
        self._bank.post("main", at, -paise, narration)


def _first_working_day_of_next_month(day: date) -> date:
    first = (day.replace(day=1) + timedelta(days=31)).replace(day=1)
    return DEFAULT_CALENDAR.working_days_after(first - timedelta(days=1), 1)

"""One aggregator's T+2 settlement cycle: unsettled lines, the batches that they become, and the bank credits."""

from collections.abc import Callable
from datetime import date, datetime
from typing import TYPE_CHECKING

from msgspec import structs

from ekbaar.core.clock import day_of
from ekbaar.core.working_days import DEFAULT_CALENDAR
from ekbaar.sandbox.books import Book, Entry
from ekbaar.sandbox.scripted_payments import CannotHappen
from ekbaar.sandbox.settlement.batches import Batch, Line, LineKind, Sale, Totals
from ekbaar.sandbox.settlement.billing import Billing
from ekbaar.sandbox.settlement.calendar import morning_of, next_batch_day
from ekbaar.sandbox.settlement.differences import Difference, Planted
from ekbaar.sandbox.settlement.remittances import Remittance, Remitter, remit
from ekbaar.sandbox.tariffs import Fee

if TYPE_CHECKING:
    from ekbaar.sandbox.shared_state import SharedState

_CYCLE_WORKING_DAYS = 2
# The kind of line for a debit to the merchant, and for its reversal.
_KINDS: dict[Book, tuple[LineKind, LineKind]] = {
    "refunds": ("refund", "refund_reversal"),
    "chargebacks": ("chargeback", "chargeback_reversal"),
}


class Cycle:
    def __init__(self, remitter: Remitter, shared: "SharedState") -> None:
        self._provider = provider = remitter.provider
        self._remitter = remitter
        self._shared, store = shared, shared.store
        self.batches = store.table(f"{provider}.batches", Batch)
        self._waiting = store.table(f"{provider}.unsettled", Line)
        self._remittances = store.table(f"{provider}.remittances", Remittance)
        self._differences = store.table(f"{provider}.differences", Difference)
        self._batch_day = store.table(f"{provider}.batch_day", date)  # one record at most: "next"
        self.billing = Billing(provider, store, shared.ids, shared.bank)
        # Called with each batch that fails or is reversed, for an aggregator that sends a webhook.
        self.emit_failure: Callable[[Batch], None] | None = None

    # Called by the fake

    def capture(self, sale: Sale, amount_paise: int) -> Fee:
        """Book a payment, and return its fee."""
        self._shared.books.write(
            "charges", Entry(self._provider, sale.payment_id, sale.reference, amount_paise)
        )
        line = self._charged(self._new_line("payment", sale.payment_id, sale, amount_paise))
        self._wait(line)
        for key, difference in self._differences.items():
            if difference.is_of_a_payment and difference.reference in (None, sale.reference):
                self._differences.delete(key)
                self._apply_difference(line, difference)
                break
        return Fee(line.fee_paise, line.gst_paise)

    def deduct(self, book: Book, subject_id: str, sale: Sale, amount_paise: int) -> None:
        """Set the total that a refund or dispute has taken. Only a change in it makes a line."""
        before_paise = self._shared.books.write(
            book, Entry(self._provider, subject_id, sale.reference, amount_paise)
        )
        if paise := before_paise - amount_paise:
            taken, given_back = _KINDS[book]
            self._wait(self._new_line(taken if paise < 0 else given_back, subject_id, sale, paise))

    def _new_line(self, kind: LineKind, subject_id: str | None, sale: Sale | None, paise: int) -> Line:
        now = self._shared.runtime.now()
        due_on = DEFAULT_CALENDAR.working_days_after(day_of(now), _CYCLE_WORKING_DAYS)
        return Line(self._shared.ids.numeric(), kind, subject_id, sale, paise, now, due_on)

    def _charged(self, line: Line, extra_paise: int = 0) -> Line:
        if line.sale is None:
            return line
        fee = self._shared.tariffs[self._provider].on_payment(line.paise, line.sale.method, extra_paise)
        return structs.replace(line, fee_paise=fee.fee_paise, gst_paise=fee.gst_paise)

    def _wait(self, line: Line) -> None:
        self._waiting.put(line.id, line)
        if line.due_on < (self._batch_day.get("next") or date.max):
            self._batch_day.put("next", line.due_on)

    def deduct_fees_due(self) -> None:
        line = self._new_line("adjustment", None, None, -self.billing.take_due())
        self._wait(structs.replace(line, due_on=self._next_day(), remarks="Recovery of fees as per invoice"))

    def _next_day(self) -> date:
        return self._batch_day.get("next") or next_batch_day(self._shared.runtime.now())

    # Settling

    def next_due(self) -> datetime | None:
        days = [self._batch_day.get("next"), *(each.day for each in self._remittances.values())]
        day = min(filter(None, [*days, self.billing.now.due_on]), default=None)
        return morning_of(day) if day else None

    def settle(self, day: date) -> None:
        """Collect fees, make the batch and post the bank credits that are due on that day."""
        self.billing.collect_if_due(day)
        if self._batch_day.get("next") == day:
            self._make_batch(day)
        for key, remittance in self._remittances.items():
            if remittance.day <= day:
                self._remittances.delete(key)
                self._shared.bank.post("main", morning_of(day), remittance.paise, remittance.narration)
                if remittance.reverses is not None:
                    self._fail(self.batches[remittance.reverses])
                if remittance.releases is not None:
                    batch = self.batches[remittance.releases]
                    batch.is_pending, batch.made_on, batch.day = False, batch.day, day
                    self.batches.put(batch.id, batch)

    def _fail(self, batch: Batch) -> None:
        batch.is_reversed = True
        self.batches.put(batch.id, batch)
        if self.emit_failure:
            self.emit_failure(batch)

    def _make_batch(self, day: date) -> None:
        due = [line for line in self._waiting.values() if line.due_on <= day]
        lines, bill = self.billing.charged(due, day)
        later = min((line.due_on for line in self._waiting.values() if line.due_on > day), default=None)
        if later is None:
            self._batch_day.delete("next")
        else:
            self._batch_day.put("next", later)
        net_paise = sum(line.net_paise for line in lines)
        if not lines or net_paise < 0:
            return  # the merchant owes, and the lines wait until later ones cover them

        self.billing.save(bill)
        for line in lines:
            self._waiting.delete(line.id)
        difference = self._take_batch_difference(lines)
        if difference is not None and difference.kind == "batch_sum":
            net_paise = max(net_paise + (difference.amount_paise or 0), 0)
        batch = Batch(
            id=self._remitter.batch_id(self._shared.ids),
            utr=self._remitter.utr(self._shared.ids),
            day=day,
            amount_paise=net_paise,
            totals=Totals.of(lines),
            lines=lines,
            is_failed=difference is not None and difference.kind == "batch_failed",
            is_pending=difference is not None and difference.kind == "batch_pending",
        )
        self.batches.put(batch.id, batch)
        if batch.is_failed:
            self._fail(batch)
            for line in lines:
                self._wait(structs.replace(line, due_on=DEFAULT_CALENDAR.working_days_after(day, 1)))
        for number, remittance in enumerate(remit(batch, difference, self._remitter, self._shared.ids)):
            self._remittances.put(f"{batch.id}:{number}", remittance)

    # Differences

    def plant(self, difference: Difference) -> Planted:
        """At once if its payment is waiting to be settled. Otherwise when the payment or the batch comes."""
        if difference.is_a_new_line:
            return self._add_line(difference)
        line = self._payment_for(difference)
        if line is not None and difference.is_of_a_payment:
            return self._apply_difference(line, difference)
        self._differences.put(self._shared.ids.numeric(), difference)
        return Planted(**structs.asdict(difference))

    def _payment_for(self, difference: Difference) -> Line | None:
        payments = (line for line in self._waiting.values() if line.kind == "payment")
        if difference.reference is None:
            return next((line for line in payments if not line.is_planted), None)
        line = next(
            (each for each in payments if each.sale and each.sale.reference == difference.reference), None
        )
        if line is None and self._shared.books.has("charges", self._provider, difference.reference):
            raise CannotHappen(f"{difference.reference} is no longer waiting to be settled.")
        return line

    def _add_line(self, difference: Difference) -> Planted:
        paise = difference.amount_paise or 0
        if difference.kind == "adjustment":
            line = self._new_line("adjustment", None, None, paise)
        else:
            sale = self._remitter.unknown_sale(self._shared.ids)
            line = self._charged(self._new_line("payment", sale.payment_id, sale, paise))
        return self._wait_planted(structs.replace(line, due_on=self._next_day()), difference)

    def _apply_difference(self, line: Line, difference: Difference) -> Planted:
        paise = difference.amount_paise or 0
        # A line that has been carried forward is delayed from now, and not from a day that is past.
        due_on = max(line.due_on, next_batch_day(self._shared.runtime.now()))
        later = DEFAULT_CALENDAR.working_days_after(due_on, difference.working_days or 0)
        match difference.kind:
            case "line_missing":
                self._waiting.delete(line.id)
                return _planted(difference, line, settles_on=None)
            case "line_late":
                line = structs.replace(line, due_on=later)
            case "duplicate_line":
                self._waiting.put(line.id, structs.replace(line, is_planted=True))
                line = structs.replace(line, id=self._shared.ids.numeric(), due_on=later)
            case "wrong_amount":
                line = self._charged(structs.replace(line, paise=max(line.paise + paise, 1), due_on=due_on))
            case "wrong_net":
                most_paise = line.net_paise  # a payment is never a debit
                line = structs.replace(
                    line, split_paise=line.split_paise + min(-paise, most_paise), due_on=due_on
                )
            case _:
                line = self._charged(structs.replace(line, due_on=due_on), max(paise, -line.fee_paise))
        return self._wait_planted(line, difference)

    def _wait_planted(self, line: Line, difference: Difference) -> Planted:
        self._wait(structs.replace(line, is_planted=True))
        return _planted(difference, line, settles_on=line.due_on)

    def _take_batch_difference(self, lines: list[Line]) -> Difference | None:
        """A batch has one at most, so that each can be found apart. Any other falls to the next batch."""
        planted = [(key, each) for key, each in self._differences.items() if not each.is_of_a_payment]
        if not planted:
            return None
        references = {line.sale.reference for line in lines if line.sale and line.kind == "payment"}
        named = [(key, each) for key, each in planted if each.reference in references]
        for key, each in named:
            self._differences.put(key, structs.replace(each, reference=None))
        for key, each in named or planted:
            if named or each.reference is None:
                self._differences.delete(key)
                return each
        return None


def _planted(difference: Difference, line: Line, settles_on: date | None) -> Planted:
    facts = structs.asdict(structs.replace(difference, reference=line.sale.reference if line.sale else None))
    return Planted(**facts, payment_id=line.subject_id, settles_on=settles_on)

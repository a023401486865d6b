"""Runs every aggregator's settlement cycle in step, so that the bank statement stays in time order."""

from datetime import datetime

from ekbaar.core.clock import day_of
from ekbaar.core.runtime import Runtime
from ekbaar.sandbox.bank import Bank
from ekbaar.sandbox.books import Books
from ekbaar.sandbox.ids import Ids
from ekbaar.sandbox.settlement.cycle import Cycle
from ekbaar.sandbox.settlement.remittances import Remitter
from ekbaar.sandbox.store import Store
from ekbaar.sandbox.tariffs import Tariffs


class Clearing:
    def __init__(
        self, store: Store, runtime: Runtime, ids: Ids, books: Books, bank: Bank, tariffs: Tariffs
    ) -> None:
        self._runtime = runtime
        self._parts = store, runtime, ids, books, bank, tariffs
        self.cycles: dict[str, Cycle] = {}

    def join(self, remitter: Remitter) -> Cycle:
        self.cycles[remitter.provider] = Cycle(remitter, *self._parts)
        return self.cycles[remitter.provider]

    def next_due(self) -> datetime | None:
        return min(filter(None, (cycle.next_due() for cycle in self.cycles.values())), default=None)

    def catch_up(self) -> int:
        """Settle each day that has passed, as of that day's batch time.

        Every call does this first, so that nothing done after a jump of the clock is ordered before it.
        """
        mornings = 0
        while (due_at := self.next_due()) and due_at <= self._runtime.now():
            for cycle in self.cycles.values():
                cycle.settle(day_of(due_at))
            mornings += 1
        return mornings

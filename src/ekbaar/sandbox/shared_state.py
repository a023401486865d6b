"""What every fake shares: the store, the bank, the books, the faults and the webhook sender."""

from datetime import datetime
from pathlib import Path

from ekbaar.core.clock import day_of
from ekbaar.core.runtime import Runtime
from ekbaar.sandbox.bank import Bank
from ekbaar.sandbox.books import Books
from ekbaar.sandbox.faults import Faults
from ekbaar.sandbox.ids import Ids
from ekbaar.sandbox.rails import Rails
from ekbaar.sandbox.settlement.cycle import Cycle
from ekbaar.sandbox.store import Store
from ekbaar.sandbox.tariffs import Tariffs
from ekbaar.sandbox.webhooks import Webhooks


class SharedState:
    def __init__(self, runtime: Runtime, state_file: Path | None, webhook_url: str) -> None:
        self.runtime = runtime
        self.store = store = Store(state_file)
        self.ids = Ids(store, runtime)
        self.webhooks = Webhooks(store, runtime, self.ids, webhook_url)
        self.books = Books(store)
        self.faults = Faults(store, runtime.random)
        self.bank = Bank(store)
        self.tariffs = Tariffs(store)
        self.rails = Rails(self)
        self.cycles: dict[str, Cycle] = {}  # by provider; each fake adds its own

    def next_settlement(self) -> datetime | None:
        return min(filter(None, (cycle.next_due() for cycle in self.cycles.values())), default=None)

    def settle_due(self) -> int:
        """Settle each day that has passed, at all aggregators in step, so that the statement stays in time order.

        Every call does this first, so that nothing done after a jump of the clock is ordered before it.
        """
        days = 0
        while (due_at := self.next_settlement()) and due_at <= self.runtime.now():
            for cycle in self.cycles.values():
                cycle.settle(day_of(due_at))
            days += 1
        return days

"""Runs of a few days, each with only the scripts and the faults that some planted bugs need."""

from dataclasses import dataclass, field
from datetime import date

from ekbaar.devkit.simulation import back_office, carts, fault_rates, run, shop, workload
from ekbaar.devkit.simulation.environment import HOUR
from ekbaar.devkit.simulation.fault_rates import Fault
from ekbaar.devkit.simulation.variants import Bank, Script, Variant

JANUARY, MARCH = date(2027, 1, 30), date(2027, 3, 30)


@dataclass(frozen=True, eq=False)
class ShortRun:
    name: str
    buyers: int
    variant: Variant
    faulty_days: int = 2
    rates: dict[Fault, float] = field(default_factory=dict)

    def play(self, patch, new_database, seed=1):
        """What is rare in a long run is common here, and a buyer's days pass in hours."""
        chance = shop._OrderScript._chance
        patch.setattr(
            shop._OrderScript, "_chance", lambda script, what, rate: chance(script, what, 0.2 + rate * 2)
        )
        patch.setattr(shop, "DAY", 4 * HOUR)
        patch.setattr(shop, "_OUTCOMES", shop._OUTCOMES | {"pays": 25, "pays the wrong amount": 5})
        patch.setattr(carts, "_CART_RATES", dict.fromkeys(carts._CART_RATES, 0.45))
        patch.setattr(back_office, "_RETURN_RATE", 0.5)
        patch.setattr(workload, "_FAULTY_DAYS_AFTER", self.faulty_days)
        patch.setattr(workload, "_FAULT_FREE_DAYS", 3)
        patch.setattr(fault_rates, "_RATES", dict.fromkeys(Fault, 0) | self.rates)
        patch.setattr(fault_rates, "_RATES_UNTIL_MET", {})
        patch.setattr(fault_rates, "_MULTIPLIERS", (1,))
        patch.setattr(fault_rates, "_RATE_AT_A_NEW_PLACE", 0)
        return run.simulate(seed, self.buyers, url=new_database(self.variant.shards), variant=self.variant)


TRADE = ShortRun("trade", 14, Variant(first_day=JANUARY, scripts=()), faulty_days=4)
FAULTS = ShortRun(
    "faults",
    14,
    Variant(first_day=JANUARY, scripts=()),
    rates={
        Fault.REQUEST_LOST: 0.1,
        Fault.REPLY_LOST: 0.3,
        Fault.SHOP_REPLY_LOST: 0.15,
        Fault.COMMIT_UNANSWERED: 0.08,
        Fault.WEBHOOK_FORGED: 1,
    },
)
MONTH_END = ShortRun("month end", 1, Variant(first_day=JANUARY, scripts=(Script.MONTH_END,)))
YEAR_END = ShortRun("year end", 1, Variant(first_day=MARCH, scripts=(Script.MONTH_END,)))
STAFF = ShortRun(
    "staff", 10, Variant(first_day=JANUARY, scripts=(Script.APPROVALS, Script.WRONG_STATEMENT)), faulty_days=4
)
INCIDENTS = ShortRun("incidents", 1, Variant(first_day=date(2027, 2, 22), scripts=(Script.INCIDENTS,)))
RESTORE = ShortRun(
    "restore",
    2,
    Variant(first_day=JANUARY, payout_provider="cashfree", has_restore=True, shards=3, scripts=()),
)
FILES = ShortRun(
    "files",
    14,
    Variant(
        first_day=JANUARY,
        payout_provider="bank_file",
        bank=Bank("plain", "each", "reference"),
        has_restore=True,
        scripts=(),
    ),
    faulty_days=4,
)
SHORT_RUNS = (TRADE, FAULTS, MONTH_END, YEAR_END, STAFF, INCIDENTS, RESTORE, FILES)

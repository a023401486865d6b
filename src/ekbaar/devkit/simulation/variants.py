"""The installation that a seed runs on."""

from datetime import date, timedelta
from enum import StrEnum, auto
from random import Random
from typing import Literal

from msgspec import Struct

from ekbaar.core.clock import next_month
from ekbaar.core.settings import BANK_FILE

_YEAR = 2027
_LAYOUTS = ("plain", "hdfc", "icici", "axis")


class Script(StrEnum):
    """What a run plays beside its trade. A seed plays all, and a test may want only one."""

    INCIDENTS = auto()
    APPROVALS = auto()
    MONTH_END = auto()
    WRONG_STATEMENT = auto()


class Bank(Struct, frozen=True):
    """How the bank that pays files behaves. The last two are options of the sandbox's upload."""

    layout: str
    debit: Literal["each", "paid", "whole"]
    narration: Literal["reference", "utr"]


class Variant(Struct, frozen=True, kw_only=True):
    first_day: date
    payout_provider: str = "razorpay"
    bank: Bank | None = None  # if the payout provider is `bank_file`
    hosted_upi: tuple[str, ...] = ()  # the aggregators that refuse server-to-server UPI
    has_restore: bool = False
    shards: int = 1
    scripts: tuple[Script, ...] = tuple(Script)

    @property
    def paying_account(self) -> str:
        return "cashfree" if self.payout_provider == "cashfree" else "main"

    @property
    def payout_api(self) -> str:
        """With bank files, RazorpayX makes the penny drops."""
        return "razorpay" if self.bank else self.payout_provider

    def __str__(self) -> str:
        bank = (
            self.bank
            and f"{self.bank.layout} layout, debit={self.bank.debit}, narration={self.bank.narration}"
        )
        parts = (
            f"From {self.first_day}",
            f"payouts by {self.payout_provider}" + (f" ({bank})" if bank else ""),
            f"hosted UPI at {' and '.join(self.hosted_upi) or 'neither aggregator'}",
            "one restore" if self.has_restore else "no restore",
            f"{self.shards} shard{'s' * (self.shards > 1)}",
        )
        return f"{'; '.join(parts)}."


def choose_variant(seed: int) -> Variant:
    """Every run begins in a month's last week, and a third of them in the last week of a financial year."""
    random = Random(f"{seed}:variant")
    month = 3 if random.random() < 1 / 3 else random.choice([each for each in range(1, 13) if each != 3])
    provider = random.choice(("razorpay", "cashfree", BANK_FILE))
    bank = Bank(
        random.choice(_LAYOUTS), random.choice(("each", "paid", "whole")), random.choice(("reference", "utr"))
    )
    return Variant(
        first_day=next_month(date(_YEAR, month, 1)) - timedelta(days=random.randint(1, 7)),
        payout_provider=provider,
        bank=bank if provider == BANK_FILE else None,
        hosted_upi=random.choice(((), (), ("razorpay",), ("cashfree",), ("razorpay", "cashfree"))),
        has_restore=random.random() < 0.5,
        shards=random.choice((1, 1, 2, 3)),
    )

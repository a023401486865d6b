"""Differences that can be planted between a capture and the bank, for reconciliation to find."""

from datetime import date
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct, structs

from ekbaar.core.money import MAX_AMOUNT_PAISE
from ekbaar.sandbox.scripted_payments import ShortText
from ekbaar.sandbox.wire import BadField

PaymentKind = Literal["line_late", "line_missing", "duplicate_line", "wrong_amount", "wrong_fee", "wrong_net"]
NewLineKind = Literal["unknown_payment", "adjustment"]
BatchKind = Literal[
    "batch_sum", "batch_late", "batch_short", "batch_missing", "batch_split", "wrong_utr", "batch_reversed",
    "batch_pending", "batch_failed",
]  # fmt: skip

# The kinds that have a size, or a delay, with their defaults.
_DEFAULT_PAISE = {
    "unknown_payment": 750_00,
    "adjustment": -25_00,
    "wrong_amount": 10_00,
    "wrong_fee": 5_00,
    "wrong_net": -10_00,
    "batch_sum": -10_00,
    "batch_short": 10_00,
}
_DEFAULT_DAYS = {
    "line_late": 3,
    "duplicate_line": 1,
    "batch_late": 3,
    "batch_reversed": 1,
    "batch_pending": 1,
}
_ONLY_POSITIVE = ("unknown_payment", "batch_short")


class Difference(Struct, frozen=True, forbid_unknown_fields=True):
    provider: str
    kind: Literal[PaymentKind, NewLineKind, BatchKind]
    reference: ShortText | None = None
    amount_paise: Annotated[int, Meta(ge=-MAX_AMOUNT_PAISE, le=MAX_AMOUNT_PAISE)] | None = None
    working_days: Annotated[int, Meta(ge=0, le=100)] | None = None

    @property
    def is_of_a_payment(self) -> bool:
        return self.kind in get_args(PaymentKind)

    @property
    def is_a_new_line(self) -> bool:
        return self.kind in get_args(NewLineKind)

    def with_defaults(self) -> "Difference":
        """With its default size and delay. A field that would have no effect is refused."""
        if self.amount_paise is not None and self.kind not in _DEFAULT_PAISE:
            raise BadField("amount_paise", f"{self.kind} has no size")
        if self.working_days is not None and self.kind not in _DEFAULT_DAYS:
            raise BadField("working_days", f"{self.kind} has no delay")
        if self.reference is not None and self.is_a_new_line:
            raise BadField("reference", f"{self.kind} belongs to no payment of yours")
        if self.amount_paise == 0:
            raise BadField("amount_paise", "must not be zero")
        if (self.amount_paise or 0) < 0 and self.kind in _ONLY_POSITIVE:
            raise BadField("amount_paise", f"must be above zero for {self.kind}")
        days = _DEFAULT_DAYS.get(self.kind) if self.working_days is None else self.working_days
        amount_paise = self.amount_paise or _DEFAULT_PAISE.get(self.kind)
        return structs.replace(self, amount_paise=amount_paise, working_days=days)


class Planted(Difference, frozen=True):
    """The last two are None while it waits for its payment or its batch."""

    payment_id: str | None = None
    settles_on: date | None = None

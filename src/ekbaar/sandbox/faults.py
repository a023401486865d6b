"""Injected faults, and scripted outcomes for the next refunds and payouts."""

from random import Random
from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Struct, structs

from ekbaar.sandbox.scripted_payments import RefundOutcome
from ekbaar.sandbox.scripted_payouts import PayoutMode
from ekbaar.sandbox.store import Store, Table
from ekbaar.sandbox.wire import BadField, Call, NamedCall

Times = Annotated[int, Meta(gt=0)]
FaultKind = Literal[
    "drop_request",
    "drop_reply",
    "timeout",
    "hold_reply",
    "http_400",
    "http_401",
    "http_429",
    "http_500",
    "http_502",
    "low_balance",
]

# Every call scans them all.
_MAX_FAULTS = 100


class Fault(Struct, frozen=True, forbid_unknown_fields=True):
    provider: str
    fault: FaultKind
    call: Literal[NamedCall, "any"] = "any"
    times: Times | None = None
    rate: Annotated[float, Meta(ge=0, le=1)] = 1

    def covers(self, provider: str, call: Call) -> bool:
        if self.fault == "low_balance" and call not in ("refund", "payout"):
            return False
        return self.provider == provider and self.call in (call, "any")


class RefundMode(Struct, frozen=True, forbid_unknown_fields=True):
    provider: str
    outcome: RefundOutcome = "success"
    times: Times | None = None


Counted = TypeVar("Counted", Fault, RefundMode, PayoutMode)


class Faults:
    def __init__(self, store: Store, random: Random) -> None:
        self._faults = store.table("faults", Fault)
        self._refund_modes = store.table("refund_modes", RefundMode)
        self._payout_modes = store.table("payout_modes", PayoutMode)
        self._random = random
        self.are_suspended = False

    def add(self, fault: Fault) -> None:
        if fault.fault == "low_balance" and fault.call not in ("refund", "payout", "any"):
            raise BadField("call", "low_balance stops only a refund or a payout")
        numbers = [int(key) for key, _ in self._faults.items()]
        if len(numbers) >= _MAX_FAULTS:
            raise BadField("fault", f"{_MAX_FAULTS} are in force already; clear them first")
        self._faults.put(str(max(numbers, default=0) + 1), fault)

    def clear(self) -> None:
        for key, _ in self._faults.items():
            self._faults.delete(key)

    def in_force(self) -> list[Fault]:
        return [fault for _, fault in self._faults.items()]

    def take_fault(self, provider: str, call: Call) -> FaultKind | None:
        """The oldest fault that applies to this call. One of its `times` is used up."""
        if self.are_suspended:
            return None
        for key, fault in self._faults.items():
            if fault.covers(provider, call) and (fault.rate == 1 or self._random.random() < fault.rate):
                _use_once(self._faults, key, fault)
                return fault.fault
        return None

    def balance_is_low(self, provider: str) -> bool:
        """At the gateway, for refunds."""
        return any(
            each.fault == "low_balance" and each.covers(provider, "refund") for each in self.in_force()
        )

    def set_refund_mode(self, mode: RefundMode) -> None:
        self._refund_modes.put(mode.provider, mode)

    def next_refund_outcome(self, provider: str) -> RefundOutcome:
        mode = self._refund_modes.get(provider)
        if mode is None:
            return "success"
        _use_once(self._refund_modes, provider, mode)
        return mode.outcome

    def set_payout_mode(self, mode: PayoutMode) -> None:
        self._payout_modes.put(mode.provider, mode)

    def next_payout_mode(self, provider: str) -> PayoutMode:
        mode = self._payout_modes.get(provider) or PayoutMode(provider)
        _use_once(self._payout_modes, provider, mode)
        return mode


def _use_once(table: Table[Counted], key: str, counted: Counted) -> None:
    if counted.times == 1:
        table.delete(key)
    elif counted.times is not None:
        table.put(key, structs.replace(counted, times=counted.times - 1))

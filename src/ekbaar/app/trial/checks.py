"""A check tests one claim about a provider, and ends in one of three verdicts."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Generic, Protocol, TypeVar

T = TypeVar("T")

# Given an account, it returns the reason why its claim holds.
CheckFunction = Callable[[T], Awaitable[str]]


class Flow(StrEnum):
    """In the order in which they are run."""

    KEYS = "keys"
    PAYMENTS = "payments"
    REFUNDS = "refunds"
    CLOSING = "closing"
    DISPUTES = "disputes"
    LISTS = "lists"
    CARDS = "cards"
    SETTLEMENTS = "settlements"
    PENNY_DROPS = "penny-drops"
    PAYOUTS = "payouts"
    WEBHOOKS = "webhooks"


class Verdict(StrEnum):
    HOLDS = "holds"
    DOES_NOT_HOLD = "does not hold"
    NOT_TRIED = "not tried"


class DoesNotHold(Exception):
    """The message is the reason."""


class NotTried(Exception):
    """The message is the reason."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise DoesNotHold(otherwise)


@dataclass(frozen=True, slots=True)
class Step:
    """Something that only the user can do, as a buyer or on a dashboard."""

    name: str
    prompt: str
    reference: str = ""  # of the payment or payout that it is about


class Prompter(Protocol):
    def show(self, text: str) -> None: ...

    async def answer(self, step: Step) -> bool | None:
        """Yes, no, or None to skip."""

    async def enter(self, step: Step) -> str:
        """Empty to skip."""


@dataclass(frozen=True, slots=True)
class Check(Generic[T]):
    flow: Flow
    name: str
    claim: str
    run: CheckFunction[T]
    provider: str | None  # None if it applies to every provider


class Checks(list[Check[T]]):
    def add(
        self, flow: Flow, claim: str, *, only_at: str | None = None
    ) -> Callable[[CheckFunction[T]], None]:
        """A decorator. The check is named after its function."""
        return lambda run: self.append(Check(flow, run.__name__, claim, run, only_at))

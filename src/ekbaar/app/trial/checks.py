"""A check tests one claim about a provider, and ends in one of three verdicts."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Generic, TypeVar

T = TypeVar("T")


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
class Check(Generic[T]):
    flow: Flow
    name: str
    claim: str
    run: Callable[[T], Awaitable[str]]  # It returns the reason why the claim holds.
    provider: str | None  # None if it applies to every provider


@dataclass
class Checks(Generic[T]):
    _checks: list[Check[T]] = field(default_factory=list)

    def add(
        self, flow: Flow, claim: str, *, only_at: str | None = None
    ) -> Callable[[Callable[[T], Awaitable[str]]], Callable[[T], Awaitable[str]]]:
        """The check is named after its function."""

        def add(run: Callable[[T], Awaitable[str]]) -> Callable[[T], Awaitable[str]]:
            self._checks.append(Check(flow, run.__name__, claim, run, only_at))
            return run

        return add

    def at(self, provider: str) -> Iterator[Check[T]]:
        return (check for check in self._checks if check.provider in (None, provider))

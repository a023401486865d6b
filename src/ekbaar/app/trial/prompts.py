"""Asking the user to do what only a buyer or a dashboard can."""

from dataclasses import dataclass
from typing import Protocol

from ekbaar.app.trial.checks import DoesNotHold, NotTried


@dataclass(frozen=True, slots=True)
class Step:
    name: str
    prompt: str
    reference: str = ""  # of the payment or payout that it is about


class Prompter(Protocol):
    def show(self, text: str) -> None: ...

    async def answer(self, step: Step) -> bool | None:
        """Yes, no, or None to skip."""

    async def enter(self, step: Step) -> str:
        """Empty to skip."""


async def confirm(prompter: Prompter, step: Step, otherwise: str) -> None:
    """For a step that must be possible if the claim holds. "No" fails the check."""
    answer = await prompter.answer(step)
    if answer is None:
        raise NotTried("You skipped it.")
    if not answer:
        raise DoesNotHold(otherwise)


async def arrange(prompter: Prompter, step: Step, otherwise: str) -> None:
    """For a step that a test mode may not support. "No" skips the check."""
    answer = await prompter.answer(step)
    if not answer:
        raise NotTried("You skipped it." if answer is None else otherwise)

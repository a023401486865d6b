"""The person who runs the trial, and does what only a buyer or a dashboard can do."""

from dataclasses import dataclass
from typing import Protocol

from ekbaar.app.trial.checks import DoesNotHold, NotTried


@dataclass(frozen=True, slots=True)
class Step:
    name: str
    prompt: str
    reference: str = ""  # of the payment or payout that it is about


class Prompter(Protocol):
    def show(self, prompt: str) -> None: ...

    async def answer(self, step: Step) -> bool | None:
        """Yes, no, or None to skip."""

    async def enter(self, step: Step) -> str:
        """Empty to skip."""


async def confirm(prompter: Prompter, step: Step, otherwise: str) -> None:
    """For something that must be possible if the claim holds."""
    answer = await prompter.answer(step)
    if answer is None:
        raise NotTried("You skipped it.")
    if not answer:
        raise DoesNotHold(otherwise)


async def arrange(prompter: Prompter, step: Step, otherwise: str) -> None:
    """For something that a test mode may have no way to bring about."""
    answer = await prompter.answer(step)
    if not answer:
        raise NotTried("You skipped it." if answer is None else otherwise)

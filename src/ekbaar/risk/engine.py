"""A custom risk engine: an async function that is given a `Payer`, and returns a reason to refuse, or None."""

import asyncio
import inspect
import pkgutil
from collections.abc import Awaitable, Callable
from typing import cast

import structlog

from ekbaar.core.errors import SetupError
from ekbaar.core.settings import RiskSettings
from ekbaar.risk.verdicts import Payer, Rule, RuleHit

log = structlog.get_logger()

EngineFunction = Callable[[Payer], Awaitable[object]]

# Twice what the sale peak has in flight at the default deadline. Only calls that ignore being cancelled reach it.
_CALLS_AT_ONCE = 1000
_REASON_LENGTH = 200


class RiskEngine:
    def __init__(self, name: str, settings: RiskSettings) -> None:
        self._function = _load(name)
        self._settings = settings
        self._calls: set[asyncio.Task[RuleHit | None]] = set()

    async def evaluate(self, payer: Payer) -> RuleHit | None:
        if len(self._calls) >= _CALLS_AT_ONCE:
            return self._default_verdict(payer, "had too many calls unanswered")
        # A task of its own, so that the deadline holds even if the engine is slow to be cancelled.
        call = asyncio.create_task(self._call(payer))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        try:
            await asyncio.wait([call], timeout=self._settings.engine_deadline_seconds)
        finally:
            is_late = call.cancel()
        if is_late or call.cancelled():
            return self._default_verdict(payer, "missed its deadline")
        return call.result()

    async def _call(self, payer: Payer) -> RuleHit | None:
        try:
            answer = await self._function(payer)
        except Exception as error:
            # Its message may quote the buyer's contacts or device.
            return self._default_verdict(payer, f"raised {type(error).__name__}")
        if answer is None:
            return None
        if not isinstance(answer, str) or not answer:
            return self._default_verdict(payer, "returned neither a reason nor None")
        reason = "".join(each if each.isprintable() else " " for each in answer[:_REASON_LENGTH])
        return RuleHit(Rule.ENGINE, reason)

    def _default_verdict(self, payer: Payer, problem: str) -> RuleHit | None:
        default = self._settings.engine_default
        log.warning(
            "risk engine gave no verdict", trouble=problem, verdict=default, checkout=payer.checkout_id
        )
        return RuleHit(Rule.ENGINE_SILENT, f"The engine {problem}.") if default == "refuse" else None


def _load(name: str) -> EngineFunction:
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SetupError(f"risk.engine names {name}, which cannot be imported: {error}") from None
    if not callable(found) or not any(map(inspect.iscoroutinefunction, (found, type(found).__call__))):
        raise SetupError(f"risk.engine names {name}, which is not an `async def`. No deadline could stop it.")
    return cast(EngineFunction, found)

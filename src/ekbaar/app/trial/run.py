"""Running the checks at each configured provider, once all their keys are known to be for tests."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import aiohttp

from ekbaar.app.trial import payments, payouts, refunds, settlements, webhooks
from ekbaar.app.trial.accounts import Account, GatewayAccount, PayoutAccount
from ekbaar.app.trial.calls import CallLog
from ekbaar.app.trial.checks import Check, Checks, DoesNotHold, Flow, NotTried, Verdict
from ekbaar.app.trial.prompts import Prompter
from ekbaar.app.trial.report import Result, private_values, scrub
from ekbaar.app.trial.server import TrialServer
from ekbaar.core.errors import SetupError
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import NO_PENNY_DROPS, PayoutSettings, Settings
from ekbaar.providers.interface.errors import BadCredentials, ProviderError, RetryableError
from ekbaar.providers.payout_providers import payout_channel
from ekbaar.providers.registry import (
    GATEWAYS,
    PAYOUT_PROVIDERS,
    build_gateway_connector,
    build_payout_connector,
    build_settlement_source,
)
from ekbaar.providers.verifiers import verifier_settings

A = TypeVar("A", bound=Account)

_GATEWAY_CHECKS = [payments.CHECKS, refunds.CHECKS, settlements.CHECKS, webhooks.GATEWAY_CHECKS]
_PAYOUT_CHECKS = [payouts.CHECKS, webhooks.PAYOUT_CHECKS]
_FIRST_CHECK = "keys"  # It always runs, and the others run only if it holds.
_CALLS_SHOWN = 4
# A slow penny drop is timed, and not cut short. This is the most that the setting allows.
_MAX_TIMEOUT_SECONDS = 20


@dataclass(frozen=True, slots=True)
class Plan:
    """Only `make_plan` makes one, so whatever is in it has test keys."""

    settings: Settings
    gateways: list[str]
    payout_providers: list[str]
    verifier: tuple[str, PayoutSettings] | None  # if `penny_drops` names one
    flows: Collection[Flow]


def make_plan(settings: Settings, providers: Collection[str] = (), flows: Collection[Flow] = ()) -> Plan:
    """With no `providers` or no `flows`, all of them. It makes no call."""
    drops = settings.penny_drops
    drops = drops if drops and drops.provider != NO_PENNY_DROPS else None
    known = list(
        dict.fromkeys([*settings.providers, *settings.payout_apis, *([drops.provider] if drops else [])])
    )
    if not known:
        raise SetupError("There is nothing to try. Put test keys under providers or payout_providers.")
    if unknown := [name for name in providers if name not in known]:
        raise SetupError(f"{unknown[0]} has no keys in the settings. Use {' or '.join(known)}.")

    chosen = providers or known
    gateways = [name for name in settings.providers if name in chosen]
    payout_providers = [name for name in settings.payout_apis if name in chosen]
    verifier = (
        (drops.provider, verifier_settings(drops, settings)) if drops and drops.provider in chosen else None
    )
    sections: list[tuple[str, Any, Any]] = [
        *((f"providers.{name}", GATEWAYS.load(name), settings.providers[name]) for name in gateways),
        *(
            (f"payout_providers.{name}", PAYOUT_PROVIDERS.load(name), settings.payout_apis[name])
            for name in payout_providers
        ),
        *([("penny_drops", PAYOUT_PROVIDERS.load(verifier[0]), verifier[1])] if verifier else []),
    ]
    problems = []
    for section, plugin, keys in sections:
        if plugin.has_test_keys is None:
            problems.append(f"{section} has a connector that cannot tell test keys from live ones.")
        elif plugin.has_test_keys(keys) is not True:
            problems.append(f"{section} has keys or a host that may be live.")
    if problems:
        raise SetupError(
            "\n  ".join(["A trial moves money, so it takes only test keys. No call was made.", *problems])
        )
    return Plan(settings, gateways, payout_providers, verifier, flows or list(Flow))


@dataclass
class Trial:
    """`results` grows as it runs, so one that is stopped still has a report."""

    plan: Plan
    prompter: Prompter
    server: TrialServer
    runtime: Runtime
    wait_seconds: float
    results: list[Result] = field(default_factory=list)
    _private: list[str] = field(default_factory=list)

    async def run(self) -> None:
        plan = self.plan
        self._private += private_values(plan.settings)
        async with AsyncExitStack() as sessions:
            # All are built first, so that a bad setting wastes none of the user's work.
            runs = []
            for name in plan.gateways:
                gateway = self._gateway_account(name, sessions)
                runs.append(partial(self._run_checks, f"providers.{name}", gateway, _GATEWAY_CHECKS))
            for name in plan.payout_providers:
                account = self._payout_account(name, plan.settings.payout_apis[name], sessions)
                drops = plan.settings.penny_drops is None
                checks = [*_PAYOUT_CHECKS, *([payouts.PENNY_DROP_CHECKS] if drops else [])]
                runs.append(partial(self._run_checks, f"payout_providers.{name}", account, checks))
            if plan.verifier:
                verifier = self._payout_account(*plan.verifier, sessions)
                runs.append(partial(self._run_checks, "penny_drops", verifier, [payouts.PENNY_DROP_CHECKS]))
            for run_checks in runs:
                await run_checks()

    def _gateway_account(self, name: str, sessions: AsyncExitStack) -> GatewayAccount:
        settings, plugin, calls = self.plan.settings.providers[name], GATEWAYS.load(name), CallLog(name)
        session = _session(calls, sessions)
        return GatewayAccount(
            **self._shared(calls),
            channel=name,
            plugin=plugin,
            connector=build_gateway_connector(name, settings, session, calls),
            settlements=build_settlement_source(name, settings, session, calls),
            began_at=self.runtime.now(),
        )

    def _payout_account(self, name: str, settings: PayoutSettings, sessions: AsyncExitStack) -> PayoutAccount:
        calls = CallLog(name)
        long_timeout = settings.model_copy(update={"timeout_seconds": _MAX_TIMEOUT_SECONDS})
        return PayoutAccount(
            **self._shared(calls),
            channel=payout_channel(name),
            settings=settings,
            connector=build_payout_connector(name, long_timeout, _session(calls, sessions), calls),
            private=self._private,
        )

    def _shared(self, calls: CallLog) -> dict[str, Any]:
        return {
            "name": calls.provider,
            "runtime": self.runtime,
            "prompter": self.prompter,
            "server": self.server,
            "calls": calls,
            "wait_seconds": self.wait_seconds,
        }

    async def _run_checks(self, section: str, account: A, lists: Iterable[Checks[A]]) -> None:
        checks = [check for each in lists for check in each.at(account.name)]
        if not any(check.flow in self.plan.flows for check in checks):
            return
        self.prompter.show(f"\n{section}")
        are_keys_good = True
        for check in sorted(checks, key=lambda check: list(Flow).index(check.flow)):
            if not are_keys_good and check.flow in self.plan.flows:
                self._record(section, check, Verdict.NOT_TRIED, "It needs keys that work.", [])
            elif check.flow in self.plan.flows or check.name == _FIRST_CHECK:
                verdict, reason, calls = await _verdict(check, account)
                are_keys_good = check.name != _FIRST_CHECK or verdict is Verdict.HOLDS
                self._record(section, check, verdict, reason, calls)

    def _record(
        self, section: str, check: Check[A], verdict: Verdict, reason: str, calls: Sequence[str]
    ) -> None:
        reason, *shown = (scrub(each, self._private) for each in (reason, *calls))
        self.results.append(Result(section, check.name, check.claim, verdict, reason, shown))
        self.prompter.show(f"  {verdict}: {check.claim}. {reason}")


def _session(calls: CallLog, sessions: AsyncExitStack) -> aiohttp.ClientSession:
    session = aiohttp.ClientSession(middlewares=[calls.record], cookie_jar=aiohttp.DummyCookieJar())
    sessions.push_async_callback(session.close)
    return session


async def _verdict(check: Check[A], account: A) -> tuple[Verdict, str, list[str]]:
    account.calls.made.clear()
    try:
        return Verdict.HOLDS, await check.run(account), []
    except NotTried as why:
        return Verdict.NOT_TRIED, str(why), []
    except DoesNotHold as why:
        reason = str(why)
    except ProviderError as error:
        if isinstance(error, RetryableError) and not isinstance(error, BadCredentials):
            return Verdict.NOT_TRIED, f"It could not be done just now ({error}).", []
        reason = f"{type(error).__name__}: {error}"
    except Exception as error:  # A connector's bug is a result too. Its message may quote secrets.
        reason = f"The check ended in {type(error).__name__}."
    calls = dict.fromkeys(map(str, account.calls.made))
    return Verdict.DOES_NOT_HOLD, reason, list(calls)[-_CALLS_SHOWN:]

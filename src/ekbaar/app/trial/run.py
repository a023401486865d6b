"""Running the checks at each configured provider, once all their keys are known to be for tests."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from ekbaar.app.trial import payments, payouts, refunds, settlements, webhooks
from ekbaar.app.trial.accounts import Account, GatewayAccount, PayoutAccount
from ekbaar.app.trial.calls import CallLog
from ekbaar.app.trial.checks import Check, DoesNotHold, Flow, NotTried, Prompter, Verdict
from ekbaar.app.trial.report import Result, private_values, scrub
from ekbaar.app.trial.server import TrialServer
from ekbaar.core.errors import SetupError
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import NO_PENNY_DROPS, Settings
from ekbaar.providers import registry
from ekbaar.providers.interface.errors import BadCredentials, ProviderError, RetryableError
from ekbaar.providers.interface.plugins import GatewayPlugin, PayoutPlugin
from ekbaar.providers.payout_providers import payout_channel
from ekbaar.providers.verifiers import verifier_settings

_GATEWAY_CHECKS = [*payments.CHECKS, *refunds.CHECKS, *settlements.CHECKS, *webhooks.GATEWAY_CHECKS]
_PAYOUT_CHECKS = [*payouts.CHECKS, *webhooks.PAYOUT_CHECKS]
_FIRST_CHECK = "keys"  # It always runs, and the others run only if it holds.
_CALLS_SHOWN = 4
# A slow penny drop is timed, and not cut short. This is the most that the setting allows.
_MAX_TIMEOUT_SECONDS = 20


@dataclass(frozen=True, slots=True)
class Section:
    """One table of the settings that holds a provider's keys."""

    title: str
    provider: str
    plugin: GatewayPlugin | PayoutPlugin
    settings: Any  # of the kind that the plugin takes
    checks: Sequence[Check[Any]]


@dataclass(frozen=True, slots=True)
class Plan:
    """Only `make_plan` makes one, so whatever is in it has test keys."""

    settings: Settings
    sections: list[Section]
    flows: Collection[Flow]


def make_plan(settings: Settings, providers: Collection[str] = (), flows: Collection[Flow] = ()) -> Plan:
    """With no `providers` or no `flows`, all of them. It makes no call."""
    drops = settings.penny_drops
    verifiers = [drops.provider] if drops and drops.provider != NO_PENNY_DROPS else []
    known = list(dict.fromkeys([*settings.providers, *settings.payout_apis, *verifiers]))
    if not known:
        raise SetupError("There is nothing to try. Put test keys under providers or payout_providers.")
    if unknown := [name for name in providers if name not in known]:
        raise SetupError(f"{unknown[0]} has no keys in the settings. Use {' or '.join(known)}.")

    sections = list(_sections(settings, providers or known))
    problems = []
    for each in sections:
        if each.plugin.has_test_keys is None:
            problems.append(f"{each.title} has a connector that cannot tell test keys from live ones.")
        elif each.plugin.has_test_keys(each.settings) is not True:
            problems.append(f"{each.title} has keys or a host that may be live.")
    if problems:
        heading = "A trial moves money, so it takes only test keys. No call was made."
        raise SetupError("\n  ".join([heading, *problems]))
    return Plan(settings, sections, flows or list(Flow))


def _sections(settings: Settings, chosen: Collection[str]) -> Iterator[Section]:
    drops, load_payouts = settings.penny_drops, registry.PAYOUT_PROVIDERS.load
    for name, gateway in settings.providers.items():
        if name in chosen:
            yield Section(f"providers.{name}", name, registry.GATEWAYS.load(name), gateway, _GATEWAY_CHECKS)
    checks = _PAYOUT_CHECKS if drops else [*_PAYOUT_CHECKS, *payouts.PENNY_DROP_CHECKS]
    for name, account in settings.payout_apis.items():
        if name in chosen:
            yield Section(f"payout_providers.{name}", name, load_payouts(name), account, checks)
    if drops and (name := drops.provider) in chosen:
        account = verifier_settings(drops, settings)
        yield Section("penny_drops", name, load_payouts(name), account, payouts.PENNY_DROP_CHECKS)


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
        self._private += private_values(self.plan.settings)
        async with AsyncExitStack() as sessions:
            # All are built first, so that a bad setting wastes none of the user's work.
            for section, account in [(each, self._account(each, sessions)) for each in self.plan.sections]:
                await self._run_checks(section, account)

    def _account(self, section: Section, sessions: AsyncExitStack) -> Account[Any]:
        name, settings, calls = section.provider, section.settings, CallLog(section.provider)
        session = aiohttp.ClientSession(middlewares=[calls.record], cookie_jar=aiohttp.DummyCookieJar())
        sessions.push_async_callback(session.close)
        common = name, self.runtime, self.prompter, self.server, calls, self.wait_seconds
        if isinstance(section.plugin, GatewayPlugin):
            return GatewayAccount(
                *common,
                channel=name,
                plugin=section.plugin,
                connector=registry.build_gateway_connector(name, settings, session, calls),
                settlements=registry.build_settlement_source(name, settings, session, calls),
                began_at=self.runtime.now(),
            )
        long_timeout = settings.model_copy(update={"timeout_seconds": _MAX_TIMEOUT_SECONDS})
        return PayoutAccount(
            *common,
            channel=payout_channel(name),
            settings=settings,
            connector=registry.build_payout_connector(name, long_timeout, session, calls),
            private=self._private,
        )

    async def _run_checks(self, section: Section, account: Account[Any]) -> None:
        checks = [check for check in section.checks if check.provider in (None, account.name)]
        if not any(check.flow in self.plan.flows for check in checks):
            return
        self.prompter.show(f"\n{section.title}")
        are_keys_good = True
        for check in sorted(checks, key=lambda check: list(Flow).index(check.flow)):
            if are_keys_good and (check.flow in self.plan.flows or check.name == _FIRST_CHECK):
                verdict, reason, calls = await _verdict(check, account)
                are_keys_good = check.name != _FIRST_CHECK or verdict is Verdict.HOLDS
            elif check.flow in self.plan.flows:
                verdict, reason, calls = Verdict.NOT_TRIED, "It needs keys that work.", []
            else:
                continue
            reason, *calls = (scrub(each, self._private) for each in (reason, *calls))
            self.results.append(Result(section.title, check.name, check.claim, verdict, reason, calls))
            self.prompter.show(f"  {verdict}: {check.claim}. {reason}")


async def _verdict(check: Check[Any], account: Account[Any]) -> tuple[Verdict, str, list[str]]:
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

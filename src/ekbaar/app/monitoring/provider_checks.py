"""The doctor's check of each aggregator: one read-only lookup of a reference that was never used."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import partial

import aiohttp

from ekbaar.app.monitoring.check_results import CheckResult, clock_result
from ekbaar.core.clock import Clock
from ekbaar.core.errors import SetupError
from ekbaar.core.settings import Settings
from ekbaar.providers.interface.errors import BadCredentials, ProviderError, Rejected
from ekbaar.providers.registry import build_gateway_connector, build_payout_connector
from ekbaar.providers.toolkit.transport import Endpoint

_UNUSED_REFERENCE = "ekbaar_doctor"
# A Date header is in whole seconds, may be a second old, and takes a while to arrive.
_CLOCK_TOLERANCE_SECONDS = 5

Probe = Callable[[aiohttp.ClientSession], Awaitable[object]]


@dataclass(frozen=True, slots=True)
class _NoRateLimit:
    """Rate limits are kept in the database, and these checks must work without it."""

    provider: str

    async def acquire(self, endpoint: Endpoint) -> None: ...

    async def pause(self, endpoint: Endpoint, seconds: float) -> None: ...


def provider_probes(settings: Settings) -> dict[str, Probe]:
    """Keyed by the section of the settings that each tests."""

    async def probe_gateway(name: str, session: aiohttp.ClientSession) -> None:
        connector = build_gateway_connector(name, settings.providers[name], session, _NoRateLimit(name))
        await connector.check_order(_UNUSED_REFERENCE, None, in_full=False)

    async def probe_payouts(name: str, session: aiohttp.ClientSession) -> None:
        connector = build_payout_connector(name, settings.payout_apis[name], session, _NoRateLimit(name))
        await connector.check_payout(_UNUSED_REFERENCE, None)

    return {
        **{f"providers.{name}": partial(probe_gateway, name) for name in settings.providers},
        **{f"payout_providers.{name}": partial(probe_payouts, name) for name in settings.payout_apis},
    }


async def check_provider(section: str, probe: Probe, clock: Clock) -> list[CheckResult]:
    ahead_seconds: list[float] = []

    async def read_date(_: object, __: object, ended: aiohttp.TraceRequestEndParams) -> None:
        with suppress(ValueError, TypeError):  # It has none, or one with no zone.
            theirs = parsedate_to_datetime(ended.response.headers.get("Date", ""))
            ahead_seconds.append((clock.now() - theirs).total_seconds())

    tracing = aiohttp.TraceConfig()
    tracing.on_request_end.append(read_date)
    async with aiohttp.ClientSession(trace_configs=[tracing]) as session:
        credentials = await _credentials(section, probe, session)
    check = f"clock of {section}"
    if not ahead_seconds:
        return [credentials, CheckResult(check, "skipped", "No reply told the time.")]
    return [credentials, clock_result(check, min(ahead_seconds, key=abs), _CLOCK_TOLERANCE_SECONDS)]


async def _credentials(section: str, probe: Probe, session: aiohttp.ClientSession) -> CheckResult:
    try:
        await probe(session)
    except SetupError as error:
        return CheckResult(section, "failed", str(error), f"Correct {section} in the settings.")
    except BadCredentials as error:
        return CheckResult(
            section,
            "failed",
            f"It refuses our key ({error.detail}).",
            f"Copy {section}.key_id and key_secret from its dashboard, for live or test mode as base_url is. "
            "If it keeps a list of allowed addresses, add this machine's.",
        )
    except Rejected as error:
        return CheckResult(
            section,
            "failed",
            f"It refuses a plain look-up ({error.reason}).",
            f"Check {section}.base_url, and any account_number.",
        )
    except ProviderError as error:
        return CheckResult(
            section,
            "failed",
            f"It gave no answer that we can use ({error}).",
            f"Check {section}.base_url, this machine's way out to it, and its status page.",
        )
    return CheckResult(section, "ok", "It accepts our key.")

"""The configured payout providers: APIs, each with its own keys and rate limits, and the bank file."""

from typing import ClassVar, Protocol

import aiohttp

from ekbaar.core.errors import Conflict
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import BANK_FILE, Settings
from ekbaar.infra.db.pool import Database
from ekbaar.infra.jobs.queues import Scheduler
from ekbaar.providers.health import HealthStore
from ekbaar.providers.jobs import ProviderJobs
from ekbaar.providers.rate_limiter import ProviderRateLimiter
from ekbaar.providers.registry import PAYOUT_PROVIDERS, build_payout_connector
from ekbaar.providers.verifiers import Verifiers


class PayoutsNotConfigured(Conflict):
    code = "payouts_not_configured"
    message = "There is no provider under payout_providers in the settings."


class PayoutProvider(Protocol):
    """The part of a provider that booking a payout needs, which the bank file has too."""

    name: ClassVar[str]
    max_imps_paise: int

    async def funds_paise(self) -> int | None: ...


class _BankFileProvider:
    name: ClassVar[str] = BANK_FILE
    max_imps_paise = 0  # Not every bank takes IMPS in bulk, and NEFT runs at all hours.

    async def funds_paise(self) -> int | None:
        return None


def payout_channel(provider: str) -> str:
    return f"{provider}/payouts"


class PayoutProviders:
    """`settings`, `connectors` and `jobs` cover only the providers that have an API."""

    def __init__(
        self,
        database: Database,
        runtime: Runtime,
        scheduler: Scheduler,
        settings: Settings,
        session: aiohttp.ClientSession,
    ) -> None:
        self.settings = settings.payout_apis
        self.names = list(settings.payout_providers)
        self.paying_account = settings.paying_account
        health = HealthStore(database, runtime, [payout_channel(name) for name in self.settings])
        rate_limiters = {
            name: ProviderRateLimiter(
                payout_channel(name), PAYOUT_PROVIDERS.rate_limits(name, each.calls_per_minute), health
            )
            for name, each in self.settings.items()
        }
        self.connectors = {
            name: build_payout_connector(name, each, session, rate_limiters[name])
            for name, each in self.settings.items()
        }
        self.jobs = ProviderJobs(database, runtime, scheduler, self.connectors, rate_limiters)
        self.verifiers = Verifiers(settings, session, self.jobs)

    @property
    def first(self) -> PayoutProvider:
        """The one that gets new work. There is no failover: a payout stays with the provider that it began at."""
        for name in self.names:
            return _BankFileProvider() if name == BANK_FILE else self.connectors[name]
        raise PayoutsNotConfigured

"""Who pays: the aggregators' payout products, which have keys and call budgets of their own, or a bank file."""

from typing import ClassVar, Protocol

import aiohttp

from ekbaar.core.errors import Conflict
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import BANK_FILE, Settings
from ekbaar.infra.db.pool import Database
from ekbaar.infra.jobs.queues import Scheduler
from ekbaar.providers.health import HealthStore
from ekbaar.providers.jobs import ProviderJobs
from ekbaar.providers.rate_limiter import RateLimiter
from ekbaar.providers.rate_limits import build_rate_limits
from ekbaar.providers.registry import build_payout_connector, default_payout_calls_per_minute
from ekbaar.providers.verifiers import Verifiers


class PayoutsNotConfigured(Conflict):
    code = "payouts_not_configured"

    def __init__(self) -> None:
        super().__init__("There is no provider under payout_providers in the settings.")


class PayoutProvider(Protocol):
    """As much of a payout provider as booking a payout needs."""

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
    """`settings`, `connectors` and `jobs` are of the providers that have an API."""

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
            name: RateLimiter(
                payout_channel(name),
                build_rate_limits(
                    f"payout_providers.{name}", default_payout_calls_per_minute(name), each.calls_per_minute
                ),
                health,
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

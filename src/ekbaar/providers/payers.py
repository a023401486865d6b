"""The aggregators' payout products, which have keys and call budgets of their own."""

import aiohttp

from ekbaar.core.errors import Conflict
from ekbaar.core.settings import Settings
from ekbaar.core.sources import Sources
from ekbaar.db.agenda import Agenda
from ekbaar.db.pool import Database
from ekbaar.providers.allowance import Allowance
from ekbaar.providers.budgets import limits_of
from ekbaar.providers.conditions import Conditions
from ekbaar.providers.jobs import ProviderJobs
from ekbaar.providers.payout_interface import PayoutConnector
from ekbaar.providers.registry import build_payout_connector, default_payout_calls_per_minute


class NoPayer(Conflict):
    code = "payouts_not_configured"

    def __init__(self) -> None:
        super().__init__("There is no aggregator under payout_providers in the settings.")


def channel_of(provider: str) -> str:
    return f"{provider}/payouts"


class Payers:
    def __init__(
        self,
        database: Database,
        sources: Sources,
        agenda: Agenda,
        settings: Settings,
        session: aiohttp.ClientSession,
    ) -> None:
        self.settings = settings.payout_providers
        conditions = Conditions(database, sources, [channel_of(name) for name in self.settings])
        allowances = {
            name: Allowance(
                channel_of(name),
                limits_of(
                    f"payout_providers.{name}", default_payout_calls_per_minute(name), each.calls_per_minute
                ),
                conditions,
            )
            for name, each in self.settings.items()
        }
        self.connectors = {
            name: build_payout_connector(name, each, session, allowances[name])
            for name, each in self.settings.items()
        }
        self.jobs = ProviderJobs(database, sources, agenda, self.connectors, allowances)

    @property
    def first(self) -> PayoutConnector:
        """The one that gets new work. There is no failover: a payout stays with the aggregator that it began at."""
        for connector in self.connectors.values():
            return connector
        raise NoPayer

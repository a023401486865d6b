"""Where the domains are put together. The API, the worker and the command line all start here."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp

from ekbaar.access.keys import ApiKeys
from ekbaar.core.settings import Settings
from ekbaar.core.sources import Sources
from ekbaar.core.vault import Vault
from ekbaar.core.work import Chore, Job
from ekbaar.db.migrate import require_current_schema
from ekbaar.db.pool import Database, open_database
from ekbaar.events.delivery import Courier
from ekbaar.events.outbox import Outbox
from ekbaar.events.subscribers import Subscribers
from ekbaar.ledger.balances import folding
from ekbaar.payments.attempts import Attempts
from ekbaar.payments.checkouts import Checkouts
from ekbaar.payments.desk import Desk
from ekbaar.payments.disputes import Disputes
from ekbaar.payments.inbox import Inbox
from ekbaar.payments.provider_jobs import ProviderJobs
from ekbaar.payments.refunds import Refunds
from ekbaar.payments.status_checks import StatusChecks
from ekbaar.payments.store import pruning_keys
from ekbaar.providers.routing import Router
from ekbaar.sellers.directory import Sellers

# Shorter than a server's usual five seconds, so that a connection is not reused just as it is closed.
_KEEPALIVE_SECONDS = 4


class Services:
    def __init__(
        self, database: Database, sources: Sources, settings: Settings, session: aiohttp.ClientSession
    ) -> None:
        self.database = database
        self.sources = sources
        self.settings = settings
        vault = Vault(settings.encryption_keys)

        self.keys = ApiKeys(database, sources)
        self.outbox = Outbox(database, sources)
        self.subscribers = Subscribers(database, sources, vault)
        self._courier = Courier(database, sources, vault, session)
        self.sellers = Sellers(database, sources, vault)
        self.router = Router(database, sources, settings, session)

        desk = Desk(database, sources, settings, self.router)
        jobs = ProviderJobs(database, sources, self.router)
        self.checkouts = Checkouts(database, sources, settings, desk, self.sellers)
        self.attempts = Attempts(sources, settings, desk, self.router)
        self.refunds = Refunds(sources, desk, jobs)
        self.disputes = Disputes(database, sources, desk, jobs)
        self.inbox = Inbox(database, sources, desk, self.router)
        self._status_checks = StatusChecks(sources, desk, jobs)

    def jobs(self) -> list[Job[Any]]:
        return [
            self.inbox.job(),
            *self._status_checks.jobs(),
            *self.refunds.jobs(),
            *self.disputes.jobs(),
            self.checkouts.timers(),
            self._courier.job(),
        ]

    def chores(self) -> list[Chore]:
        return [self.outbox.publishing(), folding(self.database), pruning_keys(self.database, self.sources)]


@asynccontextmanager
async def open_services(database_url: str, sources: Sources, settings: Settings) -> AsyncIterator[Services]:
    # No limit on connections here: a shared one would let a host that hangs use up the others' share.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_SECONDS)
    async with (
        aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()) as session,
        open_database(database_url, connections=settings.database_connections) as database,
    ):
        services = Services(database, sources, settings, session)
        await require_current_schema(database)
        yield services

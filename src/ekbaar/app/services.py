"""The composition root: constructs every service, and lists all the background work.

The API, the worker and the command line all start from `open_services`.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Any

import aiohttp

from ekbaar.backoffice.approvals.actions import Actions
from ekbaar.backoffice.approvals.bank_files import BankFileActions
from ekbaar.backoffice.approvals.service import Approvals
from ekbaar.backoffice.audit.nightly import NightlyAudit
from ekbaar.backoffice.audit.sealing import Sealer
from ekbaar.backoffice.invoices.issuing import InvoiceIssuer
from ekbaar.backoffice.month_end.exports import Exports
from ekbaar.backoffice.month_end.locking import MonthLocker
from ekbaar.backoffice.notifier.service import Notifier
from ekbaar.backoffice.opening_balances.service import OpeningBalanceService
from ekbaar.backoffice.recon.confirming import Confirmer
from ekbaar.backoffice.recon.importing.bank_responses import BankResponses
from ekbaar.backoffice.recon.importing.previews import Previews
from ekbaar.backoffice.recon.importing.pulls import SettlementPuller
from ekbaar.backoffice.recon.importing.reversal_webhooks import with_reversals
from ekbaar.backoffice.recon.importing.service import Imports
from ekbaar.backoffice.recon.importing.source_files import SourceFiles
from ekbaar.backoffice.recon.matching_bank.bank_files import BankFileConfirmer
from ekbaar.backoffice.recon.overdue_captures import OverdueCaptures
from ekbaar.backoffice.recon.runs import ReconRuns
from ekbaar.backoffice.recon.withdrawing.service import ImportWithdrawals
from ekbaar.backoffice.recovery.lost_bank_files import BankFileRecovery
from ekbaar.backoffice.recovery.node_restarts import node_restarts_task
from ekbaar.backoffice.recovery.service import RecoveryService
from ekbaar.backoffice.reports.service import ReportService
from ekbaar.backoffice.retention.erasures import ErasureService
from ekbaar.backoffice.retention.pruning import pruning_task
from ekbaar.backoffice.rollups.compaction import compact_rollups_task
from ekbaar.backoffice.spreadsheets.fees import FeeImports
from ekbaar.backoffice.spreadsheets.sellers import SellerImports
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.vault import Vault
from ekbaar.infra.access.keys import ApiKeys
from ekbaar.infra.access.logins import Logins
from ekbaar.infra.access.operators import Operators
from ekbaar.infra.access.sessions import Sessions
from ekbaar.infra.cases.casework import Casework
from ekbaar.infra.db.key_checks import require_keys
from ekbaar.infra.db.migrate import require_current_schema
from ekbaar.infra.db.pool import Database, open_database, require_prompt_notices
from ekbaar.infra.db.replica import Replica
from ekbaar.infra.db.shards.router import ShardRouter
from ekbaar.infra.events.delivery import WebhookDispatcher
from ekbaar.infra.events.outbox import Outbox
from ekbaar.infra.events.pruning import prune_events_task
from ekbaar.infra.events.subscribers import Subscribers
from ekbaar.infra.jobs.definitions import Job, PeriodicTask
from ekbaar.infra.jobs.partitioning import partitioning_task
from ekbaar.infra.jobs.queues import Scheduler
from ekbaar.infra.jobs.sharded_queues import ShardSchedulers
from ekbaar.ledger.balances import balance_compaction_task
from ekbaar.ledger.checkpoints import checkpoint_task
from ekbaar.ledger.running_balances import running_balance_task
from ekbaar.ledger.watermarks import final_through
from ekbaar.payments.attempts import Attempts
from ekbaar.payments.checkouts import Checkouts
from ekbaar.payments.customers import Customers
from ekbaar.payments.disputes import Disputes
from ekbaar.payments.draining import Drainer
from ekbaar.payments.refunds import Refunds
from ekbaar.payments.saved_cards import SavedCards
from ekbaar.payments.screening import Screening
from ekbaar.payments.seller_orders import SellerOrders
from ekbaar.payments.status_checks import StatusChecks
from ekbaar.payments.unit_of_work import CheckoutUnitOfWork
from ekbaar.payments.waiting_room import WaitingRoom
from ekbaar.payments.webhooks import Webhooks
from ekbaar.payouts.bank_accounts import BankAccounts
from ekbaar.payouts.bank_files.service import BankFiles
from ekbaar.payouts.cancelling import PayoutCanceller
from ekbaar.payouts.fees import SellerFees
from ekbaar.payouts.pauses import Pauses
from ekbaar.payouts.penny_drops import PennyDrops
from ekbaar.payouts.runs.service import Runs
from ekbaar.payouts.sending import PayoutSender
from ekbaar.payouts.service import Payouts
from ekbaar.payouts.unit_of_work import PayoutUnitOfWork
from ekbaar.providers.inbox.service import Inbox
from ekbaar.providers.jobs import ProviderJobs
from ekbaar.providers.payout_providers import PayoutProviders
from ekbaar.providers.routing import Router
from ekbaar.risk.key_limits import KeyRateLimiter
from ekbaar.risk.refusal_log import prune_risk_task
from ekbaar.sellers.directory import Sellers
from ekbaar.tax.true_up import month_end_task

# Shorter than a server's usual five seconds, so that a connection is not reused just as it is closed.
_KEEPALIVE_SECONDS = 4
_BULK_CONNECTIONS = 5
_STAFF_CONNECTIONS = 4
_READS_CONNECTIONS = 4


class Services:
    """Each kind of load has its own connection pool, so that nothing else holds a connection that a payment needs.

    `database` is for payments, `bulk` for runs, reports and approvals, `staff` for the console, and `reads` for the
    API's lists and ledger reads. A process that serves neither the console nor the API can omit the last two.
    """

    def __init__(
        self,
        database: Database,
        bulk: Database,
        runtime: Runtime,
        settings: Settings,
        vault: Vault,
        session: aiohttp.ClientSession,
        staff: Database | None = None,
        replica: Database | None = None,
        reads: Database | None = None,
        shards: ShardRouter | None = None,
    ) -> None:
        self.database = database
        self.bulk = bulk
        self.staff = staff = staff or bulk
        self.reads = reads or bulk
        self.replica = Replica(replica)
        self.runtime = runtime
        self.settings = settings
        self.vault = vault
        self.shards = shards = shards or ShardRouter(database)
        self.drainer = drainer = Drainer(shards)
        scheduler = Scheduler(database, runtime)
        schedulers = ShardSchedulers(shards, scheduler)

        # Access, cases and events
        self.keys = ApiKeys(database, runtime)
        self.key_rate_limiter = KeyRateLimiter(database, runtime, settings.risk)
        self.operators = Operators(database, runtime)
        # Sessions and one-time codes use real time, however far a dev stack's clock is advanced.
        self.real_time = Runtime(random=runtime.random)
        self.logins = Logins(staff, self.real_time, vault)
        self.sessions = Sessions(staff, self.real_time)
        self.casework = Casework(staff, runtime)
        self.outbox = Outbox(database, runtime)
        self.subscribers = Subscribers(database, runtime, vault)

        # Sellers and payments
        self.sellers = Sellers(database, runtime, settings, vault)
        self.seller_fees = SellerFees(database, runtime, settings)
        self.router = router = Router(database, runtime, settings, session)
        checkout_uow = CheckoutUnitOfWork(shards, runtime, settings, router)
        self.order_limiter = checkout_uow.order_limiter
        gateway_jobs = ProviderJobs(
            database, runtime, scheduler, router.connectors, router.rate_limiters, schedulers
        )
        self.waiting_room = waiting_room = WaitingRoom(database, runtime)
        self.checkouts = Checkouts(
            runtime, schedulers, settings, vault, checkout_uow, self.sellers, waiting_room
        )
        screening, customers = Screening(shards, runtime, settings.risk), Customers(database, runtime)
        self.attempts = Attempts(
            runtime, settings, vault, checkout_uow, router, screening, waiting_room, customers
        )
        self.saved_cards = SavedCards(database, runtime, gateway_jobs)
        self.refunds = Refunds(runtime, checkout_uow, gateway_jobs, drainer)
        self.disputes = Disputes(database, runtime, vault, checkout_uow, gateway_jobs)
        self.seller_orders = SellerOrders(checkout_uow)
        status_checks = StatusChecks(runtime, checkout_uow, gateway_jobs)

        # Payouts
        payout_providers = PayoutProviders(database, runtime, scheduler, settings, session)
        payout_uow = PayoutUnitOfWork(database, runtime, self.refunds)
        payout_sender = PayoutSender(runtime, settings, vault, payout_uow, payout_providers)
        penny_drops = PennyDrops(database, runtime, vault, payout_providers)
        self.bank_accounts = BankAccounts(database, runtime, settings, vault, payout_providers)
        self.payouts = Payouts(database, runtime, settings, payout_providers, payout_uow, self.refunds)
        self.bank_files = bank_files = BankFiles(bulk, runtime, scheduler, settings, vault, payout_uow)
        self.payout_canceller = PayoutCanceller(bulk, runtime, payout_providers, payout_uow)
        self.pauses = Pauses(bulk, runtime, self.sellers)
        self.runs = Runs(
            bulk,
            runtime,
            scheduler,
            settings,
            payout_providers,
            self.checkouts.timers().next_due,
            drainer.drain_all,
        )

        # Incoming webhooks: a channel for each gateway and each payout provider
        webhooks = Webhooks(shards, checkout_uow)
        channels = {
            name: with_reversals(webhooks.channel(connector), bulk, name)
            for name, connector in router.connectors.items()
        }
        self.inbox = Inbox(shards, runtime, scheduler, vault, channels | payout_sender.channels())

        # Reconciliation
        self.source_files = SourceFiles(runtime, vault)
        self.imports = Imports(bulk, runtime, settings, self.source_files)
        self.bank_responses = BankResponses(bulk, runtime, self.source_files, bank_files)
        bank_file_confirmer = BankFileConfirmer(bulk, runtime, bank_files)
        self.previews = Previews(bulk, runtime, vault, self.imports)
        overdue_captures = OverdueCaptures(bulk, scheduler, self.seller_orders)
        self.recon = ReconRuns(
            bulk,
            runtime,
            scheduler,
            settings,
            SettlementPuller(bulk, runtime, settings, self.source_files, router, session),
            Confirmer(bulk, runtime, status_checks, payout_providers, payout_uow, bank_file_confirmer),
            overdue_captures,
            drainer,
        )

        # The rest of the back office
        self.recovery = recovery = RecoveryService(
            database, runtime, scheduler, settings, vault, router, checkout_uow, self.payouts
        )
        self.erasures = ErasureService(database, runtime, vault, checkout_uow, self.saved_cards, drainer)
        self.reports = ReportService(bulk, runtime, settings, vault, self.replica)
        invoices = InvoiceIssuer(bulk, runtime, settings)
        self.month_locker = MonthLocker(bulk, runtime, settings, invoices, drainer)
        self.exports = Exports(bulk, runtime, settings, self.reports, invoices)
        self.opening_balances = OpeningBalanceService(
            bulk, runtime, settings, self.source_files, self.sellers, self.bank_accounts
        )
        self.seller_imports = SellerImports(
            bulk, runtime, self.sellers, self.bank_accounts, self.source_files
        )
        self.fee_imports = FeeImports(bulk, runtime, self.seller_fees)
        bank_file_recovery = BankFileRecovery(runtime, settings, vault, bank_files, self.refunds)
        self.bank_file_actions = BankFileActions(
            bulk, runtime, self.source_files, bank_files, bank_file_recovery
        )
        actions = Actions(
            runtime,
            settings,
            self.sellers,
            self.bank_accounts,
            self.payouts,
            self.pauses,
            self.refunds,
            self.disputes,
            self.seller_orders,
            ImportWithdrawals(runtime, settings, self.source_files, bank_files, self.recon),
            self.opening_balances,
            recovery,
            self.bank_file_actions,
            self.seller_imports,
        )
        self.approvals = Approvals(bulk, runtime, settings, vault, actions)

        # All that `ekbaar worker` runs. The Kafka relay is a process of its own.
        freeze = recovery.freeze_check
        work: list[Job[Any] | PeriodicTask] = [
            # Jobs, which claim rows as they fall due
            self.inbox.job(),  # apply the webhooks that could not be applied as they arrived
            *map(freeze.deferred_after_long_gap, status_checks.jobs()),  # poll pending payments, close orders
            *self.refunds.jobs(),  # send and poll refunds
            *self.disputes.jobs(),  # send our answers to disputes, and poll them
            *self.saved_cards.jobs,  # delete erased buyers' cards
            freeze.deferred_during_search(self.checkouts.timers()),  # checkout expiry, release to sellers
            *recovery.jobs(),  # find and replay what a restore lost
            *penny_drops.jobs(),  # verify bank accounts
            *self.runs.jobs(),  # plan and book payout runs
            *payout_sender.jobs(),  # send and poll payouts
            bank_files.job(),  # gather payouts into bank files, and handle overdue ones
            self.recon.job(),  # the daily reconciliation
            overdue_captures.job(),  # free orders that were withheld until their capture settled
            NightlyAudit(bulk, runtime, scheduler, settings).job(),
            WebhookDispatcher(database, runtime, scheduler, vault, session).job(),  # deliver events
            # Periodic tasks
            drainer.periodic_task(),  # book the other shards' effects
            self.outbox.periodic_task(),  # publish events
            balance_compaction_task(database),
            checkpoint_task(database),
            running_balance_task(database, final_through("journals")),
            compact_rollups_task(database),
            partitioning_task(database, runtime),
            pruning_task(shards, runtime),  # idempotency keys and import previews
            self.inbox.periodic_task(),  # prune webhooks
            self.erasures.periodic_task(),  # erase buyers
            prune_risk_task(database, runtime),
            prune_events_task(bulk, runtime, settings),
            waiting_room.periodic_task(),  # delete expired slots
            penny_drops.periodic_task(),  # reassign accounts whose verifier is not configured
            recovery.periodic_task(),  # the heartbeat that detects a restore
            node_restarts_task(shards, runtime),  # and one of a worker node
            month_end_task(bulk, runtime, drainer.drain_all),  # close tax months
            invoices.periodic_task(),  # those that a lock left waiting
            Sealer(database, runtime).periodic_task(),  # extend the audit's hash chain
        ]
        if settings.notifier:
            shop = settings.name_for_buyers
            work += Notifier(
                database, runtime, scheduler, settings.notifier, shop, vault, checkout_uow
            ).work()
        self.jobs = [each for each in work if isinstance(each, Job)]
        self.periodic_tasks = [each for each in work if isinstance(each, PeriodicTask)]


@asynccontextmanager
async def open_services(
    database_url: str, runtime: Runtime, settings: Settings, *, is_dev: bool = False, is_command: bool = False
) -> AsyncIterator[Services]:
    # No shared connection limit, since one host that hangs would use it up for all the others.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_SECONDS)
    replica_url = settings.replica_url and settings.replica_url.get_secret_value()
    open_pool, connections = partial(open_database, is_service=True), settings.database_connections
    async with (
        aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()) as session,
        open_pool(database_url, connections=connections) as database,
        open_pool(database_url, connections=_BULK_CONNECTIONS, bulk=True) as bulk,
        open_pool(database_url, connections=_STAFF_CONNECTIONS) as staff,
        open_pool(database_url, connections=_READS_CONNECTIONS) as reads,
        open_pool(replica_url, connections=_BULK_CONNECTIONS, bulk=True, for_writing=False)
        if replica_url
        else nullcontext() as replica,
    ):
        vault = Vault(settings.encryption_keys)
        shards = ShardRouter(database)
        services = Services(database, bulk, runtime, settings, vault, session, staff, replica, reads, shards)
        await require_current_schema(database)
        await require_prompt_notices(database)
        await require_keys(database, vault)
        async with (
            shards.running(database_url, connections=connections),
            services.recovery.running(bulk, staff, is_dev=is_dev, is_command=is_command),
        ):
            if is_command:
                await services.drainer.catch_up()
            yield services

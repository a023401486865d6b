"""Where the domains are put together. The API, the worker and the command line all start here."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Any

import aiohttp

from ekbaar.backoffice.approvals.actions import Actions
from ekbaar.backoffice.approvals.bank_files import BankFileActions
from ekbaar.backoffice.approvals.desk import Approvals
from ekbaar.backoffice.approvals.hand_journals import HandJournals
from ekbaar.backoffice.audit.nightly import NightlyAudit
from ekbaar.backoffice.audit.sealing import Sealer, final_through
from ekbaar.backoffice.opening_balances.opening import MovingIn
from ekbaar.backoffice.recon.bank_files import FilesOnStatements
from ekbaar.backoffice.recon.bank_responses import BankResponses
from ekbaar.backoffice.recon.by_hand import ByHand
from ekbaar.backoffice.recon.confirming import Confirming
from ekbaar.backoffice.recon.imports import Imports
from ekbaar.backoffice.recon.originals import Originals
from ekbaar.backoffice.recon.overdue_captures import OverdueCaptures
from ekbaar.backoffice.recon.previews import Previews
from ekbaar.backoffice.recon.pulls import Pulls
from ekbaar.backoffice.recon.reversals import with_reversals
from ekbaar.backoffice.recon.runs import ReconRuns
from ekbaar.backoffice.recon.withdrawing.desk import Withdrawals
from ekbaar.backoffice.recovery.bank_files import ForgottenFiles
from ekbaar.backoffice.recovery.desk import Recovering
from ekbaar.backoffice.reports.desk import Reports
from ekbaar.backoffice.reports.month_end import MonthEnd
from ekbaar.backoffice.retention.erasures import Erasures
from ekbaar.backoffice.retention.pruning import pruning
from ekbaar.backoffice.rollups.folding import folding_tallies
from ekbaar.core.settings import Settings
from ekbaar.core.sources import Sources
from ekbaar.core.vault import Vault
from ekbaar.core.work import Chore, Job
from ekbaar.infra.access.keys import ApiKeys
from ekbaar.infra.access.logins import Logins
from ekbaar.infra.access.operators import Operators
from ekbaar.infra.access.sessions import Sessions
from ekbaar.infra.cases.casework import Casework
from ekbaar.infra.db.agenda import Agenda
from ekbaar.infra.db.key_checks import require_keys
from ekbaar.infra.db.migrate import require_current_schema
from ekbaar.infra.db.pool import Database, open_database
from ekbaar.infra.db.replica import Replica
from ekbaar.infra.events.delivery import Courier
from ekbaar.infra.events.outbox import Outbox
from ekbaar.infra.events.pruning import pruning_events
from ekbaar.infra.events.subscribers import Subscribers
from ekbaar.ledger.balances import folding
from ekbaar.ledger.checkpoints import advancing_checkpoints
from ekbaar.ledger.running_balances import following
from ekbaar.payments.attempts import Attempts
from ekbaar.payments.checkouts import Checkouts
from ekbaar.payments.customers import Customers
from ekbaar.payments.desk import Desk
from ekbaar.payments.disputes import Disputes
from ekbaar.payments.refunds import Refunds
from ekbaar.payments.saved_cards import SavedCards
from ekbaar.payments.screening import Screening
from ekbaar.payments.seller_orders import SellerOrders
from ekbaar.payments.status_checks import StatusChecks
from ekbaar.payments.waiting_room import WaitingRoom
from ekbaar.payments.webhooks import Webhooks
from ekbaar.payouts.bank_accounts import BankAccounts
from ekbaar.payouts.bank_files.desk import BankFiles
from ekbaar.payouts.cancelling import Cancelling
from ekbaar.payouts.desk import PayoutDesk
from ekbaar.payouts.pauses import Pauses
from ekbaar.payouts.payouts import Payouts
from ekbaar.payouts.penny_drops import PennyDrops
from ekbaar.payouts.runs import Runs
from ekbaar.payouts.sending import Sending
from ekbaar.providers.inbox import Inbox
from ekbaar.providers.jobs import ProviderJobs
from ekbaar.providers.payers import Payers
from ekbaar.providers.routing import Router
from ekbaar.risk.key_limits import KeyLimits
from ekbaar.risk.refused import pruning_risk
from ekbaar.sellers.directory import Sellers
from ekbaar.sellers.hashing import Hasher
from ekbaar.tax.true_up import month_ends

# Shorter than a server's usual five seconds, so that a connection is not reused just as it is closed.
_KEEPALIVE_SECONDS = 4
_BULK_CONNECTIONS = 5
_STAFF_CONNECTIONS = 4
_READS_CONNECTIONS = 4


class Services:
    """`bulk` is for runs, reports and approvals, `staff` for the console's pages, and `reads` for the API's lists and
    its reads of the ledger, so that none ever holds a connection that a buyer needs. A host that serves neither the
    console nor the API needs no `staff` or `reads`."""

    def __init__(
        self,
        database: Database,
        bulk: Database,
        sources: Sources,
        settings: Settings,
        session: aiohttp.ClientSession,
        staff: Database | None = None,
        replica: Database | None = None,
        reads: Database | None = None,
    ) -> None:
        self.database = database
        self.bulk = bulk
        self.staff = staff = staff or bulk
        self.reads = reads or bulk
        self.replica = Replica(replica)
        self.sources = sources
        self.settings = settings
        self.vault = vault = Vault(settings.encryption_keys)
        agenda = Agenda(database, sources)
        hasher = Hasher(database, sources, vault)

        self.keys = ApiKeys(database, sources)
        self.key_limits = KeyLimits(database, sources, settings.risk)
        self.operators = Operators(database, sources)
        # People and their authenticators live in real time, however far a dev stack's clock is put forward.
        self.real_time = Sources(random=sources.random)
        self.logins = Logins(staff, self.real_time, vault)
        self.sessions = Sessions(staff, self.real_time)
        self.casework = Casework(staff, sources)
        self.outbox = Outbox(database, sources)
        self.subscribers = Subscribers(database, sources, vault)
        self.sellers = Sellers(database, sources, vault, hasher)
        self.router = router = Router(database, sources, settings, session)

        desk = Desk(database, sources, settings, router)
        self.door = desk.door
        gateways = ProviderJobs(database, sources, agenda, router.connectors, router.allowances)
        self.waiting_room = room = WaitingRoom(database, sources)
        self.checkouts = Checkouts(database, sources, agenda, settings, desk, self.sellers, room)
        screening, customers = Screening(database, sources, settings.risk), Customers(database, sources)
        self.attempts = Attempts(sources, settings, desk, router, screening, room, customers)
        self.saved_cards = SavedCards(database, sources, gateways)
        self.refunds = Refunds(sources, desk, gateways)
        self.disputes = Disputes(database, sources, desk, gateways)
        self.seller_orders = SellerOrders(desk)
        self.erasures = Erasures(database, sources, vault, desk, self.saved_cards)

        payers = Payers(database, sources, agenda, settings, session)
        payout_desk = PayoutDesk(database, sources, self.refunds)
        sending = Sending(sources, settings, vault, payout_desk, payers)
        penny_drops = PennyDrops(database, sources, vault, payers)
        self.bank_accounts = BankAccounts(database, sources, settings, vault, hasher, payers)
        self.payouts = Payouts(database, sources, payers, payout_desk, self.refunds.begin_transfer)
        self.recovering = recovering = Recovering(
            database, sources, agenda, settings, vault, router, desk, self.payouts
        )
        self.bank_files = bank_files = BankFiles(bulk, sources, agenda, settings, vault, payout_desk)
        self.cancelling = Cancelling(bulk, sources, payers, payout_desk)
        self.pauses = Pauses(bulk, sources, self.sellers)
        self.runs = Runs(bulk, sources, agenda, settings, payers, self.checkouts.timers().next_due)

        webhooks = Webhooks(database, desk)
        channels = {
            name: with_reversals(webhooks.channel(connector), bulk, name)
            for name, connector in router.connectors.items()
        }
        self.inbox = Inbox(database, sources, agenda, channels | sending.channels())

        status_checks = StatusChecks(sources, desk, gateways)
        self.originals = Originals(sources, vault)
        self.imports = Imports(bulk, sources, settings, self.originals)
        self.bank_responses = BankResponses(bulk, sources, self.originals, bank_files)
        on_statements = FilesOnStatements(bulk, sources, settings, bank_files)
        self.previews = Previews(bulk, sources, vault, self.imports)
        overdue = OverdueCaptures(bulk, sources, agenda, self.seller_orders)
        self.recon = ReconRuns(
            bulk,
            sources,
            agenda,
            settings,
            Pulls(bulk, sources, settings, self.originals, router, session),
            Confirming(bulk, sources, status_checks, payers, payout_desk, on_statements),
            overdue,
        )

        self.reports = Reports(bulk, sources, settings, vault, self.replica)
        self.month_end = MonthEnd(bulk, sources, settings)
        self.moving_in = MovingIn(bulk, sources, settings, self.originals, self.sellers, self.bank_accounts)
        forgotten = ForgottenFiles(sources, settings, vault, hasher, bank_files, self.refunds.begin_transfer)
        self.bank_file_actions = BankFileActions(bulk, sources, self.originals, bank_files, forgotten)
        actions = Actions(
            self.sellers,
            self.bank_accounts,
            self.payouts,
            self.runs,
            self.pauses,
            self.refunds,
            self.disputes,
            self.seller_orders,
            HandJournals(sources, settings),
            ByHand(sources, settings),
            Withdrawals(sources, settings, self.originals, payout_desk, bank_files, self.recon),
            self.moving_in,
            recovering,
            self.bank_file_actions,
        )
        self.approvals = Approvals(bulk, sources, settings, vault, actions)

        self.jobs: list[Job[Any]] = [
            self.inbox.job(),
            *map(recovering.gate.after_long_gap, status_checks.jobs()),
            *self.refunds.jobs(),
            *self.disputes.jobs(),
            *self.saved_cards.jobs,
            recovering.gate.after_search(self.checkouts.timers()),
            *recovering.jobs(),
            *penny_drops.jobs(),
            *self.runs.jobs(),
            *sending.jobs(),
            bank_files.job(),
            self.recon.job(),
            overdue.job(),
            NightlyAudit(bulk, sources, agenda, settings).job(),
            Courier(database, sources, agenda, vault, session).job(),
        ]
        self.chores: list[Chore] = [
            self.outbox.publishing(),
            folding(database),
            advancing_checkpoints(database),
            following(database, final_through("journals")),
            folding_tallies(database),
            pruning(database, sources),
            self.erasures.chore(),
            pruning_risk(database, sources),
            pruning_events(database, sources, settings),
            room.chore(),
            penny_drops.chore(),
            recovering.chore(),
            month_ends(bulk, sources),
            Sealer(database, sources).chore(),
        ]


@asynccontextmanager
async def open_services(
    database_url: str, sources: Sources, settings: Settings, *, is_dev: bool = False, is_command: bool = False
) -> AsyncIterator[Services]:
    # No limit on connections here: a shared one would let a host that hangs use up the others' share.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_SECONDS)
    replica_url = settings.replica_url and settings.replica_url.get_secret_value()
    async with (
        aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()) as session,
        open_database(database_url, connections=settings.database_connections) as database,
        open_database(database_url, connections=_BULK_CONNECTIONS, patient=True) as bulk,
        open_database(database_url, connections=_STAFF_CONNECTIONS) as staff,
        open_database(database_url, connections=_READS_CONNECTIONS) as reads,
        open_database(replica_url, connections=_BULK_CONNECTIONS, patient=True, for_writing=False)
        if replica_url
        else nullcontext() as replica,
    ):
        services = Services(database, bulk, sources, settings, session, staff, replica, reads)
        await require_current_schema(database)
        await require_keys(database, settings.encryption_keys)
        async with services.recovering.watching(bulk, staff, is_dev=is_dev, is_command=is_command):
            yield services

"""A bank file's life: payouts collect in a draft, two operators release it, and finance uploads it to the bank.

Each change is one transaction under the `payouts` advisory lock, so none overlaps another or a run's step.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict

from ekbaar.core.money import format_paise
from ekbaar.core.paging import Page
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import BANK_FILE, Settings
from ekbaar.core.vault import Vault
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR, record_operator_action, transaction_as
from ekbaar.infra.access.operators import Operator, Role
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.jobs.definitions import LEASE, Job
from ekbaar.infra.jobs.queues import Scheduler
from ekbaar.payouts.bank_files import closing, downloading, drafts, records, writing
from ekbaar.payouts.bank_files.layouts import load_layout
from ekbaar.payouts.bank_files.records import BANK_FILES, BankFile, FileStatus, Tally, WrongFileState
from ekbaar.payouts.bank_files.releasing import Releaser
from ekbaar.payouts.records import PayoutStatus
from ekbaar.payouts.unit_of_work import PayoutUnitOfWork, Task
from ekbaar.providers.freeze import require_no_freeze


class BankFileView(BankFile, frozen=True, kw_only=True):
    by_status: dict[PayoutStatus, Tally]


class Download(Struct, frozen=True):
    name: str
    sha256: str
    content: bytes


class BankFiles:
    def __init__(
        self,
        database: Database,
        runtime: Runtime,
        scheduler: Scheduler,
        settings: Settings,
        vault: Vault,
        unit_of_work: PayoutUnitOfWork,
    ) -> None:
        """`database` must be the bulk pool."""
        self._database = database
        self._runtime = runtime
        self._releaser = Releaser(runtime, settings, vault, unit_of_work)
        self._vault = vault
        self.unit_of_work = unit_of_work
        self._pollers = scheduler.poller("payouts", BANK_FILE), scheduler.poller(BANK_FILES.name)
        self._not_before: datetime | None = None
        self.layout = load_layout(settings)
        self.bulk_narration = settings.bank_file.bulk_narration if settings.bank_file else None

    async def get(self, file_id: str) -> BankFileView:
        async with self._database.snapshot() as connection:
            file = await records.get_file(connection, file_id)
            rows = await connection.fetch(
                "SELECT status, count(*), sum(amount_paise)::bigint FROM payouts WHERE bank_file_id = $1 GROUP BY 1",
                file_id,
            )
        return BankFileView(**asdict(file), by_status={PayoutStatus(row[0]): Tally(*row[1:]) for row in rows})

    async def page(self, cursor: str | None, limit: int, *, run_id: str | None = None) -> Page[BankFile]:
        return await BANK_FILES.page(self._database, cursor, limit, run_id=run_id)

    async def fill_drafts(self) -> None:
        """Put every payout that is due into a draft."""
        while await self._pollers[0].is_due():
            async with self._locked(SYSTEM_ACTOR) as connection:
                await drafts.add_due_payouts(connection, self.unit_of_work)

    async def release(self, connection: Connection, approval_id: str, file_id: str) -> str:
        """Release a draft on approval, and return the checker's summary.

        What is approved is the draft, from which payouts can then only be left out. If it were the exact contents, any
        one seller's change of account would send a large file back to its maker.
        """
        await advisory_lock(connection, "payouts")
        await require_no_freeze(connection)
        while await drafts.add_due_payouts(connection, self.unit_of_work):
            pass
        draft = await drafts.get_draft(connection, file_id)
        await self._releaser.release(connection, approval_id, draft)
        return (
            f"Release bank file {file_id}, to pay {_describe(draft.payouts, draft.amount_paise)} from "
            f"{draft.paid_from}. Any that is paused or no longer owed by then, or whose account has changed, "
            "is left out."
        )

    async def download(self, operator: Operator, file_id: str) -> Download:
        """The download is in the audit log before the operator has the file."""
        operator.require(Role.FINANCE)
        async with self._database.connection() as connection:
            file = await records.get_file(connection, file_id)
            if file.name is None or file.sha256 is None:
                raise WrongFileState(file, "it has not been released")
            await downloading.require_safe_to_upload(connection, file)
            content = await writing.load_content(connection, self._vault, file)
        await record_operator_action(
            self._database, operator.actor, self._runtime.now(), file_id, f"Downloaded {file.name}."
        )
        return Download(file.name, file.sha256, content)

    async def cancel(self, actor: str, file_id: str) -> BankFileView:
        """A draft's payouts are owed again. Cancelling it again changes nothing."""
        async with self._locked(actor) as connection:
            if (await records.get_file(connection, file_id)).status is not FileStatus.CANCELLED:
                await require_no_freeze(connection)
                draft = await drafts.get_draft(connection, file_id)
                await closing.abandon(connection, self.unit_of_work, draft, FileStatus.CANCELLED, "cancelled")
        return await self.get(file_id)

    async def give_up(self, connection: Connection, file_id: str) -> str:
        """On an approval that says the bank has not paid the pending payouts, and never will."""
        await advisory_lock(connection, "payouts")
        await require_no_freeze(connection)
        file = await records.get_file(connection, file_id)
        if file.status is not FileStatus.RELEASED:
            raise WrongFileState(file, "only one that is released and awaits results can be given up")
        pending = await closing.abandon(
            connection, self.unit_of_work, file, FileStatus.GIVEN_UP, "never_left"
        )
        return (
            f"Treat {_describe(pending.payouts, pending.amount_paise)} of bank file {file_id}, {file.name}, as never "
            "paid, so that they are owed again. Nobody may upload that file after this."
        )

    async def apply_results(self, connection: Connection, tasks: Sequence[Task]) -> None:
        """Apply what a response or a statement says. The caller holds the `payouts` advisory lock."""
        if overpaid := await self.unit_of_work.apply_in_batches(connection, tasks):
            rows = await connection.fetch("SELECT seller_id FROM payouts WHERE id = ANY($1)", overpaid)
            await drafts.cancel_unreleased(
                connection, self.unit_of_work, [seller_id for (seller_id,) in rows]
            )
        await closing.close_finished(connection, self.unit_of_work)

    def job(self) -> Job[str]:
        """Runs whatever the settings say, so that a change of provider strands no draft."""

        async def next_due() -> datetime | None:
            times = await asyncio.gather(*(poller.next_due() for poller in self._pollers))
            due_at = min(filter(None, times), default=None)
            return due_at and max(due_at, self._not_before or due_at)

        async def claim(_: int) -> list[str]:
            due_at = await next_due()
            return [BANK_FILE] if due_at and due_at <= self._runtime.now() else []

        async def work(_: str) -> None:
            # It leases no row, so this spaces out retries after a failure.
            self._not_before = self._runtime.now() + LEASE
            await self.fill_drafts()
            async with self._locked(SYSTEM_ACTOR) as connection:
                await closing.handle_overdue(connection, self.unit_of_work)
            self._not_before = None

        return Job("bank files", claim, work, next_due, 1)

    @asynccontextmanager
    async def _locked(self, actor: str) -> AsyncIterator[Connection]:
        async with transaction_as(self._database, actor, self._runtime.now()) as connection:
            await advisory_lock(connection, "payouts")
            yield connection


def _describe(payouts: int, amount_paise: int) -> str:
    return f"{payouts:,} {'payout' if payouts == 1 else 'payouts'} of {format_paise(amount_paise)} in all"

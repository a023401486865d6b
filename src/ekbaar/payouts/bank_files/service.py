"""A file's life. Payouts gather in a draft, two people release it, and finance takes it to the bank.

Every change takes the payouts' turn, so none overlaps a run's step or another change, and each is one transaction.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from functools import partial
from itertools import count

import asyncpg
from msgspec import Struct
from msgspec.structs import asdict, replace

from ekbaar.core.clock import day_of, start_of_day
from ekbaar.core.errors import Conflict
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
from ekbaar.payouts import rules as payout_rules
from ekbaar.payouts.bank_accounts import destination_of
from ekbaar.payouts.bank_files import rules, writing
from ekbaar.payouts.bank_files.layouts import Instruction, Layout, load_layout, values_of_file
from ekbaar.payouts.bank_files.reading import fault_in
from ekbaar.payouts.bank_files.records import (
    BANK_FILES,
    BankFile,
    FileStatus,
    WrongFileState,
    file_reference,
    get_file,
    payout_reference,
)
from ekbaar.payouts.effects import Effects, PayoutCaseType
from ekbaar.payouts.pauses import ALL_SELLERS, PAUSES, WHO_RESUMES
from ekbaar.payouts.records import PayoutStatus
from ekbaar.payouts.rules import Transfer
from ekbaar.payouts.unit_of_work import PayoutUnitOfWork, Task
from ekbaar.providers.freeze import read_freeze, require_no_freeze
from ekbaar.providers.interface.payouts import PayoutFault

# As many as a run books in one step.
_PAYOUTS_AT_ONCE = 5000
# A refund can commit between the gate's proof and the database's. The next try's gate sees it.
_RELEASE_RETRIES = 5
# Long enough for a weekend and a holiday. After it, the amounts are stale, and the next run works them out afresh.
_DRAFT_LIFETIME = timedelta(days=4)
# NEFT ends within hours, and the rest is time for finance to fetch the response or the statement.
OVERDUE_AFTER = timedelta(days=4)
# Most freezes end within seconds, and nothing here is urgent.
_RETRY_FROZEN_AFTER = timedelta(minutes=15)
# A name with only the day and month comes round again after a year.
_NAMES_DIFFER_FOR = timedelta(days=300)

_OVERPAYMENTS = ("payout_revived", "payout_repeated")
_RECOUNT_DRAFTS = """
    UPDATE bank_files SET (payouts, amount_paise, status, due_at) = (
        SELECT count(*), coalesce(sum(amount_paise), 0), CASE count(*) WHEN 0 THEN 'CANCELLED' ELSE 'DRAFT' END,
               CASE WHEN count(*) > 0 THEN bank_files.due_at END
        FROM payouts WHERE bank_file_id = bank_files.id AND status = 'PENDING'
    ) WHERE status = 'DRAFT'
"""

_LINES_NAMED = 10
# A buyer's account serves one transfer, and is never current.
_STOPPED_LINES = f"""
    SELECT provider_payout_id, payouts.seller_id, count(*) OVER () AS lines,
           CASE WHEN NOT is_current THEN 'account_changed' WHEN account.status <> 'VERIFIED' THEN 'account_rejected'
                ELSE 'paused' END AS reason
    FROM payouts JOIN bank_accounts AS account ON account.id = bank_account_id
    WHERE bank_file_id = $1 AND payouts.status = 'PENDING' AND payouts.seller_id IS NOT NULL
      AND (NOT is_current OR account.status <> 'VERIFIED' OR payouts.seller_id IN (SELECT id FROM payout_pauses))
    ORDER BY serial LIMIT {_LINES_NAMED}
"""


class Tally(Struct, frozen=True):
    payouts: int
    amount_paise: int


class BankFileView(BankFile, frozen=True, kw_only=True):
    by_status: dict[PayoutStatus, Tally]


class Download(Struct, frozen=True):
    name: str
    sha256: str
    content: bytes


class NothingToRelease(Conflict):
    code = "nothing_to_release"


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
        """`database` must be a patient one."""
        self._database = database
        self._runtime = runtime
        self._settings = settings
        self._vault = vault
        self._unit_of_work = unit_of_work
        self._pollers = scheduler.poller("payouts", BANK_FILE), scheduler.poller(BANK_FILES.name)
        self._not_before: datetime | None = None
        self.layout = load_layout(settings)
        self.bulk_narration = settings.bank_file.bulk_narration if settings.bank_file else None

    async def get(self, file_id: str) -> BankFileView:
        async with self._database.snapshot() as connection:
            file = await get_file(connection, file_id)
            rows = await connection.fetch(
                "SELECT status, count(*), sum(amount_paise)::bigint FROM payouts WHERE bank_file_id = $1 GROUP BY 1",
                file_id,
            )
        return BankFileView(**asdict(file), by_status={PayoutStatus(row[0]): Tally(*row[1:]) for row in rows})

    async def page(self, cursor: str | None, limit: int, *, run_id: str | None = None) -> Page[BankFile]:
        async with self._database.connection() as connection:
            return await BANK_FILES.page(connection, cursor, limit, run_id=run_id)

    async def gather(self) -> None:
        """Put every payout that is due into a draft."""
        while await self._pollers[0].is_due():
            async with self._in_turn(SYSTEM_ACTOR) as connection:
                await self._gather_some(connection)

    async def release(self, connection: Connection, approval_id: str, file_id: str) -> str:
        """On two people's word, and the summary that they see.

        They approve the draft, from which payouts can then only be left out. Were they to approve exactly what goes,
        any one seller's change of account would send a large file back to its maker.
        """
        await advisory_lock(connection, "payouts")
        await require_no_freeze(connection)
        while await self._gather_some(connection):
            pass
        draft, now = await _get_draft(connection, file_id), self._runtime.now()
        if await connection.fetchval(
            "SELECT status = 'RUNNING' FROM payout_runs WHERE id = $1", draft.run_id
        ):
            raise WrongFileState(draft, "its run is still adding to it")
        layout, lines = load_layout(self._settings, draft.paid_from), list[Instruction]()
        payout_ids = await _payout_ids(connection, file_id)
        for start in range(0, len(payout_ids), _PAYOUTS_AT_ONCE):
            lines += await self._release_some(connection, payout_ids[start : start + _PAYOUTS_AT_ONCE])
        if not lines:
            raise NothingToRelease(
                f"Every payout of {file_id} is paused, is no longer owed, or is to an account that has changed. "
                "Resume payouts, or cancel the file."
            )
        of_file = await self._values_of(connection, draft, layout, now)
        content = await asyncio.to_thread(
            writing.write, layout, (layout.cells(of_file, each) for each in lines)
        )
        released = replace(
            draft,
            payouts=len(lines),
            amount_paise=sum(each.amount_paise for each in lines),
            left_out=draft.payouts - len(lines),
            name=layout.name(of_file),
            approval_id=approval_id,
            released_at=now,
            due_at=now + OVERDUE_AFTER,
        )
        await writing.store_released(connection, self._runtime, self._vault, released, content)
        effects = Effects(self._runtime, now)
        effects.close_case(PayoutCaseType.FILE_LAPSED, BANK_FILE, f"{file_id} has been released.")
        await effects.write(connection)
        return (
            f"Release bank file {file_id}, to pay {_describe(draft.payouts, draft.amount_paise)} from "
            f"{draft.paid_from}. Any that is paused or no longer owed by then, or whose account has changed, "
            "is left out."
        )

    async def download(self, operator: Operator, file_id: str) -> Download:
        """The trail has it before the operator does."""
        operator.require(Role.FINANCE)
        async with self._database.connection() as connection:
            file = await get_file(connection, file_id)
            if file.name is None or file.sha256 is None:
                raise WrongFileState(file, "it has not been released")
            if await connection.fetchval(
                "SELECT EXISTS (SELECT FROM payouts WHERE bank_file_id = $1 AND status IN ('FAILED', 'RETURNED'))",
                file_id,
            ):
                raise WrongFileState(file, "payouts in it are owed again, so it must not reach the bank")
            await require_no_freeze(connection)
            await _require_none_stopped(connection, file)
            content = await writing.content_of(connection, self._vault, file)
        await record_operator_action(
            self._database, operator.actor, self._runtime.now(), file_id, f"Downloaded {file.name}."
        )
        return Download(file.name, file.sha256, content)

    async def cancel(self, actor: str, file_id: str) -> BankFileView:
        """A draft's payouts are owed again. Cancelling it again changes nothing."""
        async with self._in_turn(actor) as connection:
            if (await get_file(connection, file_id)).status is not FileStatus.CANCELLED:
                await require_no_freeze(connection)
                draft = await _get_draft(connection, file_id)
                await self._end(connection, draft, FileStatus.CANCELLED, "cancelled")
        return await self.get(file_id)

    async def give_up(self, connection: Connection, file_id: str) -> str:
        """On two people's word that the bank has not paid what still waits, and never will."""
        await advisory_lock(connection, "payouts")
        await require_no_freeze(connection)
        file = await get_file(connection, file_id)
        if file.status is not FileStatus.RELEASED:
            raise WrongFileState(file, "only one that is released and awaits results can be given up")
        waiting = await self._end(connection, file, FileStatus.GIVEN_UP, "never_left")
        return (
            f"Treat {_describe(waiting.payouts, waiting.amount_paise)} of bank file {file_id}, {file.name}, as never "
            "paid, so that they are owed again. Nobody may upload that file after this."
        )

    async def change(self, connection: Connection, tasks: Sequence[Task]) -> list[str]:
        """Returns the payouts that the bank has now paid once more than the books had it."""
        overpaid = []
        for start in range(0, len(tasks), _PAYOUTS_AT_ONCE):
            effects = await self._unit_of_work.change_within(
                connection, tasks[start : start + _PAYOUTS_AT_ONCE]
            )
            overpaid += [each.cause_id for each in effects.journals if each.kind in _OVERPAYMENTS]
        return overpaid

    async def hear(self, connection: Connection, tasks: Sequence[Task]) -> None:
        """For what a response or a statement says. The caller has the payouts' turn."""
        if overpaid := await self.change(connection, tasks):
            rows = await connection.fetch("SELECT seller_id FROM payouts WHERE id = ANY($1)", overpaid)
            await self.withdraw(connection, [seller_id for (seller_id,) in rows])
        await self._close_finished(connection)

    async def withdraw(self, connection: Connection, seller_ids: Sequence[str | None]) -> None:
        """These sellers have had money that their unreleased payouts did not allow for. The next run will."""
        rows = await connection.fetch(
            """
            SELECT id FROM payouts
            WHERE sent_at IS NULL AND status = 'PENDING' AND provider = $1 AND seller_id = ANY($2)
            """,
            BANK_FILE,
            seller_ids,
        )
        await self.change(connection, _each([payout_id for (payout_id,) in rows], rules.withdraw))
        await recount_drafts(connection)

    async def _close_finished(self, connection: Connection) -> None:
        effects = Effects(self._runtime, self._runtime.now())
        for file_id, released_at in await connection.fetch(
            """
            UPDATE bank_files SET status = 'DONE', due_at = NULL
            WHERE status = 'RELEASED'
              AND NOT EXISTS (SELECT FROM payouts WHERE bank_file_id = bank_files.id AND status = 'PENDING')
            RETURNING id, released_at
            """
        ):
            effects.close_case(PayoutCaseType.PAYOUT_STUCK, file_id, "Each of its payouts has a result.")
            if await _shows_funds(connection, file_id, released_at):
                effects.close_case(PayoutCaseType.UNFUNDED, BANK_FILE, f"The bank has paid {file_id}.")
        await effects.write(connection)

    def job(self) -> Job[str]:
        """It runs whatever the settings say, so that no draft is stranded by a change of provider."""

        async def next_due() -> datetime | None:
            times = await asyncio.gather(*(poller.next_due() for poller in self._pollers))
            due_at = min(filter(None, times), default=None)
            return due_at and max(due_at, self._not_before or due_at)

        async def claim(_: int) -> list[str]:
            due_at = await next_due()
            return [BANK_FILE] if due_at and due_at <= self._runtime.now() else []

        async def work(_: str) -> None:
            self._not_before = (
                self._runtime.now() + LEASE
            )  # It leases no row, so this spaces out its failures.
            await self.gather()
            async with self._in_turn(SYSTEM_ACTOR) as connection:
                await self._see_to_overdue(connection)
            self._not_before = None

        return Job("bank files", claim, work, next_due, 1)

    @asynccontextmanager
    async def _in_turn(self, actor: str) -> AsyncIterator[Connection]:
        async with transaction_as(self._database, actor, self._runtime.now()) as connection:
            await advisory_lock(connection, "payouts")
            yield connection

    async def _release_some(
        self, connection: Connection, payout_ids: list[str], retries: int = _RELEASE_RETRIES
    ) -> list[Instruction]:
        """The lines of those that pass the gate."""
        lines = list[Instruction]()

        def release(transfer: Transfer) -> None:
            if rules.release(transfer):
                lines.append(self._instruction(transfer))

        await connection.execute("SAVEPOINT releasing")
        try:
            await self._unit_of_work.change_within(connection, _each(payout_ids, release))
        except asyncpg.CheckViolationError as error:
            if error.as_dict().get("constraint_name") != "proved" or not retries:
                raise
            await connection.execute("ROLLBACK TO releasing; RELEASE releasing")
            return await self._release_some(connection, payout_ids, retries - 1)
        await connection.execute("RELEASE releasing")
        return lines

    async def _gather_some(self, connection: Connection) -> int:
        now = self._runtime.now()
        groups = defaultdict[tuple[str | None, str], list[str]](list)
        for payout_id, run_id, paid_from in await connection.fetch(
            "SELECT id, run_id, paid_from FROM payouts WHERE provider = $1 AND due_at <= $2 ORDER BY due_at LIMIT $3",
            BANK_FILE,
            now,
            _PAYOUTS_AT_ONCE,
        ):
            groups[run_id, paid_from].append(payout_id)
        for (run_id, paid_from), payout_ids in groups.items():
            await self._add_to_draft(connection, run_id, paid_from, payout_ids)
        return len(groups)

    async def _add_to_draft(
        self, connection: Connection, run_id: str | None, paid_from: str, payout_ids: list[str]
    ) -> None:
        file_id = await connection.fetchval(
            """
            SELECT id FROM bank_files
            WHERE (coalesce(run_id, ''), paid_from) = ($1, $2) AND status = 'DRAFT' AND NOT is_recovered
            """,
            run_id or "",
            paid_from,
        ) or self._runtime.new_id("bfl")
        amounts, now = list[int](), self._runtime.now()

        def join(transfer: Transfer) -> None:
            if rules.join_draft(transfer, file_id):
                amounts.append(transfer.payout.amount_paise)

        await self.change(connection, _each(payout_ids, join))
        if not amounts:
            return
        await connection.execute(
            """
            INSERT INTO bank_files AS draft (
                id, reference, run_id, paid_from, status, payouts, amount_paise, left_out, is_recovered,
                created_at, due_at
            ) VALUES ($1, $2, $3, $4, 'DRAFT', $5, $6, 0, false, $7, $8)
            ON CONFLICT (id) DO UPDATE SET
                payouts = draft.payouts + $5, amount_paise = draft.amount_paise + $6, due_at = $8
            """,
            file_id,
            file_reference(file_id),
            run_id,
            paid_from,
            len(amounts),
            sum(amounts),
            now,
            now + _DRAFT_LIFETIME,
        )

    async def _see_to_overdue(self, connection: Connection) -> None:
        await self._close_finished(connection)
        effects = Effects(self._runtime, self._runtime.now())
        # A draft that was restored may have been released since, so its money is not freed during a freeze.
        retry_at = effects.now + _RETRY_FROZEN_AFTER if await read_freeze(connection) else None
        for file in await BANK_FILES.select(connection, "WHERE due_at <= $1", effects.now):
            await connection.execute("UPDATE bank_files SET due_at = $2 WHERE id = $1", file.id, retry_at)
            if retry_at:
                continue
            if file.status is FileStatus.DRAFT:
                waiting = await self._end(connection, file, FileStatus.CANCELLED, "not_released")
                kind, subject = PayoutCaseType.FILE_LAPSED, BANK_FILE
                summary = (
                    f"Nobody released bank file {file.id}, so its money is owed again. The next run makes a new "
                    "file, which needs releasing. Ask again for any payout or refund that was made by hand."
                )
            else:
                waiting, kind, subject = (
                    await _waiting(connection, file.id),
                    PayoutCaseType.PAYOUT_STUCK,
                    file.id,
                )
                summary = (
                    f"Bank file {file.id}, {file.name}, has had no result for {waiting.payouts:,} of its payouts. "
                    "Import the bank's response or the statement. If the bank never took it, ask for "
                    "`give_up_bank_file`."
                )
            ours = {"bank_file_id": file.id, "payouts": waiting.payouts}
            effects.open_case(kind, subject, waiting.amount_paise, summary, ours=ours, theirs={})
        await effects.write(connection)

    async def _end(self, connection: Connection, file: BankFile, status: FileStatus, reason: str) -> Tally:
        """Fail whatever in it still waits, and say how much that was."""
        waiting, abandon = await _waiting(connection, file.id), partial(payout_rules.abandon, reason=reason)
        await self.change(connection, _each(await _payout_ids(connection, file.id), abandon))
        await connection.execute(
            "UPDATE bank_files SET status = $2, due_at = NULL WHERE id = $1", file.id, status
        )
        effects = Effects(self._runtime, self._runtime.now())
        effects.close_case(PayoutCaseType.PAYOUT_STUCK, file.id, "It was given up.")
        await effects.write(connection)
        return waiting

    async def _values_of(
        self, connection: Connection, draft: BankFile, layout: Layout, now: datetime
    ) -> dict[str, object]:
        """With the day's next serial, or a later one if that would give a name that the bank has had."""
        earlier = await connection.fetch(
            "SELECT name, released_at FROM bank_files WHERE released_at > $1", now - _NAMES_DIFFER_FOR
        )
        names, today = {name for name, _ in earlier}, day_of(now)
        choices: Iterator[dict[str, object]] = (
            values_of_file(self._settings, draft.paid_from, draft.reference, today, serial)
            for serial in count(1 + sum(at >= start_of_day(today) for _, at in earlier))
        )
        return next(each for each in choices if layout.name(each) not in names)

    def _instruction(self, transfer: Transfer) -> Instruction:
        payout, destination = transfer.payout, destination_of(transfer.account, self._vault)
        return Instruction(
            reference=payout_reference(payout.id),
            name=destination.name_for_bank,
            account_number=destination.account_number,
            ifsc=destination.ifsc,
            amount_paise=payout.amount_paise,
            rail=payout.rail,
            payee_code="A" + transfer.account.id[-13:-1].upper(),
        )


async def recount_drafts(connection: Connection) -> None:
    """After payouts have left them. The caller has the payouts' turn."""
    await connection.execute(_RECOUNT_DRAFTS)


async def _require_none_stopped(connection: Connection, file: BankFile) -> None:
    """A download is the last point at which a released file can be kept from the bank."""
    if not (await _waiting(connection, file.id)).payouts:
        return
    for pause in await PAUSES.select(connection, "WHERE id = $1", ALL_SELLERS):
        if pause.audit_failed_at:
            raise WrongFileState(
                file, f"payouts are stopped because the audit failed. {WHO_RESUMES.rstrip('.')}"
            )
        raise WrongFileState(file, "all payouts are paused. Resume them, and download it then")
    if stopped := await connection.fetch(_STOPPED_LINES, file.id):
        named = ", ".join(
            f"{reference} to {seller_id} ({reason})" for reference, seller_id, _, reason in stopped
        )
        if more := stopped[0]["lines"] - len(stopped):
            named += f" and {more:,} more"
        raise WrongFileState(
            file,
            f"these lines must not be paid now: {named}. A pause ends when you resume its seller. Otherwise, if the "
            "bank has never had the file, ask for `give_up_bank_file`, and the next run makes a new one. If it has, "
            "import its response",
        )


async def _get_draft(connection: Connection, file_id: str) -> BankFile:
    file = await get_file(connection, file_id)
    if file.status is not FileStatus.DRAFT:
        raise WrongFileState(file, "only a draft can be released or cancelled")
    return file


async def _payout_ids(connection: Connection, file_id: str) -> list[str]:
    rows = await connection.fetch("SELECT id FROM payouts WHERE bank_file_id = $1 ORDER BY serial", file_id)
    return [payout_id for (payout_id,) in rows]


async def _waiting(connection: Connection, file_id: str) -> Tally:
    ((payouts, amount_paise),) = await connection.fetch(
        """
        SELECT count(*), coalesce(sum(amount_paise), 0)::bigint FROM payouts
        WHERE bank_file_id = $1 AND status = 'PENDING'
        """,
        file_id,
    )
    return Tally(payouts, amount_paise)


async def _shows_funds(connection: Connection, file_id: str, released_at: datetime) -> bool:
    """Whether the bank has paid this file, without want of funds, since it refused one for that."""
    rows = await connection.fetch(
        """
        SELECT DISTINCT status, reason FROM payouts WHERE bank_file_id = $1 AND EXISTS (
            SELECT FROM cases WHERE (subject, kind) = ($2, $3) AND closed_at IS NULL AND opened_at <= $4
        )
        """,
        file_id,
        BANK_FILE,
        PayoutCaseType.UNFUNDED,
        released_at,
    )
    return any(status == PayoutStatus.PAID for status, _ in rows) and all(
        fault_in(reason) is not PayoutFault.BALANCE for _, reason in rows
    )


def _each(payout_ids: list[str], rule: Callable[[Transfer], object]) -> list[Task]:
    return [(payout_id, rule) for payout_id in payout_ids]


def _describe(payouts: int, amount_paise: int) -> str:
    return f"{payouts:,} {'payout' if payouts == 1 else 'payouts'} of {format_paise(amount_paise)} in all"

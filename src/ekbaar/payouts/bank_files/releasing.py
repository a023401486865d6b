"""Release a draft: pass each payout through the gate, mark it sent, and store the file's contents.

The triggers `release_approved` on `bank_files` and `payouts` require the approval. `frozen` on `bank_files` and
`same_file` on `payouts` then keep the file as it was released.
"""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count

import asyncpg
from msgspec.structs import replace

from ekbaar.core.clock import day_of, start_of_day
from ekbaar.core.errors import Conflict
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import BANK_FILE, Settings
from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Connection
from ekbaar.payouts.bank_accounts import destination_of
from ekbaar.payouts.bank_files import records, rules, writing
from ekbaar.payouts.bank_files.layouts import Instruction, Layout, load_layout, values_of_file
from ekbaar.payouts.bank_files.records import OVERDUE_AFTER, BankFile, WrongFileState
from ekbaar.payouts.effects import PayoutCaseType, PayoutEffects
from ekbaar.payouts.rules.transfer import Transfer
from ekbaar.payouts.unit_of_work import PAYOUTS_AT_ONCE, PayoutUnitOfWork, task

# A refund can commit between the gate's check and that of the trigger `proved` on `payouts`. A retry's gate sees it.
_RETRIES = 5
# A name with only the day and month repeats after a year.
_NAMES_UNIQUE_FOR = timedelta(days=300)


class NothingToRelease(Conflict):
    """Every payout of the draft is paused, is no longer owed, or is to an account that has changed. Resume
    payouts, or cancel the file.
    """

    code = "nothing_to_release"


@dataclass(frozen=True, slots=True)
class Releaser:
    runtime: Runtime
    settings: Settings
    vault: Vault
    unit_of_work: PayoutUnitOfWork

    async def release(self, connection: Connection, approval_id: str, draft: BankFile) -> None:
        """The caller holds the `payouts` advisory lock."""
        now = self.runtime.now()
        if await connection.fetchval(
            "SELECT status = 'RUNNING' FROM payout_runs WHERE id = $1", draft.run_id
        ):
            raise WrongFileState(draft, "its run is still adding to it")
        layout, lines = load_layout(self.settings, draft.paid_from), list[Instruction]()
        payout_ids = await records.list_payout_ids(connection, draft.id)
        for start in range(0, len(payout_ids), PAYOUTS_AT_ONCE):
            lines += await self._release_batch(connection, payout_ids[start : start + PAYOUTS_AT_ONCE])
        if not lines:
            raise NothingToRelease(
                f"Every payout of {draft.id} is paused, is no longer owed, or is to an account that has changed. "
                "Resume payouts, or cancel the file."
            )

        of_file = await self._file_values(connection, draft, layout, now)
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
        await writing.store_released(connection, self.runtime, self.vault, released, content)
        effects = PayoutEffects(self.runtime, now)
        effects.close_case(PayoutCaseType.FILE_LAPSED, BANK_FILE, f"{draft.id} has been released.")
        await effects.write(connection)

    async def _release_batch(
        self, connection: Connection, payout_ids: list[str], retries: int = _RETRIES
    ) -> list[Instruction]:
        """Return the lines of those that pass the gate."""
        await connection.execute("SAVEPOINT releasing")
        try:
            tasks = [task(each, rules.release) for each in payout_ids]
            applied = await self.unit_of_work.apply_all(connection, tasks)
        except asyncpg.CheckViolationError as error:
            if error.as_dict().get("constraint_name") != "proved" or not retries:
                raise
            await connection.execute("ROLLBACK TO releasing; RELEASE releasing")
            return await self._release_batch(connection, payout_ids, retries - 1)
        await connection.execute("RELEASE releasing")
        return [self._instruction(transfer) for transfer in applied.results if transfer]

    async def _file_values(
        self, connection: Connection, draft: BankFile, layout: Layout, now: datetime
    ) -> dict[str, object]:
        """Uses the day's next serial, or a later one if that would repeat a name that the bank has had."""
        earlier = await connection.fetch(
            "SELECT name, released_at FROM bank_files WHERE released_at > $1", now - _NAMES_UNIQUE_FOR
        )
        names, today = {name for name, _ in earlier}, day_of(now)
        choices: Iterator[dict[str, object]] = (
            values_of_file(self.settings, draft.paid_from, draft.reference, today, serial)
            for serial in count(1 + sum(at >= start_of_day(today) for _, at in earlier))
        )
        return next(each for each in choices if layout.name(each) not in names)

    def _instruction(self, transfer: Transfer) -> Instruction:
        payout, destination = transfer.payout, destination_of(transfer.account, self.vault)
        return Instruction(
            reference=records.payout_reference(payout.id),
            name=destination.name_for_bank,
            account_number=destination.account_number,
            ifsc=destination.ifsc,
            amount_paise=payout.amount_paise,
            rail=payout.rail,
            payee_code="A" + transfer.account.id[-13:-1].upper(),
        )

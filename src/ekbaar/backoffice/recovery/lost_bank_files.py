"""Recovers bank files whose release the database has lost.

A bank has no API to search. So after any recovery that could hide a release, operators must name the last file on the
bank's portal before another is released or another provider pays. A lost file is booked from finance's copy of it.
"""

import re
from dataclasses import dataclass

from msgspec.structs import replace

from ekbaar.backoffice.recovery.records import RECOVERIES, Recovery
from ekbaar.core.clock import IST
from ekbaar.core.errors import Conflict
from ekbaar.core.money import format_paise
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import BANK_FILE, BankFileSettings, Settings
from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Connection, advisory_lock
from ekbaar.payouts.bank_files import drafts, rules, writing
from ekbaar.payouts.bank_files.reading import SentLine
from ekbaar.payouts.bank_files.records import (
    BANK_FILES,
    FILE_REFERENCE,
    OVERDUE_AFTER,
    BankFile,
    file_reference,
    payout_reference,
)
from ekbaar.payouts.bank_files.service import BankFiles
from ekbaar.payouts.booking import rail_for
from ekbaar.payouts.effects import PayoutEffects
from ekbaar.payouts.records import AT_BANK, PAYOUTS, Payout, PayoutStatus
from ekbaar.payouts.refund_transfers import RefundTransfers
from ekbaar.payouts.rules import transitions
from ekbaar.payouts.rules.transfer import Transfer
from ekbaar.payouts.unit_of_work import Task, task
from ekbaar.providers.freeze import SHORT_GAP, Alarm

NO_FILE = "none"

_ROWS_NAMED = 20

# A restart that lost nothing leaves no row here, and a loss of any length leaves one that is held.
_SINCE_LAST_RELEASE = """
    WHERE began_at > (SELECT coalesce(max(released_at), '-infinity') FROM bank_files WHERE NOT is_recovered)
      AND began_at > (SELECT coalesce(max(lifted_at), '-infinity') FROM recoveries WHERE last_at_bank IS NOT NULL)
      AND (is_held OR began_at - consistent_at > $1)
    ORDER BY id
"""
# The account of each number and IFSC, unless sellers share it.
_ACCOUNTS = """
    SELECT number_hash, ifsc, max(id), max(seller_id) FROM bank_accounts
    WHERE number_hash = ANY($1) AND seller_id IS NOT NULL GROUP BY 1, 2 HAVING count(DISTINCT seller_id) = 1
"""


class BankFileMayBeLost(Conflict):
    """A restored database may have lost a bank file. Look on the bank's portal, and give the name of the last
    file there as `last_at_bank`.
    """

    code = "bank_file_may_be_forgotten"


class CannotAdopt(Conflict):
    """Your copy of a lost bank file cannot be booked. `detail` says why, and what to do first."""

    code = "cannot_adopt"


@dataclass(frozen=True, slots=True)
class BankFileCopy:
    """Finance's copy of a file that went to the bank."""

    name: str
    content: bytes
    lines: list[SentLine]


async def recoveries_since_last_release(connection: Connection) -> list[Recovery]:
    return await RECOVERIES.select(connection, _SINCE_LAST_RELEASE, SHORT_GAP)


async def require_no_lost_file(connection: Connection, last_at_bank: str | None) -> str | None:
    """Call it before a release. Returns a warning for the checker. That names the recovery, so older requests fail."""
    if not (recoveries := await recoveries_since_last_release(connection)):
        return None
    since = f"{min(each.consistent_at for each in recoveries).astimezone(IST):%Y-%m-%d %H:%M} IST"
    if last_at_bank is None:
        raise BankFileMayBeLost(
            f"last_at_bank: is required, since the database may have lost a file released after {since}. "
            f'Look on the bank\'s portal, and give the name of the last file uploaded there, or "{NO_FILE}".',
            field="last_at_bank",
        )
    if last_at_bank.lower() == NO_FILE:
        is_wrong = await connection.fetchval("SELECT EXISTS (SELECT FROM bank_files WHERE status = 'DONE')")
        problem = "the bank has answered for earlier files, so it has had one"
    else:
        is_wrong = not await BANK_FILES.select(connection, "WHERE lower(name) = lower($1)", last_at_bank)
        problem = (
            "no released file has that name. If the bank has it, recover it first, or it will be paid again"
        )
    if is_wrong:
        raise BankFileMayBeLost(f"last_at_bank: {problem}.", field="last_at_bank")
    return (
        f"The database may have lost what happened after {since} ({recoveries[-1].id}). Check on the bank's "
        f"portal that the last file uploaded there is: {last_at_bank}."
    )


async def check_before_lifting(
    connection: Connection, settings: Settings, last_at_bank: str | None
) -> str | None:
    """If the next payouts go by bank file, the check can wait for their release."""
    if last_at_bank is None and not await _has_switched_provider(connection, settings):
        return None
    return await require_no_lost_file(connection, last_at_bank)


async def stop_other_providers(connection: Connection, settings: Settings) -> None:
    """Raise an alarm if another provider was put first after a freeze was lifted without that check."""
    recoveries = [each for each in await recoveries_since_last_release(connection) if each.is_held]
    if recoveries and recoveries[-1].lifted_at and await _has_switched_provider(connection, settings):
        await connection.execute(
            "INSERT INTO outside_signals VALUES ($1, $2) ON CONFLICT DO NOTHING",
            Alarm.BANK_FILE_UNCHECKED,
            min(each.consistent_at for each in recoveries),
        )


async def _has_switched_provider(connection: Connection, settings: Settings) -> bool:
    """Whether another provider has replaced bank files. It would pay again whatever a lost file has paid."""
    if next(iter(settings.payout_providers), BANK_FILE) == BANK_FILE:
        return False
    return bool(settings.bank_file or await connection.fetchval("SELECT EXISTS (SELECT FROM bank_files)"))


@dataclass(frozen=True, slots=True)
class BankFileRecovery:
    runtime: Runtime
    settings: Settings
    vault: Vault
    files: BankFiles
    refunds: RefundTransfers

    async def adopt(
        self, connection: Connection, approval_id: str, copy: BankFileCopy, *, leave_unknown: bool
    ) -> tuple[str, str]:
        """For the approval that recovers a file. Returns its summary, and the file's id."""
        await advisory_lock(connection, "payouts")
        file = await self._new_file(connection, copy)
        known = await _known_payouts(connection, copy.lines)
        hashes = {
            each.account_number: self.vault.hash(each.account_number.encode()).hex() for each in copy.lines
        }
        rows = await connection.fetch(_ACCOUNTS, list(hashes.values()))
        accounts = {(number_hash, ifsc): (id_, seller_id) for number_hash, ifsc, id_, seller_id in rows}

        effects, unknown = PayoutEffects(self.runtime, self.runtime.now()), list[SentLine]()
        rebooked: list[Payout] = []
        tasks: list[Task] = []
        for line in copy.lines:
            old = known.get(line.reference)
            if old and old.status is PayoutStatus.PENDING:
                tasks.append(task(old.id, _mark_sent, file.id))
            elif payout := await self._rebook(
                connection, file, line, old, accounts, hashes[line.account_number]
            ):
                transitions.book_in_transit(effects, payout)
                rebooked.append(payout)
            else:
                unknown.append(line)
        _require_known(unknown, is_allowed=leave_unknown and len(unknown) < len(copy.lines))

        await PAYOUTS.insert(connection, rebooked)
        await effects.write(connection)
        await self.files.unit_of_work.apply_in_batches(connection, tasks)

        unknown_paise = sum(each.amount_paise for each in unknown)
        file = replace(
            file,
            payouts=len(copy.lines) - len(unknown),
            amount_paise=sum(each.amount_paise for each in copy.lines) - unknown_paise,
            left_out=len(unknown),
            name=re.sub(r"[^A-Za-z0-9_.-]", "_", copy.name),
            approval_id=approval_id,
            released_at=file.created_at,
            due_at=effects.now + OVERDUE_AFTER,
        )
        await writing.store_released(connection, self.runtime, self.vault, file, copy.content)
        await drafts.cancel_unreleased(
            connection, self.files.unit_of_work, [each.seller_id for each in rebooked]
        )
        summary = (
            f"Book {copy.name} as a file whose release the database lost. Its payouts, {file.payouts:,} of "
            f"{format_paise(file.amount_paise)} in all, are in transit again, and no draft will pay them."
        )
        if unknown:
            summary += (
                f" Lines with no known payee: {len(unknown):,}, of {format_paise(unknown_paise)}. "
                "If they paid a seller or a refund, that will be paid again."
            )
        return summary, file.id

    async def _new_file(self, connection: Connection, copy: BankFileCopy) -> BankFile:
        """It is dated from the start of the lost period, so that no line of a statement seems too early for it."""
        if not (recoveries := await recoveries_since_last_release(connection)):
            raise CannotAdopt(
                "There has been no recovery since the last release. If the database was restored, "
                "run `ekbaar recovery begin --since TIME` first."
            )
        file_id, named = self.runtime.new_id("bfl"), FILE_REFERENCE.search(copy.name)
        file = BankFile(
            id=file_id,
            reference=named[0] if named else file_reference(file_id),
            paid_from=(self.settings.bank_file or BankFileSettings()).bank_account,
            is_recovered=True,
            created_at=min(each.consistent_at for each in recoveries),
        )
        await BANK_FILES.insert(connection, [file])
        return file

    async def _rebook(
        self,
        connection: Connection,
        file: BankFile,
        line: SentLine,
        old: Payout | None,
        accounts: dict[tuple[str, str], tuple[str, str]],
        number_hash: str,
    ) -> Payout | None:
        """`old` is the payout itself, if its draft has been cancelled since. None if the payee is unknown."""
        payout_id, seller_id = self.runtime.new_id("pyt"), None
        if old:
            account_id, seller_id = old.bank_account_id, old.seller_id
        elif found := accounts.get((number_hash, line.ifsc)):
            account_id, seller_id = found
        else:
            return None
        if old and old.refund_id:
            await self.refunds.begin_transfer(connection, old.refund_id, payout_id, already_sent=True)
        return Payout(
            id=payout_id,
            is_recovered=True,
            seller_id=seller_id,
            refund_id=old.refund_id if old else None,
            bank_account_id=account_id,
            provider=BANK_FILE,
            paid_from=file.paid_from,
            amount_paise=line.amount_paise,
            rail=rail_for(line.amount_paise, 0, takes_imps=False),
            reason=AT_BANK,
            bank_file_id=file.id,
            provider_payout_id=line.reference,
            created_at=file.created_at,
            sent_at=file.created_at,
            changed_at=self.runtime.now(),
        )


async def _known_payouts(connection: Connection, lines: list[SentLine]) -> dict[str, Payout]:
    """Those that were booked before the restored point, and released after it."""
    for file_id, reference in await connection.fetch(
        "SELECT bank_file_id, provider_payout_id FROM payouts WHERE provider_payout_id = ANY($1) LIMIT 1",
        [each.reference for each in lines],
    ):
        raise CannotAdopt(f"This file is not lost: {reference} is in bank file {file_id}.")
    unsent = await PAYOUTS.select(
        connection, "WHERE provider = $1 AND sent_at IS NULL AND status IN ('PENDING', 'FAILED')", BANK_FILE
    )
    known = {payout_reference(each.id): each for each in unsent}
    for line in lines:
        if line.reference in known and known[line.reference].amount_paise != line.amount_paise:
            raise CannotAdopt(f"Row {line.row} has another amount than payout {known[line.reference].id}.")
    return known


def _require_known(unknown: list[SentLine], *, is_allowed: bool) -> None:
    if unknown and not is_allowed:
        rows = ", ".join(str(each.row) for each in unknown[:_ROWS_NAMED])
        raise CannotAdopt(
            f"These rows pay accounts that no one seller has: {rows}{' and more' if unknown[_ROWS_NAMED:] else ''}. "
            "Have the shop send its changes to sellers again. To book the other rows alone, set leave_unknown."
        )


def _mark_sent(transfer: Transfer, file_id: str) -> None:
    transfer.update(bank_file_id=file_id)
    rules.mark_sent(transfer)

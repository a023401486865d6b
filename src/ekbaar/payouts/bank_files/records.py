"""A bank file, and the references by which a bank names it and its lines."""

import re
from datetime import datetime, timedelta
from enum import StrEnum

from msgspec import Struct

from ekbaar.core.errors import Conflict
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import Table

# Fourteen characters fit every bank's field, and the letter in front stops a spreadsheet from seeing a number.
PAYOUT_REFERENCE = re.compile(r"P[0-9A-V]{13}")
FILE_REFERENCE = re.compile(r"F[0-9A-V]{13}")


# NEFT ends within hours, and the rest is time for finance to fetch the response or the statement.
OVERDUE_AFTER = timedelta(days=4)


class FileStatus(StrEnum):
    DRAFT = "DRAFT"  # its payouts are booked, and it has no contents yet
    RELEASED = "RELEASED"  # its contents are fixed, and some payouts have no result
    DONE = "DONE"
    CANCELLED = "CANCELLED"  # never released
    GIVEN_UP = "GIVEN_UP"  # released, and two operators say that the bank will not pay the rest


class BankFile(Struct, frozen=True, kw_only=True):
    id: str
    reference: str
    run_id: str | None = None
    paid_from: str
    status: FileStatus = FileStatus.DRAFT
    payouts: int = 0
    amount_paise: int = 0
    left_out: int = 0  # payouts of the draft that could not go when it was released
    name: str | None = None
    sha256: str | None = None
    approval_id: str | None = None
    is_recovered: bool = False
    created_at: datetime
    released_at: datetime | None = None
    due_at: datetime | None = None  # when a draft lapses, or a released file is overdue


class Tally(Struct, frozen=True):
    payouts: int
    amount_paise: int


class WrongFileState(Conflict):
    """The bank file is not in a state that allows this. See `file_status` and `detail`."""

    code = "wrong_bank_file_state"

    def __init__(self, file: BankFile, why: str) -> None:
        super().__init__(f"Bank file {file.id} is {file.status}: {why}.", file_status=file.status)


BANK_FILES = Table("bank_files", BankFile)


def payout_reference(payout_id: str) -> str:
    return "P" + _random_part(payout_id)


def file_reference(file_id: str) -> str:
    return "F" + _random_part(file_id)


def _random_part(our_id: str) -> str:
    """65 bits. An id's last character is mostly padding."""
    return our_id[-14:-1].upper()


async def get_file(connection: Connection, file_id: str) -> BankFile:
    return await BANK_FILES.get(connection, "bank file", file_id)


async def list_payout_ids(connection: Connection, file_id: str) -> list[str]:
    rows = await connection.fetch("SELECT id FROM payouts WHERE bank_file_id = $1 ORDER BY serial", file_id)
    return [payout_id for (payout_id,) in rows]


async def count_pending(connection: Connection, file_id: str) -> Tally:
    ((payouts, amount_paise),) = await connection.fetch(
        """
        SELECT count(*), coalesce(sum(amount_paise), 0)::bigint FROM payouts
        WHERE bank_file_id = $1 AND status = 'PENDING'
        """,
        file_id,
    )
    return Tally(payouts, amount_paise)

"""Find statement debits for a bank file that the books have not recorded as paid.

Only `lines.py` decides which lines belong to a file. This reads its answer, before money is freed or a repeated payment
is booked.
"""

import re
from collections.abc import Sequence

from asyncpg import Record
from msgspec import Struct

from ekbaar.backoffice.recon.locks import lock_recon
from ekbaar.backoffice.recon.matching_bank.lines import FILE_OF_LINE, IS_OPEN, PAYOUT_OF_LINE, pair_off
from ekbaar.core.errors import Conflict
from ekbaar.infra.db.pool import Connection

# A file's name is looked for in narrations for this long. After that it is matched by reference, or manually.
_NAMED_FOR_DAYS = 30
# Its total and the bank's usual narration are weaker evidence, so they count only for this long after release.
_LIKELY_FOR_DAYS = 5
# A name that is shorter than this could be part of any narration.
_MIN_NAME_LENGTH = 8

_PAID_PAISE = """(
    SELECT coalesce(sum(amount_paise), 0)::bigint FROM payouts
    WHERE bank_file_id = file.id AND status IN ('PAID', 'RETURNED')
)"""
OPEN_LINES = f"""
    SELECT id, account, day, amount_paise, utr, narration, payout_id,
           CASE WHEN payout_id IS NULL THEN {FILE_OF_LINE} END AS file_id
    FROM (
        SELECT *, {PAYOUT_OF_LINE} AS payout_id FROM bank_lines AS line
        WHERE {IS_OPEN} AND EXISTS (SELECT FROM bank_files WHERE paid_from = line.account) OFFSET 0
    ) AS line
"""

# In `sides`, `about` is the payout or bank file that a line or journal names.
# An unpaid payout may have a debit of its own. Or it may be part of its file's debit, if enough of that is unexplained,
# unless the bank has credited the payout back as often as it has debited the file.
_DEBITED = """
    WITH files AS MATERIALIZED (
        SELECT file_id, sum(CASE WHEN is_line THEN -amount_paise ELSE amount_paise END) AS unexplained_paise,
               count(*) FILTER (WHERE about = file_id AND amount_paise < 0 AND fits) AS debits,
               max(id) FILTER (WHERE about = file_id AND amount_paise < 0) AS line_id
        FROM sides WHERE file_id IS NOT NULL GROUP BY file_id HAVING bool_or(is_line)
    ), own AS (
        SELECT about, -sum(amount_paise) AS paise, max(id) FILTER (WHERE amount_paise < 0) AS line_id
        FROM sides WHERE is_line AND about <> file_id GROUP BY about
    )
    SELECT id, file_id, seller_id, status = 'PENDING', amount_paise, coalesce(own.line_id, files.line_id)
    FROM payouts JOIN files ON file_id = bank_file_id LEFT JOIN own ON about = id
    WHERE bank_file_id = ANY(ARRAY(SELECT file_id FROM files)) AND status IN ('PENDING', 'FAILED') AND (
        own.paise > 0 OR (
            files.line_id IS NOT NULL AND unexplained_paise >= amount_paise
            AND coalesce(-own.paise, 0) < greatest(debits, 1) * amount_paise
        )
    )
    ORDER BY id
"""


class Debited(Struct, frozen=True, gc=False):
    """A payout that the books do not show as paid, and that a statement debit may have paid."""

    payout_id: str
    file_id: str
    seller_id: str | None
    is_pending: bool
    amount_paise: int
    line_id: int


class AlreadyDebited(Conflict):
    """The statement has a debit that may have paid this bank file. Import the bank's response, and reconcile."""

    code = "already_debited"

    def __init__(self, debited: Debited) -> None:
        super().__init__(
            f"The statement has a debit for {debited.file_id} that may have paid {debited.payout_id}: "
            f"bln_{debited.line_id}. Import the bank's response, and reconcile."
        )


async def find_debited(connection: Connection, bulk_narration: str | None) -> list[Debited]:
    """Covers every imported statement, reconciled or not. The caller holds the `recon` lock."""
    await recognise_files(connection, bulk_narration)
    return [Debited(*row) for row in await query_sides(connection, _DEBITED)]


async def query_sides(connection: Connection, query: str) -> Sequence[Record]:
    """Run a query on matching's temporary table `sides`, and roll back whatever building it changed."""
    if not await connection.fetchval(
        f"SELECT EXISTS (SELECT FROM ({OPEN_LINES}) AS line WHERE coalesce(payout_id, file_id) IS NOT NULL)"
    ):
        return []
    await connection.execute("SAVEPOINT sides")
    await lock_recon(connection)
    await pair_off(connection)
    rows = await connection.fetch(query)
    await connection.execute("ROLLBACK TO sides; RELEASE sides")
    return rows


async def recognise_files(connection: Connection, bulk_narration: str | None) -> None:
    """Tag lines that lack our reference but have a file's name, or the bank's usual narration and its total."""
    lines = await connection.fetch(
        f"SELECT * FROM ({OPEN_LINES}) AS line WHERE payout_id IS NULL AND file_id IS NULL"
    )
    if not lines:
        return
    words = _normalize(bulk_narration)
    files = await connection.fetch(
        f"""
        SELECT reference, name, paid_from, ist_day(released_at) AS day,
               CASE WHEN $2 THEN ARRAY[-amount_paise, -{_PAID_PAISE}] ELSE '{{}}' END AS debits
        FROM bank_files AS file WHERE released_at >= $1::date - {_NAMED_FOR_DAYS + 1}
        """,
        min(line["day"] for line in lines),
        bool(words),
    )
    names = [_normalize(re.sub(r"\.[A-Za-z]+\Z", "", file["name"])) for file in files]
    for line in lines:
        narration, named, likely = _normalize(line["narration"]), [], []
        for file, name in zip(files, names, strict=True):
            age_days = (line["day"] - file["day"]).days
            if file["paid_from"] != line["account"] or not 0 <= age_days <= _NAMED_FOR_DAYS:
                continue
            if len(name) >= _MIN_NAME_LENGTH and name in narration:
                named.append(file["reference"])
            if line["amount_paise"] in file["debits"] and words in narration and age_days <= _LIKELY_FOR_DAYS:
                likely.append(file["reference"])
        if len(references := named or likely) == 1:
            await _add_reference(connection, line["id"], references[0])


async def tag_line(connection: Connection, line_id: int, to: str) -> bool:
    """Tag a line with the reference of this bank file, or of this payout in one. False if `to` is neither."""
    reference = await connection.fetchval(
        """
        SELECT coalesce(
            (SELECT reference FROM bank_files WHERE id = $2 AND paid_from = account AND released_at IS NOT NULL),
            (
                SELECT provider_payout_id FROM payouts WHERE id = $2 AND paid_from = account
                    AND provider = 'bank_file' AND amount_paise = abs(line.amount_paise)
            )
        ) FROM bank_lines AS line WHERE id = $1
        """,
        line_id,
        to,
    )
    if reference:
        await _add_reference(connection, line_id, reference)
    return reference is not None


async def _add_reference(connection: Connection, line_id: int, reference: str) -> None:
    await connection.execute(
        "UPDATE bank_lines SET tokens = $2::text || tokens WHERE id = $1", line_id, reference
    )


def _normalize(text: str | None) -> str:
    return re.sub("[^A-Z0-9]", "", (text or "").upper())

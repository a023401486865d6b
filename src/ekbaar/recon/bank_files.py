"""Bank files on the statement, which may have a debit for each line or one for the whole file.

No bank can be asked about a payout, so the statement is believed. A debit beyond the first means that the file was
uploaded again: it is booked against whoever it paid, and the file gets one case.
"""

import re
from dataclasses import dataclass
from datetime import date, datetime
from functools import partial

from ekbaar.access.trail import ITSELF, acting
from ekbaar.core.clock import start_of_day
from ekbaar.core.errors import Conflict
from ekbaar.core.money import format_paise
from ekbaar.core.settings import Settings
from ekbaar.core.sources import Sources
from ekbaar.db.pool import Connection, Database, take_turn
from ekbaar.payouts.bank_files import rules
from ekbaar.payouts.bank_files.desk import BankFiles
from ekbaar.payouts.bank_files.rules import Sighting
from ekbaar.payouts.desk import Task
from ekbaar.recon.bank_matching import FILE_OF_LINE, IS_OPEN, PAYOUT_OF_LINE
from ekbaar.recon.findings import Difference, Finding

# A file that has waited longer than this to be uploaded is matched by its reference, or by a person.
_NAMED_FOR_DAYS = 30
# With less to go on, a file is looked for only in the days after its release.
_LIKELY_FOR_DAYS = 5
# A name that is shorter than this could be part of any narration.
_SHORTEST_NAME = 8

_PAID_PAISE = """(
    SELECT coalesce(sum(amount_paise), 0)::bigint FROM payouts
    WHERE bank_file_id = file.id AND status IN ('PAID', 'RETURNED')
)"""
_OPEN_LINES = f"""
    SELECT id, account, day, amount_paise, utr, narration, payout_id,
           CASE WHEN payout_id IS NULL THEN {FILE_OF_LINE} END AS file_id
    FROM (
        SELECT *, {PAYOUT_OF_LINE} AS payout_id FROM bank_lines AS line
        WHERE {IS_OPEN} AND EXISTS (SELECT FROM bank_files WHERE paid_from = line.account) OFFSET 0
    ) AS line
"""

# Each payout's open lines, less its open journals. Both sides are grouped together, so that no join can go wrong.
_SIGHTINGS = f"""
    WITH sides AS (
        SELECT payout_id, 1 AS weight, amount_paise < 0 AS is_debit, day, id, utr FROM ({_OPEN_LINES}) AS line
        WHERE abs(amount_paise) = (
            SELECT amount_paise FROM payouts WHERE id = payout_id AND provider || '' = 'bank_file'
        )
        UNION ALL
        SELECT cause_id, -1, amount_paise < 0, NULL, NULL, NULL FROM bank_items
        WHERE account = ANY(ARRAY(SELECT DISTINCT account FROM statements)) AND cleared_on IS NULL
    )
    SELECT * FROM (
        SELECT payout_id, greatest(sum(weight) FILTER (WHERE is_debit), 0) AS debits,
               greatest(sum(weight) FILTER (WHERE NOT is_debit), 0) AS returns,
               (array_agg(utr ORDER BY day, id) FILTER (WHERE is_debit AND utr IS NOT NULL))[1],
               coalesce(max(day) FILTER (WHERE is_debit), max(day)), max(day)
        FROM sides GROUP BY payout_id
    ) AS beyond WHERE debits + returns > 0 ORDER BY payout_id
"""

# A bank debits either the file's total, and credits what it rejects, or only what it pays.
_WHOLE_FILES = f"""
    WITH open_lines AS MATERIALIZED (
        SELECT file_id, day, amount_paise FROM ({_OPEN_LINES}) AS line WHERE file_id IS NOT NULL
    ), files AS MATERIALIZED (
        SELECT id, ARRAY[amount_paise, {_PAID_PAISE}] AS totals FROM bank_files AS file
        WHERE id = ANY(ARRAY(SELECT file_id FROM open_lines)) AND status <> 'RELEASED'
    ), lines AS (
        SELECT * FROM open_lines UNION ALL
        SELECT about, day, amount_paise FROM bank_lines
        WHERE about = ANY(ARRAY(SELECT id FROM files)) AND outcome = 'journal'
    )
    SELECT id, count(*) FILTER (WHERE amount_paise < 0), count(*) FILTER (WHERE amount_paise > 0),
           max(day) FILTER (WHERE amount_paise < 0), max(day)
    FROM files JOIN lines ON file_id = id AND abs(amount_paise) = ANY(totals)
    GROUP BY id HAVING count(*) FILTER (WHERE amount_paise < 0) > 1 ORDER BY id
"""

_REPEATED = """
    SELECT file.id, file.name, repeated.* FROM (
        SELECT bank_file_id, count(*) AS payouts, max(repeats) + 1 AS uploads, min(id) AS first,
               sum(amount_paise * (repeats - repeats_returned))::bigint AS paise,
               sum(amount_paise * (repeats - repeats_returned) * (seller_id IS NULL)::int)::bigint AS buyers_paise
        FROM payouts WHERE repeats > repeats_returned GROUP BY bank_file_id
    ) AS repeated JOIN bank_files AS file ON file.id = bank_file_id
"""


class AlreadyDebited(Conflict):
    code = "already_debited"


@dataclass(frozen=True, slots=True)
class FilesOnStatements:
    database: Database
    sources: Sources
    settings: Settings
    files: BankFiles

    async def confirm(self) -> None:
        """Book what the statement shows and the ledger lacks, so that matching then finds a journal for each line."""
        async with acting(self.database, ITSELF, self.sources.now()) as connection:
            if not await connection.fetchval("SELECT EXISTS (SELECT FROM bank_files)"):
                return
            await take_turn(connection, "recon")
            await take_turn(connection, "payouts")
            await self._recognise_files(connection)
            # A whole file's repeats go first, so that a line's credit can undo one of them.
            for file_id, debits, returns, *days in await connection.fetch(_WHOLE_FILES):
                hear = partial(rules.hear_whole_file, seen=self._sighting(debits, returns, None, *days))
                rows = await connection.fetch(
                    "SELECT id FROM payouts WHERE bank_file_id = $1 AND status IN ('PAID', 'RETURNED') ORDER BY id",
                    file_id,
                )
                await self.files.hear(connection, [(payout_id, hear) for (payout_id,) in rows])
            tasks: list[Task] = [
                (payout_id, partial(rules.hear_statement, seen=self._sighting(*seen)))
                for payout_id, *seen in await connection.fetch(_SIGHTINGS)
            ]
            await self.files.hear(connection, tasks)

    def _sighting(
        self, debits: int, returns: int, utr: str | None, debited: date, credited: date
    ) -> Sighting:
        def when(day: date) -> datetime:
            return min(start_of_day(day), self.sources.now())

        return Sighting(
            debits=debits, returns=returns, utr=utr, debited_at=when(debited), credited_at=when(credited)
        )

    async def _recognise_files(self, connection: Connection) -> None:
        """A line with no reference of ours may have a file's name, or else the bank's usual words and its total."""
        lines = await connection.fetch(
            f"SELECT * FROM ({_OPEN_LINES}) AS line WHERE payout_id IS NULL AND file_id IS NULL"
        )
        if not lines:
            return
        words = _plain(self.settings.bank_file.bulk_narration if self.settings.bank_file else None)
        files = await connection.fetch(
            f"""
            SELECT reference, name, paid_from, ist_day(released_at) AS day,
                   CASE WHEN $2 THEN ARRAY[-amount_paise, -{_PAID_PAISE}] ELSE '{{}}' END AS debits
            FROM bank_files AS file WHERE released_at >= $1::date - {_NAMED_FOR_DAYS + 1}
            """,
            min(line["day"] for line in lines),
            bool(words),
        )
        names = [_plain(re.sub(r"\.[A-Za-z]+\Z", "", file["name"])) for file in files]
        for line in lines:
            narration, named, likely = _plain(line["narration"]), [], []
            for file, name in zip(files, names, strict=True):
                age_days = (line["day"] - file["day"]).days
                if file["paid_from"] != line["account"] or not 0 <= age_days <= _NAMED_FOR_DAYS:
                    continue
                if len(name) >= _SHORTEST_NAME and name in narration:
                    named.append(file["reference"])
                if (
                    line["amount_paise"] in file["debits"]
                    and words in narration
                    and age_days <= _LIKELY_FOR_DAYS
                ):
                    likely.append(file["reference"])
            if len(references := named or likely) == 1:
                await _add_reference(connection, line["id"], references[0])


async def name_by_hand(connection: Connection, line_id: int, to: str) -> bool:
    """Have a line count as if it bore the reference of this bank file, or of this payout in one. False if it cannot."""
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


async def require_no_debit(connection: Connection, file_id: str) -> None:
    """Before a file is given up. A debit that no journal accounts for may be the very money that would be freed."""
    if line_id := await connection.fetchval(
        f"""
        SELECT id FROM ({_OPEN_LINES}) AS line WHERE amount_paise < 0 AND (
            file_id = $1 OR (SELECT bank_file_id FROM payouts WHERE id = payout_id AND status = 'PENDING') = $1
        ) AND (
            SELECT sum(amount_paise) FROM ({_OPEN_LINES}) AS other
            WHERE coalesce(file_id, (SELECT bank_file_id FROM payouts WHERE id = payout_id AND status <> 'PAID')) = $1
        ) < 0
        """,
        file_id,
    ):
        raise AlreadyDebited(
            f"The statement has a debit for {file_id} that no payout accounts for: bln_{line_id}. "
            "Import the bank's response, and reconcile."
        )


async def check(connection: Connection) -> list[Finding]:
    findings = []
    for file in await connection.fetch(_REPEATED):
        times = "twice" if file["uploads"] == 2 else f"{file['uploads']} times"
        summary = (
            f"The bank has paid bank file {file['id']}, {file['name']}, {times}: it seems to have been uploaded again. "
            f"{format_paise(file['paise'])} too much went out, in {file['payouts']:,} of its payouts."
        )
        if file["paise"] > file["buyers_paise"]:
            summary += " Each seller now owes its part, and later sales recover it."
        if file["buyers_paise"]:
            summary += f" {format_paise(file['buyers_paise'])} went to buyers, and is in suspense."
        findings.append(
            Finding(
                kind=Difference.FILE_REPEATED,
                # A further upload is news even if the case of the second has been closed.
                subject=file["id"] + (f":{file['uploads']}" if file["uploads"] > 2 else ""),
                summary=f"{summary} Ask the bank to recall it.",
                amount_paise=file["paise"],
                suspense_paise=file["buyers_paise"],
                ours={"bank_file_id": file["id"], "first_payout_id": file["first"]},
                theirs={"times_paid": file["uploads"], "payouts": file["payouts"]},
            )
        )
    return findings


async def _add_reference(connection: Connection, line_id: int, reference: str) -> None:
    await connection.execute(
        "UPDATE bank_lines SET tokens = $2::text || tokens WHERE id = $1", line_id, reference
    )


def _plain(text: str | None) -> str:
    return re.sub("[^A-Z0-9]", "", (text or "").upper())

"""Store a bank statement's lines, each exactly once, however the imported files overlap.

A stored line's facts never change: the trigger `as_the_bank_gave_it` on `bank_lines` refuses updates to them.
"""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date

from ekbaar.backoffice.recon.importing import overlaps
from ekbaar.backoffice.recon.importing.booked_days import WITH_BOOKED_DAYS, net_movement
from ekbaar.backoffice.recon.importing.narrations import describe_amount, extract_tokens, mask_narration
from ekbaar.backoffice.recon.importing.overlaps import DayBalances, FileLine, Overlap, Undecidable
from ekbaar.backoffice.recon.statements.mapping import ColumnMapping
from ekbaar.backoffice.recon.statements.model import Statement
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import as_json
from ekbaar.infra.files.errors import BadFile

_GIVEN = """
    DROP TABLE IF EXISTS pg_temp.given;
    CREATE TEMPORARY TABLE given (
        place int, day date, amount_paise bigint, balance_paise bigint, utr text COLLATE "C", narration text,
        reference text, tokens text[], row int, is_known bool DEFAULT false
    ) ON COMMIT DROP
"""
_COLUMNS = "place, amount_paise, balance_paise, utr, narration, reference"

_STORED = f"""
    SELECT line.id, {_COLUMNS}, source_file_id, coalesce(opens_on, first_day) < day
    FROM bank_lines AS line JOIN statements USING (source_file_id, account)
    WHERE account = $1 AND day = $2 AND last_day >= $3 ORDER BY source_file_id, place, line.id
"""

_DAY_BALANCES = f"""
    {WITH_BOOKED_DAYS}
    SELECT (
        SELECT opening_paise + {net_movement("day >= first_day AND day < $2")} FROM files
        WHERE first_day < $2 AND opening_paise IS NOT NULL ORDER BY first_day DESC, source_file_id LIMIT 1
    ), (
        SELECT closing_paise - {net_movement("day > $2 AND day <= last_day")} FROM files
        WHERE last_day > $2 AND closing_paise IS NOT NULL ORDER BY last_day, source_file_id DESC LIMIT 1
    )
"""

# A file that is imported again has its lines in the same rows, unless it is parsed with another mapping.
_IS_PARSED_THE_SAME = """
    SELECT (first_day, closing_paise) IS NOT DISTINCT FROM ($3, $4) AND NOT EXISTS (
        SELECT row, day, amount_paise FROM bank_lines
        WHERE account = $1 AND source_file_id = $2 AND day BETWEEN first_day AND last_day
        EXCEPT SELECT row, day, amount_paise FROM given
    )
    FROM statements WHERE source_file_id = $2
"""
_MARK_KNOWN = """
    UPDATE given SET is_known = true WHERE day = $1 AND (
        place IN (SELECT unnest($2::int[])) OR row IN (SELECT row FROM bank_lines WHERE id = ANY($3))
    )
"""

_ADD = """
    WITH added AS (
        INSERT INTO bank_lines (
            account, day, amount_paise, balance_paise, utr, narration, tokens, row, source_file_id, place, reference
        )
        SELECT $1, day, amount_paise, balance_paise, utr, narration, tokens, row, $2, place, reference FROM given
        WHERE NOT is_known ORDER BY place
        RETURNING day, amount_paise
    ), by_day AS (
        INSERT INTO bank_days SELECT $1, day, count(*), sum(amount_paise) FROM added GROUP BY day
        ON CONFLICT (account, day) DO UPDATE SET
            lines = bank_days.lines + excluded.lines, amount_paise = bank_days.amount_paise + excluded.amount_paise
    )
    SELECT count(*) FROM added
"""


@dataclass(slots=True)
class Comparison:
    """The result of comparing a file with the stored lines."""

    known: int = 0
    notes: list[str] = field(default_factory=list)
    error: BadFile | None = None  # Not raised at once, since another account's file gets a clearer error.


async def compare(connection: Connection, account: str, statement: Statement, file_id: str) -> Comparison:
    """Load the lines into the temporary table `given`, and mark those already stored. Changes nothing else.

    `file_id` is empty for a new file.
    """
    await connection.execute(_GIVEN)
    await connection.copy_records_to_table("given", records=_records(statement))
    await connection.execute("CREATE INDEX ON given (day)")
    found = Comparison()
    if statement.first_day is None or statement.last_day is None:
        return found
    first_day, last_day = statement.first_day, statement.last_day
    is_parsed_the_same = await connection.fetchval(
        _IS_PARSED_THE_SAME, account, file_id, first_day, statement.closing_paise
    )
    ((top_day, earliest, latest),) = await connection.fetch(
        "SELECT (SELECT day FROM given WHERE place = 0), min(day), max(day) FROM given"
    )
    # A backdated line does not make the file cover the days in between.
    begins = max(top_day if earliest == first_day else first_day, statement.opens_on or first_day)
    for (day,) in await connection.fetch(
        "SELECT day FROM bank_days WHERE account = $1 AND day BETWEEN $2 AND $3 ORDER BY day",
        account,
        first_day,
        last_day,
    ):
        stored = [FileLine(*row) for row in await connection.fetch(_STORED, account, day, begins)]
        rows = await connection.fetch(
            f"SELECT place, {_COLUMNS} FROM given WHERE day = $1 ORDER BY place", day
        )
        given = [FileLine(*row, file_id, begins < day) for row in rows]  # type: ignore[call-arg]
        del rows
        is_whole, has_end = begins < day < last_day, bool(latest) and day < latest
        balances = DayBalances()
        if not is_whole:
            balances = DayBalances(*(await connection.fetch(_DAY_BALANCES, account, day))[0])
        try:
            overlap = await asyncio.to_thread(
                _pair, stored, given, is_whole or day < begins, has_end, balances
            )
        except Undecidable as undecidable:
            found.error = found.error or await _undecidable_error(connection, undecidable.stored, day)
            continue
        paired = {line.id for line, _ in overlap.pairs}
        left = [line for line in stored if line.id not in paired]
        if is_whole and (lost := next((line for line in left if line.file_id != file_id), None)):
            found.error = found.error or await _missing_line_error(connection, lost, day)
        if overlap.is_assumed and is_parsed_the_same is None:
            found.notes.append(
                f"Lines of {day} that look just like stored ones were taken for those. If the account had them "
                "twice, import a file that holds the whole day."
            )
        # The release that stored this same file's lines may have derived other balances for them.
        own = [line.id for line in left if is_parsed_the_same and line.file_id == file_id]
        await connection.execute(_MARK_KNOWN, day, [line.id for _, line in overlap.pairs], own)
    found.known = await connection.fetchval("SELECT count(*) FROM given WHERE is_known")
    if is_parsed_the_same is False and found.known < statement.line_count:
        found.error = BadFile(
            f"This file has been imported before, as {file_id}, with other columns or another date order. "
            "Reading it both ways would book its money twice. If that reading was wrong, withdraw the import first."
        )
    return found


async def store(
    connection: Connection,
    account: str,
    statement: Statement,
    file_id: str,
    mapping: ColumnMapping,
    today: date,
) -> int:
    """Call after `compare`. Returns how many lines were new."""
    first_day, last_day = statement.first_day, statement.last_day
    if first_day is None or last_day is None:
        return 0
    if first_day > today and not statement.line_count:  # It cannot prove that future days have no lines.
        return 0
    added: int = await connection.fetchval(_ADD, account, file_id)
    await connection.execute(
        """
        INSERT INTO statements
        VALUES ($1, $2, $3, greatest(least($4::date, $7), (SELECT max(day) FROM given), $3), $5, $6, $8, $9)
        ON CONFLICT DO NOTHING
        """,
        file_id,
        account,
        first_day,
        last_day,  # A file's heading may name a whole month that has yet to end.
        statement.opening_paise,
        statement.closing_paise,
        today,
        as_json(mapping),
        statement.opens_on,
    )
    return added


def _pair(
    stored: list[FileLine], given: list[FileLine], is_whole: bool, has_end: bool, balances: DayBalances
) -> Overlap:
    if is_whole or not (stored and given):
        return Overlap(overlaps.pair_whole_day(stored, given))
    return overlaps.pair_part_of_day(
        stored, given, has_days_end=has_end, is_imported=bool(given[0].file_id), balances=balances
    )


def _records(statement: Statement) -> Iterator[tuple[object, ...]]:
    for place, line in enumerate(statement.lines):
        yield (
            place,
            line.date,
            line.signed_paise,
            line.balance_paise,
            line.utr,
            mask_narration(line.narration, line.utr),
            line.reference and mask_narration(line.reference),
            extract_tokens(line),
            line.row,
            False,
        )


async def _missing_line_error(connection: Connection, line: FileLine, day: date) -> BadFile:
    """A file may hold only part of its first and last days, but must hold every line of the days between."""
    what = f"{describe_amount(line.amount_paise)} on {day}"
    return BadFile(
        f"This file lacks a {what}, which {await _describe_row(connection, line)} has. One of the two has been "
        f"edited, or is of another account. If it is that one, withdraw the import {line.file_id} first."
    )


async def _undecidable_error(connection: Connection, line: FileLine, day: date) -> BadFile:
    return BadFile(
        f"Some lines of {day} look like stored ones, such as {await _describe_row(connection, line)}, and "
        "nothing shows whether they are those or new ones. Import a file that runs from the day before to the "
        f"day after. If the stored lines are wrong, withdraw the import {line.file_id} first."
    )


async def _describe_row(connection: Connection, line: FileLine) -> str:
    row = await connection.fetchval("SELECT row FROM bank_lines WHERE id = $1", line.id)
    name = await connection.fetchval("SELECT name FROM source_files WHERE id = $1", line.file_id)
    return f"row {row} of {name}"

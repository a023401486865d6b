"""Storing a bank statement's lines, each once, however the files that bring them overlap.

A bank gives its lines no id, and two downloads may differ in format, wording and the order within a day. So
a line is known if it pairs off with a stored one of the same day and amount, by the best evidence there is.
"""

from collections.abc import Iterator
from datetime import date

from ekbaar.core.money import format_paise
from ekbaar.db.pool import Connection
from ekbaar.files.errors import BadFile
from ekbaar.recon.narrations import discreet, tokens_of
from ekbaar.statements.read import Statement

_GIVEN = """
    CREATE TEMPORARY TABLE given (
        place int, day date, amount_paise bigint, balance_paise bigint, utr text COLLATE "C", narration text,
        tokens text[], row int
    ) ON COMMIT DROP
"""

_OPENING = "first_value(balance_paise - amount_paise) OVER (PARTITION BY day ORDER BY {}) AS day_opening"
_UNPAIRED = f"""
    CREATE TEMPORARY TABLE unpaired ON COMMIT DROP AS
    SELECT true AS is_given, place::bigint, day, amount_paise, balance_paise, utr, {_OPENING.format("place")}
    FROM given
    UNION ALL
    SELECT false, id, day, amount_paise, balance_paise, utr, {_OPENING.format("id")}
    FROM bank_lines WHERE account = $1 AND day BETWEEN $2 AND $3
"""

_UTRS_AGREE = "count(DISTINCT utr) < 2"
# In order: what a pair must share besides the day and amount, and what else must be true of it.
_EVIDENCE = (
    ("utr", "count(utr) = 2"),
    ("balance_paise", f"count(balance_paise) = 2 AND {_UTRS_AGREE}"),
    # A day that opens at another balance is another part of that day, so a like amount is a new line.
    ("day", f"count(DISTINCT day_opening) < 2 AND {_UTRS_AGREE}"),
)


async def take_in(
    connection: Connection, account: str, statement: Statement, original_id: str, today: date
) -> int:
    """Returns how many lines were new."""
    first_day, last_day = statement.first_day, statement.last_day
    if first_day is None or last_day is None:
        return 0
    if first_day > today and not statement.line_count:  # It cannot show that those days will be quiet.
        return 0
    await connection.execute(_GIVEN)
    await connection.copy_records_to_table("given", records=_records(statement))
    await connection.execute(_UNPAIRED, account, first_day, last_day)
    for shared, condition in _EVIDENCE:
        await connection.execute(_pair_off(shared, condition))
    await _refuse_contradiction(connection, first_day, last_day)

    added: int = await connection.fetchval(
        """
        WITH added AS (
            INSERT INTO bank_lines (account, day, amount_paise, balance_paise, utr, narration, tokens, row, original_id)
            SELECT $1, day, amount_paise, balance_paise, utr, narration, tokens, row, $2 FROM given
            WHERE place IN (SELECT place FROM unpaired WHERE is_given) ORDER BY place
            RETURNING day, amount_paise
        ), by_day AS (
            INSERT INTO bank_days SELECT $1, day, count(*), sum(amount_paise) FROM added GROUP BY day
            ON CONFLICT (account, day) DO UPDATE SET
                lines = bank_days.lines + excluded.lines, amount_paise = bank_days.amount_paise + excluded.amount_paise
        )
        SELECT count(*) FROM added
        """,
        account,
        original_id,
    )
    await connection.execute(
        """
        INSERT INTO statements
        VALUES ($1, $2, $3, greatest(least($4::date, $7), (SELECT max(day) FROM given), $3), $5, $6)
        ON CONFLICT DO NOTHING
        """,
        original_id,
        account,
        first_day,
        last_day,  # A file may be headed with a whole month that has yet to end.
        statement.opening_paise,
        statement.closing_paise,
        today,
    )
    return added


def _records(statement: Statement) -> Iterator[tuple[object, ...]]:
    for place, line in enumerate(statement.lines):
        yield (
            place,
            line.date,
            line.signed_paise,
            line.balance_paise,
            line.utr,
            discreet(line.narration, line.utr),
            tokens_of(line),
            line.row,
        )


def _pair_off(shared: str, condition: str) -> str:
    """The first on one side goes with the first on the other, and so on."""
    return f"""
        DELETE FROM unpaired WHERE ctid IN (
            SELECT unnest(array_agg(ctid)) FROM (
                SELECT ctid, *, row_number() OVER (PARTITION BY is_given, day, amount_paise, {shared} ORDER BY place)
                FROM unpaired
            ) AS numbered
            GROUP BY day, amount_paise, {shared}, row_number HAVING count(*) = 2 AND {condition}
        )
    """


async def _refuse_contradiction(connection: Connection, first_day: date, last_day: date) -> None:
    """A file may hold only part of its first day and of its last, but it holds all of those between."""
    for day, amount_paise, row, name in await connection.fetch(
        """
        SELECT line.day, line.amount_paise, line.row, originals.name
        FROM (SELECT place FROM unpaired WHERE NOT is_given AND day > $1 AND day < $2 ORDER BY day LIMIT 1) AS lost
        JOIN bank_lines AS line ON line.id = lost.place JOIN originals ON originals.id = line.original_id
        """,
        first_day,
        last_day,
    ):
        what = f"{'credit' if amount_paise > 0 else 'debit'} of {format_paise(abs(amount_paise))} on {day}"
        raise BadFile(
            f"This file lacks a {what}, which row {row} of {name} has. One of the two has been edited."
        )

"""Check each account's statements for gaps, staleness and a wrong opening balance."""

from datetime import date, timedelta

from ekbaar.backoffice.recon.checks.findings import ReconCaseType, ReconFinding
from ekbaar.backoffice.recon.importing.booked_days import WITH_BOOKED_DAYS, net_movement
from ekbaar.core.money import format_paise
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection

# Statements are imported manually, so a long weekend and a day's leave open no case.
_OVERDUE_WORKING_DAYS = 3

# `start_paise` is the balance before the first line that we hold, if this file is right and no line is missing.
_FILES = f"""
    {WITH_BOOKED_DAYS}
    SELECT *, opening_paise - {net_movement("day < first_day")} AS start_paise,
           closing_paise - {net_movement("day <= last_day")} AS start_by_closing_paise
    FROM files ORDER BY first_day, last_day
"""


async def check(connection: Connection, settings: Settings, today: date) -> list[ReconFinding]:
    findings = []
    for account, last_day in await connection.fetch(
        "SELECT account, max(last_day) FROM statements GROUP BY account ORDER BY account"
    ):
        findings += await find_gaps(connection, account) + await _check_opening_balance(connection, account)
        if last_day < settings.bank_holidays.last_day_due_by(today, _OVERDUE_WORKING_DAYS) - timedelta(
            days=1
        ):
            summary = f"The last statement of {account} ends on {last_day}. Import a later one."
            findings.append(
                ReconFinding(kind=ReconCaseType.STATEMENT_OVERDUE, subject=account, summary=summary)
            )
    return findings


async def find_gaps(connection: Connection, account: str) -> list[ReconFinding]:
    """Days with no statement are not a gap if the balance carries across them, since banks skip days with no lines."""
    files = await connection.fetch(_FILES, account)
    found: dict[date, ReconFinding] = {}
    start_paise, covered = None, None
    unproved: list[date] = []  # gaps before files with no balance, which the next balance may carry across
    ends: set[tuple[date, int | None]] = set()
    for file in files:
        first_day, its_start_paise = file["first_day"], file["start_paise"]
        if start_paise is None or its_start_paise is None:
            if covered and first_day > covered + timedelta(days=1):
                found[first_day] = _gap(account, covered, first_day, None)
                unproved += [] if start_paise is None else [first_day]
        elif its_start_paise == start_paise:
            found = {day: gap for day, gap in found.items() if day not in unproved}
        elif (first_day, file["opening_paise"]) in ends or await _is_mid_day(
            connection, account, first_day, file["opening_paise"]
        ):
            its_start_paise = None
        else:
            found[first_day] = _gap(account, covered, first_day, its_start_paise - start_paise)
        if its_start_paise is not None:
            start_paise, unproved = its_start_paise, []
        covered = max(covered or date.min, file["last_day"])
        ends.add((file["last_day"], file["closing_paise"]))

    closings = {file["start_by_closing_paise"] for file in files if file["last_day"] == covered} - {None}
    if start_paise is not None and closings and start_paise not in closings and covered:
        found.setdefault(covered, _gap(account, covered, covered, min(closings) - start_paise))
    return list(found.values())


async def _is_mid_day(connection: Connection, account: str, day: date, opening_paise: int) -> bool:
    """A file may start where another ended, in the middle of a day."""
    return bool(
        await connection.fetchval(
            "SELECT true FROM bank_lines WHERE account = $1 AND day = $2 AND balance_paise = $3 LIMIT 1",
            account,
            day,
            opening_paise,
        )
    )


def _gap(account: str, since: date | None, until: date, missing_paise: int | None) -> ReconFinding:
    how = "there is no file"
    if missing_paise:
        how = f"the balance moves by {format_paise(missing_paise)} with no line"
    return ReconFinding(
        kind=ReconCaseType.STATEMENT_GAP,
        subject=f"{account}:{until}",
        summary=f"The statements of {account} have a gap between {since} and {until}: {how}. Import those days.",
        amount_paise=missing_paise and abs(missing_paise),
        ours={"covered_through": since},
        theirs={"resumes_on": until},
    )


async def _check_opening_balance(connection: Connection, account: str) -> list[ReconFinding]:
    """The ledger must agree with the statements' first balance, or with the opening day's if that is later."""
    row = await connection.fetchrow(
        f"""
        {WITH_BOOKED_DAYS}
        SELECT start.day, opening_paise + (
            SELECT coalesce(sum(amount_paise) FILTER (WHERE day < (SELECT day FROM opening_day)), 0)
                 - coalesce(sum(amount_paise) FILTER (WHERE day < first_day), 0)
            FROM booked_days
        )::bigint, (
            SELECT coalesce(sum(amount_paise), 0)::bigint FROM bank_items
            WHERE account = $1 AND cleared_on IS NULL AND (day < start.day OR kind = 'opening')
        )
        FROM (
            SELECT *, greatest(first_day, (SELECT day FROM opening_day)) AS day FROM files
            WHERE opening_paise IS NOT NULL ORDER BY first_day, source_file_id LIMIT 1
        ) AS start
        """,
        account,
    )
    if row is None:
        return []
    day, theirs_paise, ours_paise = row
    if theirs_paise == ours_paise:
        return []
    return [
        ReconFinding(
            kind=ReconCaseType.OPENING_BALANCE,
            subject=account,
            summary=f"As {day} began, the bank had {format_paise(theirs_paise)} in {account}, and the ledger "
            f"{format_paise(ours_paise)}. Import the earlier statements, or book the opening balance.",
            amount_paise=abs(theirs_paise - ours_paise),
            ours={"balance_paise": ours_paise},
            theirs={"balance_paise": theirs_paise, "day": day},
        )
    ]

"""What MT940 and camt.053 share: sections of entries, each between an opening and a closing balance."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

from ekbaar.core.money import format_paise
from ekbaar.files.errors import BadFile
from ekbaar.statements.model import Direction, Statement, StatementLine
from ekbaar.statements.spool import Spool
from ekbaar.statements.utrs import find_utr


@dataclass(frozen=True, slots=True)
class Entry:
    row: int
    day: date
    paise: int  # negative for a debit
    narration: str
    references: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Section:
    row: int | None
    account_number: str | None
    first_day: date
    last_day: date
    opening_paise: int
    closing_paise: int
    entries: list[Entry]


def join_sections(sections: Iterable[Section]) -> Statement:
    """Each must add up, and open where the one before it closed."""
    ordered = list(sections)
    if not ordered:
        raise BadFile("The file holds no statement.")
    if ordered[0].last_day > ordered[-1].last_day:
        ordered.reverse()
    first = ordered[0]
    spool, balance_paise = Spool(), first.opening_paise
    days = {day for section in ordered for day in (section.first_day, section.last_day)}
    line_count = 0
    for section in ordered:
        if section.account_number != first.account_number:
            raise BadFile("The file is for more than one account. Download each by itself.", section.row)
        _require(section, "opens", section.opening_paise, balance_paise)
        entries = [entry for entry in section.entries if entry.paise]
        if entries and entries[0].day > entries[-1].day:
            entries.reverse()
        for entry in entries:
            balance_paise += entry.paise
            spool.add(_line(entry, balance_paise))
            days.add(entry.day)
        line_count += len(entries)
        _require(section, "closes", section.closing_paise, balance_paise)
    return Statement(
        account_number=first.account_number,
        first_day=min(days),
        last_day=max(days),
        opening_paise=first.opening_paise,
        closing_paise=balance_paise,
        is_proved=True,
        lines=spool,
        line_count=line_count,
    )


def _require(section: Section, verb: str, stated_paise: int, paise: int) -> None:
    if stated_paise != paise:
        raise BadFile(
            f"The statement to {section.last_day} {verb} at {format_paise(stated_paise)}, but the entries"
            f" before make it {format_paise(paise)}. Something is missing, repeated or changed.",
            section.row,
        )


def _line(entry: Entry, balance_paise: int) -> StatementLine:
    references = [each for each in entry.references if each and each.upper() not in ("NONREF", "NOTPROVIDED")]
    utr = next(filter(None, (find_utr(entry.narration, each) for each in references or [""])), None)
    direction: Direction = "credit" if entry.paise > 0 else "debit"
    reference = references[0] if references else None
    return StatementLine(
        entry.row, entry.day, direction, abs(entry.paise), utr, balance_paise, entry.narration, reference
    )

"""What MT940 and camt.053 share: sections of entries, each between an opening and a closing balance."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from itertools import pairwise

from msgspec.structs import replace

from ekbaar.backoffice.recon.statements.model import BankStatementLine, Statement, direction_of
from ekbaar.backoffice.recon.statements.spool import Spool
from ekbaar.backoffice.recon.statements.utrs import find_utr
from ekbaar.core.money import format_paise
from ekbaar.infra.files.errors import BadFile

MAX_SECTIONS = 100_000
_MAX_ACCOUNT_LENGTH = 100


@dataclass(frozen=True, slots=True)
class Entry:
    row: int
    day: date
    paise: int  # negative for a debit
    narration: str
    references: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Section:
    """Parsers yield it after its entries."""

    row: int | None
    account_number: str | None
    first_day: date
    last_day: date
    opening_paise: int
    closing_paise: int


def join_sections(parts: Iterable[Entry | Section]) -> Statement:
    """Each section must add up, and open at the previous one's closing balance."""
    as_given = Spool()
    ordered = _spool_entries(parts, as_given)
    if not ordered:
        raise BadFile("The file holds no statement.")
    if ordered[0][0].last_day > ordered[-1][0].last_day:
        ordered.reverse()
    first = ordered[0][0]
    spool, balance_paise = Spool(), first.opening_paise
    days = {day for section, _ in ordered for day in (section.first_day, section.last_day)}
    for section, indexes in ordered:
        _require(section, "opens", section.opening_paise, balance_paise)
        is_newest_first = _is_newest_first(as_given[index].date for index in indexes)
        for index in reversed(indexes) if is_newest_first else indexes:
            line = as_given[index]
            balance_paise += line.signed_paise
            spool.add(replace(line, balance_paise=balance_paise))
            days.add(line.date)
        _require(section, "closes", section.closing_paise, balance_paise)
    return Statement(
        account_number=first.account_number,
        first_day=min(days),
        last_day=max(days),
        opens_on=first.first_day if min(days) < first.first_day <= ordered[-1][0].last_day else None,
        opening_paise=first.opening_paise,
        closing_paise=balance_paise,
        is_proved=True,
        lines=spool,
        line_count=len(spool),
    )


def _spool_entries(parts: Iterable[Entry | Section], spool: Spool) -> list[tuple[Section, range]]:
    """Returns each section with the indexes of its lines in the spool."""
    sections: list[tuple[Section, range]] = []
    start = 0
    for part in parts:
        if isinstance(part, Entry):
            if part.paise:
                spool.add(_line(part))
            continue
        if sections and part.account_number != sections[0][0].account_number:
            raise BadFile("The file is for more than one account. Download each by itself.", part.row)
        if len(sections) == MAX_SECTIONS:
            raise BadFile(f"The file holds over {MAX_SECTIONS:,} statements. Download a shorter period.")
        if len(part.account_number or "") > _MAX_ACCOUNT_LENGTH:
            raise BadFile(f"The account's number is over {_MAX_ACCOUNT_LENGTH} characters long.", part.row)
        sections.append((part, range(start, len(spool))))
        start = len(spool)
    return sections


def _is_newest_first(days: Iterable[date]) -> bool:
    """Entries come in the order of booking. One step back in the dates is only a backdated entry."""
    steps_back = 0
    for before, after in pairwise(days):
        if after > before:
            return False
        steps_back += after < before
    return steps_back > 1


def _require(section: Section, verb: str, stated_paise: int, paise: int) -> None:
    if stated_paise != paise:
        raise BadFile(
            f"The statement to {section.last_day} {verb} at {format_paise(stated_paise)}, but the entries"
            f" before make it {format_paise(paise)}. Something is missing, repeated or changed.",
            section.row,
        )


def _line(entry: Entry) -> BankStatementLine:
    references = [each for each in entry.references if each and each.upper() not in ("NONREF", "NOTPROVIDED")]
    utrs = (find_utr(entry.narration, each, is_credit=entry.paise > 0) for each in references or [""])
    utr = next(filter(None, utrs), None)
    reference = references[0] if references else None
    return BankStatementLine(
        entry.row,
        entry.day,
        direction_of(entry.paise),
        abs(entry.paise),
        utr,
        None,
        entry.narration,
        reference,
    )

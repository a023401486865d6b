"""Parsing MT940 as a stream, in bounded memory and with errors that name the line, which `mt-940` cannot do."""

import re
from calendar import monthrange
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from ekbaar.backoffice.recon.statements.model import Statement
from ekbaar.backoffice.recon.statements.sections import Entry, Section, join_sections
from ekbaar.backoffice.recon.statements.utrs import unwrap
from ekbaar.infra.files.amounts import read_paise, require_rupees
from ekbaar.infra.files.errors import BadFile, at_row
from ekbaar.infra.files.text import open_text, require_size

MAX_BYTES = 64 * 2**20
MAX_FIELD_LENGTH = 2**16

_START = re.compile(r"(?:^|\{4:)[^\S\n]*:20:.*?^[^\S\n]*:25P?:", re.M | re.S)
_FIELD = re.compile(r"(?:.*\{4:)?\s*:(2[0158]|6[01245]|86|13|34|90|NS)[A-Z]?:(.*)")
_OTHER_FIELD = re.compile(r"\s*:([0-9A-Z]{2})[A-Z]?:(.*)")  # a bank's proprietary field
_TAGS_READ = ("25", "60", "61", "62", "86")
_PADDING = re.compile(r"^([\d\s]*[A-Z]{1,3}(?:\d{6}[A-Z]{3})?)(?=\d+,)0+(?=\d)", re.I)
_END_OF_MESSAGE = re.compile(r"-?\s*$|-\}|\{[1-5S]:")
_FULL_LINE = 65
_BALANCE = re.compile(r"(?P<mark>[CD])(?P<value_date>\d{6})(?P<currency>.{3})(?P<amount>[0-9,]{0,16})", re.I)
_ENTRY = re.compile(
    r"(?P<value_date>\d{6})(?P<entry_date>(?:\d\d|\s\s){0,2})(?P<mark>R?[CD])"
    r"[A-Z]?[\n ]?"  # the funds code
    r"(?P<amount>[\d,]{1,15})"
    r"(?:[A-Z][A-Z0-9 ]{3})?"  # the transaction type
    r"(?P<reference>(?:(?!//).)*)(?=//|\n|$)"  # SWIFT allows 16 characters, but a UTR can have 22.
    r"(?://(?P<bank_reference>.{0,23}))?\n?(?P<details>.*)$",
    re.I,
)
_ACROSS_NEW_YEAR = timedelta(days=330)


@dataclass(frozen=True, slots=True)
class _Field:
    row: int
    tag: str
    lines: list[str]


def is_mt940(sample: str) -> bool:
    return _START.search(sample[:4096]) is not None


def read_mt940(path: Path) -> Statement:
    require_size(path, MAX_BYTES, "MT940")
    return join_sections(_sections(_fields(path)))


def _fields(path: Path) -> Iterator[_Field]:
    field, length = None, 0
    with open_text(path) as file:
        for row, whole in enumerate(iter(partial(file.readline, MAX_FIELD_LENGTH + 1), ""), 1):
            line = whole.replace("\0", "").strip("\n\x01\x03\x1a")
            # A narration's line can begin with anything, so only the known tags end one.
            match = _FIELD.match(line) or (None if field and field.tag == "86" else _OTHER_FIELD.match(line))
            if match:
                if field:
                    yield field
                field, length = _Field(row, match[1], [match[2]]), len(whole)
            elif field and not _END_OF_MESSAGE.match(line):
                field.lines.append(line)
                length += len(whole)
            if max(length, len(whole)) > MAX_FIELD_LENGTH:
                raise BadFile("A field is over 64 kB long.", field.row if field else row)
    if field:
        yield field


def _sections(fields: Iterator[_Field]) -> Iterator[Entry | Section]:
    account_number, opening, entry = None, None, None
    narration, length = list[str](), 0
    for field in (each for each in fields if each.tag in _TAGS_READ):
        if field.tag == "86" and entry:
            narration += (parts := [each for each in _unfolded(field.lines) if each.strip()])
            if (length := length + sum(map(len, parts))) > MAX_FIELD_LENGTH:
                raise BadFile("This entry's narration is over 64 kB long.", entry.row)
            continue
        if entry:
            yield replace(entry, narration=unwrap([entry.narration, *narration]))
            entry, narration, length = None, [], 0
        if field.tag == "25":
            account_number = field.lines[0].strip()
        elif field.tag == "60" and opening is None:
            opening = field.row, *_balance(field)
        elif field.tag == "61" and opening:
            entry = _entry(field)
        elif field.tag == "62" and opening:
            _, opening_day, opening_paise = opening
            last_day, closing_paise = _balance(field)
            yield Section(field.row, account_number, opening_day, last_day, opening_paise, closing_paise)
            opening = None
        elif field.tag in ("60", "61", "62"):
            raise BadFile(
                "This field is not between one opening balance (:60) and its closing (:62).", field.row
            )
    if opening:
        raise BadFile("This statement has no closing balance (:62). The file may be cut short.", opening[0])


def _match(pattern: re.Pattern[str], field: _Field) -> tuple[dict[str, str], date]:
    """The field's parts, and its date: the entry date if it has one, and otherwise the value date."""
    text = _PADDING.sub(r"\1", "\n".join(line.strip() for line in field.lines))
    match = pattern.match(text)
    # A decimal point, where MT940 has a comma, would pass for the end of the amount.
    if match is None or text[match.end("amount") :].startswith("."):
        raise BadFile(f"{text[:60]!r} is not a :{field.tag}: field.", field.row)
    parts = match.groupdict("")
    with suppress(ValueError):
        if parts["amount"].replace(",", "", 1).isdigit():
            return parts, _date(parts["value_date"], parts.get("entry_date", ""))
    raise BadFile(f"{text[:60]!r} has a date or an amount that cannot be read.", field.row)


def _date(value_date: str, entry_date: str) -> date:
    """From YYMMDD and an optional MMDD, which may be in the year before or after."""
    year, month, day = 2000 + int(value_date[:2]), int(value_date[2:4]), int(value_date[4:])
    if month == 2 and day in (29, 30):  # Interest counts every month as 30 days.
        day = monthrange(year, 2)[1]
    valued = date(year, month, day)
    if not (len(entry_date) == 4 and entry_date.isdigit()):
        return valued
    entered = date(year, int(entry_date[:2]), int(entry_date[2:]))
    if abs(entered - valued) >= _ACROSS_NEW_YEAR:
        return entered.replace(year=year + (1 if entered < valued else -1))
    return entered


def _paise(parts: dict[str, str], row: int) -> int:
    """RD is a debit reversed, and so a credit."""
    with at_row(row):
        require_rupees(parts.get("currency", ""))
        paise = read_paise(parts["amount"].replace(",", "."), ".")
    return paise if parts["mark"].upper() in ("C", "RD") else -paise


def _balance(field: _Field) -> tuple[date, int]:
    parts, day = _match(_BALANCE, field)
    return day, _paise(parts, field.row)


def _entry(field: _Field) -> Entry:
    parts, day = _match(_ENTRY, field)
    references = parts["reference"].strip(), parts["bank_reference"].strip()
    return Entry(field.row, day, _paise(parts, field.row), unwrap([parts["details"]]), references)


def _unfolded(lines: list[str]) -> Iterator[str]:
    """A full-length line was wrapped at the limit, not at a space, so it is joined to the next."""
    text = ""
    for line in lines:
        text += line
        if len(line) != _FULL_LINE:
            yield text
            text = ""
    yield text

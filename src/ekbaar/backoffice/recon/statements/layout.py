"""A statement's layout: which column holds what, and how to read a row's amount and balance."""

import re
from contextlib import suppress
from dataclasses import dataclass

from ekbaar.infra.files.amounts import DecimalMark, is_blank_cell, read_paise_and_side
from ekbaar.infra.files.errors import BadValue
from ekbaar.infra.files.rows import Row

ENDS_IN_PAISE = re.compile(r"\d[.,]\d\d?\s*$")

_MAX_BARE_COMMAS = 20
_SIGNS = {
    **dict.fromkeys(("cr", "c", "credit", "deposit", "dep", "in", "receipt", "crdt", "+"), 1),
    **dict.fromkeys(("dr", "d", "db", "debit", "withdrawal", "wdl", "out", "payment", "dbit", "od", "-"), -1),
}


def rejoin_narration(row: Row, column: int, extra: int) -> list[Row]:
    """Each way to rejoin a narration that up to `extra` unquoted commas have split, the fewest first."""
    cells = row.cells
    return [
        Row(row.number, [*cells[:column], ", ".join(cells[column:end]), *cells[end:]], row.sheet)
        for end in range(column + 2, column + 2 + min(extra, _MAX_BARE_COMMAS))
        if cells[column + 1 : end] and not any(map(ENDS_IN_PAISE.search, cells[column + 1 : end]))
    ]


def sign_of(side: str) -> int | None:
    return _SIGNS.get(side.lower().strip(" .()'"))


@dataclass(frozen=True, slots=True)
class FigureColumn:
    """A column of rupees."""

    column: int
    sign: int = 1  # of a plain number in it: -1 in a column of debits
    side: int | None = None  # the column that says Dr or Cr for it

    def read(self, row: Row, decimal_mark: DecimalMark | None) -> int | None:
        cell = row.cell(self.column)
        if is_blank_cell(cell):
            return None
        paise, says_side = read_paise_and_side(cell, decimal_mark)
        if says_side or not paise:
            return paise
        if self.side is None:
            return paise * self.sign
        sign = sign_of(row.cell(self.side))
        if sign is None:
            raise BadValue(row.cell(self.side), f"should say whether {cell} is Dr or Cr.")
        return -abs(paise) if sign < 0 else paise


@dataclass(frozen=True, slots=True)
class MoneyColumns:
    amounts: tuple[FigureColumn, ...]  # a debit and a credit column, or one column for both
    balance: FigureColumn | None
    decimal_mark: DecimalMark | None

    @property
    def columns(self) -> set[int | None]:
        figures = filter(None, (*self.amounts, self.balance))
        return {column for figure in figures for column in (figure.column, figure.side)}

    def read(self, row: Row) -> tuple[int | None, int | None]:
        """The amount, negative for a debit, and the balance. None for either that the row leaves blank."""
        amount = None
        for figure in self.amounts:
            paise = figure.read(row, self.decimal_mark)
            if paise and amount:
                raise BadValue(row.cell(figure.column), "is on a line that has another amount too.")
            if paise is not None and not amount:
                amount = paise
        return amount, self.balance.read(row, self.decimal_mark) if self.balance else None

    def is_on(self, row: Row) -> bool:
        """Whether the row has all the figures of a line."""
        with suppress(BadValue):
            paise, balance_paise = self.read(row)
            return bool(paise) and (balance_paise is not None or self.balance is None)
        return False


@dataclass(frozen=True, slots=True)
class Layout:
    """Columns count from 0."""

    header: Row | None
    start: int  # how many of the file's rows come before the table's own
    date: int
    money: MoneyColumns
    narration: int | None
    reference: int | None
    utr: int | None

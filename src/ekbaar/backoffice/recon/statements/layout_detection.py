"""Finding the table among a statement's first rows, and the role of each of its columns."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile, zip_longest

from ekbaar.backoffice.recon.statements.columns import ColumnSample, Fit, Hints
from ekbaar.backoffice.recon.statements.labels import is_dated_header, is_statement_header, suggest_role
from ekbaar.backoffice.recon.statements.layout import Layout, rejoin_narration
from ekbaar.backoffice.recon.statements.mapping import DATE_ROLES, MONEY_ROLES, ColumnMapping, ColumnRole
from ekbaar.backoffice.recon.statements.utrs import find_utr
from ekbaar.infra.files.amounts import is_amount, is_blank_cell
from ekbaar.infra.files.dates import DateOrder, find_date_order, is_date, read_date
from ekbaar.infra.files.errors import BadFile, BadValue
from ekbaar.infra.files.headers import MAX_ROWS_ABOVE_HEADER, normalize_label
from ekbaar.infra.files.rows import Row

_SAMPLE_ROWS = 200
_MAX_COLUMNS = 100
_MAX_HEADERS_TRIED = 6
_MAX_LABEL_LENGTH = 60
_AMOUNT_AND_SIDE = (ColumnRole.AMOUNT, ColumnRole.SIDE)
_NOTES = re.compile(r"^(?!.*(?:tran|txn)).*(?:remark|memo)", re.I)


@dataclass(frozen=True, slots=True)
class _Candidate:
    layout: Layout
    columns: ColumnSample
    fits: list[Fit]  # best first
    is_under_header: bool  # directly, with no other row of labels between

    @property
    def has_lines(self) -> bool:
        """A summary by day adds up too, but has no narrations."""
        return self.fits[0].links > 0 and self.layout.narration is not None

    @property
    def score(self) -> tuple[bool, int, bool, int]:
        return self.has_lines, self.fits[0].links, self.is_under_header, self.fits[0].agreement


def find_layout(head: Sequence[Row], mapping: ColumnMapping) -> Layout:
    """Of the rows that could be the header, picks the one under which the most balances add up."""
    tables, errors = [], []
    for header, start in _headers(head):
        try:
            tables.append(_table(header, head, start, mapping))
        except BadFile as error:
            errors.append(error)
    if not tables:
        raise errors[0]
    best = max(tables, key=lambda table: table.score)
    # A later page's header may differ a little from the first, and must not cost us the pages before it.
    same = (best.layout.date, best.layout.money)
    pages = [
        t for t in tables if t.has_lines and t.is_under_header and (t.layout.date, t.layout.money) == same
    ]
    best = min([best, *pages], key=lambda table: table.layout.start)
    header = best.layout.header
    best.columns.check_directions(best.fits[0], best.fits[1:], header.number if header else None)
    return best.layout


def is_labels(row: Row, at_least: int = 3) -> bool:
    cells = [cell for cell in map(str.strip, row.cells) if cell]
    if sum(any(map(str.isalpha, cell)) for cell in cells) < at_least:
        return False
    return not any(len(cell) > _MAX_LABEL_LENGTH or is_date(cell) or is_amount(cell) for cell in cells)


def _headers(head: Sequence[Row]) -> Iterator[tuple[Row | None, int]]:
    """Candidate headers, likeliest first, each with the next row's index. The last candidate is no header."""
    found: dict[tuple[str, ...], tuple[Row, int]] = {}
    for index, row in enumerate(head[:MAX_ROWS_ABOVE_HEADER]):
        if is_labels(row, at_least=2):
            below = head[index + 1] if index + 1 < len(head) else row
            if _is_second_tier(row, below):
                pairs = zip_longest(row.cells, below.cells, fillvalue="")
                joined = Row(row.number, [" ".join(pair).strip() for pair in pairs], row.sheet)
                found.setdefault(tuple(joined.cells), (joined, index + 2))
            found.setdefault(tuple(row.cells), (row, index + 1))

    def likelihood(candidate: tuple[Row, int]) -> tuple[int, int]:
        labels = candidate[0].cells[:_MAX_COLUMNS]
        return len({suggest_role(label) for label in labels} - {None}), sum(map(bool, labels))

    yield from sorted(found.values(), key=likelihood, reverse=True)[:_MAX_HEADERS_TRIED]
    yield None, 0


def _is_second_tier(row: Row, below: Row) -> bool:
    """Whether the header spans two rows, as where `Amount` stands over `Debit` and `Credit`."""
    above, under = ({suggest_role(label) for label in each.cells[:_MAX_COLUMNS]} for each in (row, below))
    is_next = below.number == row.number + 1 and is_labels(below, at_least=2)
    return is_next and bool(above & {*DATE_ROLES}) and not under & {ColumnRole.NARRATION, ColumnRole.AMOUNT}


def _table(header: Row | None, head: Sequence[Row], start: int, mapping: ColumnMapping) -> _Candidate:
    labels = [label.strip() for label in header.cells] if header else []
    body = list(takewhile(lambda row: not _ends_table(row, labels), head[start : start + 2 * _SAMPLE_ROWS]))
    width = min(max([len(labels), *(len(row.cells) for row in body)]), _MAX_COLUMNS)
    where = header.number if header else None
    given = _given_columns(mapping, labels, width, where)
    hints = _hints(labels[:width] + [""] * (width - len(labels)), given)

    date = given[ColumnRole.DATE] if ColumnRole.DATE in given else _date_column(body, hints)
    if date is None:
        raise BadFile("No table of dated lines is here. If one is, name --column date=LABEL.", where)
    rows = list(islice((row for row in body if _is_dated(row, date, hints[date])), _SAMPLE_ROWS))
    is_newest_first = _is_newest_first(rows, date, mapping.date_order)
    samples = (ColumnSample(each, hints, given) for each in _samples(rows, labels, hints, date))
    fitted = {sample: sample.fits(is_newest_first) for sample in samples}
    columns, fits = max(fitted.items(), key=lambda pair: [fit.score for fit in pair[1][:1]])
    if not fits:
        raise BadFile(
            "No columns here add up as amounts and a running balance. Name them, as with"
            " --column debit=LABEL --column credit=LABEL --column balance=LABEL.",
            where,
        )

    money = fits[0].money
    taken = {date, *given.values(), *money.columns}
    free = {column: columns.filled(column) for column in range(width) if column not in taken}
    narration = given.get(ColumnRole.NARRATION, _narration_column(free, hints, labels))
    free = {column: cells for column, cells in free.items() if column != narration}
    reference = given.get(ColumnRole.REFERENCE, _fullest(free, hints, ColumnRole.REFERENCE))
    if reference is None:
        with_utrs = (c for c in free if any(find_utr("", cell, is_credit=True) for cell in free[c]))
        reference = next((column for column in with_utrs if hints[column] is None), None)
    utr = given.get(ColumnRole.UTR, _fullest(free, hints, ColumnRole.UTR))
    if header is None and rows:
        start = next(index for index, row in enumerate(head) if row is rows[0] or money.is_on(row))
        if start and sum(map(is_amount, head[start - 1].cells)) > 1:
            start -= 1  # It may be a damaged line, so it has to be accounted for.
    between = body[: body.index(rows[:2][-1])] if rows else []
    is_under_header = header and not any(is_labels(row) and row.cells != header.cells for row in between)
    layout = Layout(header, start, date, money, narration, reference, utr)
    return _Candidate(layout, columns, fits, bool(is_under_header))


def _samples(rows: list[Row], labels: list[str], hints: Hints, date: int) -> Iterator[list[Row]]:
    """The rows as they are, and then as they would be if some have a bare comma in their narration."""
    yield rows
    if not (labels and rows and ColumnRole.NARRATION in hints[date:]):
        return
    column = hints.index(ColumnRole.NARRATION, date)
    # A branch's name may have a comma too, on every row.
    for width in sorted({len(labels), max(len(labels), min(len(row.cells) for row in rows))}):
        repaired = [[row, *rejoin_narration(row, column, len(row.cells) - width)][-1] for row in rows]
        if repaired != rows:
            yield repaired


def _ends_table(row: Row, labels: list[str]) -> bool:
    """Whether the row heads another table with dates and money."""
    if not (is_labels(row) and is_dated_header(row.cells)):
        return False
    is_another_page = is_statement_header(labels) and is_statement_header(row.cells)
    return not is_another_page and normalize_label("".join(row.cells)) != normalize_label("".join(labels))


def _hints(labels: list[str], given: Mapping[ColumnRole, int]) -> Hints:
    hints = [None if (role := suggest_role(label)) in given else role for label in labels]
    for column, label in enumerate(labels):
        # Beside a plain balance, the available balance includes the overdraft limit.
        is_available = hints[column] is ColumnRole.BALANCE and "avail" in label.lower()
        if is_available and hints.count(ColumnRole.BALANCE) > 1:
            hints[column] = None
    for role, column in given.items():
        hints[column] = role
    return hints


def _given_columns(
    mapping: ColumnMapping, labels: list[str], width: int, where: int | None
) -> dict[ColumnRole, int]:
    given: dict[ColumnRole, int] = {}
    for role, name in mapping.columns.items():
        if isinstance(name, int):
            indexes = [name - 1] if 1 <= name <= width else []
        else:
            named = list(enumerate(labels[:width]))
            indexes = [index for index, label in named if label == name] or [
                index for index, label in named if label and normalize_label(label) == normalize_label(name)
            ]
        if not indexes:
            there = f" The labels are {', '.join(map(repr, filter(None, labels)))}." if labels else ""
            raise BadFile(f"There is no column {name!r} for the {role}.{there}", where)
        if len(indexes) > 1:
            raise BadFile(f"Two columns are labelled {name!r}. Give the {role} by its number.", where)
        if indexes[0] in given.values():
            raise BadFile(f"Column {name!r} is given two roles.", where)
        given[ColumnRole(role)] = indexes[0]
    if given.keys() & {ColumnRole.DEBIT, ColumnRole.CREDIT} and given.keys() & _AMOUNT_AND_SIDE:
        raise BadFile("Give either debit and credit columns, or an amount and its side.")
    return given


def _is_dated(row: Row, column: int, role: ColumnRole | None) -> bool:
    """A bare number, such as 20261202, is a date only under a label that says so."""
    cell = row.cell(column)
    if is_date(cell):
        return sum(not is_blank_cell(each.strip()) for each in row.cells[:_MAX_COLUMNS]) > 1
    if role in DATE_ROLES:
        with suppress(BadValue):
            return bool(read_date(cell))
    return False


def _date_column(body: Sequence[Row], hints: Hints) -> int | None:
    """Prefers the posting date, which runs in order, to the value date, which need not."""
    sample = body[:_SAMPLE_ROWS]
    counts = [sum(_is_dated(row, column, role) for row in sample) for column, role in enumerate(hints)]
    most = max(counts, default=0)
    columns = [column for column, count in enumerate(counts) if 2 * count > most]
    has_money = not set(hints).isdisjoint(MONEY_ROLES)
    if has_money and not any(hints[column] is ColumnRole.DATE for column in columns):
        # A statement with no lines, or with unreadable dates, which are then refused with their row number.
        labelled = [column for role in DATE_ROLES for column, each in enumerate(hints) if each is role]
        if labelled and (most < 2 or not columns):
            return labelled[0]
    ranks: dict[ColumnRole | None, int] = {ColumnRole.DATE: 0, ColumnRole.VALUE_DATE: 2}
    return min(columns, key=lambda c: (ranks.get(hints[c], 1), min(_steps(body, c))), default=None)


def _steps(rows: Sequence[Row], column: int, order: DateOrder | None = None) -> tuple[int, int]:
    """How often the date goes forward from one row to the next, and how often back."""
    order = order or find_date_order((row.number, row.cell(column)) for row in rows) or DateOrder.DAY_FIRST
    days = []
    for row in rows:
        with suppress(BadValue):
            days.append(read_date(row.cell(column), order))
    return sum(a < b for a, b in pairwise(days)), sum(a > b for a, b in pairwise(days))


def _is_newest_first(rows: Sequence[Row], column: int, order: DateOrder | None) -> bool | None:
    forward, back = _steps(rows, column, order)
    return None if bool(forward) == bool(back) else bool(back)


def _narration_column(free: Mapping[int, list[str]], hints: Hints, labels: Sequence[str]) -> int | None:
    """A user's own notes may be longer, but lack the UTRs. A branch's name is long too, but always the same."""

    def score(column: int) -> tuple[bool, int, bool, int]:
        texts = {cell for cell in free[column] if not is_date(cell) and any(map(str.isalpha, cell))}
        if not (texts and hints[column] is ColumnRole.NARRATION):
            return False, 0, False, sum(map(len, texts))
        is_notes = any(map(_NOTES.match, labels[column : column + 1]))
        return True, sum(find_utr(text) is not None for text in texts), not is_notes, sum(map(len, texts))

    column = max(free, key=score, default=None)
    if column is not None and any(score(column)):
        return column
    return next((column for column in free if hints[column] is ColumnRole.NARRATION), None)


def _fullest(free: Mapping[int, list[str]], hints: Hints, role: ColumnRole) -> int | None:
    labelled = [column for column in free if hints[column] is role]
    return max(labelled, key=lambda column: len(free[column]), default=None)

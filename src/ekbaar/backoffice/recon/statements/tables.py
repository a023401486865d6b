"""Reading a tabular statement: detect its layout and date order, then parse and check its rows."""

import re
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

from ekbaar.backoffice.recon.statements.body import BodyParser
from ekbaar.backoffice.recon.statements.currencies import currency_columns, require_rupees_in_figures
from ekbaar.backoffice.recon.statements.layout import Layout
from ekbaar.backoffice.recon.statements.layout_detection import find_layout
from ekbaar.backoffice.recon.statements.mapping import ColumnMapping
from ekbaar.backoffice.recon.statements.model import Statement
from ekbaar.backoffice.recon.statements.periods import detect_order, refuse_if_year_may_lead
from ekbaar.backoffice.recon.statements.summary import Summary
from ekbaar.infra.files.dates import is_date
from ekbaar.infra.files.errors import BadFile, BadValue
from ekbaar.infra.files.rows import Row, read_rows

_HEAD_ROWS = 600
_MAX_HEAD_LENGTH = 2**22


def read_table(path: Path, mapping: ColumnMapping) -> Statement:
    with closing(read_rows(path)) as rows:
        head = _take_head(rows)
        if not head:
            raise BadFile("The file is empty.")
        try:
            layout = find_layout(head, mapping)
        except BadFile:
            require_rupees_in_figures(head)
            raise
        summary, body_start = Summary(layout.money.decimal_mark), head[layout.start :]
        for row in head[: layout.start]:
            if layout.header is None or (row.sheet, row.number) < (layout.header.sheet, layout.header.number):
                summary.read_heading(row)

        order, note = mapping.date_order, None
        if order is None:
            order, note = detect_order(_dates(path, head, layout), summary)
            dated = [(row.number, cell) for row in body_start if is_date(cell := row.cell(layout.date))]
            refuse_if_year_may_lead(dated, order)

        body = BodyParser(layout, order, summary, currency_columns(layout, body_start))
        for row in chain(body_start, rows):
            try:
                body.add_row(row)
            except BadValue as error:
                require_rupees_in_figures([row])
                raise BadFile(str(error), row.number) from error
        return body.finish([note] if note else [])


def _take_head(rows: Iterator[Row]) -> list[Row]:
    head, length = [], 0
    for row in islice(rows, _HEAD_ROWS):
        head.append(row)
        length += len(row.cells) + sum(map(len, row.cells))
        if length > _MAX_HEAD_LENGTH:
            break
    return head


def _dates(path: Path, head: list[Row], layout: Layout) -> Iterator[tuple[int, str]]:
    """The date column. The file is reopened only if its first rows leave the order ambiguous."""
    yield from ((row.number, row.cell(layout.date)) for row in head[layout.start :])
    cells = (row.cell(layout.date) for row in head[layout.start :])
    if len(head) == _HEAD_ROWS and any(re.match(r"\d\d?\W\d\d?\W", cell) for cell in cells):
        with closing(read_rows(path)) as rows:
            yield from ((row.number, row.cell(layout.date)) for row in islice(rows, len(head), None))

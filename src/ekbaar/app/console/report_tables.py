"""Fits a report's rows to the page, so that it never scrolls sideways."""

from dataclasses import dataclass

from ekbaar.backoffice.reports.model import Column, Kind, Preview

# In characters of the table's font, in a window 1,280 pixels wide.
_PAGE_WIDTH = 124
_GUTTER = 2
_BLOCK_CELL_WIDTH = 14


@dataclass(frozen=True, slots=True)
class ReportTable:
    columns: list[Column]  # without those that are empty in every row
    rows: list[tuple[str | None, list[str]]]  # each with its section, which reads better as a heading
    is_too_wide: bool  # so each row is a block of labelled cells
    long_columns: list[Column]  # which take two cells of a block


def report_table(preview: Preview) -> ReportTable:
    has_sections = preview.columns[0].label == "Section"
    shown = [
        (column, cells)
        for place, column in list(enumerate(preview.columns))[has_sections:]
        if any(cells := [column.show(row[place]) for row in preview.rows])
    ]
    rows = [
        (row[0] if has_sections else None, [cells[number] for _, cells in shown])
        for number, row in enumerate(preview.rows)
    ]
    width = sum(_least_width(column, cells) + _GUTTER for column, cells in shown)
    long_columns = [column for column, cells in shown if max(map(len, cells)) > _BLOCK_CELL_WIDTH]
    return ReportTable([column for column, _ in shown], rows, width > _PAGE_WIDTH, long_columns)


def _least_width(column: Column, cells: list[str]) -> int:
    """Text wraps between words. An amount or a day does not."""
    unbroken = " ".join(cells).split() if column.kind is Kind.TEXT else cells
    return max(map(len, [*column.label.split(), *unbroken]))

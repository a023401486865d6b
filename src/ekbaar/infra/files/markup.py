"""Tables in HTML or in Excel 2003's XML, which some banks save under an .xls name."""

from collections.abc import Iterator
from html.parser import HTMLParser
from typing import TextIO

from ekbaar.infra.files.errors import BadFile

_CHUNK_LENGTH = 2**16
_MAX_ROW_CHUNKS = 64
_MAX_COLUMNS = 1000
# After one that is never closed. On closing, Python's parser may read to the end again from each of them.
_MAX_TAGS_LEFT_OVER = 10

_ROW_TAGS = ("tr", "row", "table")
_CELL_TAGS = ("td", "th", "cell")
_BREAK_TAGS = ("br", "p", "div", "caption", "h1", "h2", "h3", "h4")
_HIDDEN_TAGS = ("script", "style", "title", "documentproperties", "worksheetoptions")


def read_markup(file: TextIO) -> Iterator[list[str]]:
    parser = _TableParser()
    chunks_in_row = 0
    try:
        while chunk := file.read(_CHUNK_LENGTH):
            parser.feed(chunk)
            chunks_in_row = 0 if parser.rows else chunks_in_row + 1
            if chunks_in_row > _MAX_ROW_CHUNKS:
                raise BadFile("This page holds no table, or a row of it never ends.")
            yield from parser.rows
            parser.rows.clear()
        if parser.rawdata.count("<") > _MAX_TAGS_LEFT_OVER:
            raise BadFile("A tag or a comment in this page never ends. The file may be cut short.")
        parser.close()
    except (AssertionError, ValueError) as error:  # how the parser reports a broken declaration or number
        raise BadFile("This page's markup is damaged.") from error
    parser.end_row()
    yield from parser.rows


class _TableParser(HTMLParser):
    """Text outside any cell, such as a heading with the account number, becomes a row of one cell."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[list[str]] = []
        self._cells: list[str] = []
        self._next_column = 0
        self._column: int | None = None  # of the open cell
        self._is_hidden = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        tag = tag.rpartition(":")[2]
        if tag in _CELL_TAGS:
            numbers = {name: int(value) for name, value in attrs if value and value.isdecimal()}
            column = max(numbers.get("ss:index", 0) - 1, self._next_column)
            span = max(numbers.get("colspan", 1), numbers.get("ss:mergeacross", 0) + 1)
            self._open_cell(min(column, _MAX_COLUMNS), span)
        elif tag in _HIDDEN_TAGS:
            self._is_hidden = True
        elif tag in _ROW_TAGS or (tag in _BREAK_TAGS and not self._next_column):
            self.end_row()
        elif tag in _BREAK_TAGS and self._column is not None:
            self._cells[self._column] += "\n"

    def handle_endtag(self, tag: str) -> None:
        tag = tag.rpartition(":")[2]
        if tag in _HIDDEN_TAGS:
            self._is_hidden = False
        elif tag in _ROW_TAGS:
            self.end_row()

    def handle_data(self, data: str) -> None:
        if self._is_hidden or (self._column is None and data.isspace()):
            return
        if self._column is None:
            self._open_cell(0, span=0)
        self._cells[self._column or 0] += data.replace("\0", "")

    def end_row(self) -> None:
        if self._cells:
            self.rows.append(self._cells)
        self._cells, self._column, self._next_column = [], None, 0

    def _open_cell(self, column: int, span: int) -> None:
        self._cells += [""] * (column + 1 - len(self._cells))
        self._column, self._next_column = column, column + span

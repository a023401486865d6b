"""Delimited text, separated by commas, tabs, semicolons, pipes or carets."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from io import StringIO
from itertools import chain, islice
from typing import TextIO

from ekbaar.infra.files.dates import is_date
from ekbaar.infra.files.errors import BadFile

MAX_LINE_LENGTH = 2**20

_SEPARATORS = ",\t;|^"
_BLOCK_LENGTH = 2**16
_SAMPLE_ROWS = 80
_COMMA_IN_A_VALUE = re.compile(r"(?<=\d),(?=\d)|, ")


def read_delimited(file: TextIO, sample: str) -> Iterator[list[str]]:
    separator = max(_SEPARATORS, key=partial(_separator_score, sample))
    records = csv.reader(chain.from_iterable(_blocks(file)), delimiter=separator, skipinitialspace=True)
    try:
        yield from records
    except csv.Error as error:
        cause = "A cell is too long. Look at or above this row for a quote that is never closed."
        raise BadFile(cause, records.line_num) from error


def _blocks(file: TextIO) -> Iterator[TextIO]:
    """Whole lines, many at a time, without the NUL characters that some banks pad with."""
    while block := file.read(_BLOCK_LENGTH):
        rest_of_line = file.readline(MAX_LINE_LENGTH)
        if len(rest_of_line) == MAX_LINE_LENGTH:
            raise BadFile(f"A line is over {MAX_LINE_LENGTH:,} characters long.")
        yield StringIO((block + rest_of_line).replace("\0", ""))


def _separator_score(sample: str, separator: str) -> tuple[int, int]:
    """Lakh commas and narrations can outnumber the true separator, but only it leaves each date whole."""
    lines = sample.split("\n")[:_SAMPLE_ROWS]
    dated_rows = 0
    with suppress(csv.Error):
        for cells in islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), _SAMPLE_ROWS):
            dated_rows += len(cells) > 2 and any(map(is_date, cells))
    return dated_rows, _COMMA_IN_A_VALUE.sub("", "\n".join(lines)).count(separator)

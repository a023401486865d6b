"""Parsing ids and references, which Excel corrupts by treating them as numbers."""

import re
from collections.abc import Iterable

from ekbaar.infra.files.amounts import is_blank_cell
from ekbaar.infra.files.errors import BadValue

_E_NOTATION = re.compile(r"[0-9](?:[.,][0-9]+)?[eE]\+[0-9]{1,3}|[0-9][.,][0-9]+[eE][0-9]{1,3}")
# How a bank or a person stops Excel from doing that: ="0012", '0012 or _0012.
_ESCAPED = re.compile(r"=\"(.*)\"|'(.*?)'?|_([0-9]+)", re.S)
_FORMATTED = re.compile(r"([0-9]+|[0-9]{1,3}(?:,[0-9]{2,3})+)(?:\.0+)?")
_MAX_LENGTH = 100
_DIGITS_KEPT = 15  # by Excel
# Intact ids would have this many zeros past the 15th digit, in total, once in ten crore files.
_MIN_ROUNDED_ZEROS = 8


def is_truncated_by_excel(cell: str) -> bool:
    """Whether Excel has made a number of it and lost digits, as in 1.23457E+11."""
    return _E_NOTATION.fullmatch(cell.strip()) is not None


def are_rounded(cells: Iterable[str]) -> bool:
    """Whether Excel has zeroed the last digits of the long numbers here. One number alone cannot show it."""
    numbers = {found[1].replace(",", "") for cell in cells if (found := _FORMATTED.fullmatch(cell.strip()))}
    ends = "".join(number[_DIGITS_KEPT:] for number in numbers)
    return len(ends) >= _MIN_ROUNDED_ZEROS and not ends.strip("0")


def read_id(cell: str) -> str | None:
    """None for a blank. Raises `BadValue` if Excel has truncated it, since the lost digits cannot be recovered."""
    if not cell:
        return None
    if 4 < len(cell) <= _MAX_LENGTH and (cell.isalnum() or (cell.isidentifier() and cell[0] != "_")):
        return cell  # the fast path
    text = cell.strip()
    if escaped := _ESCAPED.fullmatch(text):
        text = escaped[escaped.lastindex or 0].strip()
    if is_truncated_by_excel(text):
        raise BadValue(cell, "is a long number that Excel has cut short. Use the file as it was downloaded.")
    if len(text) > _MAX_LENGTH or not text.isprintable() or "\ufffd" in text:
        raise BadValue(cell, "is not an id.")
    if number := _FORMATTED.fullmatch(text):
        return number[1].replace(",", "")
    return None if is_blank_cell(text) else text


def require_id(cell: str) -> str:
    if (text := read_id(cell)) is None:
        raise BadValue(cell, "stands where the row's id should be.")
    return text

"""Parsing rupees as banks, people and Excel write them. No float is used, so nothing is rounded."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Literal

from ekbaar.infra.files.errors import BadValue

DecimalMark = Literal[".", ","]

# Fast paths, which nearly every amount takes.
_is_plain = re.compile(r"-?[0-9]{1,15}\.[0-9][0-9]").fullmatch
_is_grouped = re.compile(r"-?[1-9][0-9]{0,2}(?:,[0-9]{2,3}){0,3},[0-9]{3}\.[0-9][0-9]").fullmatch
_SHORT = re.compile(r"(-?[0-9]{1,15})(?:\.([0-9]))?")
_RUPEE = r"(?:₹|rs\.?|inr)"
_SIDE = r"\(?(?:cr|dr|c|d|od|credit|debit)\.?\)?"
_AMOUNT = re.compile(
    rf"(?P<before>(?:[-+(]|{_RUPEE}|{_SIDE}| ){{0,6}})"
    r"(?P<digits>\.?[0-9](?:[0-9.,' ]{0,40}[0-9])?)"
    rf"(?:\.|/-)?(?P<after>(?:[-+)]|{_RUPEE}|{_SIDE}| ){{0,6}})"
)
_LOOK_ALIKES = str.maketrans("\u2212\u2013\u2014\u2019\xa0\u202f\u2009", "---'   ")
_BLANK = re.compile(rf"(?:{_RUPEE}|[- ])*|nil|n/?a|n\.a\.|null|none|nan")
# Digits grouped in thousands or lakhs, by whichever mark is not the decimal one.
_GROUPS = r"[0-9]{{0,15}}|[1-9][0-9]{{0,2}}(?:[{0}' ][0-9]{{2,3}}){{0,5}}[{0}' ][0-9]{{3}}"
_NUMBERS: dict[DecimalMark, re.Pattern[str]] = {
    ".": re.compile(rf"({_GROUPS.format(',')})(?:\.([0-9]+))?"),
    ",": re.compile(rf"({_GROUPS.format('.')})(?:,([0-9]+))?"),
}
_E_NOTATION = re.compile(r"-?[0-9]\.([0-9]{1,20})e([-+][0-9]{1,2})")
_PADDING = re.compile(r"(?<![0-9.,])(?=[0-9]+[.,][0-9][0-9]?(?![0-9.,]))0{4,}(?=[0-9])")
_LONGEST_RUPEES = 15
# What a program prints when it holds 159.2 in a float: 159.19999999999999 or 159.20000000000002.
_FLOAT_NOISE = re.compile(r"[0-9]{2}(?:0{5}|(9{5}))[0-9]+")


def read_paise(cell: str, decimal_mark: DecimalMark | None = None) -> int:
    """`159.20`, `₹1,23,456`, `1.234,50`, `(29.50)` or `29.50 Dr`, of which the last two are negative.

    `1.500` could be either of two amounts, and is refused unless the file's decimal mark is given.
    """
    return int(cell.replace(".", "")) if _is_plain(cell) else read_paise_and_side(cell, decimal_mark)[0]


def read_paise_or_zero(cell: str) -> int:
    if _is_plain(cell):
        return int(cell.replace(".", ""))
    return 0 if is_blank_cell(cell) else read_paise_and_side(cell)[0]


def require_rupees(currency: str) -> None:
    """A blank is taken for rupees."""
    if currency != "INR" and _normalize(currency) != "inr" and not is_blank_cell(currency):
        raise BadValue(currency, "is not INR. Only rupees are handled.")


def read_paise_and_side(cell: str, decimal_mark: DecimalMark | None = None) -> tuple[int, bool]:
    """The amount, and whether the cell itself says Cr or Dr."""
    if _is_plain(cell) or _is_grouped(cell):
        return int(cell.replace(".", "").replace(",", "")), False
    if short := _SHORT.fullmatch(cell):
        return int(short[1] + (short[2] or "").ljust(2, "0")), False
    match = _AMOUNT.fullmatch(_normalize(cell))
    if match is None:
        raise BadValue(cell, "is not an amount of rupees.")
    paise = _magnitude(cell, match["digits"], decimal_mark)
    marks = re.sub(_RUPEE, "", match["before"] + " " + match["after"])
    sides = re.findall(r"[a-z]+", marks)
    signs = re.sub(r"\((?:[a-z.]+)\)|[a-z. ]", "", marks)
    is_credit = bool(sides) and sides[0].startswith("c")
    if (
        len(sides) > 1
        or signs not in ("", "+", "-", "()")
        or (sides and signs and is_credit != (signs == "+"))
    ):
        raise BadValue(cell, "has signs that do not agree.")
    is_negative = not is_credit if sides else signs in ("-", "()")
    return -paise if is_negative else paise, bool(sides)


def is_blank_cell(cell: str) -> bool:
    """Whether the cell is blank, or is a way of writing that: `-`, `NIL`, `NA`."""
    return not cell or (not cell[-1].isdigit() and _BLANK.fullmatch(_normalize(cell)) is not None)


def is_amount(cell: str) -> bool:
    """Whether the cell looks like an amount, though `read_paise` may still refuse it."""
    match = _AMOUNT.fullmatch(_normalize(cell))
    return match is not None and any(number.fullmatch(match["digits"]) for number in _NUMBERS.values())


def find_decimal_mark(cells: Iterable[str]) -> DecimalMark | None:
    """The mark that most of these cells show, or None if none of them shows one."""
    ends = [end[1] for cell in cells if is_amount(cell) and (end := re.search(r"([.,])\d\d?\D*$", cell))]
    return None if not ends else "," if ends.count(",") > ends.count(".") else "."


def _normalize(cell: str) -> str:
    text = cell.strip(" \t\n'=\"").lower().translate(_LOOK_ALIKES).strip()
    text = _PADDING.sub("", text) if "0000" in text else text
    # E notation is an amount only if its digits reach the paisa, which those of 1.23457E+11 do not.
    if (match := _E_NOTATION.fullmatch(text)) and len(match[1]) >= int(match[2]) + 2:
        return f"{Decimal(text):f}"
    return text


def _magnitude(cell: str, digits: str, decimal_mark: DecimalMark | None) -> int:
    readings = {mark: match for mark, number in _NUMBERS.items() if (match := number.fullmatch(digits))}
    if decimal_mark is None and len(readings) == 2 and "." in digits and digits.endswith("0"):
        raise BadValue(cell, "could have a decimal point or a thousands mark. Write it with two decimals.")
    match = readings.get(decimal_mark) if decimal_mark else next(iter(readings.values()), None)
    if match is None:
        raise BadValue(cell, "is not an amount of rupees, as this file writes them.")
    rupees, fraction = re.sub(r"\D", "", match[1]), match[2] or ""
    if len(rupees) > _LONGEST_RUPEES:
        raise BadValue(cell, "is too large to be an amount of rupees.")
    paise = int(rupees + fraction[:2].ljust(2, "0"))
    if noise := _FLOAT_NOISE.fullmatch(fraction):
        return paise + bool(noise[1])
    if fraction[2:].strip("0"):
        raise BadValue(cell, "has a fraction of a paisa. Write it with two decimals.")
    return paise

"""Refusing a statement in a foreign currency, whether a heading, a label, a column or a figure shows it."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

from babel import Locale

from ekbaar.backoffice.recon.statements.layout import Layout
from ekbaar.infra.files.errors import BadFile
from ekbaar.infra.files.rows import Row

_SIGNS = "$€£¥"
_WORDS = re.compile(rf"[a-z]+|[{_SIGNS}]")
_MAX_NAME_WORDS = 4
_MAX_CELLS = 100
_LABEL = r"\b(?:currency|ccy|curr?)\b"
# What comes just before a currency that is the account's own.
_CURRENCY_PREFIX = re.compile(
    rf"{_LABEL}(?: (?:code|name|type|of (?:the )?account))?|\bbalance\b(?: as (?:on|at|of))?[\d\s/.-]*"
    r"|\b(?:amounts?|figures|values|balances?|statement)(?: are| is)?(?: shown)? in\b",
    re.I,
)
# The ISO numbers of the currencies that accounts in India are commonly held in.
_NUMBERS = {
    "840": "USD", "978": "EUR", "826": "GBP", "392": "JPY", "784": "AED", "702": "SGD", "036": "AUD",
    "756": "CHF", "344": "HKD", "156": "CNY", "124": "CAD", "682": "SAR", "554": "NZD",
}  # fmt: skip
_NUMBERED = re.compile(rf"{_LABEL}(?: code)?\W{{1,4}}(\d{{3}})(?![\d.,/-])", re.I)
# Bank and scheme names such as BOB, TOP and CAD also appear beside "account". These codes are never such a name.
_CODE = "|".join(code for code in _NUMBERS.values() if code not in ("CAD", "SAR"))
_ACCOUNT = r"\b(?:account|a/c)"
_NUMBER = r"(?: no| number)?\W{1,4}[\dX*]{6,}"
_OF_THE_ACCOUNT = re.compile(
    rf"{_ACCOUNT}(?:{_NUMBER}| type(?:\W+\w+){{0,3}}?)?\W{{1,4}}({_CODE})\b"
    rf"|\b({_CODE}) (?:\w+ )?{_ACCOUNT}\b(?! (?:no|number|name)\b)"
    rf"|\b(?:EEFC|FCNR|RFC)(?: account| a/c)?\W{{1,4}}({'|'.join(_NUMBERS.values())})\b",
    re.I,
)
_ALONE_AFTER_NUMBER = re.compile(rf"{_ACCOUNT}{_NUMBER} ?(?:\(([^()]{{1,40}})\)|([^()]{{1,40}})$)", re.I)
_FIGURE = re.compile(
    rf"-?([A-Z]{{3}}|[{_SIGNS}]) ?-?[\d,]+\.\d\d|-?[\d,]+\.\d\d ?([A-Z]{{3}}|[{_SIGNS}])", re.A
)
_SAYS_RUPEES = re.compile(r"(?<![a-z])(?:inr|rs|rupees)(?![a-z])|₹", re.I)
# A rupee account may show what a line was before it was converted.
_BEFORE_CONVERSION = re.compile(r"orig|foreign|\bfcy?\b|\bfx\b|instructed|source", re.I)


def require_rupees_in_text(text: str, row: int) -> None:
    """`text` is from a row that is not a transaction line."""
    for prefix in _CURRENCY_PREFIX.finditer(text):
        _refuse(_leading_currency(text[prefix.end() : prefix.end() + 60]), row)


def require_rupees_in_heading(text: str, row: int) -> None:
    """`text` is from a row above the table, where any account that is mentioned is the statement's own."""
    require_rupees_in_text(text, row)
    if found := _OF_THE_ACCOUNT.search(text):
        _refuse(next(filter(None, found.groups())).upper(), row)
    if found := _NUMBERED.search(text):
        _refuse(_NUMBERS.get(found[1]), row)
    if found := _ALONE_AFTER_NUMBER.search(text):
        name = " ".join(_WORDS.findall((found[1] or found[2]).lower()))
        if name != "bob":  # Bank of Baroda
            _refuse(_currency_named(name), row)


def require_rupees_in_figures(rows: Sequence[Row]) -> None:
    for row in rows:
        for figure in filter(None, (_FIGURE.fullmatch(cell.strip()) for cell in row.cells[:_MAX_CELLS])):
            _refuse(_leading_currency(figure[1] or figure[2]), row.number)


def currency_columns(layout: Layout, rows: Sequence[Row]) -> list[int]:
    """The columns that give each line's currency. Also checks the labels of the money columns."""
    header = layout.header or Row(0, [])
    labels = [header.cell(column) for column in layout.money.columns]
    for word in re.findall(rf"[A-Z]{{3,}}|[{_SIGNS}]|(?<=\()[^()]+", " ".join(labels).upper()):
        _refuse(_leading_currency(word), header.number)
    if any(map(_SAYS_RUPEES.search, labels)):
        return []
    lines = [row for row in rows if layout.money.is_on(row)]

    def is_currency_column(column: int) -> bool:
        if label := header.cell(column).replace("_", " "):
            return bool(re.search(_LABEL, label, re.I)) and not _BEFORE_CONVERSION.search(label)
        codes = {row.cell(column) for row in lines}
        return len(codes) == 1 and len(codes.pop()) == 3 and column != layout.narration

    width = max(len(row.cells) for row in (header, *lines))
    return list(filter(is_currency_column, range(min(width, _MAX_CELLS))))


def require_rupees_in_columns(row: Row, columns: Sequence[int]) -> None:
    for column in columns:
        _refuse(_leading_currency(row.cell(column)[:60]), row.number)


def _refuse(currency: str | None, row: int) -> None:
    if currency:
        raise BadFile(f"The money is in {currency}. Only rupees are handled.", row)


@lru_cache(maxsize=256)
def _leading_currency(text: str) -> str | None:
    """The foreign currency whose code, name or sign the text begins with."""
    words = _WORDS.findall(text.lower().replace("u.s.", "us"))[:_MAX_NAME_WORDS]
    names = (" ".join(words[:count]) for count in range(len(words), 0, -1))
    return next(filter(None, map(_currency_named, names)), None)


def _currency_named(name: str) -> str | None:
    return _foreign_currencies().get(name) or _foreign_currencies().get(name.removesuffix("s"))


@cache
def _foreign_currencies() -> dict[str, str]:
    names = {sign: sign for sign in _SIGNS} | {"us $": "USD", "dollar": "dollars", "pound": "pounds"}
    for code, name in Locale("en").currencies.items():
        # ALL is a filter's word far more often than it is the Albanian lek, and XXX is part of a mask.
        if code not in ("INR", "ALL", "XXX"):
            names |= {code.lower(): code, " ".join(_WORDS.findall(name.lower())): code}
    return names

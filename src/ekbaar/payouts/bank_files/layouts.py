"""Which value goes in which column. A layout is data: one of `layouts.toml`, with the settings' changes."""

import re
import tomllib
from collections.abc import Mapping
from datetime import date
from functools import cache
from importlib.resources import files
from string import Formatter, digits
from typing import Literal

import msgspec
from msgspec import Struct

from ekbaar.core.errors import SetupError
from ekbaar.core.money import rupees_from_paise
from ekbaar.core.settings import BANK_FILE, BankFileSettings, Settings
from ekbaar.providers.interface.payouts import Rail
from ekbaar.providers.toolkit.fields import payee_name, to_ascii

Verdict = Literal["paid", "rejected", "returned", "pending"]

_SECTION = f"payout_providers.{BANK_FILE}"
_MAX_NAME_LENGTH = 100
# Each of these has a column to itself, so that a file can be read back after a restore.
_ESSENTIAL = ("reference", "account", "ifsc", "amount")
# Any other value would be corrupted by truncation or padding.
_TAKE_A_FORMAT = ("name", "shop_name", "date", "serial")
_SAFE_CELL = re.compile(r"(?![=+@-])[ !#-~]*")
_SAFE_FILE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")


class Instruction(Struct, frozen=True, kw_only=True):
    """One line of a file."""

    reference: str
    name: str  # in any script and with any punctuation
    account_number: str
    ifsc: str
    amount_paise: int
    rail: Rail
    payee_code: str


class Layout(Struct, frozen=True, kw_only=True):
    file_name: str
    separator: str = ","
    headings: list[str] = []
    columns: list[str]
    modes: dict[str, str] = {}
    ifsc_prefix: str | None = None
    response_columns: dict[str, int | str] = {}
    response_statuses: dict[str, Verdict] = {}

    @property
    def is_workbook(self) -> bool:
        return self.file_name.lower().endswith(".xlsx")

    def place_of(self, field: str) -> int:
        """The zero-based column of a value that every layout has."""
        return self.columns.index(f"{{{field}}}")

    def name(self, of_file: Mapping[str, object]) -> str:
        return self.file_name.format_map(of_file)

    def cells(self, of_file: Mapping[str, object], line: Instruction) -> list[str]:
        values = {**of_file, **self.values_of(line)}
        return [column and column.format_map(values) for column in self.columns]

    def values_of(self, line: Instruction) -> dict[str, object]:
        """Each has only letters, digits, spaces and a point, so none can end a cell or begin a formula."""
        is_within = line.ifsc[:4] == self.ifsc_prefix and "same_bank" in self.modes
        return {
            "reference": line.reference,
            "name": payee_name(line.name, also=digits, max_length=_MAX_NAME_LENGTH),
            "account": line.account_number,
            "ifsc": line.ifsc,
            "bank": line.ifsc[:4],
            "amount": str(rupees_from_paise(line.amount_paise)),
            "mode": self.modes.get("same_bank" if is_within else line.rail, line.rail.value),
            "payee_code": line.payee_code,
        }


_SAMPLE = Instruction(
    reference="P0000000000000",
    name="A Name",
    account_number="123456",
    ifsc="ABCD0000001",
    amount_paise=100,
    rail=Rail.NEFT,
    payee_code="A000000000000",
)


def values_of_file(
    settings: Settings, paid_from: str, reference: str, day: date, serial: int
) -> dict[str, object]:
    """What is the same on every line. A value that the settings lack is left out."""
    section, number = settings.bank_file or BankFileSettings(), settings.bank_accounts.get(paid_from)
    values = {
        "file_reference": reference,
        "date": day,
        "serial": serial,
        "shop_name": to_ascii(settings.shop_name, also=digits, max_length=_MAX_NAME_LENGTH),
        "client_code": section.client_code,
        "debit_account": number and re.sub("[^A-Za-z0-9]", "", number.get_secret_value()),
    }
    return {name: value for name, value in values.items() if value is not None}


def load_layout(settings: Settings, paid_from: str | None = None) -> Layout:
    """Raises `SetupError` for a layout that cannot be written, so that this is known before any release."""
    section = settings.bank_file or BankFileSettings()
    if section.layout not in _built_in():
        raise SetupError(f"{_SECTION}.layout must be one of {', '.join(_built_in())}.")
    changes = section.model_dump(include=set(Layout.__struct_fields__), exclude_none=True)
    if "columns" in changes:
        changes.setdefault("headings", [])
    layout = msgspec.convert(_built_in()[section.layout] | changes, Layout)
    paid_from = paid_from or section.bank_account
    if paid_from not in settings.bank_account_names:
        raise SetupError(f"{_SECTION}.bank_account is not among bank_accounts.")
    _validate(layout, values_of_file(settings, paid_from, "F0000000000000", date(2000, 12, 31), 1), paid_from)
    return layout


@cache
def _built_in() -> dict[str, dict[str, object]]:
    return tomllib.loads(files(__package__).joinpath("layouts.toml").read_text())


def _validate(layout: Layout, of_file: Mapping[str, object], paid_from: str) -> None:
    name = _fill_sample("file_name", layout.file_name, of_file, paid_from)
    if not _SAFE_FILE_NAME.fullmatch(name):
        raise SetupError(f"{_SECTION}.file_name may have up to 100 of A-Z a-z 0-9 _ . - and nothing else.")
    if not re.search(r"\{(serial|file_reference)\b", layout.file_name):
        raise SetupError(f"{_SECTION}.file_name needs {{serial}} or {{file_reference}}, to tell files apart.")

    values = {**of_file, **layout.values_of(_SAMPLE)}
    for setting, cells in (
        ("columns", [_fill_sample("columns", each, values, paid_from) for each in layout.columns]),
        ("headings", layout.headings),
        ("modes", layout.modes.values()),
    ):
        for cell in cells:
            if layout.separator in cell or not _SAFE_CELL.fullmatch(cell):
                raise SetupError(
                    f"{_SECTION}.{setting}: a cell must be ASCII, with no separator or double quote, "
                    "and must not begin as a formula does."
                )
    for field in _ESSENTIAL:
        if f"{{{field}}}" not in layout.columns:
            raise SetupError(f"{_SECTION}.columns needs a column that is just {{{field}}}.")
    if layout.headings and len(layout.headings) != len(layout.columns):
        raise SetupError(f"{_SECTION} has {len(layout.headings)} headings for {len(layout.columns)} columns.")

    places = {role for role, column in layout.response_columns.items() if str(column).isdecimal()}
    if places and not (places == set(layout.response_columns) and places >= {"reference", "status"}):
        raise SetupError(
            f"{_SECTION}.response_columns takes headings, or else places with those of reference and status."
        )


def _fill_sample(setting: str, template: str, values: Mapping[str, object], paid_from: str) -> str:
    where = f"{_SECTION}.{setting}"
    wanted = {"client_code": f"{_SECTION}.client_code", "debit_account": f"bank_accounts.{paid_from}"}
    try:
        for _, field, form, conversion in Formatter().parse(template):
            if field is None:
                continue
            if field in wanted and field not in values:
                raise SetupError(f"{wanted[field]} is missing: the bank file's layout needs it.")
            if field not in values:
                known = ", ".join(sorted({*values, *wanted}))
                raise SetupError(f"{where}: there is no value {{{field}}}. Use {known}.")
            if conversion or "{" in (form or "") or (form and field not in _TAKE_A_FORMAT):
                raise SetupError(f"{where}: {{{field}}} cannot be given that format.")
        return template.format_map(values)
    except ValueError as error:
        raise SetupError(f"{where}: {template!r} cannot be filled in: {error}.") from None

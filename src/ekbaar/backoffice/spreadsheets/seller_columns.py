"""The columns that describe a seller, and how each is read."""

import re
from collections.abc import Callable, Mapping

from ekbaar.backoffice.spreadsheets.cells import (
    Cells,
    read_bps,
    read_text,
    read_total,
    read_word,
    read_yes_or_no,
)
from ekbaar.core.bodies import build_request
from ekbaar.core.clock import Weekday
from ekbaar.core.fields import Request, SellerId
from ekbaar.infra.files.errors import BadValue
from ekbaar.infra.files.ids import read_id
from ekbaar.payouts.bank_accounts import BankAccountRequest
from ekbaar.sellers.records import InvoiceDetails

DETAIL_COLUMNS = {
    "seller_id": "Seller id",
    "name": "Name",
    "commission_bps": "Commission %",
    "pan": "PAN",
    "gstin": "GSTIN",
    "account_number": "Account number",
    "ifsc": "IFSC",
}
TAX_COLUMNS = {
    "state": "State",
    "taxpayer": "Taxpayer",
    "registration": "Registration",
    "enrolment_number": "Enrolment number",
    "is_pan_operative": "PAN operative",
}
TERMS_COLUMNS = {
    "return_window_days": "Return window days",
    "weekdays": "Payout days",
    "minimum_paise": "Minimum payout",
    "reserve_bps": "Reserve %",
    "reserve_days": "Reserve days",
}
INVOICE_COLUMNS = {"legal_name": "Legal name", "street": "Address", "city": "City", "pin": "PIN"}
FORMER_COLUMN = {"former_registration": "Former registration"}


class _Id(Request):
    seller_id: SellerId


def read_seller_id(cells: Cells) -> str:
    return build_request(_Id, seller_id=cells.read("seller_id", read_id) or "").seller_id


def read_details(cells: Cells) -> dict[str, object]:
    """The fields of a seller's request that the row gives."""
    nested = {"payout_terms": cells.given(_TERMS), "address": cells.given(_ADDRESS)}
    return cells.given(_DETAILS) | {name: given for name, given in nested.items() if given}


def read_invoice_details(cells: Cells) -> InvoiceDetails:
    return build_request(
        InvoiceDetails, legal_name=cells.read("legal_name", read_text), address=cells.given(_ADDRESS) or None
    )


def read_bank_account(cells: Cells) -> BankAccountRequest | None:
    number, ifsc = cells.read("account_number", read_id), cells.read("ifsc", read_id)
    if not (number or ifsc):
        return None
    return build_request(BankAccountRequest, account_number=number or "", ifsc=ifsc or "")


def read_weekdays(cell: str) -> list[Weekday]:
    """Such as `Mon, Thu`, `friday` or `daily`."""
    if read_word(cell) in ("daily", "every day", "all"):
        return list(Weekday)
    days = []
    for word in re.split(r"[\s,;/&|]+", cell.strip(" ,;").upper().replace(" AND ", " ")):
        named = [day for day in Weekday if len(word) >= 3 and f"{day.name}S".startswith(word)]
        if not named:
            raise BadValue(cell, "is not a list of days, such as Mon, Thu.")
        days += named
    return days


def _read_days(cell: str) -> int:
    if not (days := re.fullmatch(r"([0-9]{1,3})(?:[.,]0+)?(?: ?days?)?", cell, re.I)):
        raise BadValue(cell, "is not a number of days.")
    return int(days[1])


_DETAILS: Mapping[str, Callable[[str], object]] = {
    "name": read_text,
    "commission_bps": read_bps,
    **dict.fromkeys(("pan", "gstin", "enrolment_number"), read_id),
    "state": lambda cell: (read_id(cell) or "").zfill(2),  # Excel drops the zero of 07.
    **dict.fromkeys(("taxpayer", "registration"), read_word),
    "is_pan_operative": read_yes_or_no,
    "legal_name": read_text,
}
_ADDRESS: Mapping[str, Callable[[str], object]] = {
    "street": lambda cell: ", ".join(filter(None, (line.strip(" ,") for line in cell.splitlines()))),
    "city": read_text,
    "pin": lambda cell: read_id("".join(cell.split())) or "",
}
_TERMS: Mapping[str, Callable[[str], object]] = {
    "return_window_days": _read_days,
    "weekdays": read_weekdays,
    "minimum_paise": read_total,
    "reserve_bps": read_bps,
    "reserve_days": _read_days,
}

"""The settings that describe the company behind the marketplace, for its invoices, its returns and Tally."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

from ekbaar.core.fields import MONTH_PATTERN, STATE_CODES, normalize_identifier
from ekbaar.core.gst import PIN_CODE, PRINTABLE_IN_WORDS, STATES, check_character, is_pin_in_state, printable


def _matching(pattern: str, problem: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(problem)
        return text

    return AfterValidator(check)


def _printable(most: int) -> AfterValidator:
    return _matching(printable(most), f"must be 3 to {most} {PRINTABLE_IN_WORDS}")


def _gstin(fourteenth: str) -> AfterValidator:
    def check(typed: str) -> str:
        gstin = normalize_identifier(typed)
        if not re.fullmatch(f"({STATE_CODES})[A-Z]{{5}}[0-9]{{4}}[A-Z][1-9A-Z]{fourteenth}[0-9A-Z]", gstin):
            raise ValueError(f"must be a state's code, a PAN, one character, {fourteenth} and one more")
        if gstin[-1] != check_character(gstin[:-1]):
            raise ValueError("fails its check character, so some character in it is mistyped")
        return gstin

    return AfterValidator(check)


_ServiceCode = Annotated[str, _matching("99[0-9]{4}", "must be six digits that start with 99")]
_LedgerName = Annotated[
    str, _matching(r"[^\x00-\x1f\x7f]{1,200}", "must be one line of up to 200 characters")
]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class ServiceCodes(_Section):
    commission: _ServiceCode = "998599"
    """The default is the code for other support services."""
    advertising: _ServiceCode = "998365"
    """The default is the code for internet advertising space."""
    logistics: _ServiceCode = "996812"
    """The default is the code for courier services."""
    subscription: _ServiceCode = "998599"
    """The default is the code for other support services."""
    delivery: _ServiceCode = "996813"
    """The default is the code for local delivery."""
    convenience: _ServiceCode = "998599"
    """The default is the code for other support services."""


class CompanyAddress(_Section):
    street: Annotated[str, _printable(200)]
    """The building and street, in up to 200 characters."""
    city: Annotated[str, _printable(50)]
    """The city, in up to 50 characters."""
    pin: Annotated[str, _matching(PIN_CODE, "must be six digits")]
    """The PIN code, which must be in the state of `gstin`."""


class Company(_Section):
    legal_name: Annotated[str, _printable(100)]
    """The company's name, as its invoices show it."""
    gstin: Annotated[str, _gstin("Z")]
    """The GSTIN from which you invoice. It must be in `home_state`."""
    address: CompanyAddress
    """The company's address, as its invoices show it."""
    tcs_gstins: tuple[Annotated[str, _gstin("C")], ...] = ()
    """Your registrations as a collector of TCS, one for each state in which you have sellers."""
    service_codes: ServiceCodes = ServiceCodes()
    """The service code (SAC) under which each kind of charge is invoiced."""
    invoices_from: Annotated[str, _matching(MONTH_PATTERN, "must be a month, such as 2027-03")]
    """The first month that Ekbaar invoices, such as `"2027-04"`. Earlier months are invoiced elsewhere. It has
    no default, since an invoice cannot be taken back.
    """

    @property
    def state(self) -> str:
        return self.gstin[:2]

    def tcs_gstin(self, state: str) -> str | None:
        return next((each for each in self.tcs_gstins if each.startswith(state)), None)

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if not is_pin_in_state(self.address.pin, self.state):
            raise ValueError(f"address.pin is not in {STATES[self.state].name}, the state of gstin")
        if len({each[:2] for each in self.tcs_gstins}) < len(self.tcs_gstins):
            raise ValueError("tcs_gstins has two for one state")
        if any(each[2:12] != self.gstin[2:12] for each in self.tcs_gstins):
            raise ValueError("tcs_gstins must hold the same PAN as gstin")
        return self


class TallySettings(_Section):
    company: _LedgerName | None = None
    """The company's name in Tally. Without it, vouchers go to whichever company is open."""
    ledgers: dict[str, _LedgerName] = {}
    """Ledgers that you already have, by Ekbaar's account or its family, such as `{ "bank:main" = "HDFC Current
    Account", gst_payable = "Output GST" }`. The export creates a ledger for each other account.
    """

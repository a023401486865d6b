"""Parsing and validating PANs and GSTINs."""

import re
from enum import StrEnum

from ekbaar.core.errors import Invalid
from ekbaar.core.fields import STATE_CODES, normalize_identifier
from ekbaar.core.gst import check_character


class Taxpayer(StrEnum):
    INDIVIDUAL = "individual"
    HUF = "huf"
    COMPANY = "company"
    FIRM = "firm"  # or LLP
    OTHER = "other"


# By the fourth letter of a PAN.
_TAXPAYERS = {"P": Taxpayer.INDIVIDUAL, "H": Taxpayer.HUF, "C": Taxpayer.COMPANY, "F": Taxpayer.FIRM}
_PAN = re.compile(r"[A-Z]{3}[PHCFABTGLJ][A-Z](?!0000)[0-9]{4}[A-Z]")
_GSTIN = re.compile(rf"(?:{STATE_CODES}){_PAN.pattern}[1-9A-Z]Z[0-9A-Z]")


def parse_pan(typed: str) -> str:
    pan = normalize_identifier(typed)
    if not _PAN.fullmatch(pan):
        raise Invalid(
            "pan", "is not a PAN: five letters, the fourth naming a kind of holder, four digits and a letter"
        )
    return pan


def parse_gstin(typed: str) -> str:
    gstin = normalize_identifier(typed)
    if not _GSTIN.fullmatch(gstin):
        raise Invalid(
            "gstin", "is not a seller's GSTIN: a state's code, a PAN, one character, Z and one more"
        )
    if gstin[-1] != check_character(gstin[:-1]):
        raise Invalid("gstin", "fails its check character, so some character in it is mistyped")
    return gstin


def taxpayer_of(pan: str) -> Taxpayer:
    return _TAXPAYERS.get(pan[3], Taxpayer.OTHER)


def split_gstin(gstin: str) -> tuple[str, str, str]:
    """Its state, its PAN and the rest."""
    return gstin[:2], gstin[2:12], gstin[12:]

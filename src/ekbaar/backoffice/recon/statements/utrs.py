"""Finding the UTR in a narration. NEFT's and RTGS's have 16 or 22 characters, and an RRN has 12 digits."""

import re
from collections.abc import Iterable

_SHAPE = r"[A-Z]{4}[A-Z0-9]{2}\d{16}|[A-Z]{4}[A-Z0-9]{3}\d{9}|IN\d{14}|[NP]\d{15}"
_END = r"(?![A-Z0-9@])"  # What comes before an @ is a UPI id.
_UTR = re.compile(rf"(?:(?<![A-Z0-9])|(?<=NEFT|RTGS)|(?<=UTR))({_SHAPE}){_END}", re.A)
_NAMED = re.compile(
    rf"\b(?:UTR|RRN)(?: ?NO| ?NUMBER)?\W{{1,4}}(?=[A-Z]*\d{{6}})([A-Z0-9]{{10,22}}){_END}", re.A
)
_AFTER_RAIL = re.compile(
    rf"\b(?:NEFT|RTGS)\W(?=\d*[A-Z])(?=[A-Z]*\d{{8}})([A-Z0-9]{{16}}|[A-Z0-9]{{22}}){_END}", re.A
)
# Twelve digits are as likely an account or a phone number, except on a line that names a rail with RRNs.
_RRN_RAIL = re.compile(r"IMPS|(?<![A-Z])UPI|\bMMT\b|\bP2[AMP]\b")
_RRN = re.compile(r"(?:(?<![A-Z0-9])|(?<=IMPS)|(?<=UPI))(?:0000)?(\d{12})(?![\d@])", re.A)
# FEE or COMMISSION followed by a name is part of that name, and does not mark a charge.
_CHARGES = (
    r"(?<![A-Z])(?:CHARGES?|CHR?GS?|^[CSI]?GST"
    r"|(?:FEES?|COMMISSION)(?! +(?!(?:INCL\w*|PLUS|[CSI]?GST|FOR|ON|DT|REF|NEFT|RTGS|IMPS|UPI)\b)[A-Z]+\b))(?![A-Z])"
)
_RAIL = r"(?:NEFT|RTGS|IMPS|(?<![A-Z])UPI)"
_TRANSFER = re.compile(
    rf"{_RAIL}|(?<![A-Z])(?:TRANSFER|TRF|TFR|XFER|I?FT|INFT|TPT|MMT|P2[AMP]|CMS|BULK|PAYOUT)(?![A-Z])"
)
# The bank's own charge names no rail, or names one as what it is for. A transfer's remarks can speak of fees too.
_IS_A_CHARGE = re.compile(
    rf"^(?!.*{_RAIL}).*{_CHARGES}|{_RAIL}\W*(?:(?:TXN|TRANSACTION|TRANSFER|OUTWARD|SERVICE)\W+)?{_CHARGES}"
    rf"|{_CHARGES}\W*(?:(?:FOR|ON)\W+)?{_RAIL}"
)
_TOKEN = re.compile(r"[A-Z0-9]+")
_TWELVE_DIGITS = re.compile(r"(?<!\d)(?:0000)?(\d{12})(?!\d)", re.A)


def find_utr(narration: str, reference: str | None = None, *, is_credit: bool = False) -> str | None:
    """The narration goes first: a return quotes the original there, and has a new UTR as its reference."""
    text, reference = narration.upper(), (reference or "").upper()
    if named := _NAMED.search(text):
        return named[1]
    if is_credit:
        return _unnamed_utr(text, reference)
    # A bank gives its own charges UTR-like references too, so a debit's counts only if the narration shows a transfer.
    utr = _unnamed_utr(text, reference if reference and _TRANSFER.search(text) else "")
    return None if utr and _IS_A_CHARGE.search(text) else utr


def _unnamed_utr(text: str, reference: str) -> str | None:
    if rail := _RRN_RAIL.search(text):
        rrns = _RRN.findall(text, rail.start())
        padded = _RRN.fullmatch(reference)
        if padded and padded[1] in rrns:
            return padded[1]
        if rrns and not text.startswith(("NEFT", "RTGS")):
            return str(rrns[0])
    match = _UTR.search(text) or _AFTER_RAIL.search(text) or _UTR.fullmatch(reference)
    if match is None and rail:
        match = _RRN.fullmatch(reference)
    return match[1] if match else None


def find_utr_candidates(text: str) -> list[str]:
    """Every token that could be a UTR or an RRN, in capitals, once each. Most are not: look them up."""
    found: list[str] = []
    for token in _TOKEN.findall(text.upper()):
        if 10 <= len(token) <= 30 and sum(map(str.isdigit, token)) >= 6:
            found.append(token)
        if len(token) > 12 and not re.fullmatch(_SHAPE, token):  # One may have been run into a word.
            found += _UTR.findall(token) + _TWELVE_DIGITS.findall(token)
    return list(dict.fromkeys(found))


def unwrap(parts: Iterable[str]) -> str:
    """Joins a wrapped narration into one line, with no space inside a UTR that a line break has split."""
    whole = ""
    for part in filter(None, (" ".join(part.split()) for part in parts)):
        whole += part if not whole or _is_cut(whole, part) else " " + part
    return whole


def _is_cut(before: str, after: str) -> bool:
    left = re.search(r"[A-Z0-9]*$", before[-30:].upper())
    right = _TOKEN.match(after.upper())
    if not (left and left[0] and right):
        return False
    is_whole = re.compile(rf"{_SHAPE}|\d{{12}}").fullmatch
    return is_whole(left[0] + right[0]) is not None and not is_whole(left[0]) and not is_whole(right[0])

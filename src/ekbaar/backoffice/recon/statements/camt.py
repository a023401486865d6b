"""Parsing camt.053, of any version. An entry's own amount is used, whatever its details add up to."""

import re
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from ekbaar.backoffice.recon.statements.model import Statement
from ekbaar.backoffice.recon.statements.sections import Entry, Section, join_sections
from ekbaar.backoffice.recon.statements.utrs import unwrap
from ekbaar.backoffice.recon.statements.xml_stream import read_elements
from ekbaar.infra.files.amounts import read_paise, require_rupees
from ekbaar.infra.files.dates import read_date
from ekbaar.infra.files.errors import BadFile, BadValue, at_row
from ekbaar.infra.files.text import open_text, require_size

MAX_BYTES = 128 * 2**20

_START = re.compile(r"\s*<.*?<(\w+:)?BkToCstmrStmt\b", re.S)
_TEXTS = ("AddtlNtryInf", ".//Ustrd", ".//AddtlTxInf")
_REFERENCES = ("ClrSysRef", "TxId", "EndToEndId", "AcctSvcrRef", "InstrId")


def is_camt(sample: str) -> bool:
    return _START.match(sample) is not None


def read_camt(path: Path) -> Statement:
    require_size(path, MAX_BYTES, "camt.053")
    try:
        return join_sections(_sections(path))
    except ParseError as error:
        raise BadFile(f"The XML is damaged or cut short: {error}.") from error
    except BadValue as error:
        raise BadFile(f"In the statement's heading, {error}") from error
    except ValueError as error:  # defusedxml's refusals
        raise BadFile("The XML declares entities, which no statement does.") from error


def _sections(path: Path) -> Iterator[Entry | Section]:
    index, is_open = 0, False
    with open_text(path) as file:
        # One entry can list every payout of a bulk debit.
        for element in read_elements(file, wanted=("Ntry", "Stmt"), repeated=("TxDtls", "NtryDtls")):
            if not (is_open := element.tag == "Ntry"):
                yield _section(element)
                continue
            index += 1
            if _text(element, "Sts", "Sts/Cd").upper() not in ("PDNG", "INFO", "FUTR"):
                with at_row(index):
                    entry = _entry(element, index)
                yield entry
    if is_open:
        raise BadFile("This entry is in no statement (Stmt).", index)


def _section(statement: Element) -> Section:
    require_rupees(_text(statement, "Acct/Ccy"))
    balances = {_text(balance, "Tp/CdOrPrtry/Cd").upper(): balance for balance in statement.findall("Bal")}
    opening, closing = balances.get("OPBD", balances.get("PRCD")), balances.get("CLBD")
    if opening is None or closing is None:
        raise BadFile("A statement lacks its opening (OPBD) or its closing (CLBD) balance.")
    return Section(
        row=None,
        account_number=_text(statement, "Acct/Id/Othr/Id", "Acct/Id/IBAN") or None,
        first_day=read_date(_text(statement, "FrToDt/FrDtTm") or _text(opening, "Dt/*")),
        last_day=read_date(_text(statement, "FrToDt/ToDtTm") or _text(closing, "Dt/*")),
        opening_paise=_paise(opening),
        closing_paise=_paise(closing),
    )


def _entry(entry: Element, index: int) -> Entry:
    day: date = read_date(_text(entry, "BookgDt/*", "ValDt/*"))
    # A bulk debit's details are those of its many parts, and none of them identifies the whole debit.
    is_bulk = len(entry.findall("NtryDtls/TxDtls")) > 1
    texts = [each.text or "" for path in _TEXTS[: 1 if is_bulk else None] for each in entry.findall(path)]
    references = [] if is_bulk else [_text(entry, f"NtryDtls/TxDtls/Refs/{name}") for name in _REFERENCES]
    references += _text(entry, "AcctSvcrRef"), _text(entry, "NtryRef")
    return Entry(index, day, _paise(entry), unwrap(dict.fromkeys(texts)), tuple(filter(None, references)))


def _paise(element: Element) -> int:
    """`CdtDbtInd` is the direction in which the money moved, even on a reversal."""
    amount, side = element.find("Amt"), _text(element, "CdtDbtInd")
    require_rupees("" if amount is None else amount.get("Ccy", ""))
    if side.upper() not in ("CRDT", "DBIT"):
        raise BadValue(side, "is neither CRDT nor DBIT.")
    paise = read_paise(_text(element, "Amt"), ".")
    return paise if side.upper() == "CRDT" else -paise


def _text(element: Element, *paths: str) -> str:
    return next(filter(None, (element.findtext(path, "").strip() for path in paths)), "")

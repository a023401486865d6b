"""What a column's label suggests that it holds. Labels are hints: the cells and the balance decide."""

import re
from collections.abc import Iterable
from functools import lru_cache

from rapidfuzz.distance import OSA

from ekbaar.backoffice.recon.statements.mapping import DATE_ROLES, MONEY_ROLES, ColumnRole

_WORDS = {
    "date": "date dt dat dated day posted tarikh dinank दिनांक तारीख तिथि",
    "value": "value val valuedate valuedt effective",
    "debit": "debit debits debited dr db withdrawal withdrawals withdrawn withdraw wdl out outflow outgoing"
    " paid payment payments spent नामे निकासी आहरण",
    "credit": "credit credits credited cr deposit deposits deposited dep in inflow incoming received receipt"
    " receipts lodgement जमा",
    "amount": "amount amt राशि",
    "balance": "balance bal closing running शेष",
    "narration": "narration narrative description desc particulars remarks remark details memo विवरण",
    "reference": "reference ref refno cheque chq chqno chequeno check instrument संदर्भ",
    "utr": "utr rrn",
    "side": "type indicator ind side flag sign drcr crdr",
    "other": "branch sol serial sl sr srl sno code account id time",
}
_MEANINGS = {word: meaning for meaning, words in _WORDS.items() for word in words.split()}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[\u0900-\u097f]+")
# Words that would point the wrong way: in `Amount in INR`, and in `Paid In`.
_MISLEADING = re.compile(r"\bin[\s_]+(inr|rs|rupees|₹)|(paid|payments?)(?=[\s_-]*(in|received)\b)", re.I)
_MIN_MISSPELT_LENGTH = 5


@lru_cache(maxsize=1024)
def suggest_role(label: str) -> ColumnRole | None:
    """`Withdrawl Amt (INR)` suggests a debit. `Dr / Cr` suggests a side, whether the amount's or not."""
    meanings = {_meaning(word.lower()) for word in _WORD.findall(_MISLEADING.sub("", label[:80]))}
    has_both_sides = {"debit", "credit"} <= meanings
    if "date" in meanings:
        return ColumnRole.VALUE_DATE if "value" in meanings else ColumnRole.DATE
    if "balance" in meanings:
        return ColumnRole.BALANCE_SIDE if "side" in meanings else ColumnRole.BALANCE
    if "utr" in meanings and "narration" not in meanings:
        return ColumnRole.UTR
    if "narration" in meanings and "reference" not in meanings:
        return ColumnRole.NARRATION
    if "reference" in meanings:
        return ColumnRole.REFERENCE
    if "side" in meanings or (has_both_sides and "amount" not in meanings):
        return ColumnRole.SIDE
    if not has_both_sides and "other" not in meanings and meanings & {"debit", "credit"}:
        return ColumnRole.DEBIT if "debit" in meanings else ColumnRole.CREDIT
    return ColumnRole.AMOUNT if "amount" in meanings else None


def is_statement_header(labels: Iterable[str]) -> bool:
    """Unlike a summary's header, which also has dates and balances, it has a narration."""
    roles = set(map(suggest_role, labels))
    return {ColumnRole.NARRATION, ColumnRole.BALANCE} <= roles and not roles.isdisjoint(DATE_ROLES)


def is_dated_header(labels: Iterable[str]) -> bool:
    roles = set(map(suggest_role, labels))
    return not (roles.isdisjoint(DATE_ROLES) or roles.isdisjoint(MONEY_ROLES))


def _meaning(word: str) -> str | None:
    if word in _MEANINGS or len(word) < _MIN_MISSPELT_LENGTH:
        return _MEANINGS.get(word)
    for known, meaning in _MEANINGS.items():
        if len(known) >= _MIN_MISSPELT_LENGTH and (
            OSA.distance(word, known) <= (1 if len(known) < 9 else 2) or word.startswith(known)
        ):
            return meaning
    return "date" if word.endswith("date") else None

"""The text of a statement line: the tokens to match it by, and a masked narration that is safe to show."""

import re

from ekbaar.backoffice.recon.statements.model import BankStatementLine
from ekbaar.backoffice.recon.statements.utrs import find_utr_candidates
from ekbaar.core.fields import mask_identifier
from ekbaar.core.money import format_paise

_MAX_TOKENS = 20

# The length of an aggregator's batch id and of a payout's tag, which need have no digits.
_OUR_IDS = re.compile(r"(?<![A-Z0-9])(?:[A-Z0-9]{14}|[A-Z0-9]{16})(?![A-Z0-9])")
# Whatever an operator may give as a journal's reference, such as a challan or cheque number.
_MANUAL_REFERENCE = re.compile(r"(?<![A-Z0-9])(?=[A-Z]*[0-9])[A-Z0-9]{6,35}(?![A-Z0-9])")
# An account number, which may also be a phone's or a card's; or a PAN, which may be inside a GSTIN.
_PRIVATE = re.compile(r"[0-9]{9,}|[A-Za-z]{5}[0-9]{4}[A-Za-z]")


def extract_tokens(line: BankStatementLine) -> list[str]:
    """Candidate references, the likeliest first. Banks pad their reference column with zeros."""
    reference = (line.reference or "").upper()
    text = f"{line.narration.upper()} {reference}"
    manual = _MANUAL_REFERENCE.findall(f"{text} {reference.lstrip('0')}")
    found = [line.utr, *find_utr_candidates(text), *_OUR_IDS.findall(text), *manual]
    return list(dict.fromkeys(filter(None, found)))[:_MAX_TOKENS]


def describe_amount(amount_paise: int) -> str:
    return f"{'credit' if amount_paise > 0 else 'debit'} of {format_paise(abs(amount_paise))}"


def mask_narration(narration: str, utr: str | None = None) -> str:
    """Mask account numbers and PANs, but not the UTR. The source file keeps the full text, encrypted."""
    return _PRIVATE.sub(
        lambda found: found[0] if found[0] in (utr or "") else mask_identifier(found[0]), narration
    )

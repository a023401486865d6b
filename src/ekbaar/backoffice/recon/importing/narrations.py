"""What we take from a statement line's text: the words to match it by, and a narration that is fit to show."""

import re

from ekbaar.backoffice.recon.statements.read import StatementLine
from ekbaar.backoffice.recon.statements.utrs import find_utr_candidates
from ekbaar.core.fields import mask_identifier
from ekbaar.core.money import format_paise

_MAX_TOKENS = 20

# The length of an aggregator's batch id and of a payout's tag, which need have no digits.
_OUR_IDS = re.compile(r"(?<![A-Z0-9])(?:[A-Z0-9]{14}|[A-Z0-9]{16})(?![A-Z0-9])")
# Whatever a person may give as a journal's reference, such as a challan's number or a cheque's.
_BY_HAND = re.compile(r"(?<![A-Z0-9])(?=[A-Z]*[0-9])[A-Z0-9]{6,35}(?![A-Z0-9])")
# An account number, which may also be a phone's or a card's; or a PAN, which may be inside a GSTIN.
_PRIVATE = re.compile(r"[0-9]{9,}|[A-Za-z]{5}[0-9]{4}[A-Za-z]")


def tokens_of(line: StatementLine) -> list[str]:
    """The likeliest first. Banks pad their reference column with zeros."""
    reference = (line.reference or "").upper()
    text = f"{line.narration.upper()} {reference}"
    by_hand = _BY_HAND.findall(f"{text} {reference.lstrip('0')}")
    found = [line.utr, *find_utr_candidates(text), *_OUR_IDS.findall(text), *by_hand]
    return list(dict.fromkeys(filter(None, found)))[:_MAX_TOKENS]


def describe_amount(amount_paise: int) -> str:
    return f"{'credit' if amount_paise > 0 else 'debit'} of {format_paise(abs(amount_paise))}"


def discreet(narration: str, utr: str | None = None) -> str:
    """With account numbers and PANs masked, and the UTR whole. The file itself is kept, encrypted."""
    return _PRIVATE.sub(
        lambda found: found[0] if found[0] in (utr or "") else mask_identifier(found[0]), narration
    )

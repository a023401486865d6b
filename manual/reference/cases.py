"""Every kind of case, from the enums named `...CaseType`.

A kind's docstring has two paragraphs: what happened, and what to do.
"""

from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum

from ekbaar.backoffice.audit import results
from ekbaar.providers.inbox import service
from manual.reference.markdown import paragraphs, table
from manual.reference.source import Undescribed, docstring_of, subclasses

_INTRODUCTION = """\
# Cases

A case is something that needs a person. The console, `ekbaar cases` and `GET /v1/cases` list the open ones.

Each has a `kind`, an `amount_paise`, an `age_seconds`, and a `summary` that says what to do. `ours` and `theirs`
hold each side's facts. One problem is one case, and it closes by itself when later facts settle it. Closing a case
by hand moves no money. A `match`, an `adjustment` and a `bank_rule` are [approvals](../controls.md), which take
two people.

When reconciliation puts many similar differences in one case, `ours.first` names one of them."""

_HEADINGS = {
    "CaseType": "Payments, refunds and disputes",
    "PayoutCaseType": "Sellers and payouts",
    "ReconCaseType": "Reconciliation",
    "RecoveryCaseType": "After a restore",
}
# A module that opens a single kind has a constant for it.
_SINGLE_KINDS = [
    ("Webhooks and the audit", service, "_CASE_KIND"),
    ("Webhooks and the audit", results, "_KIND"),
]


def blocks() -> Iterator[str]:
    yield _INTRODUCTION
    kinds: dict[str, list[tuple[str, str]]] = defaultdict(list, {each: [] for each in _HEADINGS.values()})
    for enum in subclasses(StrEnum):
        if enum.__name__.endswith("CaseType"):
            kinds[_HEADINGS[enum.__name__]] += [(each.value, docstring_of(enum, each.name)) for each in enum]
    for heading, module, name in _SINGLE_KINDS:
        kinds[heading].append((getattr(module, name), docstring_of(module, name)))
    for heading, described in kinds.items():
        yield f"## {heading}"
        yield table(["Kind", "What happened", "What to do"], [_row(*each) for each in sorted(described)])


def _row(kind: str, docstring: str) -> tuple[str, str, str]:
    happened, *advice = paragraphs(docstring)
    if not advice:
        raise Undescribed(f"what to do about a {kind} case")
    return f"`{kind}`", happened, " ".join(advice)

"""A trial's results, scrubbed so that they can be pasted into a public bug report."""

import platform
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from importlib.metadata import version
from itertools import groupby

from msgspec import Struct
from pydantic import BaseModel, SecretStr

from ekbaar.app.trial.checks import Verdict
from ekbaar.core.clock import IST

_HIDDEN = "(hidden)"
# An email address or a UPI id, a URL, or a word with a run of digits as long as a short account number's.
_PRIVATE = re.compile(r"[^\s(]*@[^\s)]*|\w+://[^\s)]*|(?<![\w+])\+?(?!pmt_)\w*\d(?:[ -]?\d){5,}\w*")
_MARKUP = re.compile(r"[|<\[]")
_SHORTEST_SECRET = 3  # Hiding every "1" or "on" would hide the report.


class Result(Struct, frozen=True):
    section: str  # of the settings
    check: str
    claim: str
    verdict: Verdict
    reason: str
    calls: list[str] = []  # if it does not hold


def private_values(settings: object, *, is_private: bool = False) -> Iterator[str]:
    """Every secret in the settings, and the key ids and connectors' options, which say whose account it is."""
    match settings:
        case SecretStr():
            yield settings.get_secret_value()
        case BaseModel():
            for name, value in settings:
                yield from private_values(value, is_private=name.endswith(("key_id", "options")))
        case dict() | list():
            for value in settings.values() if isinstance(settings, dict) else settings:
                yield from private_values(value, is_private=is_private)
        case str() | int() if is_private and not isinstance(settings, bool):
            yield str(settings)


def scrub(text: str, private: Iterable[str]) -> str:
    """A connector's errors should hold nothing private, but this does not rely on that."""
    for value in sorted(private, key=len, reverse=True):
        if len(value) >= _SHORTEST_SECRET:
            text = re.sub(re.escape(value), _HIDDEN, text, flags=re.I)
    return " ".join(_PRIVATE.sub(_HIDDEN, text).split())


def as_markdown(results: Sequence[Result], now: datetime) -> str:
    counts = Counter(result.verdict for result in results)
    lines = [
        "# Ekbaar trial",
        "",
        f"Ekbaar {version('ekbaar')} on Python {platform.python_version()}, {now.astimezone(IST):%d %B %Y}.",
        " ".join(f"{verdict.capitalize()}: {counts[verdict]}." for verdict in Verdict),
    ]
    for section, group in groupby(results, lambda result: result.section):
        found = list(group)
        lines += ["", f"## {section}", "", "| Check | Claim | Result | Reason |", "|---|---|---|---|"]
        lines += map(_row, found)
        for result in found:
            if result.calls:
                lines += ["", f"The last calls of `{result.check}`:", ""]
                lines += (f"    {each}" for each in result.calls)
    return "\n".join(lines)


def _row(result: Result) -> str:
    verdict = f"**{result.verdict}**" if result.verdict is Verdict.DOES_NOT_HOLD else result.verdict
    reason = _MARKUP.sub(r"\\\g<0>", result.reason)
    return f"| `{result.check}` | {result.claim} | {verdict} | {reason} |"

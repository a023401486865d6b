"""What somebody may mean by text that they copied from a bank's message, a chat or an email."""

import re
import unicodedata

# No reference is longer.
MAX_LENGTH = 200

_NAME = r"utr|rrn|arn|upi|bank|ref(?:erence)?|txn|transaction|order|payment|refund|phone|mob(?:ile)?|tel"
# Only a space, a colon or a hash ends a label, since a reference may itself begin with one of these words.
_LABEL = re.compile(rf"(?:(?:{_NAME})\.?[ :#]+)+(?:(?:id|no|number)\b\.?)?[ :#-]*", re.I)
_LABEL_WITH_NO_SPACE = re.compile(r"(?:utr|rrn|arn)[-/.]?", re.I)
_AROUND = " #.,;:'\"`*<>[]\u2018\u2019\u201c\u201d"


def readings_of(text: str) -> list[str]:
    """The most literal first. Some shops' order ids begin with a hash, which people leave out."""
    unlabelled = bare(text)
    compact = unlabelled.replace(" ", "")
    readings = [
        text.strip(),
        _plain(text),
        unlabelled,
        compact,
        compact.lower(),
        _without(_LABEL_WITH_NO_SPACE, compact),
        unlabelled and f"#{unlabelled}",
    ]
    return [each for each in dict.fromkeys(readings) if 0 < len(each) <= MAX_LENGTH]


def bare(text: str) -> str:
    """In plain characters, with no label such as "UTR No:", and no punctuation around it."""
    return _without(_LABEL, _plain(text).strip(_AROUND)).strip(_AROUND)


def _plain(text: str) -> str:
    return " ".join("".join(map(_plain_character, unicodedata.normalize("NFKC", text))).split())


def _plain_character(character: str) -> str:
    match unicodedata.category(character):
        case "Cf":  # invisible, such as the marks of direction that phones put around a number
            return ""
        case "Pd":
            return "-"
        case "Nd":
            return str(unicodedata.decimal(character))
    return character


def _without(label: re.Pattern[str], text: str) -> str:
    return text[found.end() :] if (found := label.match(text)) else text

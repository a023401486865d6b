"""Whether the name that a bank holds for an account is the seller's.

Only differences of form are ignored: case, punctuation, titles, word order, initials, the spelling of "Pvt Ltd", and
a bank's truncation of a long name. Anything else that is close goes to a person.
"""

import re
import unicodedata
from collections import Counter
from enum import StrEnum

from rapidfuzz import fuzz


class NameMatch(StrEnum):
    SAME = "same"
    DOUBTFUL = "doubtful"
    DIFFERENT = "different"


_TITLES = re.compile(r"^((m s|messrs|mr|mrs|ms|miss|dr|shri|sri|smt|the) )+(?=\S+ \S|\S{4})")
_SPELLINGS = {"private": "pvt", "limited": "ltd", "company": "co", "corporation": "corp", "brothers": "bros"}
_LEGAL_FORM = re.compile(r" ((opc )?(pvt|p) ltd|pvt|ltd|llp)$")
# Banks truncate names at 20 characters or more. So long a prefix is unlikely to be somebody else's whole name.
_SHORTEST_TRUNCATION = 20
# Below this score out of 100, the names share little but letters.
_UNRELATED_BELOW = 60


def compare(ours: str, at_bank: str) -> NameMatch:
    our_text, their_text = _normalize(ours), _normalize(at_bank)
    (our_words, our_form), (their_words, their_form) = (
        _split_legal_form(our_text),
        _split_legal_form(their_text),
    )
    if not our_words or not their_words:
        return NameMatch.DOUBTFUL
    if _is_truncated(ours, at_bank) or (our_form == their_form and _words_match(our_words, their_words)):
        return NameMatch.SAME
    # A legal form may be left off, but then the rest must match exactly: "R Kumar" is not "Raj Kumar Pvt Ltd".
    if "".join(our_words) == "".join(their_words) and (
        our_form == their_form or "" in (our_form, their_form)
    ):
        return NameMatch.SAME
    # A bank writes in Latin letters, so a low score means nothing for a name in another script.
    is_comparable = our_text.isascii() == their_text.isascii()
    score = fuzz.token_set_ratio(" ".join(our_words), " ".join(their_words))
    shares_a_word = any(len(word) > 2 and word in their_words for word in our_words)
    return (
        NameMatch.DIFFERENT
        if is_comparable and score < _UNRELATED_BELOW and not shares_a_word
        else NameMatch.DOUBTFUL
    )


def _letters(name: str) -> str:
    """Without Latin accents and punctuation. The vowel signs of Indian scripts are part of the word."""
    text = re.sub(
        r"[\u0300-\u036f'\u2019]", "", unicodedata.normalize("NFKD", name.casefold().replace("&", " and "))
    )
    return " ".join("".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in text).split())


def _normalize(name: str) -> str:
    words = _TITLES.sub("", _letters(name)).split()
    return " ".join(_SPELLINGS.get(word, word) for word in words if word != "and")


def _split_legal_form(text: str) -> tuple[list[str], str]:
    form = _LEGAL_FORM.search(text)
    if form is None:
        return text.split(), ""
    return text[: form.start()].split(), form[1] if form[1] in ("ltd", "llp") else "pvt ltd"


def _words_match(ours: list[str], theirs: list[str]) -> bool:
    """Each word is on both sides, whole or as an initial, and at least one is whole."""
    whole = Counter(ours) & Counter(theirs)
    our_rest, their_rest = (sorted((Counter(words) - whole).elements()) for words in (ours, theirs))
    return (
        any(len(word) > 2 for word in whole)
        and len(our_rest) == len(their_rest)
        and all(
            one[0] == other[0] and one[0].isalpha() and 1 in (len(one), len(other))
            for one, other in zip(our_rest, their_rest, strict=True)
        )
    )


def _is_truncated(ours: str, at_bank: str) -> bool:
    """Only in the middle of a word, since a name that ends between words may be somebody else's whole name."""
    whole, start = _letters(ours), _letters(at_bank)
    return (
        len(start) >= _SHORTEST_TRUNCATION and whole.startswith(start) and whole[len(start) :][:1].isalnum()
    )

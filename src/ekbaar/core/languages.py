"""The languages in which buyers are addressed."""

from enum import StrEnum
from typing import NamedTuple


class Language(StrEnum):
    ENGLISH = "en"
    HINDI = "hi"


class Phrase(NamedTuple):
    """Both are required, so that no page can be left half translated."""

    english: str
    hindi: str

    def say(self, language: Language, **blanks: str) -> str:
        return (self.hindi if language is Language.HINDI else self.english).format(**blanks)

"""The buyers' languages: English, which is the source text, and one gettext catalogue each in `locales/`."""

from collections.abc import Callable
from gettext import GNUTranslations, NullTranslations
from importlib.resources import files
from importlib.resources.abc import Traversable
from io import BytesIO

from babel import Locale
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po

SOURCE_LANGUAGE = "en"

Translate = Callable[[str], str]


def translatable(message: str) -> str:
    """Only marks the message for `pybabel extract`."""
    return message


def first_known(*preferences: str | None) -> str:
    """The first that has a catalogue, of tags such as `hi` and `hi-IN`."""
    codes = ((each or "").replace("_", "-").partition("-")[0].strip().lower() for each in preferences)
    return next((each for each in codes if each in TRANSLATIONS), SOURCE_LANGUAGE)


def _load(catalogue: Traversable) -> GNUTranslations:
    """Compiled in memory, so that there is no .mo file to go stale."""
    compiled = BytesIO()
    write_mo(compiled, read_po(BytesIO(catalogue.read_bytes()), abort_invalid=True))
    return GNUTranslations(BytesIO(compiled.getvalue()))


TRANSLATIONS = {SOURCE_LANGUAGE: NullTranslations()} | {
    file.name.removesuffix(".po"): _load(file)
    for file in (files("ekbaar.payments") / "locales").iterdir()
    if file.name.endswith(".po")
}
LANGUAGE_NAMES = {language: Locale(language).get_display_name() for language in sorted(TRANSLATIONS)}

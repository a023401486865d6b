"""The page's languages: English, which is the source text, and one gettext catalogue each in `locales/`."""

from gettext import GNUTranslations, NullTranslations
from importlib.resources import files
from importlib.resources.abc import Traversable
from io import BytesIO

from babel import Locale
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po

SOURCE_LANGUAGE = "en"


def _load(catalogue: Traversable) -> GNUTranslations:
    """Compiled in memory, so that there is no .mo file to go stale."""
    compiled = BytesIO()
    write_mo(compiled, read_po(BytesIO(catalogue.read_bytes()), abort_invalid=True))
    return GNUTranslations(BytesIO(compiled.getvalue()))


TRANSLATIONS = {SOURCE_LANGUAGE: NullTranslations()} | {
    file.name.removesuffix(".po"): _load(file)
    for file in (files("ekbaar.app.pay_page") / "locales").iterdir()
    if file.name.endswith(".po")
}
LANGUAGE_NAMES = {language: Locale(language).get_display_name() for language in sorted(TRANSLATIONS)}
